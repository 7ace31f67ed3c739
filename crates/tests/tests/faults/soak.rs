//! Waves of jobs whose right outcomes are known, under load, while the agent is killed. `make soak` runs the long one.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use jobcell_tests::{Need, Process, Test, is_thorough, jitter, read, sh, tests, wait_until, write};
use serde_json::Value;

use crate::agent::{Agent, STATE, cli, json, names, ok};

pub const TESTS: &[Test] = tests![mixed_jobs_under_load_and_kills: Native, mixed_jobs_while_the_clock_steps: Systemd];

/// For each thousand jobs: how many, their options, how they end, and their outcome and status.
const KINDS: [(usize, &str, &str, &str, u64); 7] = [
    (700, "--memory 16M", "echo $JOBCELL_INDEX", "exited", 0),
    (200, "--cpus 1 --pids 9", "exit 137", "exited", 137),
    (50, "--memory 16M", "kill -9 $$", "signaled", 137),
    (20, "--memory 4M", "misbehave alloc 50; exit 0", "out_of_memory", 137),
    (20, "--memory 16M --timeout 1h", "misbehave alloc 4", "exited", 0),
    (9, "--timeout 0.02 --request-cpus 0.1", "exec sleep 600", "timed_out", 124),
    (1, "--request-cpus 0.1", "setsid sleep 600 & exit 5", "exited", 5),
];

/// Runs about `size` jobs, calls `disturb` for as long as they last, checks each, and removes them.
fn wave(size: usize, mut disturb: impl FnMut()) -> usize {
    let counts = KINDS.map(|(share, ..)| (size * share).div_ceil(1000));
    for (kind, ((_, options, script, ..), count)) in KINDS.iter().zip(counts).enumerate() {
        write(format!("starts.{kind}"), "");
        let job = format!("sh -c 'echo $JOBCELL_INDEX >>starts.{kind}; {script}'");
        ok(format_args!("submit --id kind{kind} --array 1-{count} {options} {job}"));
    }
    let waiting = cli("exec jobcell wait --all >/dev/null 2>&1").start();
    while waiting.process().is_alive() {
        disturb();
    }
    waiting.finish().status(1);

    for (kind, ((.., outcome, status), count)) in KINDS.iter().zip(counts).enumerate() {
        let jobs = json(format_args!("ps --all kind{kind}"));
        let is_right = |job: &&Value| {
            let report = &job["report"];
            report["outcome"] == *outcome
                && report["exit_status"] == *status
                && report["cleanup"]["state"] == "complete"
        };
        assert_eq!(jobs.as_array().unwrap().iter().find(|job| !is_right(job)), None, "they should be {outcome}");
        let mut starts: Vec<usize> = read(format!("starts.{kind}")).lines().map(|it| it.parse().unwrap()).collect();
        starts.sort();
        assert!(starts.is_sorted_by(|a, b| a < b), "a job of kind {kind} ran twice");
        // A job may time out before its first command.
        assert!(jobs.as_array().unwrap().len() == count && (starts.len() == count || *outcome == "timed_out"));
    }
    assert!(ok("logs kind0").lines().map(|line| line.parse().ok()).eq((1..=counts[0]).map(Some)), "output is lost");
    ok("rm --all");
    assert_eq!(names(format_args!("{STATE}/jobs")), [""; 0]);
    counts.iter().sum()
}

fn descriptors(process: Process) -> usize {
    names(format_args!("/proc/{}/fd", process.pid)).len()
}

fn resident_kib(process: Process) -> u64 {
    process.status("RssAnon").trim_end_matches(" kB").parse().unwrap()
}

/// The last fifth of the waves has no kills, so that a leak in the agent can add up.
fn soak(waves: usize, size: usize, life: Duration, mut also: impl FnMut(usize)) {
    let start = || Agent::start("--cpus 2");
    let (mut agent, mut jobs, mut kills) = (Some(start()), 0, 0);
    for _ in 0..waves - waves.div_ceil(5) {
        jobs += wave(size, || {
            jitter(kills, life);
            also(kills);
            kills += 1;
            agent.take().unwrap().crash();
            agent = Some(start());
        });
    }
    let survivors =
        [agent.as_ref().unwrap().process(), agent.as_ref().unwrap().process().descendant("jobcell-starter")];
    let (at_rest, mut memory) = (survivors.map(descriptors), Vec::new());
    for _ in 0..waves.div_ceil(5) {
        jobs += wave(size, || thread::sleep(Duration::from_millis(20)));
        wait_until("descriptors to close", || {
            survivors.map(descriptors).iter().zip(at_rest).all(|(now, was)| *now <= was + 1)
        });
        memory.push(survivors.map(resident_kib).iter().sum::<u64>());
    }
    let summary =
        format!("{jobs} jobs, {kills} kills; KiB of the agent and its starter after each quiet wave: {memory:?}");
    assert!(kills > 0, "{summary}");
    if is_thorough() {
        let (first, second) = memory.split_at(memory.len() / 2);
        assert!(second.iter().min().unwrap() * 10 <= first.iter().max().unwrap() * 11, "memory grows: {summary}");
        assert!(Need::Systemd.is_met() || kills >= 1000, "{summary}");
        println!("{summary}");
    }
}

fn mixed_jobs_under_load_and_kills() {
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                std::hint::spin_loop()
            }
        });
        let (waves, size, life) = if is_thorough() { (100, 10_000, 2000) } else { (2, 300, 400) };
        soak(waves, size, Duration::from_millis(life), |_| {});
        is_over.store(true, Relaxed);
    });
}

fn mixed_jobs_while_the_clock_steps() {
    let (waves, size) = if is_thorough() { (10, 200) } else { (2, 5) };
    let step = |days: i32| _ = sh(format!("date -s '{days} days'")).run().status(0);
    let mut ahead = 0;
    soak(waves, size, Duration::from_secs(1), |kills| {
        let days = [400, -800, 400][kills % 3];
        step(days);
        ahead += days;
    });
    step(-ahead);
}
