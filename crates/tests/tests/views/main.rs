//! Metrics, right-sizing, exports, `top` in tmux, and the dashboard in Chromium.

#[path = "../agent/common.rs"]
#[expect(dead_code, reason = "it is the agent's suite's")]
mod common;
mod figures;
mod search;
mod top;

fn main() -> std::process::ExitCode {
    jobcell_tests::main(&[figures::TESTS, search::TESTS, top::TESTS])
}
