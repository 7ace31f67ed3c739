//! Waiting for jobs, and summing up how they ended.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use jobcell::{Span, Text};
use jobcell_agent::api::{Filter, Job, ListJobs, Selector, Tally};
use jobcell_cli::say;

use crate::{LONG_POLL, Result, Session, list};

/// How often a progress bar is brought up to date.
const REFRESH: Duration = Duration::from_millis(250);
/// How often a wait looks whether anything still happens.
const PATIENCE: Duration = Duration::from_secs(3);
/// The failures that are told one by one.
const MOST_TOLD: usize = 10;
const GAVE_UP: u8 = 124;

fn sum(tallies: &[Tally]) -> Tally {
    let all = |part: fn(&Tally) -> u64| tallies.iter().map(part).sum();
    Tally {
        queued: all(|tally| tally.queued),
        held: all(|tally| tally.held),
        running: all(|tally| tally.running),
        succeeded: all(|tally| tally.succeeded),
        failed: all(|tally| tally.failed),
    }
}

fn draw(bar: &ProgressBar, tally: Tally) {
    let template = if tally.total() > 1 {
        "{bar:30} {pos}/{len} {elapsed}, {eta} left: {wide_msg}"
    } else {
        "{spinner} {elapsed}: {wide_msg}"
    };
    bar.set_style(ProgressStyle::with_template(template).expect("a valid template"));
    bar.set_length(tally.total());
    bar.set_position(tally.total() - tally.unfinished());
    bar.set_message(tally.to_string());
    bar.tick();
}

impl Session {
    /// How the jobs of each id stand once all have ended, or at the timeout.
    fn watch(&mut self, ids: &[Selector], timeout: Option<Span>, bar: &ProgressBar) -> Result<Vec<Tally>> {
        let began = Instant::now();
        let left = || timeout.map_or(Duration::MAX, |timeout| timeout.0.saturating_sub(began.elapsed()));
        let step = |told| match (bar.is_hidden(), told) {
            (true, true) => LONG_POLL,
            (true, false) => PATIENCE,
            (false, _) => REFRESH,
        };
        let ask = |session: &mut Self, id, wait: Duration| session.engine().wait(id, wait.min(left()));
        // A wrong id among several is found before any wait.
        let first_wait = if ids.len() == 1 { step(false) } else { Duration::ZERO };
        let mut tallies = ids.iter().map(|id| ask(self, id, first_wait)).collect::<Result<Vec<_>, _>>()?;
        let mut told = false;
        for (at, id) in ids.iter().enumerate() {
            let mut removed_failures = 0;
            while tallies[at].unfinished() > 0 {
                if !bar.is_hidden() {
                    draw(bar, sum(&tallies));
                }
                let (before, now) = (tallies[at], ask(self, id, step(told))?);
                tallies[at] = now;
                let removed = before.total().saturating_sub(now.total());
                removed_failures += before.failed.saturating_sub(now.failed).min(removed);
                if left().is_zero() {
                    break;
                }
                if !told
                    && now == before
                    && now.running == 0
                    && let Some(why) = self.standstill(id)?
                {
                    bar.suspend(|| say(why));
                    told = true;
                }
            }
            tallies[at].failed += removed_failures;
        }
        Ok(tallies)
    }

    /// Why these jobs do not start, unless they may be waiting for others that run.
    fn standstill(&mut self, id: &Selector) -> Result<Option<String>> {
        let Some(job) = self.first(id, Filter::Unfinished, 1)?.pop() else { return Ok(None) };
        let stands = self.engine().is_stalled(&job)?;
        Ok(job.waiting.filter(|_| stands).map(|why| format!("{} has not started: {why}", job.id)))
    }

    fn first(&mut self, id: &Selector, only: Filter, count: usize) -> Result<Vec<Job>> {
        let list = ListJobs { id: id.clone(), only, fold: Some(1), limit: Some(count as u32), ..Default::default() };
        Ok(self.engine().list(&list)?.jobs)
    }

    pub fn wait(&mut self, ids: &[Selector], timeout: Option<Span>, json: bool) -> Result {
        let bar = ProgressBar::no_length();
        let tallies = self.watch(ids, timeout, &bar);
        bar.finish_and_clear();
        let tallies = tallies?;
        let tally = sum(&tallies);
        let one = if tally.total() == 1 { self.first(&ids[0], Filter::All, 1)?.pop() } else { None };
        match &one {
            Some(job) if json => self.json(job)?,
            None if json => self.json(&tally)?,
            _ => {}
        }
        if tally.unfinished() > 0 {
            let idle = ids.iter().zip(&tallies).find(|(_, tally)| tally.unfinished() > 0 && tally.running == 0);
            let why = idle.map(|(id, _)| self.standstill(id)).transpose()?.flatten();
            let why = why.map(|why| format!("; {why}")).unwrap_or_default();
            say(format_args!("gave up waiting, and the jobs go on: {tally}{why}"));
            return Ok(GAVE_UP);
        }
        if let Some(report) = one.and_then(|job| job.report) {
            if report.is_remarkable() {
                say(&report.message);
            }
            return Ok(report.exit_status);
        }
        if tally.failed == 0 {
            return Ok(0);
        }
        let failing: Vec<_> = ids.iter().zip(tallies).filter(|(_, tally)| tally.failed > 0).map(|(id, _)| id).collect();
        let mut failures = Vec::new();
        for id in failing.iter().take(MOST_TOLD) {
            failures.extend(self.first(id, Filter::Failed, MOST_TOLD)?);
        }
        for job in failures.iter().take(MOST_TOLD) {
            let message = Text::new(job.report.as_ref().map_or("", |report| &report.message));
            say(format_args!("{} ({}): {message}", job.id, list::cut(&list::command_line(&job.command), 60)));
        }
        let which = match failing[..] {
            [Selector::All] => "--all".into(),
            _ => failing.iter().map(ToString::to_string).collect::<Vec<_>>().join(" "),
        };
        let more = if failures.len() >= MOST_TOLD { "`jobcell ps --failed` lists them, and " } else { "" };
        let next = match self.nomad {
            None => format!("{more}`jobcell retry {which}` runs them again"),
            Some(_) => "`jobcell ps --failed` lists them".into(),
        };
        say(format_args!("{} of {} failed; {next}", tally.failed, list::jobs(tally.total())));
        Ok(1)
    }
}
