//! A report as a file, which appears whole or not at all.

use std::{
    ffi::{CStr, CString},
    fmt::Write,
    os::fd::{AsRawFd, OwnedFd},
    path::Path,
};

use arrayvec::ArrayString;
use rustix::{
    fs::{self, AtFlags, CWD, Mode, OFlags},
    io::{self, Errno},
};

use crate::{Error, plan::c_path};

const WRITING: OFlags = OFlags::WRONLY.union(OFlags::CLOEXEC);
const MODE: Mode = Mode::from_raw_mode(0o666);

/// Where a report goes.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct Record {
    path: CString,
    draft: CString,
    /// Where to write it without a name first.
    directory: Option<CString>,
    /// What comes before and after the report.
    wrapping: [Vec<u8>; 2],
}

impl Record {
    /// `path` and `draft` are absolute, and on one filesystem.
    pub fn new(path: &Path, draft: &Path, wrapping: [&[u8]; 2]) -> Result<Self, Error> {
        Ok(Self { path: c_path(path)?, draft: c_path(draft)?, directory: None, wrapping: wrapping.map(Vec::from) })
    }

    /// For a `directory` in which nobody would remove the draft after a crash. It is then only used to replace a file,
    /// and on filesystems such as NFS, where every file has a name.
    pub fn avoiding_drafts(self, directory: &Path) -> Result<Self, Error> {
        Ok(Self { directory: Some(c_path(directory)?), ..self })
    }

    /// It allocates nothing.
    pub fn publish(&self, report: &[u8]) -> io::Result<()> {
        match &self.directory {
            Some(directory) if self.link(directory, report).is_ok() => Ok(()),
            _ => self.replace(report),
        }
    }

    fn link(&self, directory: &CStr, report: &[u8]) -> io::Result<()> {
        let file = fs::open(directory, WRITING | OFlags::TMPFILE, MODE)?;
        self.write(&file, report)?;
        let mut name = ArrayString::<32>::new();
        let _ = write!(name, "/proc/self/fd/{}", file.as_raw_fd());
        fs::linkat(CWD, &*name, CWD, &*self.path, AtFlags::SYMLINK_FOLLOW)
    }

    fn replace(&self, report: &[u8]) -> io::Result<()> {
        let create = || fs::open(&*self.draft, WRITING | OFlags::CREATE | OFlags::EXCL, MODE);
        let file = match create() {
            // It is of a keeper that was killed as it wrote.
            Err(Errno::EXIST) => fs::unlink(&*self.draft).and_then(|()| create()),
            file => file,
        }?;
        let written = self.write(&file, report);
        written.and_then(|()| fs::rename(&*self.draft, &*self.path)).inspect_err(|_| _ = fs::unlink(&*self.draft))
    }

    fn write(&self, file: &OwnedFd, report: &[u8]) -> io::Result<()> {
        let parts = [&self.wrapping[0], report, &self.wrapping[1]];
        let written = io::writev(file, &parts.map(std::io::IoSlice::new))?;
        (written == parts.iter().map(|part| part.len()).sum::<usize>()).then_some(()).ok_or(Errno::NOSPC)
    }
}
