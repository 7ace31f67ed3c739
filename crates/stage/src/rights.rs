//! Doing something as the job's user.

use std::{
    io, panic,
    path::{Path, PathBuf},
    thread,
};

use rustix::{
    process::{Gid, Uid, geteuid},
    thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid},
};
use serde::{Deserialize, Serialize};

use crate::{Context, fence};

/// Runs `work` on a new thread, whose rights and namespaces it may change for good.
pub fn on_own_thread<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    thread::scope(|scope| {
        thread::Builder::new().spawn_scoped(scope, work)?.join().unwrap_or_else(|why| panic::resume_unwind(why))
    })
}

/// Whose rights open a job's inputs and write its outputs.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rights {
    /// This process's.
    #[default]
    Own,
    /// Those of a user whom this process may become.
    Of {
        /// The user.
        uid: u32,
        /// The group of new files.
        gid: u32,
        /// The other groups.
        groups: Vec<u32>,
        /// The only paths of the host that the job may name, if a policy says so.
        fence: Option<Vec<PathBuf>>,
    },
}

impl Rights {
    /// The user.
    pub fn uid(&self) -> u32 {
        match self {
            Self::Own => geteuid().as_raw(),
            Self::Of { uid, .. } => *uid,
        }
    }

    /// Runs `work` with these rights and no others. To the kernel rights belong to a thread, so it gets one of its
    /// own, which passes them on to the threads and processes that it starts.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        let Self::Of { uid, gid, groups, .. } = self else { return work() };
        let (uid, gid) = (Uid::from_raw(*uid), Gid::from_raw(*gid));
        let groups: Vec<_> = groups.iter().copied().map(Gid::from_raw).collect();
        on_own_thread(|| {
            set_thread_groups(&groups)
                .and_then(|()| set_thread_res_gid(gid, gid, gid))
                .and_then(|()| set_thread_res_uid(uid, uid, uid))
                .context(|| format!("cannot act as user {}", uid.as_raw()))?;
            work()
        })
    }

    /// As [`Rights::run`], for work on paths that the job has named. Behind a fence it finds only those, and `besides`.
    pub fn run_fenced<T: Send>(&self, besides: &[&Path], work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
        let Self::Of { fence: Some(allowed), .. } = self else { return self.run(work) };
        on_own_thread(|| {
            let paths = allowed.iter().map(PathBuf::as_path).chain(besides.iter().copied());
            fence::enter(paths.collect(), self).context(|| "cannot keep the job to its allowed paths")?;
            self.run(work)
        })
    }
}
