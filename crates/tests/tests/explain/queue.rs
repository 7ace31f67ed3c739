//! Recordings in the queue.

use std::time::{Duration, Instant};

use jobcell_core::{Outcome, explain::Cause};
use jobcell_tests::{Process, Test, tests, wait_for, wait_for_file, wait_until, write};

use crate::{
    assert_says, blames,
    common::{Agent, STATE, WAITER, ends, jobcell, kill_all, names as files, ok, wait_for_processes},
    explain, leaking_script, names,
};

pub const TESTS: &[Test] = tests![
    a_keeper_dozes_until_the_memory_changes: Native,
    a_spike_in_a_doze_is_a_spike: Native,
    being_watched_does_not_end_a_doze: Native,
    no_advice_exceeds_the_agents_memory: Native,
    only_a_tmpfs_is_asked_how_full_dev_shm_is: Native,
    a_recording_outlives_the_agent: Native,
    a_job_is_explained_in_every_state: Native,
];

/// Submits a job that runs `command` once a line is written to `gate`, and returns its keeper when that dozes.
fn dozing(command: &str) -> Process {
    jobcell_tests::sh("mkfifo gate").run().status(0);
    ok(format_args!("submit --memory 48M sh -c ': >began; read _ <gate; exec {command}'"));
    // Until then the launcher has the keeper's name.
    wait_for_file("began");
    let keeper = wait_for_processes("jobcell-keeper", 1)[0];
    let mut last = (wakings(keeper), Instant::now());
    wait_until("a doze", || {
        if wakings(keeper) != last.0 {
            last = (wakings(keeper), Instant::now());
        }
        last.1.elapsed() > Duration::from_secs(3)
    });
    keeper
}

fn wakings(keeper: Process) -> String {
    keeper.status("voluntary_ctxt_switches")
}

fn a_keeper_dozes_until_the_memory_changes() {
    let agent = Agent::start("");
    let keeper = dozing("misbehave hold 16 600000 >/dev/null");
    agent.crash();
    let before = wakings(keeper);
    write("gate", "\n");
    // A doze is longer than this wait.
    wait_until("the keeper to wake", || wakings(keeper) != before);
    let _agent = Agent::start("");
    kill_all();
}

fn a_spike_in_a_doze_is_a_spike() {
    let _agent = Agent::start("");
    dozing("misbehave alloc 200");
    write("gate", "\n");
    ends(1, Outcome::OutOfMemory, 137);
    assert_eq!(names(&blames(1, Cause::Spike))[0], "misbehave*");
}

fn being_watched_does_not_end_a_doze() {
    let _agent = Agent::start("");
    let keeper = dozing("true");
    let (before, began) = (wakings(keeper), Instant::now());
    for _ in 0..14 {
        ok("metrics");
        std::thread::sleep(Duration::from_millis(300));
    }
    assert_ne!(wakings(keeper), before, "the keeper was not asked");
    let watched = began.elapsed().as_secs_f64();
    let samples = explain(1).recording.unwrap().samples;
    // The question itself adds up to three in its last second, and a doze has one a minute.
    let [from, to] = [watched, 1.0].map(|ago| samples.last().unwrap().seconds - ago);
    let taken = samples.iter().filter(|sample| (from..to - 0.1).contains(&sample.seconds)).count();
    assert!(taken <= 1 + watched as usize / 60, "{samples:?}");
    kill_all();
}

fn no_advice_exceeds_the_agents_memory() {
    let _agent = Agent::start("--memory 100M");
    ok("submit --memory 64M misbehave alloc 200");
    ends(1, Outcome::OutOfMemory, 137);
    assert_eq!(explain(1).option.as_deref(), Some("--memory 100M"));
    ok("retry --memory 100M 1");
    ends(1, Outcome::OutOfMemory, 137);
    assert_eq!(explain(1).option, None);
}

fn only_a_tmpfs_is_asked_how_full_dev_shm_is() {
    let _agent = Agent::start("");
    let job = "exec 3>/dev/shm/a; mount -t ramfs none /dev/shm && head -c 4M /dev/zero >&3 && exec sleep 600";
    ok(format_args!("submit sh -c '{job}'"));
    let recording = wait_for("a census", || {
        let has_seen = |it: &jobcell_core::recording::Sample| it.shared_bytes >= 1 << 20 && it.largest.is_some();
        explain(1).recording.filter(|recording| recording.samples.iter().any(has_seen))
    });
    assert_eq!(recording.signs.dev_shm, None);
    kill_all();
}

fn a_recording_outlives_the_agent() {
    let agent = Agent::start("");
    ok(format_args!("submit --memory 64M {}", leaking_script()));
    wait_for_processes("python3", 1);
    agent.crash();
    wait_for_processes("jobcell-keeper", 0);
    for _ in 0..2 {
        let agent = Agent::start("");
        assert_eq!(names(&blames(1, Cause::Leak)), ["python3*"]);
        agent.crash();
    }
    let _agent = Agent::start("");
    for command in ["ps --all --json", "show --json 1", "events --json"] {
        assert!(!ok(command).contains("samples"), "{command} has the recording");
    }
    assert_eq!(files(format_args!("{STATE}/jobs/1")), ["0.1.recording"]);
    ok("rm 1");
    assert!(files(format_args!("{STATE}/jobs")).is_empty());
}

fn a_job_is_explained_in_every_state() {
    let _agent = Agent::start("");
    for (id, options) in [(1, ""), (2, "--scratch"), (3, "--restart always")] {
        ok(format_args!("submit --hold --memory 32M {options} {WAITER}"));
        assert_eq!(explain(id).summary, "held");
        ok(format_args!("release {id}"));
        let running = wait_for("its process", || Some(explain(id)).filter(|it| names(it) == ["misbehave"]));
        assert_eq!(running.processes[0].pid.map(Process::new).unwrap().name(), "misbehave");
        assert_eq!(running.recording.as_ref().unwrap().limits.memory_bytes, Some(32 << 20));
        assert_says(&running, "shows no trouble");
        ok(format_args!("kill {id}"));
        assert_eq!(ends(id, Outcome::Canceled, 143).message, explain(id).summary);
    }
    ok("submit --hold --array 1-2 true");
    jobcell("explain 4").refused("name one, as in 4:1");
    jobcell("explain --attempt 2 1").refused("has no attempt 2");
    jobcell("explain absent.json").refused("no job absent.json, nor a report");
    jobcell("explain 9").refused("there is no job 9");
}
