//! Runs a Linux job under resource limits, says truthfully how it ended, and leaves nothing behind.
//!
//! ```
//! use std::time::Duration;
//!
//! use jobcell::{Command, Outcome};
//!
//! let report = Command::new("sleep").arg("60").timeout(Duration::from_millis(50)).run()?;
//! assert_eq!(report.outcome, Outcome::TimedOut);
//! println!("{}", report.message);
//! # Ok::<(), jobcell::Error>(())
//! ```
//!
//! [`Command`] starts a job and [`Job`] waits for its [`Report`]. A [`Control`] signals, measures, resizes, suspends
//! and cancels it from any thread. A limit that cannot be enforced is an [`Error`], and [`doctor`] tells in advance.
//!
//! Each job has a keeper: a small process that owns its deadlines and its clean-up, so both hold even while this
//! program is stopped, or after it has been killed.
//!
//! A job with a scratch, an image, a CNI network, health checks, restarts or members needs the program
//! `jobcell-steward`: see [`steward::program`].
//!
//! [`wrap`] makes a command like `jobcell run`, and [`pool`] a queue whose jobs outlive it. The rest of [`steward`], and
//! [`guard`], [`Lease`], [`Gpus`] and [`Shelf`], are parts of jobcell's own programs, which running a job does not need.

mod cgroup;
mod command;
mod confine;
mod control;
pub mod doctor;
mod error;
mod failure;
pub mod guard;
mod job;
mod keeper;
mod patience;
mod plan;
pub mod pool;
mod protocol;
mod record;
mod stdio;
pub mod steward;
mod user;
mod wrapper;

pub use command::{Command, Output};
pub use confine::{GivenPort, Gpus, Lease, NOBODY, SYSTEM_HOME, Shelf, state_home};
pub use control::{Control, Exec};
pub use error::Error;
pub use job::Job;
pub use jobcell_core::{
    Bandwidth, Cleanup, CleanupState, CpuSet, Cpus, Device, Endpoint, Health, InvalidSpec, InvalidValue, JobSpec,
    Member, MemberName, MemberReport, Network, OnOom, Oom, OomLimit, Outcome, Port, Prepared, Report, Resize, Resource,
    Restart, Rlimit, Role, Rootfs, Signal, Size, Span, Stats, Text, Usage, Volume, VolumeSource, explain, recording,
    surroundings,
    verdict::{ENDED_AT_LIMIT, OWN_FAILURE},
};
pub use stdio::Stdio;
pub use wrapper::{Wrapped, wrap};
