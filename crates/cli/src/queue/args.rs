//! The command line.

use std::{ffi::OsString, path::PathBuf};

use clap::{Args, Parser, Subcommand, ValueEnum};
use jobcell::{Cpus, Resize, Signal, Size, Span};
use jobcell_agent::api::{Indexes, JobId, Name, Selector};
use jobcell_cli::{doctor::Doctor, options::JobOptions, run::Run};

/// Run jobs under resource limits, learn how each really ended, and leave nothing behind
#[derive(Parser)]
#[command(name = "jobcell", version, after_help = "JOBCELL_HOME moves the queue's state and its socket.")]
pub struct Cli {
    /// Where the jobs run [default: JOBCELL_ENGINE, or local]
    #[arg(long, global = true, ignore_case = true, display_order = 900)]
    pub engine: Option<crate::engine::Kind>,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Run a job under limits, say how it ended, and leave nothing behind
    Run(Box<Run>),
    /// Say which limits this host can enforce for you, and how to get the rest
    Doctor(Doctor),
    /// Run HTCondor's submit files and commands: see `jobcell condor help`
    Condor,
    /// Queue a job or an array of jobs, and print each id
    Submit(Box<Submit>),
    /// List the jobs that have not ended
    Ps(Ps),
    /// Tell all about a job: why it waits, what it uses, or how it ended
    Show {
        /// A job, or an array to sum up
        id: JobId,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Tell why a job died or is slow, and what to ask for next time
    Explain(crate::explain::Explain),
    /// Print a job's output, or that of each job of an array in turn
    Logs {
        /// A job or an array
        id: JobId,
        /// Go on until it has ended
        #[arg(short, long)]
        follow: bool,
        /// Print its standard error
        #[arg(long)]
        stderr: bool,
        /// Print that of an earlier attempt
        #[arg(long, value_name = "N")]
        attempt: Option<u32>,
    },
    /// Wait for jobs, and exit as the one job did, or with 1 if any of several failed
    Wait {
        #[command(flatten)]
        jobs: Jobs,
        /// Give up after this long, with exit status 124; the jobs go on
        #[arg(long, value_name = "TIME")]
        timeout: Option<Span>,
        /// Print the one job, or the count of jobs in each state, as JSON
        #[arg(long)]
        json: bool,
    },
    /// Print what has happened to jobs, in order
    Events(Events),
    /// Cancel jobs: a running one gets a signal, its grace and SIGKILL
    Kill {
        #[command(flatten)]
        jobs: Jobs,
        /// The signal to begin with
        #[arg(short, long, default_value = "TERM")]
        signal: Signal,
    },
    /// Send a signal to running jobs without cancelling them
    Signal {
        /// A name such as USR1, or a number
        signal: Signal,
        #[command(flatten)]
        jobs: Jobs,
    },
    /// Keep queued jobs from starting
    Hold(Jobs),
    /// Queue held jobs
    Release(Jobs),
    /// Freeze running jobs
    Suspend(Jobs),
    /// Thaw suspended jobs
    Resume(Jobs),
    /// Change the limits of queued or running jobs
    Resize {
        #[command(flatten)]
        jobs: Jobs,
        #[command(flatten)]
        limits: Limits,
    },
    /// Queue the failed ones among these jobs again
    Retry {
        #[command(flatten)]
        jobs: Jobs,
        #[command(flatten)]
        limits: Limits,
        /// Then wait for them
        #[arg(long)]
        wait: bool,
    },
    /// Run a command inside a running job, under its limits
    Exec {
        /// The job
        id: JobId,
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Remove ended jobs with their reports and logs
    Rm(Jobs),
    /// Free the disk of what crashes have left, and of old results and the cache if asked
    Gc {
        /// Also remove the reports and logs of jobs that ended this long ago
        #[arg(long, value_name = "TIME")]
        older_than: Option<Span>,
        /// Also remove all cached inputs, and all layers of images that no job uses
        #[arg(long)]
        cache: bool,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// List or remove named volumes
    #[command(subcommand)]
    Volume(crate::volume::Volume),
    /// Stop starting jobs, and wait for the running ones to end
    Drain {
        /// Start jobs again
        #[arg(long)]
        off: bool,
        /// Do not wait
        #[arg(long)]
        no_wait: bool,
    },
    /// Tell the agent's capacity and load
    Status {
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    #[command(flatten)]
    View(crate::view::View),
    /// Run the agent in the foreground; other commands start one when there is none
    Agent(jobcell_agent::Options),
    /// Run the task files of Apache Mesos
    #[command(subcommand)]
    Mesos(crate::mesos::Mesos),
    /// Print the schema of a job file, of a report or of the HTTP API
    Schema {
        /// Which one
        of: Schema,
    },
    /// Print the completions for a shell
    Completions {
        /// The shell
        shell: crate::manual::Shell,
    },
    /// Write the man pages
    Man {
        /// Where to write them, such as ~/.local/share/man/man1
        directory: PathBuf,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Schema {
    Job,
    Report,
    Openapi,
}

#[derive(Args, Clone)]
pub struct Jobs {
    /// A job (7), an array (7), or some of its jobs (7:3, 7:1-100)
    #[arg(value_name = "ID", required_unless_present = "all")]
    pub ids: Vec<JobId>,
    /// Every job that this applies to
    #[arg(short, long, conflicts_with = "ids")]
    all: bool,
}

impl Jobs {
    pub fn selectors(&self) -> Vec<Selector> {
        self.ids.iter().cloned().map(Selector::Id).chain(self.all.then_some(Selector::All)).collect()
    }
}

#[derive(Args)]
pub struct Limits {
    /// The new limit on memory
    #[arg(long, value_name = "SIZE")]
    memory: Option<Size>,
    /// The new limit on CPUs
    #[arg(long, value_name = "N")]
    cpus: Option<Cpus>,
    /// The new limit on processes and threads
    #[arg(long, value_name = "N")]
    pids: Option<u32>,
}

impl From<Limits> for Resize {
    fn from(Limits { memory, cpus, pids }: Limits) -> Self {
        Self { memory, cpus, pids }
    }
}

/// Queue a job or an array of jobs, and print each id
#[derive(Args)]
#[command(args_override_self = true)]
pub struct Submit {
    /// Name it; submitting the same again then changes nothing
    #[arg(long, value_name = "NAME")]
    pub id: Option<Name>,
    /// One job for each index, which it finds in JOBCELL_INDEX
    #[arg(long, value_name = "FIRST-LAST", value_parser = array, conflicts_with = "each")]
    pub array: Option<Indexes>,
    /// One job for each line of FILE (or -), which takes the place of {}, or else is the last argument
    #[arg(long, value_name = "FILE")]
    pub each: Option<PathBuf>,
    /// The lines of --each end in NUL, as from find -print0
    #[arg(short = '0', long, requires = "each")]
    pub null: bool,
    /// Read the job from a TOML or JSON file (or -); the options then change it
    #[arg(long, value_name = "SPEC")]
    pub file: Option<PathBuf>,
    /// Wait, and exit as the job did, or with 1 if any of several failed
    #[arg(long)]
    pub wait: bool,
    /// Start it only once these jobs or arrays have succeeded
    #[arg(long, value_name = "ID[,ID...]", value_delimiter = ',')]
    pub after: Vec<JobId>,
    /// Do not start it until it is released
    #[arg(long)]
    pub hold: bool,
    /// Its place among your jobs: higher goes first [default: 0]
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    pub priority: Option<i32>,
    /// The CPUs to set aside for each job [default: --cpus, or 1]
    #[arg(long, value_name = "N")]
    pub request_cpus: Option<Cpus>,
    /// The memory to set aside for each job [default: --memory, or none]
    #[arg(long, value_name = "SIZE")]
    pub request_memory: Option<Size>,
    /// After an OOM kill at its own --memory, run a job again with twice as much, up to MAX
    #[arg(long, value_name = "MAX")]
    pub grow_memory: Option<Size>,
    /// Keep only the end of each output stream, at most this much [default: all]
    #[arg(long, value_name = "SIZE")]
    pub log_cap: Option<Size>,
    /// On Nomad: run at most this many jobs at once [default: as many as the nodes hold]
    #[arg(long, value_name = "N")]
    pub allocations: Option<u32>,
    /// On Nomad: run a job again, up to N times, when its node is lost or drained
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub reschedule: u32,
    /// Print one JSON object in place of the ids
    #[arg(long)]
    pub json: bool,
    /// The program and its arguments
    #[arg(required_unless_present_any = ["file", "image"], trailing_var_arg = true)]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub job: JobOptions,
}

fn array(text: &str) -> Result<Indexes, String> {
    if text.parse::<u32>().is_ok() {
        return Err(format!("one number could be a count or an index: write 1-{text} or {text}-{text}"));
    }
    text.parse::<Indexes>().map_err(|problem| problem.message)
}

#[derive(Args)]
pub struct Ps {
    /// Only the jobs of this id, in every state
    pub id: Option<JobId>,
    /// Ended jobs too
    #[arg(short, long)]
    pub all: bool,
    /// Only the jobs that failed
    #[arg(long, conflicts_with = "all")]
    pub failed: bool,
    /// Only the newest N
    #[arg(short = 'n', long, value_name = "N")]
    pub last: Option<std::num::NonZeroU32>,
    /// Print a JSON array
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Events {
    /// Only those of this job or array
    #[arg(conflicts_with = "consumer")]
    pub id: Option<JobId>,
    /// Go on as more happen
    #[arg(short, long)]
    pub follow: bool,
    /// Only those after this one
    #[arg(long, value_name = "SEQ", conflicts_with = "consumer")]
    pub after: Option<u64>,
    /// Begin where this consumer stopped, and acknowledge each event once it is printed
    #[arg(long, value_name = "NAME")]
    pub consumer: Option<Name>,
    /// Acknowledge nothing; --ack does so later
    #[arg(long, requires = "consumer")]
    pub no_ack: bool,
    /// Print nothing, and acknowledge the events up to this one
    #[arg(long, value_name = "SEQ", requires = "consumer", conflicts_with_all = ["follow", "no_ack"])]
    pub ack: Option<u64>,
    /// Remove the consumer, so that events are no longer kept for it
    #[arg(long, requires = "consumer", conflicts_with_all = ["follow", "no_ack", "ack"])]
    pub forget: bool,
    /// Print a JSON object on each line
    #[arg(long)]
    pub json: bool,
}
