//! What a job has used. A counter that cannot be read is `None`. Nothing here allocates.

use std::time::Duration;

use jobcell_core::usage::MemorySample;

use super::{Cell, Dir, Roles, Version, number, tree, words};

/// What is read from `memory.stat`, by its name on v1 and on v2.
const STAT_KEYS: [(&str, &str); 11] = [
    ("total_rss", "anon"),
    ("total_cache", "file"),
    ("total_shmem", "shmem"),
    ("total_mapped_file", "file_mapped"),
    ("total_unevictable", "unevictable"),
    ("total_swap", ""),
    ("total_workingset_refault_file", "workingset_refault_file"),
    ("total_workingset_refault_anon", "workingset_refault_anon"),
    ("total_pgmajfault", "pgmajfault"),
    ("", "slab_reclaimable"),
    ("", "kernel"),
];

/// A job's memory by kind, in bytes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Memory {
    pub anonymous: u64,
    pub shared: u64,
    pub swapped: u64,
    pub cache: u64,
    /// The pages that had to be read again; where the kernel does not count those, the faults that had to read.
    pub refaults: Option<u64>,
    mapped: u64,
    locked: u64,
    reclaimable_slab: Option<u64>,
    kernel: Option<u64>,
}

impl Memory {
    pub fn sample(&self) -> MemorySample {
        // What is locked may be anonymous or cache, so it is only known to be a lower bound.
        let needed = (self.anonymous + self.shared).max(self.locked) + self.swapped;
        MemorySample { needed, cache: self.cache, mapped: self.mapped }
    }
}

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

    pub fn memory(&self) -> Option<Memory> {
        let (dir, version) = self.at(Roles::MEMORY)?;
        let keys = STAT_KEYS.map(|(v1, v2)| if version == Version::V1 { v1 } else { v2 });
        let [anonymous, cache, shared, mapped, locked, swapped, refaults @ .., slab, kernel] =
            dir.fields("memory.stat", keys);
        let swapped = if version == Version::V2 { dir.number("memory.swap.current") } else { swapped };
        let [shared, mapped, locked, swapped] = [shared, mapped, locked, swapped].map(Option::unwrap_or_default);
        let [of_files, of_swap, major_faults] = refaults;
        Some(Memory {
            anonymous: anonymous?,
            shared,
            swapped,
            cache: cache?.saturating_sub(shared),
            refaults: of_files.map(|pages| pages + of_swap.unwrap_or(0)).or(major_faults),
            mapped: mapped.saturating_sub(shared),
            locked,
            reclaimable_slab: slab,
            kernel,
        })
    }

    /// What the kernel holds for the job and could drop, such as the names that it has looked up. v1 does not tell that
    /// from the rest of the kernel's memory, but keeps its peak.
    pub fn kernel_cache(&self, memory: Option<&Memory>) -> u64 {
        match self.at(Roles::MEMORY) {
            Some((dir, Version::V1)) => dir.number("memory.kmem.max_usage_in_bytes"),
            _ => memory.and_then(|memory| memory.reclaimable_slab),
        }
        .unwrap_or(0)
    }

    /// All that the kernel holds for the job.
    pub fn kernel_memory(&self, memory: &Memory) -> Option<u64> {
        match self.at(Roles::MEMORY)? {
            (dir, Version::V1) => dir.number("memory.kmem.usage_in_bytes"),
            (_, Version::V2) => memory.kernel,
        }
    }

    /// The time in which some process waited for a CPU, for memory and for a disk. Only v2 counts it.
    pub fn pressure(&self) -> [Option<Duration>; 3] {
        let unified = self.groups.iter().find(|group| group.place.version == Version::V2);
        let total = |text: &[u8]| words(text).find_map(|word| word.strip_prefix(b"total=")).and_then(number);
        [c"cpu.pressure", c"memory.pressure", c"io.pressure"]
            .map(|file| unified?.dir.read(file, total).ok()?.map(Duration::from_micros))
    }

    /// Visits the number that each process has in our PID namespace. v2 lists them for less.
    pub fn each_process(&self, mut visit: impl FnMut(i32)) {
        if let Some(group) = self.groups.iter().max_by_key(|group| group.place.version == Version::V2) {
            tree::each(&group.dir, |dir| _ = dir.each_process(&mut visit));
        }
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

    /// Absent before Linux 6.1.
    pub fn pids_peak(&self) -> Option<u64> {
        self.at(Roles::PIDS)?.0.number("pids.peak")
    }

    /// Older kernels count a refusal where the fork was tried, newer ones at the limit.
    pub fn refused_forks(&self) -> Option<u64> {
        let (dir, version) = self.at(Roles::PIDS)?;
        let in_leaf = if version == Version::V2 { dir.fields("job/pids.events", ["max"])[0] } else { None };
        dir.fields("pids.events", ["max"])[0].max(in_leaf)
    }
}
