//! Which hierarchies there are, and where the caller is in each.

use std::{
    ffi::{CString, OsString},
    fs::File,
    io::Read,
    os::unix::ffi::{OsStrExt, OsStringExt},
    path::{Path, PathBuf},
};

use rustix::{
    io::Result,
    mount::{MountFlags, mount_remount},
    thread::UnshareFlags,
};

use super::{Dir, PREFIX, Roles, Version};

/// One tree of cgroups that is mounted where the caller sees its own.
#[derive(Debug, Clone, PartialEq)]
pub struct Hierarchy {
    pub version: Version,
    /// On v2, all that v1 has not taken for itself, whether or not it is enabled.
    pub roles: Roles,
    pub mount: PathBuf,
    /// The caller's cgroup, below `mount`.
    pub own: PathBuf,
    pub read_only: bool,
}

/// The cgroups as the caller sees them.
#[derive(Debug, Default)]
pub struct Host {
    /// Those of v1 first.
    pub hierarchies: Vec<Hierarchy>,
    /// Every place where cgroup files can be written, and the directory that holds them.
    pub mounts: Vec<CString>,
}

struct Mount<'a> {
    version: Version,
    root: PathBuf,
    point: PathBuf,
    read_only: bool,
    options: &'a [u8],
}

impl Host {
    /// Without `/proc`, there are no hierarchies.
    pub fn read() -> Self {
        let read = |path, size| {
            let mut text = Vec::with_capacity(size);
            // Through `take`, the size of the file is not asked for: `/proc` does not know it.
            File::open(path).and_then(|file| file.take(u64::MAX).read_to_end(&mut text)).map(|_| text)
        };
        // For the main thread both are the same, and the first is quicker to reach.
        let [cgroup, mountinfo] = match rustix::thread::gettid() == rustix::process::getpid() {
            true => ["/proc/self/cgroup", "/proc/self/mountinfo"],
            false => ["/proc/thread-self/cgroup", "/proc/thread-self/mountinfo"],
        };
        match (read(cgroup, 1024), read(mountinfo, 8192)) {
            (Ok(membership), Ok(mountinfo)) => Self::parse(&membership, &mountinfo),
            _ => Self::default(),
        }
    }

    fn parse(membership: &[u8], mountinfo: &[u8]) -> Self {
        let mounts: Vec<_> = split(mountinfo, b'\n').filter_map(Mount::parse).collect();
        let mut hierarchies = Vec::new();
        let mut taken = Roles::empty();
        for line in split(membership, b'\n') {
            let mut fields = line.splitn(3, |byte| *byte == b':').skip(1);
            let (Some(controllers), Some(path)) = (fields.next(), fields.next()) else { continue };
            let version = if controllers.is_empty() { Version::V2 } else { Version::V1 };
            let roles = Roles::of_controllers(controllers, Version::V1);
            taken |= roles;
            let first = split(controllers, b',').next();
            let candidates = mounts.iter().filter(|mount| {
                mount.version == version
                    && (version == Version::V2 || split(mount.options, b',').any(|o| Some(o) == first))
            });
            let path = Path::new(std::ffi::OsStr::from_bytes(path));
            let visible = candidates.filter_map(|mount| Some((mount, path.strip_prefix(&mount.root).ok()?)));
            // Of equals the last counts, since it may cover the others.
            let best = visible.filter(|(_, below)| !below.starts_with("..")).max_by_key(|(mount, _)| !mount.read_only);
            hierarchies.extend(best.map(|(mount, below)| Hierarchy {
                version,
                roles,
                mount: mount.point.clone(),
                own: mount.point.components().chain(below.components()).collect(),
                read_only: mount.read_only,
            }));
        }
        hierarchies.sort_by_key(|hierarchy| hierarchy.version == Version::V2);
        if let Some(unified) = hierarchies.last_mut().filter(|last| last.version == Version::V2) {
            unified.roles = !taken | Roles::BUILT_IN;
        }
        let writable = mounts.into_iter().filter(|mount| !mount.read_only);
        let mut mounts: Vec<_> =
            writable.filter_map(|mount| CString::new(mount.point.into_os_string().into_vec()).ok()).collect();
        if hierarchies.iter().any(|hierarchy| hierarchy.mount.parent() == Some(Path::new("/sys/fs/cgroup"))) {
            mounts.push(c"/sys/fs/cgroup".into());
        }
        Self { hierarchies, mounts }
    }

    /// `v1`, `v2`, `hybrid` or `none`.
    pub fn kind(&self) -> &'static str {
        let has = |version| self.hierarchies.iter().any(|hierarchy| hierarchy.version == version);
        let v1 = self.hierarchies.iter().any(|it| it.version == Version::V1 && !it.roles.is_empty());
        match (v1, has(Version::V2)) {
            (true, true) => "hybrid",
            (true, false) => "v1",
            (false, true) => "v2",
            (false, false) => "none",
        }
    }

    /// Whether the caller is part of a job of ours.
    fn is_in_a_job(&self) -> bool {
        let ours = |name: &std::ffi::OsStr| name.as_bytes().starts_with(PREFIX.as_bytes());
        self.hierarchies.iter().any(|hierarchy| hierarchy.own.iter().any(ours))
    }

    /// Opens the caller's cgroup in each of these hierarchies.
    ///
    /// A job sees the cgroup files read-only, to guard it from accidents. To run jobs of its own, it opens them in a
    /// mount namespace that lasts only for this call.
    pub fn open(&self, hierarchies: &[&Hierarchy]) -> Vec<Result<Dir>> {
        let open = || hierarchies.iter().map(|hierarchy| Dir::open(&hierarchy.own)).collect();
        if !hierarchies.iter().any(|hierarchy| hierarchy.read_only) || !self.is_in_a_job() {
            return open();
        }
        let open_writable = || {
            if jobcell_sys::unshare(UnshareFlags::NEWNS).is_ok() {
                for hierarchy in hierarchies {
                    let flags = MountFlags::BIND | MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
                    let _ = mount_remount(&hierarchy.mount, flags, c"");
                }
            }
            open()
        };
        let opened = std::thread::scope(|scope| {
            std::thread::Builder::new().spawn_scoped(scope, open_writable).ok()?.join().ok()
        });
        opened.unwrap_or_else(open)
    }
}

impl<'a> Mount<'a> {
    /// `ID PARENT DEVICE ROOT POINT OPTIONS [TAG...] - TYPE SOURCE SUPER-OPTIONS`
    fn parse(line: &'a [u8]) -> Option<Self> {
        let mut fields = split(line, b' ').skip(3);
        let (root, point, flags) = (fields.next()?, fields.next()?, fields.next()?);
        let version = match fields.by_ref().skip_while(|field| *field != b"-").nth(1)? {
            b"cgroup" => Version::V1,
            b"cgroup2" => Version::V2,
            _ => return None,
        };
        let (root, point, options) = (unescape(root), unescape(point), fields.last()?);
        Some(Self { version, root, point, read_only: flags.starts_with(b"ro"), options })
    }
}

fn split(text: &[u8], separator: u8) -> impl Iterator<Item = &[u8]> {
    text.split(move |byte| *byte == separator)
}

/// A path in `mountinfo` has a backslash and three octal digits for each blank and backslash.
pub fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = split(field, b'\\');
    let mut path = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at(part.len().min(3));
        path.push(digits.iter().fold(0u8, |byte, digit| byte << 3 | digit & 7));
        path.extend(rest);
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn places(membership: &str, mountinfo: &str) -> Vec<(String, Roles)> {
        let host = Host::parse(membership.as_bytes(), mountinfo.as_bytes());
        host.hierarchies.iter().map(|it| (it.own.display().to_string(), it.roles)).collect()
    }

    #[test]
    fn a_container_that_sees_only_its_own_subtree() {
        let mountinfo = "1 0 0:9 /docker/a /sys/fs/cgroup/cpu,cpuacct ro master:3 - cgroup cgroup rw,cpu,cpuacct\n";
        let expected = ("/sys/fs/cgroup/cpu,cpuacct/b:c".into(), Roles::CPU | Roles::CPU_TIME);
        assert_eq!(places("3:cpu,cpuacct:/docker/a/b:c\n", mountinfo), [expected]);
        assert_eq!(places("3:cpu,cpuacct:/docker/ab\n", mountinfo), []);
    }

    #[test]
    fn v2_has_what_v1_has_not_taken_even_where_that_is_not_mounted() {
        let mountinfo = "1 0 0:9 / /my\\040cgroups rw shared:1 master:2 - cgroup2 none rw,nsdelegate\n";
        assert_eq!(places("2:memory:/\n1:freezer:/\n0::/a\n", mountinfo), [("/my cgroups/a".into(), !Roles::MEMORY)]);
    }

    #[test]
    fn a_cgroup_outside_the_namespace_is_not_seen() {
        assert_eq!(places("0::/../other\n", "1 0 0:9 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n"), []);
    }

    #[test]
    fn a_writable_mount_is_preferred() {
        let mountinfo = "1 0 0:9 / /a rw - cgroup2 cgroup2 rw\n2 0 0:9 / /b ro - cgroup2 cgroup2 rw\n";
        assert_eq!(places("0::/\n", mountinfo), [("/a".into(), Roles::all())]);
    }
}
