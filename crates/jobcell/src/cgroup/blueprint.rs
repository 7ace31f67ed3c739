//! Which cgroups a job gets, and what is written to them.

use jobcell_core::{CpuSet, JobSpec, Resize, Size};
use rustix::{
    process::geteuid,
    rand::{GetRandomFlags, getrandom},
};

use super::{Dir, PREFIX, Place, Roles, Site, Version, disks};
use crate::Error;

/// A value for a file of the cgroup that has `role`.
#[derive(Debug)]
pub struct Setting {
    pub role: Roles,
    pub file: &'static str,
    pub value: String,
}

/// All that a keeper needs to make a [`Cell`](super::Cell).
#[derive(Debug)]
pub struct Blueprint {
    /// Never used twice. While the job lives, its keeper has a lock on this byte of each cgroup or of its parent.
    pub id: u64,
    pub name: String,
    /// Each with its index in the site.
    pub places: Vec<(usize, Place)>,
    pub size: Resize,
    pub swap: Option<Size>,
    pub spare_pids: Option<u64>,
    pub settings: Vec<Setting>,
    /// For the v2 cgroup, if it is not empty.
    pub device_filter: Vec<u64>,
    /// Whether the caller is in a lodge beside the job.
    pub lodged: bool,
}

type Settings = Result<Vec<Setting>, Error>;

/// An option that needs a cgroup.
struct Limit {
    option: &'static str,
    role: Roles,
    is_asked: fn(&JobSpec) -> bool,
    /// What to write to the cgroup that has the role, also if the limit is not asked for.
    settings: fn(&JobSpec, Version, Option<&Dir>) -> Settings,
}

impl Limit {
    /// One that another row, or another module, applies.
    const fn elsewhere(option: &'static str, role: Roles, is_asked: fn(&JobSpec) -> bool) -> Self {
        Self { option, role, is_asked, settings: |_, _, _| Ok(Vec::new()) }
    }
}

/// A row both applies a limit and refuses it where it cannot be applied. Those that can change are in `limits.rs`.
const LIMITS: &[Limit] = &[
    Limit::elsewhere("--memory", Roles::MEMORY, |spec| spec.memory.is_some()),
    Limit::elsewhere("--cpus", Roles::CPU, |spec| spec.cpus.is_some()),
    Limit { option: "--cpu-weight", role: Roles::CPU, is_asked: |spec| spec.cpu_weight.is_some(), settings: weight },
    Limit { option: "--cpuset", role: Roles::CPUSET, is_asked: |spec| spec.cpuset.is_some(), settings: cpuset },
    Limit::elsewhere("--pids", Roles::PIDS, |spec| spec.pids.is_some()),
    Limit {
        option: "--read-bps",
        role: Roles::IO,
        is_asked: |spec| !spec.read_bps.is_empty(),
        settings: disks::settings,
    },
    Limit::elsewhere("--write-bps", Roles::IO, |spec| !spec.write_bps.is_empty()),
    Limit::elsewhere("--cpu-time", Roles::CPU_TIME, |spec| spec.cpu_time.is_some()),
    // Anyone else's are denied by mounts.
    Limit::elsewhere("--device", Roles::DEVICES, |spec| !spec.device.is_empty() && geteuid().is_root()),
    Limit::elsewhere("--gpus", Roles::DEVICES, |spec| spec.gpus.is_some() && geteuid().is_root()),
];

/// Each option that needs a cgroup, with the role that it needs, if the spec or one of its members has it.
pub fn needs(spec: &JobSpec) -> impl Iterator<Item = (&'static str, Roles)> {
    spec.jobs().flat_map(|job| LIMITS.iter().filter(|it| (it.is_asked)(job)).map(|it| (it.option, it.role)))
}

impl Blueprint {
    /// Refuses a limit that the site cannot enforce.
    pub fn new(spec: &JobSpec, site: &Site, wanted: Roles) -> Result<Self, Error> {
        if let Some((option, role)) = needs(spec).find(|(_, role)| !site.roles().contains(*role)) {
            return Err(Error::Unenforceable { option, reason: site.explain(role) });
        }
        let mut id = [0; 8];
        getrandom(&mut id, GetRandomFlags::INSECURE).map_err(Error::io("choose a name for the job's cgroup"))?;
        let id = u64::from_ne_bytes(id) >> 4;

        // A place without roles is a shelter.
        let is_wanted = |place: &Place| place.roles.intersects(wanted) || place.roles.is_empty();
        let mut places: Vec<_> = site.places.iter().cloned().enumerate().filter(|(_, it)| is_wanted(it)).collect();
        for (_, place) in places.iter_mut().filter(|(_, place)| place.version == Version::V2) {
            place.roles &= wanted | Roles::BUILT_IN;
        }
        let mut settings = Vec::new();
        for (index, place) in &places {
            if site.is_flat && place.roles.contains(Roles::MEMORY) {
                settings.push(Setting { role: Roles::MEMORY, file: "memory.use_hierarchy", value: "1".into() });
            }
            // Any CPU cgroup hides the caller's `nice`, also one that came with `cpuacct` unasked.
            for limit in LIMITS.iter().filter(|limit| (place.roles & (wanted | Roles::CPU)).contains(limit.role)) {
                settings.extend((limit.settings)(spec, place.version, site.parents.get(*index))?);
            }
        }
        let pids = spec.pids.or_else(|| site.roles().contains(Roles::PIDS).then(default_pids));
        Ok(Self {
            id,
            name: format!("{PREFIX}{id:015x}"),
            places,
            size: Resize { pids, ..spec.size() },
            swap: spec.swap,
            spare_pids: site.spare_pids,
            settings,
            device_filter: Vec::new(),
            lodged: site.lodger.is_some(),
        })
    }
}

fn weight(spec: &JobSpec, version: Version, _: Option<&Dir>) -> Settings {
    let setting = spec.cpu_weight.or_else(own_weight).map(|weight| match version {
        Version::V1 => Setting { role: Roles::CPU, file: "cpu.shares", value: (weight * 1024 / 100).to_string() },
        Version::V2 => Setting { role: Roles::CPU, file: "cpu.weight", value: weight.to_string() },
    });
    Ok(Vec::from_iter(setting))
}

fn cpuset(spec: &JobSpec, _: Version, _: Option<&Dir>) -> Settings {
    let setting = |cpus: &CpuSet| Setting { role: Roles::CPUSET, file: "cpuset.cpus", value: cpus.to_string() };
    spec.cpuset.iter().map(|cpus| check_cpuset(cpus).map(|()| setting(cpus))).collect()
}

/// v2 would accept CPUs that the caller does not have, and silently give others.
pub fn check_cpuset(cpus: &CpuSet) -> Result<(), Error> {
    let status = std::fs::read("/proc/thread-self/status").map_err(Error::io("read the CPUs of this process"))?;
    let status = String::from_utf8_lossy(&status);
    let allowed = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")?.parse::<CpuSet>().ok());
    let online = std::fs::read_to_string("/sys/devices/system/cpu/online").ok().and_then(|list| list.parse().ok());
    match [online, allowed].into_iter().flatten().find(|available| !cpus.is_subset(available)) {
        Some(available) => {
            Err(Error::Invalid(format!("--cpuset {cpus} is not available here: choose from {available}")))
        }
        None => Ok(()),
    }
}

/// The weight that the caller's `nice` value stands for, unless it is the usual one. Inside a cgroup of its own, the
/// value that the job inherits would count for nothing.
fn own_weight() -> Option<u32> {
    let nice = rustix::process::getpriority_process(None).ok().filter(|nice| *nice != 0)?;
    Some((100.0 / 1.25f64.powi(nice)).round().max(1.0) as u32)
}

/// More than honest work needs, and few enough to leave the host most of its own.
fn default_pids() -> u32 {
    let kernel = Dir::open(c"/proc/sys/kernel").ok();
    let limits = ["pid_max", "threads-max"].into_iter().filter_map(|name| kernel.as_ref()?.number(name));
    (limits.min().unwrap_or(32_768) / 4).min(32_768) as u32
}
