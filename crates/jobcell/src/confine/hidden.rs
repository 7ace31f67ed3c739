//! The directories of the host that a sandbox does not see.

use std::{
    collections::BTreeSet,
    env,
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use crate::user::Account;

/// Homes, sockets, and the state of the system's agent.
const ALWAYS: [&str; 4] = ["/home", "/root", "/run", "/var/lib/jobcell"];
/// No program would run without these, even if one is somebody's home.
const NEVER: [&str; 14] = [
    "/",
    "/bin",
    "/dev",
    "/etc",
    "/lib",
    "/opt",
    "/proc",
    "/sbin",
    "/sys",
    "/usr",
    "/usr/bin",
    "/usr/sbin",
    "/var",
    "/var/lib",
];
/// The ids that belong to people, not to services.
const FIRST_PERSON: u32 = 1000;

/// For a job of `submitter`'s, or else the caller's. None lies in another, or in one of `replaced`.
pub fn directories(submitter: Option<u32>, replaced: &[&str]) -> Vec<PathBuf> {
    let passwd = fs::read("/etc/passwd").unwrap_or_default();
    let accounts = passwd.split(|byte| *byte == b'\n').filter_map(|line| {
        let mut fields = line.split(|byte| *byte == b':');
        let uid: u32 = str::from_utf8(fields.nth(2)?).ok()?.parse().ok()?;
        Some((uid, Path::new(OsStr::from_bytes(fields.nth(2)?))))
    });
    let user = submitter.unwrap_or_else(|| rustix::process::geteuid().as_raw());
    let is_listed = accounts.clone().any(|(uid, _)| uid == user);
    let homes: BTreeSet<_> = accounts.filter(|(uid, _)| *uid >= FIRST_PERSON || *uid == user).map(|it| it.1).collect();

    let mut all: BTreeSet<_> = ALWAYS.into_iter().chain(replaced.iter().copied()).map(PathBuf::from).collect();
    all.extend(homes.iter().map(|home| home.to_path_buf()));
    // A directory of homes may have more of them than this file knows.
    let parents: Vec<_> = homes.iter().filter_map(|home| home.parent()).collect();
    all.extend(parents.windows(2).filter(|pair| pair[0] == pair[1]).map(|pair| pair[0].into()));
    all.extend(["HOME", "XDG_RUNTIME_DIR"].into_iter().filter_map(env::var_os).map(PathBuf::from));
    all.extend(super::volumes::state_home());
    if let Some(Ok(account)) = submitter.filter(|_| !is_listed).map(|uid| Account::find(&uid.to_string())) {
        all.extend(account.variables.iter().filter(|(name, _)| name.0 == "HOME").map(|(_, home)| PathBuf::from(home)));
    }

    let mut all: Vec<_> =
        all.into_iter().filter(|it| it.is_absolute() && !NEVER.iter().any(|never| it == Path::new(never))).collect();
    all.dedup_by(|inner, outer| inner.starts_with(outer));
    all.retain(|path| !replaced.iter().any(|it| path == Path::new(it)));
    all
}
