//! A job's scratch, disk limit, inputs, outputs and image, through `jobcell run`.

#[allow(dead_code, reason = "the agent's tests use the rest")]
#[path = "../agent/common.rs"]
mod agent;
mod crashes;
mod disk;
mod images;
mod inputs;
mod owners;
mod scratch;

use jobcell_tests::{Script, server, sh};

/// Each test's `JOBCELL_HOME`, in its directory.
const HOME: &str = "export JOBCELL_HOME=$HOME/home";

fn job(arguments: impl std::fmt::Display) -> Script {
    jobcell_tests::job(arguments).after(HOME)
}

#[track_caller]
fn run(script: &str) -> String {
    sh(script).after(HOME).run().output()
}

/// What jobs have left on disk, besides cached inputs and layers.
fn remains() -> String {
    run("find home/scratch home/stewards home/kept home/images/holds home/images/work -mindepth 1 -maxdepth 1 2>/dev/null
         find . -name '.jobcell-*' -o -name '*.part'")
}

#[track_caller]
fn nothing_remains() {
    assert_eq!(remains(), "");
}

fn main() -> std::process::ExitCode {
    jobcell_tests::main(&[scratch::TESTS, disk::TESTS, inputs::TESTS, images::TESTS, crashes::TESTS, owners::TESTS])
}
