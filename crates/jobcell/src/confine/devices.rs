//! The devices and GPUs that a job gets.

use std::{
    env, fs,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use jobcell_core::{Device, Text};

use super::lease::{Lease, pause};
use crate::{Error, cgroup::DeviceRule};

/// What all users of NVIDIA's driver share.
const DRIVER: [&str; 4] = ["/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset"];

/// The file of a device.
#[derive(Debug, Clone)]
pub struct Node {
    pub path: PathBuf,
    /// Where the job finds it.
    pub target: PathBuf,
    pub rule: DeviceRule,
}

impl Node {
    fn at(path: impl AsRef<Path>) -> Option<Self> {
        let path = path.as_ref();
        let file = fs::metadata(path).ok()?;
        let is_block = file.file_type().is_block_device();
        let (major, minor) = (rustix::fs::major(file.rdev()), Some(rustix::fs::minor(file.rdev())));
        let rule = DeviceRule { is_block, major, minor, read_only: false };
        (is_block || file.file_type().is_char_device()).then(|| Self { path: path.into(), target: path.into(), rule })
    }

    /// Those that `device` stands for. A `stranger`'s must be in `/dev`.
    pub fn all_of(device: &Device, stranger: bool) -> Result<Vec<Self>, Error> {
        let shown = Text::new(&device.path);
        let path = std::path::absolute(&device.path).map_err(Error::io(format_args!("find the device {shown}")))?;
        if stranger && !super::stranger::real_path(&path).is_ok_and(|real| real.starts_with("/dev")) {
            return Err(Error::Invalid(format!("--device {shown} is not in /dev: give one that is")));
        }
        let target = device.target.as_ref().unwrap_or(&path);
        let mut places = vec![(path.clone(), target.clone())];
        let entries = fs::read_dir(&path).into_iter().flatten().flatten();
        places.extend(entries.map(|entry| (entry.path(), target.join(entry.file_name()))));
        let nodes = places.into_iter().filter_map(|(path, target)| Some(Self { target, ..Self::at(path)? }));
        let mut nodes: Vec<_> = nodes.collect();
        nodes.iter_mut().for_each(|node| node.rule.read_only = device.read_only);
        if nodes.is_empty() {
            return Err(Error::Invalid(format!("--device {shown} is no device: give one, or a directory of them")));
        }
        Ok(nodes)
    }

    pub fn is_same(&self, other: &Self) -> bool {
        (self.rule.is_block, self.key()) == (other.rule.is_block, other.key())
    }

    fn key(&self) -> u64 {
        u64::from(self.rule.major) << 32 | u64::from(self.rule.minor.unwrap_or(0))
    }
}

/// The GPUs that jobs can be given: the device files that `JOBCELL_GPUS` lists, or else `/dev/nvidia0` and so on.
#[derive(Debug, Default)]
pub struct Gpus(Vec<Node>);

impl Gpus {
    /// Those of this host.
    pub fn find() -> Result<Self, Error> {
        let mut nodes = match env::var_os("JOBCELL_GPUS") {
            Some(list) => {
                let wrong = |path| {
                    Error::Invalid(format!(
                        "JOBCELL_GPUS: {} is no device: list files such as /dev/nvidia0, with commas between them",
                        Text::new(path)
                    ))
                };
                let list = list.to_string_lossy().into_owned();
                let paths = list.split(',').map(str::trim).filter(|path| !path.is_empty());
                paths
                    .map(|path| Node::at(path).filter(|it| it.path.is_absolute()).ok_or_else(|| wrong(path.to_owned())))
                    .collect::<Result<_, _>>()?
            }
            None => {
                let is_gpu = |name: &str| name.strip_prefix("nvidia").is_some_and(|it| it.parse::<u16>().is_ok());
                let entries = fs::read_dir("/dev").into_iter().flatten().flatten();
                let entries = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_gpu));
                entries.filter_map(|entry| Node::at(entry.path())).collect::<Vec<_>>()
            }
        };
        nodes.sort_by_key(Node::key);
        nodes.dedup_by_key(|node| node.key());
        Ok(Self(nodes))
    }

    /// How many there are.
    pub fn total(&self) -> u32 {
        self.0.len() as u32
    }

    /// How many of them no job has at the moment, whoever has started it.
    pub fn free(&self) -> Result<u32, Error> {
        Lease::new().map(|lease| self.0.iter().filter(|node| lease.is_free(node.key())).count() as u32)
    }

    /// Refuses more than could ever be given.
    pub fn check(&self, wanted: u32) -> Result<(), Error> {
        match self.total() {
            total if wanted <= total => Ok(()),
            0 => Err(Error::Invalid("--gpus: this host has no /dev/nvidia0: list its GPUs in JOBCELL_GPUS".into())),
            total => Err(Error::Invalid(format!("--gpus {wanted} is more than this host has: give at most {total}"))),
        }
    }

    /// Takes `wanted` of them or none, with a lease that holds nothing else yet. Returns those, and the others.
    pub(super) fn take(self, wanted: u32, lease: &Lease) -> Result<(Vec<Node>, Vec<Node>), Error> {
        self.check(wanted)?;
        // Two jobs may each have taken a part of what either could have had.
        for _ in 0..20 {
            let taken = self.0.iter().map(Node::key).filter(|key| lease.take(*key));
            let taken: Vec<_> = taken.take(wanted as usize).collect();
            if taken.len() == wanted as usize {
                return Ok(self.0.into_iter().partition(|node| taken.contains(&node.key())));
            }
            lease.end();
            pause();
        }
        let (free, total) = (self.free()?, self.total());
        let fix = "wait for a job to end, or queue this one with `jobcell submit`";
        Err(Error::Refused(format!("--gpus {wanted}: only {free} of the host's {total} GPUs are free: {fix}")))
    }
}

/// The files that a job with a GPU needs besides.
pub fn driver() -> impl Iterator<Item = Node> {
    DRIVER.into_iter().filter_map(Node::at)
}

/// CUDA counts only the GPUs that it can open, so the job's are always the first.
pub fn variables(gpus: &[Node]) -> [(Text, Text); 2] {
    let indexes: Vec<_> = (0..gpus.len()).map(|index| index.to_string()).collect();
    let paths: Vec<_> = gpus.iter().map(|gpu| gpu.path.to_string_lossy()).collect();
    [("CUDA_VISIBLE_DEVICES", indexes.join(",")), ("JOBCELL_GIVEN_GPUS", paths.join(","))]
        .map(|(name, value)| (Text::new(name), Text::new(value)))
}
