//! A job sees what it would have seen without jobcell, but for the namespaces that root's jobs get.

use jobcell_core::Outcome;
use jobcell_tests::{Test, in_parallel, job, read, repeats, sh, tests, write};

use crate::common::MODES;

pub const TESTS: &[Test] = tests![
    data_flows_through_pipes_unchanged,
    input_that_the_job_did_not_read_is_left,
    closing_the_output_is_seen_at_once,
    a_closed_reader_ends_the_job_quietly,
    the_job_has_its_callers_descriptors_and_none_of_ours,
    a_closed_descriptor_stays_closed,
    bytes_that_are_not_utf_8_pass,
    the_signal_mask_and_ignored_signals_pass,
    ignoring_sigchld_loses_no_status,
    the_rest_of_the_process_state_passes,
    options_after_the_command_are_the_commands,
    the_environment_can_be_changed,
    the_program_is_found_in_the_jobs_path_and_directory,
    a_script_without_an_interpreter_line_runs,
    long_arguments_pass,
    roots_job_has_namespaces_of_its_own,
    a_jobs_mounts_go_with_it,
];

/// Checks that `script` does the same with `jobcell run` in place of `RUN` as with nothing there.
#[track_caller]
fn assert_transparent(script: &str) {
    let alone = sh(script.replace("RUN", "")).run();
    assert!(!alone.stdout.is_empty(), "{alone}");
    for mode in MODES {
        let ended = sh(script.replace("RUN", &format!("jobcell run {mode} --memory 256M --"))).run();
        assert_eq!((&ended.stdout, &ended.stderr), (&alone.stdout, &alone.stderr), "{ended}");
        ended.status(alone.code());
    }
}

fn data_flows_through_pipes_unchanged() {
    sh("head -c 2000000 /dev/urandom >data").run().status(0);
    assert_transparent("cat data | RUN sh -c 'cat; echo message >&2' | cksum");
}

fn input_that_the_job_did_not_read_is_left() {
    assert_transparent("printf 'one\\ntwo\\n' | { RUN sh -c 'read line; echo job $line'; cat; }");
}

/// Here the job waits for its reader, which waits for the end of the job's output.
fn closing_the_output_is_seen_at_once() {
    let job = "sh -c 'echo one; exec >&-; read go <fifo'";
    assert_transparent(&format!("rm -f fifo; mkfifo fifo; RUN {job} | {{ timeout 40 cat; echo $?; echo >fifo; }}"));
}

fn a_closed_reader_ends_the_job_quietly() {
    assert_transparent("{ RUN yes; echo $? >&2; } | head -1");
    let ended = job("sh -c 'kill -PIPE $$'").run();
    assert_eq!((ended.outcome(Outcome::Signaled, 141).signal.map(i32::from), ended.stderr.as_str()), (Some(13), ""));
}

fn the_job_has_its_callers_descriptors_and_none_of_ours() {
    assert_transparent("echo seven >in; RUN sh -c 'cat <&7; echo nine >&9' 7<in 9>&1");
    in_parallel(4, repeats(100), |round| {
        let script = format!("{} --memory 16M --cpus 1 sh -c 'ls /proc/$$/fd; :' 7</dev/null", MODES[round % 2]);
        assert_eq!(job(script).run().output(), "0\n1\n2\n7");
    });
}

fn a_closed_descriptor_stays_closed() {
    assert_transparent("RUN sh -c 'ls /proc/$$/fd; :' <&- 2>&-");
}

fn bytes_that_are_not_utf_8_pass() {
    let setup = r#"x=$(printf 'a\377\n\033b'); mkdir -p "$x"; ln -sf /bin/sh "$x/$x"; export X="$x""#;
    assert_transparent(&format!(r#"{setup}; cd "$x"; RUN "./$x" -c 'echo "$0" "$1" "$X"; pwd' "$x" '' | od -c"#));
    let options = r#"--env "Y=$x" --workdir "$x" --report "$x/report$x""#;
    let check = r#"sh -c 'test "$Y" = "$X" -a -e "$X"' && test -s "$x/report$x""#;
    sh(format!("{setup}; jobcell run {options} {check}")).run().status(0);
}

fn the_signal_mask_and_ignored_signals_pass() {
    for signals in ["", "--block-signal=USR1,TERM,CHLD,RTMAX --ignore-signal=PIPE,HUP,INT,TTOU", "--ignore-signal"] {
        assert_transparent(&format!("env {signals} RUN grep -E '^Sig(Blk|Ign)' /proc/self/status"));
    }
}

fn ignoring_sigchld_loses_no_status() {
    for mode in MODES {
        job(format!("{mode} misbehave exit 9")).through("env --ignore-signal=CHLD").run().exited(9);
    }
}

fn the_rest_of_the_process_state_passes() {
    let state = "id; umask; pwd; nice; env; hostname; cat /proc/self/limits /proc/self/oom_score_adj; \
        grep -E \"^(Cap|NoNewPrivs|Seccomp|Cpus_allowed)\" /proc/self/status; readlink /proc/self/ns/net /proc/self/ns/user";
    let setup = "umask 027; ulimit -Sn 321; echo 100 >/proc/self/oom_score_adj";
    assert_transparent(&format!("{setup}; nice -n 3 RUN sh -c '{state}'"));
}

fn options_after_the_command_are_the_commands() {
    let ended = job("--pids 9 printf '%s ' --memory 1 --help -- -t").run();
    assert_eq!(ended.output(), "--memory 1 --help -- -t");
}

fn the_environment_can_be_changed() {
    let env = |options: &str| {
        let output = job(format!("{options} /usr/bin/env")).after("export A=1 B=2 C=3").run().output();
        let mut lines: Vec<_> = output.lines().map(String::from).collect();
        lines.sort();
        lines
    };
    assert_eq!(env("--clear-env -e A --env D=x=y -e E="), ["A=1", "D=x=y", "E="]);
    let changed = env("--unset-env A -e B=4 -e B=5");
    let ours: Vec<_> = changed.iter().filter(|line| line.find('=') == Some(1)).collect();
    assert_eq!(ours, ["B=5", "C=3"]);
}

fn the_program_is_found_in_the_jobs_path_and_directory() {
    sh("mkdir bin; printf '#!/bin/sh\\necho found in $(pwd)' >bin/mine; chmod +x bin/mine").run().status(0);
    assert_eq!(job("--env PATH=/nonexistent:$PWD/bin -w /usr mine").run().output(), "found in /usr");
    assert!(job("--workdir bin ./mine").run().output().ends_with("/bin"));
    job("--clear-env true").run().exited(0);
}

fn a_script_without_an_interpreter_line_runs() {
    write("script", "echo ran with $1");
    assert_transparent("chmod +x script; env RUN ./script word");
}

fn long_arguments_pass() {
    assert_transparent("RUN sh -c 'echo $# ${#1}' sh $(head -c 100000 /dev/zero | tr '\\0' x) $(seq 20000)");
}

fn roots_job_has_namespaces_of_its_own() {
    let namespaces = "readlink /proc/self/ns/pid /proc/self/ns/mnt /proc/self/ns/ipc";
    let outside = sh(namespaces).run().output();
    assert_eq!(job(format!("--no-namespaces {namespaces}")).run().output(), outside);
    assert!(job(namespaces).run().output().lines().all(|inside| !outside.contains(inside)));
    write("/dev/shm/outside", "");
    let ended = job("sh -c 'ls /dev/shm; touch /dev/shm/inside; exec ps -eo comm='").run();
    assert_eq!(ended.output(), "jobcell-keeper\nps");
    assert_eq!(sh("ls /dev/shm").run().output(), "outside");
}

fn a_jobs_mounts_go_with_it() {
    job("sh -c 'mkdir point && mount -t tmpfs tmpfs point && touch point/file'").run().exited(0);
    assert!(!read("/proc/self/mounts").contains("/point "));
}
