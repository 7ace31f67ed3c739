//! The cgroups of one job, in its keeper's hands.

use arrayvec::ArrayVec;
use jobcell_core::Resize;
use rustix::io::{self, Errno};

use super::{Blueprint, Dir, LEAF, Parents, Place, Roles, Site, Version, enable, inherit_cpuset, lodge, tree};
use crate::{
    confine::Part,
    failure::{Failure, Step, at},
};

/// The job's cgroup in one hierarchy.
#[derive(Debug)]
pub struct Group<'a> {
    pub place: &'a Place,
    /// Open for this job alone, since this or `dir` carries the lock that says that the job lives.
    pub parent: Dir,
    pub dir: Dir,
}

/// The cgroups of one job that exist at the moment.
#[derive(Debug)]
pub struct Cell<'a> {
    pub(super) blueprint: &'a Blueprint,
    pub(super) groups: ArrayVec<Group<'a>, 8>,
    /// The limits in force.
    pub size: Resize,
    is_settled: bool,
}

impl<'a> Cell<'a> {
    pub fn new(blueprint: &'a Blueprint) -> Self {
        Self { blueprint, groups: ArrayVec::new(), size: Resize::default(), is_settled: false }
    }

    /// Makes the cgroups, with all limits but those of [`Cell::resize`]. After a failure, [`Cell::remove`] takes away what was made.
    pub fn build(&mut self, parents: &Parents) -> Result<(), Failure> {
        let Blueprint { id, name, places, settings, .. } = self.blueprint;
        for (index, place) in places {
            let parent = parents[*index].child(c".").map_err(at(Step::MakeCgroup))?;
            jobcell_sys::hold(&parent, *id).and_then(|()| parent.make(name.as_str())).map_err(at(Step::MakeCgroup))?;
            let dir = parent.child(name.as_str()).inspect_err(|_| _ = parent.remove(name.as_str()));
            self.groups.push(Group { place, dir: dir.map_err(at(Step::MakeCgroup))?, parent });
            self.groups.last().map_or(Ok(()), Group::prepare)?;
        }
        for setting in settings {
            let group = self.group(setting.role).ok_or(Failure::new(Step::Set(setting.file), Errno::NOENT))?;
            group.dir.write_bytes(setting.file, setting.value.as_bytes()).map_err(at(Step::Set(setting.file)))?;
        }
        let filter = &self.blueprint.device_filter;
        if let Some(group) = self.group(Roles::DEVICES).filter(|_| !filter.is_empty()) {
            jobcell_sys::filter_devices(&group.dir, filter).map_err(at(Step::Confine(Part::DeviceFilter)))?;
        }
        Ok(())
    }

    /// Moves the locks from the parents to the job's own cgroups. The kernel goes through all locks of a directory
    /// whenever it takes one or closes it, so those of running jobs would slow every launch.
    pub fn settle(&mut self) {
        if !std::mem::replace(&mut self.is_settled, true) {
            for Group { parent, dir, .. } in &self.groups {
                let _ = jobcell_sys::hold(dir, self.blueprint.id).and_then(|()| jobcell_sys::let_go(parent, None));
            }
        }
    }

    pub(super) fn group(&self, role: Roles) -> Option<&Group<'a>> {
        self.groups.iter().find(|group| group.place.roles.contains(role))
    }

    /// Makes the cgroups a site for other jobs, which then share their limits. This is no keeper's work: it allocates.
    pub fn open_up(&self) -> io::Result<Site> {
        let mut site = Site::default();
        for Group { place, dir, .. } in &self.groups {
            if place.version == Version::V2 {
                enable(dir, place.roles)?;
            }
            site.places.push(Place { path: place.path.join(&self.blueprint.name), pin: false, ..**place });
            site.parents.push(dir.child(c".")?);
        }
        Ok(site)
    }

    /// Suspends or resumes the job's processes.
    pub fn freeze(&self, frozen: bool) -> Result<(), Failure> {
        let group = self.group(Roles::FREEZER).ok_or(Failure::new(Step::NoCgroup, Errno::NOENT))?;
        let (file, value) = match group.place.version {
            Version::V1 => ("freezer.state", if frozen { "FROZEN" } else { "THAWED" }),
            Version::V2 => ("cgroup.freeze", if frozen { "1" } else { "0" }),
        };
        group.dir.write(file, value).map_err(at(Step::Set(file)))
    }

    /// Thaws the job, and whatever it has frozen itself: on v1 a frozen process outlives SIGKILL.
    pub fn thaw(&self) {
        for group in &self.groups {
            tree::thaw(&group.dir, group.place);
        }
    }

    /// Sends SIGKILL to all that is in the cgroups, however it came there.
    pub fn kill(&self) {
        for group in &self.groups {
            tree::kill(&group.dir);
        }
    }

    /// Removes what it can, and says whether all is gone.
    pub fn remove(&mut self) -> bool {
        let name = self.blueprint.name.as_str();
        self.groups.retain(|group| {
            if group.place.version == Version::V2 {
                let _ = group.dir.remove(LEAF);
            }
            group.parent.remove(name).is_err() && !tree::clear(&group.parent, name, group.place)
        });
        self.groups.is_empty()
    }

    /// The path of each cgroup that exists.
    pub fn paths(&self) -> impl Iterator<Item = impl std::fmt::Display> {
        let name = &self.blueprint.name;
        self.groups
            .iter()
            .map(move |group| std::fmt::from_fn(move |f| write!(f, "{}/{name}", group.place.path.display())))
    }

    /// Does for a caller that has died what it would have done after its last job.
    pub fn vacate_lodge(&self, parents: &Parents) {
        if let Some(home) = parents.last().filter(|_| self.blueprint.lodged) {
            lodge::move_out(home);
        }
    }
}

impl Group<'_> {
    fn prepare(&self) -> Result<(), Failure> {
        let Place { version, roles, pin, .. } = *self.place;
        match version {
            Version::V1 if roles.contains(Roles::CPUSET) => inherit_cpuset(&self.parent, &self.dir),
            Version::V1 => Ok(()),
            Version::V2 => {
                let file = "cgroup.subtree_control";
                if pin && !(roles - Roles::BUILT_IN).is_empty() {
                    self.dir.write(file, roles.controllers(version, "+")).map_err(at(Step::Set(file)))?;
                }
                self.dir.make(LEAF).map_err(at(Step::MakeCgroup))
            }
        }
    }
}
