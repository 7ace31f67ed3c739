//! Named volumes: directories in `volumes/` of the state's home, or in `volumes/@UID/` for an agent's other users.
//!
//! A job's lease holds each volume that it uses. The shelf is locked while a job takes one, and while one is removed.

use std::{
    env,
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind},
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown},
    path::{Path, PathBuf},
};

use jobcell_core::{Text, Volume};

use super::{Lease, lease::random};
use crate::{Error, plan::Credentials};

/// Where root's jobcell keeps its state.
pub const SYSTEM_HOME: &str = "/var/lib/jobcell";

/// Where this user's jobcell keeps its state: `JOBCELL_HOME`, or else the system's or the XDG place for it.
pub fn state_home() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    if let Some(home) = variable("JOBCELL_HOME") {
        return std::path::absolute(home).ok();
    }
    if rustix::process::geteuid().is_root() {
        return Some(SYSTEM_HOME.into());
    }
    let state = variable("XDG_STATE_HOME").filter(|path| path.is_absolute());
    Some(state.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("jobcell"))
}

/// The named volumes of one user.
#[derive(Debug)]
pub struct Shelf(PathBuf);

/// Unlocks at once, whoever has forked with the descriptor.
struct Locked(File);

impl Drop for Locked {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

/// A volume's byte in the leases.
fn key(volume: &fs::Metadata) -> u64 {
    1 << 62 | (volume.ino() ^ volume.dev() << 36) & ((1 << 61) - 1)
}

impl Shelf {
    /// How the name of a directory begins that was a volume, and is yet to be deleted.
    pub const DISCARDED: &str = "_removed.";

    /// That of the home's own user, or of a `member` whom its agent serves.
    pub fn new(home: &Path, member: Option<u32>) -> Self {
        let mut path = home.join("volumes");
        path.extend(member.map(|uid| format!("@{uid}")));
        Self(path)
    }

    /// The directory, which does not exist before the first volume.
    pub fn path(&self) -> &Path {
        &self.0
    }

    fn lock(&self, how: fn(&File) -> io::Result<()>) -> io::Result<Locked> {
        File::open(&self.0).and_then(|shelf| how(&shelf).map(|()| Locked(shelf)))
    }

    /// The name of each volume, in order, and whether a running job has it.
    pub fn list(&self) -> Result<Vec<(String, bool)>, Error> {
        let entries = match fs::read_dir(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.and_then(Iterator::collect::<io::Result<Vec<_>>>),
        };
        let entries = entries.map_err(Error::io(format_args!("list {}", Text::new(&self.0))))?;
        let lease = Lease::new()?;
        let describe = |entry: fs::DirEntry| {
            let name = entry.file_name().into_string().ok().filter(|name| Volume::is_name(name))?;
            Some((name, !lease.is_free(key(&entry.path().metadata().ok()?))))
        };
        let mut all: Vec<_> = entries.into_iter().filter_map(describe).collect();
        all.sort();
        Ok(all)
    }

    /// Takes a volume off the shelf in one step, unless a running job has it, and tells whether there was one. Its files
    /// stay under a name that begins with [`Shelf::DISCARDED`], for the caller to delete.
    pub fn discard(&self, name: &str) -> Result<bool, Error> {
        let path = self.0.join(name);
        let failed = || Error::io(format!("remove the volume {}", Text::new(&path)));
        let (_locked, volume) = match self.lock(File::lock).and_then(|locked| Ok((locked, path.metadata()?))) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(false),
            _ if !Volume::is_name(name) => return Ok(false),
            found => found.map_err(failed())?,
        };
        if !Lease::new()?.is_free(key(&volume)) {
            return Err(Error::Invalid(format!("a running job has the volume {name}: wait for it, or kill it first")));
        }
        fs::rename(&path, self.0.join(format!("{}{}", Self::DISCARDED, volume.ino()))).map_err(failed()).map(|()| true)
    }

    fn make(&self, name: &str, user: Option<&Credentials>) -> io::Result<()> {
        let (shelf, path) = (&self.0, self.0.join(name));
        // Nobody sees it before it has its owner.
        let draft = shelf.join(format!(".{name}.{}", random()));
        DirBuilder::new().mode(0o755).create(&draft)?;
        let published = chown(&draft, user.map(|user| user.uid), user.map(|user| user.gid)).and_then(|()| {
            use rustix::fs::{CWD, RenameFlags, renameat_with};
            match renameat_with(CWD, &draft, CWD, &path, RenameFlags::NOREPLACE) {
                // NFS knows no flags.
                Err(rustix::io::Errno::INVAL) => fs::rename(&draft, &path),
                result => Ok(result?),
            }
        });
        published.or_else(|error| {
            let _ = fs::remove_dir(&draft);
            matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::DirectoryNotEmpty).then_some(()).ok_or(error)
        })
    }
}

/// The volume's directory, which `lease` then holds. It is made for `user` at its first use, unless `lookalike` was
/// probably meant instead.
pub fn find(
    name: &str,
    user: Option<&Credentials>,
    lookalike: Option<&Path>,
    lease: Option<&Lease>,
) -> Result<PathBuf, Error> {
    let home = state_home().ok_or_else(|| Error::Invalid("there is no place for volumes: set JOBCELL_HOME".into()))?;
    let shelf = Shelf::new(&home, user.filter(|user| user.own_job).map(|user| user.uid));
    let path = shelf.0.join(name);
    if !path.exists() && lookalike.is_some_and(Path::exists) {
        let fix = format!("write ./{name} for the one here, or choose another name");
        return Err(Error::Invalid(format!("--volume {name} would be a new, empty volume: {fix}")));
    }
    let take = || -> io::Result<()> {
        if !home.exists() {
            // Other users' jobs must be able to pass through to their scratch, whatever the umask.
            fs::create_dir_all(&home).and_then(|()| fs::set_permissions(&home, PermissionsExt::from_mode(0o755)))?;
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&shelf.0)?;
        let _locked = shelf.lock(File::lock_shared)?;
        if !path.exists() {
            shelf.make(name, user)?;
        }
        let key = key(&path.metadata()?);
        Ok(lease.map_or(Ok(()), |lease| jobcell_sys::hold(lease, key))?)
    };
    take().map_err(Error::io(format_args!("make the volume {}", Text::new(&path))))?;
    Ok(path)
}
