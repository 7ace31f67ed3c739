//! `--rootfs`, and the layers of an image.

use std::path::{Path, PathBuf};

use jobcell::{Command, JobSpec};
use jobcell_tests::{Process, Signal, Test, job, read, scratch, sh, tests, wait_for, write};

use crate::common::*;

pub const TESTS: &[Test] = tests![
    the_job_sees_only_its_root_and_changes_nothing: Confinement,
    a_writable_root_keeps_the_changes: Confinement,
    no_link_leads_a_target_outside: Confinement,
    an_outsider_in_the_root_delays_nothing: Confinement,
    many_layers_stack_in_order: Confinement,
    a_guest_has_the_same_root: Confinement,
    a_root_can_be_sandboxed: Confinement,
];

fn the_job_sees_only_its_root_and_changes_nothing() {
    for caller in CALLERS {
        make_root(caller);
        let before = ok("find root -printf '%p %C@\n'");
        let script = "ls /..; pwd; id -u; echo $HOME $SECRET; rm /bin/env; echo x >/new; cat /new";
        let ended = job_of(caller, format_args!("--rootfs root -w /a/b sh -c '{script}'")).after("export SECRET=1");
        let ended = ended.run();
        assert_eq!(ended.stdout.replace('\n', " "), "a bin dev etc proc sys /a/b 0 /root x ");
        assert_eq!(ok("find root -printf '%p %C@\n'"), before);
    }
    job("--rootfs absent true").run().refused("cannot use absent as the job's root");
    job("--rootfs root python3").run().status(127);
}

fn a_writable_root_keeps_the_changes() {
    for caller in CALLERS {
        make_root(caller);
        job_of(caller, "--rootfs root:rw sh -c 'echo kept >/new; echo >/dev/null'").run().exited(0);
        assert_eq!(read("root/new"), "kept\n");
    }
}

fn no_link_leads_a_target_outside() {
    ok("mkdir -m 777 outside data; echo seen >data/in");
    for (caller, mode) in CALLERS.into_iter().flat_map(|caller| [(caller, ""), (caller, ":rw")]) {
        make_root(caller);
        ok("ln -s $PWD/outside root/data; ln -s ../outside root/up; ln -s $PWD/outside/proc root/proc");
        let volumes = "-v ./data:/data/x -v ./data:/up/y -v data/in:/../../z";
        let ended = job_of(caller, format_args!("--rootfs root{mode} {volumes} cat /data/x/in /up/y/in /z")).run();
        assert_eq!(ended.output(), "seen\nseen\nseen");
        assert_eq!(ok("ls -A outside"), "");
    }
    ok("ln -s /proc/self/cwd root/magic; ln -s loop root/loop");
    for target in ["/magic/x", "/loop/x"] {
        job(format_args!("--rootfs root:rw -v ./data:{target} true")).run().refused("cannot mount a volume");
    }
}

fn an_outsider_in_the_root_delays_nothing() {
    make_root("");
    let running = job("--rootfs root -v tmpfs:/data sh -c 'echo ready; exec cat'").start().ready();
    let inside = wait_for("the job", || Process::named("cat").pop());
    let outsider = sh(format!("cd -P /proc/{}/root/data && echo ready && exec sleep 600", inside.pid)).start().ready();
    running.finish().exited(0);
    assert!(!read(format!("/proc/{}/mounts", outsider.process().pid)).contains("/data"));
    ok("rm -r root");
    outsider.end_with(Signal::KILL);
}

fn many_layers_stack_in_order() {
    make_root("");
    let mut spec = JobSpec::new(["sh", "-c", "cat /top; ls /each | busybox wc -l; ls /bin/env; echo new >/new"]);
    spec.prepared.layers.push(scratch().join("root"));
    for index in 0..120 {
        let layer = scratch().join(format!("a:layer,with-a-long-name-{index:064}"));
        std::fs::create_dir_all(layer.join("each")).unwrap();
        write(layer.join("top"), format!("{index}\n"));
        write(layer.join(format!("each/{index}")), "");
        spec.prepared.layers.push(layer);
    }
    ok("mkdir -p changes last/bin; mknod last/bin/env c 0 0");
    spec.prepared.layers.push(scratch().join("last"));
    spec.prepared.changes = Some(PathBuf::from("changes"));
    let output = Command::from(spec).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "119\n120\n", "{output:?}");
    assert!(Path::new("changes/upper/new").exists());
}

fn a_guest_has_the_same_root() {
    make_root("");
    let job = start_idle(|spec| {
        spec.rootfs = Some("root".parse().unwrap());
        spec.volume.push("tmpfs:/data".parse().unwrap());
    });
    assert_eq!(guest(&job, "echo $(pwd) $(ls /..)"), "/ bin data dev etc proc sys");
}

fn a_root_can_be_sandboxed() {
    for caller in CALLERS {
        make_root(caller);
        let script = "id -u; touch /tmp/a; ls /sys/class/net; busybox grep CapPrm /proc/self/status";
        let ended = job_of(caller, format_args!("--sandbox --rootfs root sh -ec '{script}'")).run();
        assert_eq!(ended.output().replace("sit0\n", ""), "65534\nlo\nCapPrm:\t0000000000000000");
    }
}
