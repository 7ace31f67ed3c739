//! `--network NAME`, with Debian's CNI plugins. Each test's "host" is a network namespace of its own.

use std::{
    fmt::Display,
    io::{Read, Write},
    net::{TcpStream, UdpSocket},
    path::Path,
    time::Duration,
};

use jobcell_core::{CleanupState, Outcome};
use jobcell_tests::{
    Script, Signal, Test, in_parallel, jitter, job, read, repeats, scratch, sh, tests, wait_for_file, wait_until_clean,
    write,
};
use serde_json::{Value, json};

use crate::{common::*, shared};

pub const TESTS: &[Test] = tests![
    jobs_talk_over_a_bridge_and_through_a_port: Native + Confinement,
    names_are_resolved_inside: Native + Confinement,
    del_follows_add_after_a_crash: Native + Confinement,
    a_cancel_or_crash_at_any_time_leaves_nothing: Native + Confinement,
    overlapping_jobs_never_stall: Native + Confinement,
    plugins_are_chained_and_undone_in_reverse: Confinement,
    a_plugin_that_hangs_is_bounded: Confinement,
    a_failed_del_is_reported_and_tried_again: Confinement,
    mistakes_are_named: Confinement,
    a_configuration_is_read_as_the_specification_says: Native + Confinement,
    a_member_joins_only_shared_networks: Confinement,
];

const SETTINGS: &str = "export JOBCELL_HOME=$HOME/home NETCONFPATH=$HOME/networks CNI_PATH=$HOME:/usr/lib/cni";
/// Notes each call, and obeys the files `ADD-NAME` and `DEL-NAME`.
const PLUGIN: &str = r#"#!/bin/sh
cd ${0%/*}
echo $CNI_COMMAND ${0##*/} $(grep -o '"by":"[a-z]*"') $(stat -fc %T $CNI_NETNS) >>calls
[ -e $CNI_COMMAND-${0##*/} ] && . ./$CNI_COMMAND-${0##*/}
[ $CNI_COMMAND = DEL ] || echo '{"by": "'${0##*/}'"}'
"#;

fn configure(name: &str, plugins: Value) {
    std::fs::create_dir_all("networks").unwrap();
    let configuration = json!({"cniVersion": "1.0.0", "name": name, "plugins": plugins});
    write(format!("networks/{name}.conflist"), configuration.to_string());
}

/// The network `lan`.
fn make_bridge(dns: Value) {
    leave_the_hosts_network();
    let addresses = json!({"type": "host-local", "subnet": "10.99.0.0/24", "dataDir": scratch().join("addresses")});
    let bridge = json!({"type": "bridge", "bridge": "lan0", "isGateway": true, "ipam": addresses, "dns": dns});
    configure("lan", json!([bridge, {"type": "portmap", "capabilities": {"portMappings": true}}]));
}

/// The network `fake`, of the plugins `first` and `second`.
fn make_fake() {
    leave_the_hosts_network();
    ["first", "second"].into_iter().for_each(|name| write(name, PLUGIN));
    ok("chmod +x first second");
    configure("fake", json!([{"type": "first"}, {"type": "second"}]));
}

fn joined(arguments: impl Display) -> Script {
    job(format_args!("--network {arguments}")).after(SETTINGS)
}

fn collect() {
    sh("jobcell-steward --gc").after(SETTINGS).run().status(0);
}

#[track_caller]
fn assert_nothing_is_left() {
    let rules = "{ iptables-save | grep -E 'dnat name|--to-destination' || true; }";
    let left =
        format!("find home/networks home/stewards -type f; find . -name '10.99.*'; ip -o link show type veth; {rules}");
    assert_eq!(ok(left), "");
}

/// The calls so far, which are then forgotten.
fn calls() -> String {
    ok("cat calls; rm calls").replace("\"by\":", "").replace('"', "").replace(" nsfs", "").replace('\n', ", ")
}

fn jobs_talk_over_a_bridge_and_through_a_port() {
    make_bridge(json!({}));
    let serve = "import os, socket; server = socket.create_server(('', 80)); \
        print(os.environ['JOBCELL_ADDRESS'], os.environ['HOST_PORT_WEB'], flush=True)\n\
        while True: server.accept()[0].sendall(b'hello')";
    let mut server = joined(format_args!("lan --port web=80 --port 8080:80 python3 -c \"{serve}\"")).start();
    let line = server.line();
    let (address, port) = line.split_once(' ').unwrap();
    let client = joined(format_args!("lan --sandbox bash -c 'cat </dev/tcp/{address}/80'")).run();
    assert_eq!(client.output(), "hello");
    for port in [port, "8080"] {
        let mut greeting = String::new();
        TcpStream::connect(format!("10.99.0.1:{port}")).unwrap().read_to_string(&mut greeting).unwrap();
        assert_eq!(greeting, "hello");
    }
    joined("lan --port 8080:81 true").run().refused("port 8080 is in use");
    server.end_with(Signal::TERM).outcome(Outcome::Canceled, 143);
    assert_nothing_is_left();
}

fn names_are_resolved_inside() {
    make_bridge(json!({"nameservers": ["10.99.0.1"], "search": ["example"]}));
    let server = UdpSocket::bind("0.0.0.0:53").unwrap();
    server.set_read_timeout(Some(jobcell_tests::PATIENCE)).unwrap();
    for options in ["", "--sandbox"] {
        let lookup =
            joined(format_args!("lan {options} python3 -c 'import socket; print(socket.gethostbyname(\"db\"))'"));
        let (lookup, mut packet) = (lookup.start(), vec![0; 512]);
        let (length, client) = server.recv_from(&mut packet).unwrap();
        packet.truncate(length);
        assert!(packet.windows(11).any(|name| name == b"\x02db\x07example"), "{packet:?}");
        // The question comes back as a response with one answer: the same name has the address 10.1.2.3.
        (packet[2], packet[3], packet[7]) = (0x81, 0x80, 1);
        packet.write_all(&[0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 10, 1, 2, 3]).unwrap();
        server.send_to(&packet, client).unwrap();
        assert_eq!(lookup.finish().output(), "10.1.2.3");
    }

    // Without servers of its own, a network has the host's, but for those on loopback.
    make_fake();
    make_root("");
    ok("printf 'nameserver 127.0.0.53\nsearch a\n' >stub; mount --bind stub /etc/resolv.conf");
    ok("mkdir -p /run/systemd/resolve; echo nameserver 10.0.0.2 >/run/systemd/resolve/resolv.conf");
    assert_eq!(joined("fake --rootfs root cat /etc/resolv.conf").run().output(), "nameserver 10.0.0.2");
    assert_eq!(job("--rootfs root cat /etc/resolv.conf").run().output(), "nameserver 127.0.0.53\nsearch a");
    ok("umount /etc/resolv.conf");
}

fn del_follows_add_after_a_crash() {
    make_bridge(json!({}));
    let running = joined("lan --port 80 sh -c 'echo ready; sleep 600'").start().ready();
    running.process().descendant("jobcell-steward").signal(Signal::KILL);
    running.finish();
    wait_until_clean();
    assert!(ok("iptables-save").contains("dnat name") && Path::new("addresses/lan/10.99.0.2").exists());
    ok("rm -r networks");
    job("--scratch true").after(SETTINGS).run().exited(0);
    assert_nothing_is_left();
}

fn a_cancel_or_crash_at_any_time_leaves_nothing() {
    make_bridge(json!({}));
    for round in 0..24 {
        let running = joined("lan --port 80 sleep 600").start();
        let steward = running.process().descendant("jobcell-steward");
        jitter(round, Duration::from_millis(150));
        match round % 3 {
            0 => running.signal(Signal::TERM),
            1 => running.signal(Signal::KILL),
            _ => steward.signal(Signal::KILL),
        }
        running.finish();
        wait_until_clean();
        collect();
    }
    assert_nothing_is_left();
}

fn overlapping_jobs_never_stall() {
    make_bridge(json!({}));
    in_parallel(8, repeats(100), |_| _ = joined("lan --memory 32M test -e /sys/class/net/eth0").run().exited(0));
    assert_nothing_is_left();
}

fn plugins_are_chained_and_undone_in_reverse() {
    make_fake();
    joined("fake sh -c 'echo job >>calls; exit 3'").run().exited(3);
    assert_eq!(calls(), "ADD first, ADD second first, job, DEL second second, DEL first second");

    write("ADD-second", r#"echo '{"code": 7, "msg": "no luck"}'; exit 1"#);
    write("DEL-second", "exit 1");
    let ended = joined("fake echo ran").run();
    ended.refused("cannot join the network fake: the plugin second says: no luck");
    ended.outcome(Outcome::FailedToStart, 125);
    assert_eq!(calls(), "ADD first, ADD second first, DEL second first, DEL first first");
    assert_nothing_is_left();
}

fn a_plugin_that_hangs_is_bounded() {
    make_fake();
    write("ADD-first", "touch hanging; trap '' TERM; setsid sleep 600");
    let running = joined("fake echo ran").start();
    wait_for_file("hanging");
    running.end_with(Signal::TERM).outcome(Outcome::Canceled, 143);
    assert_eq!(calls(), "ADD first, DEL first");
    let impatient = || joined("fake true").after("export JOBCELL_CNI_TIMEOUT=2").run();
    impatient().refused("the plugin first has not answered in 2s");
    assert_eq!(calls(), "ADD first, DEL first");

    ok("mv ADD-first DEL-second");
    assert_eq!(impatient().status(0).report().cleanup.state, CleanupState::Stuck);
    assert!(calls().ends_with("DEL second second, DEL first second"));
    job("--scratch true").after(SETTINGS).run().exited(0);
    ok("rm DEL-second");
    collect();
    assert_eq!(calls(), "DEL second second");
    assert_nothing_is_left();
}

fn a_failed_del_is_reported_and_tried_again() {
    make_fake();
    write("DEL-first", "echo busy >&2; exit 1");
    let report = joined("fake true").run().status(0).says("the plugin first says: busy").report();
    assert_eq!((report.outcome, report.cleanup.state), (Outcome::Exited, CleanupState::Stuck));
    ok("rm DEL-first calls");
    job("--scratch true").after(SETTINGS).run().exited(0);
    assert_eq!(read("calls"), "DEL first \"by\":\"second\" nsfs\n");
    assert_nothing_is_left();
}

fn mistakes_are_named() {
    make_fake();
    configure("odd", json!([{"type": "absent"}]));
    joined("other true").run().refused("choose from host, none, fake, odd");
    joined("odd true").run().refused("no CNI plugin absent");
    joined("fake --port 80 true").run().refused("cannot map ports");
    joined("fake true").as_user().run().refused("only root");
    write("networks/broken.conf", "{\"name\": \"other\",");
    joined("other true").run().refused("broken.conf");
    ok("truncate -s 1T networks/broken.conf");
    joined("other true").run().refused("larger than 1 MiB");
    configure("long", vec![json!({"type": "first"}); 65].into());
    joined("long true").run().refused("more than 64 plugins");
    write(
        "networks/broken.conf",
        "\u{feff}{\"cniVersion\": \"0.4.0\",\r\n\"name\": \"other\", \"type\": \"first\"}\r\n",
    );
    joined("other true").run().exited(0);
}

fn a_configuration_is_read_as_the_specification_says() {
    make_fake();
    write("first", "#!/bin/sh\ncd ${0%/*}; cat >input-$CNI_COMMAND; cat result");
    let versions = json!({"name": "new", "cniVersion": "0.4.0", "cniVersions": ["0.3.1", "1.0.0", "9.0.0"]});
    write("networks/new.conflist", versions.to_string());
    write("networks/0.conf", r#"{"name": "new", "type": "absent"}"#);
    ok(
        r#"mkdir networks/new; echo '{"type": "first", "capabilities": {"portMappings": true}, "own": 1}' >networks/new/a.conf"#,
    );
    let interfaces = json!([{"name": "br0"}, {"name": "lo", "sandbox": "/n"}, {"name": "eth0", "sandbox": "/n"}]);
    let ips = [0, 1, 2].map(|at| json!({"interface": at, "address": format!("10.0.0.{at}/24")}));
    for result in [json!({"interfaces": interfaces, "ips": ips}), json!({"ip4": {"ip": "10.0.0.2/24"}})] {
        write("result", result.to_string());
        assert_eq!(joined("new --port 8080:80 printenv JOBCELL_ADDRESS").run().output(), "10.0.0.2");
    }
    let mappings = json!({"portMappings": [{"hostPort": 8080, "containerPort": 80, "protocol": "tcp"}]});
    assert_eq!(
        serde_json::from_str::<Value>(&read("input-ADD")).unwrap(),
        json!({"cniVersion": "1.0.0", "name": "new", "type": "first", "own": 1, "runtimeConfig": mappings})
    );
    write("result", "");
    joined("new true").run().refused("has printed no result");
    write("ADD-second", r#"printf '{\n"msg": "no luck"\n}' >&2; exit 1"#);
    write("networks/new/a.conf", r#"{"type": "second"}"#);
    joined("new true").run().refused("says: no luck");
    write("networks/new.conflist", r#"{"name": "new", "loadOnlyInlinedPlugins": true}"#);
    joined("new true").run().refused("lacks a plugin");
    assert_nothing_is_left();
}

fn a_member_joins_only_shared_networks() {
    make_fake();
    let first = json!({"type": "first", "capabilities": {"portMappings": true}});
    write(
        "networks/open.conflist",
        json!({"name": "open", "jobcell": {"shared": true}, "plugins": [first]}).to_string(),
    );
    let agent = shared::start_agent("env NETCONFPATH=$HOME/networks CNI_PATH=$HOME", "--group 4000");
    shared::assert_refused(shared::ANN, "--network fake", "is root's");
    shared::assert_refused(shared::ANN, "--network open --port 22:22", "only root may choose");
    assert_eq!(
        shared::submit(shared::ANN, "--network open --port 80 sh -c 'id -u; echo $PORT'"),
        (0, "4001\n80".into())
    );
    agent.end_with(Signal::TERM);
}
