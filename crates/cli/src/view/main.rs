//! The commands that show jobs to people and to monitoring. They are a program of their own, so that neither
//! `jobcell run` nor the agent pays for them.

mod args;
#[path = "../companion.rs"]
mod companion;
mod export;
mod metrics;
mod rightsize;
mod top;
mod web;

use std::{
    io::{self, BufWriter, Write},
    process::ExitCode,
};

use jobcell_agent::{
    Client,
    api::{Job, ListJobs, Selector},
};
use jobcell_cli::say;

use args::View;
use companion::{Error, Result, client};

#[derive(clap::Parser)]
#[command(name = "jobcell", version)]
struct Cli {
    #[command(subcommand)]
    command: View,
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
    companion::exit(run(jobcell_cli::parse::<Cli>().command))
}
