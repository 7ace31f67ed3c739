//! `jobcell`: `run`, `doctor` and the agent's starter. It is kept small and static, so that a job starts fast; every
//! other command is in `jobcell-queue` or `jobcell-condor`, which takes its place.

// Rust's own `main` would ignore SIGPIPE and reopen closed streams, and the job would inherit both.
#![no_main]

mod condor_start;

use std::{env, ffi::c_int, os::unix::process::CommandExt, path::Path, process::Command};

use clap::Parser;
use jobcell::{JobSpec, OWN_FAILURE};
use jobcell_cli::{doctor::Doctor, parse, run::Run, say};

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
        return hand_over_to_condor(Some(command), 1).into();
    }
    let status = match env::args_os().nth(1).as_deref().and_then(|command| command.to_str()) {
        Some("condor") => hand_over_to_condor(None, 2),
        Some(jobcell_condor::launch::START_ARGUMENT) => condor_start::run(),
        Some("run" | "doctor" | "--version" | "-V") => own_command(),
        Some(jobcell::pool::STARTER_ARGUMENT) => jobcell::pool::run_starter(),
        _ => hand_over(),
    };
    status.into()
}

fn own_command() -> u8 {
    let usual = env::args_os().nth(1).filter(|it| it == "run").and_then(|_| Run::usual(env::args_os().skip(1)));
    match usual.map_or_else(parse, |run| Jobcell::Run(run.into())) {
        Jobcell::Run(run) if run.file.is_some() => hand_over(),
        Jobcell::Run(run) => run.run(JobSpec::default()),
        Jobcell::Doctor(doctor) => doctor.run(),
    }
}

fn hand_over() -> u8 {
    let program = env::current_exe().unwrap_or_default().with_file_name("jobcell-queue");
    let error = Command::new(&program).arg0("jobcell").args(env::args_os().skip(1)).exec();
    if env::args_os().nth(1).is_none_or(|first| ["help", "--help", "-h"].iter().any(|it| first == *it)) {
        return own_command();
    }
    say(format_args!("cannot run {}: {error}; without it there are only `run` and `doctor`", program.display()));
    OWN_FAILURE
}

fn hand_over_to_condor(command: Option<&str>, skipped: usize) -> u8 {
    let program = env::current_exe().unwrap_or_default().with_file_name("jobcell-condor");
    let error = Command::new(&program).args(command).args(env::args_os().skip(skipped)).exec();
    say(format_args!("cannot run {}: {error}; install it there", program.display()));
    OWN_FAILURE
}
