use std::{
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

use serde::{Deserialize, Serialize};

use super::Checksum;
use crate::{
    InvalidValue, Text,
    values::{invalid, stored_as_text},
};

/// Where an image comes from: a name as Docker takes it, a path, or `oci:PATH[:TAG]` and `docker-archive:PATH[:NAME]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ImageSource {
    /// A registry.
    Registry(ImageName),
    /// An OCI layout, as a directory or a tar file, or a file from `docker save`.
    Local {
        /// The directory or file.
        path: PathBuf,
        /// Which of its images, where it has several.
        name: Option<String>,
    },
}

/// An image in a registry, written `[HOST/]REPOSITORY[:TAG][@DIGEST]`.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ImageName {
    /// `HOST[:PORT]`.
    pub registry: String,
    /// Such as `library/debian`.
    pub repository: String,
    /// Such as `latest`.
    pub tag: String,
    /// The digest of the manifest, which overrules the tag.
    pub digest: Option<Checksum>,
}

impl ImageName {
    /// The registry of a name that has none.
    pub const DEFAULT_REGISTRY: &str = "docker.io";
}

fn is_made_of(text: &str, marks: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
}

/// `NAME[:PORT]`, or `[ADDRESS][:PORT]`.
fn is_host(text: &str) -> bool {
    let name = text.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(text, |(name, _)| name);
    match name.strip_prefix('[').and_then(|name| name.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => name.split('.').all(|label| is_made_of(label, "-_")),
    }
}

/// Runs of digits and small letters, with `.`, `_`, `__` or any number of `-` between them.
fn is_component(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let joins = |marks: &str| matches!(marks, "." | "_" | "__") || marks.bytes().all(|mark| mark == b'-');
    text.starts_with(is_plain) && text.ends_with(is_plain) && text.split(is_plain).all(joins)
}

impl FromStr for ImageName {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let malformed = || {
            invalid("an image is [HOST/]name[:TAG][@DIGEST] with the name in lower case, or a path such as ./image.tar")
        };
        let (name, digest) = text.split_once('@').map_or((text, None), |(name, digest)| (name, Some(digest)));
        let (registry, name) = match name.split_once('/') {
            Some((host, name)) if host.contains(['.', ':']) || host == "localhost" => (host.to_ascii_lowercase(), name),
            _ => (Self::DEFAULT_REGISTRY.into(), name),
        };
        let registry = if registry == "index.docker.io" { Self::DEFAULT_REGISTRY.into() } else { registry };
        let (repository, tag) = name.split_once(':').unwrap_or((name, "latest"));
        if registry.len().max(repository.len()) > 255 || tag.len() > 128 {
            return Err(invalid("an image's host and name have at most 255 characters each, and its tag 128"));
        }
        let is_tag = tag.starts_with(|c| c != '.' && c != '-') && is_made_of(tag, "._-");
        if !(is_host(&registry) && is_tag && repository.split('/').all(is_component)) {
            return Err(malformed());
        }
        let official = registry == Self::DEFAULT_REGISTRY && !repository.contains('/');
        Ok(Self {
            registry,
            repository: if official { format!("library/{repository}") } else { repository.to_owned() },
            tag: tag.to_owned(),
            digest: digest.map(str::parse).transpose()?,
        })
    }
}

impl fmt::Display for ImageName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.digest {
            Some(digest) => write!(f, "{}/{}@{digest}", self.registry, self.repository),
            None => write!(f, "{}/{}:{}", self.registry, self.repository, self.tag),
        }
    }
}

impl ImageSource {
    /// Takes a relative path from `directory`.
    pub fn anchor(&mut self, directory: &Path) {
        if let Self::Local { path, .. } = self {
            *path = directory.join(&path);
        }
    }

    fn stored(&self) -> String {
        match self {
            Self::Registry(name) => format!("docker://{name}"),
            Self::Local { path, name } => {
                let path = Text::new(path).stored().to_string().replace(':', "\\:");
                name.as_ref().map_or_else(|| format!("oci:{path}"), |name| format!("oci:{path}:{name}"))
            }
        }
    }
}

impl FromStr for ImageSource {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let text = text.trim();
        let local = |path: &str, name: Option<&str>| match path.parse::<Text>()? {
            path if path.is_empty() => Err(invalid("name the image's directory or file, as in oci:./layout")),
            path => Ok(Self::Local { path: path.0.into(), name: name.map(str::to_owned) }),
        };
        if let Some(name) = text.strip_prefix("docker://") {
            name.parse().map(Self::Registry)
        } else if let Some(("oci" | "oci-archive" | "docker-archive", rest)) = text.split_once(':') {
            let (path, name) = super::split_at_colon(rest);
            local(&path, name)
        } else if text.starts_with(['/', '.']) || [".tar", ".tar.gz", ".tgz"].iter().any(|end| text.ends_with(end)) {
            local(text, None)
        } else {
            text.parse().map(Self::Registry)
        }
    }
}

impl fmt::Display for ImageSource {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Registry(name) => name.fmt(f),
            Self::Local { path, .. } => Text::new(path).fmt(f),
        }
    }
}

stored_as_text!(ImageSource, "string", "an image, such as \"debian:12\" or \"./image.tar\"", ImageSource::stored);

/// When the registry is asked what a tag stands for.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Pull {
    /// When the image is not here yet.
    #[default]
    Missing,
    /// For each job.
    Always,
    /// Never: an image that is not here is an error.
    Never,
}

impl FromStr for Pull {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "missing" => Ok(Self::Missing),
            "always" => Ok(Self::Always),
            "never" => Ok(Self::Never),
            _ => Err("write missing, always or never"),
        }
    }
}
