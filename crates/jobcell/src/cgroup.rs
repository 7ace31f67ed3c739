//! Cgroups, v1 and v2 alike.
//!
//! The caller reads the [`Host`], finds the [`Site`] where it may make cgroups, and writes a [`Blueprint`]. The keeper
//! builds the [`Cell`] from that, reads it, and removes it. What the keeper calls allocates nothing.

mod blueprint;
mod cell;
mod counters;
mod devices;
mod dir;
mod disks;
pub mod enter;
mod headroom;
mod host;
mod limits;
pub mod lodge;
mod oom;
mod shelter;
mod site;
mod sweep;
pub mod systemd;
mod tree;
mod unified;

pub use blueprint::{Blueprint, check_cpuset, needs};
pub use cell::Cell;
pub use counters::Memory;
pub use devices::DeviceRule;
pub use dir::{Dir, number, reread, words};
pub use disks::V1_FILES as IO_LIMITS_V1;
pub use headroom::Headroom;
pub use host::{Hierarchy, Host, unescape};
pub use limits::{inherit_cpuset, limit_cpus, limit_memory};
pub use oom::OomWatch;
pub use site::{Obstacle, Parents, Place, Site};
pub use sweep::Grounds;
pub use unified::{Spot, enable, find_spot};

/// What the name of each of our cgroups begins with.
pub const PREFIX: &str = "jobcell-";
/// On v2 the job's processes are in this child of its cgroup, so that the job may put cgroups of its own beside it.
const LEAF: &str = "job";

/// Which interface a hierarchy has.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Version {
    V1,
    V2,
}

bitflags::bitflags! {
    /// What a cgroup does for a job.
    #[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
    pub struct Roles: u8 {
        const MEMORY = 1;
        const PIDS = 1 << 1;
        const CPU = 1 << 2;
        const CPUSET = 1 << 3;
        const IO = 1 << 4;
        const CPU_TIME = 1 << 5;
        const FREEZER = 1 << 6;
        const DEVICES = 1 << 7;
    }
}

impl Roles {
    /// What every v2 cgroup does without a controller.
    pub const BUILT_IN: Self = Self::CPU_TIME.union(Self::FREEZER).union(Self::DEVICES);

    /// The controller of each role, on v1 and on v2.
    const CONTROLLERS: [(Self, &str, &str); 8] = [
        (Self::MEMORY, "memory", "memory"),
        (Self::PIDS, "pids", "pids"),
        (Self::CPU, "cpu", "cpu"),
        (Self::CPUSET, "cpuset", "cpuset"),
        (Self::IO, "blkio", "io"),
        (Self::CPU_TIME, "cpuacct", ""),
        (Self::FREEZER, "freezer", ""),
        (Self::DEVICES, "devices", ""),
    ];

    fn named(version: Version) -> impl Iterator<Item = (Self, &'static str)> {
        let all = Self::CONTROLLERS.into_iter();
        all.map(move |(role, v1, v2)| (role, if version == Version::V1 { v1 } else { v2 }))
            .filter(|(_, name)| !name.is_empty())
    }

    /// The roles of a list of controllers, with commas or spaces between them.
    fn of_controllers(list: &[u8], version: Version) -> Self {
        let listed = |name: &str| list.split(|byte| b", \n".contains(byte)).any(|word| word == name.as_bytes());
        Self::named(version).filter(|(_, name)| listed(name)).map(|(role, _)| role).collect()
    }

    /// The controllers of these roles, each after `sign`.
    fn controllers(self, version: Version, sign: &'static str) -> impl std::fmt::Display {
        std::fmt::from_fn(move |f| {
            let mut names = Self::named(version).filter(|(role, _)| self.contains(*role)).enumerate();
            names.try_for_each(|(index, (_, name))| write!(f, "{}{sign}{name}", if index == 0 { "" } else { " " }))
        })
    }
}

/// The id in the name of a job's cgroup.
pub fn id_of(name: &[u8]) -> Option<u64> {
    let hex = str::from_utf8(name).ok()?.strip_prefix(PREFIX).filter(|hex| hex.len() == 15)?;
    u64::from_str_radix(hex, 16).ok()
}
