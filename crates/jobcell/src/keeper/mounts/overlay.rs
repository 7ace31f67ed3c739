//! An overlay as the job's root.

use std::{
    ffi::{CStr, CString},
    io::Write,
    os::fd::{AsRawFd, OwnedFd},
};

use arrayvec::ArrayVec;
use rustix::{
    fs::{self, CWD, Gid, Mode, OFlags, ResolveFlags, Uid},
    io::{Errno, Result},
    mount::{MountAttrFlags, MountFlags, mount},
    process,
};

use super::{Builder, attach, locate};
use crate::{cgroup::Dir, confine::layout::MOST_MOUNTS};

impl Builder<'_> {
    /// Mounts it over the host's root, and returns its top. The top layer comes first.
    #[inline(never)]
    pub(super) fn overlay(
        &mut self,
        layers: &[CString],
        changes: Option<&CStr>,
        given: bool,
        is_rootless: bool,
    ) -> Result<OwnedFd> {
        let rights = self.rights;
        // The caller has looked for mounts at the very path.
        let links = if given && rights.are_borrowed() { ResolveFlags::NO_SYMLINKS } else { ResolveFlags::empty() };
        // The overlay has a top of its own, so the right to list and enter this one is checked here.
        let open = |path: &CString| {
            fs::openat2(CWD, &**path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty(), links)
                .and_then(|layer| locate(layer, c".", OFlags::empty()))
        };
        let layers = rights.with(!given, || layers.iter().take(MOST_MOUNTS).map(open).collect());
        let layers: ArrayVec<_, MOST_MOUNTS> = layers?;

        let top = rights.with(true, || {
            let changes = match changes {
                Some(path) => Dir::open(path)?,
                None => {
                    let memory = self.create(c"tmpfs", [], MountAttrFlags::empty(), false)?;
                    attach(&memory, Dir::open(c"/")?).map(|()| memory.into())?
                }
            };
            let (upper, work) = (changes.ensure("upper")?, changes.ensure("work")?);
            fs::fchmod(&upper, Mode::from_raw_mode(0o755))?;
            if let Some(model) = layers.first().filter(|_| !is_rootless).map(fs::fstat).transpose()? {
                fs::fchown(&upper, Some(Uid::from_raw(model.st_uid)), Some(Gid::from_raw(model.st_gid)))?;
            }
            let options = options(&layers, [&upper, &work], is_rootless).map_err(|_| Errno::TOOBIG)?;
            let options = CStr::from_bytes_with_nul(&options).map_err(|_| Errno::INVAL)?;
            process::chdir(c"/proc/self/fd")?;
            mount(c"overlay", c"/", c"overlay", MountFlags::NODEV, options)?;
            // `/` is our root, and only a step from there leads to what covers it.
            locate(CWD, c"/..", OFlags::empty())
        })?;
        self.own.try_push(fs::fstat(&top)?.st_dev).map_err(|_| Errno::NOSPC)?;
        Ok(top)
    }
}

/// They must fit a page, and so name each directory by its descriptor. `volatile` saves syncing what is thrown away.
fn options(layers: &[OwnedFd], changes: [&Dir; 2], is_rootless: bool) -> std::io::Result<ArrayVec<u8, 4096>> {
    let mut text = ArrayVec::new();
    let [upper, work] = changes.map(|dir| std::os::fd::AsFd::as_fd(dir).as_raw_fd());
    write!(text, "volatile,{}upperdir={upper},workdir={work},lowerdir", if is_rootless { "userxattr," } else { "" })?;
    for (index, layer) in layers.iter().enumerate() {
        write!(text, "{}{}", if index == 0 { '=' } else { ':' }, layer.as_raw_fd())?;
    }
    text.write_all(b"\0").map(|()| text)
}
