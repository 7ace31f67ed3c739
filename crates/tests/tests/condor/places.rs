//! Where a job runs: the local universe, containers and GPUs.

use jobcell_tests::{LAYOUT, Test, read, server::Daemon, tests, write};

use crate::*;

pub const TESTS: &[Test] = tests![
    a_local_job_runs_in_place_and_takes_no_slot: Native,
    a_job_runs_in_a_container,
    an_image_keeps_its_entrypoint_and_command: Native,
    each_job_and_node_gets_its_gpus: Native,
];

/// Makes the layout `image`, with busybox and `/mark`.
pub fn make_image(config: &str) {
    ok(format_args!(
        "mkdir -p 1/bin; cp /bin/busybox 1/bin; ln -s busybox 1/bin/sh; echo inside >1/mark; tar -cf 1.tar -C 1 .
        {LAYOUT} image '{config}' 1.tar"
    ));
}

fn a_local_job_runs_in_place_and_takes_no_slot() {
    let _agent = Agent::start("--cpus 2");
    submit("shell = sleep 600 | queue");
    for (cluster, universe) in [(2, "local"), (3, "scheduler")] {
        let job = "shell = misbehave alloc 140 && echo $PWD | getenv = PATH | should_transfer_files = YES";
        submit(&format!("universe = {universe} | {job} | request_cpus = 2 | output = out | queue"));
        wait_for_kinds(&format!("{cluster}.0"), "000 001 005");
        assert_eq!(read("out").trim(), ok("pwd"));
    }
}

fn a_job_runs_in_a_container() {
    let _agent = Agent::start("--cpus 2");
    make_image(r#"{"Entrypoint":["absent"],"User":"7"}"#);
    write("job.sh", "#!/bin/sh\nbusybox cat /mark - && busybox cp in result && test -s $_CONDOR_JOB_AD\n");
    write("in", "input\n");
    submit("universe = container | container_image = image | executable = job.sh | input = in | output = out | queue");
    wait_for_kinds("1.0", "000 040 040 001 040 040 005");
    assert_eq!([read("out"), read("result"), ok("condor_history -af ExitCode")], ["inside\ninput\n", "input\n", "0"]);
}

fn an_image_keeps_its_entrypoint_and_command() {
    let (_agent, registry) = (Agent::start("--cpus 2"), Daemon::registry(".".as_ref(), ""));
    make_image(r#"{"Entrypoint":["busybox","echo"],"Cmd":["usual"]}"#);
    let name = format!("{}/app:1", registry.host);
    ok(format_args!("skopeo copy -q --dest-tls-verify=false oci:image docker://{name}"));
    let (docker, cat) =
        (format!("universe = docker | docker_image = {name}"), "executable = /bin/busybox | arguments = cat /mark");
    let cases = [
        (docker.clone(), "usual"),
        (format!("{docker} | arguments = one two"), "one two"),
        (format!("{docker} | {cat}"), "/bin/busybox cat /mark"),
        (format!("{docker} | {cat} | docker_override_entrypoint = true"), "inside"),
        (format!("container_image = docker://{name}"), "usual"),
        (format!("container_image = docker://{name} | {cat}"), "inside"),
    ];
    for ((lines, printed), cluster) in cases.iter().zip(1..) {
        submit(&format!("{lines} | output = out | queue"));
        wait_for_kinds(&format!("{cluster}.0"), "000 040 040 001 040 040 005");
        assert_eq!(read("out").trim(), *printed, "{lines}");
    }
    submit(&format!("docker_image = {}/absent | queue", registry.host));
    wait_for_kinds("7.0", "000 040 021 004 012");
    assert_eq!(ok("condor_q -af HoldReasonCode"), "13");
}

fn each_job_and_node_gets_its_gpus() {
    ok("mknod gpu0 c 240 0 && mknod gpu1 c 240 1");
    let _agent = Agent::with(
        "JOBCELL_GPUS=$HOME/gpu0,$HOME/gpu1 JOBCELL_GPU_AD='Capability=7.5; GlobalMemoryMb=2000'",
        "--cpus 4",
    );
    for (line, words) in [
        ("gpus_minimum_memory = 2G", "job.sub:3: `GlobalMemoryMb >= 2048` is false"),
        ("require_gpus = Capability > 8", "job.sub:3: `Capability > 8` is false"),
        ("gpus_minimum_runtime = 11.2", "job.sub:3: `DriverVersion >= 11.2` is not known"),
    ] {
        write("job.sub", format!("executable = /bin/true\nrequest_gpus = 1\n{line}\nqueue\n"));
        run("condor_submit job.sub").status(1).says(words);
    }
    let job = "shell = echo [$CUDA_VISIBLE_DEVICES] `grep -w ^GPUs $_CONDOR_MACHINE_AD` | output = out.$(Cluster)";
    submit(&format!("{job} | queue"));
    submit(&format!("{job} | request_gpus = 2 | gpus_minimum_memory = 1G | should_transfer_files = YES | queue"));
    let nodes = r#"universe = parallel | machine_count = 2 | +ParallelShutdownPolicy = "WAIT_FOR_ALL""#;
    submit(&format!("{job} | {nodes} | request_gpus = 1 | queue"));
    ok("condor_wait log");
    assert_eq!(ok("cat out.4 out.5; sort out.6"), "[] GPUs = 0\n[0,1] GPUs = 2\n[0] GPUs = 1\n[1] GPUs = 1");
}
