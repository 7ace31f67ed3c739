//! Limits on I/O, which the kernel takes for each whole disk.

use std::{
    collections::BTreeMap,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use jobcell_core::{JobSpec, Text};
use rustix::fs::{major, minor};

use super::{Dir, Roles, Version, blueprint::Setting, dir};
use crate::Error;

pub const V1_FILES: [&str; 4] = [
    "blkio.throttle.read_bps_device",
    "blkio.throttle.write_bps_device",
    "blkio.throttle.read_iops_device",
    "blkio.throttle.write_iops_device",
];

/// What to write for the spec's rates. On v1 a cgroup is not under its parent's, so those are repeated.
pub fn settings(spec: &JobSpec, version: Version, parent: Option<&Dir>) -> Result<Vec<Setting>, Error> {
    let mut rates = BTreeMap::new();
    let mut limit = |kind: usize, disk: String, rate: u64| {
        rates.entry((kind, disk)).and_modify(|least: &mut u64| *least = rate.min(*least)).or_insert(rate);
    };
    let workdir = spec.workdir.as_ref().map_or(Path::new("."), Text::as_ref);
    for (kind, (option, asked)) in
        [("--read-bps", &spec.read_bps), ("--write-bps", &spec.write_bps)].into_iter().enumerate()
    {
        for rate in asked {
            let path = rate.path.as_ref().map_or(workdir.into(), |path| workdir.join(path));
            let disk = disk_of(&path).map_err(|cause| Error::Unenforceable {
                option,
                reason: format!("{} {cause}: name the disk, as in {option} /dev/sda:10M", Text::new(&path)),
            })?;
            limit(kind, disk, rate.per_second.bytes());
        }
    }
    for (kind, file) in V1_FILES.into_iter().enumerate().filter(|_| version == Version::V1) {
        let inherit = |line: &[u8]| {
            let mut words = dir::words(line);
            if let (Some(disk), Some(rate)) = (words.next(), words.next().and_then(dir::number)) {
                limit(kind, String::from_utf8_lossy(disk).into(), rate);
            }
        };
        parent
            .map_or(Ok(()), |parent| parent.each_line(file, inherit))
            .map_err(Error::io("read the caller's I/O limits"))?;
    }
    let setting = |((kind, disk), rate): ((usize, String), u64)| match version {
        Version::V1 => Setting { role: Roles::IO, file: V1_FILES[kind], value: format!("{disk} {rate}") },
        Version::V2 => {
            Setting { role: Roles::IO, file: "io.max", value: format!("{disk} {}={rate}", ["rbps", "wbps"][kind]) }
        }
    };
    Ok(rates.into_iter().map(setting).collect())
}

/// `MAJOR:MINOR` of the whole disk that `path` is, is a partition of, or lies on.
fn disk_of(path: &Path) -> Result<String, String> {
    let file = path.metadata().map_err(|error| format!("cannot be examined ({error})"))?;
    let device = if file.file_type().is_block_device() { file.rdev() } else { file.dev() };
    let mut node = PathBuf::from(format!("/sys/dev/block/{}:{}", major(device), minor(device)));
    if node.join("partition").exists() {
        node.push("..");
    }
    std::fs::read_to_string(node.join("dev")).map(|disk| disk.trim().into()).map_err(|_| "is not on one disk".into())
}
