//! What the signals that reach a keeper mean: a cancel, a key of the terminal, or news of a child.

use jobcell_core::{Signal, lifecycle::Event, verdict::Ending};
use jobcell_sys::{
    Reaped,
    signals::{self, Inbox},
};
use rustix::{
    io::Errno,
    process::{self, Pid},
};

use super::{Keeper, processes};
use crate::{plan::Owner, protocol::Notice};

impl Keeper<'_> {
    /// Repeats a key that the job may have missed. One that has come as far as a handler would notice getting it twice.
    pub(super) fn pass_on_key(&self, key: Signal) {
        if let Some(main) = self.living_main().filter(|_| !processes::any_catches(key)) {
            let _ = signals::kill(main.as_raw_pid(), key.number());
        }
    }

    /// `is_newborn` says that the signal may have come before the main process, which then has not had it.
    pub(super) fn take_signal(&mut self, is_newborn: bool) {
        let Some(arrival) = self.signals.as_ref().and_then(Inbox::take) else { return };
        match Signal::new(arrival.signal) {
            Some(Signal::CHLD) | None => self.reap(),
            // The keys of a terminal are meant for the job.
            Some(key @ (Signal::INT | Signal::QUIT)) if arrival.from_kernel && self.has_started => {
                if is_newborn {
                    self.pass_on_key(key);
                }
            }
            // A sandbox cannot pass its end off as a cancellation.
            Some(_)
                if self.plan.spec.sandbox && !arrival.from_kernel && (arrival.sender.0 != 0 || !arrival.by_kill) => {}
            Some(_) if signals::is_ignored(arrival.signal) => {}
            Some(signal) => self.feed(Event::Cancel(signal)),
        }
    }

    /// Every process of the job is our descendant and ends up as our child, so with no child there is no job.
    fn reap(&mut self) {
        // A job that never stops making orphans must not keep us from its deadlines.
        for _ in 0..4096 {
            match jobcell_sys::reap(None) {
                Ok(Some((pid, news))) => {
                    self.dying += u32::from(self.life.is_ending());
                    self.reaped(pid, news);
                }
                Err(Errno::CHILD) => return self.feed(Event::Empty),
                // Each look that finds nothing goes through all children, so a crowd is left to die in batches.
                Ok(None) if self.dying > 32 => {
                    let _ = rustix::thread::nanosleep(&rustix::time::Timespec { tv_sec: 0, tv_nsec: 1_000_000 });
                    return;
                }
                Ok(None) | Err(_) => return,
            }
        }
        let _ = signals::kill(process::getpid().as_raw_pid(), Signal::CHLD.number());
    }

    fn reaped(&mut self, pid: Pid, news: Reaped) {
        let is_main = self.main.as_ref().is_some_and(|main| main.pid() == Some(pid)) && self.ending.is_none();
        let ending = match news {
            Reaped::Exited(code) => Ending::Code(code),
            Reaped::Killed(signal) => Ending::Signal(Signal::new(signal).unwrap_or(Signal::KILL)),
            Reaped::Stopped(signal) => {
                if is_main && self.plan.owner == (Owner::Wrapper { foreground: true }) {
                    self.clients.tell_all(&Notice::Stopped(Signal::new(signal).unwrap_or(Signal::STOP)));
                }
                return;
            }
        };
        self.guests.reaped(pid, ending);
        let Some(main) = &mut self.main else { return };
        if main.reaped(pid) {
            self.failure = self.failure.or(main.failure());
            self.ending = is_main.then_some(ending);
            let by_another = self.ending == Some(Ending::Signal(Signal::KILL)) && !self.killed;
            self.meter.main_ended(&self.cell, self.now(), by_another);
            self.feed(Event::MainEnded);
        }
    }
}
