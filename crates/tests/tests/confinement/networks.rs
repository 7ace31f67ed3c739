//! `--network host` and `none`, and ports of the host.

use std::{collections::BTreeSet, net::TcpListener};

use jobcell_tests::{Need, Signal, Test, job, tests};

use crate::common::*;

pub const TESTS: &[Test] = tests![
    only_the_hosts_network_reaches_the_host: Confinement,
    each_job_gets_ports_of_its_own,
    a_job_is_confined_wholly_or_not_at_all,
];

fn only_the_hosts_network_reaches_the_host() {
    leave_the_hosts_network();
    ok("ip link add outer type veth peer name other");
    let _server = TcpListener::bind("127.0.0.1:7000").unwrap();
    let script = "bash -c 'ls /sys/class/net | grep outer; echo >/dev/tcp/127.0.0.1/7000'";
    for caller in CALLERS {
        for options in ["--network none", "--sandbox"] {
            let ended = job_of(caller, format_args!("{options} {script}")).run();
            assert!(ended.stdout.is_empty() && ended.stderr.contains("Connection refused"), "{ended}");
        }
        for options in ["--network host", "--sandbox --network HOST"] {
            job_of(caller, format_args!("{options} {script}")).run().exited(0);
        }
    }
    assert_eq!(job("--network none jobcell run --memory 32M echo nested").run().output(), "nested");
}

fn each_job_gets_ports_of_its_own() {
    leave_the_hosts_network();
    let script = "sh -c 'echo $PORT_HTTP $PORT_MY_DB $((PORT - PORT0 + PORT1 - HOST_PORT_MY_DB)); exec cat'";
    let mut jobs = CALLERS.map(|caller| job_of(caller, format_args!("--port http --port my-db {script}")).start());
    let lines = jobs.each_mut().map(|job| job.line());
    let ports: BTreeSet<u16> = lines.iter().flat_map(|line| line.split(' ')).map(|it| it.parse().unwrap()).collect();
    assert!(ports.len() == 5 && ports.contains(&0) && ports.range(1..20_000).count() == 0, "{lines:?}");

    let (taken, _server) = (ports.last().unwrap(), TcpListener::bind("127.0.0.1:7000").unwrap());
    job(format_args!("--port {taken} true")).run().refused("is in use");
    job("--port 7000 true").run().refused("is in use");
    job("--port 7000/udp true").run().exited(0);
    jobs.into_iter().for_each(|job| _ = job.end_with(Signal::KILL).report());
    job(format_args!("--port {taken} true")).run().exited(0);
    job("--port 8080:80 true").run().refused("cannot be mapped");
    job("--sandbox --port http true").run().refused("needs a network");
}

fn a_job_is_confined_wholly_or_not_at_all() {
    for options in ["--network none", "--sandbox"] {
        let ended = job(format_args!("{options} true")).run();
        if Need::Confinement.is_met() {
            ended.exited(0);
        } else {
            ended.refused("Linux 5.12");
        }
    }
}
