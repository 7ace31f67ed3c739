//! Groups and dependencies in the agent's queue.

use jobcell_core::Outcome;
use jobcell_tests::{AS_USER, Test, USER, tests, wait_for_file, wait_until};

use crate::{
    common::{Agent, GATE, cli, ends, jobcell, ok, open_gate, show},
    describe, outcomes,
};

pub const TESTS: &[Test] = tests![
    a_group_is_one_job_that_outlives_the_agent,
    a_member_has_only_its_submitters_rights,
    a_job_waits_for_others_across_a_crash,
    a_failure_is_passed_on_and_can_be_retried,
    each_gpu_has_one_job_at_a_time
];

fn a_group_is_one_job_that_outlives_the_agent() {
    let agent = Agent::start("");
    let work = format!("echo $JOBCELL_ID $FROM_CALLER; : >up; {GATE}; [ $JOBCELL_RESTARTS = 1 ]");
    let again = "restart = 'on-failure'; restart_delay = '10ms'; health.cmd = 'true'";
    describe("id = 'g'; memory = '64M'", &[("help", "sleep 99", "role = 'sidecar'"), ("work", &work, again)]);
    cli("FROM_CALLER=yes jobcell submit --file group.toml").run().output();
    wait_for_file("up");
    wait_until("a passed check", || show("g")["stats"]["healthy"] == true);
    assert!(ok("ps").ends_with("(group of help, work)"));
    assert_eq!(ok("exec g printenv JOBCELL_MEMBER"), "work");
    ok("suspend g");
    assert_eq!(show("g")["stats"]["suspended"], true);
    ok("resize g --memory 48M");
    ok("resume g");
    agent.crash();
    open_gate();
    let _agent = Agent::start("");
    assert_eq!(outcomes(&ends("g", Outcome::Exited, 0)), "help:canceled work:exited");
    assert_eq!(ok("logs g"), "g yes\ng yes");
}

fn a_member_has_only_its_submitters_rights() {
    let _agent = Agent::start(&format!("--group {USER}"));
    let submit = || cli(format!("{AS_USER} jobcell submit --wait --file group.toml")).run();
    describe("", &[("a", "id -u", "user = 'root'")]);
    submit().refused("only root may give --user");
    describe("", &[("a", "id -u", ""), ("b", "id -u", "role = 'finalizer'")]);
    assert_eq!(ok(format!("logs {}", submit().output())), format!("{USER}\n{USER}"));
}

fn a_job_waits_for_others_across_a_crash() {
    let agent = Agent::start("--cpus 8");
    ok(format!("submit --id make --array 1-2 sh -c '{GATE}; echo made >>log'"));
    ok("submit --id early --wait true");
    for _ in 0..2 {
        ok("submit --id use --after make,early sh -c 'echo used >>log'");
    }
    ok("submit --id free --after early --wait true");
    ok("rm early");
    agent.crash();
    let _agent = Agent::start("--cpus 8");
    ok("hold use");
    ok("release use");
    assert_eq!(show("use")["waiting"], "it waits for job make to succeed");
    open_gate();
    ends("use", Outcome::Exited, 0);
    assert_eq!(jobcell_tests::read("log"), "made\nmade\nused\n");
    jobcell("submit --after nobody true").refused("there is no job nobody");
}

fn a_failure_is_passed_on_and_can_be_retried() {
    let _agent = Agent::start("");
    ok("submit --id a --hold sh -c 'sleep 0.2; [ $JOBCELL_ATTEMPT = 2 ] && : >made'");
    ok("submit --id b --after a test -e made");
    ok("submit --id c --after b test -e made");
    ok("release a");
    assert!(ends("c", Outcome::FailedToStart, 125).message.contains("job b has failed"));
    jobcell("submit --id late --after a --wait test -e made").status(125);
    ok("retry --all --wait");
    ok("submit --id d --hold true");
    ok("submit --id e --after d true");
    ok("kill --all");
    assert_eq!(ok("events e").matches("ended").count(), 1, "{}", ok("events e"));
}

fn each_gpu_has_one_job_at_a_time() {
    cli("mknod gpu0 c 240 0 && mknod gpu1 c 240 1").run().output();
    let _agent = Agent::start_with("--cpus 8", |agent| agent.after("export JOBCELL_GPUS=$HOME/gpu0,$HOME/gpu1"));
    jobcell("submit --gpus 3 true").refused("the agent has 2");
    ok(format!("submit --id first --gpus 1 --array 1-2 sh -c '{GATE}'"));
    ok("submit --id next --gpus 1 true");
    describe("id = 'none'", &[("a", "true", ""), ("b", "true", "")]);
    ok("submit --wait --file group.toml");
    describe("id = 'both'", &[("a", "test $JOBCELL_GIVEN_GPUS", "gpus = 1"), ("b", "true", "gpus = 1")]);
    ok("submit --file group.toml");
    assert_eq!(show("next")["waiting"], "it needs 1 of the GPUs, with 0 free");
    open_gate();
    ok("wait --all");
}
