//! What only an image's layer has: owners, extended attributes, and whiteouts in the form that overlayfs reads.

use std::{
    io,
    os::fd::{BorrowedFd, OwnedFd},
    path::Path,
    sync::LazyLock,
};

use rustix::{
    fs::{
        AtFlags, FileType, Gid, Mode, OFlags, Uid, XattrFlags, chmodat, chownat, fchmod, fchown, fsetxattr, getxattr,
        mknodat, openat,
    },
    io::Errno,
    process::geteuid,
};

use super::{Attributes, kind_of};
use crate::{Context, error::refuse, tree::DIRECTORY};

pub(super) const WHITEOUT: &[u8] = b".wh.";
const OPAQUE: &[u8] = b".wh..wh..opq";
/// An overlay reads the first if root mounts it, and the second under its option `userxattr`.
const OPAQUE_MARKS: [&str; 2] = ["trusted.overlay.opaque", "user.overlay.opaque"];

/// Only root can keep owners. The layers of anyone else are all their own.
static IS_ROOT: LazyLock<bool> = LazyLock::new(|| geteuid().is_root());

fn owner(attributes: &Attributes) -> (Option<Uid>, Option<Gid>) {
    let (uid, gid) = attributes.owner;
    ((uid != u32::MAX).then(|| Uid::from_raw(uid)), (gid != u32::MAX).then(|| Gid::from_raw(gid)))
}

/// Sets the owner of what cannot be opened, and the mode of a FIFO.
pub(super) fn own(parent: &OwnedFd, name: &[u8], attributes: &Attributes) -> io::Result<()> {
    let (uid, gid) = owner(attributes);
    if *IS_ROOT {
        chownat(parent, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW)?;
    }
    if kind_of(parent, name) == Some(FileType::Fifo) {
        chmodat(parent, name, Mode::from_raw_mode(attributes.mode & 0o777), AtFlags::empty())?;
    }
    Ok(())
}

/// The owner comes first, since changing it clears set-ID bits and capabilities.
pub(super) fn apply(fd: BorrowedFd, attributes: &Attributes) -> io::Result<()> {
    let (uid, gid) = owner(attributes);
    if *IS_ROOT {
        fchown(fd, uid, gid)?;
    }
    for (name, value) in &attributes.extended {
        let wanted =
            name == b"security.capability" || name.starts_with(b"user.") || name.starts_with(b"system.posix_acl");
        if wanted && !name.starts_with(b"user.overlay.") {
            match fsetxattr(fd, &name[..], value, XattrFlags::empty()) {
                Err(Errno::PERM | Errno::ACCESS) if !*IS_ROOT => {}
                Err(Errno::NOTSUP) => {}
                set => set?,
            }
        }
    }
    Ok(fchmod(fd, Mode::from_raw_mode(attributes.mode & 0o7777))?)
}

fn make_opaque(directory: &OwnedFd) -> io::Result<()> {
    let [trusted, user] = OPAQUE_MARKS.map(|mark| fsetxattr(directory, mark, b"y", XattrFlags::empty()));
    trusted.or(user).context(|| "the filesystem of the image store has no extended attributes")
}

/// Whether a layer's directory hides what lower layers have in it.
pub(crate) fn is_opaque(directory: &Path) -> bool {
    OPAQUE_MARKS.iter().any(|mark| getxattr(directory, *mark, &mut [0u8; 1]).is_ok())
}

/// Carries out a `.wh.` entry. It hides only what lower layers have, never an entry of its own layer.
pub(super) fn hide(parent: &OwnedFd, whiteout: &[u8]) -> io::Result<()> {
    match &whiteout[WHITEOUT.len()..] {
        _ if whiteout == OPAQUE => make_opaque(parent),
        b"" | b"." | b".." => refuse("it hides nothing"),
        name => match kind_of(parent, name) {
            None => Ok(mknodat(parent, name, FileType::CharacterDevice, Mode::empty(), 0)?),
            Some(FileType::Directory) => {
                make_opaque(&openat(parent, name, DIRECTORY | OFlags::NOFOLLOW, Mode::empty())?)
            }
            Some(_) => Ok(()),
        },
    }
}
