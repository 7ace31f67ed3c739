//! The agent's process, from its lock to its last line.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::{
        fs::{MetadataExt, PermissionsExt},
        net::UnixListener,
    },
    path::Path,
    time::{Duration, Instant},
};

use jobcell::{
    Cpus, Size, Span, Text,
    pool::{Capacity, Pool},
};
use jobcell_sys::signals::{Inbox, Set, is_ignored};
use rustix::{
    event::{PollFd, PollFlags},
    fs::{FlockOperation, Mode},
    process::{Flock, FlockType, Resource, Rlimit, Signal},
};
use serde::{Deserialize, Serialize};

use crate::{
    Home,
    api::{Code, Problem},
    collect::Collector,
    home::{SOCKET, file_id, short_socket, trouble},
    log,
    queue::{Handle, Host},
    scheduler::Amount,
    store::Store,
};

/// Holds the options of the last agent that was started by hand.
const OPTIONS: &str = "options.json";
/// An agent holds this file's lock, and a byte is in it if a client started that agent.
pub(crate) const LOCK: &str = "agent.lock";
/// How long an agent that was killed, or asked to make way, may take to go.
const MAKE_WAY: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(10)];

/// How to run an agent.
#[derive(Debug, Clone, Default, clap::Args, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    /// The CPUs for all jobs together [default: all that the agent may use]
    #[arg(long, value_name = "N")]
    pub cpus: Option<Cpus>,
    /// The memory for all jobs together [default: all that the agent may use]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<Size>,
    /// Remove a job's report and logs this long after its end [default: never]
    #[arg(long, value_name = "TIME")]
    pub retention: Option<Span>,
    /// Serve this group's members too, each as themselves; for root
    #[arg(long, value_name = "GROUP")]
    pub group: Option<String>,
    /// Started by a client: leave its session, and take the options of the last agent that was started by hand
    #[arg(long, hide = true)]
    #[serde(skip)]
    pub on_demand: bool,
}

fn failed(error: impl std::fmt::Display) -> Problem {
    Code::Unavailable.because(error)
}

/// Becomes the home's one agent. One that is started by hand takes over from one that a client started.
fn lock(home: &Home, on_demand: bool) -> Result<Option<File>, Problem> {
    let (file, began, mut asked) = (home.open(LOCK)?, Instant::now(), None);
    while rustix::fs::fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive).is_err() {
        if on_demand {
            return Ok(None);
        }
        let holder = rustix::process::fcntl_getlk(&file, &Flock::from(FlockType::WriteLock)).map_err(failed)?;
        let pid = holder.and_then(|holder| holder.pid);
        if let Some(pid) = pid.filter(|pid| asked != Some(*pid) && file.metadata().is_ok_and(|lock| lock.len() > 0)) {
            let _ = rustix::process::kill_process(pid, Signal::TERM);
            asked = Some(pid);
        }
        if began.elapsed() > MAKE_WAY[usize::from(asked.is_some())] {
            let pid = pid.map(|pid| format!(", as process {pid}")).unwrap_or_default();
            let home = home.path().display();
            return Err(Code::Conflict
                .because(format_args!("an agent is already running in {home}{pid}: stop it, or set JOBCELL_HOME")));
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    // The length alone takes no room on a full disk.
    file.set_len(on_demand.into()).map_err(failed)?;
    Ok(Some(file))
}

fn recall(home: &Home) -> Result<Options, Problem> {
    let mut json = Vec::new();
    home.open(OPTIONS)?.read_to_end(&mut json).map_err(failed)?;
    let options = if json.is_empty() { Ok(Options::default()) } else { serde_json::from_slice(&json) };
    Ok(options
        .inspect_err(|error| log(format_args!("{OPTIONS} is damaged, so the defaults serve: {error}")))
        .unwrap_or_default())
}

fn remember(home: &Home, options: &Options) -> io::Result<()> {
    let (path, json) = (home.state().join(OPTIONS), serde_json::to_vec(options)?);
    if fs::read(&path).is_ok_and(|old| old == json) {
        return Ok(());
    }
    fs::write(path.with_extension("new"), json)?;
    fs::rename(path.with_extension("new"), path)
}

fn find_group(home: &Home, name: &str) -> Result<u32, Problem> {
    if !rustix::process::geteuid().is_root() {
        return Err(Code::Forbidden.because("only root can run jobs as other users: leave out --group"));
    }
    let found = uzers::get_group_by_name(name).map(|group| group.gid()).or(name.parse().ok());
    let gid =
        found.ok_or_else(|| Code::Invalid.because(format_args!("there is no group '{name}': see `getent group`")))?;
    let dir = fs::metadata(home.path()).map_err(trouble("read", home.path()))?;
    if dir.uid() != 0 || (dir.mode() & 0o022 != 0 && dir.mode() & 0o1000 == 0) {
        let home = home.path().display();
        return Err(Code::Forbidden.because(format_args!("others can change {home}: give it to root, with mode 755")));
    }
    let open = fs::Permissions::from_mode(dir.mode() | 0o011);
    fs::set_permissions(home.path(), open).map_err(trouble("open up", home.path()))?;
    Ok(gid)
}

/// Makes the socket where nobody can reach it, and moves it into place with its final owner and mode.
fn listen(home: &Home, group: Option<u32>) -> io::Result<UnixListener> {
    let new = home.state().join(SOCKET);
    let _ = fs::remove_file(&new);
    let listener = short_socket(&home.state(), |path| UnixListener::bind(path))?;
    std::os::unix::fs::chown(&new, None, group)?;
    fs::set_permissions(&new, fs::Permissions::from_mode(if group.is_some() { 0o660 } else { 0o600 }))?;
    fs::rename(new, home.socket())?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// See [`Host::epoch`].
fn epoch(keepers: &Path) -> Result<String, Problem> {
    let boot = Path::new("/proc/sys/kernel/random/boot_id");
    let boot = fs::read_to_string(boot).map_err(trouble("read", boot))?;
    Ok(format!("{} {}", boot.trim(), file_id(&keepers.metadata().map_err(trouble("read", keepers))?)))
}

/// Waits for a signal, and says who sent it.
fn farewell(signals: &Inbox) -> String {
    let arrival = loop {
        match signals.take() {
            Some(arrival) => break arrival,
            None => _ = rustix::event::poll(&mut [PollFd::new(signals, PollFlags::IN)], None),
        }
    };
    let sender = match arrival.sender {
        _ if arrival.from_kernel => "the terminal".into(),
        (0, uid) => format!("a process of user {uid} outside this PID namespace"),
        (pid, uid) => match fs::read(format!("/proc/{pid}/comm")) {
            Ok(name) => format!("process {pid} ({}) of user {uid}", Text::show(name.trim_ascii_end())),
            Err(_) => format!("process {pid} of user {uid}"),
        },
    };
    let signal = jobcell::Signal::new(arrival.signal).unwrap_or(jobcell::Signal::TERM);
    format!("{signal} from {sender}: exiting; jobs run on")
}

/// Runs the agent of `home` until a signal ends it. `starter` is the path of the `jobcell` program.
///
/// Call it before the process has threads.
pub fn run(home: Home, mut options: Options, starter: &Path) -> Result<(), Problem> {
    home.prepare()?;
    rustix::process::umask(Mode::from_raw_mode(0o077));
    let on_demand = options.on_demand;
    let Some(held) = lock(&home, on_demand)? else { return Ok(()) };
    // A signal that is ignored, as under nohup, stays so.
    let endings = [Signal::INT, Signal::HUP].map(Signal::as_raw).into_iter().filter(|signal| !is_ignored(*signal));
    let endings: Set = endings.chain([Signal::TERM.as_raw()]).collect();
    endings.block();
    let signals = Inbox::new(endings).map_err(failed)?;
    if on_demand {
        let _ = rustix::process::setsid();
        options = recall(&home)?;
    }
    let group = options.group.as_deref().map(|name| find_group(&home, name)).transpose()?;
    if options.memory.is_some_and(|memory| memory < Size::mib(1)) {
        return Err(Code::Invalid.because("--memory is too small to hold a job: give at least 1M"));
    }
    let store = Store::open(&home.state()).map_err(|error| error.problem())?;
    let available = Capacity::available().map_err(failed)?;
    let (cpus, memory) = (options.cpus.unwrap_or(available.cpus), options.memory.unwrap_or(available.memory));
    let keepers = home.state().join("keepers");
    let pool = Pool::open(starter, &keepers, Capacity { cpus, memory }).map_err(failed)?;
    pool.notices().iter().for_each(log);
    let files = rustix::process::getrlimit(Resource::Nofile);
    let _ = rustix::process::setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    let files = rustix::process::getrlimit(Resource::Nofile).current.map_or(usize::MAX, |files| files as usize);
    let most_running = files - (files * 3 / 4).min(512);
    if !on_demand && let Err(error) = remember(&home, &options) {
        log(format_args!("cannot keep the options for an agent that a client starts: {error}"));
    }

    let socket = home.socket();
    let listener = listen(&home, group).map_err(trouble("listen on", &socket))?;
    let epoch = epoch(&keepers)?;
    let capacity = Amount {
        millis: cpus.millis().into(),
        bytes: memory.bytes(),
        gpus: jobcell::Gpus::find().map_or(0, |gpus| gpus.total().into()),
    };
    let host = Host { home, pool, capacity, most_running, epoch, condor: Default::default() };
    let (queue, failure) = Handle::spawn(host, store).map_err(failed)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
    let last_words = runtime.block_on(async {
        let signal = tokio::task::spawn_blocking(move || farewell(&signals));
        let collector = Collector::new(queue.clone());
        let listener = tokio::net::UnixListener::from_std(listener).map_err(failed)?;
        tokio::spawn(crate::server::serve(listener, queue.clone(), collector.clone(), group));
        let load = match queue.call(|queue| Ok(queue.status())).await {
            Ok(status) => format!("{} running, {} queued", status.running, status.queued),
            Err(problem) => problem.message,
        };
        log(format_args!("serving {} on {}; {load}", crate::queue::resources(capacity), socket.display()));
        let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
        tokio::spawn(keep_a_spare_thread());
        tokio::spawn(crate::condor::run(queue.clone()));
        tokio::spawn(collector.run(options.retention.map(|retention| retention.0)));
        let last_words = tokio::select! {
            words = signal => words.unwrap_or_default(),
            error = failure => return Err(error.map_or_else(failed, |error| error.problem())),
            () = removed(&socket) => "its socket was removed: exiting; jobs run on".into(),
        };
        let _ = tokio::time::timeout(Duration::from_secs(2), queue.call(|queue| queue.wind_down())).await;
        Ok(last_words)
    });
    runtime.shutdown_background();
    // The lock is held for as long as the queue's thread can run.
    std::mem::forget(held);
    last_words.map(log)
}

/// When Tokio is refused a thread, it leaves the work to those that it has, and the one in [`farewell`] is never free.
async fn keep_a_spare_thread() {
    loop {
        tokio::task::spawn_blocking(|| {});
        // An idle thread ends after 10 s, so this keeps one and no more.
        tokio::time::sleep(Duration::from_secs(7)).await;
    }
}

/// Resolves once no client can reach this agent any more.
async fn removed(socket: &Path) {
    let inode = || fs::symlink_metadata(socket).map(|socket| socket.ino()).map_err(|error| error.kind());
    let ours = inode();
    while inode().map_or_else(|error| error != io::ErrorKind::NotFound, |now| ours == Ok(now)) {
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
}
