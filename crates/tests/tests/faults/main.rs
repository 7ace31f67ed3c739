//! Failing on purpose: errors and SIGKILL at each system call, power cuts, generated sequences of events, and a soak.
//! None may give a false verdict, a dropped limit, a hang or a leak.

#[allow(dead_code, reason = "the agent's tests use the rest")]
#[path = "../agent/common.rs"]
mod agent;
mod jobs;
mod power;
mod queue;
mod runner;
mod sequences;
mod soak;
mod staging;
mod sweep;

fn main() -> std::process::ExitCode {
    jobcell_tests::main(&[soak::TESTS, sequences::TESTS, power::TESTS, queue::TESTS, staging::TESTS, runner::TESTS])
}
