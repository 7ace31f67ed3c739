//! From a report and its recording to the causes, in plain sentences. It claims only what the evidence shows.

mod growth;
mod memory;
mod slowness;
mod words;

use serde::{Deserialize, Serialize};

use self::words::size;
pub use self::words::time;
use crate::{
    Cpus, Oom, Outcome, Report, Size,
    recording::{Process, Recording, Sample},
};

/// Why a job died or is slow, and what to do about it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Explanation {
    /// How the job ended, or that it has not.
    pub summary: String,
    /// What the evidence shows, the gravest first. A healthy job has none.
    pub causes: Vec<Cause>,
    /// The evidence and the advice, for a person. The control characters of names are escaped.
    pub sentences: Vec<String>,
    /// What to give next time, such as `--memory 128M`; absent if no option would help.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub option: Option<String>,
    /// The largest processes, the largest first, and the victim of an OOM kill.
    pub processes: Vec<Process>,
    /// The samples and the limits; absent if the job was not recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub recording: Option<Recording>,
}

/// A diagnosis.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// Memory grew steadily, and did not level off.
    Leak,
    /// Memory rose suddenly to the limit.
    Spike,
    /// No process was too large, but all together were.
    ManyProcesses,
    /// `/dev/shm`, another tmpfs or shared memory was filled.
    SharedMemory,
    /// The job needed more than its limit, and the evidence does not tell why.
    MemoryLimit,
    /// Others took much of a limit that the job shares with them.
    Neighbour,
    /// The limit of a cgroup around the job was reached.
    AncestorLimit,
    /// The whole machine ran out of memory.
    HostMemory,
    /// Near its limit, the job read again and again what the kernel had dropped.
    Thrashing,
    /// More threads were ready to run than its CPU limit has room for.
    TooManyThreads,
    /// Its CPU limit held it back, and not for a surplus of threads.
    CpuLimit,
    /// A pids limit refused forks.
    PidsLimit,
    /// A process does not come back from the kernel.
    Stuck,
}

impl Cause {
    /// A few words for a heading.
    pub fn title(self) -> &'static str {
        match self {
            Self::Leak => "a memory leak",
            Self::Spike => "a spike of memory",
            Self::ManyProcesses => "too many processes at once",
            Self::SharedMemory => "a full /dev/shm or other shared memory",
            Self::MemoryLimit => "too little memory",
            Self::Neighbour => "a neighbour's memory",
            Self::AncestorLimit => "the limit of a cgroup around the job",
            Self::HostMemory => "the machine's memory",
            Self::Thrashing => "thrashing near the memory limit",
            Self::TooManyThreads => "CPU throttling from too many threads",
            Self::CpuLimit => "CPU throttling",
            Self::PidsLimit => "the pids limit",
            Self::Stuck => "a process stuck in the kernel",
        }
    }
}

impl std::fmt::Display for Cause {
    /// The name that the cause has in JSON.
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// The most that a job can be given, which no advice exceeds. What is `None` has no known bound.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Room {
    /// CPUs.
    pub cpus: Option<Cpus>,
    /// Memory.
    pub memory: Option<Size>,
}

/// The evidence.
#[derive(Clone, Copy)]
struct Case<'a> {
    /// `None` while the job runs.
    report: Option<&'a Report>,
    recording: &'a Recording,
    room: Room,
}

impl Case<'_> {
    fn age(&self) -> f64 {
        let last = self.recording.samples.last().map(|sample| sample.seconds);
        self.report.and_then(|report| report.usage.wall_seconds).or(last).unwrap_or(0.0)
    }

    fn oom(&self) -> Oom {
        self.report.map_or(self.recording.signs.oom, |report| report.oom)
    }

    fn peak(&self) -> Option<u64> {
        let sampled = self.recording.samples.iter().map(Sample::needed_bytes).max();
        self.report.and_then(|report| report.usage.memory_peak_bytes).or(sampled)
    }
}

impl Explanation {
    /// Explains a job that has ended, from its report and the recording in that.
    pub fn of_ended(mut report: Report, room: Room) -> Self {
        let recording = report.recording.take().map(|recording| *recording);
        Self::new(report.message.clone(), Some(&report), recording, room)
    }

    /// Explains a job that has not ended. `summary` says where it is.
    pub fn of_running(summary: String, recording: Option<Recording>, room: Room) -> Self {
        Self::new(summary, None, recording, room)
    }

    fn new(summary: String, report: Option<&Report>, recording: Option<Recording>, room: Room) -> Self {
        let blank = Recording::default();
        let case = Case { report, recording: recording.as_ref().unwrap_or(&blank), room };
        let mut it = Self { summary, processes: case.recording.processes.clone(), ..Self::default() };
        it.processes.sort_by_key(|process| std::cmp::Reverse(process.memory_bytes));
        for diagnose in [memory::diagnose, slowness::stuck, slowness::pids, slowness::thrashing, slowness::throttling] {
            diagnose(case, &mut it);
        }
        if it.causes.is_empty() {
            it.acquit(case);
        }
        if let Some(member) = &case.recording.member {
            it.say(format!("The recording is that of the member {}.", crate::Text::new(member)));
        }
        Self { recording, ..it }
    }

    fn acquit(&mut self, case: Case) {
        let outcome = case.report.map(|report| report.outcome);
        match (outcome, case.recording.samples.last()) {
            (Some(Outcome::FailedToStart), _) => return,
            (Some(Outcome::Lost), _) => return self.say("What it used is unknown."),
            (None, None) => return self.say("Nothing has been recorded."),
            (_, None) => {
                self.say("It has no recording, like any job that ends within a second or has no memory cgroup.")
            }
            (_, Some(_)) if !self.sentences.is_empty() => {}
            (_, Some(_)) => self.say("The recording shows no trouble with memory, CPU or processes."),
        }
        let Some(peak) = case.peak() else { return };
        let limit = case.recording.limits.memory_bytes.map(|limit| format!(" of its {}", size(limit)));
        let cpu = case.recording.samples.last().and_then(|sample| sample.cpu_seconds);
        let cpu = case.report.and_then(|report| report.usage.cpu_seconds).or(cpu);
        let cpu = cpu.map(|cpu| format!(", and {} of CPU time", time(cpu)));
        let (limit, cpu) = (limit.unwrap_or_default(), cpu.unwrap_or_default());
        self.say(format!("In {} it needed at most {}{limit}{cpu}.", time(case.age()), size(peak)));
    }

    fn say(&mut self, sentence: impl Into<String>) {
        self.sentences.push(sentence.into());
    }

    fn find(&mut self, cause: Cause, sentence: String) {
        self.causes.push(cause);
        self.say(sentence);
    }

    /// Suggests twice the memory of `limit`, as far as there is room.
    fn suggest_memory(&mut self, case: Case, limit: u64) {
        let doubled = size(limit.saturating_mul(2)).rounded_up();
        let mib = case.room.memory.map_or(doubled, |most| most.min(doubled)).bytes() >> 20;
        if mib << 20 <= limit {
            self.say("No more memory is to be had here.");
        } else if mib.is_multiple_of(1024) {
            self.suggest("--memory", format_args!("{}G", mib / 1024));
        } else {
            self.suggest("--memory", format_args!("{mib}M"));
        }
    }

    /// Suggests `whole` CPUs in place of `limit`, as far as there is room.
    fn suggest_cpus(&mut self, case: Case, limit: Cpus, whole: u32) {
        let wanted = Cpus::from_millis(whole.saturating_mul(1000));
        match wanted.into_iter().chain(case.room.cpus).min().filter(|cpus| *cpus > limit) {
            Some(cpus) => self.suggest("--cpus", cpus),
            None => self.say("No more CPUs are to be had here."),
        }
    }

    /// Adds an option, unless a graver cause has given it.
    fn suggest(&mut self, name: &str, value: impl std::fmt::Display) {
        match &mut self.option {
            Some(options) if options.contains(name) => {}
            Some(options) => *options += &format!(" {name} {value}"),
            None => self.option = Some(format!("{name} {value}")),
        }
    }
}
