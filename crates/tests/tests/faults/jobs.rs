//! Jobs whose right ending is known, and what a fault may make of it.

use std::fs;

use jobcell_core::{CleanupState, OomLimit, Outcome, Report};
use jobcell_tests::{job_cgroups, write};

use crate::sweep::{Finding, check};

/// Prints the limits of its own cgroups, and counts its starts.
const PROLOGUE: &str = r#"
limits=$(while IFS=: read -r _ names path; do
    for file in memory.limit_in_bytes memory.max pids.max cpu.cfs_quota_us cpu.max; do
        read -r value _ 2>/dev/null <"/sys/fs/cgroup/$names${path%/job}/$file" && echo "$value"
    done
done </proc/self/cgroup; true) || exit
case $limits in *16777216*) ;; *) echo memory >>~/dropped ;; esac
case $limits in *4321*) ;; *) echo pids >>~/dropped ;; esac
case $limits in *90000*) ;; *) echo cpus >>~/dropped ;; esac
echo ran >>~/starts
"#;

pub struct Job {
    pub options: &'static str,
    pub script: &'static str,
    pub outcome: Outcome,
    pub status: u8,
}

pub const EXITS: Job = Job { options: "", script: "echo said; exit 7", outcome: Outcome::Exited, status: 7 };
pub const HIDES_AN_OOM: Job =
    Job { options: "", script: "misbehave alloc 200; exit 0", outcome: Outcome::OutOfMemory, status: 137 };
pub const HANGS: Job = Job {
    options: "--timeout 0.03 --grace 0.01",
    script: "trap '' TERM; setsid sleep 600 & exec sleep 600",
    outcome: Outcome::TimedOut,
    status: 124,
};

impl Job {
    /// Its options and command, for a fresh start.
    pub fn prepare(&self) -> String {
        ["starts", "dropped"].into_iter().for_each(|file| _ = fs::remove_file(file));
        write("job.sh", [PROLOGUE, self.script].concat());
        format!("--memory 16M --pids 4321 --cpus 0.9 {} sh $HOME/job.sh", self.options)
    }

    /// It may be refused before it starts. Only the death of one of our processes excuses the outcomes in `excused`.
    pub fn judge(&self, report: &Report, excused: &[Outcome]) -> Finding {
        let is_true = match report.outcome {
            Outcome::FailedToStart => starts() == 0,
            Outcome::OutOfMemory if !matches!(report.oom.limit, Some(OomLimit::Job | OomLimit::Unknown)) => false,
            _ if report.message.contains("the scratch is kept") => report.exit_status == 125,
            outcome if outcome == self.outcome => report.exit_status == self.status,
            outcome => excused.contains(&outcome),
        };
        let is_tidy = report.cleanup.state == CleanupState::Complete || report.message.ends_with("try again");
        check(is_true && is_tidy, format_args!("{:?}: {}", report.outcome, report.message))
    }
}

pub fn starts() -> usize {
    fs::read_to_string("starts").unwrap_or_default().lines().count()
}

pub fn ran_at_most_once_within_its_limits() -> Finding {
    check(starts() <= 1, "it ran twice")?;
    fs::read_to_string("dropped").ok().map_or(Ok(()), |limits| Err(format!("no {limits:?}")))
}

pub fn no_cgroup_is_left() -> Finding {
    let left = job_cgroups();
    check(left.is_empty(), format_args!("left behind: {left:?}"))
}
