//! Finding or making the place of a mount, without changing the host.

use std::{
    ffi::CStr,
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use arrayvec::ArrayVec;
use rustix::{
    fs::{self, AtFlags, CWD, FileType, Mode, OFlags, RawDir},
    io::{Errno, Result},
};

use super::{Builder, attach, change_root, copy, is_directory, locate};
use crate::{
    cgroup::Dir,
    confine::layout::{INERT, Missing},
};

/// The directories of the host in which no job expects to make files, so that a read-only likeness does no harm.
const QUIET: [&CStr; 5] = [c"/", c"/media", c"/mnt", c"/opt", c"/srv"];
/// Links that lead nowhere, one behind the other.
const MOST_LINKS: u8 = 16;

#[derive(Clone, Copy)]
struct Goal {
    is_directory: bool,
    follows: bool,
    missing: Missing,
    links: u8,
}

fn is_at(directory: &OwnedFd, path: &CStr) -> bool {
    let both = fs::fstat(directory).ok().zip(fs::stat(path).ok());
    both.is_some_and(|(a, b)| (a.st_dev, a.st_ino) == (b.st_dev, b.st_ino))
}

fn make(parent: &OwnedFd, name: &CStr, is_directory: bool) -> Result<()> {
    let open = Mode::from_raw_mode(0o755);
    if is_directory {
        fs::mkdirat(parent, name, open)
    } else {
        fs::mknodat(parent, name, FileType::RegularFile, Mode::RUSR, 0)
    }
}

impl Builder<'_> {
    /// A handle on `path`. Unless it `follows`, that may be a link.
    pub(super) fn reach(
        &mut self,
        path: &CStr,
        is_directory: bool,
        follows: bool,
        missing: Missing,
    ) -> Result<OwnedFd> {
        match locate(CWD, path, if follows { OFlags::empty() } else { OFlags::NOFOLLOW }) {
            Err(Errno::NOENT) if missing != Missing::Skip => {
                let root = locate(CWD, c"/", OFlags::empty())?;
                self.walk(root.as_fd(), path.to_bytes(), Goal { is_directory, follows, missing, links: MOST_LINKS })
            }
            found => found,
        }
    }

    fn walk(&mut self, from: BorrowedFd, path: &[u8], goal: Goal) -> Result<OwnedFd> {
        let mut here = locate(from, if path.starts_with(b"/") { c"/" } else { c"." }, OFlags::empty())?;
        let mut names = path.split(|byte| *byte == b'/').filter(|name| !name.is_empty()).peekable();
        while let Some(name) = names.next() {
            let mut buffer = ArrayVec::<u8, 256>::new();
            [name, b"\0"]
                .into_iter()
                .try_for_each(|it| buffer.try_extend_from_slice(it))
                .map_err(|_| Errno::NAMETOOLONG)?;
            let name = CStr::from_bytes_with_nul(&buffer).map_err(|_| Errno::INVAL)?;
            let is_last = names.peek().is_none();
            let goal = if is_last { goal } else { Goal { is_directory: true, follows: true, ..goal } };
            here = match locate(&here, name, if goal.follows { OFlags::empty() } else { OFlags::NOFOLLOW }) {
                Err(Errno::NOENT) => self.supply(here, name, goal)?,
                found => found?,
            };
        }
        Ok(here)
    }

    /// Makes what `name` in `parent` stands for.
    fn supply(&mut self, mut parent: OwnedFd, name: &CStr, goal: Goal) -> Result<OwnedFd> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        if let Ok((text, _)) = fs::readlinkat_raw(&parent, name, &mut buffer) {
            let links = goal.links.checked_sub(1).ok_or(Errno::LOOP)?;
            return self.walk(parent.as_fd(), text, Goal { links, ..goal });
        }
        let is_own = self.own.contains(&fs::fstat(&parent)?.st_dev);
        let is_the_hosts = !is_own && goal.missing == Missing::Make;
        if is_the_hosts {
            parent = self.imitate(&parent)?;
        }
        self.rights.with(is_own || is_the_hosts, || match make(&parent, name, goal.is_directory) {
            // The caller's umask is not meant for these.
            Ok(()) if (is_own || is_the_hosts) && goal.is_directory => {
                fs::chmodat(&parent, name, Mode::from_raw_mode(0o755), AtFlags::empty())
            }
            // Another job shares the volume.
            Err(Errno::EXIST) => Ok(()),
            made => made,
        })?;
        locate(parent, name, OFlags::empty())
    }

    /// Covers a directory of the host with one of our own that has the same entries, and returns that.
    #[inline(never)]
    fn imitate(&mut self, original: &OwnedFd) -> Result<OwnedFd> {
        if !self.sandbox && !QUIET.into_iter().any(|path| is_at(original, path)) {
            return Err(Errno::NOENT);
        }
        let (listing, is_root) = (Dir::open_at(original, c".")?, is_at(original, c"/"));
        let likeness = self.create(c"tmpfs", [(c"mode", c"755")], INERT, true)?;
        attach(&likeness, original)?;
        let (mut buffer, mut text) = ([MaybeUninit::uninit(); 4096], [0; 4097]);
        let mut entries = RawDir::new(&listing, &mut buffer);
        while let Some(entry) = entries.next().transpose()? {
            let name = entry.file_name();
            if name == c"." || name == c".." {
                continue;
            }
            if let Ok(length) = fs::readlinkat_raw(original, name, &mut text[..4096]) {
                text[length] = 0;
                fs::symlinkat(CStr::from_bytes_until_nul(&text).map_err(|_| Errno::INVAL)?, &likeness, name)?;
            } else if let Ok(tree) = locate(original, name, OFlags::NOFOLLOW).and_then(copy) {
                // One that cannot even be examined is another user's FUSE mount, of no use to the job either.
                let Ok(is_directory) = is_directory(&tree) else { continue };
                make(&likeness, name, is_directory)?;
                attach(tree, locate(&likeness, name, OFlags::NOFOLLOW)?)?;
            }
        }
        if is_root {
            change_root(&likeness)?;
        }
        Ok(likeness)
    }
}
