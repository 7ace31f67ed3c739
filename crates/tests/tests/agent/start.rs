//! How an agent starts and ends.

use std::os::unix::{fs::PermissionsExt, net::UnixDatagram};

use jobcell_core::Outcome;
use jobcell_tests::{AS_USER, Process, Signal, Test, in_parallel, repeats, sh, tests, wait_for_file, wait_until};

use crate::common::*;

pub const TESTS: &[Test] = tests![
    racing_clients_start_one_agent,
    an_agent_that_a_client_started_keeps_nothing_of_its_caller,
    a_waiting_client_starts_the_agent_again,
    sigterm_is_one_line_and_jobs_run_on,
    a_second_agent_is_refused,
    an_agent_started_by_hand_takes_over_and_its_options_stay,
    systemd_is_told_when_it_serves,
    a_home_may_be_deeper_than_a_socket_address,
    an_agent_whose_home_is_removed_ends,
    a_user_has_an_agent_with_no_set_up,
    an_agent_keeps_to_its_own_steward_through_an_upgrade: Native,
    a_user_is_told_that_logging_out_ends_the_agent: Systemd,
    jobs_outlast_a_restart_of_the_agents_unit: Systemd,
];

fn racing_clients_start_one_agent() {
    let count = repeats(40).max(4);
    in_parallel(count, count, |_| drop(ok("submit --wait true")));
    assert_eq!(ok("ps --all | grep -c 'exit 0'"), count.to_string());
    assert_eq!(sh(format!("grep -c serving {STATE}/agent.log")).run().output(), "1");
    stop(serving(), Signal::TERM);
}

fn an_agent_that_a_client_started_keeps_nothing_of_its_caller() {
    // `cat` ends only when nothing holds the pipe.
    cli("jobcell ps 7>&1 | cat").run().status(0);
    let agent = serving();
    assert_eq!(agent.status("NSsid"), agent.pid.to_string());
    assert_eq!(std::fs::read_link(format!("/proc/{}/cwd", agent.pid)).unwrap().to_str(), Some("/"));
    stop(agent, Signal::TERM);
}

fn a_waiting_client_starts_the_agent_again() {
    let waiting = cli(format_args!("jobcell submit --wait sh -c 'touch began; {GATE}; exit 5'")).start();
    wait_for_file("began");
    stop(serving(), Signal::KILL);
    open_gate();
    waiting.finish().status(5);
    stop(serving(), Signal::TERM);
}

fn sigterm_is_one_line_and_jobs_run_on() {
    let mut agent = Agent::start("");
    ok(format_args!("submit sh -c '{GATE}'"));
    let before = agent.log();
    agent.end_with(Signal::TERM).status(0);
    let (last, me) = (agent.log().replace(&before, ""), Process::new(std::process::id()));
    assert!(
        last.lines().count() == 1 && last.contains(&format!("SIGTERM from process {} ({})", me.pid, me.name())),
        "{last}"
    );
    let _agent = Agent::start("");
    assert_eq!(show(1)["state"], "running");
    open_gate();
    ends(1, Outcome::Exited, 0);
}

fn a_second_agent_is_refused() {
    let agent = Agent::start("");
    jobcell("agent").refused(&format!("as process {}", agent.process().pid));
    assert_eq!(serving(), agent.process());
}

fn an_agent_started_by_hand_takes_over_and_its_options_stay() {
    ok(format_args!("submit sh -c '{GATE}'"));
    let first = serving();
    drop(Agent::start("--cpus 7 --memory 300M"));
    assert!(!first.is_alive());
    let capacity = &json("status")["capacity"];
    assert!(capacity["cpus"] == 7.0 && capacity["memory_bytes"] == 300 << 20, "{capacity}");
    open_gate();
    ends(1, Outcome::Exited, 0);
    stop(serving(), Signal::TERM);
}

fn systemd_is_told_when_it_serves() {
    let manager = UnixDatagram::bind("notify").unwrap();
    let agent = Agent::launch("", |script| script.after("export NOTIFY_SOCKET=$PWD/notify"));
    let mut message = [0; 64];
    let length = manager.recv(&mut message).unwrap();
    assert_eq!((message[..length].trim_ascii(), serving()), (&b"READY=1"[..], agent.process()));
}

fn a_home_may_be_deeper_than_a_socket_address() {
    let script =
        "jobcell submit --wait echo deep >/dev/null && jobcell logs 1 && kill $(jobcell status --json | jq .pid)";
    assert_eq!(cli(script).after(&format!("JOBCELL_HOME=$PWD/{}", "long/".repeat(40))).run().output(), "deep");
}

fn an_agent_whose_home_is_removed_ends() {
    let agent = serving();
    sh("rm -r home").run().status(0);
    wait_until("the agent to end", || !agent.is_alive());
}

fn a_user_has_an_agent_with_no_set_up() {
    // The host's own agent, if it has one, is hidden.
    let user = |script: &str| {
        sh(format!("unshare -m sh -c 'mount -t tmpfs none /var/lib && exec \"$@\"' sh {AS_USER} {script}")).run()
    };
    assert_eq!(user("sh -c 'jobcell submit --wait id -u >/dev/null && jobcell logs 1'").output(), "65534");
    let state = std::fs::metadata(".local/state/jobcell/state").unwrap();
    assert_eq!(state.permissions().mode() & 0o777, 0o700);
    user("jobcell submit --memory 64M true").refused("memory");
    user("sh -c 'kill $(jobcell status --json | jq .pid)'").status(0);
}

fn a_user_is_told_that_logging_out_ends_the_agent() {
    let script =
        "jobcell submit --memory 16M --wait misbehave alloc 200; status=$?; kill $(jobcell status --json | jq .pid)";
    let login = format!(
        "runuser --login visitor -c 'cd '$PWD' && export PATH='$PATH' JOBCELL_HOME=$PWD/home && {script}; exit $status'"
    );
    let ended = sh(format!("useradd visitor --home-dir / && {login}")).run();
    assert!(ended.status(137).stderr.contains("loginctl enable-linger"), "{ended}");
}

/// The unit has the properties of those in packaging/.
fn jobs_outlast_a_restart_of_the_agents_unit() {
    let properties = "-p Type=notify -p Restart=always -p Delegate=yes -p KillMode=process";
    cli(format_args!("systemd-run --quiet --collect --unit queue -E JOBCELL_HOME {properties} jobcell agent"))
        .run()
        .status(0);
    ok(format_args!("submit --memory 16M sh -c 'touch began; {GATE}; exec misbehave alloc 200'"));
    wait_for_file("began");
    sh("systemctl daemon-reload && systemctl restart queue").run().status(0);
    assert_eq!(sh("systemctl show --value -p MainPID queue").run().output(), serving().pid.to_string());
    assert_eq!(show(1)["state"], "running");
    open_gate();
    ends(1, Outcome::OutOfMemory, 137);
    ok("submit --memory 16M --wait true");
    sh("systemctl stop queue").run().status(0);
}

fn an_agent_keeps_to_its_own_steward_through_an_upgrade() {
    sh("mkdir bin && cp $(which jobcell jobcell-queue jobcell-steward) bin").run().status(0);
    cli("bin/jobcell status && ln -sf /bin/false bin/jobcell-steward").run().status(0);
    assert_eq!(ok("submit --wait --fetch /etc/passwd ls >/dev/null && jobcell logs 1"), "passwd");
    stop(serving(), Signal::TERM);
}
