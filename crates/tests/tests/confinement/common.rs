//! What several modules share.

use std::{fmt::Display, fs::File, io::Read, os::fd::AsFd};

use jobcell::{Command, Job, JobSpec, Stdio, Text};
use jobcell_tests::{AS_USER, Script, job, sh};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};

/// What runs a command as root, and as an ordinary user.
pub const CALLERS: [&str; 2] = ["", AS_USER];

/// A job of one of [`CALLERS`].
pub fn job_of(caller: &str, arguments: impl Display) -> Script {
    job(arguments).through(caller)
}

/// Runs a script that must succeed, and gives its output.
#[track_caller]
pub fn ok(script: impl Display) -> String {
    sh(format!("set -e; {script}")).run().output()
}

/// Makes `root/`, with BusyBox in it, for one of [`CALLERS`].
pub fn make_root(caller: &str) {
    let links = "for it in sh cat ls id touch mkdir rm pwd env sleep; do ln -s busybox root/bin/$it; done";
    ok(format_args!("rm -rf root; mkdir -p root/bin; cp /bin/busybox root/bin; {links}"));
    if !caller.is_empty() {
        ok("chown -hR 65534:65534 root");
    }
}

/// An empty directory in place of one of the host's, which anyone may write to.
pub struct Cover(&'static str);

impl Cover {
    pub fn new(directory: &'static str) -> Self {
        mount("tmpfs", directory, "tmpfs", MountFlags::empty(), c"mode=777").unwrap();
        Self(directory)
    }
}

impl Drop for Cover {
    fn drop(&mut self) {
        unmount(self.0, UnmountFlags::DETACH).unwrap();
    }
}

/// Moves the test, which has one thread, into a network of its own.
pub fn leave_the_hosts_network() {
    jobcell_sys::unshare(rustix::thread::UnshareFlags::NEWNET).unwrap();
    jobcell_sys::raise_loopback().unwrap();
}

/// Starts a job through the library, and waits until it runs.
pub fn start_idle(change: impl FnOnce(&mut JobSpec)) -> Job {
    let mut spec = JobSpec::new(["sh", "-c", "echo; exec sleep 600"]);
    change(&mut spec);
    let mut job = Command::from(spec).stdout(Stdio::piped()).spawn().unwrap();
    job.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    job
}

/// All that a script prints as a guest of `job`.
pub fn guest(job: &Job, script: &str) -> String {
    let (null, (mut reader, writer)) = (File::open("/dev/null").unwrap(), std::io::pipe().unwrap());
    let exec = job.exec(&["sh", "-c", script].map(Text::new), [null.as_fd(), writer.as_fd(), writer.as_fd()], false);
    exec.unwrap().wait().unwrap();
    drop(writer);
    let mut text = String::new();
    reader.read_to_string(&mut text).unwrap();
    text.trim().into()
}
