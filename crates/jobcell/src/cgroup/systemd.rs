//! Asking systemd for a scope: a cgroup that is ours to manage, and that it removes once it is empty.

use std::{
    io::Read,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use jobcell_core::Text;
use rustix::process::{geteuid, getpid};

use super::{Dir, Hierarchy, Obstacle, Roles, lodge};
use crate::patience::persist_for;

const PATIENCE: Duration = Duration::from_secs(25);

/// Whether systemd manages the cgroups that we see, and numbers processes as we do.
pub fn is_running() -> bool {
    // `hidepid` keeps a user from seeing process 1. The first PID namespace has the same number on every kernel.
    let is_first = |_| std::fs::read_link("/proc/self/ns/pid").is_ok_and(|it| it == Path::new("pid:[4026531836]"));
    Path::new("/run/systemd/system").exists()
        && std::fs::read("/proc/1/comm").map_or_else(is_first, |name| name == b"systemd\n")
        && std::fs::read_link("/proc/self").is_ok_and(|own| own == Path::new(&getpid().to_string()))
}

pub fn is_slice(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "slice")
}

/// Whether systemd leaves this cgroup to those in it. Before version 251 it does not say so of a unit's own.
pub fn is_delegated(path: &Path, dir: &Dir) -> bool {
    let is_unit = path.extension().is_some_and(|extension| extension == "service" || extension == "scope");
    let is_marked = |name| rustix::fs::fgetxattr(dir, name, &mut [0; 1]).is_ok();
    !is_unit || is_marked(c"user.delegate") || is_marked(c"trusted.delegate")
}

/// A scope that systemd could start for us.
#[derive(Debug, Clone)]
pub struct Scope {
    /// The cgroup of the slice that it goes into.
    pub slice: PathBuf,
    slice_name: String,
}

impl Scope {
    /// The scope that is closest to the caller, and the roles that it would have. Root's is in the caller's slice.
    /// A user's comes from their own manager, so only a caller within their own slice can have one.
    pub fn near(hierarchy: &Hierarchy) -> Option<(Self, Roles)> {
        let (manager, slice, slice_name) = match geteuid().as_raw() {
            0 => {
                let below = hierarchy.own.strip_prefix(&hierarchy.mount).ok()?;
                let slices: PathBuf = below.iter().take_while(|name| is_slice(name.as_ref())).collect();
                let name = slices.file_name().map_or(Some("-.slice"), |name| name.to_str())?;
                (hierarchy.mount.clone(), hierarchy.mount.join(&slices), name.to_owned())
            }
            uid => {
                let home = hierarchy.mount.join(format!("user.slice/user-{uid}.slice"));
                let manager = hierarchy.own.starts_with(&home).then(|| home.join(format!("user@{uid}.service")))?;
                (manager.clone(), manager.join("app.slice"), "app.slice".to_owned())
            }
        };
        let manager = Dir::open(manager).ok().filter(|manager| manager.check_writable().is_ok())?;
        Some((Self { slice, slice_name }, manager.controllers("cgroup.controllers")))
    }

    /// The cgroup of the scope with this name.
    pub fn path(&self, name: &str) -> PathBuf {
        self.slice.join(format!("{name}.scope"))
    }

    /// Starts the scope with process `pid` in it.
    pub fn start(&self, name: &str, pid: i32) -> Result<Dir, Obstacle> {
        let (unit, pid_text, unlimited) = (format!("{name}.scope"), pid.to_string(), u64::MAX.to_string());
        let properties = [
            &["PIDs", "au", "1", &pid_text][..],
            &["Delegate", "b", "true"],
            &["Slice", "s", &self.slice_name],
            &["CollectMode", "s", "inactive-or-failed"],
            // `DefaultTasksMax=` would cap the job below what it has asked for, and what its caller may have.
            &["TasksMax", "t", &unlimited],
        ];
        call(
            &[&["StartTransientUnit", "ssa(sv)a(sa(sv))", &unit, "fail", "5"], &properties.concat()[..], &["0"]]
                .concat(),
        )?;
        // The answer only says that the request is queued.
        let holds_it = |scope: &Dir| {
            let mut arrived = false;
            scope.each_process(|member| arrived |= member == pid).is_ok() && arrived
        };
        let mut scope = None;
        persist_for(PATIENCE, || {
            scope = Dir::open(self.path(name)).ok().filter(holds_it);
            scope.is_some()
        });
        scope.ok_or_else(|| Obstacle::Systemd("it did not start in time".into()))
    }

    /// Makes room for cgroups with these roles in a new scope that holds only `pid`.
    pub fn furnish(&self, scope: Dir, pid: i32, roles: Roles) -> Result<Dir, Obstacle> {
        match lodge::move_in(&scope, &[pid], roles) {
            Ok(enabled) if (enabled | Roles::BUILT_IN).contains(roles) => Ok(scope),
            Ok(_) => Err(Obstacle::NotDelegated(self.slice.clone())),
            Err(errno) => Err(Obstacle::Unwritable(self.slice.clone(), errno)),
        }
    }

    /// Puts process `pid` into the cgroup `below` a scope that runs already.
    pub fn join(&self, name: &str, below: &str, pid: i32) -> Result<Dir, Obstacle> {
        call(&["AttachProcessesToUnit", "ssau", &format!("{name}.scope"), below, "1", &pid.to_string()])?;
        Dir::open(self.path(name)).map_err(|errno| Obstacle::Unwritable(self.path(name), errno))
    }
}

/// Calls a method of the manager. Its answer is taken from its output, since our caller may ignore SIGCHLD.
fn call(method: &[&str]) -> Result<(), Obstacle> {
    let mut busctl = Command::new("busctl");
    if !geteuid().is_root() {
        busctl.arg("--user").env("DBUS_SESSION_BUS_ADDRESS", format!("unix:path=/run/user/{}/bus", geteuid().as_raw()));
    }
    busctl.args([
        "call",
        "--",
        "org.freedesktop.systemd1",
        "/org/freedesktop/systemd1",
        "org.freedesktop.systemd1.Manager",
    ]);
    let started = busctl.args(method).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn();
    let mut child = started.map_err(|error| Obstacle::Systemd(format!("busctl: {error}")))?;
    let mut said = Vec::new();
    let _ = child.stderr.take().map(|mut errors| errors.read_to_end(&mut said));
    if child.wait().map_or(said.is_empty(), |status| status.success()) {
        return Ok(());
    }
    Err(Obstacle::Systemd(Text::show(said.trim_ascii()).to_string()))
}
