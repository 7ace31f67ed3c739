//! Builds what is in memory from the store and the keepers' records. It reads no ended job and trusts no pid.

use std::collections::HashSet;

use jiff::Timestamp;
use jobcell::{Signal, pool::Adopted};
use rustix::io::Errno;

use super::{
    Queue, Running, ahead,
    change::canceled,
    launch::{demand, lost},
};
use crate::{
    api::{EventKind, Filter, State, Submission},
    place::{Key, Scope, Slice},
    scheduler::Scheduler,
    store::{Batch, Entry, Label, Result, SALVAGED},
};

pub const DRAINING: &str = "draining";
const EPOCH: &str = "epoch";
const SHORTAGES: [Errno; 5] = [Errno::MFILE, Errno::NFILE, Errno::NOMEM, Errno::NOBUFS, Errno::AGAIN];

impl Queue {
    pub(super) fn recover(&mut self) -> Result<()> {
        self.scheduler = Scheduler::new(self.host.capacity);
        self.draining |= self.store.setting::<bool>(DRAINING)?;
        self.store.unstage_all()?;
        let same_epoch = self.store.setting::<String>(EPOCH)? == self.host.epoch;
        let records = self.host.pool.keys().map_err(std::io::Error::other)?;
        let last_batch = self.store.last_batch()?;
        let mut leftovers = HashSet::new();
        for key in records.iter().filter_map(|key| key.parse().ok()) {
            if !self.claim(key, last_batch)? {
                leftovers.insert(key);
            }
        }
        if !same_epoch {
            for slice in self.store.setting::<Vec<Slice>>(ahead::SETTING)? {
                for entry in self.store.entries(slice.into(), Filter::Unfinished, false, u32::MAX)? {
                    if entry.state == State::Queued {
                        self.end(entry, lost("the machine went down as it was about to start, so it may have run"))?;
                    }
                }
            }
        }
        let mut cancels = Vec::new();
        for entry in self.store.entries(Scope::ALL, Filter::Unfinished, false, u32::MAX)? {
            if entry.state == State::Queued {
                self.enqueue(&entry)?;
            } else if entry.state.is_active() {
                cancels.extend(entry.signal.map(|signal| (entry.key(), signal)));
                self.adopt(entry, same_epoch)?;
            }
        }
        for key in leftovers {
            self.adopt_leftover(key)?;
        }
        self.repeat(cancels)?;
        self.store.set(ahead::SETTING, Vec::<Slice>::new())?;
        self.store.set(EPOCH, &self.host.epoch)?;
        if self.store.salvaged {
            self.store.set(SALVAGED, false)?;
        }
        self.recovered = true;
        Ok(())
    }

    /// Whether a keeper's record is of a job whose end is not stored. If the store does not know that it started, which
    /// takes damage or a power cut, it is told.
    fn claim(&mut self, key: Key, last_batch: i64) -> Result<bool> {
        let entry = match self.store.entry(key.place)? {
            Some(entry) if entry.uid != key.uid || entry.attempt > key.attempt => return Ok(false),
            Some(entry) if entry.attempt == key.attempt && entry.state == State::Ended => return Ok(false),
            Some(entry) if entry.attempt == key.attempt && entry.state.is_active() => return Ok(true),
            Some(entry) => entry,
            None if key.place.0 <= last_batch && !self.store.salvaged => return Ok(false),
            None => self.reinstate(key)?,
        };
        let started = Entry { state: State::Running, attempt: key.attempt, ended: None, report: None, ..entry };
        self.change(&started, EventKind::Started)?;
        Ok(true)
    }

    /// Gives a place in the store to a job of which only its keeper knows.
    fn reinstate(&mut self, key: Key) -> Result<Entry> {
        let (number, index) = key.place;
        let label = match self.store.batch(number)? {
            Some(batch) => batch.label,
            None => {
                let label = Label { number, uid: key.uid, name: None, is_array: index > 0 };
                let batch = Batch { label, submitted: Timestamp::now(), identity: None, submission: None };
                self.store.add_batch(&batch, None)?;
                batch.label
            }
        };
        let slice = Slice::one(key.place);
        crate::log(format_args!("job {} was missing from the store, and is adopted", label.id(key.uid, Some(slice))));
        let entry = Entry::new(slice, key.uid, State::Held, demand(&Submission::default(), Default::default()));
        self.store.add(&entry)?;
        Ok(entry)
    }

    /// What has become of a job. A lack of descriptors or memory fails the turn; any other fault is this job's alone.
    fn find(&self, key: Key) -> Result<Adopted> {
        let (pool, key) = (&self.host.pool, key.to_string());
        let found = match pool.adopt(&key) {
            // After a failed turn the starter may not have got to it yet. Asking for control waits for that.
            Ok(Adopted::NotStarted) => {
                let _ = pool.control(&key);
                pool.adopt(&key)
            }
            // An error that passes is not to cost a job its report.
            Err(_) => pool.adopt(&key),
            found => found,
        };
        match found {
            Err(jobcell::Error::Io { source, .. })
                if Errno::from_io_error(&source).is_some_and(|errno| SHORTAGES.contains(&errno)) =>
            {
                Err(source.into())
            }
            found => Ok(found.unwrap_or_else(|error| Adopted::Ended(lost(&error.to_string())))),
        }
    }

    fn adopt(&mut self, entry: Entry, same_epoch: bool) -> Result<()> {
        let key = entry.key();
        let has_printed = || [false, true].into_iter().any(|stderr| self.host.home.output(key, stderr).exists());
        let report = match self.find(key)? {
            Adopted::NotStarted if same_epoch && has_printed() => lost("its keeper's records were removed"),
            Adopted::Running(watch) => {
                let grant = self.scheduler.occupy(entry.uid, entry.demand);
                return self.watch(key, Running { watch, grant, stuck: false });
            }
            Adopted::Ended(report) => report,
            Adopted::NotStarted if same_epoch => match entry.signal {
                Some(signal) => canceled(signal),
                None => {
                    let grant = self.scheduler.occupy(entry.uid, entry.demand);
                    self.unstarted.push((entry, grant));
                    return Ok(());
                }
            },
            Adopted::Lost if same_epoch => lost("its keeper was killed, or its record is damaged"),
            Adopted::NotStarted | Adopted::Lost if self.store.salvaged => lost("its records are damaged"),
            Adopted::NotStarted | Adopted::Lost => {
                lost("the machine went down while it ran, or the keepers' records were removed")
            }
        };
        self.finished.push(key);
        self.end(entry, report)
    }

    /// A job whose report is stored may still be stuck, and then keeps its resources.
    fn adopt_leftover(&mut self, key: Key) -> Result<()> {
        if let Adopted::Running(mut watch) = self.find(key)? {
            watch.try_report();
            let demand = self.store.entry(key.place)?.map(|entry| entry.demand).unwrap_or_default();
            let grant = self.scheduler.occupy(key.uid, demand);
            return self.watch(key, Running { watch, grant, stuck: true });
        }
        self.finished.push(key);
        Ok(())
    }

    /// An earlier agent may have died between storing a cancel and sending it.
    fn repeat(&self, cancels: Vec<(Key, Signal)>) -> Result<()> {
        if !cancels.is_empty() {
            let host = self.host.clone();
            std::thread::Builder::new().spawn(move || {
                for (key, signal) in cancels {
                    let _ = host.pool.control(&key.to_string()).and_then(|control| {
                        if control.stats().is_ok_and(|stats| stats.stopping) && signal != Signal::KILL {
                            return Ok(());
                        }
                        control.cancel(signal)
                    });
                }
            })?;
        }
        Ok(())
    }
}
