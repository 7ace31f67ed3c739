//! A keeper's running account of what its job uses.

use std::{os::fd::BorrowedFd, time::Duration};

use jobcell_core::{
    Oom, OomLimit, Size, Stats, Usage,
    usage::{MemoryPeak, PeakEvidence},
};
use jobcell_sys::{Who, consumed};
use rustix::event::PollFlags;

use crate::{
    cgroup::{Cell, Headroom, Memory, OomWatch},
    failure::Failure,
    plan::Plan,
};

/// How long the OOM alarm is ignored after a false one. A job whose cache sits at its limit would sound it all the time.
const MUTE: Duration = Duration::from_millis(200);
/// A peak that is not worth another reading to make it smaller.
const SMALL: u64 = 2 << 20;
/// The age from which the pause between two samples is a small part of a job's life.
const WELL_SAMPLED: Duration = Duration::from_secs(60);

#[derive(Debug, Default)]
pub struct Meter {
    oom: OomWatch,
    headroom: Headroom,
    muted_until: Duration,
    /// Whether there has been a true alarm since the last wait for room.
    has_run_out: bool,
    peak: MemoryPeak,
    /// The most that the kernel was seen to hold for the job's files and the like, which it could have dropped.
    kernel_cache: u64,
    /// The job's own limit when it first ran out of memory there.
    reached: Option<Size>,
    main_ended: Option<Duration>,
    pub main_was_victim: bool,
    /// The last reading.
    totals: Option<(Oom, Usage)>,
}

impl Meter {
    pub fn begin(&mut self, cell: &Cell, plan: &Plan) -> Result<(), Failure> {
        self.oom = OomWatch::new(cell, plan.shared_counter.as_deref())?;
        Ok(())
    }

    pub fn muted_until(&self, now: Duration) -> Option<Duration> {
        Some(self.muted_until).filter(|until| *until > now)
    }

    pub fn alarm(&self, now: Duration) -> Option<(BorrowedFd<'_>, PollFlags)> {
        self.oom.alarm().filter(|_| self.muted_until(now).is_none() && !self.is_closed())
    }

    /// Answers the alarm, and says whether it was a true one.
    pub fn acknowledge(&mut self, now: Duration) -> bool {
        let is_true = self.oom.acknowledge();
        if !is_true {
            self.muted_until = now + MUTE;
        }
        self.has_run_out |= is_true;
        is_true
    }

    /// Waits for [`Headroom`], which must come before a reading, and says whether memory has run out since the last time.
    pub fn await_room(&mut self, cell: &Cell, plan: &Plan) -> bool {
        // The limits of a pool and of a group are around jobs alone, and not around their keepers.
        if plan.logs.is_none() && plan.frame_size.memory.is_none() {
            self.headroom.await_room(cell, self.has_run_out);
        }
        std::mem::take(&mut self.has_run_out)
    }

    /// The CPU time, if it has a limit, the OOM kills and the memory.
    pub fn sample(&mut self, cell: &Cell, plan: &Plan) -> (Duration, Oom, Option<Memory>) {
        let memory = cell.memory();
        memory.iter().for_each(|memory| self.peak.observe(memory.sample()));
        self.kernel_cache = self.kernel_cache.max(cell.kernel_cache(memory.as_ref()));
        let cpu = plan.policy.cpu_time.and_then(|_| cell.cpu_time()).unwrap_or_default();
        let oom = self.oom.read(cell, true);
        self.reached = self.reached.or(cell.size.memory.filter(|_| oom.limit == Some(OomLimit::Job)));
        (cpu, oom, memory)
    }

    /// `by_another` says that the main process died of a SIGKILL that was not ours.
    pub fn main_ended(&mut self, cell: &Cell, now: Duration, by_another: bool) {
        self.main_ended = Some(now);
        if by_another {
            // A second, and one more for each GiB that the process had to give back.
            let dying = Duration::from_secs(1 + (consumed(Who::Reaped).resident >> 30));
            self.main_was_victim = self.oom.took_main(cell, dying);
        }
    }

    pub fn stats(&mut self, cell: &Cell, now: Duration) -> Stats {
        let (memory_bytes, usage) = self.usage(cell, now, PeakEvidence::default());
        Stats { usage, memory_bytes, pids: cell.pids(), oom_kills: self.oom.read(cell, true).kills, ..Stats::default() }
    }

    /// Takes the last reading, unless it has been taken, and says whether it has done so.
    pub fn close(&mut self, cell: &Cell, now: Duration, output_lost: Option<u64>) -> bool {
        if self.is_closed() {
            return false;
        }
        let oom = self.oom.read(cell, false);
        let reaped = consumed(Who::Reaped);
        let evidence = PeakEvidence {
            // A process starts out with the size of the one that it came from.
            largest_process: Some(reaped.resident).filter(|size| *size > consumed(Who::Own).resident),
            io: Some(reaped.read + reaped.written),
            exhausted: oom.limit == Some(OomLimit::Job),
            ..PeakEvidence::default()
        };
        let (_, mut usage) = self.usage(cell, now, evidence);
        usage.cpu_seconds.get_or_insert(reaped.cpu.as_secs_f64());
        usage.memory_peak_bytes = usage.memory_peak_bytes.or(evidence.largest_process);
        (usage.io_read_bytes, usage.io_write_bytes) = (Some(reaped.read), Some(reaped.written));
        usage.output_lost_bytes = output_lost;
        self.totals = Some((oom, usage));
        true
    }

    pub fn may_have_missed_an_oom(&self) -> bool {
        self.oom.is_blind()
    }

    pub fn is_closed(&self) -> bool {
        self.totals.is_some()
    }

    pub fn totals(&self) -> (Oom, Usage) {
        self.totals.unwrap_or_default()
    }

    /// The memory that is needed now, and what the cgroups have counted so far.
    pub fn usage(&mut self, cell: &Cell, now: Duration, evidence: PeakEvidence) -> (Option<u64>, Usage) {
        // Before Linux 5.19, v2 keeps no peak. A job that has run out of memory has been at its limit.
        let reached = self.reached.or(cell.size.memory).filter(|_| evidence.exhausted);
        let with_cache = cell.memory_peak().or(reached.map(Size::bytes));
        let is_trifle = evidence.io == Some(0) && with_cache.is_some_and(|peak| peak < SMALL);
        let memory = if is_trifle { Some(Default::default()) } else { cell.memory() };
        memory.iter().for_each(|memory| self.peak.observe(memory.sample()));
        let mut usage = Usage::default();
        usage.wall_seconds = Some(self.main_ended.unwrap_or(now).as_secs_f64());
        usage.cpu_seconds = cell.cpu_time().map(|time| time.as_secs_f64());
        usage.cpu_throttled_seconds = cell.throttled_time().map(|time| time.as_secs_f64());
        let limit = cell.size.memory.filter(|_| with_cache.is_none()).map_or(u64::MAX, Size::bytes);
        let has_only_few_samples =
            evidence.io.is_some() && with_cache.or(evidence.largest_process).is_none() && now < WELL_SAMPLED;
        usage.memory_peak_bytes = self.peak.estimate(PeakEvidence {
            with_cache: with_cache.map(|peak| match evidence.exhausted || peak < SMALL {
                true => peak,
                false => peak.saturating_sub(self.kernel_cache.max(cell.kernel_cache(memory.as_ref()))),
            }),
            largest_process: evidence.largest_process.map(|size| size.min(limit)),
            unseen: if has_only_few_samples { consumed(Who::Own).resident } else { 0 },
            ..evidence
        });
        let sampled = usage.memory_peak_bytes.map(|peak| peak.max(self.peak.sampled_with_cache().min(limit)));
        usage.memory_peak_with_cache_bytes = with_cache.or(sampled);
        usage.refused_forks = cell.refused_forks();
        (memory.map(|memory| memory.sample().needed), usage)
    }
}
