//! A job's life as a pure state machine: an [`Event`] and the time go in, an [`Action`] and the next deadline come out.
//!
//! ```text
//! Starting ─▶ Running ─▶ Lingering ─▶ Stopping ─▶ Killing ─▶ Releasing ─▶ Done
//! ```
//!
//! It only moves right, and may skip any phase but `Releasing`: to there as soon as no process is left. `Killing` and
//! `Releasing` repeat their action until it works. At a deadline they publish the report as stuck, and go on.
//! Times are measured from the launch.

use std::time::Duration;

use crate::{JobSpec, OnOom, Signal};

/// How long processes may outlive the main one, as a `tee` must.
pub const LINGER: Duration = Duration::from_secs(1);
/// How long SIGKILL and the removal of cgroups may take together before the job is reported as stuck.
pub const TEARDOWN: Duration = Duration::from_secs(10);

const SHORTEST_SAMPLING: Duration = Duration::from_millis(10);
const SHORTEST_RETRY: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// What the keeper saw.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event {
    /// The main process exists.
    Started,
    /// The main process has ended, or will never run.
    MainEnded,
    /// No process is left.
    Empty,
    /// Someone asks to end the job with this signal.
    Cancel(Signal),
    /// The kernel says that memory has run out somewhere. Only the counters tell whether it killed one of ours.
    OomHint,
    /// The time of [`Lifecycle::deadline`] has come.
    Tick,
    /// The answer to [`Action::Sample`].
    Sampled {
        /// The CPU time used so far.
        cpu: Duration,
        /// Whether the OOM killer has killed a process of the job.
        oom: bool,
    },
    /// The answer to [`Action::Release`], if it worked.
    Released,
}

/// What the keeper must do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Action {
    /// Read the counters, and answer with [`Event::Sampled`].
    Sample,
    /// Thaw the job, and send this signal and SIGCONT to every process.
    Stop(Signal),
    /// Send SIGKILL to every process, and thaw the job.
    Kill,
    /// Read the counters for the last time, and remove the cgroups.
    Release,
    /// Publish the report. This is asked for exactly once.
    Publish {
        /// Whether something is left.
        stuck: bool,
    },
}

/// Why we ended a job. The first cause stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    /// It reached its limit of wall time.
    Timeout,
    /// It reached its limit of CPU time.
    CpuTime,
    /// Someone asked.
    Cancel(Signal),
    /// The kernel killed one of its processes.
    Oom,
}

/// The part of a spec that the lifecycle acts on.
#[derive(Debug, Clone, Copy)]
pub struct Policy {
    /// As [`JobSpec::timeout`].
    pub timeout: Option<Duration>,
    /// As [`JobSpec::cpu_time`].
    pub cpu_time: Option<Duration>,
    /// As [`JobSpec::grace`].
    pub grace: Duration,
    /// As [`JobSpec::on_oom`].
    pub on_oom: OnOom,
    /// The most CPUs that the job can use at once, which bounds how soon it can reach `cpu_time`.
    pub cpus: u32,
}

impl Policy {
    /// The policy of `spec` on a machine with this many CPUs.
    pub fn new(spec: &JobSpec, cpus: u32) -> Self {
        let (timeout, cpu_time) = (spec.timeout.map(|span| span.0), spec.cpu_time.map(|span| span.0));
        Self { timeout, cpu_time, grace: spec.grace(), on_oom: spec.on_oom, cpus }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Starting,
    Running,
    Lingering { until: Duration },
    Stopping { until: Duration },
    Killing,
    Releasing,
    Done,
}

/// The state of one job.
#[derive(Debug, Clone)]
pub struct Lifecycle {
    policy: Policy,
    phase: Phase,
    cause: Option<Cause>,
    /// A cancel that waits for one reading of the counters, so that it does not hide an earlier OOM.
    cancel: Option<Signal>,
    /// When to sample or retry next.
    next: Duration,
    /// The pause after a sample, if it is not to be the usual one.
    pace: Option<Duration>,
    /// Since when we have been expecting an OOM kill, which follows its hint.
    hinted: Option<Duration>,
    /// Since when we have been killing or releasing.
    teardown: Option<Duration>,
    published: bool,
}

impl Lifecycle {
    /// A job at its launch.
    pub fn new(policy: Policy) -> Self {
        let next = SHORTEST_SAMPLING;
        Self {
            policy,
            phase: Phase::Starting,
            cause: None,
            cancel: None,
            next,
            pace: None,
            hinted: None,
            teardown: None,
            published: false,
        }
    }

    /// Why we ended the job, if we did.
    pub fn cause(&self) -> Option<Cause> {
        self.cause
    }

    /// Whether the job is past the point of taking signals, new limits or a suspension.
    pub fn is_ending(&self) -> bool {
        !matches!(self.phase, Phase::Starting | Phase::Running)
    }

    /// When [`Event::Tick`] is due; `None` once nothing is left to do.
    pub fn deadline(&self) -> Option<Duration> {
        let limit = match self.phase {
            Phase::Starting | Phase::Running => self.policy.timeout,
            Phase::Lingering { until } | Phase::Stopping { until } => Some(until),
            Phase::Killing | Phase::Releasing => self.give_up(),
            Phase::Done => return None,
        };
        Some(limit.map_or(self.next, |limit| limit.min(self.next)))
    }

    /// Asks for this pause after the coming sample. One of less than a second only ever hastens the next, and a longer
    /// one holds only while the job runs. No deadline moves.
    pub fn set_pace(&mut self, pace: Option<Duration>) {
        self.pace = pace;
    }

    /// Makes the next sample due at `now`.
    pub fn hurry(&mut self, now: Duration) {
        if !self.is_ending() {
            self.next = self.next.min(now);
        }
    }

    /// Moves on by one event.
    pub fn handle(&mut self, event: Event, now: Duration) -> Option<Action> {
        use Phase::*;
        match (self.phase, event) {
            (Done, _) => None,
            (Releasing, Event::Released) => {
                self.phase = Done;
                self.publish(false)
            }
            (Killing | Releasing, Event::Tick) => self.retry(now),
            (Releasing, _) => None,
            (_, Event::Empty) => self.tear_down(Releasing, now),
            (Killing, _) | (_, Event::Released) => None,

            (Starting, Event::Started) => {
                self.phase = Running;
                None
            }
            (Starting | Running, Event::MainEnded) => {
                self.phase = Lingering { until: now + LINGER };
                None
            }
            (_, Event::Started | Event::MainEnded) => None,

            (_, Event::Cancel(signal)) => {
                self.cancel = Some(signal);
                Some(Action::Sample)
            }
            (_, Event::OomHint) => {
                self.hinted = Some(now);
                Some(Action::Sample)
            }
            (_, Event::Tick) => Some(Action::Sample),
            (_, Event::Sampled { cpu, oom }) => self.decide(cpu, oom, now),
        }
    }

    /// Every decision to end a job is made here, on fresh counters.
    fn decide(&mut self, cpu: Duration, oom: bool, now: Duration) -> Option<Action> {
        self.next = now + self.sampling_interval(cpu, now);
        let cancel = self.cancel.take();
        if oom && self.policy.on_oom == OnOom::Kill {
            self.cause.get_or_insert(Cause::Oom);
            return self.tear_down(Phase::Killing, now);
        }
        match self.phase {
            Phase::Lingering { .. } | Phase::Stopping { .. }
                if self.cause.is_none() && self.policy.cpu_time.is_some_and(|limit| cpu >= limit) =>
            {
                self.cause = Some(Cause::CpuTime);
                self.tear_down(Phase::Killing, now)
            }
            Phase::Stopping { until } if now >= until || cancel == Some(Signal::KILL) => {
                self.tear_down(Phase::Killing, now)
            }
            Phase::Lingering { until } if now >= until || cancel.is_some() => {
                self.stop(cancel.unwrap_or(Signal::TERM), now)
            }
            Phase::Starting | Phase::Running => {
                let reached = |limit: Option<Duration>, used| limit.is_some_and(|limit| used >= limit);
                self.cause = (cancel.map(Cause::Cancel))
                    .or(reached(self.policy.timeout, now).then_some(Cause::Timeout))
                    .or(reached(self.policy.cpu_time, cpu).then_some(Cause::CpuTime));
                self.cause.and_then(|_| self.stop(cancel.unwrap_or(Signal::TERM), now))
            }
            _ => None,
        }
    }

    /// Samples thin out as the job ages, and crowd after an OOM hint and as the CPU time runs out.
    fn sampling_interval(&self, cpu: Duration, now: Duration) -> Duration {
        let usual = (now / 2).clamp(SHORTEST_SAMPLING, LONGEST_PAUSE);
        let goes_on =
            self.phase == Phase::Running && self.cancel.is_none() && self.policy.timeout.is_none_or(|it| now < it);
        let mut interval =
            self.pace.map_or(usual, |pace| if pace > LONGEST_PAUSE && goes_on { pace } else { pace.min(usual) });
        if let (Some(limit), None) = (self.policy.cpu_time, self.cause) {
            interval = interval.min((limit.saturating_sub(cpu) / self.policy.cpus.max(1)).max(SHORTEST_SAMPLING));
        }
        self.hinted.map_or(interval, |hinted| interval.min(back_off(hinted, now)))
    }

    fn stop(&mut self, signal: Signal, now: Duration) -> Option<Action> {
        // Before the main process exists, nothing could take a gentler signal.
        if signal == Signal::KILL || self.policy.grace.is_zero() || self.phase == Phase::Starting {
            return self.tear_down(Phase::Killing, now);
        }
        self.phase = Phase::Stopping { until: now.saturating_add(self.policy.grace) };
        Some(Action::Stop(signal))
    }

    fn tear_down(&mut self, phase: Phase, now: Duration) -> Option<Action> {
        self.phase = phase;
        self.teardown.get_or_insert(now);
        self.attempt(now)
    }

    fn retry(&mut self, now: Duration) -> Option<Action> {
        if self.give_up().is_some_and(|at| now >= at) { self.publish(true) } else { self.attempt(now) }
    }

    fn attempt(&mut self, now: Duration) -> Option<Action> {
        let pause = back_off(self.teardown.unwrap_or(now), now);
        // One SIGKILL nearly always does; repeating it early only competes with the dying processes.
        let (action, least) = match self.phase {
            Phase::Killing => (Action::Kill, 10 * SHORTEST_SAMPLING),
            _ => (Action::Release, SHORTEST_RETRY),
        };
        self.next = now + pause.max(least);
        Some(action)
    }

    fn give_up(&self) -> Option<Duration> {
        self.teardown.filter(|_| !self.published).map(|since| since + TEARDOWN)
    }

    fn publish(&mut self, stuck: bool) -> Option<Action> {
        (!std::mem::replace(&mut self.published, true)).then_some(Action::Publish { stuck })
    }
}

/// How long to pause between tries at something that has been awaited `since`.
pub fn back_off(since: Duration, now: Duration) -> Duration {
    (now.saturating_sub(since) / 2).clamp(SHORTEST_RETRY, LONGEST_PAUSE)
}
