//! Changing jobs that wait or run.

use std::time::Duration;

use jobcell_core::Outcome;
use jobcell_tests::{Signal, Terminal, Test, jitter, read, repeats, tests, wait_for_file, wait_until};

use crate::common::*;

pub const TESTS: &[Test] = tests![
    kill_cancels_running_and_queued_jobs,
    a_signal_need_not_end_a_job,
    held_jobs_wait_until_released,
    a_suspended_job_makes_no_progress,
    a_running_job_can_be_resized_within_what_is_free,
    exec_runs_inside_the_job,
    exec_ends_with_its_caller,
    exec_has_a_terminal,
    exec_never_keeps_a_job_from_ending,
];

fn kill_cancels_running_and_queued_jobs() {
    let _agent = Agent::start("--cpus 1");
    ok(format_args!("submit --array 1-3 sh -c 'echo x >>marks; exec {WAITER}'"));
    wait_for_processes("misbehave", 1);
    ok("kill --signal INT 1:1 1:2 1:3");
    assert_eq!(ends("1:1", Outcome::Canceled, 130).signal, Some(jobcell_core::Signal::INT));
    assert_eq!((ends("1:2", Outcome::Canceled, 130).signal, read("marks")), (None, "x\n".into()));
    ok("kill 1");
    jobcell("kill 2").refused("there is no job 2");

    ok(format_args!("submit --grace 1h sh -c 'trap \"\" TERM; exec {WAITER}'"));
    wait_for_processes("misbehave", 1);
    ok("kill 2");
    assert_eq!(show(2)["state"], "stopping");
    ok("kill -s KILL 2");
    ends(2, Outcome::Canceled, 143);
    for _ in 0..repeats(40) {
        let id = cli(format_args!("id=$(jobcell submit {WAITER}) && jobcell kill $id && echo $id")).run().output();
        ends(id, Outcome::Canceled, 143);
    }
}

fn a_signal_need_not_end_a_job() {
    let _agent = Agent::start("");
    ok(format_args!("submit sh -c 'trap \"touch open\" USR1; touch began; {GATE}'"));
    wait_for_file("began");
    ok("signal USR1 1");
    ends(1, Outcome::Exited, 0);
    jobcell("signal USR1 1").refused("only a running job");
}

fn held_jobs_wait_until_released() {
    let _agent = Agent::start("--cpus 1");
    ok(format_args!("submit --array 1-3 sh -c '{GATE}'"));
    jobcell("hold 1:1").refused("jobcell suspend");
    ok("hold 1");
    open_gate();
    cli("jobcell wait 1:1 && jobcell release 1:3 && jobcell wait 1:3").run().status(0);
    assert_eq!(ps("1", "state"), "ended held ended");
    cli("jobcell release --all && jobcell wait 1").run().status(0);
}

fn a_suspended_job_makes_no_progress() {
    let agent = Agent::start("");
    ok("submit sh -c 'while :; do echo; done >>ticks'");
    wait_for_file("ticks");
    ok("suspend 1");
    agent.crash();
    let _agent = Agent::start("");
    let before = read("ticks").len();
    let job = show(1);
    assert!(job["state"] == "suspended" && job["stats"]["suspended"] == true && read("ticks").len() == before, "{job}");
    jobcell("exec 1 true").refused("suspended");
    ok("resume 1");
    wait_until("progress", || read("ticks").len() > before);
    cli("jobcell suspend 1 && jobcell kill 1").run().status(0);
    ends(1, Outcome::Canceled, 143);
}

fn a_running_job_can_be_resized_within_what_is_free() {
    let _agent = Agent::start("--cpus 3 --memory 200M");
    ok(format_args!("submit --memory 16M sh -c '{GATE}; misbehave alloc 40'"));
    ok(format_args!("submit --memory 100M {WAITER}"));
    jobcell("resize 1 --memory 150M").refused("other jobs leave only");
    jobcell("resize 1").refused("nothing to change");
    ok("resize 1 --memory 80M --cpus 2");
    let used = &json("status")["used"];
    assert!(used["cpus"] == 3.0 && used["memory_bytes"] == 180 << 20, "{used}");
    assert_eq!(show(1)["spec"]["memory"], "80MiB");
    open_gate();
    ends(1, Outcome::Exited, 0);
    kill_all();
}

fn exec_runs_inside_the_job() {
    let _agent = Agent::start("");
    ok(format_args!("submit --memory 32M --env WORD=inside {WAITER}"));
    wait_for_processes("misbehave", 1);
    let ended =
        cli("echo input | jobcell exec 1 sh -c 'cat; echo $WORD; pgrep -c misbehave; echo aside >&2; exit 9'").run();
    assert_eq!((&*ended.status(9).stdout, &*ended.stderr), ("input\ninside\n1\n", "aside\n"));
    jobcell("exec 1 -- misbehave alloc 200").status(137);
    ends(1, Outcome::OutOfMemory, 137);
    jobcell("exec 1 true").refused("needs a running job");
}

fn exec_ends_with_its_caller() {
    let _agent = Agent::start("");
    ok(format_args!("submit {WAITER}"));
    let exec = cli("exec jobcell exec 1 sleep 600").start();
    wait_for_processes("sleep", 1);
    exec.end_with(Signal::KILL);
    wait_for_processes("sleep", 0);
    assert_eq!(show(1)["state"], "running");
    kill_all();
}

fn exec_has_a_terminal() {
    let _agent = Agent::start("");
    ok(format_args!("submit --env 'PS1=inner$ ' {WAITER}"));
    let mut terminal = Terminal::open();
    terminal.press("JOBCELL_HOME=home jobcell exec 1 bash --norc --noediting\n").expect("inner$ ");
    terminal.resize(30, 100).press("until stty size | grep '30 100'; do :; done; sleep 600\n");
    wait_for_processes("sleep", 1);
    terminal.press("\x03").expect("inner$ ").press("exit 6\n").expect_status(6);
    kill_all();
}

fn exec_never_keeps_a_job_from_ending() {
    let _agent = Agent::start("");
    for round in 0..repeats(20) {
        let id = ok(format_args!("submit {WAITER}"));
        let execs =
            [(); 2].map(|()| cli(format_args!("echo ready; while jobcell exec {id} true; do :; done")).start().ready());
        jitter(round, Duration::from_millis(40));
        // On cgroup v1, a process that joins during a freeze can leave it half done.
        cli(format_args!("jobcell suspend {id}; jobcell kill {id}")).run().status(0);
        assert_eq!(ends(&id, Outcome::Canceled, 143).cleanup.left, [""; 0]);
        execs.into_iter().for_each(|exec| drop(exec.finish()));
        jobcell(format_args!("exec {id} true")).refused("needs a running job");
    }
}
