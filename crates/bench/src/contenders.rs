//! The same job for each runner: a static `true` with 128 MiB, one CPU and 256 pids, in PID, mount and IPC namespaces.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::Duration,
};

use jobcell_tests::{is_v2, write};
use serde_json::json;
use tempfile::TempDir;

use crate::measure::time;

/// A static `true`.
pub const TRUE: &str = concat!(env!("OUT_DIR"), "/true");

/// One of the product's programs, which are built beside this one.
pub fn product(name: &str) -> PathBuf {
    env::current_exe().expect("this program's path").with_file_name(name)
}

/// From the launch of `command`, which must succeed, to its exit.
pub fn launch(command: &mut Command) -> Duration {
    time(|| {
        let status = command.status().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        assert!(status.success(), "{command:?}: {status}");
    })
}

/// Starts `command`, and waits for its first line.
pub fn start(command: &mut Command) -> Child {
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().expect("cannot start the job");
    wait_until_ready(child.stdout.take().expect("a pipe"));
    child
}

/// Reads the line by which `misbehave` says that it is ready.
pub fn wait_until_ready(output: impl std::io::Read) {
    let line = BufReader::new(output).lines().next().and_then(Result::ok);
    assert_eq!(line.as_deref(), Some("ready"), "the job did not start");
}

/// `jobcell run`, with these words after it.
pub fn jobcell_run(arguments: &[&str]) -> Command {
    let mut command = Command::new(product("jobcell"));
    command.arg("run").args(arguments);
    command
}

pub fn jobcell() -> Command {
    jobcell_run(&["--memory", "128M", "--cpus", "1", "--pids", "256", TRUE])
}

pub fn library_job() -> jobcell::Command {
    let mut job = jobcell::Command::new(TRUE);
    job.memory(jobcell::Size::mib(128)).cpus(1.0).pids(256);
    job
}

pub fn floor() -> Command {
    let mut command = Command::new(concat!(env!("OUT_DIR"), "/floor"));
    command.args([if is_v2() { "un" } else { "cn" }, TRUE]);
    command
}

/// An OCI bundle for the job, with nothing that jobcell does not give too: no seccomp, network namespace, masked paths
/// or `/dev` of its own. Its root holds no cgroup files, so crun need not mount them read-only.
pub struct Bundle(TempDir);

impl Bundle {
    pub fn new() -> Self {
        Self::with(|_| {})
    }

    /// With a change to its `config.json`.
    pub fn with(change: impl FnOnce(&mut serde_json::Value)) -> Self {
        let dir = tempfile::tempdir_in("/run").expect("a directory for the bundle");
        fs::create_dir(dir.path().join("root")).expect("the bundle's root");
        fs::copy(TRUE, dir.path().join("root/true")).expect("the bundle's program");
        let mut config = json!({
            "ociVersion": "1.0.0",
            "root": {"path": "root"},
            "process": {"args": ["/true"], "cwd": "/", "user": {"uid": 0, "gid": 0}, "env": ["HOME=/"]},
            "mounts": [
                {"destination": "/proc", "type": "proc", "source": "proc"},
                {"destination": "/dev/shm", "type": "tmpfs", "source": "tmpfs"},
            ],
            "linux": {
                "namespaces": [{"type": "pid"}, {"type": "mount"}, {"type": "ipc"}],
                "resources": {
                    "memory": {"limit": 128 << 20},
                    "cpu": {"quota": 100_000, "period": 100_000},
                    "pids": {"limit": 256},
                },
            },
        });
        change(&mut config);
        write(dir.path().join("config.json"), config.to_string());
        Self(dir)
    }

    pub fn root(&self) -> PathBuf {
        self.0.path().join("root")
    }

    pub fn crun(&self) -> Command {
        self.run_with("crun")
    }

    /// The runtime is looked for now, so that the search is not timed.
    pub fn run_with(&self, runtime: &str) -> Command {
        let mut paths = env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect::<Vec<_>>().into_iter();
        let dir = paths.find(|dir| dir.join(runtime).exists()).unwrap_or_else(|| panic!("{runtime} is not on PATH"));
        let mut command = Command::new(dir.join(runtime));
        command
            .args((runtime == "crun").then_some("--cgroup-manager=cgroupfs"))
            .args(["run", "--no-new-keyring", "--bundle"])
            .arg(self.0.path())
            .arg("bench");
        command
    }
}
