//! What a pool and its starter say to each other: JSON after its length, on a stream, since a job may have megabytes of
//! arguments.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    io::{self, Read},
    os::{
        fd::{BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    path::PathBuf,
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
    /// With the keeper's end of a connection.
    Start {
        key: Cow<'a, str>,
        launch: Box<Cow<'a, Launch>>,
        /// Which a spec's JSON leaves out.
        prepared: Cow<'a, Prepared>,
    },
    /// With a socket to close.
    Sync,
    Sweep,
}

pub fn send(socket: &UnixStream, message: &impl Serialize, mut fd: Option<BorrowedFd>) -> io::Result<()> {
    let mut bytes = vec![0; 4];
    serde_json::to_writer(&mut bytes, message)?;
    let len = u32::try_from(bytes.len() - 4).map_err(io::Error::other)?;
    bytes[..4].copy_from_slice(&len.to_le_bytes());
    let mut rest = &bytes[..];
    while !rest.is_empty() {
        rest = &rest[protocol::send(socket, rest, fd.take().as_slice())?..];
    }
    Ok(())
}

pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<(T, Option<OwnedFd>)> {
    let mut len = [0; 4];
    let (received, mut passed) = protocol::receive(socket, &mut len, RecvFlags::empty())?;
    socket.read_exact(&mut len[received..])?;
    let mut bytes = vec![0; u32::from_le_bytes(len) as usize];
    socket.read_exact(&mut bytes)?;
    Ok((serde_json::from_slice(&bytes)?, passed.pop()))
}
