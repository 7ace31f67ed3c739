use std::time::Duration;

use jobcell_core::{
    CleanupState, JobSpec, OnOom, Oom, OomLimit, Outcome, Report, Signal, Size, Usage,
    lifecycle::Cause,
    verdict::{Ending, Evidence, StartFailure},
};

const KILLED: Option<Ending> = Some(Ending::Signal(Signal::KILL));

fn spec(on_oom: OnOom) -> JobSpec {
    let mut spec = JobSpec::new(["job"]);
    (spec.timeout, spec.cpu_time) = (Some(Duration::from_secs(90).into()), Some(Duration::from_secs(5).into()));
    spec.on_oom = on_oom;
    spec
}

fn evidence(spec: &JobSpec, ending: Option<Ending>, cause: Option<Cause>, kills: u64) -> Evidence<'_> {
    let (oom, usage) = (Oom { kills, limit: (kills > 0).then_some(OomLimit::Job) }, Usage::default());
    Evidence {
        spec,
        memory_limit: Some(Size::mib(64)),
        failure: None,
        ending,
        cause,
        oom,
        is_oom_known: true,
        usage,
        stragglers: 0,
        left: None,
        recording: None,
    }
}

/// What a reader of the keeper's JSON gets, which must store as the same JSON.
fn report(evidence: Evidence) -> Report {
    let json = serde_json::to_string(&evidence).unwrap();
    let report: Report = serde_json::from_str(&json).unwrap();
    assert_eq!(serde_json::to_string(&report).unwrap(), json);
    report
}

#[test]
fn each_ending_has_its_outcome_status_and_message() {
    use {OnOom::*, Outcome::*};
    let (zero, oom) = (Some(Ending::Code(0)), "the kernel killed a process at this job's 64 MiB limit");
    let cancel = Some(Cause::Cancel(Signal::INT));
    for (on_oom, ending, cause, kills, outcome, status, message) in [
        (Kill, Some(Ending::Code(137)), None, 0, Exited, 137, "exited with code 137".into()),
        (Kill, KILLED, None, 0, Signaled, 137, "killed by SIGKILL".into()),
        (Kill, KILLED, None, 1, OutOfMemory, 137, format!("out of memory: {oom}")),
        (Kill, zero, None, 1, OutOfMemory, 137, format!("out of memory: {oom}")),
        (Kill, None, Some(Cause::Oom), 1, OutOfMemory, 137, format!("out of memory: {oom}")),
        (Continue, zero, None, 1, Exited, 0, format!("exited with code 0; {oom}")),
        (Continue, KILLED, None, 1, Signaled, 137, format!("killed by SIGKILL; {oom}")),
        (Continue, KILLED, Some(Cause::Oom), 1, OutOfMemory, 137, format!("out of memory: {oom}")),
        (Kill, zero, Some(Cause::Timeout), 0, TimedOut, 124, "timed out: the job reached its 1m30s limit".into()),
        (
            Kill,
            KILLED,
            Some(Cause::CpuTime),
            0,
            CpuTimeExceeded,
            124,
            "CPU time exceeded: the job used up its 5s".into(),
        ),
        (Kill, KILLED, cancel, 1, Canceled, 130, format!("canceled with SIGINT; {oom}")),
        (Kill, None, None, 0, Lost, 125, "lost: the main process's ending was not seen".into()),
    ] {
        let report = report(evidence(&spec(on_oom), ending, cause, kills));
        assert_eq!((report.outcome, report.exit_status, report.message), (outcome, status, message));
    }
}

#[test]
fn an_exit_is_not_vouched_for_without_the_count_of_kills() {
    let spec = spec(OnOom::Kill);
    let blind = |cause| report(Evidence { is_oom_known: false, ..evidence(&spec, Some(Ending::Code(0)), cause, 0) });
    let Report { outcome, exit_code, exit_status, message, .. } = blind(None);
    assert_eq!((outcome, exit_code, exit_status), (Outcome::Lost, Some(0), 125));
    assert_eq!(message, "lost: the kernel's count of OOM kills could not be read");
    assert_eq!(blind(Some(Cause::Timeout)).outcome, Outcome::TimedOut);
}

#[test]
fn only_the_jobs_own_limit_is_named() {
    let spec = spec(OnOom::Kill);
    for limit in [OomLimit::Job, OomLimit::Ancestor, OomLimit::Host, OomLimit::Unknown] {
        let oom = Oom { kills: 2, limit: Some(limit) };
        let report = report(Evidence { oom, ..evidence(&spec, KILLED, None, 0) });
        assert_eq!((report.oom, report.message.contains("64 MiB")), (oom, limit == OomLimit::Job));
    }
}

#[test]
fn a_command_that_never_ran_has_no_exit_code() {
    let (spec, failure) = (spec(OnOom::Kill), Some(StartFailure { exit_status: 127, message: &"no \"job\"" }));
    let report = report(Evidence { failure, ..evidence(&spec, Some(Ending::Code(127)), None, 0) });
    assert_eq!((report.outcome, report.exit_status, report.exit_code), (Outcome::FailedToStart, 127, None));
    assert_eq!(report.message, "no \"job\"");
}

#[test]
fn what_is_left_is_named_and_changes_no_outcome() {
    let spec = spec(OnOom::Kill);
    let left = Some(&["process 7", "cgroup x"][..]);
    let report = report(Evidence { stragglers: 2, left, ..evidence(&spec, Some(Ending::Code(0)), None, 0) });
    assert!(report.success() && report.is_remarkable());
    assert_eq!((report.cleanup.state, report.cleanup.left.len()), (CleanupState::Stuck, 2));
    assert!(report.message.contains("2 stragglers") && report.message.contains("process 7"), "{}", report.message);
}

#[test]
fn what_was_not_measured_is_absent() {
    let json = serde_json::to_value(evidence(&spec(OnOom::Kill), KILLED, None, 0)).unwrap();
    assert_eq!((json["usage"].to_string(), json["oom"].to_string()), ("{}".into(), r#"{"kills":0}"#.into()));
}

#[test]
fn no_evidence_gives_a_false_verdict() {
    let signals = (1..=64).filter_map(Signal::new);
    let endings = (0..=255).map(Ending::Code).chain(signals.map(Ending::Signal)).map(Some).chain([None]);
    let causes = [None, Some(Cause::Timeout), Some(Cause::CpuTime), Some(Cause::Cancel(Signal::TERM))];
    let policies = [(OnOom::Kill, 0), (OnOom::Kill, 3), (OnOom::Continue, 0), (OnOom::Continue, 3)];
    for (ending, cause) in endings.flat_map(|ending| causes.map(|cause| (ending, cause))) {
        for (on_oom, kills) in policies {
            let report = report(evidence(&spec(on_oom), ending, cause, kills));
            let told = report.exit_code.map(Ending::Code).xor(report.signal.map(Ending::Signal));
            assert_eq!((told, report.oom.kills), (ending, kills), "{report:?}");
            assert_eq!(report.success(), report.exit_status == 0, "{report:?}");
            assert_eq!(report.message.contains("the kernel killed"), kills > 0, "{report:?}");
            assert!(report.outcome != Outcome::OutOfMemory || kills > 0, "{report:?}");
            if cause.is_some() || (kills > 0 && on_oom == OnOom::Kill) {
                assert!(!report.success() && report.is_remarkable(), "{report:?}");
            }
        }
    }
}
