//! Reading tar archives: v7, ustar, GNU and pax.

use std::{
    cell::Cell,
    io::{self, BufRead, BufReader, Read},
};

use ::tar::{Archive, Entry, EntryType};
use rustix::fs::Timespec;

use super::{Attributes, Content, Writer};
use crate::{
    error::refuse,
    stream::{Ahead, drain},
};

/// The most for one entry's long names, attributes and map of holes, all of which are held in memory.
const MOST_HEADER_BYTES: u64 = 16 << 20;
const RECORD: u64 = 512;

/// Holds headers to their bound, and takes an end in the middle of an entry for the error that it is.
struct Guard<'a> {
    input: &'a mut Ahead,
    /// What the header that is being read may still take; `None` in an entry's content.
    header: &'a Cell<Option<u64>>,
}

impl Read for Guard<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.input.read(buffer)?;
        match self.header.get().map(|left| left.checked_sub(count as u64)) {
            None if count == 0 && !buffer.is_empty() => return refuse("the archive ends in the middle of it"),
            None => {}
            Some(None) => return refuse("an entry's header is larger than 16 MiB"),
            Some(left) => self.header.set(left),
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
    let header = Cell::new(Some(MOST_HEADER_BYTES));
    for entry in Archive::new(Guard { input: &mut input, header: &header }).entries()? {
        let mut entry = entry?;
        header.set(None);
        if entry.header().entry_type() != EntryType::XGlobalHeader {
            add(&mut entry, writer)?;
        }
        drain(&mut entry)?;
        header.set(Some(MOST_HEADER_BYTES));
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

fn add(entry: &mut Entry<Guard>, writer: &mut Writer) -> io::Result<()> {
    let header = entry.header();
    let kind = header.entry_type();
    let id = |id: io::Result<u64>| id.ok().and_then(|id| id.try_into().ok()).unwrap_or(0);
    let mut attributes = Attributes {
        mode: header.mode().unwrap_or(0o644),
        modified: header.mtime().ok().map(|seconds| Timespec { tv_sec: seconds as i64, tv_nsec: 0 }),
        owner: (id(header.uid()), id(header.gid())),
        extended: Vec::new(),
    };
    let mut path = entry.path_bytes().into_owned();
    let target = entry.link_name_bytes().unwrap_or_default().into_owned();
    let mut sparse_size = None;
    for field in entry.pax_extensions()?.into_iter().flatten().flatten() {
        match field.key_bytes() {
            b"mtime" => attributes.modified = field.value().ok().and_then(pax_time).or(attributes.modified),
            b"GNU.sparse.name" => path = field.value_bytes().to_vec(),
            b"GNU.sparse.realsize" => sparse_size = field.value().ok().and_then(|size| size.parse().ok()),
            b"GNU.sparse.size" => return refuse("it has a sparse file in a format before 1.0: pack it again"),
            key => {
                let name = key.strip_prefix(b"SCHILY.xattr.");
                attributes.extended.extend(name.map(|name| (name.to_vec(), field.value_bytes().to_vec())));
            }
        }
    }
    if let Some(size) = sparse_size {
        return writer.add(&path, attributes, Content::Sparse(&mut PaxSparse::new(entry, size)?));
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

/// A sparse file in GNU's pax format 1.0: a map in decimal lines, padding, and then the parts that are not holes.
struct PaxSparse<R> {
    data: BufReader<R>,
    /// The start and end of each part, last first.
    parts: Vec<(u64, u64)>,
    position: u64,
}

impl<R: Read> PaxSparse<R> {
    fn new(entry: R, size: u64) -> io::Result<Self> {
        let mut data = BufReader::new(entry);
        let mut map = (&mut data).take(MOST_HEADER_BYTES);
        let mut number = || {
            let mut line = String::new();
            map.read_line(&mut line)?;
            line.trim_end().parse::<u64>().or_else(|_| refuse("a sparse file's map is damaged"))
        };
        let mut parts = Vec::new();
        for _ in 0..number()? {
            let start = number()?;
            parts.push((start, start.saturating_add(number()?)));
        }
        parts.push((size, size));
        parts.reverse();
        let padding = map.limit() % RECORD;
        drain(&mut (&mut data).take(padding))?;
        Ok(Self { data, parts, position: 0 })
    }
}

impl<R: Read> Read for PaxSparse<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.parts.pop_if(|(_, end)| *end <= self.position).is_some() {}
        let Some(&(start, end)) = self.parts.last() else { return Ok(0) };
        let count = match start.saturating_sub(self.position) {
            0 => (&mut self.data).take(end - self.position).read(buffer)?,
            hole => io::repeat(0).take(hole).read(buffer)?,
        };
        self.position += count as u64;
        Ok(count)
    }
}
