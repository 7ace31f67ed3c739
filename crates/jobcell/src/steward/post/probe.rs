//! One health check. A command runs inside the job; a connection comes from a thread in the job's network.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, PipeReader, Read, Write},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpStream},
    os::fd::{AsFd, BorrowedFd},
    time::Duration,
};

use jobcell_core::{JobSpec, Text, group::Health};
use rustix::{process::Uid, thread};

use crate::{Control, Error, Exec};

/// A check under way. Its descriptor becomes readable when it is over, and dropping it calls it off.
pub enum Probe {
    Command(Exec),
    /// It gets a line: empty, or with the reason for the failure.
    Connection(PipeReader),
}

/// The port that a job's check goes to, if it goes to one.
pub fn port(job: &JobSpec) -> Result<Option<u16>, Error> {
    let Some(endpoint) = job.health.as_ref().and_then(|it| it.http.as_ref().or(it.tcp.as_ref())) else {
        return Ok(None);
    };
    let named = |variable| job.env.get(&Text::new(variable))?.0.to_str()?.parse().ok();
    let unknown =
        || Error::Invalid(format!("the health check's port {endpoint} is none of the job's: give --port too"));
    endpoint.port().or_else(|variable| named(variable).ok_or_else(unknown)).map(Some)
}

impl Probe {
    /// `user` is who the job runs as, if not as we do.
    pub fn begin(job: &JobSpec, health: &Health, control: &Control, user: Option<u32>) -> Result<Self, Error> {
        let Some(port) = port(job)? else {
            let null = File::options().read(true).write(true).open("/dev/null").map_err(Error::io("open /dev/null"))?;
            return control.exec(&health.program().unwrap_or_default(), [null.as_fd(); 3], false).map(Self::Command);
        };
        let (path, timeout) = (health.http.as_ref().map(|http| http.path().to_owned()), health.timeout());
        let begin = || {
            let network = job.prepared.network.as_ref().map(File::open).transpose()?;
            let (reader, mut writer) = io::pipe()?;
            std::thread::Builder::new().spawn(move || {
                let result = enter(network, user).and_then(|()| ask(port, path.as_deref(), timeout));
                let why = result.err().map(|error| format!("port {port}: {error}")).unwrap_or_default();
                writer.write_all(format!("{why}\n").as_bytes())
            })?;
            Ok::<_, io::Error>(Self::Connection(reader))
        };
        begin().map_err(Error::io("begin a health check"))
    }

    /// The result of a check that is over. It is `None` if the job has ended first.
    pub fn finish(self) -> Option<Result<(), String>> {
        match self {
            Self::Command(exec) => Some(match exec.wait().ok()? {
                0 => Ok(()),
                status => Err(format!("the command's status was {status}")),
            }),
            Self::Connection(reader) => {
                let why = BufReader::new(reader).lines().next()?.ok()?;
                Some(if why.is_empty() { Ok(()) } else { Err(why) })
            }
        }
    }
}

impl AsFd for Probe {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Command(exec) => exec.as_fd(),
            Self::Connection(reader) => reader.as_fd(),
        }
    }
}

/// Puts this thread into the job's network, and makes its sockets the job's user's, for the firewall and the server.
fn enter(network: Option<File>, user: Option<u32>) -> io::Result<()> {
    let kind = Some(thread::LinkNameSpaceType::Network);
    network.iter().try_for_each(|file| thread::move_into_link_name_space(file.as_fd(), kind))?;
    Ok(user.into_iter().try_for_each(|uid| thread::set_thread_res_uid(None, Uid::from_raw(uid), None))?)
}

/// Connects, and with a path also asks for that.
fn ask(port: u16, path: Option<&str>, timeout: Duration) -> io::Result<()> {
    let connect = |address: IpAddr| TcpStream::connect_timeout(&(address, port).into(), timeout);
    let over_v6 = |error| connect(Ipv6Addr::LOCALHOST.into()).map_err(|_| error);
    let mut stream = connect(Ipv4Addr::LOCALHOST.into()).or_else(over_v6)?;
    // A socket that is given the port which it asks for connects to itself.
    if stream.local_addr()? == stream.peer_addr()? {
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    let Some(path) = path else { return Ok(()) };
    stream.set_read_timeout(Some(timeout))?;
    let head = format!("Host: localhost:{port}\r\nUser-Agent: jobcell\r\nAccept: */*\r\nConnection: close\r\n\r\n");
    stream.write_all(format!("GET {path} HTTP/1.1\r\n{head}").as_bytes())?;
    let mut start = [0; "HTTP/1.1 200".len()];
    let status = match stream.read_exact(&mut start) {
        Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Err(error),
        _ => start.strip_prefix(b"HTTP/1.").and_then(|rest| str::from_utf8(&rest[2..]).ok()?.parse::<u16>().ok()),
    };
    // Closing with the rest unread would reset the connection, and many servers log that.
    stream.set_read_timeout(Some((timeout / 10).min(Duration::from_millis(50))))?;
    let _ = (0..8).find(|_| !stream.read(&mut [0; 16 << 10]).is_ok_and(|read| read > 0));
    match status {
        Some(200..400) => Ok(()),
        Some(status) => Err(io::Error::other(format!("the answer's status was {status}"))),
        None => Err(io::Error::other("the answer was not HTTP")),
    }
}
