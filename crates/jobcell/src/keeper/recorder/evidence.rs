//! Which censuses are kept, and who the OOM killer's victim was. The kernel tells that only to its log.

use std::{os::unix::ffi::OsStrExt, path::Path};

use jobcell_core::recording::{Process, Sample, Signs};
use jobcell_sys::{Who, consumed};
use rustix::process::Pid;

use super::{
    Moment,
    census::{Roll, Seen, look_up},
};
use crate::plan::Plan;

/// The seconds for which a census is taken to tell who is there.
const FRESH: f64 = 2.0;

#[derive(Default)]
pub struct Findings {
    pub latest: Roll,
    /// The census at the last OOM kill, or without one that at the peak.
    kept: Roll,
    is_of_a_kill: bool,
    /// The shared memory at the last census.
    shared: u64,
    /// The bytes that have been read and written.
    pub io: [u64; 2],
}

impl Findings {
    pub fn enter(&mut self, roll: &Roll, sample: &Sample) {
        if !self.is_of_a_kill && roll.census.memory_bytes >= self.kept.census.memory_bytes {
            self.kept.clone_from(roll);
        }
        self.io = [0, 1].map(|index| self.io[index].max(roll.io[index]));
        self.shared = sample.shared_bytes;
        self.latest.clone_from(roll);
    }

    /// The census that a recording has.
    pub fn telling(&self, has_ended: bool) -> &Roll {
        if has_ended || self.is_of_a_kill { &self.kept } else { &self.latest }
    }

    /// Finds the victims of some new `kills`, from the censuses before and `after`. Says whether one is only inferred.
    pub fn inquest(&mut self, moment: Moment, after: &Roll, kills: u64, limit: Option<u64>) -> bool {
        let before = &self.latest;
        let is_fresh = moment.now.as_secs_f64() - before.census.seconds <= FRESH;
        let earlier = |own_pid| before.largest.iter().find(|seen| seen.own_pid == own_pid).copied();
        let known = before.largest.iter().map(|seen| seen.own_pid).chain(moment.main.map(Pid::as_raw_pid));
        let dying = after.killed.or(before.killed.filter(|_| is_fresh && !self.is_of_a_kill));
        let mut killed = known.filter_map(look_up).filter(|seen| seen.is_killed);
        let dying = dying.or_else(|| killed.next());
        let mark = |mut victim: Seen| {
            let seen = earlier(victim.own_pid).and_then(|seen| seen.process.memory_bytes);
            victim.process =
                Process { memory_bytes: victim.process.memory_bytes.max(seen), victim: true, ..victim.process };
            victim
        };
        // The kernel takes the largest. Small processes come and go, and their absence says nothing.
        let most = before.largest.first().and_then(|seen| seen.process.memory_bytes).unwrap_or(0);
        let tells = is_fresh && limit.is_some_and(|limit| before.census.memory_bytes >= limit / 3);
        let large = before.largest.iter().filter(|seen| tells && seen.process.memory_bytes >= Some(most / 2));
        let is_gone = |seen: &Seen| look_up(seen.own_pid).is_none_or(|now| now.process.memory_bytes.is_none());
        let victim = dying.or_else(|| large.copied().find(is_gone)).map(mark);

        // The later census is the better one, unless more than the victim have gone.
        let bytes = |seen: Option<Seen>| seen.and_then(|seen| seen.process.memory_bytes).unwrap_or(0);
        let counted = victim.and_then(|victim| after.largest.iter().find(|it| it.own_pid == victim.own_pid).copied());
        let lacking = bytes(victim).saturating_sub(bytes(counted));
        let is_whole = after.census.count > 0 && after.census.memory_bytes + lacking >= before.census.memory_bytes;
        let is_telling = is_fresh && before.census.memory_bytes >= limit.unwrap_or(0) / 8;
        self.kept.clone_from(if is_whole || !is_telling { after } else { before });
        if let Some(victim) = victim.filter(|_| is_whole || !is_telling) {
            let (census, uncounted) = (&mut self.kept.census, u32::from(!victim.is_in(after)));
            (census.count, census.memory_bytes) = (census.count + uncounted, census.memory_bytes + lacking);
            if census.namesakes.name == victim.process.name {
                census.namesakes.count += uncounted;
                census.namesakes.memory_bytes += lacking;
            }
        }
        let more = killed.filter(|seen| dying.is_some_and(|first| first.own_pid != seen.own_pid));
        more.take(kills.saturating_sub(1) as usize).map(mark).chain(victim).for_each(|victim| self.kept.insert(victim));
        self.is_of_a_kill = true;
        victim.is_some() && dying.is_none()
    }

    /// Adds what is known once all are reaped. `main` is the main process, if it was a victim, and `room` the job's own
    /// limit, if it was that.
    pub fn amend(&mut self, main: Option<(Pid, &Plan)>, room: Option<u64>, signs: &mut Signs) {
        let has_victim = self.kept.largest.iter().any(|seen| seen.process.victim) && !signs.victim_is_inferred;
        if let Some((pid, plan)) = main.filter(|_| !has_victim) {
            self.kept.largest.iter_mut().for_each(|seen| seen.process.victim = false);
            let mut seen = self.kept.largest.iter().chain(&self.latest.largest);
            let mut main = seen.find(|seen| seen.own_pid == pid.as_raw_pid()).copied().unwrap_or_else(|| {
                let program = plan.spec.command.first().and_then(|program| Path::new(program).file_name());
                let name = program.unwrap_or_default().as_bytes().iter().copied().collect();
                Seen { process: Process { name, ..Process::default() }, own_pid: pid.as_raw_pid(), is_killed: true }
            });
            (main.process.victim, signs.victim_is_inferred) = (true, false);
            self.kept.insert(main);
        }
        // The victim has grown since it was last seen: into what the others left, and no further than any process did.
        let Some(mut victim) = self.kept.largest.iter().find(|seen| seen.process.victim).copied() else { return };
        let others = self.kept.census.memory_bytes.saturating_sub(victim.process.memory_bytes.unwrap_or(0));
        let largest = Some(consumed(Who::Reaped).resident).filter(|size| *size > consumed(Who::Own).resident);
        let grown = largest.zip(room).map(|(size, room)| size.min(room.saturating_sub(others + self.shared)));
        victim.process.memory_bytes = victim.process.memory_bytes.max(grown.filter(|size| *size > 0));
        self.kept.census.memory_bytes = others + victim.process.memory_bytes.unwrap_or(0);
        self.kept.insert(victim);
    }
}

impl Seen {
    fn is_in(&self, roll: &Roll) -> bool {
        roll.largest.iter().chain(&roll.killed).any(|other| other.own_pid == self.own_pid)
    }
}
