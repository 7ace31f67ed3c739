//! The same misbehaving jobs under each runner: what it says, and what it leaves.

use std::{
    fs,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use jobcell_tests::{Cgroup, MISBEHAVE, Process, Signal, read, wait_until};
use serde_json::json;

use crate::contenders::{Bundle, jobcell_run};

/// Each has 128 MiB. The runner of the last is killed.
const JOBS: [(&str, &[&str]); 6] = [
    ("exits with 137", &["exit", "137"]),
    ("is OOM-killed", &["alloc", "300"]),
    ("has a child OOM-killed, exits 0", &["alloc-child", "300"]),
    ("sends itself SIGKILL", &["kill-self"]),
    ("leaves a daemon", &["daemon"]),
    ("has its runner killed", &["hold", "1", "60000"]),
];

fn runner(name: &str, job: &[&str]) -> (Command, Option<Bundle>) {
    let (mut command, mut bundle) = (jobcell_run(&["--memory", "128M"]), None);
    match name {
        "jobcell" => _ = command.arg(MISBEHAVE).args(job),
        "runexec" => {
            command = Command::new(name);
            command.args(["--memlimit=134217728", "--no-container", "--output=/dev/null", "--quiet", "--"]);
            command.arg(MISBEHAVE).args(job);
        }
        _ => {
            let made = Bundle::with(|config| {
                config["process"]["args"] = json!([&["/misbehave"], job].concat());
                config["mounts"][1] = json!({"destination": "/dev", "type": "tmpfs", "source": "tmpfs"});
            });
            fs::copy(MISBEHAVE, made.root().join("misbehave")).expect("the bundle's program");
            (command, bundle) = (made.run_with(name), Some(made));
        }
    }
    (command, bundle)
}

fn observe(name: &str, job: &[&str]) -> String {
    let (processes, cgroups) = (Process::all(), Cgroup::top().descendants());
    let ((mut command, _bundle), log) = (runner(name, job), tempfile::NamedTempFile::new().expect("a log"));
    let output = || fs::File::options().append(true).open(log.path()).expect("the log");
    let mut child = command.stdin(Stdio::null()).stdout(output()).stderr(output()).spawn().expect("the runner");
    if job[0] == "hold" {
        wait_until("the job", || !Process::named("misbehave").is_empty());
        child.kill().expect("a signal");
    }
    let status = child.wait().expect("its status");
    thread::sleep(Duration::from_secs(1));

    let left = || Process::all().into_iter().filter(|it| it.is_alive() && !processes.contains(it)).collect::<Vec<_>>();
    let made = || Cgroup::top().descendants().into_iter().filter(|dir| !cgroups.contains(dir)).collect::<Vec<_>>();
    let words = ["jobcell:", "returnvalue", "exitsignal", "terminationreason", "survived"];
    let log = read(log.path());
    let said: Vec<_> = log.lines().filter(|line| words.iter().any(|word| line.starts_with(word))).collect();
    let summary = format!("{status}; left {} processes, {} cgroups; said {said:?}", left().len(), made().len());
    // Whatever is new in this namespace is the runner's.
    left().into_iter().rev().filter(|it| it.name() == "misbehave").for_each(|it| it.signal(Signal::KILL));
    if matches!(name, "crun" | "runc") {
        Command::new(name).args(["delete", "--force", "bench"]).output().expect("the runner");
    }
    wait_until("the cgroups to go", || made().iter().filter(|dir| fs::remove_dir(dir).is_err()).count() == 0);
    summary
}

pub fn of_each_runner() {
    println!("what each runner says of a job with 128 MiB, and has left a second after its own end");
    for (what, job) in JOBS {
        println!("  a job that {what}");
        for name in ["jobcell", "crun", "runc", "runexec"] {
            println!("    {name:<9}{}", observe(name, job));
        }
    }
}
