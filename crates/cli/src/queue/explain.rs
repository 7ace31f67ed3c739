//! `jobcell explain`.

mod chart;

use std::{
    io::Write,
    path::{Path, PathBuf},
};

use jobcell::{
    Report, Size, Text,
    explain::{Explanation, Room},
    pool::Capacity,
};
use jobcell_agent::api::{self, BatchId, Code, JobId, Problem};

use crate::{Result, Session, input};

#[derive(clap::Args)]
pub struct Explain {
    /// A job, or the file of `run --report` (or -)
    #[arg(value_name = "ID|FILE")]
    what: PathBuf,
    /// Explain an earlier attempt
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    /// Print a JSON object, with the samples
    #[arg(long)]
    json: bool,
}

impl Explain {
    /// The job that is meant, unless it is a file. A log that has a job's number for its name does not hide the job.
    pub fn job(&self) -> Option<JobId> {
        let id = self.what.to_str()?.parse::<JobId>().ok()?;
        let path = &self.what;
        let is_file = path.is_file() && (path.extension().is_some_and(|it| it == "json") || report(path).is_ok());
        (!is_file).then_some(id)
    }
}

fn report(path: &Path) -> Result<Report, Problem> {
    let fix = "give a file that `jobcell run --report` has written";
    serde_json::from_str(&input::text(path)?)
        .map_err(|why| input::invalid(path, format_args!("not a report ({why}): {fix}")))
}

impl Session {
    pub fn explain(&mut self, args: Explain) -> Result {
        let explanation = match (args.job(), args.attempt) {
            (Some(id), attempt) => self.client.call(&id, &api::Explain { attempt }).map_err(|problem| {
                match (problem.code, &id.batch, attempt) {
                    (Code::NotFound, BatchId::Name(_), None) => Code::NotFound.because(format_args!(
                        "there is no job {id}, nor a report of that name: `jobcell ps --all` lists your jobs"
                    )),
                    _ => problem,
                }
            })?,
            (None, None) => {
                let room = Capacity::available().map(|it| Room { cpus: Some(it.cpus), memory: Some(it.memory) });
                Explanation::of_ended(report(&args.what)?, room.unwrap_or_default())
            }
            (None, Some(_)) => {
                return Err(Code::Invalid.because("a report is of one attempt: leave out --attempt").into());
            }
        };
        if args.json {
            return self.json(&explanation).map(|()| 0);
        }
        let Explanation { summary, causes, sentences, option, processes, recording } = explanation;
        writeln!(self.out, "{}", Text::new(summary))?;
        if !causes.is_empty() {
            writeln!(self.out, "\nCause: {}", causes.iter().map(|cause| cause.title()).collect::<Vec<_>>().join("; "))?;
        }
        sentences.iter().try_for_each(|sentence| writeln!(self.out, "{}", Text::new(sentence)))?;
        if let Some(chart) = recording.as_ref().and_then(chart::draw) {
            write!(self.out, "\n{chart}")?;
        }
        if !processes.is_empty() {
            writeln!(self.out, "\n{:>10} {:>8}  PROCESS", "MEMORY", "PID")?;
        }
        for process in processes {
            let memory = process.memory_bytes.map_or("unknown".into(), |bytes| Size::from_bytes(bytes).to_string());
            let pid = process.pid.map_or("-".into(), |pid| pid.to_string());
            writeln!(
                self.out,
                "{memory:>10} {pid:>8}  {}{}",
                process.name,
                if process.victim { " (killed)" } else { "" }
            )?;
        }
        option.iter().try_for_each(|option| writeln!(self.out, "\nNext time: {option}"))?;
        Ok(0)
    }
}
