//! Finding room on v2, where a cgroup holds either processes or children with limits, and the caller is a process.
//!
//! In order of preference, a job's cgroup goes:
//! 1. below the caller's, where the rule does not apply: in the root, or with no controller wanted;
//! 2. below the caller's, once the caller has moved down into a [`lodge`], if nobody else is in it and it is not
//!    systemd's to manage;
//! 3. beside the caller's, or into a scope from systemd, if that escapes no limit;
//! 4. as in 2, though it is systemd's;
//! 5. below the caller's, without controllers.

use std::{
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use rustix::io::{Errno, Result};

use super::{Dir, Hierarchy, Host, LEAF, Obstacle, PREFIX, Place, Roles, Version, dir, lodge, systemd};

/// For each controller that jobs use, the files that hold a limit unless they are empty or begin with `max`.
const LIMITS: [(&str, &[&str]); 5] = [
    ("memory", &["memory.max", "memory.high", "memory.swap.max"]),
    ("cpu", &["cpu.max"]),
    ("cpuset", &["cpuset.cpus", "cpuset.mems"]),
    ("io", &["io.max"]),
    ("pids", &[]),
];

/// Where on v2 a caller's jobs go.
#[derive(Debug)]
pub struct Spot {
    pub place: Option<Place>,
    /// The place's directory, unless it is a scope.
    pub parent: Option<Dir>,
    pub scope: Option<systemd::Scope>,
    /// Whether the caller has moved down from the place.
    pub is_lodge: bool,
    pub spare_pids: Option<u64>,
    /// Why the place has no more roles than it has.
    pub obstacle: Obstacle,
}

impl Spot {
    fn none(obstacle: Obstacle) -> Self {
        Self { place: None, parent: None, scope: None, is_lodge: false, spare_pids: None, obstacle }
    }

    fn at(path: &Path, controllers: Roles, parent: Option<Dir>, pin: bool) -> Self {
        let place = Place { version: Version::V2, roles: controllers | Roles::BUILT_IN, path: path.into(), pin };
        Self { place: Some(place), parent, ..Self::none(Obstacle::NotDelegated(path.into())) }
    }
}

/// Passes on to the children of `dir` as many of `wanted` as it has, and returns those.
pub fn enable(dir: &Dir, wanted: Roles) -> Result<Roles> {
    let wanted = wanted - Roles::BUILT_IN;
    let enabled = dir.controllers("cgroup.subtree_control");
    if enabled.contains(wanted) {
        return Ok(wanted);
    }
    let available = wanted & dir.controllers("cgroup.controllers");
    if !enabled.contains(available) {
        dir.write("cgroup.subtree_control", available.controllers(Version::V2, "+"))?;
    }
    Ok(available)
}

/// Finds the place for a caller that consists of the processes `ours`. What is `lasting` must not end with the caller's
/// unit, so under systemd a scope comes first.
pub fn find_spot(
    host: &Host,
    hierarchy: &Hierarchy,
    wanted: Roles,
    required: Roles,
    ours: &[i32],
    lasting: bool,
    no_scope: Option<Obstacle>,
) -> Spot {
    let path = &hierarchy.own;
    let own = match host.open(&[hierarchy]).remove(0) {
        Ok(own) => own,
        Err(errno) => return Spot::none(Obstacle::Unwritable(path.clone(), errno)),
    };
    if lasting
        && no_scope.is_none()
        && systemd::is_running()
        && let Ok(Some(spot)) = in_scope(hierarchy, &own, wanted)
    {
        return spot;
    }
    let controllers = wanted - Roles::BUILT_IN;
    let writable = own.check_delegated();
    let is_root = || !own.has(c"cgroup.type");
    if writable.is_ok() && (controllers.is_empty() || is_root()) {
        return match enable(&own, wanted) {
            Ok(enabled) => Spot::at(path, enabled, Some(own), false),
            Err(errno) => Spot::none(Obstacle::Unwritable(path.clone(), errno)),
        };
    }
    let under_systemd = systemd::is_running();
    let is_alone = writable.is_ok() && !is_our_leaf(path) && own.holds_only(ours);
    let lodge = || {
        let enabled = is_alone.then(|| lodge::move_in(&own, ours, wanted).ok())??;
        Some(Spot { is_lodge: true, ..Spot::at(path, enabled, own.child(c".").ok(), under_systemd) })
    };
    let is_suited = || {
        (own.controllers("cgroup.controllers") | Roles::BUILT_IN).contains(required)
            && systemd::is_delegated(path, &own)
    };
    if let Some(spot) = (is_alone && (!under_systemd || is_suited())).then(lodge).flatten() {
        return spot;
    }
    let stay =
        writable.map_or_else(|errno| Obstacle::Unwritable(path.clone(), errno), |()| Obstacle::Shared(path.clone()));
    let found = beside(hierarchy, &own, wanted, required, under_systemd).and_then(|spot| match (spot, no_scope) {
        (Some(spot), _) => Ok(spot),
        (None, Some(obstacle)) => Err(obstacle),
        (None, None) if under_systemd && !(controllers | required).is_empty() => {
            in_scope(hierarchy, &own, wanted)?.ok_or(stay)
        }
        (None, None) => Err(stay),
    });
    found.or_else(|obstacle| lodge().ok_or(obstacle)).unwrap_or_else(|obstacle| match writable {
        Ok(()) => Spot { obstacle, ..Spot::at(path, Roles::empty(), Some(own), false) },
        Err(_) => Spot::none(obstacle),
    })
}

/// Whether we made this cgroup to keep processes out of its parent.
fn is_our_leaf(path: &Path) -> bool {
    path.ends_with(lodge::NAME) || path.ends_with(LEAF) && path.parent().is_some_and(is_ours)
}

fn is_ours(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_bytes().starts_with(PREFIX.as_bytes()))
}

fn beside(
    hierarchy: &Hierarchy,
    own: &Dir,
    wanted: Roles,
    required: Roles,
    under_systemd: bool,
) -> std::result::Result<Option<Spot>, Obstacle> {
    let Some(path) = hierarchy.own.parent().filter(|_| hierarchy.own != hierarchy.mount) else { return Ok(None) };
    let Ok(parent) = own.child(c"..").and_then(|parent| parent.check_delegated().map(|()| parent)) else {
        return Ok(None);
    };
    let spare_pids = leave(&hierarchy.own, own, path)?;
    // What a slice passes on is for systemd to decide.
    let enabled = if under_systemd && (path == hierarchy.mount || systemd::is_slice(path)) {
        let enabled = parent.controllers("cgroup.subtree_control") & wanted;
        let needed = (required | Roles::MEMORY | Roles::PIDS) & wanted;
        (enabled | Roles::BUILT_IN).contains(needed).then_some(enabled).ok_or(Errno::NOENT)
    } else {
        pass_down(path, &parent, required, under_systemd);
        enable(&parent, wanted)
    };
    let (is_lodge, pin) = (hierarchy.own.ends_with(lodge::NAME), under_systemd && !is_ours(path));
    Ok(enabled.ok().map(|enabled| Spot { spare_pids, is_lodge, ..Spot::at(path, enabled, Some(parent), pin) }))
}

/// Gets more controllers for the cgroup of a job that runs jobs, which was made with only those that it needed itself.
fn pass_down(path: &Path, dir: &Dir, roles: Roles, under_systemd: bool) {
    let above = path.parent().filter(|above| is_ours(path) && !(under_systemd && systemd::is_slice(above)));
    if let Some((above, parent)) = above.and_then(|above| Some((above, dir.child(c"..").ok()?))) {
        pass_down(above, &parent, roles, under_systemd);
        let _ = enable(&parent, roles);
    }
}

fn in_scope(hierarchy: &Hierarchy, own: &Dir, wanted: Roles) -> std::result::Result<Option<Spot>, Obstacle> {
    let Some((scope, available)) = systemd::Scope::near(hierarchy) else { return Ok(None) };
    let common: PathBuf = hierarchy.own.iter().zip(&scope.slice).take_while(|(a, b)| a == b).map(|(a, _)| a).collect();
    let spare_pids = leave(&hierarchy.own, own, &common)?;
    let spot = Spot::at(&scope.slice, wanted & available, None, false);
    Ok(Some(Spot { scope: Some(scope), spare_pids, ..spot }))
}

/// Checks that a job below `ancestor` escapes no limit of a caller in `own`, which is `from`. The one on processes, which
/// systemd sets on everything, goes with the job instead: this returns what is left of it.
pub(super) fn leave(from: &Path, own: &Dir, ancestor: &Path) -> std::result::Result<Option<u64>, Obstacle> {
    let mut spare = None::<u64>;
    for path in from.ancestors().take_while(|path| *path != ancestor) {
        let unusable = |errno| Obstacle::Unwritable(path.into(), errno);
        let higher = (path != from).then(|| Dir::open(path)).transpose().map_err(unusable)?;
        let dir = higher.as_ref().unwrap_or(own);
        if let Some(file) = find_limit(path, dir).map_err(unusable)? {
            return Err(Obstacle::Bound(file));
        }
        if (is_ours(path) && !is_our_leaf(path)) || jobcell_sys::has_cgroup_programs(dir) {
            return Err(Obstacle::Bound(path.into()));
        }
        if let Some(limit) = dir.number("pids.max").filter(|limit| *limit != u64::MAX) {
            let left = limit.saturating_sub(dir.number("pids.current").unwrap_or(0));
            spare = Some(spare.map_or(left, |spare| spare.min(left)));
        }
    }
    Ok(spare)
}

/// The file of a limit that is set on this cgroup, other than that on processes.
fn find_limit(path: &Path, dir: &Dir) -> Result<Option<PathBuf>> {
    let controllers = dir.read(c"cgroup.controllers", |list| String::from_utf8_lossy(list).into_owned())?;
    let (mut files, mut others) = (Vec::<&str>::new(), Vec::new());
    for controller in controllers.split_whitespace() {
        match LIMITS.iter().find(|(known, _)| *known == controller) {
            Some((_, its_files)) => files.extend(*its_files),
            None => others.push(controller),
        }
    }
    let is_set = |text: &[u8]| dir::words(text).next().is_some_and(|word| word != b"max");
    let known = files.into_iter().find(|file| dir.read(*file, is_set) == Ok(true)).map(|file| path.join(file));
    if known.is_some() || others.is_empty() {
        return Ok(known);
    }
    // Huge pages, RDMA and the like have files such as `hugetlb.2MB.max`, with amounts alone or after keys. Where none is
    // set, huge pages show a number near the greatest.
    let has_amount = |text: &[u8]| {
        let values = dir::words(text).filter_map(|word| word.rsplit(|byte| *byte == b'=').next());
        values.filter_map(dir::number).any(|amount| amount < 1 << 62)
    };
    let names = std::fs::read_dir(path).into_iter().flatten().flatten().flat_map(|it| it.file_name().into_string());
    let mut maxima = names.filter(|name| name.ends_with(".max") && others.iter().any(|it| name.starts_with(it)));
    Ok(maxima.find(|name| dir.read(name.as_str(), has_amount) == Ok(true)).map(|name| path.join(name)))
}
