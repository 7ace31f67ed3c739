//! What the jobs of a submission share, which a list reads once for all of them.

use jobcell::Text;
use jobcell_condor::classad::Ad;

use super::Queue;
use crate::{
    place::Slice,
    store::{Batch, Lines, Result},
};

pub struct Shared {
    pub batch: Batch,
    cluster: Option<Ad>,
    lines: Lines,
}

impl Shared {
    /// Whether each job has a line of `--each`.
    pub fn has_lines(&self) -> bool {
        self.batch.submission.as_ref().is_some_and(|submission| submission.each.is_some())
    }
}

impl Queue {
    /// What the jobs of `batch` share. `known` keeps it, since the next job is mostly of the same submission.
    pub(super) fn shared<'a>(&self, batch: i64, known: &'a mut Option<Shared>) -> Result<&'a mut Shared> {
        known.take_if(|known| known.batch.label.number != batch);
        match known {
            Some(known) => Ok(known),
            None => {
                let (batch, cluster) = (self.batch(batch)?, self.store.cluster(batch)?);
                Ok(known.insert(Shared { batch, cluster, lines: Lines::default() }))
            }
        }
    }

    pub(super) fn command_of(&self, shared: &mut Shared, jobs: Slice) -> Result<Vec<Text>> {
        if let Some(base) = &shared.cluster {
            return self.condor_command(base, jobs.start());
        }
        let has_line = jobs.count() == 1 && shared.has_lines();
        let item = if has_line { self.store.item_among(jobs.start(), &mut shared.lines)? } else { None };
        Ok(shared.batch.submission.as_ref().map(|it| it.command_for(item.as_ref())).unwrap_or_default())
    }
}
