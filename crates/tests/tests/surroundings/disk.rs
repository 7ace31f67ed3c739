//! The disk limit.

use jobcell_core::Outcome;
use jobcell_tests::{MIB, Test, tests};

use crate::{job, nothing_remains, run};

pub const TESTS: &[Test] = tests![
    a_job_within_its_limit_is_left_alone,
    a_job_over_its_limit_is_ended,
    a_deleted_file_counts_while_it_is_open,
    an_input_stops_unpacking_at_the_limit,
    what_xfs_sets_aside_is_not_counted: LoopDevices,
    a_project_quota_stops_the_write_itself: ProjectQuota,
];

fn a_job_within_its_limit_is_left_alone() {
    let script = "head -c 6M /dev/zero >a; ln a b; truncate -s 1G hole; head -c 20M /dev/zero >~/outside; sleep 0.3";
    let report = job(format!("--disk 10M sh -c '{script}'")).run().exited(0);
    assert_eq!(report.usage.disk_peak_bytes.unwrap() / MIB, 6);
}

fn a_job_over_its_limit_is_ended() {
    for script in [
        "head -c 20M /dev/zero >a; sleep 99",
        "head -c 20M /dev/zero >$TMPDIR/a",
        "trap \"\" TERM; while :; do head -c 1M /dev/zero >>a; done",
    ] {
        let ended = job(format!("--disk 10M --grace 1h sh -c '{script}'")).run();
        assert!(ended.says("10 MiB").outcome(Outcome::DiskExceeded, 124).usage.disk_peak_bytes > Some(10 * MIB));
    }
    nothing_remains();
}

fn a_deleted_file_counts_while_it_is_open() {
    let hide = "--disk 10M sh -c '(exec 3>a; rm a; head -c 20M /dev/zero >&3; sleep 99) & wait'";
    job(hide).as_user().run().outcome(Outcome::DiskExceeded, 124);
    run("rm -r home");
    job(hide).run().outcome(Outcome::DiskExceeded, 124);
}

fn an_input_stops_unpacking_at_the_limit() {
    run("truncate -s 100M zeros; tar -c zeros | zstd -1 >bomb.tar.zst");
    let ended = job("--disk 5M --fetch bomb.tar.zst touch ~/ran").run();
    ended.says("raise --disk").outcome(Outcome::DiskExceeded, 124);
    run("test ! -e ran");
    nothing_remains();
}

fn what_xfs_sets_aside_is_not_counted() {
    run("mkdir home; truncate -s 300M fs; mkfs.xfs -q fs; mount -o loop fs home");
    let ended = job("--disk 10M sh -c 'exec 3>a; head -c 9M /dev/zero >&3; sleep 1.5; du -m a'").run();
    run("umount home");
    ended.exited(0);
    assert!(ended.stdout.split('\t').next().unwrap().parse::<u32>().unwrap() > 10, "XFS set nothing aside: {ended}");
}

fn a_project_quota_stops_the_write_itself() {
    for (make, size) in [("mkfs.ext4 -qO quota,project", "64M"), ("mkfs.xfs -q", "300M")] {
        run(&format!("mkdir -p home; truncate -s {size} fs; {make} fs; mount -o loop,prjquota fs home"));
        let ended = job("--disk 10M --user nobody sh -c 'fallocate -l 30M a; yes >b; sleep 99'").run();
        let peak = ended.outcome(Outcome::DiskExceeded, 124).usage.disk_peak_bytes.unwrap();
        assert!(peak < 12 * MIB, "{ended}");
        job("--disk 10M --user nobody --output a sh -c 'head -c 9M /dev/zero >a; sleep 0.2'").run().exited(0);
        nothing_remains();
        assert_eq!(run("repquota -Pn home | awk '/^#/ && $5 > 0'"), "");
        run("umount home; rm fs a");
    }
}
