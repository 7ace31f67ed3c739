//! `--volume` on the host's files.

use std::path::Path;

use jobcell_core::Outcome;
use jobcell_tests::{MuteFileSystem, Signal, Test, job, read, tests, write};

use crate::common::*;

pub const TESTS: &[Test] = tests![
    a_path_appears_at_its_target,
    read_only_holds_for_the_mounts_below_too: Confinement,
    a_new_target_leaves_the_host_as_it_is,
    a_tmpfs_is_capped_and_ends_with_the_job,
    a_named_volume_outlives_the_job: Confinement,
    the_order_of_nested_volumes_does_not_matter,
    mistakes_are_named,
    without_namespaces_the_job_is_refused,
    a_job_can_be_canceled_while_a_volume_hangs: Fuse,
];

fn a_path_appears_at_its_target() {
    ok("mkdir -m 777 data there; echo one >data/in; echo two >file; touch other");
    for caller in CALLERS {
        let script = "sh -c 'cat there/in other; echo $(id -u) >there/out'";
        let ended = job_of(caller, format_args!("-v ./data:$PWD/there -v ./file:$PWD/other {script}")).run();
        assert_eq!(ended.output(), "one\ntwo");
        assert_eq!(ok("cat data/out other; ls there; rm data/out"), if caller.is_empty() { "0" } else { "65534" });
    }
}

fn read_only_holds_for_the_mounts_below_too() {
    ok("mkdir -m 777 data data/below");
    let _below = Cover::new("data/below");
    write("data/below/file", "seen");
    for caller in CALLERS {
        let ended = job_of(caller, "-v ./data:ro sh -c 'cat data/below/file; touch data/a data/below/b'").run();
        assert_eq!((&*ended.stdout, ended.stderr.matches("Read-only").count()), ("seen", 2), "{ended}");
    }
}

fn a_new_target_leaves_the_host_as_it_is() {
    ok("mkdir data; echo seen >data/in");
    for caller in CALLERS {
        let script = "sh -c 'cat /nowhere/deep/in /srv/more; pwd -P; rm -f made; touch made /lost'";
        let ended = job_of(caller, format_args!("-v ./data:/nowhere/deep -v data/in:/srv/more {script}")).run();
        assert_eq!(ended.stdout.trim(), format!("seen\nseen\n{}", ok("pwd -P")), "{ended}");
        assert!(ended.stderr.contains("'/lost': Read-only") && Path::new("made").exists(), "{ended}");
        assert!(!Path::new("/nowhere").exists() && !Path::new("/srv/more").exists());
    }
}

fn a_tmpfs_is_capped_and_ends_with_the_job() {
    ok("mkdir small");
    for caller in CALLERS {
        let ended = job_of(caller, "-v tmpfs:$PWD/small:1M dd if=/dev/zero of=small/file bs=1M count=2").run();
        assert!(ended.stderr.contains("No space left"), "{ended}");
        assert_eq!(ok("ls small"), "");
    }
    let filling = "--memory 16M -v tmpfs:$PWD/small dd if=/dev/zero of=small/file bs=1M count=64";
    job(filling).run().outcome(Outcome::OutOfMemory, 137);
}

fn a_named_volume_outlives_the_job() {
    for (home, caller, options) in
        [("a", "", ""), ("b", CALLERS[1], ""), ("c", "", "--user 7:7"), ("d", "", "--sandbox")]
    {
        let run = |rest| job_of(caller, format_args!("{options} {rest}")).after(&format!("export JOBCELL_HOME={home}"));
        run("-v cache:/cache sh -c 'echo kept >/cache/file'").run().exited(0);
        assert_eq!(run("-v cache:/old:ro -v other:/new sh -c 'cat /old/file; ls /new'").run().output(), "kept");
        assert_eq!(read(format!("{home}/volumes/cache/file")), "kept\n");
    }
    job("-v a:/data true").after("export JOBCELL_HOME=a").run().refused("write ./a");
}

fn the_order_of_nested_volumes_does_not_matter() {
    ok("mkdir outer inner; touch outer/a inner/b");
    let ended = job("-v ./inner:/v/in -v ./outer:/v sh -c 'echo /v/* /v/in/*'").run();
    assert_eq!(ended.output(), "/v/a /v/in /v/in/b");
}

fn mistakes_are_named() {
    write("file", "");
    for (volume, words) in [
        ("./absent:/data", "cannot open the volume ./absent: No such file"),
        ("./file:/tmp", "a file and a directory"),
        ("./file:$PWD/absent", "make it first"),
        ("./file:data", "absolute path"),
        ("./file:/data:rx", "a volume is"),
        ("tmpfs:/data:64", "64M"),
        ("/", "--rootfs"),
    ] {
        job(format_args!("--volume {volume} echo ran")).run().refused(words);
    }
}

fn without_namespaces_the_job_is_refused() {
    for option in ["-v tmpfs:/tmp", "--sandbox", "--network none", "--rootfs /"] {
        job(format_args!("{option} --no-namespaces echo ran")).run().refused("--no-namespaces");
        let powerless = job(format_args!("{option} echo ran")).through("setpriv --bounding-set -sys_admin");
        powerless.run().refused("cannot be enforced: this root may not make namespaces");
    }
}

fn a_job_can_be_canceled_while_a_volume_hangs() {
    let mut mute = MuteFileSystem::mount("mute");
    let running = job("--grace 0.1 -v mute/file:/data touch ran").after("exec >out 2>err").start();
    mute.take_request();
    assert_eq!(running.end_with(Signal::TERM).status(143).report().outcome, Outcome::Canceled);
    drop(mute);
    jobcell_tests::wait_until_clean();
    assert!(!Path::new("ran").exists());
}
