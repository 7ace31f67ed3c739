//! Each limit is really enforced.

use jobcell_core::{OomLimit, Outcome};
use jobcell_tests::{Hierarchy, Signal, Test, job, job_cgroups, read, sh, tests};

use crate::common::{MODES, WAITER, assert_mib, first_cpu, out_of_memory};

pub const TESTS: &[Test] = tests![
    a_job_may_use_its_memory,
    memory_is_for_all_processes_together,
    memory_includes_swap: Swap,
    granted_swap_is_used_and_bounded: Swap,
    cpus_throttle_the_job,
    cpu_weight_shares_a_contended_cpu: Controller("cpuset"),
    a_cpuset_cannot_be_left: Controller("cpuset") + TwoCpus,
    pids_refuse_forks,
    pids_count_only_the_job,
    there_is_a_pids_limit_by_default,
    reads_are_throttled: Controller("io") + Disk,
    writes_are_throttled: Controller("io") + Disk,
    rlimits_are_set,
    an_rlimit_binds_the_job_and_not_its_report,
    stopping_sends_sigterm_to_every_process,
    a_timeout_stands_even_if_the_job_exits_0,
    sigkill_follows_the_grace,
    a_stopped_job_is_woken_to_end,
    cpu_time_adds_up_over_short_lived_processes,
    cpu_time_is_not_wall_time,
    a_job_cannot_lift_its_limits,
    v1_says_which_writes_it_cannot_limit: Controller("io") + Disk,
    stragglers_cannot_outrun_the_cpu_time,
];

fn a_job_may_use_its_memory() {
    job("--memory 32M misbehave alloc 28").run().exited(0);
    out_of_memory(&job("--memory 32M misbehave alloc 33").run(), OomLimit::Job);
}

fn memory_is_for_all_processes_together() {
    let ended = job("-m 32M sh -c 'for i in 1 2 3; do misbehave hold 14 600000 & done; wait'").run();
    out_of_memory(&ended, OomLimit::Job);
}

fn memory_includes_swap() {
    out_of_memory(&job("--memory 16M misbehave alloc-slow 24 5").run(), OomLimit::Job);
}

fn granted_swap_is_used_and_bounded() {
    let usage = job("--memory 16M --swap 48M misbehave alloc-slow 32 20").run().exited(0).usage;
    assert_mib(usage.memory_peak_bytes, 18, 48);
    out_of_memory(&job("--memory 16M --swap 8M misbehave alloc-slow 40 5").run(), OomLimit::Job);
}

fn cpus_throttle_the_job() {
    let ended = job("--cpus 0.05 --timeout 3 sh -c 'misbehave spin & misbehave spin'").run();
    let usage = ended.outcome(Outcome::TimedOut, 124).usage;
    let (cpu, wall) = (usage.cpu_seconds.unwrap(), usage.wall_seconds.unwrap());
    assert!(cpu > 0.0 && cpu < 0.05 * wall + 0.15, "{ended}");
    assert!(usage.cpu_throttled_seconds > Some(0.0), "{ended}");
}

fn cpu_weight_shares_a_contended_cpu() {
    let spinner = format!("--cpuset {} sh -c 'echo ready; read go; while :; do :; done'", first_cpu());
    let mut light = job(format!("--cpu-weight 20 {spinner}")).start().ready();
    let mut heavy = job(format!("--cpu-weight 1000 --cpu-time 3 {spinner}")).start().ready();
    heavy.send("go\n");
    light.send("go\n");
    let heavy = heavy.finish().outcome(Outcome::CpuTimeExceeded, 124).usage.cpu_seconds.unwrap();
    let light = light.end_with(Signal::TERM).outcome(Outcome::Canceled, 143).usage.cpu_seconds.unwrap();
    assert!(light < heavy / 2.0, "the light job got {light} s, and the heavy one {heavy} s");
}

fn a_cpuset_cannot_be_left() {
    let cpu = first_cpu();
    let ended = job(format!("--cpuset {cpu} taskset -c 0-1023 grep Cpus_allowed_list /proc/self/status")).run();
    assert_eq!(ended.output(), format!("Cpus_allowed_list:\t{cpu}"));
}

fn pids_refuse_forks() {
    let ended = job("--pids 5 --grace 0 sh -c 'for i in 1 2 3 4 5 6; do sleep 600 & echo $i; done'").run();
    let report = ended.says("a pids limit refused 1 fork").exited(2);
    assert_eq!((ended.stdout.as_str(), report.usage.refused_forks), ("1\n2\n3\n4\n", Some(1)));
}

fn pids_count_only_the_job() {
    for mode in MODES {
        assert_eq!(job(format!("{mode} --pids 1 true")).run().exited(0).usage.refused_forks, Some(0));
    }
}

fn there_is_a_pids_limit_by_default() {
    let running = job(WAITER).start().ready();
    let files = job_cgroups().into_iter().map(|dir| dir.join("pids.max")).filter(|file| file.exists());
    let limit = files.filter_map(|file| read(file).trim().parse::<u64>().ok()).min();
    let threads: u64 = read("/proc/sys/kernel/threads-max").trim().parse().unwrap();
    assert!(limit.is_some_and(|limit| (1000..threads).contains(&limit)), "{limit:?} of the host's {threads}");
    running.end_with(Signal::TERM).outcome(Outcome::Canceled, 143);
}

/// Three mebibytes at one a second.
fn assert_throttled(arguments: &str) {
    let ended = job(format!("{arguments} bs=64K count=48 status=none")).run();
    assert!(ended.exited(0).usage.wall_seconds > Some(2.0), "{ended}");
}

fn reads_are_throttled() {
    sh("dd if=/dev/zero of=f bs=1M count=3 oflag=direct").run().status(0);
    assert_throttled("--read-bps 1M dd if=f of=/dev/null iflag=direct");
}

fn writes_are_throttled() {
    assert_throttled("--workdir / --write-bps $PWD:1M dd if=/dev/zero of=$PWD/f oflag=direct");
}

fn rlimits_are_set() {
    let limits = "--rlimit nofile=100:200 --rlimit stack=4M --rlimit cpu=1m";
    let ended = job(format!("{limits} sh -c 'ulimit -Sn; ulimit -Hn; ulimit -Hs; ulimit -t'")).run();
    assert_eq!(ended.output(), "100\n200\n4096\n60");
}

fn an_rlimit_binds_the_job_and_not_its_report() {
    let ended = job("--rlimit fsize=0 --rlimit nofile=4 --rlimit core=0 misbehave fill f 1").run();
    ended.says("SIGXFSZ").outcome(Outcome::Signaled, 128 + 25);
}

fn stopping_sends_sigterm_to_every_process() {
    for mode in MODES {
        let child = r#"setsid sh -c "trap \"echo child; exit\" TERM; echo ready; while :; do :; done""#;
        let ended = job(format!("{mode} --grace 10m sh -c '{child} & wait'")).start().ready().end_with(Signal::TERM);
        let report = ended.outcome(Outcome::Canceled, 143);
        assert_eq!((ended.stdout.as_str(), report.signal.map(i32::from)), ("child\n", Some(15)));
    }
}

fn a_timeout_stands_even_if_the_job_exits_0() {
    let ended = job("--timeout 5 sh -c 'trap \"exit 0\" TERM; sleep 600 & wait'").run();
    assert_eq!(ended.says("timed out").outcome(Outcome::TimedOut, 124).exit_code, Some(0));
}

fn sigkill_follows_the_grace() {
    let ended = job("--timeout 0.2 --grace 1 sleep 600").through("env --ignore-signal=TERM").run();
    let report = ended.outcome(Outcome::TimedOut, 124);
    assert!(report.signal.map(i32::from) == Some(9) && report.usage.wall_seconds >= Some(1.2), "{ended}");
}

fn a_stopped_job_is_woken_to_end() {
    let ended = job("--timeout 2 --grace 10m misbehave stop-self").run();
    assert_eq!(ended.outcome(Outcome::TimedOut, 124).signal.map(i32::from), Some(15));
}

fn cpu_time_adds_up_over_short_lived_processes() {
    let ended = job("--cpu-time 0.5 sh -c 'while :; do (misbehave alloc 1 &) | cat; done'").run();
    let cpu = ended.says("CPU time").outcome(Outcome::CpuTimeExceeded, 124).usage.cpu_seconds.unwrap();
    assert!((0.5..5.0).contains(&cpu), "{ended}");
}

fn cpu_time_is_not_wall_time() {
    job("--cpu-time 1 misbehave hold 1 1500").run().exited(0);
}

fn a_job_cannot_lift_its_limits() {
    let attempts = r#"for dir in $(find /sys/fs/cgroup -name cgroup.procs -printf "%h "); do
        echo 0 >$dir/cgroup.procs && echo moved; mkdir $dir/mine && echo made; done 2>/dev/null"#;
    let ended = job(format!("--memory 16M sh -c '{attempts}; exec misbehave alloc 64'")).run();
    out_of_memory(&ended, OomLimit::Job);
    assert_eq!(ended.stdout, "");
}

fn v1_says_which_writes_it_cannot_limit() {
    let ended = job("--write-bps 1M true").run();
    ended.exited(0);
    match Hierarchy::with("io").unwrap().is_unified() {
        true => assert_eq!(ended.stderr, ""),
        false => _ = ended.says("direct"),
    }
}

fn stragglers_cannot_outrun_the_cpu_time() {
    let ended = job("--cpu-time 0.5 --grace 10m sh -c 'trap \"\" TERM; misbehave spin & exit 0'").run();
    assert!(ended.outcome(Outcome::CpuTimeExceeded, 124).usage.cpu_seconds < Some(5.0), "{ended}");
}
