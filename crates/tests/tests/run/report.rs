//! The report's figures, its form, and how it is published.

use std::{
    fs,
    os::unix::fs::{FileTypeExt, MetadataExt},
};

use jobcell_core::{OomLimit, Outcome, Report};
use jobcell_tests::{Need, Signal, Test, job, read, repeats, sh, tests, write};
use serde_json::{Value, json};

use crate::common::{HOG, MARK, assert_mib, assert_never_ran, out_of_memory, time};

pub const TESTS: &[Test] = tests![
    the_json_has_the_documented_names,
    wall_time_is_the_main_processes,
    cpu_time_agrees_with_the_jobs_own_clock,
    the_peak_sees_a_spike,
    the_peak_adds_up_processes,
    the_peak_does_not_add_up_successive_ones,
    the_peak_counts_shared_memory,
    the_peak_leaves_out_cache: Disk,
    the_peak_of_an_oom_is_the_limit,
    io_is_counted: Disk + Controller("io"),
    stats_go_to_standard_error,
    a_report_replaces_the_old_one_whole,
    a_report_is_where_the_caller_named_it,
    a_report_may_go_to_a_pipe,
    a_report_that_cannot_be_written_is_refused_before_the_job,
    the_peak_leaves_out_cached_names: Disk + MemoryPeak,
    a_refusal_leaves_no_stale_report,
];

fn parse(json: &str) -> Report {
    serde_json::from_str(json).unwrap_or_else(|error| panic!("{error} in {json:?}"))
}

fn the_json_has_the_documented_names() {
    sh(format!("jobcell run --report r -m 16M {HOG}")).run().status(137);
    let report: Value = serde_json::from_str(&read("r")).unwrap();
    for (pointer, value) in [
        ("/outcome", json!("out_of_memory")),
        ("/exit_code", Value::Null),
        ("/signal", json!(9)),
        ("/oom", json!({"kills": 1, "limit": "job"})),
        ("/cleanup", json!({"state": "complete", "stragglers": 0, "left": []})),
    ] {
        assert_eq!(report.pointer(pointer), Some(&value), "{pointer} in {report}");
    }
    for name in ["wall_seconds", "cpu_seconds", "memory_peak_bytes", "memory_peak_with_cache_bytes"] {
        assert!(report["usage"][name].as_f64() > Some(0.0), "{name} in {report}");
    }
}

fn wall_time_is_the_main_processes() {
    let mut wall = None;
    let whole = time(|| wall = job("sh -c 'sleep 600 & sleep 0.5'").run().exited(0).usage.wall_seconds);
    let without_the_wait_for_stragglers = whole.as_secs_f64() - 0.9;
    assert!((0.5..without_the_wait_for_stragglers).contains(&wall.unwrap()), "{wall:?} of {whole:?}");
}

/// The work is done by an orphan, for which no process of the job waits.
fn cpu_time_agrees_with_the_jobs_own_clock() {
    let ended = job("sh -c '(misbehave burn 1000 &) | cat'").run();
    let usage = ended.exited(0).usage;
    assert!((1.0..1.6 * usage.wall_seconds.unwrap()).contains(&usage.cpu_seconds.unwrap()), "{ended}");
}

fn the_peak_sees_a_spike() {
    let usage = job("sh -c 'sleep 0.5; misbehave alloc 40; sleep 0.1'").run().exited(0).usage;
    assert_mib(usage.memory_peak_bytes, 38, 46);
    assert!(usage.memory_peak_with_cache_bytes >= usage.memory_peak_bytes, "{usage:?}");
}

fn the_peak_adds_up_processes() {
    let running = job("sh -c 'for i in 1 2 3; do misbehave hold 12 600000 & done; wait'").start();
    let report = running.ready().ready().ready().end_with(Signal::TERM).outcome(Outcome::Canceled, 143);
    assert_mib(report.usage.memory_peak_bytes, 34, 46);
}

fn the_peak_does_not_add_up_successive_ones() {
    let usage = job("sh -c 'for i in 1 2 3; do misbehave hold 16 50; done'").run().exited(0).usage;
    assert_mib(usage.memory_peak_bytes, 15, 22);
}

fn the_peak_counts_shared_memory() {
    let until_sampled = if Need::MemoryPeak.is_met() { "" } else { "sleep 3;" };
    let usage =
        job(format!("sh -c 'misbehave fill /dev/shm/f 24; {until_sampled} rm /dev/shm/f'")).run().exited(0).usage;
    assert_mib(usage.memory_peak_bytes, 22, 30);
}

fn the_peak_leaves_out_cache() {
    let usage = job("misbehave fill-alloc f 60 20 0").run().exited(0).usage;
    assert_mib(usage.memory_peak_bytes, 18, 28);
    // Samples are sure to see only what stays.
    assert_mib(usage.memory_peak_with_cache_bytes, if Need::MemoryPeak.is_met() { 70 } else { 58 }, 90);
}

fn the_peak_of_an_oom_is_the_limit() {
    let usage = out_of_memory(&job(format!("--memory 32M {HOG}")).run(), OomLimit::Job).usage;
    assert_mib(usage.memory_peak_bytes, 30, 33);
    assert_mib(usage.memory_peak_with_cache_bytes, 30, 33);
}

fn io_is_counted() {
    let script = "dd if=/dev/zero of=f bs=1M count=24 conv=fsync; dd if=f of=/dev/null bs=1M count=12 iflag=direct";
    let usage = job(format!("sh -c '{script}'")).run().exited(0).usage;
    assert_mib(usage.io_write_bytes, 24, 28);
    assert_mib(usage.io_read_bytes, 12, 18);
}

fn stats_go_to_standard_error() {
    let ended = job("--stats misbehave hold 20 0").run();
    let peak = jobcell_core::Size::from_bytes(ended.exited(0).usage.memory_peak_bytes.unwrap());
    assert_eq!(ended.stdout, "ready\n");
    assert!(ended.stderr.contains(&peak.to_string()) && ended.stderr.to_lowercase().contains("cpu"), "{ended}");
}

fn a_report_replaces_the_old_one_whole() {
    fs::create_dir("out").unwrap();
    write("out/r", "x".repeat(10_000));
    fs::hard_link("out/r", "old").unwrap();
    sh("jobcell run --report out/r true").run().status(0);
    assert!(parse(&read("out/r")).success());
    assert_eq!(read("old").len(), 10_000, "it was written in place");
    assert_eq!(sh("ls -A out").run().output(), "r");
}

fn a_report_is_where_the_caller_named_it() {
    sh("mkdir -m 700 closed; umask 022; jobcell run --report closed/r --workdir / --user nobody true").run().status(0);
    let file = fs::metadata("closed/r").unwrap();
    assert_eq!((file.uid(), file.mode() & 0o777), (0, 0o644));
    sh("jobcell run --report /dev/shm/r true && mv /dev/shm/r r").run().status(0);
    assert!(parse(&read("r")).success());
}

fn a_report_may_go_to_a_pipe() {
    let named = sh("mkfifo fifo; timeout 30 cat fifo & jobcell run --report fifo false; wait").run();
    assert!(fs::metadata("fifo").unwrap().file_type().is_fifo(), "the pipe was replaced");
    let numbered = sh("jobcell run --report /dev/fd/3 false 3>&1").run();
    for ended in [named, numbered] {
        let report = parse(&ended.stdout);
        assert_eq!((report.outcome, report.exit_code), (Outcome::Exited, Some(1)));
    }
}

fn a_report_that_cannot_be_written_is_refused_before_the_job() {
    sh(format!("jobcell run --report missing/r {MARK}")).run().refused("missing");
    sh(format!("mkdir folder; jobcell run --report folder {MARK}")).run().refused("folder");
    sh(format!("jobcell run --report folder/r {MARK}")).as_user().run().refused("folder");
    assert_never_ran();
}

fn the_peak_leaves_out_cached_names() {
    let usage = job(format!("misbehave look-up {}", repeats(400_000))).run().exited(0).usage;
    assert!(usage.memory_peak_bytes.unwrap() < usage.memory_peak_with_cache_bytes.unwrap() / 2, "{usage:?}");
}

fn a_refusal_leaves_no_stale_report() {
    sh("jobcell run --report r true && jobcell run --report r --user no-such-user true").run().refused("no-such-user");
    assert_eq!((parse(&read("r")).outcome, parse(&read("r")).exit_status), (Outcome::FailedToStart, 125));
}
