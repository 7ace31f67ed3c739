//! Reaching the agent, and starting it.

use std::{
    fs,
    io::{self, Read, Seek, SeekFrom},
    os::unix::{fs::MetadataExt, net::UnixStream, process::CommandExt},
    path::Path,
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use super::Client;
use crate::{
    api::{Code, Problem},
    collect::LOG,
    daemon::LOCK,
    home::{short_socket, trouble},
};

/// How long whoever started an agent by hand is given to start it again, before a client that has lost it does.
const GRACE: Duration = Duration::from_secs(3);
/// How long an agent may take to begin listening.
const LONGEST_START: Duration = Duration::from_secs(60);

/// Why logging out would end an agent that is started from this process, and the fix.
fn logout_warning() -> Option<&'static str> {
    if !fs::read_to_string("/proc/self/cgroup").ok()?.contains("/user.slice/") {
        return None;
    }
    let user = uzers::get_current_username()?;
    let lingers = Path::new("/var/lib/systemd/linger").join(user).exists();
    if !rustix::process::geteuid().is_root() && !lingers {
        return Some(
            "started your agent; logging out will end it and its jobs, unless you run `loginctl enable-linger`",
        );
    }
    let property = ["org.freedesktop.login1", "/org/freedesktop/login1", "org.freedesktop.login1.Manager"];
    let kills = Command::new("busctl").arg("get-property").args(property).arg("KillUserProcesses").output().ok()?;
    (!rustix::process::geteuid().is_root() && kills.stdout == b"b true\n").then_some(
        "started your agent; logging out will end it, so that queued jobs wait for your next command: \
         `systemd-run --user jobcell agent` keeps it",
    )
}

fn is_socket(entry: fs::DirEntry) -> bool {
    entry.path().extension().is_some_and(|extension| extension == "sock")
}

impl Client {
    /// `None` if no agent listens.
    fn try_connect(&mut self) -> Result<Option<UnixStream>, Problem> {
        let socket = self.home.socket();
        let stream = match short_socket(self.home.path(), |path| UnixStream::connect(path)) {
            Ok(stream) => stream,
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => {
                return Ok(None);
            }
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                let fix = "set JOBCELL_HOME to a directory of your own";
                return Err(Code::Forbidden.because(format_args!("you may not use {}: {fix}", socket.display())));
            }
            Err(error) => return Err(trouble("connect to", &socket)(error)),
        };
        // A submission holds the caller's environment, which only they and root may see.
        let (peer, _) = jobcell_sys::peer_ids(&stream).map_err(|error| trouble("ask", &socket)(error.into()))?;
        if peer != 0 && peer != rustix::process::geteuid().as_raw() {
            let socket = socket.display();
            return Err(Code::Forbidden
                .because(format_args!("{socket} is user {peer}'s agent: act as them, or set JOBCELL_HOME")));
        }
        stream.set_nonblocking(true).map_err(trouble("use", &socket))?;
        self.met = true;
        Ok(Some(stream))
    }

    /// Tries to connect for as long as `goes_on` says.
    fn await_agent(
        &mut self,
        mut goes_on: impl FnMut(&mut Self, Duration) -> bool,
    ) -> Result<Option<UnixStream>, Problem> {
        let began = Instant::now();
        loop {
            let stream = self.try_connect()?;
            if stream.is_some() || !goes_on(self, began.elapsed()) {
                return Ok(stream);
            }
            std::thread::sleep((began.elapsed() / 8).clamp(Duration::from_millis(1), Duration::from_millis(100)));
        }
    }

    pub(super) fn connect(&mut self) -> Result<UnixStream, Problem> {
        if let Some(stream) = self.try_connect()? {
            return Ok(stream);
        }
        let state = self.home.state();
        let foreign = state.metadata().is_ok_and(|state| state.uid() != rustix::process::geteuid().as_raw());
        let by_hand = state.join(LOCK).metadata().is_ok_and(|lock| lock.len() == 0);
        let grace = match (foreign, self.met) {
            (true, true) => {
                (self.notify)("the agent has gone; waiting for it to come back");
                Duration::MAX
            }
            (true, false) => GRACE,
            (false, true) if by_hand => GRACE,
            (false, _) => Duration::ZERO,
        };
        if let Some(stream) = self.await_agent(|_, waited| waited < grace)? {
            return Ok(stream);
        }
        // An agent that is started inside a job ends with it, and so do all the jobs that it has started by then.
        let has_jobs = fs::read_dir(state.join("keepers")).is_ok_and(|mut all| all.any(|it| it.is_ok_and(is_socket)));
        if jobcell::pool::is_inside_a_job() && (has_jobs || std::env::var_os("JOBCELL_HOME").is_none()) {
            let patience = if has_jobs { LONGEST_START } else { Duration::ZERO };
            let why = "no agent runs, and one started inside a job would end with it: run `jobcell status` outside";
            return self.await_agent(|_, waited| waited < patience)?.ok_or_else(|| Code::Unavailable.because(why));
        }
        self.home.prepare()?;
        // Of many clients, one starts the agent, and the others wait here.
        let turn = fs::File::open(&state).and_then(|dir| dir.lock().map(|()| dir)).map_err(trouble("lock", &state))?;
        let stream = self.start();
        drop(turn);
        stream
    }

    fn start(&mut self) -> Result<UnixStream, Problem> {
        let (began, first) = (Instant::now(), !self.met);
        let mut log = self.home.open(LOG)?;
        let log_path = self.home.state().join(LOG);
        while began.elapsed() < LONGEST_START {
            if let Some(stream) = self.try_connect()? {
                return Ok(stream);
            }
            let logged = log.seek(SeekFrom::End(0)).map_err(trouble("read", &log_path))?;
            // The agent must not keep a pipe or a lock that the caller was given.
            close_fds::set_fds_cloexec_threadsafe(3, &[]);
            let mut agent = Command::new(&self.program);
            agent.arg0("jobcell").args(["agent", "--on-demand"]).current_dir("/");
            agent.env("JOBCELL_HOME", self.home.path()).env_remove("NOTIFY_SOCKET");
            agent.stdin(Stdio::null()).stdout(Stdio::null()).stderr(self.home.open(LOG)?);
            let _reaped = self.child.as_mut().map(|child| child.try_wait());
            self.child = Some(agent.spawn().map_err(trouble("start", &self.program))?);
            let mut status = None;
            let stream = self.await_agent(|client, _| {
                status = client.child.as_mut().and_then(|child| child.try_wait().ok().flatten());
                status.is_none() && began.elapsed() < LONGEST_START
            })?;
            if let Some(stream) = stream {
                first.then(logout_warning).flatten().inspect(|warning| (self.notify)(warning));
                return Ok(stream);
            }
            // With 0, it found another agent that is still starting or dying. With no code, it was killed.
            if status.and_then(|status| status.code()).is_some_and(|code| code != 0) {
                let mut said = String::new();
                let _ = log.seek(SeekFrom::Start(logged)).and_then(|_| log.read_to_string(&mut said));
                let last = said.lines().last().unwrap_or("run `jobcell agent` to see why");
                return Err(Code::Conflict
                    .because(format_args!("cannot start the agent: {}", last.trim_start_matches("jobcell: "))));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Err(Code::Unavailable
            .because(format_args!("the agent did not start within a minute: see {}", log_path.display())))
    }
}
