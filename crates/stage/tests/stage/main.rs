//! The crate against real tools and servers on loopback: GNU tar, unzip, pyftpdlib, openssl, docker-registry, skopeo.
//! The tests of other users' rights and of mounts need root.

mod archives;
mod downloads;
mod fence;
mod images;
mod outputs;
mod trees;

use std::{
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use jobcell_core::Size;
use jobcell_stage::{
    ProgressBar, Rights, Settings,
    fetch::{Cache, Fetcher},
};
use jobcell_tests::server;

fn nobody() -> Rights {
    Rights::Of { uid: 65534, gid: 65534, groups: Vec::new(), fence: None }
}

/// A directory for one test, and the settings of its fetches.
struct Bench {
    directory: tempfile::TempDir,
    settings: Settings,
    rights: Rights,
    disk: Option<Size>,
}

impl Bench {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        fs::set_permissions(&directory, fs::Permissions::from_mode(0o755)).unwrap();
        let mut settings = Settings::default();
        (settings.retries, settings.stall) = (1, Duration::from_secs(30));
        Self { directory, settings, rights: Rights::Own, disk: None }
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Runs a script in the directory, and returns what it printed.
    #[track_caller]
    fn sh(&self, script: &str) -> String {
        let output = Command::new("bash").args(["-euc", script]).current_dir(&self.directory).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim_end().to_owned()
    }

    fn cache(&self) -> Cache {
        Cache::new(self.path("cache"), self.settings.cache_size)
    }

    /// Fetches into the new directory `into`.
    fn fetch(&self, inputs: &[&str], into: &str) -> io::Result<()> {
        self.sh(&format!("rm -rf {into}; install -d -o {} {into}", self.rights.uid()));
        let mut inputs: Vec<jobcell_core::surroundings::Fetch> = inputs.iter().map(|it| it.parse().unwrap()).collect();
        inputs.iter_mut().for_each(|input| input.anchor(self.directory.path()));
        let (settings, rights, disk) = (&self.settings, &self.rights, self.disk);
        Fetcher { settings, cache: &self.cache(), rights, disk, progress: &ProgressBar::hidden() }
            .fetch(&inputs, &self.path(into))
    }

    /// The content of the one file that `input` gives.
    #[track_caller]
    fn content(&self, input: &str) -> String {
        self.fetch(&[input], "got").unwrap();
        self.sh("cat got/*")
    }

    #[track_caller]
    fn refused(&self, input: &str, why: &str) -> String {
        let error = self.fetch(&[input], "got").unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
        error
    }

    /// Every name in a tree with its type, mode, links, target and content, and for files the time.
    fn listing(&self, tree: &str) -> String {
        self.sh(&format!(
            "cd {tree}; find . -mindepth 1 -printf '%p %y %m %l' \\( -type f -printf ' %n %s %T@' -o -true \\) -printf '\\n' \
             | sort; find . -type f -exec sha1sum {{}} + | sort"
        ))
    }
}
