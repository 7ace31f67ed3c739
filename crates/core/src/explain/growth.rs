//! The shape of the climb that ends at the last of some samples.

use crate::recording::Sample;

/// Memory that comes faster than this, and without pauses, is a burst of allocation.
const BURST: f64 = 256.0 * (1 << 20) as f64;
/// Less than this many seconds of growth is not known to be steady.
const BRIEFEST_LEAK: f64 = 0.3;
/// An uneven climb within this many seconds is sudden, even if samples are too far apart to show how much so.
const SUDDEN: f64 = 5.0;
/// Growth for this many seconds is neither a burst nor an episode.
const LONG: f64 = 60.0;

#[derive(Debug, Clone, Copy)]
pub struct Growth {
    pub from: u64,
    pub to: u64,
    /// From the last sample at the foot of the climb.
    pub seconds: f64,
    /// The job's age at the foot.
    pub began: f64,
    /// The seconds less those in which the job waited for a CPU, which make a burst look slow.
    unhindered: f64,
    /// Whether the job is known to have rested for half of the climb, which in a burst it does not.
    has_rested: bool,
    /// Whether samples show that each third of the climb took its share of the time.
    is_even: bool,
}

impl Growth {
    /// The climb to `to` bytes at the age `end`.
    pub fn of(samples: &[Sample], end: f64, to: u64) -> Self {
        // What a job takes as it starts is no part of the climb.
        let settled = samples.iter().rposition(|sample| sample.seconds <= end / 10.0);
        let floor = settled.and_then(|first| samples[first..].iter().map(Sample::needed_bytes).min()).unwrap_or(0);
        let foot = samples.iter().rposition(|it| it.needed_bytes() <= floor + to.saturating_sub(floor) / 10);
        let climb = &samples[foot.unwrap_or(0)..];
        let start = foot.map_or(Sample::default(), |foot| samples[foot]);
        let (from, seconds) = (start.needed_bytes().min(to), (end - start.seconds).max(0.0));
        let [first, second] = [1, 2].map(|thirds| {
            let level = from + (to - from) / 3 * thirds;
            climb.iter().rfind(|sample| sample.needed_bytes() <= level).map_or(start.seconds, |sample| sample.seconds)
        });
        let last = climb.iter().find(|it| it.needed_bytes() >= to - (to - from) / 20).map_or(end, |it| it.seconds);
        let thirds = [first - start.seconds, second - first, last - second];
        let waited = |it: &Sample| it.cpu_pressure_seconds.or(it.throttled_seconds).unwrap_or(0.0);
        // A job with many threads always has one that waits.
        let cpu = |it: &Sample| it.cpu_seconds.unwrap_or(0.0);
        let (waited, ran) = climb.last().map_or((0.0, 0.0), |it| (waited(it) - waited(&start), cpu(it) - cpu(&start)));
        Self {
            from,
            to,
            seconds,
            began: start.seconds,
            unhindered: (seconds - waited).max(ran).min(seconds),
            has_rested: climb.last().is_some_and(|it| it.cpu_pressure_seconds.is_some())
                && waited + ran < seconds / 2.0,
            is_even: thirds.iter().all(|third| *third >= seconds / 10.0) && end - last <= seconds / 2.0,
        }
    }

    pub fn rise(&self) -> u64 {
        self.to - self.from
    }

    pub fn rate(&self) -> f64 {
        self.rise() as f64 / self.seconds.max(1e-3)
    }

    pub fn is_long(&self) -> bool {
        self.seconds >= LONG
    }

    fn is_burst(&self) -> bool {
        let is_quick = self.rise() as f64 > BURST * self.unhindered && !(self.has_rested && self.is_even);
        !self.is_long() && (self.unhindered < BRIEFEST_LEAK || is_quick)
    }

    fn is_episode(&self) -> bool {
        !self.is_long() && self.unhindered < self.began / 3.0
    }

    pub fn is_leak(&self) -> bool {
        self.is_even && self.rise() >= self.to / 10 && !self.is_burst() && !self.is_episode()
    }

    pub fn is_spike(&self) -> bool {
        self.rise() >= self.to / 5
            && (self.is_burst() || self.is_episode() || (!self.is_even && self.seconds <= SUDDEN))
    }
}
