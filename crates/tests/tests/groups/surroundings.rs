//! Groups in images and on a CNI bridge.

use std::time::Duration;

use jobcell_core::Outcome;
use jobcell_tests::{LAYOUT, Script, Signal, Test, jitter, repeats, scratch, sh, tests, wait_until, write};
use serde_json::json;

use crate::{
    common::{Agent, cli, ends, ok},
    describe, group, job, outcomes,
};

pub const TESTS: &[Test] = tests![
    members_and_attempts_each_have_an_unchanged_image: Confinement,
    a_server_and_its_client_on_a_bridge_leave_nothing_however_they_end: Native + Confinement,
];

fn members_and_attempts_each_have_an_unchanged_image() {
    let layout = |name| format!(r#"{LAYOUT} {name} '{{"Env":["WHO={name}","PATH=/bin"]}}' 1.tar"#);
    let files = "mkdir -p 1/bin; cp /bin/busybox 1/bin; ln -s busybox 1/bin/sh; tar -cf 1.tar -C 1 .";
    sh(format!("{files}; {}; {}", layout("one"), layout("two"))).run().output();
    let script = "[ ! -e /mark ] && : >/mark && echo $WHO $A $OUTSIDE $JOBCELL_RESTARTS >>$JOBCELL_SCRATCH/log";
    let twice = format!("{script}; [ $JOBCELL_RESTARTS = 1 ]");
    let members = [
        ("a", &*twice, "image = './two'; restart = 'on-failure'; restart_delay = '10ms'"),
        ("b", "cat log", "after = ['a']"),
    ];
    let ended = group("scratch = true; env.A = 'all'", &members).after("export OUTSIDE=1").run();
    assert_eq!(ended.output(), "two all 0\ntwo all 1");
    let members = [("a", script, ""), ("b", script, "image = './two'; after = ['a']"), ("c", script, "after = ['b']")];
    group("image = './one'; output = ['log']", &members).run().exited(0);
    assert_eq!(jobcell_tests::read("log"), "one\ntwo\none\n");
}

/// Makes the network `lan`, in a network namespace of the test's own.
fn make_bridge() {
    jobcell_sys::unshare(rustix::thread::UnshareFlags::NEWNET).and_then(|()| jobcell_sys::raise_loopback()).unwrap();
    let addresses = json!({"type": "host-local", "subnet": "10.99.0.0/24", "dataDir": scratch().join("addresses")});
    let bridge = json!({"type": "bridge", "bridge": "lan0", "isGateway": true, "ipam": addresses});
    std::fs::create_dir("networks").unwrap();
    write("networks/lan.conflist", json!({"cniVersion": "1.0.0", "name": "lan", "plugins": [bridge]}).to_string());
}

fn with_networks(script: Script) -> Script {
    script.after("export NETCONFPATH=$HOME/networks CNI_PATH=/usr/lib/cni")
}

fn remains() -> String {
    let files = "find home/networks home/stewards home/scratch -mindepth 1 2>/dev/null; find . -name '10.99.*'";
    sh(format!("{files}; ip -o link show type veth")).run().output()
}

fn a_server_and_its_client_on_a_bridge_leave_nothing_however_they_end() {
    make_bridge();
    let describe_with = |then: &str| {
        let client = format!("echo $JOBCELL_ADDRESS; busybox wget -qO- http://$JOBCELL_ADDRESS/; {then}");
        let web = "echo hello >index.html; exec busybox httpd -f";
        let members = [("web", web, "role = 'sidecar'; health.http = 80"), ("client", &client, "after = ['web']")];
        describe("network = 'lan'; scratch = true; memory = '64M'", &members);
    };
    describe_with("sleep 99");
    let start = || with_networks(job("--file group.toml")).start();
    let began = std::time::Instant::now();
    let mut running = start();
    let address = running.line();
    assert_eq!((address.starts_with("10.99.0."), &*running.line()), (true, "hello"));
    let whole = began.elapsed();
    let from_outside = with_networks(job(format!("--network lan busybox wget -qO- http://{address}/")));
    assert_eq!(from_outside.run().output(), "hello");
    assert_eq!(
        outcomes(&running.end_with(Signal::TERM).outcome(Outcome::Canceled, 143)),
        "web:canceled client:canceled"
    );
    assert_eq!(remains(), "");

    for round in 0..repeats(12) {
        let running = start();
        running.process().descendant("jobcell-steward");
        jitter(round, whole);
        assert_eq!(running.end_with([Signal::TERM, Signal::KILL][round % 2]).report().outcome, Outcome::Canceled);
        wait_until("the network to go", || remains().is_empty());
    }

    describe_with("");
    for round in 0..repeats(6) {
        let agent = Agent::start_with("", with_networks);
        let id = cli("jobcell submit --file group.toml").run().output();
        jitter(round, whole.min(Duration::from_secs(1)));
        agent.crash();
        let _agent = Agent::start_with("", with_networks);
        assert_eq!(outcomes(&ends(&id, Outcome::Exited, 0)), "web:canceled client:exited");
        assert!(ok(format!("logs {id}")).ends_with("\nhello"));
        wait_until("the network to go", || remains().is_empty());
    }
}
