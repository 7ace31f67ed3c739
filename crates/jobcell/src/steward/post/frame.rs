//! The cgroups around the members of a group, or around the attempts of one job. They have the limits that the spec
//! itself has, and count what all have used.

use std::time::Duration;

use jobcell_core::{JobSpec, Resize, Stats, lifecycle::TEARDOWN, usage::PeakEvidence};

use crate::{
    Error,
    cgroup::{Blueprint, Cell, OomWatch, Roles, Site, Version},
    failure::Failure,
    keeper::Meter,
    patience::persist_for,
    plan::Order,
    steward::Lodging,
};

/// Finds where the frame goes, and what is written to it. Under systemd, this process may move into a scope for it.
pub fn survey(order: &Order, lodging: Option<&Lodging>) -> Result<(Site, Blueprint), Error> {
    let wanted = Roles::MEMORY | Roles::PIDS | Roles::CPU_TIME | Roles::CPU | Roles::FREEZER | order.required();
    let mut no_scope = None;
    loop {
        let mut site = match lodging {
            Some(pool) => Site::at(&pool.places).map_err(Error::io("open the pool's cgroups"))?,
            None => Site::find(wanted, order.required(), no_scope.take()).1,
        };
        let mut blueprint = Blueprint::new(order.spec, &site, wanted)?;
        share_rates(order.spec, &mut blueprint)?;
        let Some(scope) = &site.scope else { return Ok((site, blueprint)) };
        let pid = rustix::process::getpid().as_raw_pid();
        match scope.start(&blueprint.name, pid).and_then(|dir| scope.furnish(dir, pid, site.roles())) {
            Ok(dir) => {
                blueprint
                    .places
                    .iter_mut()
                    .last()
                    .into_iter()
                    .for_each(|(_, it)| it.path = scope.path(&blueprint.name));
                site.parents.push(dir);
                return Ok((site, blueprint));
            }
            Err(obstacle) => no_scope = Some(obstacle),
        }
    }
}

/// The one member of a job that is no group has the rates itself. Those of a group need cgroup v2.
fn share_rates(spec: &JobSpec, blueprint: &mut Blueprint) -> Result<(), Error> {
    let is_v1 = blueprint.places.iter().any(|(_, it)| it.version == Version::V1 && it.roles.contains(Roles::IO));
    if spec.member.is_empty() {
        blueprint.settings.retain(|setting| setting.role != Roles::IO);
    } else if is_v1 && !(spec.read_bps.is_empty() && spec.write_bps.is_empty()) {
        let option = if spec.read_bps.is_empty() { "--write-bps" } else { "--read-bps" };
        let reason = "cgroup v1 cannot share a rate among the members of a group: give each its own".into();
        return Err(Error::Unenforceable { option, reason });
    }
    Ok(())
}

/// Dropping it removes the cgroups, if they are empty.
pub struct Frame<'a> {
    spec: &'a JobSpec,
    cell: Cell<'a>,
    oom: OomWatch,
    meter: Meter,
    /// Where the members' cgroups go.
    pub inside: Site,
}

impl<'a> Frame<'a> {
    pub fn build(spec: &'a JobSpec, site: &Site, blueprint: &'a Blueprint) -> Result<Self, Error> {
        let (oom, meter, inside) = Default::default();
        let mut frame = Self { spec, cell: Cell::new(blueprint), oom, meter, inside };
        let limited = frame.cell.build(&site.parents).and_then(|()| frame.cell.resize(blueprint.size));
        let built = limited.and_then(|()| OomWatch::new(&frame.cell, None));
        frame.oom = built.map_err(|failure| frame.explain(failure))?;
        frame.inside = frame.cell.open_up().map_err(Error::io("make room for the job in its cgroups"))?;
        Ok(frame)
    }

    fn explain(&self, failure: Failure) -> Error {
        Error::Refused(failure.explain(self.spec, b"").to_string())
    }

    pub fn size(&self) -> Resize {
        self.cell.size
    }

    pub fn resize(&mut self, size: Resize) -> Result<(), Error> {
        self.cell.resize(size).map_err(|failure| self.explain(failure))
    }

    /// Whether memory has ever run out at the frame's own limit.
    pub fn has_overflowed(&mut self) -> bool {
        self.oom.has_reached_own_limit(&self.cell)
    }

    /// The counters now. `evidence` is what the members' reports add to them.
    pub fn stats(&mut self, evidence: PeakEvidence, now: Duration) -> Stats {
        let (memory_bytes, usage) = self.meter.usage(&self.cell, now, evidence);
        Stats { usage, memory_bytes, pids: self.cell.pids(), ..Stats::default() }
    }

    /// Removes the cgroups, with a keeper's patience if `patient`, and names those that are left.
    pub fn remove(&mut self, patient: bool) -> Vec<String> {
        persist_for(TEARDOWN, || self.cell.remove() || !patient);
        self.cell.paths().map(|path| format!("cgroup {path}")).collect()
    }
}

impl Drop for Frame<'_> {
    fn drop(&mut self) {
        self.cell.remove();
    }
}
