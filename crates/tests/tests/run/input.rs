//! Bad input gets one line with the cause, status 125, and nothing started.

use jobcell_core::Outcome;
use jobcell_tests::{Test, job, sh, tests};

use crate::common::{MARK, assert_never_ran};

pub const TESTS: &[Test] = tests![
    bad_options_and_values_are_refused,
    a_missing_command_is_refused,
    a_command_that_cannot_run_says_why,
    a_message_stays_one_harmless_line,
    other_spellings_are_taken,
    help_and_version_succeed,
];

fn bad_options_and_values_are_refused() {
    for (options, cause) in [
        ("--memroy 1G", "--memroy"),
        ("--memory 512", "512M"),
        ("--memory lots", "--memory"),
        ("--memory=-1G", "--memory"),
        ("--memory 1K", "--memory"),
        ("--memory 99999999P", "too large"),
        ("--memory ''", "--memory"),
        ("--swap 1G", "--memory"),
        ("--cpus 0", "--cpus"),
        ("--cpus nan", "--cpus"),
        ("--cpu-weight 0", "--cpu-weight"),
        ("--cpuset 3-1", "--cpuset"),
        ("--pids 0", "--pids"),
        ("--pids 1.5", "--pids"),
        ("--timeout 0", "--timeout"),
        ("--timeout 10:00", "01:30:00"),
        ("--cpu-time soon", "--cpu-time"),
        ("--grace=-1", "--grace"),
        ("--on-oom maybe", "continue"),
        ("--rlimit files=9", "nofile"),
        ("--rlimit nofile=9:8", "soft"),
        ("--rlimit nofile=unlimited", "nofile"),
        ("--read-bps 1", "--read-bps"),
        ("--read-bps /nonexistent:1M", "/nonexistent"),
        ("--write-bps /proc:1M", "/proc"),
        ("--user no-such-user", "no-such-user"),
        ("--user nobody:no-such-group", "no-such-group"),
        ("--user 4294967295:0", "4294967295"),
        ("--user 4294967296", "4294967296"),
        ("--user nobody:4294967296", "4294967296"),
        ("--user ''", "user"),
        ("--env =x", "NAME=VALUE"),
        ("--workdir /nonexistent", "/nonexistent"),
        ("--workdir /etc/passwd", "/etc/passwd"),
    ] {
        sh(format!("exec jobcell run {options} {MARK}")).run().refused(cause);
        assert_never_ran();
    }
}

fn a_missing_command_is_refused() {
    for arguments in ["", "--memory 1G", "--memory 1G --", "--memory"] {
        sh(format!("exec jobcell run {arguments}")).run().refused("");
    }
}

fn a_command_that_cannot_run_says_why() {
    sh("mkdir folder; touch plain; echo '#!/nonexistent' >orphan; chmod +x orphan").run().status(0);
    for (command, status) in [("no-such-program", 127), ("./orphan", 127), ("./plain", 126), ("./folder", 126)] {
        let ended = job(command).run();
        assert_eq!(ended.says(command).outcome(Outcome::FailedToStart, status).exit_code, None);
        assert_eq!(ended.stderr.lines().count(), 1, "{ended}");
    }
    job("''").run().outcome(Outcome::FailedToStart, 127);
}

fn a_message_stays_one_harmless_line() {
    let nasty = r#""$(printf 'a\nb\033[2J\377')""#;
    for before in ["", "--workdir", "--user", "--memory", "--report /nonexistent/"] {
        let separator = if before.ends_with('/') { "" } else { " " };
        let ended = sh(format!("exec jobcell run {before}{separator}{nasty} true")).run();
        ended.status(if before.is_empty() { 127 } else { 125 }).says("");
        assert!(ended.stderr.lines().count() == 1 && !ended.stderr.contains('\x1b'), "{ended}");
    }
}

fn other_spellings_are_taken() {
    for options in [
        "-m64m -t 1h30m --cpus .5",
        "--memory=0.5GiB --timeout=01:30:00 --on-oom CONTINUE",
        "--memory '64 MB' --swap 0 --grace 500ms --rlimit RLIMIT_NOFILE=64",
        "--memory 1000P --cpus 4096 --pids 4194304 --timeout 100000d --cpu-time 100000d --grace 100000d",
    ] {
        job(format!("{options} true")).run().exited(0);
    }
}

fn help_and_version_succeed() {
    assert!(sh("jobcell run --help").run().output().contains("--memory"));
    assert!(sh("jobcell --help").run().output().contains("doctor"));
    assert_eq!(sh("jobcell --version").run().output(), concat!("jobcell ", env!("CARGO_PKG_VERSION")));
}
