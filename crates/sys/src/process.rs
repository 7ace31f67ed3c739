//! Executing, ending and reaping processes.

use std::{
    ffi::CStr,
    mem::zeroed,
    os::fd::{AsRawFd, BorrowedFd},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use linux_raw_sys::general as linux;
use rustix::{
    io::{Errno, Result},
    process::Pid,
    thread::UnshareFlags,
};

use crate::call;

/// Ends the process at once.
pub fn exit(status: u8) -> ! {
    loop {
        // SAFETY: it takes no pointer.
        let _ = unsafe { call!(exit_group, status) };
    }
}

/// The time since boot, without suspensions of the machine.
pub fn now() -> Duration {
    let mut time = linux::__kernel_timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to the struct that the call fills.
    let _ = unsafe { call!(clock_gettime, linux::CLOCK_MONOTONIC, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The process group of this process, unless it has no number in our PID namespace.
pub fn process_group() -> Option<Pid> {
    // SAFETY: it takes no pointer.
    unsafe { call!(getpgid, 0) }.ok().and_then(|group| Pid::from_raw(group as i32))
}

/// Gives the calling thread new namespaces. It keeps its descriptor table.
pub fn unshare(flags: UnshareFlags) -> Result<()> {
    // SAFETY: only `FILES` could invalidate descriptors that other threads hold.
    unsafe { rustix::thread::unshare_unsafe(flags - UnshareFlags::FILES) }
}

/// Makes `fd`, which is not one of them, standard stream number `stream` of the program that is executed next.
///
/// # Safety
/// The process uses whatever had that number no more.
pub unsafe fn install(fd: BorrowedFd, stream: usize) -> Result<()> {
    // SAFETY: it takes no pointer, and the caller gives up the number.
    unsafe { call!(dup3, fd.as_raw_fd(), stream, 0).map(drop) }
}

/// Strings that each end in NUL, one after another.
#[derive(Debug, Clone, Copy)]
pub struct Strings<'a>(pub &'a [u8]);

impl<'a> Iterator for Strings<'a> {
    type Item = &'a CStr;

    fn next(&mut self) -> Option<&'a CStr> {
        let string = CStr::from_bytes_until_nul(self.0).ok()?;
        self.0 = &self.0[string.count_bytes() + 1..];
        Some(string)
    }
}

/// Executes a program, or says why not. `table` needs a word for each string, and two more.
pub fn exec<'a>(path: &CStr, args: impl Iterator<Item = &'a CStr>, env: Strings, table: &[AtomicUsize]) -> Errno {
    fn fill<'a>(strings: impl Iterator<Item = &'a CStr>, table: &[AtomicUsize]) -> Option<&[AtomicUsize]> {
        let mut slots = table.iter();
        for pointer in strings.map(|string| string.as_ptr().expose_provenance()).chain([0]) {
            slots.next()?.store(pointer, Relaxed);
        }
        Some(slots.as_slice())
    }
    let Some(rest) = fill(args, table).filter(|rest| fill(env, rest).is_some()) else { return Errno::TOOBIG };
    // SAFETY: both tables end in null, and point to strings that are still borrowed.
    unsafe { call!(execve, path.as_ptr(), table.as_ptr(), rest.as_ptr()) }.err().unwrap_or(Errno::INVAL)
}

/// What became of a child.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reaped {
    /// It exited with this code.
    Exited(u8),
    /// This signal ended it.
    Killed(i32),
    /// This signal stopped it.
    Stopped(i32),
}

/// Waits for `child` to end. Without one, takes the news of any child, if there is news: `CHILD` if none is left.
pub fn reap(child: Option<Pid>) -> Result<Option<(Pid, Reaped)>> {
    let (target, flags) = child.map_or((-1, linux::WNOHANG | linux::WUNTRACED), |pid| (pid.as_raw_pid(), 0));
    let mut status = 0i32;
    // SAFETY: the pointer is to the integer that the call fills.
    let pid = rustix::io::retry_on_intr(|| unsafe { call!(wait4, target, &raw mut status, flags | linux::__WALL, 0) })?;
    let reaped = match status & 0x7f {
        0 => Reaped::Exited((status >> 8) as u8),
        0x7f => Reaped::Stopped((status >> 8) & 0xff),
        signal => Reaped::Killed(signal),
    };
    Ok(Pid::from_raw(pid as i32).map(|pid| (pid, reaped)))
}

/// Whose use of resources is asked for.
#[derive(Debug, Clone, Copy)]
pub enum Who {
    /// This process's.
    Own = 0,
    /// That of all descendants that have been waited for.
    Reaped = -1,
}

/// What `getrusage` tells.
#[derive(Debug, Clone, Copy)]
pub struct Consumed {
    /// In user and kernel mode.
    pub cpu: Duration,
    /// The greatest resident size of one process, in bytes.
    pub resident: u64,
    /// Bytes read from disks.
    pub read: u64,
    /// Bytes written to files on disks.
    pub written: u64,
}

/// What has been used so far.
pub fn consumed(who: Who) -> Consumed {
    // SAFETY: it is a struct of integers, and the one that the call fills.
    let usage = unsafe {
        let mut usage: linux::rusage = zeroed();
        let _ = call!(getrusage, who as isize, &raw mut usage);
        usage
    };
    let time = |time: linux::__kernel_old_timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    Consumed {
        cpu: time(usage.ru_utime) + time(usage.ru_stime),
        resident: usage.ru_maxrss as u64 * 1024,
        read: usage.ru_inblock as u64 * 512,
        written: usage.ru_oublock as u64 * 512,
    }
}
