//! Handing out ports of the host.

use std::{
    net::{Ipv4Addr, SocketAddrV4},
    ops::Range,
};

use jobcell_core::{JobSpec, Network, Port, Text};
use rustix::{
    io::Errno,
    net::{AddressFamily, SocketFlags, SocketType, bind, socket_with, sockopt},
};

use super::lease::{Lease, random};
use crate::Error;

/// Below the kernel's own range for outgoing connections, which would take a port before the job does.
const RANGE: Range<u16> = 20_000..32_768;

/// A port that a job has been given.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct GivenPort<'a> {
    /// What was asked for.
    pub asked: &'a Port,
    /// Its number on the host.
    pub host: u16,
    /// The number that the job listens on.
    pub inside: u16,
}

impl Lease {
    /// Takes a port for each one of the spec: one that no program listens on, and no other job has.
    pub fn take_ports<'a>(&self, spec: &'a JobSpec) -> Result<Vec<GivenPort<'a>>, Error> {
        let network = rustix::fs::stat(c"/proc/thread-self/ns/net").map_err(Error::io("identify the network"))?.st_ino;
        let chosen = |port: &Port| port.host.or(port.inside.filter(|_| *spec.network() == Network::Host));
        let mut given = Vec::<GivenPort>::new();
        for asked in &spec.port {
            let take = |number: u16| {
                let is_ours = given.iter().any(|it| (it.host, it.asked.udp) == (number, asked.udp));
                let key = 1 << 60 | network << 20 | u64::from(asked.udp) << 16 | u64::from(number);
                !is_ours && !is_in_use(number, asked.udp) && self.take(key)
            };
            let host = match chosen(asked).map(u16::from) {
                Some(number) if take(number) => number,
                Some(number) => {
                    return Err(Error::Invalid(format!("the host's port {number} is in use: choose another --port")));
                }
                None => {
                    let is_chosen = |number| spec.port.iter().any(|it| chosen(it).is_some_and(|it| it.get() == number));
                    let mut all = RANGE.cycle().skip(usize::from(random()) % RANGE.len()).take(RANGE.len());
                    let none = || Error::Invalid("no port from 20000 to 32767 is free: let some jobs end".into());
                    all.find(|number| !is_chosen(*number) && take(*number)).ok_or_else(none)?
                }
            };
            given.push(GivenPort { asked, host, inside: asked.inside.map_or(host, u16::from) });
        }
        Ok(given)
    }
}

fn is_in_use(number: u16, udp: bool) -> bool {
    let kind = if udp { SocketType::DGRAM } else { SocketType::STREAM };
    let bound = socket_with(AddressFamily::INET, kind, SocketFlags::CLOEXEC, None).and_then(|socket| {
        // Connections that are closing do not count.
        sockopt::set_socket_reuseaddr(&socket, !udp)?;
        bind(socket, &SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, number))
    });
    bound == Err(Errno::ADDRINUSE)
}

impl GivenPort<'_> {
    /// The variables that tell a job of its ports.
    pub fn variables(ports: &[Self]) -> Vec<(Text, Text)> {
        let mut variables = Vec::new();
        for (index, port) in ports.iter().enumerate() {
            let named = port.asked.name.as_ref().map(|name| format!("_{}", name.to_ascii_uppercase()));
            for suffix in [(index == 0).then(String::new), Some(index.to_string()), named].into_iter().flatten() {
                let both = [("PORT", port.inside), ("HOST_PORT", port.host)];
                variables
                    .extend(both.map(|(name, it)| (Text::new(format!("{name}{suffix}")), Text::new(it.to_string()))));
            }
        }
        variables
    }
}
