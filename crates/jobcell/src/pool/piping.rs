//! The standard streams of a pool's job: no input, and a pipe to each log.

use std::{
    fs::File,
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::PathBuf,
};

use rustix::{
    pipe::{PipeFlags, pipe_with},
    process::{Gid, Uid},
};

use super::Logs;
use crate::{
    Error,
    plan::{Log, Order, c_path},
};

#[derive(Debug)]
pub struct Piping {
    null: File,
    /// The reading and the writing end of each.
    pipes: [(OwnedFd, OwnedFd); 2],
}

impl Piping {
    pub fn new(order: &Order) -> io::Result<Self> {
        let pipe = || -> io::Result<_> {
            let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
            rustix::io::ioctl_fionbio(&reader, true)?;
            // Or the job could not open /dev/stdout.
            if let Some(user) = order.identity() {
                rustix::fs::fchown(&writer, Some(Uid::from_raw(user.uid)), Some(Gid::from_raw(user.gid)))?;
            }
            Ok((reader, writer))
        };
        Ok(Self { null: File::open("/dev/null")?, pipes: [pipe()?, pipe()?] })
    }

    /// The job's ends.
    pub fn stdio(&self) -> [Option<BorrowedFd<'_>>; 3] {
        [self.null.as_fd(), self.pipes[0].1.as_fd(), self.pipes[1].1.as_fd()].map(Some)
    }

    /// The keeper's ends.
    pub fn output(&self) -> io::Result<[OwnedFd; 2]> {
        Ok([self.pipes[0].0.try_clone()?, self.pipes[1].0.try_clone()?])
    }
}

impl Logs {
    pub(crate) fn plan(&self, order: &Order) -> Result<[Log; 2], Error> {
        let is_guests = order.submitter.is_some_and(|user| user.uid != rustix::process::geteuid().as_raw());
        let log = |path: &PathBuf| {
            Ok::<_, Error>(Log { path: c_path(path)?, cap: self.cap, numbered_from: self.numbered_from, is_guests })
        };
        Ok([log(&self.stdout)?, log(&self.stderr)?])
    }
}
