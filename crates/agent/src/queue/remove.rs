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
    /// Removes some of the jobs that had ended by `time`. Gives their count, and the jobs not yet looked at.
    pub fn remove(&mut self, scope: Scope, time: Timestamp) -> Result<(u64, Option<Scope>)> {
        let mut entries = self.store.entries(scope, Filter::All, false, PER_CALL)?;
        let rest = entries.get(PER_CALL as usize - 1).map(|last| scope.after(last.slice.end()));
        entries.retain(|entry| entry.state == State::Ended && entry.ended <= Some(time));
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
