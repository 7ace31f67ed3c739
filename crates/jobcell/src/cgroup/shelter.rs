//! Keeping a job in its v1 cgroups under systemd.
//!
//! When a unit or its neighbour first uses a controller, systemd moves all the unit's processes there, out of any cgroup
//! that they had. It finds them in a hierarchy of its own, and never moves those of a slice. So in that hierarchy the job
//! gets a cgroup in its caller's slice, with no roles. Its keeper stays in the unit, and stops with it.

use std::path::PathBuf;

use super::{Dir, Host, Place, Roles, Site, Version, systemd, unified::leave};

/// The controllers that systemd turns on and off. It leaves `memory` and `pids` on, for its accounts.
pub const AT_RISK: Roles = Roles::CPU.union(Roles::CPU_TIME).union(Roles::IO).union(Roles::DEVICES);

/// The caller's slice, if its jobs need that, and can be there without escaping a filter of its unit.
pub fn find(host: &Host) -> Option<Place> {
    let is_at_risk = host.hierarchies.iter().any(|it| it.version == Version::V1 && it.roles.intersects(AT_RISK));
    (is_at_risk && systemd::is_running()).then_some(())?;
    // On a hybrid host it is v2, which comes last.
    let tracking = host.hierarchies.iter().rfind(|it| it.version == Version::V2 || it.mount.ends_with("systemd"))?;
    let below = tracking.own.strip_prefix(&tracking.mount).ok()?;
    let slice = tracking.mount.join(below.iter().take_while(|it| systemd::is_slice(it.as_ref())).collect::<PathBuf>());
    let unit = tracking.own.ancestors().find(|path| path.parent() == Some(&slice))?;
    let is_free = || Dir::open(&tracking.own).is_ok_and(|own| leave(&tracking.own, &own, &slice).is_ok());
    let is_suited =
        !systemd::is_delegated(unit, &Dir::open(unit).ok()?) && (tracking.version == Version::V1 || is_free());
    is_suited.then_some(Place { version: tracking.version, roles: Roles::empty(), path: slice, pin: false })
}

impl Site {
    /// Adds that place, unless there is one on v2 already.
    pub fn shelter(&mut self, host: &Host) {
        if self.places.iter().all(|place| place.version == Version::V1)
            && let Some(place) = find(host)
            && let Ok(slice) = Dir::open(&place.path)
            && slice.check_writable().is_ok()
            && self.parents.try_push(slice).is_ok()
        {
            self.places.push(place);
        }
    }
}
