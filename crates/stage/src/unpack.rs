//! Writing an archive's entries below one directory, and nowhere else.

mod budget;
pub(crate) mod directory;
mod extensions;
mod layer;
mod sparse;
pub(crate) mod tar;
pub(crate) mod zip;

pub(crate) use budget::Budget;
pub(crate) use layer::is_opaque;

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, Read, Write},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::fs::FileExt,
    },
    rc::Rc,
};

use jobcell_core::Text;
use rustix::{
    fs::{
        AtFlags, FileType, Mode, OFlags, ResolveFlags, Timespec, Timestamps, UTIME_OMIT, fchmod, fstat, futimens,
        linkat, mkdirat, mknodat, openat, openat2, statat, symlinkat, unlinkat, utimensat,
    },
    io::Errno,
};

use crate::{
    Context,
    error::refuse,
    stream::{CHUNK, fill},
    tree::DIRECTORY,
};

const LONGEST_PATH: usize = 4095;
/// The names and attributes of directories and whiteouts, which stay in memory to the end.
const MOST_PUT_OFF: usize = 128 << 20;

/// What the tree is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Style {
    /// A job's input, unpacked as by an ordinary user: the umask counts, and owners and set-ID bits do not.
    Input,
    /// A layer of an overlay: all is kept as it is, and `.wh.` entries hide what lower layers have.
    Layer,
}

/// What an entry has besides its name and content.
#[derive(Default)]
pub(crate) struct Attributes {
    pub(crate) mode: u32,
    pub(crate) modified: Option<Timespec>,
    pub(crate) owner: (u32, u32),
    pub(crate) extended: Vec<(Vec<u8>, Vec<u8>)>,
}

impl Attributes {
    fn times(&self) -> Option<Timestamps> {
        let last_access = Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT };
        self.modified.map(|last_modification| Timestamps { last_access, last_modification })
    }
}

pub(crate) enum Content<'a> {
    File(&'a mut dyn Read),
    /// A file whose runs of zeros become holes.
    Sparse(&'a mut dyn Read),
    /// A file that the kernel can copy.
    Local(&'a File),
    Directory,
    Symlink(&'a [u8]),
    HardLink(&'a [u8]),
    Fifo,
    Device,
}

/// The path without empty parts, `.` and a leading `/`, as `tar` takes it.
fn normalize(path: &[u8]) -> io::Result<Vec<u8>> {
    if path.len() > LONGEST_PATH {
        return refuse(format!("the path is longer than {LONGEST_PATH} bytes"));
    }
    let parts: Vec<_> = path.split(|&byte| byte == b'/').filter(|part| !matches!(*part, b"" | b".")).collect();
    if parts.contains(&&b".."[..]) {
        return refuse("a path with '..' could lead outside");
    }
    Ok(parts.join(&b'/'))
}

fn split(path: &[u8]) -> (&[u8], &[u8]) {
    path.iter().rposition(|&byte| byte == b'/').map_or((b"", path), |at| (&path[..at], &path[at + 1..]))
}

fn entry_name(path: &[u8]) -> String {
    Text::show(&path[..path.len().min(200)]).to_string()
}

pub(crate) struct Writer<'a> {
    root: Rc<OwnedFd>,
    style: Style,
    budget: &'a mut Budget,
    /// The directory of the last entry, which is most often that of the next.
    parent: Option<(Vec<u8>, Rc<OwnedFd>)>,
    /// Their modes and times are set last, since entries are made in them until then.
    directories: Vec<(Vec<u8>, Attributes)>,
    whiteouts: Vec<Vec<u8>>,
    /// A layer's directories that were made for what is in them.
    implied: BTreeSet<Vec<u8>>,
    /// The bytes that those three hold.
    put_off: usize,
    buffer: Vec<u8>,
}

impl<'a> Writer<'a> {
    pub(crate) fn new(root: BorrowedFd, style: Style, budget: &'a mut Budget) -> io::Result<Self> {
        let (root, buffer) = (Rc::new(root.try_clone_to_owned()?), vec![0; CHUNK]);
        Ok(Self {
            root,
            style,
            budget,
            parent: None,
            directories: Vec::new(),
            whiteouts: Vec::new(),
            implied: BTreeSet::new(),
            put_off: 0,
            buffer,
        })
    }

    /// Puts all further entries below `path`.
    pub(crate) fn enter(&mut self, path: &[u8]) -> io::Result<()> {
        self.root = self.directory(&normalize(path)?)?;
        self.parent = None;
        Ok(())
    }

    fn open(&self, path: &[u8], flags: OFlags) -> Result<OwnedFd, Errno> {
        let scope = if self.style == Style::Layer { ResolveFlags::IN_ROOT } else { ResolveFlags::BENEATH };
        let path = if path.is_empty() { b"." } else { path };
        loop {
            // A rename anywhere on the host makes the kernel doubt a link with `..` in it.
            match openat2(&self.root, path, flags, Mode::empty(), scope | ResolveFlags::NO_MAGICLINKS) {
                Err(Errno::AGAIN) => {}
                result => return result,
            }
        }
    }

    fn existing(&self, path: &[u8]) -> io::Result<OwnedFd> {
        self.open(path, DIRECTORY | OFlags::PATH).or_else(|error| match error {
            Errno::XDEV => refuse("its path goes through a link that leads outside"),
            error => Err(error.into()),
        })
    }

    /// Opens a directory, and makes what is missing of its path.
    fn directory(&mut self, path: &[u8]) -> io::Result<Rc<OwnedFd>> {
        if let Some((_, fd)) = self.parent.as_ref().filter(|(last, _)| last == path) {
            return Ok(fd.clone());
        }
        let mut known = path;
        let mut fd = loop {
            match self.existing(known) {
                Err(error) if error.kind() == io::ErrorKind::NotFound && !known.is_empty() => known = split(known).0,
                found => break found?,
            }
        };
        let mut end = known.len();
        for name in path[known.len()..].split(|&byte| byte == b'/').filter(|name| !name.is_empty()) {
            end += usize::from(end > 0) + name.len();
            self.budget.directory()?;
            mkdirat(&fd, name, Mode::from_raw_mode(0o777))?;
            fd = openat(fd, name, DIRECTORY | OFlags::NOFOLLOW, Mode::empty())?;
            if self.style == Style::Layer {
                fchmod(&fd, Mode::from_raw_mode(0o755))?;
                self.put_off(end)?;
                self.implied.insert(path[..end].to_vec());
            }
        }
        Ok(self.parent.insert((path.to_vec(), Rc::new(fd))).1.clone())
    }

    fn put_off(&mut self, bytes: usize) -> io::Result<()> {
        self.put_off += bytes;
        if self.put_off > MOST_PUT_OFF {
            return refuse("the names and attributes of the directories are larger than 128 MiB: split the archive");
        }
        Ok(())
    }

    /// The directories of a layer that have had no entry of their own, each with a NUL after it.
    pub(crate) fn implied(&self) -> Vec<u8> {
        self.implied.iter().flat_map(|path| path.iter().copied().chain([0])).collect()
    }

    /// Makes an entry, in place of an earlier one of its name.
    fn replace<T>(&mut self, parent: &OwnedFd, name: &[u8], make: impl Fn() -> Result<T, Errno>) -> io::Result<T> {
        match make() {
            Err(Errno::EXIST) => {
                self.parent = None;
                match unlinkat(parent, name, AtFlags::empty()) {
                    Err(Errno::ISDIR) => unlinkat(parent, name, AtFlags::REMOVEDIR)?,
                    removed => removed?,
                }
                Ok(make()?)
            }
            made => Ok(made?),
        }
    }

    pub(crate) fn add(&mut self, path: &[u8], attributes: Attributes, content: Content) -> io::Result<()> {
        normalize(path).and_then(|path| self.make(path, attributes, content)).context(|| entry_name(path))
    }

    fn make(&mut self, path: Vec<u8>, attributes: Attributes, content: Content) -> io::Result<()> {
        self.budget.entry()?;
        let (above, name) = split(&path);
        if matches!(content, Content::Directory) || name.starts_with(layer::WHITEOUT) {
            let extended = attributes.extended.iter().map(|pair| size_of_val(pair) + pair.0.len() + pair.1.len());
            self.put_off(path.len() + extended.sum::<usize>())?;
        }
        if name.is_empty() {
            match content {
                Content::Directory if self.style == Style::Layer => self.directories.push((path, attributes)),
                Content::Directory => {}
                _ => return refuse("it has no name"),
            }
            return Ok(());
        }
        let parent = self.directory(above)?;
        if self.style == Style::Layer && name.starts_with(layer::WHITEOUT) {
            self.whiteouts.push(path);
            return Ok(());
        }
        let mode = Mode::from_raw_mode(attributes.mode & 0o777);
        match content {
            Content::File(_) | Content::Sparse(_) | Content::Local(_) => {
                let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                let file = File::from(self.replace(&parent, name, || openat(&parent, name, flags, mode))?);
                self.write(&file, content)?;
                if self.style == Style::Layer {
                    layer::apply(file.as_fd(), &attributes)?;
                }
                return Ok(attributes.times().map_or(Ok(()), |times| futimens(&file, &times))?);
            }
            Content::Directory => {
                self.budget.blocks(1)?;
                self.replace(&parent, name, || match mkdirat(&parent, name, Mode::from_raw_mode(0o777)) {
                    Err(Errno::EXIST) if kind_of(&parent, name) == Some(FileType::Directory) => Ok(()),
                    made => made,
                })?;
                self.implied.remove(&path);
                self.directories.push((path, attributes));
                return Ok(());
            }
            Content::HardLink(target) if normalize(target)? == path => return Ok(()),
            Content::HardLink(target) => {
                let target = normalize(target)?;
                let (above, old) = split(&target);
                let from = self.existing(above);
                let link = |above| self.replace(&parent, name, || linkat(&above, old, &parent, name, AtFlags::empty()));
                return from.and_then(link).context(|| format!("cannot link it to {}", Text::show(&target)));
            }
            Content::Symlink(target) => self.replace(&parent, name, || symlinkat(target, &parent, name))?,
            Content::Fifo => self.replace(&parent, name, || mknodat(&parent, name, FileType::Fifo, mode, 0))?,
            // A job's devices are the host's to give.
            Content::Device if self.style == Style::Layer => return Ok(()),
            Content::Device => return refuse("it is a device"),
        }
        if self.style == Style::Layer {
            layer::own(&parent, name, &attributes)?;
        }
        Ok(attributes.times().map_or(Ok(()), |times| utimensat(&parent, name, &times, AtFlags::SYMLINK_NOFOLLOW))?)
    }

    fn write(&mut self, mut file: &File, content: Content) -> io::Result<()> {
        let (reader, sparse) = match content {
            Content::File(reader) => (reader, false),
            Content::Sparse(reader) => (reader, true),
            Content::Local(source) => {
                let length = source.metadata()?.len();
                self.budget.blocks(length)?;
                return io::copy(&mut source.take(length), &mut file).map(drop);
            }
            _ => return Ok(()),
        };
        let mut length = 0;
        loop {
            let count = fill(reader, &mut self.buffer)?;
            if sparse {
                for block in self.buffer[..count].chunks(budget::BLOCK as usize) {
                    if block.iter().fold(0, |any, byte| any | byte) == 0 {
                        self.budget.hole(block.len() as u64)?;
                    } else {
                        self.budget.blocks(block.len() as u64)?;
                        file.write_all_at(block, length)?;
                    }
                    length += block.len() as u64;
                }
            } else {
                self.budget.blocks(count as u64)?;
                file.write_all(&self.buffer[..count])?;
            }
            if count < CHUNK {
                return if sparse { file.set_len(length) } else { Ok(()) };
            }
        }
    }

    /// Copies a stream into a file without a name. It must fit the budget, but is gone before the job starts.
    pub(crate) fn spool(&mut self, reader: &mut dyn Read) -> io::Result<File> {
        let name = ".jobcell-download";
        let flags = OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = File::from(openat(&self.root, name, flags, Mode::RUSR)?);
        unlinkat(&self.root, name, AtFlags::empty())?;
        self.write(&file, Content::File(reader))?;
        self.budget.give_back(file.metadata()?.len());
        Ok(file)
    }

    pub(crate) fn finish(mut self) -> io::Result<()> {
        for path in &self.whiteouts {
            let (above, name) = split(path);
            let parent = self.open(above, DIRECTORY).map_err(io::Error::from);
            parent.and_then(|parent| layer::hide(&parent, name)).context(|| entry_name(path))?;
        }
        // Children come before their parents, and of two entries for one directory the later counts.
        self.directories.reverse();
        self.directories.sort_by(|a, b| b.0.cmp(&a.0));
        self.directories.dedup_by(|a, b| a.0 == b.0);
        for (path, attributes) in &self.directories {
            // A later entry may have taken its place.
            let Ok(fd) = self.open(path, DIRECTORY | OFlags::NOFOLLOW) else { continue };
            let set = || -> io::Result<()> {
                match self.style {
                    Style::Layer => layer::apply(fd.as_fd(), attributes)?,
                    Style::Input => fchmod(&fd, Mode::from_raw_mode(fstat(&fd)?.st_mode & attributes.mode & 0o777))?,
                }
                Ok(attributes.times().map_or(Ok(()), |times| futimens(&fd, &times))?)
            };
            set().context(|| entry_name(path))?;
        }
        Ok(())
    }
}

fn kind_of(parent: &OwnedFd, name: &[u8]) -> Option<FileType> {
    statat(parent, name, AtFlags::SYMLINK_NOFOLLOW).ok().map(|stat| FileType::from_raw_mode(stat.st_mode))
}
