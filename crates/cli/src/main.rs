//! `jobcell`: `run`, `doctor` and the agent's starter. It is kept small and static, so that a job starts fast; every
//! other command is in a companion, such as `jobcell-queue`, which takes its place.

// Rust's own `main` would ignore SIGPIPE and reopen closed streams, and the job would inherit both.
#![no_main]

mod condor_start;
mod condor_wrapper;

use std::{env, ffi::c_int, os::unix::process::CommandExt, path::Path, process::Command};

use clap::Parser;
use jobcell::{JobSpec, OWN_FAILURE};
use jobcell_cli::{doctor::Doctor, parse, run::Run, say};

const QUEUE: &str = "jobcell-queue";
const CONDOR: &str = "jobcell-condor";

#[derive(Parser)]
#[command(name = "jobcell", version, about = "Run Linux jobs under resource limits, and learn how each ended")]
enum Jobcell {
    Run(Box<Run>),
    Doctor(Doctor),
}

#[expect(unsafe_code, reason = "nothing else is named `main`")]
#[unsafe(no_mangle)]
extern "C" fn main() -> c_int {
    let called = env::args_os().next().unwrap_or_default();
    if let Some(command) = Path::new(&called).file_name().and_then(|name| name.to_str()?.strip_prefix("condor_")) {
        return if command == "job_wrapper" { condor_wrapper::run() } else { hand_over(CONDOR, Some(command), 1) }
            .into();
    }
    let status = match env::args_os().nth(1).as_deref().and_then(|command| command.to_str()) {
        Some("condor") => hand_over(CONDOR, None, 2),
        Some(jobcell_condor::launch::START_ARGUMENT) => condor_start::run(),
        Some("run" | "doctor" | "--version" | "-V") => own_command(),
        Some(jobcell::guard::ARGUMENT) => {
            jobcell::guard::stand();
            0
        }
        Some(jobcell::pool::STARTER_ARGUMENT) => jobcell::pool::run_starter(),
        Some("top" | "web" | "metrics" | "rightsize" | "export") => hand_over("jobcell-view", None, 1),
        _ => hand_over(QUEUE, None, 1),
    };
    status.into()
}

fn own_command() -> u8 {
    let words: Vec<_> = env::args_os().skip(1).collect();
    let run = words.first().is_some_and(|first| first == "run").then(|| Run::read(words)).flatten();
    match run.map_or_else(parse, |run| Jobcell::Run(run.into())) {
        Jobcell::Run(run) if run.file.is_some() => hand_over(QUEUE, None, 1),
        Jobcell::Run(run) => run.run(JobSpec::default()),
        Jobcell::Doctor(doctor) => doctor.run(),
    }
}

/// Becomes a companion, which gets `first` and all but the first `skipped` words of our command line.
fn hand_over(companion: &str, first: Option<&str>, skipped: usize) -> u8 {
    let program = env::current_exe().unwrap_or_default().with_file_name(companion);
    let error = Command::new(&program).arg0("jobcell").args(first).args(env::args_os().skip(skipped)).exec();
    let wants_help = env::args_os().nth(1).is_none_or(|first| ["help", "--help", "-h"].iter().any(|it| first == *it));
    if companion == QUEUE && wants_help {
        return own_command();
    }
    say(format_args!("cannot run {}: {error}; install it there", program.display()));
    OWN_FAILURE
}
