//! Jobs and checks that several modules share.

use std::{path::Path, time::Duration};

use jobcell_core::{OomLimit, Outcome, Report};
use jobcell_tests::{Ended, MIB, Process};

/// Outgrows any limit that a test sets.
pub const HOG: &str = "misbehave alloc 200";
/// Says `ready`, and outlasts any test.
pub const WAITER: &str = "misbehave hold 1 600000";
/// With namespaces, and without.
pub const MODES: [&str; 2] = ["", "--no-namespaces"];
/// Leaves a trace, to show whether a command ran.
pub const MARK: &str = "touch marked";
/// Runs the words that follow it as a container's engine would: at the top of a cgroup namespace with fresh mounts.
pub const IN_CONTAINER: &str = r#"unshare --cgroup --mount sh -ec '
    grep -E " cgroup2? " /proc/self/mounts >mounts.$$
    while read -r _ dir kind options _; do
        case $options in *name=*) options=none,name=${options##*name=} ;; esac
        umount "$dir" && mount -t "$kind" -o "$options" cgroup "$dir"
    done <mounts.$$
    exec "$@"' sh"#;

#[track_caller]
pub fn assert_never_ran() {
    assert!(!Path::new("marked").exists(), "the command ran");
}

#[track_caller]
pub fn out_of_memory(ended: &Ended, whose: OomLimit) -> Report {
    let report = ended.outcome(Outcome::OutOfMemory, 137);
    assert!(report.oom.kills > 0 && report.oom.limit == Some(whose), "expected the limit of {whose:?}: {ended}");
    report
}

/// Checks that a size lies between two numbers of mebibytes.
#[track_caller]
pub fn assert_mib(bytes: Option<u64>, least: u64, most: u64) {
    let mib = bytes.map(|bytes| bytes as f64 / MIB as f64);
    assert!(mib.is_some_and(|mib| (least as f64..=most as f64).contains(&mib)), "{mib:?} MiB, not {least} to {most}");
}

/// How long `work` takes.
pub fn time(work: impl FnOnce()) -> Duration {
    let start = std::time::Instant::now();
    work();
    start.elapsed()
}

/// The lowest CPU that this process may use.
pub fn first_cpu() -> String {
    let cpus = Process::new(std::process::id()).status("Cpus_allowed_list");
    cpus.split(['-', ',']).next().expect("a CPU").into()
}
