//! What to run, and under which limits.

mod confinement;

use std::{borrow::Cow, collections::BTreeMap, os::unix::ffi::OsStrExt, path::Path, str::FromStr, time::Duration};

use serde::{Deserialize, Serialize};

pub use self::confinement::Prepared;
use crate::{
    Bandwidth, CpuSet, Cpus, Device, Health, InvalidValue, Member, Network, Port, Restart, Rlimit, Rootfs, Size, Span,
    Text, Volume,
    surroundings::{Delivery, Fetch, ImageSource, Output, Pull},
};

/// Less than this cannot hold a process.
const LEAST_MEMORY: Size = Size::mib(1);
/// An empty scratch takes some space itself.
const LEAST_DISK: Size = Size::mib(1);
/// The kernel's `PID_MAX_LIMIT`.
const MOST_PIDS: u32 = 1 << 22;
/// Inputs, and outputs.
const MOST_FILES: usize = 10_000;
/// Variables to unset, rates of each kind, and rlimits.
const MOST_SETTINGS: usize = 1000;
/// The kernel refuses a rate of 1, and takes 0 for no limit.
const LEAST_BANDWIDTH: Size = Size::from_bytes(1024);

/// Everything that defines a job. A field has the name of its command-line option, and one that is left out sets no
/// limit and changes nothing that the job would inherit.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct JobSpec {
    /// The program and its arguments. The program is looked up in the job's `PATH`.
    pub command: Vec<Text>,
    /// Memory for all processes together, swap included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory: Option<Size>,
    /// Swap that is granted on top of `memory`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub swap: Option<Size>,
    /// CPU time per second, in CPUs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpus: Option<Cpus>,
    /// The job's share of contended CPUs, from 1 to 10000; 100 is usual.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_weight: Option<u32>,
    /// The CPUs that the job may run on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpuset: Option<CpuSet>,
    /// Processes and threads at one time. By default, a share of the host's that stops a fork storm.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pids: Option<u32>,
    /// Rates of reading from disks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub read_bps: Vec<Bandwidth>,
    /// Rates of writing to disks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub write_bps: Vec<Bandwidth>,
    /// Limits on each process.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rlimit: Vec<Rlimit>,
    /// Wall time, which goes on while the job is suspended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Span>,
    /// CPU time of all processes together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cpu_time: Option<Span>,
    /// The time between SIGTERM and SIGKILL when the job is stopped; 10 seconds by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace: Option<Span>,
    /// What follows when the kernel kills one process for lack of memory.
    #[serde(skip_serializing_if = "is_default")]
    pub on_oom: OnOom,
    /// `USER[:GROUP]`, by name or number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// Variables to set.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub env: BTreeMap<Text, Text>,
    /// Variables not to inherit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unset_env: Vec<Text>,
    /// Inherit no variables.
    #[serde(skip_serializing_if = "is_default")]
    pub clear_env: bool,
    /// The directory to start in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workdir: Option<Text>,
    /// Treat the job as hostile: it sees the host read-only and without homes, and has no network and no privileges.
    #[serde(skip_serializing_if = "is_default")]
    pub sandbox: bool,
    /// Let a sandbox make Unix sockets, and so connect to those of the host that it can see.
    #[serde(skip_serializing_if = "is_default")]
    pub unix_sockets: bool,
    /// Where a sandbox starts if it has no `workdir` and can see this directory. By default, the caller's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub called_from: Option<Text>,
    /// The directory that is the root of the job's files.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rootfs: Option<Rootfs>,
    /// Files that appear in the job.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub volume: Vec<Volume>,
    /// By default the host's, and none in a sandbox.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<Network>,
    /// Ports of the host that are the job's.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub port: Vec<Port>,
    /// The only devices that the job may use, apart from the likes of `/dev/null`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub device: Vec<Device>,
    /// How many GPUs the job has to itself. It is denied the others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus: Option<u32>,
    /// What the program that starts the job has made ready for it.
    #[serde(skip)]
    pub prepared: Prepared,
    /// Share the caller's PID, mount and IPC namespaces, even as root.
    #[serde(skip_serializing_if = "is_default")]
    pub no_namespaces: bool,
    /// Start in a fresh private directory, which is removed afterwards. A relative `workdir` is taken from there.
    #[serde(skip_serializing_if = "is_default")]
    pub scratch: bool,
    /// Space for the scratch and the changes to an image together.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk: Option<Size>,
    /// What to put into the scratch first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fetch: Vec<Fetch>,
    /// What to bring back from the scratch.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub output: Vec<Output>,
    /// What else to bring back, and when not to.
    #[serde(skip_serializing_if = "is_default")]
    pub delivery: Delivery,
    /// The container image to run in. `command` follows its entrypoint, and may be empty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<ImageSource>,
    /// When the image's registry is asked.
    #[serde(skip_serializing_if = "is_default")]
    pub pull: Pull,
    /// The program to run in place of the image's entrypoint and command; empty for none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entrypoint: Option<Text>,
    /// How to tell that the job is well. One that is not is stopped, and is `unhealthy`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub health: Option<Box<Health>>,
    /// When the job is started again. Its limits hold for all attempts together, and its scratch stays.
    #[serde(skip_serializing_if = "is_default")]
    pub restart: Restart,
    /// The pause before the first restart, which doubles with each; 1 second by default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub restart_delay: Option<Span>,
    /// In place of `command`: the jobs of a group, which share this spec's limits and surroundings.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub member: Vec<Member>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What follows when the kernel kills one process of a job for lack of memory.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum OnOom {
    /// End the whole job: half a pipeline that exits 0 is a wrong result.
    #[default]
    Kill,
    /// Let the job go on, and count the kills.
    Continue,
}

impl FromStr for OnOom {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "kill" => Ok(Self::Kill),
            "continue" => Ok(Self::Continue),
            _ => Err("write kill or continue"),
        }
    }
}

/// New limits for a running job. One that is left out stays as it is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(default, deny_unknown_fields)]
pub struct Resize {
    /// As [`JobSpec::memory`].
    pub memory: Option<Size>,
    /// As [`JobSpec::cpus`].
    pub cpus: Option<Cpus>,
    /// As [`JobSpec::pids`].
    pub pids: Option<u32>,
}

/// Why no host could run a spec, with the fix.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidSpec(Cow<'static, str>);

impl InvalidSpec {
    pub(crate) fn new(why: String) -> Self {
        Self(why.into())
    }
}

pub(crate) fn require(holds: bool, otherwise: &'static str) -> Result<(), InvalidSpec> {
    holds.then_some(()).ok_or(InvalidSpec(Cow::Borrowed(otherwise)))
}

impl Resize {
    /// Checks what can be checked without a host.
    pub fn validate(&self) -> Result<(), InvalidSpec> {
        require(
            self.memory.is_none_or(|memory| memory >= LEAST_MEMORY),
            "--memory is too small to hold a process: give at least 1M, or leave it out for no limit",
        )?;
        require(
            self.pids.is_none_or(|pids| (1..=MOST_PIDS).contains(&pids)),
            "--pids is out of range: give a number from 1 to 4194304",
        )
    }
}

impl JobSpec {
    /// A job that runs `command` with no limits of its own.
    pub fn new(command: impl IntoIterator<Item = impl AsRef<std::ffi::OsStr>>) -> Self {
        Self { command: command.into_iter().map(Text::new).collect(), ..Self::default() }
    }

    /// The time between SIGTERM and SIGKILL.
    pub fn grace(&self) -> Duration {
        self.grace.map_or(Duration::from_secs(10), |grace| grace.0)
    }

    /// Whether the job starts in a scratch, which a disk limit, inputs and outputs imply.
    pub fn has_scratch(&self) -> bool {
        self.scratch
            || (self.disk.is_some() && self.image.is_none())
            || !self.fetch.is_empty()
            || !self.output.is_empty()
            || !self.delivery.new_files.is_empty()
    }

    /// Whether something must be prepared before the job, and undone after it.
    pub fn needs_steward(&self) -> bool {
        let lacks_network = matches!(self.network(), Network::Cni(_)) && self.prepared.network.is_none();
        self.starts_elsewhere() || self.is_supervised() || lacks_network
    }

    /// Whether the job starts in its scratch or its image, from where a relative `workdir` is then taken.
    pub fn starts_elsewhere(&self) -> bool {
        self.has_scratch() || self.image.is_some()
    }

    /// Takes the relative paths of inputs, outputs, the image and mounts from `directory`, the caller's.
    pub fn anchor(&mut self, directory: &Path) {
        self.anchor_mounts(directory);
        self.fetch.iter_mut().for_each(|input| input.anchor(directory));
        self.output.iter_mut().chain(&mut self.delivery.new_files).for_each(|output| output.anchor(directory));
        self.image.iter_mut().for_each(|image| image.anchor(directory));
        self.member.iter_mut().for_each(|member| member.job.anchor(directory));
    }

    /// Whether an input or an output has a `{}`, which [`JobSpec::fill_in`] replaces.
    pub fn has_blanks(&self) -> bool {
        self.fetch.iter().any(Fetch::has_blank) || self.output.iter().any(Output::has_blank)
    }

    /// Puts what tells one job of an array from the others in place of each `{}` in the inputs and outputs.
    pub fn fill_in(&mut self, item: &Text) -> Result<(), InvalidValue> {
        self.fetch.iter_mut().try_for_each(|input| input.fill_in(item))?;
        self.output.iter_mut().try_for_each(|output| output.fill_in(item))
    }

    /// Hides the variables' values and the credentials in the inputs' URLs, for a spec that is to be shown.
    pub fn redact(&mut self) {
        self.fetch.iter_mut().for_each(Fetch::redact);
        self.env.values_mut().for_each(|value| *value = Text::new("(hidden)"));
        self.member.iter_mut().for_each(|member| member.job.redact());
    }

    /// The limits that can be changed while the job runs.
    pub fn size(&self) -> Resize {
        Resize { memory: self.memory, cpus: self.cpus, pids: self.pids }
    }

    /// Checks what can be checked without a host.
    pub fn validate(&self) -> Result<(), InvalidSpec> {
        let has_work = !self.command.is_empty() || self.image.is_some() || !self.member.is_empty();
        require(has_work, "there is no command: name the program to run")?;
        require(
            self.fetch.len().max(self.output.len() + self.delivery.new_files.len()) <= MOST_FILES,
            "a job has at most 10000 inputs and 10000 outputs: name their directory, or an archive",
        )?;
        let settings = |job: &Self| [job.unset_env.len(), job.read_bps.len(), job.write_bps.len(), job.rlimit.len()];
        require(
            self.jobs().flat_map(settings).all(|count| count <= MOST_SETTINGS),
            "a job has at most 1000 each of --unset-env, --read-bps, --write-bps and --rlimit: give fewer",
        )?;
        self.validate_supervision()?;
        require(
            self.image.is_some() || (self.entrypoint.is_none() && self.pull == Pull::default()),
            "--entrypoint and --pull are for an image: give --image too",
        )?;
        require(
            self.image.is_none() || (self.rootfs.is_none() && !self.no_namespaces),
            "--image gives the job a root of its own: leave out --rootfs and --no-namespaces",
        )?;
        require(self.disk.is_none_or(|disk| disk >= LEAST_DISK), "--disk is at least 1M: leave it out for no limit")?;
        self.size().validate()?;
        self.validate_confinement()?;
        require(self.swap.is_none() || self.memory.is_some(), "--swap is granted on top of --memory: give both")?;
        require(
            self.cpu_weight.is_none_or(|weight| (1..=10_000).contains(&weight)),
            "--cpu-weight is out of range: give a number from 1 to 10000, where 100 is usual",
        )?;
        require(
            self.read_bps.iter().chain(&self.write_bps).all(|rate| rate.per_second >= LEAST_BANDWIDTH),
            "--read-bps and --write-bps are at least 1K: leave them out for no limit",
        )?;
        require(self.timeout != Some(Span::default()), "--timeout is zero: leave it out for no limit")?;
        require(self.cpu_time != Some(Span::default()), "--cpu-time is zero: leave it out for no limit")?;
        let names = || self.env.keys().chain(&self.unset_env);
        require(
            names().all(|name| !name.is_empty() && !name.as_bytes().contains(&b'=')),
            "a variable's name is empty or holds '=': write NAME=VALUE",
        )?;
        let mut texts = names().chain(self.env.values()).chain(&self.command).chain(&self.workdir);
        require(texts.all(|text| !text.as_bytes().contains(&0)), "a program cannot be given a NUL character: remove it")
    }
}
