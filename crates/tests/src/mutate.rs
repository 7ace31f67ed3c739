//! Damage for the parsers' property tests.

use proptest::test_runner::{Config, RngSeed};

/// Changes `sample` once for each edit, which is a place, a kind and a byte, any values of which will do.
pub fn mutated(sample: &[u8], edits: &[(usize, u8, u8)]) -> Vec<u8> {
    let mut bytes = sample.to_vec();
    for &(at, kind, byte) in edits {
        let at = at % (bytes.len() + 1);
        let end = (at + 1 + usize::from(byte % 8)).min(bytes.len());
        let (replaced, new) = match kind % 6 {
            0 => (at..at, vec![byte]),
            1 => (at..(at + 1).min(end), vec![byte]),
            2 => (at..end, Vec::new()),
            3 => (at..at, bytes[at..end].to_vec()),
            4 => (at..at, sample.get(usize::from(byte) % sample.len().max(1)).into_iter().copied().collect()),
            _ => {
                (at..at, ["99999999999999999999", "-", "é", "{}", "\\", ":", "0", "e308"][usize::from(byte % 8)].into())
            }
        };
        bytes.splice(replaced, new);
    }
    bytes
}

/// The settings of a property test that does the same each time. `PROPTEST_CASES` overrules `cases`.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
