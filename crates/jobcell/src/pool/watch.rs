use std::{
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::Arc,
};

use jobcell_core::Report;
use rustix::{io::Errno, net::RecvFlags};

use super::files::Files;
use crate::{job::lost, protocol::Reply};

/// Waits for a job of a pool. Its descriptor becomes readable when the job has ended. Dropping it disturbs nothing.
#[derive(Debug)]
pub struct Watch {
    socket: OwnedFd,
    key: Box<str>,
    files: Arc<Files>,
    shortage: Option<Box<str>>,
}

impl Watch {
    pub(super) fn new(socket: OwnedFd, key: &str, files: &Arc<Files>) -> Self {
        Self { socket, key: key.into(), files: Arc::clone(files), shortage: None }
    }

    /// The report, if the job has ended. It is `lost` if the keeper has died without one.
    pub fn try_report(&mut self) -> Option<Report> {
        loop {
            match Reply::receive(&self.socket, RecvFlags::DONTWAIT) {
                Ok(Reply::Ended(report)) => return Some(report),
                Ok(Reply::Refused(cause)) => self.shortage = Some(cause.into()),
                Ok(_) => {}
                Err(Errno::AGAIN) => return None,
                // If the file cannot be read right now, the descriptor stays readable and we are asked again.
                Err(_) => return Some(self.files.report(&self.key).ok()?.unwrap_or_else(|| lost(None))),
            }
        }
    }

    /// After a report: what the host lacked, if nothing of the job began for a reason that may pass. Once the job is
    /// forgotten, it can be started again under its key.
    pub fn shortage(&self) -> Option<&str> {
        self.shortage.as_deref()
    }

    /// Whether the keeper is gone, and so all of the job. After a report that says `stuck`, the descriptor becomes
    /// readable once more when that is so.
    pub fn is_released(&mut self) -> bool {
        let last = std::iter::repeat_with(|| Reply::receive(&self.socket, RecvFlags::DONTWAIT)).find_map(Result::err);
        last != Some(Errno::AGAIN)
    }
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
