//! What a pool and its starter say to each other: a length, JSON, a NUL and more bytes. It goes on a stream, since a
//! job may have megabytes of arguments.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    ffi::CStr,
    io::{self, Read},
    os::{
        fd::{BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::PathBuf,
    sync::Arc,
};

use jobcell_core::Prepared;
use rustix::net::RecvFlags;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Capacity, Launch};
use crate::protocol;

/// The first message.
#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    pub dir: PathBuf,
    pub capacity: Capacity,
    /// The limit on open files that jobs get, which the pool's owner may have raised for itself since.
    pub files: Option<u64>,
}

/// The answer to it, and the only one.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ready {
    pub notices: Vec<String>,
    /// For each role that cannot be had, the cause and the fix.
    pub lacking: BTreeMap<u8, String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Message<'a> {
    /// With the keeper's end of a connection, and the inherited variables as its bytes.
    Start {
        key: Cow<'a, str>,
        launch: Box<Cow<'a, Launch>>,
        /// Which a spec's JSON leaves out.
        prepared: Box<Cow<'a, Prepared>>,
    },
    /// With a socket to close.
    Sync,
    Sweep,
}

pub struct Received<T> {
    pub message: T,
    pub bytes: Arc<[u8]>,
    pub fd: Option<OwnedFd>,
}

pub fn send(socket: &UnixStream, message: &impl Serialize, fd: Option<BorrowedFd>) -> io::Result<()> {
    send_with(socket, message, &[], fd)
}

pub fn send_with(
    socket: &UnixStream,
    message: &impl Serialize,
    more: &[u8],
    mut fd: Option<BorrowedFd>,
) -> io::Result<()> {
    let mut bytes = vec![0; 4];
    serde_json::to_writer(&mut bytes, message)?;
    bytes.push(0);
    bytes.extend(more);
    let len = u32::try_from(bytes.len() - 4).map_err(io::Error::other)?;
    bytes[..4].copy_from_slice(&len.to_le_bytes());
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        rest = &rest[protocol::send(socket, rest, fd.take().as_slice())?..];
    }
    Ok(())
}

pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<Received<T>> {
    let mut len = [0; 4];
    let (received, mut passed) = protocol::receive(socket, &mut len, RecvFlags::empty())?;
    socket.read_exact(&mut len[received..])?;
    let mut bytes = vec![0; u32::from_le_bytes(len) as usize];
    socket.read_exact(&mut bytes)?;
    let json = CStr::from_bytes_until_nul(&bytes).map_err(io::Error::other)?.to_bytes();
    Ok(Received { message: serde_json::from_slice(json)?, bytes: bytes[json.len() + 1..].into(), fd: passed.pop() })
}
