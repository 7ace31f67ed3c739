//! A pool's directory: a socket and then a report for each job.

use std::{
    collections::BTreeSet,
    fs::{DirBuilder, File},
    io::{self, Read},
    os::{
        fd::{AsFd, AsRawFd, OwnedFd},
        unix::fs::DirBuilderExt,
    },
    path::{Path, PathBuf},
};

use jobcell_core::{Outcome, Report, Text, verdict::OWN_FAILURE};
use rustix::{
    fs::{AtFlags, FlockOperation, OFlags, flock, renameat, unlinkat},
    io::Errno,
    net::{self, AddressFamily, SocketAddrUnix, SocketFlags, SocketType},
};
use serde::Deserialize;

use crate::{Error, cgroup::Dir, record::Record};

/// The version of a report's file, and what that puts around the report.
const FORMAT: u32 = 1;
const WRAPPING: [&[u8]; 2] = [br#"{"format":1,"report":"#, b"}\n"];

#[derive(Debug)]
pub struct Files {
    path: PathBuf,
    dir: Dir,
}

pub fn check_key(key: &str) -> Result<(), Error> {
    let is_plain = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    let error = || Error::Invalid("a job's key is 1 to 64 letters, digits, dots, hyphens and underscores".into());
    (is_plain && (1..=64).contains(&key.len())).then_some(()).ok_or_else(error)
}

impl Files {
    pub fn open(path: &Path) -> Result<Self, Error> {
        let open = || -> io::Result<_> {
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            Ok(Self { path: path.canonicalize()?, dir: Dir::open(path)? })
        };
        open().map_err(Error::io(format_args!("open {}", Text::new(path))))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Only the starter that has the lock may start jobs.
    pub fn lock(&self, operation: FlockOperation) -> rustix::io::Result<()> {
        rustix::io::retry_on_intr(|| flock(&self.dir, operation))
    }

    /// Only whoever holds this file may set up or remove the pool's cgroups.
    pub fn lock_cgroups(&self) -> io::Result<File> {
        let file = File::options().append(true).create(true).open(self.path.join("cgroups.lock"))?;
        file.lock().map(|()| file)
    }

    /// The same for as long as the directory exists, and no other's.
    pub fn id(&self) -> u64 {
        rustix::fs::fstat(&self.dir).map_or(0, |stat| stat.st_dev.rotate_left(40) ^ stat.st_ino)
    }

    /// A socket's address has room for 108 bytes, and the directory's path may be longer.
    fn socket(&self, key: &str) -> rustix::io::Result<(OwnedFd, SocketAddrUnix)> {
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let address = SocketAddrUnix::new(format!("/proc/self/fd/{}/{key}.sock", self.dir.as_fd().as_raw_fd()))?;
        Ok((net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None)?, address))
    }

    /// From here on the job counts as started.
    pub fn listen(&self, key: &str) -> rustix::io::Result<OwnedFd> {
        let (socket, address) = self.socket(key)?;
        net::bind(&socket, &address).and_then(|()| net::listen(&socket, 4096)).map(|()| socket)
    }

    pub fn connect(&self, key: &str) -> rustix::io::Result<OwnedFd> {
        let (socket, address) = self.socket(key)?;
        net::connect(&socket, &address).map(|()| socket)
    }

    /// Ends a keeper's doze. It does not wait for one that is stopped, and whose backlog is full.
    pub fn rouse(&self, key: &str) -> rustix::io::Result<()> {
        let (socket, address) = self.socket(key)?;
        rustix::io::ioctl_fionbio(&socket, true)?;
        net::connect(&socket, &address)?;
        crate::protocol::Request::Rouse.send(socket, &[])
    }

    pub fn record(&self, key: &str) -> Result<Record, Error> {
        Record::new(&self.path.join(format!("{key}.report")), &self.path.join(format!("{key}.draft")), WRAPPING)
    }

    pub fn has_report(&self, key: &str) -> bool {
        self.dir.has(format!("{key}.report"))
    }

    /// One that cannot be understood is set aside as it is, and the job is lost.
    pub fn report(&self, key: &str) -> io::Result<Option<Report>> {
        #[derive(Deserialize)]
        struct Stored {
            format: u32,
            report: serde_json::Value,
        }
        let (name, mut bytes) = (format!("{key}.report"), Vec::new());
        match self.dir.file(&name, OFlags::RDONLY) {
            Err(Errno::NOENT) => return Ok(None),
            file => File::from(file?).read_to_end(&mut bytes)?,
        };
        let fault = match serde_json::from_slice(&bytes) {
            Ok(Stored { format: FORMAT, report }) => match serde_json::from_value(report) {
                Ok(report) => return Ok(Some(report)),
                Err(_) => "is damaged",
            },
            Ok(Stored { format, .. }) if format > FORMAT => "is from a newer jobcell",
            _ => "is damaged",
        };
        let aside = self.path.join(format!("{key}.damaged"));
        renameat(&self.dir, &name, &self.dir, &aside)?;
        let message = format!("lost: the keeper's record {fault}, and has been set aside as {}", Text::new(aside));
        Ok(Some(Report::unmeasured(Outcome::Lost, OWN_FAILURE, message)))
    }

    pub fn remove(&self, key: &str) {
        let unlink = |kind| unlinkat(&self.dir, format!("{key}.{kind}"), AtFlags::empty());
        let _ = unlink("sock");
        let _ = unlink("report").or_else(|_| unlink("draft"));
    }

    pub fn keys(&self) -> io::Result<Vec<String>> {
        let mut keys = BTreeSet::new();
        for entry in self.path.read_dir()? {
            if let Some((key, "sock" | "report" | "draft")) =
                entry?.file_name().to_str().and_then(|it| it.rsplit_once('.'))
            {
                keys.insert(key.to_owned());
            }
        }
        Ok(keys.into_iter().collect())
    }
}
