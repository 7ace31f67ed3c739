//! Hosts, callers and logs far larger than usual.

use std::{
    fs,
    hint::black_box,
    process::{Command, Stdio},
};

use jobcell_tests::write;
use rustix::mount::{UnmountFlags, mount, mount_bind, unmount};

use crate::{
    contenders::{Bundle, TRUE, floor, jobcell, launch, library_job},
    measure::{Target, judge, medians, show, time},
    queue::{Agent, LIMITS},
};

/// Times `run` beside crun and the floor, each with these variables added.
fn race(variables: &[(String, String)]) {
    let listed: Vec<_> = variables.iter().map(|(name, value)| format!("{name}={value}")).collect();
    let bundle = Bundle::with(|config| config["process"]["env"] = [&["HOME=/".into()], &listed[..]].concat().into());
    let with_variables = |mut command: Command| {
        command.envs(variables.iter().cloned());
        command
    };
    let [mut jobcell, mut crun, mut floor] = [with_variables(jobcell()), bundle.crun(), with_variables(floor())]
        .map(|mut command| move || launch(&mut command));
    let [jobcell, crun, floor] =
        medians(6, 20, [("jobcell run", &mut jobcell), ("crun run", &mut crun), ("floor", &mut floor)]);
    judge("times as fast as crun", crun / jobcell, Target::AtLeast(2.0));
    show("times the floor's time", jobcell / floor);
}

pub fn many_mounts() {
    const MOUNTS: usize = 2000;
    println!("one job after another, on a host with {MOUNTS} more mounts");
    let dir = tempfile::tempdir_in("/run").expect("a directory");
    mount("tmpfs", dir.path(), "tmpfs", rustix::mount::MountFlags::empty(), None).expect("a tmpfs");
    for point in (0..MOUNTS).map(|number| dir.path().join(number.to_string())) {
        fs::create_dir(&point).expect("a mount point");
        mount_bind(&point, &point).expect("a mount");
    }
    race(&[]);
    unmount(dir.path(), UnmountFlags::DETACH).expect("our tmpfs");
}

pub fn a_large_environment() {
    const JOBS: usize = 1000;
    println!("1,000 more variables of 100 bytes");
    let variables: Vec<_> = (0..1000).map(|number| (format!("V{number}"), format!("{number:0100}"))).collect();
    race(&variables);

    let agent = Agent::new("--cpus 2");
    write(agent.path("list"), "x\n".repeat(JOBS));
    let (mut xargs, floor) = (Command::new("xargs"), floor());
    xargs.args(["-P2", "-n1", "-a"]).arg(agent.path("list")).arg(floor.get_program()).args(floor.get_args());
    let submit = agent.command(&format!("submit --wait --array 1-{JOBS} {LIMITS} {TRUE}"));
    let [mut submit, mut xargs] = [submit, xargs].map(|mut command| {
        command.envs(variables.iter().cloned());
        move || launch(&mut command)
    });
    let [queue, floor] = medians(3, 1, [("an array of 1,000", &mut submit), ("floor under xargs", &mut xargs)]);
    judge("of the floor's rate", floor / queue, Target::AtLeast(0.6));
}

pub fn a_large_caller() {
    println!("the library, in a program that has written to 4 GiB");
    let (mut job, mut floor) = (library_job(), floor());
    let memory = black_box(vec![1u8; 4 << 30]);
    let mut library = || time(|| assert!(job.run().expect("cannot run the job").success()));
    let [library, floor] = medians(6, 50, [("Command::run", &mut library), ("floor", &mut || launch(&mut floor))]);
    drop(memory);
    judge("of the floor's rate", floor / library, Target::AtLeast(0.9));
}

pub fn a_crowd() {
    const SIZES: [usize; 2] = [10, 10_000];
    println!("with 10,000 running jobs, and with 10");
    let [few, many] = SIZES.map(|size| {
        let agent = Agent::new("--cpus 2000");
        let starting = agent.fill(size).as_secs_f64();
        let asked =
            [format!("submit --wait {LIMITS} {TRUE}"), "show sleepers:1".into(), format!("run {LIMITS} {TRUE}")];
        let [mut submit, mut one, mut run] =
            asked.map(|words| agent.command(&words)).map(|mut command| move || launch(&mut command));
        let [submit, one, run] = medians(
            5,
            10,
            [
                (&format!("submit --wait, {size}"), &mut submit),
                (&format!("show, {size}"), &mut one),
                (&format!("run, {size}"), &mut run),
            ],
        );
        let listing = agent.run("ps --json").as_secs_f64();
        let ending = time(|| agent.kill_all()).as_secs_f64();
        [submit, one, run, starting / size as f64, listing / size as f64, ending / size as f64]
    });
    for (at, what) in ["submit --wait", "show", "run"].into_iter().enumerate() {
        judge(&format!("times as long: {what}"), many[at] / few[at], Target::AtMost(2.0));
    }
    for (seconds, what) in many[3..].iter().zip(["start", "list", "kill"]) {
        show(&format!("ms for each of 10,000 to {what}"), seconds * 1e3);
    }
}

pub fn a_large_log() {
    println!("reading a log of 2 GiB into a pipe");
    let agent = Agent::new("");
    agent.run("submit --wait dd if=/dev/zero bs=1M count=2048 status=none");
    let (mut cat, mut curl) = (Command::new("cat"), agent.curl());
    cat.arg(agent.path("state/jobs/1/0.1.stdout"));
    curl.arg("http://localhost/v1/jobs/1/logs");
    let [mut logs, mut curl, mut cat] = [agent.command("logs 1"), curl, cat].map(|mut command| {
        move || {
            time(|| {
                let mut reader = command.stdout(Stdio::piped()).spawn().expect("the reader");
                let counted = Command::new("wc").arg("-c").stdin(reader.stdout.take().expect("a pipe")).output();
                assert!(reader.wait().is_ok_and(|status| status.success()));
                assert_eq!(counted.expect("wc").stdout, b"2147483648\n");
            })
        }
    });
    let [logs, curl, cat] = medians(3, 1, [("jobcell logs", &mut logs), ("curl", &mut curl), ("cat", &mut cat)]);
    show("of cat's speed: the command", cat / logs);
    show("of cat's speed: HTTP", cat / curl);
}
