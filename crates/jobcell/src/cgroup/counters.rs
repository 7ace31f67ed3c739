//! What a job has used. A counter that cannot be read is `None`. Nothing here allocates.

use std::time::Duration;

use jobcell_core::usage::MemorySample;

use super::{Cell, Dir, Roles, Version};

impl Cell<'_> {
    fn at(&self, role: Roles) -> Option<(&Dir, Version)> {
        self.group(role).map(|group| (&group.dir, group.place.version))
    }

    pub fn cpu_time(&self) -> Option<Duration> {
        match self.at(Roles::CPU_TIME)? {
            (dir, Version::V1) => dir.number("cpuacct.usage").map(Duration::from_nanos),
            (dir, Version::V2) => dir.fields("cpu.stat", ["usage_usec"])[0].map(Duration::from_micros),
        }
    }

    pub fn throttled_time(&self) -> Option<Duration> {
        match self.size.cpus.and(self.at(Roles::CPU))? {
            (dir, Version::V1) => dir.fields("cpu.stat", ["throttled_time"])[0].map(Duration::from_nanos),
            (dir, Version::V2) => dir.fields("cpu.stat", ["throttled_usec"])[0].map(Duration::from_micros),
        }
    }

    pub fn memory(&self) -> Option<MemorySample> {
        let (dir, version) = self.at(Roles::MEMORY)?;
        let keys = match version {
            Version::V1 => {
                ["total_rss", "total_cache", "total_shmem", "total_mapped_file", "total_unevictable", "total_swap"]
            }
            Version::V2 => ["anon", "file", "shmem", "file_mapped", "unevictable", "swap"],
        };
        let [anonymous, cache, shared, mapped, locked, swapped] = dir.fields("memory.stat", keys);
        let swapped = if version == Version::V2 { dir.number("memory.swap.current") } else { swapped };
        let [shared, mapped, locked, swapped] = [shared, mapped, locked, swapped].map(Option::unwrap_or_default);
        Some(MemorySample {
            // What is locked may be anonymous or cache, so it is only known to be a lower bound.
            needed: (anonymous? + shared).max(locked) + swapped,
            cache: cache?.saturating_sub(shared),
            mapped: mapped.saturating_sub(shared),
        })
    }

    /// What the kernel holds for the job and could drop, such as the names that it has looked up. v1 does not tell that
    /// from the rest of the kernel's memory, but keeps its peak.
    pub fn kernel_cache(&self) -> u64 {
        match self.at(Roles::MEMORY) {
            Some((dir, Version::V1)) => dir.number("memory.kmem.max_usage_in_bytes"),
            Some((dir, Version::V2)) => dir.fields("memory.stat", ["slab_reclaimable"])[0],
            None => None,
        }
        .unwrap_or(0)
    }

    /// The most that was ever charged, cache included.
    pub fn memory_peak(&self) -> Option<u64> {
        match self.at(Roles::MEMORY)? {
            (dir, Version::V1) => dir.number("memory.max_usage_in_bytes"),
            (dir, Version::V2) => dir.number("memory.peak"),
        }
    }

    pub fn pids(&self) -> Option<u64> {
        self.at(Roles::PIDS)?.0.number("pids.current")
    }

    /// Older kernels count a refusal where the fork was tried, newer ones at the limit.
    pub fn refused_forks(&self) -> Option<u64> {
        let (dir, version) = self.at(Roles::PIDS)?;
        let in_leaf = if version == Version::V2 { dir.fields("job/pids.events", ["max"])[0] } else { None };
        dir.fields("pids.events", ["max"])[0].max(in_leaf)
    }
}
