//! A lock that is a file of its own, which its holder may remove or rename.

use std::{
    fs::{File, TryLockError},
    io,
    os::fd::AsFd,
    path::Path,
};

use rustix::fs::{AtFlags, Mode, OFlags, fstat, openat, statat};

use crate::error::if_there;

fn open(directory: impl AsFd, name: &Path, flags: OFlags) -> io::Result<File> {
    let flags = flags | OFlags::RDWR | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(openat(directory, name, flags, Mode::RUSR | Mode::WUSR)?.into())
}

/// Whether `name` is still this file: the last holder may have removed it while we waited.
fn is_current(directory: impl AsFd, name: &Path, file: &File) -> io::Result<bool> {
    let ours = fstat(file)?;
    let named = if_there(statat(directory, name, AtFlags::SYMLINK_NOFOLLOW))?;
    Ok(named.is_some_and(|named| (named.st_dev, named.st_ino) == (ours.st_dev, ours.st_ino)))
}

/// Makes the file if need be, and waits for its lock.
pub fn wait(directory: impl AsFd, name: impl AsRef<Path>) -> io::Result<File> {
    loop {
        let file = open(&directory, name.as_ref(), OFlags::CREATE)?;
        file.lock()?;
        if is_current(&directory, name.as_ref(), &file)? {
            return Ok(file);
        }
    }
}

/// Takes the lock if the file is there and its holder is not.
pub fn abandoned(directory: impl AsFd, name: impl AsRef<Path>) -> io::Result<Option<File>> {
    let Some(file) = if_there(open(&directory, name.as_ref(), OFlags::empty()))? else { return Ok(None) };
    match file.try_lock() {
        Ok(()) => Ok(is_current(&directory, name.as_ref(), &file)?.then_some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
