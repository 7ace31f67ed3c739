//! Commands inside a task: `nomad alloc exec`, and script checks.

use std::{
    io,
    os::fd::{AsFd, OwnedFd},
    sync::Arc,
    time::Duration,
};

use jobcell::{Exec, Text};
use rustix::{
    pty::OpenptFlags,
    termios::{Winsize, tcsetwinsize},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::pipe::{Receiver, Sender},
};

use super::{
    blocking,
    grpc::{Replies, Requests, Result},
    proto::{self, Chunk, ExecInput, ExecOutput, ExecSetup, Executed, Exit},
    task::Task,
};

/// The most that a script check's result keeps of each stream.
const MOST_KEPT: usize = 1 << 20;
const CHUNK: usize = 32 << 10;
/// What a process that the command has left behind may still write, in chunks.
const LAST_READS: usize = 64;

/// A command that runs, with our ends of its output.
struct Guest {
    exec: Exec,
    /// A copy of its descriptor.
    has_ended: Receiver,
    outputs: [Option<Receiver>; 2],
    last_reads: usize,
}

fn unblocked(fd: impl Into<OwnedFd>) -> io::Result<OwnedFd> {
    let fd = fd.into();
    Ok(rustix::io::ioctl_fionbio(&fd, true).map(|()| fd)?)
}

/// What is there, whether or not the runtime has been told yet.
fn read_now(end: &Receiver) -> Option<Vec<u8>> {
    let mut buffer = vec![0; CHUNK];
    rustix::io::read(end, &mut buffer).ok().filter(|count| *count > 0).map(|count| buffer[..count].to_vec())
}

/// `None` at its end.
async fn read(end: &mut Option<Receiver>) -> Option<Vec<u8>> {
    let Some(end) = end else { return std::future::pending().await };
    let mut buffer = Vec::with_capacity(CHUNK);
    end.read_buf(&mut buffer).await.ok().filter(|count| *count > 0).map(|_| buffer)
}

impl Guest {
    /// Also returns our end of its input.
    async fn start(task: &Arc<Task>, command: &[String], terminal: bool) -> Result<(Self, Sender)> {
        let ours = |fd: OwnedFd| unblocked(fd).and_then(Receiver::from_owned_fd_unchecked).map(Some);
        let (theirs, input, outputs): ([OwnedFd; 3], _, _) = if terminal {
            let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
            let outer = rustix::pty::openpt(flags)?;
            rustix::pty::unlockpt(&outer)?;
            let inner = rustix::pty::ioctl_tiocgptpeer(&outer, flags)?;
            ([inner.try_clone()?, inner.try_clone()?, inner], unblocked(outer.try_clone()?)?, [ours(outer)?, None])
        } else {
            let [input, output, errors] = [io::pipe()?, io::pipe()?, io::pipe()?];
            let theirs = [input.0.into(), output.1.into(), errors.1.into()];
            (theirs, unblocked(input.1)?, [ours(output.0.into())?, ours(errors.0.into())?])
        };
        // Or the command could not open /dev/stdout.
        theirs.iter().try_for_each(|fd| rustix::fs::fchmod(fd, (if terminal { 0o600 } else { 0o666 }).into()))?;
        let command: Vec<_> = command.iter().map(Text::new).collect();
        let start = move |task: &Task| task.control()?.exec(&command, theirs.each_ref().map(AsFd::as_fd), terminal);
        let exec = blocking(task, start).await?;
        let has_ended = Receiver::from_owned_fd_unchecked(exec.as_fd().try_clone_to_owned()?)?;
        Ok((Self { exec, has_ended, outputs, last_reads: LAST_READS }, Sender::from_owned_fd_unchecked(input)?))
    }

    /// The next piece of output, with whether it is of standard error; `None` once the command has ended.
    async fn next(&mut self) -> Option<(bool, Vec<u8>)> {
        loop {
            let [stdout, stderr] = &mut self.outputs;
            let (stream, data) = tokio::select! {
                biased;
                _ = self.has_ended.readable() => break,
                data = read(stdout) => (0, data),
                data = read(stderr) => (1, data),
            };
            match data {
                Some(data) => return Some((stream == 1, data)),
                None => self.outputs[stream] = None,
            }
        }
        self.last_reads = self.last_reads.checked_sub(1)?;
        (0..2).find_map(|stream| Some((stream == 1, read_now(self.outputs[stream].as_ref()?)?)))
    }

    /// Also gives the reason, if it could not be run.
    fn finish(self) -> Result<(Exit, Option<Vec<u8>>)> {
        let code = self.exec.wait()?.into();
        let errors = self.outputs.iter().rev().flatten().next();
        Ok((Exit { code, ..Exit::default() }, errors.and_then(read_now)))
    }
}

pub async fn once(task: &Arc<Task>, request: proto::Exec) -> Result<Executed> {
    let (mut guest, _) = Guest::start(task, &request.command, false).await?;
    let mut done = Executed::default();
    let collect = async {
        while let Some((is_stderr, data)) = guest.next().await {
            let kept = if is_stderr { &mut done.stderr } else { &mut done.stdout };
            kept.extend(data.iter().take(MOST_KEPT - kept.len()));
        }
    };
    let limit = Some(request.timeout.span()).filter(|limit| !limit.is_zero()).unwrap_or(Duration::MAX);
    tokio::time::timeout(limit, collect).await.map_err(|_| "the command was killed at its timeout")?;
    let (result, reason) = guest.finish()?;
    done.stderr.extend(reason.unwrap_or_default());
    Ok(Executed { result, ..done })
}

/// Passes on what is typed, until that ends. A terminal has no end but the Ctrl-D that is typed.
async fn feed(requests: &mut Requests, mut input: Sender, terminal: bool) {
    while let Ok(ExecInput { size, stdin, .. }) = requests.next().await {
        if let Some(size) = size {
            let (ws_row, ws_col) = (size.height as u16, size.width as u16);
            let _ = tcsetwinsize(&input, Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 });
        }
        let Chunk { data, close } = stdin.unwrap_or_default();
        let _ = input.write_all(&data).await;
        if close && !terminal {
            return;
        }
    }
}

pub async fn stream(task: &Arc<Task>, setup: ExecSetup, requests: &mut Requests, replies: &mut Replies) -> Result {
    let (mut guest, input) = Guest::start(task, &setup.command, setup.terminal).await?;
    let output = |is_stderr: bool, data| {
        let chunk = Some(Chunk { data, close: false });
        let (stdout, stderr) = if is_stderr { (None, chunk) } else { (chunk, None) };
        ExecOutput { stdout, stderr, ..ExecOutput::default() }
    };
    let show = async {
        while let Some((is_stderr, data)) = replies.attend(guest.next()).await? {
            replies.send(&output(is_stderr, data)).await?;
        }
        Result::Ok(())
    };
    let feed = async {
        feed(requests, input, setup.terminal).await;
        std::future::pending().await
    };
    tokio::select! {
        shown = show => shown?,
        () = feed => {}
    }
    let (result, reason) = guest.finish()?;
    if let Some(reason) = reason {
        replies.send(&output(!setup.terminal, reason)).await?;
    }
    replies.send(&ExecOutput { exited: true, result: Some(result), ..ExecOutput::default() }).await
}
