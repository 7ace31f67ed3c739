//! What users can do to their jobs.
//!
//! A keeper may be slow to answer, so the queue never speaks to one: [`Queue::apply`] names the jobs whose keepers must
//! be told, the server tells them, and [`Queue::settle`] stores what came of it.

use jobcell::{Control, Outcome, Report, Resize, Signal};

use super::{
    Caller, Queue,
    launch::{demand, merge, resized},
    recover::DRAINING,
};
use crate::{
    api::{Code, EventKind, Filter, Problem, State},
    place::{Key, Scope},
    store::{Entry, Error, Result},
};

/// The most rows that one call changes, so that other requests are served in between.
pub const PER_CALL: u32 = 1000;

#[derive(Debug, Clone, Copy)]
pub enum Action {
    Kill(Signal),
    Signal(Signal),
    Hold,
    Release,
    Suspend,
    Resume,
    Resize(Resize),
    Retry(Resize),
}

impl Action {
    /// Tells a running job's keeper.
    pub fn send(self, control: &Control) -> Result<(), jobcell::Error> {
        match self {
            Self::Kill(signal) => control.cancel(signal),
            Self::Signal(signal) => control.signal(signal),
            Self::Suspend => control.suspend(),
            Self::Resume => control.resume(),
            Self::Resize(resize) => control.resize(resize),
            Self::Hold | Self::Release | Self::Retry(_) => Ok(()),
        }
    }

    /// Why it is refused when it suits none of the jobs. `None` if there is then nothing left to do.
    pub fn needs(self) -> Option<&'static str> {
        Some(match self {
            Self::Kill(_) => return None,
            Self::Hold => "only a queued job can be held; `jobcell suspend` freezes a running one",
            Self::Release => "only a held job can be released",
            Self::Signal(_) => "only a running job can get a signal",
            Self::Suspend => "only a running job can be suspended; `jobcell hold` keeps a queued one from starting",
            Self::Resume => "only a suspended job can be resumed",
            Self::Resize(_) => "only a queued or running job can be resized; `jobcell retry` takes new limits too",
            Self::Retry(_) => "only a failed job can be retried",
        })
    }
}

/// What came of an action so far.
#[derive(Debug)]
pub struct Applied {
    pub changed: u64,
    /// Whether any job was in a state that suits it, or was already as it asks.
    pub suited: bool,
    /// The jobs whose keepers must be told, and what.
    pub tell: Vec<(Key, Action)>,
    /// The jobs that have not been looked at.
    pub rest: Option<Scope>,
    /// The first reason for which a job was left as it was.
    pub refusal: Option<Problem>,
}

impl Applied {
    pub fn to(scope: Scope) -> Self {
        Self { changed: 0, suited: false, tell: Vec::new(), rest: Some(scope), refusal: None }
    }
}

pub fn canceled(signal: Signal) -> Report {
    Report::unmeasured(Outcome::Canceled, signal.exit_status(), "canceled before it started")
}

impl Queue {
    pub fn drain(&mut self, caller: &Caller, on: bool) -> Result<()> {
        caller.require_owner()?;
        self.draining = on;
        self.store.set(DRAINING, on)
    }

    /// Applies an action to some more of the jobs.
    pub fn apply(&mut self, action: Action, mut so_far: Applied) -> Result<Applied> {
        let Some(scope) = so_far.rest else { return Ok(so_far) };
        let filter = if matches!(action, Action::Retry(_)) { Filter::Failed } else { Filter::Unfinished };
        let entries = self.store.entries(scope, filter, false, PER_CALL)?;
        so_far.rest = entries.get(PER_CALL as usize - 1).map(|last| scope.after(last.slice.end()));
        // Each job of a cluster has an ad to change, so it counts as a row.
        let mut ads_left = PER_CALL;
        for mut entry in entries {
            if self.store.is_periodic(entry.slice.batch)?.is_some() {
                entry.slice.last = entry.slice.last.min(entry.slice.first + ads_left - 1);
                ads_left -= entry.slice.count() as u32;
            }
            let end = entry.slice.end();
            match self.apply_to(entry, action, &mut so_far) {
                Err(Error::Refused(problem)) => drop(so_far.refusal.get_or_insert(problem)),
                other => other?,
            }
            if ads_left == 0 {
                so_far.rest = Some(scope.after(end));
                break;
            }
        }
        Ok(so_far)
    }

    fn apply_to(&mut self, entry: Entry, action: Action, so_far: &mut Applied) -> Result<()> {
        use State::*;
        let (mut changed, key) = (entry.slice.count(), entry.key());
        let mut tell = None;
        match (action, entry.state) {
            // It has just ended with a job that it was waiting for.
            (Action::Kill(_), Queued | Held) if self.store.first(entry.slice.into(), Filter::Unfinished)?.is_none() => {
            }
            (Action::Kill(signal), Queued | Held) => self.end(entry, canceled(signal))?,
            (Action::Hold, Queued) => self.change(&Entry { state: Held, ..entry }, EventKind::Held)?,
            (Action::Release, Held) => self.change(&Entry { state: Queued, ..entry }, EventKind::Released)?,
            (Action::Resize(resize), Queued | Held) => self.change(&self.resize(entry, resize)?, EventKind::Resized)?,
            (Action::Retry(resize), Ended) => self.retry(entry, resize)?,
            (Action::Kill(signal), Running | Suspended | Stopping) => {
                if entry.state != Stopping || signal == Signal::KILL {
                    self.change(&Entry { state: Stopping, signal: Some(signal), ..entry }, EventKind::Stopping)?;
                }
                tell = Some(action);
            }
            (Action::Resize(resize), Running | Suspended) => {
                self.reserve(&self.resize(entry, resize)?)?;
                tell = Some(Action::Resize(Resize { cpus: self.bounded_cpus(resize.cpus), ..resize }));
            }
            (Action::Signal(_), Running | Suspended | Stopping) => tell = Some(action),
            (Action::Suspend | Action::Resume, Running | Suspended) => tell = Some(action),
            (Action::Hold, Held) | (Action::Release, Queued | Running) => changed = 0,
            _ => return Ok(()),
        }
        so_far.suited = true;
        match tell {
            Some(action) => so_far.tell.push((key, action)),
            None => so_far.changed += changed,
        }
        Ok(())
    }

    /// The entry with new limits, if the agent can give them.
    pub(super) fn resize(&self, entry: Entry, change: Resize) -> Result<Entry> {
        let resize = merge(entry.resize, change);
        let Some(submission) = self.batch(entry.slice.batch)?.submission else {
            return Err(Code::Conflict.because("the job's record in the store is damaged: submit it again").into());
        };
        let demand = demand(&submission, resize);
        if change != Resize::default() {
            self.check(resized(submission.spec, resize), demand)?;
        }
        Ok(Entry { resize, demand, ..entry })
    }

    fn retry(&mut self, failed: Entry, resize: Resize) -> Result<()> {
        let Entry { slice, uid, priority, attempt, demand, resize, .. } = self.resize(failed.clone(), resize)?;
        self.store.keep_attempt(&failed)?;
        let again = Entry { priority, attempt: attempt + 1, resize, ..Entry::new(slice, uid, State::Queued, demand) };
        self.change(&again, EventKind::Retried)?;
        let after = self.batch(slice.batch)?.submission.map(|submission| submission.after).unwrap_or_default();
        self.wait_for(slice.batch, &after)
    }

    /// Sets aside what a running job is about to be given, until it is settled.
    fn reserve(&mut self, entry: &Entry) -> Result<()> {
        let running = self.running.get_mut(&entry.key());
        if running.is_some_and(|running| self.scheduler.grow(&mut running.grant, entry.demand)) {
            return Ok(());
        }
        let free = super::list::resources(self.scheduler.free());
        Err(Code::Conflict
            .because(format_args!("other jobs leave only {free} more: ask for less, or try later"))
            .into())
    }

    /// Stores that a keeper has done as it was told, or that it has not.
    pub fn settle(&mut self, key: Key, action: Action, done: bool) -> Result<()> {
        let current = |entry: &Entry| entry.key() == key && entry.state.is_active();
        let Some(mut entry) = self.store.entry(key.place)?.filter(current) else { return Ok(()) };
        let kind = match (action, entry.state) {
            _ if !done => None,
            (Action::Suspend, State::Running) => Some((State::Suspended, EventKind::Suspended)),
            (Action::Resume, State::Suspended) => Some((State::Running, EventKind::Resumed)),
            (Action::Resize(resize), state) => {
                entry = self.resize(entry, resize)?;
                Some((state, EventKind::Resized))
            }
            _ => None,
        };
        if let (Action::Resize(_), Some(running)) = (action, self.running.get_mut(&key)) {
            self.scheduler.regrant(&mut running.grant, entry.demand);
        }
        kind.map_or(Ok(()), |(state, kind)| self.change(&Entry { state, ..entry }, kind))
    }
}
