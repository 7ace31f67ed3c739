//! A cgroup as an open directory. Nothing here allocates, given names of under 256 bytes or C strings.

use std::{
    ffi::CStr,
    fmt::{Display, Write},
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use arrayvec::ArrayString;
use rustix::{
    fs::{self, Access, AtFlags, FileType, Mode, OFlags, RawDir},
    io::{self, Errno, Result},
    path::Arg,
};

use super::{Roles, Version};

/// An open directory of small files.
#[derive(Debug)]
pub struct Dir(OwnedFd);

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Dir {
    fn from(fd: OwnedFd) -> Self {
        Self(fd)
    }
}

impl Dir {
    pub fn open(path: impl Arg) -> Result<Self> {
        Self::open_at(fs::CWD, path)
    }

    pub fn open_at(at: impl AsFd, path: impl Arg) -> Result<Self> {
        fs::openat(at, path, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).map(Self)
    }

    pub fn child(&self, path: impl Arg) -> Result<Self> {
        Self::open_at(self, path)
    }

    pub fn make(&self, name: impl Arg) -> Result<()> {
        fs::mkdirat(self, name, Mode::from_raw_mode(0o755))
    }

    /// Opens a child, after making it if it is not there.
    pub fn ensure(&self, name: &str) -> Result<Self> {
        match self.make(name) {
            Ok(()) | Err(Errno::EXIST) => self.child(name),
            Err(errno) => Err(errno),
        }
    }

    /// Removes an empty child. One that is gone already counts as removed.
    pub fn remove(&self, name: impl Arg) -> Result<()> {
        match fs::unlinkat(self, name, AtFlags::REMOVEDIR) {
            Err(Errno::NOENT | Errno::NODEV) => Ok(()),
            result => result,
        }
    }

    pub fn has(&self, name: impl Arg) -> bool {
        fs::accessat(self, name, Access::EXISTS, AtFlags::empty()).is_ok()
    }

    /// Whether we may make cgroups here.
    pub fn check_writable(&self) -> Result<()> {
        fs::accessat(self, c".", Access::WRITE_OK, AtFlags::empty())
    }

    /// Whether we may also move a process from below here into them, which on v2 takes this cgroup's `cgroup.procs`.
    /// Slurm gives a user the directory and keeps that file.
    pub fn check_delegated(&self) -> Result<()> {
        self.check_writable().and_then(|()| fs::accessat(self, c"cgroup.procs", Access::WRITE_OK, AtFlags::empty()))
    }

    pub fn file(&self, name: impl Arg, flags: OFlags) -> Result<OwnedFd> {
        fs::openat(self, name, flags | OFlags::CLOEXEC, Mode::empty())
    }

    pub fn write(&self, name: &str, value: impl Display) -> Result<()> {
        let mut text = ArrayString::<128>::new();
        write!(text, "{value}").map_err(|_| Errno::TOOBIG)?;
        self.write_bytes(name, text.as_bytes())
    }

    pub fn write_bytes(&self, name: &str, value: &[u8]) -> Result<()> {
        let file = self.file(name, OFlags::WRONLY)?;
        io::retry_on_intr(|| io::write(&file, value)).map(drop)
    }

    /// Looks at the first 4,000 bytes of a file.
    pub fn read<T>(&self, name: impl Arg, look: impl FnOnce(&[u8]) -> T) -> Result<T> {
        reread(self.file(name, OFlags::RDONLY)?, look)
    }

    /// The number that a file begins with. `max` is the greatest there is.
    pub fn number(&self, name: &str) -> Option<u64> {
        self.read(name, |text| words(text).next().and_then(number)).ok().flatten()
    }

    /// The numbers that follow these keys in a file.
    pub fn fields<const N: usize>(&self, name: &str, keys: [&str; N]) -> [Option<u64>; N] {
        self.read(name, |text| fields(text, keys)).unwrap_or([None; N])
    }

    /// The roles of the v2 controllers that a file lists.
    pub fn controllers(&self, name: &str) -> Roles {
        self.read(name, |list| Roles::of_controllers(list, Version::V2)).unwrap_or(Roles::empty())
    }

    /// Visits the name of each directory in this one.
    pub fn each_child(&self, mut visit: impl FnMut(&CStr)) {
        let Ok(listing) = self.child(c".") else { return };
        let mut buffer = [MaybeUninit::uninit(); 2000];
        let mut entries = RawDir::new(&listing, &mut buffer);
        while let Some(Ok(entry)) = entries.next() {
            let name = entry.file_name();
            if entry.file_type() == FileType::Directory && name != c"." && name != c".." {
                visit(name);
            }
        }
    }

    /// Visits each line of a file of any length. Those of over 2,000 bytes, such as a long list of groups, are left out.
    pub fn each_line(&self, name: impl Arg, mut visit: impl FnMut(&[u8])) -> Result<()> {
        let file = self.file(name, OFlags::RDONLY)?;
        let (mut buffer, mut kept, mut is_cut) = ([0; 2000], 0, false);
        loop {
            let end = kept + io::read(&file, &mut buffer[kept..])?;
            if end == kept {
                return Ok(());
            }
            let whole = buffer[..end].iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
            let lines = buffer[..whole].split(|byte| *byte == b'\n').skip(is_cut.into());
            lines.filter(|line| !line.is_empty()).for_each(&mut visit);
            buffer.copy_within(whole..end, 0);
            is_cut = whole == 0 && (is_cut || end == buffer.len());
            kept = if is_cut { 0 } else { end - whole };
        }
    }

    /// Visits the id of each process in this cgroup; 0 for one in a PID namespace that we cannot see into.
    pub fn each_process(&self, mut visit: impl FnMut(i32)) -> Result<()> {
        self.each_line(c"cgroup.procs", |line| visit(number(line).unwrap_or(0) as i32))
    }

    /// Whether this cgroup holds no process but `ours`.
    pub fn holds_only(&self, ours: &[i32]) -> bool {
        let mut others = false;
        self.each_process(|pid| others |= !ours.contains(&pid)).is_ok() && !others
    }
}

/// Looks at the first 4,000 bytes of a file as they are now.
pub fn reread<T>(file: impl AsFd, look: impl FnOnce(&[u8]) -> T) -> Result<T> {
    let mut buffer = [MaybeUninit::uninit(); 4000];
    Ok(look(io::pread(file, &mut buffer, 0)?.0))
}

pub fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}

pub fn number(word: &[u8]) -> Option<u64> {
    if word == b"max" { Some(u64::MAX) } else { str::from_utf8(word).ok()?.parse().ok() }
}

/// The numbers that follow these keys in lines of a key and a number.
pub fn fields<const N: usize>(text: &[u8], keys: [&str; N]) -> [Option<u64>; N] {
    let mut values = [None; N];
    let mut words = words(text);
    while let (Some(key), Some(value)) = (words.next(), words.next()) {
        if let Some(index) = keys.iter().position(|known| known.as_bytes() == key) {
            values[index] = number(value);
        }
    }
    values
}

#[cfg(test)]
mod tests {
    use std::{io::Write, os::fd::AsRawFd};

    use super::*;

    #[test]
    fn a_long_line_hides_no_other() {
        for length in [1, 1993, 1994, 1999, 2000, 2001, 3999, 4000, 9000] {
            let (long, (reader, mut writer)) = ("x".repeat(length), std::io::pipe().unwrap());
            write!(writer, "first\n{long}\nlast\n").unwrap();
            let (own, mut writer, mut lines) = (Dir::open("/proc/self/fd").unwrap(), Some(writer), Vec::new());
            let visit = |line: &[u8]| {
                // Only now, since opening a pipe without a writer would wait for one.
                writer.take();
                lines.push(line.len());
            };
            own.each_line(reader.as_raw_fd().to_string(), visit).unwrap();
            assert_eq!(lines, if length < 2000 { vec![5, length, 4] } else { vec![5, 4] });
        }
    }
}
