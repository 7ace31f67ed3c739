//! Amounts as they stand in a sentence.

use crate::Size;

pub fn size(bytes: u64) -> Size {
    Size::from_bytes(bytes)
}

/// Seconds, rounded for a person.
pub fn time(seconds: f64) -> String {
    match seconds {
        ..0.9995 => format!("{:.0} ms", (seconds * 1e3).max(1.0)),
        ..9.95 => format!("{seconds:.1} s"),
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        _ => format!("{:.1} h", seconds / 3600.0),
    }
}

pub fn rate(bytes_a_second: f64) -> String {
    let units = [(1.0, "second"), (60.0, "minute"), (3600.0, "hour")];
    let (seconds, unit) = units.into_iter().find(|(seconds, _)| bytes_a_second * seconds >= 1e6).unwrap_or(units[2]);
    format!("{} each {unit}", size((bytes_a_second * seconds) as u64))
}
