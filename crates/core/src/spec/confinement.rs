//! The rules of the fields that confine a job: its root, volumes, sandbox, network and devices.

use std::{
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{InvalidSpec, JobSpec, require};
use crate::{Network, Text, Volume, VolumeSource};

/// The most volumes, the most devices and the most ports of one job.
const MOST: usize = 100;

/// What the program that starts a job has made ready for it. All of it is opened with that program's rights, whoever
/// has asked for the job, so it is never stored and no file or request can set it.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Prepared {
    /// The lower directories of an overlay that is the job's root, the bottom one first.
    pub layers: Vec<PathBuf>,
    /// An empty directory for the overlay's changes. Without one they are kept in memory.
    pub changes: Option<PathBuf>,
    /// More volumes. Those of the spec are mounted after these.
    pub volumes: Vec<Volume>,
    /// The file of the namespace in which the job's CNI network has been set up.
    pub network: Option<PathBuf>,
    /// The file that is its `/etc/resolv.conf` there.
    pub resolver: Option<PathBuf>,
    /// Whether the spec's own volumes, root and devices have been checked against a policy. The paths of the first two
    /// then have no links, and one that appears later is not followed. A device may be a GPU.
    pub is_vetted: bool,
    /// The paths that such a policy allows. Inputs, outputs and images are looked for in nothing else.
    pub allowed_paths: Vec<PathBuf>,
    /// Further groups of the spec's `user`, as an image names them.
    pub groups: Vec<u32>,
}

impl JobSpec {
    /// The network that the job is in.
    pub fn network(&self) -> &Network {
        self.network.as_ref().unwrap_or(if self.sandbox { &Network::None } else { &Network::Host })
    }

    /// Whether the job has a root other than the host's.
    pub fn has_own_root(&self) -> bool {
        self.rootfs.is_some() || !self.prepared.layers.is_empty()
    }

    /// The first option that needs namespaces, if the spec has any.
    pub fn needs_namespaces(&self) -> Option<&'static str> {
        let options = [
            ("--sandbox", self.sandbox),
            ("--rootfs", self.rootfs.is_some()),
            ("--image", self.image.is_some() || !self.prepared.layers.is_empty()),
            ("--volume", !self.volume.is_empty() || !self.prepared.volumes.is_empty()),
            ("--network", *self.network() != Network::Host),
            ("--device", !self.device.is_empty()),
        ];
        options.into_iter().find_map(|(option, is_given)| is_given.then_some(option))
    }

    /// Whether the job gets its caller's variable of this name.
    pub fn inherits(&self, name: &OsStr) -> bool {
        let name = name.as_bytes();
        let has_own_root = self.has_own_root() || self.image.is_some();
        let is_harmless = || {
            matches!(name, b"TERM" | b"COLORTERM" | b"NO_COLOR" | b"LANG" | b"TZ")
                || name.starts_with(b"LC_")
                || name == b"PATH" && !has_own_root
        };
        !self.clear_env
            && self.unset_env.iter().all(|unset| unset.as_bytes() != name)
            && (!self.sandbox && !has_own_root || is_harmless())
            && !(self.user.is_some() && matches!(name, b"HOME" | b"USER" | b"LOGNAME"))
            && !(self.has_scratch() && matches!(name, b"JOBCELL_SCRATCH" | b"TMPDIR" | b"PWD"))
    }

    /// Takes the relative paths of the root, the volumes and the devices from `directory`, the caller's.
    pub fn anchor_mounts(&mut self, directory: &Path) {
        let volumes = self.volume.iter_mut().filter_map(|volume| match &mut volume.source {
            VolumeSource::Path(path) => Some(path),
            _ => None,
        });
        let others = self.device.iter_mut().map(|it| &mut it.path).chain(self.rootfs.as_mut().map(|it| &mut it.path));
        volumes.chain(others).for_each(|path| *path = directory.join(&path));
        if self.sandbox {
            self.called_from.get_or_insert_with(|| Text::new(directory));
        }
    }

    pub(super) fn validate_confinement(&self) -> Result<(), InvalidSpec> {
        require(
            !self.no_namespaces || self.needs_namespaces().is_none(),
            "--sandbox, --rootfs, --volume, --network and --device need namespaces: leave out --no-namespaces",
        )?;
        require(self.rootfs.is_none() || self.prepared.layers.is_empty(), "a job has one root: leave out --rootfs")?;
        require(self.sandbox || !self.unix_sockets, "--unix-sockets loosens --sandbox: give both, or neither")?;
        require(
            self.volume.len().max(self.device.len()).max(self.port.len()) <= MOST,
            "a job has at most 100 volumes, 100 devices and 100 ports: give fewer",
        )?;
        require(
            self.volume.iter().chain(&self.prepared.volumes).all(|volume| match (&volume.source, &volume.target) {
                (VolumeSource::Path(_), None) => true,
                (VolumeSource::Named(name), _) if !Volume::is_name(name) => false,
                (_, target) => target.as_ref().is_some_and(|target| target.is_absolute()),
            }),
            "a volume has no proper name or place: write NAME:/TARGET",
        )?;
        let mut names: Vec<_> = self.port.iter().filter_map(|port| port.name.as_ref()).collect();
        names.sort_unstable();
        require(names.windows(2).all(|pair| pair[0] != pair[1]), "two ports have one name: rename one")?;
        match self.network() {
            Network::None => require(self.port.is_empty(), "--port needs a network: give --network host or a CNI one"),
            Network::Host => require(
                self.port.iter().all(|it| it.address.is_none() && it.host.zip(it.inside).is_none_or(|(a, b)| a == b)),
                "a port cannot be mapped in the host's network: give --network with a CNI one, or write --port NAME",
            ),
            Network::Cni(_) => Ok(()),
        }
    }
}
