//! Doing what the lifecycle says.

use std::time::Duration;

use jobcell_core::{
    Signal,
    lifecycle::{Action, Event},
};

use super::{Keeper, processes};
use crate::confine::Lease;

impl Keeper<'_> {
    /// Tells the lifecycle, and does what follows.
    pub(super) fn feed(&mut self, event: Event) {
        let mut next = Some(event);
        while let Some((event, now)) = next.map(|event| (event, self.now()))
            && let Some(action) = self.life.handle(event, now)
        {
            next = self.perform(action, now);
        }
    }

    fn perform(&mut self, action: Action, now: Duration) -> Option<Event> {
        match action {
            Action::Sample => {
                self.cell.settle();
                // v1's freezer can miss a process that is just starting, which then runs on until it is asked again.
                if self.suspended {
                    let _ = self.cell.freeze(true);
                }
                return Some(self.sample(now));
            }
            Action::Stop(signal) => {
                self.count_stragglers();
                processes::signal_all(self.plan, self.living_main(), &[signal, Signal::CONT]);
                self.thaw();
            }
            Action::Kill => {
                self.count_stragglers();
                self.killed = true;
                processes::signal_all(self.plan, self.living_main(), &[Signal::KILL]);
                if !self.plan.namespaces {
                    self.cell.kill();
                }
                self.thaw();
            }
            Action::Release => {
                self.close_accounts();
                return self.cell.remove().then_some(Event::Released);
            }
            Action::Publish { stuck } => {
                self.close_accounts();
                self.plan.lease.iter().filter(|_| !stuck).for_each(Lease::end);
                self.publish(stuck);
            }
        }
        None
    }

    fn count_stragglers(&mut self) {
        if self.life.cause().is_none() && self.stragglers == 0 && !self.killed {
            self.stragglers = processes::count();
        }
    }

    fn thaw(&mut self) {
        self.cell.thaw();
        self.suspended = false;
    }

    fn close_accounts(&mut self) {
        let lost = self.output.drain();
        let now = self.now();
        if self.meter.close(&self.cell, now, lost) {
            self.close_recording(now);
        }
    }
}
