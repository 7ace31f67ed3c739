//! Under a real systemd, in a machine that is thrown away afterwards.

use jobcell_core::{OomLimit, Outcome};
use jobcell_tests::{Script, Signal, Test, job, sh, tests};

use crate::{
    common::{HOG, out_of_memory},
    doctor::checks,
};

pub const TESTS: &[Test] = tests![
    a_user_gets_limits_with_no_set_up: Systemd,
    a_user_who_cannot_see_systemd_gets_a_scope_without_a_cap: Systemd,
    a_users_job_is_transparent: Systemd,
    a_users_job_is_cleaned_up_after_its_runner_is_killed: Systemd,
    a_users_job_stays_under_the_limit_of_its_session: Systemd,
    a_users_job_stays_under_the_limit_of_its_unit: Systemd,
    doctor_finds_what_a_user_can_enforce: Systemd,
    root_gets_limits_in_a_login_session: Systemd,
    a_job_stays_under_the_limit_of_its_unit: Systemd,
    a_script_in_a_limited_unit_never_escapes: Systemd,
    limits_outlast_a_daemon_reload: Systemd,
    a_neighbours_quota_moves_no_job: Systemd,
    stopping_the_unit_ends_the_job: Systemd,
    the_machine_running_out_is_named: Systemd,
    an_undelegated_unit_is_left_alone: Systemd,
];

/// In a login session of `user`, under a shell that stays, as an interactive one does.
fn in_session(user: &str, script: Script) -> Script {
    sh("id tester || { useradd tester --home-dir / && loginctl enable-linger tester; }").run().status(0);
    let enter = r#"-c 'cd "$0" && PATH=$1 && shift && "$@"; exit $?'"#;
    script.through(&format!("runuser --login {enter} -- {user} \"$PWD\" \"$PATH\""))
}

const UNIT: &str = "systemd-run --quiet --collect --wait --pipe --same-dir -E PATH -p OOMPolicy=continue";

fn in_unit(properties: &str, script: Script) -> Script {
    script.through(&format!("{UNIT} {properties} env"))
}

/// Says `ready`, and outgrows its memory once its input ends.
fn patient_hog() -> Script {
    job(format!("--memory 16M sh -c 'echo ready; cat; exec {HOG}'"))
}

fn a_user_gets_limits_with_no_set_up() {
    out_of_memory(&in_session("tester", job(format!("--memory 16M --cpus 1 --pids 9 {HOG}"))).run(), OomLimit::Job);
    let usage = in_session("tester", job("misbehave alloc 8")).run().exited(0).usage;
    assert!(usage.memory_peak_bytes.is_some(), "a job without limits is measured too: {usage:?}");
}

fn a_user_who_cannot_see_systemd_gets_a_scope_without_a_cap() {
    let hidden = r#"unshare --mount sh -c 'mount -t proc -o hidepid=invisible proc /proc && exec "$@"' sh"#;
    let cap = r#"--memory 64M sh -c 'cat /sys/fs/cgroup$(sed "s/0:://; s/scope.*/scope/" /proc/self/cgroup)/pids.max'"#;
    assert_eq!(in_session("tester", job(cap).through(hidden)).run().output(), "max");
}

fn a_users_job_is_transparent() {
    let state =
        "sh -c 'id; pwd; env | grep -v SESSION_ID; ls /proc/$$/fd; readlink /proc/self/ns/user; echo $0' '$HOME %n'";
    let alone = in_session("tester", sh(state)).run();
    let ended = in_session("tester", job(format!("--memory 64M {state}"))).run();
    assert_eq!((ended.output(), &ended.stderr), (alone.output(), &alone.stderr));
}

fn a_users_job_is_cleaned_up_after_its_runner_is_killed() {
    let running = in_session("tester", job("--memory 64M sh -c '(setsid sleep 600 &); echo ready; sleep 600'"));
    let running = running.start().ready();
    running.process().descendant("jobcell").signal(Signal::KILL);
    let ended = running.finish();
    jobcell_tests::wait_until_clean();
    assert_eq!(ended.report().outcome, Outcome::Canceled);
}

/// The job asks for more than its caller has: it is refused, or ends at its caller's limit.
#[track_caller]
fn assert_no_escape(ended: &jobcell_tests::Ended) {
    match ended.code() {
        125 => ended.refused("--memory"),
        _ => drop(out_of_memory(ended, OomLimit::Ancestor)),
    }
}

fn a_users_job_stays_under_the_limit_of_its_session() {
    let mut running = in_session("tester", job(format!("--memory 1G {HOG}")))
        .through(r#"sh -c 'echo session-$XDG_SESSION_ID.scope; read go; "$@"' sh"#)
        .start();
    sh(format!("systemctl set-property --runtime {} MemoryMax=64M", running.line())).run().status(0);
    assert_no_escape(&running.finish());
}

fn a_users_job_stays_under_the_limit_of_its_unit() {
    let script = in_session("tester", job(format!("--memory 1G {HOG}")));
    out_of_memory(&in_unit("--user -p MemoryMax=64M", script).run(), OomLimit::Ancestor);
}

fn doctor_finds_what_a_user_can_enforce() {
    let checks = checks(in_session("tester", sh("jobcell doctor --json")));
    assert!(checks["memory"] && checks["cpus"] && checks["pids"], "{checks:?}");
    let pinned = in_session("tester", job("--cpuset 0 grep -x 'Cpus_allowed_list:.0' /proc/self/status")).run();
    pinned.status(if checks["cpuset"] { 0 } else { 125 });
}

fn root_gets_limits_in_a_login_session() {
    out_of_memory(&in_session("root", job(format!("--memory 16M --cpus 1 {HOG}"))).run(), OomLimit::Job);
}

fn a_job_stays_under_the_limit_of_its_unit() {
    for delegation in ["no", "yes"] {
        let properties = format!("-p MemoryMax=48M -p Delegate={delegation}");
        let run = |limit| in_unit(&properties, job(format!("--memory {limit} {HOG}"))).run();
        out_of_memory(&run("16M"), OomLimit::Job);
        out_of_memory(&run("1G"), OomLimit::Ancestor);
    }
}

fn a_script_in_a_limited_unit_never_escapes() {
    let script = in_unit("-p MemoryMax=48M", job(format!("--memory 1G {HOG}")));
    assert_no_escape(&script.through(r#"sh -c '"$$@"; exit $$?' sh"#).run());
}

fn limits_outlast_a_daemon_reload() {
    let scripts = [
        in_unit("", patient_hog()),
        in_unit("-p MemoryMax=400M", patient_hog()),
        in_session("root", patient_hog()),
        in_session("tester", patient_hog()),
    ];
    let running = scripts.map(|script| script.start().ready());
    sh("systemctl daemon-reload && systemd-run --quiet --wait true").run().status(0);
    in_session("tester", sh("systemctl --user daemon-reload")).run().status(0);
    for job in running {
        out_of_memory(&job.finish(), OomLimit::Job);
    }
}

fn a_neighbours_quota_moves_no_job() {
    let script =
        job("--cpus 0.9 sh -c 'cat /proc/self/cgroup >before; echo ready; cat; diff before /proc/self/cgroup'");
    let running = in_unit("--slice neighbours", script).start().ready();
    sh("systemd-run --quiet --slice neighbours -p CPUQuota=90% --wait true").run().status(0);
    running.finish().exited(0);
}

fn stopping_the_unit_ends_the_job() {
    let script = job("--memory 64M sh -c '(setsid sleep 600 &); echo ready; sleep 600'");
    let running = in_unit("--unit stopped", script).start().ready();
    sh("systemctl stop stopped").run().status(0);
    let report = running.finish().report();
    assert_eq!((report.exit_status, report.cleanup.state), (143, Default::default()), "{report:?}");
}

/// It is here because this machine runs nothing else.
fn the_machine_running_out_is_named() {
    out_of_memory(&job("--memory 64G misbehave alloc-slow 32768 0").run(), OomLimit::Host);
}

/// systemd could start no `ExecReload=` in a cgroup that passes controllers down, and stops a unit on an OOM kill in it.
fn an_undelegated_unit_is_left_alone() {
    let script = job(format!("-m 16M --on-oom continue sh -c 'echo ready; cat; {HOG}; sleep 2; exit 4'"));
    let running = in_unit("--unit plain -p ExecReload=/bin/true -p OOMPolicy=stop", script).start().ready();
    sh("systemctl reload plain").run().status(0);
    assert_eq!(running.finish().outcome(Outcome::Exited, 4).oom.kills, 1);
}
