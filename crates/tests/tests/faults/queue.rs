//! The agent, with its starter and its keepers.

use std::{fs, os::unix::net::UnixStream};

use jobcell_core::{Outcome, Report};
use jobcell_tests::{
    Ended, Process, Running, Signal, Test, read, tests, wait_for_file, wait_until, wait_until_clean, write,
};
use serde_json::Value;

use crate::{
    agent::{Agent, STATE, cli, jobcell, ok, serving, stop},
    jobs::{EXITS, ran_at_most_once_within_its_limits, starts},
    sweep::{ALL, Finding, Sabotage, check, sweep},
};

pub const TESTS: &[Test] = tests![from_submit_to_removal: Native, during_a_recovery: Native, a_store_is_never_served_read_only: Native, a_refused_thread_holds_up_no_request: Native];

/// Starts an agent, and waits until it serves or has given up. In the latter case a client starts the next.
fn start(sabotage: &Sabotage) -> Running {
    write("agent.log", "");
    let running = cli(format!("exec {} jobcell agent --cpus 2 >>agent.log 2>&1", sabotage.words())).start();
    // The call that fails may be the one that says so.
    let is_mute = || sabotage.spoilt().is_some_and(|call| call.contains("agent.log"));
    let serves =
        || read("agent.log").contains("serving") || is_mute() && UnixStream::connect("home/agent.sock").is_ok();
    wait_until(&format!("the agent under {}", sabotage.words()), || serves() || sabotage.has_ended());
    // As if a client had started it. Otherwise, after each death, clients would wait some seconds for its return.
    let _ = fs::write(format!("{STATE}/agent.lock"), [0]);
    running
}

fn ask(arguments: &str) -> Ended {
    let ended = cli(format_args!("timeout 40 jobcell {arguments}")).run();
    assert_ne!(ended.code(), 124, "it hangs: {ended}\n{}{}", read("agent.log"), read("sabotage.log"));
    ended
}

/// One fault may fail one request, with a message.
fn insist(arguments: &str) -> Result<String, String> {
    let first = Some(ask(arguments)).filter(|first| first.code() != 125 || !first.stdout.is_empty());
    let ended = first.unwrap_or_else(|| ask(arguments));
    check(ended.code() != 125 || !ended.stdout.is_empty(), &ended).map(|()| ended.stdout)
}

fn report(id: &str) -> Result<Report, String> {
    // SQLite takes EIO for damage, after which queued jobs wait to be released.
    if read("sabotage.log").contains("store.db") {
        jobcell(format_args!("release {id}"));
    }
    let mut job: Value = serde_json::from_str(&insist(&format!("wait --json {id}"))?).map_err(|it| it.to_string())?;
    serde_json::from_value(job["report"].take()).map_err(|error| error.to_string())
}

/// Removes every job with the command `removal`, stops the agent, and looks for what is left.
fn finish(sabotaged: Running, removal: &str) -> Finding {
    ask(removal);
    let found = insist("status").map(|_| Process::named("jobcell-queue"));
    found?.into_iter().for_each(|agent| stop(agent, Signal::TERM));
    check(sabotaged.finish().code() != 124, "the agent hangs")?;
    jobcell(removal);
    ok("gc");
    let jobs = ok("ps --all --json");
    stop(serving(), Signal::TERM);
    wait_until_clean();
    let files =
        cli(format!("cd {STATE}; find . -mindepth 2 ! -name cgroups.lock ! -path './damaged/*'")).run().output();
    check(jobs == "[]" && files.is_empty(), format_args!("left behind: {jobs} {files}"))
}

fn fresh_home() {
    let _ = fs::remove_dir_all("home");
}

fn from_submit_to_removal() {
    sweep(ALL, 400, |sabotage| {
        fresh_home();
        let job = EXITS.prepare();
        let agent = start(sabotage);
        let result = insist(&format!("submit --id a {job}")).and_then(|_| Ok((report("a")?, insist("logs a")?)));
        let finished = finish(agent, "rm a");
        let (report, log) = match result {
            Err(refusal) if refusal.contains("cannot be enforced") && starts() == 0 => return finished,
            result => result?,
        };
        let has_died = sabotage.fault == "CRASH" || sabotage.kills() && sabotage.process > 0;
        EXITS.judge(&report, if has_died { &[Outcome::Lost, Outcome::Signaled] } else { &[] })?;
        check(sabotage.process > 0 || has_died || report.outcome == EXITS.outcome, format_args!("{report:?}"))?;
        let is_accounted = log == "said\n" || report.usage.output_lost_bytes == Some(5);
        check(report.outcome != EXITS.outcome || is_accounted, format_args!("the log is {log:?}"))?;
        ran_at_most_once_within_its_limits().and(finished)
    });
}

/// The agent that recovers finds a job that has ended meanwhile, one that runs, and one that waits for room.
fn during_a_recovery() {
    sweep(ALL, 400, |sabotage| {
        fresh_home();
        cli("rm -f started-* ended running; mkfifo ended running").run().status(0);
        let first = Agent::start("--cpus 2");
        for (id, code) in [("ended", 3), ("running", 4)] {
            ok(format_args!("submit --id {id} sh -c 'echo >>started-{id}; cat {id}; exit {code}'"));
            wait_for_file(format!("started-{id}"));
        }
        ok("submit --id queued --cpus 2 sh -c 'echo >>started-queued; exit 5'");
        first.crash();
        write("ended", "");
        wait_until("a job to end", || Process::named("jobcell-keeper").len() == 1);
        let agent = start(sabotage);
        write("running", "");
        let statuses = ["ended", "running", "queued"].map(|id| report(id).map(|report| report.exit_status));
        let finished = finish(agent, "gc --older-than 0");
        let may_fail = sabotage.process > 0 || sabotage.fault == "CRASH";
        let are_true = matches!(statuses, [Ok(3), Ok(4), Ok(last)] if last == 5 || may_fail && last > 124);
        check(are_true, format_args!("{statuses:?}"))?;
        check(cli("find started-* -size +1c").run().output().is_empty(), "a job ran twice").and(finished)
    });
}

fn a_store_is_never_served_read_only() {
    drop(Agent::start(""));
    let strace = format!("strace -o trace -P $HOME/{STATE}/store.db-wal -e inject=openat:error=EMFILE:when=1");
    cli(format!("{strace} jobcell agent")).run().status(125).says("readonly");
    let _agent = Agent::start("");
    ok("submit --wait true");
}

fn a_refused_thread_holds_up_no_request() {
    let agent = Agent::start("");
    ok("submit --wait echo said");
    let process = agent.process();
    let strace =
        cli(format!("exec strace -o trace -e inject=clone,clone3:error=EAGAIN -p {} 2>said", process.pid)).start();
    wait_until("strace", || fs::read_to_string("said").is_ok_and(|said| said.contains("attached")));
    assert_eq!(ask("logs 1").output(), "said");
    strace.end_with(Signal::TERM);
}
