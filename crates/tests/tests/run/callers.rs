//! Wherever root starts a job, it stays under its caller's limits, and a limit is enforced or refused.

use jobcell_core::{OomLimit, Outcome, Report};
use jobcell_tests::{
    Cgroup, Hierarchy, MIB, Signal, Test, is_v2, job, job_cgroups, read, sh, tests, wait_until, write,
};

use crate::common::{HOG, IN_CONTAINER, MARK, MODES, WAITER, assert_never_ran, first_cpu, out_of_memory};

pub const TESTS: &[Test] = tests![
    the_callers_memory_limit_holds,
    the_callers_pids_limit_holds,
    the_callers_cpu_limit_holds,
    the_callers_cpuset_holds: Controller("cpuset") + TwoCpus,
    a_caller_with_company_and_limits_is_never_escaped,
    a_caller_with_company_and_no_limits_gets_its_limits,
    a_caller_that_was_alone_gets_its_cgroup_back,
    a_container_gets_its_limits,
    a_container_with_read_only_cgroups_refuses_limits,
    root_without_the_power_to_make_namespaces_gets_its_limits,
    a_missing_v1_controller_refuses_its_limit: V1,
    a_missing_v2_controller_refuses_its_limit: V2,
    a_nested_job_gets_its_own_limit,
    a_nested_job_stays_under_the_outer_limit,
    ending_the_outer_job_ends_a_nested_one,
    a_nested_job_gets_a_controller_that_the_outer_did_not_need,
    a_timeout_needs_no_proc,
    a_nice_caller_gets_a_low_weight,
    a_limit_on_huge_pages_is_never_escaped: V2 + Controller("hugetlb"),
    a_cgroup_that_was_once_killed_starts_jobs: V2,
];

fn the_callers_memory_limit_holds() {
    for limit in ["", "--memory 1G"] {
        let caller = Cgroup::new("limited").with_memory(32 * MIB);
        out_of_memory(&job(format!("{limit} {HOG}")).under(&caller).run(), OomLimit::Ancestor);
    }
}

fn the_callers_pids_limit_holds() {
    let caller = Cgroup::new("limited").with_pids(10);
    let forks = "for i in 1 2 3 4 5 6 7 8 9 10 11; do sleep 600 & done; echo all";
    let ended = job(format!("--pids 100 --grace 0 sh -c '{forks}'")).under(&caller).run();
    ended.exited(2);
    assert_eq!(ended.stdout, "");
}

/// On v1 the kernel refuses a quota above the parent's.
fn the_callers_cpu_limit_holds() {
    let caller = Cgroup::new("limited").with_cpus(0.2);
    let ended = job("--cpus 2 --timeout 3 misbehave spin").under(&caller).run();
    let usage = ended.outcome(Outcome::TimedOut, 124).usage;
    assert!(usage.cpu_seconds.unwrap() < 0.2 * usage.wall_seconds.unwrap() + 0.15, "{ended}");
}

/// On v2 the kernel takes a cpuset that lies outside the parent's, and ignores it.
fn the_callers_cpuset_holds() {
    let (cpu, caller) = (first_cpu(), Cgroup::new("limited"));
    write(caller.dir("cpuset").join("cpuset.cpus"), &cpu);
    let ended = job("--memory 64M taskset -c 0-1023 grep Cpus_allowed_list /proc/self/status").under(&caller).run();
    assert_eq!(ended.output(), format!("Cpus_allowed_list:\t{cpu}"));
    let other = cpu.parse::<u32>().unwrap() + 1;
    job(format!("--cpuset {other} {MARK}")).under(&caller).run().refused("--cpuset");
    assert_never_ran();
}

fn a_caller_with_company_and_limits_is_never_escaped() {
    let caller = Cgroup::new("limited").with_memory(32 * MIB);
    let company = sh(format!("exec {WAITER}")).under(&caller).start().ready();
    let membership = company.process().file("cgroup");

    let ended = job(format!("--memory 1G {HOG}")).under(&caller).run();
    if is_v2() {
        ended.refused("--memory");
    } else {
        out_of_memory(&ended, OomLimit::Ancestor);
    }
    let ended = job(HOG).under(&caller).run();
    assert_eq!(ended.status(137).report().outcome, Outcome::OutOfMemory, "{ended}");

    assert_eq!(company.process().file("cgroup"), membership, "a process that is not ours was moved");
    company.end_with(Signal::TERM).status(143);
}

fn a_caller_with_company_and_no_limits_gets_its_limits() {
    let parent = Cgroup::new("limited").with_memory(48 * MIB);
    let caller = parent.child("shared");
    let company = sh(format!("exec {WAITER}")).under(&caller).start().ready();
    let membership = company.process().file("cgroup");
    out_of_memory(&job(format!("--memory 16M {HOG}")).under(&caller).run(), OomLimit::Job);
    out_of_memory(&job(format!("--memory 1G {HOG}")).under(&caller).run(), OomLimit::Ancestor);
    assert_eq!(company.process().file("cgroup"), membership, "a process that is not ours was moved");
    company.end_with(Signal::TERM).status(143);
}

/// A v2 cgroup that passes controllers down can take no process, so its owner could not use it again.
fn a_caller_that_was_alone_gets_its_cgroup_back() {
    let caller = Cgroup::new("limited").with_memory(256 * MIB);
    for mode in MODES {
        out_of_memory(&job(format!("{mode} --memory 16M {HOG}")).under(&caller).run(), OomLimit::Job);
        assert_eq!(caller.descendants(), [] as [&std::path::Path; 0]);
    }
    let ended = job(format!("--memory 16M {WAITER}")).under(&caller).start().ready().end_with(Signal::KILL);
    assert_eq!(ended.report().outcome, Outcome::Canceled);
    wait_until("the caller's cgroup to be empty", || caller.descendants().is_empty());
    sh("true").under(&caller).run().status(0);
}

fn a_container_gets_its_limits() {
    let container = Cgroup::new("container").with_memory(48 * MIB);
    let run = |limit| job(format!("--memory {limit} {HOG}")).under(&container).through(IN_CONTAINER).run();
    out_of_memory(&run("16M"), OomLimit::Job);
    out_of_memory(&run("1G"), OomLimit::Ancestor);
}

/// Runs the words that follow it in a mount namespace in which `commands` have run.
fn after_mounts(commands: &str) -> String {
    format!("unshare --mount sh -ec '{commands}; exec \"$@\"' sh")
}

fn a_container_with_read_only_cgroups_refuses_limits() {
    let mounts = Hierarchy::all().into_iter().map(|it| format!("mount -o remount,bind,ro {}", it.mount.display()));
    let container = after_mounts(&mounts.collect::<Vec<_>>().join("; ")) + " " + WITHOUT_SYS_ADMIN;
    job(format!("--memory 16M {MARK}")).through(&container).run().refused("--memory");
    assert_never_ran();
    let ended = job("--timeout 1 sh -c '(setsid sleep 600 &); sleep 600'").through(&container).run();
    ended.outcome(Outcome::TimedOut, 124);
}

const WITHOUT_SYS_ADMIN: &str = "setpriv --bounding-set -sys_admin";

fn root_without_the_power_to_make_namespaces_gets_its_limits() {
    out_of_memory(&job(format!("--memory 16M {HOG}")).through(WITHOUT_SYS_ADMIN).run(), OomLimit::Job);
}

fn a_missing_v1_controller_refuses_its_limit() {
    for (controller, limit) in [("memory", "--memory 16M"), ("cpu", "--cpus 1"), ("pids", "--pids 9")] {
        let without = after_mounts(&format!("umount {}", Hierarchy::with(controller).unwrap().mount.display()));
        job(format!("{limit} {MARK}")).through(&without).run().refused(limit.split(' ').next().unwrap());
        assert_never_ran();
        let usage = job("true").through(&without).run().exited(0).usage;
        assert_eq!(usage.memory_peak_with_cache_bytes.is_some(), controller != "memory", "{usage:?}");
    }
}

fn a_missing_v2_controller_refuses_its_limit() {
    let parent = Cgroup::new("parent");
    let container = parent.child("container");
    write(parent.dir("memory").join("cgroup.subtree_control"), "-memory");
    let run = |arguments: &str| job(arguments).under(&container).through(IN_CONTAINER).run();
    run(&format!("--memory 16M {MARK}")).refused("--memory");
    assert_never_ran();
    assert_eq!(run("--pids 9 true").exited(0).usage.memory_peak_with_cache_bytes, None);
}

fn inner_report() -> Report {
    serde_json::from_str(&read("inner")).unwrap()
}

fn a_nested_job_gets_its_own_limit() {
    for mode in MODES {
        // Under a shell, the inner runner is not alone in its cgroup.
        for inner in ["exec jobcell", "jobcell"] {
            let inner = format!("sh -c '{inner} run --report inner --memory 16M {HOG}; exit $?'");
            let ended = job(format!("{mode} --memory 128M --on-oom continue {inner}")).run();
            let outer = ended.outcome(Outcome::Exited, 137);
            assert_ne!(outer.oom.limit, Some(OomLimit::Job), "{ended}");
            assert_eq!((inner_report().outcome, inner_report().oom.limit), (Outcome::OutOfMemory, Some(OomLimit::Job)));
        }
    }
}

fn a_nested_job_stays_under_the_outer_limit() {
    for mode in MODES {
        for inner in ["", "--memory 1G"] {
            out_of_memory(&job(format!("{mode} --memory 32M jobcell run {inner} {HOG}")).run(), OomLimit::Job);
        }
    }
}

fn ending_the_outer_job_ends_a_nested_one() {
    for mode in MODES {
        let nested = format!("jobcell run -m 64M jobcell run {mode} -m 32M env --ignore-signal=TERM {WAITER}");
        let running = job(format!("{mode} --memory 128M --grace 0.2 {nested}")).start().ready();
        running.end_with(Signal::TERM).outcome(Outcome::Canceled, 143);
    }
}

fn a_nested_job_gets_a_controller_that_the_outer_did_not_need() {
    let caller = Cgroup::new("limited").with_memory(256 * MIB);
    job("jobcell run --report inner --cpus 0.1 misbehave burn 100").under(&caller).run().exited(0);
    assert!(inner_report().usage.cpu_throttled_seconds > Some(0.0), "{:?}", inner_report());
}

fn a_timeout_needs_no_proc() {
    let without = after_mounts("mount -t tmpfs tmpfs /proc");
    job("--no-namespaces --timeout 0.5 sleep 600").through(&without).run().outcome(Outcome::TimedOut, 124);
}

/// The nice value itself counts only against the other processes of the job's own cgroup.
fn a_nice_caller_gets_a_low_weight() {
    let (file, usual) = if is_v2() { ("cpu.weight", 100) } else { ("cpu.shares", 1024) };
    let running = job(format!("--cpus 1 {WAITER}")).through("nice -n 19").start().ready();
    let files = job_cgroups().into_iter().map(|dir| dir.join(file)).filter(|file| file.exists());
    let weight = files.map(|file| read(file).trim().parse::<u32>().unwrap()).min();
    assert!(weight.is_some_and(|weight| weight < usual / 20), "{weight:?}");
    running.end_with(Signal::TERM).outcome(Outcome::Canceled, 143);
}

fn a_limit_on_huge_pages_is_never_escaped() {
    let caller = Cgroup::new("limited");
    let company = sh(format!("exec {WAITER}")).under(&caller).start().ready();
    write(caller.dir("hugetlb").join("hugetlb.2MB.max"), "0");
    job(format!("--memory 16M {MARK}")).under(&caller).run().refused("hugetlb.2MB.max");
    assert_never_ran();
    company.end_with(Signal::TERM).status(143);
}

/// Many kernels then kill each process that is born from it into another cgroup.
fn a_cgroup_that_was_once_killed_starts_jobs() {
    let caller = Cgroup::new("killed");
    let kill = caller.dir("memory").join("cgroup.kill");
    if kill.exists() {
        write(kill, "1");
    }
    let company = sh(format!("exec {WAITER}")).under(&caller).start().ready();
    for mode in MODES {
        let ended = job(format!("{mode} --memory 16M sh -c 'echo once; cat /proc/self/cgroup; exit 3'"));
        let ended = ended.under(&caller).run();
        assert_eq!(ended.exited(3).cleanup.stragglers, 0);
        assert!(ended.stdout.starts_with("once\n") && ended.stdout.ends_with("/job\n"), "{ended}");
    }
    company.end_with(Signal::TERM).status(143);
}
