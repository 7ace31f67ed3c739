//! The queue's thread, and the way to it.

use std::{
    io,
    os::fd::OwnedFd,
    sync::{Arc, mpsc},
    time::Instant,
};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};
use tokio::sync::{oneshot, watch};

use super::{Host, Queue, RETRY_AFTER};
use crate::{
    api::{Code, Problem},
    store::{Error, Result, Store},
};

/// Sends a request's answer, or the error that undid its turn.
type Answer = Box<dyn FnOnce(Option<&Problem>)>;
/// Does a request's work. The error is one that has spoilt the transaction.
type Request = Box<dyn FnOnce(&mut Queue) -> (Answer, Option<Error>) + Send>;

#[derive(Clone)]
pub struct Handle {
    pub host: Arc<Host>,
    /// Each with whether its answer waits for the disk.
    requests: mpsc::Sender<(Request, bool)>,
    bell: Arc<OwnedFd>,
    /// Changes after each turn that has stored something.
    changes: watch::Receiver<()>,
}

/// The other end of a [`Handle`].
struct Inbox {
    requests: mpsc::Receiver<(Request, bool)>,
    bell: Arc<OwnedFd>,
    changes: watch::Sender<()>,
}

impl Handle {
    /// Starts the queue's thread. The receiver tells why it ended, which it does only when it cannot go on.
    pub fn spawn(host: Host, store: Store) -> io::Result<(Self, oneshot::Receiver<Error>)> {
        let host = Arc::new(host);
        let bell = Arc::new(rustix::event::eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
        let (requests, changes, failure) = (mpsc::channel(), watch::channel(()), oneshot::channel());
        let inbox = Inbox { requests: requests.1, bell: bell.clone(), changes: changes.0 };
        let queue = Queue::new(host.clone(), store)?;
        std::thread::Builder::new().name("queue".into()).spawn(move || {
            let Err(error) = inbox.serve(queue);
            let _ = failure.0.send(error);
        })?;
        Ok((Self { host, requests: requests.0, bell, changes: changes.1 }, failure.1))
    }

    /// Runs `work` in a turn, and answers once all that it has seen or done is on the disk.
    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Queue) -> Result<T> + Send + 'static,
    ) -> Result<T, Problem> {
        self.call_holding((), work).await
    }

    /// The same, and keeps `held` to the end of that turn, even if nobody waits for the answer any more.
    pub async fn call_holding<T: Send + 'static>(
        &self,
        held: impl Send + 'static,
        work: impl FnOnce(&mut Queue) -> Result<T> + Send + 'static,
    ) -> Result<T, Problem> {
        self.request(work, true, held).await
    }

    /// The same without a sync, for the agent's own chores, whose outcome nobody is told.
    pub async fn call_unsynced<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Queue) -> Result<T> + Send + 'static,
    ) -> Result<T, Problem> {
        self.request(work, false, ()).await
    }

    async fn request<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Queue) -> Result<T> + Send + 'static,
        syncs: bool,
        held: impl Send + 'static,
    ) -> Result<T, Problem> {
        let (reply, replied) = oneshot::channel();
        let _ = self.requests.send((
            Box::new(move |queue| {
                let (result, spoilt) = match work(queue) {
                    Ok(value) => (Ok(value), None),
                    Err(Error::Refused(problem)) => (Err(problem), None),
                    Err(error) => (Err(error.problem()), Some(error)),
                };
                let answer =
                    move |undone: Option<&Problem>| drop((reply.send(undone.cloned().map_or(result, Err)), held));
                (Box::new(answer), spoilt)
            }),
            syncs,
        ));
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
        replied.await.unwrap_or_else(|_| Err(Code::Unavailable.because("the agent is ending: try again")))
    }

    /// Resolves after the next turn that stores something, counted from this call.
    pub fn next_change(&self) -> impl Future<Output = ()> + use<> {
        let mut changes = self.changes.clone();
        changes.mark_unchanged();
        async move { changes.changed().await.unwrap_or(()) }
    }
}

impl Inbox {
    fn serve(&self, mut queue: Queue) -> Result<std::convert::Infallible> {
        let mut resting_until = None;
        let mut last_complaint = String::new();
        loop {
            self.sleep(&queue, resting_until);
            resting_until = resting_until.filter(|until| Instant::now() < *until);
            let before = queue.store.changes();
            let mut answers = Vec::new();
            let outcome = queue.turn(resting_until.is_none(), |queue| {
                let mut told = false;
                for (request, syncs) in self.requests.try_iter() {
                    told |= syncs;
                    let (answer, spoilt) = request(queue);
                    answers.push(answer);
                    spoilt.map_or(Ok(()), Err)?;
                }
                Ok(told)
            });
            let problem = outcome.as_ref().err().map(Error::problem);
            answers.into_iter().for_each(|answer| answer(problem.as_ref()));
            if queue.store.changes() != before {
                self.changes.send_replace(());
            }
            if let Err(error) = outcome {
                if !queue.store.can_mend(&error) && error.to_string() != last_complaint {
                    last_complaint = error.to_string();
                    crate::log(format_args!("{error}; jobs run on, and their results are stored once it works again"));
                }
                resting_until = Some(Instant::now() + RETRY_AFTER);
                queue = queue.begin_anew(&error)?;
                self.ring();
            }
        }
    }

    /// Requests that a failed turn did not reach are served in the next.
    fn ring(&self) {
        let _ = rustix::io::write(&self.bell, &1u64.to_ne_bytes());
    }

    fn sleep(&self, queue: &Queue, resting_until: Option<Instant>) {
        let timeout = resting_until.or(queue.deadline()).map(|due| due.saturating_duration_since(Instant::now()));
        let mut fds = [PollFd::new(&self.bell, PollFlags::IN), PollFd::new(&queue.epoll, PollFlags::IN)];
        let watched = if resting_until.is_some() { 1 } else { 2 };
        let _ =
            rustix::event::poll(&mut fds[..watched], timeout.and_then(|left| Timespec::try_from(left).ok()).as_ref());
        if !fds[0].revents().is_empty() {
            let _ = rustix::io::read(&self.bell, &mut [0; 8]);
        }
    }
}

impl Queue {
    /// Forgets what is in memory, which may be ahead of the store.
    fn begin_anew(self, cause: &Error) -> Result<Self> {
        let Self { mut store, host, .. } = self;
        store.roll_back();
        if store.can_mend(cause) {
            store = store.mend(&host.home.state(), cause)?;
        }
        let stall = Some((cause.to_string(), Instant::now()));
        Ok(Self { stall, ..Self::new(host, store)? })
    }
}
