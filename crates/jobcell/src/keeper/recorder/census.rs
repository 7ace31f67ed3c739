//! A look at each process of the job. Of `/proc` it reads only what does not wait for the process's locks, since the
//! keeper must not hang with a process that does.

use std::{cmp::Reverse, fmt::Write, os::fd::AsRawFd};

use arrayvec::{ArrayString, ArrayVec};
use jobcell_core::{
    Signal,
    recording::{Census, Fill, Namesakes, Process, ShortName, Waiting},
};
use jobcell_sys::{Who, consumed};
use rustix::{
    fs::{Mode, OFlags, ResolveFlags, fstatfs, openat2},
    process::{Pid, PidfdFlags, pidfd_open},
};

use super::Moment;
use crate::cgroup::{Dir, number, words};

/// The largest processes that are kept.
const LARGEST: usize = 8;
/// The processes, and the threads, beyond which a census is cut short.
const MOST_LOOKS: u32 = 1024;

/// One process at one moment.
#[derive(Debug, Clone, Copy, Default)]
pub struct Seen {
    pub process: Process,
    /// Its number in the keeper's namespace.
    pub own_pid: i32,
    /// Whether it has been sent SIGKILL.
    pub is_killed: bool,
}

/// A process in uninterruptible sleep.
#[derive(Debug, Clone, Copy)]
struct Sleeper {
    waiting: Waiting,
    /// Its context switches, which stay the same until it runs again.
    switches: u64,
}

/// All processes at one moment.
#[derive(Debug, Clone, Default)]
pub struct Roll {
    pub census: Census,
    /// The largest first, and room for a victim.
    pub largest: ArrayVec<Seen, { LARGEST + 1 }>,
    /// One that has been sent SIGKILL.
    pub killed: Option<Seen>,
    sleepers: ArrayVec<Sleeper, 2>,
    pub runnable: u32,
    /// The bytes that have been read and written.
    pub io: [u64; 2],
    pub dev_shm: Option<Fill>,
}

/// What `/proc/PID/status` tells.
#[derive(Default)]
struct Status {
    name: ShortName,
    state: u8,
    threads: u64,
    /// A process that is dying has none.
    memory: Option<u64>,
    is_killed: bool,
    /// Whether it is in the part of an `exec` that has dropped the old program and not mapped the new one.
    is_between_programs: bool,
    switches: u64,
}

impl Status {
    fn of(process: &Dir) -> Option<Self> {
        let mut it = Self::default();
        let read = process.each_line(c"status", |line| {
            let (key, value) = line.split_at(line.iter().position(|byte| *byte == b'\t').map_or(0, |tab| tab + 1));
            let amount = || words(value).next().and_then(number).unwrap_or(0);
            match key {
                b"Name:\t" => it.name = unescape(value).collect(),
                b"State:\t" => it.state = value.first().copied().unwrap_or(0),
                b"Threads:\t" => it.threads = amount(),
                b"RssAnon:\t" | b"VmSwap:\t" => *it.memory.get_or_insert(0) += amount() << 10,
                b"VmExe:\t" => it.is_between_programs = amount() == 0,
                b"ShdPnd:\t" => {
                    let pending = str::from_utf8(value).ok().and_then(|hex| u64::from_str_radix(hex, 16).ok());
                    it.is_killed = pending.unwrap_or(0) >> (Signal::KILL.number() - 1) & 1 == 1;
                }
                b"voluntary_ctxt_switches:\t" | b"nonvoluntary_ctxt_switches:\t" => it.switches += amount(),
                _ => {}
            }
        });
        read.ok().map(|()| it)
    }
}

/// The kernel writes a name's backslashes and line ends as C does.
fn unescape(name: &[u8]) -> impl Iterator<Item = u8> {
    let mut bytes = name.iter().copied();
    std::iter::from_fn(move || match bytes.next()? {
        b'\\' => bytes.next().map(|escaped| if escaped == b'n' { b'\n' } else { escaped }),
        byte => Some(byte),
    })
}

/// Looks at a process. `/proc` is the caller's, so only a pidfd tells which number the process has there.
fn find(proc: &Dir, own_pid: i32) -> Option<(Seen, Status, Dir)> {
    let pidfd = pidfd_open(Pid::from_raw(own_pid)?, PidfdFlags::empty()).ok()?;
    let mut path = ArrayString::<32>::new();
    write!(path, "self/fdinfo/{}", pidfd.as_raw_fd()).ok()?;
    let mut pid = None;
    let look = |line: &[u8]| pid = line.strip_prefix(b"Pid:\t").and_then(number).or(pid);
    proc.each_line(path.as_str(), look).ok()?;
    path.clear();
    write!(path, "{}", pid?).ok()?;
    let dir = proc.child(path.as_str()).ok()?;
    let status = Status::of(&dir)?;
    let (name, pid) = (status.name, pid.map(|pid| pid as u32));
    let process = Process { name, pid, memory_bytes: status.memory, victim: false };
    Some((Seen { process, own_pid, is_killed: status.is_killed }, status, dir))
}

/// A process as it is now, even if it has left its cgroup and only waits to be reaped.
pub fn look_up(own_pid: i32) -> Option<Seen> {
    find(&Dir::open(c"/proc").ok()?, own_pid).map(|(seen, ..)| seen)
}

impl Roll {
    /// Looks at the job's processes; with `threads`, at their threads too, and with `shm`, at their `/dev/shm`.
    #[inline(never)]
    pub fn call(moment: Moment, before: &Self, threads: bool, shm: bool) -> Self {
        let reaped = consumed(Who::Reaped);
        let census = Census { seconds: moment.now.as_micros() as f64 / 1e6, ..Census::default() };
        let mut roll = Self { census, io: [reaped.read, reaped.written], ..Self::default() };
        let Ok(proc) = Dir::open(c"/proc") else { return roll };
        let (mut names, mut looks) = (ArrayVec::<Namesakes, 16>::new(), 0);
        moment.cell.each_process(|own_pid| {
            looks += 1;
            let Some((seen, status, dir)) = (looks <= MOST_LOOKS).then(|| find(&proc, own_pid)).flatten() else {
                return;
            };
            roll.enter(seen);
            tally(&mut names, seen.process);
            match status.state {
                // Both `io` and `wchan` wait for an `exec` to finish, which closes files and so may wait for their filesystem.
                _ if status.is_between_programs => {}
                b'D' if moment.is_suspended => {}
                b'D' => roll.note_sleeper(&dir, seen.process, status.switches, before),
                _ => roll.count_io(&dir),
            }
            if threads && status.threads > 1 {
                roll.count_runnable(&dir, &mut looks);
            } else {
                roll.runnable += u32::from(status.state == b'R');
            }
            if shm && roll.dev_shm.is_none() {
                roll.dev_shm = dev_shm(&dir);
            }
        });
        roll.census.namesakes = names.into_iter().max_by_key(|alike| alike.memory_bytes).unwrap_or_default();
        roll
    }

    fn enter(&mut self, seen: Seen) {
        self.census.count += 1;
        self.census.memory_bytes += seen.process.memory_bytes.unwrap_or(0);
        self.killed = self.killed.or(seen.is_killed.then_some(seen));
        self.insert(seen);
        self.largest.truncate(LARGEST);
    }

    /// Puts a process in its place among the largest, instead of what was known of it.
    pub fn insert(&mut self, seen: Seen) {
        self.largest.retain(|other| other.own_pid != seen.own_pid);
        self.largest.truncate(LARGEST);
        let place = self.largest.partition_point(|other| other.process.memory_bytes >= seen.process.memory_bytes);
        let _ = self.largest.try_insert(place, seen);
    }

    pub fn processes(&self) -> ArrayVec<Process, { LARGEST + 1 }> {
        self.largest.iter().map(|seen| seen.process).collect()
    }

    fn note_sleeper(&mut self, dir: &Dir, process: Process, switches: u64, before: &Self) {
        let pid = process.pid.unwrap_or(0);
        let earlier = before.sleepers.iter().find(|it| (it.waiting.pid, it.switches) == (pid, switches));
        let seconds = earlier.map_or(0.0, |it| it.waiting.seconds + self.census.seconds - before.census.seconds);
        let mut function = None;
        let _ = dir.read(c"wchan", |name| function = (name.len() > 1).then(|| name.iter().copied().collect()));
        // The parent of a `vfork` waits for its child, and not for the kernel.
        let is_parent = |name: ShortName<40>| [&b"kernel_clone"[..], b"wait_for_vfork_done"].contains(&name.bytes());
        if !function.is_some_and(is_parent) {
            let sleeper = Sleeper { waiting: Waiting { name: process.name, pid, seconds, function }, switches };
            let shortest = self.sleepers.iter().position(|other| other.waiting.seconds < seconds);
            if let Some(shortest) = self.sleepers.try_push(sleeper).err().and(shortest) {
                self.sleepers[shortest] = sleeper;
            }
        }
    }

    pub fn longest_wait(&self) -> Option<Waiting> {
        self.sleepers.iter().map(|sleeper| sleeper.waiting).max_by(|a, b| a.seconds.total_cmp(&b.seconds))
    }

    /// A process's counts include those of the children that it has reaped.
    fn count_io(&mut self, dir: &Dir) {
        let counts = dir.fields("io", ["read_bytes:", "write_bytes:"]);
        self.io.iter_mut().zip(counts).for_each(|(total, count)| *total += count.unwrap_or(0));
    }

    #[inline(never)]
    fn count_runnable(&mut self, dir: &Dir, looks: &mut u32) {
        let Ok(threads) = dir.child(c"task") else { return };
        threads.each_child(|name| {
            *looks += 1;
            let status = (*looks <= MOST_LOOKS).then(|| Status::of(&threads.child(name).ok()?)).flatten();
            self.runnable += u32::from(status.is_some_and(|status| status.state == b'R'));
        });
    }
}

/// Adds a process to those of its name. Where there are too many names, the one with the least memory gives way.
fn tally(names: &mut ArrayVec<Namesakes, 16>, process: Process) {
    let memory_bytes = process.memory_bytes.unwrap_or(0);
    if let Some(alike) = names.iter_mut().find(|alike| alike.name == process.name) {
        (alike.count, alike.memory_bytes) = (alike.count + 1, alike.memory_bytes + memory_bytes);
    } else if let Err(full) = names.try_push(Namesakes { name: process.name, count: 1, memory_bytes }) {
        let least = names.iter_mut().max_by_key(|alike| Reverse(alike.memory_bytes));
        least.filter(|least| least.memory_bytes < memory_bytes).into_iter().for_each(|least| *least = full.element());
    }
}

/// How full a process's `/dev/shm` is, if it is a tmpfs. Another filesystem might never answer.
fn dev_shm(process: &Dir) -> Option<Fill> {
    let mut is_tmpfs = false;
    let look = |mount: &[u8]| {
        if words(mount).nth(1).is_some_and(|place| place == b"/dev/shm") {
            is_tmpfs = words(mount).nth(2).is_some_and(|kind| kind == b"tmpfs");
        }
    };
    process.each_line(c"mounts", look).ok().filter(|()| is_tmpfs)?;
    let root = process.file(c"root", OFlags::PATH).ok()?;
    let resolve = ResolveFlags::CACHED | ResolveFlags::NO_SYMLINKS | ResolveFlags::BENEATH;
    let shm = openat2(root, c"dev/shm", OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), resolve).ok()?;
    let space = fstatfs(shm).ok()?;
    let bytes = |blocks: u64| blocks.saturating_mul(space.f_bsize as u64);
    Some(Fill { used_bytes: bytes(space.f_blocks.saturating_sub(space.f_bfree)), size_bytes: bytes(space.f_blocks) })
}
