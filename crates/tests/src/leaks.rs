//! What a test left behind.

use std::{fs, panic};

use crate::{Cgroup, Process, enclosure::CALLER, job_cgroups, needs::under_systemd, read, scratch, wait::patiently};

/// Runs `body`, and fails if it left a process, a cgroup, a mount or a descriptor.
pub(crate) fn check(body: fn()) {
    // A test's threads must not go on, or be waited for, once one has failed.
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |failure| {
        report(failure);
        std::process::exit(1);
    }));
    let before = (mounts(), descriptors());
    body();
    wait_until_clean();
    assert_eq!(mounts(), before.0, "the mounts have changed");
    assert_eq!(descriptors(), before.1, "the descriptors have changed");
}

/// Waits until the test has no process but itself and no cgroup but the one that it started in.
#[track_caller]
pub fn wait_until_clean() {
    if patiently(|| left().is_empty().then_some(())).is_none() {
        panic!("left behind:\n  {}", left().join("\n  "));
    }
}

fn left() -> Vec<String> {
    let mut processes = Process::all();
    processes.retain(|process| process.pid != std::process::id());
    let mut cgroups;
    if under_systemd() {
        let init = Process::new(std::os::unix::process::parent_id());
        let ours = |process: &Process| process.name().starts_with("jobcell") || process.directory() == Some(scratch());
        processes.retain(|process| *process != init && ours(process));
        cgroups = job_cgroups();
    } else {
        processes.retain(|process| process.pid != 1);
        let caller = Cgroup::top().existing(CALLER);
        cgroups = Cgroup::top().descendants();
        cgroups.retain(|dir| caller.dirs().all(|own| own != dir));
    }
    let processes = processes.iter().map(|process| format!("process {process}"));
    processes.chain(cgroups.iter().map(|dir| format!("cgroup {}", dir.display()))).collect()
}

/// But for those of user sessions, which outlast them.
fn mounts() -> Vec<String> {
    read("/proc/self/mounts").lines().filter(|mount| !mount.contains(" /run/user/")).map(String::from).collect()
}

/// This process's open descriptors, each with what it leads to.
pub fn descriptors() -> Vec<String> {
    let paths: Vec<_> = fs::read_dir("/proc/self/fd").expect("/proc").flatten().map(|entry| entry.path()).collect();
    paths.iter().filter_map(|path| Some(format!("{} {}", path.display(), path.read_link().ok()?.display()))).collect()
}
