//! Reading a job's output, which its keeper may be writing and rotating.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
    time::Duration,
};

use axum::{
    body::Body,
    http::{header, request::Parts},
    response::Response,
};
use futures_util::stream;
use tokio::{task::spawn_blocking, time::Instant};

use super::{Context, handlers::deadline};
use crate::{
    api::{Code, JobId, LOG_GAP, LOG_NEXT, LOG_START, LogCursor, Problem, ReadLog, State},
    home::{file_id, trouble},
    place::Key,
};

/// How often a file is looked at while a caller waits for it to grow.
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// How much is read at once.
const CHUNK: u64 = 256 << 10;

/// One of the two files of a stream.
struct Part {
    file: File,
    id: u64,
    size: u64,
}

fn open(path: &Path) -> io::Result<Option<Part>> {
    match File::open(path) {
        Ok(file) => file.metadata().map(|found| Some(Part { file, id: file_id(&found), size: found.len() })),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// The output that there is after a cursor.
struct Unread {
    parts: Vec<Part>,
    start: LogCursor,
    gap: bool,
}

impl Unread {
    fn find(path: &Path, from: LogCursor) -> io::Result<Self> {
        let older = path.with_added_extension("1");
        let mut parts: Vec<_> = loop {
            let (before, current) = (open(&older)?, open(path)?);
            // The two belong together only if there was no rotation in between.
            if before.as_ref().map(|part| part.id) == open(&older)?.map(|part| part.id) {
                break before.into_iter().chain(current).collect();
            }
        };
        let found = if from.file == 0 { Some(0) } else { parts.iter().position(|part| part.id == from.file) };
        parts.drain(..found.unwrap_or(0));
        let mut offset = found.map_or(0, |_| from.offset);
        if parts.len() > 1 && offset >= parts[0].size {
            offset -= parts.remove(0).size;
        }
        let start = parts.first().map_or(from, |first| LogCursor { file: first.id, offset: offset.min(first.size) });
        Ok(Self { gap: found.is_none() && !parts.is_empty(), parts, start })
    }

    /// What a reader who has followed a job since one of these attempts has yet to get of them. Past their end, `from`
    /// becomes the beginning of the next.
    fn of_earlier(attempts: impl Iterator<Item = PathBuf>, from: &mut LogCursor) -> io::Result<Option<Self>> {
        for path in attempts {
            let unread = Self::find(&path, *from)?;
            if !unread.gap && unread.size() > 0 {
                return Ok(Some(unread));
            } else if !unread.gap && !unread.parts.is_empty() {
                *from = LogCursor::default();
            }
        }
        Ok(None)
    }

    fn size(&self) -> u64 {
        self.parts.iter().map(|part| part.size).sum::<u64>().saturating_sub(self.start.offset)
    }

    /// Skips all but the last bytes.
    fn tail(mut self, most: Option<u64>) -> Self {
        let excess = most.map_or(0, |most| self.size().saturating_sub(most));
        self.gap |= excess > 0;
        self.start.offset += excess;
        if self.parts.len() > 1 && self.start.offset >= self.parts[0].size {
            self.start.offset -= self.parts.remove(0).size;
            self.start.file = self.parts[0].id;
        }
        self
    }

    fn respond(self, ended: bool) -> io::Result<Response> {
        let mut response = Response::builder()
            .header(header::CONTENT_TYPE, "application/octet-stream")
            .header(header::CONTENT_LENGTH, self.size())
            .header(LOG_START, self.start.to_string());
        if !ended {
            let next = self.parts.last().map_or(self.start, |last| LogCursor { file: last.id, offset: last.size });
            response = response.header(LOG_NEXT, next.to_string());
        }
        if self.gap {
            response = response.header(LOG_GAP, "true");
        }
        let chunk_size = self.size().min(CHUNK);
        let mut bytes: Box<dyn Read + Send> = Box::new(io::empty());
        for (Part { mut file, size, .. }, skip) in self.parts.into_iter().zip([self.start.offset, 0]) {
            file.seek(SeekFrom::Start(skip))?;
            bytes = Box::new(bytes.chain(file.take(size - skip)));
        }
        let chunks = stream::try_unfold(bytes, move |mut bytes| async move {
            let read = move || {
                let mut chunk = Vec::with_capacity(chunk_size as usize);
                let len = bytes.by_ref().take(chunk_size).read_to_end(&mut chunk)?;
                io::Result::Ok((len > 0).then_some((chunk, bytes)))
            };
            spawn_blocking(read).await?
        });
        response.body(Body::from_stream(chunks)).map_err(io::Error::other)
    }
}

pub async fn read(it: Context, id: JobId, request: ReadLog, _: Parts) -> Result<Response, Problem> {
    let until = deadline(request.wait.unwrap_or_default());
    loop {
        let id = id.clone();
        let looked = it.call(move |queue, caller| {
            let entry = queue.resolve_one(caller, &id)?;
            let attempt = request.attempt.unwrap_or(entry.attempt);
            if !(1..=entry.attempt).contains(&attempt) {
                let last = entry.attempt;
                return Err(Code::NotFound
                    .because(format_args!("{id} has no attempt {attempt}: its last is {last}"))
                    .into());
            }
            let goes_on = entry.state != State::Ended && attempt == entry.attempt;
            Ok((Key { attempt, ..entry.key() }, goes_on.then(|| queue.when_ended(entry.slice.into()))))
        });
        // The state is read before the files, so a job that has ended has written all.
        let (key, mut end) = looked.await?;
        let path = it.queue.host.home.output(key, request.stderr);
        let mut from = request.from.unwrap_or_default();
        if request.attempt.is_none() && from.file != 0 {
            let path_of = |attempt| it.queue.host.home.output(Key { attempt, ..key }, request.stderr);
            let earlier = Unread::of_earlier((1..key.attempt).map(path_of), &mut from);
            if let Some(unread) = earlier.map_err(trouble("read", &path))? {
                return unread.tail(request.last).respond(false).map_err(trouble("read", &path));
            }
        }
        loop {
            let unread = Unread::find(&path, from).map_err(trouble("read", &path))?;
            let Some(end) = end.as_mut().filter(|_| unread.size() == 0 && Instant::now() < until) else {
                return unread.tail(request.last).respond(end.is_none()).map_err(trouble("read", &path));
            };
            if tokio::time::timeout(LOOK_EVERY, end).await.is_ok() {
                break;
            }
        }
    }
}
