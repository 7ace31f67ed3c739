//! SIGKILL to the runner, the keeper or both.

use jobcell_core::Outcome;
use jobcell_tests::{
    Cgroup, Process, Running, Signal, Test, in_parallel, is_v2, jitter, job, job_cgroups, repeats, sh, tests,
    wait_until, wait_until_clean,
};

use crate::common::{MODES, WAITER, assert_mib, time};

pub const TESTS: &[Test] = tests![
    killing_the_runner_cancels_the_job,
    the_runner_may_be_killed_at_any_instant,
    killing_the_runners_group_leaves_nothing_after_the_next_run,
    killing_the_keeper_ends_the_job_as_lost,
    the_next_run_sweeps_up_after_both,
    the_sweep_spares_living_jobs,
    the_sweep_spares_a_job_that_it_cannot_see,
    the_sweep_spares_cgroups_of_others,
    killing_the_runner_is_noticed_while_exec_blocks: Disk,
];

/// A main process, and a daemon that no process group or parent leads to.
fn start(options: &str) -> Running {
    let script = "sh -c '(setsid sleep 600 &); exec misbehave hold 24 600000'";
    job(format!("{options} --memory 64M --cpus 1 --grace 0.5 {script}")).after("exec 2>/dev/null").start().ready()
}

/// Kills the keeper while the runner cannot react, and then the runner.
fn crash(running: &Running) {
    let (runner, keeper) = (running.process(), running.keeper());
    runner.signal(Signal::STOP);
    wait_until("the runner to stop", || runner.state() == Some('T'));
    keeper.signal(Signal::KILL);
    wait_until("the keeper's death", || !keeper.is_alive());
    runner.signal(Signal::KILL);
    wait_until("the runner's death", || !runner.is_alive());
}

fn killing_the_runner_cancels_the_job() {
    for mode in MODES {
        let report = start(mode).end_with(Signal::KILL).report();
        assert_eq!((report.outcome, report.cleanup), (Outcome::Canceled, Default::default()));
        assert_mib(report.usage.memory_peak_bytes, 24, 32);
        wait_until_clean();
    }
}

/// Before there is a keeper, only the sweep can remove what the runner has made.
fn the_runner_may_be_killed_at_any_instant() {
    let launch = time(|| drop(job("--memory 16M true").run()));
    for round in 0..repeats(200) {
        let running = job(format!("{} --memory 16M {WAITER}", MODES[round % 2])).start();
        jitter(round, launch);
        running.end_with(Signal::KILL).status(137);
    }
    wait_until("the keepers' end", || Process::all().len() == 2);
    job("--memory 16M true").run().exited(0);
}

fn killing_the_runners_group_leaves_nothing_after_the_next_run() {
    for mode in MODES {
        let script = format!("{mode} --memory 64M --grace 0.5 sh -c '(setsid sleep 600 >&- 2>&- &); exec {WAITER}'");
        let running = job(script).through("setsid").start().ready();
        sh(format!("kill -9 -{}", running.process().pid)).run().status(0);
        running.finish().status(137);
        wait_until("the keeper's end", || Process::named("jobcell-keeper").is_empty());
        job("--memory 64M true").run().exited(0);
        wait_until_clean();
    }
}

fn killing_the_keeper_ends_the_job_as_lost() {
    for mode in MODES {
        let running = start(mode);
        running.keeper().signal(Signal::KILL);
        let report = running.finish().outcome(Outcome::Lost, 125);
        assert_eq!((report.exit_code, report.signal), (None, None));
        wait_until_clean();
    }
}

fn the_next_run_sweeps_up_after_both() {
    for mode in MODES {
        let crashed = start(mode);
        crash(&crashed);
        assert!(!job_cgroups().is_empty(), "nobody was left to remove them");
        let usage = job("true").run().exited(0).usage;
        assert_mib(usage.memory_peak_bytes, 0, 8);
        crashed.finish().status(137);
        // A sweep waits only briefly for processes that it had to kill, and leaves their cgroups to the next one.
        if !mode.is_empty() {
            wait_until("the death of what was swept", || Process::all().len() == 2);
            job("true").run().exited(0);
        }
        wait_until_clean();
    }
}

fn the_sweep_spares_living_jobs() {
    let living = MODES.map(|mode| job(format!("{mode} --memory 64M sh -c 'echo ready; cat'")).start().ready());
    let stopped = job("--memory 64M sh -c 'echo ready; cat'").start().ready();
    let sleepers = [stopped.process(), stopped.keeper()];
    sleepers.iter().for_each(|sleeper| sleeper.signal(Signal::STOP));
    // Each of these is swept at by the others, also between its `mkdir` and its first process.
    in_parallel(8, repeats(400), |_| drop(job("--memory 16M true").run().exited(0)));
    sleepers.iter().for_each(|sleeper| sleeper.signal(Signal::CONT));
    for running in living.into_iter().chain([stopped]) {
        running.finish().exited(0);
    }
}

fn the_sweep_spares_a_job_that_it_cannot_see() {
    let living = job("--memory 64M sh -c 'echo ready; cat'").start().ready();
    let apart = "unshare --pid --fork --mount-proc --net --ipc";
    job("--memory 64M true").through(apart).run().exited(0);
    living.finish().exited(0);
}

fn the_sweep_spares_cgroups_of_others() {
    let parent = if is_v2() { Cgroup::top() } else { Cgroup::own() };
    let others = ["jobcell", "jobcell-agent.service", "jobcell-mine", "other-0123456789abcdef"];
    let others = others.map(|name| parent.child(name));
    job("--memory 64M --cpus 1 true").run().exited(0);
    assert!(others.iter().flat_map(|other| other.dirs()).all(|dir| dir.exists()));
}

/// A lease on the program holds up its `execve`, and tells its holder.
fn killing_the_runner_is_noticed_while_exec_blocks() {
    let holder = r#"import fcntl, signal, sys
signal.signal(signal.SIGIO, lambda *_: print("ready", flush=True))
fcntl.fcntl(program := open("leased"), fcntl.F_SETLEASE, fcntl.F_WRLCK)
print("ready", flush=True)
sys.stdin.read()"#;
    let holder = sh(format!("cp /bin/sleep leased; exec python3 -c '{holder}'")).start().ready();
    let running = job("./leased 600").after("exec >/dev/null 2>&1").start();
    let holder = holder.ready();
    assert_eq!(running.end_with(Signal::KILL).report().outcome, Outcome::Canceled);
    holder.finish().status(0);
}
