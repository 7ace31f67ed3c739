//! Tasks that are written for Nomad, seen through Nomad's own commands.

use jobcell_tests::{LAYOUT, Terminal, Test, nomad::Cluster, read, tests, wait_for, wait_until, write};
use serde_json::{Value, json};

use crate::{HELPERS, PATHS, check};

pub const TESTS: &[Test] = tests![tasks_run_as_jobs: Native];

fn tasks_run_as_jobs() {
    let cluster = Cluster::start_with("JOBCELL_GPUS=/dev/full", PATHS);
    cluster.ok("cd $NOMAD_CLUSTER_DIR && install -D /dev/null etc/nomad.d/secret && chmod 755 etc
        mount -t overlay -o lowerdir=$PWD/etc:/etc overlay /etc");
    check(
        &cluster,
        &[
            a_running_task_is_measured_signaled_entered_and_stopped,
            a_task_is_nobody_and_sees_only_what_it_is_given,
            a_childs_oom_shows_with_our_message,
            what_the_operator_has_not_allowed_is_refused,
            a_link_that_is_made_later_is_not_mounted,
            an_output_follows_no_link_outside,
            an_allowed_device_may_be_a_gpu,
            a_group_shares_its_network_and_volumes,
            the_steward_is_built_in,
            a_task_runs_in_an_image,
            a_changed_template_runs_its_script,
            logs_rotate_and_outlast_a_restart,
        ],
    );
    a_task_outlives_the_plugin_and_the_client(&cluster);
    cluster.stop();
}

fn shell(script: &str, mut config: Value) -> Value {
    (config["command"], config["args"]) = (json!("sh"), json!(["-c", script]));
    json!({"Config": config})
}

/// Waits until the job's one allocation has this status, and gives its id.
#[track_caller]
fn reach(cluster: &Cluster, job: &str, status: &str) -> String {
    wait_for(&format!("{job} to be {status}"), || {
        let all = cluster.get(format_args!("job/{job}/allocations"));
        let found = all[0]["ClientStatus"].as_str()?;
        assert!(found == status || ["pending", "running"].contains(&found), "{job} is not {status}: {all:#}");
        (found == status).then(|| all[0]["ID"].as_str().expect("an id").into())
    })
}

fn logs(cluster: &Cluster, allocation: &str) -> String {
    cluster.ok(format_args!("curl -fsS \"$NOMAD_ADDR/v1/client/fs/logs/{allocation}?task=t&type=stdout&plain=true\""))
}

#[track_caller]
fn assert_status(cluster: &Cluster, allocation: &str, words: &[&str]) {
    let status = cluster.ok(format_args!("nomad alloc status {allocation}"));
    assert!(words.iter().all(|words| status.contains(words)), "no {words:?} in {status}");
}

fn a_task_is_nobody_and_sees_only_what_it_is_given(cluster: &Cluster) {
    let script = "id -u; echo $GREETING $NOMAD_TASK_DIR; cat local/note; echo; ulimit -n; ls -d /var/* /home /run/tests /etc/nomad.d/*
        touch /usr/x || echo sealed; mv /alloc/logs /alloc/x || echo fixed; touch /alloc/data/x /tmp/x; echo oops >&2";
    let mut task = shell(script, json!({"rlimit": ["nofile=77"], "cpus": 0.5, "pids": 20, "timeout": "10m"}));
    (task["Env"], task["Templates"]) =
        (json!({"GREETING": "hello"}), json!([{"DestPath": "local/note", "EmbeddedTmpl": "noted"}]));
    cluster.register("plain", json!({}), task);
    let allocation = reach(cluster, "plain", "complete");
    assert_eq!(
        cluster.ok(format_args!("nomad alloc logs {allocation}")),
        "65534\nhello /local\nnoted\n77\nsealed\nfixed"
    );
    let errors = cluster.ok(format_args!("nomad alloc logs -stderr {allocation}"));
    assert!(errors.ends_with("oops") && !errors.contains("/x': Permission denied\ntouch"), "{errors}");
    assert_eq!(cluster.ok(format_args!("ls $NOMAD_CLUSTER_DIR/client1/alloc/{allocation}/alloc/data")), "x");
}

fn a_childs_oom_shows_with_our_message(cluster: &Cluster) {
    cluster.register("hog", json!({}), shell("/helpers/misbehave alloc 200; exit 0", json!({"volume": [HELPERS]})));
    let allocation = reach(cluster, "hog", "failed");
    assert_status(cluster, &allocation, &["Exit Code: 137", "Exit Message: \"out of memory", "32 MiB limit"]);
    let explained = cluster.ok(format_args!("nomad alloc fs {allocation} t/.jobcell/0.report | jobcell explain -"));
    assert!(explained.contains("Next time: --memory"), "{explained}");
    let events = cluster.get(format_args!("allocation/{allocation}"))["TaskStates"]["t"]["Events"].clone();
    assert!(
        events.as_array().expect("events").iter().any(|event| event["Details"]["oom_killed"] == "true"),
        "{events:#}"
    );
}

fn what_the_operator_has_not_allowed_is_refused(cluster: &Cluster) {
    cluster.ok(r"cd $NOMAD_CLUSTER_DIR/shared && ln -s /root link && ln -s /root $(printf '\377')");
    let link = format!("{}/shared/link:/x", cluster.dir.display());
    let with = |config| shell("true", config);
    let mut cases = vec![
        (json!({"User": "root", "Config": {"command": "true"}}), "set allow_root"),
        (json!({"User": "nobody:shadow", "Config": {"command": "true"}}), "group is the system's"),
        (with(json!({"fetch": [format!("file://{}/shared/%FF/x", cluster.dir.display())]})), "x is a path of the node"),
        (with(json!({"spec": r#"{"user": "root"}"#})), "`user` belongs to the task"),
        (with(json!({"volume": ["/root:/x"]})), "volume /root is a path of the node that is not allowed"),
        (with(json!({"volume": [link]})), "link is a path of the node that is not allowed"),
        (with(json!({"fetch": ["file:///etc/hostname"]})), "fetch /etc/hostname is a path"),
        (with(json!({"volume": ["cache:/x"]})), "set allow_named_volumes"),
        (with(json!({"memory": "1G"})), "`memory` is above the task's"),
        (with(json!({"swap": "1G"})), "`memory` and `swap` together are above"),
        (with(json!({"timeout": "soon"})), "timeout: "),
    ];
    // Later servers refuse this themselves.
    if cluster.get("nodes")[0]["Version"] == "1.6.3" {
        cases.push((json!({"Name": "alloc", "Config": {"command": "true"}}), "cannot be named alloc"));
    }
    for (number, (task, _)) in cases.iter().enumerate() {
        cluster.register(&format!("refused-{number}"), json!({}), task.clone());
    }
    for (number, (_, words)) in cases.iter().enumerate() {
        let allocation = reach(cluster, &format!("refused-{number}"), "failed");
        let events = cluster.get(format_args!("allocation/{allocation}"))["TaskStates"].to_string();
        assert!(events.contains(words) && !events.contains("\"Started\""), "no {words:?} in {events}");
    }
}

fn a_link_that_is_made_later_is_not_mounted(cluster: &Cluster) {
    cluster.ok("cd $NOMAD_CLUSTER_DIR/shared && mkdir swapped && ln -s . same");
    let shared = cluster.dir.join("shared").display().to_string();
    let members = json!({"member": [
        {"name": "a", "volume": [format!("{shared}/same:/s")], "command": ["sh", "-c", "rmdir /s/swapped && ln -s /var /s/swapped && echo made"]},
        {"name": "b", "after": ["a"], "volume": [format!("{shared}/swapped:/s")], "command": ["ls", "/s/"]}]});
    cluster.register("swapped", json!({}), json!({"Config": {"spec": members.to_string()}}));
    assert_eq!(logs(cluster, &reach(cluster, "swapped", "failed")), "made");
}

fn an_output_follows_no_link_outside(cluster: &Cluster) {
    cluster.ok("cd $NOMAD_CLUSTER_DIR && mkdir -m 777 outside");
    let [shared, outside] = ["shared", "outside"].map(|name| cluster.dir.join(name).display().to_string());
    let config = json!({"volume": [format!("{shared}:/s")], "output": [format!("out:{shared}/later/")]});
    cluster.register("led", json!({}), shell(&format!("touch out; ln -s {outside} /s/later"), config));
    assert_status(cluster, &reach(cluster, "led", "failed"), &["no output has come back"]);
    assert_eq!(cluster.ok(format_args!("ls -A {outside}")), "");
}

fn an_allowed_device_may_be_a_gpu(cluster: &Cluster) {
    cluster.register("gpu", json!({}), shell("head -c 3 /dev/gpu | wc -c", json!({"device": ["/dev/full:/dev/gpu"]})));
    assert_eq!(logs(cluster, &reach(cluster, "gpu", "complete")), "3");
}

fn a_running_task_is_measured_signaled_entered_and_stopped(cluster: &Cluster) {
    let script = "trap 'echo got-usr1' USR1; trap 'echo got-int; exit' INT; echo up; while :; do sleep 0.1; done";
    let mut task = shell(script, json!({}));
    (task["KillSignal"], task["KillTimeout"]) = (json!("SIGINT"), json!(25_000_000_000_u64));
    cluster.register("service", json!({}), task);
    let allocation = reach(cluster, "service", "running");
    wait_until("its traps", || logs(cluster, &allocation) == "up");
    wait_until("its use of memory", || {
        let stats = cluster.get(format_args!("client/allocation/{allocation}/stats"));
        stats["Tasks"]["t"]["ResourceUsage"]["MemoryStats"]["RSS"].as_u64() > Some(0)
    });
    cluster.ok(format_args!("nomad alloc signal -s SIGUSR1 {allocation}"));
    wait_until("the signal", || logs(cluster, &allocation) == "up\ngot-usr1");

    let exec = format!("nomad alloc exec -task t {allocation}");
    let piped = cluster.run(format_args!("seq 100000 | {exec} sh -c 'id -u >/dev/stderr; cat; exit 7'"));
    assert_eq!((piped.status(7).stdout.lines().count(), piped.stderr.as_str()), (100_000, "65534\n"));
    assert!(cluster.run(format_args!("{exec} nothing")).status(127).stderr.contains("cannot run nothing"));
    write("enter", cluster.command(format_args!("{exec} sh")));
    let mut terminal = Terminal::open();
    terminal.resize(31, 99).press("sh enter\n").expect("$ ");
    terminal.press("until stty size | grep 99; do sleep 0.1; done; exit 5\n").expect("31 99").expect_status(5);
    drop(terminal);

    cluster.ok("nomad job stop -detach service");
    reach(cluster, "service", "complete");
    assert_eq!(logs(cluster, &allocation), "up\ngot-usr1\ngot-int");
}

fn a_group_shares_its_network_and_volumes(cluster: &Cluster) {
    let script = "readlink /proc/self/ns/net; grep -c eth0 /proc/net/dev; grep nameserver /etc/resolv.conf; echo kept >/data/file";
    for (name, config) in [("bridged", json!({})), ("bridged-sandbox", json!({"sandbox": true, "scratch": true}))] {
        let mut task = shell(script, config);
        task["VolumeMounts"] = json!([{"Volume": "v", "Destination": "/data"}]);
        let group = json!({"Networks": [{"Mode": "bridge", "DNS": {"Servers": ["127.0.0.9"]}}],
            "Volumes": {"v": {"Name": "v", "Type": "host", "Source": "shared"}}});
        cluster.register(name, group, task);
        let output = logs(cluster, &reach(cluster, name, "complete"));
        let (network, rest) = output.split_once('\n').expect("lines");
        assert_ne!(network, cluster.ok("readlink /proc/self/ns/net"));
        assert_eq!((rest, read(cluster.dir.join("shared/file")).as_str()), ("1\nnameserver 127.0.0.9", "kept\n"));
    }
}

fn the_steward_is_built_in(cluster: &Cluster) {
    let shared = cluster.dir.join("shared");
    write(shared.join("in"), "words");
    let config = json!({"fetch": [shared.join("in")], "output": [format!("out:{}/", shared.display())], "disk": "8M"});
    cluster.register("staged", json!({}), shell("tr a-z A-Z <in >out; pwd", config));
    assert_eq!(logs(cluster, &reach(cluster, "staged", "complete")), "/scratch");
    assert_eq!(read(shared.join("out")), "WORDS");

    let members = json!({"member": [{"name": "a", "command": ["echo", "first"]}, {"name": "b", "after": ["a"], "command": ["id", "-u"]}]});
    cluster.register("members", json!({}), json!({"Config": {"spec": members.to_string()}}));
    assert_eq!(logs(cluster, &reach(cluster, "members", "complete")), "first\n65534");
}

fn a_task_runs_in_an_image(cluster: &Cluster) {
    let image = cluster.dir.join("shared/image").display().to_string();
    let config = r#"{"Cmd": ["/busybox", "sh", "-c", "echo $A $NOMAD_TASK_NAME; id -u; ls -d /local /usr || :"], "Env": ["A=a"]}"#;
    cluster.ok(format_args!("tar -cf layer.tar -C /bin busybox && {LAYOUT} {image} '{config}' layer.tar"));
    cluster.register("image", json!({}), json!({"Config": {"image": image}}));
    assert_eq!(logs(cluster, &reach(cluster, "image", "complete")), "a t\n65534\n/local");
}

/// Nomad runs it by the same call as a script check.
fn a_changed_template_runs_its_script(cluster: &Cluster) {
    cluster.ok("nomad var put nomad/jobs/scripted word=old");
    let mut task = shell("until test -s /local/seen; do sleep 0.1; done; cat /local/seen", json!({}));
    task["Templates"] = json!([{"DestPath": "local/word", "ChangeMode": "script", "Splay": 0,
        "EmbeddedTmpl": r#"{{ with nomadVar "nomad/jobs/scripted" }}{{ .word }}{{ end }}"#,
        "ChangeScript": {"Command": "cp", "Args": ["/local/word", "/local/seen"], "Timeout": 60_000_000_000_u64}}]);
    cluster.register("scripted", json!({}), task);
    reach(cluster, "scripted", "running");
    cluster.ok("nomad var put -force nomad/jobs/scripted word=new");
    assert_eq!(logs(cluster, &reach(cluster, "scripted", "complete")), "new");
}

fn logs_rotate_and_outlast_a_restart(cluster: &Cluster) {
    cluster.register("chatty", json!({}), shell("seq 10000", json!({"log_cap": "8K"})));
    let kept = logs(cluster, &reach(cluster, "chatty", "complete"));
    let whole = (1..=10_000).map(|number| number.to_string()).collect::<Vec<_>>().join("\n");
    assert!(whole.ends_with(&kept) && (4096..=8192).contains(&kept.len()), "{kept}");

    let again =
        json!({"RestartPolicy": {"Attempts": 1, "Mode": "fail", "Delay": 1_000_000, "Interval": 600_000_000_000_u64}});
    cluster.register("again", again, shell("echo ran; mkdir /local/once || exit 0; exit 1", json!({})));
    assert_eq!(logs(cluster, &reach(cluster, "again", "complete")), "ran\nran");
}

fn a_task_outlives_the_plugin_and_the_client(cluster: &Cluster) {
    let script = "echo began; until test -e /local/go; do sleep 0.1; done; echo ended; exit 3";
    cluster.register("sturdy", json!({}), shell(script, json!({})));
    let allocation = reach(cluster, "sturdy", "running");
    cluster.kill_plugin("client1");
    wait_until("a new plugin", || cluster.run(format_args!("nomad alloc signal -s SIGCONT {allocation}")).code() == 0);
    // It ends while nobody watches.
    cluster.kill("client1");
    let dir = cluster.dir.join(format!("client1/alloc/{allocation}"));
    write(dir.join("t/local/go"), "");
    wait_until("its end", || read(dir.join("alloc/logs/t.stdout.0")).contains("ended"));
    cluster.revive("client1");
    reach(cluster, "sturdy", "failed");
    assert_status(cluster, &allocation, &["Exit Code: 3"]);
    assert_eq!(read(dir.join("alloc/logs/t.stdout.0")), "began\nended\n");
}
