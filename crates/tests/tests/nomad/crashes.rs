//! Plugins, clients and servers that die under an array.

use std::collections::BTreeSet;

use jobcell_tests::{Test, nomad::Cluster, read, tests, wait_until, write};
use serde_json::{Value, json};

use crate::{HELPERS, PATHS};

pub const TESTS: &[Test] = tests![every_job_has_one_true_report_whatever_is_killed: Native];

const JOBS: usize = 1000;
/// Each job notes its start, and ends in a way that its index tells. Some wait at a gate for their index.
const SCRIPT: &str = r#"i=$JOBCELL_INDEX; echo $i >>/s/starts; echo out-$i
    while test -e /s/gate-$i; do sleep 0.1; done
    test $((i % 100)) = 50 && /helpers/misbehave alloc 200; exit $((i % 7))"#;

fn every_job_has_one_true_report_whatever_is_killed() {
    let cluster = Cluster::start(format_args!("--clients 2 {PATHS}"));
    a_thousand_jobs_outlive_the_plugins_a_client_and_the_server(&cluster);
    a_drained_node_cancels_or_hands_on(&cluster);
    a_lost_node_gives_lost_or_a_retry(&cluster);
    cluster.stop();
}

/// The option by which a node has room for so many jobs.
fn share(cluster: &Cluster, jobs: u32) -> String {
    let cores =
        cluster.get("nodes?resources=true")[0]["NodeResources"]["Cpu"]["TotalCpuCores"].as_f64().expect("cores");
    format!("--memory 32M --request-cpus {:.2} -v $NOMAD_CLUSTER_DIR/shared:/s", cores * 0.9 / f64::from(jobs))
}

fn a_thousand_jobs_outlive_the_plugins_a_client_and_the_server(cluster: &Cluster) {
    let shared = cluster.dir.join("shared");
    // Each of the four allocations has every fourth job, so four gates in a row hold all.
    let gates = |first: usize| (first..first + 4).map(|index| shared.join(format!("gate-{index}"))).collect::<Vec<_>>();
    [101, 301, 501, 701].into_iter().flat_map(gates).for_each(|gate| write(gate, ""));
    cluster.ok("install -m 666 /dev/null $NOMAD_CLUSTER_DIR/shared/starts");
    let starts =
        || read(shared.join("starts")).lines().map(|line| line.parse().expect("an index")).collect::<Vec<usize>>();
    let submit =
        format!("jobcell submit --id many --array 1-{JOBS} --wait {} -v {HELPERS} sh -c '{SCRIPT}'", share(cluster, 2));
    let mut waiting = cluster.sh(submit).start();
    assert_eq!(waiting.line(), "many:1");
    // A gate opens just before a kill, so that jobs are starting and ending then.
    let pass = |first| {
        wait_until(&format!("the gates at {first}"), || starts().len() == first + 3);
        gates(first).iter().for_each(|gate| std::fs::remove_file(gate).expect("a gate"));
        wait_until("more jobs", || starts().len() > first + 7);
    };
    pass(101);
    ["client1", "client2"].into_iter().for_each(|client| cluster.kill_plugin(client));
    pass(301);
    cluster.kill("client1");
    cluster.revive("client1");
    pass(501);
    cluster.kill("server");
    pass(701);
    wait_until("the last job, with no server", || starts().len() == JOBS);
    cluster.revive("server");

    let failures = (1..=JOBS).filter(|index| index % 7 != 0 || index % 100 == 50).count();
    let waited = waiting.finish();
    assert!(waited.status(1).stderr.contains(&format!("{failures} of 1000 jobs failed")), "{waited}");
    let mut started = starts();
    started.sort_unstable();
    assert_eq!(started, Vec::from_iter(1..=JOBS));
    let jobs = cluster.json("jobcell ps --json many");
    assert_eq!(jobs.as_array().expect("a list").len(), JOBS);
    for (job, index) in jobs.as_array().expect("a list").iter().zip(1..) {
        let (outcome, status) = if index % 100 == 50 { ("out_of_memory", 137) } else { ("exited", index % 7) };
        let found = json!([job["id"], job["attempt"], job["report"]["outcome"], job["report"]["exit_status"]]);
        assert_eq!(found, json!([format!("many:{index}"), 1, outcome, status]), "{job}");
    }
    assert_eq!(cluster.ok("jobcell events many | grep -c ended"), "1000");
    let allocations = cluster.get("job/jobcell-many/allocations");
    let nodes: BTreeSet<_> = allocations.as_array().expect("a list").iter().map(|it| it["NodeName"].as_str()).collect();
    assert_eq!(nodes.len(), 2);
    let outputs = (301..=312).map(|index| format!("out-{index}\n")).collect::<String>();
    wait_until("the clients to find the server", || cluster.run("jobcell logs many:301-312").stdout == outputs);
}

fn node(cluster: &Cluster, name: &str) -> Value {
    let nodes = cluster.get("nodes");
    nodes.as_array().expect("a list").iter().find(|node| node["Name"] == name).expect("a node")["ID"].clone()
}

/// The number of each job's last attempt, and its outcome.
fn attempts(cluster: &Cluster, id: &str) -> Value {
    let jobs = cluster.json(format_args!("jobcell ps --json {id}"));
    jobs.as_array().expect("a list").iter().map(|job| json!([job["attempt"], job["report"]["outcome"]])).collect()
}

fn a_drained_node_cancels_or_hands_on(cluster: &Cluster) {
    let submit = "jobcell submit --memory 32M --request-cpus 0.01 --array 1-2 --allocations 1";
    let script = "sh -c 'test $JOBCELL_INDEX$JOBCELL_ATTEMPT != 21 || exec sleep 600'";
    cluster.ok(format_args!("nomad node eligibility -disable {}", node(cluster, "client1")));
    cluster.ok(format_args!("{submit} --id dropped {script} && {submit} --id moved --reschedule 1 {script}"));
    wait_until("the second jobs", || cluster.ok("jobcell ps | grep -c ':2 *running' || :") == "2");
    cluster.ok(format_args!("nomad node eligibility -enable {}", node(cluster, "client1")));
    cluster.ok(format_args!("nomad node drain -enable -force -yes -detach {}", node(cluster, "client2")));
    cluster.run("jobcell wait moved; jobcell wait dropped:2").status(143);
    // Nomad 1.11 no longer replaces a drained allocation of a batch job.
    let version = cluster.get("nodes")[0]["Version"].as_str().expect("a version").to_owned();
    let replaces = version.split('.').flat_map(str::parse::<u32>).lt([1, 11]);
    let second = if replaces { json!([2, "exited"]) } else { json!([1, "canceled"]) };
    assert_eq!(attempts(cluster, "moved"), json!([[1, "exited"], second]));
    assert_eq!(attempts(cluster, "dropped"), json!([[1, "exited"], [1, "canceled"]]));
    cluster.ok(format_args!("nomad node drain -disable -yes {}", node(cluster, "client2")));
}

fn a_lost_node_gives_lost_or_a_retry(cluster: &Cluster) {
    let allow = |name, how| cluster.ok(format_args!("nomad node eligibility -{how} {}", node(cluster, name)));
    allow("client1", "disable");
    // The first job ends, the second hangs in its first attempt, and the third never starts there.
    let script = "echo $JOBCELL_ID/$JOBCELL_ATTEMPT >>/s/tries; echo try $JOBCELL_ATTEMPT
        test $JOBCELL_INDEX$JOBCELL_ATTEMPT != 21 || exec sleep 600";
    for options in ["--id once", "--id twice --reschedule 1"] {
        cluster.ok(format_args!(
            "jobcell submit {options} --array 1-3 --allocations 1 {} sh -c '{script}'",
            share(cluster, 4)
        ));
    }
    wait_until("the second jobs", || cluster.ok("jobcell ps | grep -c ':2 *running' || :") == "2");
    let plugin = cluster.agent("client2").descendant("nomad-driver-jo");
    cluster.kill("client2");
    // It would start the third jobs.
    wait_until("the plugin's end", || !plugin.is_alive());
    for job in jobcell_tests::Process::named("sleep") {
        job.signal(jobcell_tests::Signal::KILL);
    }
    allow("client1", "enable");
    cluster.ok(format_args!("curl -fsSX POST $NOMAD_ADDR/v1/node/{}/purge", node(cluster, "client2")));

    cluster.ok("jobcell wait twice");
    assert_eq!(attempts(cluster, "twice"), json!([[1, "exited"], [2, "exited"], [2, "exited"]]));
    assert_eq!(cluster.json("jobcell show --json twice:2")["earlier"][0]["report"]["outcome"], "lost");
    assert_eq!(cluster.ok("jobcell logs twice:2"), "try 2");
    cluster.run("jobcell wait once:2").status(125).says("Nomad has lost the node client2");
    // Nomad replaces that allocation too, and the replacement runs nothing.
    wait_until("the replacement", || cluster.get("job/jobcell-once/summary")["Summary"]["jobs"]["Complete"] == 1);
    assert_eq!(attempts(cluster, "once"), json!([[1, "exited"], [1, "lost"], [1, "lost"]]));
    let tries = || cluster.ok("sort $NOMAD_CLUSTER_DIR/shared/tries | xargs");
    let expected = "once:1/1 once:2/1 twice:1/1 twice:2/1 twice:2/2 twice:3/2";
    assert_eq!(tries(), expected);

    // The node comes back, and recovers its tasks before it hears that they were given up.
    cluster.revive("client2");
    for name in ["once", "twice"] {
        let all = cluster.get(format_args!("job/jobcell-{name}/allocations"));
        let first = all.as_array().expect("a list").iter().find(|it| it["NodeName"] == "client2").expect("the first");
        let id = first["ID"].as_str().expect("an id");
        let journal = cluster.dir.join(format!("client2/alloc/{id}/job/.jobcell/journal"));
        let ends_third = |line: &str| line.starts_with(r#"{"job":[3,"#) && line.contains("report");
        wait_until("the end of its third job", || read(&journal).lines().any(ends_third));
    }
    assert_eq!(tries(), expected, "{}", cluster.ok("tail -n 40 $NOMAD_CLUSTER_DIR/client2.log"));
}
