//! `metrics`, `rightsize` and `export`.

use jobcell_tests::{MIB, Test, sh, tests, wait_until, write};
use serde_json::Value;

use crate::common::*;

pub const TESTS: &[Test] = tests![
    metrics_count_what_happened_and_pass_promtool: Native,
    the_request_that_is_proposed_fits: Native,
    a_job_that_ran_out_of_memory_makes_it_a_guess: Native,
    exports_have_every_job_and_no_formula: Native,
];

#[track_caller]
pub fn metric(page: &str, name: &str) -> f64 {
    let value = page.lines().find_map(|line| line.strip_prefix(&format!("jobcell_{name} ")));
    value.unwrap_or_else(|| panic!("no {name} in {page}")).parse().unwrap()
}

fn metrics_count_what_happened_and_pass_promtool() {
    let _agent = Agent::start("--cpus 3 --memory 1G");
    assert_eq!(metric(&ok("metrics"), r#"jobs_ended_total{outcome="out_of_memory"}"#), 0.0);
    ok("submit --wait --array 1-2 true");
    jobcell("submit --wait false").status(1);
    jobcell("submit --wait --memory 16M --grow-memory 32M misbehave alloc 64").status(137);
    ok("submit --hold --array 1-50 true");
    ok("kill 4:1-20");
    ok("submit --memory 64M misbehave hold 20 600000");
    wait_until("its memory", || metric(&ok("metrics"), "used_memory_bytes") >= 20.0 * MIB as f64);
    ok("rm 2");

    let page = ok("metrics");
    for (name, value) in [
        ("capacity_cpus", 3),
        ("capacity_memory_bytes", 1 << 30),
        ("reserved_memory_bytes", 64 << 20),
        (r#"jobs{state="running"}"#, 1),
        (r#"jobs{state="held"}"#, 30),
        (r#"jobs{state="succeeded"}"#, 2),
        (r#"jobs{state="failed"}"#, 21),
        (r#"jobs_ended_total{outcome="exited"}"#, 3),
        (r#"jobs_ended_total{outcome="canceled"}"#, 20),
        (r#"jobs_ended_total{outcome="out_of_memory"}"#, 2),
        ("jobs_failed_total", 23),
        (r#"job_duration_seconds_bucket{le="600"}"#, 5),
        ("job_duration_seconds_count", 5),
    ] {
        assert_eq!(metric(&page, name), f64::from(value), "{name}");
    }
    assert!(metric(&page, "oom_kills_total") >= 1.0 && metric(&page, "cpu_seconds_total") > 0.0);
    cli("jobcell metrics >page && promtool check metrics <page").run().status(0);
    kill_all();
}

fn the_request_that_is_proposed_fits() {
    let _agent = Agent::start("--cpus 8 --memory 1G");
    write("sizes", "8\n24\n16\n");
    ok("submit --wait --memory 512M --timeout 1h --each sizes misbehave hold {} 300");
    let sizing = json("rightsize 1");
    let (memory, mib) = (&sizing["memory_bytes"], |value: &Value| value.as_f64().unwrap() / MIB as f64);
    assert!(mib(&memory["asked"]) == 512.0 && memory["most_by"] == "1:2" && sizing["certain"] == true, "{sizing}");
    assert!((16.0..24.0).contains(&mib(&memory["median"])) && (24.0..32.0).contains(&mib(&memory["most"])), "{sizing}");
    assert!(sizing["at_once"]["asked"] == 2 && sizing["at_once"]["fit"].as_u64() > Some(2), "{sizing}");
    let options = sizing["fit"]["options"].as_str().unwrap();
    assert!(ok("rightsize 1").contains(&format!("This would have fitted: {options}\n")));
    assert!(options.contains("--request-cpus") && options.contains("--timeout"), "{options}");
    ok(format_args!("submit --wait {options} --timeout 1h --each sizes misbehave hold {{}} 1"));
    assert!((32.0..=48.0).contains(&mib(&show("2:1")["request"]["memory_bytes"])), "{options}");
}

fn a_job_that_ran_out_of_memory_makes_it_a_guess() {
    let _agent = Agent::start("");
    write("sizes", "1\n100\n1\n");
    ok("submit --hold --memory 32M --each sizes misbehave alloc");
    jobcell("rightsize 1").refused("no job of 1 has run and ended");
    jobcell("rightsize 2").refused("there is no job 2");
    cli("jobcell release 1:1-2 && jobcell wait 1:1-2").run().status(1);
    let text = ok("rightsize 1");
    for words in
        ["2 of 3 jobs measured", "1 of 3 jobs ran out of memory", "1 of 3 jobs had not ended", "Try: --memory 64MiB"]
    {
        assert!(text.contains(words), "{text}");
    }
}

fn exports_have_every_job_and_no_formula() {
    let _agent = Agent::start("");
    let lines = ["=1+1", "@SUM(A1)", "-2", "1e5", "a;=b,\"c\"", "\x1b[2Jé", "true"];
    write("lines", lines.join("\n"));
    jobcell("submit --wait --id sept2 --each lines {}").status(1);
    ok("submit --hold --array 1-1500 sleep 1");

    let objects: Vec<Value> = ok("export").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(Value::from(objects.clone()), json("ps --all"));
    assert!(objects.len() == 1507 && objects.iter().zip(lines).all(|(job, line)| job["command"][0] == line));

    cli("jobcell export sept2 --format CSV >table").run().status(0);
    let read =
        "import csv, json; print(json.dumps(list(csv.DictReader(open('table', encoding='utf-8'), strict=True))))";
    let rows: Vec<Value> = serde_json::from_str(&sh(format!("python3 -c \"{read}\"")).run().output()).unwrap();
    assert_eq!(column(&rows, "command"), r#"'=1+1 ''@SUM(A1)' '-2 '1e5 ''a;'=b,"c"' ''\u{1b}[2Jé' 'true"#);
    assert_eq!([column(&rows[..2], "id"), column(&rows[..2], "index")], ["'sept2 'sept2", "1 2"]);
    assert_eq!(column(&rows[5..], "exit_status"), "127 0");
    assert_eq!(column(&rows[6..], "memory_peak_bytes"), objects[6]["report"]["usage"]["memory_peak_bytes"].to_string());
    jobcell("export 9 --format csv").refused("there is no job 9");
    assert_eq!(cli("jobcell export --format csv | head -1 | cut -d, -f1").run().stderr, "");
}
