//! Tables and properties of the values, the spec, the lifecycle, the verdict and the diagnosis.

mod explain;
mod group;
mod lifecycle;
mod spec;
mod usage;
mod values;
mod verdict;

use proptest::test_runner::{Config, RngSeed};

/// The same cases in every run.
fn seeded() -> Config {
    Config { cases: 512, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
