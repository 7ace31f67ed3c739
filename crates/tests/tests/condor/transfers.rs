//! URLs, plugins and checkpoints.

use std::fs;

use jobcell_tests::{Test, read, server::Web, tests, wait_for_file, write};

use crate::*;

pub const TESTS: &[Test] = tests![
    urls_are_fetched_and_sent: Native,
    a_plugin_moves_its_urls: Native,
    a_plugin_that_fails_holds_the_job: Native,
    a_held_job_replaces_no_file_that_it_has_not_made: Native,
    a_name_that_is_not_utf8_comes_back: Native,
    a_checkpoint_outlasts_a_hold: Native,
];

const DONE: &str = "000 040 040 001 040 040 005";
const HELD: &str = "000 040 040 001 040 040 021 004 012";

/// `box://NAME` is `store/NAME`.
fn write_plugin() {
    let plugin = r#"#!/bin/sh
        while IFS='"' read -r _ file _ url _; do
            stored=STORE/${url#box://}
            if [ "$5" = -upload ]; then install -D "$file" "$stored"; else cp "$stored" "$file"; fi && ok=true || ok=false
            echo "[ TransferSuccess = $ok; TransferUrl = \"$url\"$($ok || echo "; TransferError = \"no $url\"") ]" >>"$4"
        done <"$2"
    "#;
    write("box.sh", plugin.replace("STORE", &ok("mkdir store; echo stored >store/in; echo $PWD/store")));
}

fn urls_are_fetched_and_sent() {
    let _agent = Agent::start("--cpus 2");
    let web = Web::new(|request| request.send(if request.head.contains("absent") { 404 } else { 200 }, "", "served\n"));
    let [input, output, absent] = ["in.tar?key=1", "up", "absent"].map(|path| web.url(path));
    submit(&format!(
        r#"shell = cp in.tar copy; touch sent | transfer_input_files = {input} | transfer_output_remaps = "sent = {output}" | queue"#
    ));
    wait_for_kinds("1.0", DONE);
    assert!(web.requests().iter().any(|head| head.starts_with("PUT /up ")));
    assert!(read("copy") == "served\n" && !fs::exists("in.tar").unwrap() && !fs::exists("sent").unwrap());
    submit("shell = echo 1 >one | output_destination = file://$ENV(HOME)/there | queue");
    wait_for_kinds("2.0", DONE);
    assert_eq!(read("there/one"), "1\n");
    submit(&format!("shell = true | transfer_input_files = {absent} | queue"));
    wait_for_kinds("3.0", "000 040 021 004 012");
    assert_eq!(ok("condor_q -af HoldReasonCode"), "13");
}

fn a_plugin_moves_its_urls() {
    let _agent = Agent::start("--cpus 2");
    write_plugin();
    let job = "shell = cp in a; cp in b; mkdir d; cp in d/c | transfer_plugins = s3,BOX = box.sh | transfer_input_files = box://in";
    submit(&format!(r#"{job} | transfer_output_remaps = "a = box://1/renamed" | queue"#));
    submit(&format!("{job} | output_destination = box://2/ | queue"));
    submit(&format!("{job} | output_destination = box://3 | transfer_output_files = a, d | queue"));
    ["1.0", "2.0", "3.0"].iter().for_each(|job| wait_for_kinds(job, DONE));
    assert_eq!(ok("cd store; grep -rl stored * | sort | xargs"), "1/renamed 2/a 2/b 3/a 3/d/c in");
    assert_eq!(ok("ls | grep -x -e in -e [abd]"), "b");
}

fn a_plugin_that_fails_holds_the_job() {
    let _agent = Agent::start("--cpus 2");
    write_plugin();
    let job = "shell = echo made >a | transfer_plugins = box = box.sh";
    submit(&format!("{job} | transfer_input_files = box://in, box://absent?secret | queue"));
    submit(&format!("{job} | transfer_output_files = a | output_destination = box://in | queue"));
    submit(&format!("{job} | transfer_output_files = a, b | output_destination = box://3 | queue"));
    wait_until("three holds", || ok("condor_q -af HoldReasonCode") == "13\n12\n12");
    assert_eq!(ok("condor_q 1 -af HoldReason"), "Transfer input files failure, from box.sh: no box://absent?***");
    assert!(!fs::exists("in").unwrap());
    assert!(ok("condor_q 2 -af HoldReason").contains("home/spool/2.0/unsent"));
    assert_eq!([read("home/spool/2.0/unsent/a"), read("store/3/a"), kinds("2.0")], ["made\n", "made\n", HELD]);
}

fn a_held_job_replaces_no_file_that_it_has_not_made() {
    let _agent = Agent::start("--cpus 2");
    write_plugin();
    ok("echo mine | tee in sent; cp store/in store/changed; echo '#!/no/such' >broken");
    let job = "transfer_plugins = box = box.sh | getenv = PATH | transfer_input_files = box://in";
    let hog = "misbehave alloc 140";
    submit(&format!("{job}, box://changed | shell = echo more >>changed; {hog} | queue"));
    submit(&format!("{job} | executable = broken | queue"));
    submit(&format!("{job} | shell = echo 3 >sent; {hog} | output_destination = box://3 | queue"));
    submit(&format!(r#"{job} | shell = echo 4 >sent; {hog} | transfer_output_remaps = "sent = box://4" | queue"#));
    submit(&format!("{job} | shell = echo 5 >sent; kill -9 $PPID | output_destination = box://5 | queue"));
    wait_until("five holds", || ok("condor_q -af HoldReasonCode") == "34\n6\n34\n34\n12");
    assert_eq!(ok("cat in sent changed home/spool/[345].0/unsent/sent | xargs"), "mine mine stored more 3 4 5");
}

fn a_name_that_is_not_utf8_comes_back() {
    let _agent = Agent::start("--cpus 2");
    submit(r"shell = echo made >`printf 'caf\351'` | should_transfer_files = YES | queue");
    wait_for_kinds("1.0", DONE);
    assert_eq!(ok(r"cat `printf 'caf\351'`"), "made");
}

fn a_checkpoint_outlasts_a_hold() {
    let _agent = Agent::start("--cpus 2");
    places::make_image("{}");
    let script = r#"#!/bin/sh
        echo from $(busybox cat state 2>&-)
        [ -e state ] || { echo saved >state; echo >other; exit 85; }
        [ -e other ] || exit 0
        echo unsaved >state
        echo waiting
        busybox sleep 600
    "#;
    write("job.sh", script);
    let job =
        "executable = job.sh | checkpoint_exit_code = 85 | transfer_checkpoint_files = state | output = out.$(Cluster)";
    for (cluster, place) in [(1, "should_transfer_files = YES"), (2, "container_image = image")] {
        submit(&format!("{job} | {place} | queue"));
        wait_until("the second start", || {
            ok(format_args!("touch out.{cluster}; cat out.{cluster}")).ends_with("waiting")
        });
        ok(format_args!("condor_hold {cluster}"));
        wait_for_kinds(&format!("{cluster}.0"), "000 040 040 001 004 012");
        ok(format_args!("condor_release {cluster}; condor_wait log"));
        assert_eq!(read(format!("out.{cluster}")), "from\nfrom saved\nwaiting\nfrom saved\n");
    }

    let script =
        "test -e kept && exec cp kept result; trap 'echo evicted >kept; exit' TERM; touch ~/up; sleep 600 & wait";
    submit(&format!(
        "shell = {script} | should_transfer_files = YES | when_to_transfer_output = ON_EXIT_OR_EVICT | queue"
    ));
    wait_for_file("up");
    ok("condor_vacate_job 3; condor_wait log");
    assert_eq!(read("result"), "evicted\n");
}
