//! What holds a job up without killing it.

use super::{
    Case, Cause, Explanation,
    words::{size, time},
};
use crate::verdict::counted;
use crate::{CleanupState, recording::Sample};

/// A shorter wait in the kernel, in seconds, may be that for a busy disk.
const STUCK: f64 = 5.0;
/// Less than this is read again by jobs that are well.
const LEAST_REFAULTED: u64 = 32 << 20;

pub fn stuck(case: Case, it: &mut Explanation) {
    let has_succeeded = case.report.is_some_and(|report| report.success());
    let left = case.report.filter(|report| report.cleanup.state == CleanupState::Stuck).map(|it| &it.cleanup.left);
    let unkillable = left.into_iter().flatten().find(|left| left.starts_with("process "));
    let waiting = case.recording.signs.waiting.filter(|waiting| waiting.seconds >= STUCK && !has_succeeded);
    if let Some(waiting) = waiting {
        let place = waiting.function.map(|function| format!(", in {function},")).unwrap_or_default();
        let (name, pid, seconds) = (waiting.name, waiting.pid, time(waiting.seconds));
        it.find(Cause::Stuck, format!("{name} (pid {pid}) had waited in the kernel{place} for at least {seconds}."));
    } else if let Some(process) = unkillable {
        it.find(Cause::Stuck, format!("The {} did not die of SIGKILL.", crate::Text::new(process)));
    } else {
        return;
    }
    it.say("No limit causes that: look for a filesystem or a device that does not answer.");
}

pub fn pids(case: Case, it: &mut Explanation) {
    let (limit, signs) = (case.recording.limits.pids, case.recording.signs);
    let refused = case.report.and_then(|report| report.usage.refused_forks).or(signs.refused_forks);
    let Some(refused @ 1..) = refused else { return };
    it.find(
        Cause::PidsLimit,
        format!("A pids limit refused {}.", counted(refused, "fork or thread", "forks or threads")),
    );
    match limit.zip(signs.most_tasks) {
        Some((limit, most)) if most >= limit - limit / 5 => {
            it.say(format!("The job had {most} processes and threads at once, and its limit is {limit}."));
            it.suggest("--pids", limit.saturating_mul(2).min(1 << 22));
        }
        Some((limit, most)) => it.say(format!(
            "The job was seen with {most} processes and threads of its {limit}, so the limit may be that of a cgroup around it."
        )),
        None => {}
    }
}

/// Thrashing is the cache turning over again and again at the limit. One pass over a large file reads nothing twice.
pub fn thrashing(case: Case, it: &mut Explanation) {
    // On the way to an OOM kill, the kernel drops even the job's programs.
    let Some(limit) = case.recording.limits.memory_bytes.filter(|_| case.oom().kills == 0) else { return };
    let (mut seconds, mut refaulted, mut stalled, mut cache, mut needed) = (0.0, 0u64, 0.0, 0, 0);
    for [before, after] in case.recording.samples.array_windows::<2>() {
        let more = after.refaulted_bytes.unwrap_or(0).saturating_sub(before.refaulted_bytes.unwrap_or(0));
        if more > 0 && before.charged_bytes().max(after.charged_bytes()) >= limit / 8 * 7 {
            let pressure = |sample: &Sample| sample.memory_pressure_seconds.unwrap_or(0.0);
            seconds += after.seconds - before.seconds;
            stalled += pressure(after) - pressure(before);
            refaulted = refaulted.saturating_add(more);
            let fuller = if after.charged_bytes() >= limit / 8 * 7 { after } else { before };
            (cache, needed) = (fuller.cache_bytes, fuller.needed_bytes());
        }
    }
    let is_squeezed = needed >= limit / 4 * 3 || stalled >= seconds / 5.0;
    // A whole turn of the cache at least every ten seconds, or else time lost.
    let is_brisk = refaulted as f64 >= cache as f64 * seconds / 10.0 || stalled >= seconds / 10.0;
    if seconds >= 1.0 && refaulted >= cache.saturating_mul(3).max(LEAST_REFAULTED) && is_squeezed && is_brisk {
        let (seconds, again, room) = (time(seconds), size(refaulted), size(cache));
        let why = format!("For {seconds} at its {} limit, with {room} left for cache,", size(limit));
        it.find(Cause::Thrashing, format!("{why} it read {again} again that the kernel had had to drop."));
        if stalled >= 0.1 {
            it.say(format!("It waited {} for memory.", time(stalled)));
        }
        it.suggest_memory(case, limit);
    }
}

pub fn throttling(case: Case, it: &mut Explanation) {
    let last = case.recording.samples.last().and_then(|sample| sample.throttled_seconds);
    let throttled = case.report.and_then(|report| report.usage.cpu_throttled_seconds).or(last);
    let Some((cpus, throttled)) = case.recording.limits.cpus.zip(throttled) else { return };
    let age = case.age();
    if throttled < (age / 4.0).max(0.5) {
        return;
    }
    let held = format!("--cpus {cpus} held it back for {} in {}, summed over CPUs.", time(throttled), time(age));
    let whole = cpus.millis().div_ceil(1000);
    match case.recording.signs.most_runnable {
        Some(threads) if threads > whole => {
            it.find(Cause::TooManyThreads, format!("{threads} threads were ready to run at once, and {held}"));
            it.say(format!(
                "They spend the quota early and then all stand still: use {whole}, or give the job more CPUs."
            ));
            it.suggest_cpus(case, cpus, threads);
        }
        _ => {
            it.find(Cause::CpuLimit, format!("The limit of {held}"));
            it.suggest_cpus(case, cpus, if cpus.millis() % 1000 == 0 { whole * 2 } else { whole });
        }
    }
}
