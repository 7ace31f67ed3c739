//! A durable queue that starts keepers, and that can be killed at any instant without any job noticing.
//!
//! ```text
//! Client ─ Unix socket ─▶ server ─ closures ─▶ queue ─▶ pool of keepers
//!                        (async)            (one thread)
//!                                            │        │
//!                                          store   scheduler
//! ```
//!
//! [`api`] has the requests and their replies, [`Client`] sends them, and [`run`] serves them.

pub mod api;
mod client;
mod collect;
mod condor;
mod daemon;
mod home;
mod place;
mod queue;
mod recordings;
mod scheduler;
mod server;
mod store;

pub use client::Client;
pub use daemon::{Options, run};
pub use home::Home;
pub use server::openapi;

/// Writes a line to the agent's log, which may be on a full disk.
fn log(line: impl std::fmt::Display) {
    use std::io::Write;
    let line = format!("{:.0} jobcell agent: {line}\n", jiff::Timestamp::now());
    let _ = std::io::stderr().write_all(line.as_bytes());
}
