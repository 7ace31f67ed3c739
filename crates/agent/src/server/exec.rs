//! Runs a command inside a running job.
//!
//! A plain request gets the output in the reply. One that upgrades to `jobcell-fds` gets a byte, sends a byte with three
//! descriptors for the command to use, and then gets `{"Ok": STATUS}` or `{"Err": PROBLEM}`. Either way, the command is
//! killed when the caller goes away.

use std::{
    io::{self, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{AsFd, OwnedFd},
};

use axum::{
    Json,
    http::{StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use jobcell::JobSpec;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt, Interest},
    net::{UnixStream, unix::pipe},
};

use super::Context;
use crate::{
    api::{Code, Exec, Executed, JobId, PASS_FDS, Problem, State, Submission},
    place::Key,
};

/// How much of each stream a plain request gets.
const MOST_OUTPUT: usize = 1 << 20;

fn failed(error: impl std::fmt::Display) -> Problem {
    Code::Unavailable.because(format_args!("cannot run the command: {error}"))
}

pub async fn run(it: Context, id: JobId, exec: Exec, mut request: Parts) -> Result<Response, Problem> {
    Submission { spec: JobSpec::new(&exec.command), ..Submission::default() }.validate()?;
    let found = it.call(move |queue, caller| match queue.resolve_one(caller, &id)? {
        entry if entry.state == State::Running => Ok(entry.key()),
        entry => Err(Code::Conflict.because(format_args!("{id} is {}: exec needs a running job", entry.state)).into()),
    });
    let key = found.await?;
    let wanted = request.headers.get(header::UPGRADE).is_some_and(|protocol| protocol == PASS_FDS);
    match request.extensions.remove::<OnUpgrade>().filter(|_| wanted) {
        Some(upgrade) => {
            tokio::spawn(with_callers_descriptors(it, key, exec, upgrade));
            let headers = [(header::CONNECTION, "upgrade"), (header::UPGRADE, PASS_FDS)];
            Ok((StatusCode::SWITCHING_PROTOCOLS, headers).into_response())
        }
        None if exec.terminal => Err(Code::Conflict.because("a terminal must be passed: upgrade to jobcell-fds")),
        None => Ok(Json(captured(it, key, exec).await?).into_response()),
    }
}

async fn execute(it: Context, key: Key, exec: Exec, stdio: [OwnedFd; 3]) -> Result<u8, Problem> {
    let start =
        it.control(key, move |control| control.exec(&exec.command, stdio.each_ref().map(AsFd::as_fd), exec.terminal));
    let process = start.await?.ok_or_else(|| Code::Conflict.because("the job has ended: exec needs a running job"))?;
    // It is no pipe, but it is only polled.
    let ended = process.as_fd().try_clone_to_owned().and_then(pipe::Receiver::from_owned_fd_unchecked);
    ended.map_err(failed)?.readable().await.map_err(failed)?;
    process.wait().map_err(|error| Code::Conflict.because(error))
}

async fn captured(it: Context, key: Key, exec: Exec) -> Result<Executed, Problem> {
    let open = || {
        let ((out, from_out), (err, from_err)) = (pipe::pipe()?, pipe::pipe()?);
        let stdio = [std::fs::File::open("/dev/null")?.into(), out.into_blocking_fd()?, err.into_blocking_fd()?];
        io::Result::Ok((stdio, [from_out, from_err]))
    };
    let (stdio, pipes) = open().map_err(failed)?;
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    // Reads what is in a pipe now. A process that the command left behind may keep it open.
    let take = |pipe: &pipe::Receiver, output: &mut Vec<u8>| {
        let mut buffer = vec![0; 64 << 10];
        let count = rustix::io::read(pipe, &mut buffer)?;
        output.extend(&buffer[..count.min(MOST_OUTPUT - output.len())]);
        io::Result::Ok(count)
    };
    let drain = async |pipe: &pipe::Receiver, output: &mut Vec<u8>| {
        while pipe.readable().await.is_ok() && !matches!(pipe.try_io(|| take(pipe, output)), Ok(0)) {
            tokio::task::yield_now().await;
        }
        std::future::pending::<()>().await;
    };
    let exit_status = tokio::select! {
        status = execute(it, key, exec, stdio) => status?,
        _ = async { tokio::join!(drain(&pipes[0], &mut stdout), drain(&pipes[1], &mut stderr)) } => unreachable!(),
    };
    let _ = (take(&pipes[0], &mut stdout), take(&pipes[1], &mut stderr));
    let [stdout, stderr] = [stdout, stderr].map(|output| String::from_utf8_lossy(&output).into_owned());
    Ok(Executed { exit_status, stdout, stderr })
}

async fn with_callers_descriptors(it: Context, key: Key, exec: Exec, upgrade: OnUpgrade) -> Option<()> {
    let mut stream = upgrade.await.ok()?.downcast::<TokioIo<UnixStream>>().ok()?.io.into_inner();
    // Had the caller sent them before this byte, the HTTP server might have read past the descriptors.
    stream.write_u8(0).await.ok()?;
    let stdio = stream.async_io(Interest::READABLE, || receive(&stream)).await.ok()?;
    let result = tokio::select! {
        result = execute(it, key, exec, stdio) => result,
        _ = stream.read_u8() => return None,
    };
    stream.write_all(&serde_json::to_vec(&result).ok()?).await.ok()
}

fn receive(stream: &UnixStream) -> io::Result<[OwnedFd; 3]> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut messages = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(stream, &mut [IoSliceMut::new(&mut [0])], &mut messages, RecvFlags::CMSG_CLOEXEC)?;
    let fds = match messages.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(fds)) => fds.collect(),
        _ => Vec::new(),
    };
    fds.try_into().map_err(|_| io::ErrorKind::InvalidData.into())
}
