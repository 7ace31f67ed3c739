//! From a task to a job, within what Nomad has allocated and the operator allows; and from its report to Nomad's result.

use std::path::{Path, PathBuf};

use jobcell::{
    Device, JobSpec, Network, Outcome, Report, Text, Volume, VolumeSource,
    pool::{Identity, Launch, Logs},
};

use super::{
    config::Policy,
    files::Files,
    proto::{Exit, TaskConfig, Waited},
    resources,
};
use crate::paths;

/// The groups below this are the system's, such as `shadow` and `disk`.
const FIRST_ORDINARY_GROUP: u32 = 1000;
/// Where Nomad's packages keep its configuration, and so the plugin's token.
const NOMADS_OWN: &str = "/etc/nomad.d";

/// What all jobs of one task have in common.
pub struct Setting {
    policy: Policy,
    task: TaskConfig,
    identity: Identity,
    variables: Vec<(Text, Text)>,
    empty: PathBuf,
    resolver: Option<PathBuf>,
}

pub fn require(holds: bool, otherwise: &str) -> Result<(), String> {
    holds.then_some(()).ok_or_else(|| otherwise.into())
}

fn read_only(source: impl Into<PathBuf>, target: impl Into<PathBuf>) -> Volume {
    Volume { read_only: true, ..Volume::bind(source, target) }
}

/// Whether the node's accounts give `user` the group that it asks for, or that is no group of the system's.
fn may_have(user: &str, gid: u32) -> bool {
    let account = || Identity::find(user.split_once(':').map_or(user, |(name, _)| name));
    // A number without an account has no variables.
    gid >= FIRST_ORDINARY_GROUP
        || account()
            .is_ok_and(|(own, variables)| !variables.is_empty() && (own.gid == gid || own.groups.contains(&gid)))
}

impl Setting {
    pub fn new(policy: Policy, task: TaskConfig, files: &Files) -> Result<Self, String> {
        let user = if task.user.is_empty() { "nobody" } else { &task.user };
        let (identity, variables) = Identity::find(user).map_err(|error| error.to_string())?;
        require(
            policy.allow_root || identity.uid != 0 && identity.gid != 0 && !identity.groups.contains(&0),
            "a task may not run as root: name another user, or ask the operator to set allow_root",
        )?;
        require(
            policy.allow_root || may_have(user, identity.gid),
            "the task's group is the system's, and not one of its user's: name another, or ask the operator to set allow_root",
        )?;
        let empty = files.empty_root().map_err(|error| format!("cannot make the task's root: {error}"))?;
        let has_network = task.network.as_ref().is_some_and(|network| !network.path.is_empty());
        let resolver = task.dns.as_ref().map(|dns| files.resolver(dns, has_network)).transpose();
        let resolver = resolver.map_err(|error| format!("cannot write the task's resolv.conf: {error}"))?;
        Ok(Self { policy, task, identity, variables, empty, resolver })
    }

    /// The job is that of a stranger to the pool, so it reads, writes and raises nothing that its user could not.
    pub fn launch(&self, mut spec: JobSpec, umask: Option<u32>, logs: Logs) -> Result<Launch, String> {
        paths::vet(&mut spec, &self.policy.allowed_paths)?;
        self.admit(&spec)?;
        self.task.resources.iter().try_for_each(|given| resources::limit(&mut spec, given))?;
        self.connect(&mut spec)?;
        self.furnish(&mut spec)?;
        let own = self.task.env.iter().map(|(name, value)| (Text::new(name), Text::new(value)));
        // An image knows its users better.
        let variables = own.chain(self.variables.iter().filter(|_| spec.image.is_none()).cloned());
        for (name, value) in variables.collect::<Vec<_>>() {
            if !spec.clear_env && !spec.unset_env.contains(&name) {
                spec.env.entry(name).or_insert(value);
            }
        }
        spec.validate().map_err(|why| why.to_string())?;
        Ok(Launch {
            spec,
            identity: Some(self.identity.clone()),
            inherited: Default::default(),
            umask: umask.unwrap_or(0o022),
            logs,
        })
    }

    fn admit(&self, spec: &JobSpec) -> Result<(), String> {
        spec.jobs().try_for_each(|job| {
            require(job.user.is_none(), "`user` belongs to the task: move it there, out of its config")?;
            require(
                self.policy.allow_named_volumes
                    || job.volume.iter().all(|volume| !matches!(volume.source, VolumeSource::Named(_))),
                "a named volume is shared by all tasks of its user on the node: use volume_mount, or ask the operator to set allow_named_volumes",
            )?;
            require(
                self.policy.allow_gpus || job.gpus.unwrap_or(0) == 0,
                "Nomad does not count the GPUs that `gpus` takes: ask the operator to set allow_gpus",
            )
        })
    }

    fn connect(&self, spec: &mut JobSpec) -> Result<(), String> {
        let Some(group) = self.task.network.as_ref().filter(|network| !network.path.is_empty()) else {
            // A sandbox would have none, although Nomad has given it ports.
            if self.task.env.keys().any(|name| name.starts_with("NOMAD_PORT_")) {
                spec.network.get_or_insert(Network::Host);
            }
            return Ok(());
        };
        require(
            spec.network.is_none() && spec.port.is_empty(),
            "the task is in its group's network: leave out `network` and `port`, and set them there",
        )?;
        spec.network = Some(Network::Cni("nomad".into()));
        spec.prepared.network = Some(group.path.as_str().into());
        Ok(())
    }

    /// Gives the job its root, the task's directories, and the volumes and devices that Nomad has granted.
    fn furnish(&self, spec: &mut JobSpec) -> Result<(), String> {
        let with_image = spec.member.iter().filter(|member| member.job.image.is_some()).count();
        let mut volumes = Vec::new();
        if spec.image.is_none() && spec.rootfs.is_none() {
            spec.prepared.layers = vec![self.empty.clone()];
            if with_image == 0 {
                let system = self.policy.system_paths.iter().filter(|path| path.exists());
                volumes.extend(system.map(|path| read_only(path, path)));
                let hidden = Path::new(NOMADS_OWN);
                let is_above = |path: &PathBuf| hidden.starts_with(path) && path != hidden;
                if self.policy.system_paths.iter().any(is_above)
                    && hidden.symlink_metadata().is_ok_and(|it| it.is_dir())
                {
                    volumes.push(read_only(&self.empty, hidden));
                }
            } else {
                require(with_image == spec.member.len(), "only some members have an image: give the group one")?;
            }
        }
        let allocation = Path::new(&self.task.alloc_dir);
        volumes.push(Volume::bind(allocation.join("alloc"), "/alloc"));
        let has_tmp = spec.sandbox || spec.has_scratch();
        for name in ["local", "secrets", "tmp"].into_iter().filter(|name| *name != "tmp" || !has_tmp) {
            let source = allocation.join(&self.task.name).join(name);
            require(
                !source.is_symlink(),
                &format!("the task's {name} is a link: give its artifacts another destination"),
            )?;
            volumes.push(Volume::bind(source, Path::new("/").join(name)));
        }
        for mount in &self.task.mounts {
            require(
                mount.propagation != "bidirectional",
                "a task's mounts never reach the host: give propagation_mode \"host-to-task\"",
            )?;
            let target = Path::new("/").join(&mount.task_path);
            volumes.push(Volume { read_only: mount.read_only, ..Volume::bind(&mount.host_path, target) });
        }
        volumes.extend(self.resolver.iter().map(|file| read_only(file, "/etc/resolv.conf")));
        spec.prepared.volumes = volumes;
        spec.device.extend(self.task.devices.iter().map(|device| Device {
            path: device.host_path.as_str().into(),
            target: Some(Path::new("/").join(&device.task_path)).filter(|_| !device.task_path.is_empty()),
            read_only: !device.permissions.is_empty() && !device.permissions.contains('w'),
        }));
        Ok(())
    }
}

/// Nomad shows the message, and counts a task that has one as failed.
pub fn result(report: &Report) -> Waited {
    let exit = Exit {
        code: report.exit_status.into(),
        signal: report.signal.map_or(0, |signal| signal.number()),
        oom_killed: report.outcome == Outcome::OutOfMemory,
    };
    let tells_more = !report.success() && (report.is_remarkable() || report.exit_code != Some(report.exit_status));
    Waited { result: Some(exit), message: if tells_more { report.message.clone() } else { String::new() } }
}
