//! Deleting that never follows a link or enters a mount.

use std::{ffi::CString, io, os::fd::OwnedFd, path::Path};

use rustix::{
    fs::{AtFlags, Dir, Mode, OFlags, ResolveFlags},
    io::Errno,
    path::Arg,
};

/// Each level takes a descriptor and some stack.
const DEEPEST: u32 = 256;

/// Deletes `name` in `parent` with all that it holds.
pub fn tree(parent: &Path, name: &str) -> io::Result<()> {
    explain(open(parent).and_then(|parent| entry(&parent, &CString::new(name).map_err(|_| Errno::INVAL)?, 0)))
}

/// Deletes the chosen entries of the directory `name` in `parent`.
pub fn some(parent: &Path, name: &str, chosen: impl Fn(&[u8]) -> bool) -> io::Result<()> {
    explain(open(parent).and_then(|parent| entries(&enter(&parent, name)?, &chosen, 0)))
}

fn explain(result: Result<(), Errno>) -> io::Result<()> {
    match result {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(Errno::XDEV | Errno::BUSY) => Err(io::Error::other("something is mounted inside it: unmount that")),
        Err(error) => Err(error.into()),
    }
}

fn open(dir: &Path) -> Result<OwnedFd, Errno> {
    rustix::fs::open(dir, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
}

fn enter(parent: &OwnedFd, name: impl Arg) -> Result<OwnedFd, Errno> {
    let resolve = ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
    rustix::fs::openat2(parent, name, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty(), resolve)
}

fn entry(parent: &OwnedFd, name: &std::ffi::CStr, depth: u32) -> Result<(), Errno> {
    match rustix::fs::unlinkat(parent, name, AtFlags::empty()) {
        Err(Errno::ISDIR) if depth == DEEPEST => Err(Errno::NAMETOOLONG),
        Err(Errno::ISDIR) => {
            entries(&enter(parent, name)?, &|_| true, depth + 1)?;
            rustix::fs::unlinkat(parent, name, AtFlags::REMOVEDIR)
        }
        Err(Errno::NOENT) => Ok(()),
        other => other,
    }
}

/// Goes on after a failure, and gives the first.
fn entries(dir: &OwnedFd, chosen: &dyn Fn(&[u8]) -> bool, depth: u32) -> Result<(), Errno> {
    let mut result = Ok(());
    for found in Dir::read_from(dir)? {
        let found = found?;
        let name = found.file_name();
        if name != c"." && name != c".." && chosen(name.to_bytes()) {
            result = result.and(entry(dir, name, depth));
        }
    }
    result
}
