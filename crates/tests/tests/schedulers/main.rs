//! jobcell under a real HTCondor pool and a real Slurm node.

use jobcell_tests::{HTCONDOR, Test, read, sh, tests, write};

/// HTCondor refuses root.
const AS_BIN: &str = "setpriv --reuid bin --regid bin --clear-groups";

const TESTS: &[Test] = tests![a_pool_holds_a_job_with_our_message: Native, a_slurm_step_keeps_its_job: V1 + Native];

fn main() -> std::process::ExitCode {
    jobcell_tests::main(&[TESTS])
}

/// Runs a script as `bin` beside a scheduler, in a network of their own, and removes the scheduler's cgroups.
fn beside(tool: &str, setup: &str, script: &str) -> String {
    let soon =
        r#"soon() { for _ in $(seq 600); do "$@" && return; sleep 0.1; done; echo "never: $*"; cat log; exit 1; }"#;
    write("script", format!("{soon}\n{script}"));
    write("setup", format!("{setup}\nexec bash scheduler {AS_BIN} sh -e script"));
    write("scheduler", tool);
    let run = sh("chmod 777 .; unshare -mn sh -e setup 2>&1 || echo failed
        find /sys/fs/cgroup -depth -type d -regex '.*/\\(htcondor\\|slurm\\|system.slice\\).*' -delete");
    run.run().output()
}

fn a_pool_holds_a_job_with_our_message() {
    let manual = include_str!("../../../../docs/schedulers.md").lines().map(str::trim);
    let settings = manual.filter(|line| ["CGROUP_", "SYSTEM_PERIODIC_HOLD"].iter().any(|it| line.starts_with(it)));
    let quick =
        "NEGOTIATOR_INTERVAL = 1\nNEGOTIATOR_MIN_INTERVAL = 1\nNEGOTIATOR_CYCLE_DELAY = 1\nSCHEDD_MIN_INTERVAL = 0";
    write(
        "config",
        format!(
            "{}\n{quick}\nSUBMIT_PREVENT_MULTI_QUEUE = false\nNUM_CPUS = 8\nMEMORY = 4096\n",
            settings.collect::<Vec<_>>().join("\n")
        ),
    );
    // On v1, HTCondor makes cgroups only if it finds `cpu,cpuacct`.
    let setup = format!(
        r#"jobcell condor links links
        export PATH={HTCONDOR}/sbin:$PATH POOL_CONFIG="$(cat config; echo USER_JOB_WRAPPER = $PWD/links/condor_job_wrapper)"
        top=/sys/fs/cgroup
        if [ -d $top/cpu ] && [ ! -e $top/cpu,cpuacct ]; then
            mkdir /run/top; mount --rbind $top /run/top; umount -l $top; mount -t tmpfs tmpfs $top
            for it in $(findmnt -nlo TARGET | grep ^/run/top/); do mkdir $top/${{it##*/}}; mount --move $it $top/${{it##*/}}; done
            ln -s cpu $top/cpu,cpuacct
        fi"#
    );
    let jobs = [
        ("echo so far; misbehave alloc 140; exit 0", ""),
        ("misbehave alloc 60; exit 3", ""),
        ("kill -SEGV $$", ""),
        ("sleep 600", "--timeout 0.1"),
        ("misbehave alloc 60", "--memory 20M"),
        ("true", "--memry 1G"),
        ("[ -e pid ] && exit; setsid sleep 600 & echo $! >pid; wait", ""),
    ];
    let mut file = "executable = /bin/sh\narguments = $(Process).sh\ngetenv = PATH\nrequest_memory = 128
        should_transfer_files = NO\noutput = out.$(Process)\nlog = log\n"
        .to_owned();
    for (at, (script, options)) in jobs.iter().enumerate() {
        write(format!("{at}.sh"), script);
        file += &format!("+JobcellOptions = \"{options}\"\nqueue\n");
    }
    write("job.sub", file);
    let script = r#"
        settled() { soon eval "[ \$(grep -c '^012 \|^005 ' log) = $1 ]"; }
        condor_submit job.sub >submitted 2>&1 || { cat submitted; exit 1; }
        settled 6
        soon test -s pid
        condor_vacate_job -fast 1.6 >/dev/null
        soon test ! -e /proc/$(cat pid)
        settled 7
        condor_q -af ProcId HoldReasonCode HoldReasonSubCode ChirpJobcellOutcome
        condor_q 1.0 1.5 -af HoldReason | sed 's/was [0-9.]*/was N/'
        cat out.0
        condor_qedit 1.0 RequestMemory 256 >/dev/null
        condor_release 1.0 >/dev/null
        settled 8
        soon eval '[ $(condor_history -af ProcId | wc -l) = 4 ]'
        condor_history -constraint 'ProcId < 3' -af ProcId ExitCode ExitSignal 'ChirpJobcellMemoryPeak >= 60' | sort"#;
    let expected = "\
        0 26 102 out_of_memory\n3 26 0 timed_out\n4 26 102 out_of_memory\n5 26 0 failed_to_start\n\
        out of memory: the kernel killed a process; the peak was N MiB, and the limit 128 MiB\n\
        +JobcellOptions: unexpected argument '--memry' found\nso far\n\
        0 0 undefined true\n1 3 undefined true\n2 undefined 11 false";
    let found = beside(include_str!("../../../../tools/condor-pool"), &setup, script);
    assert_eq!(found, expected);
}

fn a_slurm_step_keeps_its_job() {
    let script = r#"
        step() { srun --mem 100 jobcell run --report report "$@" 2>/dev/null || true; jq -r .outcome report; }
        step misbehave alloc 30
        step sh -c 'misbehave alloc 150; exit 0'
        jq -r .oom.limit report
        step --memory 1G misbehave alloc 150
        step --memory 20M misbehave alloc 40
        srun --mem 100 sh -c 'cat /proc/self/cgroup >step; exec jobcell run cat /proc/self/cgroup >job'
        step sh -c 'setsid sleep 600 & echo >up; wait' &
        soon test -e up
        scancel --me
        wait
        srun --mem 100 jobcell run --grace 600 sh -c 'trap "" TERM; setsid sleep 600 & echo $! >pid; wait' 2>/dev/null &
        soon test -s pid
        scancel --me
        soon test ! -e /proc/$(cat pid)
        wait"#;
    let found = beside(include_str!("../../../../tools/slurm-node"), "export SLURM_CONFIG=KillWait=1", script);
    assert_eq!(found, "exited\nout_of_memory\nancestor\nout_of_memory\nout_of_memory\ncanceled");
    let (step, job) = (read("step"), read("job"));
    assert!(step.contains("/step_0") && job.contains("/jobcell-"), "{step}{job}");
    assert!(step.lines().zip(job.lines()).all(|(step, job)| job.starts_with(step)), "{step}{job}");
}
