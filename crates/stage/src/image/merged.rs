//! Layers as an overlay shows them, without mounting one.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use crate::unpack::is_opaque;

/// As many as the kernel follows in one path.
const MOST_LINKS: usize = 40;

/// A name in the merged tree.
struct Entry<'a> {
    path: PathBuf,
    /// The layers that make it up, the top one first, each with what it has there. Only a directory has several.
    parts: Vec<(&'a Path, Metadata)>,
}

impl<'a> Entry<'a> {
    /// `layers` has the bottom one first.
    fn root(layers: &'a [PathBuf]) -> Self {
        let parts = layers.iter().rev().filter_map(|layer| Some((layer.as_path(), layer.metadata().ok()?)));
        Self { path: PathBuf::new(), parts: parts.collect() }
    }

    /// A whiteout is a device. Nothing is found below a link.
    fn child(&self, name: &OsStr) -> Option<Self> {
        let (path, mut parts) = (self.path.join(name), Vec::new());
        for (layer, _) in self.parts.iter().filter(|(_, above)| above.is_dir()) {
            let Ok(found) = layer.join(&path).symlink_metadata() else { continue };
            let hides = !found.is_dir() || is_opaque(&layer.join(&path));
            if found.is_dir() || parts.is_empty() {
                parts.push((*layer, found));
            }
            if hides {
                break;
            }
        }
        (!parts.is_empty()).then_some(Self { path, parts })
    }
}

/// The regular file, in one of `layers`, that `path` leads to.
pub(super) fn file(layers: &[PathBuf], path: &Path) -> Option<PathBuf> {
    let backwards = |path: &Path| Vec::from_iter(path.iter().rev().map(OsStr::to_owned));
    let (mut way, mut names, mut links) = (vec![Entry::root(layers)], backwards(path), 0..MOST_LINKS);
    while let Some(name) = names.pop() {
        match name.as_encoded_bytes() {
            b"." => {}
            b"/" => way.truncate(1),
            b".." => way.truncate((way.len() - 1).max(1)),
            _ => {
                let entry = way.last()?.child(&name)?;
                match fs::read_link(entry.parts[0].0.join(&entry.path)) {
                    Ok(target) => links.next().map(|_| names.extend(backwards(&target)))?,
                    Err(_) => way.push(entry),
                }
            }
        }
    }
    let Entry { path, parts } = way.pop()?;
    parts.first().filter(|(_, found)| found.is_file()).map(|(layer, _)| layer.join(path))
}

/// A layer may have `tmp/file` and no entry for `tmp`, which then keeps its owner and mode. An overlay would show those
/// of the directory that was made for the file. This gives the directories that a further layer needs to mend that.
/// `implied` has those without an entry, by layer.
pub(super) fn mending(layers: &[PathBuf], implied: &BTreeMap<&Path, BTreeSet<PathBuf>>) -> BTreeMap<PathBuf, Metadata> {
    let meant = |Entry { path, parts }: &Entry| {
        let has_entry = |layer: &Path| implied.get(layer).is_none_or(|implied| !implied.contains(path));
        parts.iter().find(|(layer, _)| has_entry(layer)).unwrap_or(&parts[0]).1.clone()
    };
    let rights = |it: &Metadata| (it.mode(), it.uid(), it.gid());
    let (mut way, mut needed) = (vec![Entry::root(layers)], BTreeMap::new());
    for path in BTreeSet::from_iter(implied.values().flatten()) {
        way.truncate(way.partition_point(|entry| path.starts_with(&entry.path)));
        for name in path.iter().skip(way.len() - 1) {
            let Some(entry) = way[way.len() - 1].child(name).filter(|entry| entry.parts.len() > 1) else { break };
            let is_wrong = rights(&meant(&entry)) != rights(&entry.parts[0].1);
            way.push(entry);
            if is_wrong {
                let unlisted = way[1..].iter().rev().take_while(|entry| !needed.contains_key(&entry.path));
                needed.extend(Vec::from_iter(unlisted.map(|entry| (entry.path.clone(), meant(entry)))));
            }
        }
    }
    needed
}
