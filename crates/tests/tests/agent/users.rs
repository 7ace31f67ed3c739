//! An agent that root runs for a group.

use jobcell_tests::{Ended, Test, read, sh, tests, write};

use crate::common::*;

pub const TESTS: &[Test] = tests![
    a_job_runs_as_its_submitter,
    users_see_and_touch_only_their_own_jobs,
    no_option_gives_a_user_more_than_they_have,
    those_outside_the_group_are_not_served,
    users_get_fair_shares,
    a_client_gives_its_environment_to_no_other_user,
];

pub const ANN: u32 = 4001;
pub const BOB: u32 = 4002;
pub const SHARED: &str = "--group 4000 --cpus 4";

/// Runs a command as a member of the agent's group.
pub fn as_member(uid: u32, command: impl std::fmt::Display) -> Ended {
    cli(format_args!("setpriv --reuid {uid} --regid {uid} --groups 4000,4100 {command}")).run()
}

/// Runs `jobcell ARGUMENTS` as one.
pub fn member(uid: u32, arguments: impl std::fmt::Display) -> Ended {
    as_member(uid, format_args!("jobcell {arguments}"))
}

fn a_job_runs_as_its_submitter() {
    let _agent = Agent::start(SHARED);
    member(ANN, "submit --wait sh -c 'id -u; id -G; grep CapEff /proc/self/status'").status(0);
    assert_eq!(member(ANN, "logs 1").output(), "4001\n4001 4000 4100\nCapEff:\t0000000000000000");
    member(ANN, format_args!("submit {WAITER}")).status(0);
    assert_eq!(member(ANN, "exec 2 id -u").output(), "4001");
    ok("submit --user 4002:4002 --wait id -u");
    assert_eq!(ok("logs 3"), "4002");
    for options in ["", "--scratch"] {
        let id = ok(format_args!("submit --user daemon {options} --wait printenv HOME USER"));
        assert_eq!(ok(format_args!("logs {id}")), "/usr/sbin\ndaemon");
    }
    kill_all();
}

fn users_see_and_touch_only_their_own_jobs() {
    let _agent = Agent::start(SHARED);
    member(ANN, format_args!("submit --id mine {WAITER}")).status(0);
    for request in
        ["show", "logs", "wait", "events", "ps", "kill", "hold", "release", "suspend", "resume", "retry", "rm"]
    {
        member(BOB, format_args!("{request} 1")).refused("there is no job 1");
    }
    for request in ["exec 1 true", "resize 1 --pids 1", "signal KILL 1", "show mine"] {
        member(BOB, request).refused("there is no job");
    }
    for request in ["events", "kill --all", "wait --all", "rm --all"] {
        assert_eq!(member(BOB, request).output(), "");
    }
    assert_eq!(member(BOB, "ps --all --json").output(), "[]");
    assert_eq!(member(BOB, "submit --id mine --wait true").output(), "mine");
    assert_eq!(member(ANN, "gc --older-than 0").output(), "removed 0 jobs");
    member(BOB, "drain").refused("only the agent's own user");
    member(BOB, "submit --cpu-weight 101 --request-cpus 0.01 true").refused("at most 100");
    assert_eq!([ps("--all", "id"), ps("--all", "uid"), ps("--all", "state")], ["1 2", "4001 4002", "running ended"]);
    kill_all();
}

fn no_option_gives_a_user_more_than_they_have() {
    let _agent = Agent::start_with(SHARED, |script| script.after("ulimit -n 4096"));
    sh("mkdir -m 700 closed && cp /bin/true closed && mkdir closed/open").run().status(0);
    write("closed/secret", "secret");
    member(ANN, "submit --user root true").refused("only root");
    member(ANN, "submit --read-bps closed/secret:1M true").refused("by its device");
    member(ANN, "submit --wait closed/true").status(126);
    member(ANN, "submit --wait --workdir closed/open true").status(125);
    member(ANN, "submit --wait --rlimit nofile=100000 true").status(125);
    member(ANN, "submit --wait --no-namespaces cat closed/secret").status(1);
    member(ANN, format_args!("submit --wait ls {STATE}")).status(2);
}

fn those_outside_the_group_are_not_served() {
    for options in ["", SHARED] {
        let _agent = Agent::start(options);
        cli("jobcell submit true").as_user().run().refused("you may not use");
        sh("chmod 666 home/agent.sock").run().status(0);
        cli("jobcell submit true").as_user().run().refused("does not serve you");
    }
    member(ANN, "ps").refused("only they can start");
    jobcell("agent --group no-such-group").refused("there is no group");
    cli("chmod 777 home && jobcell agent --group 4000").run().refused("others can change");
}

fn users_get_fair_shares() {
    let _agent = Agent::start("--group 4000 --cpus 1");
    sh("touch order && chmod 666 order").run().status(0);
    ok("drain");
    member(ANN, "submit --array 1-4 --priority 100 sh -c 'printf a >>order'").status(0);
    member(BOB, "submit --array 1-2 sh -c 'printf b >>order'").status(0);
    cli("jobcell drain --off && jobcell wait --all").run().status(0);
    assert_eq!(read("order"), "ababaa");
}

fn a_client_gives_its_environment_to_no_other_user() {
    let _agent = Agent::start_with("", |script| script.as_user());
    jobcell("submit true").refused("is user 65534's agent");
}
