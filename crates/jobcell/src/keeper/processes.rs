//! All processes of the job: the keeper's descendants.

use std::{ffi::CStr, fmt::Display};

use jobcell_core::{Signal, Text};
use jobcell_sys::signals;
use rustix::process::Pid;

use crate::{cgroup::Dir, plan::Plan};

/// Sends these signals, in order, to every process; without `/proc`, only to `main`.
pub fn signal_all(plan: &Plan, main: Option<Pid>, signals: &[Signal]) {
    if plan.namespaces {
        // From PID 1 this reaches the whole namespace, and no fork slips past it.
        signals.iter().for_each(|signal| _ = signals::kill(-1, signal.number()));
    } else if let Some(main) = main.filter(|_| Dir::open(c"/proc/self").is_err()) {
        signals.iter().for_each(|signal| _ = signals::kill(main.as_raw_pid(), signal.number()));
    } else {
        each(|process| signals.iter().for_each(|signal| _ = signals::send(process.dir, signal.number())));
    }
}

/// Whether any process has a handler for `signal`.
pub fn any_catches(signal: Signal) -> bool {
    let mut caught = 0;
    each(|process| {
        let _ = process.dir.each_line(c"status", |line| {
            let mask = line.strip_prefix(b"SigCgt:").and_then(|hex| str::from_utf8(hex.trim_ascii()).ok());
            caught |= mask.and_then(|hex| u64::from_str_radix(hex, 16).ok()).unwrap_or(0);
        });
    });
    caught >> (signal.number() - 1) & 1 == 1
}

pub fn count() -> u32 {
    let mut count = 0;
    each(|process| count += u32::from(process.is_alive));
    count
}

/// Names each process as the caller's `ps` does.
pub fn name_all(mut visit: impl FnMut(&dyn Display)) {
    each(|process| {
        let _ = process.dir.read(c"comm", |name| {
            let (pid, name) = (Text::show(process.pid.to_bytes()), Text::show(name.trim_ascii_end()));
            if process.is_alive {
                visit(&format_args!("process {pid} ({name})"));
            }
        });
    });
}

struct Process<'a> {
    /// Its directory in `/proc`, which stands for it alone, even once its number has passed to another.
    dir: &'a Dir,
    pid: &'a CStr,
    is_alive: bool,
}

/// The start of `/proc/PID/stat`.
#[derive(Clone, Copy)]
struct Stat {
    pid: u64,
    parent: u64,
    is_alive: bool,
    /// In ticks since boot.
    born: u64,
}

impl Stat {
    fn of(process: &Dir) -> Option<Self> {
        let parse = |text: &[u8]| {
            let number = |word: &[u8]| str::from_utf8(word).ok()?.parse::<u64>().ok();
            // The name, between the two, may hold anything.
            let (pid, rest) = (text.split(|byte| *byte == b' ').next()?, text.rsplit(|byte| *byte == b')').next()?);
            let mut fields = rest.split(|byte| *byte == b' ').skip(1);
            let (state, parent, threads, born) = (fields.next()?, fields.next()?, fields.nth(15)?, fields.nth(1)?);
            let is_alive = state != b"Z" || threads != b"1";
            Some(Self { pid: number(pid)?, parent: number(parent)?, is_alive, born: number(born)? })
        };
        process.read(c"stat", parse).ok()?
    }
}

/// The keeper stays in its caller's mount namespace, so the numbers here are those that the caller sees.
#[inline(never)]
fn each(mut visit: impl FnMut(Process)) {
    let Ok(proc) = Dir::open(c"/proc") else { return };
    let Some(keeper) = proc.child(c"self").ok().as_ref().and_then(Stat::of) else { return };
    let parent_of = |stat: &Stat| {
        let mut name = arrayvec::ArrayString::<20>::new();
        std::fmt::write(&mut name, format_args!("{}", stat.parent)).ok()?;
        // One that is younger than its child has merely taken the number of a parent that is gone.
        Stat::of(&proc.child(name.as_str()).ok()?).filter(|parent| parent.born <= stat.born)
    };
    proc.each_child(|pid| {
        let Some(dir) = pid.to_bytes().iter().all(u8::is_ascii_digit).then(|| proc.child(pid).ok()).flatten() else {
            return;
        };
        // If an ancestor dies while we climb, the process has a new line of them: look again.
        for _ in 0..4 {
            let Some(stat) = Stat::of(&dir) else { return };
            let mut line = std::iter::successors(Some(stat), parent_of).take(1 << 16);
            match line.find(|it| it.parent == keeper.pid || it.parent == 0 || it.born < keeper.born) {
                Some(top) if top.parent == keeper.pid => {
                    return visit(Process { dir: &dir, pid, is_alive: stat.is_alive });
                }
                Some(_) => return,
                None => {}
            }
        }
    });
}
