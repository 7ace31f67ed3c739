//! Signals to the runner, and to the job.

use jobcell_core::Outcome;
use jobcell_tests::{Signal, Test, job, sh, tests};

use crate::common::{MODES, WAITER};

pub const TESTS: &[Test] = tests![
    a_signal_to_the_runner_cancels_the_job,
    a_cancel_stands_even_if_the_job_exits_0,
    other_signals_reach_the_main_process_once,
    a_signal_that_the_caller_ignores_cancels_nothing,
    a_signal_from_elsewhere_is_reported_as_such,
    an_exit_code_that_looks_like_a_signal_is_not_one,
    the_job_is_not_an_init,
    a_jobs_end_hangs_up_on_nobody,
    a_job_that_signals_everyone_does_not_lose_its_report,
];

fn a_signal_to_the_runner_cancels_the_job() {
    for mode in MODES {
        for signal in [Signal::TERM, Signal::HUP, Signal::INT, Signal::QUIT] {
            let script = job(format!("{mode} --rlimit core=0 {WAITER}")).through("env --default-signal");
            let ended = script.start().ready().end_with(signal);
            let report = ended.says("canceled").outcome(Outcome::Canceled, 128 + signal.as_raw() as u8);
            assert_eq!(report.signal.map(i32::from), Some(signal.as_raw()), "{ended}");
        }
    }
}

fn a_cancel_stands_even_if_the_job_exits_0() {
    let running = job("sh -c 'trap \"echo saved; exit 0\" TERM; echo ready; read never'").start().ready();
    let ended = running.end_with(Signal::TERM);
    assert_eq!((ended.outcome(Outcome::Canceled, 143).exit_code, ended.stdout.as_str()), (Some(0), "saved\n"));
}

fn other_signals_reach_the_main_process_once() {
    for mode in MODES {
        let traps = r#"for s in USR1 USR2 ALRM; do trap "echo $s" $s; done"#;
        let wait = "sleep 600 & echo ready; while wait $!; [ -d /proc/$! ]; do :; done; echo the child died";
        let mut running = job(format!("{mode} sh -c '{traps}; {wait}'")).start().ready();
        for (signal, name) in [(Signal::USR1, "USR1"), (Signal::USR2, "USR2"), (Signal::ALARM, "ALRM")] {
            running.signal(signal);
            assert_eq!(running.line(), name);
        }
        let ended = running.end_with(Signal::TERM);
        ended.outcome(Outcome::Canceled, 143);
        assert!(!ended.stdout.contains("USR") && !ended.stdout.contains("ALRM"), "{ended}");
    }
}

fn a_signal_that_the_caller_ignores_cancels_nothing() {
    let running = job("sh -c 'echo ready; read go; sleep 0.3; exit 4'").through("nohup").start().ready();
    running.signal(Signal::HUP);
    running.finish().exited(4);
}

fn a_signal_from_elsewhere_is_reported_as_such() {
    let running = job(WAITER).start().ready();
    running.process().descendant("misbehave").signal(Signal::TERM);
    let report = running.finish().says("SIGTERM").outcome(Outcome::Signaled, 143);
    assert_eq!((report.exit_code, report.signal.map(i32::from)), (None, Some(15)));
}

fn an_exit_code_that_looks_like_a_signal_is_not_one() {
    for code in [1, 124, 125, 126, 137, 143, 255] {
        let ended = job(format!("--memory 16M --timeout 1h misbehave exit {code}")).run();
        ended.exited(code);
        assert_eq!(ended.stderr, "");
    }
}

fn the_job_is_not_an_init() {
    job("--rlimit core=0 sh -c 'kill -ABRT $$; echo survived'").run().says("SIGABRT").outcome(Outcome::Signaled, 134);
    let orphans = "(true &) | cat; while ps -eo stat= | grep -q Z; do sleep 0.01; done; echo reaped";
    assert_eq!(sh(format!("jobcell run sh -c '{orphans}'")).run().output(), "reaped");
}

/// When a process ends whose parent is in another group of the same session, and its own group is an orphan with a
/// stopped member, the kernel sends that whole group SIGHUP. A service's group is such an orphan.
fn a_jobs_end_hangs_up_on_nobody() {
    for mode in MODES {
        let stop = "sleep 600 & kill -STOP $!; until grep -q stopped /proc/$!/status; do :; done";
        let script = format!("{stop}; jobcell run {mode} sleep 0.2; kill -9 $!; wait $!");
        sh(format!("setsid --wait sh -c '{script}'")).run().status(137);
    }
}

fn a_job_that_signals_everyone_does_not_lose_its_report() {
    job("sh -c 'sleep 600 & kill -9 -1; kill -9 1; kill -STOP 1; exit 6'").run().exited(6);
}
