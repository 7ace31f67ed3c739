//! The driver beside Nomad's `exec` driver, on one cluster of a server and a client.

use std::{thread, time::Duration};

use jobcell_tests::{Process, nomad::Cluster};
use serde_json::json;

use crate::{
    contenders::product,
    measure::{Target, judge, time},
    queue::pss,
};

const SUBMIT: &str = "submit --memory 32M --wait";

fn on_a_cluster(work: fn(&Cluster)) {
    let cluster = Cluster::start(format_args!("--driver {}", product("nomad-driver-jobcell").display()));
    work(&cluster);
    cluster.stop();
}

/// Registers so many tasks, and waits until all have this status. The chroot of `exec` holds nothing but BusyBox.
fn tasks(cluster: &Cluster, driver: &str, count: usize, arguments: &[&str], status: &str) {
    let task = json!({"Driver": driver, "Config": {"command": "/bin/busybox", "args": arguments}});
    cluster.register(driver, json!({"Count": count}), task);
    loop {
        let summary = &cluster.get(format_args!("job/{driver}/summary"))["Summary"]["g"];
        assert_eq!(summary["Failed"], 0, "a task of {driver} has failed");
        if summary[status] == count {
            return;
        }
        thread::sleep(Duration::from_millis(200));
    }
}

/// In seconds.
fn cpu_time(process: Process) -> f64 {
    let stat = process.file("stat");
    let ticks = stat.rsplit_once(") ").expect("a name").1.split(' ').skip(11).take(2).flat_map(str::parse::<f64>);
    ticks.sum::<f64>() / rustix::param::clock_ticks_per_second() as f64
}

pub fn memory() {
    const TASKS: usize = 30;
    println!("PSS of all processes below Nomad's client but the tasks' own, with {TASKS} running tasks");
    on_a_cluster(|cluster| {
        let each = |driver: &str| {
            tasks(cluster, driver, TASKS, &["sleep", "600"], "Running");
            thread::sleep(Duration::from_secs(3));
            let mut all = cluster.agent("client1").family();
            let is_ours =
                |process: &Process| process.name().starts_with("jobcell") || process.name() == "nomad-driver-jo";
            all.retain(|it| {
                *it != cluster.agent("client1") && it.name() != "busybox" && is_ours(it) == (driver == "jobcell")
            });
            let kib = all.iter().map(pss).sum::<f64>() / TASKS as f64;
            println!("  {driver:<44}{kib:>9.0} KiB  for each task, in {} processes", all.len());
            cluster.ok(format_args!("nomad job stop -detach {driver}"));
            kib
        };
        judge("of the memory of exec", each("jobcell") / each("exec"), Target::AtMost(0.1));
    });
}

pub fn rate() {
    const TASKS: usize = 40;
    const JOBS: usize = 2000;
    const LISTS: usize = 500;
    println!("`true` from submit to the last result: {TASKS} tasks, and an array of {JOBS}");
    on_a_cluster(|cluster| {
        let rate = |name: &str, count: usize, work: &dyn Fn()| {
            let before = cpu_time(cluster.agent("server"));
            let rate = count as f64 / time(work).as_secs_f64();
            let server = (cpu_time(cluster.agent("server")) - before) / count as f64 * 1e3;
            println!("  {name:<44}{rate:>9.1} /s   and {server:.2} ms of the server's CPU for each");
            rate
        };
        let [theirs, ours] = ["exec", "jobcell"].map(|driver| {
            rate(&format!("tasks of {driver}"), TASKS, &|| tasks(cluster, driver, TASKS, &["true"], "Complete"))
        });
        let before = cpu_time(cluster.agent("server"));
        cluster.ok(format_args!("curl -fsS -o /dev/null \"$NOMAD_ADDR/v1/job/jobcell/allocations?n=[1-{LISTS}]\""));
        let listing = (cpu_time(cluster.agent("server")) - before) / (LISTS * TASKS) as f64 * 1e3;
        println!("  {:<44}{listing:>9.3} ms   of the server's CPU", "listing one allocation");
        let jobcell = product("jobcell");
        let submit =
            |options| drop(cluster.ok(format_args!("{} {SUBMIT} {options} /bin/busybox true", jobcell.display())));
        let array = rate("jobs of an array", JOBS, &|| submit(format!("--id array --array 1-{JOBS}")));
        let stored = cluster.get("job/jobcell-array/allocations").to_string().len() / JOBS;
        println!("  {:<44}{stored:>9} B    for each job of the array", "allocations on the server");
        println!("  {:<44}{:>9.2} s", "one job, from submit to result", time(|| submit(String::new())).as_secs_f64());
        judge("times the rate of exec, a task for each", ours / theirs, Target::AtLeast(2.0));
        judge("times the rate of exec, as an array", array / theirs, Target::AtLeast(2.0));
    });
}
