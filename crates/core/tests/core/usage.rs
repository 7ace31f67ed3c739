use jobcell_core::usage::{MemoryPeak, MemorySample, PeakEvidence};
use proptest::{collection, prelude::*};

fn estimate(samples: &[(u64, u64, u64)], evidence: PeakEvidence) -> Option<u64> {
    let mut peak = MemoryPeak::default();
    for &(needed, cache, mapped) in samples {
        peak.observe(MemorySample { needed, cache, mapped });
    }
    peak.estimate(evidence)
}

fn ended(with_cache: u64, largest_process: u64, io: u64) -> PeakEvidence {
    PeakEvidence {
        with_cache: Some(with_cache),
        largest_process: Some(largest_process),
        io: Some(io),
        ..Default::default()
    }
}

#[test]
fn each_witness_sees_what_the_others_miss() {
    let blind = PeakEvidence { unseen: 9, ..Default::default() };
    for (case, samples, evidence, expected) in [
        ("never sampled", &[][..], ended(100, 100, 0), None),
        ("a spike of many processes between samples", &[(5, 0, 0)], ended(100, 10, 0), Some(100)),
        ("steady use beside a busy cache", &[(20, 100, 0)], ended(120, 5, 900), Some(20)),
        ("a spike beside a busy cache", &[(5, 115, 0)], ended(120, 60, 900), Some(60)),
        ("a cache that was deleted between samples", &[(5, 0, 0)], ended(105, 5, 100), Some(5)),
        ("a mapped file", &[(5, 100, 100)], ended(105, 105, 100), Some(5)),
        ("libraries that others paid for", &[(1, 0, 0)], ended(2, 30, 0), Some(2)),
        ("only samples, which may have missed more", &[(5, 0, 0)], blind, None),
        ("only samples, which have seen the most", &[(30, 0, 0)], blind, Some(30)),
        ("an OOM", &[(5, 59, 0)], PeakEvidence { exhausted: true, ..ended(64, 5, 900) }, Some(64)),
    ] {
        assert_eq!(estimate(samples, evidence), expected, "{case}");
    }
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn the_peak_lies_between_the_samples_and_the_kernels_own(
        samples in collection::vec((0..99u64, 0..99u64, 0..99u64), 1..6),
        (unseen, process, io) in (0..99u64, 0..300u64, 0..300u64),
    ) {
        let sampled = samples.iter().map(|(needed, ..)| *needed).max().unwrap();
        let with_cache = samples.iter().map(|(needed, cache, _)| needed + cache).max().unwrap() + unseen;
        let peak = estimate(&samples, ended(with_cache, process, io)).unwrap();
        prop_assert!((sampled..=with_cache).contains(&peak));
    }
}
