//! The flight recorder. It costs a job nothing until that is [worth recording](pace::is_worth_recording), and then a
//! few pages of its keeper's memory, which outlives any agent.

mod census;
mod evidence;

use std::time::Duration;

use jobcell_core::{
    Oom, OomLimit, Resize, Size, Usage,
    recording::{
        Borrowed, Largest, Limits, Recording, Sample, Signs,
        pace::{self, Pace},
        tape,
    },
};
use jobcell_sys::Paged;
use rustix::process::Pid;

use self::{census::Roll, evidence::Findings};
use crate::{
    cgroup::{Cell, Dir, Memory, number},
    plan::Plan,
};

/// The report of a job that has ended sooner, and met with no trouble, has no recording.
const KEPT_FROM: Duration = Duration::from_secs(1);
/// The pause after a census, for each process in it. It keeps a job of many from taking its keeper's time.
const PAUSE_FOR_EACH: Duration = Duration::from_micros(400);
/// The longest time between two censuses of a job that is sampled.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// A keeper shares its caller's memory, so it must drop this before it exits.
#[derive(Default)]
pub struct Recorder {
    tape: Option<Paged<State, Sample>>,
    is_dozing: bool,
}

#[derive(Default)]
struct State {
    pace: Pace,
    limits: Limits,
    signs: Signs,
    findings: Findings,
    /// The needed memory at the last census.
    counted: u64,
    /// Whether the next sample is to come with a census.
    is_alerted: bool,
    /// Whether the last sample began a doze.
    has_dozed: bool,
    has_ended: bool,
}

/// A job at one of its keeper's samples.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub plan: &'a Plan,
    pub cell: &'a Cell<'a>,
    pub now: Duration,
    pub oom: Oom,
    /// Unless it has been reaped.
    pub main: Option<Pid>,
    pub is_suspended: bool,
}

impl Moment<'_> {
    fn limits(&self) -> Limits {
        let (own, frame): (Resize, Resize) = (self.cell.size, self.plan.frame_size);
        Limits {
            memory_bytes: own.memory.or(frame.memory).map(Size::bytes),
            swap_bytes: self.plan.spec.swap.map(Size::bytes),
            cpus: own.cpus.or(frame.cpus),
            pids: own.pids.into_iter().chain(frame.pids).min(),
            ancestor_memory_bytes: None,
        }
    }
}

impl Recorder {
    fn begin(&mut self) -> Option<&mut Paged<State, Sample>> {
        if self.tape.is_none() {
            self.tape = Paged::new(tape::LENGTH).ok();
        }
        self.tape.as_mut()
    }

    /// Takes a sample. Returns how long to pause after it, if not as long as usual.
    pub fn observe(&mut self, moment: Moment, memory: Memory) -> Option<Duration> {
        let is_worth_it = || pace::is_worth_recording(moment.now, memory.sample().needed, moment.limits().memory_bytes);
        (self.tape.is_some() || moment.oom.kills > 0 || is_worth_it()).then(|| self.record(moment, memory)).flatten()
    }

    #[inline(never)]
    fn record(&mut self, moment: Moment, memory: Memory) -> Option<Duration> {
        let Moment { plan, now, .. } = moment;
        let tape = self.begin()?;
        let (state, samples) = tape.parts_mut();
        let last = samples.last().copied().unwrap_or_default();
        let mut sample = read(moment, memory);
        state.limits = Limits { ancestor_memory_bytes: state.limits.ancestor_memory_bytes, ..moment.limits() };
        state.signs.most_tasks = state.signs.most_tasks.max(sample.tasks);
        let has_news = moment.oom.kills > state.signs.oom.kills
            || state.is_alerted
            || pace::differs(last.needed_bytes(), sample.needed_bytes());
        let is_throttled = sample.throttled_seconds > Some(last.throttled_seconds.unwrap_or(0.0));
        if state.needs_census(moment, &sample, is_throttled) {
            state.take_census(moment, &mut sample, is_throttled);
        }
        [sample.read_bytes, sample.written_bytes] = state.findings.io;
        let may_doze = plan.sentry.is_some() && state.signs.waiting.is_none();
        let pause = state.pace.after(now, &sample, state.limits.memory_bytes, may_doze);
        let (has_dozed, would_doze) = (state.has_dozed, pause == Some(pace::DOZE));
        let is_watched = (has_dozed || would_doze) && parent() == plan.sentry;
        state.has_dozed = would_doze && is_watched;
        for sample in (has_dozed && is_watched && has_news)
            .then(|| pace::end_of_calm(&last, &sample))
            .flatten()
            .iter()
            .chain([&sample])
        {
            if tape.parts().1.len() == tape::LENGTH {
                tape::thin(tape.parts_mut().1);
                tape.pop();
            }
            tape.push(*sample);
        }
        self.is_dozing = would_doze && is_watched;
        pause.filter(|_| is_watched || !would_doze)
    }

    pub fn is_dozing(&self) -> bool {
        self.is_dozing
    }

    pub fn rouse(&mut self, now: Duration) {
        self.is_dozing = false;
        self.tape.iter_mut().for_each(|tape| tape.parts_mut().0.pace.disturb(now));
    }

    /// Whether the needed memory has changed since the last census. Cache that sits at the limit does not change it.
    pub fn has_news(&self, cell: &Cell) -> bool {
        let counted = self.tape.as_ref().map_or(0, |tape| tape.parts().0.counted);
        cell.memory().is_some_and(|memory| pace::differs(counted, memory.sample().needed))
    }

    /// Has the next sample come with a census, however young the job is.
    #[inline(never)]
    pub fn alert(&mut self) {
        self.begin().into_iter().for_each(|tape| tape.parts_mut().0.is_alerted = true);
    }

    /// Completes the recording, or drops it. `victim` is the main process, if the OOM killer took that.
    pub fn close(&mut self, moment: Moment, usage: &Usage, victim: Option<Pid>) {
        let is_long = moment.now >= KEPT_FROM || usage.cpu_throttled_seconds >= Some(KEPT_FROM.as_secs_f64() / 2.0);
        if (is_long && self.tape.is_some()) || moment.oom.kills > 0 || usage.refused_forks > Some(0) {
            self.complete(moment, usage.refused_forks, victim);
        } else {
            self.tape = None;
        }
    }

    #[inline(never)]
    fn complete(&mut self, moment: Moment, refused_forks: Option<u64>, victim: Option<Pid>) {
        let Some((state, _)) = self.begin().map(Paged::parts_mut).filter(|(state, _)| !state.has_ended) else { return };
        state.limits = Limits { ancestor_memory_bytes: state.limits.ancestor_memory_bytes, ..moment.limits() };
        state.has_ended = true;
        state.note_refusals(moment.cell, refused_forks);
        if moment.oom.kills > state.signs.oom.kills {
            state.note_kill(moment, &Roll::default());
        }
        if moment.oom.kills > 0 {
            let room = state.limits.memory_bytes.filter(|_| moment.oom.limit == Some(OomLimit::Job));
            let room = room.map(|limit| limit.saturating_add(state.limits.swap_bytes.unwrap_or(0)));
            state.findings.amend(victim.map(|pid| (pid, moment.plan)), room, &mut state.signs);
        }
    }

    /// Lends the recording to `use_it`, if there is one.
    #[inline(never)]
    pub fn with<T>(&self, use_it: impl FnOnce(Option<&Borrowed>) -> T) -> T {
        let Some((state, samples)) = self.tape.as_ref().map(Paged::parts) else { return use_it(None) };
        let roll = state.findings.telling(state.has_ended);
        let processes = roll.processes();
        let (limits, signs, census) = (state.limits, state.signs, Some(roll.census).filter(|it| it.count > 0));
        use_it(Some(&Recording { limits, samples, processes: &processes, census, signs, member: None }))
    }

    pub fn is_empty(&self) -> bool {
        self.tape.is_none()
    }
}

impl State {
    fn needs_census(&self, moment: Moment, sample: &Sample, is_throttled: bool) -> bool {
        let last = self.findings.latest.census;
        let since = Duration::try_from_secs_f64(sample.seconds - last.seconds).unwrap_or_default();
        let is_restless = is_throttled || self.signs.waiting.is_some();
        let routine = (moment.now / 3).min(if is_restless { LONGEST_PAUSE / 10 } else { LONGEST_PAUSE });
        let has_cause = self.is_alerted || pace::differs(self.counted, sample.needed_bytes()) || since >= routine;
        moment.oom.kills > self.signs.oom.kills || (has_cause && since >= PAUSE_FOR_EACH * last.count)
    }

    #[inline(never)]
    fn take_census(&mut self, moment: Moment, sample: &mut Sample, is_throttled: bool) {
        let wants_shm = moment.plan.namespaces && sample.shared_bytes >= 1 << 20;
        let roll = Roll::call(moment, &self.findings.latest, is_throttled, wants_shm);
        (self.is_alerted, self.counted) = (false, sample.needed_bytes());
        let largest = roll.processes().first().copied();
        sample.largest = largest.and_then(|it| Some(Largest { name: it.name, memory_bytes: it.memory_bytes? }));
        let signs = &mut self.signs;
        signs.waiting = roll.longest_wait();
        signs.most_runnable = signs.most_runnable.max(is_throttled.then_some(roll.runnable));
        signs.dev_shm = signs.dev_shm.into_iter().chain(roll.dev_shm).max_by_key(|fill| fill.used_bytes);
        self.note_refusals(moment.cell, moment.cell.refused_forks());
        if moment.oom.kills > self.signs.oom.kills {
            self.note_kill(moment, &roll);
        }
        self.findings.enter(&roll, sample);
    }

    fn note_refusals(&mut self, cell: &Cell, refused_forks: Option<u64>) {
        self.signs.refused_forks = refused_forks.filter(|forks| *forks > 0);
        if self.signs.refused_forks.is_some() {
            self.signs.most_tasks = self.signs.most_tasks.max(cell.pids_peak().map(|peak| peak as u32));
        }
    }

    fn note_kill(&mut self, moment: Moment, after: &Roll) {
        let kills = moment.oom.kills - self.signs.oom.kills;
        (self.signs.oom, self.signs.oom_seconds) = (moment.oom, Some(moment.now.as_micros() as f64 / 1e6));
        self.limits.ancestor_memory_bytes = moment.cell.ancestors_memory_limit();
        let limit = self.limits.memory_bytes.or(self.limits.ancestor_memory_bytes);
        self.signs.victim_is_inferred = self.findings.inquest(moment, after, kills, limit);
    }
}

/// Our parent's number outside our namespace.
#[inline(never)]
fn parent() -> Option<u64> {
    let mut parent = None;
    let look = |line: &[u8]| parent = line.strip_prefix(b"PPid:\t").and_then(number).or(parent);
    Dir::open(c"/proc").and_then(|proc| proc.each_line(c"self/status", look)).ok().and(parent)
}

fn read(Moment { plan, cell, now, .. }: Moment, memory: Memory) -> Sample {
    let seconds = |time: Option<Duration>| time.map(|time| time.as_secs_f64());
    let [cpu_pressure_seconds, memory_pressure_seconds, io_pressure_seconds] = cell.pressure().map(seconds);
    Sample {
        seconds: now.as_micros() as f64 / 1e6,
        anonymous_bytes: memory.anonymous,
        shared_bytes: memory.shared,
        swap_bytes: memory.swapped,
        cache_bytes: memory.cache,
        kernel_bytes: cell.kernel_memory(&memory),
        refaulted_bytes: memory.refaults.map(|pages| pages.saturating_mul(plan.page_size)),
        cpu_seconds: seconds(cell.cpu_time()),
        throttled_seconds: seconds(cell.throttled_time()),
        cpu_pressure_seconds,
        memory_pressure_seconds,
        io_pressure_seconds,
        tasks: cell.pids().map(|tasks| tasks as u32),
        ..Sample::default()
    }
}
