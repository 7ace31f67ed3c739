//! One sync for many starts.
//!
//! A job starts at most once, so the disk must know of a start before it happens. While jobs are so short that a sync
//! for each would slow them, the store names the next few as "may start". A crash of the agent alone loses no commit,
//! and the list is then dropped. After a crash of the machine, the jobs on it are `lost`, since they may have run.

use std::time::{Duration, Instant};

use super::Queue;
use crate::{
    place::Slice,
    store::{Entry, Result},
};

pub const SETTING: &str = "may_start";

/// The list holds as many jobs as ended in this time, and is dropped if none has started for as long.
const PERIOD: Duration = Duration::from_millis(100);
/// At a slower pace, each start has a sync of its own.
const FEWEST: u32 = 8;
const MOST: u32 = 32;

pub struct Ahead {
    may_start: Vec<Slice>,
    last_start: Instant,
    /// When the present period began, and how many jobs ended in it and in the one before.
    period: Instant,
    ended: [u32; 2],
}

impl Ahead {
    pub fn new(now: Instant) -> Self {
        Self { may_start: Vec::new(), last_start: now, period: now, ended: [0; 2] }
    }

    pub fn count_end(&mut self) {
        self.ended[0] += 1;
    }

    pub fn deadline(&self) -> Option<Instant> {
        (!self.may_start.is_empty()).then(|| self.last_start + PERIOD)
    }

    /// How many jobs to name.
    fn pace(&mut self, now: Instant) -> u32 {
        let age = now.saturating_duration_since(self.period);
        if age >= PERIOD {
            (self.period, self.ended) = (now, [0, if age < 2 * PERIOD { self.ended[0] } else { 0 }]);
        }
        Some(self.ended[0].max(self.ended[1]).min(MOST)).filter(|pace| *pace >= FEWEST).unwrap_or(0)
    }
}

impl Queue {
    /// Keeps the list up, and tells whether these starts were on it.
    pub(super) fn plan_ahead<T>(&mut self, starts: &[(Entry, T)], now: Instant) -> Result<bool> {
        let ahead = &mut self.ahead;
        let pace = ahead.pace(now);
        let listed = |entry: &Entry| ahead.may_start.iter().any(|slice| slice.contains(entry.slice.start()));
        let covered = starts.iter().all(|(entry, _)| listed(entry));
        if !starts.is_empty() {
            ahead.last_start = now;
        }
        if !covered || ahead.deadline().is_some_and(|due| now >= due) {
            let next = self.scheduler.upcoming(if covered { 0 } else { pace });
            if next != ahead.may_start {
                self.store.set(SETTING, &next)?;
                ahead.may_start = next;
            }
        }
        Ok(covered)
    }

    /// Starts no more jobs in this process, so that a reboot finds every queued job queued.
    pub fn wind_down(&mut self) -> Result<()> {
        self.draining = true;
        self.ahead.may_start.clear();
        if self.recovered { self.store.set(SETTING, &self.ahead.may_start) } else { Ok(()) }
    }
}
