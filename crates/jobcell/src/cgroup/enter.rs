//! The ways into a job's cgroups, for the process that is about to become part of it. Nothing here allocates.

use std::{
    fmt::Write,
    os::fd::{BorrowedFd, OwnedFd},
};

use arrayvec::ArrayString;
use rustix::{
    fs::{Mode, OFlags, openat},
    io::{self, Errno},
};

use super::{Blueprint, LEAF, Roles, Version};

fn open(blueprint: &Blueprint, parent: BorrowedFd, below: &str, flags: OFlags) -> io::Result<OwnedFd> {
    let mut path = ArrayString::<64>::new();
    write!(path, "{}/{below}", blueprint.name).map_err(|_| Errno::NAMETOOLONG)?;
    openat(parent, path.as_str(), flags | OFlags::CLOEXEC, Mode::empty())
}

/// The v2 cgroup, if a process can be born in it. Older kernels, 5.10 among them, would leave that process its parent's
/// CPUs. So it moves in where a cpuset may lie between its keeper and itself: its own, or its group's.
pub fn birthplace(blueprint: &Blueprint, parents: &[BorrowedFd]) -> io::Result<Option<OwnedFd>> {
    let mut places = blueprint.places.iter();
    let unified = places.find(|(_, place)| place.version == Version::V2 && !place.roles.contains(Roles::CPUSET));
    unified.map(|(index, _)| open(blueprint, parents[*index], LEAF, OFlags::PATH)).transpose()
}

/// Moves the calling process in, on v2 only if it was not `born` there. On v1, a thread that moves itself through
/// `tasks` avoids a lock that takes milliseconds to get.
pub fn join(blueprint: &Blueprint, parents: &[BorrowedFd], born: bool) -> io::Result<()> {
    for (index, place) in &blueprint.places {
        let file = match place.version {
            Version::V1 => "tasks",
            Version::V2 if born => continue,
            Version::V2 => "job/cgroup.procs",
        };
        io::write(open(blueprint, parents[*index], file, OFlags::WRONLY)?, b"0")?;
    }
    Ok(())
}
