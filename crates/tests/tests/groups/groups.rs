//! Groups, through `jobcell run --file`.

use std::time::Duration;

use jobcell::{Command, JobSpec, Member, OomLimit, Outcome};
use jobcell_tests::{Process, Signal, Test, jitter, read, repeats, sh, tests, wait_until, wait_until_clean};

use crate::{group, job, outcomes};

pub const TESTS: &[Test] = tests![
    members_keep_their_order_and_share_the_scratch,
    one_failure_stops_the_rest_and_finalizers_still_run,
    nothing_starts_if_one_member_is_refused,
    members_share_the_limits_and_have_their_own,
    members_stay_on_the_groups_cpus: Controller("cpuset") + TwoCpus,
    a_cancel_leaves_the_finalizers_their_grace,
    each_of_many_members_has_a_report,
    members_share_a_port_or_a_private_loopback: Confinement,
    a_group_may_be_canceled_or_its_steward_killed_at_any_instant,
    mistakes_are_refused_by_name,
    the_library_runs_and_controls_a_group,
    a_login_session_gets_shared_limits: Systemd,
];

const SIDECAR: &str = "role = 'sidecar'";
const FINALIZER: &str = "role = 'finalizer'";

fn members_keep_their_order_and_share_the_scratch() {
    let server = "trap 'echo down >>log; exit' TERM; sleep 0.2; echo up >>log; sleep 99 & wait";
    let members = [
        ("last", "echo $JOBCELL_OUTCOME $JOBCELL_EXIT_STATUS >>log", FINALIZER),
        ("init", "sleep 0.1; echo $JOBCELL_MEMBER $A $B >>log", "env.B = 'own'"),
        ("server", server, "role = 'sidecar'; after = ['init']; health.cmd = 'grep -q up log'"),
        ("client", "echo client >>log", "after = ['server']"),
    ];
    let ended = group("output = ['log']; env = { A = 'all', B = 'all' }", &members).run();
    assert_eq!(outcomes(&ended.exited(0)), "last:exited init:exited server:canceled client:exited");
    assert_eq!((&*read("log"), &*ended.stderr), ("init all own\nup\nclient\ndown\nexited 0\n", ""));
}

fn one_failure_stops_the_rest_and_finalizers_still_run() {
    let members = [
        ("slow", "sleep 99", ""),
        ("bad", "exit 3", "restart = 'on-failure:1'; restart_delay = '10ms'"),
        ("next", "echo next", "after = ['bad']"),
        ("tidy", "echo $JOBCELL_EXIT_STATUS; exit 9", FINALIZER),
        ("tidier", "echo too", "role = 'finalizer'; after = ['tidy']"),
    ];
    let ended = group("", &members).run();
    let report = ended.says("member bad: exited with code 3").exited(3);
    assert_eq!(outcomes(&report), "slow:canceled bad:exited next:canceled tidy:exited tidier:exited");
    assert_eq!(report.members[2].report.message, "not started, since member bad has failed");
    assert_eq!((&*ended.stdout, report.restarts), ("3\ntoo\n", 1));
    group("", &[("work", "sleep 99", ""), ("help", "exit 4", SIDECAR)]).run().says("member help").exited(4);
    group("", &[("work", "true", ""), ("tidy", "exit 5", FINALIZER)]).run().says("member tidy").exited(5);
}

fn nothing_starts_if_one_member_is_refused() {
    let members = [("a", "echo a", ""), ("b", "echo b", FINALIZER), ("c", "echo c", "after = ['a']; cpuset = 8000")];
    let ended = group("", &members).run();
    ended.refused("member c: --cpuset 8000 is not available");
    ended.outcome(Outcome::FailedToStart, 125);
}

fn members_share_the_limits_and_have_their_own() {
    let hog = "exec misbehave hold 20 60000";
    let ended = group("memory = '32M'", &[("a", hog, ""), ("b", hog, "")]).run();
    let report = ended.says("at the group's 32 MiB limit").outcome(Outcome::OutOfMemory, 137);
    assert_eq!(report.oom.limit, Some(OomLimit::Job));
    assert!(report.usage.memory_peak_bytes > Some(24 << 20), "{ended}");
    let ended = group("memory = '64M'", &[("a", "sleep 99", ""), ("b", hog, "memory = '8M'")]).run();
    let report = ended.says("member b: out of memory").says("8 MiB").outcome(Outcome::OutOfMemory, 137);
    assert_eq!(outcomes(&report), "a:canceled b:out_of_memory");
    let report = group("", &[("a", "sleep 99", "timeout = 0.1")]).run().outcome(Outcome::TimedOut, 124);
    assert_eq!(outcomes(&report), "a:timed_out");
}

fn members_stay_on_the_groups_cpus() {
    let allowed = Process::new(std::process::id()).status("Cpus_allowed_list");
    let cpu = allowed.split(['-', ',']).next().expect("a CPU");
    let ended = group(&format!("cpuset = {cpu}"), &[("only", "grep Cpus_allowed_list /proc/self/status", "")]).run();
    assert_eq!(ended.output(), format!("Cpus_allowed_list:\t{cpu}"));
}

fn a_cancel_leaves_the_finalizers_their_grace() {
    let members = [("work", "echo ready; sleep 99", ""), ("tidy", "echo $JOBCELL_OUTCOME; sleep 99", FINALIZER)];
    let ended = group("grace = 2", &members).start().ready().end_with(Signal::TERM);
    assert_eq!(outcomes(&ended.outcome(Outcome::Canceled, 143)), "work:canceled tidy:canceled");
    assert_eq!(ended.stdout, "canceled\n");
    let ended = group("", &members).start().ready().end_with(Signal::KILL);
    assert_eq!((ended.report().outcome, &*ended.stdout), (Outcome::Canceled, ""));
}

fn members_share_a_port_or_a_private_loopback() {
    let web = ("web", "exec busybox httpd -f -p ${PORT:-8080}", "role = 'sidecar'; health.http = '8080/group.toml'");
    let client = ("client", "busybox wget -qO- 127.0.0.1:${PORT:-8080}/group.toml", "after = ['web']");
    let named = (web.0, web.1, "role = 'sidecar'; health.tcp = 'web'");
    assert_eq!(group("network = 'none'", &[web, client]).run().output(), read("group.toml").trim());
    sh("rm -r home").run().output();
    assert_eq!(group("network = 'none'", &[web, client]).as_user().run().output(), read("group.toml").trim());
    let web = (web.0, "cd; echo in >group.toml; exec busybox httpd -f -p 8080", web.2);
    assert_eq!(group("sandbox = true", &[web, client]).as_user().run().output(), "in");
    sh("rm -r home").run().output();
    assert_eq!(group("port = ['web']", &[named, client]).run().output(), read("group.toml").trim());
}

fn each_of_many_members_has_a_report() {
    let names: Vec<_> = (0..24).map(|index| format!("member-{index}")).collect();
    let members: Vec<_> = names.iter().map(|name| (&**name, "echo", "")).collect();
    let ended = group("", &members).run();
    assert_eq!(ended.exited(0).members.iter().filter(|member| member.report.success()).count(), 24);
    assert_eq!(ended.stdout.len(), 24);
}

fn a_group_may_be_canceled_or_its_steward_killed_at_any_instant() {
    let again = "role = 'sidecar'; restart = 'always'; restart_delay = '10ms'; health.cmd = 'true'";
    let members = [("a", "sleep 99", ""), ("b", "sleep 0.01", again), ("c", "true", FINALIZER)];
    for round in 0..repeats(40) {
        let running = group("scratch = true; memory = '64M'", &members).start();
        let steward = running.process().descendant("jobcell-steward");
        jitter(round, Duration::from_millis(60));
        if round % 2 == 0 {
            running.end_with(Signal::TERM).outcome(Outcome::Canceled, 143);
        } else {
            steward.signal(Signal::KILL);
            running.finish().status(125);
        }
    }
    wait_until("a steward to finish the others' work", || {
        job("--scratch true").run().exited(0);
        sh("find home/scratch home/stewards -mindepth 1").run().output().is_empty()
    });
    wait_until_clean();
}

fn mistakes_are_refused_by_name() {
    for (shared, more, cause) in [
        ("", "memroy = '1G'", "unknown field `memroy`"),
        ("", "after = ['c']", "member b: `after` names no member"),
        ("", "network = 'none'", "member b: `network` is the whole group's"),
        ("", "pids = 0", "member b: --pids is out of range"),
        ("", "restart = 'always'", "only a sidecar"),
        ("command = ['true']", "", "a group has no command"),
        ("priority = 1", "", "use `jobcell submit --file`"),
    ] {
        group(shared, &[("a", "echo a", ""), ("b", "echo b", more)]).run().refused(cause);
    }
}

fn the_library_runs_and_controls_a_group() {
    // Root's home is there, since this process has no JOBCELL_HOME.
    sh("mount -t tmpfs state /var/lib").run().output();
    let member = |name: &str| {
        let script = format!("trap 'exit 0' USR1; : >{name}; sleep 99 & wait");
        Member::new(name.parse().unwrap(), JobSpec::new(["sh", "-c", &script]))
    };
    let mut spec = JobSpec::default();
    spec.member = vec![member("a"), member("b")];
    let mut job = Command::from(spec).spawn().unwrap();
    ["a", "b"].into_iter().for_each(jobcell_tests::wait_for_file);
    wait_until("the processes of both", || job.stats().unwrap().pids == Some(4));
    job.signal(jobcell::Signal::USR1).unwrap();
    let report = job.wait();
    assert_eq!((&*outcomes(&report), report.success(), report.cleanup.stragglers), ("a:exited b:exited", true, 2));
    sh("umount /var/lib").run().output();
}

fn a_login_session_gets_shared_limits() {
    sh("id tester || { useradd tester --home-dir / && loginctl enable-linger tester; }").run().status(0);
    let enter = r#"-c 'cd "$0" && PATH=$1 && shift && JOBCELL_HOME=$0/$USER "$@"; exit $?'"#;
    for user in ["tester", "root"] {
        let members = [("a", "sleep 99", ""), ("b", "exec misbehave alloc 64", "")];
        let login = format!("runuser --login {enter} -- {user} \"$PWD\" \"$PATH\"");
        let ended = group("memory = '24M'", &members).through(&login).run();
        ended.says("at the group's 24 MiB limit").outcome(Outcome::OutOfMemory, 137);
    }
}
