//! Looking at the paths that another user has named. With root's rights, a refusal or its lack would tell them what
//! is in a directory that they cannot enter.

use std::{
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
    thread,
};

use rustix::{
    fs::{CWD, Mode, OFlags, ResolveFlags, openat2},
    process::{Gid, Uid},
    thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid},
};

use crate::{Error, plan::Credentials};

/// Runs `look` on a thread that has the user's rights. Its real ids stay root's, so that they cannot signal it.
pub fn as_user<T: Send>(user: &Credentials, look: impl FnOnce() -> T + Send) -> Result<T, Error> {
    let run = || -> io::Result<T> {
        set_thread_groups(&user.groups)?;
        set_thread_res_gid(None, Gid::from_raw(user.gid), None)?;
        set_thread_res_uid(None, Uid::from_raw(user.uid), None)?;
        Ok(look())
    };
    let join = |thread: thread::ScopedJoinHandle<_>| thread.join().unwrap_or_else(|why| std::panic::resume_unwind(why));
    let seen = thread::scope(|scope| thread::Builder::new().spawn_scoped(scope, run).and_then(join));
    seen.map_err(Error::io("look at a path as the job's user"))
}

/// The path without links. Those in `/proc` that lead to our own descriptors are not followed.
pub fn real_path(path: &Path) -> io::Result<PathBuf> {
    let handle = openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_MAGICLINKS)?;
    std::fs::read_link(format!("/proc/self/fd/{}", handle.as_raw_fd()))
}
