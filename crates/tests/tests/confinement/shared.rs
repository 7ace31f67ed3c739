//! Confined jobs under an agent, above all one that root runs for other users.

use std::fmt::Display;

use jobcell_tests::{Ended, Running, Signal, Test, read, sh, tests, wait_for_file, wait_until, write};

use crate::common::*;

pub const TESTS: &[Test] = tests![
    a_member_mounts_nothing_that_they_cannot_reach: Confinement,
    a_members_volumes_are_their_own,
    a_volume_is_removed_once_no_job_has_it: Native,
    a_members_mounts_fool_no_set_id_program,
    an_ordinary_users_agent_has_sandboxes: Confinement,
    a_queued_job_gets_only_the_gpus_that_it_asks_for,
];

pub const ANN: &str = "setpriv --reuid 4001 --regid 4001 --groups 4000";
const BOB: &str = "setpriv --reuid 4002 --regid 4002 --groups 4000";

pub fn start_agent(caller: &str, options: &str) -> Running {
    write("log", "");
    let agent = sh(format!("export JOBCELL_HOME=$HOME/home; exec {caller} jobcell agent {options} >>log 2>&1")).start();
    wait_until("the agent", || read("log").contains("serving"));
    agent
}

pub fn ask(caller: &str, arguments: impl Display) -> Ended {
    sh(format!("JOBCELL_HOME=$HOME/home SECRET=1 {caller} jobcell {arguments}")).run()
}

/// The exit status of a job, and its message or else its output.
pub fn submit(caller: &str, arguments: impl Display) -> (i32, String) {
    let ended = ask(caller, format_args!("submit --wait {arguments}"));
    let output = if ended.code() == 0 {
        ask(caller, format_args!("logs {}", ended.output())).output()
    } else {
        ended.stderr.clone()
    };
    (ended.code(), output)
}

#[track_caller]
pub fn assert_refused(caller: &str, arguments: &str, words: &str) {
    let (status, message) = submit(caller, format_args!("{arguments} true"));
    assert!(status == 125 && message.contains(words), "{arguments}: {status}, {message}");
}

fn a_member_mounts_nothing_that_they_cannot_reach() {
    let agent = start_agent("", "--group 4000");
    make_root("");
    ok(
        "mkdir -m 700 closed; mkdir closed/open readable root/covered; cp -a root closed; cp -a root shut; chmod 700 shut",
    );
    ok("ln -s /dev/null closed/device; ln -s ../root closed/link");
    for (options, words) in [
        ("-v closed/open:/data", "Permission denied"),
        ("-v closed/absent:/data", "Permission denied"),
        ("-v /proc/self/cwd:/data", "cannot open the volume"),
        ("-v tmpfs:$PWD/closed/open", "Permission denied"),
        ("-v ./readable:/data -v tmpfs:/data/new", "Permission denied"),
        ("--sandbox -v tmpfs:/etc/ssl/private/new", "Permission denied"),
        ("--rootfs closed/root", "Permission denied"),
        ("--rootfs shut", "Permission denied"),
        ("--rootfs root:rw", "Permission denied"),
        ("--rootfs closed/link", "Permission denied"),
        ("--rootfs closed/open/../../root", "Permission denied"),
        ("--device closed/open", "not in /dev"),
        ("--device closed/device", "not in /dev"),
        ("--device /proc/self/root/dev/null", "not in /dev"),
    ] {
        assert_refused(ANN, options, words);
    }
    assert_eq!(ok("ls readable; ls root"), "bin\ncovered");
    assert_eq!(submit(ANN, "--rootfs root --device /dev/null -v ./readable:/data id -u"), (0, "4001".into()));
    assert_eq!(submit(ANN, "--sandbox sh -c 'id -u; pwd; echo $SECRET'"), (0, "4001\n/tmp".into()));
    write("spec.json", r#"{"command": ["sleep", "600"], "sandbox": true, "called_from": "/srv/closed/open"}"#);
    let _srv = Cover::new("/srv");
    ok("cp -a closed /srv");
    let id = ask(ANN, "submit --file spec.json").output();
    assert_eq!(ask(ANN, format_args!("exec {id} sh -c 'readlink /proc/[0-9]/cwd | uniq'")).output(), "/tmp");
    ask(ANN, format_args!("kill {id}")).status(0);
    let _mount = Cover::new("root/covered");
    assert_refused(ANN, "--rootfs root", "has mounts in it");
    assert_refused(ANN, "--rootfs later/../root", "No such file");
    agent.end_with(Signal::TERM);
}

fn a_members_volumes_are_their_own() {
    let agent = start_agent("", "--group 4000");
    for (caller, count) in [(ANN, "1"), (BOB, "1"), ("", "1"), (ANN, "2")] {
        assert_eq!(submit(caller, "-v notes:/notes sh -c 'echo >>/notes/a; wc -l </notes/a'"), (0, count.into()));
    }
    ask(BOB, "volume rm notes").status(0);
    assert_eq!(ok("find home/volumes -name a | sort"), "home/volumes/@4001/notes/a\nhome/volumes/notes/a");
    assert_eq!([ANN, BOB, ""].map(|caller| ask(caller, "volume ls").output().lines().count()), [2, 1, 2]);
    agent.end_with(Signal::TERM);
}

fn a_volume_is_removed_once_no_job_has_it() {
    // Its home is relative, and its volumes have a disk of their own.
    let agent = start_agent("env JOBCELL_HOME=home", "");
    ok("mkdir home/volumes");
    let _disk = Cover::new("home/volumes");
    let state = || ask("", "volume ls --json | jq -c 'map([.name, .in_use])'").output();
    assert_eq!(state(), "[]");
    let work = "sh -c 'ln -s /etc /v/link; touch /v/up; exec sleep 600'";
    let running = sh(format!("export JOBCELL_HOME=$HOME/home; exec jobcell run -v 7:/v {work}")).start();
    ask("", format_args!("submit --id user --scratch -v all:/v {work}")).status(0);
    ["7", "all"].iter().for_each(|name| wait_for_file(format!("home/volumes/{name}/up")));
    assert_eq!(state(), r#"[["7",true],["all",true]]"#);
    ask("", "volume rm 7").refused("a running job has the volume 7");

    running.end_with(Signal::TERM);
    ask("", "kill user").status(0);
    ask("", "wait user").status(143);
    assert_eq!(state(), r#"[["7",false],["all",false]]"#);
    ask("", "volume rm absent 7").refused("there is no volume absent");
    // As an agent leaves it that dies in the midst of a removal.
    ok("mv home/volumes/all home/volumes/_removed.1");
    ask("", "gc").status(0);
    assert_eq!(ok("ls -A home/volumes"), "");
    agent.end_with(Signal::TERM);
}

fn a_members_mounts_fool_no_set_id_program() {
    let agent = start_agent("", "--group 4000");
    ok("cp /usr/bin/id .; chmod 4755 id; touch own");
    assert_eq!(submit(ANN, "./id -u"), (0, "0".into()));
    assert_eq!(submit(ANN, "-v ./own:/etc/shadow ./id -u"), (0, "4001".into()));
    agent.end_with(Signal::TERM);
}

fn a_queued_job_gets_only_the_gpus_that_it_asks_for() {
    let _dev = crate::devices::make_devices();
    let agent = start_agent("", "--group 4000");
    for (options, opened) in [("", "one"), ("--gpus 1", "nvidia0 one"), ("--gpus 1 --scratch", "nvidia0 one")] {
        assert_eq!(submit(ANN, format_args!("{options} sh $PWD/open /dev/nvidia? /dev/one")), (0, opened.into()));
    }
    assert_refused(ANN, "--device /dev/nvidia1", "is a GPU");
    agent.end_with(Signal::TERM);
}

fn an_ordinary_users_agent_has_sandboxes() {
    let user = CALLERS[1];
    let agent = start_agent(user, "");
    assert_eq!(submit(user, "--sandbox -v . sh -c 'ls log; ls /run; echo $SECRET'"), (0, "log".into()));
    agent.end_with(Signal::TERM);
}
