//! `jobcell run`.

use std::{ffi::OsString, io::Write, path::PathBuf};

use clap::{Args, FromArgMatches};
use jobcell::{JobSpec, OWN_FAILURE, Text};

use crate::{options::JobOptions, say, show};

const AFTER_HELP: &str = "\
Exit status: the job's own, or 128 + the signal that ended it; 137 if it ran out of memory; 124 at a limit;
127 or 126 if the command was not found or cannot be run; 125 if jobcell could not do its part.";

/// Run a job under limits, say how it ended, and leave nothing behind
#[derive(Args)]
#[command(after_help = AFTER_HELP, args_override_self = true)]
#[command(mut_arg("command", |it| it.required_unless_present_any(["image", "file"])))]
#[group(skip)]
pub struct Run {
    #[command(flatten)]
    own: Own,
    /// Read the job, or a group of jobs, from a TOML or JSON file; the options then change it
    #[arg(long, value_name = "SPEC")]
    pub file: Option<PathBuf>,
    #[arg(long, hide = true)]
    grow_memory: Option<OsString>,
    #[command(flatten)]
    job: JobOptions,
}

#[derive(Args)]
#[group(skip)]
struct Own {
    /// Write the report to this file, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print what the job used, on standard error
    #[arg(long)]
    stats: bool,
    /// The program and its arguments
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

impl Run {
    /// Reads a command line from `run` on, with a parser that knows only the job options in it. Help, a mistake, `--file`
    /// and a missing command give `None`, and are left to one that knows all.
    pub fn read(words: Vec<OsString>) -> Option<Self> {
        let parser = clap::Command::new("run").disable_help_flag(true).args_override_self(true);
        let parser = Own::augment_args(JobOptions::describe_for(&words, parser));
        let mut matches = parser.try_get_matches_from(words).ok()?;
        let (own, job) = (Own::from_arg_matches_mut(&mut matches), JobOptions::from_arg_matches_mut(&mut matches));
        Some(Self {
            own: own.ok().filter(|own| !own.command.is_empty())?,
            job: job.ok()?,
            file: None,
            grow_memory: None,
        })
    }

    /// Runs `spec`, that of the file or an empty one, as the command line changes it. Returns the exit status.
    pub fn run(self, mut spec: JobSpec) -> u8 {
        if self.grow_memory.is_some() {
            let why = "a second attempt could not read the input again, or take back the first one's output";
            say(format_args!("`run` has no --grow-memory, since {why}: use `jobcell submit --wait --grow-memory MAX`"));
            return OWN_FAILURE;
        }
        if !self.own.command.is_empty() {
            spec.command = self.own.command.into_iter().map(Text).collect();
        }
        self.job.apply(&mut spec);
        let launched = || jobcell::doctor::write_limit_notice(&spec).into_iter().for_each(say);
        let wrapped = match jobcell::wrap(&spec, self.own.report.as_deref(), launched) {
            Ok(wrapped) => wrapped,
            Err(error) => {
                say(error);
                return OWN_FAILURE;
            }
        };
        let report = &wrapped.report;
        if report.is_remarkable() {
            say(&report.message);
        }
        if self.own.stats {
            let _ = std::io::stderr().write_all(show::stats(report).to_string().as_bytes());
        }
        if let Some(error) = &wrapped.unsaved {
            let mut short = report.clone();
            short.recording = None;
            say(format_args!("{error}; here it is: {}", serde_json::to_string(&short).unwrap_or_default()));
            return if report.success() { OWN_FAILURE } else { report.exit_status };
        }
        wrapped.pass_on_interrupt();
        report.exit_status
    }
}
