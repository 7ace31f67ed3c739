//! jobcell under Nomad.
//!
//! ```text
//! jobcell submit ─ Nomad ── HTTP ─▶ Nomad's servers ─▶ client ─ gRPC ─▶ driver ─▶ pool of keepers
//!                    ▲                    │  ▲                            │
//!                    └──── progress ──────┘  └──── a task's events ───────┘
//! ```
//!
//! The [`driver`] runs a task as a job, or an allocation's share of an array as one job after the other. [`Nomad`]
//! answers the requests of the queue's commands. The `array` module holds what the two say to each other.

mod array;
pub mod driver;
mod engine;
mod paths;

pub use engine::{Nomad, Placement};
