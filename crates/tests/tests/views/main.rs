//! Metrics, right-sizing, exports, `top` in tmux, and the dashboard in Chromium.

mod browser;
#[path = "../agent/common.rs"]
#[expect(dead_code, reason = "it is the agent's suite's")]
mod common;
mod figures;
mod page;
mod search;
mod top;
mod web;

fn main() -> std::process::ExitCode {
    jobcell_tests::main(&[figures::TESTS, search::TESTS, top::TESTS, web::TESTS, page::TESTS])
}
