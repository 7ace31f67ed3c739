//! The agent's figures in the text format of Prometheus. No label holds a user's text.

use std::fmt::Display;

use jobcell_agent::{
    Client,
    api::{
        Problem, Resources,
        views::{GetOverview, ListRunning, Overview, RUN_TIME_BOUNDS},
    },
};

/// Each is there from the start, so that `increase()` sees the first job that has it.
const OUTCOMES: [&str; 10] = [
    "exited",
    "signaled",
    "out_of_memory",
    "timed_out",
    "cpu_time_exceeded",
    "disk_exceeded",
    "unhealthy",
    "canceled",
    "failed_to_start",
    "lost",
];

#[derive(Default)]
struct Page(String);

impl Page {
    /// A metric. Each sample comes with what follows the name: a suffix, labels or nothing.
    fn family(&mut self, kind: &str, name: &str, help: &str, samples: impl IntoIterator<Item = (String, f64)>) {
        self.0 += &format!("# HELP jobcell_{name} {help}\n# TYPE jobcell_{name} {kind}\n");
        self.0.extend(samples.into_iter().map(|(tail, value)| format!("jobcell_{name}{tail} {value}\n")));
    }

    fn one(&mut self, kind: &str, name: &str, help: &str, value: f64) {
        self.family(kind, name, help, [(String::new(), value)]);
    }

    fn resources(&mut self, name: &str, help: &str, Resources { cpus, memory_bytes, gpus }: Resources) {
        self.one("gauge", &format!("{name}_cpus"), &format!("CPUs {help}."), cpus);
        self.one("gauge", &format!("{name}_memory_bytes"), &format!("Memory {help}."), memory_bytes as f64);
        self.one("gauge", &format!("{name}_gpus"), &format!("GPUs {help}."), gpus as f64);
    }
}

fn labelled(label: &str, value: impl Display, count: u64) -> (String, f64) {
    (format!("{{{label}=\"{value}\"}}"), count as f64)
}

pub fn gather(client: &mut Client) -> Result<String, Problem> {
    let (Overview { agent, tally, totals }, running) = (client.get(&GetOverview {})?, client.get(&ListRunning {})?);
    let mut page = Page::default();
    page.family("gauge", "build_info", "The agent's version.", [labelled("version", &agent.version, 1)]);
    page.one("gauge", "draining", "1 while the agent is told to start no jobs.", agent.draining.into());
    page.one("gauge", "notices", "Notices that jobcell status shows.", agent.notices.len() as f64);
    page.resources("capacity", "for all jobs together", agent.capacity);
    page.resources("reserved", "set aside for running jobs", agent.used);
    let used: u64 = running.iter().filter_map(|live| live.job.stats?.memory_bytes).sum();
    page.one("gauge", "used_memory_bytes", "Memory that running jobs need now, without cache.", used as f64);

    let states = [
        ("queued", tally.queued),
        ("held", tally.held),
        ("running", tally.running),
        ("succeeded", tally.succeeded),
        ("failed", tally.failed),
    ];
    let states = states.map(|(state, count)| labelled("state", state, count));
    page.family("gauge", "jobs", "Jobs that have not been removed, by state.", states);

    let mut outcomes = totals.outcomes;
    OUTCOMES.iter().for_each(|outcome| *outcomes.entry(outcome.to_string()).or_default() += 0);
    let failed = outcomes.values().sum::<u64>() - totals.succeeded;
    let outcomes = outcomes.into_iter().map(|(outcome, count)| labelled("outcome", outcome, count));
    page.family("counter", "jobs_ended_total", "Attempts that have ended, by outcome.", outcomes);
    page.one("counter", "jobs_failed_total", "Attempts that ended other than with exit code 0.", failed as f64);
    page.one("counter", "oom_kills_total", "Processes of ended jobs that were OOM-killed.", totals.oom_kills as f64);
    page.one("counter", "cpu_seconds_total", "CPU time of ended jobs.", totals.cpu_seconds);

    let bounds = RUN_TIME_BOUNDS.iter().map(f64::to_string).chain(["+Inf".into()]);
    let (mut samples, mut below) = (Vec::new(), 0);
    for (bound, count) in bounds.zip(totals.by_run_time) {
        below += count;
        samples.push((format!("_bucket{{le=\"{bound}\"}}"), below as f64));
    }
    samples.extend([("_sum".into(), totals.wall_seconds), ("_count".into(), below as f64)]);
    page.family("histogram", "job_duration_seconds", "Wall time of ended jobs.", samples);
    Ok(page.0)
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_outcome_is_listed_here_and_on_the_page() {
        let schema = schemars::schema_for!(jobcell::Outcome).to_value();
        let names: Vec<_> =
            schema["oneOf"].as_array().unwrap().iter().map(|it| it["const"].as_str().unwrap()).collect();
        assert_eq!(names, super::OUTCOMES);
        let page = include_str!("web/page/list.js").split("const FAILURES = [").nth(1).unwrap();
        assert_eq!(names, page.split(']').next().unwrap().split('"').skip(1).step_by(2).collect::<Vec<_>>());
    }
}
