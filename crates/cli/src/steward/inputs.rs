//! `--fetch`.

use std::mem;

use jobcell::Size;

use crate::steward::{Halt, Step, Task, errand::Errand};

pub const STEP: Step = Step {
    prepare,
    // An errand that was killed has left its unfinished download.
    undo: |record| match record.recall("fetching")? {
        Some(true) => record.home.cache(Size::from_bytes(u64::MAX)).trim().map(drop),
        _ => Ok(()),
    },
    ..Step::NOTHING
};

fn prepare(task: &mut Task) -> Result<(), Halt> {
    let inputs = mem::take(&mut task.spec.fetch);
    if inputs.is_empty() {
        return Ok(());
    }
    task.record.note("fetching", &true)?;
    Errand::Fetch(inputs, task.post.spec().disk).run::<()>(task)?;
    Ok(task.record.note("fetching", &false)?)
}
