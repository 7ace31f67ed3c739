//! What a keeper has seen of its job over time. A keeper fills it in without allocating, with slices for the lists.

mod name;
pub mod pace;
pub mod tape;

use serde::{Deserialize, Serialize};

pub use self::name::ShortName;
use crate::Cpus;

/// A job's use of resources over time, and its largest processes. What was not measured is absent.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Recording<S = Vec<Sample>, P = Vec<Process>> {
    /// The limits at the last sample.
    pub limits: Limits,
    /// In the order of time: the last moments in detail, and before them the peak and the turns.
    pub samples: S,
    /// The largest at the moment of `census`, the largest first.
    pub processes: P,
    /// All processes at one moment: that of the last OOM kill; else now, if the job runs; else that of its peak.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub census: Option<Census>,
    /// What was seen besides.
    pub signs: Signs,
    /// In a group, the member that was recorded: the one whose ending is the group's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<String>,
}

/// A recording as a keeper has it.
pub type Borrowed<'a> = Recording<&'a [Sample], &'a [Process]>;

/// The limits that a job ran under.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Limits {
    /// Its `memory`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_bytes: Option<u64>,
    /// Its `swap`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub swap_bytes: Option<u64>,
    /// Its `cpus`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<Cpus>,
    /// Its `pids`, or the default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pids: Option<u32>,
    /// The tightest memory limit of the cgroups around it. It is only read after an OOM kill.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ancestor_memory_bytes: Option<u64>,
}

/// A job at one moment. Times and I/O are totals since its launch, so a rate is the difference of two samples.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Sample {
    /// Since the launch.
    pub seconds: f64,
    /// The memory of its processes: heaps and stacks.
    pub anonymous_bytes: u64,
    /// Files in `/dev/shm` or another tmpfs, and shared memory.
    pub shared_bytes: u64,
    /// What is swapped out.
    pub swap_bytes: u64,
    /// Cached files, which the kernel can drop.
    pub cache_bytes: u64,
    /// What the kernel holds for it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernel_bytes: Option<u64>,
    /// What was dropped or swapped out, and had to be read again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refaulted_bytes: Option<u64>,
    /// CPU time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_seconds: Option<f64>,
    /// Time spent held back by `cpus`, summed over CPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub throttled_seconds: Option<f64>,
    /// Time in which a process waited for a CPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_pressure_seconds: Option<f64>,
    /// Time in which a process waited for memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_pressure_seconds: Option<f64>,
    /// Time in which a process waited for a disk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub io_pressure_seconds: Option<f64>,
    /// Read from disks, as of the last look at its processes.
    pub read_bytes: u64,
    /// Written to files on disks, likewise.
    pub written_bytes: u64,
    /// Its processes and threads.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tasks: Option<u32>,
    /// Its largest process, if its processes were looked at for this sample.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub largest: Option<Largest>,
}

impl Sample {
    /// The memory that the kernel could not have dropped. It is this that runs out at the limit.
    pub fn needed_bytes(&self) -> u64 {
        self.anonymous_bytes.saturating_add(self.shared_bytes).saturating_add(self.swap_bytes)
    }

    /// All that counts against the limit.
    pub fn charged_bytes(&self) -> u64 {
        self.needed_bytes().saturating_add(self.cache_bytes).saturating_add(self.kernel_bytes.unwrap_or(0))
    }
}

/// The largest process at one moment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Largest {
    /// As `ps` shows it.
    pub name: ShortName,
    /// Its anonymous and swapped memory.
    pub memory_bytes: u64,
}

/// One process of a job.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Process {
    /// As `ps` shows it. The process chooses it.
    pub name: ShortName,
    /// Its number outside the job.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<u32>,
    /// Its anonymous and swapped memory.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_bytes: Option<u64>,
    /// Whether the OOM killer took it, which does not make it the cause.
    pub victim: bool,
}

/// All processes of a job at one moment.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Census {
    /// Since the launch.
    pub seconds: f64,
    /// How many they were.
    pub count: u32,
    /// Their memory together. What they share after a fork counts for each.
    pub memory_bytes: u64,
    /// Those of the name that had the most memory.
    pub namesakes: Namesakes,
}

/// The processes of one name.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Namesakes {
    /// As `ps` shows it.
    pub name: ShortName,
    /// How many they were.
    pub count: u32,
    /// Their memory together.
    pub memory_bytes: u64,
}

/// What a keeper has seen besides its samples.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default)]
pub struct Signs {
    /// The OOM kills so far.
    pub oom: crate::Oom,
    /// When the last of them was noticed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oom_seconds: Option<f64>,
    /// Whether the victim was not seen to die, and is the largest process that was gone after the kill.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub victim_is_inferred: bool,
    /// The job's own `/dev/shm`, when it was seen fullest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dev_shm: Option<Fill>,
    /// The most threads that were seen ready to run while the job was throttled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub most_runnable: Option<u32>,
    /// The most processes and threads at one time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub most_tasks: Option<u32>,
    /// Forks and new threads that a pids limit refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused_forks: Option<u64>,
    /// The process that had waited longest in the kernel at the last look.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<Waiting>,
}

/// How full a filesystem is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Fill {
    /// What its files take.
    pub used_bytes: u64,
    /// What they may take.
    pub size_bytes: u64,
}

/// A process in uninterruptible sleep.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Waiting {
    /// As `ps` shows it.
    pub name: ShortName,
    /// Its number outside the job.
    pub pid: u32,
    /// For how long, at least, it had not run.
    pub seconds: f64,
    /// The kernel's function that it waits in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub function: Option<ShortName<40>>,
}
