//! A view of the files that has only some paths, so that no link can lead elsewhere, whenever it is made.

use std::{
    fs::{self, File},
    io,
    os::fd::OwnedFd,
    path::Path,
};

use rustix::{
    fs::{CWD, FileType, Mode, OFlags, fstat, open},
    mount::{
        self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags as How,
    },
    process::{chroot, fchdir, umask},
    thread::UnshareFlags,
};

use crate::Rights;

fn attach(tree: &OwnedFd, place: &Path) -> rustix::io::Result<()> {
    mount::move_mount(tree, c"", CWD, place, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
}

/// Leaves this thread, for good, only those of `paths` that `rights` can reach. They are absolute.
pub(crate) fn enter(mut paths: Vec<&Path>, rights: &Rights) -> io::Result<()> {
    paths.sort();
    paths.dedup_by(|inner, outer| inner.starts_with(outer));
    if paths == [Path::new("/")] {
        return Ok(());
    }
    jobcell_sys::unshare(UnshareFlags::NEWNS)?;
    mount::mount_change(c"/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    let reach = |path| Some((path, open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?));
    let handles: Vec<(&Path, _)> = rights.run(|| Ok(paths.iter().copied().filter_map(reach).collect()))?;
    let how = How::OPEN_TREE_CLONE | How::OPEN_TREE_CLOEXEC | How::AT_RECURSIVE | How::AT_EMPTY_PATH;
    let trees = handles.into_iter().map(|(path, handle)| Ok((path, mount::open_tree(handle, c"", how)?)));
    let trees = trees.collect::<io::Result<Vec<_>>>()?;

    let context = mount::fsopen(c"tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    mount::fsconfig_set_string(&context, c"mode", c"755").and_then(|()| mount::fsconfig_create(&context))?;
    let top = mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())?;
    attach(&top, "/".as_ref()).and_then(|()| fchdir(&top)).and_then(|()| chroot(c"."))?;
    let usual = umask(Mode::from_raw_mode(0o022));
    for (path, tree) in &trees {
        if FileType::from_raw_mode(fstat(tree)?.st_mode).is_dir() {
            fs::create_dir_all(path)?;
        } else {
            path.parent().into_iter().try_for_each(fs::create_dir_all)?;
            File::create_new(path)?;
        }
        attach(tree, path)?;
    }
    umask(usual);
    Ok(())
}
