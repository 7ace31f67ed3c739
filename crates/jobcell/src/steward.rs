//! The two ends of `jobcell-steward`, the program that takes the keeper's place for a job that
//! [needs one](JobSpec::needs_steward).
//!
//! To the job's owner it is a keeper: it has the same sockets, answers the same requests and publishes the report in
//! the same way. It prepares what the job needs, starts the real keeper as that one's owner, and cleans up afterwards.
//! This module is the only part of the library that a plain job never runs.

mod commission;
mod post;

pub use crate::patience::persist;
pub(crate) use commission::{Commission, Lodging, Summons};
pub use post::{Account, Canceled, Post, Warden};

use std::{
    fs::File,
    os::fd::AsFd,
    os::fd::AsRawFd,
    path::PathBuf,
    sync::OnceLock,
    sync::atomic::{AtomicBool, Ordering},
};

#[cfg(doc)]
use jobcell_core::JobSpec;
use jobcell_core::verdict::OWN_FAILURE;

use crate::{
    Error,
    cgroup::{Grounds, Site},
    job::{Fittings, Keeper, Process},
    plan::Order,
    protocol,
};

const PROGRAM: &str = "jobcell-steward";

/// The statuses of a steward that could not be executed or take up its post, and of one that could not be loaded.
pub(crate) const NEVER_BEGAN: [u8; 2] = [OWN_FAILURE, 127];
pub(crate) const CANNOT_BEGIN: &str = "cannot start jobcell-steward: try again if the machine is short of memory or descriptors, or else install it again";

static IS_BUILT_IN: AtomicBool = AtomicBool::new(false);

/// Says that this program is its own steward: it acts as `jobcell-steward` when it is given that one's arguments.
pub fn is_built_in() {
    IS_BUILT_IN.store(true, Ordering::Relaxed);
}

static PINNED: OnceLock<File> = OnceLock::new();

/// Keeps to the steward's program as it is now. After an upgrade, the one by that name would refuse our commissions.
pub(crate) fn pin() {
    if let Some(file) = program().ok().and_then(|program| File::open(program).ok()) {
        let _ = PINNED.set(file);
    }
}

/// The steward's program: this one if it [`is_built_in`], or else beside this one, or else on `PATH`.
pub fn program() -> Result<PathBuf, Error> {
    if IS_BUILT_IN.load(Ordering::Relaxed) {
        return Ok("/proc/self/exe".into());
    }
    if let Some(file) = PINNED.get() {
        return Ok(format!("/proc/self/fd/{}", file.as_raw_fd()).into());
    }
    let beside = std::env::current_exe().map(|own| own.with_file_name(PROGRAM));
    let path = std::env::var_os("PATH").unwrap_or_default();
    let on_path = std::env::split_paths(&path).filter(|dir| dir.is_absolute()).map(|dir| dir.join(PROGRAM));
    let missing = || Error::Refused(format!("this job needs {PROGRAM}: install it beside this program, or on PATH"));
    beside.into_iter().chain(on_path).find(|program| program.is_file()).ok_or_else(missing)
}

/// Starts a steward for a job that has an owner.
pub(crate) fn launch(order: &Order, fittings: &Fittings) -> Result<Keeper, Error> {
    // A limit that cannot be enforced is refused before anything is fetched. And where this process must move out of
    // the job's way on cgroup v2, it does so now, and the steward is born there.
    let (host, mut site) = Site::find(order.wanted(), order.required(), None);
    order.plan(&host, &site)?;
    let (socket, theirs) = protocol::pair().map_err(Error::io("connect to the job's steward"))?;
    let clients: Vec<_> = [theirs.as_fd()].into_iter().chain(fittings.control).collect();
    let commission = Commission::new(order, fittings.record, &clients, fittings.stdio);
    let process = Summons::new(&commission)?.spawn().map_err(Error::io("start the job's steward"))?;
    Ok(Keeper::new(Process::Steward(process), socket, Grounds::new(&site, &host), site.lodger.take()))
}
