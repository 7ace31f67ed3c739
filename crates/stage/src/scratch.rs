//! A job's own directories.

use std::{
    fs::{self, Permissions},
    io,
    os::{
        fd::OwnedFd,
        unix::fs::{PermissionsExt, chown},
    },
    path::{Path, PathBuf},
};

use jobcell_sys::quota;

use crate::{Context, Rights, error::show, tree};

/// All that one job may write to on disk: a top directory, which the disk limit is for, with `work` and `tmp` in it.
#[derive(Debug, Clone)]
pub struct Scratch(PathBuf);

/// Others may pass through, as the job's user must, but not look.
fn make_passage(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o711))
}

/// A project's number that is far from those that people pick, and that no other directory has.
fn own_project(top: &OwnedFd) -> io::Result<u32> {
    Ok(1 << 31 | (rustix::fs::fstat(top)?.st_ino % (u32::MAX >> 1) as u64) as u32)
}

impl Scratch {
    /// The scratch whose top directory is, or will be, `top`.
    pub fn at(top: impl Into<PathBuf>) -> Self {
        Self(top.into())
    }

    /// The top directory.
    pub fn top(&self) -> &Path {
        &self.0
    }

    /// Where the job starts.
    pub fn work(&self) -> PathBuf {
        self.0.join("work")
    }

    /// The job's `TMPDIR`.
    pub fn tmp(&self) -> PathBuf {
        self.0.join("tmp")
    }

    /// Makes the top directory, empty.
    pub fn make(&self) -> io::Result<()> {
        let parent = self.0.parent().filter(|parent| !parent.exists());
        parent.into_iter().chain([&*self.0]).try_for_each(make_passage).context(|| self.cannot_make())
    }

    /// Has the kernel refuse writes a little beyond `limit`, if the filesystem has project quotas that we may set.
    /// A scratch that is in a project already stays there, under that one's limit.
    pub fn set_quota(&self, limit: u64) -> io::Result<()> {
        let top = tree::open_directory(&self.0)?;
        let project = own_project(&top)?;
        if quota::project(&top) == Ok(0)
            && quota::is_unused(&top, project) == Ok(true)
            && quota::join(&top, project).is_ok()
        {
            // The job has to be able to pass its limit, or nobody would see that it wanted to.
            quota::limit(&top, project, limit.saturating_add((limit / 100).max(1 << 20)))
                .context(|| self.cannot_make())?;
        }
        Ok(())
    }

    /// Makes `work` and `tmp`, for `owner` alone.
    pub fn furnish(&self, owner: &Rights) -> io::Result<()> {
        [self.work(), self.tmp()].iter().try_for_each(|path| {
            tree::make_private(path)?;
            match owner {
                Rights::Own => Ok(()),
                Rights::Of { uid, gid, .. } => chown(path, Some(*uid), Some(*gid)).context(|| self.cannot_make()),
            }
        })
    }

    fn cannot_make(&self) -> String {
        format!("cannot make the scratch {}", show(&self.0))
    }

    /// Moves `work` to `place`, out of the way of [`Scratch::remove`].
    pub fn keep(&self, place: &Path) -> io::Result<()> {
        let moved = place.parent().into_iter().try_for_each(make_passage).and_then(|()| fs::rename(self.work(), place));
        moved.context(|| format!("cannot move the scratch to {}", show(place)))
    }

    /// Removes all of it. This can be repeated.
    pub fn remove(&self) -> io::Result<()> {
        if let Ok(top) = tree::open_directory(&self.0)
            && quota::project(&top) == Ok(own_project(&top)?)
        {
            // It fails only where quotas have been turned off since.
            let _ = quota::limit(&top, own_project(&top)?, 0);
        }
        tree::remove(&self.0)
    }
}
