//! One bad record never stops the agent, and a store is read by the versions that follow.

use std::fs;

use jobcell_core::Outcome;
use jobcell_tests::{Test, sh, tests, wait_until};

use crate::common::*;

pub const TESTS: &[Test] = tests![
    an_emptied_or_halved_state_file_stops_nothing,
    a_damaged_record_of_an_ended_job_loses_that_job_alone,
    a_job_whose_socket_was_removed_does_not_run_again,
    a_command_inside_a_job_starts_no_agent,
    a_job_that_reserves_no_memory_is_the_first_victim,
    a_damaged_row_fails_its_own_job,
    a_damaged_page_is_set_aside_and_queued_jobs_are_held,
    a_bad_value_is_salvaged_once,
    a_salvage_keeps_what_lies_beyond_the_damage,
    a_log_without_its_store_is_set_aside,
    a_newer_format_is_refused_untouched,
    a_store_of_format_1_is_read,
];

fn sql(statements: &str) {
    sh(format!("sqlite3 {STATE}/store.db \"{statements}\"")).run().status(0);
}

fn an_emptied_or_halved_state_file_stops_nothing() {
    let mut agent = Agent::start("--cpus 3");
    for _ in 0..3 {
        ok(format_args!("submit {WAITER}"));
    }
    wait_for_processes("misbehave", 3);
    let files = sh(format!("find {STATE} -type f ! -path '*/jobs/*'")).run().output();
    assert!(files.contains("store.db-wal"), "{files}");
    for (file, divisor) in files.lines().flat_map(|file| [(file, 2), (file, u64::MAX)]) {
        agent.crash();
        let opened = fs::File::options().write(true).open(file).unwrap();
        opened.set_len(opened.metadata().unwrap().len() / divisor).unwrap();
        agent = Agent::start("--cpus 3");
        assert_eq!((ps("", "id"), ps("", "state")), ("1 2 3".into(), "running running running".into()), "{file}");
        if file.ends_with("store.db") && divisor > 2 {
            assert!(agent.log().contains("was set aside"), "{}", agent.log());
        }
    }
    assert!(ok("status").contains("a damaged store was set aside"));
    ok("kill --all");
    (1..=3).for_each(|id| drop(ends(id, Outcome::Canceled, 143)));
    assert_eq!(ok("submit --wait true"), "4");
}

fn a_damaged_record_of_an_ended_job_loses_that_job_alone() {
    let agent = Agent::start("--cpus 3");
    ok(format_args!("submit --array 1-3 sh -c 'echo >>marks; {GATE}'"));
    wait_until("three jobs", || fs::read("marks").is_ok_and(|marks| marks.len() == 3));
    agent.crash();
    open_gate();
    wait_for_processes("jobcell-keeper", 0);
    let cut = |index, size| format!("find {STATE}/keepers -path '*/1.{index}.*' -type f | xargs truncate -s {size}");
    sh(format!("{} && {}", cut(1, 0), cut(2, 30))).run().status(0);
    let agent = Agent::start("");
    ends("1:1", Outcome::Lost, 125);
    ends("1:2", Outcome::Lost, 125);
    ends("1:3", Outcome::Exited, 0);
    assert!(agent.log().contains("job 1:2: "), "{}", agent.log());
    assert_eq!(fs::read("marks").unwrap().len(), 3);
}

fn a_job_whose_socket_was_removed_does_not_run_again() {
    let agent = Agent::start("");
    ok(format_args!("submit sh -c 'echo | tee -a marks; {GATE}'"));
    wait_until("its output", || jobcell("logs 1").stdout == "\n");
    agent.crash();
    sh(format!("rm {STATE}/keepers/*.sock")).run().status(0);
    let _agent = Agent::start("");
    ends(1, Outcome::Lost, 125);
    open_gate();
    wait_for_processes("jobcell-keeper", 0);
    assert_eq!(fs::read("marks").unwrap().len(), 1);
}

fn a_command_inside_a_job_starts_no_agent() {
    sh("env -u JOBCELL_HOME jobcell run jobcell ps").run().refused("inside a job");
}

fn a_job_that_reserves_no_memory_is_the_first_victim() {
    let _agent = Agent::start("");
    for (id, options, score) in [(1, "", "1000"), (2, "--memory 16M", "0")] {
        ok(format_args!("submit --wait {options} cat /proc/self/oom_score_adj"));
        assert_eq!(ok(format_args!("logs {id}")), score);
    }
}

fn a_damaged_row_fails_its_own_job() {
    let agent = Agent::start("");
    cli("jobcell submit --wait true && for job in 2 3 4; do jobcell submit --hold touch ran$job; done").run().status(0);
    agent.crash();
    sql("UPDATE jobs SET report_json = '{' WHERE batch = 1; UPDATE batches SET submission_json = '' WHERE number = 2;
         UPDATE batches SET identity_json = 'x' WHERE number = 3");
    let _agent = Agent::start("");
    ok("release --all");
    ends(1, Outcome::Lost, 125);
    assert!(ends(2, Outcome::FailedToStart, 125).message.contains("damaged"));
    ends(3, Outcome::FailedToStart, 125);
    ends(4, Outcome::Exited, 0);
    assert_eq!(sh("ls ran*").run().output(), "ran4");
}

fn a_damaged_page_is_set_aside_and_queued_jobs_are_held() {
    let agent = Agent::start("");
    cli("jobcell submit --wait echo kept && jobcell drain && jobcell submit true").run().status(0);
    agent.crash();
    let page = "SELECT rootpage - 1 FROM sqlite_schema WHERE name = 'unfinished'";
    let store = format!("{STATE}/store.db");
    sh(format!("yes | dd of={store} bs=4096 count=1 conv=notrunc iflag=fullblock seek=$(sqlite3 {store} \"{page}\")"))
        .run()
        .status(0);
    let agent = Agent::start("");
    assert_eq!((ps("--all", "state"), ok("logs 1")), ("ended held".into(), "kept".into()));
    assert!(agent.log().contains("was set aside"), "{}", agent.log());
    assert_eq!(names(format_args!("{STATE}/damaged")).len(), 1);
}

fn a_bad_value_is_salvaged_once() {
    let agent = Agent::start("");
    cli("for job in 1 2 3; do jobcell submit --hold true; done").run().status(0);
    agent.crash();
    sql("UPDATE jobs SET millis = -1 WHERE batch = 3; UPDATE batches SET submitted = 1 << 62 WHERE number = 2;
         UPDATE events SET kind = 'x' WHERE seq = 2");
    let agent = Agent::start("");
    assert_eq!((ok("submit --wait true"), ps("--all", "id")), ("4".into(), "1 4".into()));
    ok("events");
    assert!(agent.log().contains("1 of the rows of jobs"), "{}", agent.log());
    assert_eq!(names(format_args!("{STATE}/damaged")).len(), 1);
}

fn a_salvage_keeps_what_lies_beyond_the_damage() {
    let agent = Agent::start("");
    ok("submit --hold --array 1-2000 true");
    agent.crash();
    sql("DELETE FROM jobs; INSERT INTO jobs (batch, first, last, uid, state, priority, attempt, millis, bytes, failed)
         SELECT 1, value, value, uid, 'held', 0, 1, 1000, 0, 0 FROM generate_series(1, 2000), batches");
    let page = "SELECT pageno - 1 FROM dbstat WHERE name = 'jobs' AND pagetype = 'leaf' ORDER BY path LIMIT 1 OFFSET 2";
    let store = format!("{STATE}/store.db");
    sh(format!("yes | dd of={store} bs=4096 count=1 conv=notrunc iflag=fullblock seek=$(sqlite3 {store} \"{page}\")"))
        .run()
        .status(0);
    let agent = Agent::start("");
    cli("jobcell release 1:2000 && jobcell wait 1:2000 && jobcell show 1:1").run().status(0);
    assert!(show(1)["count"].as_u64().is_some_and(|kept| (1800..2000).contains(&kept)));
    assert!(agent.log().contains("pages of jobs"), "{}", agent.log());
}

fn a_log_without_its_store_is_set_aside() {
    Agent::start("").crash();
    fs::remove_file(format!("{STATE}/store.db")).unwrap();
    let _agent = Agent::start("");
    assert!(ok("status").contains("a damaged store was set aside"));
    sh(format!("test -s {STATE}/damaged/*/store.db-wal")).run().status(0);
}

fn a_newer_format_is_refused_untouched() {
    drop(Agent::start(""));
    sql("PRAGMA user_version = 2");
    let digest = || sh(format!("sha256sum {STATE}/store*")).run().output();
    let before = digest();
    jobcell("agent").refused("format 2, which is newer");
    jobcell("ps").refused("format 2, which is newer");
    assert_eq!(digest(), before);
}

/// The fixture is never made again: a new format adds one of its own. `format-1.sh` says what is in it.
fn a_store_of_format_1_is_read() {
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/agent/fixtures/format-1");
    sh(format!("mkdir home && cp -r {fixture} {STATE}")).run().status(0);
    let _agent = Agent::start("--cpus 1");
    assert_eq!(ps("--all", "id"), "1 lines:1 lines:2 3 4 5 6:1 6:2 6:3");
    ends(1, Outcome::Exited, 3);
    assert_eq!((ok("logs 1"), show(1)["earlier"][0]["report"]["exit_code"].as_u64()), ("attempt 2".into(), Some(3)));
    assert_eq!(ok("logs lines"), "one\ntwo words");
    ends(3, Outcome::Lost, 125);
    ends(4, Outcome::Exited, 4);
    assert_eq!(ok("submit --id lines --workdir / --each - echo <<END\none\ntwo words\nEND"), "lines:1\nlines:2");
    cli("jobcell release 6 && jobcell wait 5 6").run().status(0);
    assert_eq!((ok("logs 5"), ok("logs 6")), ("stored".into(), "1\n2\n3".into()));
    assert!(ok("events --consumer reader").starts_with("4 "));
}
