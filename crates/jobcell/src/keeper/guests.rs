//! Guests: commands that a client runs inside a job.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use arrayvec::ArrayVec;
use jobcell_core::verdict::Ending;
use rustix::{
    io::Errno,
    process::{Pid, PidfdFlags, pidfd_open},
};

use super::launcher::{Entry, Launcher};
use crate::{
    cgroup::Parents,
    failure::{Failure, Step, at},
    plan::Plan,
    protocol::{Notice, Passed},
};

#[derive(Default)]
pub struct Guests<'a>(ArrayVec<Guest<'a>, 16>);

struct Guest<'a> {
    launcher: Launcher<'a>,
    /// Who waits for the exit status.
    client: Option<OwnedFd>,
}

impl<'a> Guests<'a> {
    pub fn start(
        &mut self,
        plan: &'a Plan,
        parents: &Parents,
        main: Pid,
        passed: Passed,
        terminal: bool,
    ) -> Result<(), Failure> {
        let [command, stdin, stdout, stderr, client] =
            passed.into_inner().map_err(|_| Failure::new(Step::Streams, Errno::MFILE))?;
        if self.0.is_full() {
            return Err(Failure::new(Step::Fork, Errno::AGAIN));
        }
        let main = pidfd_open(main, PidfdFlags::empty()).map_err(at(Step::Fork))?;
        let entry = Entry::Guest { main: main.as_fd(), command: command.as_fd(), terminal };
        let stdio = [&stdin, &stdout, &stderr].map(|fd| Some(fd.as_fd()));
        self.0.push(Guest { launcher: Launcher::start(plan, parents, stdio, entry, false)?, client: Some(client) });
        Ok(())
    }

    /// The sockets of those who wait, which become readable when they stop waiting.
    pub fn waiting(&self) -> impl Iterator<Item = (usize, BorrowedFd<'_>)> {
        self.0.iter().enumerate().filter_map(|(index, guest)| Some((index, guest.client.as_ref()?.as_fd())))
    }

    /// Kills a guest that nobody waits for.
    pub fn evict(&mut self, index: usize) {
        if let Some(guest) = self.0.get_mut(index) {
            guest.client = None;
            guest.launcher.await_birth();
            guest.launcher.kill();
        }
    }

    /// Takes note of a child of the keeper that has ended.
    pub fn reaped(&mut self, pid: Pid, ending: Ending) {
        for guest in &mut self.0 {
            if let Some(client) = guest.launcher.reaped(pid).then(|| guest.client.take()).flatten() {
                match (guest.launcher.failure(), ending) {
                    (Some(failure), _) => Notice::NotRun(failure.exit_status(), failure.errno.raw_os_error()),
                    (None, Ending::Code(code)) => Notice::Exited(code),
                    (None, Ending::Signal(signal)) => Notice::Exited(signal.exit_status()),
                }
                .send(client);
            }
        }
        if let Some(index) = self.0.iter().position(|guest| guest.launcher.is_over()) {
            self.0.remove(index).launcher.release();
        }
    }
}
