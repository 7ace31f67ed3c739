//! What callers are told of jobs and of the agent.

use jobcell::{JobSpec, Size};

use super::{Caller, Queue, launch::resized, shared::Shared};
use crate::{
    api::{BatchId, Code, Filter, Job, JobId, JobPage, ListJobs, Resources, Selector, State, Status, page_size},
    place::{Key, Slice},
    scheduler::{Amount, Obstacle},
    store::{Entry, Result},
};

/// A page ends early once its commands are this long.
const PAGE_BYTES: usize = 1 << 20;

pub fn resources(amount: Amount) -> Resources {
    Resources { cpus: amount.millis as f64 / 1000.0, memory_bytes: amount.bytes, gpus: amount.gpus }
}

impl Queue {
    pub fn status(&self) -> Status {
        let stall = self.stall.iter().map(|(why, _)| format!("no job can start: {why}"));
        let damaged = self.host.home.state().join("damaged");
        let damaged = damaged.exists().then(|| format!("a damaged store was set aside in {}", damaged.display()));
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            capacity: resources(self.scheduler.capacity()),
            used: resources(self.scheduler.used()),
            running: self.running.len() as u64,
            queued: self.scheduler.waiting(),
            draining: self.draining,
            notices: self.host.pool.notices().iter().cloned().chain(stall).chain(damaged).collect(),
        }
    }

    fn why_waiting(&self, entry: &Entry) -> Option<String> {
        let (needs, free) = (resources(entry.demand), resources(self.scheduler.free()));
        let memory = |resources: Resources| Size::from_bytes(resources.memory_bytes);
        Some(match (entry.state, self.scheduler.obstacle(entry.demand), &self.stall) {
            (State::Held, ..) => "it is held until `jobcell release`".into(),
            (State::Queued, Obstacle::Never, _) => {
                let all = resources(self.scheduler.capacity());
                match needs.gpus > all.gpus {
                    true => format!("it needs {} GPUs, and the agent now has {} in all", needs.gpus, all.gpus),
                    false => {
                        format!("it needs {} of memory, and the agent now has {} in all", memory(needs), memory(all))
                    }
                }
            }
            (State::Queued, ..) if self.draining => "the agent is drained until `jobcell drain --off`".into(),
            (State::Queued, _, Some((why, _))) => why.clone(),
            (State::Queued, Obstacle::Memory, _) => {
                format!("it needs {} of memory, with {} free", memory(needs), memory(free))
            }
            (State::Queued, Obstacle::Gpus, _) => {
                format!("it needs {} of the GPUs, with {} free", needs.gpus, free.gpus)
            }
            (State::Queued, Obstacle::Cpus, _) => {
                format!("it needs {}, with {} free", Resources { memory_bytes: 0, gpus: 0, ..needs }, free.cpus)
            }
            (State::Queued, ..) if self.running.len() >= self.host.most_running => {
                "the agent has no descriptor for another job: raise its hard limit, `ulimit -Hn`".into()
            }
            (State::Queued, Obstacle::Turn, _) => "the free CPUs and memory are kept for a job ahead of it".into(),
            _ => return None,
        })
    }

    pub(super) fn view(&self, caller: &Caller, shared: &mut Shared, entry: Entry) -> Result<Job> {
        let command = self.command_of(shared, entry.slice)?;
        let (batch, submission) = (&shared.batch, shared.batch.submission.as_ref());
        Ok(Job {
            id: batch.label.id(caller.uid, Some(entry.slice)),
            count: entry.slice.count(),
            state: entry.state,
            uid: entry.uid,
            command,
            members: submission.iter().flat_map(|it| &it.spec.member).map(|member| member.name.clone()).collect(),
            priority: entry.priority,
            request: resources(entry.demand),
            attempt: entry.attempt,
            submitted_at: batch.submitted,
            started_at: entry.started,
            ended_at: entry.ended,
            waiting: match self.awaited_by(&entry)? {
                Some(id) => Some(format!("it waits for job {id} to succeed")),
                None => self.why_waiting(&entry),
            },
            report: entry.report,
            spec: None,
            stats: None,
            earlier: Vec::new(),
            tally: None,
        })
    }

    pub fn list(&self, caller: &Caller, request: &ListJobs) -> Result<JobPage> {
        let backwards = request.newest_first;
        let mut scope = self.resolve(caller, &request.id)?;
        scope = match &request.page {
            None => scope,
            Some(JobId { batch: BatchId::Number(batch), indexes: Some(seen) }) if backwards => {
                scope.before((*batch, seen.first))
            }
            Some(JobId { batch: BatchId::Number(batch), indexes: Some(seen) }) => scope.after((*batch, seen.last)),
            Some(_) => {
                return Err(Code::Conflict.because("page is not the `next` of a page: pass that as it came").into());
            }
        };
        let limit = page_size(request.limit)?;
        let (mut page, mut bytes, mut seen) = (JobPage::default(), 0, None::<Slice>);
        let mut known = None;
        for entry in self.store.entries(scope, request.only, backwards, limit + 1)? {
            let whole = entry.slice;
            let shared = self.shared(whole.batch, &mut known)?;
            let folded = request.fold.is_some_and(|fold| whole.count() > fold.into());
            for step in 0..if folded { 1 } else { whole.count() as u32 } {
                if page.jobs.len() == limit as usize || bytes > PAGE_BYTES {
                    let id = |seen: Slice| JobId { batch: BatchId::Number(seen.batch), indexes: Some(seen.indexes()) };
                    return Ok(JobPage { next: seen.map(id), ..page });
                }
                let index = if backwards { whole.last - step } else { whole.first + step };
                let slice = *seen.insert(if folded { whole } else { Slice::one((whole.batch, index)) });
                let job = self.view(caller, shared, Entry { slice, ..entry.clone() })?;
                bytes += job.command.iter().map(|argument| argument.len() + 3).sum::<usize>();
                page.jobs.push(job);
            }
        }
        Ok(page)
    }

    /// A job, with its key if it has a keeper to ask for more.
    pub fn show(&self, caller: &Caller, id: &JobId) -> Result<(Job, Option<Key>)> {
        let scope = self.resolve(caller, &Selector::Id(id.clone()))?;
        let mut known = None;
        let shared = self.shared(scope.from.0, &mut known)?;
        let tally = self.store.tally(scope)?;
        let entry = match self.store.first(scope, Filter::Unfinished)? {
            Some(entry) => entry,
            None => self.store.first(scope, Filter::All)?.ok_or_else(|| super::no_such_job(id))?,
        };
        let mut spec = shared.batch.submission.clone().map(|submission| resized(submission.spec, entry.resize));
        spec.iter_mut().for_each(JobSpec::redact);
        let key = entry.key();
        let job = self.view(caller, shared, entry)?;
        if tally.total() == 1 {
            spec.iter_mut().for_each(|spec| spec.command.clone_from(&job.command));
            let live = job.state.is_active().then_some(key);
            return Ok((Job { spec, earlier: self.store.earlier_attempts(key)?, ..job }, live));
        }
        let state = if tally.running > 0 {
            State::Running
        } else if tally.queued > 0 {
            State::Queued
        } else {
            job.state
        };
        let several = Job {
            id: id.clone(),
            count: tally.total(),
            state,
            command: spec.as_ref().map(|spec| spec.command.clone()).unwrap_or_default(),
            started_at: None,
            ended_at: None,
            waiting: job.waiting.filter(|_| state == job.state),
            report: None,
            spec,
            tally: Some(tally),
            ..job
        };
        Ok((several, None))
    }
}
