//! The mount and IPC namespaces of a job. Its PID namespace is the keeper's.

use std::{ffi::CString, os::fd::BorrowedFd};

use rustix::{
    io::{Errno, Result},
    mount::{MountFlags, MountPropagationFlags, mount, mount_change, mount_remount},
    thread::{ThreadNameSpaceType, UnshareFlags, move_into_thread_name_spaces},
};

const INERT: MountFlags = MountFlags::NOSUID.union(MountFlags::NODEV).union(MountFlags::NOEXEC);

/// Whether an error says that this caller can have no namespaces, as in most containers and in a chroot.
pub fn are_refused(errno: Errno) -> bool {
    matches!(errno, Errno::PERM | Errno::ACCESS | Errno::INVAL | Errno::NOSPC | Errno::NOSYS | Errno::NOENT)
}

/// Gives the calling process new ones, with a `/proc` and a `/dev/shm` of their own, and these mounts read-only.
pub fn create(read_only: &[CString]) -> Result<()> {
    jobcell_sys::unshare(UnshareFlags::NEWNS | UnshareFlags::NEWIPC)?;
    // What the host mounts later still appears here, but nothing goes the other way.
    mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    mount(c"proc", c"/proc", c"proc", INERT, None)?;
    match mount(c"tmpfs", c"/dev/shm", c"tmpfs", MountFlags::NOSUID | MountFlags::NODEV, None) {
        Ok(()) | Err(Errno::NOENT) => {}
        Err(errno) => return Err(errno),
    }
    protect(read_only)
}

/// Makes these mounts read-only.
pub fn protect(read_only: &[CString]) -> Result<()> {
    read_only.iter().try_for_each(|point| {
        match mount_remount(&**point, INERT | MountFlags::BIND | MountFlags::RDONLY, c"") {
            // Another mount covers it.
            Err(Errno::NOENT | Errno::INVAL) => Ok(()),
            result => result,
        }
    })
}

/// Moves the calling process into those of the process of a pidfd, if the job has any.
pub fn join(main: BorrowedFd, has_namespaces: bool) -> Result<()> {
    let kinds = ThreadNameSpaceType::MOUNT | ThreadNameSpaceType::INTER_PROCESS_COMMUNICATION;
    if has_namespaces { move_into_thread_name_spaces(main, kinds) } else { Ok(()) }
}
