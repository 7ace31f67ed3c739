use std::{fmt, net::IpAddr, num::NonZeroU16, str::FromStr};

use super::{InvalidValue, Volume, invalid, stored_as_text};

/// The network that a job is in.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Network {
    /// The caller's.
    Host,
    /// One of its own, with nothing but a loopback interface.
    None,
    /// One of its own, which the CNI configuration of this name connects.
    Cni(String),
}

impl FromStr for Network {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        match text.trim() {
            host if host.eq_ignore_ascii_case("host") => Ok(Self::Host),
            none if none.eq_ignore_ascii_case("none") => Ok(Self::None),
            name if Volume::is_name(name) => Ok(Self::Cni(name.into())),
            _ => Err(invalid("a network is host, none, or the name in a CNI configuration")),
        }
    }
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Host => "host",
            Self::None => "none",
            Self::Cni(name) => name,
        })
    }
}

stored_as_text!(Network, "string", "host, none, or the name in a CNI configuration");

/// A port of the host that is the job's: `NAME` for a free one, or `[NAME=][[ADDRESS:]HOST:]PORT`, then perhaps `/udp`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Port {
    /// Letters, digits and underscores, for the names of the job's variables.
    pub name: Option<String>,
    /// The host's address on which it is mapped; by default all.
    pub address: Option<IpAddr>,
    /// Its number on the host. By default that is `inside` in the host's network, and otherwise a free one.
    pub host: Option<NonZeroU16>,
    /// The number that the job listens on; by default the one on the host.
    pub inside: Option<NonZeroU16>,
    /// UDP instead of TCP.
    pub udp: bool,
}

impl FromStr for Port {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let usage = || invalid("a port is NAME for a free one, or [NAME=][[ADDRESS:]HOST:]PORT[/udp], such as 8080:80");
        let text = text.trim().to_ascii_lowercase();
        let (text, udp) = match text.rsplit_once('/') {
            Some((text, protocol @ ("tcp" | "udp"))) => (text, protocol == "udp"),
            _ => (&*text, false),
        };
        let is_name = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
        };
        let named = |name: &str| is_name(name).then(|| name.replace('-', "_")).ok_or_else(usage);
        if is_name(text) {
            return Ok(Self { name: Some(named(text)?), udp, ..Self::default() });
        }
        let (name, numbers) = text.split_once('=').map_or((None, text), |(name, numbers)| (Some(name), numbers));
        let number = |text: &str| text.parse::<NonZeroU16>().map_err(|_| usage());
        let mut parts = numbers.rsplitn(3, ':');
        Ok(Self {
            name: name.map(named).transpose()?,
            inside: parts.next().map(number).transpose()?,
            host: parts.next().filter(|host| !host.is_empty()).map(number).transpose()?,
            address: parts.next().map(|it| it.trim_matches(['[', ']']).parse().map_err(|_| usage())).transpose()?,
            udp,
        })
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Some(inside) = self.inside.or(self.host) else {
            return write!(f, "{}{}", self.name.as_deref().unwrap_or("port"), if self.udp { "/udp" } else { "" });
        };
        self.name.iter().try_for_each(|name| write!(f, "{name}="))?;
        match self.address {
            Some(IpAddr::V6(address)) => write!(f, "[{address}]:")?,
            Some(address) => write!(f, "{address}:")?,
            None => {}
        }
        match (self.host, self.address) {
            (Some(host), _) => write!(f, "{host}:")?,
            (None, Some(_)) => f.write_str(":")?,
            (None, None) => {}
        }
        write!(f, "{inside}{}", if self.udp { "/udp" } else { "" })
    }
}

stored_as_text!(Port, ["string", "integer"], "NAME for a free port, or [NAME=][[ADDRESS:]HOST:]PORT[/udp]");
