//! `ps`, `show` and `status`.

use std::{
    fmt::Display,
    io::{self, Write},
};

use jiff::{Timestamp, tz::TimeZone};
use jobcell::{Size, Text};
use jobcell_agent::api::{self, Filter, Job, JobId, ListJobs, Selector};
pub use jobcell_agent::api::{command_line, result};

use crate::{Result, Session, args::Ps};

/// More than this many alike jobs that have not run are one row of the table, or one object of the JSON.
const FOLD_TABLE: u32 = 10;
const FOLD_JSON: u32 = 10_000;

pub fn jobs(count: u64) -> String {
    format!("{count} job{}", if count == 1 { "" } else { "s" })
}

pub fn cut(text: &str, width: usize) -> String {
    if text.chars().count() <= width { text.into() } else { text.chars().take(width - 1).chain(['…']).collect() }
}

pub fn local(time: Timestamp) -> impl Display {
    time.to_zoned_datetime(TimeZone::system()).strftime("%F %T").to_string()
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |value| value.to_string())
}

/// A table that is printed a page at a time. Its columns only ever widen.
struct Table {
    widths: [usize; 7],
    /// The terminal's.
    width: Option<usize>,
}

impl Table {
    const HEADER: [&str; 8] = ["ID", "STATE", "RESULT", "UID", "CPUS", "MEMORY", "TIME", "COMMAND"];

    fn row(job: &Job) -> [String; 8] {
        [
            job.id.to_string(),
            job.state.to_string(),
            or_dash(job.report.as_ref().map(result)),
            job.uid.to_string(),
            job.request.cpus.to_string(),
            or_dash(Some(Size::from_bytes(job.request.memory_bytes)).filter(|memory| memory.bytes() > 0)),
            or_dash(job.run_time()),
            job.work(),
        ]
    }

    fn print(&mut self, out: &mut impl Write, jobs: &[Job]) -> io::Result<()> {
        let header = (self.widths[0] == 0).then(|| Self::HEADER.map(String::from));
        let rows: Vec<_> = header.into_iter().chain(jobs.iter().map(Self::row)).collect();
        for (width, cell) in rows.iter().flat_map(|row| row[..7].iter().enumerate()) {
            self.widths[width] = self.widths[width].max(cell.len() + 2);
        }
        let room = self.width.map_or(usize::MAX, |width| width.saturating_sub(self.widths.iter().sum()).max(20));
        for [cells @ .., command] in &rows {
            cells.iter().zip(self.widths).try_for_each(|(cell, width)| write!(out, "{cell:width$}"))?;
            writeln!(out, "{}", cut(command, room))?;
        }
        Ok(())
    }
}

impl Session {
    pub fn ps(&mut self, Ps { id, all, failed, last, json }: Ps) -> Result {
        let only = match (failed, all || id.is_some()) {
            (true, _) => Filter::Failed,
            (_, true) => Filter::All,
            _ => Filter::Unfinished,
        };
        let (id, fold) = (id.map_or(Selector::All, Selector::Id), Some(if json { FOLD_JSON } else { FOLD_TABLE }));
        let list = ListJobs { id, only, fold, newest_first: last.is_some(), limit: last.map(u32::from), page: None };
        let width =
            rustix::termios::tcgetwinsize(io::stdout()).ok().map(|size| size.ws_col.into()).filter(|width| *width > 0);
        let (mut table, mut printed) = (Table { widths: [0; 7], width }, 0);
        let mut print = |session: &mut Self, jobs: Vec<Job>| {
            if !json {
                table.print(&mut session.out, &jobs)?;
                return Ok(true);
            }
            for job in jobs {
                session.out.write_all(if printed == 0 { b"[\n" } else { b",\n" })?;
                serde_json::to_writer(&mut session.out, &job).map_err(io::Error::from)?;
                printed += 1;
            }
            Ok(true)
        };
        if let Some(last) = last.map(|last| last.get() as usize) {
            let mut newest = Vec::new();
            self.pages(list, |_, jobs| {
                newest.extend(jobs);
                Ok(newest.len() < last)
            })?;
            print(self, newest.into_iter().take(last).rev().collect())?;
        } else {
            self.pages(list, print)?;
        }
        if json {
            writeln!(self.out, "{}", if printed == 0 { "[]" } else { "\n]" })?;
        }
        Ok(0)
    }

    fn field(&mut self, name: &str, value: Option<impl Display>) -> io::Result<()> {
        value.map_or(Ok(()), |value| writeln!(self.out, "{name:11}{value}"))
    }

    pub fn show(&mut self, id: &JobId, json: bool) -> Result {
        let job = self.engine().show(id)?;
        if json {
            return self.json(&job).map(|()| 0);
        }
        self.field("id", Some(&job.id))?;
        self.field("state", Some(job.state))?;
        self.field("jobs", job.tally)?;
        self.field("waiting", job.waiting.as_ref().map(Text::new))?;
        self.field("result", job.report.as_ref().map(|report| Text::new(&report.message)))?;
        self.field("command", Some(job.work()))?;
        self.field("directory", job.spec.as_ref().and_then(|spec| spec.workdir.as_ref()))?;
        self.field("options", job.spec.as_ref().and_then(options))?;
        self.field("request", Some(job.request))?;
        self.field("priority", Some(job.priority).filter(|priority| *priority != 0))?;
        self.field("submitted", Some(local(job.submitted_at)))?;
        self.field("started", job.started_at.map(local))?;
        self.field("ended", job.ended_at.map(local))?;
        for earlier in &job.earlier {
            self.field(&format!("attempt {}", earlier.attempt), Some(Text::new(&earlier.report.message)))?;
        }
        if let Some(stats) = job.stats {
            self.field("wall time", job.run_time())?;
            self.field("CPU time", stats.usage.cpu_seconds.map(|seconds| format!("{seconds:.2}s")))?;
            self.field("memory", stats.memory_bytes.map(Size::from_bytes))?;
            self.field("processes", stats.pids)?;
            self.field("health", stats.healthy.map(|healthy| if healthy { "passing" } else { "failing" }))?;
            self.field("restarts", (stats.restarts > 0).then_some(stats.restarts))?;
        }
        if let Some(report) = job.report.as_ref().filter(|report| report.usage != Default::default()) {
            writeln!(self.out, "\n{}", jobcell_cli::show::stats(report).to_string().trim_end())?;
        }
        Ok(0)
    }

    pub fn status(&mut self, json: bool) -> Result {
        let status = self.client.get(&api::GetStatus {})?;
        if json {
            return self.json(&status).map(|()| 0);
        }
        self.field("agent", Some(format_args!("version {}, process {}", status.version, status.pid)))?;
        self.field("capacity", Some(status.capacity))?;
        self.field("in use", Some(status.used))?;
        self.field("jobs", Some(format_args!("{} running, {} queued", status.running, status.queued)))?;
        self.field("drained", status.draining.then_some("until `jobcell drain --off`"))?;
        status.notices.iter().try_for_each(|notice| self.field("notice", Some(Text::new(notice))))?;
        Ok(0)
    }
}

/// The fields of a spec that have no line of their own. Variables are left out, since they may be secrets.
fn options(spec: &jobcell::JobSpec) -> Option<Text> {
    let serde_json::Value::Object(fields) = serde_json::to_value(spec).ok()? else { return None };
    let shown = fields.iter().filter(|(name, _)| !["command", "workdir", "env", "member"].contains(&name.as_str()));
    let words = shown.map(|(name, value)| format!("{name}={}", value.as_str().map_or(value.to_string(), String::from)));
    Some(Text::new(words.collect::<Vec<_>>().join(" "))).filter(|words| !words.is_empty())
}
