//! From the reports of all attempts to that of the whole job.

use super::{Member, MemberReport, Reason, Role};
use crate::{
    Cleanup, CleanupState, JobSpec, Oom, OomLimit, Outcome, Report, Signal, Size, Usage, recording::Recording,
    usage::PeakEvidence, verdict::Evidence,
};

/// What the attempts that have ended add up to.
#[derive(Debug)]
pub struct Ledger<'a> {
    spec: &'a JobSpec,
    members: &'a [Member],
    /// Of each member's last attempt.
    reports: Vec<Option<Report>>,
    oom: Oom,
    /// The sums, and the greatest peak.
    usage: Usage,
    cleanup: Cleanup,
    memory_limit: Option<Size>,
}

impl<'a> Ledger<'a> {
    /// `members` are those of [`JobSpec::members`].
    pub fn new(spec: &'a JobSpec, members: &'a [Member]) -> Self {
        let (oom, usage, cleanup, memory_limit) = Default::default();
        Self { spec, members, reports: vec![None; members.len()], oom, usage, cleanup, memory_limit }
    }

    /// Takes an attempt's report. `overflowed` is the memory limit of the whole job, if that has ever run out.
    pub fn enter(&mut self, index: usize, mut report: Report, overflowed: Option<Size>) {
        let mut limit = report.oom.limit;
        if overflowed.is_some() && matches!(limit, Some(OomLimit::Ancestor | OomLimit::Unknown)) {
            (limit, self.memory_limit) = (Some(OomLimit::Job), overflowed);
            let whose = if self.spec.member.is_empty() { "this job's" } else { "the group's" };
            if report.outcome == Outcome::OutOfMemory {
                let size = overflowed.unwrap_or_default();
                report.reword(format_args!("out of memory: the kernel killed a process at {whose} {size} limit"));
            }
        }
        self.oom = Oom { kills: self.oom.kills + report.oom.kills, limit: limit.or(self.oom.limit) };
        let (total, part) = (&mut self.usage, report.usage);
        let add =
            |total: &mut Option<u64>, part: Option<u64>| *total = part.map(|it| it + total.unwrap_or(0)).or(*total);
        add(&mut total.io_read_bytes, part.io_read_bytes);
        add(&mut total.io_write_bytes, part.io_write_bytes);
        add(&mut total.refused_forks, part.refused_forks);
        total.cpu_seconds = part.cpu_seconds.map(|it| it + total.cpu_seconds.unwrap_or(0.0)).or(total.cpu_seconds);
        total.memory_peak_bytes = total.memory_peak_bytes.max(part.memory_peak_bytes);
        self.cleanup.stragglers += report.cleanup.stragglers;
        if report.cleanup.state == CleanupState::Stuck {
            self.cleanup.state = CleanupState::Stuck;
            self.cleanup.left.append(&mut report.cleanup.left);
        }
        self.reports[index] = Some(report);
    }

    /// The processes that the OOM killer has killed in attempts that have ended.
    pub fn oom_kills(&self) -> u64 {
        self.oom.kills
    }

    /// What the attempts tell of the whole job's peak.
    pub fn evidence(&self) -> PeakEvidence {
        let io = self.usage.io_read_bytes.zip(self.usage.io_write_bytes).map(|(read, written)| read + written);
        let largest_process = self.usage.memory_peak_bytes;
        PeakEvidence { io, largest_process, exhausted: self.memory_limit.is_some(), ..PeakEvidence::default() }
    }

    /// How the job has ended, without what it used and left.
    pub fn verdict(&self, reason: Option<Reason>) -> Report {
        let is_group = !self.spec.member.is_empty();
        let decisive = match reason {
            Some(Reason::Failure(index)) => Some(index),
            _ => (!is_group).then_some(0),
        };
        let mut report = decisive.and_then(|index| self.reports[index].clone()).unwrap_or_else(|| {
            let mut report = Report::unmeasured(Outcome::Exited, 0, "all main members have succeeded");
            report.exit_code = reason.is_none().then_some(0);
            report
        });
        match reason {
            Some(Reason::Ended(cause)) => {
                let evidence = Evidence {
                    spec: self.spec,
                    memory_limit: self.memory_limit,
                    failure: None,
                    ending: None,
                    cause: Some(cause),
                    oom: self.oom,
                    is_oom_known: true,
                    usage: Usage::default(),
                    stragglers: self.cleanup.stragglers,
                    left: None,
                    recording: None,
                };
                ((report.outcome, report.exit_status), report.message) = (evidence.verdict(), evidence.to_string());
            }
            Some(Reason::Failure(index)) if is_group => {
                report.message = format!("member {}: {}", self.members[index].name, report.message);
            }
            _ => {}
        }
        report
    }

    /// The job's report. `usage` is from the cgroups around all attempts, and `left` is what remains of those.
    pub fn close(mut self, reason: Option<Reason>, mut usage: Usage, left: Vec<String>) -> Report {
        let recording = self.take_recording(reason);
        let mut report = Report { recording, ..self.verdict(reason) };
        usage.cpu_seconds = usage.cpu_seconds.or(self.usage.cpu_seconds);
        usage.memory_peak_bytes = usage.memory_peak_bytes.max(self.usage.memory_peak_bytes);
        usage.refused_forks = usage.refused_forks.max(self.usage.refused_forks);
        (usage.io_read_bytes, usage.io_write_bytes) = (self.usage.io_read_bytes, self.usage.io_write_bytes);
        if self.usage != Usage::default() {
            report.usage = usage;
        }
        report.restarts = self.reports.iter().flatten().fold(0, |sum, report| report.restarts.saturating_add(sum));
        match report.restarts {
            0 => {}
            1 => report.message += "; there was 1 restart",
            restarts => report.message += &format!("; there were {restarts} restarts"),
        }
        if let Some(bytes @ 1..) = usage.output_lost_bytes {
            report.message += &format!("; {} of output is not in the logs", Size::from_bytes(bytes));
        }
        self.cleanup.left.extend(left);
        if let Some(first) = self.cleanup.left.first() {
            self.cleanup.state = CleanupState::Stuck;
            if report.cleanup.state != CleanupState::Stuck || matches!(reason, Some(Reason::Ended(_))) {
                report.message += &format!("; clean-up is stuck on {first}, and goes on in the background");
            }
        }
        report.members = (0..self.spec.member.len()).map(|index| self.of_member(index, reason)).collect();
        (report.oom, report.cleanup) = (self.oom, self.cleanup);
        report
    }

    /// Leaves the members without their recordings, and returns that of the one that failed, or of the first main one.
    fn take_recording(&mut self, reason: Option<Reason>) -> Option<Box<Recording>> {
        let mut all: Vec<_> = self.reports.iter_mut().map(|report| report.as_mut()?.recording.take()).collect();
        let index = match reason {
            Some(Reason::Failure(index)) => index,
            _ => self.members.iter().position(|member| member.role == Role::Main)?,
        };
        let mut recording = all.swap_remove(index)?;
        recording.member = (!self.spec.member.is_empty()).then(|| self.members[index].name.to_string());
        recording.limits.memory_bytes = self.memory_limit.map(Size::bytes).or(recording.limits.memory_bytes);
        Some(recording)
    }

    /// A member that the group has stopped, or never started, is `canceled`, and its message says why.
    fn of_member(&self, index: usize, reason: Option<Reason>) -> MemberReport {
        let Member { name, role, .. } = &self.members[index];
        let why = match reason {
            Some(Reason::Failure(other)) if self.members[other].role != Role::Finalizer => {
                format!("member {} has failed", self.members[other].name)
            }
            Some(Reason::Ended(_)) => "the group was ended".into(),
            _ => "the main members have ended".into(),
        };
        let report = match self.reports[index].clone() {
            Some(mut report) if report.outcome == Outcome::Canceled && reason != Some(Reason::Failure(index)) => {
                let how = if *role == Role::Finalizer { "killed" } else { "stopped" };
                report.reword(format_args!("{how}, since {why}"));
                report
            }
            Some(report) => report,
            None => {
                Report::unmeasured(Outcome::Canceled, Signal::TERM.exit_status(), format!("not started, since {why}"))
            }
        };
        MemberReport { name: name.clone(), report }
    }
}
