//! What a keeper and its clients say to each other, in packets on a Unix socket.
//!
//! A request is four words, so that a keeper reads it without allocating. A reply is JSON. Every client is sent the
//! report, whatever it has asked. Keepers outlive upgrades, so a number or name here never changes its meaning.

use std::{
    io::{IoSlice, IoSliceMut},
    mem::MaybeUninit,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use arrayvec::ArrayVec;
use jobcell_core::{Cpus, Report, Resize, Signal, Size, Stats, recording::Recording};
use jobcell_sys::Mapping;
use rustix::{
    io::{self, Errno},
    net::{
        AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
        SendFlags, SocketFlags, SocketType, recvmsg, sendmsg, socketpair,
    },
};
use serde::{Deserialize, Serialize};

use crate::patience::persist;

/// The size of the largest reply of a keeper, apart from one with a recording.
pub const PACKET: usize = 8000;
/// More than a reply with a recording takes.
pub const LONG_PACKET: usize = 64 << 10;
/// The descriptors that came with a packet.
pub type Passed = ArrayVec<OwnedFd, 5>;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Request {
    /// To the main process.
    Signal(Signal),
    /// The signal of a key that may have been pressed before there was a main process.
    EarlyKey(Signal),
    Cancel(Signal),
    Suspend,
    Resume,
    Resize(Resize),
    Stats,
    Recording,
    /// Ends a doze.
    Rouse,
    /// With a file of arguments, the three streams, and a socket for [`Reply::Exited`].
    Exec {
        terminal: bool,
    },
    /// With the cgroup that systemd has started for the job.
    Scope,
    /// The report is safe elsewhere.
    Forget,
}

impl Request {
    fn encode(self) -> [u64; 4] {
        match self {
            Self::Signal(signal) => [1, signal.number() as u64, 0, 0],
            Self::Cancel(signal) => [2, signal.number() as u64, 0, 0],
            Self::Suspend => [3, 0, 0, 0],
            Self::Resume => [4, 0, 0, 0],
            Self::Resize(Resize { memory, cpus, pids }) => {
                [5, memory.map_or(0, Size::bytes), cpus.map_or(0, Cpus::millis).into(), pids.unwrap_or(0).into()]
            }
            Self::Stats => [6, 0, 0, 0],
            Self::Exec { terminal } => [7, terminal.into(), 0, 0],
            Self::Scope => [8, 0, 0, 0],
            Self::Forget => [9, 0, 0, 0],
            Self::Recording => [10, 0, 0, 0],
            Self::Rouse => [11, 0, 0, 0],
            Self::EarlyKey(signal) => [20, signal.number() as u64, 0, 0],
        }
    }

    fn decode([kind, first, second, third]: [u64; 4]) -> Option<Self> {
        Some(match kind {
            1 => Self::Signal(Signal::new(first as i32)?),
            2 => Self::Cancel(Signal::new(first as i32)?),
            3 => Self::Suspend,
            4 => Self::Resume,
            5 => Self::Resize(Resize {
                memory: (first > 0).then_some(Size::from_bytes(first)),
                cpus: Cpus::from_millis(second as u32),
                pids: (third > 0).then_some(third as u32),
            }),
            6 => Self::Stats,
            7 => Self::Exec { terminal: first != 0 },
            8 => Self::Scope,
            9 => Self::Forget,
            10 => Self::Recording,
            11 => Self::Rouse,
            20 => Self::EarlyKey(Signal::new(first as i32)?),
            _ => return None,
        })
    }

    pub fn send(self, socket: impl AsFd, fds: &[BorrowedFd]) -> io::Result<()> {
        send(socket, self.encode().map(u64::to_le_bytes).as_flattened(), fds).map(drop)
    }

    /// Waits for a request; `None` for one from a later version. The end of the connection is `PIPE`.
    pub fn receive(socket: impl AsFd) -> io::Result<(Option<Self>, Passed)> {
        let mut words = [[0; 8]; 4];
        let (_, passed) = receive(socket, words.as_flattened_mut(), RecvFlags::empty())?;
        Ok((Self::decode(words.map(u64::from_le_bytes)), passed))
    }
}

/// A keeper writes it with a borrowed report `R`, text `T` and recording `F`; a client reads it with owned ones.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply<R = Report, T = String, F = Box<Recording>> {
    /// The main process exists. Only an owner is told.
    Started,
    Done,
    Refused(T),
    /// The job is being stopped.
    TooLate,
    Stats(Stats),
    Recording(Option<F>),
    /// This signal has stopped the main process of a job that has the terminal.
    Stopped(Signal),
    /// A steward has started the job, and this process group has the terminal.
    Lent(i32),
    /// The report that follows could not be written to its file.
    Unsaved,
    /// The next packet has this many bytes, which is more than [`PACKET`].
    Long(usize),
    Ended(R),
    /// The command of a [`Request::Exec`] has ended with this status.
    Exited(u8),
    /// It never ran: the status that a shell would give, and the error number.
    NotRun(u8, i32),
}

/// A reply that borrows nothing but text.
pub type Notice<'a> = Reply<(), std::fmt::Arguments<'a>, ()>;

impl<R: Serialize, T: Serialize, F: Serialize> Reply<R, T, F> {
    /// Sends it unless the peer is gone or does not read. It allocates nothing.
    #[inline(never)]
    pub fn send(&self, socket: impl AsFd) {
        let mut packet = ArrayVec::<u8, PACKET>::new();
        if serde_json::to_writer(&mut packet, self).is_ok() {
            send_packet(socket.as_fd(), &packet);
        }
    }

    /// Sends one that has a recording, and says whether it has gone. If not, a short one must follow. It allocates nothing.
    #[inline(never)]
    pub fn send_long(&self, socket: impl AsFd) -> bool {
        with_json(self, |packet| send_packet(socket.as_fd(), packet)).unwrap_or(false)
    }
}

/// Lends `value` in JSON to `use_it`, if it fits into a [`LONG_PACKET`]. It allocates nothing.
pub fn with_json<T>(value: &impl Serialize, use_it: impl FnOnce(&[u8]) -> T) -> Option<T> {
    let mut memory = Mapping::new(LONG_PACKET).ok()?;
    let mut room = memory.bytes();
    serde_json::to_writer(&mut room, value).ok()?;
    let len = LONG_PACKET - room.len();
    Some(use_it(&memory.bytes()[..len]))
}

fn send_packet(socket: BorrowedFd, packet: &[u8]) -> bool {
    if packet.len() > PACKET {
        Notice::Long(packet.len()).send(socket);
    }
    // A shortage of memory in the kernel must not cost a report.
    let mut sent = Ok(0);
    persist(|| {
        sent = rustix::net::send(socket, packet, SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
        !matches!(sent, Err(Errno::NOMEM | Errno::NOBUFS))
    });
    sent.is_ok()
}

impl Reply {
    /// Sends one that may be too long for a keeper, as the report of a group is.
    pub fn send_any(&self, socket: impl AsFd) {
        send_packet(socket.as_fd(), &serde_json::to_vec(self).unwrap_or_default());
    }

    #[cold]
    fn receive_long(socket: impl AsFd, size: usize) -> io::Result<Self> {
        let mut packet = vec![0; size.min(1 << 20)];
        loop {
            match rustix::net::recv(&socket, &mut *packet, RecvFlags::empty()) {
                Err(Errno::INTR | Errno::CONNRESET) => {}
                received => return serde_json::from_slice(&packet[..received?.0]).map_err(|_| Errno::PIPE),
            }
        }
    }

    /// The next reply that this version understands. The end of the connection is `PIPE`.
    pub fn receive(socket: impl AsFd, flags: RecvFlags) -> io::Result<Self> {
        let mut packet = [MaybeUninit::uninit(); PACKET];
        loop {
            match rustix::net::recv(&socket, &mut packet, flags) {
                // A reset is told once, ahead of the packets that came before it.
                Err(Errno::INTR | Errno::CONNRESET) => {}
                Err(errno) => return Err(errno),
                Ok((_, 0)) => return Err(Errno::PIPE),
                Ok(((packet, _), _)) => match serde_json::from_slice(packet) {
                    Ok(Self::Long(size)) => return Self::receive_long(socket, size),
                    Ok(reply) => return Ok(reply),
                    Err(_) => {}
                },
            }
        }
    }
}

/// A connected pair of sockets.
pub fn pair() -> io::Result<(OwnedFd, OwnedFd)> {
    socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
}

/// Sends bytes with descriptors, and says how many bytes went.
pub fn send(socket: impl AsFd, bytes: &[u8], fds: &[BorrowedFd]) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(5))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !fds.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(fds));
    }
    io::retry_on_intr(|| sendmsg(&socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL))
}

/// Receives bytes with descriptors. The end of the connection is `PIPE`.
pub fn receive(socket: impl AsFd, bytes: &mut [u8], flags: RecvFlags) -> io::Result<(usize, Passed)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(5))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = flags | RecvFlags::CMSG_CLOEXEC;
    let received = io::retry_on_intr(|| recvmsg(&socket, &mut [IoSliceMut::new(bytes)], &mut control, flags))?;
    let mut passed = Passed::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(fds) = message {
            passed.extend(fds.take(passed.remaining_capacity()));
        }
    }
    (received.bytes > 0).then_some((received.bytes, passed)).ok_or(Errno::PIPE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_request_arrives_as_it_was_sent() {
        let size = Resize { memory: Some(Size::gib(5)), cpus: "0.25".parse().ok(), pids: Some(7) };
        let (near, far) = pair().unwrap();
        for request in [
            Request::Signal(Signal::USR1),
            Request::Cancel(Signal::KILL),
            Request::Suspend,
            Request::Resume,
            Request::Resize(size),
            Request::Resize(Resize::default()),
            Request::Stats,
            Request::Recording,
            Request::Rouse,
            Request::Exec { terminal: true },
            Request::Scope,
            Request::Forget,
        ] {
            request.send(&near, &[near.as_fd()]).unwrap();
            let (received, passed) = Request::receive(&far).unwrap();
            assert_eq!((received, passed.len()), (Some(request), 1));
        }
    }
}
