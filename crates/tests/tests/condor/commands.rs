//! The commands, the event log, and users who share an agent.

use std::{fs, os::unix::fs::MetadataExt};

use jobcell_tests::{Test, read, tests, wait_for_file, write};

use crate::*;

pub const TESTS: &[Test] = tests![
    jobs_are_held_edited_released_and_removed,
    what_would_never_run_is_refused_with_its_line,
    no_crash_tears_or_doubles_a_record,
    a_job_chirps_and_forges_no_record,
    a_large_cluster_is_taken_and_changed_whole: Native,
    a_submit_file_gives_a_member_no_more_than_they_have,
];

fn jobs_are_held_edited_released_and_removed() {
    let _agent = Agent::start("--cpus 1");
    write(
        "job.sub",
        "log = log\nshell = trap 'echo >usr1; exit' USR1; echo >up; sleep 600 & wait\nkill_sig = SIGUSR1\n",
    );
    assert_eq!(ok("condor_submit -terse job.sub -queue 2"), "1.0 - 1.1");
    wait_for_file("up");
    assert_eq!(ok("condor_q -af:j JobStatus"), "1.0 2\n1.1 1");
    assert!(ok("condor_q").ends_with("2 jobs; 0 completed, 0 removed, 1 idle, 1 running, 0 held, 0 suspended"));
    assert_eq!(ok("condor_hold 1"), "All jobs in cluster 1 have been held");
    wait_for_kinds("1.0", "000 001 004 012");
    assert!(fs::exists("usr1").unwrap());
    ok("condor_qedit 1.1 RequestMemory 200 Note '\"a b\"'");
    run("condor_qedit 1.1 RequestMemory 1000000000").status(1).says("ask for less");
    assert_eq!(
        ok("condor_release -constraint 'Note == \"a b\"' >/dev/null; condor_q -run -format %d MemoryProvisioned"),
        "256"
    );
    assert_eq!(ok("condor_rm 1.0 1.1"), "Job 1.0 marked for removal\nJob 1.1 marked for removal");
    ok("condor_wait log");
    assert_eq!([kinds("1.0"), kinds("1.1")], ["000 001 004 012 009", "000 012 013 001 004 009"]);
    run("condor_rm 1.0").status(1).says("1.0 not found");
}

fn what_would_never_run_is_refused_with_its_line() {
    let _agent = Agent::start("--memory 1G");
    for (line, words) in [
        ("requirements = OpSys == \"LINUX\" && HasStaging", "job.sub:2: `HasStaging` is undefined"),
        ("request_memory = 2GB", "job.sub:2: the job asks for 2048 MiB"),
        ("transfer_input_files = absent", "job.sub:2: cannot use"),
        ("transfer_input_files = osdf:///a", "job.sub:2: nothing here fetches osdf://"),
        ("output_destination = s3://a", "job.sub:2: nothing here sends to s3://"),
        ("output = https://a/b", "job.sub:2: a standard stream cannot be a URL"),
        ("+HookKeyword = \"site\"", "job.sub:2: the agent has no hook for SITE"),
        ("request_gpus = 99", "job.sub:2: the job asks for 99"),
        ("log = a\ntransfer_output_files = a", "job.sub:2: the output a would replace the event log"),
        ("request_FPGAs = 1", "job.sub:2: the job asks for 1 of FPGAs"),
        ("container_image = a.sif", "job.sub:2: Apptainer"),
    ] {
        write("job.sub", format!("executable = /bin/true\n{line}\nqueue\n"));
        run("condor_submit job.sub").status(1).says(words);
    }
    assert_eq!(ok("jobcell ps --all --json"), "[]");
    submit("executable = later | skip_filechecks = true | hold = true | queue");
}

fn no_crash_tears_or_doubles_a_record() {
    let mut agent = Agent::start("--cpus 2");
    submit("executable = /bin/true | queue 30");
    for _ in 0..4 {
        agent.crash();
        agent = Agent::start("--cpus 2");
    }
    ok("condor_wait log");
    (0..30).for_each(|proc| assert_eq!(kinds(&format!("1.{proc}")), "000 001 005", "{}", read("log")));
    let log = read("log");
    assert!(
        log.split_terminator("...\n").all(|record| record.lines().filter(|line| line.starts_with('0')).count() == 1),
        "{log}"
    );
}

/// It takes several turns of the queue, each time.
fn a_large_cluster_is_taken_and_changed_whole() {
    let _agent = Agent::start("--cpus 1");
    submit("executable = /bin/echo | arguments = $(Process) | hold = true | queue 2100");
    assert_eq!(ok("condor_q 1.0 1.2000 1.2099 -af Args"), "0\n2000\n2099");
    ok("jobcell kill 1; condor_wait log");
    assert_eq!(ok("cut -c -4 log | grep ^0 | uniq -c | xargs"), "2100 000 2100 009");
}

fn a_job_chirps_and_forges_no_record() {
    let _agent = Agent::start("--cpus 1");
    let script = "#!/bin/sh
        condor_chirp set_job_attr Progress $(condor_chirp get_job_attr ClusterId)+1
        condor_chirp ulog 'x\n...\n009 (001.000.000) 2027-01-01 00:00:00 Job was aborted.\n...'
        echo sent | condor_chirp put - note
    ";
    write("job.sh", script);
    submit("executable = job.sh | want_io_proxy = true | getenv = PATH | queue");
    wait_for_kinds("1.0", "000 001 008 005");
    assert_eq!([ok("condor_history -af Progress"), read("note")], ["2", "sent\n"]);
}

fn a_submit_file_gives_a_member_no_more_than_they_have() {
    let _agent = Agent::start("--group 4000 --cpus 2");
    let member =
        |uid: u32, command: &str| run(format_args!("setpriv --reuid {uid} --regid {uid} --groups 4000 {command}"));
    ok("mkdir -m 777 open && mkdir -m 755 roots && echo secret >roots/secret && chmod 600 roots/secret");
    let submit = |lines: &str| {
        write("job.sub", format!("executable = /usr/bin/id\narguments = -u\n{lines}\nqueue\n"));
        member(4001, "condor_submit -disable job.sub").status(0);
    };
    submit("log = open/log\noutput = open/out");
    member(4001, "condor_wait open/log").status(0);
    assert_eq!((read("open/out"), fs::metadata("open/log").unwrap().uid()), ("4001\n".into(), 4001));
    for lines in
        ["log = roots/secret\noutput = roots/secret", "input = roots/secret", "transfer_input_files = roots/secret"]
    {
        submit(lines);
    }
    wait_until("three holds", || member(4001, "condor_q -af HoldReasonCode").output() == "7\n8\n13");
    assert_eq!(read("roots/secret"), "secret\n");
    assert_eq!(member(4002, "condor_q -allusers -af ClusterId").output(), "");
    member(4002, "condor_rm 2").status(1);
}
