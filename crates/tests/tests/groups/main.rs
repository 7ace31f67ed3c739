//! Health checks, restarts, groups, dependencies between queued jobs, and Mesos tasks.

#[path = "../agent/common.rs"]
#[expect(dead_code)]
mod common;
mod groups;
mod health;
mod mesos;
mod queue;
mod surroundings;

use jobcell_core::Report;
use jobcell_tests::{Script, write};

fn job(arguments: impl std::fmt::Display) -> Script {
    jobcell_tests::job(arguments).after("export JOBCELL_HOME=$HOME/home")
}

/// A group's file. Each member is its name, its script, and more of its fields.
fn describe(shared: &str, members: &[(&str, &str, &str)]) {
    let member = |(name, script, more): &(&str, &str, &str)| {
        format!("[[member]]\nname = '{name}'\ncommand = ['sh', '-c', '''{script}''']\n{}\n", more.replace("; ", "\n"))
    };
    write("group.toml", format!("{}\n{}", shared.replace("; ", "\n"), members.iter().map(member).collect::<String>()));
}

fn group(shared: &str, members: &[(&str, &str, &str)]) -> Script {
    describe(shared, members);
    job("--file group.toml")
}

/// `NAME:OUTCOME` for each member.
fn outcomes(report: &Report) -> String {
    report.members.iter().map(|it| format!("{}:{}", it.name, it.report.outcome)).collect::<Vec<_>>().join(" ")
}

fn main() -> std::process::ExitCode {
    jobcell_tests::main(&[health::TESTS, groups::TESTS, queue::TESTS, mesos::TESTS, surroundings::TESTS])
}
