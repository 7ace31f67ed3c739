//! How a job ended, and what it used.

use serde::{Deserialize, Serialize};

use crate::{MemberReport, Signal, Text, recording::Recording};

/// How a job ended.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Report {
    /// Why it ended.
    pub outcome: Outcome,
    /// The main process's own exit code, whatever the outcome.
    pub exit_code: Option<u8>,
    /// The signal that ended the main process, whatever the outcome.
    pub signal: Option<Signal>,
    /// What `jobcell run` and `jobcell wait` exit with.
    pub exit_status: u8,
    /// One sentence for a person.
    pub message: String,
    /// What the kernel's OOM killer did.
    pub oom: Oom,
    /// What the job used.
    pub usage: Usage,
    /// What became of its processes and cgroups.
    pub cleanup: Cleanup,
    /// Where its scratch is, if that has been kept because an output could not be brought back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scratch_kept: Option<Text>,
    /// How often it was started again; in a group, all members together. The ending is that of the last attempt.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub restarts: u32,
    /// How each member of a group ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub members: Vec<MemberReport>,
    /// What it used over time, if it ran for a second or met with trouble. The queue keeps this apart, for `explain`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recording: Option<Box<Recording>>,
}

fn is_zero(count: &u32) -> bool {
    *count == 0
}

impl Report {
    /// The report of a job of which nothing was measured: one that never ran, or whose evidence is gone.
    pub fn unmeasured(outcome: Outcome, exit_status: u8, message: impl Into<String>) -> Self {
        let (oom, usage, cleanup, scratch_kept) = Default::default();
        Self {
            outcome,
            exit_code: None,
            signal: None,
            exit_status,
            message: message.into(),
            oom,
            usage,
            cleanup,
            scratch_kept,
            restarts: 0,
            members: Vec::new(),
            recording: None,
        }
    }

    /// Replaces the part of the message that tells the ending, and keeps the remarks after it.
    pub fn reword(&mut self, ending: impl std::fmt::Display) {
        let end = self.message.find("; ").unwrap_or(self.message.len());
        self.message.replace_range(..end, &ending.to_string());
    }

    /// Whether the job ended by itself with exit code 0, and its outputs have come back.
    pub fn success(&self) -> bool {
        self.outcome == Outcome::Exited && self.exit_code == Some(0) && self.exit_status == 0
    }

    /// Whether the message tells something that the exit status does not.
    pub fn is_remarkable(&self) -> bool {
        let quiet = matches!(
            (self.outcome, self.signal),
            (Outcome::Exited, _) | (Outcome::Signaled, Some(Signal::INT | Signal::PIPE))
        );
        !quiet
            || self.oom.kills > 0
            || self.scratch_kept.is_some()
            || self.restarts > 0
            || (!self.members.is_empty() && !self.success())
            || self.cleanup != Cleanup::default()
            || self.usage.output_lost_bytes > Some(0)
            || (self.usage.refused_forks > Some(0) && !self.success())
    }
}

/// Why a job ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// It ended by itself.
    Exited,
    /// A signal ended it that was neither ours nor the OOM killer's.
    Signaled,
    /// The kernel killed one of its processes, whatever the main one then did.
    OutOfMemory,
    /// We ended it at its limit of wall time.
    TimedOut,
    /// We ended it at its limit of CPU time.
    CpuTimeExceeded,
    /// It took more than its limit of disk space, and we ended it unless it had just ended.
    DiskExceeded,
    /// We ended it because it failed its health checks.
    Unhealthy,
    /// Someone asked us to end it.
    Canceled,
    /// The command never ran.
    FailedToStart,
    /// The evidence is gone.
    Lost,
}

impl std::fmt::Display for Outcome {
    /// The name that the outcome has in JSON.
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// What the kernel's OOM killer did to a job.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Oom {
    /// Processes that it killed.
    pub kills: u64,
    /// Whose limit caused it; absent without a kill.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<OomLimit>,
}

/// Whose limit caused an OOM kill.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum OomLimit {
    /// The job's own.
    Job,
    /// That of a cgroup around the job, which others may share.
    Ancestor,
    /// None: the machine ran out.
    Host,
    /// The counters do not tell.
    Unknown,
}

/// What all processes of a job used together. What was not measured is absent, never 0.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
#[non_exhaustive]
pub struct Usage {
    /// From the launch to the end of the main process.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wall_seconds: Option<f64>,
    /// CPU time, in user and kernel mode.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_seconds: Option<f64>,
    /// Time spent held back by `cpus`, summed over CPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_throttled_seconds: Option<f64>,
    /// The most memory that the job needed, without cache that the kernel could have dropped.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_peak_bytes: Option<u64>,
    /// The most memory that was charged to the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_peak_with_cache_bytes: Option<u64>,
    /// Bytes read from disks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub io_read_bytes: Option<u64>,
    /// Bytes written to files on disks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub io_write_bytes: Option<u64>,
    /// The most space that was found in its scratch, if it has a disk limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk_peak_bytes: Option<u64>,
    /// Forks and new threads that a pids limit refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused_forks: Option<u64>,
    /// Output that is not in the job's logs, because of a size cap or a full disk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_lost_bytes: Option<u64>,
}

/// What became of a job's processes and cgroups.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Cleanup {
    /// Whether all is gone.
    pub state: CleanupState,
    /// Processes that outlived the main one and had to be stopped.
    pub stragglers: u32,
    /// What the kernel would not release, the first few by name. It is tried again until it goes.
    pub left: Vec<String>,
}

/// Whether all of a job is gone.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum CleanupState {
    /// Nothing is left.
    #[default]
    Complete,
    /// Something outlived the deadline.
    Stuck,
}

/// A running job at one moment. What was not measured is absent.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Stats {
    /// What it has used so far.
    pub usage: Usage,
    /// The memory that it needs now, without cache that the kernel could drop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_bytes: Option<u64>,
    /// Its processes and threads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pids: Option<u64>,
    /// Its processes that the OOM killer has killed.
    pub oom_kills: u64,
    /// Whether its command has yet to start, since its inputs or its image are on their way.
    pub preparing: bool,
    /// Whether it is suspended.
    pub suspended: bool,
    /// Whether it is being stopped.
    pub stopping: bool,
    /// Whether it has passed its last health check; in a group, whether all that run have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub healthy: Option<bool>,
    /// How often it has been started again.
    #[serde(skip_serializing_if = "is_zero")]
    pub restarts: u32,
}
