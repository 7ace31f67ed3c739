//! Downloads, kept for later jobs of the same user.
//!
//! An entry is one file, with no index that could disagree with it: the content, a label in JSON, and the label's
//! length. It is written as `KEY.part`, which is also the lock that makes others wait for it. Jobs only get copies.

use std::{
    fs::{self, File, Permissions},
    io::{self, Read, Seek, Write},
    os::{
        fd::OwnedFd,
        unix::{
            ffi::OsStrExt,
            fs::{FileExt, PermissionsExt, chown},
        },
    },
    path::PathBuf,
    sync::Arc,
    time::SystemTime,
};

use flate2::{Crc, CrcReader};
use jobcell_core::{
    Size,
    surroundings::{Checksum, Fetch},
};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, openat, renameat, statat, unlinkat};
use serde::{Deserialize, Serialize};

use super::web::Version;
use crate::{
    claim,
    error::if_there,
    stream::{CHUNK, Checked, Stream, drain, sha256},
    tree,
};

const PART: &str = "part";

/// The cache of downloads: a private directory, with one in it for each user.
#[derive(Debug, Clone)]
pub struct Cache {
    directory: PathBuf,
    pub(super) cap: u64,
}

impl Cache {
    /// The cache in `directory`, which is made when it is first needed.
    pub fn new(directory: impl Into<PathBuf>, cap: Size) -> Self {
        Self { directory: directory.into(), cap: cap.bytes() }
    }

    /// A user's directory. It is theirs, so that a fetch with their rights can write to it, but they have no path to it.
    pub(super) fn shelf(&self, uid: u32) -> io::Result<Arc<OwnedFd>> {
        let shelf = self.directory.join(uid.to_string());
        tree::make_private(&self.directory)?;
        fs::set_permissions(&self.directory, Permissions::from_mode(0o700))?;
        tree::make_private(&shelf)?;
        chown(&shelf, Some(uid), None)?;
        tree::open_directory(&shelf).map(Arc::new)
    }

    /// Removes unfinished downloads, and the least recently used entries beyond the cap. Returns the bytes freed.
    pub fn trim(&self) -> io::Result<u64> {
        let mut entries = Vec::new();
        for shelf in if_there(fs::read_dir(&self.directory))?.into_iter().flatten() {
            for entry in fs::read_dir(shelf?.path())? {
                let path = entry?.path();
                if path.extension().is_some_and(|ending| ending == PART) {
                    claim::abandoned(CWD, &path)?.map(|_held| fs::remove_file(&path)).transpose()?;
                } else if let Some(metadata) = if_there(path.symlink_metadata())? {
                    entries.push((metadata.modified()?, metadata.len(), path));
                }
            }
        }
        entries.sort();
        let (mut kept, mut freed) = (0, 0);
        for (_, length, path) in entries.into_iter().rev() {
            kept += length;
            if kept > self.cap && if_there(fs::remove_file(path))?.is_some() {
                freed += length;
            }
        }
        Ok(freed)
    }
}

#[derive(Serialize, Deserialize)]
struct Label {
    crc: u32,
    version: Version,
}

/// An entry that is whole.
pub(super) struct Kept {
    file: File,
    length: u64,
    pub(super) version: Version,
}

impl Kept {
    fn open(mut file: File, checksum: Option<&Checksum>) -> Option<Self> {
        let mut tail = [0; 2];
        let end = file.metadata().ok()?.len().checked_sub(tail.len() as u64)?;
        file.read_exact_at(&mut tail, end).ok()?;
        let mut label = vec![0; u16::from_le_bytes(tail).into()];
        let length = end.checked_sub(label.len() as u64)?;
        file.read_exact_at(&mut label, length).ok()?;
        let Label { crc, version } = serde_json::from_slice(&label).ok()?;
        let content = io::BufReader::with_capacity(CHUNK, (&file).take(length));
        match checksum {
            Some(checksum) => drain(&mut Checked::new(content, checksum)).ok()?,
            None => {
                let mut content = CrcReader::new(content);
                drain(&mut content).ok().filter(|()| content.crc().sum() == crc)?;
            }
        }
        file.rewind().ok()?;
        Some(Self { file, length, version })
    }

    pub(super) fn read(self) -> Stream {
        let _ = self.file.set_modified(SystemTime::now());
        Box::new(self.file.take(self.length))
    }
}

/// The place of one input in a user's cache. Reading it takes no lock.
#[derive(Clone)]
pub(super) struct Entry {
    shelf: Arc<OwnedFd>,
    key: String,
}

impl Entry {
    pub(super) fn new(shelf: &Arc<OwnedFd>, fetch: &Fetch) -> Self {
        let by_url = || format!("url-{}", sha256(fetch.source.as_bytes()).hex());
        Self { shelf: shelf.clone(), key: fetch.checksum.as_ref().map_or_else(by_url, |sum| sum.hex().to_owned()) }
    }

    fn part(&self) -> String {
        format!("{}.{PART}", self.key)
    }

    /// Changes when the entry is replaced.
    pub(super) fn identity(&self) -> Option<u64> {
        statat(&self.shelf, &self.key, AtFlags::SYMLINK_NOFOLLOW).ok().map(|entry| entry.st_ino)
    }

    /// What it holds, unless that is gone or damaged.
    pub(super) fn kept(&self, checksum: Option<&Checksum>) -> Option<Kept> {
        let file = openat(&self.shelf, &self.key, OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty());
        Kept::open(file.ok()?.into(), checksum)
    }

    /// Waits while another job downloads the same.
    pub(super) fn claim(&self, cap: u64) -> io::Result<Slot> {
        Ok(Slot { part: claim::wait(&self.shelf, self.part())?, entry: self.clone(), room: cap, published: false })
    }
}

/// The sole right to write an entry.
pub(super) struct Slot {
    entry: Entry,
    part: File,
    /// What may still be written.
    room: u64,
    published: bool,
}

impl Slot {
    /// `stream`, which becomes the entry if it is read to a good end.
    pub(super) fn keep(self, stream: Stream, version: Version) -> Stream {
        // Truncating a file that is empty already would make ext4 write it out when it is closed.
        let is_empty = self.part.metadata().is_ok_and(|part| part.len() == 0) || self.part.set_len(0).is_ok();
        Box::new(Keeping { stream, slot: is_empty.then_some(self), crc: Crc::new(), version })
    }

    fn publish(mut self, label: &Label) -> io::Result<()> {
        let mut label = serde_json::to_vec(label)?;
        label.extend(u16::try_from(label.len()).map_err(io::Error::other)?.to_le_bytes());
        self.part.write_all(&label)?;
        renameat(&self.entry.shelf, self.entry.part(), &self.entry.shelf, &self.entry.key)?;
        self.published = true;
        Ok(())
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        if !self.published {
            let _ = unlinkat(&self.entry.shelf, self.entry.part(), AtFlags::empty());
        }
    }
}

/// Copies a stream into a slot. If the cache cannot take it, the job still gets it.
struct Keeping {
    stream: Stream,
    slot: Option<Slot>,
    crc: Crc,
    version: Version,
}

impl Read for Keeping {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stream.read(buffer)?;
        self.slot = self.slot.take().and_then(|mut slot| {
            if count == 0 && !buffer.is_empty() {
                let _ = slot.publish(&Label { crc: self.crc.sum(), version: self.version.clone() });
                return None;
            }
            self.crc.update(&buffer[..count]);
            slot.room = slot.room.checked_sub(count as u64)?;
            slot.part.write_all(&buffer[..count]).ok().map(|()| slot)
        });
        Ok(count)
    }
}
