//! Requests to the keeper of a running job.

use std::{
    io::Write,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use jobcell_core::{JobSpec, Resize, Signal, Stats, Text, recording::Recording};
use rustix::{
    event::{PollFd, PollFlags, poll},
    fs::{MemfdFlags, memfd_create},
    io::Errno,
    net::RecvFlags,
};

use crate::{
    Error,
    keeper::LONGEST_GUEST_COMMAND,
    plan::joined,
    protocol::{self, Reply, Request},
};

/// A keeper answers at once, unless it has been stopped or the machine is in trouble.
const PATIENCE: Duration = Duration::from_secs(5);

/// A handle on a running job, which any thread may use. Once the job has ended, each call gives [`Error::Ended`].
#[derive(Debug, Clone)]
pub struct Control(Arc<Mutex<Line>>);

#[derive(Debug)]
struct Line {
    socket: OwnedFd,
    /// Requests whose replies have yet to come.
    unanswered: usize,
}

impl Control {
    pub(crate) fn new(socket: OwnedFd) -> Self {
        Self(Arc::new(Mutex::new(Line { socket, unanswered: 0 })))
    }

    /// Sends a signal to the main process. What the job makes of it is its own ending.
    pub fn signal(&self, signal: Signal) -> Result<(), Error> {
        self.ask(Request::Signal(signal), &[]).map(drop)
    }

    /// Ends the job, with the outcome `canceled`: sends `signal` to every process, and SIGKILL after the grace period.
    /// It does not wait for the end.
    pub fn cancel(&self, signal: Signal) -> Result<(), Error> {
        self.ask(Request::Cancel(signal), &[]).map(drop)
    }

    /// Freezes every process of the job. They cannot tell, and the job's timeout runs on.
    pub fn suspend(&self) -> Result<(), Error> {
        self.ask(Request::Suspend, &[]).map(drop)
    }

    /// Lets a suspended job go on.
    pub fn resume(&self) -> Result<(), Error> {
        self.ask(Request::Resume, &[]).map(drop)
    }

    /// Changes limits. Less memory than the job needs at the moment is refused.
    pub fn resize(&self, size: Resize) -> Result<(), Error> {
        size.validate()?;
        self.ask(Request::Resize(size), &[]).map(drop)
    }

    /// What the job uses now, and has used so far.
    pub fn stats(&self) -> Result<Stats, Error> {
        match self.ask(Request::Stats, &[])? {
            Reply::Stats(stats) => Ok(stats),
            _ => Err(Error::Ended),
        }
    }

    /// What the job has used over time, up to now. `None` while it is being prepared, or if it has no memory cgroup.
    pub fn recording(&self) -> Result<Option<Recording>, Error> {
        match self.ask(Request::Recording, &[])? {
            Reply::Recording(recording) => Ok(recording.map(|recording| *recording)),
            _ => Err(Error::Ended),
        }
    }

    /// Runs another command inside the job: under its limits, in its namespaces, as its user, and with its variables
    /// and its [`workdir`](JobSpec::workdir). With `terminal`, the first stream becomes the command's terminal.
    ///
    /// Up to 16 can run at once, each with up to 128 KiB of arguments.
    pub fn exec(&self, command: &[Text], stdio: [BorrowedFd; 3], terminal: bool) -> Result<Exec, Error> {
        JobSpec::new(command).validate()?;
        let args = joined(command);
        if args.len() > LONGEST_GUEST_COMMAND {
            return Err(Error::Invalid("the command is longer than 128 KiB: put it into a script".into()));
        }
        let prepare = || -> std::io::Result<_> {
            let mut file = std::fs::File::from(memfd_create(c"command", MemfdFlags::CLOEXEC)?);
            file.write_all(&args)?;
            Ok((file, protocol::pair()?))
        };
        let (file, (socket, theirs)) = prepare().map_err(Error::io("pass the command to the job's keeper"))?;
        self.ask(Request::Exec { terminal }, &[file.as_fd(), stdio[0], stdio[1], stdio[2], theirs.as_fd()])?;
        Ok(Exec { socket, program: command[0].clone(), errors: stdio[2].try_clone_to_owned().ok() })
    }

    pub(crate) fn ask(&self, request: Request, fds: &[BorrowedFd]) -> Result<Reply, Error> {
        let mut line = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let failed = |errno| match errno {
            Errno::PIPE | Errno::CONNRESET | Errno::CONNREFUSED => Error::Ended,
            Errno::AGAIN => Error::Refused("the job's keeper does not answer: has it been stopped?".into()),
            errno => Error::io("reach the job's keeper")(errno),
        };
        request.send(&line.socket, fds).map_err(failed)?;
        line.unanswered += 1;
        loop {
            let mut ready = [PollFd::new(&line.socket, PollFlags::IN)];
            let _ = rustix::io::retry_on_intr(|| poll(&mut ready, PATIENCE.try_into().ok().as_ref()));
            let reply = Reply::receive(&line.socket, RecvFlags::DONTWAIT).map_err(failed)?;
            if matches!(reply, Reply::Ended(_)) {
                return Err(Error::Ended);
            }
            line.unanswered -= 1;
            match reply {
                // It answers a request that we have given up on.
                _ if line.unanswered > 0 => {}
                Reply::TooLate => return Err(Error::Ended),
                Reply::Refused(reason) => return Err(Error::Refused(reason)),
                reply => return Ok(reply),
            }
        }
    }
}

/// A command that runs inside a job. Its descriptor becomes readable when it has ended. Dropping it kills the command.
#[derive(Debug)]
pub struct Exec {
    socket: OwnedFd,
    program: Text,
    errors: Option<OwnedFd>,
}

impl Exec {
    /// Waits for the command, and returns its status as a shell would. If it could not be run, the reason goes to its
    /// standard error.
    pub fn wait(self) -> Result<u8, Error> {
        match Reply::receive(&self.socket, RecvFlags::empty()) {
            Ok(Reply::Exited(status)) => Ok(status),
            Ok(Reply::NotRun(status, errno)) => {
                let cause = jobcell_sys::describe(Errno::from_raw_os_error(errno));
                if let Some(errors) = self.errors {
                    let _ = writeln!(std::fs::File::from(errors), "jobcell: cannot run {}: {cause}", self.program);
                }
                Ok(status)
            }
            _ => Err(Error::Ended),
        }
    }
}

impl AsFd for Exec {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
