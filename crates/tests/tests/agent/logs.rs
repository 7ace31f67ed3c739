//! A job's output.

use jobcell_core::Outcome;
use jobcell_tests::{Test, repeats, sh, tests, write};

use crate::common::*;

pub const TESTS: &[Test] = tests![
    logs_are_whole_bytes_and_the_streams_apart,
    following_begins_before_the_job_and_ends_with_it,
    a_cap_keeps_the_end_and_the_loss_is_reported,
    following_goes_on_through_rotations,
    a_reader_that_is_cut_off_gets_each_byte_once,
];

fn logs_are_whole_bytes_and_the_streams_apart() {
    let _agent = Agent::start("");
    sh("head -c 3000000 /dev/urandom >random").run().status(0);
    cli("jobcell submit --wait sh -c 'cat random; echo aside >&2' && jobcell logs 1 | cmp - random").run().status(0);
    assert_eq!(ok("logs --stderr 1"), "aside");
    assert_eq!(cli("jobcell logs 1 | head -c 1 >/dev/null").run().stderr, "");
    assert_eq!(cli("jobcell submit --wait true >/dev/null && jobcell logs 2").run().output(), "");
}

fn following_begins_before_the_job_and_ends_with_it() {
    let _agent = Agent::start("");
    ok(format_args!("submit --hold sh -c 'echo ready; {GATE}; printf last'"));
    let follower = cli("jobcell logs -f 1").start();
    ok("release 1");
    let follower = follower.ready();
    assert_eq!(ok("logs 1"), "ready");
    open_gate();
    assert_eq!(follower.finish().output(), "last");
}

fn a_cap_keeps_the_end_and_the_loss_is_reported() {
    let _agent = Agent::start("");
    ok("submit --log-cap 10K seq 100000");
    let lost = ends(1, Outcome::Exited, 0).usage.output_lost_bytes.unwrap() as usize;
    let (all, logs) = (sh("seq 100000").run().stdout, jobcell("logs 1"));
    assert!((5 << 10..=10 << 10).contains(&logs.stdout.len()) && logs.says("is not in its logs").stdout == all[lost..]);
}

fn following_goes_on_through_rotations() {
    let _agent = Agent::start("");
    let line = |step| format!("{step:0299}");
    ok(
        "submit --log-cap 1K sh -c 'for step in $(seq 12); do printf %0299d\\\\n $step; until [ -e $step ]; do sleep 0.02; done; done'",
    );
    let mut follower = cli("jobcell logs -f 1").start();
    for step in 1..=12 {
        assert_eq!(follower.line(), line(step));
        write(step.to_string(), "");
    }
    assert_eq!(follower.finish().output(), "");
}

fn a_reader_that_is_cut_off_gets_each_byte_once() {
    let (agent, lines) = (Agent::start(""), repeats(4_000_000));
    ok(format_args!("submit --wait seq {lines}"));
    let mut reader = cli("jobcell logs 1").start();
    assert_eq!(reader.line(), "1");
    agent.crash();
    let _agent = Agent::start("");
    assert!(reader.finish().output() == sh(format!("seq 2 {lines}")).run().output());
}
