//! `jobcell run`.

use std::{ffi::OsString, io::Write, path::PathBuf};

use jobcell::{JobSpec, OWN_FAILURE, Text};

use crate::{
    options::{JobOptions, UsualOptions},
    say, show,
};

const AFTER_HELP: &str = "\
Exit status: the job's own, or 128 + the signal that ended it; 137 if it ran out of memory; 124 at a limit;
127 or 126 if the command was not found or cannot be run; 125 if jobcell could not do its part.";

/// Run a job under limits, say how it ended, and leave nothing behind
#[derive(Debug, Default, clap::Args)]
#[command(after_help = AFTER_HELP, args_override_self = true)]
pub struct Run {
    #[command(flatten)]
    telling: Telling,
    /// Read the job, or a group of jobs, from a TOML or JSON file; the options then change it
    #[arg(long, value_name = "SPEC")]
    pub file: Option<PathBuf>,
    #[arg(long, hide = true)]
    grow_memory: Option<OsString>,
    /// The program and its arguments
    #[arg(required_unless_present_any = ["image", "file"], trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    job: JobOptions,
}

#[derive(Debug, Default, clap::Args)]
struct Telling {
    /// Write the report to this file, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Print what the job used, on standard error
    #[arg(long)]
    stats: bool,
}

/// `Run` with only the usual options.
#[derive(clap::Parser)]
#[command(about = None, long_about = None, disable_help_flag = true)]
struct UsualRun {
    #[command(flatten)]
    telling: Telling,
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    job: UsualOptions,
}

impl Run {
    /// Reads a command line, from `run` on, if it is right and has only the usual options. Describing all the others to
    /// the parser would take a tenth of the time of a whole job.
    pub fn usual(args: impl Iterator<Item = OsString>) -> Option<Self> {
        let UsualRun { telling, command, job } = clap::Parser::try_parse_from(args).ok()?;
        Some(Self { telling, command, job: job.into(), ..Self::default() })
    }

    /// Runs `spec`, that of the file or an empty one, as the command line changes it. Returns the exit status.
    pub fn run(self, mut spec: JobSpec) -> u8 {
        if self.grow_memory.is_some() {
            let why = "a second attempt could not read the input again, or take back the first one's output";
            say(format_args!("`run` has no --grow-memory, since {why}: use `jobcell submit --wait --grow-memory MAX`"));
            return OWN_FAILURE;
        }
        if !self.command.is_empty() {
            spec.command = self.command.into_iter().map(Text).collect();
        }
        self.job.apply(&mut spec);
        let launched = || jobcell::doctor::write_limit_notice(&spec).into_iter().for_each(say);
        let wrapped = match jobcell::wrap(&spec, self.telling.report.as_deref(), launched) {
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
        if self.telling.stats {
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
