//! Each user's share of the server, so that one's flood of requests waits behind itself and not before the others.

use std::sync::Arc;

use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

use crate::api::{Code, Problem};

/// What each user other than the agent's own may have at once.
const MOST_CONNECTIONS: usize = 1024;
const MOST_IN_A_TURN: usize = 8;
const MOST_THREADS: usize = 32;

#[derive(Clone)]
pub struct Share {
    connections: Arc<Semaphore>,
    calls: Arc<Semaphore>,
    threads: Arc<Semaphore>,
    removals: Arc<Semaphore>,
    /// A user's large requests are read one at a time, which bounds the memory that they take.
    pub large: Arc<Mutex<()>>,
}

impl Share {
    pub fn of_owner() -> Self {
        Self::new([Semaphore::MAX_PERMITS; 4])
    }

    /// `descriptors` are the agent's, of which a request can take several.
    pub fn of_member(descriptors: usize) -> Self {
        Self::new([(descriptors / 16).clamp(4, MOST_CONNECTIONS), MOST_IN_A_TURN, MOST_THREADS, 1])
    }

    fn new(counts: [usize; 4]) -> Self {
        let [connections, calls, threads, removals] = counts.map(|count| Arc::new(Semaphore::new(count)));
        Self { connections, calls, threads, removals, large: Arc::default() }
    }

    /// Room for another connection, if there is any.
    pub fn connection(&self) -> Option<OwnedSemaphorePermit> {
        self.connections.clone().try_acquire_owned().ok()
    }

    /// Waits for a place in the queue's next turn.
    pub async fn call(&self) -> Option<OwnedSemaphorePermit> {
        self.calls.clone().acquire_owned().await.ok()
    }

    /// Waits for the user's turn with the collector, which all users share.
    pub async fn removal(&self) -> Option<OwnedSemaphorePermit> {
        self.removals.clone().acquire_owned().await.ok()
    }

    /// Runs `work` on a thread that may block.
    pub async fn thread<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T, Problem> {
        let place = self.threads.clone().acquire_owned().await;
        let done = tokio::task::spawn_blocking(move || (work(), place).0).await;
        done.map_err(|error| Code::Unavailable.because(error))
    }
}
