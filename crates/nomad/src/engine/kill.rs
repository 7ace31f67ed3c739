//! Canceling jobs.

use std::{collections::BTreeSet, time::Duration};

use jobcell::Signal;
use jobcell_agent::api::{Code, Indexes, Problem, Selector};
use serde_json::{Value, json};
use ureq::http::Method;

use super::{Nomad, TASK, id_of, job_name};
use crate::array::{Allocation, Cancel};

impl Nomad {
    /// Cancels jobs. All of a submission are stopped by Nomad, and some of one by their allocations' drivers.
    pub fn kill(&mut self, jobs: &Selector, signal: Signal) -> Result<(), Problem> {
        self.refresh(id_of(jobs), Duration::ZERO)?;
        let mut unheard = BTreeSet::new();
        for (batch, indexes) in self.chosen(id_of(jobs))? {
            let is_whole = indexes == batch.array.indexes();
            let unfinished =
                (indexes.first..=indexes.last).map(|it| batch.last_try(it)).filter(|it| it.item.report.is_none());
            let running = |allocation: &&Allocation| allocation.client_status == "running";
            let allocations: BTreeSet<_> = unfinished.map(|it| Some(&it.allocation.filter(running)?.id)).collect();
            if !is_whole && allocations.contains(&None) {
                let fix = format!("try again when it has, or kill all of {}", batch.name);
                return Err(Code::Conflict
                    .because(format_args!("Nomad has not started the allocation of each job of {jobs}: {fix}")));
            }
            let order = json!({"Task": TASK, "Signal": Cancel { indexes, signal }.to_string()});
            for allocation in allocations.iter().flatten().filter(|_| !is_whole || signal != Signal::TERM) {
                let sent = self.http.send(
                    Method::POST,
                    &format!("client/allocation/{allocation}/signal"),
                    &[],
                    &order,
                    Duration::ZERO,
                );
                match sent {
                    // The stop will see to it.
                    Err(problem) if is_whole && problem.code != Code::Forbidden => {}
                    Err(problem) if problem.message.contains("not running") => {
                        _ = unheard.insert(String::clone(allocation))
                    }
                    sent => drop(sent?),
                }
            }
            if is_whole && !allocations.is_empty() {
                self.http.send(
                    Method::DELETE,
                    &format!("job/{}", job_name(&batch.name)),
                    &[],
                    &Value::Null,
                    Duration::ZERO,
                )?;
            }
        }
        if unheard.is_empty() { Ok(()) } else { self.have_ended(jobs, &unheard) }
    }

    /// A task that is not running has delivered all its reports, or else is about to be restarted.
    fn have_ended(&mut self, jobs: &Selector, allocations: &BTreeSet<String>) -> Result<(), Problem> {
        self.refresh(id_of(jobs), Duration::ZERO)?;
        for (batch, Indexes { first, last }) in self.chosen(id_of(jobs))? {
            let unfinished = (first..=last).map(|it| batch.last_try(it)).filter(|it| it.item.report.is_none());
            if unfinished.filter_map(|it| it.allocation).any(|it| allocations.contains(&it.id)) {
                let why = format_args!("an allocation of {jobs} is being restarted, and has not been told: try again");
                return Err(Code::Conflict.because(why));
            }
        }
        Ok(())
    }
}
