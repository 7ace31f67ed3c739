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

        // FUSE_INIT gets version 7.22 with no features.
        let request = mute.take_request();
        mute.answer(&request, &[7, 22, 0, 0, 0, 0]);
        mute
    }

    /// A reply has a header of its length, an error and the request's id.
    fn answer(&mut self, request: &[u8], words: &[u32]) {
        let head = [16 + 4 * words.len() as u32, 0].map(u32::to_ne_bytes);
        let body: Vec<_> = words.iter().map(|word| word.to_ne_bytes()).collect();
        self.device.write_all(&[head.as_flattened(), &request[8..16], body.as_flattened()].concat()).unwrap();
    }

    /// Lets a process open a file, and takes the request with which it closes that.
    pub fn take_close(&mut self) {
        const LOOKUP: u32 = 1;
        const OPEN: u32 = 14;
        const FLUSH: u32 = 25;
        // Node 2, valid for long, is a regular file with one link.
        let mut entry = [0; 32];
        [entry[0], entry[4], entry[6], entry[25], entry[26]] = [2, 600, 600, 0o100644, 1];
        loop {
            let request = self.take_request();
            match u32::from_ne_bytes(request[4..8].try_into().unwrap()) {
                LOOKUP => self.answer(&request, &entry),
                OPEN => self.answer(&request, &[0; 4]),
                other => return assert_eq!(other, FLUSH),
            }
        }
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
