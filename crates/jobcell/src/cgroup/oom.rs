//! Whether the OOM killer has killed a process of the job, and at whose limit. Nothing here allocates.
//!
//! Only a counter of kills says that one happened. Events say whose limit it was. A kill in a cgroup that the job has
//! made, at a limit that the job has set, is the job's own business and does not count.

use std::{
    os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
    time::Duration,
};

use jobcell_core::{Oom, OomLimit};
use rustix::{
    event::{EventfdFlags, PollFlags, eventfd},
    fs::OFlags,
    io,
};

use super::{
    Cell, Dir, Roles, Version,
    cell::Group,
    dir::{fields, number, reread},
    tree,
};
use crate::{
    failure::{Failure, Step, at},
    patience::persist,
};

/// Watches one job. What it has once seen, it keeps.
#[derive(Debug, Default)]
pub struct OomWatch {
    source: Source,
    seen: Oom,
    /// When the count was last seen to rise.
    last_kill: Option<Duration>,
    /// Whether the count of kills could not be read the last time.
    is_blind: bool,
}

#[derive(Debug, Default)]
enum Source {
    #[default]
    None,
    V1 {
        control: OwnedFd,
        own: Option<Events>,
        /// An ancestor's OOM is announced to the job and to its parent, the job's own only to the job.
        parent: Option<Events>,
        /// The kills on the whole host before the job first reached its limit.
        host_kills: Option<u64>,
    },
    V2 {
        events: OwnedFd,
        /// `oom` and `oom_kill` when they were last read.
        last: [Option<u64>; 2],
        /// The OOMs at the ancestors' limits before the job began.
        above: u64,
    },
    /// The job has no memory cgroup, so there is only the counter of kills that it shares with its caller.
    Shared { counter: OwnedFd, before: u64 },
}

/// The OOM notifications of a v1 cgroup.
#[derive(Debug)]
struct Events {
    fd: OwnedFd,
    count: u64,
}

impl Events {
    /// `None` on kernels that have dropped the interface.
    fn listen(dir: &Dir, control: impl AsFd) -> Option<Self> {
        let fd = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).ok()?;
        dir.write("cgroup.event_control", format_args!("{} {}", fd.as_raw_fd(), control.as_fd().as_raw_fd())).ok()?;
        Some(Self { fd, count: 0 })
    }

    fn count(&mut self) -> u64 {
        let mut new = [0; 8];
        let _ = io::read(&self.fd, &mut new);
        self.count += u64::from_ne_bytes(new);
        self.count
    }
}

fn kills_in(file: impl AsFd) -> Option<u64> {
    reread(file, |text| fields(text, ["oom_kill"])[0].unwrap_or(0)).ok()
}

impl OomWatch {
    /// Begins to watch, before the job has a process. `shared` is the caller's own counter.
    pub fn new(cell: &Cell, shared: Option<&std::ffi::CStr>) -> Result<Self, Failure> {
        let source = match cell.group(Roles::MEMORY) {
            Some(group) if group.place.version == Version::V1 => Self::v1(group).map_err(at(Step::Watch))?,
            Some(group) => {
                let events = group.dir.file("memory.events", OFlags::RDONLY).map_err(at(Step::Watch))?;
                // A file that has never been read counts as changed.
                let last = reread(&events, |text| fields(text, ["oom", "oom_kill"])).map_err(at(Step::Watch))?;
                Source::V2 { events, last, above: ooms_above(group).0 }
            }
            None => {
                let counter = shared.and_then(|path| rustix::fs::open(path, OFlags::CLOEXEC, 0.into()).ok());
                let shared = |counter| Some(Source::Shared { before: kills_in(&counter)?, counter });
                counter.and_then(shared).unwrap_or_default()
            }
        };
        Ok(Self { source, ..Self::default() })
    }

    fn v1(group: &Group) -> io::Result<Source> {
        let control = group.dir.file("memory.oom_control", OFlags::RDONLY)?;
        // The setting is inherited, and with it a job would hang at its limit.
        if reread(&control, |text| fields(text, ["oom_kill_disable"]))? == [Some(1)] {
            group.dir.write("memory.oom_control", 0)?;
        }
        // The parent first, so that an event between the two is never taken for the job's own.
        let parent = group.parent.file("memory.oom_control", OFlags::RDONLY).ok();
        let parent = parent.and_then(|control| Events::listen(&group.parent, control));
        let own = Events::listen(&group.dir, &control);
        Ok(Source::V1 { control, own, parent, host_kills: None })
    }

    /// What becomes ready when there may be news.
    pub fn alarm(&self) -> Option<(BorrowedFd<'_>, PollFlags)> {
        match &self.source {
            Source::V1 { own: Some(own), .. } => Some((own.fd.as_fd(), PollFlags::IN)),
            Source::V2 { events, .. } => Some((events.as_fd(), PollFlags::PRI)),
            _ => None,
        }
    }

    /// Silences the alarm, and says whether it was about an OOM: v2 also sounds it for each reclaim at the limit.
    pub fn acknowledge(&mut self) -> bool {
        match &mut self.source {
            Source::V1 { own: Some(own), .. } => own.count() > 0,
            Source::V2 { events, last, .. } => {
                let now = reread(&*events, |text| fields(text, ["oom", "oom_kill"])).unwrap_or(*last);
                std::mem::replace(last, now) != now
            }
            _ => false,
        }
    }

    /// Whether memory has ever run out at the cell's own limit, whoever was killed for it.
    pub fn has_reached_own_limit(&mut self, cell: &Cell) -> bool {
        match (&mut self.source, cell.group(Roles::MEMORY)) {
            (Source::V1 { own: Some(own), parent, .. }, _) => own.count() > parent.as_mut().map_or(0, Events::count),
            (Source::V2 { .. }, Some(group)) => group.dir.fields("memory.events.local", ["oom"])[0] > Some(0),
            _ => false,
        }
    }

    /// Whether a kill may have been missed.
    pub fn is_blind(&self) -> bool {
        self.is_blind && self.seen.kills == 0
    }

    /// Reads the counters. `goes_on` says that this is not the last time.
    pub fn read(&mut self, cell: &Cell, goes_on: bool) -> Oom {
        let mut counted = None;
        persist(|| {
            counted = self.count(cell, goes_on);
            goes_on || counted.is_some()
        });
        self.is_blind = counted.is_none();
        // Later events may be a neighbour's, so whose limit it was is only revised with a new kill.
        if let Some((kills, limit)) = counted.filter(|(kills, _)| *kills > self.seen.kills) {
            let limit = if self.seen.limit == Some(OomLimit::Job) { OomLimit::Job } else { limit };
            (self.seen, self.last_kill) = (Oom { kills, limit: Some(limit) }, Some(jobcell_sys::now()));
        }
        self.seen
    }

    /// The kills so far and whose limit caused them, unless they cannot be read.
    fn count(&mut self, cell: &Cell, goes_on: bool) -> Option<(u64, OomLimit)> {
        Some(match (&mut self.source, cell.group(Roles::MEMORY)) {
            (Source::V1 { control, own, parent, host_kills }, Some(group)) => {
                // The kernel announces an OOM before it kills, and to the parent before the job.
                let direct = kills_in(&*control)?;
                let events = own.as_mut().map(Events::count);
                let above = parent.as_mut().filter(|_| events > Some(0)).map(Events::count);
                let limit = match (events, above) {
                    (Some(0), _) => OomLimit::Host,
                    (Some(_), _) if cell.size.memory.is_none() => OomLimit::Ancestor,
                    (Some(own), Some(above)) if own > above => OomLimit::Job,
                    (Some(_), Some(_)) => OomLimit::Ancestor,
                    _ => OomLimit::Unknown,
                };
                let mut kills = 0;
                if events > Some(0) {
                    tree::each(&group.dir, |dir| {
                        kills += dir.fields("memory.oom_control", ["oom_kill"])[0].unwrap_or(0)
                    });
                } else {
                    kills = direct + kills_by_host(&group.dir, 0);
                    if goes_on && cell.size.memory.is_some() {
                        *host_kills = kills_on_host();
                    }
                }
                // The count of a cgroup that the job made is lost with it. A kill at the job's limit was in the job.
                let vanished = limit == OomLimit::Job && kills == 0 && !goes_on && host_kills.is_some();
                (direct.max(kills).max((vanished && kills_on_host() > *host_kills).into()), limit)
            }
            (Source::V2 { events, above, .. }, Some(group)) => {
                let counts = reread(&*events, |text| fields(text, ["oom", "oom_kill"])).ok()?;
                let [ooms, kills] = counts.map(Option::unwrap_or_default);
                // With the mount option `memory_localevents`, the job's cgroup does not count for its leaf.
                let leaf = group.place.pin.then(|| group.dir.fields("job/memory.events", ["oom_kill"])[0]).flatten();
                match kills.max(leaf.unwrap_or(0)) {
                    0 => (0, OomLimit::Unknown),
                    kills => {
                        blame_v2(group, ooms, kills, *above).or((!goes_on).then_some((kills, OomLimit::Unknown)))?
                    }
                }
            }
            (Source::Shared { counter, before }, _) => {
                let now = kills_in(&*counter).unwrap_or(*before);
                if now > std::mem::replace(before, now) {
                    self.last_kill = Some(jobcell_sys::now());
                }
                (0, OomLimit::Unknown)
            }
            _ => (0, OomLimit::Unknown),
        })
    }

    /// Whether the main process, which has just died of a SIGKILL that was not ours, was the OOM killer's victim: whether
    /// a kill was counted within the time that it can have taken to die.
    pub fn took_main(&mut self, cell: &Cell, dying: Duration) -> bool {
        self.read(cell, true);
        let took = self.last_kill.is_some_and(|at| jobcell_sys::now() - at <= dying);
        if took && self.seen.kills == 0 {
            self.seen = Oom { kills: 1, limit: Some(OomLimit::Unknown) };
        }
        took
    }
}

/// The kills below a v1 cgroup that no limit there can have caused.
fn kills_by_host(top: &Dir, depth: u32) -> u64 {
    let mut kills = 0;
    if depth < tree::DEEPEST && rustix::fs::fstat(top).is_ok_and(|stat| stat.st_nlink > 2) {
        top.each_child(|name| {
            if let Some(child) = top.child(name).ok().filter(|it| it.number("memory.limit_in_bytes") > Some(1 << 62)) {
                kills +=
                    child.fields("memory.oom_control", ["oom_kill"])[0].unwrap_or(0) + kills_by_host(&child, depth + 1);
            }
        });
    }
    kills
}

/// How many of the `kills` in and below a v2 cgroup count, and whose limit caused them.
fn blame_v2(group: &Group, ooms: u64, kills: u64, above_before: u64) -> Option<(u64, OomLimit)> {
    let local = |file| group.dir.fields(file, ["oom", "oom_kill"]);
    let [Some(own_ooms), Some(own_kills)] = local("memory.events.local") else { return None };
    let leaf_kills = local("job/memory.events.local")[1].unwrap_or(0);
    let (above, sees_all) = ooms_above(group);
    Some(if own_ooms > 0 {
        (kills, OomLimit::Job)
    } else if above > above_before && (ooms == 0 || own_kills + leaf_kills > 0) {
        (kills, OomLimit::Ancestor)
    } else {
        let kills = if ooms > 0 { own_kills + leaf_kills } else { kills };
        (kills, if sees_all { OomLimit::Host } else { OomLimit::Unknown })
    })
}

/// The OOMs at the limits of a v2 cgroup's ancestors, and whether all of those are visible.
fn ooms_above(group: &Group) -> (u64, bool) {
    let (mut total, mut higher) = (0, None::<Dir>);
    loop {
        let dir = higher.as_ref().unwrap_or(&group.parent);
        // Only the root has no such file, and above a mount there is no cgroup at all.
        let [Some(ooms)] = dir.fields("memory.events.local", ["oom"]) else { return (total, dir.has(c"cgroup.procs")) };
        total += ooms;
        match dir.child(c"..") {
            Ok(parent) if !same(&parent, dir) => higher = Some(parent),
            _ => return (total, false),
        }
    }
}

/// The top of a detached mount is its own parent.
fn same(a: &Dir, b: &Dir) -> bool {
    let identity = |dir| rustix::fs::fstat(dir).map(|stat| (stat.st_dev, stat.st_ino));
    identity(a) == identity(b)
}

fn kills_on_host() -> Option<u64> {
    let mut kills = None;
    let find = |line: &[u8]| kills = line.strip_prefix(b"oom_kill ").and_then(number).or(kills);
    Dir::open(c"/proc").and_then(|proc| proc.each_line(c"vmstat", find)).ok().and(kills)
}
