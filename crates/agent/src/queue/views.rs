//! Sums and searches over many jobs. None holds the queue up for long.

use std::{collections::HashMap, ffi::OsStr, os::unix::ffi::OsStrExt};

use jobcell::Text;

use super::{Caller, Queue, launch::merge};
use crate::{
    api::{
        Filter, Job, State,
        views::{Live, Overview, RUN_TIME_BOUNDS, Search, Stage, Totals},
    },
    place::{Key, Place, Scope, Slice},
    store::{Batch, Entry, Result},
};

/// The bytes of a command in a list.
const LONGEST_COMMAND: usize = 1000;
/// More than this many alike jobs are one entry.
const FOLD: u64 = 10;
/// In one step a search reads this many jobs, or skims this many submissions or lines of `--each`.
const READ_AT_ONCE: u32 = 100;
const SKIMMED_AT_ONCE: i64 = 5000;

/// The totals of each user, and under `None` those of all.
#[derive(Default)]
pub struct Ledger(HashMap<Option<u32>, Totals>);

impl Ledger {
    pub fn count(&mut self, ended: &Entry) {
        let (Some(report), jobs) = (&ended.report, ended.slice.count()) else { return };
        for uid in [None, Some(ended.uid)] {
            let totals = self.0.entry(uid).or_default();
            *totals.outcomes.entry(report.outcome.to_string()).or_default() += jobs;
            totals.succeeded += u64::from(report.success());
            totals.oom_kills += report.oom.kills;
            totals.cpu_seconds += report.usage.cpu_seconds.unwrap_or(0.0);
            if let Some(seconds) = report.usage.wall_seconds {
                totals.wall_seconds += seconds;
                totals.by_run_time[RUN_TIME_BOUNDS.partition_point(|bound| *bound < seconds)] += 1;
            }
        }
    }
}

fn shortened(mut job: Job) -> Job {
    let mut room = LONGEST_COMMAND;
    job.command.retain_mut(|argument| {
        let fits = room > 0;
        if argument.len() >= room {
            let cut = [&argument.as_bytes()[..room], "…".as_bytes()].concat();
            *argument = Text::new(OsStr::from_bytes(&cut));
        }
        room = room.saturating_sub(argument.len() + 1);
        fits
    });
    job
}

impl Search {
    fn filter(&self) -> Filter {
        match self.stage {
            Some(Stage::Waiting | Stage::Running) => Filter::Unfinished,
            Some(Stage::Failed) => Filter::Failed,
            _ if self.outcome.is_some_and(|outcome| outcome != jobcell::Outcome::Exited) => Filter::Failed,
            _ => Filter::All,
        }
    }

    fn suits(&self, Entry { state, report, .. }: &Entry) -> bool {
        let succeeded = report.as_ref().map(|report| report.success());
        self.outcome.is_none_or(|outcome| report.as_ref().is_some_and(|report| report.outcome == outcome))
            && self.stage.is_none_or(|stage| match stage {
                Stage::Waiting => matches!(state, State::Queued | State::Held),
                Stage::Running => state.is_active(),
                Stage::Ended => *state == State::Ended,
                Stage::Succeeded => succeeded == Some(true),
                Stage::Failed => succeeded == Some(false),
            })
    }

    /// Whether each word is in the command, or in a name that the caller sees.
    fn mentions(&self, caller: &Caller, Batch { label, submission, .. }: &Batch, command: &[Text]) -> bool {
        let name = label.name.iter().filter(|_| label.uid == caller.uid).map(|name| name.as_str());
        let members = submission.iter().flat_map(|it| &it.spec.member).map(|member| member.name.as_str());
        let parts = command.iter().map(|it| it.as_bytes()).chain(name.chain(members).map(str::as_bytes));
        self.text.split_whitespace().map(str::as_bytes).all(|word| {
            parts.clone().any(|part| part.windows(word.len()).any(|window| window.eq_ignore_ascii_case(word)))
        })
    }
}

impl Queue {
    pub fn overview(&self, caller: &Caller) -> Result<Overview> {
        let totals = self.ledger.0.get(&caller.scope().uid).cloned().unwrap_or_default();
        Ok(Overview { agent: self.status(), tally: self.store.tally(caller.scope())?, totals })
    }

    pub fn live(&self, caller: &Caller) -> Result<Vec<(Key, Live)>> {
        let visible = |key: &&Key| caller.scope().uid.is_none_or(|uid| uid == key.uid);
        let mut keys: Vec<_> = self.running.keys().filter(visible).copied().collect();
        keys.sort_by_key(|key| key.place);
        let (mut all, mut known) = (Vec::new(), None);
        for key in keys {
            let entry = self.store.entry(key.place)?.filter(|entry| entry.state.is_active() && entry.key() == key);
            let Some(entry) = entry else { continue };
            let shared = self.shared(key.place.0, &mut known)?;
            let asked = shared.batch.submission.as_ref().map(|it| it.spec.size()).unwrap_or_default();
            let limits = merge(asked, entry.resize);
            all.push((key, Live { job: shortened(self.view(caller, shared, entry)?), limits }));
        }
        Ok(all)
    }

    /// One step of a search, from the end of `scope`. Gives up to `room` jobs, and the first place that it has covered.
    pub fn search(&self, caller: &Caller, search: &Search, mut scope: Scope, room: usize) -> Result<(Vec<Job>, Place)> {
        if search.stage == Some(Stage::Running) {
            let last =
                self.running.keys().map(|key| key.place).filter(|place| (scope.from..=scope.to).contains(place)).max();
            let Some(last) = last else { return Ok((Vec::new(), scope.from)) };
            scope.to = last;
        }
        let word = search.text.split(|c: char| !c.is_ascii_alphanumeric()).max_by_key(|word| word.len());
        if let Some(word) = word.filter(|word| !word.is_empty()) {
            let to = scope.to.0.min(self.store.last_batch()?);
            let from = scope.from.0.max(to - SKIMMED_AT_ONCE);
            let Some(last) = self.store.last_batch_with(word, from, to, scope.uid)? else {
                return Ok((Vec::new(), (from, 0)));
            };
            scope.to = scope.to.min((last, u32::MAX));
        }
        let (has_text, mut known) = (!search.text.trim().is_empty(), None);
        if has_text && let Some(Entry { slice, .. }) = self.store.entries(scope, search.filter(), true, 1)?.pop() {
            // A line is read for far less than its job's report.
            let shared = self.shared(slice.batch, &mut known)?;
            let mut place = slice.end();
            let floor = scope.from.max((place.0, place.1.saturating_sub(SKIMMED_AT_ONCE as u32).max(1)));
            while shared.has_lines() {
                let command = self.command_of(shared, Slice::one(place))?;
                if search.mentions(caller, &shared.batch, &command) {
                    break;
                } else if place <= floor {
                    return Ok((Vec::new(), place));
                }
                place.1 -= 1;
            }
            scope.to = place;
        }
        let entries = self.store.entries(scope, search.filter(), true, READ_AT_ONCE)?;
        let (mut found, mut read) = (Vec::new(), 0);
        for entry in entries.iter().filter(|entry| search.suits(entry)) {
            let (shared, whole) = (self.shared(entry.slice.batch, &mut known)?, entry.slice);
            let folded = whole.count() > FOLD && !(has_text && shared.has_lines());
            for index in (if folded { whole.last } else { whole.first }..=whole.last).rev() {
                let slice = if folded { whole } else { Slice::one((whole.batch, index)) };
                let job = self.view(caller, shared, Entry { slice, ..entry.clone() })?;
                found.extend(search.mentions(caller, &shared.batch, &job.command).then(|| shortened(job)));
                read += 1;
                if found.len() == room || read == READ_AT_ONCE {
                    return Ok((found, slice.start()));
                }
            }
        }
        Ok((found, entries.last().map_or(scope.from, |entry| entry.slice.start())))
    }
}
