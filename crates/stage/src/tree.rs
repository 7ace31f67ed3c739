//! Walking a tree that a job made: at any depth, through no link, and into no mount.

use std::{
    collections::HashSet,
    ffi::{CStr, CString},
    fs::DirBuilder,
    io,
    mem::MaybeUninit,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::{ffi::OsStrExt, fs::DirBuilderExt},
    },
    path::Path,
};

use jobcell_core::Text;
use rustix::{
    fs::{
        AtFlags, CWD, FileType, Gid, Mode, OFlags, RawDir, ResolveFlags, Stat, Uid, chmod, chownat, fchmod, fstat,
        openat, openat2, statat, unlinkat,
    },
    io::Errno,
};

use crate::{
    Context,
    error::{if_there, refuse, show},
};

/// Below this depth a directory gives up its descriptor while its children are walked.
const OPEN_LEVELS: usize = 64;
pub(crate) const DIRECTORY: OFlags = OFlags::RDONLY.union(OFlags::DIRECTORY).union(OFlags::CLOEXEC);

pub(crate) fn open_directory(path: &Path) -> io::Result<OwnedFd> {
    openat(CWD, path, DIRECTORY, Mode::empty()).context(|| format!("cannot open {}", show(path)))
}

/// Makes a directory that only its owner may enter, with its parents as usual.
pub fn make_private(path: &Path) -> io::Result<()> {
    let made = std::fs::create_dir_all(path.parent().unwrap_or(path));
    made.and_then(|()| DirBuilder::new().recursive(true).mode(0o700).create(path))
        .context(|| format!("cannot make {}", show(path)))
}

fn open_child(parent: BorrowedFd, name: &CStr, flags: OFlags) -> Result<OwnedFd, Errno> {
    openat2(parent, name, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV)
}

trait Visitor {
    /// Anything in a directory, before it is entered.
    fn entry(&mut self, parent: BorrowedFd, name: &CStr, kind: FileType);

    /// Opens a directory, or passes it by.
    fn enter(&mut self, parent: BorrowedFd, name: &CStr) -> Option<OwnedFd> {
        open_child(parent, name, DIRECTORY).ok()
    }

    /// A directory, after all in it.
    fn leave(&mut self, _parent: BorrowedFd, _name: &CStr) {}
}

struct Level {
    name: CString,
    fd: Option<OwnedFd>,
    inode: u64,
    directories: Vec<CString>,
}

fn list(fd: OwnedFd, name: CString, visitor: &mut impl Visitor) -> io::Result<Level> {
    let mut buffer = [MaybeUninit::uninit(); 32 << 10];
    let mut entries = RawDir::new(&fd, &mut buffer);
    let mut directories = Vec::new();
    // A directory that the job has just removed is as good as empty.
    while let Some(entry) = if_there(entries.next().transpose())?.flatten() {
        let name = entry.file_name();
        if name == c"." || name == c".." {
            continue;
        }
        let kind = match entry.file_type() {
            FileType::Unknown => statat(&fd, name, AtFlags::SYMLINK_NOFOLLOW)
                .map_or(FileType::Unknown, |stat| FileType::from_raw_mode(stat.st_mode)),
            kind => kind,
        };
        visitor.entry(fd.as_fd(), name, kind);
        if kind == FileType::Directory {
            directories.push(name.to_owned());
        }
    }
    Ok(Level { name, inode: fstat(&fd)?.st_ino, fd: Some(fd), directories })
}

fn walk(top: &Path, visitor: &mut impl Visitor) -> io::Result<()> {
    let (Some(parent), Some(name)) = (top.parent(), top.file_name()) else { return refuse("it has no parent") };
    let parent = Path::new(".").join(parent);
    let Some(fd) = if_there(openat(CWD, parent, OFlags::PATH | DIRECTORY, Mode::empty()))? else { return Ok(()) };
    let name = CString::new(name.as_bytes())?;
    let Some(stat) = if_there(statat(&fd, &name, AtFlags::SYMLINK_NOFOLLOW))? else { return Ok(()) };
    let kind = FileType::from_raw_mode(stat.st_mode);
    visitor.entry(fd.as_fd(), &name, kind);
    let directories = if kind == FileType::Directory { vec![name] } else { Vec::new() };
    let mut levels = vec![Level { name: CString::default(), fd: Some(fd), inode: 0, directories }];
    while let Some(mut level) = levels.pop() {
        let fd = level.fd.take().expect("the deepest level is open");
        if let Some(name) = level.directories.pop() {
            let child = visitor.enter(fd.as_fd(), &name).map(|child| list(child, name, visitor)).transpose()?;
            level.fd = (child.is_none() || levels.len() < OPEN_LEVELS).then_some(fd);
            levels.push(level);
            levels.extend(child);
        } else if let Some(above) = levels.last_mut() {
            let parent = match above.fd.take() {
                Some(parent) => parent,
                None => match open_child(fd.as_fd(), c"..", DIRECTORY)? {
                    parent if fstat(&parent)?.st_ino == above.inode => parent,
                    _ => return refuse("a directory in it was moved"),
                },
            };
            visitor.leave(parent.as_fd(), &level.name);
            above.fd = Some(parent);
        }
    }
    Ok(())
}

/// The first failure of a visitor that goes on regardless.
#[derive(Default)]
struct Failure(Option<io::Error>);

impl Failure {
    fn note<T>(&mut self, name: &CStr, result: Result<T, Errno>) -> Option<T> {
        let name = Text::show(name.to_bytes());
        let error = match result {
            Ok(value) => return Some(value),
            Err(Errno::NOENT) => return None,
            Err(Errno::XDEV | Errno::BUSY) => Some(io::Error::other(format!("something is mounted on {name}"))),
            Err(error) => Err::<(), _>(error).context(|| name).err(),
        };
        self.0 = self.0.take().or(error);
        None
    }
}

#[derive(Default)]
struct Remover(Failure);

impl Visitor for Remover {
    fn entry(&mut self, parent: BorrowedFd, name: &CStr, kind: FileType) {
        if kind != FileType::Directory {
            self.0.note(name, unlinkat(parent, name, AtFlags::empty()));
        }
    }

    fn enter(&mut self, parent: BorrowedFd, name: &CStr) -> Option<OwnedFd> {
        let opened = open_child(parent, name, DIRECTORY).or_else(|_| {
            let handle = open_child(parent, name, OFlags::PATH | DIRECTORY)?;
            chmod(format!("/proc/self/fd/{}", handle.as_raw_fd()), Mode::RWXU)?;
            openat(handle, c".", DIRECTORY, Mode::empty())
        });
        let fd = self.0.note(name, opened)?;
        if fstat(&fd).is_ok_and(|stat| stat.st_mode & 0o700 != 0o700) {
            self.0.note(name, fchmod(&fd, Mode::RWXU));
        }
        Some(fd)
    }

    fn leave(&mut self, parent: BorrowedFd, name: &CStr) {
        self.0.note(name, unlinkat(parent, name, AtFlags::REMOVEDIR));
    }
}

/// Removes `top` and all in it, whatever the modes. A mount in it is left as it is, and is named in the error.
pub fn remove(top: &Path) -> io::Result<()> {
    let mut remover = Remover::default();
    walk(top, &mut remover).and(remover.0.0.map_or(Ok(()), Err)).context(|| format!("cannot remove {}", show(top)))
}

/// Removes the chosen entries of the directory `top`, each as [`remove`] does. It goes on after a failure.
pub fn remove_some(top: &Path, chosen: impl Fn(&[u8]) -> bool) -> io::Result<()> {
    let (Some(parent), Some(name)) = (top.parent(), top.file_name()) else { return refuse("it has no parent") };
    let opened = open_child(open_directory(parent)?.as_fd(), &CString::new(name.as_bytes())?, DIRECTORY);
    let Some(dir) = if_there(opened).context(|| format!("cannot open {}", show(top)))? else { return Ok(()) };
    let mut result = Ok(());
    for entry in rustix::fs::Dir::new(dir)? {
        let name = entry?.file_name().to_bytes().to_owned();
        if !matches!(&*name, b"." | b"..") && chosen(&name) {
            result = result.and(remove(&top.join(std::ffi::OsStr::from_bytes(&name))));
        }
    }
    result
}

struct Giver(Uid, Gid, Failure);

impl Visitor for Giver {
    fn entry(&mut self, parent: BorrowedFd, name: &CStr, _: FileType) {
        self.2.note(name, chownat(parent, name, Some(self.0), Some(self.1), AtFlags::SYMLINK_NOFOLLOW));
    }
}

/// Gives `top` and all in it to a user. No process of that user may be at work in it.
pub fn give(top: &Path, uid: u32, gid: u32) -> io::Result<()> {
    let mut giver = Giver(Uid::from_raw(uid), Gid::from_raw(gid), Failure::default());
    walk(top, &mut giver).and(giver.2.0.map_or(Ok(()), Err)).context(|| format!("cannot give away {}", show(top)))
}

/// The space that files take, each counted once however many names it has.
#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) bytes: u64,
    /// Whether to leave out blocks beyond a file's end.
    pub(crate) within_length: bool,
    seen: HashSet<u64>,
}

impl Tally {
    pub(crate) fn add(&mut self, stat: &Stat) {
        if stat.st_nlink == 1 || self.seen.insert(stat.st_ino) {
            let length = if self.within_length { (stat.st_size as u64).next_multiple_of(4096) } else { u64::MAX };
            self.bytes += length.min(stat.st_blocks as u64 * 512);
        }
    }

    /// Adds what can be reached of a tree that may be changing.
    pub(crate) fn add_tree(&mut self, top: &Path) {
        let _ = walk(top, self);
    }
}

impl Visitor for Tally {
    fn entry(&mut self, parent: BorrowedFd, name: &CStr, _: FileType) {
        if let Ok(stat) = statat(parent, name, AtFlags::SYMLINK_NOFOLLOW) {
            self.add(&stat);
        }
    }
}
