//! Trying again, without the reader noticing.

use std::{
    fmt,
    io::{self, ErrorKind, Read},
    thread,
    time::Duration,
};

use flate2::{Crc, CrcReader};
use indicatif::ProgressBar;
use jobcell_core::Span;

use crate::{
    Settings,
    error::refuse,
    stream::{Stream, drain},
};

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A try that got this much further than the last has earned all retries back.
const HEADWAY: u64 = 1 << 20;

/// The kind of error for a server that says to come back later.
pub(crate) const BUSY: ErrorKind = ErrorKind::ResourceBusy;

/// A server's refusal, with how long it has asked us to stay away.
#[derive(Debug)]
pub(crate) struct Refusal(pub(crate) String, pub(crate) Duration);

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Refusal {}

fn may_pass(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(
        error.kind(),
        BUSY | TimedOut
            | WouldBlock
            | UnexpectedEof
            | BrokenPipe
            | ConnectionRefused
            | ConnectionReset
            | ConnectionAborted
            | HostUnreachable
            | NetworkUnreachable
    )
}

pub(crate) struct Retries {
    allowed: u32,
    used: u32,
    stall: Span,
}

impl Retries {
    pub(crate) fn new(settings: &Settings) -> Self {
        Self { allowed: settings.retries, used: 0, stall: settings.stall.into() }
    }

    /// Waits for the next try, or gives the error back.
    fn after(&mut self, error: io::Error) -> io::Result<()> {
        if may_pass(&error) && self.used < self.allowed {
            let asked = error.get_ref().and_then(|why| why.downcast_ref()).map_or(Duration::ZERO, |it: &Refusal| it.1);
            thread::sleep(FIRST_PAUSE.saturating_mul(3u32.saturating_pow(self.used)).max(asked).min(LONGEST_PAUSE));
            self.used += 1;
            return Ok(());
        }
        let cause = match error.kind() {
            ErrorKind::TimedOut | ErrorKind::WouldBlock => format!("nothing came for {}", self.stall),
            ErrorKind::UnexpectedEof => "the connection closed early".to_owned(),
            _ => error.to_string(),
        };
        let tries = if self.used == 0 { String::new() } else { format!("after {} tries, ", self.used + 1) };
        // Of a kind that no outer loop tries again.
        Err(io::Error::other(tries + &cause))
    }

    pub(crate) fn run<T>(&mut self, mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        loop {
            match attempt() {
                Ok(value) => return Ok(value),
                Err(error) => self.after(error)?,
            }
        }
    }
}

/// One try's answer.
pub(crate) struct Body {
    pub(crate) reader: Stream,
    /// Whether it starts where it was asked to, and not at the beginning.
    pub(crate) resumed: bool,
    /// That of the whole content.
    pub(crate) length: Option<u64>,
}

/// Content that is asked for again when its stream breaks.
pub(crate) struct Download<F> {
    /// Asks for the content from an offset on.
    reopen: F,
    reader: Stream,
    retries: Retries,
    position: u64,
    length: Option<u64>,
    failed_at: u64,
    so_far: Crc,
    progress: ProgressBar,
}

impl<F: FnMut(u64) -> io::Result<Body>> Download<F> {
    pub(crate) fn start(mut open: F, settings: &Settings, progress: &ProgressBar) -> io::Result<Self> {
        let mut retries = Retries::new(settings);
        let first = retries.run(|| open(0))?;
        Ok(Self::go_on(first, open, retries, progress))
    }

    pub(crate) fn go_on(first: Body, reopen: F, retries: Retries, progress: &ProgressBar) -> Self {
        progress.inc_length(first.length.unwrap_or(0));
        let progress = progress.clone();
        let Body { reader, length, .. } = first;
        Self { reopen, reader, retries, position: 0, length, failed_at: 0, so_far: Crc::new(), progress }
    }

    fn resume(&mut self) -> io::Result<()> {
        self.reader = Box::new(io::empty());
        self.reader = self.retries.run(|| {
            let mut body = (self.reopen)(self.position)?;
            if !body.resumed {
                let mut again = CrcReader::new((&mut body.reader).take(self.position));
                drain(&mut again)?;
                if again.crc().sum() != self.so_far.sum() || again.get_ref().limit() > 0 {
                    return refuse("it changed while it was being downloaded");
                }
            }
            self.length = body.length.or(self.length.filter(|_| body.resumed));
            Ok(body.reader)
        })?;
        Ok(())
    }
}

impl<F: FnMut(u64) -> io::Result<Body>> Read for Download<F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            // A server may answer a range with only the beginning of it.
            let lacks_more = !buffer.is_empty() && self.length.is_some_and(|length| self.position < length);
            let whole = |count| if count == 0 && lacks_more { Err(ErrorKind::UnexpectedEof.into()) } else { Ok(count) };
            match self.reader.read(buffer).and_then(whole) {
                Ok(count) => {
                    self.so_far.update(&buffer[..count]);
                    self.position += count as u64;
                    self.progress.inc(count as u64);
                    return Ok(count);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => {
                    if self.position >= self.failed_at + HEADWAY {
                        self.retries.used = 0;
                    }
                    self.failed_at = self.position;
                    self.retries.after(error)?;
                    self.resume()?;
                }
            }
        }
    }
}
