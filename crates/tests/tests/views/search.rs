//! The agent's requests behind the views.

use jobcell_tests::{Test, sh, tests, wait_until, write};
use serde_json::Value;

use crate::common::*;

pub const TESTS: &[Test] = tests![
    a_search_finds_each_job_once: Native,
    a_member_sees_only_their_own_figures: Native,
    the_end_of_a_log_can_be_read_alone: Native,
];

fn get_as(wrapper: &str, path: &str) -> String {
    sh(format!("{wrapper} curl -sSf --unix-socket home/agent.sock 'http://localhost/v1/{path}'")).run().output()
}

/// The ids on all pages.
fn found(query: &str) -> String {
    let (mut jobs, mut next) = (Vec::new(), Some(String::new()));
    while let Some(page) = next {
        let page: Value = serde_json::from_str(&get_as("", &format!("search?{query}{page}"))).unwrap();
        jobs.extend(page["jobs"].as_array().unwrap().clone());
        next = page["next"].as_str().map(|next| format!("&page={next}"));
    }
    column(&jobs, "id")
}

fn a_search_finds_each_job_once() {
    let _agent = Agent::start("");
    ok("submit --wait --id Nightly echo '100%_\"é'");
    jobcell("submit --wait --array 0-1 false").status(1);
    write("lines", (1..=350).map(|line| format!("file-{line}.dat\n")).collect::<String>());
    ok("submit --hold --each lines gzip");
    ok("kill 3:200");
    ok(format_args!("submit {WAITER}"));
    wait_for_processes("misbehave", 1);
    for (query, expected) in [
        ("", "4 3:201-350 3:200 3:1-199 2:1 2:0 Nightly"),
        ("stage=running", "4"),
        ("stage=waiting", "3:201-350 3:1-199"),
        ("stage=failed", "3:200 2:1 2:0"),
        ("stage=succeeded", "Nightly"),
        ("outcome=canceled", "3:200"),
        ("outcome=exited&stage=failed", "2:1 2:0"),
        ("text=nIGHT+echo", "Nightly"),
        ("text=%25_%22%C3%A9", "Nightly"),
        ("text=GZIP+50.dat", "3:350 3:250 3:150 3:50"),
        ("text=50.dat&id=3:100-300", "3:250 3:150"),
        ("text=command", ""),
        ("text=e-1.dat", "3:1"),
        ("text=e-200.dat&stage=failed", "3:200"),
        ("text=e-201.dat&stage=failed", ""),
        ("text=e-1.dat&id=3:2-350", ""),
    ] {
        assert_eq!([found(query), found(&format!("{query}&limit=1"))], [expected; 2], "{query}");
    }
    // A line may be at either end of a step, and a word may be partly in the command.
    write("lines", (1..=10_002).map(|line| format!("{line}\n")).collect::<String>());
    ok("submit --hold --each lines gzip 'in{}x'");
    for line in [1, 2, 5000, 5001, 5002, 10_002] {
        assert_eq!(found(&format!("text=in{line}x")), format!("5:{line}"));
    }
    kill_all();
}

fn a_member_sees_only_their_own_figures() {
    let _agent = Agent::start("--group 4000");
    let [ann, bob] = [4001, 4002].map(|uid| format!("setpriv --reuid {uid} --regid {uid} --groups 4000"));
    cli(format_args!("{ann} jobcell submit --wait true && {ann} jobcell submit {WAITER}")).run().status(0);
    wait_until("its figures", || get_as(&ann, "running").contains("memory_bytes"));
    let exited = |who: &str| {
        let page = cli(format_args!("{who} jobcell metrics")).run().output();
        [r#"jobs_ended_total{outcome="exited"}"#, r#"jobs{state="running"}"#]
            .map(|it| crate::figures::metric(&page, it))
    };
    assert_eq!([exited(&ann), exited(&bob), exited("")], [[1.0; 2], [0.0; 2], [1.0; 2]]);
    assert_eq!([get_as(&bob, "running"), get_as(&bob, "search?text=true")], ["[]", r#"{"jobs":[]}"#]);
    kill_all();
}

fn the_end_of_a_log_can_be_read_alone() {
    let _agent = Agent::start("");
    ok("submit --wait --log-cap 2K seq 1000");
    let whole = ok("logs 1");
    for last in [4, whole.len() / 2, whole.len() - 9, whole.len() + 1, 9999] {
        let end = &whole[(whole.len() + 1).saturating_sub(last)..];
        assert_eq!(get_as("", &format!("jobs/1/logs?last={last}")), end.trim());
    }
}
