//! What a confined job sees of the files, as a list of mounts for the launcher.

use std::{
    ffi::{CStr, CString},
    os::unix::ffi::OsStrExt,
    path::{Component, Path, PathBuf},
};

use jobcell_core::{JobSpec, Network, Text, VolumeSource};
use rustix::mount::MountAttrFlags as Flags;

use super::{
    Lease,
    devices::Node,
    hidden,
    part::{self, Part},
    stranger, volumes,
};
use crate::{
    Error,
    plan::{Credentials, c_path},
};

/// The launcher has room for this many mounts, and the kernel for as many layers.
pub const MOST_MOUNTS: usize = 500;

const READ_ONLY: Flags = Flags::MOUNT_ATTR_RDONLY;
const NO_EXEC: Flags = Flags::MOUNT_ATTR_NOEXEC;
/// No set-ID programs and no devices.
pub const INERT: Flags = Flags::MOUNT_ATTR_NOSUID.union(Flags::MOUNT_ATTR_NODEV);

/// The directories that a sandbox has empty ones of.
const TEMPORARY: [&str; 2] = ["/tmp", "/var/tmp"];
const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];
const LINKS: [(&CStr, &CStr); 5] = [
    (c"/dev/fd", c"/proc/self/fd"),
    (c"/dev/stdin", c"fd/0"),
    (c"/dev/stdout", c"fd/1"),
    (c"/dev/stderr", c"fd/2"),
    (c"/dev/ptmx", c"pts/ptmx"),
];

#[derive(Debug, Default)]
pub struct Layout {
    pub root: Root,
    /// In the order in which they are mounted.
    pub mounts: Vec<Mount>,
    /// Symbolic links, and what they lead to.
    pub links: &'static [(&'static CStr, &'static CStr)],
    /// A directory to make.
    pub workdir: Option<CString>,
    /// Where the job begins.
    pub start: Option<CString>,
}

#[derive(Debug, Default)]
pub enum Root {
    #[default]
    Host,
    Directory(CString),
    /// The top layer comes first. `given` is whether the user has named it.
    Overlay {
        layers: Vec<CString>,
        changes: Option<CString>,
        given: bool,
    },
}

#[derive(Debug)]
pub enum Source {
    /// A path of the host, with all that is mounted below it. One that is `given` by the user needs their rights.
    Tree { path: CString, given: bool },
    /// A new filesystem of this type, with these options.
    Fresh(&'static CStr, Vec<(&'static CStr, CString)>),
}

/// What is done where a mount's target does not exist.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Missing {
    /// The mount is left out.
    Skip,
    /// It is made, but never on the host.
    Make,
    /// It is made in the volume or the writable root that it lies in, as the user.
    MakeInVolume,
}

#[derive(Debug)]
pub struct Mount {
    pub part: Part,
    pub source: Source,
    pub target: CString,
    pub flags: Flags,
    pub missing: Missing,
    /// Whether it turns read-only once the mounts in it have their places.
    pub sealed: bool,
    /// Whether it is a mere convenience, which takes the place of a link and is left out if it cannot be had.
    pub optional: bool,
}

/// What a layout depends on.
pub struct Needs<'a> {
    pub spec: &'a JobSpec,
    pub user: Option<&'a Credentials>,
    /// The caller's directory.
    pub directory: Option<PathBuf>,
    pub allowed: &'a [Node],
    /// Devices that no cgroup denies.
    pub masked: &'a [Node],
    /// It is there if the spec has a named volume.
    pub lease: Option<&'a Lease>,
}

fn tree(path: impl AsRef<Path>, given: bool) -> Result<Source, Error> {
    Ok(Source::Tree { path: c_path(path.as_ref())?, given })
}

fn fresh(kind: &'static CStr, options: &[(&'static CStr, &CStr)]) -> Source {
    Source::Fresh(kind, options.iter().map(|(name, value)| (*name, (*value).into())).collect())
}

fn memory(mode: &CStr) -> Source {
    fresh(c"tmpfs", &[(c"mode", mode)])
}

impl Layout {
    pub fn new(needs: &Needs) -> Result<Self, Error> {
        let spec = needs.spec;
        let mut layout = Self { root: root(needs)?, ..Self::default() };
        let mut hidden = Vec::new();
        if spec.sandbox && !spec.has_own_root() {
            hidden = hidden::directories(needs.user.filter(|user| user.own_job).map(|user| user.uid), &TEMPORARY);
            for path in &hidden {
                layout.add("empty directories", memory(c"755"), path, INERT)?.sealed = true;
            }
            hidden.extend(TEMPORARY.map(PathBuf::from));
        }
        layout.add_system(needs)?;
        layout.add_devices(needs)?;
        let targets = layout.add_volumes(needs)?;
        if layout.mounts.len().max(spec.prepared.layers.len()) > MOST_MOUNTS {
            return Err(Error::Invalid("the job needs more than 500 mounts or layers: give it fewer".into()));
        }
        if matches!(layout.root, Root::Directory(_)) {
            let made = layout.mounts.iter_mut().filter(|mount| mount.missing == Missing::Make);
            made.for_each(|mount| mount.missing = Missing::MakeInVolume);
        }

        let is_seen = |directory: &&PathBuf| {
            !hidden.iter().any(|hidden| directory.starts_with(hidden))
                || targets.iter().any(|target| target.starts_with(directory) || directory.starts_with(target))
        };
        if spec.has_own_root() {
            (layout.workdir, layout.start) = (spec.workdir.as_ref().map(c_path).transpose()?, Some(c"/".into()));
        } else {
            layout.start = needs.directory.as_ref().filter(is_seen).map(c_path).transpose()?;
        }
        Ok(layout)
    }

    /// On the host's root its target must be there already.
    fn add(
        &mut self,
        name: &'static str,
        source: Source,
        target: impl AsRef<Path>,
        flags: Flags,
    ) -> Result<&mut Mount, Error> {
        let missing = if matches!(self.root, Root::Host) { Missing::Skip } else { Missing::Make };
        let (part, target) = (Part::Mount(name), c_path(target.as_ref())?);
        Ok(self.mounts.push_mut(Mount { part, source, target, flags, missing, sealed: false, optional: false }))
    }

    fn add_system(&mut self, Needs { spec, .. }: &Needs) -> Result<(), Error> {
        let (is_apart, is_online) = (*spec.network() != Network::Host, *spec.network() != Network::None);
        if spec.sandbox {
            // The keeper is not shown: its command line is the caller's.
            self.add("/proc", fresh(c"proc", &[(c"hidepid", c"ptraceable")]), "/proc", INERT | NO_EXEC | READ_ONLY)?;
            for path in TEMPORARY {
                self.add("/tmp", memory(c"1777"), path, INERT)?;
            }
        } else {
            self.add("/proc", fresh(c"proc", &[]), "/proc", INERT | NO_EXEC)?;
        }

        // It lists the network interfaces of whoever has mounted it.
        let system = if spec.sandbox || spec.has_own_root() { INERT | READ_ONLY } else { INERT };
        if is_apart {
            self.add("/sys", fresh(c"sysfs", &[]), "/sys", system | NO_EXEC)?;
        } else if spec.has_own_root() {
            self.add("/sys", tree("/sys", false)?, "/sys", system)?;
        }
        let cgroups = "/sys/fs/cgroup";
        match (spec.sandbox, is_apart) {
            (true, false) => self.add(cgroups, memory(c"755"), cgroups, system)?.missing = Missing::Skip,
            (false, true) => self.add(cgroups, tree(cgroups, false)?, cgroups, READ_ONLY)?.optional = true,
            _ => {}
        }

        // The host's may be a link into /run.
        if is_online && (is_apart || spec.sandbox || spec.has_own_root()) {
            let resolver = spec.prepared.resolver.as_deref();
            for (file, source) in [("/etc/resolv.conf", resolver), ("/etc/hosts", None)] {
                let source = tree(source.unwrap_or(Path::new(file)), false)?;
                self.add(file, source, file, INERT | READ_ONLY)?.optional = true;
            }
        }
        Ok(())
    }

    fn add_devices(&mut self, Needs { spec, allowed, masked, .. }: &Needs) -> Result<(), Error> {
        let is_private = spec.sandbox || spec.has_own_root();
        if is_private {
            self.add("/dev", memory(c"755"), "/dev", INERT)?.sealed = spec.sandbox;
            let terminals = fresh(c"devpts", &[(c"ptmxmode", c"666"), (c"mode", c"620")]);
            self.add("/dev/pts", terminals, "/dev/pts", NO_EXEC)?.missing = Missing::Make;
            for path in DEVICES {
                // That keeps the file as it is, but lets the device be written.
                self.add(path, tree(path, false)?, path, READ_ONLY)?.missing = Missing::Make;
            }
            self.links = &LINKS;
        }
        let shared = self.add("/dev/shm", memory(c"1777"), "/dev/shm", INERT)?;
        shared.missing = if is_private { Missing::Make } else { Missing::Skip };
        for node in allowed.iter().filter(|node| is_private || node.path != node.target) {
            self.add("devices", tree(&node.path, true)?, &node.target, READ_ONLY)?.missing = Missing::Make;
        }
        for node in masked.iter().filter(|_| !is_private) {
            self.add("devices", tree(&node.path, false)?, &node.path, INERT)?;
        }
        Ok(())
    }

    /// Returns their targets.
    fn add_volumes(&mut self, Needs { spec, user, directory, lease, .. }: &Needs) -> Result<Vec<PathBuf>, Error> {
        let mut volumes = Vec::new();
        for (index, volume) in part::volumes(spec).enumerate() {
            let (source, own_place) = match &volume.source {
                VolumeSource::Path(path) => (tree(path, index >= spec.prepared.volumes.len())?, Some(path)),
                VolumeSource::Named(name) => {
                    let lookalike = directory.as_ref().filter(|_| !user.is_some_and(|user| user.own_job));
                    let lookalike = lookalike.filter(|it| it.parent().is_some()).map(|it| it.join(name));
                    (tree(volumes::find(name, *user, lookalike.as_deref(), *lease)?, false)?, None)
                }
                VolumeSource::Memory(size) => {
                    let size = size.map(|size| Ok::<_, Error>((c"size", c_path(size.bytes().to_string())?)));
                    (Source::Fresh(c"tmpfs", size.into_iter().collect::<Result<_, _>>()?), None)
                }
            };
            let target = volume.target.as_ref().or(own_place).and_then(|target| std::path::absolute(target).ok());
            let target = target.filter(|it| it.components().any(|part| matches!(part, Component::Normal(_))));
            let target = target.ok_or_else(|| Error::Invalid("a volume cannot be the root: use --rootfs".into()))?;
            volumes.push((target, index, source, volume.read_only));
        }
        volumes.sort_by_key(|(target, ..)| target.components().count());

        let mut targets = Vec::<PathBuf>::new();
        for (target, index, source, read_only) in volumes {
            let is_fresh = matches!(source, Source::Fresh(..));
            let mut flags = if spec.sandbox || is_fresh { INERT } else { Flags::empty() };
            flags.set(READ_ONLY, read_only && !is_fresh);
            let is_nested = targets.iter().any(|outer| target.starts_with(outer));
            let mount = self.add("volumes", source, &target, flags)?;
            (mount.part, mount.sealed) = (Part::Target(index), read_only && is_fresh);
            mount.missing = if is_nested { Missing::MakeInVolume } else { Missing::Make };
            targets.push(target);
        }
        Ok(targets)
    }
}

fn root(Needs { spec, user, .. }: &Needs) -> Result<Root, Error> {
    Ok(match &spec.rootfs {
        Some(rootfs) if rootfs.writable => Root::Directory(c_path(&rootfs.path)?),
        Some(rootfs) => {
            let real = user.filter(|user| user.own_job).map(|user| without_mounts(&rootfs.path, user)).transpose()?;
            let path = real.as_ref().filter(|_| !spec.prepared.is_vetted).unwrap_or(&rootfs.path);
            Root::Overlay {
                layers: vec![c_path(std::path::absolute(path).unwrap_or_default())?],
                changes: None,
                given: true,
            }
        }
        None if spec.prepared.layers.is_empty() => Root::Host,
        None => Root::Overlay {
            layers: spec.prepared.layers.iter().rev().map(c_path).collect::<Result<_, _>>()?,
            changes: spec.prepared.changes.as_ref().map(c_path).transpose()?,
            given: false,
        },
    })
}

/// An overlay shows the files that mounts cover, which only root may see. Returns the path without links.
fn without_mounts(path: &Path, user: &Credentials) -> Result<PathBuf, Error> {
    let mounts = std::fs::read("/proc/thread-self/mounts").map_err(Error::io("read the host's mounts"))?;
    let mut points = mounts.split(|byte| *byte == b'\n').filter_map(|line| line.split(|byte| *byte == b' ').nth(1));
    let real = stranger::as_user(user, || stranger::real_path(path))?;
    let real = real.map_err(Error::io(format_args!("use {} as the job's root", Text::new(path))))?;
    if points.any(|point| crate::cgroup::unescape(point).parent().is_some_and(|it| it.starts_with(&real))) {
        let path = Text::show(path.as_os_str().as_bytes());
        return Err(Error::Invalid(format!(
            "--rootfs {path} has mounts in it, which only root may look under: add :rw"
        )));
    }
    Ok(real)
}
