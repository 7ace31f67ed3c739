//! A task's state, as `mesos-execute` printed it.

use std::fmt;

use jobcell_core::{Outcome, Report, Text};

use crate::Tasks;

const EXECUTOR: &str = "SOURCE_EXECUTOR";
const AGENT: &str = "SOURCE_AGENT";

/// A `TaskStatus`. It displays as several lines.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Update<'a> {
    /// The task's id.
    pub task: &'a str,
    /// Such as `TASK_FINISHED`.
    pub state: &'static str,
    /// For a person.
    pub message: Option<String>,
    /// Who in Mesos would have sent it.
    pub source: &'static str,
    /// Such as `REASON_CONTAINER_LIMITATION_MEMORY`.
    pub reason: Option<&'static str>,
    /// What its health check says.
    pub healthy: Option<bool>,
}

impl Tasks {
    fn all(&self, state: &'static str) -> impl Iterator<Item = Update<'_>> {
        self.ids.iter().map(move |task| Update {
            task,
            state,
            message: None,
            source: EXECUTOR,
            reason: None,
            healthy: None,
        })
    }

    /// While inputs and images are on their way.
    pub fn starting(&self) -> impl Iterator<Item = Update<'_>> {
        self.all("TASK_STARTING")
    }

    /// Once the commands have been started.
    pub fn running(&self) -> impl Iterator<Item = Update<'_>> {
        self.all("TASK_RUNNING")
    }

    /// When the result of the health checks has changed. A failure in a group does not tell whose it is.
    pub fn checked(&self, healthy: bool) -> impl Iterator<Item = Update<'_>> {
        let jobs = || self.spec.jobs().skip(usize::from(!self.spec.member.is_empty()));
        let is_told = healthy || jobs().filter(|job| job.health.is_some()).count() == 1;
        let reason = Some("REASON_TASK_HEALTH_CHECK_STATUS_UPDATED");
        let checked = self.running().zip(jobs()).filter(move |(_, job)| job.health.is_some() && is_told);
        checked.map(move |(update, _)| Update { reason, healthy: Some(healthy), ..update })
    }

    /// The last one of each task.
    pub fn ended<'a>(&'a self, whole: &'a Report) -> impl Iterator<Item = Update<'a>> {
        self.ids.iter().enumerate().map(move |(index, task)| {
            let own = whole.members.get(index).map(|member| &member.report);
            let own = own.filter(|own| own.outcome != Outcome::Canceled || whole.outcome != Outcome::DiskExceeded);
            last(task, own.unwrap_or(whole))
        })
    }
}

fn last<'a>(task: &'a str, report: &Report) -> Update<'a> {
    let has_run = report.exit_code.is_some() || report.signal.is_some();
    let (state, source, reason) = match report.outcome {
        _ if report.success() => ("TASK_FINISHED", EXECUTOR, None),
        Outcome::OutOfMemory => ("TASK_FAILED", AGENT, Some("REASON_CONTAINER_LIMITATION_MEMORY")),
        Outcome::DiskExceeded => ("TASK_FAILED", AGENT, Some("REASON_CONTAINER_LIMITATION_DISK")),
        Outcome::TimedOut => ("TASK_FAILED", EXECUTOR, Some("REASON_MAX_COMPLETION_TIME_REACHED")),
        Outcome::Canceled if !has_run => ("TASK_KILLED", AGENT, Some("REASON_TASK_KILLED_DURING_LAUNCH")),
        Outcome::Canceled | Outcome::Unhealthy => ("TASK_KILLED", EXECUTOR, None),
        Outcome::FailedToStart => ("TASK_FAILED", AGENT, Some("REASON_CONTAINER_LAUNCH_FAILED")),
        Outcome::Lost => ("TASK_FAILED", AGENT, Some("REASON_EXECUTOR_TERMINATED")),
        _ => ("TASK_FAILED", EXECUTOR, None),
    };
    let message = match (report.outcome, report.exit_code) {
        (Outcome::Exited, Some(code)) => format!("Command exited with status {code}"),
        _ => report.message.clone(),
    };
    let healthy = (report.outcome == Outcome::Unhealthy).then_some(false);
    Update { task, state, message: Some(message), source, reason, healthy }
}

impl fmt::Display for Update<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "Received status update {} for task '{}'", self.state, Text::new(self.task))?;
        self.message.iter().try_for_each(|message| writeln!(f, "  message: '{}'", Text::new(message)))?;
        writeln!(f, "  source: {}", self.source)?;
        self.reason.iter().try_for_each(|reason| writeln!(f, "  reason: {reason}"))?;
        self.healthy.iter().try_for_each(|healthy| writeln!(f, "  healthy?: {}", u8::from(*healthy)))
    }
}
