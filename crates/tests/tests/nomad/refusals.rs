//! An engine that is down, slow or odd, and what cannot be asked of one. The servers here are the tests' own.

use std::{
    net::TcpListener,
    sync::atomic::{AtomicUsize, Ordering},
};

use jobcell_tests::{Ended, Test, server::Web, sh, tests};
use serde_json::json;

pub const TESTS: &[Test] = tests![
    an_engine_that_is_down_slow_or_refusing_gets_one_line: Native,
    what_cannot_cross_machines_is_refused_with_the_remedy: Native,
    a_submit_without_an_answer_names_the_id_to_repeat: Native,
    a_submit_that_was_taken_prints_its_id_whatever_follows: Native,
    a_job_whose_allocation_was_collected_is_not_called_canceled: Native,
    a_submission_that_cannot_be_read_is_not_passed_over: Native,
    a_wait_blocks_on_a_cluster_without_allocations: Native,
];

fn run(address: &str, arguments: &str) -> Ended {
    sh(format!("NOMAD_ADDR={address} JOBCELL_ENGINE=nomad jobcell {arguments}")).run()
}

fn an_engine_that_is_down_slow_or_refusing_gets_one_line() {
    let silent = TcpListener::bind("127.0.0.1:0").expect("a port");
    let address = format!("http://{}", silent.local_addr().expect("its address"));
    sh(format!("NOMAD_ADDR={address} JOBCELL_NOMAD_TIMEOUT=0.2 jobcell --engine nomad ps"))
        .run()
        .refused("has not answered in");
    let hanging_up = Web::new(|_| {});
    run(&hanging_up.url(""), "submit true").refused("cannot reach Nomad at http://127.0.0.1:");
    let leaderless = Web::new(|request| request.send(500, "", "No cluster\nleader \x1b[2J"));
    let refused = run(&leaderless.url(""), "wait a");
    refused.refused("(No cluster leader ");
    assert!(!refused.stderr.contains('\x1b'));
    run(&Web::new(|request| request.send(200, "", "<html>")).url(""), "ps").refused("Nomad? Its answer is odd");
    let endless = Web::new(|request| request.send(200, "X-Nomad-NextToken: same\r\n", "[]"));
    run(&endless.url(""), "ps").refused("a page leads to itself");
    run(&Web::new(|request| request.send_part(200, "", 1 << 40, b"[")).url(""), "ps").refused("larger than 256 MiB");
    run(&Web::new(|request| request.send(500, "", "ACL token expired")).url(""), "ps").refused("check NOMAD_TOKEN");
    run(&format!("{} NOMAD_NAMESPACE='*'", endless.url("")), "ps").refused("name one namespace");
    run("nomad.example", "ps").refused("NOMAD_ADDR is of no use");
    sh("JOBCELL_ENGINE=slurm jobcell ps").run().refused("write local or nomad");
    sh("nomad-driver-jobcell").run().refused("a plugin that Nomad starts");
}

fn what_cannot_cross_machines_is_refused_with_the_remedy() {
    let web = Web::new(|request| request.send(200, "", "[]"));
    for (arguments, words) in [
        ("submit --fetch data.csv true", "--fetch data.csv is on this machine only: give a URL"),
        ("submit --output out true", "--output . is on this machine only"),
        ("submit -v ./src:/src true", "--volume ./src is on this machine only"),
        ("submit --image ./saved.tar", "push it to a registry"),
        ("submit ./script.sh", "the program is on this machine only"),
        ("submit --workdir build make", "a relative --workdir is on this machine only"),
        ("submit --after a true", "no --hold and no --after"),
        ("submit --memory 1G --grow-memory 2G true", "leave out --grow-memory"),
        ("submit --gpus 1 true", "--gpus"),
        ("submit --array 0-100000 true", "at most 100000 jobs"),
        ("retry a", "on Nomad there are only submit"),
        ("events --consumer a", "no lasting numbers"),
        ("submit --engine local --reschedule 1 true", "are for a cluster"),
        ("--engine nomad run true", "on Nomad there are only submit"),
    ] {
        run(&web.url(""), arguments).refused(words);
    }
    assert_eq!(web.requests(), [""; 0]);
    run(&web.url(""), "submit true").refused("no node of Nomad's is ready with the driver");
}

fn nodes() -> String {
    json!([{"Status": "ready", "SchedulingEligibility": "eligible", "Drivers": {"jobcell": {"Healthy": true}},
        "NodeResources": {"Cpu": {"CpuShares": 1000, "TotalCpuCores": 1}, "Memory": {"MemoryMB": 1000}}}])
    .to_string()
}

fn a_submit_that_was_taken_prints_its_id_whatever_follows() {
    let web = Web::new(|request| match &request.head {
        head if head.starts_with("POST") => {
            request.send(200, "", "{}");
            request.go_quiet();
        }
        head if head.contains("/v1/nodes") => request.send(200, "", nodes()),
        _ => request.send(403, "", "Permission denied"),
    });
    let ended = run(&web.url(""), "submit --memory 32M true");
    assert!(ended.status(0).stdout.starts_with('j'), "{ended}");
}

/// `jobcell submit true`, packed.
const ARRAY: &str =
    "eJwNyjEKwCAMRuG7/LNDu3qV0iHGQAWjYMwk3r2Oj+8tmCctZqU3xAXuqtQy4oM5XPDuAC+nrwCqtTPNcxriHTDE+JPsVQ7vH8yBGWI=";

fn a_submission_that_cannot_be_read_is_not_passed_over() {
    for (failing, array) in [("/job/jobcell-a?", ARRAY), ("/allocations", ARRAY), ("/nothing", "another's")] {
        let web = Web::new(move |request| match &request.head {
            head if head.contains(failing) => request.send(500, "", "rpc error: odd"),
            head if head.contains("/v1/jobs") => {
                request.send(200, "", json!([{"ID": "jobcell-a", "Stop": false, "Status": "running"}]).to_string());
            }
            _ => request.send(200, "", json!({"TaskGroups": [{"Tasks": [{"Config": {"array": array}}]}]}).to_string()),
        });
        run(&web.url(""), "wait --all").status(if array == ARRAY { 125 } else { 0 });
    }
}

fn a_wait_blocks_on_a_cluster_without_allocations() {
    let web = Web::new(|request| match &request.head {
        head if head.contains("wait=") => request.send(403, "", ""),
        head if head.contains("/v1/jobs") => {
            request.send(200, "", json!([{"ID": "jobcell-a", "Stop": false, "Status": "pending"}]).to_string());
        }
        head if head.contains("/jobcell-a/") => request.send(200, "X-Nomad-Index: 0\r\n", "[]"),
        _ => request.send(200, "", json!({"TaskGroups": [{"Tasks": [{"Config": {"array": ARRAY}}]}]}).to_string()),
    });
    run(&web.url("").replace("//", "//me@"), "wait a").status(125);
    let last = web.requests().pop().expect("a request");
    assert!(last.contains("index=1&") && last.contains("Basic bWU6"), "{last}");
}

fn a_job_whose_allocation_was_collected_is_not_called_canceled() {
    for (complete, outcome) in [(0, "canceled"), (1, "lost")] {
        let web = Web::new(move |request| {
            let summary = json!({"Summary": {"jobs": {"Complete": complete}}});
            let answer = match &request.head {
                head if head.contains("/v1/jobs") => {
                    json!([{"ID": "jobcell-a", "Stop": true, "Status": "dead", "JobSummary": summary}])
                }
                head if head.contains("/allocations") => json!([]),
                _ => json!({"TaskGroups": [{"Tasks": [{"Config": {"array": ARRAY}}]}]}),
            };
            request.send(200, "", answer.to_string());
        });
        let shown: serde_json::Value =
            serde_json::from_str(&run(&web.url(""), "show --json a").output()).expect("JSON");
        assert_eq!(shown["report"]["outcome"], outcome);
    }
}

/// The node is on a second page, and each try to register is cut off.
fn a_submit_without_an_answer_names_the_id_to_repeat() {
    static TRIES: AtomicUsize = AtomicUsize::new(0);
    let web = Web::new(|request| match &request.head {
        head if head.starts_with("POST") => _ = TRIES.fetch_add(1, Ordering::Relaxed),
        head if head.contains("next_token=more") => request.send(200, "", nodes()),
        _ => request.send(200, "X-Nomad-NextToken: more\r\n", "[]"),
    });
    let ended =
        sh(format!("NOMAD_ADDR={} JOBCELL_NOMAD_TIMEOUT=2 jobcell submit --engine nomad true", web.url(""))).run();
    assert!(ended.status(125).stderr.contains("it may have been taken, so repeat the submit with --id j"), "{ended}");
    assert!(TRIES.load(Ordering::Relaxed) > 1);
}
