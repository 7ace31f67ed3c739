//! Handing the report over.

use std::{
    fmt::{Display, Write},
    os::{fd::BorrowedFd, unix::ffi::OsStrExt},
};

use arrayvec::{ArrayString, ArrayVec};
use jobcell_core::{
    lifecycle::Cause,
    verdict::{Evidence, StartFailure},
};

use super::{Keeper, processes};
use crate::{
    plan::Owner,
    protocol::{Notice, PACKET, Reply, with_json},
};

/// The first few things that are left, each cut short if it must be.
type Left = ArrayVec<ArrayString<200>, 8>;

impl Keeper<'_> {
    pub(super) fn publish(&mut self, stuck: bool) {
        self.published = Some(stuck);
        if !self.should_try_again() {
            self.save();
            self.with_evidence(|evidence| self.clients.all().for_each(|client| self.tell(client, evidence)));
        }
    }

    /// Tells a client that has come after the end.
    pub(super) fn retell(&self, index: usize) {
        if let Some(client) = self.clients.get(index) {
            self.with_evidence(|evidence| self.tell(client, evidence));
        }
    }

    /// A report that cannot go with its recording goes without.
    fn tell(&self, client: BorrowedFd, evidence: &Evidence) {
        if !self.with_recording(evidence, |report| Reply::<_, (), ()>::Ended(report).send_long(client)) {
            Reply::<_, (), ()>::Ended(evidence).send(client);
        }
    }

    fn with_recording(&self, evidence: &Evidence, use_it: impl FnOnce(&Evidence) -> bool) -> bool {
        !self.recorder.is_empty() && self.recorder.with(|recording| use_it(&Evidence { recording, ..*evidence }))
    }

    /// Writes the report to its file. If that fails, an owner is told; with none, the report stays with us.
    #[inline(never)]
    pub(super) fn save(&mut self) {
        let Some(record) = &self.plan.record else { return };
        let result = self.with_evidence(|evidence| {
            if self.with_recording(evidence, |report| with_json(report, |json| record.publish(json)) == Some(Ok(()))) {
                return Ok(());
            }
            let mut json = ArrayVec::<u8, PACKET>::new();
            let _ = serde_json::to_writer(&mut json, evidence);
            record.publish(&json)
        });
        match (result, self.plan.owner) {
            (result, Owner::Pool { .. }) => self.unsaved = result.is_err(),
            (Err(_), _) => self.clients.tell_all(&Notice::Unsaved),
            (Ok(()), _) => {}
        }
    }

    #[inline(never)]
    fn with_evidence<T>(&self, use_it: impl FnOnce(&Evidence) -> T) -> T {
        let spec = &self.plan.spec;
        let program = spec.command.first().map_or(&b""[..], |program| program.as_bytes());
        let message = self.failure.map(|failure| (failure.exit_status(), failure.explain(spec, program)));
        let left = (self.published == Some(true)).then(|| self.left());
        let left: Option<ArrayVec<&str, 8>> = left.as_ref().map(|left| left.iter().map(ArrayString::as_str).collect());
        let (oom, usage) = self.meter.totals();
        use_it(&Evidence {
            spec,
            memory_limit: self.cell.size.memory,
            failure: message.as_ref().map(|(status, message)| StartFailure { exit_status: *status, message }),
            ending: self.ending,
            cause: self.life.cause().or(self.meter.main_was_victim.then_some(Cause::Oom)),
            oom,
            is_oom_known: !self.meter.may_have_missed_an_oom(),
            usage: if self.failure.is_some() { Default::default() } else { usage },
            stragglers: self.stragglers,
            left: left.as_deref(),
            recording: None,
        })
    }

    fn left(&self) -> Left {
        let mut left = Left::new();
        let mut add = |room: usize, name: &dyn Display| {
            let mut text = ArrayString::new();
            let _ = write!(text, "{name}");
            if left.len() < room {
                left.push(text);
            }
        };
        processes::name_all(|process| add(5, process));
        self.cell.paths().for_each(|path| add(8, &format_args!("cgroup {path}")));
        left
    }
}
