//! Relaying a job's output to its logs. The job is never held up by a full disk, and each byte that is lost is counted.

use std::{
    ffi::CStr,
    io::Write,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use arrayvec::ArrayVec;
use jobcell_sys::Mapping;
use rustix::{
    fs::{self, Mode, OFlags},
    io::{self, Errno},
    pipe::fcntl_setpipe_size,
};

use crate::plan::Log;

/// What a pipe holds at first.
const SMALL_PIPE: usize = 64 << 10;
/// What it holds once the job has filled it: as much as an ordinary user may ask for.
const LARGE_PIPE: usize = 1 << 20;
/// Small enough to stay in a core's cache between the read and the write.
const CHUNK: usize = 256 << 10;

pub struct Output<'a> {
    streams: Option<[Stream<'a>; 2]>,
    buffer: Option<Mapping>,
}

struct Stream<'a> {
    log: &'a Log,
    /// `None` after its end.
    pipe: Option<OwnedFd>,
    is_large: bool,
    /// Made at the first byte.
    file: Option<OwnedFd>,
    /// The file's number, if the files are numbered.
    number: Option<u32>,
    /// The sizes of the file and of the rotated one.
    written: [u64; 2],
    lost: u64,
}

impl<'a> Output<'a> {
    /// The pipes do not block.
    pub fn new(logs: Option<(&'a [Log; 2], [OwnedFd; 2])>) -> Self {
        let stream = |log: &'a Log, pipe| Stream {
            log,
            number: log.numbered_from,
            pipe: Some(pipe),
            is_large: false,
            file: None,
            written: [0; 2],
            lost: 0,
        };
        Self {
            streams: logs.map(|([out, err], [first, second])| [stream(out, first), stream(err, second)]),
            buffer: None,
        }
    }

    pub fn open(&self) -> impl Iterator<Item = (usize, BorrowedFd<'_>)> {
        self.streams
            .iter()
            .flatten()
            .enumerate()
            .filter_map(|(index, stream)| Some((index, stream.pipe.as_ref()?.as_fd())))
    }

    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.open().map(|(_, fd)| fd)
    }

    /// Relays what is in a pipe, but no more than it can hold, so that the keeper's other work goes on.
    pub fn relay(&mut self, index: usize) {
        let Some(stream) = self.streams.as_mut().map(|streams| &mut streams[index]) else { return };
        let mut spare = [0; 512];
        let mut relayed = 0;
        while let Some(pipe) = stream.pipe.as_ref().filter(|_| relayed < LARGE_PIPE + spare.len()) {
            let buffer = self.buffer.as_mut().map_or(&mut spare[..], Mapping::bytes);
            match io::read(pipe, &mut *buffer) {
                Err(Errno::AGAIN) => return,
                Ok(0) | Err(_) => stream.pipe = None,
                Ok(len) => {
                    if len >= SMALL_PIPE / 2 && !std::mem::replace(&mut stream.is_large, true) {
                        let _ = fcntl_setpipe_size(pipe, LARGE_PIPE);
                    }
                    stream.store(&buffer[..len]);
                    relayed += len;
                    // Most jobs print little, and need no more than the small buffer.
                    if len == buffer.len() && self.buffer.is_none() {
                        self.buffer = Mapping::new(CHUNK).ok();
                    }
                }
            }
        }
    }

    /// Relays the rest, without waiting for an end that a process outside the job may hold up, and returns the loss.
    pub fn drain(&mut self) -> Option<u64> {
        (0..2).for_each(|index| self.relay(index));
        self.buffer = None;
        let streams = self.streams.as_mut()?;
        // Whoever has the report may remove the logs, and expects their room.
        streams.iter_mut().for_each(|stream| (stream.pipe, stream.file) = (None, None));
        Some(streams.iter().map(|stream| stream.lost).sum())
    }
}

impl Stream<'_> {
    fn store(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            match self.write_some(bytes) {
                Ok(len @ 1..) => bytes = &bytes[len..],
                _ => return self.lost += bytes.len() as u64,
            }
        }
    }

    /// Calls `act` with the log's path, or with `PATH.NUMBER`.
    fn at<T>(&self, number: Option<u32>, act: impl FnOnce(&CStr) -> io::Result<T>) -> io::Result<T> {
        match number {
            None => act(&self.log.path),
            Some(number) => with_number(&self.log.path, number, act),
        }
    }

    fn write_some(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let half = self.log.cap.map_or(u64::MAX, |cap| (cap.bytes() / 2).max(1));
        if self.written[0] >= half {
            match self.number {
                None => self.at(Some(1), |rotated| fs::rename(&*self.log.path, rotated))?,
                Some(number) => {
                    let _ = self.at(Some(number.wrapping_sub(1)), |older| fs::unlink(older));
                    self.number = Some(number.wrapping_add(1));
                }
            }
            self.lost += self.written[1];
            (self.file, self.written) = (None, [0, self.written[0]]);
        }
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        if self.file.is_none() {
            let mode = Mode::from_raw_mode(if self.number.is_some() { 0o644 } else { 0o600 });
            self.file = Some(self.at(self.number, |path| fs::open(path, flags, mode))?);
        }
        let file = self.file.as_ref().ok_or(Errno::BADF)?;
        let size = self.written.iter().fold(bytes.len() as u64, |sum, part| sum.saturating_add(*part));
        if self.log.is_guests && !crate::pool::has_room_for_guest(file, size) {
            return Err(Errno::NOSPC);
        }
        let len = io::write(file, &bytes[..(half - self.written[0]).min(bytes.len() as u64) as usize])?;
        self.written[0] += len as u64;
        Ok(len)
    }
}

/// Apart, so that only a keeper that needs the room touches that much of its stack.
#[inline(never)]
fn with_number<T>(path: &CStr, number: u32, act: impl FnOnce(&CStr) -> io::Result<T>) -> io::Result<T> {
    let mut name = ArrayVec::<u8, 4096>::new();
    let _ = name.write_all(path.to_bytes()).and_then(|()| write!(name, ".{number}\0"));
    act(CStr::from_bytes_with_nul(&name).map_err(|_| Errno::NAMETOOLONG)?)
}
