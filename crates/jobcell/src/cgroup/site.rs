//! Where this caller may make the cgroups of a job, and why not elsewhere.

use std::{fmt, path::PathBuf};

use arrayvec::ArrayVec;
use rustix::io::Errno;

use super::{Dir, Hierarchy, Host, Roles, Spot, Version, find_spot, lodge, shelter, systemd::Scope};

/// The directory of each [`Place`] of a site, in the same order. That of a scope comes later, and last.
pub type Parents = ArrayVec<Dir, 8>;

/// A cgroup in which we make those of jobs.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct Place {
    pub version: Version,
    pub roles: Roles,
    pub path: PathBuf,
    /// Whether systemd may turn the controllers off here, unless a child passes them on.
    pub pin: bool,
}

/// Where a caller's jobs go.
#[derive(Debug, Default)]
pub struct Site {
    pub places: Vec<Place>,
    pub parents: Parents,
    /// What systemd must start before the last place exists.
    pub scope: Option<Scope>,
    pub lodger: Option<lodge::Lodger>,
    /// The processes that the caller could still start in the cgroups that its jobs are not under.
    pub spare_pids: Option<u64>,
    /// Whether a new memory cgroup must be told that its limit holds for its children, as on v1 before Linux 5.11.
    pub is_flat: bool,
    pub obstacles: Vec<(Roles, Obstacle)>,
}

/// Why a role cannot be had. It displays as the cause and the fix.
#[derive(Debug, Clone)]
pub enum Obstacle {
    NotMounted,
    Unwritable(PathBuf, Errno),
    /// Other processes share the cgroup, and it cannot be left.
    Shared(PathBuf),
    /// Leaving the cgroup would escape the limit in this file.
    Bound(PathBuf),
    /// The limit on memory of this cgroup does not hold for its children.
    Flat(PathBuf),
    NotDelegated(PathBuf),
    Systemd(String),
}

impl Site {
    /// Finds places for as many of the `wanted` roles as it can, and tries harder for the `required` ones.
    /// `no_scope` tells why systemd is not to be asked.
    pub fn find(wanted: Roles, required: Roles, no_scope: Option<Obstacle>) -> (Host, Self) {
        let mut lodgers = lodge::lock();
        let host = Host::read();
        let mut site = Self::default();
        let mut missing = wanted;
        let mut candidates: Vec<_> = host.hierarchies.iter().filter(|it| it.roles.intersects(wanted)).collect();
        // On a hybrid host, v2 is only for what v1 does not give.
        let unified = candidates.pop_if(|last| last.version == Version::V2);
        for (hierarchy, dir) in candidates.iter().zip(host.open(&candidates)) {
            match site.accept_v1(hierarchy, dir) {
                Ok(dir) => {
                    missing -= hierarchy.roles;
                    let path = hierarchy.own.clone();
                    site.places.push(Place { version: Version::V1, roles: hierarchy.roles, path, pin: false });
                    site.parents.push(dir);
                }
                Err(obstacle) => site.obstacles.push((hierarchy.roles, obstacle)),
            }
        }
        if let Some(unified) = unified.filter(|unified| unified.roles.intersects(missing)) {
            let (wanted, ours) = (missing & unified.roles, [rustix::process::getpid().as_raw_pid()]);
            let Spot { place, parent, scope, spare_pids, obstacle, is_lodge } =
                find_spot(&host, unified, wanted, required & wanted, &ours, false, no_scope);
            site.lodger = parent.as_ref().filter(|_| is_lodge).and_then(|parent| lodgers.admit(parent));
            site.places.extend(place);
            site.parents.extend(parent);
            site.obstacles.push((wanted, obstacle));
            (site.scope, site.spare_pids) = (scope, spare_pids);
        }
        if required.intersects(shelter::AT_RISK) {
            site.shelter(&host);
        }
        (host, site)
    }

    /// The site of another process, which keeps its places in being.
    pub fn at(places: &[Place]) -> rustix::io::Result<Self> {
        let parents = places.iter().map(|place| Dir::open(&place.path)).collect::<Result<_, _>>()?;
        // Telling a cgroup what is so already does no harm.
        let is_flat = places.iter().any(|place| place.version == Version::V1 && place.roles.contains(Roles::MEMORY));
        Ok(Self { places: places.into(), parents, is_flat, ..Self::default() })
    }

    /// Checks that the caller's cgroup in a v1 hierarchy can be the parent of jobs.
    pub fn accept_v1(&mut self, hierarchy: &Hierarchy, own: Result<Dir, Errno>) -> Result<Dir, Obstacle> {
        let own = own.and_then(|own| own.check_writable().map(|()| own));
        let own = own.map_err(|errno| Obstacle::Unwritable(hierarchy.own.clone(), errno))?;
        if hierarchy.roles.contains(Roles::MEMORY) && own.number("memory.use_hierarchy") == Some(0) {
            self.is_flat = true;
            if own.number("memory.limit_in_bytes").is_some_and(|limit| limit < 1 << 62) {
                return Err(Obstacle::Flat(hierarchy.own.clone()));
            }
        }
        Ok(own)
    }

    /// The same places, for one job.
    pub fn share(&self) -> rustix::io::Result<Self> {
        let parents = self.parents.iter().map(|dir| dir.child(c".")).collect::<Result<_, _>>()?;
        Ok(Self { places: self.places.clone(), parents, ..Self::default() })
    }

    pub fn roles(&self) -> Roles {
        self.places.iter().map(|place| place.roles).collect()
    }

    /// The cause and the fix, for a role that the site lacks.
    pub fn explain(&self, role: Roles) -> String {
        let found = self.obstacles.iter().find(|(roles, _)| roles.contains(role));
        let obstacle = found.map_or(&Obstacle::NotMounted, |(_, obstacle)| obstacle);
        fmt::from_fn(|f| obstacle.explain(role, f)).to_string()
    }
}

impl Obstacle {
    fn explain(&self, role: Roles, f: &mut fmt::Formatter) -> fmt::Result {
        const ALONE: &str = "start jobcell as the only process of its cgroup, as with `exec jobcell run`";
        let controller = role.controllers(if Roles::BUILT_IN.contains(role) { Version::V1 } else { Version::V2 }, "");
        match self {
            Self::NotMounted => write!(
                f,
                "no cgroup hierarchy with the {controller} controller is mounted: mount one under /sys/fs/cgroup"
            ),
            Self::Unwritable(path, Errno::ROFS) => write!(
                f,
                "the cgroup {} is read-only: in a container, start it with writable cgroups, as with `--privileged`",
                path.display()
            ),
            Self::Unwritable(path, Errno::ACCESS | Errno::PERM) => write!(
                f,
                "this user may not write to the cgroup {}: run as root, in a systemd login session on cgroup v2, \
                 or in a cgroup that root has handed to you (`Delegate=yes` in a unit)",
                path.display()
            ),
            Self::Unwritable(path, errno) => write!(f, "the cgroup {} cannot be used: {errno}", path.display()),
            Self::Shared(path) => write!(
                f,
                "cgroup v2 allows no limits below {} while other processes are in it: {ALONE}, or move them all to a \
                 child cgroup first",
                path.display()
            ),
            Self::Bound(file) => write!(
                f,
                "cgroup v2 allows no limits below a cgroup with other processes in it, and beside it the job would \
                 escape {}: {ALONE}, or set the limit one cgroup higher",
                file.display()
            ),
            Self::Flat(path) => write!(
                f,
                "below the cgroup {} the job would escape its limit: write 1 to its memory.use_hierarchy",
                path.display()
            ),
            Self::NotDelegated(path) => write!(
                f,
                "the {controller} controller is not passed down to {}: under systemd, have root add it to `Delegate=` \
                 with `systemctl edit user@.service` (or your unit); otherwise write +{controller} to \
                 cgroup.subtree_control in each cgroup above",
                path.display()
            ),
            Self::Systemd(said) => write!(
                f,
                "systemd gave no scope ({said}): install dbus-user-session and log in again, or have root run \
                 `loginctl enable-linger` for you"
            ),
        }
    }
}
