//! Launching a keeper, and waiting for its report.

use std::{
    io::{PipeReader, PipeWriter},
    ops::Deref,
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use jobcell_core::{CleanupState, Outcome, Report, Resize, Signal, lifecycle::TEARDOWN, verdict::OWN_FAILURE};
use jobcell_sys::{Child, Reaped, signals::Set};
use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
    net::{RecvFlags, Shutdown},
};

use crate::{
    Control, Error,
    cgroup::{Grounds, Host, Obstacle, Site, lodge},
    keeper::{self, Handles},
    plan::{Order, Owner, Plan},
    pool::Piping,
    protocol::{self, Reply, Request},
    record::Record,
    steward::{self, Lodging, Summons},
};

/// Whether this process has swept up after killed keepers.
static SWEPT: AtomicBool = AtomicBool::new(false);

/// A job that has been started. It dereferences to its [`Control`].
///
/// Its descriptor becomes readable when the job has ended, for `poll` or an async runtime. Dropping it kills the job
/// and waits for the clean-up. If this process dies, the same happens without it.
#[derive(Debug)]
pub struct Job {
    /// The job's standard input, if it was [piped](crate::Stdio::piped).
    pub stdin: Option<PipeWriter>,
    /// Its standard output, if it was piped.
    pub stdout: Option<PipeReader>,
    /// Its standard error, if it was piped.
    pub stderr: Option<PipeReader>,
    pub(crate) keeper: Keeper,
    pub(crate) control: Control,
}

impl Job {
    /// A handle for other threads, which can be used while this one waits.
    pub fn control(&self) -> Control {
        self.control.clone()
    }

    /// Closes the job's standard input, and waits until it has ended and all is cleaned up.
    pub fn wait(&mut self) -> Report {
        self.stdin = None;
        self.keeper.wait()
    }

    /// The report, if the job has ended.
    pub fn try_wait(&mut self) -> Option<Report> {
        while self.keeper.listen(RecvFlags::DONTWAIT).is_some() {}
        self.keeper.report.clone()
    }
}

impl Deref for Job {
    type Target = Control;

    fn deref(&self) -> &Control {
        &self.control
    }
}

impl AsFd for Job {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.keeper.socket.as_fd()
    }
}

/// A keeper as its owner sees it.
#[derive(Debug)]
pub(crate) struct Keeper {
    /// `None` once it has been reaped.
    process: Option<Process>,
    pub socket: OwnedFd,
    pub report: Option<Report>,
    pub has_namespaces: bool,
    /// Whether the keeper has failed to write the report's file.
    pub unsaved: bool,
    grounds: Grounds,
    lodger: Option<lodge::Lodger>,
}

/// A keeper, or the steward that stands in for one.
#[derive(Debug)]
pub(crate) enum Process {
    Keeper(Child<Plan>),
    Steward(Child<Summons>),
}

impl Process {
    fn pid(&self) -> rustix::process::Pid {
        match self {
            Self::Keeper(keeper) => keeper.pid(),
            Self::Steward(steward) => steward.pid(),
        }
    }
}

/// What a keeper is given besides its plan.
#[derive(Default)]
pub(crate) struct Fittings<'a> {
    pub stdio: [Option<BorrowedFd<'a>>; 3],
    pub record: Option<&'a Record>,
    /// The keeper's end of a second connection.
    pub control: Option<BorrowedFd<'a>>,
    /// For the job of a steward in a pool.
    pub pool: Option<(&'a Lodging, &'a Piping)>,
    /// Where the cgroups of a member or an attempt go.
    pub frame: Option<&'a Site>,
    /// The limits there.
    pub frame_size: Resize,
}

/// Why a launch has to be tried again.
enum Setback {
    NoNamespaces,
    NoScope(Obstacle),
}

impl Keeper {
    pub fn new(process: Process, socket: OwnedFd, grounds: Grounds, lodger: Option<lodge::Lodger>) -> Self {
        let has_namespaces = matches!(&process, Process::Keeper(keeper) if keeper.namespaces);
        Self { process: Some(process), socket, report: None, has_namespaces, unsaved: false, grounds, lodger }
    }

    /// Starts a job with as much confinement as the host gives, and at least the limits that it asks for.
    pub fn launch(mut order: Order, fittings: &Fittings) -> Result<Self, Error> {
        if order.spec.needs_steward() {
            return steward::launch(&order, fittings);
        }
        let mut no_scope = None;
        loop {
            match Self::attempt(&order, fittings, no_scope.clone())? {
                Ok(keeper) => return Ok(keeper),
                Err(Setback::NoNamespaces) => order.namespaces = false,
                Err(Setback::NoScope(obstacle)) => no_scope = Some(obstacle),
            }
        }
    }

    fn attempt(order: &Order, fittings: &Fittings, no_scope: Option<Obstacle>) -> Result<Result<Self, Setback>, Error> {
        let (host, mut site) = match fittings.pool {
            Some((pool, _)) => (Host::read(), Site::at(&pool.places).map_err(Error::io("open the pool's cgroups"))?),
            None if let Some(frame) = fittings.frame => {
                (Host::read(), frame.share().map_err(Error::io("open the job's cgroups"))?)
            }
            None => Site::find(order.wanted(), order.required(), no_scope),
        };
        let mut plan = order.plan(&host, &site)?;
        (plan.record, plan.frame_size) = (fittings.record.cloned(), fittings.frame_size);
        plan.logs = fittings.pool.map(|(pool, _)| pool.logs.plan(order)).transpose()?;
        let output = fittings.pool.map(|(_, piping)| piping.output()).transpose();
        let output = output.map_err(Error::io("set up the job's streams"))?;
        if plan.owner == (Owner::Wrapper { foreground: true }) && !plan.namespaces {
            plan.owner = Owner::Wrapper { foreground: false };
        }
        let (socket, theirs) = protocol::pair().map_err(Error::io("connect to the job's keeper"))?;
        plan.owners_end = Some(socket.as_raw_fd());
        let control = fittings.control.map(|fd| fd.try_clone_to_owned()).transpose();
        let clients = [theirs].into_iter().chain(control.map_err(Error::io("connect to the job's keeper"))?).collect();
        let handles = Handles { clients, listener: None, parents: site.parents.take(), stdio: fittings.stdio, output };
        let process = match spawn(plan, handles) {
            Err(errno) if order.namespaces && keeper::are_refused(errno) => return Ok(Err(Setback::NoNamespaces)),
            result => result.map_err(Error::io("start the job's keeper"))?,
        };
        let (pid, name) = (process.pid().as_raw_pid(), site.scope.as_ref().map(|_| process.blueprint.name.clone()));
        let mut keeper = Self::new(Process::Keeper(process), socket, Grounds::new(&site, &host), site.lodger.take());
        if let Some((scope, name)) = site.scope.as_ref().zip(name) {
            match scope.start(&name, pid).and_then(|dir| scope.furnish(dir, pid, site.roles())) {
                Ok(dir) => _ = Request::Scope.send(&keeper.socket, &[dir.as_fd()]),
                Err(obstacle) => return Ok(Err(Setback::NoScope(obstacle))),
            }
        }
        if keeper.listen(RecvFlags::empty()).is_none() && keeper.report.is_none() {
            return Ok(Err(Setback::NoNamespaces));
        }
        if !SWEPT.swap(true, Relaxed) {
            keeper.grounds.sweep();
        }
        Ok(Ok(keeper))
    }

    pub fn pid(&self) -> Option<rustix::process::Pid> {
        self.process.as_ref().map(Process::pid)
    }

    pub fn wait(&mut self) -> Report {
        while self.listen(RecvFlags::empty()).is_some() {}
        self.report.clone().unwrap_or_else(|| lost(None))
    }

    /// The keeper's next word, short of the last: at the end, or if there is none yet, `None`.
    pub fn listen(&mut self, flags: RecvFlags) -> Option<Reply> {
        self.process.as_ref()?;
        match Reply::receive(&self.socket, flags) {
            Ok(Reply::Ended(report)) => self.settle(Some(report)),
            Ok(reply) => {
                self.unsaved |= matches!(reply, Reply::Unsaved);
                return Some(reply);
            }
            Err(Errno::AGAIN) => {}
            Err(_) => self.settle(None),
        }
        None
    }

    /// Waits for a keeper that has hung up without a report, and makes one if it does not go. As PID 1 it cannot while
    /// its job is frozen, which a sweep undoes, or unkillable.
    fn see_out(&self, pid: rustix::process::Pid) -> Option<Report> {
        let process = rustix::process::pidfd_open(pid, rustix::process::PidfdFlags::empty()).ok()?;
        let (began, pause) = (Instant::now(), Duration::from_millis(100).try_into().ok());
        while began.elapsed() < TEARDOWN {
            if poll(&mut [PollFd::new(&process, PollFlags::IN)], pause.as_ref()) == Ok(1) {
                return None;
            }
            self.grounds.sweep();
        }
        let mut report = lost(None);
        report.message += "; clean-up is stuck, and the next job will go on with it";
        report.cleanup.state = CleanupState::Stuck;
        report.cleanup.left.push(format!("process {pid} (jobcell-keeper), and what is below it"));
        Some(report)
    }

    fn settle(&mut self, report: Option<Report>) {
        let Some((pid, process)) = self.pid().zip(self.process.take()) else { return };
        let report = report.or_else(|| self.see_out(pid));
        if report.as_ref().is_some_and(|report| report.cleanup.state == CleanupState::Stuck) {
            // The keeper goes on trying, for longer than this process lives if it must.
            let lodger = self.lodger.take();
            let _ = std::thread::Builder::new().spawn(move || (reap(process), drop(lodger)));
            self.report = report;
            return;
        }
        // A job that we have killed may have been running jobs of its own.
        let is_tidy = report.as_ref().is_some_and(|it| it.outcome == Outcome::Exited && it.cleanup.stragglers == 0);
        let is_steward = matches!(process, Process::Steward(_));
        self.report = match (report, reap(process)) {
            (Some(report), _) => Some(report),
            (None, Some(Reaped::Exited(status))) if is_steward && steward::NEVER_BEGAN.contains(&status) => {
                self.unsaved = true;
                Some(Report::unmeasured(Outcome::FailedToStart, OWN_FAILURE, steward::CANNOT_BEGIN))
            }
            (None, Some(Reaped::Exited(keeper::TRY_AGAIN))) => return,
            (None, Some(Reaped::Killed(signal))) => Some(lost(Signal::new(signal))),
            (None, _) => Some(lost(None)),
        };
        if !is_tidy {
            self.grounds.sweep();
        }
        self.lodger = None;
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        if self.process.is_some() {
            let _ = rustix::net::shutdown(&self.socket, Shutdown::Write);
            self.wait();
        }
    }
}

#[expect(unsafe_code)]
fn spawn(plan: Plan, handles: Handles) -> rustix::io::Result<Child<Plan>> {
    let (mask, init) = (Set::ALL.block(), plan.namespaces);
    // SAFETY: signals are blocked, the keeper's module keeps the rules, it only unlocks the plan's descriptor, and the handles
    // hold nothing else.
    let process = unsafe { Child::spawn(plan, &handles, keeper::keep, init, false) };
    mask.mask();
    process
}

#[expect(unsafe_code)]
fn reap(process: Process) -> Option<Reaped> {
    let process = match process {
        Process::Keeper(keeper) => keeper,
        Process::Steward(steward) => {
            // Having executed a program, it is no longer hidden from the caller's own `wait`.
            let reaped = jobcell_sys::reap(Some(steward.pid()));
            // SAFETY: it has ended, and has given our memory to nobody.
            unsafe { steward.release() };
            return reaped.ok()?.map(|(_, ending)| ending);
        }
    };
    let (_, ending) = jobcell_sys::reap(Some(process.pid())).ok()??;
    if (matches!(ending, Reaped::Exited(_)) || process.namespaces) && !process.owner.exits_soon() {
        // SAFETY: a keeper exits only when it has no child, and a PID namespace is empty before its first process ends.
        unsafe { process.release() };
    }
    Some(ending)
}

/// The report of a job whose keeper has died without one.
pub(crate) fn lost(signal: Option<Signal>) -> Report {
    let how = signal.map_or("has gone".into(), |signal| format!("was killed by {signal}"));
    Report::unmeasured(Outcome::Lost, OWN_FAILURE, format!("lost: the job's keeper {how}, and the evidence with it"))
}
