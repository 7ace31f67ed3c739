//! Removing and measuring a scratch.

use std::{fs, process::Command};

use jobcell_stage::{disk::Watch, tree};
use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_bind, mount_change, unmount};

use crate::{Bench, nobody};

#[test]
fn removal_enters_no_mount_and_follows_no_link() {
    let bench = Bench::new();
    bench.sh(
        "mkdir -p volume scratch/a/mount; echo alive >volume/canary; ln -s ../volume scratch/link; touch scratch/a/f",
    );
    mount_bind(bench.path("volume"), bench.path("scratch/a/mount")).unwrap();
    mount_change(bench.path("scratch/a/mount"), MountPropagationFlags::PRIVATE).unwrap();
    let removed = tree::remove(&bench.path("scratch"));
    unmount(bench.path("scratch/a/mount"), UnmountFlags::DETACH).unwrap();
    assert!(removed.unwrap_err().to_string().contains("something is mounted on mount"));
    assert_eq!(bench.sh("cat volume/canary; find scratch"), "alive\nscratch\nscratch/a\nscratch/a/mount");
    for _ in 0..2 {
        tree::remove(&bench.path("scratch")).unwrap();
    }
    assert_eq!(bench.sh("ls"), "volume");
}

#[test]
fn an_ordinary_user_removes_any_depth_and_any_mode() {
    let bench = Bench::new();
    bench.sh("mkdir -p home/s/{shut,read}/d; touch home/s/{shut,read}/d/f; cd home/s
        python3 -c 'import os\nfor _ in range(3000): os.mkdir(\"side\"); os.mkdir(\"deep\"); os.chdir(\"deep\")'
        chown -R 65534 ..; chmod -R 0 shut; chmod -R 500 read");
    nobody().run(|| tree::remove(&bench.path("home/s"))).unwrap();
    assert_eq!(bench.sh("ls home"), "");
}

#[test]
fn space_counts_links_once_holes_never_and_deleted_files_while_open() {
    let bench = Bench::new();
    bench.sh("mkdir s; head -c 2M /dev/zero | tee s/a s/held >other; ln s/a s/b; truncate -s 1G s/hole");
    let [held, other] = ["s/held", "other"].map(|name| fs::File::open(bench.path(name)).unwrap());
    let mut holder =
        Command::new("sleep").arg("99").stdin(held.try_clone().unwrap()).stdout(held).stderr(other).spawn().unwrap();
    bench.sh("rm s/held other");
    let mut watch = Watch::new(&bench.path("s"), Vec::new(), 0);
    let counts = [watch.count(&[]) >> 20, watch.count(&[holder.id()]) >> 20];
    holder.kill().and_then(|()| holder.wait()).unwrap();
    assert_eq!(counts, [2, 4]);
}
