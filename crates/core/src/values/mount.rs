//! What a job sees of the host's files: its root, volumes and devices.

use std::{
    fmt,
    path::{Component, Path, PathBuf},
    str::FromStr,
};

use super::{InvalidValue, Size, Text, invalid, stored_as_text};

/// Splits at colons. `\:` stands for a colon, and `\\` for a backslash.
fn fields(text: &str) -> Vec<String> {
    let (mut fields, mut field, mut chars) = (Vec::new(), String::new(), text.chars().peekable());
    while let Some(c) = chars.next() {
        match c {
            '\\' => field.push(chars.next_if(|next| matches!(next, ':' | '\\')).unwrap_or(c)),
            ':' => fields.push(std::mem::take(&mut field)),
            _ => field.push(c),
        }
    }
    fields.push(field);
    fields
}

fn parse_path(field: &str) -> Result<PathBuf, InvalidValue> {
    match field.parse::<Text>()? {
        path if path.is_empty() => Err(invalid("a path is empty: name a file or directory")),
        path => Ok(path.0.into()),
    }
}

fn parse_target(field: &str) -> Result<PathBuf, InvalidValue> {
    let path = parse_path(field)?;
    let mut parts = path.components();
    if parts.next() == Some(Component::RootDir) && parts.any(|part| matches!(part, Component::Normal(_))) {
        Ok(path)
    } else {
        Err(invalid("the place in the job is not an absolute path below /: write one such as /data"))
    }
}

fn stored(path: &Path) -> String {
    Text::new(path).stored().to_string().replace('\\', "\\\\").replace(':', "\\:")
}

/// The root of a job's files, written `DIR` or `DIR:rw`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Rootfs {
    /// The directory on the host.
    pub path: PathBuf,
    /// Whether the job changes the directory itself. Otherwise its changes are kept in memory, and end with it.
    pub writable: bool,
}

impl FromStr for Rootfs {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        match &fields(text)[..] {
            [path] => Ok(Self { path: parse_path(path)?, writable: false }),
            [path, mode] if mode.eq_ignore_ascii_case("rw") => Ok(Self { path: parse_path(path)?, writable: true }),
            _ => Err(invalid("a root is DIR, or DIR:rw to keep the job's changes; write a colon in DIR as \\:")),
        }
    }
}

impl fmt::Display for Rootfs {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", stored(&self.path), if self.writable { ":rw" } else { "" })
    }
}

stored_as_text!(Rootfs, "string", "DIR, or DIR:rw to keep the job's changes");

/// What a [`Volume`] holds.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum VolumeSource {
    /// A file or directory of the host, with all that is mounted below it.
    Path(PathBuf),
    /// A directory that jobcell keeps for the user under this name, from one job to the next.
    Named(String),
    /// An empty directory in memory, perhaps with a cap on its size.
    Memory(Option<Size>),
}

/// Files that appear in a job: `PATH[:TARGET][:ro]`, `NAME:TARGET[:ro]` or `tmpfs:TARGET[:SIZE]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Volume {
    /// What appears.
    pub source: VolumeSource,
    /// Where; by default at the path that it has on the host.
    pub target: Option<PathBuf>,
    /// Whether the job cannot change it.
    pub read_only: bool,
}

impl Volume {
    /// The host's `source` at `target`, writable.
    pub fn bind(source: impl Into<PathBuf>, target: impl Into<PathBuf>) -> Self {
        Self { source: VolumeSource::Path(source.into()), target: Some(target.into()), read_only: false }
    }

    /// Whether `text` can name a volume.
    pub fn is_name(text: &str) -> bool {
        (1..=128).contains(&text.len())
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
    }
}

impl FromStr for Volume {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let usage = || invalid("a volume is PATH[:TARGET][:ro], NAME:TARGET[:ro] or tmpfs:TARGET[:SIZE]");
        let mut fields = fields(text);
        let mode = fields.last().filter(|_| fields.len() > 1).map(|last| last.trim().to_ascii_lowercase());
        let read_only = mode.as_deref() == Some("ro");
        fields.pop_if(|_| read_only || mode.as_deref() == Some("rw"));
        let is_memory = |source: &String| source.eq_ignore_ascii_case("tmpfs");
        let (source, target) = match &fields[..] {
            [source] if is_memory(source) => return Err(usage()),
            [source] => (VolumeSource::Path(parse_path(source)?), None),
            [source, target] if is_memory(source) => (VolumeSource::Memory(None), Some(target)),
            [source, target, size] if is_memory(source) => match size.trim_start_matches("size=").parse::<Size>()? {
                size if size.bytes() == 0 => return Err(invalid("the size is zero: leave it out for no cap")),
                size => (VolumeSource::Memory(Some(size)), Some(target)),
            },
            [source, target] if Self::is_name(source) => (VolumeSource::Named(source.clone()), Some(target)),
            [source, target] => (VolumeSource::Path(parse_path(source)?), Some(target)),
            _ => return Err(usage()),
        };
        Ok(Self { source, target: target.map(|target| parse_target(target)).transpose()?, read_only })
    }
}

impl fmt::Display for Volume {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let would_be_misread =
            |path: &str| Self::is_name(path) && self.target.is_some() || path.eq_ignore_ascii_case("tmpfs");
        match &self.source {
            VolumeSource::Path(path) if path.to_str().is_some_and(would_be_misread) => write!(f, "./{}", stored(path)),
            VolumeSource::Path(path) => f.write_str(&stored(path)),
            VolumeSource::Named(name) => f.write_str(name),
            VolumeSource::Memory(_) => f.write_str("tmpfs"),
        }?;
        self.target.iter().try_for_each(|target| write!(f, ":{}", stored(target)))?;
        if let VolumeSource::Memory(Some(size)) = self.source {
            write!(f, ":{}", size.exact())?;
        }
        f.write_str(if self.read_only { ":ro" } else { "" })
    }
}

stored_as_text!(Volume, "string", "PATH[:TARGET][:ro], NAME:TARGET[:ro] or tmpfs:TARGET[:SIZE]");

/// A device that a job may use, or a directory of them: `PATH[:TARGET][:r]`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Device {
    /// Its node on the host.
    pub path: PathBuf,
    /// Where the node appears; by default at the same path.
    pub target: Option<PathBuf>,
    /// Whether it can be opened only for reading.
    pub read_only: bool,
}

impl FromStr for Device {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let mut fields = fields(text);
        let mode = fields.last().filter(|_| fields.len() > 1).map(|last| last.trim().to_ascii_lowercase());
        let read_only = matches!(mode.as_deref(), Some("r" | "ro"));
        fields.pop_if(|_| read_only || matches!(mode.as_deref(), Some("rw" | "rwm")));
        match &fields[..] {
            [path] => Ok(Self { path: parse_path(path)?, target: None, read_only }),
            [path, target] => Ok(Self { path: parse_path(path)?, target: Some(parse_target(target)?), read_only }),
            _ => Err(invalid("a device is PATH[:TARGET][:r], such as /dev/fuse")),
        }
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&stored(&self.path))?;
        self.target.iter().try_for_each(|target| write!(f, ":{}", stored(target)))?;
        f.write_str(if self.read_only { ":r" } else { "" })
    }
}

stored_as_text!(Device, "string", "PATH[:TARGET][:r], such as \"/dev/fuse\"");
