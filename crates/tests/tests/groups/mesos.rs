//! `jobcell mesos execute`.

use jobcell_tests::{Script, Signal, Test, is_v2, job_cgroups, read, sh, tests, wait_for_file, write};
use serde_json::{Value, json};

use crate::common::cli;

pub const TESTS: &[Test] =
    tests![a_task_has_its_inputs_quota_and_shares, each_ending_has_its_state_and_reason, a_failed_task_kills_its_group];

fn task(id: &str, script: &str, more: Value) -> Value {
    let mut task =
        json!({"name": id, "task_id": {"value": id}, "agent_id": {"value": ""}, "command": {"value": script}});
    task.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    task
}

fn execute(file: Value) -> Script {
    write("task.json", format!("\u{feff}{file:#}").replace('\n', "\r\n"));
    cli("jobcell mesos execute task.json").through("exec")
}

/// The ids, states and reasons after the tasks have started.
fn states(output: &str) -> String {
    let lines = output.lines().filter(|line| !line.contains("TASK_STARTING") && !line.contains("message:"));
    let words = lines.flat_map(str::split_whitespace);
    words.filter(|it| ["TASK_", "REASON_", "'"].iter().any(|start| it.starts_with(start))).collect::<Vec<_>>().join(" ")
}

fn a_task_has_its_inputs_quota_and_shares() {
    sh("echo hello >f; tar -czf in.tgz f").run().output();
    for (cpus, quota, shares, weight) in [("cpus=9.25", 925_000, 9472, 925), ("cpus:0.19", 19_000, 194, 19)] {
        let mut task = task("t", "cat $MESOS_SANDBOX/f >$HOME/$OUT; sleep 99", json!({"resources": cpus}));
        task["command"]["uris"] = json!([{"value": "in.tgz"}]);
        task["command"]["environment"] = json!({"variables": [{"name": "OUT", "value": cpus}]});
        let running = execute(task).start();
        wait_for_file(cpus);
        let value = |file| job_cgroups().iter().find_map(|dir| std::fs::read_to_string(dir.join(file)).ok()).unwrap();
        if is_v2() {
            assert_eq!(value("cpu.max") + &value("cpu.weight"), format!("{quota} 100000\n{weight}\n"));
        } else {
            assert_eq!(value("cpu.cfs_quota_us") + &value("cpu.shares"), format!("{quota}\n{shares}\n"));
        }
        jobcell_tests::wait_until("the input", || read(cpus) == "hello\n");
        assert_eq!(states(&running.end_with(Signal::TERM).status(143).stdout), "TASK_RUNNING 't' TASK_KILLED 't'");
    }
}

fn each_ending_has_its_state_and_reason() {
    let finished = execute(task("t", "true", json!({}))).run().output();
    let last = "Received status update TASK_FINISHED for task 't'\n  message: 'Command exited with status 0'\n  source: SOURCE_EXECUTOR";
    assert!(finished.starts_with("Received status update TASK_STARTING") && finished.ends_with(last), "{finished}");
    let check = json!({"command": {"value": "false"}, "delay_seconds": 0, "grace_period_seconds": 0, "consecutive_failures": 1});
    for (script, more, status, last) in [
        ("exit 3", json!({}), 3, "TASK_FAILED 't'"),
        (
            "misbehave alloc 64",
            json!({"resources": "mem:32"}),
            137,
            "TASK_FAILED 't' REASON_CONTAINER_LIMITATION_MEMORY",
        ),
        ("seq 400000 >f", json!({"resources": "disk:1"}), 124, "TASK_FAILED 't' REASON_CONTAINER_LIMITATION_DISK"),
        (
            "sleep 99",
            json!({"max_completion_time": {"nanoseconds": 9e7 as u64}}),
            124,
            "REASON_MAX_COMPLETION_TIME_REACHED",
        ),
        ("sleep 99", json!({"health_check": check}), 124, "TASK_KILLED 't'"),
    ] {
        let ended = execute(task("t", script, more)).run();
        assert!(states(&ended.status(status).stdout).ends_with(last), "{ended}");
    }
    execute(task("t", "echo ran", json!({"data": "AA=="}))).run().refused("task.json: data cannot be honoured");
}

fn a_failed_task_kills_its_group() {
    let tasks = [
        task("a", "echo >../first", json!({"resources": "cpus:0.5;mem:32"})),
        task("b", "echo >../second; sleep 99", json!({})),
        task("c", "until [ -e ../first -a -e ../second ]; do sleep 0.1; done; sleep 0.5; exit 2", json!({})),
    ];
    let ended = execute(json!({"tasks": tasks})).run();
    assert!(states(&ended.status(2).stdout).ends_with("TASK_FINISHED 'a' TASK_KILLED 'b' TASK_FAILED 'c'"), "{ended}");
}
