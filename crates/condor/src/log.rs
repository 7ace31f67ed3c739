//! The records of the event log, as HTCondor's tools read them.

use std::fmt::Write;

use crate::{classad::Ad, machine::HOST};

/// No daemon listens anywhere, but readers want an address.
const ADDRESS: &str = "<127.0.0.1:0>";
/// HTCondor reads a line into a buffer of some 8000 bytes.
const LONGEST_TEXT: usize = 1000;

/// Something that has happened to a job. The figures come from its ad.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Event<'a> {
    Submitted,
    NodeExecuting(i64),
    Executing,
    Transfer(&'static str),
    Size,
    Error(&'a Reason),
    Evicted(&'a Reason),
    /// It has exited, and will run again.
    Requeued,
    NodeTerminated,
    Terminated,
    Aborted(&'a str),
    Held(&'a Reason),
    Released(&'a str),
    Suspended,
    Resumed,
    Generic(&'a str),
}

/// Why a job is held, released, removed or evicted.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reason {
    /// For a person.
    pub text: String,
    /// As `HoldReasonCode`.
    pub code: i64,
    /// As `HoldReasonSubCode`.
    pub subcode: i64,
}

impl Reason {
    /// A reason.
    pub fn new(text: impl Into<String>, code: i64, subcode: i64) -> Self {
        Self { text: text.into(), code, subcode }
    }
}

/// A text as a part of one line, which can neither end a record nor begin one.
fn line(text: &str) -> String {
    let is_break = |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}');
    let line: String = text.chars().take(LONGEST_TEXT).map(|c| if is_break(c) { ' ' } else { c }).collect();
    if line.trim_start().starts_with("...") { format!("'{line}'") } else { line }
}

fn cpu_times(ad: &Ad, span: &str) -> String {
    let seconds = ad.int(if span == "Run" { "RemoteUserCpu" } else { "CumulativeRemoteUserCpu" });
    let (days, clock) = crate::days_and_clock(seconds.unwrap_or(0));
    format!(
        "\t\tUsr {days} {clock}, Sys 0 00:00:00  -  {span} Remote Usage\n\
         \t\tUsr 0 00:00:00, Sys 0 00:00:00  -  {span} Local Usage\n"
    )
}

fn bytes(span: &str, who: &str) -> String {
    format!("\t0  -  {span} Bytes Sent By {who}\n\t0  -  {span} Bytes Received By {who}\n")
}

fn ending(ad: &Ad) -> String {
    match ad.int("ExitSignal") {
        Some(signal) => format!("\t(0) Abnormal termination (signal {signal})\n\t(0) No core file\n"),
        None => format!("\t(1) Normal termination (return value {})\n", ad.int("ExitCode").unwrap_or(0)),
    }
}

fn terminated(ad: &Ad, who: &str) -> String {
    [ending(ad), cpu_times(ad, "Run"), cpu_times(ad, "Total"), bytes("Run", who), bytes("Total", who)].concat()
}

fn resources(ad: &Ad) -> String {
    let mut table = String::from("\tPartitionable Resources :    Usage  Request Allocated \n");
    let number = |name: &str| ad.int(name).map(|number| number.to_string()).unwrap_or_default();
    let cpus = ad.value("CpusUsage").real().map(|cpus| format!("{cpus:.2}")).unwrap_or_default();
    let rows = [
        ("Cpus", cpus, "RequestCpus", "RequestCpus"),
        ("Disk (KB)", String::new(), "RequestDisk", "RequestDisk"),
        ("Memory (MB)", number("MemoryUsage"), "RequestMemory", "MemoryProvisioned"),
    ];
    for (label, usage, request, allocated) in rows {
        let _ = writeln!(table, "\t   {label:<21}: {usage:>8} {:>8} {:>9} ", number(request), number(allocated));
    }
    table
}

impl Event<'_> {
    pub(crate) fn write(self, ad: &Ad, log: &mut String) {
        let number = |name| ad.int(name).unwrap_or(0);
        let codes = |reason: &Reason| format!("Code {} Subcode {}\n", reason.code as i32, reason.subcode as i32);
        let slot = || format!("slot1@{}", line(&HOST));
        let (kind, text) = match self {
            Self::Submitted => {
                let notes = ad.given("SubmitEventNotes").map(|notes| format!("    {}\n", line(&notes)));
                (0, format!("Job submitted from host: {ADDRESS}\n{}", notes.unwrap_or_default()))
            }
            Self::Executing => (1, format!("Job executing on host: {ADDRESS}\n\tSlotName: {}\n", slot())),
            Self::Evicted(reason) => {
                let (times, bytes, text) = (cpu_times(ad, "Run"), bytes("Run", "Job"), line(&reason.text));
                (
                    4,
                    format!(
                        "Job was evicted. {}\t(0) CPU times\n{times}{bytes}\tReason: {text}\n{}",
                        codes(reason),
                        resources(ad)
                    ),
                )
            }
            Self::Requeued => {
                let parts = [cpu_times(ad, "Run"), bytes("Run", "Job"), ending(ad)].concat();
                (
                    4,
                    format!(
                        "Job was evicted.\n\t(0) Job terminated and was requeued\n{parts}\tOnExitRemove is false\n"
                    ),
                )
            }
            Self::Terminated => (5, format!("Job terminated.\n{}{}", terminated(ad, "Job"), resources(ad))),
            Self::Size => {
                let (kib, mib) = (number("ResidentSetSize"), number("MemoryUsage"));
                let lines = format!("\t{mib}  -  MemoryUsage of job (MB)\n\t{kib}  -  ResidentSetSize of job (KB)\n");
                (6, format!("Image size of job updated: {kib}\n{lines}"))
            }
            Self::Generic(text) => (8, format!("{}\n", line(text))),
            Self::Aborted(why) => (9, format!("Job was aborted.\n\t{}\n", line(why))),
            Self::Suspended => (10, "Job was suspended.\n\tNumber of processes actually suspended: 1\n".into()),
            Self::Resumed => (11, "Job was unsuspended.\n".into()),
            Self::Held(reason) => (12, format!("Job was held.\n\t{}\n\t{}", line(&reason.text), codes(reason))),
            Self::Released(why) => (13, format!("Job was released.\n\t{}\n", line(why))),
            Self::NodeExecuting(node) => {
                (14, format!("Node {node} executing on host: {ADDRESS}\n\tSlotName: {}\n", slot()))
            }
            Self::NodeTerminated => (15, format!("Node 0 terminated.\n{}", terminated(ad, "Node"))),
            Self::Error(reason) => {
                (21, format!("Error from starter on {}:\n\t{}\n\t{}", slot(), line(&reason.text), codes(reason)))
            }
            Self::Transfer(what) => (40, format!("{what}\n")),
        };
        let node = if let Self::NodeExecuting(node) = self { node } else { 0 };
        let time = jiff::tz::TimeZone::system().to_datetime(jiff::Timestamp::now());
        let (cluster, proc, time) = (number("ClusterId"), number("ProcId"), time.strftime("%Y-%m-%d %H:%M:%S"));
        let _ = writeln!(log, "{kind:03} ({cluster:03}.{proc:03}.{node:03}) {time} {text}...");
    }
}

/// Follows a log, to tell which of its jobs have ended.
#[derive(Debug, Default)]
pub struct Tally {
    /// Those that have been submitted, as cluster and process, and whether each has ended.
    pub jobs: std::collections::BTreeMap<(i64, i64), bool>,
    /// The record that is being read.
    open: Option<(u32, (i64, i64))>,
}

impl Tally {
    /// Takes the next whole line. Gives the kind and the job of the record that it completes.
    pub fn read(&mut self, line: &str) -> Option<(u32, (i64, i64))> {
        if line.trim_end() == "..." {
            let (kind, job) = self.open.take()?;
            if matches!(kind, 0 | 5 | 9) {
                self.jobs.insert(job, kind != 0);
            }
            return Some((kind, job));
        }
        let (kind, id) = line.split_once(" (")?;
        let mut numbers = id.split('.').map(|number| number.parse().ok());
        self.open = Some((kind.parse().ok()?, (numbers.next()??, numbers.next()??)));
        None
    }
}
