//! Giving a thing to one job at a time, across users and without state that could outlive the job.
//!
//! Each thing is a byte of `/dev`, which anyone may lock and the kernel unlocks when its holder dies. A directory takes
//! only shared locks, so a taker locks first, and backs off if someone else has the byte too.

use std::{
    os::fd::{AsFd, BorrowedFd},
    time::Duration,
};

use rustix::rand::{GetRandomFlags, getrandom};

use crate::{Error, cgroup::Dir};

/// The GPUs, ports and named volumes that are a job's for as long as this, or a copy of its descriptor, is open.
#[derive(Debug)]
pub struct Lease(Dir);

impl AsFd for Lease {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn random() -> u16 {
    let mut bytes = [0; 2];
    let _ = getrandom(&mut bytes, GetRandomFlags::INSECURE);
    u16::from_ne_bytes(bytes)
}

impl Lease {
    /// One that holds nothing yet.
    pub fn new() -> Result<Self, Error> {
        Dir::open(c"/dev").map(Self).map_err(Error::io("open /dev, where GPUs and ports are locked"))
    }

    /// Whether no other lease has the thing.
    pub(super) fn is_free(&self, key: u64) -> bool {
        jobcell_sys::is_held(self, key) == Ok(false)
    }

    /// Takes the thing, unless another lease has it.
    pub(super) fn take(&self, key: u64) -> bool {
        while self.is_free(key) && jobcell_sys::hold(self, key).is_ok() {
            if self.is_free(key) {
                return true;
            }
            let _ = jobcell_sys::let_go(self, Some(key));
            pause();
        }
        false
    }

    /// Gives all back at once, whoever else has the descriptor. This allocates nothing.
    pub fn end(&self) {
        let _ = jobcell_sys::let_go(self, None);
    }
}

/// Up to 2 ms, so that two takers fall out of step.
pub fn pause() {
    std::thread::sleep(Duration::from_micros(u64::from(random()) % 2000));
}
