//! Jobs that outlive whoever starts them, for a queue that must survive its own death.
//!
//! A [`Pool`] hands each job to its starter, a small process that forks the keepers. A keeper listens on `KEY.sock` in
//! the pool's directory and leaves its report in `KEY.report`, so a later owner of the directory can [`Pool::adopt`] it.

mod capacity;
mod files;
mod home;
mod message;
mod piping;
mod room;
mod sentry;
mod starter;
mod variables;
mod watch;

use std::{
    borrow::Cow,
    os::{
        fd::AsFd,
        unix::{net::UnixStream, process::CommandExt},
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use jobcell_core::{JobSpec, Report, Size};
use rustix::{io::Errno, process::Resource};
use serde::{Deserialize, Serialize};

pub(crate) use self::piping::Piping;
pub use self::{
    capacity::Capacity, room::has_room_for_guest, starter::run_starter, variables::Variables, watch::Watch,
};
use self::{
    files::Files,
    message::{Hello, Message, Ready},
};
pub use crate::user::Identity;
use crate::{
    Control, Error,
    cgroup::needs,
    protocol::{self, Request},
    user::Account,
};

/// The argument at which the program that is named to [`Pool::open`] must call [`run_starter`].
pub const STARTER_ARGUMENT: &str = "--starter";

/// Where a job's output goes. Each file is made at its first byte, for its owner alone.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Logs {
    /// An absolute path.
    pub stdout: PathBuf,
    /// Likewise.
    pub stderr: PathBuf,
    /// The most that is kept of each stream. A file of half this size becomes `PATH.1`, in place of the one before.
    pub cap: Option<Size>,
    /// If given, the files are `PATH.N` from this number up, which anyone may read, and the last two are kept.
    pub numbered_from: Option<u32>,
}

/// A job for a pool. It has no input, and nothing of the process that starts it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    /// What to run.
    pub spec: JobSpec,
    /// Who has asked for it. Unless that is the pool's own user, the job runs as them, and can set no rlimit and enter
    /// no directory that they cannot.
    pub identity: Option<Identity>,
    /// The submitter's environment, which the job inherits as far as its spec lets it.
    #[serde(skip)]
    pub inherited: Variables,
    /// The job's file mode mask.
    pub umask: u32,
    /// Where its output goes.
    pub logs: Logs,
}

/// What has become of a job that an earlier owner of the pool was about to start.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "each is taken apart at once")]
pub enum Adopted {
    /// Its keeper lives.
    Running(Watch),
    /// It has ended.
    Ended(Report),
    /// It was never started, unless the machine has been restarted since.
    NotStarted,
    /// Its keeper has died without a report.
    Lost,
}

/// Whether this process is part of a job, so that a pool that it opened would end with that job.
pub fn is_inside_a_job() -> bool {
    let membership = std::fs::read("/proc/self/cgroup").unwrap_or_default();
    membership.split(|byte| b"/\n".contains(byte)).any(|name| crate::cgroup::id_of(name).is_some())
}

/// Starts jobs under one parent limit, and finds them again.
#[derive(Debug)]
pub struct Pool {
    program: PathBuf,
    hello: Hello,
    files: Arc<Files>,
    starter: Mutex<Starter>,
    ready: Ready,
}

#[derive(Debug)]
struct Starter {
    socket: UnixStream,
    process: Child,
}

impl Pool {
    /// Opens the pool in `dir`, once the starter of an earlier owner has dealt with all that it was sent. `starter` is
    /// the `jobcell` program. Call this before starting other processes: on cgroup v2 they may be in the way.
    pub fn open(starter: &Path, dir: &Path, capacity: Capacity) -> Result<Self, Error> {
        let files = Arc::new(Files::open(dir)?);
        let hello =
            Hello { dir: files.path().into(), capacity, files: rustix::process::getrlimit(Resource::Nofile).current };
        let (running, ready) = Starter::spawn(starter, &hello)?;
        Ok(Self { program: starter.into(), hello, files, starter: Mutex::new(running), ready })
    }

    /// What the pool cannot do on this host, a line each.
    pub fn notices(&self) -> &[String] {
        &self.ready.notices
    }

    /// Refuses a spec that could not be started here, as far as that can be told in advance.
    pub fn check(&self, spec: &JobSpec) -> Result<(), Error> {
        spec.validate()?;
        for job in spec.jobs() {
            Account::of(job)?;
            job.cpuset.iter().try_for_each(crate::cgroup::check_cpuset)?;
            crate::confine::check(job)?;
        }
        needs(spec).try_for_each(|(option, role)| match self.ready.lacking.get(&role.bits()) {
            Some(reason) => Err(Error::Unenforceable { option, reason: reason.clone() }),
            None => Ok(()),
        })
    }

    /// Starts a job under a key of letters, digits, `.`, `_` and `-` that has not been used before. It does not wait:
    /// a failure to launch comes as the job's report. After an error, the job has not been started.
    pub fn start(&self, key: &str, launch: &Launch) -> Result<Watch, Error> {
        files::check_key(key)?;
        let (ours, theirs) = protocol::pair().map_err(Error::io("connect to the job's keeper"))?;
        let prepared = Box::new(Cow::Borrowed(&launch.spec.prepared));
        let message = Message::Start { key: key.into(), launch: Box::new(Cow::Borrowed(launch)), prepared };
        let mut starter = self.starter();
        let send = |to: &Starter| message::send_with(&to.socket, &message, &launch.inherited.0, Some(theirs.as_fd()));
        if send(&starter).is_err() {
            let _ = starter.process.kill().and_then(|()| starter.process.wait());
            *starter = Starter::spawn(&self.program, &self.hello)?.0;
            send(&starter).map_err(Error::io("reach the starter"))?;
        }
        Ok(Watch::new(ours, key, &self.files))
    }

    /// Finds a job again. An error, such as running out of descriptors, says nothing about the job.
    pub fn adopt(&self, key: &str) -> Result<Adopted, Error> {
        // A keeper writes its report before it stops listening.
        let gone = match self.files.connect(key) {
            Ok(socket) => return Ok(Adopted::Running(Watch::new(socket, key, &self.files))),
            Err(Errno::NOENT) => Adopted::NotStarted,
            Err(Errno::CONNREFUSED) => Adopted::Lost,
            Err(errno) => return Err(Error::io("reach the job's keeper")(errno)),
        };
        Ok(self.files.report(key).map_err(Error::io("read the job's report"))?.map_or(gone, Adopted::Ended))
    }

    /// A handle on a job that has been started.
    pub fn control(&self, key: &str) -> Result<Control, Error> {
        let connected = self.files.connect(key).or_else(|_| {
            // The starter may not have got to it yet. It closes the socket when it has dealt with all before it.
            let (ours, theirs) = protocol::pair()?;
            if message::send(&self.starter().socket, &Message::Sync, Some(theirs.as_fd())).is_ok() {
                drop(theirs);
                let _ = Request::receive(ours);
            }
            self.files.connect(key)
        });
        match connected {
            Ok(socket) => Ok(Control::new(socket)),
            Err(Errno::NOENT | Errno::CONNREFUSED) => Err(Error::Ended),
            Err(errno) => Err(Error::io("reach the job's keeper")(errno)),
        }
    }

    /// Removes all trace of a job, once its report is safe elsewhere.
    pub fn forget(&self, key: &str) {
        if !self.files.has_report(key) {
            // Its keeper still holds the report, or has been killed and has left its cgroups.
            match self.files.connect(key) {
                Ok(socket) => _ = Request::Forget.send(socket, &[]),
                Err(_) => _ = message::send(&self.starter().socket, &Message::Sweep, None),
            }
        }
        self.files.remove(key);
    }

    /// The keys of all jobs that have been started and not forgotten.
    pub fn keys(&self) -> Result<Vec<String>, Error> {
        self.files.keys().map_err(Error::io("list the jobs' keepers"))
    }

    fn starter(&self) -> MutexGuard<'_, Starter> {
        self.starter.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Starter {
    fn spawn(program: &Path, hello: &Hello) -> Result<(Self, Ready), Error> {
        let spawn = || -> std::io::Result<_> {
            let (socket, theirs) = UnixStream::pair()?;
            let mut command = Command::new(program);
            command.arg0("jobcell").arg(STARTER_ARGUMENT).current_dir("/").env_remove("NOTIFY_SOCKET");
            // A relative one would mean another directory there.
            command.envs(
                std::env::var_os("JOBCELL_HOME")
                    .filter(|home| !home.is_empty())
                    .and(crate::state_home())
                    .map(|home| ("JOBCELL_HOME", home)),
            );
            command.stdin(std::os::fd::OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
            let process = command.spawn()?;
            drop(command);
            message::send(&socket, hello, None)?;
            let ready: Result<Ready, String> = message::receive(&socket)?.message;
            Ok((Self { socket, process }, ready))
        };
        let (starter, ready) = spawn().map_err(Error::io(format_args!("start {}", program.display())))?;
        Ok((starter, ready.map_err(Error::Refused)?))
    }
}
