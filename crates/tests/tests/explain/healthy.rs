//! Jobs that are well get no diagnosis, however much they look like those that are not.

use jobcell_tests::{Test, read, tests, write};

use crate::{assert_says, common::jobcell, explain, run};

pub const TESTS: &[Test] = tests![
    one_that_sits_near_its_limit: Native,
    one_that_grows_and_then_ends: Native,
    one_whose_cache_fills_its_limit: Disk + Native,
    one_of_many_processes_and_some_shared_memory: Native,
    one_that_is_busy_within_its_cpus: Native,
    one_that_fails_by_itself: Native,
    a_short_one_is_not_recorded: Native,
    what_is_no_report_is_refused: Native,
];

#[track_caller]
fn is_well(arguments: &str, status: i32) {
    run(arguments).run().status(status);
    let explanation = explain("report.json");
    assert!(explanation.causes.is_empty() && explanation.option.is_none(), "{explanation:?}");
    assert_says(&explanation, "shows no trouble");
    assert!(!explanation.processes.is_empty() && explanation.processes.iter().all(|process| !process.victim));
}

fn one_that_sits_near_its_limit() {
    is_well("--memory 32M misbehave hold 28 1200", 0);
}

fn one_that_grows_and_then_ends() {
    is_well("--memory 32M misbehave alloc-slow 28 45", 0);
}

fn one_whose_cache_fills_its_limit() {
    let script = "dd if=/dev/zero of=file bs=1M count=48 oflag=direct; cat file >/dev/null; sleep 1.2";
    is_well(&format!("--memory 16M sh -c '{script}'"), 0);
}

fn one_of_many_processes_and_some_shared_memory() {
    is_well(
        "--memory 64M --pids 20 sh -c 'misbehave fill /dev/shm/a 24; for _ in $(seq 15); do sleep 1.2 & done; wait'",
        0,
    );
}

fn one_that_is_busy_within_its_cpus() {
    is_well("--cpus 1 --timeout 1.2 misbehave spin", 124);
}

fn one_that_fails_by_itself() {
    is_well("--memory 32M sh -c 'sleep 1.2; exit 3'", 3);
}

fn a_short_one_is_not_recorded() {
    // On a loaded machine even this job can take a second.
    let is_short = || {
        run("--memory 32M true").run().status(0);
        serde_json::from_str::<jobcell_core::Report>(&read("report.json")).unwrap().usage.wall_seconds < Some(0.2)
    };
    jobcell_tests::wait_until("a short job without a recording", || {
        is_short() && !read("report.json").contains("recording")
    });
    let explanation = explain("- <report.json");
    assert!(explanation.causes.is_empty() && explanation.recording.is_none(), "{explanation:?}");
    assert!(!std::path::Path::new("home").exists(), "a report is explained without an agent");
}

fn what_is_no_report_is_refused() {
    write("other.json", "{}");
    jobcell("explain other.json").refused("not a report");
    jobcell("explain ./absent.json").refused("No such file");
    jobcell("explain --attempt 1 other.json").refused("leave out --attempt");
    jobcell("run --memory 16M --grow-memory 1G true").refused("jobcell submit --wait --grow-memory");
}
