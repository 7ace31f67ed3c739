//! A job that does nothing, under limits in a sandbox.

use std::{fs, process::Command, thread, time::Duration};

use jobcell_sys::calls::{self, Sysno};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};
use serde_json::{Value, json};

use crate::{
    contenders::{Bundle, TRUE, jobcell_run, launch},
    measure::{Target, judge, medians},
};

pub fn beside_crun() {
    println!("one sandboxed job after another, and then each after 0.1 s of rest");
    // The build directory may be in a home, which the sandbox hides.
    mount("tmpfs", "/srv", "tmpfs", MountFlags::empty(), None).expect("a place for the program");
    fs::copy(TRUE, "/srv/true").expect("the program");
    let bundle = Bundle::with(isolate);
    for (rounds, runs, rest) in [(12, 50, Duration::ZERO), (45, 1, Duration::from_millis(100))] {
        let rested = |mut command: Command| {
            move || {
                thread::sleep(rest);
                launch(&mut command)
            }
        };
        let ours = jobcell_run(&["--sandbox", "--memory", "128M", "--cpus", "1", "--pids", "256", "/srv/true"]);
        let [mut ours, mut crun] = [ours, bundle.crun()].map(rested);
        let [ours, crun] = medians(rounds, runs, [("jobcell run --sandbox", &mut ours), ("crun run", &mut crun)]);
        judge("times as fast as crun", crun / ours, Target::AtLeast(2.0));
    }
    unmount("/srv", UnmountFlags::DETACH).expect("cannot unmount /srv");
}

/// Gives crun the sandbox's namespaces, user, mounts and allowed calls. It has less to do: its root is one directory
/// and not the host's tree, and its filter checks no arguments.
fn isolate(config: &mut Value) {
    let inert = ["nosuid", "nodev"];
    let memory = ["/dev/shm", "/tmp", "/var/tmp"].map(|path| (path, "tmpfs", inert.to_vec()));
    let empty = ["/home", "/root", "/run"].map(|path| (path, "tmpfs", [&inert[..], &["ro"]].concat()));
    let kernel = [
        ("/proc", "proc", vec!["ro", "hidepid=ptraceable"]),
        ("/sys", "sysfs", vec!["ro"]),
        ("/dev/pts", "devpts", vec!["newinstance", "ptmxmode=666"]),
    ];
    let mounts = [("/dev", "tmpfs", vec!["nosuid"])].into_iter().chain(memory).chain(empty).chain(kernel);
    config["mounts"] = mounts
        .map(|(path, kind, options)| json!({"destination": path, "type": kind, "source": kind, "options": options}))
        .collect();
    config["root"]["readonly"] = json!(true);
    config["process"]["user"] = json!({"uid": jobcell::NOBODY, "gid": jobcell::NOBODY});
    config["process"]["noNewPrivileges"] = json!(true);
    config["process"]["capabilities"] = json!({"bounding": []});
    config["linux"]["namespaces"] =
        ["pid", "mount", "ipc", "network"].map(|kind| json!({"type": kind})).into_iter().collect();

    use Sysno::{clone, ioctl, personality, prlimit64, socket, socketpair, unshare};
    let checked = calls::MODE_SETTERS.iter().chain(calls::OPENERS).map(|(call, _)| *call);
    let checked = checked.chain([clone, ioctl, personality, prlimit64, socket, socketpair, unshare]);
    let names: Vec<_> = calls::FREE.concat().into_iter().chain(checked).map(|call| call.name()).collect();
    config["linux"]["seccomp"] =
        json!({"defaultAction": "SCMP_ACT_ERRNO", "syscalls": [{"names": names, "action": "SCMP_ACT_ALLOW"}]});
}
