//! Thawing, killing and removing a cgroup with all below it. Nothing here allocates.

use std::os::fd::OwnedFd;

use arrayvec::ArrayVec;
use jobcell_core::Signal;
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use super::{Dir, Place, Roles, Version};

/// How deep a job's own cgroups are followed. Deeper ones are reported as left.
pub const DEEPEST: u32 = 128;

/// Visits each cgroup below `top`, with its parent and name, before those below it if `down`, otherwise after.
fn walk(top: &Dir, depth: u32, down: bool, visit: &mut dyn FnMut(&Dir, &Dir, &std::ffi::CStr)) {
    top.each_child(|name| {
        let Some(child) = top.child(name).ok().filter(|_| depth < DEEPEST) else { return };
        if down {
            visit(&child, top, name);
        }
        walk(&child, depth + 1, down, visit);
        if !down {
            visit(&child, top, name);
        }
    });
}

/// Visits `top` and each cgroup below it.
pub fn each(top: &Dir, mut visit: impl FnMut(&Dir)) {
    visit(top);
    walk(top, 0, true, &mut |dir, _, _| visit(dir));
}

pub fn thaw(top: &Dir, place: &Place) {
    match place.version {
        Version::V1 if place.roles.contains(Roles::FREEZER) => {
            each(top, |dir| _ = dir.write("freezer.state", "THAWED"))
        }
        Version::V1 => {}
        // Here a frozen process dies of SIGKILL, so what the job froze may stay so.
        Version::V2 => _ = top.write("cgroup.freeze", 0),
    }
}

/// Sends SIGKILL to every process that is there now.
pub fn kill(top: &Dir) {
    if top.write("cgroup.kill", 1).is_err() {
        each(top, kill_members);
    }
}

/// A process id may pass to another process at any time. So each is pinned with a pidfd, and then looked for again.
fn kill_members(dir: &Dir) {
    let mut batch = ArrayVec::<(i32, OwnedFd), 128>::new();
    let flush = |batch: &mut ArrayVec<(i32, OwnedFd), 128>| {
        if !batch.is_empty() {
            let _ = dir.each_process(|member| {
                if let Some((_, pidfd)) = batch.iter().find(|(pid, _)| *pid == member) {
                    let _ = jobcell_sys::signals::send(pidfd, Signal::KILL.number());
                }
            });
        }
        batch.clear();
    };
    let _ = dir.each_process(|pid| {
        batch.extend(Pid::from_raw(pid).and_then(|it| pidfd_open(it, PidfdFlags::empty()).ok()).map(|fd| (pid, fd)));
        if batch.is_full() {
            flush(&mut batch);
        }
    });
    flush(&mut batch);
}

/// One try at ending all in a cgroup and removing it. Says whether it is gone.
pub fn clear(parent: &Dir, name: &str, place: &Place) -> bool {
    if let Ok(top) = parent.child(name) {
        kill(&top);
        thaw(&top, place);
        walk(&top, 0, false, &mut |_, parent, name| _ = parent.remove(name));
    }
    parent.remove(name).is_ok()
}
