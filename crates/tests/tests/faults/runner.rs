//! `jobcell run` and its keeper.

use std::fs;

use jobcell_core::{Outcome, Report};
use jobcell_tests::{Test, job_cgroups, sh, tests, wait_until, write};

use crate::{
    agent::cli,
    jobs::{EXITS, HANGS, HIDES_AN_OOM, Job, no_cgroup_is_left, ran_at_most_once_within_its_limits, starts},
    sweep::{ALL, ERRORS, Finding, Sabotage, check, sweep},
};

pub const TESTS: &[Test] = tests![
    an_exit_stays_an_exit,
    an_oom_is_never_hidden,
    a_timeout_ends_every_process: Native,
    a_timeout_ends_every_process_without_namespaces: Native,
];

/// The status of a program that has run out of memory, could not be loaded, or was killed.
const DEATHS: [i32; 4] = [127, 134, 137, 139];

const OLD_REPORT: &[u8] = b"of an earlier job";

fn has_old_report() -> bool {
    fs::read("report").is_ok_and(|report| report == OLD_REPORT)
}

/// Gives the report, if there is one.
pub fn run(job: &Job, more: &str, sabotage: &Sabotage) -> Result<Option<Report>, String> {
    let replaces = has_old_report();
    if !replaces {
        let _ = fs::remove_file("report");
    }
    let ended = cli(format!("{} jobcell run --report report {more} {}", sabotage.words(), job.prepare())).run();
    assert!(sabotage.has_ended(), "it hangs after {} in {:?}: {ended}", sabotage.fault, sabotage.spoilt());
    let was_tidy = no_cgroup_is_left();
    wait_until("the next run to sweep up", || job_cgroups().is_empty() || sh("jobcell run true").run().code() < 0);
    was_tidy.or_else(|left| check(sabotage.fault == "CRASH" || sabotage.kills() && sabotage.process == 1, left))?;
    ran_at_most_once_within_its_limits()?;
    let drafts = sh("find . -maxdepth 1 -type f -name '.jobcell-*' -print -delete").run().stdout;
    // Only a file with a name can replace another, and its removal takes a process and a call that works.
    let may_stay = replaces && (sabotage.fault == "CRASH" || sabotage.fault.contains('*'));
    check(drafts.is_empty() || may_stay, "a report's draft is left")?;

    let has_died = sabotage.kills() || DEATHS.contains(&ended.code()) && ended.code() != i32::from(job.status);
    let Some(json) = fs::read("report").ok().filter(|_| !has_old_report()) else {
        let is_told = ended.stderr.contains("cannot write the report") || ended.code() == 125 && starts() == 0;
        return check(has_died || is_told, &ended).map(|()| None);
    };
    let report: Report = serde_json::from_slice(&json).map_err(|error| format!("{error}: {ended}"))?;
    let excused: &[_] = if has_died { &[Outcome::Lost, Outcome::Canceled, Outcome::Signaled] } else { &[] };
    job.judge(&report, excused)?;
    check(has_died || ended.code() == i32::from(report.exit_status), &ended).map(|()| Some(report))
}

fn plainly(job: &Job, more: &str) -> impl Fn(&Sabotage) -> Finding {
    move |sabotage| run(job, more, sabotage).map(drop)
}

fn an_exit_stays_an_exit() {
    sweep(ALL, 7, |sabotage| {
        write("report", OLD_REPORT);
        run(&EXITS, "", sabotage).map(drop)
    });
}

fn an_oom_is_never_hidden() {
    sweep(ERRORS, 10, plainly(&HIDES_AN_OOM, ""));
}

fn a_timeout_ends_every_process() {
    sweep(ALL, 40, plainly(&HANGS, ""));
}

fn a_timeout_ends_every_process_without_namespaces() {
    sweep(ERRORS, 40, plainly(&HANGS, "--no-namespaces"));
}
