//! Which jobs run at once, and why the others wait.

use jobcell_core::{CleanupState, OomLimit, Outcome};
use jobcell_tests::{MIB, MuteFileSystem, Need, Process, Signal, Test, read, sh, tests, wait_until};

use crate::common::*;

pub const TESTS: &[Test] = tests![
    cpus_and_memory_admit_and_show_says_why,
    a_request_may_be_below_its_limit,
    priority_goes_first_and_a_big_job_is_not_starved,
    more_cpus_than_there_are_run_alone,
    a_job_that_no_longer_fits_holds_up_nobody,
    all_jobs_together_stay_within_the_capacity,
    a_drained_agent_starts_nothing,
    running_jobs_leave_descriptors_for_requests,
    a_stuck_job_holds_only_its_own_resources: Fuse,
    jobs_wait_while_the_starter_cannot_fork: Native,
    submit_says_of_a_write_limit_what_run_says: Controller("io"),
];

#[track_caller]
fn assert_waits(id: u32, why: &str) {
    let job = show(id);
    assert!(job["state"] == "queued" && job["waiting"].as_str().unwrap().contains(why), "{job}");
    assert!(ok(format_args!("show {id}")).contains(why));
}

fn cpus_and_memory_admit_and_show_says_why() {
    let _agent = Agent::start("--cpus 2 --memory 100M");
    ok(format_args!("submit --array 1-3 {WAITER}"));
    assert_eq!(ps("", "state"), "running running queued");
    assert_eq!(show("1:3")["waiting"], "it needs 1 CPU, with 0 free");
    kill_all();
    cli(format_args!("for job in 2 3; do jobcell submit --memory 60M {WAITER}; done")).run().status(0);
    assert_waits(3, "it needs 60 MiB of memory, with 40 MiB free");
    ok("kill 2");
    wait_until("the next job", || show(3)["state"] == "running");
    kill_all();
}

fn a_request_may_be_below_its_limit() {
    let _agent = Agent::start("--cpus 1 --memory 100M");
    ok(format_args!("submit --array 1-3 --cpus 1 --request-cpus 0.25 --memory 80M --request-memory 40M {WAITER}"));
    assert_eq!(ps("", "state"), "running running queued");
    kill_all();
}

fn priority_goes_first_and_a_big_job_is_not_starved() {
    let _agent = Agent::start("--cpus 2");
    ok(format_args!("submit sh -c '{GATE}'"));
    let note = |options: &str, word: &str| ok(format_args!("submit {options} sh -c 'echo {word} >>order'"));
    note("--cpus 2", "big");
    note("--cpus 2 --priority -1", "low");
    note("--array 1-2", "small");
    note("--cpus 2 --priority 1", "high");
    assert_waits(4, "kept for a job ahead of it");
    open_gate();
    ok("wait --all");
    assert_eq!(read("order"), "high\nbig\nsmall\nsmall\nlow\n");
}

fn more_cpus_than_there_are_run_alone() {
    let _agent = Agent::start("--cpus 1");
    jobcell(format_args!("submit --cpus 64 sh -c '{GATE}'")).status(0).says("will run alone");
    ok("submit --cpus 0.01 true");
    assert_eq!(ps("", "state"), "running queued");
    open_gate();
    ok("wait --all");
}

fn a_job_that_no_longer_fits_holds_up_nobody() {
    let agent = Agent::start("--memory 500M");
    ok("submit --hold --memory 400M true");
    drop(agent);
    let _agent = Agent::start("--memory 100M");
    cli("jobcell release 1 && jobcell submit --wait true").run().status(0);
    assert_waits(1, "the agent now has 100 MiB in all");
    cli("jobcell resize 1 --memory 50M && jobcell wait 1").run().status(0);
}

fn all_jobs_together_stay_within_the_capacity() {
    let _agent = Agent::start("--memory 48M");
    ok("submit misbehave alloc 80");
    if Need::Swap.is_met() {
        let peak = ends(1, Outcome::Exited, 0).usage.memory_peak_with_cache_bytes.unwrap();
        assert!(peak < 56 * MIB, "{peak} bytes were in memory");
    } else {
        assert_eq!(ends(1, Outcome::OutOfMemory, 137).oom.limit, Some(OomLimit::Ancestor));
    }
    ok("submit --wait true");
}

fn a_drained_agent_starts_nothing() {
    let agent = Agent::start("");
    ok(format_args!("submit sh -c '{GATE}'"));
    let drain = cli("jobcell drain").start();
    wait_until("the drain", || json("status")["draining"] == true);
    jobcell("submit true").status(0).says("drained");
    assert!(drain.process().is_alive());
    open_gate();
    drain.finish().status(0);
    agent.crash();
    let _agent = Agent::start("");
    assert_waits(2, "drained");
    cli("jobcell drain --off && jobcell wait --all").run().status(0);
}

fn running_jobs_leave_descriptors_for_requests() {
    let _agent = Agent::start_with("--cpus 100", |script| script.after("ulimit -n 64"));
    ok(format_args!("submit --array 1-16 {WAITER}"));
    ok("submit true");
    assert_waits(2, "ulimit -Hn");
    cli("jobcell kill 1:1 && jobcell wait 2").run().status(0);
    kill_all();
}

fn a_stuck_job_holds_only_its_own_resources() {
    let agent = Agent::start("--cpus 2");
    let mut mute = MuteFileSystem::mount("mute");
    ok("submit --grace 0.2 cat mute/file");
    mute.take_request();
    ok("kill 1");
    assert_eq!(ends(1, Outcome::Canceled, 143).cleanup.state, CleanupState::Stuck);
    agent.crash();
    let _agent = Agent::start("--cpus 2");
    cli("jobcell submit --wait true && jobcell submit --cpus 2 true").run().status(0);
    assert_waits(3, "with 1 free");
    drop(mute);
    ok("wait 3");
}

fn jobs_wait_while_the_starter_cannot_fork() {
    let _agent = Agent::start("--cpus 1");
    let starter = Process::named("jobcell-starter")[0];
    let calls = "clone,clone3";
    let strace =
        sh(format!("exec strace -o trace -e {calls} -e inject={calls}:error=EAGAIN -p {}", starter.pid)).start();
    wait_until("strace", || starter.status("TracerPid") != "0");
    ok("submit --scratch sh -c 'echo >>~/ran'");
    ok("submit --array 1-3 sh -c 'echo >>ran'");
    wait_until("a second try", || ok("events").matches("requeued").count() > 1);
    assert_eq!(ps("--failed", "id"), "");
    strace.end_with(Signal::TERM);
    ok("wait --all");
    assert_eq!(read("ran"), "\n".repeat(4));
}

fn submit_says_of_a_write_limit_what_run_says() {
    let _agent = Agent::start("");
    assert_eq!(jobcell("submit --wait --write-bps 1M true").stderr, jobcell("run --write-bps 1M true").stderr);
}
