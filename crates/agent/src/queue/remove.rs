//! Removing jobs from the store. Their files are deleted afterwards, elsewhere, so that it holds up nothing.

use jiff::Timestamp;

use super::{Queue, change::PER_CALL};
use crate::{
    api::{Filter, State},
    place::{Scope, Slice},
    store::{Entry, Result},
};

/// The removed jobs of one submission, whose files may still be there.
#[derive(Debug, Clone)]
pub struct Garbage {
    pub batch: i64,
    pub uid: u32,
    /// In order.
    pub slices: Vec<Slice>,
    /// Whether the submission has no other jobs.
    pub whole: bool,
}

impl Queue {
    /// Whether a submission may go for its age. It goes whole or not at all, and never from under a wait, since the
    /// rest of it could pass for a success.
    fn has_expired(&self, entry: &Entry, time: Timestamp) -> Result<bool> {
        let batch = entry.slice.batch;
        let is_awaited = self.waiters.iter().any(|(scope, waiter)| {
            !waiter.is_closed()
                && (scope.from.0..=scope.to.0).contains(&batch)
                && scope.uid.is_none_or(|uid| uid == entry.uid)
        });
        Ok(!is_awaited && self.store.had_ended(batch, time)?)
    }

    /// Removes some ended jobs; with `by`, only those of submissions that had ended by then. Gives their count, and the
    /// jobs not yet looked at.
    pub fn remove(&mut self, scope: Scope, by: Option<Timestamp>) -> Result<(u64, Option<Scope>)> {
        let mut entries = self.store.entries(scope, Filter::All, false, PER_CALL)?;
        let mut kept = Vec::new();
        if let Some(time) = by {
            for entry in entries.chunk_by(|a, b| a.slice.batch == b.slice.batch).map(|batch| &batch[0]) {
                // A scope begins inside a submission only if the call before has found it expired.
                if (entry.slice.batch, 0) >= scope.from && !self.has_expired(entry, time)? {
                    kept.push(entry.slice.batch);
                }
            }
        }
        let is_kept = |entry: &Entry| kept.binary_search(&entry.slice.batch).is_ok();
        let rest = entries.get(PER_CALL as usize - 1).map(|last| match is_kept(last) {
            true => Scope { from: (last.slice.batch + 1, 0), ..scope },
            false => scope.after(last.slice.end()),
        });
        let time = by.unwrap_or(Timestamp::MAX);
        entries.retain(|entry| entry.state == State::Ended && entry.ended <= Some(time) && !is_kept(entry));
        let adjoin = |a: &Entry, b: &Entry| (a.slice.batch, a.slice.last + 1) == b.slice.start();
        entries.chunk_by(adjoin).try_for_each(|adjoining| self.store.remove(adjoining))?;
        Ok((entries.iter().map(|entry| entry.slice.count()).sum(), rest))
    }

    /// The garbage of some submissions after `batch`.
    pub fn garbage(&self, mut batch: i64) -> Result<Vec<Garbage>> {
        let mut garbage = Vec::new();
        while garbage.len() < PER_CALL as usize
            && let trash = self.store.trash_after(batch)?
            && let Some(&(first, uid)) = trash.first()
        {
            batch = first.batch;
            let whole = self.store.first(Scope::of_batch(batch), Filter::All)?.is_none();
            garbage.push(Garbage { batch, uid, slices: trash.into_iter().map(|(slice, _)| slice).collect(), whole });
        }
        Ok(garbage)
    }
}
