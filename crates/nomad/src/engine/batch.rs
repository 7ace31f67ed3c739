//! What the servers know of one submission, as the jobs and events of the queue's API. No I/O.

use std::collections::BTreeMap;

use jiff::Timestamp;
use jobcell::{Report, Signal, Text};
use jobcell_agent::api::{
    Attempt, BatchId, Code, Event, EventKind, Filter, Indexes, Job, JobId, Name, Problem, Resources, State, Tally,
};

use super::submit;
use crate::array::{self, Allocation, Array, Item, Progress};

pub struct Batch {
    pub name: Name,
    pub array: Array,
    pub submitted: Timestamp,
    /// Whether it has been told to stop.
    pub is_stopped: bool,
    /// Whether Nomad will do no more about it.
    pub is_dead: bool,
    /// Whether Nomad has collected some of its allocations, as it does with the old ones of a job that was stopped.
    pub is_pruned: bool,
    /// For each share, its allocations from the first to the last.
    pub shares: BTreeMap<u32, Vec<(Allocation, Progress)>>,
    /// Why a share has none.
    pub obstacle: Option<String>,
}

/// One attempt at a job.
#[derive(Default)]
pub struct Try<'a> {
    pub allocation: Option<&'a Allocation>,
    pub item: Item,
}

impl Try<'_> {
    pub fn state(&self) -> State {
        match (&self.item, self.allocation) {
            (Item { report: Some(_), .. }, _) => State::Ended,
            (Item { started: None, .. }, _) => State::Queued,
            (_, Some(allocation)) if allocation.desired_status != "run" => State::Stopping,
            _ => State::Running,
        }
    }

    fn is(&self, only: Filter) -> bool {
        match only {
            Filter::All => true,
            Filter::Unfinished => self.item.report.is_none(),
            Filter::Failed => self.item.report.as_ref().is_some_and(|report| !report.success()),
        }
    }
}

impl Allocation {
    /// A node that comes back sets the status anew.
    fn is_lost(&self) -> bool {
        self.client_status == "lost" || self.desired_description.contains("is lost")
    }

    pub fn is_over(&self) -> bool {
        self.is_lost() || ["complete", "failed"].contains(&self.client_status.as_str())
    }

    /// The report of a job that it has ended without settling.
    fn epitaph(&self, own: Option<Report>) -> Report {
        let said = |kinds: &[&str]| {
            let event = self.events().rev().find(|event| kinds.contains(&event.kind.as_str()));
            event.map(|event| Text::new(&event.display_message))
        };
        let (node, failure) =
            (Text::new(&self.node_name), said(&["Driver Failure", "Setup Failure", "Failed Validation"]));
        match (own, said(&["Started", "Driver", "Terminated"])) {
            _ if self.is_lost() => array::lost(format_args!("Nomad has lost the node {node}")),
            (Some(own), _) => own,
            (None, Some(last)) => {
                array::lost(format_args!("the task on {node} has ended without a report of it ({last})"))
            }
            (None, None) if failure.is_none() && self.desired_status != "run" => array::canceled(Signal::TERM),
            (None, None) => array::failed(failure.unwrap_or(Text::new("see `nomad alloc status`"))),
        }
    }
}

impl Batch {
    /// The jobs that an id's indexes name.
    pub fn select(&self, id: Option<&JobId>) -> Result<Indexes, Problem> {
        let all = self.array.indexes();
        match id.and_then(|id| Some((id, id.indexes?))) {
            None => Ok(all),
            Some((id, Indexes { first, last })) => {
                let some = Indexes { first: first.max(all.first), last: last.min(all.last) };
                let exists = self.array.submission.indexes().is_some() && some.first <= some.last;
                exists.then_some(some).ok_or_else(|| Code::NotFound.because(format_args!("there is no job {id}")))
            }
        }
    }

    fn id(&self, indexes: Option<Indexes>) -> JobId {
        JobId { batch: BatchId::Name(self.name.clone()), indexes: self.array.submission.indexes().and(indexes) }
    }

    pub fn is_placed(&self) -> bool {
        self.is_dead
            || self.shares.values().filter(|all| all.iter().any(|it| it.0.desired_status == "run")).count()
                == self.array.allocations as usize
    }

    /// Each attempt at a job. There is at least one, and the last is the one that counts.
    pub fn tries(&self, index: u32) -> Vec<Try<'_>> {
        let share = (index - self.array.indexes().first) % self.array.allocations.max(1);
        let all = self.shares.get(&share).map_or(&[][..], Vec::as_slice);
        // Those beyond run nothing.
        let all = &all[..all.len().min(self.array.reschedule as usize + 1)];
        let mut tries = Vec::new();
        for (at, (allocation, progress)) in all.iter().enumerate() {
            let mut item = progress.jobs.get(&index).cloned().unwrap_or_default();
            let has_started =
                |(_, later): &(_, Progress)| later.jobs.get(&index).is_some_and(|it| it.started.is_some());
            let mut goes_on = all[at + 1..].iter().any(has_started);
            if !item.is_settled() {
                let own = item.report.take();
                if allocation.is_over() {
                    item.report = Some(allocation.epitaph(own));
                    item.ended = item.ended.or(Timestamp::from_nanosecond(allocation.modify_time.into()).ok());
                    let awaits_another = allocation.desired_status != "run" && !self.is_stopped && !self.is_dead;
                    let is_replaced = at + 1 < all.len() || awaits_another;
                    goes_on |= is_replaced && at < self.array.reschedule as usize;
                }
            }
            tries.push(Try { allocation: Some(allocation), item });
            if !goes_on {
                return tries;
            }
        }
        let report = (self.is_stopped && self.is_dead).then(|| {
            if self.is_pruned {
                array::lost("Nomad has collected old allocations, so it is not known whether it has run")
            } else {
                array::canceled(Signal::TERM)
            }
        });
        tries.push(Try { allocation: None, item: Item { report, ..Item::default() } });
        tries
    }

    pub fn last_try(&self, index: u32) -> Try<'_> {
        self.tries(index).pop().unwrap_or_default()
    }

    pub fn tally(&self, Indexes { first, last }: Indexes, tally: &mut Tally) {
        for attempt in (first..=last).map(|index| self.last_try(index)) {
            *match attempt.state() {
                State::Queued => &mut tally.queued,
                State::Ended if attempt.is(Filter::Failed) => &mut tally.failed,
                State::Ended => &mut tally.succeeded,
                _ => &mut tally.running,
            } += 1;
        }
    }

    /// The first of these jobs, standing for all.
    fn job(&self, indexes: Indexes) -> Job {
        let (submission, mut tries) = (&self.array.submission, self.tries(indexes.first));
        let (attempt, last) = (tries.len() as u32, tries.pop().unwrap_or_default());
        let state = last.state();
        let waiting = (state == State::Queued).then(|| match last.allocation {
            Some(allocation) => format!("its turn in an allocation on {} has not come", allocation.node_name),
            None => self.obstacle.clone().unwrap_or("Nomad has yet to place it".into()),
        });
        Job {
            id: self.id(Some(indexes)),
            count: indexes.count(),
            state,
            uid: self.array.uid,
            command: submission.command_for(self.array.line(indexes.first).filter(|_| indexes.count() == 1)),
            members: submission.spec.member.iter().map(|member| member.name.clone()).collect(),
            priority: submission.priority,
            request: Resources {
                cpus: submit::cpus(submission).into(),
                memory_bytes: submit::memory(submission).bytes(),
                gpus: 0,
            },
            attempt,
            submitted_at: self.submitted,
            started_at: last.item.started,
            ended_at: last.item.ended.filter(|_| state == State::Ended),
            waiting,
            report: last.item.report,
            spec: None,
            stats: None,
            earlier: Vec::new(),
            tally: None,
        }
    }

    /// More than `fold` queued jobs in a row are one entry.
    pub fn list(&self, Indexes { first, last }: Indexes, only: Filter, fold: Option<u32>) -> Vec<Job> {
        let chosen = (first..=last).map(|index| (index, self.last_try(index))).filter(|(_, attempt)| attempt.is(only));
        let chosen: Vec<_> = chosen.map(|(index, attempt)| (index, attempt.state() == State::Queued)).collect();
        let runs = chosen.chunk_by(|a, b| a.1 && b.1 && a.0 + 1 == b.0);
        let entries = runs
            .flat_map(|run| run.chunks(if fold.is_some_and(|fold| run.len() > fold as usize) { run.len() } else { 1 }));
        entries.map(|run| self.job(Indexes { first: run[0].0, last: run[run.len() - 1].0 })).collect()
    }

    /// All about a job, or the sum of several.
    pub fn show(&self, id: &JobId) -> Result<Job, Problem> {
        let indexes = self.select(Some(id))?;
        let (mut job, mut spec) = (self.job(indexes), self.array.submission.spec.clone());
        spec.redact();
        spec.user.clone_from(&self.array.user);
        job.spec = Some(spec);
        if indexes.count() == 1 {
            let tries = (1..job.attempt).zip(self.tries(indexes.first));
            job.earlier = tries.flat_map(|(attempt, it)| Some(Attempt { attempt, report: it.item.report? })).collect();
            return Ok(job);
        }
        let mut tally = Tally::default();
        self.tally(indexes, &mut tally);
        let state = match (tally.running, tally.queued) {
            (1.., _) => State::Running,
            (_, 1..) => State::Queued,
            _ => State::Ended,
        };
        let waiting = self.list(indexes, Filter::Unfinished, Some(1)).into_iter().find_map(|job| job.waiting);
        let (id, tally) = (self.id(id.indexes.and(Some(indexes))), Some(tally));
        Ok(Job { id, state, waiting, tally, attempt: 1, started_at: None, ended_at: None, report: None, ..job })
    }

    /// Each without its `seq`, and with the number of its attempt.
    pub fn events(&self, indexes: Indexes) -> Vec<(Event, usize)> {
        let event = |time, indexes: Indexes, kind, state, report| Event {
            seq: 0,
            time,
            id: self.id(Some(indexes)),
            count: indexes.count(),
            kind,
            state,
            report,
        };
        let mut events =
            vec![(event(self.submitted, self.array.indexes(), EventKind::Submitted, State::Queued, None), 0)];
        for index in indexes.first..=indexes.last {
            let (one, mut time) = (Indexes { first: index, last: index }, self.submitted);
            for (attempt, Try { item, .. }) in self.tries(index).into_iter().enumerate() {
                let happened = [
                    (attempt > 0, None, EventKind::Retried, State::Queued),
                    (item.started.is_some(), item.started, EventKind::Started, State::Running),
                    (item.report.is_some(), item.ended, EventKind::Ended, State::Ended),
                ];
                for (_, when, kind, state) in happened.into_iter().filter(|it| it.0) {
                    // The clocks are those of several machines.
                    time = time.max(when.unwrap_or(time));
                    events.push((
                        event(time, one, kind, state, item.report.clone().filter(|_| state == State::Ended)),
                        attempt,
                    ));
                }
            }
        }
        events
    }
}

#[cfg(test)]
mod tests {
    use jobcell::Outcome;
    use jobcell_agent::api::Submission;

    use super::*;

    /// An allocation's desired and client status, and what its driver has told of the job.
    type Told = (&'static str, &'static str, Option<Item>);

    fn outcomes(reschedule: u32, is_stopped: bool, all: &[Told]) -> Vec<Option<Outcome>> {
        let all = all.iter().cloned().map(|(desired, client, item)| {
            let allocation =
                Allocation { desired_status: desired.into(), client_status: client.into(), ..Default::default() };
            (allocation, Progress { jobs: item.map(|item| (0, item)).into_iter().collect() })
        });
        let batch = Batch {
            name: "a".parse().unwrap(),
            array: Array { submission: Submission::default(), user: None, uid: 0, allocations: 1, reschedule },
            submitted: Timestamp::UNIX_EPOCH,
            is_stopped,
            is_dead: is_stopped,
            is_pruned: false,
            shares: [(0, all.collect())].into(),
            obstacle: None,
        };
        batch.tries(0).into_iter().map(|it| Some(it.item.report?.outcome)).collect()
    }

    fn item(outcome: Option<Outcome>) -> Option<Item> {
        let report = outcome.map(|outcome| Report::unmeasured(outcome, 1, ""));
        Some(Item {
            started: Some(Timestamp::UNIX_EPOCH),
            report,
            cut_short: outcome == Some(Outcome::Canceled),
            ..Item::default()
        })
    }

    #[test]
    fn a_job_is_tried_again_only_if_that_was_asked_for_and_it_has_no_result() {
        use Outcome::{Canceled, Exited, Lost};
        let (lost, again) = (("stop", "lost", item(None)), ("run", "complete", item(Some(Exited))));
        assert_eq!(outcomes(0, false, &[lost.clone(), ("run", "complete", None)]), [Some(Lost)]);
        assert_eq!(outcomes(1, false, std::slice::from_ref(&lost)), [Some(Lost), None]);
        assert_eq!(outcomes(1, false, &[lost.clone(), again.clone()]), [Some(Lost), Some(Exited)]);
        assert_eq!(outcomes(1, false, &[lost.clone(), lost, again]), [Some(Lost), Some(Lost)]);
        assert_eq!(
            outcomes(1, false, &[("stop", "lost", item(Some(Exited))), ("run", "running", None)]),
            [Some(Exited)]
        );
        let stopped = [("stop", "complete", item(Some(Canceled)))];
        assert_eq!(outcomes(1, false, &stopped), [Some(Canceled), None]);
        assert_eq!(outcomes(1, true, &stopped), [Some(Canceled)]);
        assert_eq!((outcomes(0, false, &[]), outcomes(0, true, &[])), (vec![None], vec![Some(Canceled)]));
    }
}
