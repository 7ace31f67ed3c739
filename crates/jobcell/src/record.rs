//! A report as a file, which appears whole or not at all.

use std::{ffi::CString, path::Path};

use rustix::{
    fs::{self, Mode, OFlags},
    io::{self, Errno},
};

use crate::{Error, plan::c_path};

/// Where a report goes.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct Record {
    path: CString,
    draft: CString,
    /// What comes before and after the report.
    wrapping: [Vec<u8>; 2],
}

impl Record {
    /// `path` and `draft` are absolute, and on one filesystem.
    pub fn new(path: &Path, draft: &Path, wrapping: [&[u8]; 2]) -> Result<Self, Error> {
        Ok(Self { path: c_path(path)?, draft: c_path(draft)?, wrapping: wrapping.map(Vec::from) })
    }

    /// It allocates nothing.
    pub fn publish(&self, report: &[u8]) -> io::Result<()> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let create = || fs::open(&*self.draft, flags, Mode::from_raw_mode(0o666));
        let file = match create() {
            // It is of a keeper that was killed as it wrote.
            Err(Errno::EXIST) => fs::unlink(&*self.draft).and_then(|()| create()),
            file => file,
        }?;
        let parts = [&self.wrapping[0], report, &self.wrapping[1]];
        let written = io::writev(&file, &parts.map(std::io::IoSlice::new)).and_then(|written| {
            (written == parts.iter().map(|part| part.len()).sum::<usize>()).then_some(()).ok_or(Errno::NOSPC)
        });
        written.and_then(|()| fs::rename(&*self.draft, &*self.path)).inspect_err(|_| _ = fs::unlink(&*self.draft))
    }
}
