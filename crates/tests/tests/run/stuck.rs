//! A process that the kernel will not release is named, holds up nothing, and is removed once it can be.

use std::{
    ffi::CString,
    fs::{self, File},
    io::{Read, Write},
    os::fd::AsRawFd,
};

use jobcell_core::{CleanupState, Outcome};
use jobcell_tests::{Signal, Test, job, job_cgroups, read, tests, wait_until_clean};
use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};

pub const TESTS: &[Test] = tests![with_namespaces: Fuse, without_namespaces: Fuse];

fn with_namespaces() {
    an_unkillable_job_is_reported_and_removed_later("");
}

fn without_namespaces() {
    an_unkillable_job_is_reported_and_removed_later("--no-namespaces");
}

fn an_unkillable_job_is_reported_and_removed_later(mode: &str) {
    let mut mute = MuteFileSystem::mount("mute");
    let running = job(format!("{mode} --memory 64M --grace 0.2 cat mute/file")).after("exec >out 2>err").start();
    mute.take_request();

    let ended = running.end_with(Signal::TERM);
    let report = ended.status(143).report();
    assert_eq!((report.outcome, report.cleanup.state), (Outcome::Canceled, CleanupState::Stuck), "{ended}");
    assert_eq!((report.exit_code, report.signal), (None, None), "the process has not ended: {ended}");
    assert!(report.cleanup.left.iter().any(|left| left.contains(|c: char| c.is_ascii_digit())), "{ended}");
    assert!(read("err").contains("stuck"), "{}", read("err"));

    assert!(!job_cgroups().is_empty());
    job("--memory 64M true").run().exited(0);

    drop(mute);
    wait_until_clean();
}

/// A FUSE mount that takes requests and never replies. A process whose request was taken waits even through SIGKILL.
struct MuteFileSystem {
    device: File,
    dir: &'static str,
}

impl MuteFileSystem {
    fn mount(dir: &'static str) -> Self {
        fs::create_dir(dir).unwrap();
        let device = File::options().read(true).write(true).open("/dev/fuse").unwrap();
        let options = CString::new(format!("fd={},rootmode=40000,user_id=0,group_id=0", device.as_raw_fd())).unwrap();
        mount("mute", dir, "fuse", MountFlags::empty(), options.as_c_str()).unwrap();
        let mut mute = Self { device, dir };

        // The reply to FUSE_INIT: a header of length, error and the request's id, then version 7.22 with no features.
        let mut reply = [0; 40];
        reply[..4].copy_from_slice(&40u32.to_ne_bytes());
        reply[8..16].copy_from_slice(&mute.take_request()[8..16]);
        reply[16..20].copy_from_slice(&7u32.to_ne_bytes());
        reply[20..24].copy_from_slice(&22u32.to_ne_bytes());
        mute.device.write_all(&reply).unwrap();
        mute
    }

    fn take_request(&mut self) -> Vec<u8> {
        let mut request = vec![0; 1 << 17];
        let length = self.device.read(&mut request).unwrap();
        request.truncate(length);
        request
    }
}

impl Drop for MuteFileSystem {
    /// Closing the device, which follows, fails the requests.
    fn drop(&mut self) {
        unmount(self.dir, UnmountFlags::DETACH).unwrap();
    }
}
