//! Diagnoses of recordings that are made up, at the pace and with the thinning of a keeper.

use std::time::Duration;

use jobcell_core::{
    Oom, OomLimit, Outcome, Report,
    explain::{Cause, Explanation, Room},
    recording::{
        Census, Fill, Limits, Namesakes, Process, Recording, Sample, Waiting,
        pace::{DOZE, Pace},
        tape,
    },
};
use proptest::prelude::*;

const MIB: u64 = 1 << 20;
const LIMIT: u64 = 1024 * MIB;

fn sample(seconds: f64, mib: f64) -> Sample {
    Sample { seconds, anonymous_bytes: (mib * MIB as f64) as u64, ..Sample::default() }
}

fn keep(samples: &mut Vec<Sample>, sample: Sample) {
    if samples.len() == tape::LENGTH {
        tape::thin(samples);
        samples.pop();
    }
    samples.push(sample);
}

/// Records a job that has `mib` at each time, until it reaches the limit or the age `end`.
fn record(end: f64, mib: impl Fn(f64) -> f64) -> Recording {
    let limits = Limits { memory_bytes: Some(LIMIT), ..Limits::default() };
    let (mut recording, mut pace, mut now) = (Recording { limits, ..<Recording>::default() }, Pace::default(), 0.25);
    while now < end && mib(now) < 1024.0 {
        let sample = sample(now, mib(now));
        keep(&mut recording.samples, sample);
        let pause = pace.after(Duration::from_secs_f64(now), &sample, Some(LIMIT), false);
        now += pause.map_or(1.0, |pause| pause.as_secs_f64()).min(now / 2.0);
    }
    recording.signs.oom_seconds = Some(now);
    recording
}

fn process(name: &str, mib: u64, victim: bool) -> Process {
    Process { name: name.bytes().collect(), pid: Some(7), memory_bytes: Some(mib * MIB), victim }
}

fn ended(outcome: Outcome, limit: Option<OomLimit>, recording: Recording) -> Explanation {
    let mut report = Report::unmeasured(outcome, 1, "it ended");
    (report.oom, report.recording) = (Oom { kills: limit.is_some().into(), limit }, Some(recording.into()));
    Explanation::of_ended(report, Room::default())
}

fn killed(recording: Recording) -> Explanation {
    ended(Outcome::OutOfMemory, Some(OomLimit::Job), recording)
}

fn killed_alone(mib: impl Fn(f64) -> f64) -> Explanation {
    killed(Recording { processes: vec![process("job", 1020, true)], ..record(f64::MAX, mib) })
}

fn running(recording: Recording) -> Vec<Cause> {
    Explanation::of_running(String::new(), Some(recording), Room::default()).causes
}

#[test]
fn shapes_that_are_neither_a_leak_nor_a_spike_are_not_called_one() {
    let just_too_large = killed_alone(|t| if t < 600.0 { 1000.0 } else { 1030.0 });
    let two_far_steps = killed_alone(|t| [100.0, 950.0, 950.0, 950.0, 1030.0][(t / 100.0) as usize]);
    assert_eq!([just_too_large.causes, two_far_steps.causes], [[Cause::MemoryLimit]; 2]);
}

#[test]
fn a_large_allocation_is_no_leak_for_being_even() {
    assert_eq!(killed_alone(|t| t * 600.0).causes, [Cause::Spike]);
}

#[test]
fn missing_evidence_is_called_unknown() {
    let mut recording = record(100.0, |_| 10.0);
    recording.processes = vec![process("sh", 1, false)];
    let explanation = killed(recording);
    assert_eq!(explanation.causes, [Cause::MemoryLimit]);
    assert!(explanation.sentences[..2].iter().all(|it| it.contains("unknown")), "{explanation:?}");
}

#[test]
fn a_victim_that_was_small_is_not_blamed() {
    let processes = vec![process("small", 5, true), process("hog", 1000, false)];
    let explanation = killed(Recording { processes, ..record(f64::MAX, |t| t) });
    assert_eq!(explanation.processes.iter().map(|it| it.victim).collect::<Vec<_>>(), [false, true]);
    let said = explanation.sentences.join(" ");
    assert!(said.contains("largest process was hog") && said.contains("killed small (pid 7), which was not"), "{said}");
}

#[test]
fn processes_are_many_only_if_none_is_too_large_and_their_sizes_add_up() {
    let with = |count: u32, largest: u64, all: u64, rate: f64| {
        let namesakes = Namesakes { name: "cc1".bytes().collect(), count, memory_bytes: all * MIB };
        let census = Some(Census { seconds: 0.0, count, memory_bytes: all * MIB, namesakes });
        let processes = vec![process("cc1", largest, true)];
        killed(Recording { census, processes, ..record(f64::MAX, |t| t * rate) }).causes
    };
    assert_eq!([with(12, 100, 1000, 50.0), with(2, 510, 1000, 50.0)], [[Cause::ManyProcesses]; 2]);
    assert_eq!([with(12, 900, 1000, 50.0), with(12, 400, 4000, 50.0)], [[Cause::Leak]; 2]);
    assert_eq!(with(4, 260, 1000, 0.5), [Cause::ManyProcesses, Cause::Leak]);
}

#[test]
fn a_leak_is_named_at_the_limit_of_an_ancestor_too() {
    let limits = Limits { ancestor_memory_bytes: Some(LIMIT), ..Limits::default() };
    let recording = Recording { limits, ..record(f64::MAX, |t| t) };
    let explanation = ended(Outcome::OutOfMemory, Some(OomLimit::Ancestor), recording);
    assert_eq!((explanation.causes, explanation.option), (vec![Cause::AncestorLimit, Cause::Leak], None));
}

#[test]
fn whose_limit_it_was_decides_whether_more_memory_is_advised() {
    let with = |whose, ancestor: Option<u64>| {
        let mut recording = record(10.0, |_| 500.0);
        recording.limits.ancestor_memory_bytes = ancestor.map(|mib| mib * MIB);
        let explanation = ended(Outcome::OutOfMemory, Some(whose), recording);
        assert_eq!(explanation.option, None);
        explanation.causes
    };
    assert_eq!(with(OomLimit::Ancestor, Some(2000)), [Cause::Neighbour]);
    assert_eq!([with(OomLimit::Ancestor, Some(520)), with(OomLimit::Ancestor, None)], [[Cause::AncestorLimit]; 2]);
    assert_eq!(with(OomLimit::Host, None), [Cause::HostMemory]);
    assert_eq!(with(OomLimit::Unknown, None), [Cause::MemoryLimit]);
}

#[test]
fn a_running_job_leaks_only_if_it_still_grows_and_nears_its_limit() {
    assert_eq!(running(record(700.0, |t| t)), [Cause::Leak]);
    assert_eq!(running(record(100.0, |t| t)), []);
    assert_eq!(running(record(5.0, |t| t * 150.0)), []);
    assert_eq!(running(record(900.0, |t| t.min(700.0))), []);
}

#[test]
fn reading_a_large_file_twice_is_no_thrashing() {
    let with = |needed: f64, mib_a_second: u64| {
        let mut recording = record(60.0, |_| needed);
        for sample in &mut recording.samples {
            sample.cache_bytes = LIMIT - sample.needed_bytes();
            sample.refaulted_bytes = Some(sample.seconds as u64 * mib_a_second * MIB);
        }
        running(recording)
    };
    assert_eq!([with(10.0, 200), with(1000.0, 0), with(900.0, 1)], [[]; 3]);
    assert_eq!(with(1000.0, 50), [Cause::Thrashing]);
}

#[test]
fn a_short_wait_in_the_kernel_is_not_being_stuck() {
    let with = |seconds| {
        let mut recording = record(60.0, |_| 1.0);
        recording.signs.waiting = Some(Waiting { seconds, ..Waiting::default() });
        running(recording)
    };
    assert_eq!((with(1.0), with(30.0)), (vec![], vec![Cause::Stuck]));
}

#[test]
fn a_dev_shm_with_no_room_is_named_without_a_kill() {
    let mut recording = record(60.0, |_| 1.0);
    recording.signs.dev_shm = Some(Fill { used_bytes: 64 * MIB, size_bytes: 64 * MIB });
    assert_eq!(ended(Outcome::Signaled, None, recording).causes, [Cause::SharedMemory]);
}

#[test]
fn a_keeper_dozes_only_with_a_sentry_and_away_from_the_limit() {
    let pause = |cache_mib: u64, may_doze| {
        let (mut pace, sample) = (Pace::default(), Sample { cache_bytes: cache_mib * MIB, ..sample(0.0, 10.0) });
        (1..10)
            .map(|second| pace.after(Duration::from_secs(second), &sample, Some(LIMIT), may_doze))
            .collect::<Vec<_>>()[8]
    };
    assert_eq!([pause(0, true), pause(0, false), pause(1000, true)], [Some(DOZE), None, None]);
}

fn any_sample() -> impl Strategy<Value = Sample> {
    let bytes = || prop_oneof![0..LIMIT, any::<u64>()];
    (any::<f64>(), [bytes(), bytes(), bytes(), bytes()], any::<Option<f64>>()).prop_map(|(seconds, bytes, time)| {
        Sample {
            seconds,
            anonymous_bytes: bytes[0],
            shared_bytes: bytes[1],
            cache_bytes: bytes[2],
            refaulted_bytes: Some(bytes[3]),
            throttled_seconds: time,
            cpu_seconds: time,
            ..Sample::default()
        }
    })
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 96, ..crate::seeded() })]

    #[test]
    fn steady_growth_is_a_leak(base in 0.0..800.0, seconds in 8.0..1500.0f64, saw in 0.0..0.05) {
        let rise = 1024.0 - base;
        let explanation = killed_alone(|t| base + rise * (t / seconds + saw * (t / seconds * 20.0).fract()));
        prop_assert_eq!(explanation.causes, [Cause::Leak]);
        prop_assert_eq!(explanation.option.as_deref(), Some("--memory 2G"));
    }

    #[test]
    fn a_jump_is_a_spike(base in 0.0..700.0, quiet in prop_oneof![1.0..10.0f64, 10.0..1500.0], rate in 400.0..1e5) {
        prop_assert_eq!(killed_alone(|t| base + (t - quiet).max(0.0) * rate).causes, [Cause::Spike]);
    }

    #[test]
    fn growth_is_sampled_before_it_reaches_the_limit(rate in 1.0..2000.0) {
        prop_assert!(record(f64::MAX, |t| t * rate).samples.last().unwrap().needed_bytes() > LIMIT / 10 * 9);
    }

    #[test]
    fn the_tape_keeps_the_first_the_peak_and_the_last(levels in prop::collection::vec(0.0..1000.0, 1..400)) {
        let all: Vec<_> = levels.iter().zip(0..).map(|(mib, second)| sample(second.into(), *mib)).collect();
        let mut kept = Vec::new();
        all.iter().for_each(|sample| keep(&mut kept, *sample));
        let peak = |samples: &[Sample]| samples.iter().map(Sample::needed_bytes).max();
        prop_assert_eq!((kept.len(), kept[0], peak(&kept)), (all.len().min(tape::LENGTH), all[0], peak(&all)));
        prop_assert!(kept.ends_with(&all[all.len().saturating_sub(tape::DETAIL)..]));
        prop_assert!(kept.is_sorted_by(|a, b| a.seconds < b.seconds));
    }

    /// A report is a file, which anyone may have written.
    #[test]
    fn any_recording_is_explained(samples in prop::collection::vec(any_sample(), 0..20), limit: u64, end: Option<f64>) {
        let limits = Limits { memory_bytes: Some(limit), cpus: "1".parse().ok(), ..Limits::default() };
        let mut recording = Recording { limits, samples, ..<Recording>::default() };
        recording.signs.oom_seconds = end;
        running(recording.clone());
        prop_assert!(!killed(recording).causes.is_empty());
    }
}
