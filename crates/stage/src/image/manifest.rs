//! The documents that describe an image, in OCI's form and in Docker's.

use std::{
    collections::BTreeMap,
    io::{self, Read},
};

use jobcell_core::surroundings::Checksum;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    Context,
    error::refuse,
    stream::{Checked, Stream, drain},
};

const LARGEST_DOCUMENT: u64 = 4 << 20;
/// An empty one takes sixty times its length in memory.
const MOST_OBJECTS: usize = 100_000;
const DEEPEST_INDEX: usize = 8;
/// What overlayfs can stack.
pub(super) const MOST_LAYERS: usize = 500;
/// The media types of indexes and manifests.
pub(super) const MANIFESTS: [&str; 4] = [
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];
/// Those of an image's configuration. Docker has also written the last.
const CONFIGS: [&str; 3] = [
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
    "application/octet-stream",
];

/// This machine's architecture, by the name that images use.
pub(super) fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        "powerpc64" => "ppc64le",
        "loongarch64" => "loong64",
        same => same,
    }
}

/// A pointer to a document or a layer.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Blob {
    /// A file from `docker save` has a path instead. It is text, since one that is not followed may be of any algorithm.
    digest: String,
    media_type: String,
    artifact_type: String,
    #[serde(skip)]
    pub(super) path: Option<String>,
    pub(super) size: u64,
    platform: Option<Platform>,
    pub(super) annotations: Option<BTreeMap<String, String>>,
}

fn is_among(kind: &str, known: &[&str]) -> bool {
    kind.is_empty() || known.contains(&kind)
}

impl Blob {
    pub(super) fn at(path: String, size: u64) -> Self {
        Self { path: Some(path), size, ..Self::default() }
    }

    pub(super) fn digest(&self) -> io::Result<Checksum> {
        self.digest.parse().or_else(|_| refuse(format!("the digest {:?} is not of SHA-256 or SHA-512", self.digest)))
    }

    /// An index may also list signatures, attestations and whatever else.
    pub(super) fn may_be_image(&self) -> bool {
        is_among(&self.media_type, &MANIFESTS)
            && is_among(&self.artifact_type, &CONFIGS)
            && self.platform.as_ref().is_none_or(|platform| platform.os != "unknown")
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Platform {
    os: String,
    architecture: String,
    variant: Option<String>,
}

impl Platform {
    fn fits(&self) -> bool {
        let runs = self.architecture == architecture() || (self.architecture == "386" && architecture() == "amd64");
        matches!(&*self.os, "" | "linux") && (runs || self.architecture.is_empty())
    }
}

/// An image's manifest, or an index of several.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Manifest {
    pub(super) manifests: Option<Vec<Blob>>,
    config: Option<Blob>,
    layers: Option<Vec<Blob>>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Config {
    #[serde(flatten)]
    platform: Platform,
    pub(super) config: Option<Run>,
    rootfs: Layers,
}

#[derive(Serialize, Deserialize)]
struct Layers {
    #[serde(default, rename = "type")]
    kind: String,
    diff_ids: Option<Vec<Checksum>>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Run {
    pub(super) entrypoint: Option<Vec<String>>,
    pub(super) cmd: Option<Vec<String>>,
    pub(super) env: Option<Vec<String>>,
    pub(super) user: Option<String>,
    pub(super) working_dir: Option<String>,
}

impl Config {
    /// The checksums of the layers without their compression, the bottom one first.
    pub(super) fn layers(&self) -> &[Checksum] {
        self.rootfs.diff_ids.as_deref().unwrap_or_default()
    }

    pub(super) fn check(&self, layers: usize) -> io::Result<()> {
        let Platform { os, architecture: built_for, .. } = &self.platform;
        match layers {
            _ if !self.platform.fits() => refuse(format!("it is for {os}/{built_for}, not linux/{}", architecture())),
            _ if !is_among(&self.rootfs.kind, &["layers"]) => {
                refuse(format!("its root is of the type {:?}", self.rootfs.kind))
            }
            _ if layers != self.layers().len() => refuse("its manifest and its configuration list different layers"),
            1..=MOST_LAYERS => Ok(()),
            _ => refuse(format!("it has {layers} layers, where 1 to {MOST_LAYERS} can be mounted")),
        }
    }
}

/// Reads a JSON document of bounded size.
pub(super) fn read<T: DeserializeOwned>(reader: impl Read, checksum: Option<&Checksum>) -> io::Result<T> {
    let mut text = Vec::new();
    reader.take(LARGEST_DOCUMENT + 1).read_to_end(&mut text)?;
    if text.len() as u64 > LARGEST_DOCUMENT || text.iter().filter(|byte| **byte == b'{').count() > MOST_OBJECTS {
        return refuse(format!("it has more than 4 MiB or {MOST_OBJECTS} objects"));
    }
    checksum.into_iter().try_for_each(|checksum| drain(&mut Checked::new(&text[..], checksum)))?;
    serde_json::from_slice(text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text)).or_else(|why| refuse(why.to_string()))
}

/// The entry of an index that suits this machine best: its own architecture, in the least demanding variant. One that
/// names no platform comes last.
fn choose(mut entries: Vec<Blob>) -> io::Result<Blob> {
    entries.retain(Blob::may_be_image);
    let platforms = entries.iter().filter_map(|entry| entry.platform.as_ref());
    let offered: Vec<_> = platforms.map(|it| format!("{}/{}", it.os, it.architecture)).collect();
    let fitting = entries.into_iter().filter(|entry| entry.platform.as_ref().is_none_or(Platform::fits));
    let rank = |it: &Platform| (it.architecture != architecture(), it.variant.clone());
    match fitting.min_by_key(|entry| (entry.platform.is_none(), entry.platform.as_ref().map(rank))) {
        Some(entry) => Ok(entry),
        None => refuse(format!("it is not built for linux/{}, only for [{}]", architecture(), offered.join(", "))),
    }
}

/// Follows a manifest or an index to the configuration and the layers. `open` takes `manifests` or `blobs`.
pub(super) fn resolve(
    mut manifest: Manifest,
    open: impl Fn(&'static str, &Checksum) -> io::Result<Stream>,
) -> io::Result<(Config, Vec<Blob>)> {
    for _ in 0..DEEPEST_INDEX {
        let Some(entries) = manifest.manifests.take() else { break };
        let digest = choose(entries)?.digest()?;
        manifest = open("manifests", &digest).and_then(|it| read(it, Some(&digest))).context(|| "its manifest")?;
    }
    if manifest.manifests.is_some() {
        return refuse(format!("its indexes are nested more than {DEEPEST_INDEX} deep"));
    }
    let (Some(config), Some(layers)) = (manifest.config, manifest.layers) else {
        return refuse("its manifest is neither OCI's nor Docker's schema 2: push it again with a current tool");
    };
    if !is_among(&config.media_type, &CONFIGS) {
        return refuse(format!("it is no container image, but an artifact of the type {:?}", config.media_type));
    }
    let config = config.digest()?;
    Ok((open("blobs", &config).and_then(|it| read(it, Some(&config))).context(|| "its configuration")?, layers))
}
