//! `jobcell mesos execute`.

use std::{
    ffi::OsString,
    io::{self, Write},
    path::Path,
    time::Duration,
};

use clap::{Args, Subcommand};
use jobcell::{Command, JobSpec, Outcome, Signal, Stdio};
use jobcell_agent::api::{Code, Problem};
use jobcell_cli::say;
use jobcell_mesos::{Tasks, Update};
use rustix::event::{PollFd, PollFlags, poll};
use signal_hook::iterator::Signals;

use crate::{Result, input};

/// How often the tasks' state is asked for.
const PERIOD: Duration = Duration::from_millis(50);

#[derive(Subcommand)]
pub enum Mesos {
    /// Run a TaskInfo or a TaskGroupInfo, print its states as mesos-execute did, and exit as it does
    Execute(Execute),
}

#[derive(Args)]
pub struct Execute {
    /// A JSON file, a file:// URL, the JSON itself, or - for standard input
    file: OsString,
    /// Give each task these in place of its own, such as 'cpus:2;mem:1024'
    #[arg(long, value_name = "STRING")]
    resources: Option<String>,
    /// Write the report to this file, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<std::path::PathBuf>,
    /// Run nothing, and print the job as JSON for `run --file` or `submit --file`
    #[arg(long)]
    dry_run: bool,
}

/// The tasks go on, and are cleaned up after, even if nobody reads this.
fn tell<'a>(updates: impl Iterator<Item = Update<'a>>) {
    let _ = io::stdout().write_all(updates.map(|update| update.to_string()).collect::<String>().as_bytes());
}

impl Execute {
    fn read(&self) -> Result<Tasks, Problem> {
        let given = self.file.to_str().unwrap_or_default();
        let translate = |json: &str| Tasks::translate(json, self.resources.as_deref());
        if given.trim_start().starts_with('{') {
            return translate(given).map_err(|refusal| Code::Invalid.because(refusal));
        }
        let path = given.strip_prefix("file://").map_or(Path::new(&self.file), Path::new);
        translate(&input::text(path)?).map_err(|refusal| input::invalid(path, refusal))
    }

    pub fn run(self) -> Result {
        let tasks = self.read()?;
        if self.dry_run {
            writeln!(io::stdout(), "{:#}", serde_json::json!(tasks.spec))?;
            return Ok(0);
        }
        let unwritable = |error| Code::Invalid.because(format_args!("cannot write the report: {error}"));
        let file = self.report.map(std::fs::File::create).transpose().map_err(unwritable)?;
        let report = execute(&tasks)?;
        tell(tasks.ended(&report));
        if report.cleanup != Default::default() {
            say(&report.message);
        }
        file.into_iter()
            .try_for_each(|mut file| writeln!(file, "{}", serde_json::json!(report)))
            .map_err(unwritable)?;
        Ok(report.exit_status)
    }
}

fn execute(tasks: &Tasks) -> Result<jobcell::Report> {
    let stopping = [Signal::HUP, Signal::INT, Signal::QUIT, Signal::TERM].map(Signal::number);
    let mut signals = Signals::new(stopping.into_iter().filter(|signal| !jobcell_sys::signals::is_ignored(*signal)))?;
    let started = Command::from(JobSpec::clone(&tasks.spec)).stdin(Stdio::null()).spawn();
    let mut job = started.map_err(|error| Code::Invalid.because(error))?;
    tell(tasks.starting());
    let (mut is_running, mut health, mut asked) = (false, None, None);
    let is_checked = tasks.spec.jobs().any(|job| job.health.is_some());
    loop {
        let report = job.try_wait();
        let stats = (!is_running || is_checked).then(|| job.stats().ok()).flatten();
        let has_run = report.as_ref().is_some_and(|report| report.usage.wall_seconds.is_some());
        if !is_running && (has_run || stats.is_some_and(|stats| !stats.preparing)) {
            is_running = true;
            tell(tasks.running());
        }
        if let Some(healthy) = stats.filter(|stats| !stats.stopping).and_then(|stats| stats.healthy)
            && health.replace(healthy) != Some(healthy)
        {
            tell(tasks.checked(healthy));
        }
        for signal in signals.pending().filter_map(Signal::new) {
            asked = Some(signal);
            let _has_ended = job.cancel(signal);
        }
        if let Some(mut report) = report {
            // A Ctrl-C reaches the task too, which may have been quicker.
            if report.outcome == Outcome::Signaled && report.signal == asked {
                report.outcome = Outcome::Canceled;
            }
            return Ok(report);
        }
        let _ = poll(&mut [PollFd::new(&job, PollFlags::IN)], PERIOD.try_into().ok().as_ref());
    }
}
