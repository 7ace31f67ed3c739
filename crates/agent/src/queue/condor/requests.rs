//! What the `condor_*` commands, and the periodic expressions, ask of the queue.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use jobcell::Stats;
use jobcell_condor::{
    classad::Ad,
    launch::ORDER,
    life::{FIXED, Job, Order, PERIODIC, Status},
    log::Reason,
};

use super::fitted;
use crate::{
    api::{
        Code, EventKind, Filter, State,
        condor::{Command, Verb},
    },
    place::{Key, Scope, Slice},
    queue::{Action, Applied, Queue},
    store::{Entry, Result},
};

/// The most rows that one call reads, and how long it may work on their jobs, so that other requests are served.
const PER_CALL: u32 = 500;
const WORK_FOR: Duration = Duration::from_millis(20);

pub(super) fn has_policy(ad: &Ad) -> bool {
    PERIODIC.iter().any(|name| ad.get(name).is_some_and(|expr| expr.literal().is_none() || ad.holds(name)))
}

impl Queue {
    /// Visits some of the jobs of a scope that have ads: those that have ended, from the last on, or else the others.
    /// `wanted` is also told whether their cluster is periodic. Gives the jobs that have not been looked at.
    fn visit(
        &mut self,
        scope: Scope,
        ended: bool,
        mut wanted: impl FnMut(&Entry, bool) -> bool,
        mut each: impl FnMut(&mut Self, &Ad, Entry, Job) -> Result<()>,
    ) -> Result<Option<Scope>> {
        let rest = |slice: Slice| if ended { scope.before(slice.start()) } else { scope.after(slice.end()) };
        let entries =
            self.store.entries(scope, if ended { Filter::All } else { Filter::Unfinished }, ended, PER_CALL)?;
        let (began, mut cluster) = (Instant::now(), (0, None));
        for entry in entries.iter().filter(|entry| (entry.state == State::Ended) == ended) {
            let Slice { batch, first, last } = entry.slice;
            if !self.store.is_periodic(batch)?.is_some_and(|is_periodic| wanted(entry, is_periodic)) {
                continue;
            }
            if cluster.0 != batch {
                cluster = (batch, self.store.cluster(batch)?);
            }
            let Some(base) = &cluster.1 else { continue };
            for step in 0..=last - first {
                let slice = Slice::one((batch, if ended { last - step } else { first + step }));
                let job = self.condor_job(base, slice.start())?;
                each(self, base, Entry { slice, ..entry.clone() }, job)?;
                if began.elapsed() > WORK_FOR {
                    return Ok(Some(rest(slice)));
                }
            }
        }
        Ok(entries.get(PER_CALL as usize - 1).map(|last| rest(last.slice)))
    }

    /// Some ads, and the jobs that have not been looked at.
    pub fn ads(&mut self, scope: Scope, ended: bool) -> Result<(Vec<Ad>, Option<Scope>)> {
        let mut ads = Vec::new();
        let rest = self.visit(
            scope,
            ended,
            |_, _| true,
            |_, _, entry, Job { mut ad, .. }| {
                // A salvaged store holds jobs without telling their ads.
                if entry.state == State::Held {
                    ad.set("JobStatus", Status::Held as i64);
                }
                ads.push(ad);
                Ok(())
            },
        )?;
        Ok((ads, rest))
    }

    /// Carries out a command on some more of the jobs.
    pub fn command(&mut self, command: &Command, mut so_far: Applied) -> Result<Applied> {
        let Some(scope) = so_far.rest else { return Ok(so_far) };
        let reason = |code| Reason::new(&command.reason, code, command.subcode);
        so_far.rest = self.visit(
            scope,
            false,
            |_, _| true,
            |queue, base, entry, mut job| {
                let (order, reason) = match command.verb {
                    Verb::Remove => (Order::Remove, reason(1023)),
                    Verb::Hold => (Order::Hold, reason(1)),
                    Verb::Release => (Order::Release, reason(0)),
                    Verb::Vacate => (Order::Vacate, reason(1002)),
                    Verb::Edit => return queue.edit(base, entry, job, &command.attributes, &mut so_far),
                    Verb::Log => {
                        job.remark(&command.reason);
                        so_far.changed += 1;
                        return queue.store_condor_job(base, entry.slice.start(), &mut job);
                    }
                };
                queue.order(base, &entry, job, (order, reason), &mut so_far)
            },
        )?;
        Ok(so_far)
    }

    fn order(
        &mut self,
        base: &Ad,
        entry: &Entry,
        mut job: Job,
        (order, reason): (Order, Reason),
        so_far: &mut Applied,
    ) -> Result<()> {
        let is_being_held = entry.state == State::Stopping && job.pending() == Some(Order::Hold);
        // A job that is released before it has stopped for its hold only starts again.
        let order = if order == Order::Release && is_being_held { Order::Vacate } else { order };
        let signal = job.ordered(order, &reason);
        let action = match (order, entry.state) {
            (Order::Hold, State::Queued) => Action::Hold,
            (Order::Release, State::Held) => Action::Release,
            (Order::Remove, _) => Action::Kill(signal),
            (Order::Hold | Order::Vacate, state) if state.is_active() => Action::Kill(signal),
            _ => return Ok(()),
        };
        self.store_condor_job(base, entry.slice.start(), &mut job)?;
        if entry.state.is_active() {
            // The directory is its user's, and making a link follows none.
            let word = match order {
                Order::Remove => "remove",
                Order::Hold => "hold",
                Order::Release | Order::Vacate => "evict",
            };
            let _ = std::os::unix::fs::symlink(
                word,
                self.host.execute_directory().join(entry.key().to_string()).join(ORDER),
            );
        }
        so_far.tell.extend(self.apply(action, Applied::to(entry.slice.into()))?.tell);
        so_far.changed += 1;
        Ok(())
    }

    fn edit(&mut self, base: &Ad, entry: Entry, mut job: Job, attributes: &Ad, so_far: &mut Applied) -> Result<()> {
        job.ad = job.ad.patched(attributes);
        let checked = match FIXED.iter().find(|name| attributes.get(name).is_some()) {
            Some(name) => Err(Code::Invalid.because(format_args!("{name} cannot be changed"))),
            None if job.ad.to_string().len() > 4 << 20 => Err(Code::TooLarge.because("an ad has at most 4 MiB")),
            None => self.host.check_ad(&job.ad),
        };
        let needs = match checked {
            Ok(needs) => needs,
            Err(problem) => {
                so_far.refusal.get_or_insert(problem);
                return Ok(());
            }
        };
        if has_policy(&job.ad) {
            self.store.set_periodic(entry.slice.batch)?;
        }
        let refitted = fitted(entry.clone(), &needs);
        if !entry.state.is_active() && refitted != entry {
            self.scheduler.withdraw(entry.waiting());
            self.change_plainly(&refitted, EventKind::Resized)?;
        }
        so_far.changed += 1;
        self.store_condor_job(base, entry.slice.start(), &mut job)
    }

    /// The running jobs that have ads.
    pub fn running_with_ads(&self) -> Result<Vec<Key>> {
        let has_ad = |key: &Key| self.store.is_periodic(key.place.0).map(|found| found.map(|_| *key)).transpose();
        self.running.keys().filter_map(has_ad).collect()
    }

    /// Notes what some more jobs use, and obeys their periodic expressions. `suited` says whether there were any.
    pub fn review(&mut self, stats: &HashMap<Key, Stats>, mut so_far: Applied) -> Result<Applied> {
        let Some(scope) = so_far.rest else { return Ok(so_far) };
        let wanted = |entry: &Entry, is_periodic| is_periodic || entry.state.is_active();
        so_far.rest = self.visit(scope, false, wanted, |queue, base, entry, mut job| {
            so_far.suited = true;
            if stats.get(&entry.key()).is_some_and(|stats| job.observed(stats)) {
                queue.store_condor_job(base, entry.slice.start(), &mut job)?;
            }
            let order = job.policy().filter(|_| entry.state != State::Stopping);
            order.map_or(Ok(()), |order| queue.order(base, &entry, job, order, &mut so_far))
        })?;
        Ok(so_far)
    }

    /// Whether a run may still use its directory.
    pub fn is_under_way(&self, key: Key) -> Result<bool> {
        let is_current = |entry: Entry| entry.key() == key && entry.state.is_active();
        Ok(self.running.contains_key(&key) || self.store.entry(key.place)?.is_some_and(is_current))
    }
}
