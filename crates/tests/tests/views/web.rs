//! The server of `jobcell web`: whom it answers, and with what.

use std::{fs, net::TcpStream, os::unix::fs::PermissionsExt, path::Path};

use jobcell_tests::{Process, Running, Signal, Test, read, server::Daemon, sh, tests, wait_until, write};
use serde_json::Value;

use crate::common::*;

pub const TESTS: &[Test] = tests![
    only_the_token_from_its_own_origin_is_served: Native,
    the_token_is_kept_from_other_users: Native,
    prometheus_scrapes_with_a_token_that_can_do_nothing_else: Native,
    idle_connections_do_not_use_up_its_descriptors: Native,
    an_agent_that_it_has_started_is_reaped: Native,
];

/// `jobcell web`, until it is dropped.
pub struct Dashboard {
    running: Option<Running>,
    pub url: String,
    pub token: String,
    /// The file that opens it.
    pub file: String,
}

impl Dashboard {
    pub fn start(options: &str) -> Self {
        let mut running = cli(format_args!("jobcell web --json {options}")).through("exec").start();
        let greeting: Value = serde_json::from_str(&running.line()).unwrap();
        let [url, token, file] = ["url", "token", "file"].map(|field| greeting[field].as_str().unwrap().to_owned());
        Self { running: Some(running), url, token, file }
    }

    fn host(&self) -> &str {
        self.url.trim_start_matches("http://").trim_end_matches('/')
    }

    /// The whole answer to curl, which gives no token unless `options` do.
    fn answer(&self, path: &str, options: &str) -> String {
        sh(format!("curl -sSi --noproxy '*' '{}{path}' {options}", self.url)).run().output()
    }

    fn status(&self, path: &str, options: &str) -> String {
        self.answer(path, options).split(' ').nth(1).unwrap().into()
    }
}

impl Drop for Dashboard {
    fn drop(&mut self) {
        self.running.take().unwrap().end_with(Signal::INT).status(0);
        assert!(!Path::new(&self.file).exists(), "the token's file is left");
    }
}

fn only_the_token_from_its_own_origin_is_served() {
    let _agent = Agent::start("");
    ok("submit --hold true");
    let web = Dashboard::start("");
    let (token, host) = (format!("--oauth2-bearer {}", web.token), web.host());
    for (options, status) in [
        (String::new(), "401"),
        ("-H 'Authorization: Bearer '".into(), "401"),
        (format!("--oauth2-bearer {}", &web.token[1..]), "401"),
        (format!("--cookie token={}", web.token), "401"),
        (format!("{token} -H 'Host: localhost.example'"), "403"),
        (format!("{token} -H 'Origin: http://site.example'"), "403"),
        (format!("{token} -H 'Origin: http://127.0.0.1:1'"), "403"),
        (format!("{token} -H 'Origin: null'"), "403"),
        (format!("{token} -H 'Sec-Fetch-Site: same-site'"), "403"),
    ] {
        for (path, body) in [("v1/jobs/1", ""), ("v1/jobs/1/kill", "-d {}"), ("metrics", ""), ("nothing", "")] {
            assert_eq!(web.status(path, &format!("{options} {body}")), status, "{path} {options}");
        }
    }
    assert_eq!(web.status("", "-H 'Host: site.example'"), "403");
    // The token starts no command of its bearer's choice.
    for path in ["v1/jobs", "v1/jobs/1/exec", "v1/agent/drain"] {
        assert_eq!(web.status(path, &format!(r#"{token} -d '{{"command": ["true"]}}'"#)), "404");
    }
    assert_eq!(ps("--all", "state"), "held");

    let page = web.answer("", "");
    assert!(
        page.contains("default-src 'none'; script-src 'self';") && page.contains("frame-ancestors 'none'"),
        "{page}"
    );
    assert!(!page.contains("set-cookie") && !page.contains("access-control"), "{page}");
    assert!(web.answer("v1/search?limit=x", &token).contains(r#""code":"invalid""#));
    assert_eq!(
        web.status("v1/jobs/1", &format!("{token} -H 'Host: localhost:8' -H 'Origin: http://localhost:8'")),
        "200"
    );
    assert_eq!(web.status("v1/jobs/1/kill", &format!("{token} -H 'Origin: http://{host}' -d {{}}")), "200");
    assert_eq!(ps("--all", "state"), "ended");
}

fn the_token_is_kept_from_other_users() {
    let _agent = Agent::start("");
    let (web, other) = (Dashboard::start(""), Dashboard::start(""));
    assert!(web.token.len() == 32 && web.token != other.token && read(&web.file).contains(&web.token));
    assert_eq!(fs::metadata(&web.file).unwrap().permissions().mode() & 0o777, 0o600);
    assert!(Process::all().iter().all(|process| !process.file("cmdline").contains(&web.token)));
    let port = web.host().rsplit(':').next().unwrap();
    assert_eq!(sh(format!("ss -Hltn sport = {port} | awk '{{ print $4 }}'")).run().output(), web.host());
    jobcell(format_args!("web --port {port}")).refused("cannot listen on port");
}

fn idle_connections_do_not_use_up_its_descriptors() {
    let _agent = Agent::start("");
    let web = Dashboard::start("");
    let _idle: Vec<_> = (0..400).map(|_| TcpStream::connect(web.host()).unwrap()).collect();
    assert_eq!(web.status("v1/overview", &format!("--oauth2-bearer {}", web.token)), "200");
    let server = Process::named("jobcell-view").pop().unwrap().status("Pid");
    assert!(fs::read_dir(format!("/proc/{server}/fd")).unwrap().count() < 200);
}

fn an_agent_that_it_has_started_is_reaped() {
    let web = Dashboard::start("");
    for _ in 0..2 {
        assert_eq!(web.status("v1/overview", &format!("--oauth2-bearer {}", web.token)), "200");
        let agent = json("status")["pid"].as_u64().unwrap() as u32;
        Process::new(agent).signal(Signal::TERM);
        wait_until("the agent to be reaped", || !Path::new(&format!("/proc/{agent}")).exists());
    }
}

fn prometheus_scrapes_with_a_token_that_can_do_nothing_else() {
    let _agent = Agent::start("--cpus 7");
    write("token", "short\n");
    jobcell("web --metrics-token-file token").refused("at least 16 characters");
    jobcell("web --metrics-token-file absent").refused("cannot read absent");
    write("token", "\u{feff}0123456789abcdef\r\n");
    let web = Dashboard::start("--metrics-token-file token");
    let statuses = ["metrics", "v1/overview"].map(|path| web.status(path, "--oauth2-bearer 0123456789abcdef"));
    assert_eq!(statuses, ["200", "401"]);

    write("token", "0123456789abcdef\n");
    let job = format!("authorization: {{credentials_file: token}}, static_configs: [targets: ['{}']]", web.host());
    write("config", format!("scrape_configs: [{{job_name: jobcell, scrape_interval: 1s, {job}}}]"));
    let options = "--config.file config --storage.tsdb.path data --web.listen-address 127.0.0.1:$PORT";
    let prometheus = Daemon::start(".".as_ref(), &format!("exec prometheus {options}"));
    let query = format!("curl -s --noproxy '*' http://{}/api/v1/query?query=jobcell_capacity_cpus", prometheus.host);
    wait_until("a scrape", || sh(&query).run().stdout.contains(r#","7"]"#));
}
