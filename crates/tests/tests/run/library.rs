//! The Rust library, in a threaded host program.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read, Write},
    os::fd::AsFd,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::Duration,
};

use jobcell::{Command, Error, Job, JobSpec, OomLimit, Outcome, Resize, Signal, Size, Stdio};
use jobcell_tests::{
    Need, Process, Test, descriptors, in_parallel, job_cgroups, read, repeats, tests, wait_for, wait_until, write,
};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::common::assert_mib;

pub const TESTS: &[Test] = tests![
    output_is_captured_whole,
    a_command_takes_what_stds_takes,
    a_bad_spec_is_an_error_and_a_missing_program_a_report,
    many_threads_launch_while_others_allocate,
    descriptors_and_threads_stay_flat,
    a_job_holds_no_descriptor_of_its_host,
    a_job_outlives_the_thread_that_started_it,
    a_jobs_peak_leaves_out_its_hosts_memory: Disk,
    the_hosts_signals_and_children_are_left_alone,
    the_descriptor_is_readable_once_the_job_has_ended,
    stats_show_the_running_job,
    stats_may_be_polled_while_jobs_end,
    a_signal_reaches_the_main_process,
    a_cancel_comes_from_any_thread,
    a_job_may_be_canceled_at_once,
    an_ended_job_takes_no_orders,
    dropping_a_job_ends_it,
    memory_can_grow_and_shrink,
    shrinking_below_the_need_is_refused,
    cpus_and_pids_can_be_resized,
    a_suspended_job_stands_still,
    a_suspended_job_can_be_ended,
    killing_the_keeper_of_a_suspended_job_loses_it_cleanly,
    a_process_that_is_killed_at_birth_is_started_again: V2,
];

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", script]).memory(Size::mib(32));
    command
}

/// Starts `command` with pipes, and waits for its first line.
fn start(command: &mut Command) -> Job {
    let mut job = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    assert_eq!(line(&mut job), "ready");
    job
}

fn line(job: &mut Job) -> String {
    BufReader::with_capacity(1, job.stdout.as_mut().unwrap()).lines().next().expect("a line").unwrap()
}

fn go(job: &mut Job) {
    job.stdin.as_mut().unwrap().write_all(b"go\n").unwrap();
}

fn this_process() -> Process {
    Process::new(std::process::id())
}

fn output_is_captured_whole() {
    let output = shell("head -c 300000 /dev/zero >&2; head -c 200000 /dev/zero; sleep 600 & exit 3").output().unwrap();
    assert_eq!((output.stdout.len(), output.stderr.len()), (200_000, 300_000));
    assert_eq!((output.report.exit_code, output.report.cleanup.stragglers), (Some(3), 1));
}

fn a_command_takes_what_stds_takes() {
    let mut command = shell("echo $0 $A $B ${HOME-none} $(pwd) $(cat)");
    command.arg("zero").env("A", "1").envs([("B", "2")]).env_remove("HOME").current_dir("/usr");
    let mut job = command.stdin(Stdio::piped()).stdout(File::create("out").unwrap()).spawn().unwrap();
    go(&mut job);
    // As std's does, `wait` closes the job's input.
    assert!(job.wait().success());
    assert_eq!(read("out"), "zero 1 2 none /usr go\n");

    let output =
        Command::from(JobSpec::new(["/usr/bin/env"])).env("A", "1").env_clear().env("B", "2").output().unwrap();
    assert_eq!(output.stdout, b"B=2\n");
}

fn a_bad_spec_is_an_error_and_a_missing_program_a_report() {
    let refusal = |command: &mut Command| command.run().expect_err("a refusal").to_string();
    assert!(refusal(shell("true").pids(0)).contains("pids"));
    assert!(refusal(shell("true").cpus(f64::NAN)).contains("CPUs"));
    assert!(refusal(shell("true").user("no-such-user")).contains("no-such-user"));
    assert!(refusal(&mut shell("a\0b")).contains("NUL"));
    let output = Command::new("/nonexistent").output().unwrap();
    assert_eq!((output.report.outcome, output.report.exit_status), (Outcome::FailedToStart, 127));
}

/// A child that took the allocator's lock after a clone would hang here.
fn many_threads_launch_while_others_allocate() {
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Ordering::Relaxed) {
                std::hint::black_box((1..200).map(|size| vec![0u8; size * 64]).collect::<Vec<_>>());
                thread::yield_now();
            }
        });
        in_parallel(8, repeats(400), |round| {
            let hog = round % 4 == 0;
            let script = format!("echo {round}; exec misbehave {}", if hog { "alloc 200" } else { "exit 7" });
            let output = shell(&script).memory(Size::mib(8)).output().unwrap();
            let expected = if hog { (Outcome::OutOfMemory, 137) } else { (Outcome::Exited, 7) };
            assert_eq!((output.report.outcome, output.report.exit_status), expected, "{:?}", output.report);
            assert_eq!(output.stdout, format!("{round}\n").as_bytes());
        });
        done.store(true, Ordering::Relaxed);
    });
}

fn descriptors_and_threads_stay_flat() {
    let held = || (descriptors(), this_process().status("Threads"), this_process().file("maps").lines().count() / 10);
    let run = |program| Command::new(program).memory(Size::mib(16)).cpus(1.0).run().unwrap();
    run("true");
    let before = held();
    for _ in 0..repeats(500) {
        assert!(run("true").success() && !run("/nonexistent").success());
    }
    let after = held();
    assert!((&after.0, &after.1) == (&before.0, &before.1) && after.2 <= before.2 + 1, "{before:?} became {after:?}");
}

/// A keeper that kept a copy of another job's pipe would withhold its end of file.
fn a_job_holds_no_descriptor_of_its_host() {
    let (mut reader, writer) = std::io::pipe().unwrap();
    let mut job = start(&mut shell("echo ready; read go; ls /proc/$$/fd; :"));
    drop(writer);
    assert_eq!(reader.read(&mut [0]).unwrap(), 0);
    go(&mut job);
    assert_eq!(std::io::read_to_string(job.stdout.take().unwrap()).unwrap(), "0\n1\n2\n");
    assert!(job.wait().success());
}

fn a_job_outlives_the_thread_that_started_it() {
    let mut job = thread::spawn(|| start(&mut shell("echo ready; read go; sleep 0.3"))).join().unwrap();
    go(&mut job);
    assert!(job.wait().success());
}

fn a_jobs_peak_leaves_out_its_hosts_memory() {
    let ballast = std::hint::black_box(vec![1u8; 64 << 20]);
    let report = Command::new("misbehave").args(["fill-alloc", "f", "24", "4", "0"]).run().unwrap();
    if Need::MemoryPeak.is_met() {
        assert_mib(report.usage.memory_peak_bytes, 3, 12);
    } else {
        assert_eq!((report.usage.memory_peak_bytes, report.usage.memory_peak_with_cache_bytes), (None, None));
    }
    drop(ballast);
}

fn the_hosts_signals_and_children_are_left_alone() {
    let signals = || ["SigBlk", "SigIgn", "SigCgt"].map(|field| this_process().status(field));
    let before = signals();
    let mut child = std::process::Command::new("sh").args(["-c", "exit 5"]).spawn().unwrap();
    // A Rust program ignores SIGPIPE, and std gives its children the default.
    let report = shell("sleep 0.2; kill -PIPE $$").run().unwrap();
    assert_eq!((report.signal, child.wait().unwrap().code(), signals()), (Some(Signal::PIPE), Some(5), before));
}

fn the_descriptor_is_readable_once_the_job_has_ended() {
    let readable = |job: &Job, seconds| {
        poll(&mut [PollFd::new(job, PollFlags::IN)], Some(&Timespec { tv_sec: seconds, tv_nsec: 0 })).unwrap() > 0
    };
    let mut job = start(&mut shell("echo ready; read go; exit 4"));
    job.stats().unwrap();
    assert!(!readable(&job, 0) && job.try_wait().is_none());
    go(&mut job);
    assert!(readable(&job, 40));
    let report = job.try_wait().expect("the report");
    assert_eq!((report.exit_code, job.wait()), (Some(4), report));
}

fn stats_show_the_running_job() {
    let job = start(&mut shell("sleep 600 & exec misbehave hold 20 600000"));
    let stats = job.stats().unwrap();
    assert_mib(stats.memory_bytes, 18, 26);
    assert_eq!((stats.pids, stats.oom_kills, stats.suspended, stats.stopping), (Some(2), 0, false, false));
    assert!(stats.usage.cpu_seconds > Some(0.0) && stats.usage.memory_peak_bytes >= stats.memory_bytes, "{stats:?}");
}

fn stats_may_be_polled_while_jobs_end() {
    for _ in 0..repeats(500) {
        let mut job = Command::new("true").memory(Size::mib(16)).spawn().unwrap();
        let control = job.control();
        thread::scope(|scope| {
            let poll = || std::iter::repeat_with(|| control.stats()).find_map(Result::err).unwrap();
            let pollers = [scope.spawn(poll), scope.spawn(poll)];
            assert!(job.wait().success());
            for error in pollers.map(|poller| poller.join().unwrap()) {
                assert!(matches!(error, Error::Ended), "{error}");
            }
        });
    }
}

fn a_signal_reaches_the_main_process() {
    let mut job = start(&mut shell("echo ready; exec sleep 600"));
    job.signal(Signal::USR1).unwrap();
    let report = job.wait();
    assert_eq!((report.outcome, report.signal), (Outcome::Signaled, Some(Signal::USR1)));
}

fn a_cancel_comes_from_any_thread() {
    let mut job = start(shell("trap '' TERM; echo ready; exec sleep 600").grace(Duration::from_secs(600)));
    let control = job.control();
    let canceler = thread::spawn(move || {
        control.cancel(Signal::TERM).unwrap();
        wait_until("the job to be stopping", || control.stats().unwrap().stopping);
        control.cancel(Signal::KILL).unwrap();
    });
    let report = job.wait();
    assert_eq!((report.outcome, report.exit_status, report.signal), (Outcome::Canceled, 143, Some(Signal::KILL)));
    canceler.join().unwrap();
}

fn a_job_may_be_canceled_at_once() {
    in_parallel(2, repeats(200), |round| {
        let mut job = Command::new("sleep").arg("600").grace(Duration::from_secs(600)).spawn().unwrap();
        job.cancel([Signal::TERM, Signal::KILL][round % 2]).unwrap();
        let report = job.wait();
        assert_eq!((report.outcome, report.cleanup), (Outcome::Canceled, Default::default()));
    });
}

fn an_ended_job_takes_no_orders() {
    let mut job = shell("true").spawn().unwrap();
    let control = job.control();
    job.wait();
    let orders = [
        control.signal(Signal::TERM),
        control.cancel(Signal::TERM),
        control.suspend(),
        control.resume(),
        control.resize(Resize { pids: Some(9), ..Resize::default() }),
        control.stats().map(drop),
    ];
    assert!(orders.iter().all(|order| matches!(order, Err(Error::Ended))), "{orders:?}");
}

fn dropping_a_job_ends_it() {
    let job = start(shell("trap '' TERM; (setsid sleep 600 &); echo ready; sleep 600").grace(Duration::from_secs(600)));
    let control = job.control();
    drop(job);
    assert_eq!((job_cgroups(), Process::named("sleep")), (vec![], vec![]));
    assert!(matches!(control.stats(), Err(Error::Ended)));
}

fn memory(mib: u64) -> Resize {
    Resize { memory: Some(Size::mib(mib)), ..Resize::default() }
}

fn memory_can_grow_and_shrink() {
    let mut job = start(&mut shell("echo ready; read go; misbehave hold 48 0; read go; misbehave alloc 24"));
    job.resize(memory(64)).unwrap();
    go(&mut job);
    assert_eq!(line(&mut job), "ready");
    wait_until("the memory to be freed", || job.stats().unwrap().memory_bytes < Some(8 << 20));
    job.resize(memory(16)).unwrap();
    go(&mut job);
    let report = job.wait();
    assert_eq!((report.outcome, report.oom.limit), (Outcome::OutOfMemory, Some(OomLimit::Job)));
    assert!(report.message.contains("16 MiB"), "{}", report.message);
}

/// On v2 the kernel would take the limit, and kill the job.
fn shrinking_below_the_need_is_refused() {
    let mut job = start(&mut shell("misbehave hold 20 600000 & read go; misbehave hold 4 0; kill $!"));
    let error = job.resize(memory(8)).unwrap_err();
    assert!(!matches!(error, Error::Ended), "{error}");
    assert!(job.resize(Resize { pids: Some(0), ..Resize::default() }).is_err());
    go(&mut job);
    assert!(job.wait().success());
}

fn cpus_and_pids_can_be_resized() {
    let mut command = Command::new("bash");
    let mut job = start(command.args(["-c", "echo ready; read go; while :; do :; done"]));
    job.resize(Resize { cpus: Some(0.05.try_into().unwrap()), ..Resize::default() }).unwrap();
    go(&mut job);
    wait_until("throttling", || job.stats().unwrap().usage.cpu_throttled_seconds > Some(0.0));

    let mut job = start(&mut shell("echo ready; read go; sleep 0 2>/dev/null & wait"));
    job.resize(Resize { pids: Some(1), ..Resize::default() }).unwrap();
    go(&mut job);
    assert_eq!(job.wait().usage.refused_forks, Some(1));
}

fn a_suspended_job_stands_still() {
    let job = start(&mut shell("(setsid misbehave spin &); echo ready; exec misbehave spin"));
    let cpu = || job.stats().unwrap().usage.cpu_seconds.unwrap();
    job.suspend().unwrap();
    job.suspend().unwrap();
    let suspended_at = wait_for("the job to stand still", || {
        let before = cpu();
        thread::sleep(Duration::from_millis(500));
        (cpu() == before).then_some(before)
    });
    assert!(job.stats().unwrap().suspended);
    job.resume().unwrap();
    wait_until("the job to go on", || cpu() > suspended_at + 0.05);
    assert!(!job.stats().unwrap().suspended);
}

fn a_suspended_job_can_be_ended() {
    let suspended = |command: &mut Command| {
        let job = start(command.grace(Duration::from_secs(600)));
        job.suspend().unwrap();
        job
    };
    let saver = || shell("trap 'exit 9' TERM; echo ready; while :; do :; done");
    let mut timed = suspended(saver().timeout(Duration::from_secs(4)));
    for (signal, code) in [(Signal::TERM, Some(9)), (Signal::KILL, None)] {
        let mut job = suspended(&mut saver());
        job.cancel(signal).unwrap();
        let report = job.wait();
        assert_eq!((report.outcome, report.exit_code, report.cleanup), (Outcome::Canceled, code, Default::default()));
    }
    drop(suspended(&mut saver()));
    let report = timed.wait();
    assert_eq!((report.outcome, report.exit_code), (Outcome::TimedOut, Some(9)));
}

fn killing_the_keeper_of_a_suspended_job_loses_it_cleanly() {
    let mut job = start(&mut shell("sleep 600 & echo ready; wait"));
    job.suspend().unwrap();
    this_process().descendant("jobcell-keeper").signal(jobcell_tests::Signal::KILL);
    let report = job.wait();
    assert_eq!((report.outcome, report.cleanup), (Outcome::Lost, Default::default()));
}

/// Some kernels do that themselves. Here it is born frozen, so that it cannot run before it is killed.
fn a_process_that_is_killed_at_birth_is_started_again() {
    let job = start(&mut shell("echo ready; exec sleep 600"));
    let leaf = job_cgroups()[0].join("job");
    let (main, null) = (read(leaf.join("cgroup.procs")), File::open("/dev/null").unwrap());
    write(leaf.join("cgroup.freeze"), "1");
    let guest = job.exec(&["sh", "-c", "exit 3"].map(jobcell::Text::new), [null.as_fd(); 3], false).unwrap();
    let other = || read(leaf.join("cgroup.procs")).lines().find(|pid| *pid != main.trim())?.parse().ok();
    Process::new(wait_for("the guest's birth", other)).signal(jobcell_tests::Signal::KILL);
    write(leaf.join("cgroup.freeze"), "0");
    assert_eq!(guest.wait().unwrap(), 3);
}
