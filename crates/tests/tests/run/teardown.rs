//! From every state, nothing is left.

use std::os::unix::process::ExitStatusExt;

use jobcell_core::Outcome;
use jobcell_tests::{
    Cgroup, MIB, Process, Signal, Test, in_parallel, is_v2, jitter, job, job_cgroups, read, repeats, sh, tests,
    wait_until, write,
};

use crate::common::{MARK, MODES, WAITER, assert_never_ran, first_cpu, time};

pub const TESTS: &[Test] = tests![
    all_is_gone_when_run_returns,
    a_cancel_may_race_an_oom,
    two_cancels_end_a_fork_storm_once,
    processes_may_vanish_while_they_are_killed,
    a_listed_process_may_be_gone: Native,
    a_signal_may_find_its_process_gone: Native,
    a_child_cgroup_that_froze_itself_is_thawed_and_removed,
    a_daemon_is_stopped_and_counted,
    a_straggler_that_ignores_sigterm_is_killed,
    a_child_that_holds_the_pipe_delays_nothing,
    a_tee_may_finish,
    a_large_threaded_job_is_removed_under_load,
    overlapping_short_jobs_neither_stall_nor_pile_up,
    pinned_jobs_start_at_once_under_a_fresh_cgroup: Controller("cpuset"),
    a_failed_set_up_is_undone: Controller("cpuset"),
    running_out_of_cgroups_is_a_launch_error: V2,
    a_failed_launch_is_not_exit_127,
    a_job_may_be_canceled_at_any_instant,
];

fn all_is_gone_when_run_returns() {
    for round in 0..repeats(60) {
        job(format!("{} -m 64M --cpus 1 --grace 0 -t 0.05 sh -c 'sleep 600 & sleep 600'", MODES[round % 2]))
            .after("exec >/dev/null 2>&1")
            .run()
            .outcome(Outcome::TimedOut, 124);
        assert_eq!((job_cgroups(), Process::named("sleep")), (vec![], vec![]));
    }
}

fn a_cancel_may_race_an_oom() {
    let start = || job("--memory 16M sh -c 'echo ready; exec misbehave alloc-threads 256'").start().ready();
    let running = start();
    let life = time(|| drop(running.finish()));
    for round in 0..repeats(100) {
        let running = start();
        jitter(round, life);
        let ended = running.end_with(Signal::TERM);
        match ended.report().outcome {
            Outcome::Canceled => ended.outcome(Outcome::Canceled, 143),
            _ => ended.outcome(Outcome::OutOfMemory, 137),
        };
    }
}

fn two_cancels_end_a_fork_storm_once() {
    for round in 0..repeats(20) {
        let storm = "sh -c 'echo ready; exec misbehave fork-churn'";
        let running = job(format!("{} --pids 200 --grace 0.2 {storm}", MODES[round % 2])).start().ready();
        let runner = running.process();
        wait_until("a storm", || runner.family().len() > 20);
        in_parallel(2, 2, |_| runner.signal(Signal::TERM));
        running.finish().says("canceled").outcome(Outcome::Canceled, 143);
    }
}

fn processes_may_vanish_while_they_are_killed() {
    for mode in MODES {
        let script = "for i in $(seq 200); do sleep 0.$((i % 10)) & done; sleep 600";
        job(format!("{mode} --timeout 0.5 --grace 1 sh -c '{script}'")).run().outcome(Outcome::TimedOut, 124);
    }
}

/// Cancels a job while strace, with the options that `inject` makes of its pid, tells its keeper that it has vanished.
/// The storms above seldom meet the moment between finding a process and turning to it.
fn cancel_one_that_seems_gone(inject: impl Fn(u32) -> String) {
    let running = job("--no-namespaces --grace 0.1 sh -c 'echo ready; read -r _'").start().ready();
    let keeper = running.keeper();
    let strace =
        sh(format!("exec strace -o trace {} -p {} 2>said", inject(keeper.descendant("sh").pid), keeper.pid)).start();
    wait_until("strace", || std::fs::read_to_string("said").is_ok_and(|said| said.contains("attached")));
    running.signal(Signal::TERM);
    strace.finish();
    running.finish().outcome(Outcome::Canceled, 143);
    assert!(read("trace").contains("INJECTED"));
}

fn a_listed_process_may_be_gone() {
    cancel_one_that_seems_gone(|pid| format!("-P /proc/{pid}/stat -e inject=read,pread64:error=ESRCH"));
}

fn a_signal_may_find_its_process_gone() {
    cancel_one_that_seems_gone(|_| "-e inject=pidfd_send_signal:error=ESRCH:when=1".into());
}

fn a_child_cgroup_that_froze_itself_is_thawed_and_removed() {
    let v2 = r#"sh -ec 'dir=/sys/fs/cgroup$(sed -n s/^0:://p /proc/self/cgroup)/a/frozen; mkdir -p $dir
        sleep 600 & echo $! >$dir/cgroup.procs; echo 1 >$dir/cgroup.freeze; echo frozen'"#;
    let ended = job(format!("--no-namespaces --grace 1 {}", if is_v2() { v2 } else { "misbehave freeze-child" })).run();
    assert_eq!((ended.exited(0).cleanup.stragglers, ended.stdout.as_str()), (1, "frozen\n"));
}

fn a_daemon_is_stopped_and_counted() {
    for mode in MODES {
        let ended = job(format!("{mode} sh -c '(setsid sleep 600 &); exit 0'")).run();
        assert_eq!(ended.says("1 straggler").exited(0).cleanup.stragglers, 1);
    }
}

fn a_straggler_that_ignores_sigterm_is_killed() {
    for mode in MODES {
        let ended = job(format!("{mode} --grace 0.2 sh -c 'trap \"\" TERM; sleep 600 & sleep 600 & exit 5'")).run();
        assert_eq!(ended.exited(5).cleanup.stragglers, 2);
    }
}

fn a_child_that_holds_the_pipe_delays_nothing() {
    assert_eq!(sh("jobcell run sh -c 'sleep 600 & echo ok' | cat").run().output(), "ok");
}

fn a_tee_may_finish() {
    for mode in MODES {
        let ended = job(format!("{mode} bash -c 'exec > >(read line; read end; echo $line >log); echo last'")).run();
        assert_eq!((ended.exited(0).cleanup.stragglers, ended.stderr.as_str()), (0, ""));
        assert_eq!(read("log"), "last\n");
        write("log", "");
    }
}

fn a_large_threaded_job_is_removed_under_load() {
    let load = job("sh -c 'while :; do :; done'").start();
    let mib = repeats(500);
    for round in 0..repeats(6) {
        let holder = format!("misbehave hold-threads {mib} 100");
        let running = job(format!("{} --memory 1G {holder}", MODES[round % 2])).start().ready();
        let report = running.end_with(Signal::TERM).outcome(Outcome::Canceled, 143);
        assert_eq!(report.signal.map(i32::from), Some(15));
    }
    load.end_with(Signal::TERM).outcome(Outcome::Canceled, 143);
}

fn overlapping_short_jobs_neither_stall_nor_pile_up() {
    in_parallel(6, repeats(2000), |round| {
        job(format!("--memory 16M --cpus 1 misbehave fill f{} 1", round % 12)).run().exited(0);
    });
}

fn pinned_jobs_start_at_once_under_a_fresh_cgroup() {
    let cpu = first_cpu();
    let outer = Cgroup::new("outer");
    let caller = outer.child("caller");
    // On v2 a runner that is alone in its cgroup would close it to those that follow.
    let company = sh(format!("exec {WAITER}")).under(&caller).start().ready();
    in_parallel(20, 20, |_| {
        let ended = job(format!("--cpuset {cpu} grep Cpus_allowed_list /proc/self/status")).under(&caller).run();
        assert_eq!(ended.output(), format!("Cpus_allowed_list:\t{cpu}"));
    });
    company.end_with(Signal::TERM).status(143);
}

fn a_failed_set_up_is_undone() {
    job(format!("--memory 64M --cpus 1 --cpuset 8000 {MARK}")).run().refused("--cpuset");
    assert_never_ran();
    assert_eq!(job_cgroups(), [] as [&std::path::Path; 0]);
}

/// Each round lets the set-up get one cgroup further.
fn running_out_of_cgroups_is_a_launch_error() {
    for most in 0.. {
        // Its limit keeps the job from going beside it.
        let caller = Cgroup::new("few").with_memory(256 * MIB);
        write(caller.dir("memory").join("cgroup.max.descendants"), most.to_string());
        let ended = job(format!("--memory 64M {MARK}")).under(&caller).run();
        if most > 0 && ended.code() == 0 {
            return;
        }
        ended.refused("cgroup");
        assert_never_ran();
        wait_until("the caller's cgroup to be empty", || caller.descendants().is_empty());
        assert!(most < 5, "{ended}");
    }
}

fn a_failed_launch_is_not_exit_127() {
    in_parallel(2, repeats(200), |round| {
        let ended = job(format!("{} --memory 16M /nonexistent", MODES[round % 2])).run();
        let report = ended.says("/nonexistent").outcome(Outcome::FailedToStart, 127);
        assert_eq!((report.exit_code, report.signal), (None, None));
    });
    job("misbehave exit 127").run().exited(127);
}

fn a_job_may_be_canceled_at_any_instant() {
    let mut running = None;
    let launch = time(|| running = Some(job(format!("--memory 16M {WAITER}")).start().ready()));
    running.expect("a job").end_with(Signal::TERM).outcome(Outcome::Canceled, 143);
    for round in 0..repeats(200) {
        let running = job(format!("{} --memory 16M {WAITER}", MODES[round % 2])).start();
        jitter(round, launch);
        let ended = running.end_with(Signal::TERM);
        // So early that nothing was made, the signal may simply kill the runner.
        if ended.status(143).status.signal().is_none() {
            ended.outcome(Outcome::Canceled, 143);
        }
        assert_eq!(job_cgroups(), [] as [&std::path::Path; 0], "{ended}");
    }
}
