//! Descriptors, locks and what can be asked of them.

use std::{
    mem::MaybeUninit,
    os::fd::{AsFd, AsRawFd, RawFd},
};

use linux_raw_sys::{general as linux, net};
use rustix::{
    fs::{Mode, OFlags, RawDir},
    io::Result,
};

use crate::call;

/// The descriptors that a process keeps when it closes all that it has inherited.
#[derive(Debug)]
pub struct Keep {
    fds: [RawFd; 48],
    len: usize,
}

impl<F: AsFd> FromIterator<F> for Keep {
    fn from_iter<I: IntoIterator<Item = F>>(fds: I) -> Self {
        let mut keep = Self { fds: [0; 48], len: 0 };
        for fd in fds {
            keep.fds[keep.len] = fd.as_fd().as_raw_fd();
            keep.len += 1;
        }
        keep.fds[..keep.len].sort_unstable();
        keep
    }
}

impl Keep {
    /// Closes every other descriptor.
    ///
    /// # Safety
    /// The process uses none of them again.
    pub unsafe fn close_the_rest(&self) {
        let kept = &self.fds[..self.len];
        let mut first = 0;
        for next in kept.iter().map(|fd| *fd as u32).chain([u32::MAX]) {
            // SAFETY: it takes no pointer, and the caller gives up the numbers.
            if next > first && unsafe { call!(close_range, first, next - 1, 0) }.is_err() {
                // SAFETY: as above.
                return unsafe { close_one_by_one(kept) };
            }
            first = next.saturating_add(1);
        }
    }
}

/// For seccomp filters that are older than `close_range`.
unsafe fn close_one_by_one(kept: &[RawFd]) {
    let Ok(dir) = rustix::fs::open(c"/proc/self/fd", OFlags::DIRECTORY, Mode::empty()) else { return };
    let mut buffer = [MaybeUninit::uninit(); 1024];
    let mut entries = RawDir::new(&dir, &mut buffer);
    while let Some(Ok(entry)) = entries.next() {
        let fd = entry.file_name().to_str().ok().and_then(|name| name.parse().ok());
        if let Some(fd) = fd.filter(|fd| !kept.contains(fd) && *fd != dir.as_raw_fd()) {
            // SAFETY: the caller gives up the number.
            unsafe { rustix::io::close(fd) };
        }
    }
}

fn lock_call(fd: impl AsFd, command: u32, kind: u32, byte: Option<u64>) -> Result<u32> {
    let (l_start, l_len) = byte.map_or((0, 0), |byte| (byte as _, 1));
    let mut lock = linux::flock { l_type: kind as _, l_whence: 0, l_start, l_len, l_pid: 0 };
    // SAFETY: the pointer is to the struct that both commands take.
    unsafe { call!(fcntl, fd.as_fd().as_raw_fd(), command, &raw mut lock)? };
    Ok(lock.l_type as u32)
}

/// Takes a shared lock on one byte of a file or directory, until this open file is closed.
pub fn hold(fd: impl AsFd, byte: u64) -> Result<()> {
    lock_call(fd, linux::F_OFD_SETLK, linux::F_RDLCK, Some(byte)).map(drop)
}

/// Gives up this open file's lock on one byte, or on all.
pub fn let_go(fd: impl AsFd, byte: Option<u64>) -> Result<()> {
    lock_call(fd, linux::F_OFD_SETLK, linux::F_UNLCK, byte).map(drop)
}

/// Whether another open file has a lock on the byte.
pub fn is_held(fd: impl AsFd, byte: u64) -> Result<bool> {
    lock_call(fd, linux::F_OFD_GETLK, linux::F_WRLCK, Some(byte)).map(|kind| kind != linux::F_UNLCK)
}

/// Whether BPF programs that filter devices, traffic or ports are attached to this v2 cgroup itself. Only root may ask.
pub fn has_cgroup_programs(cgroup: impl AsFd) -> bool {
    const PROG_QUERY: usize = 16;
    const INGRESS_EGRESS_DEVICE_BIND: [u32; 4] = [0, 1, 6, 8];
    INGRESS_EGRESS_DEVICE_BIND.into_iter().any(|attach_type| {
        // The kernel may write any part of its `bpf_attr`. Word 6 is the number of programs.
        let mut query = [0u32; 64];
        query[..2].copy_from_slice(&[cgroup.as_fd().as_raw_fd() as u32, attach_type]);
        // SAFETY: the pointer is to more bytes than a query has, and the pointers among them are null.
        unsafe { call!(bpf, PROG_QUERY, query.as_mut_ptr(), 32) }.is_ok() && query[6] > 0
    })
}

/// The user and group of a Unix socket's peer. rustix's call fails for one outside our PID namespace, whose pid is 0.
pub fn peer_ids(socket: impl AsFd) -> Result<(u32, u32)> {
    let mut credentials = [0u32; 3];
    let (fd, mut len) = (socket.as_fd().as_raw_fd(), size_of_val(&credentials) as u32);
    // SAFETY: the buffer has the length that is given.
    unsafe { call!(getsockopt, fd, net::SOL_SOCKET, net::SO_PEERCRED, credentials.as_mut_ptr(), &raw mut len)? };
    Ok((credentials[1], credentials[2]))
}

/// Puts the supplementary groups of a Unix socket's peer into `groups`, and returns how many there are.
pub fn peer_groups(socket: impl AsFd, groups: &mut [u32]) -> Result<usize> {
    let mut len = size_of_val(groups) as u32;
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: the buffer has the length that is given.
    unsafe { call!(getsockopt, fd, net::SOL_SOCKET, net::SO_PEERGROUPS, groups.as_mut_ptr(), &raw mut len)? };
    Ok(len as usize / size_of::<u32>())
}
