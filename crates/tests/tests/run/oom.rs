//! No false OOM, no missed OOM, and the right limit gets the blame.

use jobcell_core::{OomLimit, Outcome};
use jobcell_tests::{Cgroup, MIB, Signal, Test, in_parallel, job, repeats, sh, tests, wait_until};

use crate::common::{HOG, MODES, assert_mib, out_of_memory};

pub const TESTS: &[Test] = tests![
    removing_a_cgroup_is_no_oom,
    a_quick_oom_is_never_missed,
    a_sigkill_from_elsewhere_is_no_oom,
    a_childs_oom_is_not_hidden_by_exit_0,
    one_oom_kill_ends_the_whole_job,
    on_oom_continue_counts_the_kills,
    on_oom_continue_still_tells_of_the_main_process,
    an_ancestors_limit_is_named,
    the_keeper_outlives_an_oom_at_a_limit_that_it_shares,
    a_job_is_not_blamed_for_its_neighbour,
    the_job_dies_while_its_runner_and_keeper_are_stopped,
    a_job_does_not_inherit_immunity: SysResource,
    page_cache_is_not_the_jobs_need: Disk,
    a_sigkill_with_a_full_cache_is_no_oom: Disk,
    shared_memory_counts_and_goes_with_the_job,
    a_python_pool_that_outgrows_its_memory_ends,
    on_oom_continue_does_not_blame_a_later_sigkill_on_it,
    a_message_that_nobody_reads_changes_no_status,
];

fn removing_a_cgroup_is_no_oom() {
    for _ in 0..repeats(200) {
        let ended = job("--memory 16M true").run();
        ended.exited(0);
        assert_eq!(ended.stderr, "");
    }
}

fn a_quick_oom_is_never_missed() {
    in_parallel(4, repeats(200), |round| {
        let report = out_of_memory(&job(format!("{} --memory 8M {HOG}", MODES[round % 2])).run(), OomLimit::Job);
        assert_eq!((report.exit_code, report.signal.map(i32::from)), (None, Some(9)));
    });
}

fn a_sigkill_from_elsewhere_is_no_oom() {
    in_parallel(4, repeats(200), |round| {
        let ended = job(format!("{} --memory 8M misbehave kill-self", MODES[round % 2])).run();
        assert_eq!(ended.says("SIGKILL").outcome(Outcome::Signaled, 137).oom, Default::default());
    });
}

fn a_childs_oom_is_not_hidden_by_exit_0() {
    let ended = job("--memory 64M -- sh -c 'dd if=/dev/zero of=/dev/null bs=200M count=1; exit 0'").run();
    out_of_memory(ended.says("out of memory: the kernel killed a process at this job's 64 MiB limit"), OomLimit::Job);
    for _ in 0..repeats(50) {
        out_of_memory(&job("--memory 8M misbehave alloc-child 200").run(), OomLimit::Job);
    }
}

fn one_oom_kill_ends_the_whole_job() {
    for mode in MODES {
        let ended = job(format!("{mode} --memory 16M sh -c 'trap \"\" TERM; {HOG} & sleep 600'")).run();
        out_of_memory(&ended, OomLimit::Job);
    }
}

fn on_oom_continue_counts_the_kills() {
    let ended = job(format!("--memory 16M --on-oom continue sh -c '{HOG}; {HOG}; sleep 0.3; echo on; exit 3'")).run();
    let report = ended.says("2 processes").outcome(Outcome::Exited, 3);
    assert_eq!((report.oom.kills, report.oom.limit, ended.stdout.as_str()), (2, Some(OomLimit::Job), "on\n"));
}

fn on_oom_continue_still_tells_of_the_main_process() {
    out_of_memory(&job(format!("--memory 16M --on-oom continue {HOG}")).run(), OomLimit::Job);
}

fn an_ancestors_limit_is_named() {
    let parent = Cgroup::new("parent").with_memory(32 * MIB);
    for limit in ["--memory 512M", ""] {
        let caller = parent.child("caller");
        let ended = job(format!("{limit} {HOG}")).under(&caller).run();
        out_of_memory(ended.says("not at its own"), OomLimit::Ancestor);
    }
}

/// A keeper that asks the kernel for memory while the victim is dying becomes the next one.
fn the_keeper_outlives_an_oom_at_a_limit_that_it_shares() {
    let parent = Cgroup::new("parent").with_memory(48 * MIB);
    for _ in 0..repeats(40) {
        out_of_memory(&job(HOG).under(&parent.child("caller")).run(), OomLimit::Ancestor);
    }
}

fn a_job_is_not_blamed_for_its_neighbour() {
    let parent = Cgroup::new("parent").with_memory(64 * MIB);
    let callers = ["larger", "smaller", "idle"].map(|name| parent.child(name));
    let idle = job("--memory 56M sh -c 'echo ready; cat'").under(&callers[2]).start().ready();
    let larger = job("--memory 56M misbehave hold 44 600000").under(&callers[0]).start().ready();
    job("--memory 56M misbehave alloc-slow 28 20").under(&callers[1]).run().exited(0);
    out_of_memory(&larger.finish(), OomLimit::Ancestor);
    idle.finish().exited(0);
}

fn the_job_dies_while_its_runner_and_keeper_are_stopped() {
    let mut running = job(format!("--memory 16M sh -c 'echo ready; read go; exec {HOG}'")).start().ready();
    let (main, watchers) = (running.process().descendant("sh"), [running.process(), running.keeper()]);
    watchers.iter().for_each(|watcher| watcher.signal(Signal::STOP));
    running.send("go\n");
    wait_until("the hog's death", || !main.is_alive());
    watchers.iter().for_each(|watcher| watcher.signal(Signal::CONT));
    out_of_memory(&running.finish(), OomLimit::Job);
}

fn a_job_does_not_inherit_immunity() {
    let script = job(format!("--memory 16M sh -c 'cat /proc/self/oom_score_adj; exec {HOG}'"));
    let ended = script.after("echo -1000 >/proc/self/oom_score_adj").run();
    out_of_memory(&ended, OomLimit::Job);
    assert!(ended.stdout.trim().parse::<i32>().is_ok_and(|score| score >= 0), "{ended}");
}

const CHURN_CACHE: &str = "dd if=/dev/zero of=f bs=1M count=80 oflag=dsync status=none; cat f >/dev/null";

fn page_cache_is_not_the_jobs_need() {
    let usage = job(format!("--memory 32M sh -c '{CHURN_CACHE}'")).run().exited(0).usage;
    assert_mib(usage.memory_peak_with_cache_bytes, 28, 33);
    assert_mib(usage.memory_peak_bytes, 0, 12);
}

fn a_sigkill_with_a_full_cache_is_no_oom() {
    let ended = job(format!("--memory 32M sh -c '{CHURN_CACHE}; kill -9 $$'")).run();
    assert_eq!(ended.outcome(Outcome::Signaled, 137).oom, Default::default());
}

fn shared_memory_counts_and_goes_with_the_job() {
    out_of_memory(&job("--memory 16M misbehave fill /dev/shm/f 64").run(), OomLimit::Job);
    assert_eq!(sh("ls /dev/shm").run().output(), "");
}

/// Such a pool replaces a killed worker, and waits for ever for its result.
fn a_python_pool_that_outgrows_its_memory_ends() {
    let pool =
        "import multiprocessing as m; m.Pool(2).starmap(eval, [(\"len(b\\\"x\\\" * n)\", {\"n\": 1 << 28})] * 2)";
    out_of_memory(&job(format!("--memory 48M python3 -c '{pool}'")).run(), OomLimit::Job);
}

fn on_oom_continue_does_not_blame_a_later_sigkill_on_it() {
    let ended = job(format!("--memory 16M --on-oom continue sh -c '{HOG}; sleep 3; kill -9 $$'")).run();
    assert_eq!(ended.outcome(Outcome::Signaled, 137).oom.kills, 1);
}

fn a_message_that_nobody_reads_changes_no_status() {
    let script = format!("jobcell run --memory 16M sh -c 'read closed <fifo; exec {HOG}'");
    let ended = sh(format!("mkfifo fifo; {{ {script} 2>&1; echo $? >&2; }} | {{ exec <&-; echo >fifo; }}")).run();
    assert_eq!(ended.stderr, "137\n");
}
