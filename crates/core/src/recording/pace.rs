//! When a job is sampled next. The victim of an OOM kill is gone afterwards, so the evidence must be taken before.

use std::time::Duration;

use super::Sample;

/// A younger job is not recorded, unless it takes much of its memory.
const YOUTH: Duration = Duration::from_millis(250);
const QUICKEST: Duration = Duration::from_millis(5);
/// For a job that grows with no limit in sight, or whose memory moves about near its limit.
const BRISK: Duration = Duration::from_millis(100);
/// How long memory must have stayed the same before the keeper dozes.
const CALM: Duration = Duration::from_secs(4);
/// The time between the samples of a keeper that dozes.
pub const DOZE: Duration = Duration::from_secs(60);
/// The time between two looks of the process that wakes it.
pub const ROUND: Duration = Duration::from_secs(1);

/// Whether a job of this age, which needs this much, is worth recording.
pub fn is_worth_recording(age: Duration, needed: u64, limit: Option<u64>) -> bool {
    age >= YOUTH || limit.is_some_and(|limit| needed >= limit / 8)
}

/// Whether two amounts of memory differ by enough to look again.
pub fn differs(before: u64, now: u64) -> bool {
    before.abs_diff(now) > (before / 32).max(512 << 10)
}

/// The sample for the last [`ROUND`] that let a keeper doze, which says that the memory was as before until
/// then. The times are spread evenly over the doze.
pub fn end_of_calm(before: &Sample, after: &Sample) -> Option<Sample> {
    let seconds = after.seconds - ROUND.as_secs_f64();
    let share = (seconds - before.seconds) / (after.seconds - before.seconds);
    let between = |time: fn(&Sample) -> Option<f64>| Some(time(before)? + (time(after)? - time(before)?) * share);
    (share > 0.0).then(|| Sample {
        seconds,
        cpu_seconds: between(|it| it.cpu_seconds),
        throttled_seconds: between(|it| it.throttled_seconds),
        cpu_pressure_seconds: between(|it| it.cpu_pressure_seconds),
        memory_pressure_seconds: between(|it| it.memory_pressure_seconds),
        io_pressure_seconds: between(|it| it.io_pressure_seconds),
        largest: None,
        ..*before
    })
}

/// Follows a job's memory.
#[derive(Debug, Clone, Copy, Default)]
pub struct Pace {
    /// The time and the needed memory of the last sample.
    last: (Duration, u64),
    /// Since when the needed and the charged memory have been about these.
    calm: (Duration, [u64; 2]),
}

impl Pace {
    /// Counts the calm from `now`.
    pub fn disturb(&mut self, now: Duration) {
        self.calm.0 = now;
    }

    /// How long to pause after this sample, if not as long as usual. `may_doze` says that another process will wake the
    /// keeper when the charged memory [`differs`].
    pub fn after(&mut self, now: Duration, sample: &Sample, limit: Option<u64>, may_doze: bool) -> Option<Duration> {
        let (needed, charged) = (sample.needed_bytes(), sample.charged_bytes());
        let (then, before) = std::mem::replace(&mut self.last, (now, needed));
        if differs(self.calm.1[0], needed) || differs(self.calm.1[1], charged) {
            self.calm = (now, [needed, charged]);
        }
        let calm = now.saturating_sub(self.calm.0);
        let exceeds = |bytes: u64, eighths: u64| limit.is_some_and(|limit| bytes > limit / 8 * eighths);
        // At the limit, memory can take the place of cache with no change in the charge.
        if may_doze && calm >= CALM && !exceeds(charged, 7) {
            return Some(DOZE);
        }
        let time_to_grow = |bytes: u64| {
            let share = bytes as f64 / needed.checked_sub(before).filter(|growth| *growth > 0)? as f64;
            Duration::try_from_secs_f64(now.saturating_sub(then).as_secs_f64() * share).ok()
        };
        let by_growth = match limit {
            Some(limit) => time_to_grow((limit.saturating_sub(needed) / 4).max(limit / 32)).map(|it| it.max(QUICKEST)),
            None => time_to_grow((needed / 8).max(4 << 20)).map(|time| time.max(BRISK)),
        };
        let by_nearness = (exceeds(needed, 6) && calm < CALM / 4).then_some(BRISK);
        by_growth.into_iter().chain(by_nearness).min().filter(|pause| *pause < Duration::from_secs(1))
    }
}
