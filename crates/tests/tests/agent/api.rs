//! The HTTP API, as curl speaks it.

use jobcell_tests::{Test, read, sh, tests};
use serde_json::{Value, json};

use crate::common::*;

pub const TESTS: &[Test] = tests![
    curl_can_do_what_the_command_does,
    lists_come_in_pages,
    a_bad_request_gets_a_clear_error_and_changes_nothing,
    the_published_schemas_are_current,
];

/// The status and the body.
#[track_caller]
fn curl(path: &str, options: &str) -> (u16, String) {
    let script =
        format!("curl -sS -w %{{http_code}} --unix-socket home/agent.sock 'http://localhost/v1/{path}' {options}");
    let mut body = sh(script).run().output();
    (body.split_off(body.len() - 3).parse().unwrap(), body)
}

#[track_caller]
fn answer(path: &str, options: &str) -> Value {
    let (status, body) = curl(path, options);
    assert_eq!(status, 200, "{body}");
    serde_json::from_str(&body).unwrap()
}

fn curl_can_do_what_the_command_does() {
    let _agent = Agent::start("");
    let job = json!({ "id": "web", "command": ["sh", "-c", "pwd; exec sleep 600"], "memory": "32M" });
    assert_eq!(answer("jobs", &format!("-d '{job}'")), json!({ "id": "web", "created": true, "notices": [] }));
    assert_eq!(curl("jobs/web/logs?wait=60", ""), (200, "/\n".into()));
    assert_eq!(answer("jobs/web/wait?timeout=0", "")["running"], 1);
    let exec = json!({ "command": ["sh", "-c", "echo out; head -c 2000000 /dev/zero >&2; exit 4"] });
    let executed = answer("jobs/web/exec", &format!("-d '{exec}'"));
    assert!(executed["exit_status"] == 4 && executed["stdout"] == "out\n");
    assert_eq!(executed["stderr"].as_str().unwrap().len(), 1 << 20);
    assert_eq!(answer("jobs/web/kill", "-X POST"), json!({ "count": 1 }));
    assert_eq!(answer("jobs/all/wait", "")["failed"], 1);
    assert_eq!(answer("jobs/web", "")["report"]["outcome"], "canceled");
    assert_eq!(answer("consumers/me", r#"-X PUT -d '{"seq": 2}'"#), answer("consumers", "")[0]);
    assert_eq!(answer("jobs/web", "-X DELETE")["count"], 1);
}

fn lists_come_in_pages() {
    let _agent = Agent::start("");
    cli("for array in 1-3 7-7 0-2; do jobcell submit --hold --array $array true; done; jobcell kill 3:1")
        .run()
        .status(0);
    for (order, expected) in [(false, "1:1 1:2|1:3 2:7|3:0 3:1|3:2"), (true, "3:2 3:1|3:0 2:7|1:3 1:2|1:1")] {
        let (mut pages, mut next) = (Vec::new(), Some(String::new()));
        while let Some(page) = next {
            let page = answer(&format!("jobs?limit=2&newest_first={order}{page}"), "");
            pages.push(column(page["jobs"].as_array().unwrap(), "id"));
            next = page["next"].as_str().map(|next| format!("&page={next}"));
        }
        assert_eq!(pages.join("|"), expected);
    }
    let events = answer("events?after=1&limit=2", "");
    assert!(
        column(events["events"].as_array().unwrap(), "seq") == "2 3" && events["next"] == 3 && events["more"] == true
    );
    ok("submit --hold --array 1-2500 true");
    assert_eq!(json("ps 4").as_array().unwrap().len(), 2500);
}

fn a_bad_request_gets_a_clear_error_and_changes_nothing() {
    let _agent = Agent::start("");
    sh("truncate -s 129M huge; (printf '{\"env\": '; head -c 100000 /dev/zero | tr '\\0' '[') >deep").run().status(0);
    for (path, options, status, words) in [
        ("jobs", "-d '{'", 400, "EOF"),
        ("jobs", "-d '[]'", 400, "not a JSON object"),
        ("jobs", "-d @deep", 400, "recursion"),
        ("jobs", r#"-d '{"command": ["true"]} x'"#, 400, "trailing"),
        ("jobs", r#"-d '{"command": ["true"], "colour": 1}'"#, 400, "colour"),
        ("jobs", r#"-d '{"command": ["a\u0000"]}'"#, 400, "NUL"),
        ("jobs", r#"-d '{"command": ["true"], "workdir": "here"}'"#, 400, "relative"),
        ("jobs", "-X POST -T huge", 413, "128 MiB"),
        ("jobs?limit=many", "", 400, "limit"),
        ("jobs/..%2Fx", "", 400, "an id is"),
        ("jobs/1", "", 404, "no job 1"),
        ("jobs/all/kill?signal=9", "-X POST", 400, "JSON body"),
        ("nothing", "", 404, "openapi"),
        ("agent", "-X DELETE", 405, "method"),
    ] {
        let (found, body) = curl(path, options);
        let problem: Value = serde_json::from_str(&body).unwrap();
        assert!(
            found == status && problem["message"].as_str().unwrap().contains(words),
            "{path} {options}: {found} {body}"
        );
    }
    assert_eq!(ok("events"), "");
}

fn the_published_schemas_are_current() {
    let _agent = Agent::start("");
    for name in ["job", "report", "openapi"] {
        let file = format!("docs/schemas/{name}.json");
        let published = read(format!("{}/../../{file}", env!("CARGO_MANIFEST_DIR")));
        assert!(published.trim() == ok(format_args!("schema {name}")), "run `jobcell schema {name} >{file}`");
    }
    assert_eq!(answer("openapi.json", ""), serde_json::from_str::<Value>(&ok("schema openapi")).unwrap());
}
