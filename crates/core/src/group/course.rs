//! A group's life as a pure state machine: what has happened and the time go in, and [`Move`]s come out.
//!
//! ```text
//! Working ─▶ Stopping ─▶ Finalizing
//! ```
//!
//! It only moves right. The main members are stopped before the sidecars. Times are measured from the launch.

use std::time::Duration;

use super::{Member, Restart, Role};
use crate::{Report, Signal, lifecycle::Cause};

/// What must be done to the member with this index.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Move {
    /// Start it, and call [`Course::ended`] when it has ended or could not be started.
    Start(usize),
    /// Cancel it with this signal.
    Stop(usize, Signal),
}

/// Why a group has not succeeded. The first reason stands.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reason {
    /// The member with this index has failed for good.
    Failure(usize),
    /// The whole group has been ended.
    Ended(Cause),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Working,
    Stopping(Signal),
    Finalizing,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Waiting { until: Duration },
    Running { since: Duration, stopped: Option<Signal> },
    Done,
}

#[derive(Debug, Clone)]
struct Slot {
    role: Role,
    after: Vec<usize>,
    restart: Restart,
    is_checked: bool,
    /// The first pause before a restart, and the next.
    delays: [Duration; 2],
    state: State,
    starts: u32,
    /// Whether those who wait for it may start.
    is_ready: bool,
}

/// The state of one group.
#[derive(Debug, Clone)]
pub struct Course {
    slots: Vec<Slot>,
    grace: Duration,
    phase: Phase,
    reason: Option<Reason>,
    /// Whether the group has been told to end, which limits the finalizers to its grace.
    is_hurried: bool,
    /// When all that still runs is killed.
    cut_off: Option<Duration>,
    /// Nothing starts while this is set.
    pub is_suspended: bool,
}

impl Course {
    /// A group of valid members at its launch.
    pub fn new(members: &[Member], grace: Duration) -> Self {
        let slot = |member: &Member| Slot {
            role: member.role,
            after: member.after.iter().filter_map(|name| members.iter().position(|it| it.name == *name)).collect(),
            restart: member.job.restart,
            is_checked: member.job.health.is_some(),
            delays: [member.job.restart_delay.map_or(Restart::DELAY, |delay| delay.0); 2],
            state: State::Waiting { until: Duration::ZERO },
            starts: 0,
            is_ready: false,
        };
        let slots = members.iter().map(slot).collect();
        Self {
            slots,
            grace,
            phase: Phase::Working,
            reason: None,
            is_hurried: false,
            cut_off: None,
            is_suspended: false,
        }
    }

    /// Why the group has not succeeded, if that is known by now.
    pub fn reason(&self) -> Option<Reason> {
        self.reason
    }

    /// How often a member has been started again.
    pub fn restarts(&self, index: usize) -> u32 {
        self.slots[index].starts.saturating_sub(1)
    }

    /// Whether the group's work is over, or has been given up.
    pub fn is_ending(&self) -> bool {
        self.phase != Phase::Working
    }

    /// Whether nothing runs and nothing will.
    pub fn is_over(&self) -> bool {
        self.slots.iter().all(|slot| slot.state == State::Done)
    }

    /// When [`Course::next`] may have another move, if nothing happens.
    pub fn deadline(&self, now: Duration) -> Option<Duration> {
        let pauses = self.slots.iter().filter_map(|slot| match slot.state {
            State::Waiting { until } => Some(until),
            _ => None,
        });
        pauses.chain(self.cut_off).filter(|time| *time > now).min()
    }

    /// A member has passed its health check.
    pub fn healthy(&mut self, index: usize) {
        self.slots[index].is_ready |= self.slots[index].role == Role::Sidecar;
    }

    /// An attempt of a member has ended.
    pub fn ended(&mut self, index: usize, report: &Report, now: Duration) {
        let slot = &mut self.slots[index];
        let State::Running { since, stopped } = std::mem::replace(&mut slot.state, State::Done) else { return };
        let is_wanted = stopped.is_none() && (self.phase == Phase::Working || slot.role == Role::Finalizer);
        if is_wanted && slot.restart.follows(report, slot.starts - 1) {
            let [first, next] = slot.delays;
            let delay = if now - since >= Restart::RECOVERED { first } else { next };
            slot.delays[1] = delay.saturating_mul(2).min(Restart::LONGEST_DELAY.max(first));
            (slot.state, slot.is_ready) = (State::Waiting { until: now.saturating_add(delay) }, false);
        } else if report.success() {
            slot.is_ready = true;
        } else if is_wanted {
            self.reason.get_or_insert(Reason::Failure(index));
            self.stop(Signal::TERM);
        }
    }

    /// The whole group must end.
    pub fn end(&mut self, cause: Cause, now: Duration) {
        if self.is_over() {
            return;
        }
        let signal = if let Cause::Cancel(signal) = cause { signal } else { Signal::TERM };
        self.reason.get_or_insert(Reason::Ended(cause));
        self.is_hurried = true;
        self.stop(signal);
        if signal == Signal::KILL {
            self.cut_off = Some(now);
        }
    }

    fn stop(&mut self, signal: Signal) {
        self.is_suspended = false;
        if self.phase == Phase::Working {
            self.phase = Phase::Stopping(signal);
        }
    }

    fn are_done(&self, role: Role) -> bool {
        self.slots.iter().all(|slot| slot.role != role || slot.state == State::Done)
    }

    /// Moves on as far as it can without a move.
    fn advance(&mut self, now: Duration) {
        if self.are_done(Role::Main) {
            self.stop(Signal::TERM);
        }
        let has_begun = self.slots.iter().any(|slot| slot.starts > 0);
        let is_cut_off = self.cut_off.is_some_and(|time| now >= time);
        for slot in self.slots.iter_mut().filter(|_| self.phase != Phase::Working) {
            let is_due = slot.role == Role::Finalizer && has_begun && !is_cut_off;
            if matches!(slot.state, State::Waiting { .. }) && !is_due {
                slot.state = State::Done;
            }
        }
        if self.are_done(Role::Main) && self.are_done(Role::Sidecar) {
            self.phase = Phase::Finalizing;
            if self.is_hurried {
                self.cut_off.get_or_insert(now.saturating_add(self.grace));
            }
        }
    }

    /// The next thing to do now. Call it until there is none.
    pub fn next(&mut self, now: Duration) -> Option<Move> {
        let before = self.cut_off;
        self.advance(now);
        if self.cut_off != before {
            // A grace of zero is over at once.
            self.advance(now);
        }
        let chosen = (0..self.slots.len()).find_map(|index| self.move_for(index, now))?;
        match chosen {
            Move::Start(index) => {
                let slot = &mut self.slots[index];
                slot.state = State::Running { since: now, stopped: None };
                slot.starts = slot.starts.saturating_add(1);
                slot.is_ready = slot.role == Role::Sidecar && !slot.is_checked;
            }
            Move::Stop(index, signal) => {
                if let State::Running { stopped, .. } = &mut self.slots[index].state {
                    *stopped = Some(signal);
                }
            }
        }
        Some(chosen)
    }

    fn move_for(&self, index: usize, now: Duration) -> Option<Move> {
        let Slot { role, state, ref after, .. } = self.slots[index];
        let is_finalizer = role == Role::Finalizer;
        match (state, self.phase) {
            (State::Waiting { until }, phase) => {
                let is_met = |other: &Slot| if is_finalizer { other.state == State::Done } else { other.is_ready };
                let is_its_turn = phase == if is_finalizer { Phase::Finalizing } else { Phase::Working };
                (is_its_turn && !self.is_suspended && now >= until && after.iter().all(|at| is_met(&self.slots[*at])))
                    .then_some(Move::Start(index))
            }
            (State::Running { stopped, .. }, _) if self.cut_off.is_some_and(|time| now >= time) => {
                (stopped != Some(Signal::KILL)).then_some(Move::Stop(index, Signal::KILL))
            }
            (State::Running { stopped: None, .. }, Phase::Stopping(signal)) => {
                (role == Role::Main || self.are_done(Role::Main)).then_some(Move::Stop(index, signal))
            }
            _ => None,
        }
    }
}
