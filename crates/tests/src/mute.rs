//! A way to make a process that the kernel will not release.

use std::{
    ffi::CString,
    fs::{self, File},
    io::{Read, Write},
    os::fd::AsRawFd,
};

use rustix::mount::{MountFlags, UnmountFlags, mount, unmount};

/// A FUSE mount that takes requests and never replies. A process whose request was taken waits even through SIGKILL.
pub struct MuteFileSystem {
    device: File,
    dir: &'static str,
}

impl MuteFileSystem {
    /// Makes `dir` and mounts it there.
    pub fn mount(dir: &'static str) -> Self {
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

    /// Waits for a request, and leaves it unanswered.
    pub fn take_request(&mut self) -> Vec<u8> {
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
