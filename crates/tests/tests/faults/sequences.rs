//! Generated sequences of exits, OOMs, cancels, deadlines, resizes and crashes, against the real queue.

use std::fs;

use fastrand::Rng;
use jobcell_tests::{Test, is_thorough, read, sh, tests, wait_until, wait_until_clean, write};

use crate::agent::{Agent, jobcell, json, ok};

pub const TESTS: &[Test] = tests![every_sequence_ends_each_job_once_within_the_capacity: Native];

const CPUS: u64 = 2;
/// Waits to be told how to end.
const JOB: &str =
    "sh -c 'echo $JOBCELL_ID >>starts; until [ -e end.$JOBCELL_ID ]; do sleep 0.05; done; . ./end.$JOBCELL_ID'";
const ENDINGS: [(&str, &str); 4] = [
    ("exit 0", "exited 0"),
    ("exit 3", "exited 3"),
    ("kill -9 $$", "signaled 137"),
    ("misbehave alloc 200; exit 0", "out_of_memory 137"),
];

#[derive(Debug, Default)]
struct Model {
    cpus: u64,
    has_ending: bool,
    /// The outcomes, with their statuses, that what was done to the job allows.
    allowed: Vec<&'static str>,
}

impl Model {
    fn end(&mut self, id: usize, rng: &mut Rng) {
        if !std::mem::replace(&mut self.has_ending, true) {
            let (script, outcome) = ENDINGS[rng.usize(..ENDINGS.len())];
            write("end", script);
            fs::rename("end", format!("end.{id}")).unwrap();
            self.allowed.push(outcome);
        }
    }
}

fn submit(rng: &mut Rng) -> Model {
    let (cpus, is_held, has_deadline) = (rng.u64(1..=CPUS), rng.u8(..5) == 0, rng.u8(..5) == 0);
    let (hold, timeout) = (if is_held { "--hold" } else { "" }, if has_deadline { "--timeout 0.1" } else { "" });
    ok(format_args!("submit --memory 16M --grace 0.1 --cpus {cpus} {hold} {timeout} {JOB}"));
    Model { cpus, has_ending: false, allowed: has_deadline.then_some("timed_out 124").into_iter().collect() }
}

fn play(seed: u64) {
    let (mut rng, start) = (Rng::with_seed(seed), || Agent::start(&format!("--cpus {CPUS}")));
    let (mut agent, mut jobs) = (start(), vec![submit(&mut rng)]);
    for _ in 0..30 {
        let id = jobs.len().saturating_sub(rng.usize(..4)).max(1);
        let (job, works) = (&mut jobs[id - 1], |what: &str| jobcell(format_args!("{what} {id}")).code() == 0);
        match rng.u8(..14) {
            0..4 => jobs.push(submit(&mut rng)),
            4..7 => job.end(id, &mut rng),
            7 => job.allowed.extend(works("kill").then_some("canceled 143")),
            8 => {
                let cpus = rng.u64(1..=CPUS);
                if works(&format!("resize --memory {}M --cpus {cpus}", rng.u8(16..32))) {
                    job.cpus = cpus;
                }
            }
            9..12 => _ = works(["hold", "release", "suspend", "resume"][rng.usize(..4)]),
            _ => {
                agent.crash();
                agent = start();
            }
        }
        let listed = json("ps");
        let active = listed.as_array().unwrap().iter().filter(|it| it["state"] != "queued" && it["state"] != "held");
        let load: u64 = active.map(|it| jobs[it["id"].as_str().unwrap().parse::<usize>().unwrap() - 1].cpus).sum();
        assert!(load <= CPUS, "seed {seed} exceeds the capacity: {listed}");
    }
    jobs.iter_mut().enumerate().for_each(|(index, job)| job.end(index + 1, &mut rng));
    jobcell("release --all");
    jobcell("resume --all");
    jobcell("wait --all");

    let (all, events, starts) = (json("ps --all"), ok("events --json"), read("starts"));
    let events: Vec<serde_json::Value> = events.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(all.as_array().unwrap().len(), jobs.len());
    for job in all.as_array().unwrap() {
        let (id, report) = (job["id"].as_str().unwrap(), &job["report"]);
        let (model, outcome) = (&jobs[id.parse::<usize>().unwrap() - 1], report["outcome"].as_str().unwrap());
        let is_allowed = model.allowed.contains(&&*format!("{outcome} {}", report["exit_status"]));
        assert!(is_allowed && report["cleanup"]["state"] == "complete", "seed {seed}: {model:?} gave {job}");
        let ends = events.iter().filter(|event| event["id"] == id && event["kind"] == "ended").count();
        let started = starts.lines().filter(|line| *line == id).count();
        let may_not_start = matches!(outcome, "canceled" | "timed_out");
        assert!(ends == 1 && (started == 1 || started == 0 && may_not_start), "seed {seed}: {ends}, {started}: {job}");
    }
    wait_until("all capacity to be free", || json("status")["running"] == 0);
    ok(format_args!("submit --wait --cpus {CPUS} true"));
}

fn every_sequence_ends_each_job_once_within_the_capacity() {
    for seed in 0..if is_thorough() { 200 } else { 3 } {
        write("starts", "");
        play(seed);
        wait_until_clean();
        sh("rm -r home end.*").run().status(0);
    }
}
