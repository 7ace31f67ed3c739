//! What a job has written in its scratch, and the copies of it that outlast a hold.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    io,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use jobcell_condor::launch::{FETCHED, Stamp, stamp};
use rustix::fs::{CWD, RenameFlags, renameat_with};

const CHECKPOINT: &str = "checkpoint";

/// The files at the top of the scratch, each with what tells that it has been written or replaced.
pub struct Stamps(BTreeMap<PathBuf, Stamp>);

impl Stamps {
    pub fn now() -> io::Result<Self> {
        let files = fs::read_dir(".")?.flatten().filter_map(|entry| Some((entry.file_name(), entry.metadata().ok()?)));
        let stamps = files.filter(|(_, file)| file.is_file()).map(|(name, file)| (name.into(), stamp(&file)));
        Ok(Self(stamps.collect()))
    }

    /// Tells the steward that these are not the program's work.
    pub fn leave(&self, directory: &Path) -> io::Result<()> {
        let named: BTreeMap<_, _> = self.0.iter().map(|(name, stamp)| (name.to_string_lossy(), stamp)).collect();
        fs::write(directory.join(FETCHED), serde_json::to_vec(&named)?)
    }

    /// The files that have been made or changed since.
    pub fn changed(&self) -> io::Result<Vec<PathBuf>> {
        Ok(Self::now()?.0.into_iter().filter(|(name, stamp)| self.0.get(name) != Some(stamp)).map(|it| it.0).collect())
    }
}

/// Copies a file or a tree, over what is there.
pub fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let kind = from.symlink_metadata()?.file_type();
    if kind.is_dir() {
        fs::create_dir_all(to)?;
        return fs::read_dir(from)?
            .try_for_each(|entry| entry.and_then(|it| copy(&it.path(), &to.join(it.file_name()))));
    }
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    let _may_be_absent = fs::remove_file(to);
    if kind.is_symlink() {
        symlink(fs::read_link(from)?, to)?;
    } else if kind.is_file() {
        fs::copy(from, to)?;
        let copy = File::open(to)?;
        copy.set_modified(from.metadata()?.modified()?).and_then(|()| copy.sync_data())?;
    }
    Ok(())
}

/// Replaces the checkpoint with those of these files that exist, wholly or not at all.
pub fn save(spool: &Path, names: &[PathBuf]) -> io::Result<()> {
    let (new, checkpoint) = (spool.join("unfinished"), spool.join(CHECKPOINT));
    let _may_be_absent = fs::remove_dir_all(&new);
    fs::create_dir(&new)?;
    names.iter().filter(|name| name.exists()).try_for_each(|name| copy(name, &new.join(name)))?;
    if !checkpoint.exists() {
        return fs::rename(new, checkpoint);
    }
    renameat_with(CWD, &new, CWD, checkpoint, RenameFlags::EXCHANGE)?;
    fs::remove_dir_all(new)
}

/// Puts the checkpoint into the scratch. Gives whether there was one.
pub fn restore(spool: &Path) -> io::Result<bool> {
    let checkpoint = spool.join(CHECKPOINT);
    if checkpoint.exists() { copy(&checkpoint, Path::new(".")).map(|()| true) } else { Ok(false) }
}
