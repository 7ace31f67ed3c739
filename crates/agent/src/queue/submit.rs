//! Accepting new jobs.

use std::{mem, os::unix::ffi::OsStrExt, path::Path};

use jiff::Timestamp;
use jobcell::{JobSpec, Resize, Size, Text, surroundings::Output};

use super::{
    Caller, Queue,
    launch::{DISK_FULL, demand},
};
use crate::{
    api::{Code, Indexes, Problem, State, Submission, Submitted},
    place::Slice,
    scheduler::Amount,
    store::{Batch, Entry, Label, Result},
};

/// Refuses what would be done with the agent's rights in place of the caller's.
fn check_rights(caller: &Caller, spec: &JobSpec) -> Result<(), Problem> {
    if caller.identity.is_none() {
        return Ok(());
    }
    if spec.user.is_some() {
        return Err(Code::Forbidden.because("only root may give --user: leave it out, and the job runs as you"));
    }
    let is_device =
        |path: &Path| path.parent() == Some("/dev".as_ref()) || path.parent() == Some("/dev/mapper".as_ref());
    if spec.read_bps.iter().chain(&spec.write_bps).filter_map(|rate| rate.path.as_deref()).any(|path| !is_device(path))
    {
        return Err(
            Code::Forbidden.because("on a shared agent, name the disk of a rate by its device, as in /dev/sda:10M")
        );
    }
    Ok(())
}

impl Queue {
    /// Refuses limits that this agent cannot give.
    pub(super) fn check(&self, mut spec: JobSpec, demand: Amount) -> Result<(), Problem> {
        if demand.gpus > self.host.capacity.gpus {
            let (asked, all) = (demand.gpus, self.host.capacity.gpus);
            return Err(Code::Conflict
                .because(format_args!("the job asks for {asked} GPUs, and the agent has {all}: ask for fewer")));
        }
        let capacity = Size::from_bytes(self.host.capacity.bytes);
        if let Some(memory) = spec.memory.or(Some(Size::from_bytes(demand.bytes))).filter(|memory| *memory > capacity) {
            return Err(Code::Conflict.because(format_args!(
                "the job asks for {memory} of memory, and the agent has {capacity} for all jobs: ask for less"
            )));
        }
        spec.cpus = self.bounded_cpus(spec.cpus);
        self.host.pool.check(&spec).map_err(|error| Code::Conflict.because(error))
    }

    pub(super) fn next_number(&self) -> Result<i64> {
        let mut number = self.store.last_batch()? + 1;
        // A store that was damaged may have forgotten jobs whose logs are still there.
        while self.host.home.batch(number).exists() {
            number += 1;
        }
        Ok(number)
    }

    /// Takes a submission that has been validated.
    pub fn submit(&mut self, caller: &Caller, mut submission: Submission) -> Result<Submitted> {
        submission.spec.jobs().try_for_each(|job| check_rights(caller, job))?;
        let array = submission.indexes();
        let items = submission.each.as_mut().map(mem::take).unwrap_or_default();
        let (environment, token) = (mem::take(&mut submission.inherit), submission.token.take());
        let demand = demand(&submission, Resize::default());
        let mut notices = Vec::new();
        let asked = submission.request_cpus.or(submission.spec.cpus);
        if let Some((asked, all)) = asked.zip(self.bounded_cpus(asked)).filter(|(asked, all)| asked > all) {
            notices.push(format!("the job asks for {asked} CPUs and the agent has {all}, so it will run alone"));
        }
        let capacity = Size::from_bytes(self.host.capacity.bytes);
        if submission.grow_memory > Some(capacity) {
            notices.push(format!("the job grows to at most {capacity}, which is all the memory that the agent has"));
        }
        let is_shared = |output: &&Output| {
            let to = output.destination().map(|to| to.to_string_lossy()).unwrap_or_default();
            array.is_some()
                && !output.path().contains(['*', '?', '['])
                && !(output.path().to_owned() + &to).contains("{}")
        };
        if let Some(path) = submission.spec.output.iter().find(is_shared).map(|output| Text::new(output.path())) {
            notices.push(format!("all jobs bring {path} back to one place: to keep each, write --output {path}:{{}}/"));
        }
        notices.extend(jobcell::doctor::write_limit_notice(&submission.spec).map(String::from));
        if self.draining {
            notices.push("the agent is drained: nothing starts until `jobcell drain --off`".into());
        }

        let earlier = match (&submission.id, &token) {
            (Some(name), _) => self.store.named(caller.uid, name)?,
            (None, Some(token)) => self.store.with_token(caller.uid, token)?,
            (None, None) => None,
        };
        if let Some(number) = earlier {
            let Batch { label, submission: earlier, .. } = self.batch(number)?;
            let id = label.id(caller.uid, None);
            // What it once waited for may have been removed since.
            let own = || earlier.as_ref().map(|earlier| earlier.after.clone()).unwrap_or_default();
            submission.after = self.pin(caller, &submission.after).unwrap_or_else(|_| own());
            let earlier = earlier.map(|earlier| Submission { umask: submission.umask, ..earlier });
            if earlier != Some(submission) || !self.store.has_items(number, &items)? {
                return Err(Code::Conflict
                    .because(format_args!(
                        "{id} was submitted with another command, directory or options: choose another id, or `jobcell rm {id}`"
                    ))
                    .into());
            }
            return Ok(Submitted { id, array, created: false, notices });
        }

        self.check(submission.spec.clone(), demand)?;
        let after = self.pin(caller, &submission.after)?;
        submission.after.clone_from(&after);
        let texts = items.iter().chain(environment.keys()).chain(environment.values()).chain(&submission.spec.command);
        let bytes = texts.map(|text| text.as_bytes().len() as u64 + 4).sum();
        if !self.has_room_for(caller, bytes)? {
            let fix = "free some of it, for instance with `jobcell gc --older-than 7d`";
            return Err(Code::DiskFull.because(format_args!("{DISK_FULL}, so it takes no new jobs: {fix}")).into());
        }
        let number = self.next_number()?;
        let Indexes { first, last } = array.unwrap_or(Indexes { first: 0, last: 0 });
        let state = if submission.hold { State::Held } else { State::Queued };
        let entry = Entry::new(Slice { batch: number, first, last }, caller.uid, state, demand);
        let entry = Entry { priority: submission.priority, ..entry };
        let label = Label { number, uid: caller.uid, name: submission.id.clone(), is_array: array.is_some() };
        let token = token.filter(|_| label.name.is_none());
        let batch = Batch {
            label,
            submitted: Timestamp::now(),
            identity: caller.identity.clone(),
            submission: Some(submission),
        };
        self.store.add_batch(&batch, token.as_ref())?;
        self.store.add_inputs(number, &environment, &items)?;
        self.store.add(&entry)?;
        if state == State::Queued {
            self.scheduler.enqueue(entry.waiting());
        }
        self.wait_for(number, &after)?;
        Ok(Submitted { id: batch.label.id(caller.uid, None), array, created: true, notices })
    }
}
