//! What this caller can have enforced on this host. Each answer comes from launching a job, not from a guess.

use jobcell_core::{Cpus, JobSpec, Size};
use jobcell_sys::signals::Set;
use serde::Serialize;

use crate::{
    Error,
    cgroup::{Host, Roles, Site, Version},
    job::{Fittings, Keeper},
    plan::{Order, Owner},
};

/// The state of the host, as [`examine`] finds it.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Diagnosis {
    /// `v1`, `v2`, `hybrid` or `none`.
    pub cgroups: &'static str,
    /// One for each thing that depends on the host.
    pub checks: Vec<Check>,
}

/// Whether one thing works.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Check {
    /// `memory`, `swap`, `cpus`, `cpu_time`, `cpuset`, `pids`, `io`, `suspend`, `namespaces`, `sandbox` or `gpus`.
    pub name: &'static str,
    /// Whether it works.
    pub ok: bool,
    /// What that gives, or why it does not work.
    pub detail: String,
    /// How to make it work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fix: Option<String>,
}

impl Check {
    /// A `problem` is a cause, a colon and a fix.
    fn new(name: &'static str, gives: &str, problem: Option<String>) -> Self {
        let Some(problem) = problem else { return Self { name, ok: true, detail: gives.into(), fix: None } };
        let (cause, fix) = problem.rsplit_once(": ").unwrap_or((&problem, "remove that cause"));
        Self { name, ok: false, detail: cause.into(), fix: Some(fix.into()) }
    }
}

/// Tries each kind of limit.
pub fn examine() -> Diagnosis {
    let host = Host::read();
    let try_with = |change: &dyn Fn(&mut JobSpec)| probe(change).err();
    let lacks = |role| {
        let (_, site) = Site::find(role, role, None);
        (!site.roles().contains(role)).then(|| site.explain(role))
    };
    let memory = try_with(&|spec| spec.memory = Some(Size::gib(1)));
    let swap = memory
        .clone()
        .or_else(|| try_with(&|spec| (spec.memory, spec.swap) = (Some(Size::gib(1)), Some(Size::gib(1)))));
    let has_swap = rustix::system::sysinfo().totalswap > 0;
    let own_cpu = rustix::thread::sched_getcpu().to_string().parse().ok();
    let io = if limits_buffered_writes(&host) {
        "--read-bps, --write-bps"
    } else {
        "--read-bps; --write-bps only for direct and synchronous writes, as this is cgroup v1"
    };
    let namespaces = match rustix::process::geteuid().is_root() {
        _ if has_namespaces() => None,
        true => Some("this root may not make namespaces, so jobs share its own: give the container CAP_SYS_ADMIN"),
        false => Some("only root's jobs get namespaces; limits and clean-up work without: run as root to have them"),
    };
    let gpus = crate::Gpus::find().map_or(0, |gpus| gpus.total());
    let checks = vec![
        Check::new("memory", "--memory, OOM verdicts and memory peaks", memory),
        Check::new("swap", if has_swap { "--swap" } else { "--swap, though this machine has none" }, swap),
        Check::new("cpus", "--cpus, --cpu-weight", try_with(&|spec| spec.cpus = Some(Cpus::ONE))),
        Check::new(
            "cpu_time",
            "--cpu-time",
            try_with(&|spec| spec.cpu_time = Some(std::time::Duration::from_secs(60).into())),
        ),
        Check::new("cpuset", "--cpuset", try_with(&|spec| spec.cpuset = own_cpu.clone())),
        Check::new("pids", "--pids, and a stop to fork storms", try_with(&|spec| spec.pids = Some(64))),
        Check::new("io", io, lacks(Roles::IO)),
        Check::new("suspend", "suspending and resuming", lacks(Roles::FREEZER)),
        Check::new("namespaces", "a job's own PIDs, IPC, /proc and /dev/shm", namespaces.map(String::from)),
        Check::new("sandbox", "--sandbox, --volume, --rootfs, --network none", try_with(&|spec| spec.sandbox = true)),
        Check::new("gpus", &format!("--gpus; this host has {gpus}"), try_with(&|spec| spec.gpus = Some(0))),
    ];
    Diagnosis { cgroups: host.kind(), checks }
}

/// What to tell the user of a job whose `write_bps` will not hold for writes that go through the page cache.
pub fn write_limit_notice(spec: &crate::JobSpec) -> Option<&'static str> {
    (spec.jobs().any(|job| !job.write_bps.is_empty()) && !limits_buffered_writes(&Host::read()))
        .then_some("on cgroup v1, --write-bps holds only for direct and synchronous writes: boot with v2 to limit all")
}

fn limits_buffered_writes(host: &Host) -> bool {
    !host.hierarchies.iter().any(|it| it.version == Version::V1 && it.roles.intersects(Roles::IO | Roles::MEMORY))
}

/// Whether jobs get namespaces.
pub(crate) fn has_namespaces() -> bool {
    probe(&|_| {}) == Ok(true)
}

/// Takes a job as far as `exec`, and says whether it had namespaces.
fn probe(change: &dyn Fn(&mut JobSpec)) -> Result<bool, String> {
    const NOT_FOUND: u8 = 127;
    let mut spec = JobSpec::new([""]);
    change(&mut spec);
    let order = Order::new(&spec, Owner::Program { controls: false }, Set::default());
    match order.and_then(|order| Keeper::launch(order, &Fittings::default())) {
        Ok(mut keeper) => match keeper.wait() {
            report if report.exit_status == NOT_FOUND => Ok(keeper.has_namespaces),
            report => Err(report.message),
        },
        Err(Error::Unenforceable { reason, .. }) => Err(reason),
        Err(error) => Err(error.to_string()),
    }
}
