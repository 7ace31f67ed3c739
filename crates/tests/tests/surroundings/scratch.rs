//! The scratch, and what comes back from it.

use jobcell_core::Outcome;
use jobcell_tests::{Cgroup, MIB, Signal, Terminal, Test, read, tests, wait_until};

use crate::{HOME, job, nothing_remains, remains, run};

pub const TESTS: &[Test] = tests![
    a_plain_job_needs_no_steward,
    the_scratch_is_fresh_private_and_gone_afterwards,
    an_ordinary_user_has_a_scratch,
    the_job_is_as_it_would_be_without_a_steward,
    a_caller_that_is_alone_in_a_limited_cgroup_gets_limits_and_its_cgroup_back,
    a_terminal_can_stop_and_interrupt_the_job,
    outputs_come_back_however_the_job_ends,
    the_scratch_is_kept_if_an_output_cannot_come_back,
    a_missing_output_fails_only_a_job_that_succeeded,
    a_mount_in_the_scratch_is_never_entered,
];

fn a_plain_job_needs_no_steward() {
    run("cp \"$(command -v jobcell)\" .; PATH=/usr/bin ./jobcell run true; test ! -e home");
    job("--scratch true").after("PATH=$HOME:/usr/bin").run().status(125).says("jobcell-steward");
}

fn the_scratch_is_fresh_private_and_gone_afterwards() {
    let look = "sh -c 'ls -A . $TMPDIR | wc -w; stat -c %a:%u . $TMPDIR; test $PWD = $JOBCELL_SCRATCH; mkdir -m0 shut'";
    assert_eq!(job(format!("--scratch {look}")).run().output(), "2\n700:0\n700:0");
    assert_eq!(job(format!("--scratch --user nobody {look}")).run().output(), "2\n700:65534\n700:65534");
    assert!(job("--scratch --workdir a/b pwd").run().output().ends_with("/work/a/b"));
    nothing_remains();
}

fn an_ordinary_user_has_a_scratch() {
    run("echo in >in");
    job("--fetch in --output out sh -c 'cp in out; mkdir -p a/b; chmod 0 a/b a'").as_user().run().exited(0);
    assert_eq!(run("stat -c %u out; cat out"), "65534\nin");
    nothing_remains();
}

fn the_job_is_as_it_would_be_without_a_steward() {
    let look = "sh -c 'ls /proc/$$/fd; grep ^Sig[BI] /proc/self/status; umask; ulimit -n; env | sort | grep -vE \"PWD|TMPDIR|_SCRATCH\"'";
    let seen =
        |options| job(format!("{options} {look}")).after("exec 7</dev/null; trap '' USR2; umask 027").run().output();
    assert_eq!(seen("--scratch"), seen(""));
    job("--scratch --memory 16M misbehave alloc 64").run().outcome(Outcome::OutOfMemory, 137);
    job("--scratch absent").run().outcome(Outcome::FailedToStart, 127);
    run("jobcell run --scratch sh -c 'exec >&-; until [ -e ~/closed ]; do sleep 0.1; done' | { cat; touch closed; }");
    let mut echo = job("--scratch sh -c 'trap \"exit 7\" USR1; read a; echo $a; while :; do sleep 0.1; done'").start();
    echo.send("ready\n");
    echo.ready().end_with(Signal::USR1).exited(7);
    nothing_remains();
}

fn a_caller_that_is_alone_in_a_limited_cgroup_gets_limits_and_its_cgroup_back() {
    let caller = Cgroup::new("limited").with_memory(256 * MIB);
    run("touch in");
    job("--fetch in --output in:out --memory 16M misbehave alloc 64")
        .under(&caller)
        .run()
        .outcome(Outcome::OutOfMemory, 137);
    assert!(caller.descendants().is_empty());
    let running = job("--fetch in --memory 16M sh -c 'echo ready; sleep 99'").under(&caller).start().ready();
    assert_eq!(running.end_with(Signal::KILL).report().outcome, Outcome::Canceled);
    wait_until("the caller's cgroup to be empty", || caller.descendants().is_empty());
}

fn a_terminal_can_stop_and_interrupt_the_job() {
    let mut terminal = Terminal::open();
    terminal.press(&format!("{HOME}; jobcell run --scratch tr a-z A-Z\n")).press("one\n").expect("ONE");
    terminal.press("\x1a").expect("Stopped").press("fg\n").expect("tr a-z").press("two\n").expect("TWO");
    terminal.press("\x03").expect_status(130);
    nothing_remains();
}

fn outputs_come_back_however_the_job_ends() {
    job("--output 'd/*.txt' sh -c 'mkdir d; echo 1 >d/a.txt; exit 3'").run().exited(3);
    job("--output b:new/ --timeout 2 sh -c 'echo 2 >b; sleep 99'").run().outcome(Outcome::TimedOut, 124);
    let canceled = job("--output c --user nobody sh -c 'echo 3 >c; echo ready; sleep 99'").start().ready();
    canceled.end_with(Signal::TERM).outcome(Outcome::Canceled, 143);
    assert_eq!(run("cat d/a.txt new/b c; stat -c %u c"), "1\n2\n3\n65534");
    nothing_remains();
}

fn the_scratch_is_kept_if_an_output_cannot_come_back() {
    run("mkdir closed");
    let ended = job("--user nobody --output a --output b:closed/ sh -c 'echo 1 >a; echo 2 >b'").run();
    let report = ended.says("Permission denied").outcome(Outcome::Exited, 125);
    assert!(report.exit_code == Some(0) && !report.success());
    let kept = report.scratch_kept.unwrap().to_string();
    ended.says(&kept);
    job("--scratch true").run().exited(0);
    assert_eq!(run(&format!("test ! -e a; cat {kept}/a {kept}/b")), "1\n2");
}

fn a_missing_output_fails_only_a_job_that_succeeded() {
    job("--output absent --output log sh -c 'echo 1 >log; exit 2'").run().exited(2);
    nothing_remains();
    let ended = job("--output tpyo --output log sh -c 'echo 2 | tee typo >log'").run();
    let kept = ended.says("tpyo").outcome(Outcome::Exited, 125).scratch_kept.unwrap();
    assert_eq!([read("log"), read(format!("{kept}/typo"))], ["2\n", "2\n"]);
}

fn a_mount_in_the_scratch_is_never_entered() {
    run("mkdir volume; echo alive >volume/canary");
    let ended =
        job("--scratch --no-namespaces sh -c 'mkdir m; mount --bind ~/volume m; ln -s ~/volume l; echo $PWD/m'").run();
    assert!(ended.report().cleanup.left.concat().contains("mounted on m"), "{ended}");
    job("--scratch true").run().exited(0);
    assert_ne!(remains(), "");
    run(&format!("umount {}", ended.stdout));
    job("--scratch true").run().exited(0);
    assert_eq!(read("volume/canary"), "alive\n");
    nothing_remains();
}
