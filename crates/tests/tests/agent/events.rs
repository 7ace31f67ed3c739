//! The order of events, and consumers.

use jobcell_tests::{Test, tests};
use serde_json::Value;

use crate::common::*;

pub const TESTS: &[Test] = tests![every_change_has_its_event_in_order, a_consumer_resumes_where_it_stopped];

#[track_caller]
fn events(arguments: &str) -> Vec<Value> {
    ok(format_args!("events --json {arguments}")).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn every_change_has_its_event_in_order() {
    let _agent = Agent::start("");
    ok("submit --hold --array 1-1000 true");
    ok(format_args!("submit --id one --hold {WAITER}"));
    let steps = "for step in release suspend resume 'resize --pids 9' kill wait; do jobcell $step one; done";
    cli(steps).run().status(143);
    let own = events("one");
    assert_eq!(column(&own, "kind"), "submitted released started suspended resumed resized stopping ended");
    assert_eq!(column(&own, "state"), "held queued running suspended running running stopping ended");
    assert_eq!(own[7]["report"], show("one")["report"]);
    cli("jobcell rm one && jobcell kill 1:5-1000").run().status(0);
    assert_eq!(column(&events(""), "seq"), "1 2 3 4 5 6 7 8 9 10 11");
    let last = events("--after 9");
    assert_eq!([column(&last, "id"), column(&last, "count")], ["one 1:5-1000", "1 996"]);
}

fn a_consumer_resumes_where_it_stopped() {
    let agent = Agent::start("");
    let next = |options: &str| column(&events(&format!("--consumer {options}")), "seq");
    ok("submit --wait true");
    assert_eq!([next("a"), next("a"), next("b --no-ack"), next("b --ack 1")], ["1 2 3", "", "1 2 3", ""]);
    ok("submit --hold true");
    agent.crash();
    let _agent = Agent::start("");
    assert_eq!([next("a"), next("b")], ["4", "2 3 4"]);
    jobcell("events --consumer a --ack 99").refused("there is no event 99");
    assert_eq!([next("a --forget"), next("a")], ["", "1 2 3 4"]);
    ok("submit --hold true");
    jobcell("events --consumer a >/dev/full").refused("cannot write");
    assert_eq!(next("a"), "5");
}
