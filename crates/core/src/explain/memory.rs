//! Why memory ran out, or is about to.

use super::{
    Case, Cause, Explanation,
    growth::Growth,
    words::{rate, size, time},
};
use crate::{
    OomLimit,
    recording::{Census, Fill, Process, Sample},
};

/// A job that runs is only said to leak after this many seconds of growth, since it may just be loading its data.
const PATIENCE: f64 = 10.0;
/// The seconds before an OOM kill in which a sample tells what filled the memory.
const LAST_MOMENTS: f64 = 2.0;

pub fn diagnose(case: Case, it: &mut Explanation) {
    let (limits, oom) = (case.recording.limits, case.oom());
    if oom.kills == 0 {
        return warn(case, it);
    }
    let room = limits.memory_bytes.map(|limit| limit.saturating_add(limits.swap_bytes.unwrap_or(0)));
    let held = case.peak().map(|peak| format!("This job needed at most {}", size(peak)));
    match (oom.limit, limits.ancestor_memory_bytes.zip(case.peak())) {
        (Some(OomLimit::Job), _) => {
            let room = room.or(case.peak()).unwrap_or(0);
            exhausted(case, room, it);
            name_victim(case, it);
            advise(case, it, limits.memory_bytes.unwrap_or(room));
            return;
        }
        (Some(OomLimit::Ancestor), Some((shared, peak))) if peak < shared / 5 * 4 => {
            let (held, shared) = (held.unwrap_or_default(), size(shared));
            let others = format!("{held} of the {shared} that it shares with others in a cgroup: they held the rest.");
            it.find(Cause::Neighbour, others);
            it.say(
                "A higher --memory would not help: run it with fewer neighbours, or give those limits of their own.",
            );
        }
        (Some(OomLimit::Ancestor), Some((shared, _))) => {
            let most = format!("The job took most of the {} that a cgroup around it is limited to.", size(shared));
            it.find(Cause::AncestorLimit, most);
            let mut how = Explanation { processes: it.processes.clone(), ..Explanation::default() };
            exhausted(case, shared, &mut how);
            if how.causes != [Cause::MemoryLimit] {
                it.causes.extend(how.causes);
                it.sentences.extend(how.sentences);
            }
            it.say("A higher --memory would not help: raise that limit, which in a queue is the agent's --memory.");
        }
        (Some(OomLimit::Ancestor), None) => {
            let unknown = "A cgroup around the job reached its limit. How much of that was the job's is unknown.";
            it.find(Cause::AncestorLimit, unknown.into());
        }
        (Some(OomLimit::Host), _) => {
            it.find(Cause::HostMemory, "No limit was reached: the whole machine ran out of memory.".into());
            held.into_iter().for_each(|held| it.say(held + "."));
        }
        (Some(OomLimit::Unknown) | None, _) => {
            it.find(Cause::MemoryLimit, "Memory ran out, and whose limit it was is unknown.".into());
        }
    }
    name_victim(case, it);
}

/// Tells what filled a limit of `room` bytes.
fn exhausted(case: Case, room: u64, it: &mut Explanation) {
    let recording = case.recording;
    let end = recording.signs.oom_seconds.unwrap_or(case.age());
    let samples = &recording.samples[..recording.samples.partition_point(|sample| sample.seconds <= end)];
    // The kill has freed memory, so the climb ends at the fullest of the last samples.
    let recent = samples.iter().filter(|sample| sample.seconds >= end - LAST_MOMENTS);
    let fullest = recent.max_by_key(|sample| sample.needed_bytes()).copied().unwrap_or_default();
    let has_fallen = samples.len() > 1 && samples[samples.len() - 1].needed_bytes() < fullest.needed_bytes() / 10 * 9;
    let climb = &samples[..samples.len() - usize::from(has_fallen)];
    let climb = match fullest.needed_bytes() >= room / 4 * 3 {
        true => &climb[..climb.partition_point(|sample| sample.seconds <= fullest.seconds)],
        false => climb,
    };
    let largest = it.processes.first().and_then(|process| Some((process.name, process.memory_bytes?)));
    let largest_bytes = largest.map_or(0, |(_, bytes)| bytes);

    if fullest.shared_bytes >= (fullest.needed_bytes() / 2).max(room / 4) && largest_bytes < room / 2 {
        return shared_memory(case, &fullest, it);
    }
    let growth = Growth::of(climb, end, room);
    if let Some(census) = recording.census.filter(|census| is_crowd(census, largest_bytes, &fullest, room)) {
        crowd(&census, largest_bytes, room, it);
        let tasks = |sample: Option<&Sample>| sample.and_then(|sample| sample.tasks);
        let [first, last] = [climb.iter().find(|sample| sample.seconds >= growth.began), climb.last()].map(tasks);
        if growth.is_leak() && growth.is_long() && first >= last {
            let steadily = format!("Memory grew steadily for {}, by {}", time(growth.seconds), rate(growth.rate()));
            it.find(Cause::Leak, format!("{steadily}, while they became no more: each may leak."));
        }
        return;
    }
    let is_accounted_for = fullest.needed_bytes().max(largest_bytes) >= room / 2;
    let (from, limit, seconds) = (size(growth.from), size(room), time(growth.seconds));
    if is_accounted_for && growth.is_leak() {
        let rate = rate(growth.rate());
        it.find(
            Cause::Leak,
            format!("Memory grew steadily for {seconds}, by {rate}, from {from} to the {limit} limit."),
        );
    } else if is_accounted_for && growth.is_spike() && growth.began >= 1.0 {
        let before = time(growth.began);
        it.find(
            Cause::Spike,
            format!("After {before}, memory jumped from {from} to the {limit} limit within {seconds}."),
        );
    } else if is_accounted_for && growth.is_spike() {
        it.find(Cause::Spike, format!("Memory shot up to the {limit} limit within {} of the start.", time(end)));
    } else if is_accounted_for {
        let why = format!("It needed more than {limit}. The samples show neither steady growth nor a sudden rise.");
        it.find(Cause::MemoryLimit, why);
    } else if let Some(kernel) = fullest.kernel_bytes.filter(|kernel| *kernel >= room / 2) {
        let why = format!("The kernel held {} of the {limit} for it, as for threads, pipes or sockets.", size(kernel));
        it.find(Cause::MemoryLimit, why);
    } else {
        let seen = size(fullest.needed_bytes());
        it.find(Cause::MemoryLimit, format!("What filled the limit is unknown: the last samples show only {seen}."));
    }
    if let Some((name, bytes)) = largest.filter(|(_, bytes)| *bytes >= room / 4) {
        it.say(format!("The largest process was {name}, with {}.", size(bytes)));
    }
}

fn shared_memory(case: Case, fullest: &Sample, it: &mut Explanation) {
    let (shared, own) = (fullest.shared_bytes, size(fullest.anonymous_bytes));
    let what = match case.recording.signs.dev_shm {
        Some(fill) if fill.used_bytes >= shared / 2 => "Files in /dev/shm",
        Some(_) => "Shared memory or files in a tmpfs other than /dev/shm",
        None => "Files in /dev/shm or another tmpfs, or shared memory,",
    };
    let held =
        format!("{what} held {} at the last look, which counts as memory; the processes held {own}.", size(shared));
    it.find(Cause::SharedMemory, held);
}

fn is_crowd(census: &Census, largest: u64, fullest: &Sample, room: u64) -> bool {
    let all = census.memory_bytes;
    // After a fork, each process counts the pages that it shares, and the sizes say little.
    let is_sound = all >= room / 2 && all / 3 * 2 <= fullest.needed_bytes().max(room);
    let are_alike = census.namesakes.count > 1 && census.namesakes.memory_bytes / 3 * 2 >= largest;
    is_sound && largest < room / 5 * 3 && (are_alike || largest < all / 5 * 2)
}

fn crowd(census: &Census, largest: u64, room: u64, it: &mut Explanation) {
    let (count, who, bytes) = match census.namesakes {
        alike if alike.count > 1 && alike.memory_bytes >= census.memory_bytes / 2 => {
            (alike.count, format!("{} processes", alike.name), alike.memory_bytes)
        }
        _ => (census.count, "processes".into(), census.memory_bytes),
    };
    let (together, most) = (size(bytes.min(room)), size(largest));
    it.find(Cause::ManyProcesses, format!("{count} {who} ran at once and held {together}, none more than {most}."));
    let fitting = (room / largest.max(1)).min(count.saturating_sub(1).into()).max(1);
    it.say(format!("At most {fitting} of that size would fit, and fewer if they were still growing."));
}

fn name_victim(case: Case, it: &mut Explanation) {
    let named = |victim: &Process| match victim.pid {
        Some(pid) => format!("{} (pid {pid})", victim.name),
        None => victim.name.to_string(),
    };
    let victims: Vec<_> = it.processes.iter().filter(|process| process.victim).map(named).collect();
    if victims.is_empty() {
        return it.say("Which process the kernel killed is unknown.");
    }
    let doubt = if case.recording.signs.victim_is_inferred { " most likely" } else { "" };
    let is_measured = it.processes.iter().all(|process| !process.victim || process.memory_bytes.is_some());
    let is_bystander = is_measured && !it.processes[0].victim && !it.causes.contains(&Cause::ManyProcesses);
    let remark = if is_bystander { ", which was not the largest" } else { "" };
    it.say(format!("The kernel{doubt} killed {}{remark}.", victims.join(" and ")));
}

/// A job that was killed has not shown how much it needs, so the amount is only a next step.
fn advise(case: Case, it: &mut Explanation, limit: u64) {
    it.say(match it.causes.first() {
        Some(Cause::Leak) => "If that is a leak, more memory only puts off the end: look for what it keeps.",
        Some(Cause::ManyProcesses) => "Run fewer at a time, as with a lower -j, or give the job more memory.",
        Some(Cause::SharedMemory) => "Remove such files sooner, write them to a disk, or give the job more memory.",
        _ => "How much it needs is unknown, since it was stopped on the way: --grow-memory finds out.",
    });
    if limit > 0 {
        it.suggest_memory(case, limit);
    }
}

/// Finds what has gone wrong, or soon will, with no OOM kill.
fn warn(case: Case, it: &mut Explanation) {
    let recording = case.recording;
    let has_succeeded = case.report.is_some_and(|report| report.success());
    let is_full = |fill: &Fill| fill.size_bytes > 0 && fill.used_bytes >= fill.size_bytes / 50 * 49;
    if let Some(fill) = recording.signs.dev_shm.filter(|fill| is_full(fill) && !has_succeeded) {
        let full = format!("/dev/shm was full at {}, where a write fails or raises SIGBUS.", size(fill.size_bytes));
        it.find(Cause::SharedMemory, full);
        it.say("Remove its files sooner, or write them to a disk.");
    }
    let (Some(limit), Some(last), None) = (recording.limits.memory_bytes, recording.samples.last(), case.report) else {
        return;
    };
    let growth = Growth::of(&recording.samples, last.seconds, last.needed_bytes());
    let left = limit.saturating_sub(growth.to) as f64 / growth.rate();
    let lately = recording.samples.iter().rfind(|sample| sample.seconds <= last.seconds - growth.seconds / 8.0);
    let still_grows = lately.is_some_and(|lately| lately.needed_bytes() < growth.to - growth.rise() / 50);
    if !growth.is_leak() || !still_grows || growth.rise() < limit / 10 {
        return;
    }
    let (seconds, rate, now) = (time(growth.seconds), rate(growth.rate()), size(growth.to));
    it.say(format!("Memory has grown steadily for {seconds}, by {rate}, to {now}."));
    it.say(format!(
        "At this rate it reaches its {} limit in {}: `jobcell resize` raises that.",
        size(limit),
        time(left)
    ));
    if growth.seconds < PATIENCE || left > growth.seconds {
        return it.say("It is too early to tell a leak from a job that is loading its data.");
    }
    if last.shared_bytes >= growth.to / 2 {
        shared_memory(case, last, it);
    } else {
        it.causes.push(Cause::Leak);
    }
    it.suggest_memory(case, limit);
}
