//! The languages, without an agent. The expected values are those of HTCondor 25, unless a test says otherwise.

mod classad;
mod submit;

fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
