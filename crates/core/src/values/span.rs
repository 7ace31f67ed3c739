use std::{fmt, str::FromStr, time::Duration};

use super::{InvalidValue, invalid, scale, split_number, stored_as_text};

const SECOND: u64 = 1_000_000_000;

/// Nanoseconds in each unit, largest first, with its spellings.
const UNITS: [(u64, &[&str]); 5] = [
    (86_400 * SECOND, &["d", "day", "days"]),
    (3_600 * SECOND, &["h", "hr", "hrs", "hour", "hours"]),
    (60 * SECOND, &["m", "min", "mins", "minute", "minutes"]),
    (SECOND, &["s", "sec", "secs", "second", "seconds"]),
    (SECOND / 1_000, &["ms", "msec"]),
];

/// A length of time, written `90`, `90s`, `1.5h`, `1h30m`, `01:30:00` or `2-12:00:00`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(pub Duration);

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self(duration)
    }
}

/// `[DAYS-]HH:MM:SS`.
fn clock(text: &str) -> Option<u64> {
    let (days, time) = text.split_once('-').unwrap_or(("0", text));
    let mut fields = std::iter::once(days).chain(time.split(':'));
    let mut total = 0u64;
    for (index, (unit, _)) in UNITS[..4].iter().enumerate() {
        let nanos = scale(fields.next()?, *unit).filter(|nanos| index < 2 || *nanos < 60 * unit)?;
        total = total.checked_add(nanos)?;
    }
    fields.next().is_none().then_some(total)
}

/// `1h30m`, with ever smaller units.
fn with_units(mut text: &str) -> Option<u64> {
    let mut units = UNITS.iter();
    let mut total = 0u64;
    loop {
        let (number, rest) = split_number(text);
        let rest = rest.trim_start();
        let (name, rest) = rest.split_at(rest.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(rest.len()));
        let (unit, _) = units.find(|(_, names)| names.iter().any(|known| known.eq_ignore_ascii_case(name)))?;
        total = total.checked_add(scale(number, *unit)?)?;
        text = rest.trim_start();
        if text.is_empty() {
            return Some(total);
        }
    }
}

impl FromStr for Span {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let text = text.trim();
        let nanos = match text.matches(':').count() {
            0 => scale(text, SECOND).or_else(|| with_units(text)),
            1 => return Err(invalid("two fields could be hours or minutes: write all three, as in 01:30:00")),
            _ => clock(text),
        };
        let nanos = nanos.ok_or_else(|| invalid("a duration is written 90, 90s, 1.5h, 1h30m or 01:30:00"))?;
        Ok(Self(Duration::from_nanos(nanos)))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut seconds = self.0.as_secs();
        for (unit, names) in &UNITS[..3] {
            let unit = unit / SECOND;
            if seconds >= unit {
                write!(f, "{}{}", seconds / unit, names[0])?;
                seconds %= unit;
            }
        }
        let (mut fraction, mut digits) = (self.0.subsec_nanos(), 9);
        if fraction == 0 {
            return if seconds > 0 || self.0.is_zero() { write!(f, "{seconds}s") } else { Ok(()) };
        }
        while fraction % 10 == 0 {
            (fraction, digits) = (fraction / 10, digits - 1);
        }
        write!(f, "{seconds}.{fraction:0digits$}s")
    }
}

stored_as_text!(Span, ["string", "number"], "a duration, such as 90, \"1h30m\" or \"01:30:00\"");
