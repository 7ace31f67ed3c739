//! The queue's part in jobs that came from submit files. A cluster is an array whose jobs each have an ad. Each change
//! to one of them passes through [`Queue::change_cluster`], which stores its new ad and its records for the event log
//! in the same transaction, and may turn an end into a hold or another attempt.

mod intake;
mod requests;

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::{DirBuilderExt, PermissionsExt, chown},
    path::PathBuf,
};

use jobcell::{Outcome, Report, Resize, Signal, Text, pool::Launch};
use jobcell_condor::{
    classad::Ad,
    launch::{self, Fault, Needs},
    life::{Job, Status},
    log::Reason,
    words,
};

pub use self::intake::Intake;
use super::Queue;
use crate::{
    api::{EventKind, State},
    place::{Key, Place, Slice},
    scheduler::Amount,
    store::{Entry, Result},
};

/// An entry that asks for what its ad needs.
fn fitted(entry: Entry, needs: &Needs) -> Entry {
    let demand =
        Amount { millis: needs.millis, bytes: needs.memory.unwrap_or_default().bytes(), gpus: needs.gpus.into() };
    Entry { demand, priority: needs.priority, resize: Resize { memory: needs.memory, ..entry.resize }, ..entry }
}

impl Queue {
    /// A job whose own part of the ad is lost has no program, so that it is held, and does not run as another.
    fn condor_job(&self, base: &Ad, place: Place) -> Result<Job> {
        let changes = self.store.ad_changes(place)?;
        let mut ad = changes.as_ref().map_or_else(|| base.clone(), |changes| base.patched(changes));
        if changes.is_none() {
            ad.remove("Cmd");
        }
        ad.set("ProcId", place.1);
        Ok(Job { ad, log: String::new() })
    }

    /// `None` for a job that did not come from a submit file.
    fn condor_job_at(&self, place: Place) -> Result<Option<(Ad, Job)>> {
        let Some(base) = self.store.cluster(place.0)? else { return Ok(None) };
        let job = self.condor_job(&base, place)?;
        Ok(Some((base, job)))
    }

    fn store_condor_job(&self, base: &Ad, place: Place, job: &mut Job) -> Result<()> {
        self.store.set_ad_changes(place, &job.ad.changes_from(base))?;
        let log = std::mem::take(&mut job.log);
        self.host.condor.ring();
        job.logs().filter(|_| !log.is_empty()).try_for_each(|path| self.store.post(place.0, &path, &log))
    }

    /// The command to show for a job that came from a submit file.
    pub(super) fn condor_command(&self, base: &Ad, place: Place) -> Result<Vec<Text>> {
        let Job { ad, .. } = self.condor_job(base, place)?;
        Ok(ad.text("Cmd").into_iter().chain(words::arguments(&ad).unwrap_or_default()).map(Text::new).collect())
    }

    /// Notes that a job has been marked as started.
    pub(super) fn condor_started(&self, entry: &Entry) -> Result<()> {
        let Some((base, mut job)) = self.condor_job_at(entry.slice.start())? else { return Ok(()) };
        job.started(entry.resize.memory);
        self.store_condor_job(&base, entry.slice.start(), &mut job)
    }

    /// Makes the launch of a job from its ad, if it has one, and gives it its directory. An error is the host's.
    pub(super) fn condor_launch(&self, key: Key, mut plain: Launch) -> Result<Launch, String> {
        let Some((_, Job { ad, .. })) = self.condor_job_at(key.place).map_err(|error| error.to_string())? else {
            return Ok(plain);
        };
        let directory = self.host.execute_directory().join(key.to_string());
        let spool = self.spool(key);
        let site = self.host.site(&directory, &spool);
        let made = launch::Launch::new(&ad, site)
            .map_or_else(|fault| launch::Launch::refusal(&fault, site), |(launch, _)| launch);
        let (files, launch::Launch { mut spec, spools, .. }) = (made.files(), made);
        let furnish = || {
            let parent = self.host.execute_directory();
            for top in [parent.clone()].into_iter().chain(spools.then(|| self.host.spool_directory())) {
                if !top.exists() {
                    fs::create_dir(&top).and_then(|()| fs::set_permissions(&top, PermissionsExt::from_mode(0o711)))?;
                }
            }
            // An agent that died may have given it to the user already, so nothing in it can be trusted.
            if directory.exists() {
                jobcell_stage::tree::remove(&parent.join(key.to_string()))?;
            }
            DirBuilder::new().mode(0o700).create(&directory)?;
            let give =
                |path: &_| plain.identity.iter().try_for_each(|user| chown(path, Some(user.uid), Some(user.gid)));
            for (path, text) in files.iter().map(|(name, text)| (directory.join(name), text)) {
                fs::write(&path, text).and_then(|()| give(&path.clone()))?;
            }
            if spools {
                DirBuilder::new().mode(0o700).recursive(true).create(&spool).and_then(|()| give(&spool))?;
            }
            give(&directory)
        };
        furnish().map_err(|error: io::Error| format!("cannot make {}: {error}", directory.display()))?;
        spec.env.append(&mut plain.spec.env);
        (spec.memory, spec.cpus, spec.pids) = (plain.spec.memory, plain.spec.cpus, plain.spec.pids);
        // As in HTCondor, a container runs as its submitter, whomever its image names.
        spec.user = spec.image.as_ref().filter(|_| key.uid == 0).map(|_| "0:0".into());
        Ok(Launch { spec, ..plain })
    }

    fn spool(&self, key: Key) -> PathBuf {
        self.host.spool_directory().join(format!("{}.{}", key.place.0, key.place.1))
    }

    /// A job sends its outputs itself, and cannot once all of it has been killed.
    fn unsent(&self, key: Key, report: &Report) -> Option<Reason> {
        let is_killed = report.outcome == Outcome::Signaled && report.signal == Some(Signal::KILL);
        let unsent =
            is_killed.then(|| self.spool(key).join(launch::UNSENT)).filter(|path| path.symlink_metadata().is_ok())?;
        Some(Reason::new(
            format!("The job was killed before it had sent its outputs; they are kept in {}", unsent.display()),
            12,
            0,
        ))
    }

    /// What a job has left to say that its program could not be started.
    fn condor_failure(&self, key: Key) -> Option<Reason> {
        let link = fs::read_link(self.host.execute_directory().join(key.to_string()).join(launch::FAILURE)).ok()?;
        let text = link.to_string_lossy();
        let (code, subcode, text) =
            text.split_once(' ').and_then(|(code, rest)| rest.split_once(' ').map(|it| (code, it.0, it.1)))?;
        Some(Reason::new(text, code.parse().ok()?, subcode.parse().ok()?))
    }

    /// A job that is to be queued asks for what its ad says now. If that cannot be had, it is held.
    fn refit(&mut self, entry: Entry, job: &mut Job, kind: EventKind) -> Result<()> {
        self.scheduler.withdraw(entry.waiting());
        match Needs::of(&job.ad, self.host.machine()) {
            Ok(needs) => self.change_plainly(&Entry { state: State::Queued, ..fitted(entry, &needs) }, kind),
            Err(Fault { attribute, why }) => {
                job.held(Some(Reason::new(format!("{attribute}: {why}"), 26, 0)));
                self.change_plainly(&Entry { state: State::Held, ..entry }, EventKind::Held)
            }
        }
    }

    /// Takes the place of a plain change for the jobs of a cluster.
    pub(super) fn change_cluster(&mut self, base: &Ad, entries: &Entry, kind: EventKind) -> Result<()> {
        for place in (entries.slice.first..=entries.slice.last).map(|proc| (entries.slice.batch, proc)) {
            let (entry, mut job) =
                (Entry { slice: Slice::one(place), ..entries.clone() }, self.condor_job(base, place)?);
            if matches!(kind, EventKind::Resized | EventKind::Retried)
                && let Some(memory) = entry.resize.memory
                && self.store.entry(place)?.is_some_and(|before| before.resize.memory != Some(memory))
            {
                job.resized(memory);
            }
            match (kind, entry.report.clone()) {
                (EventKind::Released | EventKind::Retried, _) => {
                    job.released();
                    self.refit(entry, &mut job, kind)?;
                }
                (EventKind::Ended, Some(report)) => self.end_condor_job(entry, report, &mut job)?,
                _ => {
                    match kind {
                        EventKind::Held => job.held(None),
                        EventKind::Suspended | EventKind::Resumed => job.suspended(kind == EventKind::Suspended),
                        EventKind::Requeued => job.put_back(),
                        _ => {}
                    }
                    self.change_plainly(&entry, kind)?;
                }
            }
            self.store_condor_job(base, place, &mut job)?;
        }
        Ok(())
    }

    fn end_condor_job(&mut self, entry: Entry, mut report: Report, job: &mut Job) -> Result<()> {
        let may_have_failed = matches!(report.outcome, Outcome::Exited | Outcome::FailedToStart) && !report.success();
        let failure =
            if may_have_failed { self.condor_failure(entry.key()) } else { self.unsent(entry.key(), &report) };
        let report = match &failure {
            None => report,
            // The program has run, and its files could not be sent or kept.
            Some(Reason { code: 12 | 36, text, .. }) => {
                report.message.clone_from(text);
                report
            }
            Some(Reason { code: 6, subcode: 2, text }) => Report::unmeasured(Outcome::FailedToStart, 127, text),
            Some(Reason { text, .. }) => Report::unmeasured(Outcome::FailedToStart, 125, text),
        };
        let status = job.ended(&report, failure);
        let ended = Entry { report: Some(report), ..entry };
        if !matches!(status, Status::Held | Status::Idle) {
            return self.change_plainly(&ended, EventKind::Ended);
        }
        self.store.keep_attempt(&ended)?;
        let next =
            Entry { state: State::Held, attempt: ended.attempt + 1, started: None, ended: None, report: None, ..ended };
        match status {
            Status::Held => self.change_plainly(&next, EventKind::Held),
            _ => self.refit(next, job, EventKind::Retried),
        }
    }
}
