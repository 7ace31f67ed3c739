//! Project quotas, which count and limit the space of a directory tree.

use std::os::fd::{AsFd, AsRawFd};

use rustix::io::Result;

use crate::call;

const FS_IOC_FSGETXATTR: u32 = 0x801c_581f;
const FS_IOC_FSSETXATTR: u32 = 0x401c_5820;
const FS_XFLAG_PROJINHERIT: u32 = 0x200;
const GET_PROJECT_QUOTA: u32 = 0x80_0007 << 8 | 2;
const SET_PROJECT_QUOTA: u32 = 0x80_0008 << 8 | 2;
const QIF_BLIMITS: u64 = 1;

/// `struct fsxattr`: the flags come first, and the project fourth.
type Attributes = [u32; 7];
/// `struct if_dqblk`: the hard limit in KiB comes first, then five more limits and counts, and last what is valid.
type Quota = [u64; 9];

fn ioctl(directory: impl AsFd, request: u32, attributes: &mut Attributes) -> Result<()> {
    // SAFETY: the pointer is to the struct that both requests take.
    unsafe { call!(ioctl, directory.as_fd().as_raw_fd(), request, attributes.as_mut_ptr()).map(drop) }
}

fn quotactl(file: impl AsFd, command: u32, project: u32, quota: &mut Quota) -> Result<()> {
    // SAFETY: the pointer is to the struct that both commands take.
    unsafe { call!(quotactl_fd, file.as_fd().as_raw_fd(), command, project, quota.as_mut_ptr()).map(drop) }
}

/// The project of a directory; 0 is none.
pub fn project(directory: impl AsFd) -> Result<u32> {
    let mut attributes = Attributes::default();
    ioctl(directory, FS_IOC_FSGETXATTR, &mut attributes).map(|()| attributes[3])
}

/// Puts a directory, and all that is made in it from now on, into a project.
pub fn join(directory: impl AsFd, project: u32) -> Result<()> {
    let mut attributes = Attributes::default();
    ioctl(&directory, FS_IOC_FSGETXATTR, &mut attributes)?;
    (attributes[0], attributes[3]) = (attributes[0] | FS_XFLAG_PROJINHERIT, project);
    ioctl(directory, FS_IOC_FSSETXATTR, &mut attributes)
}

/// Whether a project has neither files nor limits. It fails where the filesystem of `file` counts no projects.
pub fn is_unused(file: impl AsFd, project: u32) -> Result<bool> {
    let mut quota = Quota::default();
    match quotactl(file, GET_PROJECT_QUOTA, project, &mut quota) {
        Err(rustix::io::Errno::NOENT) => Ok(true),
        asked => asked.map(|()| quota[..6] == [0; 6]),
    }
}

/// Sets a project's hard limit on the filesystem of `file`; 0 is none.
pub fn limit(file: impl AsFd, project: u32, bytes: u64) -> Result<()> {
    quotactl(file, SET_PROJECT_QUOTA, project, &mut [bytes.div_ceil(1024), 0, 0, 0, 0, 0, 0, 0, QIF_BLIMITS])
}
