//! What jobs from submit files need beside the queue: their event logs are written, their periodic expressions are
//! obeyed, and their directories are removed. All of it sleeps while there are none.

mod scribe;

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use jobcell_condor::{
    classad::Ad,
    launch::{Launch, Needs, Site},
    machine,
};
use tokio::{sync::Notify, task::spawn_blocking, time};

pub use self::scribe::flush;
use crate::{
    api::{Code, Problem, State},
    place::{Key, Place, Scope},
    queue::{Action, Applied, Handle, Host},
};

/// Each round of records costs a sync. So the next waits this long for each run that has just ended, up to [`GATHERED`].
const GATHER: Duration = Duration::from_millis(5);
const GATHERED: usize = 10;
/// How often periodic expressions are evaluated, and what has failed is tried again.
const PERIOD: Duration = Duration::from_secs(1);

/// What the queue's thread shares with the tasks of this module.
pub struct Shared {
    /// The `jobcell` program.
    pub program: PathBuf,
    machine: OnceLock<Ad>,
    for_logs: Notify,
    for_policies: Notify,
    scribes: scribe::Scribes,
}

impl Default for Shared {
    fn default() -> Self {
        let (machine, for_logs, for_policies, scribes) = Default::default();
        let program = std::env::current_exe().unwrap_or_default().with_file_name("jobcell");
        Self { program, machine, for_logs, for_policies, scribes }
    }
}

impl Shared {
    /// Says that a job's ad has changed.
    pub fn ring(&self) {
        self.for_logs.notify_one();
        self.for_policies.notify_one();
    }
}

impl Host {
    pub fn machine(&self) -> &Ad {
        self.condor.machine.get_or_init(|| {
            let disk = rustix::fs::statvfs(self.home.path()).map_or(0, |disk| disk.f_blocks * disk.f_frsize);
            machine::ad(self.capacity.millis as f64 / 1000.0, self.capacity.bytes, disk, self.capacity.gpus)
        })
    }

    /// Has a directory for each run, which is its user's.
    pub fn execute_directory(&self) -> PathBuf {
        self.home.path().join("execute")
    }

    /// Has a directory for each job that keeps something between its runs, named `CLUSTER.PROCESS`.
    pub fn spool_directory(&self) -> PathBuf {
        self.home.path().join("spool")
    }

    pub fn site<'a>(&'a self, directory: &'a Path, spool: &'a Path) -> Site<'a> {
        Site { program: &self.condor.program, directory, spool, home: self.home.path(), machine: self.machine() }
    }

    /// Refuses a job that could not run here.
    pub fn check_ad(&self, ad: &Ad) -> Result<Needs, Problem> {
        let (launch, needs) = Launch::new(ad, self.site(self.home.path(), self.home.path()))
            .map_err(|fault| Code::Invalid.because(fault))?;
        self.pool.check(&launch.spec).map(|()| needs).map_err(|error| Code::Conflict.because(error))
    }
}

/// Tells keepers what the queue has decided. One that is not reached has ended, or is told by the next agent.
pub fn tell(queue: &Handle, jobs: Vec<(Key, Action)>) {
    for (key, action) in jobs {
        let host = queue.host.clone();
        spawn_blocking(move || host.pool.control(&key.to_string()).and_then(|control| action.send(&control)));
    }
}

/// Runs for as long as the agent does.
pub async fn run(queue: Handle) {
    tokio::join!(keep_records(&queue), keep_watch(&queue));
}

async fn keep_records(queue: &Handle) {
    loop {
        let parent = queue.host.execute_directory();
        let runs = fs::read_dir(&parent).into_iter().flatten().flatten();
        let runs: Vec<Key> = runs.filter_map(|run| run.file_name().to_str()?.parse().ok()).collect();
        let found = queue.call_unsynced(move |queue| {
            let mut over = Vec::new();
            for key in runs {
                over.extend((!queue.is_under_way(key)?).then_some(key));
            }
            Ok((queue.store.addressees()?, over))
        });
        let Ok((users, over)) = found.await else {
            time::sleep(PERIOD).await;
            continue;
        };
        // One user's slow disk holds up nobody else.
        users.into_iter().for_each(|uid| scribe::wake(queue, uid));
        if !over.is_empty() {
            let pause = time::sleep(GATHER * over.len().min(GATHERED) as u32);
            let _ = time::timeout(
                PERIOD,
                spawn_blocking(move || {
                    over.iter().for_each(|key| drop(jobcell_stage::tree::remove(&parent.join(key.to_string()))))
                }),
            )
            .await;
            pause.await;
        }
        queue.host.condor.for_logs.notified().await;
    }
}

async fn keep_watch(queue: &Handle) {
    let mut pause = PERIOD;
    loop {
        time::sleep(pause).await;
        let began = Instant::now();
        let any = review(queue).await;
        let _tried_again_later = clear_spool(queue).await;
        // With many jobs, it takes no more than a tenth of the time.
        pause = PERIOD.max(began.elapsed().min(PERIOD * 6) * 10);
        if any == Ok(false) {
            queue.host.condor.for_policies.notified().await;
        }
    }
}

/// Removes what was kept for jobs that have left the queue.
async fn clear_spool(queue: &Handle) -> Result<(), Problem> {
    let parent = queue.host.spool_directory();
    let place = |name: &str| name.split_once('.').and_then(|(batch, proc)| batch.parse().ok().zip(proc.parse().ok()));
    let kept = fs::read_dir(&parent).into_iter().flatten().flatten();
    let kept: Vec<Place> = kept.filter_map(|it| place(it.file_name().to_str()?)).collect();
    for some in kept.chunks(1000).map(<[Place]>::to_vec) {
        let over = queue.call(move |queue| {
            let mut over = Vec::new();
            for (batch, proc) in some {
                let has_left = queue.store.entry((batch, proc))?.is_none_or(|entry| entry.state == State::Ended);
                over.extend(has_left.then(|| format!("{batch}.{proc}")));
            }
            Ok(over)
        });
        let (over, parent) = (over.await?, parent.clone());
        let removed =
            spawn_blocking(move || over.iter().for_each(|name| drop(jobcell_stage::tree::remove(&parent.join(name)))));
        let _ = time::timeout(PERIOD, removed).await;
    }
    Ok(())
}

/// Gives whether there was any job to look at.
async fn review(queue: &Handle) -> Result<bool, Problem> {
    let keys = queue.call_unsynced(|queue| queue.running_with_ads()).await?;
    let mut stats = HashMap::new();
    for key in keys {
        let host = queue.host.clone();
        let asked = spawn_blocking(move || host.pool.control(&key.to_string())?.stats());
        if let Ok(Ok(Ok(found))) = time::timeout(PERIOD, asked).await {
            stats.insert(key, found);
        }
    }
    let (stats, mut applied) = (Arc::new(stats), Applied::to(Scope::ALL));
    while applied.rest.is_some() {
        let stats = stats.clone();
        applied = queue.call(move |queue| queue.review(&stats, applied)).await?;
        tell(queue, std::mem::take(&mut applied.tell));
    }
    Ok(applied.suited)
}
