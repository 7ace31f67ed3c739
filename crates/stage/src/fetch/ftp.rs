//! Inputs over FTP.

use std::{
    io::{self, Read},
    net::{SocketAddr, TcpStream, ToSocketAddrs},
    time::Duration,
};

use jobcell_core::surroundings::Url;
use suppaftp::{FtpError, FtpStream, Mode, types::FileType};

use super::{credentials, decode};
use crate::{
    Settings,
    download::{BUSY, Body},
    error::refuse,
};

pub(super) struct Remote {
    address: String,
    login: [String; 2],
    path: String,
    stall: Duration,
}

fn failure(error: FtpError) -> io::Error {
    match error {
        FtpError::ConnectionError(error) => error,
        FtpError::UnexpectedResponse(response) => {
            let code = response.status.code();
            let kind = if code / 100 == 4 { BUSY } else { io::ErrorKind::Other };
            io::Error::new(kind, format!("the server answered {code} ({})", response.status))
        }
        other => io::Error::other(other.to_string()),
    }
}

fn connect(address: SocketAddr, stall: Duration) -> io::Result<TcpStream> {
    let socket = TcpStream::connect_timeout(&address, stall)?;
    socket.set_read_timeout(Some(stall))?;
    socket.set_write_timeout(Some(stall))?;
    Ok(socket)
}

impl Remote {
    pub(super) fn new(url: &Url, settings: &Settings) -> Self {
        let has_port = url.host.contains(':') && !url.host.ends_with(']');
        Self {
            address: if has_port { url.host.to_owned() } else { format!("{}:21", url.host) },
            login: credentials(url).unwrap_or(["anonymous", "jobcell@"].map(str::to_owned)),
            path: decode(url.path.strip_prefix('/').unwrap_or_default()).to_string_lossy().into_owned(),
            stall: settings.stall,
        }
    }

    pub(super) fn open(&self) -> io::Result<Body> {
        if self.login.iter().chain([&self.path]).any(|text| text.contains(['\r', '\n'])) {
            return refuse("an FTP URL cannot hold a line break");
        }
        let stall = self.stall;
        let unknown = Err(io::ErrorKind::HostUnreachable.into());
        let control =
            self.address.to_socket_addrs()?.fold(unknown, |so_far, next| so_far.or_else(|_| connect(next, stall)))?;
        let server = control.peer_addr()?;
        let transfer = || {
            // The data comes from the server that we called, whichever address it names.
            let mut session = FtpStream::connect_with_stream(control)?.passive_stream_builder(move |named| {
                connect(SocketAddr::new(server.ip(), named.port()), stall).map_err(FtpError::ConnectionError)
            });
            session.set_mode(if server.is_ipv6() { Mode::ExtendedPassive } else { Mode::Passive });
            session.login(&self.login[0], &self.login[1])?;
            session.transfer_type(FileType::Binary)?;
            let length = session.size(&self.path).ok().map(|length| length as u64);
            let data = session.retr_as_stream(&self.path)?;
            let reader = Transfer { data: Some(data), end: |data| data.finish().map_err(failure), _session: session };
            Ok(Body { reader: Box::new(reader), resumed: false, length })
        };
        transfer().map_err(failure)
    }
}

/// Ends well only if the server says that it sent all.
struct Transfer<D> {
    data: Option<D>,
    end: fn(D) -> io::Result<()>,
    _session: FtpStream,
}

impl<D: Read> Read for Transfer<D> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.data.as_mut().map_or(Ok(0), |data| data.read(buffer))?;
        self.data.take_if(|_| count == 0 && !buffer.is_empty()).map_or(Ok(()), self.end)?;
        Ok(count)
    }
}
