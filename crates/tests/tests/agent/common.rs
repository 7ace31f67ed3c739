//! An agent in the test's directory, and ways to ask it things.

use std::{
    fmt::Display,
    fs,
    sync::atomic::{AtomicUsize, Ordering},
};

use jobcell_core::{Outcome, Report};
use jobcell_tests::{Ended, Process, Running, Script, Signal, read, sh, wait_until, write};
use rustix::process::{Pid, kill_process};
use serde_json::Value;

/// Outlasts any test.
pub const WAITER: &str = "misbehave hold 1 600000";
/// A shell command that ends once [`open_gate`] has been called.
pub const GATE: &str = "until [ -e open ]; do sleep 0.1; done";
pub const STATE: &str = "home/state";

pub fn open_gate() {
    write("open", "");
}

/// A script that uses the test's agent.
pub fn cli(script: impl Display) -> Script {
    sh(script.to_string()).after("export JOBCELL_HOME=$HOME/home")
}

/// Runs `jobcell ARGUMENTS`.
pub fn jobcell(arguments: impl Display) -> Ended {
    cli(format_args!("jobcell {arguments}")).run()
}

/// The output of `jobcell ARGUMENTS`, which must succeed.
#[track_caller]
pub fn ok(arguments: impl Display) -> String {
    jobcell(arguments).output()
}

#[track_caller]
pub fn json(arguments: impl Display) -> Value {
    serde_json::from_str(&ok(format_args!("{arguments} --json"))).expect("JSON")
}

#[track_caller]
pub fn show(id: impl Display) -> Value {
    json(format_args!("show {id}"))
}

/// One field of each object of a list, as text, with spaces between.
#[track_caller]
pub fn column<'a>(list: impl IntoIterator<Item = &'a Value>, field: &str) -> String {
    let text = |item: &Value| item[field].as_str().map_or_else(|| item[field].to_string(), String::from);
    list.into_iter().map(text).collect::<Vec<_>>().join(" ")
}

/// One field of each job that `jobcell ps ARGUMENTS` lists.
#[track_caller]
pub fn ps(arguments: &str, field: &str) -> String {
    column(json(format_args!("ps {arguments}")).as_array().expect("an array"), field)
}

/// Waits for a job, and checks how it ended.
#[track_caller]
pub fn ends(id: impl Display, outcome: Outcome, status: u8) -> Report {
    let ended = jobcell(format_args!("wait --json {id}"));
    let mut job: Value = serde_json::from_str(&ended.status(status.into()).stdout).expect("JSON");
    let report: Report = serde_json::from_value(job["report"].take()).expect("a report");
    assert_eq!(report.outcome, outcome, "{ended}");
    report
}

/// Waits until there are just this many processes of a name.
#[track_caller]
pub fn wait_for_processes(name: &str, count: usize) -> Vec<Process> {
    wait_until(&format!("{count} of {name}"), || Process::named(name).len() == count);
    Process::named(name)
}

pub fn kill_all() {
    ok("kill --all --signal KILL");
    jobcell("wait --all");
}

/// The agent that answers, whoever started it.
pub fn serving() -> Process {
    Process::new(json("status")["pid"].as_u64().expect("a pid") as u32)
}

pub fn stop(process: Process, signal: Signal) {
    process.signal(signal);
    wait_until("the end of a process", || !process.is_alive());
}

/// Ends all in the test's PID namespace but its init and the test itself.
pub fn kill_everything() {
    let others = || Process::all().into_iter().filter(|it| it.is_alive() && ![1, std::process::id()].contains(&it.pid));
    let kill = |it: &Process| kill_process(Pid::from_raw(it.pid as i32).unwrap(), Signal::KILL).unwrap_or(());
    wait_until("all to end", || others().inspect(kill).count() == 0);
}

/// An agent in the foreground. Dropping it stops it.
pub struct Agent {
    running: Option<Running>,
    log: String,
}

impl Agent {
    #[track_caller]
    pub fn start(options: &str) -> Self {
        Self::start_with(options, |script| script)
    }

    #[track_caller]
    pub fn start_with(options: &str, change: impl FnOnce(Script) -> Script) -> Self {
        let agent = Self::launch(options, change);
        wait_until("the agent", || {
            assert!(agent.process().is_alive(), "the agent has ended: {}", agent.log());
            agent.log().contains("serving")
        });
        agent
    }

    /// Shows it another boot id.
    #[track_caller]
    pub fn start_after_a_reboot(options: &str) -> Self {
        write("boot_id", "00000000-0000-4000-8000-000000000001\n");
        let enter = r#"unshare --mount sh -c 'mount --bind boot_id /proc/sys/kernel/random/boot_id && exec "$@"' sh"#;
        Self::start_with(options, |script| script.through(enter))
    }

    /// Does not wait until it serves.
    pub fn launch(options: &str, change: impl FnOnce(Script) -> Script) -> Self {
        static AGENTS: AtomicUsize = AtomicUsize::new(0);
        let log = format!("agent-{}.log", AGENTS.fetch_add(1, Ordering::Relaxed));
        write(&log, "");
        let script = cli(format_args!("jobcell agent {options}")).after(&format!("exec >>{log} 2>&1")).through("exec");
        Self { running: Some(change(script).start()), log }
    }

    pub fn process(&self) -> Process {
        self.running.as_ref().expect("it runs").process()
    }

    pub fn log(&self) -> String {
        read(&self.log)
    }

    pub fn end_with(&mut self, signal: Signal) -> Ended {
        self.running.take().expect("it runs").end_with(signal)
    }

    pub fn crash(mut self) {
        assert_eq!(self.end_with(Signal::KILL).code(), 137, "it had ended by itself: {}", self.log());
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if self.running.is_some() {
            assert_eq!(self.end_with(Signal::TERM).code(), 0, "{}", self.log());
        }
    }
}

/// The names in a directory, in order.
#[track_caller]
pub fn names(dir: impl Display) -> Vec<String> {
    let entries = fs::read_dir(dir.to_string()).expect("a directory").flatten();
    let mut names: Vec<_> = entries.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    names.sort();
    names
}
