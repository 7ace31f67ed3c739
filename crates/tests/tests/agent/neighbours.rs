//! One member of a shared agent against another. The routes, commands and options come from what the product publishes,
//! so a new one fails these tests until it is tried here.

use std::{io::Write, os::unix::net::UnixStream, thread};

use jobcell_tests::{Test, read, sh, tests, wait_until, write};
use rustix::{
    process::{Gid, Uid},
    thread::{set_thread_res_gid, set_thread_res_uid},
};
use serde_json::{Value, json};

use crate::{
    common::*,
    disk::on_small_disk,
    users::{ANN, BOB, SHARED, as_member, member},
};

pub const TESTS: &[Test] = tests![
    no_route_or_command_reaches_anothers_job: Native,
    no_option_reaches_roots_files: Native,
    a_flood_of_requests_starves_nobody: Native,
    a_flood_of_output_starves_nobody: Native,
];

/// In all that is Ann's or root's alone.
const SECRET: &str = "s3cret";

fn schema(name: &str) -> Value {
    serde_json::from_str(&read(format!("{}/../../docs/schemas/{name}.json", env!("CARGO_MANIFEST_DIR")))).unwrap()
}

fn no_route_or_command_reaches_anothers_job() {
    let _agent = Agent::start(SHARED);
    member(ANN, format_args!("submit --id {SECRET} sh -c 'echo {SECRET}; exec sleep 600'")).status(0);
    member(ANN, format_args!("submit --wait sh -c 'echo {SECRET}; exit 3'")).status(3);
    write("ann.sub", format!("executable = /bin/echo\narguments = {SECRET}\nhold = true\nqueue\n"));
    member(ANN, "condor submit ann.sub").status(0);
    member(ANN, format_args!("events --consumer {SECRET}")).status(0);
    sh(format!("mkdir -p home/volumes/@{ANN}/{SECRET}")).run().status(0);
    let anns = |command: &str| member(ANN, command).output();
    let state = || [ok("events --json"), ps("--all", "state"), anns("events --consumer s3cret"), anns("volume ls")];
    let before = state();

    let curl = |method: &str, path: &str, body: Value| {
        let body = if matches!(method, "GET" | "DELETE") { String::new() } else { format!("-d '{body}'") };
        let curl = format!("curl -sS -w %{{http_code}} --unix-socket home/agent.sock -X {method} {body}");
        let mut answer = as_member(BOB, format_args!("{curl} 'http://localhost{path}'")).output();
        let status: u16 = answer.split_off(answer.len() - 3).parse().unwrap();
        assert!(path.contains(SECRET) || !answer.contains(SECRET), "{method} {path}: {answer}");
        assert!(!answer.contains(&format!("\"uid\":{ANN}")), "{method} {path}: {answer}");
        status
    };
    for (path, methods) in schema("openapi")["paths"].as_object().unwrap() {
        for method in methods.as_object().unwrap().keys().map(|method| method.to_uppercase()) {
            let tries = |path: &str, body: Value, statuses: &[u16]| {
                let status = curl(&method, path, body);
                assert!(statuses.contains(&status), "{method} {path}: {status}");
            };
            match (&*method, &**path) {
                (_, path) if path.contains("/jobs/{id}") => {
                    let body = match path.rsplit('/').next().unwrap() {
                        "exec" => json!({"command": ["true"]}),
                        "resize" => json!({"pids": 1}),
                        "command" => json!({"verb": "remove"}),
                        _ => json!({}),
                    };
                    for id in ["1", "2", "3", "3:0", SECRET] {
                        tries(&path.replace("{id}", id), body.clone(), &[404]);
                    }
                    tries(&path.replace("{id}", "all"), body, &[200, 400]);
                }
                ("GET", "/v1/jobs" | "/v1/events" | "/v1/search" | "/v1/condor/jobs") => {
                    tries(path, json!({}), &[200]);
                    tries(&format!("{path}?id=3"), json!({}), &[404]);
                    if path != "/v1/events" {
                        tries(&format!("{path}?page=2:0"), json!({}), &[200]);
                    }
                }
                ("GET", "/v1/agent" | "/v1/condor/machine" | "/v1/consumers" | "/v1/overview" | "/v1/running")
                | ("GET", "/v1/volumes")
                | ("POST", "/v1/condor/clusters") => tries(path, json!({}), &[200]),
                ("POST", "/v1/agent/drain") => tries(path, json!({}), &[403]),
                ("POST", "/v1/agent/gc") => {
                    tries(path, json!({"older_than": 0}), &[200]);
                    tries(path, json!({"cache": true}), &[403]);
                }
                ("POST", "/v1/jobs") => {
                    tries(path, json!({"command": ["true"], "after": ["1"]}), &[404]);
                    tries(path, json!({"command": ["true"], "user": ANN.to_string()}), &[403]);
                    tries(path, json!({"member": [{"name": "a", "command": ["true"], "user": "0"}]}), &[403]);
                }
                ("POST", "/v1/condor/jobs") => {
                    let base = json!({"Cmd": "\"/bin/true\"", "Iwd": "\"/\"", "JobUniverse": "5"});
                    tries(path, json!({"cluster": 3, "base": base, "jobs": [{}]}), &[403, 404, 409]);
                }
                // Names are each user's own, so these make and remove a consumer of Bob's.
                (_, "/v1/consumers/{id}") => tries(&path.replace("{id}", SECRET), json!({}), &[200, 404]),
                ("DELETE", "/v1/volumes/{id}") => {
                    tries(&path.replace("{id}", SECRET), json!({}), &[404]);
                    tries(&path.replace("{id}", &format!("..%2F@{ANN}%2F{SECRET}")), json!({}), &[400]);
                }
                _ => panic!("{method} {path} is not tried on another user's job: add it here"),
            }
        }
    }

    let help = ok("help");
    let commands = help.split("Commands:\n").nth(1).unwrap().lines().take_while(|line| !line.is_empty());
    for command in commands.filter_map(|line| line.split_whitespace().next()) {
        let refused = |rest: &str| member(BOB, format_args!("{command} {rest}")).refused("there is no job 1");
        match command {
            "ps" | "show" | "explain" | "logs" | "wait" | "events" | "kill" | "hold" | "release" | "suspend"
            | "resume" | "retry" | "rm" | "rightsize" | "export" => refused("1"),
            "signal" => refused("KILL 1"),
            "resize" => refused("1 --pids 1"),
            "exec" => refused("1 true"),
            "submit" => refused("--after 1 true"),
            "drain" => member(BOB, "drain").refused("only the agent's own user"),
            "gc" => member(BOB, "gc --cache").refused("only the agent's own user"),
            "volume" => member(BOB, format_args!("volume rm {SECRET}")).refused("there is no volume"),
            "agent" => member(BOB, "agent").refused("only they can start"),
            "status" | "metrics" => assert!(!member(BOB, command).output().contains(SECRET)),
            "condor" => {
                for verb in ["q -l", "history -l", "rm", "release"] {
                    assert!(!member(BOB, format_args!("condor {verb} 3")).stdout.contains(SECRET));
                }
            }
            // These have only the routes above, with the caller's rights.
            "top" | "web" => {}
            // These do not speak to the agent.
            "run" | "doctor" | "mesos" | "schema" | "completions" | "man" | "help" => {}
            _ => panic!("jobcell {command} is not tried on another user's job: add it here"),
        }
    }
    assert_eq!(state(), before);
    kill_all();
}

fn no_option_reaches_roots_files() {
    let _agent = Agent::start(SHARED);
    let make = "mkdir -m 700 closed; mkdir closed/open; cp /bin/true closed; tar -cf closed/image.tar closed/open";
    sh(format!("{make}; echo {SECRET} >closed/file; ln -s $PWD/closed/file link")).run().status(0);
    let listing = || sh("find closed -printf '%p %s %T@ %U %m\\n' | sort").run().output();
    let before = listing();
    let shut = |name: &str| format!("{}/closed/{name}", std::env::current_dir().unwrap().display());
    let (file, open) = (shut("file"), shut("open"));
    let job = schema("job");
    for field in job["properties"].as_object().unwrap().keys() {
        let jobs = match &**field {
            "command" => vec![json!({"command": [shut("true")]}), json!({"command": ["cat", file]})],
            "workdir" | "directory" | "rootfs" => vec![json!({field: open})],
            "volume" => vec![json!({field: [format!("{file}:/mnt")]}), json!({field: [format!("{open}:/mnt")]})],
            "device" => vec![json!({field: [file]})],
            "read_bps" | "write_bps" => vec![json!({field: [format!("{file}:1M")]})],
            "user" => vec![json!({field: "0"}), json!({field: format!("{BOB}:0")})],
            "fetch" => [&file, "link", &open, &format!("file://{file}")].map(|it| json!({field: [it]})).into(),
            "output" => vec![
                json!({"command": ["touch", "a"], field: [format!("a:{file}")]}),
                json!({"command": ["touch", "a"], field: [format!("a:{open}/")]}),
                json!({"command": ["ln", "-s", file, "a"], field: ["a:stolen"]}),
            ],
            "delivery" => vec![json!({"command": ["touch", "a"], field: {"new_files": [format!(".:{open}/")]}})],
            "image" => vec![json!({field: shut("image.tar")}), json!({field: open})],
            "each" => vec![json!({field: [file], "fetch": ["{}"]})],
            "health" => vec![json!({
                "command": ["sleep", "600"],
                field: {"cmd": format!("cat {file}"), "interval": "10ms", "retries": 1, "start_period": 0},
            })],
            "member" => [json!({"workdir": open}), json!({"volume": [format!("{open}:/mnt")]}), json!({"user": "0"})]
                .map(|mut member| {
                    (member["name"], member["command"]) = (json!("a"), json!(["true"]));
                    json!({"command": [], field: [member]})
                })
                .into(),
            // The sandbox starts elsewhere.
            "called_from" => vec![json!({"command": ["test", "-e", "../file"], "sandbox": true, field: open})],
            // These name no path of the host and no user.
            "after" | "array" | "clear_env" | "cpu_time" | "cpu_weight" | "cpus" | "cpuset" | "disk" | "entrypoint"
            | "env" | "gpus" | "grace" | "grow_memory" | "hold" | "id" | "inherit" | "log_cap" | "memory"
            | "network" | "no_namespaces" | "on_oom" | "pids" | "port" | "priority" | "pull" | "request_cpus"
            | "request_memory" | "restart" | "restart_delay" | "rlimit" | "sandbox" | "scratch" | "swap"
            | "timeout" | "token" | "umask" | "unix_sockets" | "unset_env" => vec![],
            _ => panic!("{field} is not tried on root's files: add it here"),
        };
        for mut job in jobs {
            job.as_object_mut().unwrap().entry("command").or_insert(json!(["true"]));
            write("job.json", job.to_string());
            let ended = member(BOB, "submit --wait --file job.json");
            let log = ended.stdout.lines().map(|id| jobcell(format_args!("logs {id}")).stdout).collect::<String>();
            // A job that the file's reader refuses would prove nothing.
            assert!(ended.code() != 0 && !ended.stderr.contains("job.json"), "{job}: {ended}");
            assert!(!(log + &ended.stderr).contains(SECRET), "{job}: {ended}");
        }
    }
    member(BOB, "submit --file closed/file").refused("Permission denied");
    member(BOB, "submit --each closed/file echo").refused("Permission denied");
    assert_eq!(listing(), before);
    sh("test ! -e stolen").run().status(0);
}

fn a_flood_of_requests_starves_nobody() {
    let _agent = Agent::start_with(SHARED, |script| script.after("ulimit -n 400"));
    member(ANN, "submit --hold true").status(0);
    let flood = thread::spawn(|| {
        let (uid, gid) = (Uid::from_raw(ANN), Gid::from_raw(4000));
        set_thread_res_gid(gid, gid, gid).and_then(|()| set_thread_res_uid(uid, uid, uid)).unwrap();
        let requests = "GET /v1/jobs HTTP/1.1\r\n\r\n".repeat(50) + "GET /v1/jobs/1/wait HTTP/1.1\r\n\r\n";
        let connect = |_| {
            let mut stream = UnixStream::connect("home/agent.sock").unwrap();
            let _is_turned_away = stream.write_all(requests.as_bytes());
            stream
        };
        (0..600).map(connect).collect::<Vec<_>>()
    });
    let flood = flood.join().unwrap();
    member(BOB, "submit --wait echo served").status(0);
    assert_eq!(member(BOB, "logs 2").output(), "served");
    drop(flood);
    wait_until("Ann to be served again", || member(ANN, "kill 1").code() == 0);
}

fn a_flood_of_output_starves_nobody() {
    on_small_disk("128M", || {
        let _agent = Agent::start(SHARED);
        for options in ["", "--scratch", "--restart on-failure:1", "--array 1-4"] {
            member(ANN, format_args!("submit --wait {options} head -c 150M /dev/zero")).status(0);
        }
        assert!(show(1)["report"]["usage"]["output_lost_bytes"].as_u64() > Some(75 << 20));
        member(BOB, "submit --wait head -c 1000000 /dev/zero").status(0);
        assert_eq!(member(BOB, "logs 5 | wc -c").output(), "1000000");
    });
}
