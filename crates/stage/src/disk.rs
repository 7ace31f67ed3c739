//! Watching how much space a job takes, where no quota counts it.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use rustix::fs::{FsWord, stat, statfs, statvfs};

use crate::tree::Tally;

const XFS: FsWord = 0x5846_5342;
/// Bytes per second that a job is taken to write at most.
const FASTEST: f64 = 8e9;
const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
/// The longest pause between two counts of a small tree.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// Counts a tree's space when the filesystem's free space says that the limit may have been passed, and now and then.
#[derive(Debug)]
pub struct Watch {
    top: PathBuf,
    seen_as: Vec<PathBuf>,
    limit: u64,
    /// At the last count, plus all that the filesystem has lost since, whoever took it.
    at_most: u64,
    free: u64,
    counted: Instant,
    cost: Duration,
}

fn free_space(path: &Path) -> u64 {
    statvfs(path).map_or(0, |fs| fs.f_bfree.saturating_mul(fs.f_frsize))
}

fn entries(directory: String) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path())
}

impl Watch {
    /// Watches `top`, which the job may also know by the paths in `seen_as`.
    pub fn new(top: &Path, mut seen_as: Vec<PathBuf>, limit: u64) -> Self {
        seen_as.extend(top.canonicalize());
        let (free, counted) = (free_space(top), Instant::now());
        Self { top: top.into(), seen_as, limit, at_most: u64::MAX, free, counted, cost: Duration::ZERO }
    }

    /// How soon the job could reach its limit, and so how soon to [`look`](Watch::look) again.
    pub fn period(&self) -> Duration {
        let headroom = self.limit.saturating_sub(self.at_most) as f64;
        Duration::from_secs_f64(headroom / FASTEST).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
    }

    /// The bytes in use, if it is time to count them. `processes` lists the job's.
    pub fn look(&mut self, processes: impl FnOnce() -> Vec<u32>) -> Option<u64> {
        let free = free_space(&self.top);
        self.at_most = self.at_most.saturating_add(self.free.saturating_sub(free));
        self.free = free;
        // Counting takes a fifth of the time at most when the limit is in doubt, and a hundredth otherwise.
        let pause = if self.at_most > self.limit { self.cost * 4 } else { LONGEST_PAUSE.max(self.cost * 100) };
        (self.counted.elapsed() >= pause).then(|| self.count(&processes()))
    }

    /// The bytes in use now, with the deleted files that `processes` hold open or mapped.
    pub fn count(&mut self, processes: &[u32]) -> u64 {
        let started = Instant::now();
        let mut tally = Tally::default();
        // XFS sets aside up to as much again for a file that grows, and takes it back later.
        tally.within_length = statfs(&self.top).is_ok_and(|fs| fs.f_type == XFS);
        // These come first, so that a file that is deleted meanwhile is missed once and never counted twice.
        let held = processes.iter().flat_map(|pid| ["fd", "map_files"].map(|kind| format!("/proc/{pid}/{kind}")));
        for link in held.flat_map(entries) {
            if fs::read_link(&link).is_ok_and(|path| self.seen_as.iter().any(|top| path.starts_with(top)))
                && let Ok(file) = stat(&link)
                && file.st_nlink == 0
            {
                tally.add(&file);
            }
        }
        tally.add_tree(&self.top);
        (self.at_most, self.counted, self.cost) = (tally.bytes, Instant::now(), started.elapsed());
        tally.bytes
    }
}
