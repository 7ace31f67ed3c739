//! The commands that show jobs to people and to monitoring. They are a program of their own, so that neither
//! `jobcell run` nor the agent pays for them.

mod args;
mod export;
mod metrics;
mod rightsize;
mod top;
mod web;

use std::{
    io::{self, BufWriter, Write},
    process::ExitCode,
};

use jobcell::{OWN_FAILURE, Signal};
use jobcell_agent::{
    Client, Home,
    api::{Job, ListJobs, Problem, Selector},
};
use jobcell_cli::say;

use args::View;

#[derive(clap::Parser)]
#[command(name = "jobcell", version)]
struct Cli {
    #[command(subcommand)]
    command: View,
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Refused(#[from] Problem),
    #[error("cannot write the output: {0}")]
    Output(#[from] io::Error),
}

type Result<T, E = Error> = std::result::Result<T, E>;

/// A client of the caller's agent. `notify` gets lines for the user.
fn client(notify: fn(&str)) -> Result<Client, Problem> {
    Client::new(Home::find()?, std::env::current_exe().unwrap_or_default().with_file_name("jobcell"), notify)
}

/// Calls `each` for every job of a list, and holds one page at a time.
fn each_job(client: &mut Client, mut list: ListJobs, mut each: impl FnMut(Job) -> Result<()>) -> Result<()> {
    loop {
        let page = client.get(&list)?;
        page.jobs.into_iter().try_for_each(&mut each)?;
        list.page = page.next;
        if list.page.is_none() {
            return Ok(());
        }
    }
}

fn run(command: View) -> Result<u8> {
    let (mut client, mut out) = (client(|line| say(line))?, BufWriter::with_capacity(64 << 10, io::stdout()));
    match command {
        View::Top => return top::run(client),
        View::Web(options) => return web::run(client, &options),
        View::Metrics => out.write_all(metrics::gather(&mut client)?.as_bytes())?,
        View::Export { id, format } => {
            export::write(&mut client, id.map_or(Selector::All, Selector::Id), format, &mut out)?;
        }
        View::Rightsize { id, json } => match rightsize::measure(&mut client, &id)? {
            sizing if json => writeln!(out, "{}", serde_json::json!(sizing))?,
            sizing => write!(out, "{sizing}")?,
        },
    }
    out.flush()?;
    Ok(0)
}

fn main() -> ExitCode {
    ExitCode::from(match run(jobcell_cli::parse::<Cli>().command) {
        Ok(status) => status,
        Err(Error::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => Signal::PIPE.exit_status(),
        Err(error) => {
            say(error);
            OWN_FAILURE
        }
    })
}
