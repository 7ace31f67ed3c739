//! What members and attempts share of a network that no CNI plugin has set up: its ports, or its loopback interface.

use std::{io, time::Duration};

use jobcell_core::{JobSpec, Network, group::Member};
use rustix::{
    process::{getegid, geteuid},
    thread::UnshareFlags,
};

use crate::{Error, GivenPort, Lease, patience::persist_for};

/// How long another thread of the steward may take to finish for stewards that were killed.
const PATIENCE: Duration = Duration::from_secs(30);

/// Returns the lease on the ports, which must be kept until the last member has ended.
pub fn share(spec: &JobSpec, members: &mut [Member]) -> Result<Option<Lease>, Error> {
    let is_reached = |member: &Member| member.job.health.as_ref().is_some_and(|health| health.program().is_none());
    if *spec.network() == Network::None && (members.len() > 1 || members.iter().any(is_reached)) {
        let reason = |error| format!("the kernel gives the group no network of its own ({error}): give --network host");
        withdraw().map_err(|error| Error::Unenforceable { option: "--network", reason: reason(error) })?;
        for Member { job, .. } in members.iter_mut() {
            job.network = Some(Network::Host);
            // As for any sandbox that sees neither the host's files nor its network.
            job.unix_sockets |= job.sandbox && job.has_own_root();
        }
    }
    if spec.port.is_empty() || spec.prepared.network.is_some() {
        return Ok(None);
    }
    let lease = Lease::new()?;
    let variables = GivenPort::variables(&lease.take_ports(spec)?);
    members.iter_mut().for_each(|member| member.job.env.extend(variables.clone()));
    Ok(Some(lease))
}

/// Moves this thread, and so all that it starts, into a network with nothing but a loopback interface. For an ordinary
/// user that takes a user namespace, which only a process with one thread can make.
fn withdraw() -> io::Result<()> {
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    if uid == 0 {
        jobcell_sys::unshare(UnshareFlags::NEWNET)?;
    } else {
        persist_for(PATIENCE, || !std::fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() > 1));
        jobcell_sys::unshare(UnshareFlags::NEWUSER | UnshareFlags::NEWNET)?;
        std::fs::write("/proc/self/setgroups", "deny")?;
        std::fs::write("/proc/self/uid_map", format!("{uid} {uid} 1"))?;
        std::fs::write("/proc/self/gid_map", format!("{gid} {gid} 1"))?;
    }
    Ok(jobcell_sys::raise_loopback()?)
}
