//! The parts of a confinement that can fail in a launcher, and what to tell the user then. Nothing here allocates.

use std::{fmt, os::unix::ffi::OsStrExt, path::Path};

use jobcell_core::{JobSpec, Text, Volume, VolumeSource};
use rustix::io::Errno;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Part {
    Namespaces,
    Network,
    Root,
    /// Opening the volume with this index in [`volumes`].
    Source(usize),
    /// Putting it in its place.
    Target(usize),
    /// Anything else that is mounted, by its name for people.
    Mount(&'static str),
    Privileges,
    DeviceFilter,
}

/// All of a job's volumes.
pub fn volumes(spec: &JobSpec) -> impl Iterator<Item = &Volume> {
    spec.prepared.volumes.iter().chain(&spec.volume)
}

/// Why a caller has no namespaces, and the fix.
pub fn no_namespaces(is_root: bool) -> &'static str {
    if is_root {
        "this root may not make namespaces: give the container CAP_SYS_ADMIN"
    } else {
        "this user may not make user namespaces: run as root, or have root allow them (sysctl \
         user.max_user_namespaces, and kernel.apparmor_restrict_unprivileged_userns on Ubuntu)"
    }
}

fn show(path: &Path) -> impl fmt::Display {
    let bytes = path.as_os_str().as_bytes();
    Text::show(&bytes[..bytes.len().min(200)])
}

impl Part {
    pub fn explain(self, errno: Errno, spec: &JobSpec, f: &mut fmt::Formatter) -> fmt::Result {
        let cause = jobcell_sys::describe(errno);
        let paths = |index| {
            let volume = volumes(spec).nth(index);
            let source = match volume.map(|volume| &volume.source) {
                Some(VolumeSource::Path(path)) => path,
                Some(VolumeSource::Named(name)) => Path::new(name),
                _ => Path::new("tmpfs"),
            };
            (show(source), show(volume.and_then(|volume| volume.target.as_deref()).unwrap_or(source)))
        };
        match (self, errno) {
            (_, Errno::NOSYS) => f.write_str("this kernel cannot confine a job's files: use Linux 5.12 or later"),
            (Self::Namespaces, Errno::PERM | Errno::ACCESS | Errno::NOSPC) => {
                f.write_str(no_namespaces(rustix::process::geteuid().is_root()))
            }
            (Self::Namespaces, _) => write!(f, "cannot make the job's namespaces: {cause}"),
            (Self::Mount("/proc" | "/sys"), Errno::PERM) => {
                f.write_str("parts of /proc or /sys are masked here, as in a container: unmask them, or run as root")
            }
            (Self::Network, _) => write!(f, "cannot set up the job's network: {cause}"),
            (Self::Root, _) => match &spec.rootfs {
                Some(rootfs) => write!(f, "cannot use {} as the job's root: {cause}", show(&rootfs.path)),
                None => write!(f, "cannot mount the job's root: {cause}"),
            },
            (Self::Source(index), _) => write!(f, "cannot open the volume {}: {cause}", paths(index).0),
            (Self::Target(index), Errno::NOENT) => {
                write!(f, "cannot mount a volume at {}, which the host lacks: make it first", paths(index).1)
            }
            (Self::Target(index), Errno::NOTDIR | Errno::ISDIR) => {
                let (source, target) = paths(index);
                write!(f, "cannot mount {source} at {target}: a file and a directory do not fit; choose another place")
            }
            (Self::Target(index), _) => write!(f, "cannot mount a volume at {}: {cause}", paths(index).1),
            (Self::Mount(what), _) => write!(f, "cannot mount the job's {what}: {cause}"),
            (Self::Privileges, _) => write!(f, "cannot take the job's privileges away: {cause}"),
            (Self::DeviceFilter, _) => write!(f, "cannot limit the job's devices by a BPF program: {cause}"),
        }
    }
}
