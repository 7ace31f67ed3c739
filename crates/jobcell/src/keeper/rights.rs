//! Whose rights a launcher has while it mounts.
//!
//! For a job that another user has asked for, the launcher is that user but for the power to mount, so the kernel
//! checks each path that they have named. Its real ids stay root's, which keeps the user from signalling or tracing it.

use rustix::{
    io::Result,
    process::{Gid, Uid, getgid, getuid},
    thread::{self, CapabilitySet, CapabilitySets},
};

use crate::plan::Credentials;

const MOUNTING: CapabilitySet = CapabilitySet::SYS_ADMIN.union(CapabilitySet::SYS_CHROOT);

#[derive(Clone, Copy)]
pub struct Rights<'a>(pub Option<&'a Credentials>);

/// Puts into effect those of `wanted` that the process may have.
pub fn use_capabilities(wanted: CapabilitySet) -> Result<()> {
    let sets = thread::capabilities(None)?;
    thread::set_capabilities(None, CapabilitySets { effective: sets.permitted & wanted, ..sets })
}

impl Rights<'_> {
    pub fn are_borrowed(self) -> bool {
        self.0.is_some_and(|user| user.own_job)
    }

    /// Takes on the ids of the job's user, who then owns what is made.
    pub fn assume(self) -> Result<()> {
        let Some(Credentials { uid, gid, groups, own_job }) = self.0 else { return Ok(()) };
        thread::set_thread_groups(groups)?;
        thread::set_thread_res_gid(None, Gid::from_raw(*gid), None)?;
        thread::set_thread_res_uid(None, Uid::from_raw(*uid), None)?;
        use_capabilities(if *own_job { MOUNTING } else { CapabilitySet::all() })
    }

    /// Does `work`, with all of root's powers if `trusted`.
    pub fn with<T>(self, trusted: bool, work: impl FnOnce() -> Result<T>) -> Result<T> {
        if !trusted || !self.are_borrowed() {
            return work();
        }
        use_capabilities(CapabilitySet::all())?;
        let result = work();
        use_capabilities(MOUNTING).and(result)
    }

    /// Becomes root again, to enter the cgroups and then the user for good.
    pub fn restore(self) -> Result<()> {
        if self.0.is_some() {
            thread::set_thread_res_uid(None, getuid(), None)?;
            thread::set_thread_res_gid(None, getgid(), None)?;
        }
        Ok(())
    }
}
