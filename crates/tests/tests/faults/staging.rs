//! The steward: inputs and outputs, the cache of downloads, images, and the collection of what others have left.

use std::fs;

use jobcell_core::Outcome;
use jobcell_tests::{LAYOUT, MISBEHAVE, Signal, Test, job, job_cgroups, server::Web, sh, tests, wait_until};

use crate::{
    agent::{cli, jobcell},
    jobs::Job,
    runner::run,
    sweep::{ALL, Finding, check, sweep},
};

pub const TESTS: &[Test] = tests![
    inputs_and_outputs_are_whole_or_absent: Native,
    the_caches_are_whole_or_empty: Native,
    a_collection_spares_outputs_and_can_be_repeated: Native,
    a_job_is_not_lost_if_its_steward_cannot_start: Native,
];

/// Lists what deliveries have left, and removes it for the next trial.
const HIDDEN: &str = "find . -name '.jobcell-*' -type d -prune -print -exec rm -r {} +";

/// The directory `in` as an archive, and as the one layer of `./image`.
fn make_inputs() {
    sh(format!(
        "set -e; mkdir in; seq 1000 | tee in/a >in/b; tar -cf in.tar in
         mkdir root; cp -r in root; cp {MISBEHAVE} root; tar -cf root.tar -C root .; {LAYOUT} image '{{}}' root.tar"
    ))
    .run()
    .status(0);
}

fn serve_the_archive() -> Web {
    let archive = fs::read("in.tar").unwrap();
    Web::new(move |request| request.send(200, "ETag: \"1\"\r\n", &archive))
}

/// The options and command of a job that fills both caches, and copies its input to `out`.
fn cached_job(web: &Web) -> String {
    format!("--image ./image --fetch {} --output 'in/*:out' /misbehave alloc 1", web.url("in.tar"))
}

fn is_silent(script: &str) -> Finding {
    let ended = cli(script).run();
    check(ended.stdout.is_empty() && ended.stderr.is_empty(), ended.stdout + &ended.stderr)
}

/// The next job gets its input and its image whole, whatever the caches hold.
fn caches_serve(job: &str) -> Finding {
    is_silent(&format!("rm -rf out; jobcell run {job}; diff -r in out; diff -r root home/images/layers/*/files"))
}

/// A collection leaves no file, and no directory of a job.
fn all_can_be_collected() -> Finding {
    is_silent(&format!(
        "jobcell-steward --gc-all; rm -rf home/kept
         find home -mindepth 2 ! -path 'home/cache/0' ! \\( -path 'home/images/*' ! -path 'home/images/*/*' \\)
         {HIDDEN}"
    ))
}

fn inputs_and_outputs_are_whole_or_absent() {
    let job = Job { options: "--fetch in.tar --output in:out", script: "exit 0", outcome: Outcome::Exited, status: 0 };
    make_inputs();
    sweep(ALL, 150, |sabotage| {
        let report = run(&job, "", sabotage);
        let delivered = fs::exists("out").unwrap();
        let whole = cli("diff -r in out; same=$?; rm -rf out; exit $same").run().code() == 0;
        let mut tidy =
            is_silent("jobcell run --scratch true; find home/scratch home/stewards -mindepth 1 -print -delete");
        if report.iter().flatten().any(|report| report.scratch_kept.is_some()) {
            tidy = tidy.and(is_silent("diff -r in home/kept/*/in"));
        }
        let tidy = tidy.and(is_silent(&format!("rm -rf home/kept; {HIDDEN}")));
        let succeeded = report?.is_some_and(|report| report.exit_status == 0);
        check(whole == delivered && (delivered || !succeeded), "the output is not whole").and(tidy)
    });
}

fn the_caches_are_whole_or_empty() {
    make_inputs();
    let web = serve_the_archive();
    let job = cached_job(&web);
    sweep(ALL, 500, |sabotage| {
        let ended = cli(format!("rm -rf home out; {} jobcell run {job}", sabotage.words())).run();
        assert!(sabotage.has_ended(), "it hangs after {sabotage} in {:?}: {ended}", sabotage.spoilt());
        let delivered = if ended.code() == 0 { is_silent("diff -r in out") } else { Ok(()) };
        delivered.and(caches_serve(&job)).and(all_can_be_collected())
    });
}

/// Leaves the remains of two stewards that were killed: one while its job ran, and one while its outputs were on their
/// way. Gives the id of the second.
fn abandon_two_jobs() -> String {
    let running = cli("exec jobcell run --scratch sh -c 'touch file; echo ready; sleep 99'").start().ready();
    let crash = |process| {
        let job = format!("sabotage log CRASH {process} 0 jobcell run --fetch in.tar --output in:out true");
        let found = cli(format!("{job}; cd home/stewards; grep -l 'delivering.:[^n]' *")).run();
        (found.code() == 0).then(|| found.output())
    };
    let id = (0..20).find_map(crash).expect("a process that delivers");
    running.process().descendant("jobcell-steward").signal(Signal::KILL);
    running.finish().status(125);
    wait_until("the next run to sweep up", || job_cgroups().is_empty() || sh("jobcell run true").run().code() < 0);
    id
}

fn a_collection_spares_outputs_and_can_be_repeated() {
    make_inputs();
    let web = serve_the_archive();
    let job = cached_job(&web);
    jobcell(format_args!("run {job}")).status(0);
    let restore = format!("rm -rf home; cp -a before home; mkdir -p .jobcell-{}/new0", abandon_two_jobs());
    sh("cp -a home before").run().status(0);
    sweep(ALL, 60, |sabotage| {
        // It is what `jobcell gc --cache` has the agent run.
        let ended = cli(format!("{restore}; {} jobcell-steward --gc-all", sabotage.words())).run();
        assert!(sabotage.has_ended(), "it hangs after {sabotage} in {:?}: {ended}", sabotage.spoilt());
        caches_serve(&job).and(is_silent("diff -r in home/kept/*/in")).and(all_can_be_collected())
    });
}

fn a_job_is_not_lost_if_its_steward_cannot_start() {
    sh("mkdir bin; cp \"$(command -v jobcell)\" bin; touch bin/jobcell-steward").run().status(0);
    job("--scratch true").after("PATH=$PWD/bin:$PATH").run().outcome(Outcome::FailedToStart, 125);
}
