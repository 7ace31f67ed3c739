//! A full disk, and freeing it.

use std::{fs, path::Path, time::Duration};

use jobcell_core::Outcome;
use jobcell_tests::{Signal, Test, jitter, read, repeats, sh, tests, wait_for_file, wait_until, write};

use crate::common::*;

pub const TESTS: &[Test] = tests![
    a_job_that_fills_the_disk_keeps_its_result,
    a_full_disk_refuses_new_jobs_and_holds_back_queued_ones,
    results_stay_until_they_are_removed,
    a_retention_removes_old_results,
    an_array_is_collected_whole_so_that_a_wait_sees_its_failures,
    deleting_follows_no_link_and_enters_no_mount,
    a_collection_that_is_cut_short_is_finished,
    deleting_holds_up_no_request,
];

pub fn on_small_disk(size: &str, test: fn()) {
    sh(format!("mkdir home && mount -t tmpfs -o size={size},mode=755 small home")).run().status(0);
    test();
    wait_until("the disk to be free", || sh("umount home").run().code() == 0);
}

fn a_job_that_fills_the_disk_keeps_its_result() {
    on_small_disk("1M", || {
        let agent = Agent::start("");
        jobcell("submit --wait sh -c 'yes | head -c 8000000; exit 7'").status(7).says("output");
        agent.crash();
        let _agent = Agent::start("");
        let lost = ends(1, Outcome::Exited, 7).usage.output_lost_bytes.unwrap();
        assert_eq!(jobcell("logs 1").says("is not in its logs").stdout.len() as u64 + lost, 8_000_000);
        ok("rm 1");
        ok("submit --wait true");
    });
}

fn a_full_disk_refuses_new_jobs_and_holds_back_queued_ones() {
    on_small_disk("4M", || {
        let agent = Agent::start("--cpus 20");
        let count = repeats(20);
        ok(format_args!("submit --array 1-{count} --cpus {} sh -c '{GATE}; exit 3'", 20 / count));
        ok("submit echo whole");
        wait_for_processes("jobcell-keeper", count);
        sh("cat /dev/zero >home/filler").run().status(1);
        jobcell("submit true").refused("disk is full");
        open_gate();
        jobcell("wait 1").status(1);
        assert!(show(2)["waiting"].as_str().unwrap().contains("disk is full"));
        agent.crash();
        let _agent = Agent::start("");
        assert_eq!(ok("ps --all | grep -c 'exit 3'"), count.to_string());
        fs::remove_file("home/filler").unwrap();
        assert_eq!((ok("logs -f 2"), ok("submit --wait true")), ("whole".into(), "3".into()));
    });
}

fn results_stay_until_they_are_removed() {
    let _agent = Agent::start("");
    cli("jobcell submit --array 1-4 --wait printenv JOBCELL_INDEX && jobcell submit --hold true").run().status(0);
    ok("gc");
    assert_eq!(ok("gc --older-than 1h"), "removed 0 jobs");
    jobcell("rm 2").refused("has not ended");
    ok("rm 1:2-3");
    assert_eq!((ps("--all", "id"), ok("logs 1")), ("1:1 1:4 2".into(), "1\n4".into()));
    assert_eq!(names(format_args!("{STATE}/jobs/1")), ["1.1.stdout", "4.1.stdout"]);
    jobcell("show 1:2").refused("there is no job 1:2");
    assert_eq!(ok("gc --older-than 0"), "removed 2 jobs");
    assert_eq!((ps("--all", "id"), names(format_args!("{STATE}/jobs")).len()), ("2".into(), 0));
    cli("jobcell kill 2 && jobcell rm --all").run().status(0);
    assert_eq!(ok("submit --wait true"), "3", "an id is never used again");
}

fn a_retention_removes_old_results() {
    let _agent = Agent::start("--retention 1");
    cli("jobcell submit echo gone && jobcell submit --hold true").run().status(0);
    wait_until("the result to go", || ps("--all", "id") == "2" && names(format_args!("{STATE}/jobs")).is_empty());
}

fn an_array_is_collected_whole_so_that_a_wait_sees_its_failures() {
    let _agent = Agent::start("");
    ok("submit --hold --array 1-2 sh -c 'test $JOBCELL_INDEX = 2'");
    cli("jobcell release 1:1 && jobcell wait 1:1").run().status(1);
    assert_eq!(ok("gc --older-than 0"), "removed 0 jobs");
    jobcell("wait --timeout 0 1").status(124).says("1:2 has not started: it is held");
    cli("jobcell release 1:2 && jobcell wait 1").run().status(1);
    assert_eq!(ok("gc --older-than 0"), "removed 2 jobs");
}

fn deleting_follows_no_link_and_enters_no_mount() {
    let _agent = Agent::start("");
    cli("jobcell submit --wait echo && jobcell submit --wait echo").run().status(0);
    let [one, two] = [1, 2].map(|batch| format!("{STATE}/jobs/{batch}"));
    let lay =
        format!("mkdir precious {one}/volume; mount --bind precious {one}/volume; ln -s $PWD/precious {one}/link");
    sh(format!("set -e; {lay}; rm -r {two}; ln -s $PWD/precious {two}")).run().status(0);
    write("precious/canary", "alive");
    jobcell("rm --all").status(0).says("mounted");
    assert_eq!((read("precious/canary"), names(&one)), ("alive".into(), vec!["volume".into()]));
    sh(format!("umount {one}/volume")).run().status(0);
    assert_eq!(jobcell("gc").status(0).stderr, "");
    assert_eq!((read("precious/canary"), names(format_args!("{STATE}/jobs")).len()), ("alive".into(), 0));
}

/// Gives an ended job's directory this many more files.
fn litter(batch: usize, files: usize) {
    let dir = format!("{STATE}/jobs/{batch}/0.1.files");
    fs::create_dir_all(&dir).unwrap();
    (0..files).for_each(|file| write(format!("{dir}/{file}"), ""));
}

fn a_collection_that_is_cut_short_is_finished() {
    let (mut agent, count) = (Agent::start(""), repeats(200));
    cli(format_args!("for job in $(seq {count}); do jobcell submit echo; done; jobcell wait --all")).run().status(0);
    (1..=count).for_each(|batch| litter(batch, 100));
    let gc = cli("exec jobcell gc --older-than 0").start();
    let left = || names(format_args!("{STATE}/jobs")).len();
    wait_until("the collection to begin", || left() < count);
    gc.end_with(Signal::KILL);
    for round in 0..5 {
        agent.crash();
        agent = Agent::start("");
        jitter(round, Duration::from_millis(10));
    }
    wait_until("the collection to end", || left() == 0);
    assert_eq!(ps("--all", "id"), "");
}

fn deleting_holds_up_no_request() {
    let _agent = Agent::start("");
    cli("for job in $(seq 8); do jobcell submit --wait echo; done").run().status(0);
    (1..=8).for_each(|batch| litter(batch, repeats(20_000)));
    let remove = cli("jobcell rm --all && touch removed").start();
    wait_until("the deletion to begin", || {
        !Path::new(&format!("{STATE}/jobs/1/0.1.stdout")).exists() || ps("--all", "id").is_empty()
    });
    ok("submit --wait true");
    assert!(!Path::new("removed").exists(), "the job waited for the deletion");
    wait_for_file("removed");
    remove.finish().status(0);
}
