//! `--output`.

use std::io;

use jobcell::{OWN_FAILURE, Report, Text, surroundings::Output};
use jobcell_stage::{Rights, output};

use crate::steward::{Halt, Step, Task, delivery::Delivery, errand::Errand, record::Record};

/// Noted with the outputs and the rights, for as long as the scratch has the only whole copy.
const DELIVERING: &str = "delivering";

pub const STEP: Step = Step {
    prepare: |task| {
        task.outputs = std::mem::take(&mut task.spec.output);
        task.delivery = Some(Delivery::begin(task)?);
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
    // With a full disk there is no note, and all the more reason to try.
    let _ = task.record.note(DELIVERING, &(&outputs, &task.rights));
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
        let (scratch, kept) = (task.record.scratch(), task.record.home.kept(&task.record.id));
        let place = Text::new(if keep(task.record, &outputs, &task.rights).is_ok() { kept } else { scratch.work() });
        report.message += &format!("{trouble}; the scratch is kept in {place}");
        report.scratch_kept = Some(place);
        report.exit_status = if report.exit_status == 0 { OWN_FAILURE } else { report.exit_status };
    } else {
        let _ = task.record.note(DELIVERING, &());
    }
}

fn keep(record: &Record, outputs: &[Output], rights: &Rights) -> io::Result<()> {
    let scratch = record.scratch();
    if !scratch.work().exists() {
        return Ok(());
    }
    let discarded = rights.run_fenced(&[&scratch.work()], || output::discard(&scratch.work(), outputs, &record.id));
    scratch.keep(&record.home.kept(&record.id)).and(discarded)
}

/// Outputs that come back long after their job could replace newer ones, so a delivery is never taken up again.
fn undo(record: &Record) -> io::Result<()> {
    record
        .recall::<(Vec<Output>, Rights)>(DELIVERING)
        .map_or(Ok(()), |(outputs, rights)| keep(record, &outputs, &rights))
}

/// Whether the scratch has outputs that are nowhere else, and could not be moved out of it.
pub fn are_stranded(record: &Record) -> bool {
    record.recall::<(Vec<Output>, Rights)>(DELIVERING).is_some() && record.scratch().work().exists()
}
