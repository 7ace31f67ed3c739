//! The system calls of jobcell that rustix lacks or leaves unsafe.
//!
//! Nothing here allocates, takes a lock or uses a thread-local, so all of it may run in a [`Child`].

#![allow(unsafe_code)]

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("jobcell runs on Linux, on x86_64 and aarch64");

pub mod calls;
mod clone;
mod confine;
mod files;
mod memory;
mod process;
pub mod quota;
pub mod signals;

pub use clone::{Child, fork, user_namespace, vfork_sibling};
pub use confine::{Instruction, filter_calls, filter_devices, map_owners, raise_loopback, restrict_mounts};
pub use files::{Keep, has_cgroup_programs, hold, is_held, let_go, peer_groups, peer_ids};
pub use memory::{Mapping, Paged};
pub use process::{Consumed, Reaped, Strings, Who, consumed, exec, exit, install, now, process_group, reap, unshare};

use rustix::io::Errno;

/// Makes a system call without libc. The caller vouches for the arguments.
macro_rules! call {
    ($name:ident $(, $argument:expr)*) => {
        syscalls::syscall!(syscalls::Sysno::$name $(, $argument)*)
            .map_err(|errno| rustix::io::Errno::from_raw_os_error(errno.into_raw()))
    };
}
use call;

/// What `strerror` would say.
pub fn describe(errno: Errno) -> &'static str {
    syscalls::Errno::new(errno.raw_os_error()).description().unwrap_or("Unknown error")
}
