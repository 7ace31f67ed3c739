//! A runner or a steward that is killed.

use std::{thread, time::Duration};

use jobcell_core::{CleanupState, Outcome};
use jobcell_tests::{MuteFileSystem, Process, Signal, Test, read, repeats, tests, wait_until, wait_until_clean};
use rustix::process::{Pid, kill_process};

use crate::{inputs::stalling, job, nothing_remains, remains, run};

pub const TESTS: &[Test] = tests![
    the_steward_finishes_when_its_runner_is_killed,
    the_next_steward_finishes_for_one_that_was_killed,
    a_steward_may_be_killed_or_canceled_at_any_instant,
    a_damaged_record_stops_nothing,
    the_scratch_of_an_unkillable_job_goes_when_the_job_does: Fuse,
];

const WAITING: &str = "--output out sh -c 'echo 1 >out; echo ready; sleep 99'";

fn the_steward_finishes_when_its_runner_is_killed() {
    let ended = job(WAITING).start().ready().end_with(Signal::KILL);
    assert_eq!((ended.report().outcome, &*read("out")), (Outcome::Canceled, "1\n"));
    nothing_remains();
    wait_until_clean();
}

fn the_next_steward_finishes_for_one_that_was_killed() {
    let web = stalling();
    let bystander = job(WAITING).start().ready();
    let its_own = remains();
    let preparing = job(format!("--fetch {} true", web.url("f"))).start();
    wait_until("a request", || !web.requests().is_empty());
    for running in [preparing, job(WAITING).start().ready()] {
        running.process().descendant("jobcell-steward").signal(Signal::KILL);
        assert_eq!(running.finish().status(125).report().outcome, Outcome::Lost);
    }
    assert_ne!(remains(), its_own);
    wait_until("a steward to finish the others' work", || {
        job("--scratch true").run().exited(0);
        remains() == its_own
    });
    bystander.end_with(Signal::TERM).outcome(Outcome::Canceled, 143);
    wait_until_clean();
}

fn a_steward_may_be_killed_or_canceled_at_any_instant() {
    run("mkdir d; seq 300 | (cd d; xargs touch); tar -cf d.tar d");
    for round in 0..repeats(80) {
        let running = job(format!("--fetch d.tar --output d:out/{round} true")).start();
        thread::sleep(Duration::from_micros(round as u64 * 700));
        match round % 2 {
            0 => running.signal(Signal::TERM),
            _ => running.process().family().get(1).into_iter().for_each(|steward| {
                let _may_have_ended = kill_process(Pid::from_raw(steward.pid as i32).unwrap(), Signal::KILL);
            }),
        }
        running.finish();
    }
    wait_until("the end of what they have started", || Process::all().len() == 2);
    job("--scratch true").run().exited(0);
    run("rm -rf home/kept");
    nothing_remains();
    job("--fetch d.tar --output d:out/last true").run().exited(0);
    assert_eq!(run("for d in out/*/; do ls $d | wc -l; done | sort -u"), "300");
    wait_until_clean();
}

fn the_scratch_of_an_unkillable_job_goes_when_the_job_does() {
    let mut mute = MuteFileSystem::mount("mute");
    let running = job("--output out --grace 0.2 sh -c 'echo 1 >out; cat ~/mute/file'").after("exec >log 2>&1").start();
    mute.take_request();
    assert_eq!(running.end_with(Signal::TERM).status(143).report().cleanup.state, CleanupState::Stuck);
    job("--scratch true").run().exited(0);
    assert!(read("out") == "1\n" && !run("ls home/scratch").is_empty());
    drop(mute);
    wait_until_clean();
    nothing_remains();
}

fn a_damaged_record_stops_nothing() {
    run("mkdir -p home/stewards home/scratch/a/work home/scratch/b; : >home/stewards/a; echo '{\"ou' >home/stewards/b");
    job("--scratch true").run().exited(0);
    nothing_remains();
}
