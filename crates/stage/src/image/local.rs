//! Images in files: an OCI layout, as a directory or a tar file, and what `docker save` writes.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, BufReader, Read, Seek, SeekFrom},
    os::unix::fs::FileExt,
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use indicatif::ProgressBar;
use jobcell_core::surroundings::{Checksum, ImageName};
use serde::Deserialize;

use super::{
    Origin, Store,
    manifest::{self, Blob, Config, Manifest},
};
use crate::{
    Context, Rights, Settings,
    error::{if_there, refuse, show},
    stream::{Ahead, Stream, decompressor},
};

/// The headers of a tar file together, which is enough for 20,000 files with pax headers.
const MOST_HEADER_BYTES: u64 = 32 << 20;
/// The annotations that name an image in a layout.
const NAMES: [&str; 2] = ["org.opencontainers.image.ref.name", "io.containerd.image.name"];

/// A stretch of a file.
#[derive(Clone)]
pub(super) struct Member {
    file: Arc<File>,
    position: u64,
    end: u64,
}

impl Read for Member {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = buffer.len().min((self.end - self.position).try_into().unwrap_or(usize::MAX));
        let count = self.file.read_at(&mut buffer[..most], self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

pub(super) enum Files<'a> {
    Directory(&'a Path, &'a Rights),
    Archive(HashMap<PathBuf, Member>),
}

/// An entry of the `manifest.json` of `docker save`.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Saved {
    config: String,
    repo_tags: Option<Vec<String>>,
    layers: Vec<String>,
}

/// The path from the top of the archive, without `.` and `..`.
fn tidy(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut tidy, part| {
        match part {
            Component::Normal(name) => tidy.push(name),
            Component::ParentDir => drop(tidy.pop()),
            _ => {}
        }
        tidy
    })
}

/// Ends when so much has been read. What is skipped does not count.
struct Headers<'a>(io::Take<&'a File>);

impl Read for Headers<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.limit() == 0 { Err(io::ErrorKind::FileTooLarge.into()) } else { self.0.read(buffer) }
    }
}

impl Seek for Headers<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.0.get_mut().seek(to)
    }
}

fn index(mut file: File) -> io::Result<HashMap<PathBuf, Member>> {
    file.rewind()?;
    let file = Arc::new(file);
    let (mut members, mut links) = (HashMap::new(), Vec::new());
    for entry in tar::Archive::new(Headers((&*file).take(MOST_HEADER_BYTES))).entries_with_seek()? {
        let entry = entry.or_else(|error| match error.kind() {
            io::ErrorKind::FileTooLarge => {
                refuse("its list of files is larger than 32 MiB: for a plain tree use --rootfs")
            }
            _ => refuse("it is neither a whole tar file nor a directory"),
        })?;
        let (path, position) = (tidy(&entry.path()?), entry.raw_file_position());
        match entry.link_name()? {
            Some(target) if entry.header().entry_type().is_symlink() => {
                links.push((tidy(&path.with_file_name(&*target)), path));
            }
            Some(target) => links.push((tidy(&target), path)),
            None => drop(
                members
                    .insert(path, Member { file: file.clone(), position, end: position.saturating_add(entry.size()) }),
            ),
        }
    }
    for (target, path) in links {
        members.extend(members.get(&target).cloned().map(|member| (path, member)));
    }
    Ok(members)
}

/// The one of `images` that is called `wanted`, or the only one.
fn pick<T>(images: Vec<T>, wanted: Option<&str>, names: impl Fn(&T) -> Vec<String>) -> io::Result<Vec<T>> {
    let mut known: Vec<_> = images.iter().map(&names).collect();
    known.dedup();
    let full = |name: &str| name.parse::<ImageName>().ok();
    let is_wanted =
        |name: &String| wanted.is_some_and(|it| it == name || (full(it).is_some() && full(it) == full(name)));
    let is_only = wanted.is_none() && known.len() == 1;
    match images.into_iter().filter(|image| is_only || names(image).iter().any(is_wanted)).collect::<Vec<_>>() {
        none if none.is_empty() => refuse(format!("write oci:PATH:NAME, with one of [{}]", known.concat().join(", "))),
        picked => Ok(picked),
    }
}

impl<'a> Files<'a> {
    pub(super) fn open(path: &'a Path, rights: &'a Rights, store: &Store, settings: &Settings) -> io::Result<Self> {
        let file = rights.run_fenced(&[], || File::open(path))?;
        let metadata = file.metadata()?;
        if metadata.is_dir() {
            return Ok(Self::Directory(path, rights));
        }
        let file = Arc::new(file);
        let whole = Member { file: file.clone(), position: 0, end: metadata.len() };
        let plain = match decompressor(Ahead::new(whole)?)? {
            Err(_) => file.try_clone()?,
            Ok(plain) => {
                let mut copy = store.nameless_file()?;
                let most = settings.unpack_size;
                if io::copy(&mut BufReader::new(plain.take(most.bytes())), &mut copy)? == most.bytes() {
                    return refuse(format!("it unpacks to more than {most}: raise JOBCELL_UNPACK_SIZE"));
                }
                copy
            }
        };
        index(plain).map(Self::Archive)
    }

    fn member(&self, name: &str) -> io::Result<Member> {
        let name = tidy(name.as_ref());
        let found = match self {
            Self::Archive(members) => members.get(&name).cloned().ok_or(io::ErrorKind::NotFound.into()),
            Self::Directory(top, rights) => rights.run_fenced(&[], || {
                let file = File::open(top.join(&name))?;
                Ok(Member { position: 0, end: file.metadata()?.len(), file: Arc::new(file) })
            }),
        };
        found.context(|| show(&name))
    }

    fn blob(&self, digest: &Checksum) -> io::Result<Member> {
        self.member(&format!("blobs/{}", digest.to_string().replace(':', "/")))
    }

    pub(super) fn find(&self, name: Option<&str>) -> io::Result<(Config, Vec<Blob>)> {
        let saved = if_there(self.member("manifest.json"))?.map(|list| manifest::read::<Vec<Saved>>(list, None));
        match (saved, if_there(self.member("index.json"))?) {
            (Some(Ok(saved)), _) => self.find_saved(saved, name),
            (_, Some(index)) => {
                let mut index: Manifest = manifest::read(index, None).context(|| "index.json")?;
                let names = |entry: &Blob| {
                    NAMES.iter().filter_map(|key| entry.annotations.as_ref()?.get(*key).cloned()).collect()
                };
                let images = index.manifests.take().into_iter().flatten().filter(Blob::may_be_image);
                index.manifests = Some(pick(images.collect(), name, names)?);
                manifest::resolve(index, |_, digest| Ok(Box::new(self.blob(digest)?)))
            }
            (Some(Err(error)), None) => Err(error).context(|| "manifest.json"),
            (None, None) => refuse("it has no index.json or manifest.json: for a plain tree of files use --rootfs"),
        }
    }

    fn find_saved(&self, saved: Vec<Saved>, name: Option<&str>) -> io::Result<(Config, Vec<Blob>)> {
        let saved = pick(saved, name, |image| image.repo_tags.clone().unwrap_or_default())?.swap_remove(0);
        // The configuration is named after its checksum.
        let stem = Path::new(&saved.config).file_stem().and_then(|stem| stem.to_str()).unwrap_or_default();
        let digest = format!("sha256:{}", stem.trim_start_matches("sha256:")).parse().ok();
        let config: Config =
            manifest::read(self.member(&saved.config)?, digest.as_ref()).context(|| "its configuration")?;
        config.check(saved.layers.len())?;
        let layers = saved.layers.into_iter().map(|path| {
            let member = self.member(&path)?;
            Ok(Blob::at(path, member.end - member.position))
        });
        Ok((config, layers.collect::<io::Result<_>>()?))
    }
}

impl Origin for Files<'_> {
    fn open(&self, layer: &Blob, progress: &ProgressBar) -> io::Result<Stream> {
        let member = match &layer.path {
            Some(path) => self.member(path)?,
            None => self.blob(&layer.digest()?)?,
        };
        progress.inc_length(layer.size);
        Ok(Box::new(progress.wrap_read(member)))
    }
}
