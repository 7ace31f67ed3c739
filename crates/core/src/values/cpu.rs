use std::{collections::BTreeSet, fmt, str::FromStr};

use super::{InvalidValue, invalid, stored_as_text};

/// The most CPUs that a Linux kernel can be built for.
const MOST_CPUS: u16 = 8192;

/// An amount of CPU, from 0.01 to 8192 whole ones, in steps of 0.001.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[serde(try_from = "f64", into = "f64")]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Cpus(u32);

impl Cpus {
    /// One CPU.
    pub const ONE: Self = Self(1000);

    /// This many thousandths of a CPU, if that is in range.
    pub fn from_millis(millis: u32) -> Option<Self> {
        (10..=u32::from(MOST_CPUS) * 1000).contains(&millis).then_some(Self(millis))
    }

    /// The amount in thousandths of a CPU.
    pub const fn millis(self) -> u32 {
        self.0
    }
}

fn not_cpus() -> InvalidValue {
    invalid(format!("the number of CPUs lies between 0.01 and {MOST_CPUS}, such as 2 or 0.5"))
}

impl TryFrom<f64> for Cpus {
    type Error = InvalidValue;

    fn try_from(cpus: f64) -> Result<Self, InvalidValue> {
        (0.01..=MOST_CPUS.into()).contains(&cpus).then(|| Self((cpus * 1000.0).round() as u32)).ok_or_else(not_cpus)
    }
}

impl From<Cpus> for f64 {
    fn from(cpus: Cpus) -> f64 {
        f64::from(cpus.0) / 1000.0
    }
}

impl FromStr for Cpus {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        text.trim().parse::<f64>().map_err(|_| not_cpus())?.try_into()
    }
}

impl<'de> serde::Deserialize<'de> for Cpus {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(super::Parse(std::marker::PhantomData, "a number of CPUs, such as 0.5"))
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f64::from(*self).fmt(f)
    }
}

/// A set of CPUs by number, written `0-3,8`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CpuSet(BTreeSet<u16>);

impl CpuSet {
    /// Whether each of these CPUs is also in `other`.
    pub fn is_subset(&self, other: &Self) -> bool {
        self.0.is_subset(&other.0)
    }
}

impl FromStr for CpuSet {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let number = |text: &str| text.trim().parse::<u16>().ok().filter(|cpu| *cpu < MOST_CPUS);
        let mut ranges = BTreeSet::new();
        for part in text.split(',') {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            match number(first).zip(number(last)) {
                Some((first, last)) if first <= last => _ = ranges.insert((first, last)),
                _ => return Err(invalid(format!("a CPU set lists numbers below {MOST_CPUS}, such as 0-3,8"))),
            }
        }
        // Each CPU is added once, however the ranges overlap.
        let mut cpus = BTreeSet::new();
        for (first, last) in ranges {
            cpus.extend(first.max(cpus.last().map_or(0, |highest| highest + 1))..=last);
        }
        Ok(Self(cpus))
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut cpus = self.0.iter().copied().peekable();
        let mut separator = "";
        while let Some(first) = cpus.next() {
            let mut last = first;
            while let Some(next) = cpus.next_if_eq(&(last + 1)) {
                last = next;
            }
            write!(f, "{separator}{first}")?;
            if last > first {
                write!(f, "-{last}")?;
            }
            separator = ",";
        }
        Ok(())
    }
}

stored_as_text!(CpuSet, ["string", "integer"], "a set of CPUs, such as \"0-3,8\"");
