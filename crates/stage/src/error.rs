//! Errors are `io::Error`s whose text says what was being done. Their kind decides about retries.

use std::{fmt::Display, io, os::unix::ffi::OsStrExt, path::Path};

use jobcell_core::Text;
use rustix::io::Errno;

/// Puts what was being done before an error's cause.
pub trait Context<T> {
    /// The error as `doing: cause`, of the same kind.
    fn context<D: Display>(self, doing: impl FnOnce() -> D) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn context<D: Display>(self, doing: impl FnOnce() -> D) -> io::Result<T> {
        self.map_err(|error| {
            let error = error.into();
            let cause = error.to_string();
            let cause = cause.split(" (os error ").next().unwrap_or_default();
            io::Error::new(error.kind(), format!("{}: {}", doing(), Text::show(cause.as_bytes())))
        })
    }
}

/// An error that no retry would mend.
pub(crate) fn refuse<T>(why: impl Into<String>) -> io::Result<T> {
    Err(io::Error::new(io::ErrorKind::InvalidData, Text::brief(why.into())))
}

/// `None` in place of the error that something is not there.
pub(crate) fn if_there<T>(result: Result<T, impl Into<io::Error>>) -> io::Result<Option<T>> {
    match result.map_err(Into::into) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// `None` in place of an error that is about the file, as when it is absent or closed to us. A fault of the machine, such
/// as a lack of memory or descriptors, says nothing of the file and stays an error.
pub(crate) fn if_reachable<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if [Errno::IO, Errno::NOMEM, Errno::MFILE].map(Errno::kind).contains(&error.kind()) => Err(error),
        other => Ok(other.ok()),
    }
}

/// A path as a terminal can safely show it.
pub(crate) fn show(path: &Path) -> impl Display {
    Text::show(path.as_os_str().as_bytes())
}
