//! The queue's commands with `JOBCELL_ENGINE=nomad`.

use std::collections::BTreeSet;

use jobcell_tests::{Test, nomad::Cluster, tests, wait_until, write};
use serde_json::{Value, json};

use crate::{HELPERS, PATHS, check};

pub const TESTS: &[Test] =
    tests![the_commands_work_on_a_cluster: Native, tokens_namespaces_and_tls_are_honoured: Native];

const SUBMIT: &str = "jobcell submit --memory 32M --request-cpus 0.01";

fn the_commands_work_on_a_cluster() {
    let cluster = Cluster::start(format_args!("--clients 2 {PATHS}"));
    check(
        &cluster,
        &[
            jobs_are_followed_and_killed,
            an_ending_reads_as_it_does_locally,
            lines_stay_text_and_the_environment_stays_here,
            a_repeated_submit_runs_once,
            what_no_node_could_run_is_refused,
        ],
    );
    an_array_spreads_and_what_does_not_fit_says_why(&cluster);
    cluster.stop();
}

fn an_ending_reads_as_it_does_locally(cluster: &Cluster) {
    let job = format!("--id hog --wait -v {HELPERS} sh -c 'echo said >&2; /helpers/misbehave alloc 200; exit 0'");
    cluster.run(format_args!("{SUBMIT} {job}")).status(137).says("out of memory");
    let shown = cluster.json("jobcell show --json hog");
    assert_eq!((&shown["state"], &shown["report"]["oom"]), (&json!("ended"), &json!({"kills": 1, "limit": "job"})));
    assert!(cluster.ok("jobcell logs --stderr hog").starts_with("said"));

    write(
        "local.sh",
        format!(
            "{SUBMIT} --id three sh -c 'echo out; exit 3'; jobcell wait three; echo $?; jobcell logs three
        jobcell ps three | cut -c-23; jobcell show three | cut -c-11; jobcell events three | cut -d' ' -f1,4-"
        ),
    );
    let agent = cluster.sh("exec jobcell agent 2>agent.log").start();
    wait_until("the agent", || std::fs::read_to_string("agent.log").is_ok_and(|log| log.contains("serving")));
    // A job on Nomad has no directory of the submitter's.
    let local = cluster.ok("JOBCELL_ENGINE=local sh local.sh | grep -v ^directory");
    agent.end_with(jobcell_tests::Signal::TERM);
    assert_eq!(cluster.ok("sh local.sh"), local);
    assert!(local.starts_with("three\n3\nout\n") && local.ends_with("3 three ended: exit 3"), "{local}");
}

fn lines_stay_text_and_the_environment_stays_here(cluster: &Cluster) {
    write("lines", "\u{feff}a b\r\n${HOME} %{if}\r\n\r\n$(id)\r\n");
    let script = r#"sh -c 'echo "$1|$JOBCELL_ID|$NAMED|$SECRET$NOMAD_TOKEN|$PWD"' sh {}"#;
    let submit =
        format!("SECRET=s NAMED=n {SUBMIT} --id each --each lines --allocations 2 --wait --env NAMED {script}");
    assert_eq!(cluster.ok(submit), "each:1\neach:2\neach:3");
    assert_eq!(
        cluster.ok("jobcell logs each"),
        "a b|each:1|n||/local\n${HOME} %{if}|each:2|n||/local\n$(id)|each:3|n||/local"
    );
    assert_eq!(cluster.json("jobcell show --json each:2")["spec"]["env"], json!({"NAMED": "(hidden)"}));
    cluster.run("jobcell show each:4").refused("there is no job each:4");
    cluster.run("jobcell show eac").refused("Nomad has no job eac");

    cluster.ok(format_args!("{SUBMIT} --id capped --wait --log-cap 2K seq 2000"));
    let kept = cluster.run("jobcell logs capped");
    assert!(kept.says("is not in its logs").stdout.ends_with("1999\n2000\n") && kept.stdout.len() > 1024, "{kept}");
}

fn states(cluster: &Cluster, id: &str) -> Vec<String> {
    let jobs = cluster.json(format_args!("jobcell ps --json {id}"));
    let state = |job: &Value| job["report"]["outcome"].as_str().or(job["state"].as_str()).expect("a state").to_owned();
    jobs.as_array().expect("a list").iter().map(state).collect()
}

fn jobs_are_followed_and_killed(cluster: &Cluster) {
    let script = "sh -c 'trap \"echo bye; exit\" INT; echo up; while :; do sleep 0.1; done'";
    cluster.ok(format_args!("{SUBMIT} --id long --array 1-4 --allocations 1 {script}"));
    let (mut log, mut events) =
        (cluster.sh("jobcell logs -f long:1").start(), cluster.sh("exec jobcell events -f long").start());
    assert_eq!(log.line(), "up");
    assert_eq!(states(cluster, "long"), ["running", "queued", "queued", "queued"]);
    cluster.run("jobcell wait --timeout 0.1 long").status(124).says("1 running, 3 queued");

    cluster.ok("jobcell kill -s INT long:1-2");
    assert_eq!(log.finish().output(), "bye");
    cluster.run("jobcell wait long:1").status(130);
    wait_until("the next job", || states(cluster, "long") == ["canceled", "canceled", "running", "queued"]);
    cluster.ok("jobcell kill long");
    let waited = cluster.run("jobcell wait long");
    assert!(waited.status(1).stderr.contains("4 of 4 jobs failed"), "{waited}");
    assert_eq!(states(cluster, "long"), ["canceled"; 4]);
    let told: BTreeSet<_> = (0..7).map(|_| events.line().splitn(4, ' ').last().expect("a word").to_owned()).collect();
    let ended = (1..=4).map(|index| format!("long:{index} ended: canceled"));
    assert_eq!(
        told,
        ended.chain(["long:1-4 submitted", "long:1 started", "long:3 started"].map(String::from)).collect()
    );
    events.end_with(jobcell_tests::Signal::TERM);
}

fn a_repeated_submit_runs_once(cluster: &Cluster) {
    let submit = format!("{SUBMIT} --json --id once -v $NOMAD_CLUSTER_DIR/shared:/s sh -c 'echo x >>/s/once'");
    let racing = cluster.ok(format_args!("for i in 1 2 3 4; do {submit} & done; wait"));
    assert_eq!(
        (racing.matches("\"created\":true").count(), racing.matches("\"created\":false").count()),
        (1, 3),
        "{racing}"
    );
    cluster.ok("jobcell wait once");
    assert_eq!(cluster.json(format_args!("{submit}; jobcell wait once"))["created"], false);
    assert_eq!(cluster.ok("cat $NOMAD_CLUSTER_DIR/shared/once"), "x");
    cluster.run(format_args!("{SUBMIT} --id once true")).refused("choose another --id");
}

fn what_no_node_could_run_is_refused(cluster: &Cluster) {
    cluster.run("jobcell submit --fetch /etc/passwd true").refused("no node allows --fetch /etc/passwd");
    cluster
        .run("echo /etc/group | jobcell submit --each - --fetch {} true")
        .refused("no node allows --fetch /etc/group");
    cluster.run("jobcell submit --memory 1000T true").refused("lower --memory");
    cluster.run("jobcell submit --cpus 5000 true").refused("lower --cpus");
    cluster.run("jobcell submit --array 1-1000 --allocations 2 true").refused("give --allocations 4 to 1000");
    cluster.run(format_args!("{SUBMIT} --wait --user root true")).status(125).says("set allow_root");
    cluster.run(format_args!("{SUBMIT} --wait nothing")).status(127).says("nothing");
}

/// Each job takes all CPUs of a node, and there is one allocation too many.
fn an_array_spreads_and_what_does_not_fit_says_why(cluster: &Cluster) {
    let cores = cluster.get("nodes?resources=true")[0]["NodeResources"]["Cpu"]["TotalCpuCores"].clone();
    cluster
        .ok(format_args!("jobcell submit --id wide --memory 32M --cpus {cores} --array 1-3 --allocations 3 sleep 600"));
    wait_until("two jobs", || states(cluster, "wide").iter().filter(|state| *state == "running").count() == 2);
    let shown = cluster.ok("jobcell show wide");
    assert!(shown.contains("2 running, 1 queued") && shown.contains("cpu is used up on 2"), "{shown}");
    assert_eq!(cluster.ok("jobcell ps | grep -c wide"), "3");
    cluster.run("jobcell kill --all; jobcell wait --all").status(1);
    assert_eq!(states(cluster, "wide"), ["canceled"; 3]);
}

fn tokens_namespaces_and_tls_are_honoured() {
    let cluster = Cluster::start("--secure");
    let rules = r#"namespace "team" { capabilities = ["list-jobs", "read-job", "submit-job", "read-fs", "alloc-lifecycle"] }
        node { policy = "read" }"#;
    write("policy.hcl", rules);
    cluster.ok("nomad namespace apply team && nomad namespace apply closed && nomad acl policy apply team policy.hcl");
    let token = cluster.json("nomad acl token create -json -policy team")["SecretID"].clone();
    let member = |script: &str| cluster.run(format_args!("export NOMAD_TOKEN={token} NOMAD_NAMESPACE=team; {script}"));
    // The driver's token cannot read this namespace, so it cannot know that the job has not run before.
    let closed = cluster.sh(format_args!("NOMAD_NAMESPACE=closed {SUBMIT} --wait true")).start();

    assert_eq!(member(&format!("{SUBMIT} --id ours --wait echo hello && jobcell logs ours")).output(), "ours\nhello");
    assert_eq!(cluster.ok("jobcell ps --all --json"), "[]");
    member(&format!("NOMAD_NAMESPACE=default {SUBMIT} true")).refused("check NOMAD_TOKEN");
    member("NOMAD_TOKEN= jobcell ps").refused("403 Forbidden");
    member("NOMAD_CACERT= jobcell ps").refused("check NOMAD_CACERT");
    member("NOMAD_CLIENT_CERT= NOMAD_CLIENT_KEY= jobcell ps").refused("Nomad at https://127.0.0.1:4646");
    member("NOMAD_TLS_SERVER_NAME=other.global.nomad jobcell ps").refused("NOMAD_TLS_SERVER_NAME");
    for setting in [
        "NOMAD_TLS_SERVER_NAME=server.global.nomad",
        "NOMAD_CACERT= NOMAD_SKIP_VERIFY=true",
        "NOMAD_CACERT= NOMAD_CAPATH=$NOMAD_CLUSTER_DIR",
    ] {
        member(&format!("{setting} jobcell wait ours")).status(0);
    }
    closed.finish().status(125).says("give the plugin a `token`");
    cluster.stop();
}
