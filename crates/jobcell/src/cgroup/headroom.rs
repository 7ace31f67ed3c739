//! The room under a memory limit that the keeper shares with its job. Nothing here allocates.
//!
//! The kernel frees the last of an OOM victim's memory after it has stopped counting it as dying. Whoever asks for
//! memory under the same limit just then, if only to open a file, gets a second process killed: the largest that is
//! left, which may be the keeper. So the keeper keeps still while such a limit is being reached.

use std::os::fd::OwnedFd;

use rustix::fs::OFlags;

use super::{
    Cell, Dir, Roles, Version,
    dir::{fields, reread},
    tree,
};
use crate::patience::persist;

/// More than a job can take while its keeper takes a sample.
const MARGIN: u64 = 32 << 20;

/// Watches the tightest limit above a job.
#[derive(Debug, Default)]
pub struct Headroom {
    /// `None` before the first look, and `Some(None)` where there is no such limit.
    gauge: Option<Option<Gauge>>,
    was_tight: bool,
}

#[derive(Debug)]
struct Gauge {
    /// `memory.stat`, which stays open: reading it again takes no memory.
    stat: OwnedFd,
    /// Its keys for what cannot be dropped.
    keys: [&'static str; 2],
    tight_from: u64,
}

impl Gauge {
    fn find(cell: &Cell) -> Option<Self> {
        let (dir, version, limit) = cell.tightest_ancestor()?;
        let keys = if version == Version::V1 { ["total_rss", "total_shmem"] } else { ["anon", "shmem"] };
        Some(Self {
            stat: dir.file("memory.stat", OFlags::RDONLY).ok()?,
            keys,
            tight_from: limit - MARGIN.min(limit / 2),
        })
    }

    fn is_tight(&self) -> bool {
        let needed = reread(&self.stat, |text| fields(text, self.keys).into_iter().flatten().sum::<u64>());
        needed.is_ok_and(|needed| needed >= self.tight_from)
    }
}

impl Headroom {
    /// Waits up to a second for room: when it has just run short, or when memory `has_run_out`.
    pub fn await_room(&mut self, cell: &Cell, has_run_out: bool) {
        let Some(gauge) = self.gauge.get_or_insert_with(|| Gauge::find(cell)) else { return };
        let may_wait = has_run_out || !self.was_tight;
        persist(|| {
            self.was_tight = gauge.is_tight();
            !(self.was_tight && may_wait)
        });
    }
}

impl Cell<'_> {
    /// The tightest memory limit of the cgroups above the job's that can be seen.
    pub fn ancestors_memory_limit(&self) -> Option<u64> {
        self.tightest_ancestor().map(|(.., limit)| limit)
    }

    /// On v1 the parent stands for it, since that is told of limits that cannot be seen.
    fn tightest_ancestor(&self) -> Option<(Dir, Version, u64)> {
        let group = self.group(Roles::MEMORY)?;
        let (parent, version) = (group.parent.child(c".").ok()?, group.place.version);
        let (limit, dir) = match version {
            Version::V1 => (parent.fields("memory.stat", ["hierarchical_memory_limit"])[0]?, parent),
            Version::V2 => std::iter::successors(Some(parent), |dir| dir.child(c"..").ok())
                .take(tree::DEEPEST as usize)
                .map_while(|dir| Some((dir.number("memory.max")?, dir)))
                .min_by_key(|(limit, _)| *limit)?,
        };
        (limit < 1 << 62).then_some((dir, version, limit))
    }
}
