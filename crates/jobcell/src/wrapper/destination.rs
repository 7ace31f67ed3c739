//! The file that `--report` names.

use std::{fs::File, io::Write, os::unix::ffi::OsStrExt, path::Path};

use jobcell_core::{Outcome, Report, Text, verdict::OWN_FAILURE};
use rustix::{
    fs::Access,
    io::Errno,
    stdio::{stderr, stdout},
};

use crate::{Error, record::Record};

#[derive(Debug)]
pub struct Destination {
    name: Text,
    kind: Kind,
}

#[derive(Debug)]
enum Kind {
    /// A regular file, which the keeper replaces.
    Replaced(Record),
    /// A pipe, a device or one of our descriptors, which we write to.
    Stream(File),
}

impl Destination {
    /// Finds out now whether the report can be written, rather than after the job.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let name = Text::new(path);
        let failed = || Error::io(format!("write the report to {name}"));
        let existing = path.metadata().ok();
        let is_special = path.starts_with("/dev/fd") || path.starts_with("/proc") || name.as_bytes().ends_with(b"/");
        let stream = match path.to_str() {
            // Opened anew, they would have a position of their own.
            Some("/dev/stdout") => Some(stdout().try_clone_to_owned().map(File::from)),
            Some("/dev/stderr") => Some(stderr().try_clone_to_owned().map(File::from)),
            _ if is_special || existing.as_ref().is_some_and(|file| !file.is_file()) => {
                Some(File::options().append(true).open(path))
            }
            _ => None,
        };
        if let Some(stream) = stream {
            return Ok(Self { kind: Kind::Stream(stream.map_err(failed())?), name });
        }
        let path = if existing.is_some() { path.canonicalize() } else { std::path::absolute(path) }.map_err(failed())?;
        let directory = path.parent().unwrap_or(&path).join(".");
        let writable = rustix::fs::access(&directory, Access::WRITE_OK | Access::EXEC_OK);
        let replaceable = match rustix::fs::access(&path, Access::WRITE_OK) {
            Err(Errno::NOENT) => Ok(()),
            result => result,
        };
        writable.and(replaceable).map_err(|errno| failed()(errno.into()))?;
        let draft = directory.join(format!(".jobcell-{}-{}", std::process::id(), jobcell_sys::now().as_nanos()));
        let record = Record::new(&path, &draft, [b"", b"\n"])?.avoiding_drafts(&directory)?;
        Ok(Self { kind: Kind::Replaced(record), name })
    }

    pub fn record(&self) -> Option<&Record> {
        match &self.kind {
            Kind::Replaced(record) => Some(record),
            Kind::Stream(_) => None,
        }
    }

    /// Replaces the report of an earlier job, which must not be taken for that of one that was refused.
    pub fn retract(&self, error: &Error) {
        let report = Report::unmeasured(Outcome::FailedToStart, OWN_FAILURE, error.to_string());
        if let Some(record) = self.record().filter(|_| Path::new(&self.name).exists()) {
            let _ = record.publish(&serde_json::to_vec(&report).unwrap_or_default());
        }
    }

    /// Writes the report where the keeper has not.
    pub fn complete(&mut self, report: &Report, is_unsaved: bool) -> Result<(), Error> {
        let json = || serde_json::to_vec(report).unwrap_or_default();
        match &mut self.kind {
            Kind::Stream(file) => file.write_all(&[json(), b"\n".into()].concat()),
            Kind::Replaced(record) if is_unsaved || report.outcome == Outcome::Lost => {
                record.publish(&json()).map_err(Into::into)
            }
            Kind::Replaced(_) => Ok(()),
        }
        .map_err(Error::io(format_args!("write the report to {}", self.name)))
    }
}
