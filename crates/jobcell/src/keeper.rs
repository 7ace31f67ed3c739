//! The keeper: one small process for each job, which starts it, watches it, tears it down and publishes its report.
//!
//! It runs in its caller's memory, or in a copy of it, with every signal blocked. So nothing in this module or below it
//! may allocate, take a lock, use a thread-local or panic. What to do when is decided by [`Lifecycle`]; this is the
//! loop that waits for something to tell it.

mod actions;
mod arrivals;
mod clients;
mod confinement;
mod guests;
mod launcher;
mod meter;
mod mounts;
mod namespaces;
mod output;
mod processes;
mod program;
mod publish;
mod recorder;
mod recording;
mod requests;
mod rights;

use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    time::Duration,
};

use arrayvec::ArrayVec;
use jobcell_core::{
    Signal,
    lifecycle::{Event, Lifecycle},
    verdict::Ending,
};
use jobcell_sys::{
    Keep,
    signals::{self, Inbox},
};
use rustix::{
    event::{PollFd, PollFlags, poll},
    process::{self, Pid},
};

pub use self::{
    clients::Clients, launcher::LONGEST_GUEST_COMMAND, meter::Meter, namespaces::are_refused, output::Output,
};
use self::{
    guests::Guests,
    launcher::{Cgroups, Entry, Launcher},
    recorder::Recorder,
};
use crate::{
    cgroup::{Cell, Dir, Parents},
    failure::{Failure, Step, at},
    plan::{Owner, Plan},
    protocol::{Notice, Request},
};

/// A keeper's exit status when it has started nothing, left nothing and said nothing, and the caller should try again
/// with less.
pub const TRY_AGAIN: u8 = 3;
/// The signals that ask for a job to be stopped.
pub const STOP_SIGNALS: [Signal; 4] = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM];

/// The descriptors that a keeper starts with.
#[derive(Debug)]
pub struct Handles<'a> {
    /// The owner's connection, and perhaps one more.
    pub clients: ArrayVec<OwnedFd, 2>,
    /// Where more clients come from.
    pub listener: Option<OwnedFd>,
    pub parents: Parents,
    /// The job's standard streams, where it does not inherit them.
    pub stdio: [Option<BorrowedFd<'a>>; 3],
    /// The reading ends of the pipes that go to the plan's logs.
    pub output: Option<[OwnedFd; 2]>,
}

struct Keeper<'a> {
    plan: &'a Plan,
    life: Lifecycle,
    parents: Parents,
    cell: Cell<'a>,
    meter: Meter,
    recorder: Recorder,
    clients: Clients,
    output: Output<'a>,
    signals: Option<Inbox>,
    /// What starts the main process.
    main: Option<Launcher<'a>>,
    guests: Guests<'a>,
    /// Whether the caller ignores SIGCHLD, which the job inherits and we cannot.
    ignores_children: bool,
    has_started: bool,
    failure: Option<Failure>,
    ending: Option<Ending>,
    stragglers: u32,
    /// The processes that have been reaped since the job began to end.
    dying: u32,
    suspended: bool,
    /// Whether we have sent SIGKILL.
    killed: bool,
    /// `Some` once the report is out, with whether something was left then.
    published: Option<bool>,
    /// Whether the report exists only here.
    unsaved: bool,
}

/// What has become ready.
#[derive(Clone, Copy)]
enum Source {
    Signals,
    Oom,
    Output(usize),
    Client(usize),
    Listener,
    Guest(usize),
}

/// The whole life of a keeper.
pub fn keep(plan: &Plan, mut handles: Handles) -> u8 {
    let _ = rustix::thread::set_name(c"jobcell-keeper");
    // First of all, or a launcher that hangs would hide the owner's death from us.
    #[expect(unsafe_code)]
    if let Some(number) = plan.owners_end {
        // SAFETY: it is this process's copy, which nothing here uses.
        unsafe { rustix::io::close(number) };
    }
    if plan.awaits_scope {
        let scope = handles.clients.first().map(Request::receive);
        let Some(Ok((Some(Request::Scope), mut passed))) = scope else { return TRY_AGAIN };
        handles.parents.extend(passed.pop().map(Dir::from));
    }
    let mut keeper = Keeper {
        plan,
        life: Lifecycle::new(plan.policy),
        parents: handles.parents,
        cell: Cell::new(&plan.blueprint),
        meter: Meter::default(),
        recorder: Recorder::default(),
        clients: Clients::new(handles.clients, handles.listener),
        output: Output::new(plan.logs.as_ref().zip(handles.output)),
        signals: None,
        main: None,
        guests: Guests::default(),
        ignores_children: signals::set_ignored(Signal::CHLD.number(), false),
        has_started: false,
        failure: None,
        ending: None,
        stragglers: 0,
        dying: 0,
        suspended: false,
        killed: false,
        published: None,
        unsaved: false,
    };
    if let Err(failure) = keeper.start(handles.stdio) {
        keeper.abort(failure);
    }
    while let Some(deadline) = keeper.deadline() {
        keeper.wait(deadline);
    }
    keeper.finish()
}

impl Keeper<'_> {
    /// The launcher sets up the namespaces while we make the cgroups, and then waits for us.
    fn start(&mut self, stdio: [Option<BorrowedFd>; 3]) -> Result<(), Failure> {
        if !self.plan.namespaces {
            process::set_child_subreaper(Some(process::getpid())).map_err(at(Step::Watch))?;
        }
        match self.plan.owner {
            Owner::Wrapper { foreground: true } => {
                let _ = process::setpgid(None, None);
                let _ = rustix::termios::tcsetpgrp(rustix::stdio::stdin(), process::getpid());
            }
            Owner::Pool { .. } => self.close_inherited(&stdio),
            _ => {}
        }
        self.main = Some(Launcher::start(self.plan, &self.parents, stdio, Entry::Main, self.ignores_children)?);
        // A signal to the caller's process group must not take us with it. Were we in another group of its session, the
        // job's end would look as if it had orphaned the caller's, and the kernel would hang up on that.
        let _ = process::setsid();
        self.close_inherited(&[]);

        let watched = STOP_SIGNALS.into_iter().chain([Signal::CHLD]).map(Signal::number).collect();
        self.signals = Some(Inbox::new(watched).map_err(at(Step::Watch))?);
        self.cell.build(&self.parents)?;
        self.main.iter().for_each(|main| main.proceed(Cgroups::Made));
        self.cell.resize(self.plan.blueprint.size)?;
        self.meter.begin(&self.cell, self.plan)?;
        self.main.iter().for_each(|main| main.proceed(Cgroups::Limited));
        // A volume on a dead filesystem holds up the launcher, and the owner must be free to cancel.
        if self.plan.confinement.is_some() {
            self.clients.owner().into_iter().for_each(|owner| Notice::Started.send(owner));
        }
        let _ = process::chdir(c"/");
        Ok(())
    }

    #[expect(unsafe_code)]
    fn close_inherited(&self, stdio: &[Option<BorrowedFd>]) {
        let ours = self.clients.fds().chain(self.output.fds()).chain(self.parents.iter().map(AsFd::as_fd));
        let ours = ours.chain(self.plan.lease.as_ref().map(AsFd::as_fd));
        let keep: Keep = ours.chain(stdio.iter().flatten().copied()).collect();
        // SAFETY: those are all that the keeper has at this point, and the caller's code never runs in it.
        unsafe { keep.close_the_rest() };
    }

    /// Gives up before the command can have run.
    fn abort(&mut self, failure: Failure) {
        self.failure = Some(failure);
        self.main.iter_mut().for_each(Launcher::call_off);
        self.feed(Event::Empty);
    }

    fn now(&self) -> Duration {
        jobcell_sys::now().saturating_sub(self.plan.launched)
    }

    /// A keeper whose report could not be saved stays, and tries again each second.
    fn deadline(&self) -> Option<Duration> {
        self.life.deadline().or_else(|| self.unsaved.then(|| self.now() + Duration::from_secs(1)))
    }

    /// Waits for something to happen, and deals with it.
    fn wait(&mut self, deadline: Duration) {
        let now = self.now();
        let wake = self.meter.muted_until(now).map_or(deadline, |until| until.min(deadline));
        let ready = self.poll(wake.saturating_sub(now), now);
        if !self.has_started && self.failure.is_none() && self.main.as_ref().is_some_and(Launcher::is_born) {
            self.has_started = true;
            let owner = self.clients.owner().filter(|_| self.plan.confinement.is_none());
            owner.into_iter().for_each(|owner| Notice::Started.send(owner));
            self.feed(Event::Started);
            self.take_signal(true);
        }
        // From the last to the first, since dealing with one may remove it.
        for source in ready.into_iter().rev() {
            match source {
                Source::Signals => self.take_signal(false),
                Source::Oom => self.heed_alarm(),
                Source::Output(stream) => self.output.relay(stream),
                Source::Client(index) => self.serve(index),
                Source::Listener => self.admit(),
                Source::Guest(index) => self.guests.evict(index),
            }
        }
        if self.life.deadline().is_some_and(|deadline| self.now() >= deadline) {
            self.feed(Event::Tick);
        } else if self.unsaved && self.now() >= deadline {
            self.save();
        }
    }

    fn poll(&self, timeout: Duration, now: Duration) -> ArrayVec<Source, 48> {
        fn readable(source: Source, fd: BorrowedFd) -> (Source, (BorrowedFd, PollFlags)) {
            (source, (fd, PollFlags::IN))
        }
        let sources = (self.clients.listener().map(|fd| readable(Source::Listener, fd)).into_iter())
            .chain(self.signals.as_ref().map(|inbox| readable(Source::Signals, inbox.as_fd())))
            .chain(self.guests.waiting().map(|(index, fd)| readable(Source::Guest(index), fd)))
            .chain(self.clients.talking().map(|(index, fd)| readable(Source::Client(index), fd)))
            .chain(self.meter.alarm(now).map(|alarm| (Source::Oom, alarm)))
            .chain(self.output.open().map(|(index, fd)| readable(Source::Output(index), fd)));
        let (sources, mut fds): (ArrayVec<_, 48>, ArrayVec<_, 48>) =
            sources.map(|(source, (fd, flags))| (source, PollFd::from_borrowed_fd(fd, flags))).unzip();
        let _ = poll(&mut fds, timeout.try_into().ok().as_ref());
        sources.into_iter().zip(&fds).filter(|(_, fd)| !fd.revents().is_empty()).map(|(source, _)| source).collect()
    }

    /// Until we reap it, its number cannot pass to another process.
    fn living_main(&self) -> Option<Pid> {
        self.main.as_ref().and_then(Launcher::pid).filter(|_| self.ending.is_none())
    }

    fn finish(mut self) -> u8 {
        if self.clients.is_abandoned() {
            self.cell.vacate_lodge(&self.parents);
        }
        let status = if self.should_try_again() { TRY_AGAIN } else { 0 };
        if !self.plan.owner.exits_soon() {
            self.main.take().into_iter().for_each(Launcher::release);
            self.recorder = Recorder::default();
        }
        // The kernel closes the descriptors in one go.
        std::mem::forget(self);
        status
    }

    /// Whether the job should be launched anew, without the namespaces that this host refuses.
    fn should_try_again(&self) -> bool {
        self.failure.is_some_and(|failure| failure.step == Step::Namespaces && namespaces::are_refused(failure.errno))
            && !matches!(self.plan.owner, Owner::Pool { .. })
    }
}
