//! The driver's files in an allocation's directory. Tasks and templates write there too, so none is taken on trust.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, ErrorKind},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown},
    path::{Path, PathBuf},
};

use jobcell::{Size, Text, pool::Logs};
use rustix::fs::{Mode, OFlags};

use super::proto::{Dns, TaskConfig};
use crate::array::{STATE, log_name};

pub struct Files {
    allocation: PathBuf,
    task: String,
    /// The task's [`STATE`].
    pub own: PathBuf,
}

/// Makes a directory, or finds one that only root can have made. Nomad unpacks artifacts as root, so it may hold no link.
fn make_private(path: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            let found = path.symlink_metadata()?;
            let is_plain = |entry: fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_file() || kind.is_dir());
            let is_ours = found.is_dir() && found.uid() == 0 && found.mode() & 0o777 == 0o700;
            let is_ours = is_ours && path.read_dir()?.flatten().all(is_plain);
            let foreign = || io::Error::other(format!("{} is the driver's: put nothing there", Text::new(path)));
            is_ours.then_some(()).ok_or_else(foreign)
        }
        made => made,
    }
}

/// Makes a directory root's, unless it is a link.
fn take_over(path: &Path, mode: u32) -> io::Result<()> {
    let dir =
        File::from(rustix::fs::open(path, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?);
    fchown(&dir, Some(0), Some(0)).and_then(|()| dir.set_permissions(Permissions::from_mode(mode)))
}

impl Files {
    pub fn open(task: &TaskConfig) -> io::Result<Self> {
        let allocation = PathBuf::from(&task.alloc_dir);
        let own = allocation.join(&task.name).join(STATE);
        make_private(&own)?;
        Ok(Self { allocation, task: task.name.clone(), own })
    }

    /// The lower directory of a root that has nothing but mounts.
    pub fn empty_root(&self) -> io::Result<PathBuf> {
        let path = self.own.join("root");
        fs::create_dir_all(&path).and_then(|()| take_over(&path, 0o755)).map(|()| path)
    }

    /// What the group's `dns` block leaves out is as on the host.
    pub fn resolver(&self, Dns { servers, searches, options }: &Dns, own_network: bool) -> io::Result<PathBuf> {
        let given = [("nameserver", servers), ("search", searches), ("options", options)];
        let given = given.map(|(keyword, values)| (keyword, values.iter().map(String::as_str).collect()));
        let path = self.own.join("resolv.conf");
        jobcell_stage::resolver::write(&path, &given, own_network).map(|()| path)
    }

    /// The logs of a job of an array.
    pub fn item_logs(&self, index: u32, cap: Option<Size>) -> Logs {
        let [stdout, stderr] = [false, true].map(|stderr| self.own.join(log_name(index, stderr)));
        Logs { stdout, stderr, cap, numbered_from: None }
    }

    /// The logs that `nomad alloc logs` reads. Root writes them, so no task may move their directory or write in it.
    pub fn task_logs(&self, cap: Size) -> io::Result<Logs> {
        let dir = self.allocation.join("alloc/logs");
        take_over(&self.allocation.join("alloc"), 0o1777).and_then(|()| take_over(&dir, 0o755))?;
        let stems = ["stdout", "stderr"].map(|stream| format!("{}.{stream}", self.task));
        let mut found = Vec::new();
        for entry in dir.read_dir()? {
            let entry = entry?;
            let (name, file) = (entry.file_name(), entry.metadata()?);
            let Some((stem, number)) = name.to_str().and_then(|name| name.rsplit_once('.')) else { continue };
            let Some((stream, number)) = stems.iter().position(|it| it == stem).zip(number.parse::<u32>().ok()) else {
                continue;
            };
            if file.is_file() && file.uid() == 0 && file.nlink() == 1 {
                found.push((stream, number, file.len(), entry.path()));
            } else {
                fs::remove_file(entry.path())?;
            }
        }
        // A task that is restarted goes on in the last files, unless one is full. Each stream keeps its newest besides.
        let next = found.iter().map(|(_, number, len, _)| number.saturating_add((*len >= cap.bytes() / 2).into()));
        let next = next.max().unwrap_or(0);
        for (stream, number, _, path) in &found {
            if found.iter().any(|(other, newer, len, _)| other == stream && number < newer && *newer < next && *len > 0)
            {
                fs::remove_file(path)?;
            }
        }
        for stem in &stems {
            File::options().append(true).create(true).mode(0o644).open(dir.join(format!("{stem}.{next}")))?;
        }
        let [stdout, stderr] = stems.map(|stem| dir.join(stem));
        Ok(Logs { stdout, stderr, cap: Some(cap), numbered_from: Some(next) })
    }
}
