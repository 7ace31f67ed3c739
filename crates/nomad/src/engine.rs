//! The queue's requests, answered from a Nomad cluster. All but logs come from the servers alone.

mod batch;
mod http;
mod kill;
mod logs;
mod submit;
mod variables;

use std::{
    collections::{BTreeMap, BTreeSet},
    thread,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use jobcell_agent::api::{
    BatchId, Code, EventPage, Indexes, Job, JobId, JobPage, ListEvents, ListJobs, Name, Problem, Selector, Tally,
};
use serde::Deserialize;
use serde_json::Value;

pub use self::submit::Placement;
use self::{batch::Batch, http::Http};
use crate::array::{self, Allocation, Array};

/// What a submission's name has in front, as a job of Nomad's.
const PREFIX: &str = "jobcell-";
/// Short, since it is part of a socket's path.
const TASK: &str = "job";
/// How long a blocking query waits. It wakes only for allocations, so it is shorter while some are missing.
const WAITS: [Duration; 2] = [Duration::from_secs(2), Duration::from_mins(1)];
/// The pause between two blocking queries, for each allocation that their answers hold.
const PAUSE: Duration = Duration::from_millis(5);
const OBSTACLE: &str = "Nomad has no node for it";

/// Speaks to the cluster that the `NOMAD_*` variables name.
pub struct Nomad {
    http: Http,
    batches: BTreeMap<Name, Batch>,
    /// Of the last answer about allocations.
    index: u64,
    /// The events that have been given, by job, attempt and kind.
    told: BTreeSet<(String, usize, u8)>,
}

/// A job, as Nomad's lists have it.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listed {
    #[serde(rename = "ID")]
    id: String,
    stop: bool,
    status: String,
    /// It also counts the allocations that have been collected.
    #[serde(default)]
    job_summary: Value,
}

fn job_name(name: &Name) -> String {
    format!("{PREFIX}{name}")
}

fn array_of(job: &Value) -> std::io::Result<Array> {
    array::unpack(job["TaskGroups"][0]["Tasks"][0]["Config"]["array"].as_str().unwrap_or_default())
}

fn foreign(name: &Name) -> Problem {
    Code::Conflict.because(format_args!("Nomad's job {} is not from this jobcell", job_name(name)))
}

fn unknown(id: &JobId) -> Problem {
    Code::NotFound
        .because(format_args!("Nomad has no job {id} in this namespace: `jobcell ps --all` lists those that it keeps"))
}

fn name_of(id: &JobId) -> Result<&Name, Problem> {
    match &id.batch {
        BatchId::Name(name) => Ok(name),
        BatchId::Number(_) => Err(unknown(id)),
    }
}

fn id_of(selector: &Selector) -> Option<&JobId> {
    match selector {
        Selector::All => None,
        Selector::Id(id) => Some(id),
    }
}

impl Nomad {
    /// Reads the variables, and sends nothing yet. `notify` gets lines for the user.
    pub fn from_env(notify: fn(&str)) -> Result<Self, Problem> {
        Ok(Self { http: Http::from_env(notify)?, batches: BTreeMap::new(), index: 0, told: BTreeSet::new() })
    }

    /// What was submitted under a name, and when. `None` if the job only looks like ours.
    fn array(&self, name: &Name) -> Result<Option<(Array, Timestamp)>, Problem> {
        let job: Value = self.http.get(&format!("job/{}", job_name(name)), &[])?.body;
        let submitted = job["SubmitTime"].as_i64().and_then(|time| Timestamp::from_nanosecond(time.into()).ok());
        Ok(array_of(&job).ok().map(|array| (array, submitted.unwrap_or_default())))
    }

    /// Brings one submission, or all, up to date. It waits for news of them for up to `wait`.
    fn refresh(&mut self, id: Option<&JobId>, wait: Duration) -> Result<(), Problem> {
        let only = id.map(name_of).transpose()?;
        let is_chosen = |name: &Name| only.is_none_or(|only| only == name);
        let known = || self.batches.values().filter(|batch| is_chosen(&batch.name) && !batch.is_dead);
        let is_placed = only.is_some() && known().all(Batch::is_placed);
        let mut wait = wait.min(WAITS[usize::from(is_placed)]);
        thread::sleep(wait.min(PAUSE * known().map(|batch| batch.array.allocations).sum::<u32>()));
        if only.is_none() && !wait.is_zero() {
            let any = [("per_page", "1"), ("task_states", "false")];
            self.index = self.http.wait::<Value>("allocations", &any, self.index, std::mem::take(&mut wait))?.index;
        }
        // The job before its allocations, so that one which is dead has no more than those.
        let mut listed = BTreeMap::new();
        self.http.pages("jobs", &[("prefix", &only.map_or(PREFIX.into(), job_name))], |page: Vec<Listed>| {
            listed.extend(page.into_iter().flat_map(|job| Some((job.id.strip_prefix(PREFIX)?.parse().ok()?, job))));
            // One that is asked for comes before all that begin with its name.
            only.is_none()
        })?;
        self.batches.retain(|name, _| !is_chosen(name) || listed.contains_key(name));
        for (name, job) in listed.into_iter().filter(|(name, _)| is_chosen(name)) {
            match self.load(name, &job, wait, only.is_some()) {
                // It has just been removed.
                Err(Problem { code: Code::NotFound, .. }) if only.is_none() => {}
                loaded => loaded?,
            }
        }
        id.filter(|_| only.is_some_and(|name| !self.batches.contains_key(name))).map_or(Ok(()), |id| Err(unknown(id)))
    }

    fn load(&mut self, name: Name, job: &Listed, wait: Duration, is_alone: bool) -> Result<(), Problem> {
        let mut batch = match self.batches.remove(&name) {
            Some(batch) => batch,
            None => {
                let Some((array, submitted)) = self.array(&name)? else {
                    return if is_alone { Err(foreign(&name)) } else { Ok(()) };
                };
                let (is_stopped, is_dead, is_pruned, shares, obstacle) = Default::default();
                Batch { name: name.clone(), array, submitted, is_stopped, is_dead, is_pruned, shares, obstacle }
            }
        };
        let (was, now) = ((batch.is_stopped, batch.is_dead), (job.stop, job.status == "dead"));
        let is_over = was == now && batch.is_dead && batch.shares.values().flatten().all(|it| it.0.is_over());
        if is_alone || !is_over {
            (batch.is_stopped, batch.is_dead) = now;
            let (path, wait) = (format!("job/{}/allocations", job.id), if was == now { wait } else { Duration::ZERO });
            let mut page = self.http.wait::<Vec<Allocation>>(&path, &[], self.index, wait)?;
            self.index = if is_alone { page.index } else { self.index };
            page.body.sort_by_key(|allocation| allocation.create_index);
            batch.is_pruned = [("Complete", "complete"), ("Failed", "failed")].into_iter().any(|(counted, status)| {
                let kept = page.body.iter().filter(|it| it.client_status == status).count();
                job.job_summary["Summary"]["jobs"][counted].as_u64() > Some(kept as u64)
            });
            batch.shares.clear();
            for allocation in page.body {
                let share = allocation.name.rsplit(['[', ']']).nth(1).and_then(|index| index.parse().ok());
                let damaged = |error| Code::Invalid.because(format_args!("cannot read the reports of {name}: {error}"));
                let progress = allocation.progress().map_err(damaged)?;
                batch.shares.entry(share.unwrap_or(u32::MAX)).or_default().push((allocation, progress));
            }
        }
        self.batches.insert(name, batch);
        Ok(())
    }

    /// The jobs of each submission that `id` names, oldest first.
    fn chosen(&self, id: Option<&JobId>) -> Result<Vec<(&Batch, Indexes)>, Problem> {
        let only = id.map(name_of).transpose()?;
        let mut all: Vec<_> = self.batches.values().filter(|batch| only.is_none_or(|it| *it == batch.name)).collect();
        all.sort_by_key(|batch| batch.submitted);
        all.into_iter().map(|batch| Ok((batch, batch.select(id)?))).collect()
    }

    /// Also learns why Nomad has not placed what it has not.
    fn look(&mut self, id: Option<&JobId>) -> Result<(), Problem> {
        self.refresh(id, Duration::ZERO)?;
        for batch in self.batches.values_mut().filter(|batch| !batch.is_placed()) {
            let all: Vec<Value> = self.http.get(&format!("job/{}/evaluations", job_name(&batch.name)), &[])?.body;
            let failures = all.iter().filter(|it| it["FailedTGAllocs"]["jobs"].is_object());
            batch.obstacle = failures.max_by_key(|it| it["ModifyIndex"].as_u64()).map(|last| {
                let causes = |kind: &str| last["FailedTGAllocs"]["jobs"][kind].as_object().into_iter().flatten();
                let full = causes("DimensionExhausted").map(|(what, nodes)| format!("; {what} is used up on {nodes}"));
                let unfit = causes("ConstraintFiltered").map(|(what, nodes)| format!("; {what} rules out {nodes}"));
                format!("{OBSTACLE}{}", full.chain(unfit).collect::<String>())
            });
        }
        Ok(())
    }

    /// Whether a job waits because Nomad cannot place it.
    pub fn cannot_place(job: &Job) -> bool {
        job.waiting.as_ref().is_some_and(|why| why.starts_with(OBSTACLE))
    }

    /// All the jobs, on one page.
    pub fn list(&mut self, list: &ListJobs) -> Result<JobPage, Problem> {
        self.look(id_of(&list.id))?;
        let chosen = self.chosen(id_of(&list.id))?.into_iter();
        let mut jobs: Vec<_> = chosen.flat_map(|(batch, indexes)| batch.list(indexes, list.only, list.fold)).collect();
        if list.newest_first {
            jobs.reverse();
        }
        jobs.truncate(list.limit.map_or(usize::MAX, |limit| limit as usize));
        Ok(JobPage { jobs, next: None })
    }

    /// All about a job, or the sum of several.
    pub fn show(&mut self, id: &JobId) -> Result<Job, Problem> {
        self.look(Some(id))?;
        self.batches.get(name_of(id)?).ok_or_else(|| unknown(id))?.show(id)
    }

    /// Refreshes until `is_enough`, or for `timeout`.
    fn until(
        &mut self,
        id: Option<&JobId>,
        timeout: Duration,
        mut is_enough: impl FnMut(&mut Self) -> Result<bool, Problem>,
    ) -> Result<(), Problem> {
        let began = Instant::now();
        self.refresh(id, Duration::ZERO)?;
        while !is_enough(self)? && began.elapsed() < timeout {
            self.refresh(id, timeout.saturating_sub(began.elapsed()))?;
        }
        Ok(())
    }

    /// Answers when all the jobs have ended, or at the timeout.
    pub fn wait(&mut self, jobs: &Selector, timeout: Duration) -> Result<Tally, Problem> {
        let mut tally = Tally::default();
        self.until(id_of(jobs), timeout, |nomad| {
            tally = Tally::default();
            nomad.chosen(id_of(jobs))?.into_iter().for_each(|(batch, indexes)| batch.tally(indexes, &mut tally));
            Ok(tally.unfinished() == 0)
        })?;
        Ok(tally)
    }

    /// The events that have not been given yet. They are numbered as they are given, so `after` is of no use.
    pub fn events(&mut self, list: &ListEvents) -> Result<EventPage, Problem> {
        let (id, before, mut events) = (id_of(&list.id), self.told.len() as u64, Vec::new());
        self.until(id, list.wait.unwrap_or_default().0, |nomad| {
            let all: Vec<_> = nomad.chosen(id)?.into_iter().flat_map(|(batch, some)| batch.events(some)).collect();
            let new =
                all.into_iter().filter(|(it, attempt)| nomad.told.insert((it.id.to_string(), *attempt, it.kind as u8)));
            events.extend(new.map(|(event, _)| event));
            Ok(!events.is_empty())
        })?;
        events.sort_by_key(|event| event.time);
        events.iter_mut().zip(before + 1..).for_each(|(event, seq)| event.seq = seq);
        Ok(EventPage { events, next: self.told.len() as u64, more: false })
    }
}
