//! HTCondor's languages, translated to and from jobcell's jobs.
//!
//! ```text
//! submit file ─ submit ─▶ job ads ─ launch ─▶ JobSpec
//!                            ▲
//!          event log ◀─── life ◀─ Report
//! ```

pub mod classad;
pub mod hooks;
pub mod launch;
pub mod life;
pub mod log;
pub mod machine;
pub mod printf;
pub mod submit;
pub mod universe;
pub mod words;

use std::cmp::Ordering;

/// The release of HTCondor whose behaviour this follows, for `if version` and `CondorVersion`.
pub const VERSION: &str = "25.14.1";

/// Seconds since 1970.
pub fn now() -> i64 {
    jiff::Timestamp::now().as_second()
}

/// A duration as whole days and `HH:MM:SS`.
pub fn days_and_clock(seconds: i64) -> (i64, String) {
    let seconds = seconds.max(0);
    (seconds / 86400, format!("{:02}:{:02}:{:02}", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60))
}

/// Orders texts in which a run of digits counts as one number.
fn version_order(a: &str, b: &str) -> Ordering {
    fn parts(text: &str) -> impl Iterator<Item = (u8, usize, &[u8])> {
        let runs = text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
        runs.map(|run| (if run[0].is_ascii_digit() { b'0' } else { run[0] }, run.len(), run))
    }
    parts(a).cmp(parts(b))
}

/// Some bytes of a text. A negative `start` or `length` counts from its end.
fn substring(text: &str, start: i64, length: Option<i64>) -> String {
    let size = text.len() as i64;
    let start = if start < 0 { start + size } else { start }.clamp(0, size);
    let end = length.map_or(size, |length| length.saturating_add(if length < 0 { size } else { start }));
    String::from_utf8_lossy(&text.as_bytes()[start as usize..end.clamp(start, size) as usize]).into()
}

/// Splits at the parenthesis that closes one that was opened just before `text`.
fn closing(text: &str) -> Option<(&str, &str)> {
    let mut depth = 1;
    let end = text.bytes().position(|byte| {
        depth += i32::from(byte == b'(') - i32::from(byte == b')');
        depth == 0
    })?;
    Some((&text[..end], &text[end + 1..]))
}

/// What `CondorVersion` holds.
pub fn banner() -> String {
    format!("$CondorVersion: {VERSION} 2026-10-16 PackageID: jobcell-{} $", env!("CARGO_PKG_VERSION"))
}
