//! Mount attributes, filters and the loopback interface.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use linux_raw_sys::{general as linux, ioctl};
use rustix::{
    io::{Errno, Result},
    mount::MountAttrFlags,
    net::{AddressFamily, SocketFlags, SocketType, socket_with},
    process::{Resource, Rlimit, getrlimit, setrlimit},
};

use crate::call;

fn change_mounts(top: BorrowedFd, change: linux::mount_attr) -> Result<()> {
    let flags = linux::AT_EMPTY_PATH | linux::AT_RECURSIVE;
    // SAFETY: the path is a string, and the struct has the size that is given.
    unsafe { call!(mount_setattr, top.as_raw_fd(), c"".as_ptr(), flags, &raw const change, size_of_val(&change)) }
        .map(drop)
}

/// Adds attributes to a mount and to all below it. What is mounted elsewhere later, and would lack them, stays away.
pub fn restrict_mounts(top: impl AsFd, attributes: MountAttrFlags) -> Result<()> {
    let (attr_set, propagation) = (attributes.bits().into(), linux::MS_PRIVATE.into());
    change_mounts(top.as_fd(), linux::mount_attr { attr_set, attr_clr: 0, propagation, userns_fd: 0 })
}

/// Makes mounts that are not attached yet show the owners of their files as a user namespace maps them.
pub fn map_owners(top: impl AsFd, namespace: impl AsFd) -> Result<()> {
    let (attr_set, userns_fd) = (linux::MOUNT_ATTR_IDMAP.into(), namespace.as_fd().as_raw_fd() as u64);
    change_mounts(top.as_fd(), linux::mount_attr { attr_set, attr_clr: 0, propagation: 0, userns_fd })
}

/// Brings up the loopback interface of a new network namespace.
pub fn raise_loopback() -> Result<()> {
    const UP: u8 = 1;
    let socket = socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    // An `ifreq`: the name, and the flags from byte 16 on.
    let mut request = [0u8; 40];
    (request[0], request[1], request[16]) = (b'l', b'o', UP);
    // SAFETY: the pointer is to as many bytes as the request reads.
    unsafe { call!(ioctl, socket.as_raw_fd(), ioctl::SIOCSIFFLAGS, request.as_ptr()).map(drop) }
}

/// An instruction of classic BPF.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct Instruction {
    /// The operation.
    pub code: u16,
    /// How many instructions a jump skips if its test holds, and if not.
    pub skip: [u8; 2],
    /// The operand.
    pub value: u32,
}

/// Puts the calling thread, and all that it starts, under a seccomp filter.
pub fn filter_calls(program: &[Instruction]) -> Result<()> {
    const SET_MODE_FILTER: usize = 1;
    let header = [program.len(), program.as_ptr().expose_provenance()];
    // SAFETY: on these little-endian machines the two words are a `sock_fprog` for the slice.
    unsafe { call!(seccomp, SET_MODE_FILTER, 0, header.as_ptr()).map(drop) }
}

/// Adds an eBPF program to those that must allow each use of a device in a v2 cgroup. It goes with the cgroup.
pub fn filter_devices(cgroup: impl AsFd, program: &[u64]) -> Result<()> {
    const PROG_LOAD: usize = 5;
    const PROG_ATTACH: usize = 8;
    const PROG_TYPE_DEVICE: u64 = 15;
    const ATTACH_TYPE_DEVICE: u32 = 6;
    const ALLOW_MULTI: u32 = 2;
    let [code, licence] = [program.as_ptr().expose_provenance(), c"MIT".as_ptr().expose_provenance()];
    let load = [PROG_TYPE_DEVICE | (program.len() as u64) << 32, code as u64, licence as u64];
    // SAFETY: each array is the start of the `bpf_attr` of its command, and the first call gives a new descriptor.
    unsafe {
        let load = || rustix::io::retry_on_intr(|| call!(bpf, PROG_LOAD, load.as_ptr(), size_of_val(&load)));
        let loaded = match load() {
            Err(Errno::PERM) => with_most_locked_memory(load),
            loaded => loaded,
        }?;
        let loaded = OwnedFd::from_raw_fd(loaded as i32);
        let attach = [cgroup.as_fd().as_raw_fd() as u32, loaded.as_raw_fd() as u32, ATTACH_TYPE_DEVICE, ALLOW_MULTI];
        call!(bpf, PROG_ATTACH, attach.as_ptr(), size_of_val(&attach)).map(drop)
    }
}

/// Linux 5.10 counts all of root's programs, a page or more each, against the loader's limit, which is often 64 KiB.
fn with_most_locked_memory<T>(work: impl FnOnce() -> T) -> T {
    let before = getrlimit(Resource::Memlock);
    let raise = |limit| setrlimit(Resource::Memlock, Rlimit { current: limit, maximum: limit });
    let _ = raise(None).or_else(|_| raise(before.maximum));
    let result = work();
    let _ = setrlimit(Resource::Memlock, before);
    result
}
