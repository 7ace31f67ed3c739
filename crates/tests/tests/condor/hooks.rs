//! The operator's programs around a job.

use jobcell_tests::{Test, read, tests, wait_for_file, write};

use crate::*;

pub const TESTS: &[Test] = tests![
    hooks_prepare_follow_and_conclude_a_job: Native,
    the_exit_hook_learns_each_ending: Native,
    a_prepare_hook_holds_a_job_and_runs_as_its_user: Native,
];

/// Writes a hook of the keyword `SITE`, which starts in the scratch, and gives its variable.
fn hook(kind: &str, script: &str) -> String {
    write(kind, format!("#!/bin/sh\nHOME=${{0%/*}}\n{script}\n"));
    ok(format_args!("chmod 755 {kind}"));
    format!("_CONDOR_SITE_HOOK_{kind}=$HOME/{kind} ")
}

fn hooks_prepare_follow_and_conclude_a_job() {
    let hooks = [
        hook("PREPARE_JOB_BEFORE_TRANSFER", r#"echo "Early = \"[$(ls)]\"""#),
        hook("PREPARE_JOB", r#"grep ^Early >>in; echo 'Args = "changed"'; echo "Environment = \"A=$1\"""#),
        hook("UPDATE_JOB_INFO", "grep -q ^ImageSize && touch updated"),
        hook("JOB_EXIT", "{ echo $1; grep ^ExitCode; } >concluded"),
    ];
    let settings = "_CONDOR_SITE_HOOK_PREPARE_JOB_ARGS=a _CONDOR_STARTER_INITIAL_UPDATE_INTERVAL=1 _CONDOR_STARTER_UPDATE_INTERVAL=1";
    let _agent = Agent::with(&(hooks.concat() + settings), "--cpus 2");
    places::make_image(r#"{"Entrypoint":["/bin/sh"]}"#);
    write(
        "job.sh",
        "#!/bin/sh\necho $* $A $(busybox cat in)\nuntil [ -e updated ]; do busybox sleep 0.1; done\nexit 3\n",
    );
    let job = r#"executable = job.sh | arguments = first second | transfer_input_files = in | output = out | +HookKeyword = "site""#;
    for (cluster, place) in [(1, "universe = vanilla"), (2, "docker_image = oci:$ENV(HOME)/image")] {
        write("in", "input\n");
        submit(&format!("{job} | {place} | transfer_output_files = concluded | queue"));
        wait_for_kinds(&format!("{cluster}.0"), "000 040 040 001 040 040 005");
        assert_eq!(ok("cat out concluded; rm concluded"), "changed a input Early = \"[]\"\nexit\nExitCode = 3");
    }
}

fn the_exit_hook_learns_each_ending() {
    let variables = hook("JOB_EXIT", "echo $1 >>~/endings") + "_CONDOR_STARTER_DEFAULT_JOB_HOOK_KEYWORD=site";
    let _agent = Agent::with(&variables, "--cpus 2");
    submit("shell = misbehave alloc 140 | getenv = PATH | queue");
    wait_for_kinds("1.0", "000 001 021 004 012");
    submit("shell = touch up; sleep 600 | queue");
    for order in ["vacate_job", "rm"] {
        wait_for_file("up");
        ok(format_args!("rm up; condor_{order} 2"));
    }
    wait_for_kinds("2.0", "000 001 004 001 004 009");
    assert_eq!(read("endings"), "hold\nevict\nremove\n");
}

fn a_prepare_hook_holds_a_job_and_runs_as_its_user() {
    let script = r#"echo HookStatusCode = 7; echo "HookStatusMessage = \"not for $(id -u)\"""#;
    let _agent = Agent::with(&(hook("PREPARE_JOB", script) + "_CONDOR_STARTER_JOB_HOOK_KEYWORD=SITE"), "--group 4000");
    write("job.sub", "executable = /bin/true\nqueue\n");
    ok("setpriv --reuid 4001 --regid 4001 --groups 4000 condor_submit job.sub");
    wait_until("the hold", || ok("condor_q -allusers -af HoldReasonCode HoldReasonSubCode") == "19 7");
    assert!(ok("condor_q -allusers -af HoldReason").ends_with("PREPARE_JOB failed: not for 4001"));
}
