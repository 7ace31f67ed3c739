//! What a task becomes.

use jobcell_core::JobSpec;
use jobcell_mesos::Tasks;
use jobcell_tests::{mutated, seeded};
use proptest::prelude::*;
use serde_json::{Value, json};

fn task(id: &str, more: Value) -> Value {
    let mut task = json!({"name": "n", "task_id": {"value": id}, "agent_id": {"value": ""}, "command": {"value": "w"}});
    task.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    task
}

fn spec(task: Value) -> JobSpec {
    Tasks::translate(&task.to_string(), None).unwrap().spec
}

fn fields(more: Value) -> Value {
    serde_json::to_value(spec(task("t", more))).unwrap()
}

#[test]
fn every_form_of_resources_gives_the_same() {
    let scalar = |name, value| json!({"name": name, "type": "SCALAR", "scalar": {"value": value}, "role": "*"});
    let ports = json!({"name": "ports", "type": "RANGES", "ranges": {"range": [{"begin": 31000, "end": "32000"}]}});
    let listed =
        fields(json!({"resources": [scalar("cpus", 9.0), scalar("cpus", 0.25), scalar("mem", 21200.0), ports]}));
    assert_eq!((&listed["cpus"], &listed["cpu_weight"]), (&json!(9.25), &json!(925)));
    assert_eq!(spec(task("t", json!({"resources": "mem:21200"}))).memory.unwrap().bytes(), 21200 << 20);
    for text in ["cpus=9.25; mem=21200; ports=[31000-32000]", "cpus(*):9;mem:21200;ports:[31000-32000];CPUS(a):.25;"] {
        assert_eq!(fields(json!({"resources": text})), listed);
    }
}

#[test]
fn a_resource_string_may_be_json() {
    let list = json!([{"name": "cpus", "type": "SCALAR", "scalar": {"value": 2}}]).to_string();
    assert_eq!(Tasks::translate(&task("t", json!({})).to_string(), Some(&list)).unwrap().spec.cpu_weight, Some(200));
}

#[test]
fn under_dockers_containerizer_all_of_a_command_follows_the_entrypoint() {
    let container = json!({"type": "DOCKER", "docker": {"image": "a"}});
    let job = fields(json!({"container": container, "command": {"shell": false, "value": "ls", "arguments": ["-l"]}}));
    assert_eq!((&job["entrypoint"], &job["command"]), (&Value::Null, &json!(["ls", "-l"])));
    assert_eq!(fields(json!({"container": container}))["entrypoint"], "/bin/sh");
}

#[test]
fn weights_and_floors_are_those_of_mesos() {
    for (cpus, weight) in [("0.19", 19), ("0.29", 29), ("0.001", 1), ("500", 10_000)] {
        assert_eq!(fields(json!({"resources": format!("cpus:{cpus}")}))["cpu_weight"], weight);
    }
    assert_eq!(spec(task("t", json!({"resources": "mem:1"}))).memory.unwrap().bytes(), 32 << 20);
    let limits = json!({"cpus": {"value": "Infinity"}, "mem": {"value": 128}});
    let bursting = spec(task("t", json!({"resources": "cpus:1;mem:64", "limits": limits})));
    assert_eq!((bursting.cpus, bursting.cpu_weight, bursting.memory.unwrap().bytes()), (None, Some(100), 128 << 20));
}

#[test]
fn a_container_becomes_an_image_with_its_network_and_volumes() {
    let job = fields(json!({
        "command": {"shell": false, "value": "/bin/web", "arguments": ["web", "-p"], "uris": [
            {"value": "http://h/a.tgz?x"}, {"value": "file:///b.zip", "extract": false, "cache": true}]},
        "container": {
            "type": "MESOS",
            "mesos": {"image": {"type": "DOCKER", "docker": {"name": "debian"}, "cached": false}},
            "networkInfos": [{"name": "net", "portMappings": [{"hostPort": 8080, "containerPort": 80}]}],
            "volumes": [{"mode": "RO", "host_path": "/a", "container_path": "/b"}],
            "rlimit_info": {"rlimits": [{"type": "RLMT_NOFILE", "soft": 5, "hard": 6}]}},
        "health_check": {"type": "HTTP", "http": {"port": 80, "path": "/ok"}, "consecutive_failures": 2},
        "kill_policy": {"grace_period": {"nanoseconds": 1_500_000_000}},
    }));
    let expected = json!({
        "entrypoint": "/bin/web", "command": ["-p"], "image": "docker://docker.io/library/debian:latest", "pull": "always",
        "fetch": ["http://h/a.tgz?x#unpack,cache=no", "/b.zip#to=b.zip,unpack=no"],
        "network": "net", "port": ["8080:80"], "volume": ["/a:/b:ro"], "rlimit": ["nofile=5:6"], "grace": "1.5s",
        "health": {"http": "80/ok", "delay": "15s", "interval": "10s", "timeout": "20s", "start_period": "10s", "retries": 2},
        "scratch": true, "env": {"MESOS_SANDBOX": "/scratch"},
    });
    assert_eq!(job, expected);
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    let secret = json!({"value": "w", "environment": {"variables": [{"name": "A", "type": "SECRET"}]}});
    let https = json!({"type": "HTTP", "http": {"port": 1, "scheme": "https"}});
    for (more, name) in [
        (json!({"executor": {}}), "tasks[1].executor"),
        (json!({"check": {}}), "tasks[1].check"),
        (json!({"comand": {}}), "tasks[1].comand"),
        (json!({"command": secret}), "tasks[1].command.environment.variables[0].type"),
        (json!({"command": {"value": "w", "user": "ann"}}), "tasks[1].command.user"),
        (json!({"command": {"value": "w", "uris": [{"value": "/a", "output_file": "../a"}]}}), "uris[0].output_file"),
        (json!({"container": {"hostname": "h"}}), "tasks[1].container.hostname"),
        (json!({"container": {"docker": {"image": "a", "privileged": true}}}), "container.docker.privileged"),
        (json!({"health_check": https}), "health_check.http.scheme"),
        (json!({"resources": [{"name": "disk", "scalar": {"value": 1}, "disk": {}}]}), "resources[0].disk"),
        (json!({"resources": "cpus:1;bananas:2"}), "'bananas:2'"),
        (json!({"resources": "cpus:-1"}), "'cpus:-1'"),
        (json!({"resources": "ports:[9-1]"}), "'ports:[9-1]'"),
        (json!({"task_id": {"value": "a"}}), "tasks[1].task_id"),
    ] {
        let group = json!({"tasks": [task("a", json!({})), task("b", more)]});
        let refusal = Tasks::translate(&group.to_string(), None).unwrap_err().to_string();
        assert!(refusal.contains(&format!("{name} ")), "{refusal}");
    }
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn a_damaged_file_is_a_job_that_can_be_stored_or_one_line(edits in prop::collection::vec(any::<(usize, u8, u8)>(), 0..3)) {
        let more = json!({
            "resources": "cpus(*):1.5;mem:64;disk:9;gpus:1;ports:[1-2,5]",
            "limits": {"mem": {"value": 128}},
            "command": {"value": "w", "uris": [{"value": "http://h/a.tgz", "output_file": "b/c.tgz"}]},
            "kill_policy": {"grace_period": {"nanoseconds": 5}},
            "health_check": {"type": "HTTP", "http": {"port": 80, "path": "/a"}, "interval_seconds": 1.5},
        });
        for sample in [task("t", more.clone()), json!({"tasks": [task("a", more), task("b", json!({"resources": "disk:1"}))]})] {
            match Tasks::translate(&String::from_utf8_lossy(&mutated(sample.to_string().as_bytes(), &edits)), None) {
                Ok(tasks) => prop_assert_eq!(serde_json::from_value::<JobSpec>(json!(tasks.spec))?, tasks.spec),
                Err(why) => prop_assert!(!edits.is_empty() && !why.to_string().contains('\n'), "{why}"),
            }
        }
    }
}
