//! Reading tar archives: v7, ustar, GNU and pax.

use std::{
    cell::RefCell,
    io::{self, BufRead, Read},
};

use ::tar::{Archive, Entry, EntryType};
use rustix::fs::Timespec;

use super::{Attributes, Content, Writer, extensions, sparse::PaxSparse};
use crate::{
    error::refuse,
    stream::{Ahead, drain},
};

/// The most for one entry's long names, attributes and map of holes, all of which are held in memory.
pub(super) const MOST_HEADER_BYTES: u64 = 16 << 20;
pub(super) const RECORD: u64 = 512;

/// Holds headers to their bound, and takes an end in the middle of an entry for the error that it is.
struct Guard<'a> {
    input: &'a mut Ahead,
    /// What has been read since the last entry's content; `None` in an entry's content.
    headers: &'a RefCell<Option<Vec<u8>>>,
}

impl Read for Guard<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        match &mut *self.headers.borrow_mut() {
            None if count == 0 && !buffer.is_empty() => return refuse("the archive ends in the middle of it"),
            None => {}
            Some(headers) if (headers.len() + count) as u64 > MOST_HEADER_BYTES => {
                return refuse("an entry's header is larger than 16 MiB");
            }
            Some(headers) => headers.extend(&buffer[..count]),
        }
        Ok(count)
    }
}

fn has_header(start: &[u8]) -> bool {
    let Some(header) = start.get(..RECORD as usize).map(::tar::Header::from_byte_slice) else { return false };
    header.cksum().is_ok() || header.as_bytes().iter().all(|&byte| byte == 0)
}

/// Unpacks all of `input`, and reads it to its end.
pub(crate) fn unpack(mut input: Ahead, writer: &mut Writer) -> io::Result<()> {
    let start = input.fill_buf()?;
    if !start.is_empty() && !has_header(start) {
        return refuse("it is not a tar or zip archive");
    }
    let headers = RefCell::new(Some(Vec::new()));
    for entry in Archive::new(Guard { input: &mut input, headers: &headers }).entries()? {
        let mut entry = entry?;
        let mut read = headers.take().unwrap_or_default();
        if entry.header().entry_type() != EntryType::XGlobalHeader {
            add(&mut entry, &read, writer)?;
        }
        drain(&mut entry)?;
        read.clear();
        headers.replace(Some(read));
    }
    drain(&mut input)
}

/// `SECONDS[.FRACTION]`.
fn pax_time(text: &str) -> Option<Timespec> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let nanos: i64 = format!("{fraction:0<9.9}").parse().ok().filter(|nanos| *nanos >= 0)?;
    let before = i64::from(text.starts_with('-') && nanos > 0);
    let tv_nsec = if before == 1 { 1_000_000_000 - nanos } else { nanos };
    Some(Timespec { tv_sec: seconds.parse::<i64>().ok()?.checked_sub(before)?, tv_nsec })
}

fn add(entry: &mut Entry<Guard>, headers: &[u8], writer: &mut Writer) -> io::Result<()> {
    let header = entry.header();
    let kind = header.entry_type();
    let id = |id: io::Result<u64>| id.ok().and_then(|id| id.try_into().ok()).unwrap_or(0);
    let mut attributes = Attributes {
        mode: header.mode().unwrap_or(0o644),
        modified: header.mtime().ok().map(|seconds| Timespec { tv_sec: seconds as i64, tv_nsec: 0 }),
        owner: (id(header.uid()), id(header.gid())),
        extended: Vec::new(),
    };
    let mut path = header.path_bytes().into_owned();
    let mut target = header.link_name_bytes().unwrap_or_default().into_owned();
    let (mut sparse_name, mut sparse_size) = (None, None);
    for (key, value) in extensions::records(headers)? {
        let text = str::from_utf8(value).unwrap_or_default();
        match key {
            b"path" if !value.is_empty() => path = value.to_vec(),
            b"linkpath" if !value.is_empty() => target = value.to_vec(),
            b"uid" => attributes.owner.0 = text.parse().unwrap_or(attributes.owner.0),
            b"gid" => attributes.owner.1 = text.parse().unwrap_or(attributes.owner.1),
            b"mtime" => attributes.modified = pax_time(text).or(attributes.modified),
            b"size" if kind.is_file() && text.parse().is_ok_and(|size: u64| size != entry.size()) => {
                return refuse("a file of 8 GiB or more has a line break in its name or attributes: pack it without");
            }
            b"GNU.sparse.name" => sparse_name = Some(value),
            b"GNU.sparse.realsize" => sparse_size = text.parse().ok(),
            b"GNU.sparse.size" => return refuse("it has a sparse file in a format before 1.0: pack it again"),
            key => {
                let name = key.strip_prefix(b"SCHILY.xattr.");
                attributes.extended.extend(name.map(|name| (name.to_vec(), value.to_vec())));
            }
        }
    }
    if let Some(size) = sparse_size {
        return writer.add(
            sparse_name.unwrap_or(&path),
            attributes,
            Content::Sparse(&mut PaxSparse::new(entry, size)?),
        );
    }
    let content = match kind {
        EntryType::Directory => Content::Directory,
        EntryType::Symlink => Content::Symlink(&target),
        EntryType::Link => Content::HardLink(&target),
        EntryType::Fifo => Content::Fifo,
        EntryType::Char | EntryType::Block => Content::Device,
        EntryType::GNUSparse => Content::Sparse(entry),
        _ if kind.as_byte() == b'M' => return refuse("it is one volume of several"),
        _ if path.ends_with(b"/") => Content::Directory,
        _ => Content::File(entry),
    };
    writer.add(&path, attributes, content)
}
