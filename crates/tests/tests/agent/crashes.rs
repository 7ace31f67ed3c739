//! No job notices the agent's death.

use std::{fs, time::Duration};

use jobcell_core::{OomLimit, Outcome};
use jobcell_tests::{
    Cgroup, Process, Signal, Test, jitter, read, repeats, sh, tests, wait_for_file, wait_until, wait_until_clean, write,
};

use crate::common::*;

pub const TESTS: &[Test] = tests![
    a_batch_runs_exactly_once_under_a_sigkill_loop,
    a_submit_that_is_cut_short_runs_once,
    an_oom_is_reported_whenever_the_agent_comes_back,
    a_job_that_ends_meanwhile_has_its_report_and_output,
    a_timeout_holds_without_an_agent,
    killing_the_agents_cgroup_spares_the_jobs,
    a_reused_pid_is_left_alone,
    after_a_reboot_queued_jobs_run_and_running_ones_are_lost,
    a_reboot_in_a_fast_batch_runs_nothing_twice,
    a_killed_keeper_loses_only_its_own_job,
    clients_ride_through_a_restart,
    a_cancel_and_a_hold_outlast_a_crash,
    descriptors_and_threads_stay_flat,
];

/// Compresses and prints every file of a tree.
fn a_batch_runs_exactly_once_under_a_sigkill_loop() {
    let count = repeats(600);
    fs::create_dir("tree").unwrap();
    let text = |file: usize| (0..file * 37 % 3000).map(|line| format!("line {line} of {file}\n")).collect::<String>();
    (0..count).for_each(|file| write(format!("tree/file {file:03}"), text(file)));
    let mut agent = Agent::start("--cpus 2");
    let job = r#"sh -c 'echo "$1" >>started && xz -0 --keep "$1" && cat "$1"' sh {}"#;
    let batch =
        cli(format_args!("ls tree/* | jobcell submit --id batch --memory 64M --each - --wait -- {job}")).start();
    let mut crashes = 0;
    while batch.process().is_alive() && crashes < repeats(200) {
        jitter(crashes, Duration::from_millis(60 * 600 / count as u64));
        agent.crash();
        // Some crashes hit the start itself.
        crashes += 1;
        agent = if crashes % 4 == 0 { Agent::launch("--cpus 2", |script| script) } else { Agent::start("--cpus 2") };
    }
    batch.finish().status(0);
    assert!(crashes >= 3, "only {crashes} crashes");
    agent.crash();
    let _agent = Agent::start("");
    assert_eq!(sh("sort started").run().output(), sh("ls tree/* | grep -v xz").run().output());
    let all: String = (0..count).map(text).collect();
    assert!(sh("xz -dc tree/*.xz").run().stdout == all && jobcell("logs batch").stdout == all);
    assert_eq!(ok("events | grep -c 'ended: exit 0'"), count.to_string());
}

fn a_submit_that_is_cut_short_runs_once() {
    let rounds = repeats(60);
    for round in 0..rounds {
        let agent = Agent::start("");
        let submit = |id: &str, mark| format!("jobcell submit {id} sh -c 'echo {mark} >>marks'");
        let named = submit(&format!("--id job{round}"), format!("a{round}"));
        let clients = [cli(&named).start(), cli(submit("", format!("b{round}"))).start()];
        jitter(round, Duration::from_millis(15 * 60 / rounds as u64));
        agent.crash();
        let _agent = Agent::start("");
        for client in clients {
            client.finish().status(0);
        }
        cli(format_args!("{named} && jobcell wait --all")).run().status(0);
    }
    assert_eq!(sh("sort marks | uniq -u | wc -l").run().output(), (2 * rounds).to_string());
    assert_eq!(read("marks").lines().count(), 2 * rounds);
}

fn an_oom_is_reported_whenever_the_agent_comes_back() {
    for before in [true, false] {
        let agent = Agent::start("");
        let id = ok(format_args!("submit --memory 16M sh -c 'touch began; {GATE}; exec misbehave alloc 200'"));
        wait_for_file("began");
        agent.crash();
        let agent = before.then(|| Agent::start(""));
        open_gate();
        wait_for_processes("jobcell-keeper", 0);
        let _agent = agent.unwrap_or_else(|| Agent::start(""));
        assert_eq!(ends(id, Outcome::OutOfMemory, 137).oom.limit, Some(OomLimit::Job));
        sh("rm began open").run().status(0);
    }
}

fn a_job_that_ends_meanwhile_has_its_report_and_output() {
    let (agent, lines) = (Agent::start(""), repeats(2_000_000));
    ok(format_args!("submit sh -c 'touch began; {GATE}; seq {lines}; exit 7'"));
    wait_for_file("began");
    agent.crash();
    open_gate();
    wait_until_clean();
    let _agent = Agent::start("");
    ends(1, Outcome::Exited, 7);
    assert!(ok("logs 1") == sh(format!("seq {lines}")).run().output());
}

fn a_timeout_holds_without_an_agent() {
    let agent = Agent::start("");
    ok(format_args!("submit --timeout 2 {WAITER}"));
    agent.crash();
    wait_until_clean();
    let _agent = Agent::start("");
    ends(1, Outcome::TimedOut, 124);
}

fn killing_the_agents_cgroup_spares_the_jobs() {
    let unit = Cgroup::new("unit");
    let mut agent = Agent::start_with("", |script| script.under(&unit));
    ok(format_args!("submit sh -c 'echo before; touch began; {GATE}; echo after'"));
    wait_for_file("began");
    let own = Cgroup::of(agent.process().pid);
    let listed: String = own
        .dirs()
        .filter(|dir| unit.dirs().any(|unit| dir.starts_with(unit)))
        .map(|dir| read(dir.join("cgroup.procs")))
        .collect();
    assert!(listed.lines().any(|pid| pid == agent.process().pid.to_string()));
    sh(format!("kill -9 {}", listed.replace('\n', " "))).run();
    agent.end_with(Signal::KILL);
    open_gate();
    let agent = Agent::start("");
    ends(1, Outcome::Exited, 0);
    assert_eq!(ok("logs 1"), "before\nafter");
    drop(agent);
    wait_until("the unit to be empty", || unit.descendants().is_empty());
}

fn a_reused_pid_is_left_alone() {
    let agent = Agent::start("");
    ok(format_args!("submit {WAITER}"));
    let old = [wait_for_processes("misbehave", 1)[0], wait_for_processes("jobcell-keeper", 1)[0]];
    agent.crash();
    old[1].signal(Signal::KILL);
    wait_until("the pids to be free", || old.iter().all(|process| process.state().is_none()));
    let decoys = old.map(|process| {
        write("/proc/sys/kernel/ns_last_pid", (process.pid - 1).to_string());
        sh("exec sleep 600").start()
    });
    assert_eq!(decoys.each_ref().map(|decoy| decoy.process()), old);
    let _agent = Agent::start("");
    ok("kill 1");
    ends(1, Outcome::Lost, 125);
    for decoy in decoys {
        decoy.end_with(Signal::USR1).status(128 + 10);
    }
}

/// Ends the agent and every job at once, and then shows the next agent another boot id.
fn reboot(agent: Agent, options: &str) -> Agent {
    agent.crash();
    kill_everything();
    Agent::start_after_a_reboot(options)
}

fn after_a_reboot_queued_jobs_run_and_running_ones_are_lost() {
    let agent = Agent::start("--cpus 2");
    ok(format_args!("submit --array 1-2 sh -c 'echo x >>marks; exec {WAITER}'"));
    ok("submit --array 1-3 true");
    wait_for_processes("misbehave", 2);
    // A record that had not reached the disk is gone.
    sh(format!("rm -r {STATE}/keepers/1.1.*")).run().status(0);
    let _agent = reboot(agent, "");
    for id in ["1:1", "1:2"] {
        let report = ends(id, Outcome::Lost, 125);
        assert_eq!((report.exit_code, report.signal), (None, None));
    }
    ok("wait 2");
    assert_eq!(read("marks"), "x\nx\n");
}

fn a_reboot_in_a_fast_batch_runs_nothing_twice() {
    let (agent, count) = (Agent::start("--cpus 2"), repeats(600));
    ok(format_args!("submit --array 1-{count} sh -c 'echo $JOBCELL_INDEX >>marks'"));
    wait_until("a third of the jobs", || {
        fs::read_to_string("marks").is_ok_and(|marks| marks.lines().count() > count / 3)
    });
    let _agent = reboot(agent, "--cpus 2");
    jobcell("wait 1");
    assert_eq!(sh("sort marks | uniq -d").run().output(), "");
    let tally = &show(1)["tally"];
    assert!(tally["failed"].as_u64() <= Some(2 + 32), "{tally}");
    assert!(read("marks").lines().count() as u64 >= tally["succeeded"].as_u64().unwrap(), "{tally}");
}

fn a_killed_keeper_loses_only_its_own_job() {
    let agent = Agent::start("--cpus 2");
    ok(format_args!("submit {WAITER}"));
    wait_for_processes("misbehave", 1);
    let keeper = wait_for_processes("jobcell-keeper", 1)[0];
    ok(format_args!("submit sh -c '{GATE}'"));
    keeper.signal(Signal::KILL);
    ends(1, Outcome::Lost, 125);
    assert!(agent.log().contains("job 1: "), "{}", agent.log());
    open_gate();
    ends(2, Outcome::Exited, 0);
}

fn clients_ride_through_a_restart() {
    let agent = Agent::start("");
    ok(format_args!("submit sh -c 'echo one; {GATE}; echo two; exit 3'"));
    let [mut logs, mut events, wait] =
        ["logs -f 1", "events -f", "wait 1"].map(|it| cli(format_args!("exec jobcell {it}")).start());
    assert_eq!(logs.line(), "one");
    assert!(events.line().ends_with("1 submitted") && events.line().ends_with("1 started"));
    agent.crash();
    open_gate();
    let _agent = Agent::start("");
    assert_eq!(logs.finish().output(), "two");
    assert!(events.line().ends_with("1 ended: exit 3"));
    assert_eq!(events.end_with(Signal::TERM).stdout, "");
    wait.finish().status(3);
}

fn a_cancel_and_a_hold_outlast_a_crash() {
    let agent = Agent::start("--cpus 1");
    ok(format_args!("submit --array 1-2 {WAITER}"));
    ok("hold 1:2");
    wait_for_processes("misbehave", 1);
    let keeper = wait_for_processes("jobcell-keeper", 1)[0];
    keeper.signal(Signal::STOP);
    let kill = cli("exec jobcell kill 1:1").start();
    wait_until("the cancel to be stored", || ps("", "state") == "stopping held");
    kill.end_with(Signal::KILL);
    agent.crash();
    keeper.signal(Signal::CONT);
    let _agent = Agent::start("");
    ends("1:1", Outcome::Canceled, 143);
    assert_eq!(ps("", "state"), "held");
}

fn descriptors_and_threads_stay_flat() {
    let agent = Agent::start("--cpus 2");
    let process = agent.process();
    let count = |what: &str, process: Process| names(format_args!("/proc/{}/{what}", process.pid)).len();
    ok("submit --wait true");
    let before = (count("fd", process), count("task", process));
    ok(format_args!("submit --array 1-{} --wait true", repeats(500)));
    wait_until("the counts to be as before", || count("fd", process) <= before.0 && count("task", process) <= before.1);
    wait_until("the keepers' records to go", || {
        !names(format_args!("{STATE}/keepers")).iter().any(|name| name.starts_with("2."))
    });
    assert_eq!(names(format_args!("{STATE}/jobs")), [""; 0]);
}
