//! Takes a cluster in. It is made ready outside the queue's thread, its ads are stored over several turns under the
//! number that was set aside, and one last turn makes all its jobs exist.

use jiff::Timestamp;
use jobcell::{Cpus, JobSpec};
use jobcell_condor::{
    classad::Ad,
    launch,
    life::{FIXED, Job},
    submit::MOST_JOBS,
};

use super::{fitted, requests::has_policy};
use crate::{
    api::{Code, Problem, State, Submission, condor::SubmitCluster},
    place::Slice,
    queue::{Caller, Host, Queue, launch::DISK_FULL},
    scheduler::Amount,
    store::{Batch, Entry, Label, Result},
};

/// The most ads, and bytes of them, that one turn stores, so that other requests are served in between.
const ADS_PER_TURN: usize = 2000;
const BYTES_PER_TURN: usize = 1 << 20;
/// Records for one log share a row of the outbox up to this size.
const LETTER: usize = 1 << 18;
/// The most attributes of all jobs together, each of which is looked at.
const MOST_ATTRIBUTES: usize = 50_000_000;

/// How some jobs' ads differ from their cluster's, as JSON.
pub type Ads = Vec<(u32, String)>;

/// A cluster whose jobs have been checked.
pub struct Intake {
    pub number: i64,
    base: Ad,
    umask: u32,
    entries: Vec<Entry>,
    /// Each a path and its records.
    letters: Vec<(String, String)>,
    is_periodic: bool,
}

impl Intake {
    /// Also gives the ads, in a part for each turn.
    pub fn new(host: &Host, uid: u32, cluster: SubmitCluster) -> Result<(Self, Vec<Ads>), Problem> {
        let SubmitCluster { cluster: number, mut base, jobs, umask } = cluster;
        if !(1..=MOST_JOBS).contains(&jobs.len()) {
            return Err(Code::Invalid.because(format_args!("a cluster has 1 to {MOST_JOBS} jobs")));
        }
        if base.iter().count() * jobs.len() > MOST_ATTRIBUTES {
            let why = format_args!("the jobs have more than {MOST_ATTRIBUTES} attributes in all: split the cluster");
            return Err(Code::TooLarge.because(why));
        }
        let owner = uzers::get_user_by_uid(uid).map_or(uid.to_string(), |user| user.name().to_string_lossy().into());
        Job::enrol(&mut base, number, jobs.len(), &owner);
        let mut intake = Self { number, base, umask, entries: Vec::new(), letters: Vec::new(), is_periodic: false };
        let (mut parts, mut part, mut bytes) = (Vec::new(), Ads::new(), 0);
        for (mut changes, proc) in jobs.into_iter().zip(0u32..) {
            FIXED.iter().for_each(|name| drop(changes.remove(name)));
            let mut job = Job { ad: intake.base.patched(&changes), log: String::new() };
            job.ad.set("ProcId", proc);
            let needs = host.check_ad(&job.ad)?;
            let state = if job.submitted() { State::Held } else { State::Queued };
            intake.add(fitted(Entry::new(Slice::one((number, proc)), uid, state, Amount::default()), &needs), &job);
            let json = serde_json::to_string(&job.ad.changes_from(&intake.base));
            let json = json.map_err(|error| Code::Invalid.because(error))?;
            if part.len() == ADS_PER_TURN || bytes > BYTES_PER_TURN {
                parts.push(std::mem::take(&mut part));
                bytes = 0;
            }
            bytes += json.len();
            part.push((proc, json));
        }
        parts.push(part);
        Ok((intake, parts))
    }

    fn add(&mut self, entry: Entry, job: &Job) {
        self.is_periodic |= has_policy(&job.ad);
        match self.entries.last_mut() {
            Some(last) if *last == (Entry { slice: last.slice, ..entry.clone() }) => last.slice.last = entry.slice.last,
            _ => self.entries.push(entry),
        }
        for path in job.logs() {
            // A job has two logs at most.
            match self.letters.iter_mut().rev().take(2).find(|(known, _)| *known == path) {
                Some((_, text)) if text.len() < LETTER => *text += &job.log,
                _ => self.letters.push((path, job.log.clone())),
            }
        }
    }
}

impl Queue {
    pub fn new_cluster(&mut self, caller: &Caller) -> Result<i64> {
        let number = self.next_number()?;
        self.store.reserve_number(number, caller.uid).map(|()| number)
    }

    /// Stores some of the ads of a new cluster. Gives false if the caller has submitted it already.
    pub fn stage_ads(&mut self, caller: &Caller, number: i64, ads: &Ads) -> Result<bool> {
        if self.store.is_periodic(number)?.is_some() && self.batch(number)?.label.uid == caller.uid {
            return Ok(false);
        }
        if !self.store.is_reserved(number, caller.uid)? {
            let why = format_args!("{number} is not a new cluster of yours: submit again");
            return Err(Code::Conflict.because(why).into());
        }
        if !self.has_room_for(caller, ads.iter().map(|(_, json)| json.len() as u64 + 512).sum())? {
            self.store.unstage(number)?;
            let why = format_args!("{DISK_FULL}, so it takes no new jobs: free some of it");
            return Err(Code::DiskFull.because(why).into());
        }
        ads.iter().try_for_each(|(proc, json)| self.store.stage_ad((number, *proc), json)).map(|()| true)
    }

    /// Makes the jobs of a cluster exist, once `rest` has completed its ads.
    pub fn submit_cluster(&mut self, caller: &Caller, intake: Intake, rest: &Ads) -> Result<()> {
        let Intake { number, base, umask, entries, letters, is_periodic } = intake;
        if !self.stage_ads(caller, number, rest)? {
            return Ok(());
        }
        if self.store.count_ads(number)? != entries.iter().map(|entry| entry.slice.count()).sum::<u64>() {
            self.store.unstage(number)?;
            return Err(Code::Unavailable.because("the queue began anew during the submit: submit again").into());
        }
        self.store.claim_number(number)?;
        // If the ads are lost, this says so and runs nothing.
        let mut spec = JobSpec::new([self.host.condor.program.as_os_str(), launch::START_ARGUMENT.as_ref()]);
        spec.gpus = entries.iter().map(|entry| entry.demand.gpus as u32).max().filter(|gpus| *gpus > 0);
        let request_cpus = entries.first().and_then(|entry| Cpus::try_from(entry.demand.millis as f64 / 1000.0).ok());
        let submission = Some(Submission { spec, request_cpus, umask: Some(umask & 0o777), ..Submission::default() });
        let label = Label { number, uid: caller.uid, name: None, is_array: true };
        self.store.add_batch(
            &Batch { label, submitted: Timestamp::now(), identity: caller.identity.clone(), submission },
            None,
        )?;
        self.store.add_inputs(number, &Default::default(), &[])?;
        self.store.add_cluster(number, &base)?;
        letters.iter().try_for_each(|(path, text)| self.store.post(number, path, text))?;
        self.host.condor.ring();
        if is_periodic {
            self.store.set_periodic(number)?;
        }
        for entry in entries {
            self.store.add(&entry)?;
            if entry.state == State::Queued {
                self.scheduler.enqueue(entry.waiting());
            }
        }
        Ok(())
    }
}
