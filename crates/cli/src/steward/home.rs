//! Where stewards keep things.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::PathBuf,
};

use jobcell::{Size, Text};
use jobcell_stage::{Context, Rights, Scratch, fetch::Cache, image::Store, tree};
use rustix::process::geteuid;
use serde::{Deserialize, Serialize};

/// A directory that an agent may have for its home too.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Home(Text);

impl Home {
    /// `JOBCELL_HOME`; else the system's for root, and the XDG state directory for others. It is made if need be.
    pub fn find() -> io::Result<Self> {
        let path = jobcell::state_home();
        let path = path.ok_or_else(|| io::Error::other("you have no home directory: set JOBCELL_HOME"))?;
        let open = || {
            if !path.exists() {
                // A job's user must be able to pass through, whatever the umask.
                fs::create_dir_all(&path).and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o755)))?;
            }
            let home = Self(Text::new(path.canonicalize()?));
            tree::make_private(&home.records())?;
            // Records say what is to be removed, so nobody else may write them.
            match home.records().symlink_metadata()?.uid() {
                owner if owner == geteuid().as_raw() => Ok(home),
                owner => Err(io::Error::other(format!("it is user {owner}'s"))),
            }
        };
        open()
            .context(|| format!("set JOBCELL_HOME to a directory of your own, since {} is of no use", Text::new(&path)))
    }

    /// A file or directory in it.
    pub fn join(&self, name: &str) -> PathBuf {
        PathBuf::from(&self.0).join(name)
    }

    pub fn records(&self) -> PathBuf {
        self.join("stewards")
    }

    pub fn scratch(&self, id: &str) -> Scratch {
        Scratch::at(self.join("scratch").join(id))
    }

    /// Where a scratch goes that must not be removed.
    pub fn kept(&self, id: &str) -> PathBuf {
        self.join("kept").join(id)
    }

    pub fn cache(&self, cap: Size) -> Cache {
        Cache::new(self.join("cache"), cap)
    }

    /// Each other user has images of their own, or a layer's digest would be enough to read it.
    pub fn images(&self, rights: &Rights) -> Store {
        Store::new(match rights {
            Rights::Own => self.join("images"),
            Rights::Of { uid, .. } => self.join(&format!("images@{uid}")),
        })
    }

    /// The images of every user.
    pub fn all_images(&self) -> impl Iterator<Item = Store> {
        let paths = fs::read_dir(self.join(".")).into_iter().flatten().flatten();
        paths
            .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"images"))
            .map(|entry| Store::new(entry.path()))
    }
}
