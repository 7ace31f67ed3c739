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
const MOST_LAYERS: usize = 500;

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
#[serde(default)]
pub(super) struct Blob {
    /// Absent only in a file from `docker save`, which has a path instead.
    pub(super) digest: Option<Checksum>,
    #[serde(skip)]
    pub(super) path: Option<String>,
    pub(super) size: u64,
    platform: Option<Platform>,
    pub(super) annotations: Option<BTreeMap<String, String>>,
}

impl Blob {
    pub(super) fn at(path: String, size: u64) -> Self {
        Self { path: Some(path), size, ..Self::default() }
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

/// The entry of an index that suits this machine best: its own architecture, in the least demanding variant.
fn choose(entries: Vec<Blob>) -> io::Result<Blob> {
    let platforms = entries.iter().filter_map(|entry| entry.platform.as_ref()).filter(|it| it.os != "unknown");
    let offered: Vec<_> = platforms.map(|it| format!("{}/{}", it.os, it.architecture)).collect();
    let fitting = entries.into_iter().filter(|entry| entry.platform.as_ref().is_none_or(Platform::fits));
    let rank = |it: &Platform| (it.architecture != architecture(), it.variant.clone());
    match fitting.min_by_key(|entry| entry.platform.as_ref().map(rank)) {
        Some(entry) => Ok(entry),
        None => refuse(format!("it is not built for linux/{}, only for [{}]", architecture(), offered.join(", "))),
    }
}

/// Follows a manifest or an index to the configuration and the layers. `open` takes `manifests` or `blobs`.
pub(super) fn resolve(
    mut manifest: Manifest,
    open: impl Fn(&'static str, &Checksum) -> io::Result<Stream>,
) -> io::Result<(Config, Vec<Blob>)> {
    let digest = |blob: Blob| blob.digest.map_or_else(|| refuse("its manifest lacks a digest"), Ok);
    for _ in 0..DEEPEST_INDEX {
        let Some(entries) = manifest.manifests else { break };
        let digest = digest(choose(entries)?)?;
        manifest = open("manifests", &digest).and_then(|it| read(it, Some(&digest))).context(|| "its manifest")?;
    }
    let (Some(config), Some(layers)) = (manifest.config, manifest.layers) else {
        return refuse("its manifest is neither OCI's nor Docker's schema 2: push it again with a current tool");
    };
    let config = digest(config)?;
    Ok((open("blobs", &config).and_then(|it| read(it, Some(&config))).context(|| "its configuration")?, layers))
}
