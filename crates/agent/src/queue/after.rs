//! Jobs that wait for others to succeed. They are `queued`, but the scheduler learns of them only when they may start.

use jobcell::{OWN_FAILURE, Outcome, Report};

use super::{Caller, Queue};
use crate::{
    api::{BatchId, Filter, JobId, Selector, State},
    place::{Scope, Slice},
    store::{Entry, Result},
};

impl Queue {
    /// The ids by number, since a name may come to mean another job.
    pub(super) fn pin(&self, caller: &Caller, ids: &[JobId]) -> Result<Vec<JobId>> {
        let pin = |id: &JobId| {
            let scope = self.resolve(caller, &Selector::Id(id.clone()))?;
            Ok(JobId { batch: BatchId::Number(scope.from.0), ..id.clone() })
        };
        ids.iter().map(pin).collect()
    }

    /// Makes a submission wait for those of these pinned jobs that have not ended, or fail if one of them has.
    pub(super) fn wait_for(&mut self, batch: i64, ids: &[JobId]) -> Result<()> {
        for id in ids {
            let BatchId::Number(number) = id.batch else { continue };
            let (first, last) = id.indexes.map_or((0, u32::MAX), |indexes| (indexes.first, indexes.last));
            let awaited = Slice { batch: number, first, last };
            if let Some(failed) = self.store.first(awaited.into(), Filter::Failed)? {
                return self.give_up(batch, &failed).and_then(|ended| self.pass_on(ended));
            }
            if self.store.first(awaited.into(), Filter::Unfinished)?.is_some() {
                self.store.add_wait(batch, awaited)?;
            }
        }
        if !ids.is_empty() && self.store.awaited_by(batch)?.is_some() {
            self.waiting_jobs(batch)?.iter().for_each(|entry| self.scheduler.withdraw(entry.waiting()));
        }
        Ok(())
    }

    /// Tells the scheduler of queued jobs, unless they wait for others.
    pub(super) fn enqueue(&mut self, entry: &Entry) -> Result<()> {
        if self.store.awaited_by(entry.slice.batch)?.is_none() {
            self.scheduler.enqueue(entry.waiting());
        }
        Ok(())
    }

    /// Lets the end of these jobs decide about those that wait for them, and so on.
    pub(super) fn pass_on(&mut self, mut ended: Vec<Entry>) -> Result<()> {
        while let Some(entry) = ended.pop() {
            for (batch, awaited) in self.store.waits_on(entry.slice)? {
                if entry.report.as_ref().is_some_and(|report| !report.success()) {
                    ended.extend(self.give_up(batch, &entry)?);
                } else if self.store.first(awaited.into(), Filter::Unfinished)?.is_none() {
                    self.store.remove_wait(batch, awaited)?;
                    for entry in self.waiting_jobs(batch)?.iter().filter(|entry| entry.state == State::Queued) {
                        self.enqueue(entry)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn waiting_jobs(&self, batch: i64) -> Result<Vec<Entry>> {
        let mut entries = self.store.entries(Scope::of_batch(batch), Filter::Unfinished, false, u32::MAX)?;
        entries.retain(|entry| !entry.state.is_active());
        Ok(entries)
    }

    /// Ends the jobs of a submission that have waited in vain, and returns them.
    fn give_up(&mut self, batch: i64, failed: &Entry) -> Result<Vec<Entry>> {
        self.store.remove_waits(batch)?;
        let mut ended = Vec::new();
        for entry in self.waiting_jobs(batch)? {
            let id = self.batch(failed.slice.batch)?.label.id(entry.uid, Some(failed.slice));
            let why = format!("not started, since job {id} has failed: `jobcell retry` that, and then this");
            ended.push(self.store_end(entry, Report::unmeasured(Outcome::FailedToStart, OWN_FAILURE, why))?);
        }
        Ok(ended)
    }

    /// The first job that an entry still waits for.
    pub(super) fn awaited_by(&self, entry: &Entry) -> Result<Option<JobId>> {
        let awaited = (entry.state == State::Queued).then(|| self.store.awaited_by(entry.slice.batch)).transpose()?;
        let Some(awaited) = awaited.flatten() else { return Ok(None) };
        let slice = Some(awaited).filter(|awaited| awaited.last != u32::MAX);
        Ok(self.store.batch(awaited.batch)?.map(|batch| batch.label.id(entry.uid, slice)))
    }
}
