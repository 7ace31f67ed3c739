//! A keeper's connections.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use arrayvec::ArrayVec;
use rustix::net::{SocketFlags, accept_with};
use serde::Serialize;

use crate::protocol::Reply;

/// Any more wait until one has left.
const MOST: usize = 16;

#[derive(Debug)]
pub struct Clients {
    /// Without a listener, the first is the owner, and stays the first.
    sockets: ArrayVec<OwnedFd, MOST>,
    listener: Option<OwnedFd>,
    /// Whether the owner has died or dropped the job.
    abandoned: bool,
}

impl Clients {
    pub fn new(sockets: impl IntoIterator<Item = OwnedFd>, listener: Option<OwnedFd>) -> Self {
        Self { sockets: sockets.into_iter().collect(), listener, abandoned: false }
    }

    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.sockets.iter().chain(&self.listener).map(AsFd::as_fd)
    }

    pub fn owner(&self) -> Option<BorrowedFd<'_>> {
        self.get(0).filter(|_| self.listener.is_none())
    }

    pub fn is_abandoned(&self) -> bool {
        self.abandoned
    }

    pub fn get(&self, index: usize) -> Option<BorrowedFd<'_>> {
        self.sockets.get(index).map(AsFd::as_fd)
    }

    pub fn all(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.sockets.iter().map(AsFd::as_fd)
    }

    /// Those that may send a request.
    pub fn talking(&self) -> impl Iterator<Item = (usize, BorrowedFd<'_>)> {
        self.sockets.iter().map(AsFd::as_fd).enumerate().skip(self.abandoned.into())
    }

    /// The listener, while there is room.
    pub fn listener(&self) -> Option<BorrowedFd<'_>> {
        self.listener.as_ref().filter(|_| !self.sockets.is_full()).map(AsFd::as_fd)
    }

    /// Takes a new connection, and returns its index.
    pub fn accept(&mut self) -> Option<usize> {
        let socket = accept_with(self.listener()?, SocketFlags::CLOEXEC).ok()?;
        self.sockets.push(socket);
        Some(self.sockets.len() - 1)
    }

    /// Notes that a client has nothing more to say, and returns whether it is the owner, who may still listen.
    pub fn hung_up(&mut self, index: usize) -> bool {
        let is_owner = index == 0 && self.listener.is_none();
        if is_owner {
            self.abandoned = true;
        } else {
            self.sockets.remove(index);
        }
        is_owner
    }

    pub fn tell_all(&self, reply: &Reply<impl Serialize, impl Serialize, impl Serialize>) {
        self.sockets.iter().for_each(|socket| reply.send(socket));
    }
}
