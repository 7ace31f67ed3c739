//! Clearing away the cgroups of jobs whose keeper was killed.
//!
//! A keeper locks one byte of the parent before it makes a cgroup, and later that byte of the cgroup in its place. The
//! kernel drops the lock when the keeper dies. So a cgroup with our kind of name and neither lock is abandoned, in
//! whichever namespace its keeper was.

use std::time::Duration;

use super::{Dir, Host, Place, Roles, Site, Version, id_of, shelter, systemd::Scope, tree};
use crate::patience::persist_for;

/// How long a sweep waits for what it has killed. The rest is left to the next one.
const PATIENCE: Duration = Duration::from_millis(300);

/// Everywhere that the jobs of a caller may have left cgroups.
#[derive(Debug, Default)]
pub struct Grounds {
    places: Vec<Place>,
    scope: Option<Scope>,
}

impl Grounds {
    /// The site's places, and the caller's cgroups in the other hierarchies.
    pub fn new(site: &Site, host: &Host) -> Self {
        let mut places = site.places.clone();
        for hierarchy in host.hierarchies.iter().filter(|it| !it.roles.is_empty() && !it.read_only) {
            if places.iter().all(|place| place.path != hierarchy.own) {
                let path = hierarchy.own.clone();
                places.push(Place { version: hierarchy.version, roles: hierarchy.roles, path, pin: false });
            }
        }
        places.extend(shelter::find(host).filter(|slice| site.places.iter().all(|place| place.path != slice.path)));
        Self { places, scope: site.scope.clone() }
    }

    pub fn sweep(&self) {
        let scopes = self.scopes();
        // A directory has two links, and one for each child.
        let has_children = |place: &&Place| rustix::fs::stat(&place.path).is_ok_and(|stat| stat.st_nlink != 2);
        let places = self.places.iter().chain(&scopes).filter(has_children);
        let open: Vec<_> = places.filter_map(|place| Some((place, Dir::open(&place.path).ok()?))).collect();
        let mut abandoned = Vec::new();
        for (place, parent) in &open {
            parent.each_child(|name| {
                // In the order in which the lock moves.
                let is_free = |id| {
                    jobcell_sys::is_held(parent, id) == Ok(false)
                        && parent.child(name).and_then(|own| jobcell_sys::is_held(own, id)) == Ok(false)
                };
                if id_of(name.to_bytes()).is_some_and(is_free) && parent.check_writable().is_ok() {
                    abandoned.push((place, parent, name.to_string_lossy().into_owned()));
                }
            });
        }
        persist_for(PATIENCE, || {
            abandoned.retain(|(place, parent, name)| !tree::clear(parent, name, place));
            abandoned.is_empty()
        });
    }

    /// The scopes that systemd has started for jobs.
    fn scopes(&self) -> Vec<Place> {
        let mut places = Vec::new();
        if let Some((scope, slice)) = self.scope.as_ref().and_then(|it| Some((it, Dir::open(&it.slice).ok()?))) {
            slice.each_child(|name| {
                let name = name.to_str().ok().and_then(|name| name.strip_suffix(".scope"));
                let path = name.filter(|name| id_of(name.as_bytes()).is_some()).map(|name| scope.path(name));
                places.extend(path.map(|path| Place {
                    version: Version::V2,
                    roles: Roles::BUILT_IN,
                    path,
                    pin: false,
                }));
            });
        }
        places
    }
}
