use std::{fmt, path::Path, str::FromStr};

use super::{anchored, filled, has_blank, stays_inside};
use crate::{
    InvalidValue, Text,
    values::{invalid, stored_as_text},
};

const OPTIONS: &str = "the options after # are sha256=HEX, sha512=HEX, to=PATH, unpack[=no], cache=no and executable";

/// An input, written `SOURCE[#OPTION,...]`, such as `https://example.org/src.tar.gz#sha256=...,to=src`.
///
/// `Display` and `Debug` leave out the credentials and the query of a URL; the stored form has them.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fetch {
    /// A path or a URL.
    pub source: Text,
    /// What the content must hash to.
    pub checksum: Option<Checksum>,
    /// Where it goes in the scratch: the file's name, or the directory that an archive unpacks into.
    pub to: Option<Text>,
    /// Whether it is an archive to unpack. By default, the ending of its name tells.
    pub unpack: Option<bool>,
    /// Whether the cache may serve and keep it.
    pub cache: bool,
    /// Whether to make the file executable.
    pub executable: bool,
}

impl Fetch {
    /// The path or URL `source`, with no options.
    pub fn new(source: Text) -> Self {
        Self { source, checksum: None, to: None, unpack: None, cache: true, executable: false }
    }

    /// The source, unless it is a path.
    pub fn url(&self) -> Option<Url<'_>> {
        Url::split(self.source.to_str()?)
    }

    /// Takes a relative path from `directory`.
    pub fn anchor(&mut self, directory: &Path) {
        if self.url().is_none() {
            self.source = anchored(directory, &self.source);
        }
    }

    pub(crate) fn has_blank(&self) -> bool {
        has_blank(&self.source) || self.to.as_ref().is_some_and(has_blank)
    }

    /// Puts `item` in place of each `{}`.
    pub(crate) fn fill_in(&mut self, item: &Text) -> Result<(), InvalidValue> {
        self.source = filled(&self.source, item)?;
        self.to = self.to.as_ref().map(|to| filled(to, item)).transpose()?;
        let is_inside = self.to.as_ref().is_none_or(|to| stays_inside(to.as_ref()));
        is_inside.then_some(()).ok_or_else(|| invalid("to= leads out of the scratch once {} is filled in"))
    }

    /// Takes the credentials and the query out of a URL.
    pub fn redact(&mut self) {
        if let Some(url) = self.url() {
            self.source = Text::new(url.to_string());
        }
    }

    fn set(&mut self, option: &str) -> Result<(), InvalidValue> {
        let (name, value) = option.split_once('=').unwrap_or((option, "yes"));
        let flag = || match value.to_ascii_lowercase().as_str() {
            "yes" | "true" | "1" => Ok(true),
            "no" | "false" | "0" => Ok(false),
            _ => Err(invalid(OPTIONS)),
        };
        match name.to_ascii_lowercase().as_str() {
            "sha256" | "sha512" if self.checksum.is_some() => return Err(invalid("give one checksum for an input")),
            "sha256" | "sha512" => self.checksum = Some(format!("{name}:{value}").parse()?),
            "to" if option.contains('=') && !value.is_empty() && stays_inside(value.as_ref()) => {
                let plain = ESCAPES.iter().rev().fold(value.to_owned(), |to, (plain, code)| to.replace(code, plain));
                self.to = Some(plain.parse()?);
            }
            "to" => return Err(invalid("to= takes a path inside the scratch, such as to=data/in.csv")),
            "unpack" => self.unpack = Some(flag()?),
            "cache" => self.cache = flag()?,
            "executable" => self.executable = flag()?,
            _ => return Err(invalid(OPTIONS)),
        }
        Ok(())
    }

    fn stored(&self) -> String {
        let escape = |to: &Text| ESCAPES.iter().fold(to.stored().to_string(), |to, (c, code)| to.replace(c, code));
        let options = [
            self.checksum.as_ref().map(|checksum| checksum.to_string().replace(':', "=")),
            self.to.as_ref().map(|to| format!("to={}", escape(to))),
            self.unpack.map(|unpack| if unpack { "unpack" } else { "unpack=no" }.to_owned()),
            (!self.cache).then(|| "cache=no".to_owned()),
            self.executable.then(|| "executable".to_owned()),
        ];
        let options = options.into_iter().flatten().collect::<Vec<_>>().join(",");
        let source = self.source.stored().to_string();
        if options.is_empty() && !source.contains('#') { source } else { format!("{source}#{options}") }
    }
}

/// What cannot stand for itself in the value of `to=`.
const ESCAPES: [(&str, &str); 4] = [("%", "%25"), ("#", "%23"), (",", "%2C"), ("&", "%26")];

impl FromStr for Fetch {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let is_url = Url::split(text).is_some();
        let are_options = |tail: &str| {
            let first = tail.split([',', '&']).next().unwrap_or_default();
            is_url || tail.contains('=') || ["", "unpack", "executable"].contains(&first)
        };
        let (source, options) = text.rsplit_once('#').filter(|(_, tail)| are_options(tail)).unwrap_or((text, ""));
        if source.is_empty() {
            return Err(invalid("an input is a path or a URL"));
        }
        let mut fetch = Self::new(source.parse()?);
        options.split([',', '&']).filter(|option| !option.is_empty()).try_for_each(|option| fetch.set(option))?;
        Ok(fetch)
    }
}

impl fmt::Display for Fetch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.url() {
            Some(url) => url.fmt(f),
            None => self.source.fmt(f),
        }
    }
}

impl fmt::Debug for Fetch {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut shown = self.clone();
        shown.redact();
        shown.stored().fmt(f)
    }
}

stored_as_text!(Fetch, "string", "a path or a URL, then perhaps options, as in \"a.tgz#to=src\"", Fetch::stored);

/// The parts of a URL, not decoded. `Display` leaves out the credentials and the query.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Url<'a> {
    /// Such as `https`, in any case.
    pub scheme: &'a str,
    /// `USER[:PASSWORD]`.
    pub credentials: Option<&'a str>,
    /// `HOST[:PORT]`.
    pub host: &'a str,
    /// Empty, or from the first `/` on.
    pub path: &'a str,
    /// What follows the `?`.
    pub query: Option<&'a str>,
}

impl<'a> Url<'a> {
    /// `None` unless `text` starts with `SCHEME://`.
    pub fn split(text: &'a str) -> Option<Self> {
        let (scheme, rest) = text.split_once("://")?;
        let plain = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
        if !scheme.starts_with(|c: char| c.is_ascii_alphabetic()) || !scheme.chars().all(plain) {
            return None;
        }
        let end_of_host = |text: &str| text.find(['/', '?']).unwrap_or(text.len());
        let authority = &rest[..end_of_host(rest)];
        // People paste passwords with a bare `/` or `?`, which then look like a port that is no number.
        let port = authority.rsplit_once(':').map(|(_, port)| port).filter(|port| !port.ends_with(']'));
        let cut_short = !authority.contains('@') && port.is_some_and(|port| port.parse::<u16>().is_err());
        let at = if cut_short { rest.find('@') } else { authority.rfind('@') };
        let (credentials, rest) = at.map_or((None, rest), |at| (Some(&rest[..at]), &rest[at + 1..]));
        let (host, rest) = rest.split_at(end_of_host(rest));
        let (path, query) = rest.split_once('?').map_or((rest, None), |(path, query)| (path, Some(query)));
        Some(Self { scheme, credentials, host, path, query })
    }
}

impl fmt::Display for Url<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}://{}{}", self.scheme, Text::show(self.host.as_bytes()), Text::show(self.path.as_bytes()))
    }
}

/// A hash function.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum HashKind {
    /// SHA-256.
    Sha256,
    /// SHA-512.
    Sha512,
}

/// The hash of some content, written `sha256:HEX` or `sha512:HEX`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Checksum {
    kind: HashKind,
    hex: String,
}

impl Checksum {
    /// The checksum whose bytes `kind` gave.
    pub fn new(kind: HashKind, hash: &[u8]) -> Self {
        Self { kind, hex: hash.iter().map(|byte| format!("{byte:02x}")).collect() }
    }

    /// Its hash function.
    pub fn kind(&self) -> HashKind {
        self.kind
    }

    /// Its digits, in lower case.
    pub fn hex(&self) -> &str {
        &self.hex
    }
}

impl FromStr for Checksum {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let text = text.trim().to_ascii_lowercase();
        let (kind, hex) = match text.split_once(':').filter(|(_, hex)| hex.bytes().all(|c| c.is_ascii_hexdigit())) {
            Some(("sha256", hex)) if hex.len() == 64 => (HashKind::Sha256, hex),
            Some(("sha512", hex)) if hex.len() == 128 => (HashKind::Sha512, hex),
            _ => return Err(invalid("a checksum is sha256 with 64 hex digits, or sha512 with 128")),
        };
        Ok(Self { kind, hex: hex.to_owned() })
    }
}

impl fmt::Display for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", if self.kind == HashKind::Sha256 { "sha256" } else { "sha512" }, self.hex)
    }
}

stored_as_text!(Checksum, "string", "sha256:HEX or sha512:HEX");
