//! `--grow-memory`: a job that runs out of memory at its own limit is queued again with more.

use jobcell::{CleanupState, OomLimit, Outcome, Report, Resize, Size};

use super::Queue;
use crate::{
    api::{EventKind, Filter, State},
    place::Scope,
    store::{Entry, Error, Result},
};

impl Queue {
    /// A job's limit, and the most that it may grow to here, if it may grow.
    fn room_to_grow(&self, entry: &Entry) -> Result<Option<(Size, Size)>> {
        let Some(submission) = self.store.batch(entry.slice.batch)?.and_then(|batch| batch.submission) else {
            return Ok(None);
        };
        let most = submission.grow_memory.map(|most| most.min(Size::from_bytes(self.host.capacity.bytes)));
        Ok(entry.resize.memory.or(submission.spec.memory).zip(most))
    }

    /// `None` if the agent cannot give it.
    fn with_memory(&self, entry: &Entry, memory: Size) -> Result<Option<Entry>> {
        match self.resize(entry.clone(), Resize { memory: Some(memory), ..Resize::default() }) {
            Err(Error::Refused(_)) => Ok(None),
            resized => resized.map(Some),
        }
    }

    /// Queues the next attempt of a job that has ended so, if it is to have one. The job itself never is `ended` in
    /// between, so nobody who waits for it sees a failure.
    pub(super) fn grow(&mut self, entry: &Entry, report: &Report) -> Result<bool> {
        let is_at_own_limit = (report.outcome, report.oom.limit) == (Outcome::OutOfMemory, Some(OomLimit::Job));
        // An attempt must not run beside what is left of the last, nor after a kill.
        if !is_at_own_limit || report.cleanup.state == CleanupState::Stuck || entry.signal.is_some() {
            return Ok(false);
        }
        let Some((limit, most)) = self.room_to_grow(entry)?.filter(|(limit, most)| limit < most) else {
            return Ok(false);
        };
        let doubled = Size::from_bytes(limit.bytes().saturating_mul(2)).min(most);
        let Some(grown) = self.with_memory(entry, doubled)? else { return Ok(false) };
        let attempt = Entry { report: Some(report.clone()), ..entry.clone() };
        self.store.keep_attempt(&attempt)?;
        self.ledger.count(&attempt);
        self.change(
            &Entry { state: State::Queued, attempt: entry.attempt + 1, started: None, ..grown },
            EventKind::Retried,
        )?;
        // Those who follow its output look again, and find the new attempt.
        self.waiters.retain(|(scope, _)| (scope.from, scope.to) != (entry.slice.start(), entry.slice.end()));
        Ok(true)
    }

    /// Lets the jobs of an array that have yet to start have the limit under which this one has succeeded. A job that
    /// fails at every size, as one that leaks does, teaches the others nothing.
    pub(super) fn learn_from(&mut self, ended: &Entry) -> Result<()> {
        if ended.attempt == 1 || !ended.report.as_ref().is_some_and(Report::success) {
            return Ok(());
        }
        let Some(enough) = self.room_to_grow(ended)?.map(|(limit, most)| limit.min(most)) else { return Ok(()) };
        let first = self.batch(ended.slice.batch)?.submission.and_then(|submission| submission.spec.memory);
        for entry in self.store.entries(Scope::of_batch(ended.slice.batch), Filter::Unfinished, false, u32::MAX)? {
            if !entry.state.is_active()
                && entry.resize.memory.or(first) < Some(enough)
                && let Some(raised) = self.with_memory(&entry, enough)?
            {
                self.change(&raised, EventKind::Resized)?;
            }
        }
        Ok(())
    }
}
