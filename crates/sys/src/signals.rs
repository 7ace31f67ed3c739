//! Masks, dispositions and `signalfd`. Signals go by number, since real-time ones pass through too.

use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

use linux_raw_sys::general as linux;
use rustix::io::Result;

use crate::call;

const DEFAULT: usize = 0;
const IGNORE: usize = 1;

/// A set of signals.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Set(u64);

impl Set {
    /// Every signal.
    pub const ALL: Self = Self(!0);

    /// The signals of this set that are not in `other`.
    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// Adds the set to the calling thread's mask, and returns the mask as it was.
    pub fn block(self) -> Self {
        self.apply(linux::SIG_BLOCK)
    }

    /// Makes the set the calling thread's mask, and returns the mask as it was.
    pub fn mask(self) -> Self {
        self.apply(linux::SIG_SETMASK)
    }

    fn apply(self, how: u32) -> Self {
        let mut old = 0u64;
        // SAFETY: both pointers are to a kernel signal set, whose size is given.
        let _ = unsafe { call!(rt_sigprocmask, how, &raw const self.0, &raw mut old, 8) };
        Self(old)
    }
}

impl From<u64> for Set {
    fn from(bits: u64) -> Self {
        Self(bits)
    }
}

impl From<Set> for u64 {
    fn from(set: Set) -> Self {
        set.0
    }
}

impl FromIterator<i32> for Set {
    fn from_iter<I: IntoIterator<Item = i32>>(signals: I) -> Self {
        Self(signals.into_iter().fold(0, |set, signal| set | 1 << (signal - 1)))
    }
}

/// Sets the handler to `DEFAULT` or `IGNORE`, if one is given, and returns the one that was there.
fn handler(signal: i32, new: Option<usize>) -> usize {
    let (action, mut old) = ([new.unwrap_or(DEFAULT), 0, 0, 0], [0usize; 4]);
    let action = if new.is_some() { action.as_ptr() } else { std::ptr::null() };
    // SAFETY: the kernel's `sigaction` is four words with the handler first, and ours is no function.
    let _ = unsafe { call!(rt_sigaction, signal, action, old.as_mut_ptr(), 8) };
    old[0]
}

/// Whether the process ignores `signal`.
pub fn is_ignored(signal: i32) -> bool {
    handler(signal, None) == IGNORE
}

/// Makes the process ignore `signal`, or gives it its default action. Returns whether it was ignored.
pub fn set_ignored(signal: i32, ignored: bool) -> bool {
    handler(signal, Some(if ignored { IGNORE } else { DEFAULT })) == IGNORE
}

pub(crate) fn drop_handlers() {
    for signal in (1..=64).filter(|signal| handler(*signal, None) > IGNORE) {
        set_ignored(signal, false);
    }
}

/// Sends `signal` to whatever `target` means to `kill(2)`.
pub fn kill(target: i32, signal: i32) -> Result<()> {
    // SAFETY: it takes no pointer.
    unsafe { call!(kill, target, signal).map(drop) }
}

/// Sends `signal` to the process of a pidfd or of a directory in `/proc`.
pub fn send(process: impl AsFd, signal: i32) -> Result<()> {
    // SAFETY: the one pointer is null.
    unsafe { call!(pidfd_send_signal, std::os::fd::AsRawFd::as_raw_fd(&process.as_fd()), signal, 0, 0).map(drop) }
}

/// A signal that has arrived.
#[derive(Debug, Clone, Copy)]
pub struct Arrival {
    /// Its number.
    pub signal: i32,
    /// Whether the kernel sent it, as it does for a terminal.
    pub from_kernel: bool,
    /// The sender's pid, which is 0 outside our PID namespace, and its user.
    pub sender: (i32, u32),
    /// Whether it came by `kill`, for which the kernel vouches for the sender.
    pub by_kill: bool,
}

/// Signals that are blocked and read as data.
#[derive(Debug)]
pub struct Inbox(OwnedFd);

impl Inbox {
    /// Receives the signals of `set`, which the caller keeps blocked.
    pub fn new(set: Set) -> Result<Self> {
        // SAFETY: the pointer is to a kernel signal set, and the result is a new descriptor.
        unsafe {
            let fd = call!(signalfd4, -1isize, &raw const set.0, 8, linux::O_CLOEXEC | linux::O_NONBLOCK)?;
            Ok(Self(OwnedFd::from_raw_fd(fd as i32)))
        }
    }

    /// The next signal, if one is pending.
    pub fn take(&self) -> Option<Arrival> {
        let mut info = [0u8; 128];
        rustix::io::read(&self.0, &mut info).ok()?;
        let field = |index: usize| i32::from_ne_bytes(info.as_chunks().0[index]);
        Some(Arrival {
            signal: field(0),
            from_kernel: field(2) == linux::SI_KERNEL as i32,
            sender: (field(3), field(4) as u32),
            by_kill: field(2) == linux::SI_USER as i32,
        })
    }
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
