//! Where jobs are in the order of submission, as the store and the scheduler name them.

use std::{fmt, str::FromStr};

use crate::api::Indexes;

/// One job: the number of its submission, and its index there, which is 0 outside an array.
pub type Place = (i64, u32);

/// Consecutive jobs of one submission.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Slice {
    pub batch: i64,
    pub first: u32,
    pub last: u32,
}

impl Slice {
    pub fn one((batch, index): Place) -> Self {
        Self { batch, first: index, last: index }
    }

    pub fn start(self) -> Place {
        (self.batch, self.first)
    }

    pub fn end(self) -> Place {
        (self.batch, self.last)
    }

    pub fn indexes(self) -> Indexes {
        Indexes { first: self.first, last: self.last }
    }

    pub fn count(self) -> u64 {
        self.indexes().count()
    }

    pub fn contains(self, place: Place) -> bool {
        (self.start()..=self.end()).contains(&place)
    }

    /// What lies before and after `inner`.
    pub fn around(self, inner: Self) -> impl Iterator<Item = Self> {
        let before = (self.first < inner.first).then(|| Self { last: inner.first - 1, ..self });
        let after = (inner.last < self.last).then(|| Self { first: inner.last + 1, ..self });
        before.into_iter().chain(after)
    }
}

/// The jobs from one place to another, both included, of one user or of all.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Scope {
    pub from: Place,
    pub to: Place,
    pub uid: Option<u32>,
}

impl Scope {
    pub const ALL: Self = Self { from: (0, 0), to: (i64::MAX, u32::MAX), uid: None };

    pub fn of_batch(batch: i64) -> Self {
        Slice { batch, first: 0, last: u32::MAX }.into()
    }

    /// The part of it that comes after `place`.
    pub fn after(self, (batch, index): Place) -> Self {
        Self { from: self.from.max((batch, index + 1)), ..self }
    }

    /// The part of it that comes before `place`.
    pub fn before(self, (batch, index): Place) -> Self {
        Self { to: self.to.min(index.checked_sub(1).map_or((batch - 1, u32::MAX), |index| (batch, index))), ..self }
    }

    /// The part of `slice` that lies in it.
    pub fn clip(self, slice: Slice) -> Option<Slice> {
        let (from, to) = (self.from.max(slice.start()), self.to.min(slice.end()));
        (from <= to).then_some(Slice { batch: slice.batch, first: from.1, last: to.1 })
    }
}

impl From<Slice> for Scope {
    fn from(slice: Slice) -> Self {
        Self { from: slice.start(), to: slice.end(), uid: None }
    }
}

/// One attempt at one job. It names the keeper's record, and says enough to adopt a job that the store has lost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub place: Place,
    pub attempt: u32,
    pub uid: u32,
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}.{}.{}", self.place.0, self.place.1, self.attempt, self.uid)
    }
}

impl FromStr for Key {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let [batch, index, attempt, uid] = text.split('.').collect::<Vec<_>>()[..] else { return Err(()) };
        let number = |text: &str| text.parse::<u32>().map_err(drop);
        Ok(Self { place: (batch.parse().map_err(drop)?, number(index)?), attempt: number(attempt)?, uid: number(uid)? })
    }
}
