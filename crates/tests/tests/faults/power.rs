//! The loss of all that was not synced. The agent's home is a file system of its own, which is shut down without its
//! journal being written: from then on nothing reaches the disk, as in a power cut.

use std::{collections::BTreeMap, fs, time::Duration};

use jobcell_tests::{Test, is_thorough, jitter, read, repeats, sh, tests, wait_until, wait_until_clean, write};

use crate::agent::{Agent, cli, jobcell, json, kill_everything};

pub const TESTS: &[Test] = tests![what_was_acknowledged_survives_a_power_cut: LoopDevices];

/// Notes each submit and each result once it has been told of it.
const CLIENT: &str = r#"
for n in $(seq 1000); do
    jobcell submit --id "job$n" sh -c "echo job$n >>starts; exit $((n % 100))" >/dev/null || exit
    echo "job$n" >>accepted
    [ $((n % 3)) = 0 ] || continue
    jobcell wait "job$n"
    [ $? = $((n % 100)) ] || exit
    echo "job$n" >>results
done"#;

fn cut_the_power() {
    sh("xfs_io -x -c shutdown home").run().status(0);
    // The last thread of a process may hold its files a moment longer than the first.
    wait_until("the disk to be free", || {
        kill_everything();
        sh("umount home").run().code() == 0
    });
    sh("mount -o loop disk home").run().status(0);
}

fn what_was_acknowledged_survives_a_power_cut() {
    fs::create_dir("home").unwrap();
    write("client.sh", CLIENT);
    let mut has_lost_something = false;
    for round in 0..if is_thorough() { 100 } else { repeats(5) } {
        sh("rm -f disk; : >starts; : >accepted; : >results; truncate -s 256M disk").run().status(0);
        sh("mkfs.ext4 -q disk && mount -o loop disk home").run().status(0);
        let client = cli("exec sh client.sh").start();
        wait_until("a result", || !read("results").is_empty());
        jitter(round, Duration::from_millis(200));
        sh("echo unsynced >home/canary").run().status(0);
        cut_the_power();
        client.finish();
        // Another's `sync` may have saved it.
        has_lost_something |= fs::read("home/canary").ok().as_deref() != Some(b"unsynced\n");

        let agent = Agent::start_after_a_reboot("");
        jobcell("wait --all");
        let all = json("ps --all");
        let reports = all.as_array().unwrap().iter().map(|job| (job["id"].as_str().unwrap(), &job["report"]));
        let reports: BTreeMap<_, _> = reports.collect();
        let (starts, results) = (read("starts"), read("results"));
        for id in read("accepted").lines() {
            let report = reports.get(id).unwrap_or_else(|| panic!("{id} is gone: {}", agent.log()));
            let started = starts.lines().filter(|it| *it == id).count();
            let is_true = report["exit_status"] == id[3..].parse::<u64>().unwrap() % 100 && started == 1;
            let may_be_lost = !results.lines().any(|it| it == id) && started <= 1;
            assert!(is_true || may_be_lost && report["outcome"] == "lost", "{id} started {started} times: {report}");
        }
        assert!(!agent.log().contains("store"), "{}", agent.log());
        drop(agent);
        wait_until_clean();
        sh("umount home").run().status(0);
    }
    assert!(has_lost_something, "no cut has lost even what was not synced");
}
