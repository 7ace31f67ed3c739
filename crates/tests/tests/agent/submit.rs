//! What a job is given, and what its submitter is told.

use jobcell_core::Outcome;
use jobcell_tests::{Terminal, Test, read, repeats, scratch, sh, tests, write};

use crate::common::*;

pub const TESTS: &[Test] = tests![
    a_job_runs_in_its_submitters_surroundings,
    a_job_has_three_descriptors,
    wait_exits_as_the_job_did,
    an_array_has_an_id_and_an_index_for_each_job,
    a_huge_array_is_one_row_until_it_runs,
    each_line_is_one_argument,
    no_shell_obeys_a_line,
    a_list_may_be_saved_in_any_usual_way,
    failures_are_summed_up_and_can_be_retried,
    an_id_makes_a_submit_safe_to_repeat,
    a_file_may_be_toml_or_json,
    a_bad_submit_is_one_line_and_queues_nothing,
    a_terminal_gets_a_progress_bar,
    text_from_jobs_stays_text,
];

fn a_job_runs_in_its_submitters_surroundings() {
    let _agent = Agent::start_with("", |script| script.after("export AGENTS_OWN=1"));
    let job = r#"sh -c 'pwd; umask; echo "$KEPT $SET ${GONE-unset} ${AGENTS_OWN-unset} $JOBCELL_ID"; cat'"#;
    let submit = format!("KEPT=kept GONE=1 jobcell submit --env SET=set --unset-env GONE --wait {job}");
    cli(format_args!("mkdir here && cd here && umask 027 && {submit}")).run().status(0);
    assert_eq!(ok("logs 1"), format!("{}/here\n0027\nkept set unset unset 1", scratch().display()));
    assert!(!ok("show --json 1").contains("kept"));
    assert_eq!(show(1)["spec"]["env"]["SET"], "(hidden)");
    cli("jobcell submit --clear-env --workdir here --wait /usr/bin/env").run().status(0);
    assert_eq!(ok("logs 2"), "JOBCELL_ATTEMPT=1\nJOBCELL_ID=2");
}

fn a_job_has_three_descriptors() {
    let _agent = Agent::start_with("--cpus 4", |script| script.after("exec 7>inherited"));
    ok(format_args!("submit --array 1-{} --wait sh -c 'ls /proc/$$/fd; true'", repeats(100)));
    assert_eq!(ok("logs 1 | sort -u"), "0\n1\n2");
}

fn wait_exits_as_the_job_did() {
    let _agent = Agent::start("");
    assert_eq!(jobcell("submit --wait sh -c 'exit 3'").status(3).stderr, "");
    jobcell("submit --wait /nonexistent").status(127).says("/nonexistent");
    jobcell("submit --wait --memory 16M misbehave alloc 200").status(137).says("out of memory");
    jobcell(format_args!("submit --wait --timeout 0.1 {WAITER}")).status(124);
    jobcell("wait 1").status(3);
    jobcell("wait 1 2").status(1);
    jobcell("wait --all").status(1);
    jobcell("wait 1 9").refused("there is no job 9");
    ok("submit --hold true");
    jobcell("wait --timeout 0.1 5").status(124).says("1 held");
}

fn an_array_has_an_id_and_an_index_for_each_job() {
    let _agent = Agent::start("");
    assert_eq!(ok("submit --array 0-2 --wait sh -c 'echo $JOBCELL_INDEX $JOBCELL_ID'"), "1:0\n1:1\n1:2");
    assert_eq!(ok("logs 1"), "0 1:0\n1 1:1\n2 1:2");
    assert_eq!(
        (ps("", "id"), ps("--all", "id"), ps("--all -n 2", "id")),
        ("".into(), "1:0 1:1 1:2".into(), "1:1 1:2".into())
    );
    let array = show(1);
    assert!(array["state"] == "ended" && array["count"] == 3 && array["tally"]["succeeded"] == 3, "{array}");
}

fn a_huge_array_is_one_row_until_it_runs() {
    let _agent = Agent::start("--cpus 1");
    ok(format_args!("submit --json --array 1-900000000 {WAITER}"));
    ok("hold 1:500-499999999");
    assert_eq!(ok("ps | cut -d' ' -f1"), "ID\n1:1\n1:2-499\n1:500-499999999\n1:500000000-900000000");
    ok("kill 1");
    jobcell("wait 1").status(1);
    assert_eq!(show(1)["tally"]["failed"], 900_000_000);
    ends("1:777", Outcome::Canceled, 143);
    ok("rm 1");
}

fn each_line_is_one_argument() {
    let _agent = Agent::start("");
    write("list", b"two words\n$(touch marked)\n-n\n{}\n'\"\n trailing \n\xff\n");
    jobcell("submit --each list --wait printf '<%s>\\n' {}")
        .status(0)
        .says("' trailing ' begins or ends with white space");
    cli("jobcell logs 1 | sed 's/^<//; s/>$//' | cmp - list").run().status(0);
    cli("printf 'a\\nb\\0c\\0' | jobcell submit --each - --null --wait printf '<%s>'").run().status(0);
    assert_eq!(ok("logs 2"), "<a\nb><c>");
    cli("head -2 list | jobcell submit --each - sh -c 'echo {}'").run().refused("inside a shell script");
}

fn no_shell_obeys_a_line() {
    let _agent = Agent::start("");
    let submit = |line: &str, command: &str| {
        write("list", format!("{line}\n"));
        jobcell(format_args!("submit --wait --each list -- {command}"))
    };
    for shell in ["bash -ce", "sh -c --", "bash -c -o pipefail", "bash -co pipefail", "sh -c 'exec \"$@\"' sh sh -c"] {
        submit("x; echo obeyed", &format!("{shell} 'echo {{}}'")).refused("inside a shell script");
    }
    for line in ["*", "a b", "~", "#", "{a,b}"] {
        submit(line, "sh -c 'echo {}'").refused("inside a shell script");
    }
    submit("é/a-1.txt", "sh -c 'echo {}'").status(0);
    submit("a\r*; b", "sh -c 'echo \"$1\"' sh {}.bak").status(0);
    assert_eq!((ok("logs 1"), ok("logs 2")), ("é/a-1.txt".into(), "a\r*; b.bak".into()));
}

fn a_list_may_be_saved_in_any_usual_way() {
    let _agent = Agent::start("");
    let utf16 = "\u{feff}é\r\nb c\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    for (id, bytes) in
        (1..).zip(["é\nb c".as_bytes(), "\u{feff}é\r\n\r\n  \r\nb c\r\n".as_bytes(), "é\rb c\r".as_bytes(), &utf16])
    {
        write("list", bytes);
        ok("submit --each list --wait printf '<%s>'");
        assert_eq!(ok(format_args!("logs {id}")), "<é><b c>");
    }
}

fn failures_are_summed_up_and_can_be_retried() {
    let _agent = Agent::start("--cpus 1");
    let job =
        "sh -c 'echo $JOBCELL_INDEX >>marks; echo try $JOBCELL_ATTEMPT; [ -e open ] || exit $((JOBCELL_INDEX % 2))'";
    let ended = jobcell(format_args!("submit --id odd --array 1-4 --wait {job}"));
    let told = &ended.status(1).stderr;
    assert!(told.contains("odd:1 (") && told.contains("odd:3 (") && told.contains("2 of 4 jobs failed"), "{ended}");
    assert!(told.contains("`jobcell retry odd`") && ps("--failed", "id") == "odd:1 odd:3", "{ended}");
    open_gate();
    ok("retry --wait odd");
    assert_eq!(read("marks"), "1\n2\n3\n4\n1\n3\n");
    assert_eq!((ok("logs odd:3"), ok("logs --attempt 1 odd:3")), ("try 2".into(), "try 1".into()));
    assert_eq!(show("odd:3")["earlier"][0]["report"]["exit_code"], 1);
    jobcell("retry odd").refused("only a failed job");
    jobcell("submit --wait --memory 16M misbehave alloc 32").status(137);
    ok("retry --memory 64M --wait 2");
}

fn an_id_makes_a_submit_safe_to_repeat() {
    let _agent = Agent::start("");
    for shell in 1..=2 {
        let submit = format!("SHELL_NUMBER={shell} jobcell submit --id once --wait sh -c 'echo x >>marks; exit 3'");
        assert_eq!(cli(submit).run().status(3).stdout, "once\n");
    }
    assert_eq!(read("marks"), "x\n");
    jobcell("submit --id once true").refused("another command");
    cli("seq 100 | jobcell submit --id list --hold --each - true").run().status(0);
    cli("seq 100 | jobcell submit --id list --hold --each - true").run().status(0);
    for other in ["seq 64", "seq 101", "seq 2 101"] {
        cli(format_args!("{other} | jobcell submit --id list --hold --each - true")).run().refused("another command");
    }
    cli("jobcell rm once && jobcell submit --id once --wait true").run().status(0);
}

fn a_file_may_be_toml_or_json() {
    let _agent = Agent::start("");
    write(
        "job.toml",
        "\u{feff}command = ['printenv', 'A']\r\nmemory = '64m'\r\ncpus = 1\r\narray = '1-2'\r\n[env]\r\nA = 'b'\r\n",
    );
    write(
        "job.json",
        r#" {"id": "from-json", "command": ["echo", "{}"], "each": ["x"], "timeout": 60, "priority": 3}"#,
    );
    cli("jobcell submit --file job.toml --memory 32M --wait && jobcell submit --wait --file - <job.json")
        .run()
        .status(0);
    assert_eq!((ok("logs 1"), ok("logs from-json")), ("b\nb".into(), "x".into()));
    assert!(show("1:1")["spec"]["memory"] == "32MiB" && show("from-json")["priority"] == 3);
    for (text, words) in [
        ("command = ['true']\nmemroy = '1G'", "memroy"),
        ("command = ['true']\nmemory = 512", "memory: "),
        ("command = ['true']\npriority = ", "line 2"),
        (r#"{"command": "true"}"#, "command: "),
        ("", "there is no command"),
    ] {
        write("bad", text);
        jobcell("submit --file bad").refused(words);
    }
}

fn a_bad_submit_is_one_line_and_queues_nothing() {
    let _agent = Agent::start("--memory 1G");
    sh("head -c 200000 /dev/zero | tr '\\0' x >long; printf 'a\\0' >nul").run().status(0);
    for (arguments, words) in [
        ("--array 5", "1-5"),
        ("--array 3-1", "FIRST-LAST"),
        ("--array 1-1000000000", "FIRST-LAST"),
        ("--each missing", "missing"),
        ("--each /dev/null", "no lines"),
        ("--each /dev/zero", "larger than"),
        ("--each long", "128K"),
        ("--each nul", "--null"),
        ("--id 12", "numbers"),
        ("--id ../x", "a name is"),
        ("--memory 512", "512M"),
        ("--memory 2G", "the agent has 1 GiB"),
        ("--request-memory 2G", "the agent has 1 GiB"),
        ("--memory 1M --request-memory 2M", "above its limit"),
        ("--log-cap 1B", "at least 1K"),
    ] {
        jobcell(format_args!("submit {arguments} true")).refused(words);
    }
    assert_eq!(ps("--all", "id"), "");
}

fn a_terminal_gets_a_progress_bar() {
    let _agent = Agent::start("--cpus 1");
    let mut terminal = Terminal::open();
    let job = format!("sh -c '[ $JOBCELL_INDEX = 1 ] || {GATE}'");
    terminal.press(&format!("JOBCELL_HOME=home jobcell submit --array 1-3 --wait {job}\n"));
    terminal.expect("1/3").expect("1 succeeded, 1 running, 1 queued");
    open_gate();
    terminal.expect_status(0);
}

fn text_from_jobs_stays_text() {
    let _agent = Agent::start("");
    write("list", "\x1b[2Jone\n\x1b[2Jtwo\n");
    let all =
        cli("jobcell submit --each list --wait {} 2>&1; jobcell ps --all; jobcell show 1:1; jobcell events").run();
    assert!(!all.stdout.contains('\x1b') && all.stdout.contains("[2Jone"), "{all}");
}
