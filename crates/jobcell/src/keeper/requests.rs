//! What a keeper does for its clients.

use jobcell_core::{Signal, Stats, lifecycle::Event};
use jobcell_sys::signals;

use super::{Keeper, launcher::Launcher};
use crate::{
    failure::{Failure, Step, at},
    protocol::{Notice, Passed, Request},
};

impl Keeper<'_> {
    pub(super) fn admit(&mut self) {
        if let Some(index) = self.clients.accept().filter(|_| self.published.is_some()) {
            self.retell(index);
        }
    }

    pub(super) fn serve(&mut self, index: usize) {
        let Some(received) = self.clients.get(index).map(Request::receive) else { return };
        let Ok((request, passed)) = received else {
            if self.clients.hung_up(index) {
                self.feed(Event::Cancel(Signal::KILL));
            }
            return;
        };
        // Being watched is no reason to sample.
        if request != Some(Request::Stats) {
            self.rouse();
        }
        let outcome = match request {
            Some(Request::Recording) if !self.meter.is_closed() => return self.send_recording(index),
            Some(request) => self.carry_out(request, passed),
            None => Ok(Notice::Refused(format_args!("the job was started by a version that cannot do that"))),
        };
        let Some(client) = self.clients.get(index) else { return };
        match outcome {
            Ok(reply) => reply.send(client),
            Err(failure) => Notice::Refused(format_args!("{}", failure.explain(&self.plan.spec, b""))).send(client),
        }
    }

    fn carry_out(&mut self, request: Request, passed: Passed) -> Result<Notice<'static>, Failure> {
        if matches!(request, Request::Signal(_) | Request::EarlyKey(_) | Request::Exec { .. }) {
            self.main.iter().for_each(Launcher::await_birth);
        }
        match (request, self.living_main()) {
            (Request::Rouse, _) => {}
            (Request::Forget, _) => self.unsaved = false,
            _ if self.meter.is_closed() => return Ok(Notice::TooLate),
            (Request::Stats, _) => {
                let (suspended, stopping) = (self.suspended, self.life.is_ending());
                return Ok(Notice::Stats(Stats { suspended, stopping, ..self.meter.stats(&self.cell, self.now()) }));
            }
            (Request::Cancel(signal), _) => self.feed(Event::Cancel(signal)),
            (Request::EarlyKey(key), _) => self.pass_on_key(key),
            (Request::Signal(signal), Some(main)) => {
                signals::kill(main.as_raw_pid(), signal.number()).map_err(at(Step::Signal))?;
            }
            _ if self.life.is_ending() => return Ok(Notice::TooLate),
            (Request::Suspend | Request::Resume, _) => {
                self.cell.freeze(request == Request::Suspend)?;
                self.suspended = request == Request::Suspend;
            }
            (Request::Resize(size), _) => self.cell.resize(size)?,
            (Request::Exec { .. }, _) if self.suspended => {
                return Ok(Notice::Refused(format_args!("the job is suspended: resume it first")));
            }
            (Request::Exec { terminal }, Some(main)) => {
                self.guests.start(self.plan, &self.parents, main, passed, terminal)?;
            }
            (Request::Signal(_) | Request::Exec { .. } | Request::Scope | Request::Recording, _) => {
                return Ok(Notice::Refused(format_args!("the job has not started yet")));
            }
        }
        Ok(Notice::Done)
    }
}
