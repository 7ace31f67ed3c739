//! For a caller whose own manager ends it by killing the processes that its v1 memory cgroup lists, as HTCondor does.
//! That takes the caller and the keeper, and misses the job in the cgroup below. So one more process waits in a cgroup
//! beside the job's, and sweeps when the caller has gone.

use std::{
    fs, io,
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::PathBuf,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use crate::cgroup::{Grounds, Host, PREFIX, Roles, Site, Version};

/// The argument with which this program must call [`stand`].
pub const ARGUMENT: &str = "--guard";
const CGROUP: &str = "guard";
/// How long it tries to end the job.
const PATIENCE: Duration = Duration::from_secs(60);

/// Dropping it sends it home.
#[derive(Debug)]
pub struct Guard {
    child: Child,
    cgroup: PathBuf,
}

fn own_memory(host: &mut Host) -> Option<&mut PathBuf> {
    let found = host.hierarchies.iter_mut().find(|it| it.version == Version::V1 && it.roles.contains(Roles::MEMORY));
    found.map(|hierarchy| &mut hierarchy.own)
}

impl Guard {
    /// `None` on v2, where `cgroup.kill` reaches all that is below.
    pub fn post() -> io::Result<Option<Self>> {
        let Some(cgroup) = own_memory(&mut Host::read()).map(|own| own.join(CGROUP)) else { return Ok(None) };
        let mut command = Command::new("/proc/self/exe");
        command.arg0("jobcell").arg(ARGUMENT).current_dir("/").process_group(0);
        let child = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let guard = Self { child, cgroup };
        fs::create_dir_all(&guard.cgroup)?;
        fs::write(guard.cgroup.join("tasks"), guard.child.id().to_string())?;
        Ok(Some(guard))
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        let _ = fs::remove_dir(&self.cgroup);
    }
}

/// The whole life of a guard.
pub fn stand() {
    let _ = io::copy(&mut io::stdin(), &mut io::sink());
    let (mut host, began) = (Host::read(), Instant::now());
    let Some(own) = own_memory(&mut host).filter(|own| own.ends_with(CGROUP)) else { return };
    own.pop();
    let (parent, grounds) = (own.clone(), Grounds::new(&Site::default(), &host));
    let is_a_job = |entry: fs::DirEntry| entry.file_name().as_bytes().starts_with(PREFIX.as_bytes());
    // The keeper may hold its lock a little longer.
    while fs::read_dir(&parent).is_ok_and(|all| all.flatten().any(is_a_job)) && began.elapsed() < PATIENCE {
        grounds.sweep();
        std::thread::sleep(Duration::from_millis(20));
    }
}
