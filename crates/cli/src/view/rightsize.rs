//! What the jobs of an array asked for, what they used, and what would have fitted.

use std::{fmt, time::Duration};

use jobcell::{Cpus, OomLimit, Outcome, Size, Span};
use jobcell_agent::{
    Client,
    api::{Code, GetStatus, Job, JobId, ListJobs, Resources, Selector, Show},
};
use serde::Serialize;

use crate::{Result, each_job};

const MIB: f64 = (1 << 20) as f64;
/// Memory is a fifth more than the greatest peak, and at least this much more.
const LEAST_MARGIN: f64 = 8.0 * MIB;
/// A job is held back if it was throttled for this part of its time, and for long enough to tell.
const THROTTLED: f64 = 0.2;
const LEAST_THROTTLED_SECONDS: f64 = 0.5;

/// One figure over all jobs that have it.
#[derive(Debug, Serialize)]
struct Spread {
    /// The most that one of them asked for.
    asked: Option<f64>,
    median: f64,
    p95: f64,
    most: f64,
    /// The job that used the most.
    most_by: JobId,
}

#[derive(Default)]
struct Figures {
    values: Vec<f64>,
    asked: f64,
    most: Option<(f64, JobId)>,
}

impl Figures {
    fn add(&mut self, job: &Job, asked: f64, used: Option<f64>) {
        let Some(used) = used else { return };
        self.values.push(used);
        self.asked = self.asked.max(asked);
        if self.most.as_ref().is_none_or(|(most, _)| used > *most) {
            self.most = Some((used, job.id.clone()));
        }
    }

    fn spread(mut self) -> Option<Spread> {
        let (most, most_by) = self.most?;
        self.values.sort_by(f64::total_cmp);
        let [median, p95] = [50, 95].map(|percent| self.values[(self.values.len() * percent).div_ceil(100) - 1]);
        Some(Spread { asked: Some(self.asked).filter(|asked| *asked > 0.0), median, p95, most, most_by })
    }
}

/// Jobs that were ended or slowed by a limit, so that they need more than they used.
#[derive(Default)]
struct Cramped {
    jobs: u64,
    /// The most that one of them had.
    had: f64,
}

impl Cramped {
    fn add(&mut self, had: Option<f64>) {
        *self = Self { jobs: self.jobs + 1, had: self.had.max(had.unwrap_or(0.0)) };
    }
}

#[derive(Default)]
struct Survey {
    memory: Figures,
    cpus: Figures,
    time: Figures,
    out_of_memory: Cramped,
    timed_out: Cramped,
    throttled: u64,
    /// Those that failed for any other reason.
    failed: u64,
    unfinished: u64,
}

impl Survey {
    fn add(&mut self, job: &Job, timeout: Option<Span>) {
        let Some(report) = &job.report else { return self.unfinished += job.count };
        let Some(wall) = report.usage.wall_seconds.filter(|_| report.outcome != Outcome::FailedToStart) else { return };
        let peak = report.usage.memory_peak_bytes.map(|bytes| bytes as f64);
        self.memory.add(job, job.request.memory_bytes as f64, peak);
        self.cpus.add(job, job.request.cpus, report.usage.cpu_seconds.filter(|_| wall > 0.0).map(|cpu| cpu / wall));
        self.time.add(job, timeout.map_or(0.0, |timeout| timeout.0.as_secs_f64()), Some(wall));
        let throttled = report.usage.cpu_throttled_seconds.unwrap_or(0.0);
        self.throttled += u64::from(throttled > (wall * THROTTLED).max(LEAST_THROTTLED_SECONDS));
        match report.outcome {
            _ if report.oom.limit == Some(OomLimit::Job) => self.out_of_memory.add(peak),
            Outcome::TimedOut => self.timed_out.add(Some(wall)),
            _ => self.failed += u64::from(!report.success()),
        }
    }
}

/// The options for the next submit.
#[derive(Debug, Serialize)]
struct Fit {
    memory: Option<Size>,
    request_cpus: Option<Cpus>,
    timeout: Option<Span>,
    /// The same as a command line has them.
    options: String,
}

/// How many of the jobs this agent has room for.
#[derive(Debug, Serialize)]
struct AtOnce {
    asked: u64,
    fit: u64,
}

#[derive(Debug, Serialize)]
pub struct Sizing {
    id: JobId,
    jobs: u64,
    /// Those that ran and have ended.
    measured: u64,
    memory_bytes: Option<Spread>,
    /// Each job's CPU time over its wall time.
    cpus: Option<Spread>,
    wall_seconds: Spread,
    fit: Fit,
    /// Whether the figures tell what every job needs. If not, the notes say why.
    certain: bool,
    at_once: AtOnce,
    notes: Vec<String>,
}

fn round_memory(bytes: f64) -> Size {
    Size::from_bytes(bytes.ceil() as u64).rounded_up()
}

/// Rounds up to ten seconds, a minute or ten minutes.
fn round_time(seconds: f64) -> Span {
    let seconds = (seconds.ceil() as u64).max(1);
    let step = [(3600, 600), (60, 60)].into_iter().find(|(above, _)| seconds > *above).map_or(10, |(_, step)| step);
    Duration::from_secs(seconds.next_multiple_of(step)).into()
}

fn room(capacity: Resources, each: Resources) -> u64 {
    let by_cpus = (capacity.cpus / each.cpus + 1e-6) as u64;
    let others = [capacity.memory_bytes.checked_div(each.memory_bytes), capacity.gpus.checked_div(each.gpus)];
    others.into_iter().flatten().fold(by_cpus.max(1), u64::min)
}

pub fn measure(client: &mut Client, id: &JobId) -> Result<Sizing> {
    let (whole, capacity) = (client.call(id, &Show {})?, client.get(&GetStatus {})?.capacity);
    let spec = whole.spec.unwrap_or_default();
    let mut survey = Survey::default();
    each_job(client, ListJobs { id: Selector::Id(id.clone()), fold: Some(1), ..Default::default() }, |job| {
        survey.add(&job, spec.timeout);
        Ok(())
    })?;
    let Survey { memory, cpus, time, out_of_memory, timed_out, throttled, failed, unfinished } = survey;
    let (measured, memory, cpus) = (time.values.len() as u64, memory.spread(), cpus.spread());
    let fix = if unfinished > 0 { "`jobcell wait` for it first" } else { "`jobcell show` says why" };
    let nothing = || Code::Conflict.because(format_args!("no job of {id} has run and ended: {fix}"));
    let time = time.spread().ok_or_else(nothing)?;

    let with_margin = |peak: f64| (peak * 1.2).max(peak + LEAST_MARGIN).max(out_of_memory.had * 2.0);
    let fit_memory = memory.as_ref().map(|memory| round_memory(with_margin(memory.most)));
    // A job's load says nothing of what it would take without its limit.
    let fit_cpus = cpus.as_ref().filter(|_| throttled == 0).and_then(|cpus| {
        let request = Cpus::from_millis((((cpus.p95 - 0.02) * 10.0).ceil() as u32).max(1) * 100)?;
        Some(spec.cpus.map_or(request, |limit| request.min(limit)))
    });
    let timeout = spec.timeout.map(|_| round_time(time.most.max(timed_out.had) * 2.0));
    let options = [
        fit_memory.map(|memory| format!("--memory {}", memory.exact())),
        fit_cpus.map(|cpus| format!("--request-cpus {cpus}")),
        timeout.map(|timeout| format!("--timeout {timeout}")),
    ];
    let options = options.into_iter().flatten().collect::<Vec<_>>().join(" ");

    let doubts = [
        (out_of_memory.jobs, "ran out of memory, so what they need is not known; twice what they had is a guess"),
        (timed_out.jobs, "timed out, so what they need is not known; twice what they had is a guess"),
        (throttled, "waited at their --cpus limit, and would be quicker with more CPUs or fewer threads"),
        (failed, "failed, and may have stopped before their peak"),
        (unfinished, "had not ended, and are left out"),
    ];
    let doubts = doubts.into_iter().filter(|(jobs, _)| *jobs > 0);
    let mut notes: Vec<_> = doubts.map(|(jobs, why)| format!("{jobs} of {} jobs {why}.", whole.count)).collect();
    let certain = notes.is_empty();
    if fit_memory.is_some_and(|memory| memory.bytes() > capacity.memory_bytes) {
        notes.push(format!("This agent has only {} of memory.", Size::from_bytes(capacity.memory_bytes)));
    }

    let asked = Resources {
        cpus: cpus.as_ref().and_then(|it| it.asked).unwrap_or(whole.request.cpus),
        memory_bytes: memory.as_ref().and_then(|it| it.asked).map_or(whole.request.memory_bytes, |bytes| bytes as u64),
        ..whole.request
    };
    let fitted = Resources {
        cpus: fit_cpus.map_or(asked.cpus, f64::from),
        memory_bytes: fit_memory.map_or(asked.memory_bytes, Size::bytes),
        ..asked
    };
    Ok(Sizing {
        id: id.clone(),
        jobs: whole.count,
        measured,
        memory_bytes: memory,
        cpus,
        wall_seconds: time,
        fit: Fit { memory: fit_memory, request_cpus: fit_cpus, timeout, options },
        certain,
        at_once: AtOnce { asked: room(capacity, asked), fit: room(capacity, fitted) },
        notes,
    })
}

impl fmt::Display for Sizing {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let bytes: fn(f64) -> String = |bytes| Size::from_bytes(bytes as u64).to_string();
        let time = |seconds: f64| match seconds {
            ..10.0 => format!("{seconds:.2}s"),
            _ => Span(Duration::from_secs(seconds.round() as u64)).to_string(),
        };
        writeln!(f, "{}: {} of {} jobs measured\n", self.id, self.measured, self.jobs)?;
        writeln!(f, "{:8}{:>11}{:>11}{:>11}{:>11}  BY", "", "ASKED", "MEDIAN", "95%", "MOST")?;
        for (name, spread, show) in [
            ("memory", self.memory_bytes.as_ref(), bytes),
            ("CPUs", self.cpus.as_ref(), |cpus| format!("{cpus:.2}")),
            ("time", Some(&self.wall_seconds), time),
        ] {
            let Some(Spread { asked, median, p95, most, most_by }) = spread else { continue };
            let ([median, p95, most], asked) = ([*median, *p95, *most].map(show), asked.map_or("-".into(), show));
            writeln!(f, "{name:8}{asked:>11}{median:>11}{p95:>11}{most:>11}  {most_by}")?;
        }
        writeln!(f)?;
        self.notes.iter().try_for_each(|note| writeln!(f, "{note}"))?;
        if !self.fit.options.is_empty() {
            writeln!(f, "{}: {}", if self.certain { "This would have fitted" } else { "Try" }, self.fit.options)?;
        }
        match self.at_once {
            AtOnce { asked, fit } if asked != fit && self.jobs > 1 => {
                writeln!(f, "This agent then has room for {fit} at once, in place of {asked}.")
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn rounding_goes_up_and_not_far(power in 0.0..45.0f64) {
            let bytes = power.exp2();
            prop_assert!((bytes..=bytes * 1.125 + 2.0 * MIB).contains(&(round_memory(bytes).bytes() as f64)));
            let seconds = (power / 2.0).exp2();
            prop_assert!((seconds..=seconds * 2.0 + 10.0).contains(&round_time(seconds).0.as_secs_f64()));
        }
    }
}
