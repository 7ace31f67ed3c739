//! Which job starts next. No I/O and no clock.
//!
//! - The turn goes to the user whose running jobs hold the smallest share of CPUs, memory or GPUs, whichever is greatest;
//!   among equals, to the one who was served longest ago.
//! - A user's own jobs go by priority, then in the order of submission.
//! - A user whose first job does not fit keeps the turn until it does. Other jobs pass it only while, together, they
//!   leave it the room that it needs. So it starts, at the latest, when the jobs that it first waited for have ended.

#[cfg(test)]
mod tests;

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    ops::{Add, Sub},
};

use crate::place::{Place, Scope, Slice};

/// How many of a user's waiting slices are looked at for one that may pass.
const LOOKAHEAD: usize = 100;

/// An amount of CPUs, memory and GPUs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Amount {
    /// Thousandths of a CPU.
    pub millis: u64,
    pub bytes: u64,
    pub gpus: u64,
}

impl Amount {
    fn zip(self, other: Self, both: fn(u64, u64) -> u64) -> Self {
        Self {
            millis: both(self.millis, other.millis),
            bytes: both(self.bytes, other.bytes),
            gpus: both(self.gpus, other.gpus),
        }
    }

    pub fn max(self, other: Self) -> Self {
        self.zip(other, u64::max)
    }

    pub fn fits(self, room: Self) -> bool {
        self.max(room) == room
    }

    /// The greatest of its shares of `whole`, on a scale that is the same for all amounts.
    fn dominant_share(self, whole: Self) -> u128 {
        let share = |part: u64, whole: u64| (u128::from(part) << 64) / u128::from(whole.max(1));
        share(self.millis, whole.millis).max(share(self.bytes, whole.bytes)).max(share(self.gpus, whole.gpus))
    }
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }
}

/// Alike jobs that wait for their turn.
#[derive(Debug, Clone, Copy)]
pub struct Waiting {
    pub uid: u32,
    pub priority: i32,
    pub slice: Slice,
    /// What each of them asks for.
    pub demand: Amount,
}

type Rank = (Reverse<i32>, Place);

impl Waiting {
    fn rank(&self) -> Rank {
        (Reverse(self.priority), self.slice.end())
    }
}

/// What is set aside for one job, until it is given back.
#[derive(Debug)]
#[must_use]
pub struct Grant {
    uid: u32,
    amount: Amount,
    /// The turn during which the job passed another.
    passed: Option<u64>,
}

/// Why a job has not started.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Obstacle {
    /// It asks for more memory or GPUs than there are.
    Never,
    Cpus,
    Memory,
    Gpus,
    /// It would fit, but others come first.
    Turn,
}

#[derive(Debug, Default)]
struct User {
    waiting: BTreeMap<Rank, Waiting>,
    used: Amount,
    /// When a job of theirs last had the turn.
    served: u64,
}

/// The turn of a user whose first job does not fit yet.
#[derive(Debug, Clone, Copy)]
struct Turn {
    uid: u32,
    number: u64,
    /// What is held by the jobs that have passed it.
    passed: Amount,
}

#[derive(Debug)]
pub struct Scheduler {
    capacity: Amount,
    used: Amount,
    users: BTreeMap<u32, User>,
    turn: Option<Turn>,
    turns: u64,
}

impl Scheduler {
    pub fn new(capacity: Amount) -> Self {
        Self { capacity, used: Amount::default(), users: BTreeMap::new(), turn: None, turns: 0 }
    }

    pub fn capacity(&self) -> Amount {
        self.capacity
    }

    pub fn used(&self) -> Amount {
        self.used
    }

    pub fn free(&self) -> Amount {
        self.capacity - self.used
    }

    pub fn waiting(&self) -> u64 {
        self.users.values().flat_map(|user| user.waiting.values()).map(|waiting| waiting.slice.count()).sum()
    }

    /// A job that asks for more CPUs than there are gets them all, and so runs alone.
    fn bounded(&self, demand: Amount) -> Amount {
        Amount { millis: demand.millis.min(self.capacity.millis), ..demand }
    }

    /// Adds jobs. Those that can never fit are left out, so that they hold up nobody.
    pub fn enqueue(&mut self, waiting: Waiting) {
        let waiting = Waiting { demand: self.bounded(waiting.demand), ..waiting };
        if waiting.demand.fits(self.capacity) {
            self.users.entry(waiting.uid).or_default().waiting.insert(waiting.rank(), waiting);
        }
    }

    /// Takes out whichever of these jobs are waiting.
    pub fn withdraw(&mut self, jobs: Waiting) {
        let Some(user) = self.users.get_mut(&jobs.uid) else { return };
        let ranks =
            (Reverse(jobs.priority), jobs.slice.start())..=(Reverse(jobs.priority), (jobs.slice.batch, u32::MAX));
        while let Some((_, &found)) = user.waiting.range(ranks.clone()).next()
            && let Some(inner) = Scope::from(jobs.slice).clip(found.slice)
        {
            user.waiting.remove(&found.rank());
            let rest = found.slice.around(inner).map(|slice| Waiting { slice, ..found });
            user.waiting.extend(rest.map(|rest| (rest.rank(), rest)));
        }
    }

    /// The users who have waiting jobs, the most deserving first.
    fn order(&self) -> Vec<(u32, &User)> {
        let mut users: Vec<_> =
            self.users.iter().filter(|(_, user)| !user.waiting.is_empty()).map(|(uid, user)| (*uid, user)).collect();
        users.sort_by_key(|(_, user)| (user.used.dominant_share(self.capacity), user.served));
        users
    }

    /// Takes the job that may start now, if there is one.
    pub fn next(&mut self) -> Option<(Place, Grant)> {
        // With nothing free there is nothing to keep for anyone, and the shares may yet change.
        if self.free().millis == 0 {
            return None;
        }
        let order = self.order();
        let kept = self.turn.filter(|turn| order.iter().any(|(uid, _)| *uid == turn.uid));
        let turn =
            kept.or_else(|| Some(Turn { uid: order.first()?.0, number: self.turns + 1, passed: Amount::default() }));
        let Some(turn) = turn else {
            self.turn = None;
            return None;
        };
        let first = *self.users[&turn.uid].waiting.values().next()?;
        let has_turn = first.demand.fits(self.free());
        let spare = self.capacity - first.demand - turn.passed;
        let mut others = order.iter().flat_map(|(_, user)| user.waiting.values().take(LOOKAHEAD)).copied();
        let chosen = if has_turn {
            Some(first)
        } else {
            others.find(|job| job.demand.fits(self.free()) && job.demand.fits(spare))
        };

        self.turns = turn.number;
        self.turn = (!has_turn).then_some(turn);
        let job = chosen?;
        if has_turn {
            self.users.entry(job.uid).or_default().served = turn.number;
        }
        self.withdraw(Waiting { slice: Slice::one(job.slice.start()), ..job });
        let mut grant = Grant { uid: job.uid, amount: Amount::default(), passed: (!has_turn).then_some(turn.number) };
        self.regrant(&mut grant, job.demand);
        Some((job.slice.start(), grant))
    }

    /// Sets resources aside for a job that already runs, whether or not they are free.
    pub fn occupy(&mut self, uid: u32, demand: Amount) -> Grant {
        let mut grant = Grant { uid, amount: Amount::default(), passed: None };
        self.regrant(&mut grant, demand);
        grant
    }

    /// Raises a grant to at least `demand`, if that much is free.
    pub fn grow(&mut self, grant: &mut Grant, demand: Amount) -> bool {
        let wanted = self.bounded(demand).max(grant.amount);
        let fits = (wanted - grant.amount).fits(self.free());
        if fits {
            self.regrant(grant, wanted);
        }
        fits
    }

    /// Changes a grant to `demand`, whether or not that much is free.
    pub fn regrant(&mut self, grant: &mut Grant, demand: Amount) {
        let (old, new) = (grant.amount, self.bounded(demand));
        let passed = self.turn.as_mut().filter(|turn| Some(turn.number) == grant.passed).map(|turn| &mut turn.passed);
        for total in [&mut self.used, &mut self.users.entry(grant.uid).or_default().used].into_iter().chain(passed) {
            *total = *total - old + new;
        }
        grant.amount = new;
    }

    pub fn release(&mut self, mut grant: Grant) {
        self.regrant(&mut grant, Amount::default());
    }

    /// About `count` jobs that are likely to start next.
    pub fn upcoming(&self, count: u32) -> Vec<Slice> {
        let order = self.order();
        let mut slices = Vec::new();
        for (_, user) in &order {
            let mut left = count.div_ceil(order.len() as u32);
            for Waiting { slice, .. } in user.waiting.values() {
                let Some(more) = left.checked_sub(1) else { break };
                let part = Slice { last: slice.last.min(slice.first + more), ..*slice };
                left -= part.count() as u32;
                slices.push(part);
            }
        }
        slices
    }

    pub fn obstacle(&self, demand: Amount) -> Obstacle {
        let (demand, free) = (self.bounded(demand), self.free());
        if !demand.fits(self.capacity) {
            Obstacle::Never
        } else if demand.gpus > free.gpus {
            Obstacle::Gpus
        } else if demand.bytes > free.bytes {
            Obstacle::Memory
        } else if demand.millis > free.millis {
            Obstacle::Cpus
        } else {
            Obstacle::Turn
        }
    }
}
