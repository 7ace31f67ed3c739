//! Starting jobs, and learning of their end.

use std::{
    fs, io,
    mem::MaybeUninit,
    os::fd::{AsFd, AsRawFd, RawFd},
    time::Instant,
};

use jiff::Timestamp;
use jobcell::{
    CleanupState, Cpus, JobSpec, Outcome, Report, Resize, Size, Text,
    pool::{Launch, Logs, Variables, Watch},
};
use rustix::event::{Timespec, epoll};

use super::{Caller, Queue, RETRY_AFTER, Running};
use crate::{
    api::{EventKind, Filter, State, Submission},
    place::{Key, Scope},
    scheduler::{Amount, Grant},
    store::{Entry, Result},
};

/// The most jobs that start, or end, in one turn, so that requests are served in between.
const PER_TURN: usize = 64;
pub const DISK_FULL: &str = "the agent's disk is full";

/// What a job asks for, with limits that may have changed since its submission.
pub fn demand(submission: &Submission, resize: Resize) -> Amount {
    fn within<T: Ord>(request: Option<T>, limit: Option<T>) -> Option<T> {
        request.into_iter().chain(limit).min()
    }
    let limits = merge(submission.spec.size(), resize);
    // A group without a limit of its own asks for those of its members together.
    let members = || submission.spec.member.iter().map(|member| &member.job);
    let millis = members().flat_map(|job| job.cpus).map(|cpus| u64::from(cpus.millis())).reduce(u64::saturating_add);
    let bytes = members().flat_map(|job| job.memory).map(Size::bytes).fold(0, u64::saturating_add);
    Amount {
        millis: within(submission.request_cpus, limits.cpus)
            .map_or(millis.unwrap_or(Cpus::ONE.millis().into()), |cpus| cpus.millis().into()),
        bytes: within(submission.request_memory, limits.memory).map_or(bytes, Size::bytes),
        gpus: submission.spec.all_gpus().into(),
    }
}

pub fn merge(old: Resize, new: Resize) -> Resize {
    Resize { memory: new.memory.or(old.memory), cpus: new.cpus.or(old.cpus), pids: new.pids.or(old.pids) }
}

pub fn resized(mut spec: JobSpec, resize: Resize) -> JobSpec {
    Resize { memory: spec.memory, cpus: spec.cpus, pids: spec.pids } = merge(spec.size(), resize);
    spec
}

pub fn lost(why: &str) -> Report {
    Report::unmeasured(Outcome::Lost, 125, format!("lost: {why}"))
}

impl Queue {
    /// Marks the jobs that start in this turn.
    pub(super) fn admit(&mut self, now: Instant) -> Result<Vec<(Entry, Grant)>> {
        self.stall.take_if(|(_, retry)| now >= *retry);
        let mut starts = std::mem::take(&mut self.unstarted);
        self.backlog = false;
        if self.draining || self.stall.is_some() {
            return Ok(starts);
        }
        while self.running.len() + starts.len() < self.host.most_running
            && let Some((place, grant)) = self.scheduler.next()
        {
            let Some(entry) = self.store.entry(place)?.filter(|entry| entry.state == State::Queued) else {
                self.scheduler.release(grant);
                continue;
            };
            if starts.is_empty() && !self.has_room(0)? {
                self.scheduler.release(grant);
                self.scheduler.enqueue(entry.waiting());
                self.stall = Some((DISK_FULL.into(), now + RETRY_AFTER));
                break;
            }
            let entry = Entry { state: State::Running, started: Some(Timestamp::now()), ..entry };
            self.store.change(&entry, EventKind::Started)?;
            self.condor_started(&entry)?;
            starts.push((entry, grant));
            if starts.len() >= PER_TURN {
                self.backlog = true;
                break;
            }
        }
        Ok(starts)
    }

    pub(super) fn has_room(&self, bytes: u64) -> Result<bool> {
        Ok(self.store.has_room(bytes)? && self.store.restock()?)
    }

    /// A member must leave more of the disk free than the agent's own user.
    pub(super) fn has_room_for(&self, caller: &Caller, bytes: u64) -> Result<bool> {
        Ok(self.has_room(bytes)? && (caller.identity.is_none() || self.store.has_room_for_member(bytes)))
    }

    /// A limit above the agent's CPUs limits nothing, and cgroup v1 would refuse it.
    pub(super) fn bounded_cpus(&self, cpus: Option<Cpus>) -> Option<Cpus> {
        let most = Cpus::try_from(self.host.capacity.millis as f64 / 1000.0).ok();
        cpus.map(|cpus| most.map_or(cpus, |most| cpus.min(most)))
    }

    /// What the jobs of a submission inherit. `None` if its record is damaged.
    fn inherited(&mut self, batch: i64) -> Result<Option<Variables>> {
        if self.last_inherited.as_ref().is_none_or(|(last, _)| *last != batch) {
            // A job that submits another does not pass its own index on.
            let is_passed_on = |(name, _): &(Text, Text)| name.0 != "JOBCELL_INDEX";
            let variables = self.store.environment(batch)?.map(|all| all.into_iter().filter(is_passed_on).collect());
            self.last_inherited = variables.map(|variables| (batch, variables));
        }
        Ok(self.last_inherited.as_ref().map(|(_, variables)| variables.clone()))
    }

    /// `None` if the job's record is damaged.
    fn launch(&mut self, entry: &Entry) -> Result<Option<Launch>> {
        let key = entry.key();
        let Some(batch) = self.store.batch(key.place.0)? else { return Ok(None) };
        let Some((submission, inherited)) = batch.submission.zip(self.inherited(key.place.0)?) else {
            return Ok(None);
        };
        let item = if submission.each.is_some() { self.store.item(key.place)? } else { None };
        if item.is_some() != submission.each.is_some() {
            return Ok(None);
        }
        let command = submission.command_for(item.as_ref());
        let default_workdir = submission.sees_host().then(|| Text::new("/"));
        let mut spec = resized(submission.spec, entry.resize);
        spec.command = command;
        let item = item.or_else(|| batch.label.is_array.then(|| Text::new(key.place.1.to_string())));
        if item.is_some_and(|item| spec.fill_in(&item).is_err()) {
            return Ok(None);
        }
        spec.cpus = self.bounded_cpus(spec.cpus);
        spec.workdir = spec.workdir.or(default_workdir);

        let mut set = |name, value: &dyn ToString| spec.env.insert(Text::new(name), Text::new(value.to_string()));
        set("JOBCELL_ID", &batch.label.id(key.uid, Some(entry.slice)));
        set("JOBCELL_ATTEMPT", &key.attempt);
        if batch.label.is_array {
            set("JOBCELL_INDEX", &key.place.1);
        }

        let [stdout, stderr] = [false, true].map(|stderr| self.host.home.output(key, stderr));
        let logs = Logs { stdout, stderr, cap: submission.log_cap, numbered_from: None };
        Ok(Some(Launch { spec, identity: batch.identity, inherited, umask: submission.umask.unwrap_or(0o022), logs }))
    }

    fn hand_over(&self, key: Key, launch: &Launch) -> Result<Watch, String> {
        let dir = self.host.home.batch(key.place.0);
        match fs::create_dir(&dir) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => {
                Err(format!("cannot make {}: {error}", dir.display()))
            }
            _ => self.host.pool.start(&key.to_string(), launch).map_err(|error| error.to_string()),
        }
    }

    /// Starts the jobs that are marked as started on the disk.
    pub(super) fn start(&mut self, starts: Vec<(Entry, Grant)>, now: Instant) -> Result<()> {
        let mut failures = Vec::new();
        for (entry, grant) in starts {
            let key = entry.key();
            match self.launch(&entry)?.map(|launch| self.hand_over(key, &self.condor_launch(key, launch)?)) {
                Some(Ok(watch)) => self.watch(entry.key(), Running { watch, grant, stuck: false })?,
                failure => {
                    self.scheduler.release(grant);
                    failures.push((entry, failure.and_then(Result::err)));
                }
            }
        }
        if failures.is_empty() {
            return Ok(());
        }
        self.backlog = true;
        self.store.begin()?;
        for (entry, cause) in failures {
            if let Some(cause) = cause {
                self.put_back(entry, cause, now)?;
            } else {
                let why = "failed to start: its record in the agent's store is damaged; submit it again";
                self.end(entry, Report::unmeasured(Outcome::FailedToStart, 125, why))?;
            }
        }
        self.store.commit()
    }

    /// The fault is the host's, so the job keeps its place.
    fn put_back(&mut self, entry: Entry, cause: String, now: Instant) -> Result<()> {
        self.stall = Some((cause, now + RETRY_AFTER));
        self.change(&Entry { state: State::Queued, started: None, ..entry }, EventKind::Requeued)
    }

    pub(super) fn watch(&mut self, key: Key, running: Running) -> Result<()> {
        let fd = running.watch.as_fd().as_raw_fd();
        epoll::add(&self.epoll, &running.watch, epoll::EventData::new_u64(fd as u64), epoll::EventFlags::IN)
            .map_err(io::Error::from)?;
        self.watched.insert(fd, key);
        self.running.insert(key, running);
        Ok(())
    }

    /// Stores the reports of jobs that have ended, and frees the resources of those that are gone.
    pub(super) fn reap(&mut self) -> Result<()> {
        let mut events = [MaybeUninit::uninit(); PER_TURN];
        let Ok((events, _)) = epoll::wait(&self.epoll, &mut events, Some(&Timespec::default())) else { return Ok(()) };
        for event in events {
            let fd = event.data.u64() as RawFd;
            let key = self.watched[&fd];
            let Some(running) = self.running.get_mut(&key) else { continue };
            let report = if running.stuck { None } else { running.watch.try_report() };
            running.stuck |= report.as_ref().is_some_and(|report| report.cleanup.state == CleanupState::Stuck);
            let gone = if running.stuck { running.watch.is_released() } else { report.is_some() };
            let (shortage, mut waits) = (running.watch.shortage().map(String::from), false);
            match (self.store.entry(key.place)?.zip(report), shortage) {
                (Some((entry, _)), Some(cause)) if entry.state == State::Running => {
                    self.host.pool.forget(&key.to_string());
                    self.put_back(entry, cause, Instant::now())?;
                    waits = true;
                }
                (Some((entry, report)), _) => {
                    self.ahead.count_end();
                    self.end(entry, report)?;
                }
                (None, _) => {}
            }
            if gone && let Some(running) = self.running.remove(&key) {
                let _ = epoll::delete(&self.epoll, &running.watch);
                self.watched.remove(&fd);
                self.scheduler.release(running.grant);
                self.finished.extend((!waits).then_some(key));
            }
        }
        Ok(())
    }

    pub(super) fn end(&mut self, entry: Entry, mut report: Report) -> Result<()> {
        if let Some(recording) = report.recording.take() {
            crate::recordings::save(&self.host.home, entry.key(), &recording);
        }
        if self.grow(&entry, &report)? {
            return Ok(());
        }
        let ended = self.store_end(entry, report)?;
        self.learn_from(&ended)?;
        // A job from a submit file may have been held or queued again instead.
        let goes_on = self.store.first(ended.slice.into(), Filter::Unfinished)?.is_some();
        if goes_on { Ok(()) } else { self.pass_on(vec![ended]) }
    }

    pub(super) fn store_end(&mut self, entry: Entry, report: Report) -> Result<Entry> {
        let batch = entry.slice.batch;
        if report.outcome == Outcome::Lost || report.cleanup.state == CleanupState::Stuck {
            let id = self.batch(batch).map(|batch| batch.label.id(entry.uid, Some(entry.slice)).to_string());
            crate::log(format_args!("job {}: {}", id.unwrap_or_default(), Text::new(&report.message)));
        }
        let ended =
            Entry { state: State::Ended, signal: None, ended: Some(Timestamp::now()), report: Some(report), ..entry };
        self.change(&ended, EventKind::Ended)?;
        if self.store.first(Scope::of_batch(batch), Filter::Unfinished)?.is_none() {
            // It goes only if no job has printed anything.
            let _ = fs::remove_dir(self.host.home.batch(batch));
        }
        Ok(ended)
    }
}
