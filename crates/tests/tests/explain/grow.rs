//! `--grow-memory`.

use jobcell_core::Outcome;
use jobcell_tests::{Cgroup, Test, tests, wait_for_file};

use crate::{
    common::{Agent, GATE, cli, column, ends, jobcell, ok, open_gate, ps, show, wait_for_processes},
    explain,
};

pub const TESTS: &[Test] = tests![
    a_job_is_run_again_until_it_fits: Native,
    it_stops_at_the_most: Native,
    only_an_oom_at_its_own_limit_counts: Native,
    later_jobs_of_an_array_start_from_what_was_needed: Native,
    it_grows_after_a_crash: Native,
    output_is_followed_through_the_attempts: Native,
    what_cannot_grow_is_refused: Native,
];

fn a_job_is_run_again_until_it_fits() {
    let _agent = Agent::start("");
    ok("submit --hold --memory 16M --grow-memory 1G sh -c 'echo $JOBCELL_ATTEMPT; exec misbehave alloc 40'");
    ok("submit --after 1 true && jobcell release 1");
    ends(2, Outcome::Exited, 0);
    let job = show(1);
    assert_eq!((&job["attempt"], &job["spec"]["memory"]), (&3.into(), &"64MiB".into()), "{job}");
    assert_eq!(job["request"]["memory_bytes"], 64 << 20);
    for (attempt, limit) in [(1, 16), (2, 32)] {
        let message = job["earlier"][attempt - 1]["report"]["message"].as_str().unwrap();
        assert!(message.contains(&format!("{limit} MiB limit")), "{job}");
        assert_eq!(ok(format_args!("logs --attempt {attempt} 1")), attempt.to_string());
        let recording = explain(format_args!("--attempt {attempt} 1")).recording.unwrap();
        assert_eq!(recording.limits.memory_bytes, Some(limit << 20));
    }
    let events: Vec<_> = ok("events --json 1").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(column(&events, "kind"), "submitted released started retried started retried started ended");
}

fn it_stops_at_the_most() {
    let _agent = Agent::start("--memory 100M");
    ok("submit --memory 16M --grow-memory 40M misbehave alloc 200");
    assert!(ends(1, Outcome::OutOfMemory, 137).message.contains("40 MiB limit"));
    assert_eq!(show(1)["attempt"], 3);
    jobcell("submit --memory 60M --grow-memory 1G misbehave alloc 200").status(0).says("grows to at most 100 MiB");
    ends(2, Outcome::OutOfMemory, 137);
    assert_eq!(show(2)["spec"]["memory"], "100MiB");
}

fn only_an_oom_at_its_own_limit_counts() {
    let around = Cgroup::new("around").with_memory(96 << 20);
    let _agent = Agent::start_with("", |script| script.under(&around));
    let growing = "submit --memory 32M --grow-memory 64M";
    ok(format_args!("{growing} misbehave kill-self"));
    ok(format_args!("{growing} misbehave exit 137"));
    ok(format_args!("{growing} --on-oom continue misbehave alloc-child 64"));
    jobcell("wait --all").status(1);
    let neighbour = cli("exec misbehave hold 60 600000").under(&around).start().ready();
    ok("submit --memory 64M --grow-memory 90M choom -n 1000 misbehave alloc 56");
    assert_eq!(ends(4, Outcome::OutOfMemory, 137).oom.limit, Some(jobcell_core::OomLimit::Ancestor));
    neighbour.end_with(jobcell_tests::Signal::KILL);
    assert_eq!(ps("--all", "attempt"), "1 1 1 1");
}

fn later_jobs_of_an_array_start_from_what_was_needed() {
    let _agent = Agent::start("--cpus 1");
    // The first fits no limit, and so teaches nothing.
    let script = "[ $JOBCELL_INDEX = 1 ] && size=300 || size=24; exec misbehave alloc $size";
    jobcell(format_args!("submit --wait --array 1-5 --memory 16M --grow-memory 64M sh -c '{script}'")).status(1);
    assert_eq!(ps("--all", "attempt"), "3 2 1 1 1");
    assert_eq!(show("1:5")["spec"]["memory"], "32MiB");
}

fn it_grows_after_a_crash() {
    let agent = Agent::start("");
    ok(format_args!("submit --memory 16M --grow-memory 1G sh -c 'touch began; {GATE}; exec misbehave alloc 24'"));
    wait_for_file("began");
    agent.crash();
    open_gate();
    wait_for_processes("jobcell-keeper", 0);
    let _agent = Agent::start("");
    ends(1, Outcome::Exited, 0);
    assert_eq!(show(1)["attempt"], 2);
}

fn output_is_followed_through_the_attempts() {
    let _agent = Agent::start("");
    let script = format!("echo start $JOBCELL_ATTEMPT; {GATE}; echo last words; exec misbehave alloc 40");
    ok(format_args!("submit --memory 16M --grow-memory 1G sh -c '{script}'"));
    let mut following = cli("jobcell logs -f 1").start();
    assert_eq!(following.line(), "start 1");
    open_gate();
    let ended = following.finish();
    assert_eq!(ended.output(), "last words\nstart 2\nlast words\nstart 3\nlast words");
    assert_eq!(ended.stderr, "");
}

fn what_cannot_grow_is_refused() {
    jobcell("submit --grow-memory 1G true").refused("give --memory too");
    jobcell("submit --memory 2G --grow-memory 1G true").refused("below --memory");
}
