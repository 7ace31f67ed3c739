//! Submit files and the `condor_*` commands, with a real agent.

mod commands;
mod hooks;
mod jobs;
mod places;
mod transfers;

use std::fmt::Display;

use jobcell_tests::{Ended, Running, Script, Signal, read, sh, wait_until, write};

fn main() -> std::process::ExitCode {
    jobcell_tests::main(&[jobs::TESTS, commands::TESTS, places::TESTS, transfers::TESTS, hooks::TESTS])
}

/// A script that uses the test's agent, and has the links on its `PATH`.
fn cli(script: impl Display) -> Script {
    sh(script.to_string()).after("export JOBCELL_HOME=$HOME/home PATH=$HOME/links:$PATH USER=ann")
}

fn run(script: impl Display) -> Ended {
    cli(script).run()
}

#[track_caller]
fn ok(script: impl Display) -> String {
    run(script).output()
}

/// Submits lines that `|` separates, with the event log `log`.
#[track_caller]
fn submit(lines: &str) {
    write("job.sub", format!("log = log\n{}\n", lines.replace(" | ", "\n")));
    ok("condor_submit job.sub");
}

/// The kinds of a job's records, without those of its size, whose count depends on how long it took.
fn kinds(job: &str) -> String {
    let (cluster, proc) = job.split_once('.').expect("an id");
    let (log, id) = (read("log"), format!(" ({cluster:0>3}.{proc:0>3}."));
    let kinds =
        log.lines().filter(|line| line.get(3..).is_some_and(|rest| rest.starts_with(&id))).map(|line| &line[..3]);
    kinds.filter(|kind| *kind != "006").collect::<Vec<_>>().join(" ")
}

#[track_caller]
fn wait_for_kinds(job: &str, expected: &str) {
    wait_until(&format!("{expected} for {job}"), || {
        let found = kinds(job);
        assert!(expected.starts_with(&found), "{job} has {found}, not {expected}:\n{}", read("log"));
        found == expected
    });
}

/// An agent in the foreground. Dropping it stops it.
struct Agent(Option<Running>);

impl Agent {
    fn start(options: &str) -> Self {
        Self::with("", options)
    }

    fn with(variables: &str, options: &str) -> Self {
        ok("jobcell condor links links");
        write("agent.log", "");
        let agent = cli(format_args!("env {variables} jobcell agent {options}"))
            .after("exec >>agent.log 2>&1")
            .through("exec")
            .start();
        wait_until("the agent", || read("agent.log").contains("serving"));
        Self(Some(agent))
    }

    fn crash(mut self) {
        assert_eq!(self.0.take().expect("it runs").end_with(Signal::KILL).code(), 137);
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if let Some(agent) = self.0.take() {
            if !std::thread::panicking() {
                run("condor_rm -all; jobcell wait --all");
                let is_empty = |dir| std::fs::read_dir(dir).map_or(true, |mut dir| dir.next().is_none());
                wait_until("the removal of the jobs' directories", || {
                    ["home/execute", "home/scratch", "home/spool"].into_iter().all(is_empty)
                });
            }
            agent.end_with(Signal::TERM);
        }
    }
}
