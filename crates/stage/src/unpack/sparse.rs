//! Files with holes in a pax archive.

use std::io::{self, BufRead, BufReader, Read};

use super::tar::{MOST_HEADER_BYTES, RECORD};
use crate::{error::refuse, stream::drain};

/// A sparse file in GNU's pax format 1.0: a map in decimal lines, padding, and then the parts that are not holes.
pub(super) struct PaxSparse<R> {
    data: BufReader<R>,
    /// The start and end of each part, last first.
    parts: Vec<(u64, u64)>,
    position: u64,
}

impl<R: Read> PaxSparse<R> {
    pub(super) fn new(entry: R, size: u64) -> io::Result<Self> {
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
