//! From the evidence to the report. It allocates nothing, so that a keeper can use it.

use std::fmt;

use serde::{Serialize, Serializer};

use crate::{
    CleanupState, JobSpec, OnOom, Oom, OomLimit, Outcome, Signal, Size, Usage, lifecycle::Cause, recording::Borrowed,
};

/// The exit status when we ended the job at one of its limits.
pub const ENDED_AT_LIMIT: u8 = 124;
/// The exit status when the fault is neither the job's nor its command's.
pub const OWN_FAILURE: u8 = 125;

/// How the main process ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// With this exit code.
    Code(u8),
    /// By this signal.
    Signal(Signal),
}

/// Why the command never ran.
#[derive(Clone, Copy)]
pub struct StartFailure<'a> {
    /// 127 if it was not found, 126 if it was not executable, otherwise [`OWN_FAILURE`].
    pub exit_status: u8,
    /// The cause and the fix.
    pub message: &'a dyn fmt::Display,
}

/// All that is known of a job that has ended. It serializes as a [`Report`](crate::Report).
#[derive(Clone, Copy)]
pub struct Evidence<'a> {
    /// What was asked for.
    pub spec: &'a JobSpec,
    /// The memory limit at the end, which a resize may have changed.
    pub memory_limit: Option<Size>,
    /// Why the command never ran, if it did not.
    pub failure: Option<StartFailure<'a>>,
    /// How the main process ended, if it has.
    pub ending: Option<Ending>,
    /// Why we ended the job, if we did; or [`Cause::Oom`] if the OOM killer took its main process.
    pub cause: Option<Cause>,
    /// From counters that were read after the last exit.
    pub oom: Oom,
    /// Whether those could be read.
    pub is_oom_known: bool,
    /// From counters too.
    pub usage: Usage,
    /// Processes that outlived the main one and had to be stopped.
    pub stragglers: u32,
    /// What the kernel would not release; `None` if all is gone.
    pub left: Option<&'a [&'a str]>,
    /// What the job used over time.
    pub recording: Option<&'a Borrowed<'a>>,
}

impl Evidence<'_> {
    /// The outcome, and the exit status that goes with it.
    pub fn verdict(&self) -> (Outcome, u8) {
        let out_of_memory = self.oom.kills > 0 && (self.spec.on_oom == OnOom::Kill || self.cause == Some(Cause::Oom));
        match (self.failure, self.cause, self.ending) {
            (Some(failure), ..) => (Outcome::FailedToStart, failure.exit_status),
            (_, Some(Cause::Timeout), _) => (Outcome::TimedOut, ENDED_AT_LIMIT),
            (_, Some(Cause::CpuTime), _) => (Outcome::CpuTimeExceeded, ENDED_AT_LIMIT),
            (_, Some(Cause::Cancel(signal)), _) => (Outcome::Canceled, signal.exit_status()),
            _ if out_of_memory => (Outcome::OutOfMemory, Signal::KILL.exit_status()),
            _ if !self.is_oom_known => (Outcome::Lost, OWN_FAILURE),
            (.., Some(Ending::Code(code))) => (Outcome::Exited, code),
            (.., Some(Ending::Signal(signal))) => (Outcome::Signaled, signal.exit_status()),
            (.., None) => (Outcome::Lost, OWN_FAILURE),
        }
    }

    fn write_message(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (outcome, _) = self.verdict();
        if let Some(failure) = self.failure {
            write!(f, "{}", failure.message)?;
        } else if outcome == Outcome::OutOfMemory {
            f.write_str("out of memory: ")?;
            self.write_oom(f)?;
        } else {
            self.write_ending(f)?;
            if self.oom.kills > 0 {
                f.write_str("; ")?;
                self.write_oom(f)?;
            }
        }
        if let Some(forks @ 1..) = self.usage.refused_forks {
            write!(f, "; a pids limit refused {}", counted(forks, "fork", "forks"))?;
        }
        if self.stragglers > 0 {
            let stragglers = counted(self.stragglers.into(), "straggler", "stragglers");
            write!(f, "; stopped {stragglers} that outlived the main process")?;
        }
        if let Some(bytes @ 1..) = self.usage.output_lost_bytes {
            write!(f, "; {} of output is not in the logs", Size::from_bytes(bytes))?;
        }
        match self.left {
            Some([first, ..]) => write!(f, "; clean-up is stuck on {first}, and goes on in the background"),
            Some([]) => f.write_str("; clean-up is stuck, and goes on in the background"),
            None => Ok(()),
        }
    }

    fn write_ending(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match (self.cause, self.ending) {
            (Some(Cause::Timeout), _) => {
                write!(f, "timed out: the job reached its {} limit", self.spec.timeout.unwrap_or_default())
            }
            (Some(Cause::CpuTime), _) => {
                write!(f, "CPU time exceeded: the job used up its {}", self.spec.cpu_time.unwrap_or_default())
            }
            (Some(Cause::Cancel(signal)), _) => write!(f, "canceled with {signal}"),
            _ if !self.is_oom_known => f.write_str("lost: the kernel's count of OOM kills could not be read"),
            (_, Some(Ending::Code(code))) => write!(f, "exited with code {code}"),
            (_, Some(Ending::Signal(signal))) => write!(f, "killed by {signal}"),
            (_, None) => f.write_str("lost: the main process's ending was not seen"),
        }
    }

    fn write_oom(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.oom.kills {
            1 => f.write_str("the kernel killed a process ")?,
            kills => write!(f, "the kernel killed {kills} processes ")?,
        }
        match (self.oom.limit, self.memory_limit) {
            (Some(OomLimit::Job), Some(limit)) => write!(f, "at this job's {limit} limit"),
            (Some(OomLimit::Job), None) => f.write_str("at this job's limit"),
            (Some(OomLimit::Ancestor), _) => f.write_str("at the limit of a cgroup around this job, not at its own"),
            (Some(OomLimit::Host), _) => f.write_str("because the whole machine ran out"),
            (Some(OomLimit::Unknown) | None, _) => f.write_str("at a memory limit, and does not tell whose"),
        }
    }
}

/// The report's message.
impl fmt::Display for Evidence<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.write_message(f)
    }
}

pub(crate) fn counted(count: u64, one: &str, many: &str) -> impl fmt::Display {
    fmt::from_fn(move |f| write!(f, "{count} {}", if count == 1 { one } else { many }))
}

impl Serialize for Evidence<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        struct Report<'a> {
            outcome: Outcome,
            exit_code: Option<u8>,
            signal: Option<Signal>,
            exit_status: u8,
            message: fmt::Arguments<'a>,
            oom: Oom,
            usage: Usage,
            cleanup: Cleanup<'a>,
            #[serde(skip_serializing_if = "Option::is_none")]
            recording: Option<&'a Borrowed<'a>>,
        }
        #[derive(Serialize)]
        struct Cleanup<'a> {
            state: CleanupState,
            stragglers: u32,
            left: &'a [&'a str],
        }
        let (outcome, exit_status) = self.verdict();
        let (exit_code, signal) = match self.ending.filter(|_| self.failure.is_none()) {
            Some(Ending::Code(code)) => (Some(code), None),
            Some(Ending::Signal(signal)) => (None, Some(signal)),
            None => (None, None),
        };
        let state = if self.left.is_some() { CleanupState::Stuck } else { CleanupState::Complete };
        let cleanup = Cleanup { state, stragglers: self.stragglers, left: self.left.unwrap_or_default() };
        let message = format_args!("{self}");
        let Self { oom, usage, recording, .. } = *self;
        Report { outcome, exit_code, signal, exit_status, message, oom, usage, cleanup, recording }
            .serialize(serializer)
    }
}
