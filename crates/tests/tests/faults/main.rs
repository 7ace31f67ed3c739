//! An error or a SIGKILL at each system call, by `tools/sabotage.c`. None may give a false verdict, a dropped limit, a
//! hang or a leak.

#[allow(dead_code, reason = "the agent's tests use the rest")]
#[path = "../agent/common.rs"]
mod agent;
mod jobs;
mod queue;
mod runner;
mod sweep;

fn main() -> std::process::ExitCode {
    jobcell_tests::main(&[queue::TESTS, runner::TESTS])
}
