//! What a job is and how it ended: the [`JobSpec`] that goes in, the [`Report`] that comes out, the
//! [`lifecycle`] between them, and the [`verdict`]. Nothing here does I/O.
//!
//! ```
//! let mut spec = jobcell_core::JobSpec::new(["make", "-j8"]);
//! spec.swap = Some("1G".parse()?);
//! assert!(spec.validate().is_err(), "swap is granted on top of memory");
//! spec.memory = Some("2G".parse()?);
//! spec.validate()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod explain;
pub mod group;
pub mod lifecycle;
pub mod recording;
mod report;
mod spec;
pub mod surroundings;
pub mod usage;
mod values;
pub mod verdict;

pub use group::{Endpoint, Health, Member, MemberName, MemberReport, Restart, Role};
pub use report::{Cleanup, CleanupState, Oom, OomLimit, Outcome, Report, Stats, Usage};
pub use spec::{InvalidSpec, JobSpec, OnOom, Prepared, Resize};
pub use values::{
    Bandwidth, CpuSet, Cpus, Device, InvalidValue, Network, Port, Resource, Rlimit, Rootfs, Signal, Size, Span, Text,
    Volume, VolumeSource,
};
