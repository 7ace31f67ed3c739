//! Reading a directory as if it were an archive.

use std::{
    fs::{self, File, Metadata},
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{FileTypeExt, MetadataExt},
    },
    path::{Path, PathBuf},
};

use rustix::fs::{Timespec, fstat};

use super::{Attributes, Content, Writer};
use crate::{Context, error::show};

pub(crate) fn attributes(metadata: &Metadata) -> Attributes {
    let modified = Some(Timespec { tv_sec: metadata.mtime(), tv_nsec: metadata.mtime_nsec() });
    Attributes { mode: metadata.mode(), modified, owner: (metadata.uid(), metadata.gid()), ..Attributes::default() }
}

/// Copies what is in `source` to `place`, with links as links. Sockets, devices and the copy itself are left out.
pub(crate) fn copy(source: &Path, place: &Path, writer: &mut Writer) -> io::Result<()> {
    let copy = fstat(&writer.root)?;
    writer.enter(place.as_os_str().as_bytes())?;
    let mut waiting = vec![PathBuf::new()];
    while let Some(directory) = waiting.pop() {
        for entry in fs::read_dir(source.join(&directory)).context(|| show(&source.join(&directory)).to_string())? {
            let entry = entry?;
            let (from, to) = (entry.path(), directory.join(entry.file_name()));
            let metadata = entry.metadata().context(|| show(&from))?;
            let (kind, name, attributes) = (metadata.file_type(), to.as_os_str().as_bytes(), attributes(&metadata));
            if kind.is_file() {
                writer.add(name, attributes, Content::Local(&File::open(&from).context(|| show(&from))?))?;
            } else if kind.is_symlink() {
                writer.add(name, attributes, Content::Symlink(fs::read_link(&from)?.as_os_str().as_bytes()))?;
            } else if kind.is_fifo() {
                writer.add(name, attributes, Content::Fifo)?;
            } else if kind.is_dir() && (metadata.dev(), metadata.ino()) != (copy.st_dev, copy.st_ino) {
                writer.add(name, attributes, Content::Directory)?;
                waiting.push(to);
            }
        }
    }
    Ok(())
}
