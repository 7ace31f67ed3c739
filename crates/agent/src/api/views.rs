//! The requests behind `top`, `web` and `metrics`.

use std::collections::BTreeMap;

use hyper::Method;
use jobcell::{Outcome, Resize};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Job, JobId, JobPage, Operation, Selector, Status, Tally, requests::requests};

/// The upper bounds of [`Totals::by_run_time`], in seconds.
pub const RUN_TIME_BOUNDS: [f64; 8] = [0.1, 1.0, 10.0, 60.0, 600.0, 3600.0, 21_600.0, 86_400.0];

requests! {
    /// Counts the caller's jobs, and sums up those that have ended since the agent started.
    GetOverview: GET "/v1/overview" (()) -> Overview {}

    /// Lists the running jobs with what they use. The figures may be 20 ms old for each job that runs. Commands are cut
    /// to 1000 bytes.
    ListRunning: GET "/v1/running" (()) -> Vec<Live> {}

    /// Finds jobs, newest first. It answers within moments, so a page may be short or empty and still have a `next`.
    /// Commands are cut to 1000 bytes, and more than 10 alike jobs that have not run are one entry.
    Search: GET "/v1/search" (()) -> JobPage {
        /// Only among these.
        id: Selector,
        /// Only those at this stage.
        stage: Option<Stage>,
        /// Only those that ended so.
        outcome: Option<Outcome>,
        /// Only those that have each of these words in their name or command, whatever the case of ASCII letters.
        #[schemars(length(max = 200))]
        text: String,
        /// The most entries on the page; 1000 by default and at most.
        #[schemars(range(min = 1))]
        limit: Option<u32>,
        /// The `next` of the page before.
        page: Option<JobId>,
    }
}

/// A choice of jobs by how far they have come.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// Queued or held.
    Waiting,
    /// Started, and not ended.
    Running,
    /// Ended in any way.
    Ended,
    /// Ended by themselves with exit code 0.
    Succeeded,
    /// Ended in any other way.
    Failed,
}

/// The agent and the caller's jobs at one moment.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Overview {
    /// The agent.
    pub agent: Status,
    /// The jobs that have not been removed.
    pub tally: Tally,
    /// The attempts that have ended since the agent started.
    pub totals: Totals,
}

/// Sums over ended attempts.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Totals {
    /// How many have each outcome.
    pub outcomes: BTreeMap<String, u64>,
    /// How many succeeded.
    pub succeeded: u64,
    /// Their processes that the OOM killer killed.
    pub oom_kills: u64,
    /// Their CPU time.
    pub cpu_seconds: f64,
    /// Their wall time.
    pub wall_seconds: f64,
    /// How many ran for up to 0.1 s, 1 s, 10 s, 1 min, 10 min, 1 h, 6 h and a day, and for longer. Each counts once.
    pub by_run_time: [u64; RUN_TIME_BOUNDS.len() + 1],
}

/// A running job.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct Live {
    /// The job, with `stats` if its keeper answered in time.
    pub job: Job,
    /// Its limits.
    pub limits: Resize,
}
