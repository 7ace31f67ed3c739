//! A process that the kernel will not release is named, holds up nothing, and is removed once it can be.

use jobcell_core::{CleanupState, Outcome};
use jobcell_tests::{MuteFileSystem, Signal, Test, job, job_cgroups, read, tests, wait_until_clean};

pub const TESTS: &[Test] =
    tests![with_namespaces: Fuse, without_namespaces: Fuse, an_exec_that_hangs_holds_up_no_keeper: Fuse + Native];

fn with_namespaces() {
    an_unkillable_job_is_reported_and_removed_later("");
}

fn without_namespaces() {
    an_unkillable_job_is_reported_and_removed_later("--no-namespaces");
}

/// The process closes a file as it executes a program, and until that is done, some files in its `/proc` block the reader.
fn an_exec_that_hangs_holds_up_no_keeper() {
    let mut mute = MuteFileSystem::mount("mute");
    let script = r#"import os; os.open("mute/file", os.O_RDONLY); os.execvp("true", ["true"])"#;
    let running = job(format!("--grace 0 python3 -c '{script}'")).after("exec >out 2>err").start();
    mute.take_close();
    job("--no-namespaces --timeout 1.5 sleep 600").run().outcome(Outcome::TimedOut, 124);
    let cleanup = running.end_with(Signal::TERM).status(143).report().cleanup;
    assert!(cleanup.state == CleanupState::Stuck && cleanup.left[0].starts_with("process "), "{cleanup:?}");
    drop(mute);
    wait_until_clean();
}

fn an_unkillable_job_is_reported_and_removed_later(mode: &str) {
    let mut mute = MuteFileSystem::mount("mute");
    let running = job(format!("{mode} --memory 64M --grace 0.2 cat mute/file")).after("exec >out 2>err").start();
    mute.take_request();

    let ended = running.end_with(Signal::TERM);
    let report = ended.status(143).report();
    assert_eq!((report.outcome, report.cleanup.state), (Outcome::Canceled, CleanupState::Stuck), "{ended}");
    assert_eq!((report.exit_code, report.signal), (None, None), "the process has not ended: {ended}");
    assert!(report.cleanup.left.iter().any(|left| left.contains(|c: char| c.is_ascii_digit())), "{ended}");
    assert!(read("err").contains("stuck"), "{}", read("err"));

    assert!(!job_cgroups().is_empty());
    job("--memory 64M true").run().exited(0);

    drop(mute);
    wait_until_clean();
}
