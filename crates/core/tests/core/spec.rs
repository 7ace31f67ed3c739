use jobcell_core::JobSpec;
use serde_json::{Value, from_value, json, to_value};

fn with(fields: Value) -> Result<JobSpec, serde_json::Error> {
    let mut spec = json!({"command": ["true"]});
    spec.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    from_value(spec)
}

#[test]
fn what_is_left_out_is_not_stored() {
    assert_eq!(to_value(JobSpec::new(["true"])).unwrap(), json!({"command": ["true"]}));
}

#[test]
fn every_field_survives_storage() {
    let stored = json!({
        "command": ["sh", "\u{0}ff"], "memory": "1536MiB", "swap": "0B", "cpus": 0.5, "cpu_weight": 50, "cpuset": "0-3,8",
        "pids": 9, "read_bps": ["1MiB"], "write_bps": ["/data:2MiB"], "rlimit": ["nofile=8:9"], "timeout": "1h30m",
        "cpu_time": "0.25s", "grace": "0s", "on_oom": "continue", "user": "nobody:daemon", "env": {"A": "b=c"},
        "unset_env": ["B"], "clear_env": true, "workdir": "/data", "no_namespaces": true,
    });
    let spec: JobSpec = from_value(stored.clone()).unwrap();
    assert_eq!((spec.validate(), to_value(&spec).unwrap()), (Ok(()), stored));
}

#[test]
fn confinement_survives_storage_and_what_is_prepared_cannot_be_forged() {
    let stored = json!({
        "command": ["true"], "sandbox": true, "unix_sockets": true, "rootfs": "a\\:b:rw", "network": "lan", "gpus": 0,
        "volume": ["./a", "cache:/c:ro", "tmpfs:/t:1MiB"], "device": ["/dev/a:/dev/b:r"],
        "port": ["http", "80", "db=[::1]:8080:80/udp"],
    });
    let spec: JobSpec = from_value(stored.clone()).unwrap();
    assert_eq!((spec.validate(), to_value(&spec).unwrap()), (Ok(()), stored));
    assert!(with(json!({"prepared": {"layers": ["/"]}})).is_err());
}

#[test]
fn a_misspelt_limit_is_not_dropped() {
    assert!(with(json!({"memroy": "1G"})).unwrap_err().to_string().contains("memroy"));
}

#[test]
fn a_spec_that_no_host_could_run_names_its_fault() {
    for (fields, fault) in [
        (json!({"command": []}), "no command"),
        (json!({"memory": "1023K"}), "--memory"),
        (json!({"swap": "1G"}), "--swap"),
        (json!({"pids": 0}), "--pids"),
        (json!({"pids": 4_194_305}), "--pids"),
        (json!({"cpu_weight": 0}), "--cpu-weight"),
        (json!({"cpu_weight": 10_001}), "--cpu-weight"),
        (json!({"write_bps": ["0"]}), "--write-bps"),
        (json!({"timeout": 0}), "--timeout"),
        (json!({"cpu_time": 0}), "--cpu-time"),
        (json!({"env": {"A=B": ""}}), "NAME=VALUE"),
        (json!({"unset_env": [""]}), "NAME=VALUE"),
    ] {
        let message = with(fields).unwrap().validate().expect_err(fault).to_string();
        assert!(message.contains(fault), "{message}");
    }
    assert!(JobSpec::new(["a\0b"]).validate().unwrap_err().to_string().contains("NUL"));
}
