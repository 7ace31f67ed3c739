//! The command line. `jobcell-queue` includes this file too, for `jobcell --help`.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};
use jobcell_agent::api::JobId;

#[derive(Subcommand)]
#[command(defer = true)]
pub enum View {
    /// Watch the jobs live in this terminal: sort them, read their logs, kill them
    Top,
    /// Serve a dashboard to your browser, and metrics to Prometheus
    Web(Web),
    /// Compare what the jobs of an array asked for with what they used, and say what would fit
    Rightsize {
        /// An array, some of its jobs, or one job
        id: JobId,
        /// Print a JSON object
        #[arg(long)]
        json: bool,
    },
    /// Print the results of jobs as JSON Lines or CSV
    Export {
        /// A job or an array [default: all jobs]
        id: Option<JobId>,
        /// How to write them
        #[arg(long, default_value = "jsonl", ignore_case = true)]
        format: Format,
    },
    /// Print the agent's metrics in the format of Prometheus
    Metrics,
}

#[derive(Args)]
pub struct Web {
    /// The port on 127.0.0.1 [default: a free one]
    #[arg(long, value_name = "N")]
    pub port: Option<u16>,
    /// Also serve /metrics, and nothing else, for the bearer token in this file
    #[arg(long, value_name = "FILE")]
    pub metrics_token_file: Option<PathBuf>,
    /// Print the address, the token and the file that opens it as a JSON object
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    /// A JSON object on each line, as in `ps --json`
    #[value(alias = "ndjson")]
    Jsonl,
    /// A table for a spreadsheet
    Csv,
}
