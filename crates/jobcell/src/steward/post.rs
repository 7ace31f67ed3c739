//! A steward's dealings with the job's clients and with its keeper.

mod attempt;
mod crew;
mod frame;
mod network;
mod probe;

use std::{
    collections::VecDeque,
    os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd},
    time::{Duration, Instant},
};

use jobcell_core::{JobSpec, Outcome, Report, Signal, Stats, Text};
use jobcell_sys::signals::{self, Inbox};
use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::Mode,
    io::Errno,
    net::RecvFlags,
    process,
};

use super::commission::{Commission, inherit};
use crate::{
    Command, Error,
    cgroup::Grounds,
    job::{Fittings, Keeper},
    keeper::{Clients, STOP_SIGNALS},
    plan::{Order, Owner},
    pool::{Identity, Piping},
    protocol::{Passed, Reply, Request},
    user,
    wrapper::let_go_of_streams,
};

/// Someone has asked, with this signal, to end the job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Canceled(pub Signal);

/// Who a job runs as, if not as the steward's own user.
pub type Account = Option<Identity>;

/// Watches a limit that the keeper does not know.
pub trait Warden {
    /// The time between two looks.
    fn period(&self) -> Duration;

    /// Whether the job, whose processes descend from `keeper`, must be killed.
    fn objects(&mut self, keeper: u32) -> bool;

    /// Learns what a client is told of the job.
    fn overhear(&mut self, _stats: &Stats) {}
}

/// What a client or a signal has brought.
enum Call {
    Cancel(Signal),
    /// With the client's index.
    Request(usize, Request, Passed),
}

/// How far the job is.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Phase {
    Preparing,
    Running,
    Ended,
}

/// A steward's place between a job's clients and its keeper. The process has all signals blocked.
#[derive(Debug)]
pub struct Post {
    commission: Commission<'static>,
    clients: Clients,
    stdio: [Option<OwnedFd>; 3],
    signals: Inbox,
    phase: Phase,
    /// Whether a client has canceled the job.
    canceled: bool,
    /// The connection to a keeper that has reported, but may still be trying to clean up.
    keeper: Option<Keeper>,
    /// Where cgroups of our own are left, to be removed once that keeper has gone.
    grounds: Option<Grounds>,
    /// The report, for clients that come after it.
    farewell: Option<Reply>,
}

impl Post {
    /// Takes up the post that the steward's one argument names.
    pub fn take(argument: RawFd) -> Result<Self, Error> {
        let commission = Commission::read(argument)?;
        let take = || -> std::io::Result<_> {
            let clients = commission.clients.iter().copied().map(inherit).collect::<Result<Vec<_>, _>>()?;
            let listener = commission.lodging.as_ref().map(|lodging| inherit(lodging.listener)).transpose()?;
            let [stdin, stdout, stderr] = commission.stdio.map(|fd| fd.map(inherit).transpose());
            let signals = Inbox::new(STOP_SIGNALS.into_iter().map(Signal::number).collect())?;
            Ok((Clients::new(clients, listener), [stdin?, stdout?, stderr?], signals))
        };
        let (clients, stdio, signals) = take().map_err(Error::io("take over from the job's owner"))?;
        if let Owner::Pool { umask } = commission.owner {
            process::umask(Mode::from_raw_mode(umask & 0o777));
        }
        Ok(Self {
            commission,
            clients,
            stdio,
            signals,
            phase: Phase::Preparing,
            canceled: false,
            keeper: None,
            grounds: None,
            farewell: None,
        })
    }

    /// The job as it was asked for.
    pub fn spec(&self) -> &JobSpec {
        &self.commission.spec
    }

    /// Who has asked for the job, if not the steward's own user. It runs as them, whatever its spec says.
    pub fn submitter(&self) -> Account {
        self.commission.submitter.clone().filter(|it| it.uid != process::geteuid().as_raw())
    }

    /// Who a job with this `USER[:GROUP]` of the host runs as.
    pub fn account(&self, user: Option<&str>) -> Result<Account, Error> {
        match self.submitter() {
            None => Ok(user.map(user::Account::find).transpose()?.and_then(|account| account.identity)),
            submitter => Ok(submitter),
        }
    }

    /// Whether a person waits for the job, who may be shown its progress on standard error.
    pub fn is_attended(&self) -> bool {
        matches!(self.commission.owner, Owner::Wrapper { .. })
    }

    /// Waits for the next call, for `also` to be readable, or for the timeout.
    fn listen<'a>(
        &mut self,
        also: impl IntoIterator<Item = BorrowedFd<'a>>,
        timeout: Option<Duration>,
    ) -> Option<Call> {
        let talking: Vec<_> = self.clients.talking().collect();
        let fds = talking.iter().map(|(_, fd)| *fd).chain([self.signals.as_fd()]).chain(self.clients.listener());
        let mut fds: Vec<_> = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        fds.extend(also.into_iter().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)));
        let _ = poll(&mut fds, timeout.and_then(|timeout| timeout.try_into().ok()).as_ref());
        let ready = talking.iter().zip(&fds).find(|(_, fd)| !fd.revents().is_empty());
        let received = ready.map(|((index, client), _)| (*index, Request::receive(client)));
        match received {
            Some((index, Ok((Some(request), passed)))) => return Some(Call::Request(index, request, passed)),
            Some((index, Ok((None, _)))) => self.refuse(index, "the job was started by a version that cannot do that"),
            Some((index, Err(_))) if self.clients.hung_up(index) && self.phase != Phase::Ended => {
                return Some(Call::Cancel(Signal::KILL));
            }
            _ => {
                self.clients.accept().zip(self.farewell.as_ref()).into_iter().for_each(|(new, it)| self.answer(new, it))
            }
        }
        let arrival = self.signals.take().filter(|arrival| !signals::is_ignored(arrival.signal))?;
        // Once there is a job, the keys of a terminal are meant for it.
        let is_for_the_job = arrival.from_kernel && self.phase == Phase::Running;
        Signal::new(arrival.signal).filter(|it| !is_for_the_job || *it == Signal::HUP).map(Call::Cancel)
    }

    fn answer(&self, index: usize, reply: &Reply) {
        self.clients.get(index).into_iter().for_each(|client| reply.send_any(client));
    }

    fn refuse(&self, index: usize, why: &str) {
        self.answer(index, &Reply::Refused(why.into()));
    }

    /// Deals with a call while there is no job. After its end, only SIGKILL gives up on what is left to do.
    fn serve(&mut self, call: Call) -> Result<(), Canceled> {
        let preparing = self.phase == Phase::Preparing;
        match call {
            Call::Cancel(signal) if preparing => return Err(Canceled(signal)),
            Call::Cancel(_) => {}
            // A key that was pressed while we were being started.
            Call::Request(_, Request::Signal(key @ (Signal::INT | Signal::QUIT)), _)
                if preparing && self.is_attended() =>
            {
                return Err(Canceled(key));
            }
            Call::Request(index, Request::Cancel(signal), _) if preparing || signal == Signal::KILL => {
                self.answer(index, &Reply::Done);
                return Err(Canceled(signal));
            }
            Call::Request(index, ..) if !preparing => self.answer(index, &Reply::TooLate),
            Call::Request(index, Request::Stats, _) => {
                self.answer(index, &Reply::Stats(Stats { preparing, ..Stats::default() }));
            }
            Call::Request(index, Request::Recording, _) => self.answer(index, &Reply::Recording(None)),
            Call::Request(index, ..) => self.refuse(index, "the job is still being prepared: try again once it runs"),
        }
        Ok(())
    }

    /// Runs a piece of the steward's own work as a job, which a cancel kills at once with all its processes.
    pub fn errand(&mut self, command: &mut Command) -> Result<Result<Report, Canceled>, Error> {
        let mut errand = command.spawn()?;
        loop {
            let report = errand.try_wait();
            // A Ctrl-C reaches the errand too, which may have been quicker.
            let call = self.listen(Some(errand.as_fd()), report.as_ref().map(|_| Duration::ZERO));
            match (call.map(|call| self.serve(call)), report) {
                (Some(Err(canceled)), _) => return Ok(Err(canceled)),
                (_, Some(report)) => return Ok(Ok(report)),
                _ => {}
            }
        }
    }

    /// Runs the job, whose spec needs no steward any more, and passes requests on to its keeper.
    pub fn run(&mut self, spec: &JobSpec, warden: Option<&mut dyn Warden>) -> Result<Result<Report, Canceled>, Error> {
        while let Some(call) = self.listen(None, Some(Duration::ZERO)) {
            if let Err(canceled) = self.serve(call) {
                return Ok(Err(canceled));
            }
        }
        if spec.is_supervised() {
            return self.supervise(spec, warden).map(Ok);
        }
        let mut keeper = self.launch(spec)?;
        self.phase = Phase::Running;
        // A key that was pressed during the launch may have come before there was a job to get it.
        let mut early = Vec::new();
        for arrival in std::iter::from_fn(|| self.signals.take()).filter(|it| !signals::is_ignored(it.signal)) {
            early.extend(Signal::new(arrival.signal).map(|signal| {
                match arrival.from_kernel && signal != Signal::HUP {
                    true => Request::Signal(signal),
                    false => Request::Cancel(signal),
                }
            }));
        }
        // We leave the caller's process group and session as a keeper does. But a job that has the terminal can only be
        // stopped by it while its keeper has a parent in that session.
        let has_terminal = keeper.has_namespaces && self.commission.owner == Owner::Wrapper { foreground: true };
        let _ = if has_terminal { process::setpgid(None, None) } else { process::setsid().map(drop) };
        if let Some(group) = keeper.pid().filter(|_| has_terminal) {
            self.answer(0, &Reply::Lent(group.as_raw_pid()));
        }
        let_go_of_streams(false);
        self.relay(&mut keeper, early, warden);
        let report = keeper.wait();
        (self.phase, self.keeper) = (Phase::Ended, Some(keeper));
        Ok(Ok(report))
    }

    fn launch(&mut self, spec: &JobSpec) -> Result<Keeper, Error> {
        if let Owner::Wrapper { foreground } = &mut self.commission.owner {
            // The caller may have been sent to the background meanwhile.
            *foreground &= rustix::termios::tcgetpgrp(rustix::stdio::stdin()).ok() == jobcell_sys::process_group();
        }
        let Commission { owner, namespaces, signal_mask, ref submitter, ref lodging, .. } = self.commission;
        let mut order = Order::new(spec, owner, signal_mask.into())?;
        order.namespaces &= namespaces || spec.needs_namespaces().is_some();
        order.submitter = submitter.as_ref();
        let given = std::mem::take(&mut self.stdio);
        let Some(lodging) = lodging else {
            let stdio = given.each_ref().map(|fd| fd.as_ref().map(AsFd::as_fd));
            return Keeper::launch(order, &Fittings { stdio, ..Fittings::default() });
        };
        let piping = Piping::new(&order).map_err(Error::io("set up the job's streams"))?;
        Keeper::launch(
            order,
            &Fittings { stdio: piping.stdio(), pool: Some((lodging, &piping)), ..Fittings::default() },
        )
    }

    fn relay(&mut self, keeper: &mut Keeper, early: Vec<Request>, mut warden: Option<&mut dyn Warden>) {
        // Who waits for each of the keeper's coming replies.
        let mut waiting: VecDeque<Option<OwnedFd>> = VecDeque::new();
        let ours = |request| (None, request, Passed::new());
        let (mut looked, mut early) = (Instant::now(), early.into_iter().map(ours));
        while keeper.report.is_none() {
            let pause = warden.as_ref().map(|warden| warden.period().saturating_sub(looked.elapsed()));
            let asked = early.next().or_else(|| match self.listen(Some(keeper.socket.as_fd()), pause)? {
                Call::Cancel(signal) => Some(ours(Request::Cancel(signal))),
                Call::Request(index, request, passed) => {
                    Some((self.clients.get(index).and_then(|client| client.try_clone_to_owned().ok()), request, passed))
                }
            });
            self.canceled |= matches!(asked, Some((_, Request::Cancel(_), _)));
            let mut objection = None;
            if let Some(pid) = keeper.pid().filter(|_| pause == Some(Duration::ZERO)) {
                objection = warden.take_if(|warden| warden.objects(pid.as_raw_pid() as u32));
                looked = Instant::now();
            }
            for (client, request, passed) in
                asked.into_iter().chain(objection.map(|_| ours(Request::Cancel(Signal::KILL))))
            {
                let _ = request.send(&keeper.socket, &passed.iter().map(AsFd::as_fd).collect::<Vec<_>>());
                waiting.push_back(client);
            }
            while let Some(reply) = keeper.listen(RecvFlags::DONTWAIT) {
                if let (Reply::Stats(stats), Some(warden)) = (&reply, &mut warden) {
                    warden.overhear(stats);
                }
                match reply {
                    Reply::Stopped(_) => self.clients.tell_all(&reply),
                    _ => waiting.pop_front().into_iter().flatten().for_each(|client| reply.send_any(client)),
                }
            }
        }
    }

    /// Whether a job that the warden has objected to had no other reason to end.
    pub fn was_ended_by_warden(&self, report: &Report) -> bool {
        matches!(report.outcome, Outcome::Exited | Outcome::Signaled)
            || report.outcome == Outcome::Canceled && !self.canceled
    }

    /// Hands the report over as a keeper does, and stays until it is safe and the job's own keeper has gone.
    pub fn publish(mut self, mut report: Report) {
        self.phase = Phase::Ended;
        shorten(&mut report);
        let (json, ended) = (serde_json::to_vec(&report).unwrap_or_default(), Reply::Ended(report));
        let record = self.commission.record.take();
        let save = || record.iter().try_for_each(|record| record.publish(&json)).err();
        let mut unsaved = save();
        if unsaved.take_if(|_| self.commission.lodging.is_none()).is_some() {
            self.clients.tell_all(&<Reply>::Unsaved);
        }
        let mut keeper = self.keeper.take();
        (0..).map_while(|index| self.clients.get(index)).for_each(|client| ended.send_any(client));
        self.farewell = Some(ended);
        loop {
            keeper.take_if(|it| Reply::receive(&it.socket, RecvFlags::DONTWAIT).is_err_and(|it| it != Errno::AGAIN));
            self.grounds.take_if(|_| keeper.is_none()).iter().for_each(Grounds::sweep);
            if keeper.is_none() && unsaved.is_none() {
                return;
            }
            match self.listen(keeper.as_ref().map(|it| it.socket.as_fd()), Some(Duration::from_secs(1))) {
                Some(Call::Request(_, Request::Forget, _)) => unsaved = None,
                Some(call) => _ = self.serve(call),
                None => unsaved = unsaved.and_then(|_| save()),
            }
        }
    }
}

/// Makes a report fit into a packet, whatever paths its texts quote.
fn shorten(report: &mut Report) {
    let cut = |text: &mut String, most: usize| {
        *text = Text::new(&text).to_string();
        if text.len() > most {
            let (head, tail) = (text.floor_char_boundary(most / 2), text.ceil_char_boundary(text.len() - most / 2));
            text.replace_range(head..tail, "...");
        }
    };
    cut(&mut report.message, 1200);
    report.members.iter_mut().for_each(|member| cut(&mut member.report.message, 400));
    report.cleanup.left.truncate(8);
    report.cleanup.left.iter_mut().for_each(|left| cut(left, 200));
}
