//! Named volumes: directories in `volumes/` of the state's home, or in `volumes/@UID/` for an agent's other users.

use std::{
    env,
    fs::DirBuilder,
    io::{self, ErrorKind},
    os::unix::fs::{DirBuilderExt, PermissionsExt, chown},
    path::{Path, PathBuf},
};

use jobcell_core::Text;

use crate::{Error, plan::Credentials};

/// Where this user's jobcell keeps its state: `JOBCELL_HOME`, or else the system's or the XDG place for it.
pub fn state_home() -> Option<PathBuf> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    if let Some(home) = variable("JOBCELL_HOME") {
        return std::path::absolute(home).ok();
    }
    if rustix::process::geteuid().is_root() {
        return Some("/var/lib/jobcell".into());
    }
    let state = variable("XDG_STATE_HOME").filter(|path| path.is_absolute());
    Some(state.or_else(|| Some(env::home_dir()?.join(".local/state")))?.join("jobcell"))
}

/// The volume's directory. It is made for `user` at its first use, unless `lookalike` was probably meant instead.
pub fn find(name: &str, user: Option<&Credentials>, lookalike: Option<&Path>) -> Result<PathBuf, Error> {
    let home = state_home().ok_or_else(|| Error::Invalid("there is no place for volumes: set JOBCELL_HOME".into()))?;
    let mut shelf = home.join("volumes");
    shelf.extend(user.filter(|user| user.own_job).map(|user| format!("@{}", user.uid)));
    let path = shelf.join(name);
    if !path.exists() && lookalike.is_some_and(Path::exists) {
        let fix = format!("write ./{name} for the one here, or choose another name");
        return Err(Error::Invalid(format!("--volume {name} would be a new, empty volume: {fix}")));
    }
    let make = || -> io::Result<()> {
        if !home.exists() {
            // Other users' jobs must be able to pass through to their scratch, whatever the umask.
            std::fs::create_dir_all(&home)
                .and_then(|()| std::fs::set_permissions(&home, PermissionsExt::from_mode(0o755)))?;
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&shelf)?;
        // Nobody sees it before it has its owner.
        let draft = shelf.join(format!(".{name}.{}", super::lease::random()));
        DirBuilder::new().mode(0o755).create(&draft)?;
        let published = chown(&draft, user.map(|user| user.uid), user.map(|user| user.gid)).and_then(|()| {
            use rustix::fs::{CWD, RenameFlags, renameat_with};
            match renameat_with(CWD, &draft, CWD, &path, RenameFlags::NOREPLACE) {
                // NFS knows no flags.
                Err(rustix::io::Errno::INVAL) => std::fs::rename(&draft, &path),
                result => Ok(result?),
            }
        });
        published.or_else(|error| {
            let _ = std::fs::remove_dir(&draft);
            matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::DirectoryNotEmpty).then_some(()).ok_or(error)
        })
    };
    if !path.exists() {
        make().map_err(Error::io(format_args!("make the volume {}", Text::new(&path))))?;
    }
    Ok(path)
}
