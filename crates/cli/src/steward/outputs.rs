//! `--output`.

use std::{io, path::Path};

use jobcell::{OWN_FAILURE, Report, Text, steward::persist, surroundings::Output};
use jobcell_stage::{Rights, output};

use crate::steward::{Halt, Step, Task, delivery::Delivery, errand::Errand, record::Record};

/// Noted with the outputs and the rights, for as long as the scratch has the only whole copy.
const DELIVERING: &str = "delivering";

pub const STEP: Step = Step {
    prepare: |task| {
        task.outputs = std::mem::take(&mut task.spec.output);
        task.delivery = Some(Delivery::begin(task)?);
        // The record takes a block now, so that it has room for the real note if the job fills the disk.
        if !task.outputs.is_empty() {
            task.record.note(DELIVERING, &())?;
        }
        Ok(())
    },
    conclude,
    undo,
};

fn conclude(task: &mut Task, report: &mut Report) {
    let mut outputs = std::mem::take(&mut task.outputs);
    task.delivery.iter().for_each(|delivery| delivery.amend(task, report, &mut outputs));
    if outputs.is_empty() {
        return;
    }
    // Without the note, a later steward would take the scratch for garbage. That is all the more reason to go on.
    persist(|| task.record.note(DELIVERING, &(&outputs, &task.rights)).is_ok());
    let trouble = match Errand::Deliver(outputs.clone()).run::<Vec<String>>(task) {
        Ok(missing) if missing.is_empty() => None,
        Ok(missing) => {
            report.message += &format!("; the job has not made {}", Text::new(missing.join(", ")));
            report.success().then(String::new)
        }
        Err(Halt::Canceled(_)) => Some("; it was killed before its outputs had come back".into()),
        Err(Halt::Failed(why) | Halt::DiskExceeded(why)) => Some(format!("; no output has come back: {why}")),
    };
    if let Some(trouble) = trouble {
        let (work, kept) = (Text::new(task.record.scratch().work()), Text::new(task.record.home.kept(&task.record.id)));
        // After a failure, `undo` tries again.
        let _ = keep(task.record, &outputs, &task.rights);
        let is_moved = Path::new(&kept).exists();
        let place = if is_moved { kept.to_string() } else { format!("{work}, until it can be moved to {kept}") };
        report.message += &format!("{trouble}; the scratch is kept in {place}");
        report.scratch_kept = Some(if is_moved { kept } else { work });
        report.exit_status = if report.exit_status == 0 { OWN_FAILURE } else { report.exit_status };
    } else {
        let _ = task.record.note(DELIVERING, &());
    }
}

/// Moves the scratch to safety, and removes what the delivery has left beside the destinations. This can be repeated.
fn keep(record: &Record, outputs: &[Output], rights: &Rights) -> io::Result<()> {
    let (scratch, kept) = (record.scratch(), record.home.kept(&record.id));
    let discard = |from: &Path| rights.run_fenced(&[from], || output::discard(from, outputs, &record.id));
    if !scratch.work().try_exists()? {
        return discard(&kept);
    }
    let discarded = discard(&scratch.work());
    scratch.keep(&kept).and(discarded)
}

/// Outputs that come back long after their job could replace newer ones, so a delivery is never taken up again.
fn undo(record: &Record) -> io::Result<()> {
    record
        .recall::<(Vec<Output>, Rights)>(DELIVERING)?
        .map_or(Ok(()), |(outputs, rights)| keep(record, &outputs, &rights))
}

/// Whether the scratch has outputs that are nowhere else, and could not be moved out of it.
pub fn are_stranded(record: &Record) -> io::Result<bool> {
    Ok(record.recall::<(Vec<Output>, Rights)>(DELIVERING)?.is_some() && record.scratch().work().try_exists()?)
}
