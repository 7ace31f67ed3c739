use std::{fmt, path::PathBuf, str::FromStr};

use super::{InvalidValue, invalid, scale, split_number, stored_as_text};

const UNITS: [&str; 6] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];

/// A number of bytes. Units are binary however they are typed: `512M`, `512m`, `512MB`, `512MiB` and `0.5G` are equal.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size(u64);

impl Size {
    /// This many bytes.
    pub const fn from_bytes(bytes: u64) -> Self {
        Self(bytes)
    }

    /// This many mebibytes.
    pub const fn mib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 20))
    }

    /// This many gibibytes.
    pub const fn gib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 30))
    }

    /// The size in bytes.
    pub const fn bytes(self) -> u64 {
        self.0
    }

    /// The next size of whole mebibytes and four significant bits, for advice. That adds at most an eighth.
    pub fn rounded_up(self) -> Self {
        let mib = self.0.div_ceil(1 << 20).max(1);
        Self::mib(mib.next_multiple_of(1 << mib.ilog2().saturating_sub(3)))
    }

    /// The size in the largest unit that loses nothing, such as `1536MiB`. `Display` rounds, for people.
    pub fn exact(&self) -> impl fmt::Display + use<> {
        let bytes = self.0;
        let power = if bytes == 0 { 0 } else { (bytes.trailing_zeros() as usize / 10).min(UNITS.len() - 1) };
        fmt::from_fn(move |f| write!(f, "{}{}", bytes >> (10 * power), UNITS[power]))
    }
}

impl FromStr for Size {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let malformed = || invalid("a size is a number and a unit, such as 512M or 2G");
        let (number, unit) = split_number(text.trim());
        let unit = unit.trim_start();
        if unit.is_empty() {
            return match scale(number, 1 << 10).ok_or_else(malformed)? {
                0 => Ok(Self(0)),
                _ => Err(invalid(format!("a size needs a unit: write {number}M for mebibytes or {number}B for bytes"))),
            };
        }
        let (letter, tail) = unit.split_at_checked(1).ok_or_else(malformed)?;
        let power = UNITS.iter().position(|name| name[..1].eq_ignore_ascii_case(letter)).ok_or_else(malformed)?;
        let tails: &[&str] = if power == 0 { &[""] } else { &["", "b", "i", "ib"] };
        if !tails.iter().any(|known| known.eq_ignore_ascii_case(tail)) || scale(number, 0).is_none() {
            return Err(malformed());
        }
        scale(number, 1 << (10 * power)).map(Self).ok_or_else(|| invalid("the size is too large: stay below 16384P"))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let power = (self.0.max(1).ilog2() as usize / 10).min(UNITS.len() - 1);
        let unit = 1u128 << (10 * power);
        let tenths = (u128::from(self.0) * 10 + unit / 2) / unit;
        match tenths % 10 {
            0 => write!(f, "{} {}", tenths / 10, UNITS[power]),
            tenth => write!(f, "{}.{tenth} {}", tenths / 10, UNITS[power]),
        }
    }
}

stored_as_text!(Size, "string", "a size with its unit, such as \"512M\" or \"2G\"", Size::exact);

/// A rate of I/O on one disk, written `[PATH:]SIZE`, such as `10M` or `/dev/sda:10M`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Bandwidth {
    /// The disk's device, or any file on it. By default, the job's directory.
    pub path: Option<PathBuf>,
    /// Bytes per second.
    pub per_second: Size,
}

impl FromStr for Bandwidth {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let (path, rate) = text.rsplit_once(':').map_or((None, text), |(path, rate)| (Some(path.into()), rate));
        Ok(Self { path, per_second: rate.strip_suffix("/s").unwrap_or(rate).parse()? })
    }
}

impl fmt::Display for Bandwidth {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(path) = &self.path {
            write!(f, "{}:", path.display())?;
        }
        self.per_second.exact().fmt(f)
    }
}

stored_as_text!(Bandwidth, "string", "bytes per second on one disk, such as \"10M\" or \"/dev/sda:10M\"");
