//! Building a [`Layout`] in a new mount namespace.
//!
//! What comes from the host is copied first. Then the launcher enters the job's root, and only then follows the targets,
//! so that no link can lead one outside.

mod overlay;
mod targets;

use std::{
    ffi::CStr,
    fmt::Write,
    os::fd::{AsFd, OwnedFd},
};

use arrayvec::{ArrayString, ArrayVec};
use rustix::{
    fs::{self, CWD, FileType, Mode, OFlags, ResolveFlags},
    io::{Errno, Result},
    mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags as Flags, MoveMountFlags, OpenTreeFlags},
    process,
};

use super::{
    confinement::{Applied, at_part},
    rights::Rights,
};
use crate::{
    confine::{
        Confinement, NOBODY, Part,
        layout::{INERT, Layout, MOST_MOUNTS, Missing, Mount, Root, Source},
    },
    failure::{Step, at},
    plan::Plan,
};

struct Builder<'a> {
    rights: Rights<'a>,
    sandbox: bool,
    /// How the paths that the user has given for volumes and the root are followed.
    given_links: ResolveFlags,
    /// The filesystems that end with the job, in which anything may be made.
    own: ArrayVec<u64, { 2 * MOST_MOUNTS }>,
    /// The contexts of those that turn read-only in the end.
    to_seal: ArrayVec<OwnedFd, { 2 * MOST_MOUNTS }>,
}

#[inline(never)]
pub fn build(plan: &Plan, Confinement { layout, maps_owners, .. }: &Confinement) -> Applied {
    let (rights, sandbox) = (Rights(plan.credentials.as_ref()), plan.spec.sandbox);
    let given_links = if plan.spec.prepared.is_vetted { ResolveFlags::NO_SYMLINKS } else { ResolveFlags::empty() };
    let mut builder = Builder { rights, sandbox, given_links, own: ArrayVec::new(), to_seal: ArrayVec::new() };
    let directory = locate(CWD, c".", OFlags::empty());
    if rights.are_borrowed() {
        rights.assume().map_err(at(Step::User))?;
    }
    let mut trees = ArrayVec::<_, MOST_MOUNTS>::new();
    for mount in layout.mounts.iter().take(MOST_MOUNTS) {
        let part = if let Part::Target(index) = mount.part { Part::Source(index) } else { mount.part };
        trees.push(excuse(mount, builder.copy_source(mount, *maps_owners)).map_err(at_part(part))?);
    }
    builder.enter_root(&layout.root, plan).map_err(at_part(Part::Root))?;
    if !rights.are_borrowed() {
        rights.assume().map_err(at(Step::User))?;
    }
    for (mount, tree) in layout.mounts.iter().zip(trees) {
        excuse(mount, builder.mount(mount, tree)).map_err(at_part(mount.part))?;
    }
    builder.finish(layout).map_err(at_part(Part::Root))?;
    // Where the caller's directory has no path, a job on the host's files still begins in it.
    let started =
        go_to_start(plan, layout).or_else(|errno| if sandbox { Err(errno) } else { process::fchdir(directory?) });
    started.map_err(at(Step::Workdir))?;
    rights.restore().map_err(at(Step::User))
}

/// A kernel that is too old is no excuse: the job would silently get the host's resolver.
fn excuse<T: Default>(mount: &Mount, result: Result<T>) -> Result<T> {
    result.or_else(|errno| if mount.optional && errno != Errno::NOSYS { Ok(T::default()) } else { Err(errno) })
}

/// Enters the directory that the job begins in. A sandbox that cannot see it begins in its `/tmp`.
pub fn go_to_start(plan: &Plan, layout: &Layout) -> Result<()> {
    let enter = |path| locate(CWD, path, OFlags::empty()).and_then(process::fchdir);
    let entered = layout.start.as_deref().ok_or(Errno::NOENT).and_then(enter);
    if plan.spec.sandbox { entered.or_else(|_| enter(c"/tmp")) } else { entered }
}

/// A handle on a path. The links in `/proc` that lead to the launcher's own descriptors are not followed.
fn locate(at: impl AsFd, path: &CStr, flags: OFlags) -> Result<OwnedFd> {
    locate_with(at, path, flags, ResolveFlags::empty())
}

fn locate_with(at: impl AsFd, path: &CStr, flags: OFlags, links: ResolveFlags) -> Result<OwnedFd> {
    fs::openat2(at, path, flags | OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), links | ResolveFlags::NO_MAGICLINKS)
}

/// A copy of the mounts at and below `place`, which is not attached anywhere.
fn copy(place: impl AsFd) -> Result<OwnedFd> {
    use OpenTreeFlags as How;
    mount::open_tree(place, c"", How::OPEN_TREE_CLONE | How::OPEN_TREE_CLOEXEC | How::AT_RECURSIVE | How::AT_EMPTY_PATH)
}

fn attach(mount: impl AsFd, place: impl AsFd) -> Result<()> {
    let how = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    mount::move_mount(mount, c"", place, c"", how)
}

fn is_directory(file: impl AsFd) -> Result<bool> {
    Ok(FileType::from_raw_mode(fs::fstat(file)?.st_mode).is_dir())
}

/// Makes a mount that covers the root the root. Unlike `pivot_root` this needs no unmounting, which takes as long as
/// all the rest, and `..` cannot lead under it either. Whoever joins the namespace lands on top too.
fn change_root(top: impl AsFd) -> Result<()> {
    process::fchdir(top).and_then(|()| process::chroot(c"."))
}

impl Builder<'_> {
    fn copy_source(&self, mount: &Mount, maps_owners: bool) -> Result<Option<OwnedFd>> {
        let Source::Tree { path, given } = &mount.source else { return Ok(None) };
        let links =
            if *given && matches!(mount.part, Part::Target(_)) { self.given_links } else { ResolveFlags::empty() };
        let tree = copy(self.rights.with(!given, || locate_with(CWD, path, OFlags::empty(), links))?)?;
        if !mount.flags.is_empty() {
            jobcell_sys::restrict_mounts(&tree, mount.flags)?;
        }
        if maps_owners && matches!(mount.part, Part::Target(_)) {
            // Where the filesystem cannot, the job has the lesser rights of a stranger.
            let _ = give_to_nobody(&tree);
        }
        Ok(Some(tree))
    }

    fn enter_root(&mut self, root: &Root, plan: &Plan) -> Result<()> {
        let host = locate(CWD, c"/", OFlags::empty())?;
        let top = match root {
            Root::Host if self.sandbox => return jobcell_sys::restrict_mounts(host, INERT | Flags::MOUNT_ATTR_RDONLY),
            Root::Host => return Ok(()),
            Root::Directory(path) => {
                let top = copy(locate_with(CWD, path, OFlags::DIRECTORY, self.given_links)?)?;
                attach(&top, host).map(|()| top)?
            }
            Root::Overlay { layers, changes, given } => {
                let is_rootless = plan.confinement.as_ref().is_some_and(|it| it.id_maps.is_some());
                self.overlay(layers, changes.as_deref(), *given, is_rootless)?
            }
        };
        if self.sandbox {
            jobcell_sys::restrict_mounts(&top, INERT)?;
        }
        change_root(top)
    }

    fn mount(&mut self, mount: &Mount, tree: Option<OwnedFd>) -> Result<()> {
        let wants_directory = match (&mount.source, &tree) {
            (Source::Tree { .. }, None) => return Ok(()),
            (_, tree) => tree.as_ref().map_or(Ok(true), is_directory)?,
        };
        let place = match self.reach(&mount.target, wants_directory, !mount.optional, mount.missing) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS) if mount.missing == Missing::Skip => return Ok(()),
            place => place?,
        };
        if is_directory(&place)? != wants_directory {
            return if mount.missing == Missing::Skip { Ok(()) } else { Err(Errno::NOTDIR) };
        }
        match (&mount.source, tree) {
            (Source::Fresh(kind, options), _) => {
                let options = options.iter().map(|(name, value)| (*name, &**value));
                attach(self.create(kind, options, mount.flags, mount.sealed)?, place)
            }
            (Source::Tree { .. }, tree) => attach(tree.ok_or(Errno::NOENT)?, place),
        }
    }

    /// A new filesystem, which is not attached anywhere.
    fn create<'a>(
        &mut self,
        kind: &'a CStr,
        options: impl IntoIterator<Item = (&'a CStr, &'a CStr)>,
        flags: Flags,
        sealed: bool,
    ) -> Result<OwnedFd> {
        let context = mount::fsopen(kind, FsOpenFlags::FSOPEN_CLOEXEC)?;
        let mut options = [(c"source", kind)].into_iter().chain(options);
        options.try_for_each(|(name, value)| mount::fsconfig_set_string(&context, name, value))?;
        mount::fsconfig_create(&context)?;
        let top = mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, flags)?;
        if kind == c"tmpfs" {
            self.own.try_push(fs::fstat(&top)?.st_dev).map_err(|_| Errno::NOSPC)?;
        }
        if sealed {
            self.to_seal.try_push(context).map_err(|_| Errno::NOSPC)?;
        }
        Ok(top)
    }

    fn finish(&mut self, layout: &Layout) -> Result<()> {
        for (link, text) in layout.links {
            match fs::symlink(*text, *link) {
                // A volume has taken the place of /dev.
                Ok(()) | Err(Errno::EXIST | Errno::ROFS | Errno::ACCESS) => {}
                Err(errno) => return Err(errno),
            }
        }
        // The job's own attempt to enter it says what is wrong.
        layout.workdir.iter().for_each(|workdir| _ = self.reach(workdir, true, true, Missing::MakeInVolume));
        // It is the filesystem that is sealed, since a mount of it may have been copied.
        self.to_seal.iter().try_for_each(|context| {
            mount::fsconfig_set_flag(context, c"ro").and_then(|()| mount::fsconfig_reconfigure(context))
        })
    }
}

/// Shows the files of a tree's owner as nobody's, and stores nobody's as the owner's.
fn give_to_nobody(tree: &OwnedFd) -> Result<()> {
    let top = fs::fstat(tree)?;
    if top.st_uid == NOBODY {
        return Ok(());
    }
    let [users, groups] = [top.st_uid, top.st_gid].map(|id| {
        let mut map = ArrayString::<32>::new();
        let _ = write!(map, "{id} {NOBODY} 1");
        map
    });
    jobcell_sys::map_owners(tree, jobcell_sys::user_namespace(&users, &groups)?)
}
