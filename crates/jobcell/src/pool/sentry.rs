//! The starter's watch for keepers that doze. A keeper's own sample takes a wake-up and several files; one process can
//! read a single counter of a thousand jobs for far less, and wake the keepers of those whose memory has changed.

use std::time::Instant;

use arrayvec::ArrayString;
use jobcell_core::recording::pace::{self, ROUND};
use rustix::{event::Timespec, process::Pid};

use super::files::Files;
use crate::cgroup::{Dir, Roles, Site, Version};

pub struct Sentry<'a> {
    files: &'a Files,
    /// Where the jobs' memory cgroups are, and their file that tells the charge.
    counter: Option<(&'a Dir, &'static str)>,
    /// In one piece: small allocations that last would scatter those of each start over more pages, of which each keeper
    /// then holds a copy.
    jobs: Vec<Job>,
    due: Instant,
    pid: u32,
}

struct Job {
    keeper: Pid,
    key: ArrayString<64>,
    path: ArrayString<64>,
    /// The charge when the keeper was last woken; `None` before the first round.
    charge: Option<u64>,
}

impl<'a> Sentry<'a> {
    pub fn new(files: &'a Files, site: &'a Site) -> Self {
        let memory = site.places.iter().zip(&site.parents).find(|(place, _)| place.roles.contains(Roles::MEMORY));
        let file = |version| if version == Version::V1 { "memory.usage_in_bytes" } else { "memory.current" };
        let counter = memory.map(|(place, dir)| (dir, file(place.version)));
        Self { files, counter, jobs: Vec::with_capacity(1024), due: Instant::now(), pid: std::process::id() }
    }

    /// `None` if there is nothing to watch on this host.
    pub fn pid(&self) -> Option<u64> {
        self.counter.map(|_| self.pid.into())
    }

    pub fn watch(&mut self, keeper: Pid, key: &str, cgroup: &str) {
        let Some((_, file)) = self.counter else { return };
        if self.jobs.is_empty() {
            self.due = Instant::now() + ROUND;
        }
        let fit = |text: &str| ArrayString::from(text).expect("keys are checked, and names of cgroups are short");
        self.jobs.push(Job { keeper, key: fit(key), path: fit(&format!("{cgroup}/{file}")), charge: None });
    }

    pub fn forget(&mut self, keeper: Pid) {
        if let Some(index) = self.jobs.iter().rposition(|job| job.keeper == keeper) {
            self.jobs.swap_remove(index);
        }
    }

    /// Makes the round if it is due, and returns the time until the next.
    pub fn patrol(&mut self) -> Option<Timespec> {
        let ((dir, _), now) = self.counter.filter(|_| !self.jobs.is_empty()).map(|it| (it, Instant::now()))?;
        if now >= self.due {
            self.due = now + ROUND;
            for job in &mut self.jobs {
                let Some(charge) = dir.number(&job.path) else { continue };
                if pace::differs(*job.charge.get_or_insert(charge), charge) {
                    job.charge = Some(charge);
                    let _ = self.files.rouse(&job.key);
                }
            }
        }
        self.due.saturating_duration_since(now).try_into().ok()
    }
}
