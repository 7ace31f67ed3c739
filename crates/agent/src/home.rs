//! Where an agent keeps its socket and its state.

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use jobcell::{SYSTEM_HOME, state_home};
use rustix::fs::{Access, Mode, OFlags};

use crate::{
    api::{Code, Problem},
    place::Key,
};

pub(crate) const SOCKET: &str = "agent.sock";

/// The directory of one agent. It holds the socket, and `state`, which only the agent's user can enter.
#[derive(Debug, Clone)]
pub struct Home(PathBuf);

impl Home {
    /// `JOBCELL_HOME`; else the system's, for root and for those whom its agent serves; else the user's own.
    pub fn find() -> Result<Self, Problem> {
        let system = Self(SYSTEM_HOME.into());
        let is_chosen = std::env::var_os("JOBCELL_HOME").is_some_and(|dir| !dir.is_empty());
        if !is_chosen && rustix::fs::access(system.socket(), Access::WRITE_OK).is_ok() {
            return Ok(system);
        }
        Self::at(&state_home().ok_or_else(|| Code::Invalid.because("you have no home directory: set JOBCELL_HOME"))?)
    }

    /// The home in `dir`.
    pub fn at(dir: &Path) -> Result<Self, Problem> {
        std::path::absolute(dir).map(Self).map_err(trouble("find", dir))
    }

    /// The directory.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The socket of the API.
    pub fn socket(&self) -> PathBuf {
        self.0.join(SOCKET)
    }

    pub(crate) fn state(&self) -> PathBuf {
        self.0.join("state")
    }

    /// The directory that has one for each submission.
    pub(crate) fn jobs(&self) -> PathBuf {
        self.state().join("jobs")
    }

    pub(crate) fn batch(&self, batch: i64) -> PathBuf {
        self.jobs().join(batch.to_string())
    }

    /// A job's files begin with its index and a dot.
    pub(crate) fn output(&self, key: Key, stderr: bool) -> PathBuf {
        self.file(key, if stderr { "stderr" } else { "stdout" })
    }

    pub(crate) fn recording(&self, key: Key) -> PathBuf {
        self.file(key, "recording")
    }

    fn file(&self, key: Key, kind: &str) -> PathBuf {
        let (batch, index) = key.place;
        self.batch(batch).join(format!("{index}.{}.{kind}", key.attempt))
    }

    /// Makes what is missing, and makes sure that the state is this user's alone.
    pub(crate) fn prepare(&self) -> Result<(), Problem> {
        let make = |dir: &Path, mode| DirBuilder::new().recursive(true).mode(mode).create(dir);
        let state = self.state();
        make(&self.0, 0o755).map_err(trouble("make", &self.0))?;
        make(&state, 0o700).map_err(trouble("make", &state))?;
        let found = fs::symlink_metadata(&state).map_err(trouble("read", &state))?;
        if found.uid() != rustix::process::geteuid().as_raw() {
            return Err(Code::Forbidden.because(format_args!(
                "{} is the home of user {}'s agent, which only they can start: ask them, or set JOBCELL_HOME",
                self.0.display(),
                found.uid()
            )));
        }
        if found.mode() & 0o077 != 0 {
            fs::set_permissions(&state, fs::Permissions::from_mode(0o700)).map_err(trouble("protect", &state))?;
        }
        make(&self.jobs(), 0o700).map_err(trouble("make", &self.jobs()))
    }

    /// Opens a file of the state for reading and appending, and makes it if it is missing.
    pub(crate) fn open(&self, name: &str) -> Result<File, Problem> {
        let path = self.state().join(name);
        File::options().read(true).append(true).create(true).mode(0o600).open(&path).map_err(trouble("open", &path))
    }
}

/// Calls `with` on a path to the socket in `dir` that fits into a socket address, however long `dir` is.
pub(crate) fn short_socket<T>(dir: &Path, with: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let dir = rustix::fs::open(dir, OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
    with(format!("/proc/self/fd/{}/{SOCKET}", dir.as_raw_fd()).as_ref())
}

/// Says what could not be done to which file.
pub(crate) fn trouble(verb: &str, path: &Path) -> impl FnOnce(io::Error) -> Problem {
    move |error| {
        let full = matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded);
        let code = if full { Code::DiskFull } else { Code::Unavailable };
        code.because(format_args!("cannot {verb} {}: {error}", path.display()))
    }
}

/// Tells a file from the one that had its name before, and whose inode number it may have been given.
pub(crate) fn file_id(file: &fs::Metadata) -> u64 {
    let born = file.created().ok().and_then(|born| born.duration_since(std::time::UNIX_EPOCH).ok()).unwrap_or_default();
    file.ino().rotate_left(32) ^ born.as_nanos() as u64
}
