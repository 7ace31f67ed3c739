//! A keeper shares the memory of the program that started it, and so must never call that program's allocator.

use std::{
    alloc::System,
    io::Read,
    process::{self, ExitCode},
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use jobcell::{Command, Outcome, Resize, Signal, Size, Stdio};
use jobcell_tests::{Test, tests, write};
use tracking_allocator::{AllocationGroupId, AllocationRegistry, AllocationTracker, Allocator};

#[global_allocator]
static ALLOCATOR: Allocator<System> = Allocator::system();

static OURS: AtomicUsize = AtomicUsize::new(0);
static OTHERS: AtomicUsize = AtomicUsize::new(0);

const TESTS: &[Test] = tests![a_keeper_never_allocates];

fn main() -> ExitCode {
    jobcell_tests::main(&[TESTS])
}

struct ByProcess(u32);

impl ByProcess {
    fn count(&self) {
        if process::id() == self.0 { &OURS } else { &OTHERS }.fetch_add(1, Ordering::Relaxed);
    }
}

impl AllocationTracker for ByProcess {
    fn allocated(&self, _: usize, _: usize, _: usize, _: AllocationGroupId) {
        self.count();
    }

    fn deallocated(&self, _: usize, _: usize, _: usize, _: AllocationGroupId, _: AllocationGroupId) {
        self.count();
    }
}

fn a_keeper_never_allocates() {
    AllocationRegistry::set_global_tracker(ByProcess(process::id())).unwrap();
    AllocationRegistry::enable_tracking();
    for no_namespaces in [false, true] {
        every_ending(no_namespaces);
    }
    confined();
    rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(jobcell_tests::USER)).unwrap();
    let mut without_cgroups = Command::new("sh");
    without_cgroups.args(["-c", "(setsid sleep 600 &); sleep 600"]).timeout(Duration::from_millis(500));
    assert_eq!(without_cgroups.run().unwrap().outcome, Outcome::TimedOut);

    assert!(OURS.load(Ordering::Relaxed) > 0, "nothing is counted");
    assert_eq!(OTHERS.load(Ordering::Relaxed), 0);
}

fn confined() {
    std::fs::create_dir_all("root/bin").and_then(|()| std::fs::copy("/bin/busybox", "root/bin/true")).unwrap();
    for (root, volume, outcome) in [
        (None, "./root:/new/place", Outcome::Exited),
        (Some("root"), "tmpfs:/new/place:ro", Outcome::Exited),
        (Some("absent"), "tmpfs:/new", Outcome::FailedToStart),
        (None, "./absent:/new", Outcome::FailedToStart),
    ] {
        let mut command = Command::new("/bin/true");
        command.sandbox().volume(volume.parse().unwrap()).device("/dev/null".parse().unwrap()).gpus(0);
        root.into_iter().for_each(|root: &str| _ = command.rootfs(root.parse().unwrap()));
        assert_eq!(command.run().unwrap().outcome, outcome);
    }
}

fn every_ending(no_namespaces: bool) {
    let command = |words: &[&str]| {
        let mut spec = jobcell::JobSpec::new(words);
        (spec.no_namespaces, spec.memory) = (no_namespaces, Some(Size::mib(16)));
        Command::from(spec)
    };
    let shell = |script| command(&["sh", "-c", script]);
    let outcome = |command: &mut Command| command.run().unwrap().outcome;
    write("plain", "");

    assert_eq!(outcome(shell("misbehave daemon").user("nobody")), Outcome::Exited);
    assert_eq!(outcome(&mut shell("misbehave alloc 64")), Outcome::OutOfMemory);
    assert_eq!(outcome(shell("sleep 600").timeout(Duration::from_millis(100))), Outcome::TimedOut);
    assert_eq!(outcome(shell("misbehave spin").cpu_time(Duration::from_millis(100))), Outcome::CpuTimeExceeded);
    assert_eq!(outcome(&mut command(&["no-such-program"])), Outcome::FailedToStart);
    assert_eq!(outcome(&mut command(&["./plain"])), Outcome::FailedToStart);

    let mut job = command(&["misbehave", "hold", "8", "600000"]).stdout(Stdio::piped()).spawn().unwrap();
    job.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let memory = |mib| Resize { memory: Some(Size::mib(mib)), ..Resize::default() };
    job.resize(memory(32)).unwrap();
    job.resize(memory(2)).unwrap_err();
    job.stats().unwrap();
    // Each question adds a sample, until the recording has to drop one for it.
    let lengths = (0..80).map(|_| job.recording().unwrap().unwrap().samples.len());
    assert_eq!(lengths.max(), Some(jobcell::recording::tape::LENGTH));
    job.signal(Signal::WINCH).unwrap();
    job.suspend().unwrap();
    job.resume().unwrap();
    job.cancel(Signal::TERM).unwrap();
    assert_eq!(job.wait().outcome, Outcome::Canceled);
}
