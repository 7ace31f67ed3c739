//! Submit files, beside HTCondor itself, whose programs `tools/setup` unpacks.

use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    process::{Command, Stdio},
};

use jobcell_tests::{HTCONDOR, write};
use tempfile::TempDir;

use crate::{
    contenders::{launch, product},
    measure::{Target, judge, medians},
    queue::Agent,
};

/// HTCondor refuses root.
const AS_USER: [&str; 6] = ["setpriv", "--reuid", "bin", "--regid", "bin", "--clear-groups"];
const TUNED: &str =
    "NEGOTIATOR_INTERVAL = 1\nNEGOTIATOR_MIN_INTERVAL = 1\nNEGOTIATOR_CYCLE_DELAY = 1\nSCHEDD_MIN_INTERVAL = 0";
const JOBS: u32 = 500;
/// Prints the nanoseconds from submit to result: for five single jobs, and then for many.
const SCRIPT: &str = r#"set -e
    for count in 1 1 1 1 1 "$1"; do
        rm -f log
        start=$(date +%s%N)
        condor_submit -terse job.sub -queue "$count" >/dev/null
        condor_wait -wait 300 log >/dev/null
        echo $(($(date +%s%N) - start))
        test "$(grep -c 'return value 0' log)" = "$count"
    done"#;

fn htcondor(directory: &str) -> String {
    format!("{HTCONDOR}/{directory}")
}

/// A directory for any user, with `job.sub`.
fn directory_with(text: &str) -> TempDir {
    let dir = tempfile::tempdir_in("/var/tmp").expect("a directory");
    fs::set_permissions(dir.path(), PermissionsExt::from_mode(0o777)).expect("our directory");
    write(dir.path().join("job.sub"), text);
    dir
}

pub fn parsing() {
    println!("a dry run of `queue 100000`");
    let text =
        "executable = /bin/echo\narguments = $(Process)\noutput = out.$(Process)\nlog = log\nrequest_memory = 1GB";
    let dir = directory_with(&format!("{text}\nqueue 100000\n"));
    write(dir.path().join("config"), "NETWORK_INTERFACE = 127.0.0.1\nNETWORK_HOSTNAME = localhost\n");
    let (mut ours, mut theirs) = (Command::new(product("jobcell")), Command::new(AS_USER[0]));
    ours.args(["condor", "submit"]);
    theirs.args(&AS_USER[1..]).arg(htcondor("bin/condor_submit")).env("CONDOR_CONFIG", dir.path().join("config"));
    let [mut ours, mut theirs] = [&mut ours, &mut theirs].map(|command| {
        command.args(["-disable", "-dry-run", "/dev/null", "job.sub"]).current_dir(dir.path()).stdout(Stdio::null());
        move || launch(command)
    });
    let [ours, theirs] = medians(3, 1, [("jobcell condor submit", &mut ours), ("condor_submit", &mut theirs)]);
    judge("times as fast", theirs / ours, Target::AtLeast(2.0));
}

/// Runs the script, and gives the median seconds of one job, and the jobs per second.
fn submit_and_wait(name: &str, mut shell: Command, programs: &str) -> (f64, f64) {
    let dir = directory_with("executable = /bin/true\nlog = log\n");
    shell.args(["-c", SCRIPT, "sh", &JOBS.to_string()]).current_dir(dir.path()).stderr(Stdio::inherit());
    let ended = shell.env("PATH", format!("{programs}:{}", env::var("PATH").expect("PATH"))).output().expect("a shell");
    assert!(ended.status.success(), "{name} has failed");
    let times = String::from_utf8_lossy(&ended.stdout);
    let mut times: Vec<_> = times.lines().map(|line| line.parse::<f64>().expect("nanoseconds") / 1e9).collect();
    let rate = f64::from(JOBS) / times.pop().expect("a time");
    times.sort_by(f64::total_cmp);
    let one = times[times.len() / 2];
    println!("  {name:<44}{:>9.2} ms   for one job; {rate:.0} jobs per second", one * 1e3);
    (one, rate)
}

pub fn beside_a_pool() {
    println!("condor_submit and condor_wait, for one `true` and for {JOBS}");
    let tool = |name| format!("{}/../../tools/{name}", env!("CARGO_MANIFEST_DIR"));
    // Its own nest removes the cgroups that it leaves.
    let mut pool = Command::new(tool("nest"));
    pool.args(["unshare", "-n", &tool("condor-pool")]).args(AS_USER).arg("sh");
    pool.env("POOL_CONFIG", TUNED);
    let theirs = submit_and_wait("a tuned pool", pool, &format!("{}:{}", htcondor("sbin"), htcondor("bin")));

    let agent = Agent::new("");
    launch(Command::new(product("jobcell")).args(["condor", "links"]).arg(agent.path("links")));
    let mut shell = Command::new("sh");
    shell.env("JOBCELL_HOME", agent.path(""));
    let ours = submit_and_wait("jobcell", shell, &agent.path("links").to_string_lossy());
    judge("times the pool's rate", ours.1 / theirs.1, Target::AtLeast(20.0));
    judge("times as quick from submit to result", theirs.0 / ours.0, Target::AtLeast(20.0));
}
