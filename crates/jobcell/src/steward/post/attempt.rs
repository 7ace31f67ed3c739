//! One run of a member: its keeper, and its health checks.

use std::{
    os::fd::{AsFd, BorrowedFd},
    time::Duration,
};

use jobcell_core::{
    JobSpec, Outcome, Report, Signal, Span,
    group::{Health, Vitals},
    verdict::ENDED_AT_LIMIT,
};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    net::RecvFlags,
};

use super::probe::Probe;
use crate::{
    Control, Error,
    job::{Fittings, Keeper},
    plan::Order,
    protocol::{self, Request},
};

pub struct Attempt {
    pub keeper: Keeper,
    pub control: Control,
    /// Who it runs as, if not as we do.
    user: Option<u32>,
    pub vitals: Option<Vitals>,
    /// The check under way, and when it has taken too long.
    probe: Option<(Probe, Duration)>,
    is_stopped: bool,
    /// Why its checks have had it stopped.
    illness: Option<String>,
}

impl Attempt {
    pub fn launch(order: Order, fittings: Fittings, health: Option<&Health>, now: Duration) -> Result<Self, Error> {
        let (ours, theirs) = protocol::pair().map_err(Error::io("connect to the job's keeper"))?;
        let user = order.identity().map(|identity| identity.uid);
        let keeper = Keeper::launch(order, &Fittings { control: Some(theirs.as_fd()), ..fittings })?;
        let vitals = health.map(|health| Vitals::new(health, now));
        Ok(Self { keeper, control: Control::new(ours), user, vitals, probe: None, is_stopped: false, illness: None })
    }

    /// What becomes readable when there is news.
    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        [self.keeper.socket.as_fd()].into_iter().chain(self.probe.as_ref().map(|(probe, _)| probe.as_fd()))
    }

    /// When [`Attempt::check`] has something to do without news.
    pub fn deadline(&self) -> Option<Duration> {
        let due = self.vitals.filter(|_| !self.is_stopped).map(|vitals| vitals.due());
        self.probe.as_ref().map(|(_, limit)| *limit).or(due)
    }

    /// Calls off the check under way, which a job that is suspended or stopping could only fail.
    pub fn spare(&mut self) {
        self.probe = None;
    }

    pub fn stop(&mut self, signal: Signal) {
        (self.probe, self.is_stopped) = (None, true);
        let _ = Request::Cancel(signal).send(&self.keeper.socket, &[]);
    }

    /// Begins or ends a health check if it is time, and stops the attempt when too many have failed.
    pub fn check(&mut self, job: &JobSpec, now: Duration) {
        let Some((health, vitals)) = job.health.as_ref().zip(self.vitals.as_mut()) else { return };
        let is_over =
            |probe: &Probe| poll(&mut [PollFd::new(probe, PollFlags::IN)], Some(&Timespec::default())) == Ok(1);
        let result = match self.probe.take() {
            Some((probe, _)) if is_over(&probe) => probe.finish(),
            Some((_, limit)) if now >= limit => Some(Err(format!("it took more than {}", Span(health.timeout())))),
            None if !self.is_stopped && now >= vitals.due() => {
                match Probe::begin(job, health, &self.control, self.user) {
                    Ok(probe) => return self.probe = Some((probe, now.saturating_add(health.timeout()))),
                    Err(Error::Ended) => None,
                    Err(error) => Some(Err(error.to_string())),
                }
            }
            probe => return self.probe = probe,
        };
        let Some(result) = result else { return self.is_stopped = true };
        if let Some((failures, why)) = vitals.record(health, result.is_ok(), now).zip(result.err()) {
            // A job whose main process has just ended has an ending of its own.
            if self.control.stats().is_ok_and(|stats| !stats.stopping) {
                let which = if failures == 1 { "its check".into() } else { format!("{failures} checks in a row") };
                self.illness = Some(format!("unhealthy: {which} failed ({why})"));
                self.stop(Signal::TERM);
            }
            self.is_stopped = true;
        }
    }

    /// The report, once it has ended.
    pub fn report(&mut self) -> Option<Report> {
        while self.keeper.listen(RecvFlags::DONTWAIT).is_some() {}
        let mut report = self.keeper.report.clone()?;
        if let Some(illness) = self.illness.as_ref().filter(|_| report.outcome == Outcome::Canceled) {
            report.reword(illness);
            (report.outcome, report.exit_status) = (Outcome::Unhealthy, ENDED_AT_LIMIT);
        }
        Some(report)
    }
}
