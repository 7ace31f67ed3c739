//! The requests of `web` and `top`, through the dashboard's server.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    process::{Child, Command, Stdio},
};

use jobcell_tests::{Process, Signal, write};
use serde_json::Value;

use crate::{
    contenders::{TRUE, launch},
    measure::{Target, judge, medians, time},
    queue::{Agent, agent_with},
};

const JOBS: usize = 100_000;
const RUNNING: usize = 1000;

struct Dashboard {
    process: Child,
    host: String,
    token: String,
}

impl Dashboard {
    fn new(agent: &Agent) -> Self {
        let mut process = agent.command("web --json").stdout(Stdio::piped()).spawn().expect("jobcell");
        let mut line = String::new();
        BufReader::new(process.stdout.as_mut().expect("a pipe")).read_line(&mut line).expect("its address");
        let greeting: Value = serde_json::from_str(&line).expect("JSON");
        let [url, token] = ["url", "token"].map(|field| greeting[field].as_str().expect("a string"));
        Self { process, host: url.trim_start_matches("http://").trim_end_matches('/').into(), token: token.into() }
    }

    fn get(&self, path: &str) -> String {
        let (mut stream, mut answer) = (TcpStream::connect(&self.host).expect("the dashboard"), String::new());
        let head = format!("GET /{path} HTTP/1.0\r\nHost: localhost\r\nAuthorization: Bearer {}\r\n\r\n", self.token);
        stream.write_all(head.as_bytes()).and_then(|()| stream.read_to_string(&mut answer)).expect("an answer");
        assert!(answer.starts_with("HTTP/1.0 200"), "{path}: {answer}");
        answer.split_once("\r\n\r\n").expect("a body").1.into()
    }

    /// Asks for pages until it has `limit` jobs or there are no more, as the page and `top` do. Gives how many it has.
    fn search(&self, query: &str, limit: usize) -> usize {
        let (mut found, mut next) = (0, Some(String::new()));
        while let Some(page) = next.filter(|_| found < limit) {
            let page = self.get(&format!("v1/search?{query}&limit={}{page}", limit - found));
            let page: Value = serde_json::from_str(&page).expect("JSON");
            found += page["jobs"].as_array().expect("jobs").len();
            next = page["next"].as_str().map(|next| format!("&page={next}"));
        }
        found
    }

    /// One refresh of a list, which must have this many rows.
    fn refresh(&self, query: &str, limit: usize, rows: usize) {
        self.get("v1/overview");
        self.get("v1/running");
        assert_eq!(self.search(query, limit), rows, "{query}");
    }
}

impl Drop for Dashboard {
    fn drop(&mut self) {
        Process::new(self.process.id()).signal(Signal::TERM);
        self.process.wait().expect("the dashboard's status");
    }
}

fn measure(what: &str, most_millis: f64, work: impl Fn()) {
    let [median] = medians(if most_millis > 500.0 { 3 } else { 15 }, 1, [(what, &mut || time(&work))]);
    judge("ms", median * 1e3, Target::AtMost(most_millis));
}

/// An agent with an ended array from `--each`, of which one job has run and the others are copies.
fn agent_with_an_ended_array() -> Agent {
    let mut agent = Agent::new("--cpus 1000");
    let lines = agent.path("lines");
    write(&lines, (1..=JOBS).map(|line| format!("input-{line}.dat\n")).collect::<String>());
    agent.run(&format!("submit --hold --each {} --memory 128M {TRUE}", lines.display()));
    agent.run("release 1:1");
    agent.run("wait 1:1");
    agent.end(Signal::TERM);
    let script = format!(
        "DELETE FROM jobs WHERE first > 1;
         CREATE TEMP TABLE copies AS SELECT jobs.*, value FROM jobs, generate_series(2, {JOBS});
         UPDATE copies SET first = value, last = value; ALTER TABLE copies DROP COLUMN value;
         INSERT INTO jobs SELECT * FROM copies"
    );
    launch(Command::new("sqlite3").arg(agent.path("state/store.db")).arg(script));
    agent.start();
    agent
}

pub fn at_100_000_jobs() {
    println!("with 100,000 ended jobs, each a submission of its own, and a held array of as many");
    {
        let agent = agent_with(JOBS);
        let web = Dashboard::new(&agent);
        measure("web: the first page", 100.0, || web.refresh("", 50, 50));
        measure("web: the last page", 100.0, || web.refresh("page=51:0", 50, 50));
        measure("web: a job's page", 100.0, || {
            ["", "/explanation", "/logs"].iter().for_each(|part| drop(web.get(&format!("v1/jobs/7{part}"))));
        });
        measure("web: a search that finds nothing", 500.0, || web.refresh("text=absent", 50, 0));
        measure("top: the active jobs", 100.0, || web.refresh("stage=waiting", 200, 1));
        measure("top: the ended jobs", 100.0, || web.refresh("stage=ended", 200, 200));
        measure("a scrape of the metrics", 100.0, || drop(web.get("metrics")));
    }
    println!("  with an ended array of 100,000");
    let agent = agent_with_an_ended_array();
    let web = Dashboard::new(&agent);
    measure("web: its list", 100.0, || web.refresh("id=1", 50, 50));
    measure("web: a search of every line", 3000.0, || web.refresh("text=input-1.dat", 50, 1));
    measure("rightsize", 3000.0, || drop(web.get("v1/jobs/1/rightsize")));
    measure("export as CSV", 3000.0, || assert_eq!(web.get("v1/jobs/1/export.csv").lines().count(), JOBS + 1));
    agent.fill(RUNNING);
    measure("top: 1,000 running jobs beside it", 500.0, || web.refresh("stage=waiting", 200, 0));
}
