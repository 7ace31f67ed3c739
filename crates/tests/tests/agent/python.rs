//! The Python client's own tests, a class at a time. The client starts the agent.

use jobcell_tests::{Signal, Test, tests};

use crate::common::{cli, serving, stop};

pub const TESTS: &[Test] = tests![results: Native, cancels: Native, crashes: Native];

const PACKAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../python");

fn run(class: &str) {
    let python = format!("PYTHONDONTWRITEBYTECODE=1 PYTHONPATH='{PACKAGE}:{PACKAGE}/tests' python3 -X dev");
    let ended = cli(format_args!("{python} -m unittest -v test_jobcell.{class}")).run();
    assert!(!ended.status(0).stderr.contains("Warning"), "{ended}");
    stop(serving(), Signal::TERM);
}

fn results() {
    run("Results");
}

fn cancels() {
    run("Cancels");
}

fn crashes() {
    run("Crashes");
}
