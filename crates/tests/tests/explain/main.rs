//! The flight recorder, `jobcell explain` and `--grow-memory`, with a real job for each cause.

#[path = "../agent/common.rs"]
#[expect(dead_code)]
mod common;
mod grow;
mod healthy;
mod memory;
mod queue;
mod slowness;

use std::fmt::Display;

use jobcell_core::explain::{Cause, Explanation};
use jobcell_tests::{Script, wait_for, write};

use common::{cli, json};

/// `jobcell run ARGUMENTS`, with its report in `report.json`.
fn run(arguments: impl Display) -> Script {
    cli(format_args!("jobcell run --report report.json {arguments}")).through("exec")
}

/// The explanation of a job or a report.
#[track_caller]
fn explain(what: impl Display) -> Explanation {
    serde_json::from_value(json(format_args!("explain {what}"))).expect("an explanation")
}

/// Explains a job or a report, which must have this cause alone.
#[track_caller]
fn blames(what: impl Display, cause: Cause) -> Explanation {
    let explanation = explain(what);
    assert_eq!(explanation.causes, [cause], "{}", serde_json::to_string(&explanation).unwrap());
    explanation
}

/// Runs a job that must be killed for this cause.
#[track_caller]
fn dies_of(arguments: impl Display, cause: Cause) -> Explanation {
    run(arguments).run().status(137);
    blames("report.json", cause)
}

/// Waits until a running job has this cause.
#[track_caller]
fn comes_to(id: impl Display, cause: Cause) -> Explanation {
    wait_for(cause.title(), || {
        // Each question adds a sample, and takes CPU time from the job.
        std::thread::sleep(std::time::Duration::from_millis(300));
        Some(explain(&id)).filter(|explanation| explanation.causes.contains(&cause))
    })
}

#[track_caller]
fn assert_says(explanation: &Explanation, words: &str) {
    assert!(explanation.sentences.iter().any(|it| it.contains(words)), "no '{words}' in {:#?}", explanation.sentences);
}

/// The names of the processes in their order, with a star after the victim's.
fn names(explanation: &Explanation) -> Vec<String> {
    explanation.processes.iter().map(|it| format!("{}{}", it.name, if it.victim { "*" } else { "" })).collect()
}

/// The command of a script that keeps 20 MiB more each second.
fn leaking_script() -> &'static str {
    write("leak.py", "import time\nkept = []\nwhile True:\n    kept.append(b'x' * (1 << 20))\n    time.sleep(0.05)\n");
    "python3 leak.py"
}

fn main() -> std::process::ExitCode {
    jobcell_tests::main(&[slowness::TESTS, queue::TESTS, memory::TESTS, healthy::TESTS, grow::TESTS])
}
