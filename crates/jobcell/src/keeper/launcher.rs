//! The launcher: a process that lives for a moment, to start one process of the job as a child of the keeper.
//!
//! It is the one that enters the namespaces, so that the keeper need not, and the one that waits for `exec`, which can
//! hang on a dead filesystem while the keeper must not.

use std::{
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd},
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicI32, AtomicU32, Ordering::SeqCst},
    },
};

use arrayvec::ArrayVec;
use jobcell_core::Signal;
use jobcell_sys::{Child, Mapping, Strings, signals};
use rustix::{
    io::Errno,
    process::{self, Pid},
    thread::futex,
};

use super::{
    confinement, namespaces,
    program::{Proc, Program},
};
use crate::{
    cgroup::{Dir, Parents, enter},
    failure::{Failure, Step, at},
    patience::persist,
    plan::Plan,
};

/// The most bytes that the command of a guest may have.
pub const LONGEST_GUEST_COMMAND: usize = 128 << 10;

/// Which process is to be started.
#[derive(Clone, Copy)]
pub enum Entry<'a> {
    /// The job's first.
    Main,
    /// One that joins the process of the pidfd `main`, with the arguments in the file `command`.
    Guest { main: BorrowedFd<'a>, command: BorrowedFd<'a>, terminal: bool },
}

/// How far the keeper is with the job's cgroups. The main process is born and moves in while their limits are set.
#[derive(Clone, Copy)]
pub enum Cgroups {
    Made = 1,
    Limited = 2,
}

/// What the keeper, the launcher and the new process share.
struct Errand<'a> {
    plan: &'a Plan,
    keeper: Pid,
    ignores_children: bool,
    /// For the pointers that `exec` takes.
    table: Mapping,
    /// How far the [`Cgroups`] are.
    gate: AtomicU32,
    /// Of the new process, once it exists.
    pid: AtomicI32,
    /// Whether no other process can take its place. Where the keeper's own cgroup has ever been killed through
    /// `cgroup.kill`, many kernels from 2025 on kill a process that is born in another, before its first instruction.
    is_final: AtomicBool,
    failure: OnceLock<Failure>,
}

struct Doors<'a> {
    parents: ArrayVec<BorrowedFd<'a>, 8>,
    stdio: [Option<BorrowedFd<'a>>; 3],
    entry: Entry<'a>,
}

/// A launcher as its keeper sees it.
pub struct Launcher<'a> {
    child: Child<Errand<'a>>,
    /// Whether the launcher, and the process that it started, have been reaped.
    gone: [bool; 2],
}

#[expect(unsafe_code)]
impl<'a> Launcher<'a> {
    pub fn start(
        plan: &'a Plan,
        parents: &Parents,
        stdio: [Option<BorrowedFd>; 3],
        entry: Entry,
        ignores_children: bool,
    ) -> Result<Self, Failure> {
        let args = if matches!(entry, Entry::Main) { plan.args.len() } else { LONGEST_GUEST_COMMAND };
        // No string is shorter than one byte.
        let table = Mapping::new((args + plan.env.len() + 4) * size_of::<usize>()).map_err(at(Step::Fork))?;
        let (gate, pid, is_final, failure) = Default::default();
        let errand = Errand { plan, keeper: process::getpid(), ignores_children, table, gate, pid, is_final, failure };
        let doors = Doors { parents: parents.iter().map(AsFd::as_fd).collect(), stdio, entry };
        // SAFETY: a keeper has all signals blocked, `launch` keeps its rules, the descriptors are the launcher's own
        // copies, and the plan outlives every process that the keeper has started.
        let child = unsafe { Child::spawn(errand, &doors, launch, false, true) }.map_err(at(Step::Fork))?;
        Ok(Self { child, gone: [false; 2] })
    }

    /// Frees the stack, if nobody runs on it any more.
    pub fn release(self) {
        if self.is_over() {
            // SAFETY: both processes have been reaped.
            unsafe { self.child.release() };
        }
    }
}

impl Launcher<'_> {
    /// Says how far the cgroups are.
    pub fn proceed(&self, cgroups: Cgroups) {
        self.child.gate.store(cgroups as u32, SeqCst);
        let _ = futex::wake(&self.child.gate, futex::Flags::PRIVATE, 1);
    }

    /// Ends a launcher, and its process, before the cgroups are [`Cgroups::Limited`].
    pub fn call_off(&mut self) {
        let end = |pid: Pid| {
            signals::kill(pid.as_raw_pid(), Signal::KILL.number()).and_then(|()| jobcell_sys::reap(Some(pid)))
        };
        self.gone[0] = end(self.child.pid()).is_ok();
        self.gone[1] = self.pid().is_some_and(|pid| end(pid).is_ok());
    }

    /// Kills the launcher and its process, as far as they exist.
    pub fn kill(&self) {
        let pids = [Some(self.child.pid()), self.pid()].into_iter().zip(self.gone);
        for pid in pids.filter_map(|(pid, gone)| pid.filter(|_| !gone)) {
            let _ = signals::kill(pid.as_raw_pid(), Signal::KILL.number());
        }
    }

    /// The process that it has started.
    pub fn pid(&self) -> Option<Pid> {
        Pid::from_raw(self.child.pid.load(SeqCst))
    }

    /// Waits until the process exists or never will. That takes a millisecond; after a second we give up.
    pub fn await_birth(&self) {
        persist(|| self.is_born() || self.failure().is_some() || self.gone[0]);
    }

    /// Whether the process exists, and no other will take its place.
    pub fn is_born(&self) -> bool {
        self.is_final() && self.pid().is_some()
    }

    fn is_final(&self) -> bool {
        self.child.is_final.load(SeqCst)
    }

    pub fn failure(&self) -> Option<Failure> {
        self.child.failure.get().copied()
    }

    /// Notes that a child of the keeper has ended, and says whether that settles how the new process fared.
    pub fn reaped(&mut self, pid: Pid) -> bool {
        if pid == self.child.pid() && !self.gone[0] {
            self.gone[0] = true;
            self.pid().is_none()
        } else if !self.is_final() && self.child.pid.compare_exchange(pid.as_raw_pid(), 0, SeqCst, SeqCst).is_ok() {
            self.gone[0]
        } else {
            Some(pid) == self.pid() && !std::mem::replace(&mut self.gone[1], true)
        }
    }

    pub fn is_over(&self) -> bool {
        self.gone[0] && (self.gone[1] || self.pid().is_none())
    }
}

/// The whole life of a launcher.
fn launch(errand: &Errand, doors: Doors) -> u8 {
    // Later its place may be taken by a user's volume.
    let proc = errand.plan.oom_score.map(|_| Dir::open(c"/proc"));
    let launched = match doors.entry {
        Entry::Main => launch_main(errand, &doors, proc),
        Entry::Guest { main, command, terminal } => launch_guest(errand, &doors, proc, main, command, terminal),
    };
    launched.map_or_else(|failure| errand.fail(failure), |()| 0)
}

fn launch_main(errand: &Errand, doors: &Doors, proc: Proc) -> Result<(), Failure> {
    if let Some(confinement) = &errand.plan.confinement {
        confinement::enter(errand.plan, confinement)?;
    } else if errand.plan.namespaces {
        namespaces::create(&errand.plan.cgroup_mounts).map_err(at(Step::Namespaces))?;
    } else {
        super::program::die_with(errand.keeper)?;
    }
    errand.wait_until(Cgroups::Made);
    errand.spawn(doors, proc, Strings(&errand.plan.args), None)
}

#[inline(never)]
fn launch_guest(
    errand: &Errand,
    doors: &Doors,
    proc: Proc,
    main: BorrowedFd,
    command: BorrowedFd,
    terminal: bool,
) -> Result<(), Failure> {
    let mut buffer = [MaybeUninit::uninit(); LONGEST_GUEST_COMMAND];
    let (args, _) = rustix::io::pread(command, &mut buffer, 0).map_err(at(Step::Streams))?;
    namespaces::join(main, errand.plan.namespaces).map_err(at(Step::Namespaces))?;
    errand.plan.confinement.iter().try_for_each(|confinement| confinement::join(confinement, main))?;
    errand.spawn(doors, proc, Strings(args), Some(terminal))
}

impl Errand<'_> {
    fn wait_until(&self, cgroups: Cgroups) {
        while let Some(now) = Some(self.gate.load(SeqCst)).filter(|now| *now < cgroups as u32) {
            let _ = futex::wait(&self.gate, futex::Flags::PRIVATE, now, None);
        }
    }

    fn fail(&self, failure: Failure) -> u8 {
        let _ = self.failure.set(failure);
        failure.exit_status()
    }

    /// `guest` says of a guest whether it has a terminal.
    #[expect(unsafe_code)]
    fn spawn(&self, doors: &Doors, proc: Proc, args: Strings, guest: Option<bool>) -> Result<(), Failure> {
        let Self { plan, keeper, ignores_children, .. } = *self;
        let program = Program {
            plan,
            proc,
            keeper,
            ignores_children,
            args,
            guest,
            stdio: doors.stdio,
            table: self.table.words(),
        };
        let attempt = |cgroup: Option<BorrowedFd>| {
            let settle_in = || {
                self.is_final.store(true, SeqCst);
                enter::join(&plan.blueprint, &doors.parents, cgroup.is_some()).map_err(at(Step::Join))?;
                if guest.is_none() {
                    if !plan.namespaces {
                        super::program::die_with(keeper)?;
                    }
                    self.wait_until(Cgroups::Limited);
                }
                Ok(())
            };
            let become_job = || self.fail(settle_in().err().unwrap_or_else(|| program.run()));
            // SAFETY: all signals are blocked, and `become_job` keeps the rules of a keeper.
            unsafe { jobcell_sys::vfork_sibling(cgroup, &self.pid, become_job) }
        };
        if let Some(birthplace) = enter::birthplace(&plan.blueprint, &doors.parents).map_err(at(Step::Join))? {
            match attempt(Some(birthplace.as_fd())) {
                Ok(()) if !self.is_final.load(SeqCst) => self.pid.store(0, SeqCst),
                Err(Errno::NOSYS) => {}
                result => return result.map_err(at(Step::Fork)),
            }
        }
        self.is_final.store(true, SeqCst);
        attempt(None).map_err(at(Step::Fork))
    }
}
