//! From the request to end a large job until all of it is gone.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    process::Command,
    thread,
    time::Duration,
};

use jobcell_tests::{Hierarchy, MISBEHAVE, Process, Signal, write};
use rustix::{
    event::{PollFd, PollFlags, poll},
    process::{WaitOptions, getpid, set_child_subreaper, wait},
};

use crate::{
    contenders::{jobcell_run, start, wait_until_ready},
    measure::{Target, judge, medians, time},
};

const PROCESSES: &str = "2000";
/// For the last of the processes to fall asleep, and the kernel to finish with the previous ones.
const SETTLING: Duration = Duration::from_millis(100);

pub fn a_large_job() {
    println!("a job of {PROCESSES} sleeping processes");
    let Some(unified) = Hierarchy::all().into_iter().find(Hierarchy::is_unified) else {
        return println!("  not measured: a host without cgroup2 has no cgroup.kill to compare with");
    };
    let [killed, terminated, bare] = medians(
        11,
        1,
        [
            ("cancel(KILL) through the library", &mut through_the_library),
            ("SIGTERM to jobcell run", &mut through_the_command),
            ("cgroup.kill and rmdir", &mut || bare(&unified)),
        ],
    );
    judge("cancel(KILL), times the bare time", killed / bare, Target::AtMost(1.5));
    judge("SIGTERM, times the bare time", terminated / bare, Target::AtMost(1.5));
}

fn through_the_library() -> Duration {
    let mut command = jobcell::Command::new(MISBEHAVE);
    command.args(["crowd", PROCESSES]).memory(jobcell::Size::gib(2)).cpus(2.0).pids(4000);
    let mut job = command.stdout(jobcell::Stdio::piped()).spawn().expect("cannot start the job");
    wait_until_ready(job.stdout.take().expect("a pipe"));
    thread::sleep(SETTLING);
    time(|| {
        job.cancel(jobcell::Signal::KILL).expect("cannot cancel the job");
        assert_eq!(job.wait().cleanup, Default::default());
    })
}

fn through_the_command() -> Duration {
    let mut runner =
        start(&mut jobcell_run(&["-m", "2G", "--cpus", "2", "--pids", "4000", MISBEHAVE, "crowd", PROCESSES]));
    thread::sleep(SETTLING);
    time(|| {
        Process::new(runner.id()).signal(Signal::TERM);
        assert!(!runner.wait().expect("the runner's status").success());
    })
}

/// The clock stops before the zombies are reaped, which jobcell's times include.
fn bare(unified: &Hierarchy) -> Duration {
    let dir = unified.mount.join("bare");
    fs::create_dir(&dir).expect("cannot make a cgroup");
    set_child_subreaper(Some(getpid())).expect("cannot adopt orphans");
    let script = format!("echo 0 >{}/cgroup.procs && exec \"$0\" crowd {PROCESSES}", dir.display());
    let mut first = start(Command::new("sh").args(["-c", &script, MISBEHAVE]));
    let events = File::open(dir.join("cgroup.events")).expect("cgroup.events");
    let is_populated = || {
        let mut text = [0; 64];
        events.read_at(&mut text, 0).is_ok() && text.starts_with(b"populated 1")
    };
    thread::sleep(SETTLING);
    let taken = time(|| {
        write(dir.join("cgroup.kill"), "1");
        while is_populated() {
            poll(&mut [PollFd::new(&events, PollFlags::PRI)], None).expect("poll");
        }
        fs::remove_dir(&dir).expect("cannot remove the cgroup");
    });
    first.wait().expect("the first process's status");
    while wait(WaitOptions::empty()).is_ok() {}
    set_child_subreaper(None).expect("cannot stop adopting orphans");
    taken
}
