//! The stages of a pipeline of bytes: reading ahead, checking and decompressing.

use std::{
    io::{self, BufRead, Read},
    mem,
    sync::mpsc::{self, Receiver, Sender},
    thread,
};

use flate2::bufread::GzDecoder;
use jobcell_core::surroundings::{Checksum, HashKind};
use ring::digest;

use crate::error::refuse;

pub(crate) type Stream = Box<dyn Read + Send>;

/// Large enough to make threads cheap, small enough to stay in the processor's cache.
pub(crate) const CHUNK: usize = 256 << 10;
const CHUNKS_AHEAD: usize = 8;
/// For a dictionary of 256 MiB, which is four times that of `xz -9`.
const MOST_XZ_MEMORY: u64 = 257 << 20;

/// Reads until `buffer` is full or the stream ends.
pub(crate) fn fill(reader: &mut (impl Read + ?Sized), buffer: &mut [u8]) -> io::Result<usize> {
    let mut filled = 0;
    while filled < buffer.len() {
        match reader.read(&mut buffer[filled..]) {
            Ok(0) => break,
            Ok(count) => filled += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(filled)
}

/// Reads to the end, where the checks of all earlier stages are made.
pub(crate) fn drain(reader: &mut (impl Read + ?Sized)) -> io::Result<()> {
    io::copy(reader, &mut io::sink()).map(drop)
}

/// A stream that a thread of its own reads.
pub(crate) struct Ahead {
    /// A chunk that is not full is the last.
    filled: Receiver<io::Result<Vec<u8>>>,
    spent: Sender<Vec<u8>>,
    chunk: Vec<u8>,
    position: usize,
    ended: bool,
}

impl Ahead {
    pub(crate) fn new(mut reader: impl Read + Send + 'static) -> io::Result<Self> {
        let (send, filled) = mpsc::sync_channel(CHUNKS_AHEAD);
        let (spent, reuse) = mpsc::channel::<Vec<u8>>();
        thread::Builder::new().spawn(move || {
            let last = loop {
                let mut chunk = reuse.try_iter().find(|chunk| !chunk.is_empty()).unwrap_or_else(|| vec![0; CHUNK]);
                match fill(&mut reader, &mut chunk).inspect(|&count| chunk.truncate(count)) {
                    Ok(CHUNK) => send.send(Ok(chunk)).ok()?,
                    end => break end.map(|_| chunk),
                }
            };
            // Whatever the reader holds is released before anyone learns that it has ended.
            drop(reader);
            send.send(last).ok()
        })?;
        Ok(Self { filled, spent, chunk: Vec::new(), position: 0, ended: false })
    }
}

impl BufRead for Ahead {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.position == self.chunk.len() && !self.ended {
            let next = self.filled.recv().map_err(|_| io::Error::other("the stream broke off"))??;
            (self.position, self.ended) = (0, next.len() < CHUNK);
            let _ = self.spent.send(mem::replace(&mut self.chunk, next));
        }
        Ok(&self.chunk[self.position..])
    }

    fn consume(&mut self, count: usize) {
        self.position += count;
    }
}

impl Read for Ahead {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

fn algorithm(kind: HashKind) -> &'static digest::Algorithm {
    match kind {
        HashKind::Sha256 => &digest::SHA256,
        HashKind::Sha512 => &digest::SHA512,
    }
}

pub(crate) fn sha256(bytes: &[u8]) -> Checksum {
    Checksum::new(HashKind::Sha256, digest::digest(&digest::SHA256, bytes).as_ref())
}

/// A stream that ends in an error unless it has the expected checksum.
pub(crate) struct Checked<R> {
    reader: R,
    hash: digest::Context,
    expected: Checksum,
}

impl<R> Checked<R> {
    pub(crate) fn new(reader: R, expected: &Checksum) -> Self {
        Self { reader, hash: digest::Context::new(algorithm(expected.kind())), expected: expected.clone() }
    }
}

impl<R: Read> Read for Checked<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.reader.read(buffer)?;
        self.hash.update(&buffer[..count]);
        if count == 0 && !buffer.is_empty() {
            let found = Checksum::new(self.expected.kind(), self.hash.clone().finish().as_ref());
            if found != self.expected {
                return refuse(format!("its checksum is {found}, not {}", self.expected));
            }
        }
        Ok(count)
    }
}

/// `reader`, checked if there is a checksum.
pub(crate) fn checked(reader: impl Read + Send + 'static, expected: Option<&Checksum>) -> Stream {
    match expected {
        Some(expected) => Box::new(Checked::new(reader, expected)),
        None => Box::new(reader),
    }
}

/// Any number of gzip members, and then padding, which `gzip` also ignores.
struct Gzip(Option<GzDecoder<Ahead>>);

impl Read for Gzip {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            match member.read(buffer)? {
                0 if !buffer.is_empty() => {}
                count => return Ok(count),
            }
            if member.get_mut().fill_buf()?.first() == Some(&0x1f) {
                self.0 = self.0.take().map(|member| GzDecoder::new(member.into_inner()));
            } else {
                drain(member.get_mut())?;
                self.0 = None;
            }
        }
        Ok(0)
    }
}

/// The decompressor that the stream's first bytes call for, or the stream back if it is plain.
pub(crate) fn decompressor(mut input: Ahead) -> io::Result<Result<Stream, Ahead>> {
    Ok(Ok(match input.fill_buf()? {
        [0x1f, 0x8b, ..] => Box::new(Gzip(Some(GzDecoder::new(input)))),
        [b'B', b'Z', b'h', b'1'..=b'9', 0x31 | 0x17, 0x41 | 0x72, 0x59 | 0x45, 0x26 | 0x38, ..] => {
            Box::new(bzip2::bufread::MultiBzDecoder::new(input))
        }
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
            let stream = liblzma::stream::Stream::new_stream_decoder(MOST_XZ_MEMORY, liblzma::stream::CONCATENATED)?;
            Box::new(liblzma::bufread::XzDecoder::new_stream(input, stream))
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            Box::new(zstd::Decoder::with_buffer(input)?)
        }
        _ => return Ok(Err(input)),
    }))
}

/// The stream without its compression, if it has any.
pub(crate) fn decompress(input: Ahead) -> io::Result<Ahead> {
    decompressor(input)?.map_or_else(Ok, Ahead::new)
}
