//! Jobs of ordinary users, without systemd, and root's jobs that run as one.

use jobcell_core::{OomLimit, Outcome};
use jobcell_tests::{Cgroup, MIB, Signal, Test, USER, job, repeats, sh, tests, wait_until_clean};

use crate::common::{HOG, MARK, WAITER, assert_mib, assert_never_ran, out_of_memory};

pub const TESTS: &[Test] = tests![
    without_a_cgroup_a_job_runs_and_is_reported,
    without_a_cgroup_a_timeout_ends_every_process,
    without_a_cgroup_stragglers_are_stopped,
    without_a_cgroup_a_fork_storm_is_ended,
    without_a_cgroup_killing_the_runner_ends_the_job,
    without_a_cgroup_limits_are_refused,
    a_cgroup_without_its_files_is_not_delegated: V2,
    a_delegated_cgroup_gives_limits,
    root_can_run_a_job_as_another_user,
    another_users_job_has_no_powers_left,
    only_root_can_change_the_user,
    without_a_cgroup_an_oom_of_the_main_process_is_seen,
];

fn without_a_cgroup_a_job_runs_and_is_reported() {
    let ended = job("sh -c 'id -u; readlink /proc/self/ns/user; misbehave alloc 24; exit 3'").as_user().run();
    let usage = ended.exited(3).usage;
    let namespace = std::fs::read_link("/proc/self/ns/user").unwrap();
    assert_eq!((ended.stdout, ended.stderr), (format!("{USER}\n{}\n", namespace.display()), String::new()));
    assert!(usage.wall_seconds > Some(0.0) && usage.cpu_seconds > Some(0.0), "{usage:?}");
    assert_eq!((usage.memory_peak_with_cache_bytes, usage.refused_forks), (None, None), "not measured");
    if usage.memory_peak_bytes.is_some() {
        assert_mib(usage.memory_peak_bytes, 22, 30);
    }
}

fn without_a_cgroup_a_timeout_ends_every_process() {
    let script = "trap \"\" TERM; (setsid sh -c \"sleep 600 & sleep 600\" &); sleep 600";
    job(format!("--timeout 1.5 --grace 0.2 sh -c '{script}'")).as_user().run().outcome(Outcome::TimedOut, 124);
}

fn without_a_cgroup_stragglers_are_stopped() {
    let bystander = sh(format!("setpriv --reuid {USER} {WAITER}")).through("exec").start().ready();
    assert_eq!(job("misbehave daemon").as_user().run().exited(0).cleanup.stragglers, 1);
    bystander.end_with(Signal::USR1).status(138);
}

fn without_a_cgroup_a_fork_storm_is_ended() {
    let bound = Cgroup::new("bound").with_pids(300);
    let storm = job("--timeout 1.5 --grace 0.2 env --ignore-signal=TERM misbehave fork-churn");
    storm.under(&bound).as_user().run().outcome(Outcome::TimedOut, 124);
}

fn without_a_cgroup_killing_the_runner_ends_the_job() {
    let running = job(format!("sh -c '(setsid sleep 600 &); exec {WAITER}'")).as_user().start().ready();
    assert_eq!(running.end_with(Signal::KILL).report().outcome, Outcome::Canceled);
    wait_until_clean();
}

fn without_a_cgroup_limits_are_refused() {
    for limit in
        ["--memory 64M", "--cpus 1", "--cpu-time 1h", "--cpu-weight 50", "--cpuset 0", "--pids 9", "--write-bps 1M"]
    {
        job(format!("{limit} {MARK}")).as_user().run().refused(limit.split(' ').next().unwrap());
    }
    assert_never_ran();
}

/// That is how Slurm leaves a task's.
fn a_cgroup_without_its_files_is_not_delegated() {
    let step = Cgroup::new("step");
    let task = step.child("task");
    step.dirs().chain(task.dirs()).for_each(|dir| _ = sh(format!("chown {USER} {}", dir.display())).run().status(0));
    job("true").under(&task).as_user().run().exited(0);
    job("--memory 64M true").under(&task).as_user().run().refused("may not write");
}

fn a_delegated_cgroup_gives_limits() {
    let delegated = Cgroup::new("delegated");
    let shell = delegated.child("shell");
    for dir in delegated.dirs() {
        sh(format!("chown -R {USER} {}", dir.display())).run().status(0);
    }
    let company = sh(format!("exec {WAITER}")).under(&shell).start().ready();
    out_of_memory(&job(format!("--memory 16M --cpus 1 {HOG}")).under(&shell).as_user().run(), OomLimit::Job);
    assert_eq!(job("--pids 9 misbehave daemon").under(&shell).as_user().run().exited(0).cleanup.stragglers, 1);
    company.end_with(Signal::TERM).status(143);
}

fn root_can_run_a_job_as_another_user() {
    let ids = "sh -c 'echo $(id -ru) $(id -u) $(id -G)'";
    for (user, expected) in [
        ("nobody", "65534 65534 65534"),
        ("65534", "65534 65534 65534"),
        ("nobody:daemon", "65534 65534 1"),
        ("4321:8765", "4321 4321 8765"),
    ] {
        let output = job(format!("--user {user} {ids}")).through("setpriv --groups 4,5").run().output();
        assert!(output == expected || output == format!("{expected} 65534"), "--user {user} gave {output}");
    }
    out_of_memory(&job(format!("--user nobody --memory 16M {HOG}")).run(), OomLimit::Job);
}

fn another_users_job_has_no_powers_left() {
    let ended = job("-u nobody grep -E '^Cap(Prm|Eff|Amb)' /proc/self/status").run();
    assert!(ended.output().lines().filter(|line| line.ends_with("\t0000000000000000")).count() == 3, "{ended}");
    let ended = job("-u nobody --workdir closed true").after("mkdir -m 700 closed").run();
    ended.status(125).says("closed");
}

fn only_root_can_change_the_user() {
    job(format!("--user root {MARK}")).as_user().run().refused("root");
    assert_never_ran();
    job("--user nobody true").as_user().run().exited(0);
}

fn without_a_cgroup_an_oom_of_the_main_process_is_seen() {
    let around = Cgroup::new("around").with_memory(repeats(400).max(32) as u64 * MIB);
    for _ in 0..repeats(10) {
        out_of_memory(&job("misbehave alloc 600").under(&around).as_user().run(), OomLimit::Unknown);
    }
}
