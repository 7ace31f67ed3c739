//! The task driver: a gRPC server that Nomad's client starts, and that hands jobs to a [`Pool`].
//!
//! It keeps nothing that matters in memory, and ends with its client. The next one finds each task's journal in the
//! allocation's directory, and its keeper in the pool.

mod calls;
mod config;
mod exec;
mod files;
mod grpc;
mod journal;
mod proto;
mod resources;
mod share;
mod task;
mod translate;

use std::{
    collections::BTreeMap,
    env,
    fmt::Display,
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use jobcell::{
    Signal,
    pool::{Capacity, Pool},
};
use rustix::{
    event::{PollFd, PollFlags, poll},
    process::{Resource, Rlimit, getrlimit, setrlimit},
};
use tokio::{
    net::{UnixListener, UnixStream},
    sync::{Mutex, Notify, OnceCell, mpsc, watch},
};

use self::{config::Policy, task::Task};
use crate::array::STATE;

/// By which a plugin knows that Nomad has started it.
const COOKIE: &str = "NOMAD_PLUGIN_MAGIC_COOKIE";
/// Each running task has a thread, which mostly sleeps.
const MOST_THREADS: usize = 1 << 15;
/// The events that wait for Nomad to read them.
const MOST_EVENTS: usize = 4096;

struct Driver {
    policy: watch::Sender<Policy>,
    /// With the directory of the allocations. It lies there, so each client of a machine has its own.
    pool: OnceCell<(Arc<Pool>, PathBuf)>,
    tasks: watch::Sender<BTreeMap<String, Arc<Task>>>,
    events: mpsc::Sender<proto::Event>,
    outbox: Mutex<mpsc::Receiver<proto::Event>>,
    done: Notify,
}

/// Writes a line to the client's log.
fn warn(line: impl Display) {
    let _ = io::stderr().write_all(format!("[WARN] {line}\n").as_bytes());
}

/// Does work that may wait for the disk or a keeper, on another thread.
async fn blocking<S: Send + Sync + 'static, T: Send + 'static>(
    subject: &Arc<S>,
    work: impl FnOnce(&S) -> T + Send + 'static,
) -> T {
    let subject = Arc::clone(subject);
    // The next plugin carries on.
    tokio::task::spawn_blocking(move || work(&subject)).await.unwrap_or_else(|_| std::process::abort())
}

impl Driver {
    fn policy(&self) -> Policy {
        self.policy.borrow().clone()
    }

    fn task(&self, id: &str) -> grpc::Result<Arc<Task>> {
        Ok(self.tasks.borrow().get(id).cloned().ok_or("task not found for given id")?)
    }

    fn emit(&self, task: &Task, message: String, annotations: BTreeMap<String, String>) {
        let proto::TaskConfig { id, alloc_id, name, .. } = &task.config;
        let (task_id, alloc_id, task_name) = (id.clone(), alloc_id.clone(), name.clone());
        let time = Timestamp::now().into();
        let _ = self.events.try_send(proto::Event { task_id, alloc_id, task_name, time, message, annotations });
    }

    async fn pool(self: &Arc<Self>, allocation: &str) -> grpc::Result<Arc<Pool>> {
        let allocations = Path::new(allocation).parent().ok_or("the task has no directory")?.to_owned();
        let open = move |_: &Self| {
            let pool = Pool::open("/proc/self/exe".as_ref(), &allocations.join(STATE), Capacity::available()?)?;
            pool.notices().iter().for_each(warn);
            let most = getrlimit(Resource::Nofile).maximum;
            let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
            Ok::<_, jobcell::Error>((Arc::new(pool), allocations))
        };
        Ok(Arc::clone(&self.pool.get_or_try_init(|| blocking(self, open)).await?.0))
    }

    /// Starts a task or recovers it. Nomad may ask for either twice.
    async fn open(self: &Arc<Self>, config: proto::TaskConfig, run: Option<u32>) -> grpc::Result<Arc<Task>> {
        let (id, pool) = (config.id.clone(), self.pool(&config.alloc_dir).await?);
        let opened = Arc::new(blocking(self, move |driver| Task::open(pool, driver.policy(), config, run)).await?);
        if let Ok(known) = self.task(&id) {
            return Ok(known);
        }
        self.tasks.send_modify(|tasks| _ = tasks.insert(id, Arc::clone(&opened)));
        let (driver, task) = (Arc::clone(self), Arc::clone(&opened));
        tokio::spawn(async move {
            let result = match task.array() {
                Some(array) => share::run(&driver, &task, array).await,
                None => driver.run_one(&task).await,
            };
            task.ended.send_replace(Some((result, Timestamp::now())));
        });
        Ok(opened)
    }

    async fn run_one(&self, task: &Arc<Task>) -> proto::Waited {
        blocking(task, |task| task.carry_out(&[task.run])).await;
        let report = task.journal().progress.jobs.get(&task.run).and_then(|item| item.report.clone());
        let Some(report) = report else { return proto::Waited::default() };
        let json = serde_json::to_string(&report).unwrap_or_default();
        if task.journal().destroyed < Some(task.run) {
            self.emit(task, report.message.clone(), [("report".into(), json)].into());
        }
        translate::result(&report)
    }

    /// Ends and forgets the jobs of allocations that Nomad has removed, as when it was killed while it started one.
    fn sweep(&self) {
        let Some((pool, allocations)) = self.pool.get() else { return };
        for key in pool.keys().unwrap_or_default() {
            if key.split('.').next().is_some_and(|id| allocations.join(id).try_exists().is_ok_and(|it| !it)) {
                match pool.control(&key) {
                    Ok(control) => _ = control.cancel(Signal::KILL),
                    Err(_) => pool.forget(&key),
                }
            }
        }
    }

    async fn converse(self: Arc<Self>, stream: UnixStream) -> Result<(), h2::Error> {
        let mut connection = h2::server::handshake(stream).await?;
        while let Some((request, respond)) = connection.accept().await.transpose()? {
            let (driver, (head, body)) = (Arc::clone(&self), request.into_parts());
            tokio::spawn(async move {
                let Ok((mut requests, mut replies)) = grpc::accept(body, respond) else { return };
                let result = driver.answer(head.uri.path(), &mut requests, &mut replies).await;
                replies.finish(result);
            });
        }
        Ok(())
    }

    async fn serve(self: Arc<Self>, name: &str) -> io::Result<()> {
        // An abstract address leaves no file behind. Go writes its leading NUL as `@`.
        let listener = UnixListener::bind(format!("\0{name}"))?;
        writeln!(io::stdout(), "1|2|unix|@{name}|grpc").and_then(|()| io::stdout().flush())?;
        // Only the client reads our output, so that tells when it has been killed.
        let driver = Arc::clone(&self);
        std::thread::spawn(move || {
            let _ = rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&io::stdout(), PollFlags::empty())], None));
            driver.done.notify_one();
        });
        loop {
            tokio::select! {
                accepted = listener.accept() => {
                    let (stream, _) = accepted?;
                    if stream.peer_cred()?.uid() == rustix::process::geteuid().as_raw() {
                        tokio::spawn(Arc::clone(&self).converse(stream));
                    }
                }
                // The answer to the last call has yet to be written.
                () = self.done.notified() => {
                    tokio::time::sleep(Duration::from_millis(5)).await;
                    return Ok(());
                }
            }
        }
    }
}

/// Serves the Nomad client that has started this process, until that ends. When the program is given
/// [`STARTER_ARGUMENT`](jobcell::pool::STARTER_ARGUMENT), it must act as a pool's starter.
pub fn run() -> io::Result<()> {
    if env::var_os(COOKIE).is_none() {
        let fix =
            r#"copy it into a client's plugin_dir, and add plugin "nomad-driver-jobcell" {} to its configuration"#;
        return Err(io::Error::other(format!("this is a plugin that Nomad starts: {fix}")));
    }
    let (events, outbox) = mpsc::channel(MOST_EVENTS);
    let (policy, pool, tasks, done) = Default::default();
    let driver = Arc::new(Driver { policy, pool, tasks, events, outbox: Mutex::new(outbox), done });
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(MOST_THREADS).build()?;
    let name = format!("jobcell-driver-{}-{}", std::process::id(), Timestamp::now().as_nanosecond());
    let served = runtime.block_on(driver.serve(&name));
    // The threads wait for jobs, which go on without them.
    std::mem::forget(runtime);
    served
}
