//! What the runner and the keeper cost while a job runs.

use std::{thread, time::Duration};

use jobcell_tests::{MISBEHAVE, Process, Signal, read};

use crate::{
    contenders::{jobcell_run, start},
    measure::{Target, judge, time},
};

/// By this age a job is sampled as seldom as it will ever be.
const YOUTH: Duration = Duration::from_secs(3);
const WATCH: Duration = Duration::from_secs(10);

pub fn a_long_job() {
    println!("{WATCH:?} of a job with limits on memory, CPU, pids, wall time and CPU time");
    let limits = ["-m", "128M", "--cpus", "1", "--pids", "256", "--timeout", "1h", "--cpu-time", "1h"];
    let mut child = start(jobcell_run(&limits).args([MISBEHAVE, "hold", "64", "600000"]));
    let runner = Process::new(child.id());
    let watchers = [runner, runner.descendant("jobcell-keeper")];
    let cpu_seconds = || watchers.iter().map(|watcher| time_on_cpu(*watcher)).sum::<Duration>().as_secs_f64();
    thread::sleep(YOUTH);
    let before = cpu_seconds();
    let wall = time(|| thread::sleep(WATCH)).as_secs_f64();
    judge("percent of a core, for runner and keeper", 100.0 * (cpu_seconds() - before) / wall, Target::AtMost(0.1));
    runner.signal(Signal::TERM);
    child.wait().expect("the runner's status");
}

pub fn time_on_cpu(process: Process) -> Duration {
    let threads = std::fs::read_dir(format!("/proc/{}/task", process.status("Pid"))).expect("its threads").flatten();
    let nanoseconds = |file: String| file.split(' ').next()?.parse::<u64>().ok();
    let each = threads.map(|thread| nanoseconds(read(thread.path().join("schedstat"))));
    Duration::from_nanos(each.sum::<Option<u64>>().expect("this kernel has no /proc/PID/schedstat"))
}
