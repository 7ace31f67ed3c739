//! The limits that can change while a job runs. Nothing here allocates.

use jobcell_core::{Cpus, Resize, Size};
use rustix::io::Errno;

use super::{Cell, Dir, Roles, Version};
use crate::failure::{Failure, Step, at};

/// The period of a CPU quota, in microseconds: the kernel's default.
const PERIOD: u32 = 100_000;

impl Cell<'_> {
    /// Sets the limits that are given. Those before one that fails stay set.
    pub fn resize(&mut self, size: Resize) -> Result<(), Failure> {
        let missing = Failure::new(Step::NoCgroup, Errno::NOENT);
        if let Some(memory) = size.memory {
            // v2 would accept it, and kill.
            if self.size != Resize::default()
                && self.memory().is_some_and(|now| now.sample().needed > memory.bytes() + self.swap())
            {
                return Err(Failure::new(Step::Shrink, Errno::BUSY));
            }
            let group = self.group(Roles::MEMORY).ok_or(missing)?;
            let grows = self.size.memory.is_some_and(|old| memory > old);
            limit_memory(&group.dir, group.place.version, memory, Some(Size::from_bytes(self.swap())), grows)?;
            self.size.memory = Some(memory);
        }
        if let Some(cpus) = size.cpus {
            let group = self.group(Roles::CPU).ok_or(missing)?;
            limit_cpus(&group.dir, group.place.version, Some(cpus))?;
            self.size.cpus = Some(cpus);
        }
        if let Some(pids) = size.pids {
            let limit = self.blueprint.spare_pids.unwrap_or(u64::MAX).clamp(1, pids.into());
            set(&self.group(Roles::PIDS).ok_or(missing)?.dir, "pids.max", limit)?;
            self.size.pids = Some(pids);
        }
        Ok(())
    }

    fn swap(&self) -> u64 {
        self.blueprint.swap.map_or(0, Size::bytes)
    }
}

fn set(dir: &Dir, file: &'static str, value: impl std::fmt::Display) -> Result<(), Failure> {
    dir.write(file, value).map_err(at(Step::Set(file)))
}

/// Limits memory, and swap on top of it unless that is `None`. `grows` says that a lower limit is in force.
pub fn limit_memory(dir: &Dir, version: Version, memory: Size, swap: Option<Size>, grows: bool) -> Result<(), Failure> {
    let limit_swap = |file, bytes: Option<u64>| match bytes.map(|bytes| set(dir, file, bytes)) {
        Some(Err(Failure { errno: Errno::NOENT, .. })) if rustix::system::sysinfo().totalswap == 0 => Ok(()),
        // Without accounting, v1 can still be told not to swap at the limit.
        Some(Err(Failure { errno: Errno::NOENT, .. })) => match (version, swap.map(Size::bytes)) {
            (Version::V1, Some(0)) => set(dir, "memory.swappiness", 0),
            _ => Err(Failure::new(Step::Swap, Errno::NOENT)),
        },
        result => result.unwrap_or(Ok(())),
    };
    if version == Version::V2 {
        limit_swap("memory.swap.max", swap.map(Size::bytes))?;
        return set(dir, "memory.max", memory.bytes());
    }
    // The limit on both together may never be below that on memory.
    let both =
        || limit_swap("memory.memsw.limit_in_bytes", swap.map(|swap| swap.bytes().saturating_add(memory.bytes())));
    let alone = || set(dir, "memory.limit_in_bytes", memory.bytes());
    if grows { both().and_then(|()| alone()) } else { alone().and_then(|()| both()) }
}

/// Sets a quota, or lifts it.
pub fn limit_cpus(dir: &Dir, version: Version, cpus: Option<Cpus>) -> Result<(), Failure> {
    match (version, cpus.map(|cpus| cpus.millis() * (PERIOD / 1000))) {
        (Version::V2, Some(quota)) => set(dir, "cpu.max", format_args!("{quota} {PERIOD}")),
        (Version::V2, None) => set(dir, "cpu.max", "max"),
        (Version::V1, quota) => match set(dir, "cpu.cfs_quota_us", quota.map_or(-1, i64::from)) {
            // v1 refuses a quota above an ancestor's, which then is the one that holds.
            Err(failure) if failure.errno == Errno::INVAL && quota.is_some_and(|it| exceeds_an_ancestor(dir, it)) => {
                set(dir, "cpu.cfs_quota_us", -1)
            }
            result => result,
        },
    }
}

/// Whether the refusal of `quota` is not due to a child with a greater one, the only other cause.
fn exceeds_an_ancestor(dir: &Dir, quota: u32) -> bool {
    let mut greatest = 0;
    super::tree::each(dir, |below| greatest = greatest.max(below.number("cpu.cfs_quota_us").unwrap_or(0)));
    greatest <= quota.into()
}

/// A new v1 cpuset has no CPUs and no memory nodes, and takes no process until it has both.
pub fn inherit_cpuset(parent: &Dir, dir: &Dir) -> Result<(), Failure> {
    ["cpuset.cpus", "cpuset.mems"].into_iter().try_for_each(|file| {
        parent.read(file, |value| dir.write_bytes(file, value)).flatten().map_err(at(Step::Set(file)))
    })
}
