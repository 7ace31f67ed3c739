//! Relaying a job's output to its logs. The job is never held up by a full disk, and each byte that is lost is counted.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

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
    /// The sizes of the file and of the rotated one.
    written: [u64; 2],
    lost: u64,
}

impl<'a> Output<'a> {
    /// The pipes do not block.
    pub fn new(logs: Option<(&'a [Log; 2], [OwnedFd; 2])>) -> Self {
        let stream =
            |log, pipe| Stream { log, pipe: Some(pipe), is_large: false, file: None, written: [0; 2], lost: 0 };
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
        streams.iter_mut().for_each(|stream| stream.pipe = None);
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

    fn write_some(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let half = self.log.cap.map_or(u64::MAX, |cap| (cap.bytes() / 2).max(1));
        if self.written[0] >= half {
            fs::rename(&*self.log.path, &*self.log.rotated)?;
            self.lost += self.written[1];
            (self.file, self.written) = (None, [0, self.written[0]]);
        }
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(fs::open(&*self.log.path, flags, Mode::RUSR | Mode::WUSR)?),
        };
        let len = io::write(file, &bytes[..(half - self.written[0]).min(bytes.len() as u64) as usize])?;
        self.written[0] += len as u64;
        Ok(len)
    }
}
