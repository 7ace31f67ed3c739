//! A pool's cgroups. In each hierarchy there is `jobcell-pool-ID`, which holds `keepers`, for the starter and the
//! keepers, and `jobs`, which has the parent limit. So ending all processes of the owner's cgroup ends no job.

use std::path::PathBuf;

use jobcell_core::Size;
use rustix::{
    io::Errno,
    process::{getpid, getppid},
};

use super::Capacity;
use crate::{
    cgroup::{
        Dir, Hierarchy, Host, IO_LIMITS_V1, Obstacle, Place, Roles, Site, Spot, Version, enable, find_spot,
        inherit_cpuset, limit_cpus, limit_memory, lodge,
    },
    failure::{Step, at},
};

const KEEPERS: &str = "keepers";
const JOBS: &str = "jobs";

#[derive(Debug)]
pub struct Home {
    name: String,
    pub site: Site,
    /// For each hierarchy, the cgroup that the pool is in, and the one that the starter came from.
    outside: Vec<(Dir, PathBuf)>,
}

impl Home {
    /// Makes the cgroups where they do not exist, and moves this process in.
    pub fn enter(host: &Host, id: u64) -> Self {
        let mut home = Self { name: format!("jobcell-pool-{id:x}"), site: Site::default(), outside: Vec::new() };
        for hierarchy in &host.hierarchies {
            let obstacle = match hierarchy.version {
                Version::V1 => home.enter_v1(host, hierarchy).err(),
                Version::V2 => Some(home.enter_v2(host, hierarchy)),
            };
            home.site.obstacles.extend(obstacle.map(|obstacle| (hierarchy.roles, obstacle)));
        }
        // We may have moved to a scope.
        home.site.shelter(&Host::read());
        home
    }

    fn enter_v1(&mut self, host: &Host, hierarchy: &Hierarchy) -> Result<(), Obstacle> {
        let unwritable = |errno| Obstacle::Unwritable(hierarchy.own.clone(), errno);
        let own = self.site.accept_v1(hierarchy, host.open(&[hierarchy]).remove(0))?;
        let is_flat = self.site.is_flat && hierarchy.roles.contains(Roles::MEMORY);
        let mut place = Place { version: Version::V1, roles: hierarchy.roles, path: hierarchy.own.clone(), pin: false };
        // Below its caller's, a process would be free of the limits on I/O.
        let is_set = |limit| std::fs::read(hierarchy.own.join(limit)).is_ok_and(|rules| !rules.is_empty());
        if hierarchy.roles == Roles::IO && IO_LIMITS_V1.iter().any(is_set) {
            self.add(place, own);
            return Ok(());
        }
        let ensure = |parent: &Dir, name| {
            let dir = parent.ensure(name)?;
            if is_flat {
                dir.write("memory.use_hierarchy", 1)?;
            }
            if hierarchy.roles.contains(Roles::CPUSET) {
                inherit_cpuset(parent, &dir).map_err(|failure| failure.errno)?;
            }
            Ok(dir)
        };
        let pool = ensure(&own, &self.name).map_err(unwritable)?;
        let jobs =
            ensure(&pool, KEEPERS).and_then(|keepers| keepers.write("tasks", 0)).and_then(|()| ensure(&pool, JOBS));
        self.outside.push((own, hierarchy.own.clone()));
        place.path.extend([&self.name, JOBS]);
        self.add(place, jobs.map_err(unwritable)?);
        Ok(())
    }

    /// Returns why it has not gained more roles.
    fn enter_v2(&mut self, host: &Host, hierarchy: &Hierarchy) -> Obstacle {
        let pid = getpid().as_raw_pid();
        let ours = [pid, getppid().map_or(pid, |owner| owner.as_raw_pid())];
        let find = |no_scope| find_spot(host, hierarchy, hierarchy.roles, Roles::empty(), &ours, true, no_scope);
        let mut spot = find(None);
        if let (Some(scope), Some(place)) = (&spot.scope, &mut spot.place) {
            // The scope lasts as long as any keeper, so a later starter may find it there.
            let entered = scope.join(&self.name, &format!("/{}/{KEEPERS}", self.name), pid);
            match entered.or_else(|_| scope.start(&self.name, pid)) {
                Ok(dir) => (place.path, spot.parent) = (scope.path(&self.name), Some(dir)),
                Err(obstacle) => spot = find(Some(obstacle)),
            }
        }
        let Spot { place: Some(mut place), parent: Some(parent), scope, spare_pids, obstacle, .. } = spot else {
            return spot.obstacle;
        };
        let enter = || {
            let pool = parent.ensure(&self.name)?;
            pool.ensure(KEEPERS)?.write("cgroup.procs", 0)?;
            let roles = if scope.is_some() { enable(&parent, place.roles)? } else { place.roles };
            let jobs = pool.ensure(JOBS)?;
            Ok((enable(&jobs, enable(&pool, roles)?)?, jobs))
        };
        let entered = enter();
        // A scope goes by itself. Going back from it would keep systemd from removing the cgroup of a unit that has stopped.
        if scope.is_none() {
            self.outside.push((parent, hierarchy.own.clone()));
        }
        let (roles, jobs) = match entered {
            Ok(entered) => entered,
            Err(errno) => return Obstacle::Unwritable(place.path, errno),
        };
        place.path.extend([&self.name, JOBS]);
        let roles = (roles | Roles::BUILT_IN) - self.site.roles();
        self.add(Place { roles, pin: false, ..place }, jobs);
        self.site.spare_pids = spare_pids;
        obstacle
    }

    fn add(&mut self, place: Place, parent: Dir) {
        if !place.roles.is_empty() {
            self.site.places.push(place);
            self.site.parents.push(parent);
        }
    }

    /// Sets the parent limit, and returns a line for each part of it that cannot be set.
    pub fn limit(&self, capacity: Capacity, available: Capacity) -> Vec<String> {
        // A quota for all CPUs would throttle now and then, and limit nothing.
        let cpus = Some(capacity.cpus).filter(|cpus| *cpus < available.cpus);
        let limit = |role, jobs: &Dir, version| match (role, self.site.spare_pids) {
            (Roles::MEMORY, _) => limit_memory(jobs, version, capacity.memory.max(Size::mib(1)), None, false),
            (Roles::CPU, _) => limit_cpus(jobs, version, cpus),
            (_, Some(spare)) => jobs.write("pids.max", spare.max(1)).map_err(at(Step::Set("pids.max"))),
            (_, None) => Ok(()),
        };
        let notice = |(what, role)| {
            let mut places = self.site.places.iter().zip(&self.site.parents);
            let reason = match places.find(|(place, _)| place.roles.contains(role)) {
                Some((place, jobs)) => {
                    limit(role, jobs, place.version).err()?.explain(&Default::default(), b"").to_string()
                }
                None => self.site.explain(role),
            };
            Some(format!("there is no limit on the {what} of all jobs together: {reason}"))
        };
        [("memory", Roles::MEMORY), ("CPUs", Roles::CPU), ("processes", Roles::PIDS)]
            .into_iter()
            .filter_map(notice)
            .collect()
    }

    /// Moves this process out, and removes the cgroups unless a keeper is still in them.
    pub fn leave(self) {
        for (outside, origin) in &self.outside {
            let Ok(pool) = outside.child(&self.name) else { continue };
            let back = |dir: &Dir| if dir.has(c"tasks") { dir.write("tasks", 0) } else { dir.write("cgroup.procs", 0) };
            let lodge = || outside.child(lodge::NAME).and_then(|lodge| back(&lodge));
            let _ = Dir::open(origin).and_then(|origin| back(&origin)).or_else(|_| back(outside)).or_else(|_| lodge());
            // Without a keeper, nobody is about to make a cgroup in `jobs`.
            if pool.remove(KEEPERS) != Err(Errno::BUSY) {
                let _ = pool.remove(JOBS).and_then(|()| outside.remove(&self.name));
                if outside.has(lodge::NAME) {
                    lodge::move_out(outside);
                }
            }
        }
    }
}
