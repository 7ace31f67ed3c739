//! The host's paths that a spec names. The driver lets only the operator's choice through, and `submit` tells in advance.

use std::{
    ffi::OsString,
    os::unix::ffi::OsStringExt,
    path::{Component, Path, PathBuf},
};

use jobcell::{JobSpec, Text, VolumeSource, surroundings::ImageSource};
use percent_encoding::percent_decode_str;

/// Each with its option.
pub fn named(spec: &JobSpec) -> Vec<(&'static str, PathBuf)> {
    let mut paths = Vec::new();
    for job in spec.jobs() {
        paths.extend(job.volume.iter().filter_map(|volume| match &volume.source {
            VolumeSource::Path(path) => Some(("volume", path.clone())),
            _ => None,
        }));
        paths.extend(job.rootfs.iter().map(|root| ("rootfs", root.path.clone())));
        paths.extend(job.device.iter().map(|device| ("device", device.path.clone())));
        if let Some(ImageSource::Local { path, .. }) = &job.image {
            paths.push(("image", path.clone()));
        }
        paths.extend(job.fetch.iter().filter_map(|input| match input.url() {
            None => Some(("fetch", PathBuf::from(&input.source))),
            Some(url) if url.scheme.eq_ignore_ascii_case("file") => {
                Some(("fetch", OsString::from_vec(percent_decode_str(url.path).collect()).into()))
            }
            Some(_) => None,
        }));
        let outputs = job.output.iter().chain(&job.delivery.new_files);
        paths.extend(outputs.map(|output| ("output", output.destination().unwrap_or(Path::new(".")).into())));
    }
    paths
}

/// Whether `path` lies in one of `allowed`, by its text.
pub fn is_within(path: &Path, allowed: &[PathBuf]) -> bool {
    path.is_absolute()
        && path.components().all(|part| part != Component::ParentDir)
        && allowed.iter().any(|top| path.starts_with(top))
}

/// Refuses a path that is not within `allowed`, by its text or once its links are followed. Those that are to be mounted
/// are replaced by where they lead, so that a link that a task makes later is not followed. The others are opened in
/// a view that has nothing but `allowed`.
pub fn vet(spec: &mut JobSpec, allowed: &[PathBuf]) -> Result<(), String> {
    let tops: Vec<_> = allowed.iter().flat_map(|top| top.canonicalize()).collect();
    let follow = |option: &str, path: &Path| {
        let nearest = path.ancestors().find(|part| part.symlink_metadata().is_ok());
        let real = nearest.and_then(|part| {
            let rest = path.strip_prefix(part).ok()?;
            Some(part.canonicalize().ok()?.components().chain(rest.components()).collect::<PathBuf>())
        });
        real.filter(|real| is_within(path, allowed) && is_within(real, &tops)).ok_or_else(|| {
            let fix = "use an absolute path in the plugin's allowed_paths, or ask the operator to add it";
            format!("{option} {} is a path of the node that is not allowed: {fix}", Text::new(path))
        })
    };
    named(spec).iter().try_for_each(|(option, path)| follow(option, path).map(drop))?;
    for volume in spec.volume.iter_mut().chain(spec.member.iter_mut().flat_map(|member| &mut member.job.volume)) {
        if let VolumeSource::Path(path) = &mut volume.source {
            volume.target.get_or_insert_with(|| path.clone());
            *path = follow("volume", path)?;
        }
    }
    if let Some(root) = &mut spec.rootfs {
        root.path = follow("rootfs", &root.path)?;
    }
    (spec.prepared.is_vetted, spec.prepared.allowed_paths) = (true, [allowed, &tops].concat());
    Ok(())
}
