//! What holds a job up without killing it.

use jobcell_core::explain::Cause;
use jobcell_tests::{MuteFileSystem, Test, tests};

use crate::{
    assert_says, blames, comes_to,
    common::{Agent, kill_all, ok},
    run,
};

pub const TESTS: &[Test] = tests![
    a_process_stuck_in_the_kernel: Fuse + Native,
    thrashing_near_the_limit: Disk + Native,
    too_many_threads: Native,
    one_thread_under_a_low_limit: Native,
    the_pids_limit,
];

fn a_process_stuck_in_the_kernel() {
    let mut mute = MuteFileSystem::mount("mute");
    let _agent = Agent::start("");
    // One waits for the filesystem's answer, and the other, beyond any signal, for the first.
    ok("submit sh -c 'cat mute/file & cat mute/file; wait'");
    mute.take_request();
    assert_says(&comes_to(1, Cause::Stuck), "cat (pid ");
    drop(mute);
    kill_all();
}

fn thrashing_near_the_limit() {
    let _agent = Agent::start("");
    let reader =
        "dd if=/dev/zero of=file bs=1M count=12 conv=fsync; misbehave hold 26 600000 & while cat file; do :; done";
    ok(format_args!("submit --memory 32M sh -c 'exec >/dev/null; {reader}'"));
    assert_eq!(comes_to(1, Cause::Thrashing).option.as_deref(), Some("--memory 64M"));
    kill_all();
    blames(1, Cause::Thrashing);
}

fn too_many_threads() {
    let _agent = Agent::start("--cpus 1.5");
    ok("submit --cpus 0.05 misbehave spin-threads 4");
    let explanation = comes_to(1, Cause::TooManyThreads);
    assert_says(&explanation, "threads were ready to run at once, and --cpus 0.05 held it back");
    kill_all();
    assert_eq!(blames(1, Cause::TooManyThreads).option.as_deref(), Some("--cpus 1.5"), "no more than the agent has");
}

fn one_thread_under_a_low_limit() {
    run("--cpus 0.05 misbehave burn 150").run().status(0);
    assert_eq!(blames("report.json", Cause::CpuLimit).option.as_deref(), Some("--cpus 1"));
}

fn the_pids_limit() {
    run("--pids 5 misbehave crowd 10").run().status(70);
    let explanation = blames("report.json", Cause::PidsLimit);
    assert_says(&explanation, "refused 1 fork");
    assert_eq!(explanation.option.as_deref(), Some("--pids 10"), "{explanation:?}");
}
