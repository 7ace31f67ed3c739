//! Jobs and events, as callers see them.

use std::fmt;

use jiff::Timestamp;
use jobcell::{Cpus, JobSpec, Report, Size, Stats, Text};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::JobId;

/// Where a job is in its life.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// It starts when its turn comes.
    Queued,
    /// It does not start until it is released.
    Held,
    /// Its inputs or its image are on their way. Only a job that is asked for by its id tells this from running.
    Preparing,
    /// It has started.
    Running,
    /// It is frozen, and keeps its resources.
    Suspended,
    /// It was told to end.
    Stopping,
    /// It has its report.
    Ended,
}

impl State {
    /// Whether a job in this state has started and not yet ended.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Preparing | Self::Running | Self::Suspended | Self::Stopping)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// CPUs and memory.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Resources {
    /// CPUs.
    pub cpus: f64,
    /// Memory in bytes.
    pub memory_bytes: u64,
    /// GPUs.
    #[serde(default)]
    pub gpus: u64,
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let plural = if self.cpus == f64::from(Cpus::ONE) { "" } else { "s" };
        write!(f, "{} CPU{plural}", self.cpus)?;
        if self.memory_bytes > 0 {
            write!(f, " and {}", Size::from_bytes(self.memory_bytes))?;
        }
        if self.gpus > 0 {
            write!(f, " and {} GPU{}", self.gpus, if self.gpus == 1 { "" } else { "s" })?;
        }
        Ok(())
    }
}

/// A job, or several jobs of one array.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Job {
    /// Names it in other requests.
    pub id: JobId,
    /// How many jobs this stands for.
    pub count: u64,
    /// Where it is. Jobs in different states are `running` if any is, and else `queued` or `held`, until all have ended.
    pub state: State,
    /// Who submitted it.
    pub uid: u32,
    /// The program and its arguments.
    pub command: Vec<Text>,
    /// The names of its members, if it is a group, which has no command.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<jobcell::MemberName>,
    /// Its place among its user's jobs: higher goes first.
    pub priority: i32,
    /// What is set aside for each job while it runs.
    pub request: Resources,
    /// 1, and one more for each retry.
    pub attempt: u32,
    /// When it was submitted.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub submitted_at: Timestamp,
    /// When it was started.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub started_at: Option<Timestamp>,
    /// When the agent learned of its end.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub ended_at: Option<Timestamp>,
    /// Why it has not started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<String>,
    /// How it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report: Option<Report>,
    /// Its limits as they are now, without the inherited environment. Not in lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spec: Option<JobSpec>,
    /// What it uses now. Not in lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stats: Option<Stats>,
    /// How its earlier attempts ended. Not in lists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub earlier: Vec<Attempt>,
    /// The states of several jobs. Not in lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tally: Option<Tally>,
}

impl Job {
    /// Adds what its keeper says. Only the keeper knows that a job prepares, or is being stopped at its timeout.
    pub(crate) fn set_stats(&mut self, stats: Option<Stats>) {
        self.stats = stats;
        if stats.is_some_and(|stats| stats.stopping) {
            self.state = State::Stopping;
        } else if self.state == State::Running && stats.is_some_and(|stats| stats.preparing) {
            self.state = State::Preparing;
        }
    }
}

/// An attempt that failed and was retried.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
    /// Its number, from 1.
    pub attempt: u32,
    /// How it ended.
    pub report: Report,
}

/// How many jobs are where.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Tally {
    /// Waiting for their turn.
    pub queued: u64,
    /// Waiting to be released.
    pub held: u64,
    /// Running, suspended or stopping.
    pub running: u64,
    /// Ended by themselves with exit code 0.
    pub succeeded: u64,
    /// Ended in any other way.
    pub failed: u64,
}

impl Tally {
    /// Those that have not ended.
    pub fn unfinished(&self) -> u64 {
        self.queued + self.held + self.running
    }

    /// All of them.
    pub fn total(&self) -> u64 {
        self.unfinished() + self.succeeded + self.failed
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { queued, held, running, succeeded, failed } = *self;
        let parts =
            [(succeeded, "succeeded"), (failed, "failed"), (running, "running"), (queued, "queued"), (held, "held")];
        let parts = parts.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{count} {what}"));
        f.write_str(&parts.collect::<Vec<_>>().join(", "))
    }
}

/// A change to a job, or the same change to consecutive jobs of an array.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Event {
    /// Its place in the order of all events. It is never used again.
    pub seq: u64,
    /// When it was stored.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub time: Timestamp,
    /// The jobs that changed.
    pub id: JobId,
    /// How many they are.
    pub count: u64,
    /// What happened.
    pub kind: EventKind,
    /// Their state afterwards.
    pub state: State,
    /// How they ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report: Option<Report>,
}

/// What happened to a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[expect(missing_docs, reason = "the names say it")]
pub enum EventKind {
    Submitted,
    Held,
    Released,
    Started,
    /// It could not be handed to a keeper, and has not run.
    Requeued,
    Suspended,
    Resumed,
    Resized,
    Stopping,
    Ended,
    Retried,
    Removed,
}

impl fmt::Display for EventKind {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}
