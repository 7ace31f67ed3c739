//! One task: its jobs, one after the other, on a thread of its own. An ordinary task has one, numbered by its run.
//!
//! The journal and the pool know all about them, so to start a task and to recover it are the same.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    thread,
    time::Duration,
};

use jiff::Timestamp;
use jobcell::{
    Control, Error, JobSpec, Outcome, Report, Signal, Text,
    pool::{Adopted, Launch, Pool, Watch},
};
use jobcell_agent::api::Indexes;
use rustix::event::{PollFd, PollFlags, poll};
use tokio::sync::{Notify, watch};

use super::{
    config::{Policy, Work},
    files::Files,
    journal::{Entry, Journal},
    proto::{TaskConfig, Waited},
    translate::Setting,
};
use crate::array::{self, Array, Cancel, Item};

/// The pause after a failure that is the node's, such as a full disk.
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// Of a task that is restarted again and again.
const RECORDINGS_KEPT: u32 = 10;
pub const EVERY_JOB: Indexes = Indexes { first: 0, last: u32::MAX };

pub struct Task {
    pub config: TaskConfig,
    pub work: Work,
    /// How often it was started before.
    pub run: u32,
    pub began: Timestamp,
    /// Told of each change of the journal.
    pub changed: Notify,
    /// Whether Nomad has asked it to stop.
    pub stopping: watch::Sender<bool>,
    pub ended: watch::Sender<Option<(Waited, Timestamp)>>,
    pool: Arc<Pool>,
    files: Files,
    /// A task that cannot be started any more can still be recovered.
    setting: Result<Setting, String>,
    journal: Mutex<Journal>,
    /// The job that has a keeper.
    current: Mutex<Option<u32>>,
    /// All that were asked for. Whoever starts a job holds the lock.
    cancels: Mutex<Vec<Cancel>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn persist<T, E: std::fmt::Display>(mut attempt: impl FnMut() -> Result<T, E>) -> T {
    loop {
        match attempt() {
            Ok(done) => return done,
            Err(error) => super::warn(format_args!("{error}; trying again")),
        }
        thread::sleep(RETRY_AFTER);
    }
}

impl Task {
    /// Without a `run`, it is the one that Nomad has no result of, or else a new one.
    pub fn open(pool: Arc<Pool>, policy: Policy, mut config: TaskConfig, run: Option<u32>) -> Result<Self, String> {
        let work = Work::read(&config.msgpack)?;
        // Its directory would be one that tasks write in, or that others share.
        if ["alloc", ".", ".."].contains(&config.name.as_str()) {
            return Err(format!("a task cannot be named {}: rename it", config.name));
        }
        let unusable = |error| format!("cannot keep a journal in {}: {error}", Text::new(&config.alloc_dir));
        let files = Files::open(&config).map_err(unusable)?;
        let journal = Journal::open(&files.own).map_err(unusable)?;
        if run.is_none() && journal.destroyed.is_some() && matches!(work, Work::Share(_)) {
            return Err("the allocation's jobs have ended, and are not run again".into());
        }
        config.msgpack.clear();
        let mut for_jobs = config.clone();
        if matches!(work, Work::Share(_)) {
            // It was asked for on the driver's behalf.
            for_jobs.env.remove("NOMAD_TOKEN");
        }
        let task = Self {
            run: run.unwrap_or(journal.destroyed.map_or(0, |run| run + 1)),
            setting: Setting::new(policy, for_jobs, &files),
            config,
            work,
            began: Timestamp::now(),
            changed: Notify::new(),
            stopping: watch::Sender::new(false),
            ended: watch::Sender::new(None),
            pool,
            files,
            journal: Mutex::new(journal),
            current: Mutex::default(),
            cancels: Mutex::default(),
        };
        if run.is_none() && task.array().is_none() && !task.journal().progress.jobs.contains_key(&task.run) {
            task.launch(task.run)?;
        }
        Ok(task)
    }

    pub fn array(&self) -> Option<&Array> {
        match &self.work {
            Work::Share(array) => Some(array),
            Work::One { .. } => None,
        }
    }

    pub fn spec(&self) -> &JobSpec {
        match &self.work {
            Work::Share(array) => &array.submission.spec,
            Work::One { spec, .. } => spec,
        }
    }

    pub fn journal(&self) -> MutexGuard<'_, Journal> {
        lock(&self.journal)
    }

    /// Waits for the disk, as long as it takes.
    pub fn record(&self, entries: impl Fn(&Journal) -> Vec<Entry>) {
        persist(|| {
            let mut journal = self.journal();
            let entries = entries(&journal);
            let written = if entries.is_empty() { Ok(()) } else { journal.write(entries) };
            written.map_err(|error| format!("cannot write the journal of {}: {error}", self.config.id))
        });
        self.changed.notify_one();
    }

    /// It begins with the allocation's id. A task's name may be too long for a key, so that is hashed, by FNV-1a.
    fn key(&self, index: u32) -> String {
        let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        format!("{}.{:x}.{index}", self.config.alloc_id, self.config.name.bytes().fold(0xcbf2_9ce4_8422_2325, step))
    }

    fn launch(&self, index: u32) -> Result<Launch, String> {
        let setting = self.setting.as_ref().map_err(String::clone)?;
        match &self.work {
            Work::One { spec, log_cap } => {
                let logs = self.files.task_logs(*log_cap).map_err(|error| format!("cannot make the logs: {error}"))?;
                setting.launch((**spec).clone(), None, logs)
            }
            Work::Share(array) => {
                let attempt = self.journal().admitted.as_ref().map_or(1, |(attempt, _)| *attempt);
                let mut spec = array.spec(index, attempt)?;
                if !spec.starts_elsewhere() && spec.rootfs.is_none() {
                    spec.workdir.get_or_insert_with(|| Text::new("/local"));
                }
                setting.launch(spec, array.submission.umask, self.files.item_logs(index, array.submission.log_cap))
            }
        }
    }

    /// Returns when each of these jobs has its report in the journal.
    pub fn carry_out(&self, jobs: &[u32]) {
        let boot = persist(|| std::fs::read_to_string("/proc/sys/kernel/random/boot_id"));
        for &index in jobs {
            if let Some(running) = self.begin(index, &boot) {
                let mut report = running.map_or_else(|report| *report, wait);
                // The recording is too large for the servers, and stays here for `jobcell explain`.
                if report.recording.is_some() {
                    let whole = serde_json::to_vec(&report).unwrap_or_default();
                    let _ = std::fs::write(self.files.own.join(format!("{index}.report")), whole);
                    report.recording = None;
                }
                if let (None, Some(old)) = (self.array(), index.checked_sub(RECORDINGS_KEPT)) {
                    let _ = std::fs::remove_file(self.files.own.join(format!("{old}.report")));
                }
                *lock(&self.current) = None;
                self.end(&[index], &report);
            }
            // A plugin that was killed may not have got to this.
            self.pool.forget(&self.key(index));
        }
    }

    /// Starts a job or finds it again, unless it has ended.
    fn begin(&self, index: u32, boot: &str) -> Option<Result<Watch, Box<Report>>> {
        let (cancels, key) = (lock(&self.cancels), self.key(index));
        if self.journal().has_ended(index) {
            return None;
        }
        let started_in = self.journal().boots.get(&index).cloned();
        let adopted = started_in.as_ref().map(|_| persist(|| self.pool.adopt(&key)));
        let cancel = cancels.iter().find(|cancel| cancel.covers(index));
        let ended = |report| Some(Err(Box::new(report)));
        let watch = match (adopted, cancel) {
            (Some(Adopted::Running(watch)), _) => {
                let _ = cancel.map(|cancel| self.pool.control(&key)?.cancel(cancel.signal));
                watch
            }
            (Some(Adopted::Ended(report)), _) => return ended(report),
            (Some(_), _) if started_in.as_deref() != Some(boot) => return ended(array::lost("the node was restarted")),
            (Some(Adopted::Lost), _) => return ended(array::lost("its keeper was killed")),
            (_, Some(cancel)) => return ended(array::canceled(cancel.signal)),
            (_, None) if *self.stopping.borrow() => return ended(array::canceled(Signal::TERM)),
            (_, None) => match self.start(index, boot) {
                Ok(watch) => watch,
                Err(why) => return ended(array::failed(why)),
            },
        };
        *lock(&self.current) = Some(index);
        Some(Ok(watch))
    }

    fn start(&self, index: u32, boot: &str) -> Result<Watch, String> {
        let launch = self.launch(index)?;
        self.record(|journal| {
            let job = Entry::Job(index, Box::new(Item { started: Some(Timestamp::now()), ..Item::default() }));
            (journal.boot != boot).then(|| Entry::Boot(boot.into())).into_iter().chain([job]).collect()
        });
        self.pool.start(&self.key(index), &launch).map_err(|error| error.to_string())
    }

    /// Gives this report to those of the jobs that have none.
    pub fn end(&self, jobs: &[u32], report: &Report) {
        self.record(|journal| {
            let entry = |&index| {
                let logs = self.files.item_logs(index, None);
                let item = Item {
                    started: journal.progress.jobs.get(&index).and_then(|item| item.started),
                    ended: Some(Timestamp::now()),
                    report: Some(report.clone()),
                    cut_short: report.outcome == Outcome::Canceled && *self.stopping.borrow(),
                    logs: [logs.stdout.exists(), logs.stderr.exists()],
                };
                Entry::Job(index, Box::new(item))
            };
            jobs.iter().filter(|index| !journal.has_ended(**index)).map(entry).collect()
        });
    }

    /// A handle on the job that runs.
    pub fn control(&self) -> Result<Control, Error> {
        let _not_while_one_starts = lock(&self.cancels);
        let current = *lock(&self.current);
        self.pool.control(&self.key(current.ok_or(Error::Ended)?))
    }

    /// When this returns, those that had not started never will, whoever is killed then.
    pub fn cancel(&self, cancel: Cancel) {
        let mut cancels = lock(&self.cancels);
        cancels.insert(0, cancel);
        let journal = self.journal();
        let admitted = journal.admitted.iter().flat_map(|(_, jobs)| jobs).filter(|index| cancel.covers(**index));
        let waiting: Vec<_> = admitted.filter(|index| !journal.progress.jobs.contains_key(index)).copied().collect();
        let running: Vec<_> = journal.boots.keys().filter(|index| cancel.covers(**index)).copied().collect();
        drop(journal);
        self.end(&waiting, &array::canceled(cancel.signal));
        for index in running {
            let _ = self.pool.control(&self.key(index)).and_then(|control| control.cancel(cancel.signal));
        }
    }

    /// Begins to stop the task. Nomad's `timeout` takes the place of the job's grace.
    pub fn stop(&self, signal: Signal, timeout: Duration) {
        self.stopping.send_replace(true);
        let spec = self.spec();
        // A cancel would end it at the usual grace, which only the job's own `grace` may do.
        let needs_longer = self.array().is_none() && spec.grace.is_none() && timeout > spec.grace();
        if !needs_longer || spec.is_supervised() || self.control().and_then(|control| control.signal(signal)).is_err() {
            self.cancel(Cancel { indexes: EVERY_JOB, signal });
        }
    }

    pub async fn result(&self) -> Waited {
        let mut ended = self.ended.subscribe();
        let ended = ended.wait_for(Option::is_some).await.ok().and_then(|ended| ended.clone());
        ended.map(|(result, _)| result).unwrap_or_default()
    }
}

fn wait(mut watch: Watch) -> Report {
    loop {
        let _ = poll(&mut [PollFd::new(&watch, PollFlags::IN)], None);
        if let Some(report) = watch.try_report() {
            return report;
        }
    }
}
