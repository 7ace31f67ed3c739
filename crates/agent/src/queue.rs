//! The one owner of the store, the scheduler and the running jobs.
//!
//! It works in turns, each of them one transaction:
//!
//! 1. store the reports of jobs that have ended, apply requests, and mark the jobs that start now;
//! 2. commit, and sync unless an earlier sync has covered these starts (see [`ahead`]);
//! 3. start them;
//! 4. sync, and only then answer requests and let keepers' records go.
//!
//! So nobody is told what a crash could undo. What is in memory can always be rebuilt from the store and the keepers'
//! records, and after a failed turn it is, just as after a restart.

mod after;
mod ahead;
mod change;
mod condor;
mod grow;
mod handle;
mod launch;
mod list;
mod recover;
mod remove;
mod shared;
mod submit;
mod views;

use std::{
    collections::{HashMap, HashSet},
    io,
    os::fd::{OwnedFd, RawFd},
    sync::Arc,
    time::{Duration, Instant},
};

use jobcell::pool::{Identity, Pool, Variables, Watch};
use rustix::event::epoll;
use tokio::sync::oneshot;

use ahead::Ahead;
pub use change::{Action, Applied};
pub use condor::Intake;
pub use handle::Handle;
pub use list::resources;
pub use remove::Garbage;

use crate::{
    Home,
    api::{BatchId, Code, EventKind, Filter, JobId, Problem, Selector, State, Submission},
    place::{Key, Scope},
    scheduler::{Amount, Grant, Scheduler},
    store::{Batch, Entry, Result, Store},
};

/// How long to wait before trying again what the host refused.
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Who sent a request.
#[derive(Debug, Clone)]
pub struct Caller {
    pub uid: u32,
    /// `None` for the agent's own user, who may see and touch all jobs.
    pub identity: Option<Identity>,
}

impl Caller {
    /// The jobs that the caller may see.
    pub fn scope(&self) -> Scope {
        Scope { uid: self.identity.as_ref().map(|_| self.uid), ..Scope::ALL }
    }

    /// Refuses a member more weight than the share that the job is charged with.
    pub fn check_weight(&self, submission: &Submission) -> Result<(), Problem> {
        let most = (launch::demand(submission, Default::default()).millis / 10).max(100);
        if self.identity.is_some() && submission.spec.cpu_weight.is_some_and(|weight| u64::from(weight) > most) {
            return Err(Code::Forbidden.because(format_args!(
                "on a shared agent, this job's --cpu-weight is at most {most}: lower it, or request a CPU for each 100"
            )));
        }
        Ok(())
    }

    pub fn require_owner(&self) -> Result<(), Problem> {
        let refusal = || Code::Forbidden.because("only the agent's own user may do this: ask them");
        self.identity.is_none().then_some(()).ok_or_else(refusal)
    }
}

/// What does not change while the agent runs.
pub struct Host {
    pub home: Home,
    pub pool: Pool,
    pub capacity: Amount,
    /// Each running job takes a descriptor, and some must be left for requests.
    pub most_running: usize,
    /// Names this boot and this directory of keepers' records. Only while both stay the same does a missing record
    /// prove that a job never started.
    pub epoch: String,
    pub condor: crate::condor::Shared,
}

/// A job whose keeper is alive.
struct Running {
    watch: Watch,
    grant: Grant,
    /// It has its report, but the kernel has not released all of it.
    stuck: bool,
}

pub struct Queue {
    pub store: Store,
    host: Arc<Host>,
    scheduler: Scheduler,
    running: HashMap<Key, Running>,
    /// Watches the keepers, each under the number of its descriptor.
    epoll: OwnedFd,
    watched: HashMap<RawFd, Key>,
    ahead: Ahead,
    /// Whether what is in memory has been built.
    recovered: bool,
    /// Jobs that an earlier agent marked as started, and died before it had started them.
    unstarted: Vec<(Entry, Grant)>,
    /// Whether the last turn left jobs that could start.
    backlog: bool,
    draining: bool,
    /// Why no job can start, and when to try again.
    stall: Option<(String, Instant)>,
    /// Keepers' records that can go after the next sync.
    finished: Vec<Key>,
    sync_by: Option<Instant>,
    /// The submissions in which jobs have ended in this turn.
    touched: HashSet<i64>,
    waiters: Vec<(Scope, oneshot::Sender<()>)>,
    ledger: views::Ledger,
    /// The submission of the job that started last, and its environment.
    last_inherited: Option<(i64, Variables)>,
}

impl Queue {
    fn new(host: Arc<Host>, store: Store) -> io::Result<Self> {
        Ok(Self {
            store,
            scheduler: Scheduler::new(host.capacity),
            host,
            running: HashMap::new(),
            epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
            watched: HashMap::new(),
            ahead: Ahead::new(Instant::now()),
            recovered: false,
            unstarted: Vec::new(),
            backlog: false,
            draining: false,
            stall: None,
            finished: Vec::new(),
            sync_by: None,
            touched: HashSet::new(),
            waiters: Vec::new(),
            ledger: Default::default(),
            last_inherited: None,
        })
    }

    /// One turn. If not `working`, it only serves requests.
    fn turn(&mut self, working: bool, requests: impl FnOnce(&mut Self) -> Result<bool>) -> Result<()> {
        let now = Instant::now();
        self.store.begin()?;
        if working {
            if !self.recovered {
                self.recover()?;
            }
            self.reap()?;
        }
        let mut told = requests(self)?;
        let starts = if working { self.admit(now)? } else { Vec::new() };
        let covered = self.plan_ahead(&starts, now)?;
        self.store.commit()?;
        if !covered {
            self.sync()?;
        }
        self.start(starts, now)?;

        let done = self.take_waiters()?;
        told |= !done.is_empty();
        if self.store.is_dirty() || !self.finished.is_empty() {
            let due = *self.sync_by.get_or_insert(now + self.ahead.period());
            if told || now >= due {
                self.sync()?;
            }
        }
        done.into_iter().for_each(|waiter| waiter.send(()).unwrap_or(()));
        Ok(())
    }

    fn sync(&mut self) -> Result<()> {
        if self.store.is_dirty() {
            let began = Instant::now();
            self.store.sync()?;
            self.ahead.count_sync(began.elapsed());
        }
        self.sync_by = None;
        self.finished.drain(..).for_each(|key| self.host.pool.forget(&key.to_string()));
        Ok(())
    }

    /// When the next turn is due if nothing happens.
    fn deadline(&self) -> Option<Instant> {
        let at_once = (!self.recovered || self.backlog).then(Instant::now);
        let retry = self.stall.as_ref().map(|(_, retry)| *retry);
        [at_once, retry, self.sync_by, self.ahead.deadline()].into_iter().flatten().min()
    }

    /// Resolves once every job of the scope has ended. It fails if the queue had to begin anew.
    pub fn when_ended(&mut self, scope: Scope) -> oneshot::Receiver<()> {
        let (waiter, ended) = oneshot::channel();
        self.waiters.retain(|(_, waiter)| !waiter.is_closed());
        self.waiters.push((scope, waiter));
        self.touched.insert(scope.from.0);
        ended
    }

    fn take_waiters(&mut self) -> Result<Vec<oneshot::Sender<()>>> {
        let touched = std::mem::take(&mut self.touched);
        let mut done = Vec::new();
        for at in (0..self.waiters.len()).rev() {
            let scope = self.waiters[at].0;
            if touched.iter().any(|batch| (scope.from.0..=scope.to.0).contains(batch))
                && self.store.first(scope, Filter::Unfinished)?.is_none()
            {
                done.push(self.waiters.swap_remove(at).1);
            }
        }
        Ok(done)
    }

    /// Makes one change to jobs, in the store and in the scheduler.
    fn change(&mut self, entry: &Entry, kind: EventKind) -> Result<()> {
        if kind == EventKind::Ended {
            self.ledger.count(entry);
        }
        match self.store.cluster(entry.slice.batch)? {
            Some(base) => self.change_cluster(&base, entry, kind),
            None => self.change_plainly(entry, kind),
        }
    }

    /// The same without regard to their ads.
    fn change_plainly(&mut self, entry: &Entry, kind: EventKind) -> Result<()> {
        self.scheduler.withdraw(entry.waiting());
        match entry.state {
            State::Queued => self.enqueue(entry)?,
            State::Ended => drop(self.touched.insert(entry.slice.batch)),
            _ => {}
        }
        self.store.change(entry, kind)
    }

    fn batch(&self, number: i64) -> Result<Batch> {
        Ok(self.store.batch(number)?.ok_or_else(|| no_such_job(number))?)
    }

    /// The jobs that a caller means. Another user's are as good as absent.
    pub fn resolve(&self, caller: &Caller, selector: &Selector) -> Result<Scope> {
        let Selector::Id(id @ JobId { batch, indexes }) = selector else { return Ok(caller.scope()) };
        let number = match batch {
            BatchId::Number(number) => *number,
            BatchId::Name(name) => self.store.named(caller.uid, name)?.ok_or_else(|| no_such_job(id))?,
        };
        let (first, last) = indexes.map_or((0, u32::MAX), |indexes| (indexes.first, indexes.last));
        let scope = Scope { from: (number, first), to: (number, last), ..caller.scope() };
        self.store.first(scope, Filter::All)?.ok_or_else(|| no_such_job(id))?;
        Ok(scope)
    }

    /// The one job that a caller means.
    pub fn resolve_one(&self, caller: &Caller, id: &JobId) -> Result<Entry> {
        let scope = self.resolve(caller, &Selector::Id(id.clone()))?;
        match &self.store.entries(scope, Filter::All, false, 2)?[..] {
            [entry] if entry.slice.count() == 1 => Ok(entry.clone()),
            several => {
                let first = self.batch(scope.from.0)?.label.id(caller.uid, None);
                let index = several.first().map_or(0, |entry| entry.slice.first);
                Err(Code::Conflict
                    .because(format_args!("{id} is several jobs: name one, as in {first}:{index}"))
                    .into())
            }
        }
    }
}

fn no_such_job(id: impl std::fmt::Display) -> Problem {
    Code::NotFound.because(format_args!("there is no job {id}: `jobcell ps --all` lists yours"))
}
