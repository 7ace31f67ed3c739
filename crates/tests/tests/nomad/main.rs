//! The task driver and the commands on Nomad, with real servers and clients. A cluster takes seconds to start, so each
//! test is a list of checks on one.

mod commands;
mod crashes;
mod driver;
mod refusals;

use jobcell_tests::{in_parallel, nomad::Cluster};

fn main() -> std::process::ExitCode {
    jobcell_tests::main(&[crashes::TESTS, driver::TESTS, commands::TESTS, refusals::TESTS])
}

/// Lets jobs see `misbehave`, a directory that all nodes share, and a device that stands in for a GPU.
const PATHS: &str = r#"--config 'allowed_paths = ["/run/tests/helpers", "@DIR@/shared", "/dev/full"]'"#;
const HELPERS: &str = "/run/tests/helpers:/helpers:ro";

fn check(cluster: &Cluster, checks: &[fn(&Cluster)]) {
    in_parallel(3, checks.len(), |index| checks[index](cluster));
}
