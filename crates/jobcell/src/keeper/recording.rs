//! Where a keeper's work meets its recorder.

use std::time::Duration;

use jobcell_core::{Oom, lifecycle::Event};

use super::{
    Keeper,
    launcher::Launcher,
    recorder::{Moment, Recorder},
};
use crate::protocol::Reply;

impl Keeper<'_> {
    fn with_recorder<T>(&mut self, now: Duration, oom: Oom, use_it: impl FnOnce(&mut Recorder, Moment) -> T) -> T {
        let main = self.living_main();
        let moment = Moment { plan: self.plan, cell: &self.cell, now, oom, main, is_suspended: self.suspended };
        use_it(&mut self.recorder, moment)
    }

    /// Reads the counters for the lifecycle and the recorder.
    pub(super) fn sample(&mut self, now: Duration) -> Event {
        if self.meter.await_room(&self.cell, self.plan) {
            self.recorder.alert();
        }
        let (cpu, oom, memory) = self.meter.sample(&self.cell, self.plan);
        let pace = self.with_recorder(now, oom, |recorder, moment| recorder.observe(moment, memory?));
        self.life.set_pace(pace);
        Event::Sampled { cpu, oom: oom.kills > 0 }
    }

    /// Ends a doze.
    pub(super) fn rouse(&mut self) {
        if self.recorder.is_dozing() {
            self.recorder.rouse(self.now());
            self.life.hurry(self.now());
        }
    }

    /// Answers the alarm for memory. On v2 it also sounds when the job is at its limit, the last chance for evidence.
    pub(super) fn heed_alarm(&mut self) {
        if self.meter.acknowledge(self.now()) {
            return self.feed(Event::OomHint);
        }
        self.meter.await_room(&self.cell, self.plan);
        if self.recorder.has_news(&self.cell) {
            self.life.hurry(self.now());
        }
    }

    pub(super) fn close_recording(&mut self, now: Duration) {
        let (oom, usage) = self.meter.totals();
        let victim = self.main.as_ref().and_then(Launcher::pid).filter(|_| self.meter.main_was_victim);
        if self.failure.is_none() {
            self.with_recorder(now, oom, |recorder, moment| recorder.close(moment, &usage, victim));
        }
    }

    /// Gives a client the recording up to now.
    #[inline(never)]
    pub(super) fn send_recording(&mut self, index: usize) {
        if self.has_started && !self.life.is_ending() {
            self.recorder.alert();
            self.feed(Event::Tick);
        }
        let Some(client) = self.clients.get(index) else { return };
        self.recorder.with(|recording| {
            let reply = Reply::<(), (), _>::Recording(recording);
            if !reply.send_long(client) {
                Reply::<(), (), ()>::Recording(None).send(client);
            }
        });
    }
}
