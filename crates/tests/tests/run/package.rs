//! The Debian package, which `tools/test` makes of the programs under test, in a machine that is thrown away afterwards.

use std::fs;

use jobcell_tests::{Process, Script, Test, binary, read, sh, tests, wait_for_file, write};
use serde_json::Value;

pub const TESTS: &[Test] = tests![jobs_outlive_a_restart_and_an_upgrade: Systemd];

/// Runs until the gate opens, and then outgrows its limit.
const JOB: &str = r#"--memory 24M sh -c 'echo $0 >>"$1/$0"; flock -s "$1/gate" echo on; exec tail /dev/zero'"#;

/// dpkg gets an empty database, since reading this machine's would take a minute.
fn dpkg(arguments: &str) {
    sh(format!("dpkg --admindir $HOME/dpkg --force-depends --force-unsafe-io --log /dev/null {arguments}"))
        .run()
        .status(0);
}

/// With only the installed programs. `owner` has an agent of their own, and `member` uses the shared one.
fn by(user: &str, script: impl Into<String>) -> Script {
    let surroundings = format!("PATH=/usr/bin HOME=$HOME/{user}.home XDG_RUNTIME_DIR=/run/user/$(id -u {user})");
    sh(script).through(&format!("env {surroundings} setpriv --reuid {user} --regid {user} --init-groups"))
}

fn agent(user: &str) -> Process {
    let status: Value = serde_json::from_str(&by(user, "jobcell status --json").run().output()).expect("JSON");
    assert_eq!(status["notices"], serde_json::json!([]), "{status}");
    let agent = Process::new(status["pid"].as_u64().expect("a pid") as u32);
    assert!(read(format!("/proc/{}/cgroup", status["pid"])).contains("/jobcell.service"), "{agent} is in no unit");
    agent
}

fn jobs_outlive_a_restart_and_an_upgrade() {
    let install = format!("--install {}", binary("debian/jobcell_*.deb").display());
    sh("rm -f /usr/sbin/policy-rc.d; mkdir -p dpkg/updates dpkg/info; touch dpkg/status").run().status(0);
    dpkg(&install);
    sh("set -e
        useradd -m -k /dev/null -d $HOME/owner.home owner; useradd -m -k /dev/null -d $HOME/member.home -G jobcell member
        loginctl enable-linger owner; systemctl start jobcell user@$(id -u owner)")
    .run()
    .status(0);
    by("owner", "systemctl --user start jobcell").run().status(0);

    write("gate", "");
    let gate = fs::File::open("gate").and_then(|gate| gate.lock().map(|()| gate)).expect("a lock");
    // The second has a steward, which runs its own program again to bring the output back.
    let jobs = [("owner", "plain", ""), ("member", "stewarded", "--fetch gate --output gate:brought")];
    for (user, id, options) in jobs {
        by(user, format!("jobcell submit --id {id} {options} {JOB} {id} $PWD")).run().status(0);
    }
    jobs.iter().for_each(|(_, id, _)| wait_for_file(id));

    sh("systemctl daemon-reload && systemctl restart jobcell").run().status(0);
    by("owner", "sh -c 'systemctl --user daemon-reload && systemctl --user restart jobcell'").run().status(0);
    let before = jobs.map(|(user, ..)| agent(user));
    dpkg(&install);
    assert!(!before.into_iter().any(Process::is_alive), "the upgrade left an old agent running");

    drop(gate);
    for (user, id, _) in jobs {
        by(user, format!("jobcell wait {id}")).run().status(137).says("24 MiB limit");
        assert_eq!(by(user, format!("jobcell logs {id}")).run().output(), "on");
        assert_eq!(read(id).trim(), id, "it ran once");
    }
    assert!(fs::exists("brought").expect("a directory"));
    by("member", "jobcell submit --wait --scratch --memory 24M true").run().status(0);

    // Only the script of a removal runs, since dpkg would take long to find that /usr/bin is not empty.
    let last = jobs.map(|(user, ..)| agent(user));
    sh("DPKG_MAINTSCRIPT_NAME=prerm dpkg/info/jobcell.prerm remove").run().status(0);
    assert!(!last.into_iter().any(Process::is_alive), "the removal left an agent running");
    sh("rm -r /usr/bin/*jobcell* /var/lib/jobcell; loginctl disable-linger owner; systemctl stop user@$(id -u owner)")
        .run()
        .status(0);
}
