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

/// A period lasts as long as this many syncs take, within [`PERIODS`].
const SYNCS: u32 = 50;
const PERIODS: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(2)];
/// At a slower pace, each start has a sync of its own.
const FEWEST: u32 = 8;
const MOST: u32 = 32;

pub struct Ahead {
    may_start: Vec<Slice>,
    last_start: Instant,
    /// How long recent syncs took.
    sync_time: Duration,
    /// When the present period began, and how many jobs ended in it and in the one before.
    began: Instant,
    ended: [u32; 2],
}

impl Ahead {
    pub fn new(now: Instant) -> Self {
        Self { may_start: Vec::new(), last_start: now, sync_time: Duration::ZERO, began: now, ended: [0; 2] }
    }

    pub fn count_sync(&mut self, took: Duration) {
        self.sync_time = (3 * self.sync_time + took) / 4;
    }

    /// The list holds as many jobs as ended in this time, and is dropped if none has started for as long. It is also
    /// how long a commit that nobody has been told of may go without a sync.
    pub fn period(&self) -> Duration {
        (SYNCS * self.sync_time).clamp(PERIODS[0], PERIODS[1])
    }

    pub fn count_end(&mut self) {
        self.ended[0] += 1;
    }

    pub fn deadline(&self) -> Option<Instant> {
        (!self.may_start.is_empty()).then(|| self.last_start + self.period())
    }

    /// How many jobs to name.
    fn pace(&mut self, now: Instant) -> u32 {
        let age = now.saturating_duration_since(self.began);
        if age >= self.period() {
            (self.began, self.ended) = (now, [0, if age < 2 * self.period() { self.ended[0] } else { 0 }]);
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

#[cfg(test)]
mod tests {
    use super::*;

    /// The size of the list after 100 jobs that end this many milliseconds apart.
    fn pace(apart: u64, sync: u64) -> u32 {
        let (start, mut pace) = (Instant::now(), 0);
        let mut ahead = Ahead::new(start);
        for job in 0..100 {
            ahead.count_end();
            ahead.count_sync(Duration::from_millis(sync));
            pace = ahead.pace(start + Duration::from_millis(job * apart));
        }
        pace
    }

    #[test]
    fn jobs_are_named_ahead_only_while_syncs_would_slow_them() {
        assert_eq!([pace(1, 0), pace(30, 0), pace(30, 25), pace(1000, 25)], [MOST, 0, MOST, 0]);
    }
}
