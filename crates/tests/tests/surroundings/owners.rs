//! The steward under the library and under the agent.

use std::{env, io::Read};

use jobcell::{Command, Error, Resize, Signal, Size, Stdio};
use jobcell_core::Outcome;
use jobcell_tests::{Process, Test, read, tests, wait_for_file, wait_until};

use crate::{
    agent::{Agent, cli, ends, jobcell, ok, show},
    inputs::stalling,
    nothing_remains, run,
};

pub const TESTS: &[Test] = tests![
    a_program_controls_its_job_through_the_steward,
    a_program_can_drop_a_job_that_is_being_prepared,
    a_submitted_job_has_its_inputs_logs_and_outputs,
    a_submitted_job_outlives_its_agent_in_every_phase,
    a_submitted_job_is_killed_while_it_is_prepared,
    a_submitter_lends_their_own_rights,
    each_job_of_an_array_has_its_own_files,
];

/// The library's tests cannot set `JOBCELL_HOME` for themselves, so they get the system's home, anew.
fn private_system_home<T>(test: impl FnOnce() -> T) {
    run("mount -t tmpfs none /var/lib");
    test();
    assert_eq!(run("find /var/lib/jobcell/stewards /var/lib/jobcell/scratch -mindepth 1; umount /var/lib"), "");
}

fn a_program_controls_its_job_through_the_steward() {
    private_system_home(|| {
        let mut command = Command::new("sh");
        command.args(["-c", "echo 1 >out; echo ready; exec >&-; sleep 99"]).memory(Size::mib(64));
        let mut job = command.bring_back("out".parse().unwrap()).stdout(Stdio::piped()).spawn().unwrap();
        let mut said = String::new();
        job.stdout.take().unwrap().read_to_string(&mut said).unwrap();
        job.resize(Resize { memory: Some(Size::mib(32)), ..Resize::default() }).and_then(|()| job.suspend()).unwrap();
        assert!(said == "ready\n" && job.stats().is_ok_and(|stats| stats.suspended && !stats.preparing));
        job.cancel(Signal::TERM).unwrap();
        assert_eq!((job.wait().outcome, &*read(env::current_dir().unwrap().join("out"))), (Outcome::Canceled, "1\n"));
        assert!(matches!(job.stats(), Err(Error::Ended)));
    });
}

fn a_program_can_drop_a_job_that_is_being_prepared() {
    private_system_home(|| {
        let web = stalling();
        let job = Command::new("true").fetch(web.url("f").parse().unwrap()).spawn().unwrap();
        wait_until("a request", || !web.requests().is_empty());
        assert!(job.stats().unwrap().preparing && matches!(job.suspend(), Err(Error::Refused(_))));
    });
}

fn a_submitted_job_has_its_inputs_logs_and_outputs() {
    let _agent = Agent::start("");
    run("mkdir here; echo in >here/in");
    let script = "cat in; test $TMPDIR != $HOME; cp in out; until [ -e ~/open ]; do sleep 0.1; done";
    cli(format!("cd here; umask 077; jobcell submit --fetch in --output out sh -ec '{script}'")).run().status(0);
    wait_until("the log", || ok("logs 1") == "in");
    assert_eq!(ok("exec 1 sh -c 'cat in; touch ~/open'"), "in");
    ends(1, Outcome::Exited, 0);
    assert_eq!(run("stat -c %a here/out"), "600");
    ok("submit --disk 1M sh -c 'yes >a'");
    ends(2, Outcome::DiskExceeded, 124);
    nothing_remains();
}

fn a_submitted_job_outlives_its_agent_in_every_phase() {
    let fetcher = "export JOBCELL_FETCHER_SLOW='touch ~/began; until [ -e ~/go ]; do sleep 0.1; done; echo'";
    let agent = Agent::start_with("", |script| script.after(fetcher));
    ok("submit --fetch slow://host/f --output f sh -c 'touch ~/running; until [ -e ~/end ]; do sleep 0.1; done'");
    wait_for_file("began");
    agent.crash();
    let agent = Agent::start("");
    run("touch go");
    wait_for_file("running");
    agent.crash();
    run("touch end");
    wait_until("the steward's end", || Process::named("jobcell-steward").is_empty());
    let _agent = Agent::start("");
    ends(1, Outcome::Exited, 0);
    assert_eq!(read("f"), "slow://host/f\n");
    nothing_remains();
}

fn a_submitted_job_is_killed_while_it_is_prepared() {
    let (_agent, web) = (Agent::start_with("", |script| script.after("export JOBCELL_STALL_TIMEOUT=1h")), stalling());
    ok(format!("submit --grace 1h --fetch 'http://me:secret@{}/f?secret' true", web.host));
    wait_until("a request", || !web.requests().is_empty());
    assert_eq!(show(1)["state"], "preparing");
    ok("kill 1");
    ends(1, Outcome::Canceled, 143);
    assert!(
        !["show 1", "show 1 --json", "ps --all --json", "events"]
            .iter()
            .any(|it| jobcell(it).stdout.contains("secret"))
    );
    nothing_remains();
}

fn each_job_of_an_array_has_its_own_files() {
    let _agent = Agent::start("");
    run("echo 1 >a; echo 2 >b; printf 'a\\n%s\\n' $PWD/b >list");
    ok("submit --wait --array 3-4 --output 'out:n/{}.txt' sh -c 'echo $JOBCELL_INDEX >out'");
    ok("submit --wait --each list --fetch '{}#to=in' --output 'in:{}.copy' sh -c 'test $# = 0' sh");
    assert_eq!(run("cat a.copy b.copy n/3.txt n/4.txt"), "1\n2\n3\n4");
    jobcell("submit --each list --output '{}' true").refused("inside the scratch");
    jobcell("submit --wait --array 1-2 --output out touch out").says("to one place");
}

fn a_submitter_lends_their_own_rights() {
    let _agent = Agent::start("--group 4000");
    run("echo secret >secret; echo open >open; chmod 600 secret; mkdir closed");
    let submit =
        |job: &str| cli(format!("setpriv --reuid 4001 --regid 4001 --groups 4000 jobcell submit --wait {job}")).run();
    submit("--fetch secret cat secret").status(125).says("Permission denied");
    submit("--fetch open --output open:closed/ true").status(125).says("Permission denied");
    submit("--fetch open --output open:copy true").status(0);
    assert_eq!(run("stat -c %u copy"), "4001");
}
