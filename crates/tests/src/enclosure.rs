//! The namespaces, cgroups and directory in which one test runs.
//!
//! The suite starts itself again as the init of a new PID namespace, which builds the rest and starts itself a third
//! time to run the test's body.

use std::{
    env,
    ffi::CString,
    fs::{self, File},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, ExitCode, Stdio},
    thread,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    mount::{MountFlags, MountPropagationFlags as Propagation, UnmountFlags, mount, mount_bind, mount_change, unmount},
    process::{self, Pid, PidfdFlags, Signal, WaitOptions},
    thread::UnshareFlags,
};

use crate::{
    Cgroup, Hierarchy, Process,
    needs::{EMULATED, PART, THOROUGH, is_emulated, is_thorough, under_systemd},
};

pub(crate) const INIT: &str = "--as-init";
pub(crate) const BODY: &str = "--as-body";
/// Unlike `/tmp`, this is on a disk.
pub(crate) const SCRATCH: &str = "/var/tmp";
/// The cgroup that a test starts in.
pub(crate) const CALLER: &str = "caller";

/// The build directory may be closed to an ordinary user, so the programs are shown again here.
const PRODUCT: &str = "/run/tests/product";
const HELPERS: &str = "/run/tests/helpers";
const TIME_LIMIT: Timespec = Timespec { tv_sec: 180, tv_nsec: 0 };

/// The path of one of the product's programs, such as `jobcell`.
pub fn binary(name: &str) -> PathBuf {
    Path::new(PRODUCT).join(name)
}

/// The directory that the test starts in.
pub fn scratch() -> PathBuf {
    env::var_os("HOME").expect("not in a test").into()
}

fn unshare(namespaces: UnshareFlags) {
    jobcell_sys::unshare(namespaces).expect("cannot make namespaces");
}

fn this_program(stage: &str, name: &str) -> Command {
    let mut command = Command::new(env::current_exe().expect("the suite's path"));
    command.args([stage, name]);
    command
}

/// Runs a test, removes all that it made, and gives its output if it failed.
pub(crate) fn run(name: &str) -> Result<(), String> {
    let open = fs::Permissions::from_mode(0o777);
    let dir = tempfile::Builder::new().prefix("test-").tempdir_in(SCRATCH).expect("a scratch directory");
    fs::set_permissions(&dir, open).expect("an open scratch directory");
    let log = tempfile::NamedTempFile::new().expect("a log");
    let output = || File::options().append(true).open(log.path()).expect("the log");
    let cgroup = (!under_systemd()).then(|| Cgroup::nearest_inner().make(&cgroup_name(dir.path())));

    let mut init = this_program(INIT, name);
    init.current_dir(&dir).stdin(Stdio::null()).stdout(output()).stderr(output()).env_clear();
    init.env(
        "PATH",
        format!("{PRODUCT}:{HELPERS}:/usr/bin:/bin:/usr/sbin:/sbin:{}", env::var("PATH").unwrap_or_default()),
    );
    init.env("HOME", dir.path()).env("TMPDIR", dir.path()).envs(is_emulated().then_some((EMULATED, "1")));
    if is_thorough() {
        // It may take an hour, so it speaks as it goes.
        init.env(THOROUGH, "1").envs(env::var_os(PART).map(|part| (PART, part)));
        init.stdout(Stdio::inherit()).stderr(Stdio::inherit());
    }

    // A thread's children all go to the PID namespace that it made, so each test takes a thread.
    let status = thread::scope(|scope| scope.spawn(|| supervise(init, cgroup.as_ref())).join()).expect("a result");
    cgroup.inspect(Cgroup::clear);
    let output = String::from_utf8_lossy(&fs::read(log.path()).unwrap_or_default()).into_owned();
    status.map_err(|why| output + &why)
}

fn cgroup_name(scratch: &Path) -> String {
    scratch.file_name().expect("a name").to_string_lossy().into_owned()
}

fn supervise(mut init: Command, cgroup: Option<&Cgroup>) -> Result<(), String> {
    if cgroup.is_some() {
        unshare(UnshareFlags::NEWPID);
    }
    let mut init = init.spawn().expect("cannot start the test");
    let pidfd = process::pidfd_open(Pid::from_child(&init), PidfdFlags::empty()).expect("a pidfd");
    let limit = (!is_thorough()).then_some(&TIME_LIMIT);
    let in_time = poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], limit).expect("poll") > 0;
    let hung = (!in_time).then(|| Process::new(init.id()).family());
    let hung = hung.map(|all| all.iter().map(|process| format!("\n  {process}")).collect::<String>());
    init.kill().expect("cannot end the test");
    cgroup.inspect(|cgroup| cgroup.thaw());
    let status = init.wait().expect("the test's status");
    match hung {
        Some(processes) => Err(format!("no result after {} s, with these processes:{processes}", TIME_LIMIT.tv_sec)),
        None if status.success() => Ok(()),
        None => Err(String::new()),
    }
}

/// Builds the enclosure, starts the test's body in it, and reaps orphans until the body ends.
pub(crate) fn init(name: &str) -> ExitCode {
    process::set_parent_process_death_signal(Some(Signal::KILL)).expect("a death signal");
    process::setsid().expect("a session without a terminal");
    close_fds::set_fds_cloexec(3, &[]);
    let enclosed = !under_systemd();
    if enclosed {
        enclose();
    }
    show_programs();
    // Threads use up pids, so that the body's is not also that of a job in its own namespace.
    (0..8).for_each(|_| thread::spawn(|| {}).join().expect("a thread"));
    let body = this_program(BODY, name).spawn().map(|body| Pid::from_child(&body)).expect("cannot start the body");
    let status = loop {
        match process::wait(WaitOptions::empty()).expect("wait") {
            Some((pid, status)) if pid == body => break status,
            _ => {}
        }
    };
    if let Some(signal) = status.terminating_signal() {
        eprintln!("the test was killed by signal {signal}");
    }
    if enclosed {
        Cgroup::top().thaw();
    }
    if status.exit_status() == Some(0) { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn enclose() {
    let hierarchies = Hierarchy::all();
    let top = Cgroup::nearest_inner().existing(&cgroup_name(&scratch()));
    top.enter();
    unshare(UnshareFlags::NEWCGROUP | UnshareFlags::NEWNS | UnshareFlags::NEWIPC);
    let caller = top.make(CALLER);
    caller.enter();
    top.pass_controllers_down();
    std::mem::forget(caller);

    let fresh = |kind: &str, target: &Path, options: &str| {
        let options = CString::new(options).expect("mount options");
        mount(kind, target, kind, MountFlags::empty(), options.as_c_str())
            .unwrap_or_else(|error| panic!("cannot mount {}: {error}", target.display()));
    };
    mount_change("/", Propagation::REC | Propagation::PRIVATE).expect("private mounts");
    fresh("proc", "/proc".as_ref(), "");
    fresh("tmpfs", "/run".as_ref(), "mode=755");
    fresh("tmpfs", "/dev/shm".as_ref(), "");
    for Hierarchy { names, mount, .. } in &hierarchies {
        unmount(mount, UnmountFlags::DETACH).expect("cannot unmount the outer cgroups");
        match names.as_str() {
            "" => fresh("cgroup2", mount, ""),
            named if named.starts_with("name=") => fresh("cgroup", mount, &format!("none,{named}")),
            controllers => fresh("cgroup", mount, controllers),
        }
    }
    // As systemd has it, so that a mount that a job lets propagate shows up as a leak.
    mount_change("/", Propagation::REC | Propagation::SHARED).expect("shared mounts");
}

fn show_programs() {
    let suite = env::current_exe().expect("the suite's path");
    let built = suite.ancestors().nth(2).expect("the build directory");
    assert!(built.join("jobcell").exists(), "jobcell is not built: run `cargo build -p jobcell-cli` first");
    for (from, to) in [(built, PRODUCT), (Path::new(env!("OUT_DIR")), HELPERS)] {
        if !Path::new(to).exists() {
            fs::create_dir_all(to).expect("a mount point");
            mount_bind(from, to).expect("cannot show the programs");
        }
    }
}
