//! Running a [supervised](JobSpec::is_supervised) job: each attempt of each member is a job of its own inside one
//! [`Frame`]. What to do when is decided by [`Course`]; this is the loop that tells it what happens and obeys it.

use std::{
    fs::{self, File},
    os::fd::{AsFd, BorrowedFd},
    time::{Duration, Instant},
};

use jobcell_core::{
    CleanupState, JobSpec, Outcome, Report, Restart, Signal, Stats, Text,
    group::{Course, Ledger, Member, Move, Role},
    lifecycle::{Cause, back_off},
    recording::Recording,
    verdict::OWN_FAILURE,
};

use super::{
    Call, Phase, Post, Warden,
    attempt::Attempt,
    frame::{self, Frame},
    network, probe,
};
use crate::{
    Error,
    cgroup::{Grounds, Host},
    job::Fittings,
    keeper::Output,
    plan::{Order, Owner},
    pool::Piping,
    protocol::{Passed, Reply, Request},
};

/// The shortest time between two readings of the frame's counters.
const SAMPLING: Duration = Duration::from_millis(20);

struct Crew<'a> {
    post: &'a mut Post,
    spec: &'a JobSpec,
    members: &'a [Member],
    /// Before the frame, so that they are dropped first.
    attempts: Vec<Option<Attempt>>,
    frame: Frame<'a>,
    course: Course,
    ledger: Ledger<'a>,
    /// The members' streams, where they do not have ours.
    stdio: [Option<BorrowedFd<'a>>; 3],
    output: Output<'a>,
    launched: Instant,
    /// Whether members may be suspended.
    is_frozen: bool,
    /// When the counters are read next, and when the warden looks next.
    due: [Duration; 2],
}

impl Post {
    pub(super) fn supervise(&mut self, spec: &JobSpec, warden: Option<&mut dyn Warden>) -> Result<Report, Error> {
        let whole = self.order(spec)?;
        let (site, blueprint) = frame::survey(&whole, self.commission.lodging.as_ref())?;
        let pool = self.commission.lodging.as_ref();
        let logs = pool.map(|pool| pool.logs.plan(&whole)).transpose()?;
        let piping = pool.map(|_| Piping::new(&whole)).transpose().map_err(Error::io("set up the job's streams"))?;
        let pipes = piping.as_ref().map(Piping::output).transpose().map_err(Error::io("set up the job's streams"))?;
        let mut members = spec.members();
        for Member { job, .. } in &mut members {
            job.clear_env |= pool.is_some();
            // A command that joins a job starts in its `workdir`, or else in `/`.
            let has_guests = job.health.as_ref().is_some_and(|health| health.program().is_some());
            if let Some(here) =
                std::env::current_dir().ok().filter(|_| has_guests && !job.sandbox && !job.has_own_root())
            {
                job.workdir = Some(Text::new(job.workdir.iter().fold(here, |here, own| here.join(own))));
            }
        }
        let frame = Frame::build(spec, &site, &blueprint)?;
        let _ports = network::share(spec, &mut members)?;
        // What can be known in advance stops all before any has started.
        let host = Host::read();
        for Member { name, job, .. } in &members {
            let checked = probe::port(job).and_then(|_| self.order(&bare(job))?.plan(&host, &frame.inside));
            let blame =
                |error| if spec.member.is_empty() { error } else { Error::Refused(format!("member {name}: {error}")) };
            checked.map_err(blame)?;
        }
        self.phase = Phase::Running;
        // A signal to the caller's process group must not take us with it.
        let _ = rustix::process::setsid();
        let given = std::mem::take(&mut self.stdio);
        let given = given.each_ref().map(|fd| fd.as_ref().map(AsFd::as_fd));
        let crew = Crew {
            post: self,
            spec,
            members: &members,
            attempts: members.iter().map(|_| None).collect(),
            frame,
            course: Course::new(&members, spec.grace()),
            ledger: Ledger::new(spec, &members),
            stdio: piping.as_ref().map_or(given, Piping::stdio),
            output: Output::new(logs.as_ref().zip(pipes)),
            launched: Instant::now(),
            is_frozen: false,
            due: [Duration::ZERO; 2],
        };
        let report = crew.work(warden);
        self.phase = Phase::Ended;
        if report.cleanup.state == CleanupState::Stuck {
            self.grounds = Some(Grounds::new(&site, &host));
        }
        Ok(report)
    }

    fn order<'a>(&'a self, spec: &'a JobSpec) -> Result<Order<'a>, Error> {
        let mut order = Order::new(spec, Owner::Steward, self.commission.signal_mask.into())?;
        order.namespaces &= self.commission.namespaces;
        order.submitter = self.commission.submitter.as_ref();
        Ok(order)
    }
}

/// A member's job as its keeper gets it.
fn bare(job: &JobSpec) -> JobSpec {
    let mut bare = job.clone();
    (bare.health, bare.restart, bare.restart_delay) = (None, Restart::No, None);
    bare
}

impl Crew<'_> {
    fn work(mut self, mut warden: Option<&mut dyn Warden>) -> Report {
        loop {
            let now = self.launched.elapsed();
            (0..self.members.len()).for_each(|index| self.look_after(index, now));
            self.enforce_limits(&mut warden, now);
            let next = self.course.next(now);
            match next {
                Some(Move::Start(index)) => self.start(index, now),
                Some(Move::Stop(index, signal)) => self.stop(index, signal),
                None if self.course.is_over() => return self.close(),
                None => {}
            }
            let checks =
                self.attempts.iter().flatten().filter(|_| !self.course.is_suspended).flat_map(Attempt::deadline);
            let timeout = self.spec.timeout.map(|limit| limit.0).filter(|limit| *limit > now);
            let others = [self.course.deadline(now), timeout, warden.as_ref().map(|_| self.due[1]), next.map(|_| now)];
            let wake = checks.chain(others.into_iter().flatten()).fold(self.due[0], Duration::min);
            let news = self.attempts.iter().flatten().flat_map(Attempt::fds).chain(self.output.fds());
            match self.post.listen(news, Some(wake.saturating_sub(self.launched.elapsed()))) {
                Some(Call::Cancel(signal)) => self.cancel(signal),
                Some(Call::Request(client, request, passed)) => {
                    let reply = self.serve(request, &passed).unwrap_or_else(|error| match error {
                        Error::Ended => Reply::TooLate,
                        error => Reply::Refused(error.to_string()),
                    });
                    self.post.answer(client, &reply);
                }
                None => {}
            }
            (0..2).for_each(|stream| self.output.relay(stream));
        }
    }

    fn look_after(&mut self, index: usize, now: Duration) {
        let Some(attempt) = &mut self.attempts[index] else { return };
        if let Some(report) = attempt.report() {
            let keeper = self.attempts[index].take().map(|attempt| attempt.keeper);
            if report.cleanup.state == CleanupState::Stuck {
                self.post.keeper = keeper;
            }
            return self.ended(index, report, now);
        }
        if !self.course.is_suspended {
            attempt.check(&self.members[index].job, now);
        }
        if attempt.vitals.is_some_and(|vitals| vitals.is_healthy() == Some(true)) {
            self.course.healthy(index);
        }
    }

    fn ended(&mut self, index: usize, mut report: Report, now: Duration) {
        report.restarts = self.course.restarts(index);
        self.course.ended(index, &report, now);
        let overflowed = report.oom.kills > 0 && self.frame.has_overflowed();
        self.ledger.enter(index, report, self.frame.size().memory.filter(|_| overflowed));
    }

    fn enforce_limits(&mut self, warden: &mut Option<&mut dyn Warden>, now: Duration) {
        if self.spec.timeout.is_some_and(|limit| now >= limit.0) {
            self.course.end(Cause::Timeout, now);
        }
        if now >= self.due[0] {
            let used = self.frame.stats(Default::default(), now).usage.cpu_seconds.map(Duration::from_secs_f64);
            let left = self.spec.cpu_time.zip(used).map(|(limit, used)| limit.0.saturating_sub(used));
            if left.is_some_and(|left| left.is_zero()) {
                self.course.end(Cause::CpuTime, now);
            }
            let soonest =
                left.filter(|left| !left.is_zero()).map_or(Duration::MAX, |left| left / crate::plan::online_cpus());
            self.due[0] = now + back_off(Duration::ZERO, now).min(soonest).max(SAMPLING);
        }
        if let Some(period) = warden.as_ref().map(|warden| warden.period()).filter(|_| now >= self.due[1]) {
            if warden.take_if(|warden| warden.objects(std::process::id())).is_some() {
                self.course.end(Cause::Cancel(Signal::KILL), now);
            }
            self.due[1] = self.launched.elapsed() + period;
        }
    }

    fn cancel(&mut self, signal: Signal) {
        self.post.canceled = true;
        self.course.end(Cause::Cancel(signal), self.launched.elapsed());
    }

    fn start(&mut self, index: usize, now: Duration) {
        match self.launch(index, now) {
            Ok(attempt) => self.attempts[index] = Some(attempt),
            Err(error) => {
                self.ended(index, Report::unmeasured(Outcome::FailedToStart, OWN_FAILURE, error.to_string()), now)
            }
        }
    }

    fn launch(&self, index: usize, now: Duration) -> Result<Attempt, Error> {
        let (Member { name, role, job, .. }, restarts) = (&self.members[index], self.course.restarts(index));
        let mut spec = bare(job);
        let mut set = |name, value: &dyn ToString| _ = spec.env.insert(Text::new(name), Text::new(value.to_string()));
        if !self.spec.member.is_empty() {
            set("JOBCELL_MEMBER", name);
        }
        if job.restart != Restart::No {
            set("JOBCELL_RESTARTS", &restarts);
        }
        if *role == Role::Finalizer {
            let so_far = self.ledger.verdict(self.course.reason());
            set("JOBCELL_OUTCOME", &so_far.outcome);
            set("JOBCELL_EXIT_STATUS", &so_far.exit_status);
        }
        if let Some(changes) = &mut spec.prepared.changes {
            // Each attempt begins with the image as it is. What cannot be removed now goes with the scratch.
            let of = |attempt: u32| changes.join(format!("{name}.{attempt}"));
            let _ = restarts.checked_sub(1).map(|last| fs::remove_dir_all(of(last)));
            *changes = of(restarts);
            fs::create_dir(changes).map_err(Error::io("make a directory for the image's changes"))?;
        }
        let has_input = self.members.iter().position(|member| member.role == Role::Main) == Some(index);
        let null = (!has_input).then(|| File::open("/dev/null")).transpose().map_err(Error::io("open /dev/null"))?;
        let stdio = [null.as_ref().map(AsFd::as_fd).or(self.stdio[0]), self.stdio[1], self.stdio[2]];
        let (frame, frame_size) = (Some(&self.frame.inside), self.frame.size());
        let fittings = Fittings { stdio, frame, frame_size, ..Fittings::default() };
        Attempt::launch(self.post.order(&spec)?, fittings, job.health.as_deref(), now)
    }

    fn stop(&mut self, index: usize, signal: Signal) {
        // A sidecar must not stay frozen while the members that need it wind down.
        for attempt in self.attempts.iter().flatten().filter(|_| self.is_frozen) {
            let _ = attempt.control.resume();
        }
        self.is_frozen = false;
        self.attempts[index].iter_mut().for_each(|attempt| attempt.stop(signal));
    }

    /// Those that run, the main members first.
    fn running(&self) -> Vec<(Role, &Attempt)> {
        let all = self.members.iter().zip(&self.attempts);
        let mut running: Vec<_> = all.filter_map(|(member, attempt)| Some((member.role, attempt.as_ref()?))).collect();
        running.sort_by_key(|(role, _)| *role != Role::Main);
        running
    }

    fn serve(&mut self, request: Request, passed: &Passed) -> Result<Reply, Error> {
        let between = || Error::Refused("the job waits for its restart: try again once it runs".into());
        match request {
            Request::Cancel(signal) => self.cancel(signal),
            Request::Stats => return Ok(Reply::Stats(self.stats())),
            Request::Recording => return Ok(Reply::Recording(self.recording())),
            Request::Signal(signal) | Request::EarlyKey(signal) => {
                let mains = self.running().into_iter().filter(|(role, _)| *role == Role::Main);
                mains.map(|(_, attempt)| attempt.control.signal(signal)).reduce(Result::or).ok_or_else(between)??;
            }
            _ if self.course.is_ending() => return Err(Error::Ended),
            Request::Exec { .. } => {
                let fds: Vec<_> = passed.iter().map(AsFd::as_fd).collect();
                return self.running().first().ok_or_else(between)?.1.control.ask(request, &fds);
            }
            Request::Suspend | Request::Resume => {
                for attempt in self.attempts.iter_mut().flatten() {
                    attempt.spare();
                    match attempt.control.ask(request, &[]) {
                        Ok(_) | Err(Error::Ended) => {}
                        error => return error,
                    }
                }
                self.course.is_suspended = request == Request::Suspend;
                self.is_frozen = self.course.is_suspended;
            }
            Request::Resize(size) => self.frame.resize(size)?,
            Request::Scope | Request::Forget | Request::Rouse => {}
        }
        Ok(Reply::Done)
    }

    /// That of the first main member that runs, or else of any.
    fn recording(&self) -> Option<Box<Recording>> {
        let running = self.members.iter().zip(&self.attempts).filter_map(|(member, it)| Some((member, it.as_ref()?)));
        let (member, attempt) = running.min_by_key(|(member, _)| member.role != Role::Main)?;
        let member = (!self.spec.member.is_empty()).then(|| member.name.to_string());
        Some(Box::new(Recording { member, ..attempt.control.recording().ok()?? }))
    }

    fn stats(&mut self) -> Stats {
        let checked = self.attempts.iter().flatten().filter_map(|attempt| attempt.vitals);
        Stats {
            oom_kills: self.ledger.oom_kills(),
            suspended: self.course.is_suspended,
            stopping: self.course.is_ending(),
            // One that fails outweighs one that has yet to pass, and that one all that do.
            healthy: checked
                .map(|vitals| vitals.is_healthy())
                .min_by_key(|it| it.map_or(1, |it| 2 * u8::from(it)))
                .flatten(),
            restarts: (0..self.members.len()).map(|index| self.course.restarts(index)).sum(),
            ..self.frame.stats(self.ledger.evidence(), self.launched.elapsed())
        }
    }

    fn close(mut self) -> Report {
        let mut usage = self.frame.stats(self.ledger.evidence(), self.launched.elapsed()).usage;
        usage.output_lost_bytes = self.output.drain();
        let left = self.frame.remove(self.post.keeper.is_none());
        self.ledger.close(self.course.reason(), usage, left)
    }
}
