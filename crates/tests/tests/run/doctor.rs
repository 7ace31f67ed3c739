//! `jobcell doctor` says what `run` will find.

use std::collections::BTreeMap;

use jobcell_tests::{Hierarchy, Script, Test, is_v2, job, sh, tests};
use serde_json::Value;

use crate::common::first_cpu;

pub const TESTS: &[Test] = tests![
    it_names_the_kind_of_cgroups,
    it_agrees_with_run_for_root: Disk,
    it_agrees_with_run_for_an_ordinary_user: Disk,
    a_person_gets_the_same_fixes,
];

const NAMES: [&str; 11] =
    ["memory", "swap", "cpus", "cpu_time", "cpuset", "pids", "io", "suspend", "namespaces", "sandbox", "gpus"];

fn diagnosis(doctor: Script) -> Value {
    serde_json::from_str(&doctor.run().output()).unwrap()
}

/// Whether each check passed. Every check has a detail, and a fix if it failed.
pub fn checks(doctor: Script) -> BTreeMap<String, bool> {
    let diagnosis = diagnosis(doctor);
    let checks = diagnosis["checks"].as_array().unwrap().iter().map(|check| {
        let (ok, has) =
            (check["ok"].as_bool().unwrap(), |field| check[field].as_str().is_some_and(|it| !it.is_empty()));
        assert!(has("detail") && has("fix") != ok, "{check}");
        (check["name"].as_str().unwrap().to_owned(), ok)
    });
    let checks: BTreeMap<_, _> = checks.collect();
    assert!(NAMES.iter().all(|name| checks.contains_key(*name)), "{diagnosis}");
    checks
}

fn it_names_the_kind_of_cgroups() {
    let unified = Hierarchy::all().iter().any(Hierarchy::is_unified);
    let kind = [["v1", "hybrid"][usize::from(unified)], "v2"][usize::from(is_v2())];
    assert_eq!(diagnosis(sh("jobcell doctor --json"))["cgroups"], kind);
    let hidden = sh("unshare --mount sh -c 'umount --lazy /sys/fs/cgroup && jobcell doctor --json'");
    assert_eq!(diagnosis(hidden)["cgroups"], "none");
}

fn assert_agreement(caller: fn(Script) -> Script) -> BTreeMap<String, bool> {
    let (checks, cpuset) = (checks(caller(sh("jobcell doctor --json"))), format!("--cpuset {}", first_cpu()));
    for (name, limit) in [
        ("memory", "--memory 64M"),
        ("cpus", "--cpus 1"),
        ("cpu_time", "--cpu-time 1h"),
        ("cpuset", &cpuset),
        ("pids", "--pids 9"),
        ("io", "--read-bps 1G"),
    ] {
        caller(job(format!("{limit} true"))).run().status(if checks[name] { 0 } else { 125 });
    }
    let pid = caller(job("sh -c 'echo $PPID'")).run().output();
    assert_eq!(checks["namespaces"], pid == "1");
    checks
}

fn it_agrees_with_run_for_root() {
    let checks = assert_agreement(|script| script);
    assert!(checks["memory"] && checks["cpus"] && checks["pids"] && checks["namespaces"], "{checks:?}");
}

fn it_agrees_with_run_for_an_ordinary_user() {
    let checks = assert_agreement(Script::as_user);
    assert!(!checks["memory"] && !checks["namespaces"], "{checks:?}");
}

fn a_person_gets_the_same_fixes() {
    let text = sh("jobcell doctor").as_user().run().output();
    for check in diagnosis(sh("jobcell doctor --json").as_user())["checks"].as_array().unwrap() {
        let mut texts = ["name", "fix"].into_iter().filter_map(|field| check[field].as_str());
        assert!(texts.all(|expected| text.contains(expected)), "{check} is not in:\n{text}");
    }
}
