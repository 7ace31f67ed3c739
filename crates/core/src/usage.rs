//! The peak of the memory that a job needed, which no kernel counter gives.

/// A job's memory at one moment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct MemorySample {
    /// What the kernel could not have dropped: anonymous, shared, locked and swapped memory.
    pub needed: u64,
    /// What it could have.
    pub cache: u64,
    /// The part of the cache that is mapped, and so counts in a process's resident size.
    pub mapped: u64,
}

/// What is known of the peak, apart from samples.
#[derive(Debug, Clone, Copy, Default)]
pub struct PeakEvidence {
    /// The kernel's own peak, cache included.
    pub with_cache: Option<u64>,
    /// The greatest resident size of one process.
    pub largest_process: Option<u64>,
    /// Bytes read from disks and written to files, which all went through the cache. Known once the job has ended.
    pub io: Option<u64>,
    /// Whether the job ran out of memory at its own limit, and so after the kernel had dropped all that it could.
    pub exhausted: bool,
    /// The size to which a process may have grown without any witness.
    pub unseen: u64,
}

/// Takes the greatest of several lower bounds, each of which sees what the others miss: samples see memory beside a
/// busy cache, the kernel's peak sees a spike between samples, and the largest process sees a spike beside a busy cache.
#[derive(Debug, Clone, Copy, Default)]
pub struct MemoryPeak {
    most: Option<MemorySample>,
    with_cache: u64,
}

impl MemoryPeak {
    /// Takes a sample into account.
    pub fn observe(&mut self, sample: MemorySample) {
        let most = self.most.get_or_insert_default();
        most.needed = most.needed.max(sample.needed);
        most.cache = most.cache.max(sample.cache);
        most.mapped = most.mapped.max(sample.mapped);
        self.with_cache = self.with_cache.max(sample.needed + sample.cache);
    }

    /// The most that one sample has seen, cache included.
    pub fn sampled_with_cache(&self) -> u64 {
        self.with_cache
    }

    /// The peak without cache; `None` if there never was a sample, or more may have gone unseen than was seen.
    pub fn estimate(&self, evidence: PeakEvidence) -> Option<u64> {
        let most = self.most.filter(|most| most.needed >= evidence.unseen)?;
        let by_kernel = match (evidence.with_cache, evidence.io) {
            (Some(peak), _) if evidence.exhausted => peak,
            (Some(peak), Some(io)) => peak.saturating_sub(most.cache.max(io)),
            _ => 0,
        };
        // Samples lag behind a process that maps files, so where much is mapped its size says nothing.
        let by_process = evidence.largest_process.filter(|size| most.mapped < size / 4).map(|size| size - most.mapped);
        // A resident size includes libraries that were charged to others, so it may not exceed what the kernel saw.
        let by_process = by_process.unwrap_or(0).min(evidence.with_cache.unwrap_or(u64::MAX));
        Some(most.needed.max(by_kernel).max(by_process))
    }
}
