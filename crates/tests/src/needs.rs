//! What a test needs of the place that it runs in.

use std::{env, fmt, fs, os::unix::fs::MetadataExt, path::Path};

use rustix::thread::{CapabilitySet, capabilities};

use crate::{Hierarchy, enclosure::SCRATCH, is_v2, read};

/// Tells the enclosure, which hides `/run/vm`, that it is in `tools/vm`.
pub(crate) const EMULATED: &str = "JOBCELL_TEST_EMULATED";

/// Asks for every case of the tests that otherwise take a sample, and lifts their time limit.
pub(crate) const THOROUGH: &str = "JOBCELL_TEST_THOROUGH";

/// Picks the cases of a thorough test.
pub(crate) const PART: &str = "JOBCELL_TEST_PART";

/// What every test needs.
pub(crate) const ALWAYS: [Need; 4] =
    [Need::Root, Need::Controller("memory"), Need::Controller("cpu"), Need::Controller("pids")];

/// Something that not every place has. Where it is lacking the test is listed as ignored, with this as the reason.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// Root's power to make namespaces.
    Root,
    /// This cgroup controller, by its name on v2.
    Controller(&'static str),
    /// The memory controller on cgroup v1: a hybrid host will do.
    V1,
    /// The memory controller on cgroup v2.
    V2,
    /// The kernel's own peak of memory, which v2 has from Linux 5.19 on.
    MemoryPeak,
    /// The calls with which files are confined, from Linux 5.12 on.
    Confinement,
    /// Swap.
    Swap,
    /// A scratch directory on a block device.
    Disk,
    /// `/dev/fuse`.
    Fuse,
    /// `/dev/loop-control`.
    LoopDevices,
    /// Loop devices, and project quotas on ext4 and XFS, as the kernels of `tools/vm` have them from 5.14 on.
    ProjectQuota,
    /// A machine that is not emulated, where compilers take seconds and not minutes.
    Native,
    /// Two CPUs or more.
    TwoCpus,
    /// `CAP_SYS_RESOURCE`.
    SysResource,
    /// A throw-away machine under systemd. Such a test has no namespaces or cgroups of its own, and runs alone.
    Systemd,
}

impl Need {
    /// Whether this place has it.
    pub fn is_met(self) -> bool {
        let capable = |needed| capabilities(None).is_ok_and(|sets| sets.effective.contains(needed));
        match self {
            Self::Root => capable(CapabilitySet::SYS_ADMIN),
            Self::Controller(name) => Hierarchy::with(name).is_some(),
            Self::V1 => !is_v2(),
            Self::V2 => is_v2(),
            Self::MemoryPeak => !is_v2() || is_linux_at_least(5, 19),
            Self::Confinement => is_linux_at_least(5, 12),
            Self::Swap => read("/proc/swaps").lines().count() > 1,
            Self::Disk => fs::metadata(SCRATCH).is_ok_and(|dir| rustix::fs::major(dir.dev()) != 0),
            Self::Fuse => fs::File::open("/dev/fuse").is_ok(),
            Self::LoopDevices => fs::File::open("/dev/loop-control").is_ok(),
            Self::ProjectQuota => is_emulated() && is_linux_at_least(5, 14),
            Self::Native => !is_emulated(),
            Self::TwoCpus => rustix::thread::sched_getaffinity(None).is_ok_and(|cpus| cpus.count() > 1),
            Self::SysResource => capable(CapabilitySet::SYS_RESOURCE),
            Self::Systemd => under_systemd(),
        }
    }
}

impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Root => "root, with CAP_SYS_ADMIN",
            Self::Controller(name) => return write!(f, "the {name} controller"),
            Self::V1 => "cgroup v1",
            Self::V2 => "cgroup v2",
            Self::MemoryPeak => "cgroup v1, or Linux 5.19",
            Self::Confinement => "Linux 5.12",
            Self::Swap => "swap",
            Self::Disk => return write!(f, "{SCRATCH} on a block device"),
            Self::Fuse => "/dev/fuse",
            Self::LoopDevices => "loop devices",
            Self::ProjectQuota => "the project quotas of tools/vm, and Linux 5.14",
            Self::Native => "a machine that is not emulated",
            Self::TwoCpus => "two CPUs",
            Self::SysResource => "CAP_SYS_RESOURCE",
            Self::Systemd => "tools/vm --systemd",
        })
    }
}

fn is_linux_at_least(major: u32, minor: u32) -> bool {
    let release = read("/proc/sys/kernel/osrelease");
    release.split(|it: char| !it.is_ascii_digit()).take(2).flat_map(str::parse::<u32>).ge([major, minor])
}

pub(crate) fn is_emulated() -> bool {
    env::var_os(EMULATED).is_some() || Path::new("/run/vm/init").exists()
}

/// Never true of a real machine, whose units and sessions are not ours to touch.
pub(crate) fn under_systemd() -> bool {
    is_emulated() && Path::new("/run/systemd/system").exists()
}

/// How often to repeat a scenario: `native` times, or a twentieth of that under emulation, which is as much slower.
pub fn repeats(native: usize) -> usize {
    if is_emulated() { (native / 20).max(2).min(native) } else { native }
}

/// Whether to try every case, however long it takes, and not just a sample.
pub fn is_thorough() -> bool {
    env::var_os(THOROUGH).is_some()
}

/// Whether to try a case: all are, unless `JOBCELL_TEST_PART` lists the first words of some, with commas between.
pub fn is_picked(case: &str) -> bool {
    let starts = |words: &str| format!("{case} ").starts_with(&format!("{} ", words.trim()));
    env::var(PART).ok().is_none_or(|part| part.split(',').any(starts))
}
