use jobcell_core::{Cpus, Size};
use serde::{Deserialize, Serialize};

use crate::{
    Error,
    cgroup::{Dir, Host, Roles},
};

/// What all jobs of a pool may use together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capacity {
    /// CPU time per second.
    pub cpus: Cpus,
    /// Memory.
    pub memory: Size,
}

impl Capacity {
    /// What the machine, and the caller's cgroups and affinity, allow.
    pub fn available() -> Result<Self, Error> {
        let cpus = std::thread::available_parallelism().map_err(Error::io("count the CPUs"))?.get();
        let machine = rustix::system::sysinfo();
        let host = Host::read();
        let hierarchy = host.hierarchies.iter().find(|hierarchy| hierarchy.roles.contains(Roles::MEMORY));
        let cgroups =
            hierarchy.into_iter().flat_map(|it| it.own.ancestors().take_while(|path| path.starts_with(&it.mount)));
        let limits = cgroups
            .flat_map(Dir::open)
            .filter_map(|dir| dir.number("memory.max").or(dir.number("memory.limit_in_bytes")));
        let memory = limits.fold(machine.totalram * u64::from(machine.mem_unit), u64::min);
        Ok(Self { cpus: Cpus::try_from(cpus as f64).unwrap_or(Cpus::ONE), memory: Size::from_bytes(memory) })
    }
}
