//! The harness of the black-box suites.
//!
//! Each test is a plain function that runs as root in a process of its own, inside PID, mount, IPC and cgroup
//! namespaces of its own. It starts in an empty directory that anyone may write to, which is also its `HOME` and
//! `TMPDIR`, with `jobcell`, its companions and `misbehave` on `PATH`, and with an empty `/run` and `/dev/shm`. Its own
//! cgroup is `/caller`. When it returns, any process, cgroup, mount or descriptor that is left fails it.
//!
//! A suite is `tests/NAME/main.rs`, listed in `Cargo.toml` with `harness = false`:
//!
//! ```no_run
//! use jobcell_tests::{Test, job, tests};
//!
//! const TESTS: &[Test] = tests![the_exit_code_passes, swap_can_be_granted: Swap];
//!
//! fn the_exit_code_passes() {
//!     job("sh -c 'exit 3'").run().exited(3);
//! }
//!
//! fn swap_can_be_granted() {
//!     job("--memory 16M --swap 64M misbehave alloc 32").run().exited(0);
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     jobcell_tests::main(&[TESTS])
//! }
//! ```

mod cgroup;
mod enclosure;
mod leaks;
mod mutate;
mod mute;
mod needs;
pub mod nomad;
mod process;
pub mod server;
mod shell;
mod suite;
mod terminal;
mod wait;

pub use cgroup::{Cgroup, Hierarchy, is_v2, job_cgroups};
pub use enclosure::{binary, scratch};
pub use leaks::{descriptors, wait_until_clean};
pub use mutate::{mutated, seeded};
pub use mute::MuteFileSystem;
pub use needs::{Need, is_picked, is_thorough, repeats};
pub use process::Process;
pub use rustix::process::Signal;
pub use shell::{AS_USER, Ended, Running, Script, USER, job, sh};
pub use suite::{Test, main};
pub use terminal::Terminal;
pub use wait::{PATIENCE, in_parallel, jitter, read, wait_for, wait_for_file, wait_until, write};

/// Where `misbehave` was built.
pub const MISBEHAVE: &str = concat!(env!("OUT_DIR"), "/misbehave");
/// A script that writes an OCI layout; its header has the usage.
pub const LAYOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/layout.sh");
/// A mebibyte.
pub const MIB: u64 = 1 << 20;

/// Where `tools/setup` has unpacked HTCondor, so that all users reach it.
pub const HTCONDOR: &str = "/var/cache/jobcell/htcondor/usr";
