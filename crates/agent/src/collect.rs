//! Frees the disk: of the files of removed jobs, of events that nobody needs, and of results past their retention.

use std::{process::Command, sync::Arc, time::Duration};

use jiff::Timestamp;
use jobcell_stage::tree;
use tokio::sync::Mutex;

use crate::{
    Home,
    api::{Code, Problem},
    place::Scope,
    queue::{Garbage, Handle},
    store::{Space, Store},
};

/// How long events are kept on a disk that is at most half full, and on a full one.
const EVENTS_FOR: [Duration; 2] = [Duration::from_hours(7 * 24), Duration::from_mins(10)];
/// The log of an agent that a client started begins anew at this size.
const LONGEST_LOG: u64 = 8 << 20;
pub const LOG: &str = "agent.log";

#[derive(Clone)]
pub struct Collector {
    queue: Handle,
    /// One sweep at a time.
    sweeping: Arc<Mutex<()>>,
}

fn ago(age: Duration) -> Timestamp {
    Timestamp::now().saturating_sub(age).unwrap_or(Timestamp::MIN)
}

fn keep_events_for(Space { total, free }: Space) -> Duration {
    EVENTS_FOR[0].mul_f64((2.0 * free as f64 / total.max(1) as f64).min(1.0)).max(EVENTS_FOR[1])
}

fn delete(home: &Home, Garbage { batch, slices, whole, .. }: &Garbage) -> std::io::Result<()> {
    let is_garbage = |name: &[u8]| {
        let index = str::from_utf8(name).ok().and_then(|name| name.split('.').next()?.parse::<u32>().ok());
        let slice = index.and_then(|index| slices.get(slices.partition_point(|slice| slice.last < index)));
        slice.zip(index).is_some_and(|(slice, index)| slice.first <= index)
    };
    if *whole { tree::remove(&home.batch(*batch)) } else { tree::remove_some(&home.batch(*batch), is_garbage) }
}

impl Collector {
    pub fn new(queue: Handle) -> Self {
        Self { queue, sweeping: Arc::default() }
    }

    /// Removes from the store the ended jobs, or the submissions that ended at least `age` ago, and counts the jobs.
    pub async fn remove(&self, mut scope: Scope, age: Option<Duration>) -> Result<u64, Problem> {
        let time = age.map(ago);
        if let Some(time) = time {
            let last = self.queue.call(move |queue| queue.store.last_batch_by(time)).await?;
            scope.to = scope.to.min((last, u32::MAX));
        }
        let (mut total, mut rest) = (0, Some(scope));
        while let Some(scope) = rest {
            let removed;
            (removed, rest) = self.queue.call(move |queue| queue.remove(scope, time)).await?;
            total += removed;
        }
        Ok(total)
    }

    /// Has a steward finish for those that were killed and trim the caches, or empty them. Tells what is left.
    pub async fn call_steward(&self, empty: bool) -> Result<Vec<String>, Problem> {
        let mut steward = Command::new(jobcell::steward::program().map_err(|error| Code::Unavailable.because(error))?);
        steward.arg(if empty { "--gc-all" } else { "--gc" }).env("JOBCELL_HOME", self.queue.host.home.path());
        let ended = tokio::task::spawn_blocking(move || steward.output()).await.map_err(std::io::Error::other);
        let said = ended.flatten().map_err(|error| Code::Unavailable.because(error))?.stderr;
        Ok(String::from_utf8_lossy(&said).lines().map(|line| line.trim_start_matches("jobcell: ").into()).collect())
    }

    /// Deletes the files of removed jobs, and tells what is left of those of `uid`, or of anyone's.
    pub async fn sweep(&self, uid: Option<u32>) -> Result<Vec<String>, Problem> {
        let _sweeping = self.sweeping.lock().await;
        let (mut left, mut after) = (Vec::new(), 0);
        loop {
            let garbage = self.queue.call(move |queue| queue.garbage(after)).await?;
            let Some(last) = garbage.last() else { return Ok(left) };
            after = last.batch;
            let home = self.queue.host.home.clone();
            let delete_all = move || garbage.into_iter().map(|one| (delete(&home, &one), one)).collect::<Vec<_>>();
            let results =
                tokio::task::spawn_blocking(delete_all).await.map_err(|error| Code::Unavailable.because(error))?;
            let mut gone = Vec::new();
            for (result, garbage) in results {
                match result {
                    Ok(()) => gone.extend(garbage.slices),
                    Err(error) if uid.is_none_or(|uid| uid == garbage.uid) => {
                        left.push(format!("{}: {error}", self.queue.host.home.batch(garbage.batch).display()));
                    }
                    Err(_) => {}
                }
            }
            self.queue
                .call(move |queue| gone.into_iter().try_for_each(|slice| queue.store.forget_trash(slice)))
                .await?;
        }
    }

    /// Frees what is only the agent's, and gives what is left as [`Collector::sweep`] does.
    pub async fn tidy(&self, uid: Option<u32>) -> Result<Vec<String>, Problem> {
        let left = self.sweep(uid).await?;
        let (owner, mut rest) = (rustix::process::geteuid().as_raw(), Some(0));
        while let Some(after) = rest {
            let prune = move |store: &Store| store.prune_events(ago(keep_events_for(store.space()?)), owner, after);
            rest = self.queue.call(move |queue| prune(&queue.store)).await?;
        }
        let log = self.queue.host.home.state().join(LOG);
        if log.metadata().is_ok_and(|log| log.len() > LONGEST_LOG) {
            let _ = std::fs::File::create(log);
        }
        Ok(left)
    }

    /// Collects now, and then once a minute, or more often if the retention is shorter.
    pub async fn run(self, retention: Option<Duration>) {
        let period = retention.unwrap_or(Duration::MAX).clamp(Duration::from_secs(1), Duration::from_mins(1));
        loop {
            // The queue logs what is wrong with the store, and the next round tries again.
            if retention.is_some() {
                let _ = self.remove(Scope::ALL, retention).await;
            }
            let _ = self.tidy(None).await;
            tokio::time::sleep(period).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_go_sooner_as_the_disk_fills() {
        let days = [100, 50, 25, 0].map(|free| keep_events_for(Space { total: 100, free }).as_secs_f64() / 86_400.0);
        assert_eq!(days, [7.0, 7.0, 3.5, 10.0 / 1440.0]);
    }
}
