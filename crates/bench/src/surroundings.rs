//! Inputs and images, from servers on loopback to the disk. The content is this machine's compiler, headers and Python.

use std::{process::Command, time::Duration};

use jobcell_tests::{LAYOUT, server::Daemon, write};
use tempfile::TempDir;

use crate::{
    contenders::{TRUE, jobcell_run, launch, start},
    measure::{Target, judge, medians, time},
};

/// A directory on a disk.
struct Yard(TempDir);

impl Yard {
    fn new() -> Self {
        Self(tempfile::tempdir_in("/var/tmp").expect("a directory"))
    }

    fn sh(&self, script: &str) -> Duration {
        launch(Command::new("bash").args(["-euo", "pipefail", "-c", script]).current_dir(&self.0))
    }

    /// Removes what the last run has made, and lets the disk catch up.
    fn clear(&self) {
        self.sh("rm -rf home out podman; mkdir out; sync -f .");
    }

    fn jobcell(&self, arguments: &[&str]) -> Command {
        let mut command = jobcell_run(arguments);
        command.env("JOBCELL_HOME", self.0.path().join("home"));
        command
    }

    fn podman(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("podman");
        command.arg("--root").arg(self.0.path().join("podman"));
        command.args(["--runroot=/run/podman", "--storage-driver=overlay", "--cgroup-manager=cgroupfs"]);
        command.arg("--events-backend=none").args(arguments).stdout(std::process::Stdio::null());
        command
    }

    /// A registry with an image of four layers, and the image's name.
    fn image(&self) -> (Daemon, String) {
        let registry = Daemon::registry(self.0.path(), "");
        let name = format!("{}/bench", registry.host);
        self.sh(&format!(
            "cp {TRUE} true; tar -cf 1.tar true; n=1
             for tree in usr/lib/gcc usr/include 'usr/lib/python3*'; do (cd /; tar -c $tree) >$((n += 1)).tar; done
             {LAYOUT} oci null ?.tar; du -chL --apparent-size ?.tar | tail -1 | xargs echo '  four layers:'
             skopeo --insecure-policy copy -q --dest-tls-verify=false oci:oci:v1 docker://{name}"
        ));
        (registry, name)
    }
}

pub fn archives() {
    println!("from the launch until the files are there, with an empty cache");
    let yard = Yard::new();
    let mut many = tar::Builder::new(Vec::new());
    for file in 0..100_000 {
        let (mut header, content) = (tar::Header::new_gnu(), format!("line {file}\n").repeat(60));
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        many.append_data(&mut header, format!("{}/{file}", file / 100), content.as_bytes()).expect("an entry");
    }
    write(yard.0.path().join("many"), many.into_inner().expect("an archive"));
    yard.sh("mkdir www; tar -cf www/large.tar -C /usr lib/gcc include; gzip -1k www/large.tar; zstd -q www/large.tar
             gzip -1 <many >www/many.tar.gz; touch -d yesterday www/*
             du -h www/large.tar | cut -f1 | xargs echo '  many has 100,000 files, and large has'");
    let server = Daemon::start(yard.0.path(), "exec busybox httpd -f -p 127.0.0.1:$PORT -h www");
    for (name, option) in
        [("large.tar", ""), ("large.tar.gz", "-z"), ("large.tar.zst", "--zstd"), ("many.tar.gz", "-z")]
    {
        let url = format!("http://{}/{name}", server.host);
        let mut ours = || {
            yard.clear();
            let mut job = None;
            let taken = time(|| job = Some(start(&mut yard.jobcell(&["--fetch", &url, "echo", "ready"]))));
            assert!(job.is_some_and(|mut job| job.wait().is_ok_and(|status| status.success())));
            taken
        };
        let mut theirs = || {
            yard.clear();
            yard.sh(&format!("curl -sf --noproxy '*' {url} | tar -x {option} -C out"))
        };
        let [ours, theirs] = medians(3, 1, [(&format!("--fetch {name}"), &mut ours), ("curl | tar", &mut theirs)]);
        judge("times as fast as curl | tar", theirs / ours, Target::AtLeast(1.0));
    }
}

pub fn a_new_image() {
    println!("into an empty store; jobcell's time includes running a job in it");
    let yard = Yard::new();
    let (_registry, name) = yard.image();
    let cleared = |mut command: Command| {
        let yard = &yard;
        move || {
            yard.clear();
            launch(&mut command)
        }
    };
    let mut ours = cleared(yard.jobcell(&["--image", &name, "/true"]));
    let mut theirs = cleared(yard.podman(&["pull", "-q", "--tls-verify=false", &name]));
    let [ours, theirs] = medians(5, 1, [("jobcell run --image", &mut ours), ("podman pull", &mut theirs)]);
    judge("times as fast as podman", theirs / ours, Target::AtLeast(2.0));
}

pub fn a_cached_image() {
    println!("one job after another, with limits, in the host's network");
    let yard = Yard::new();
    let (_registry, name) = yard.image();
    launch(&mut yard.podman(&["pull", "-q", "--tls-verify=false", &name]));
    let mut ours = yard.jobcell(&["--memory=128M", "--cpus=1", "--pids=256", "--image", &name, "/true"]);
    let limits = ["--memory=128m", "--cpus=1", "--pids-limit=256"];
    let mut theirs = yard.podman(&["--runtime=crun", "run", "--rm", "--network=host", "--log-driver=none"]);
    theirs.args(limits).args([&name, "/true"]);
    let [ours, theirs] = medians(
        5,
        6,
        [("jobcell run --image", &mut || launch(&mut ours)), ("podman run", &mut || launch(&mut theirs))],
    );
    judge("times as fast as podman", theirs / ours, Target::AtLeast(10.0));
    // Podman leaves these in the nest, and its monitors take a moment to go.
    let remove = "find /sys/fs/cgroup -depth -type d -path '*/libpod_parent*' -delete 2>/dev/null";
    yard.sh(&format!("for _ in {{1..100}}; do {remove} && break; sleep 0.1; done"));
}
