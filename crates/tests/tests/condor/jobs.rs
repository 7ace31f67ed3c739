//! What becomes of a submit file's jobs.

use std::{fs, path::Path};

use jobcell_tests::{Test, read, tests, write};

use crate::*;

pub const TESTS: &[Test] = tests![
    a_job_gets_its_arguments_streams_and_variables,
    files_are_transferred,
    memory_is_held_and_grown,
    what_cannot_start_or_come_back_is_held,
    a_job_is_run_again_by_its_rules,
    nodes_start_together_and_end_with_the_first,
];

fn a_job_gets_its_arguments_streams_and_variables() {
    let _agent = Agent::start("--cpus 2");
    write(
        "job.sh",
        "#!/bin/sh\necho \"$1|$2|$(cat)|$A|$OMP_NUM_THREADS\"\ngrep ^ProcId $_CONDOR_JOB_AD >&2\n[ $2 = b ] || kill -SEGV $$\nexit 3\n",
    );
    write("in", "input");
    submit(
        r#"executable = job.sh | arguments = "'one two' $(x)" | environment = "A='$$(OpSys) 1'" | input = in | output = $(x) | error = $(x) | queue x in (a, b)"#,
    );
    assert_eq!(ok("condor_wait log"), "All jobs done.");
    assert_eq!(read("b"), "one two|b|input|LINUX 1|1\nProcId = 1\n");
    assert_eq!(ok("condor_history -af:j JobStatus ExitCode ExitSignal"), "1.1 4 3 undefined\n1.0 4 undefined 11");
    assert_eq!([kinds("1.0"), kinds("1.1")], ["000 001 005"; 2]);
    assert!(read("log").contains("(1) Normal termination (return value 3)"));
    run("jobcell wait 1:1").status(3);
    assert!(ok("jobcell ps --all").contains("job.sh"));
}

fn files_are_transferred() {
    let _agent = Agent::start("--cpus 2");
    ok("mkdir data whole out && echo 1 >data/a && echo 2 >whole/b && echo 3 >data/c.tar && touch unsent");
    write(
        "job.sh",
        "#!/bin/sh\n: >new.$1\nfind . -type f | sort >new.$1\nmkdir made\necho x >made/y\necho renamed >r\necho own >log\n",
    );
    let common = "executable = job.sh | arguments = $(Cluster) | transfer_input_files = data/, whole";
    submit(&format!(r#"{common} | transfer_output_remaps = "r = out/r; absent = x" | queue"#));
    submit(&format!(
        r#"{common} | transfer_output_files = made, new.2 | transfer_output_remaps = "made = out/made" | queue"#
    ));
    ok("condor_wait log");
    assert_eq!(
        [read("new.1"), read("out/r"), read("out/made/y")],
        ["./a\n./c.tar\n./job.sh\n./new.1\n./whole/b\n", "renamed\n", "x\n"]
    );
    assert!(Path::new("new.2").exists() && ["a", "r", "made"].iter().all(|name| !Path::new(name).exists()));
    assert_eq!([kinds("1.0"), read("log.output")], ["000 040 040 001 040 040 005", "own\n"]);
}

fn memory_is_held_and_grown() {
    let _agent = Agent::start("--cpus 3 --memory 600M");
    let hog = "shell = echo so far; misbehave alloc 140; exit 0 | getenv = PATH | output = out.$(Cluster)";
    submit(&format!("{hog} | queue"));
    wait_for_kinds("1.0", "000 001 021 004 012");
    assert_eq!(ok("condor_q 1 -af HoldReasonCode HoldReasonSubCode 'MemoryUsage > 100'"), "34 102 true");
    assert_eq!(read("out.1"), "so far\n");
    submit(&format!("{hog} | retry_request_memory = 200 | queue"));
    wait_for_kinds("2.0", "000 001 021 004 001 005");
    let growing = "request_memory = ifThenElse(MemoryUsage =?= undefined, 100, MemoryUsage * 3 / 2)";
    submit(&format!("{hog} | {growing} | periodic_release = HoldReasonCode == 34 | queue"));
    wait_for_kinds("3.0", "000 001 021 004 012 013 001 005");
    assert_eq!(ok("condor_history -af MemoryProvisioned NumJobStarts"), "256 2\n256 2");
}

fn what_cannot_start_or_come_back_is_held() {
    let _agent = Agent::start("--cpus 2");
    write("job.sh", "#!/no/such\n");
    submit("executable = job.sh | queue");
    submit("executable = /bin/true | transfer_output_files = missing | queue");
    submit("shell = exit 125 | queue");
    wait_for_kinds("1.0", "000 001 021 004 012");
    wait_for_kinds("2.0", "000 040 040 001 040 040 021 004 012");
    wait_for_kinds("3.0", "000 001 005");
    assert_eq!(ok("condor_q -af HoldReasonCode HoldReasonSubCode"), "6 2\n12 2");
    write("job.sh", "#!/bin/sh\n");
    ok("jobcell release 1");
    wait_for_kinds("1.0", "000 001 021 004 012 013 001 005");
}

fn a_job_is_run_again_by_its_rules() {
    let _agent = Agent::start("--cpus 2");
    write("in", "step\n");
    submit("shell = echo >>runs; exit 1 | max_retries = 2 | queue");
    submit(
        "shell = cat; [ -e done ] && exit; touch done; exit 85 | checkpoint_exit_code = 85 | input = in | output = out | queue",
    );
    submit(r#"shell = exit 4 | on_exit_hold = ExitCode == 4 | on_exit_hold_reason = "four" | queue"#);
    submit("shell = sleep 600 | periodic_remove = JobStatus == 2 | queue");
    wait_for_kinds("1.0", "000 001 004 001 004 001 005");
    wait_for_kinds("2.0", "000 001 005");
    wait_for_kinds("3.0", "000 001 004 012");
    wait_for_kinds("4.0", "000 001 004 009");
    assert_eq!([read("runs"), read("out"), ok("condor_q -af HoldReason")], ["\n\n\n", "step\nstep\n", "four"]);
}

fn nodes_start_together_and_end_with_the_first() {
    let _agent = Agent::start("--cpus 2");
    let script = r#"#!/bin/sh
        echo $1 of $_CONDOR_NPROCS
        touch made.$1 $_CONDOR_REMOTE_SPOOL_DIR/up.$_CONDOR_PROCNO
        [ $1 = 0 ] || exec sleep 600
        until [ $(ls $_CONDOR_REMOTE_SPOOL_DIR | grep -c up) = 3 ]; do sleep 0.1; done
    "#;
    write("job.sh", script);
    submit(
        "universe = parallel | machine_count = 3 | request_memory = 1 | executable = job.sh | arguments = $(Node) | output = out | should_transfer_files = always | queue",
    );
    wait_for_kinds("1.0", "000 040 040 014 014 014 001 040 040 015 005");
    assert_eq!(ok("sort out; condor_history -af ExitCode"), "0 of 3\n1 of 3\n2 of 3\n0");
    assert!(fs::exists("made.0").unwrap() && fs::exists("made.2").unwrap());
}
