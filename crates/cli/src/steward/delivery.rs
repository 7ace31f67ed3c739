//! The spec's `delivery`, which settles the outputs once the job has ended.

use std::{collections::BTreeMap, fs, io, mem, os::unix::fs::MetadataExt, path::Path};

use jobcell::{Outcome, Report, Text, surroundings, surroundings::Output};

use crate::steward::Task;

/// What tells that a file has been written or replaced.
type Stamp = (u64, u64, i64, i64);

pub struct Delivery {
    rules: surroundings::Delivery,
    /// The files that were there before the job.
    before: BTreeMap<String, Stamp>,
}

/// The files directly in some directories of the scratch, by their paths there, each with its directory.
fn files<'a>(task: &Task, directories: &'a [Output]) -> io::Result<Vec<(String, Stamp, &'a Output)>> {
    let (work, mut files) = (task.record.scratch().work(), Vec::new());
    for directory in directories {
        let entries = task.rights.run(|| {
            let entries = match fs::read_dir(work.join(directory.path())) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
                entries => entries?.flatten(),
            };
            Ok(entries
                .filter_map(|it| Some((it.file_name().into_string().ok()?, it.metadata().ok()?)))
                .collect::<Vec<_>>())
        })?;
        for (name, file) in entries.into_iter().filter(|(_, file)| file.is_file()) {
            let path = if directory.path() == "." { name } else { format!("{}/{name}", directory.path()) };
            files.push((path, (file.ino(), file.len(), file.mtime(), file.mtime_nsec()), directory));
        }
    }
    Ok(files)
}

impl Delivery {
    /// Once the inputs are there.
    pub fn begin(task: &mut Task) -> io::Result<Self> {
        let rules = mem::take(&mut task.spec.delivery);
        let before = files(task, &rules.new_files)?.into_iter().map(|(path, stamp, _)| (path, stamp)).collect();
        Ok(Self { rules, before })
    }

    pub fn amend(&self, task: &Task, report: &Report, outputs: &mut Vec<Output>) {
        let Self { rules, before } = self;
        let has_exited_with = |code| report.outcome == Outcome::Exited && report.exit_code == Some(code);
        if (rules.unless_canceled && report.outcome == Outcome::Canceled)
            || !rules.only_with_code.is_none_or(has_exited_with)
        {
            return outputs.clear();
        }
        if rules.new_files.is_empty() {
            return;
        }
        // If a directory cannot be read, it is an output that fails, and the scratch is kept.
        let Ok(files) = files(task, &rules.new_files) else { return outputs.clone_from(&rules.new_files) };
        let renamed = mem::take(outputs);
        for (path, _, directory) in files.into_iter().filter(|(path, stamp, _)| before.get(path) != Some(stamp)) {
            let to = directory.destination().map(|to| Text::new(Path::new(to).join("")));
            outputs.extend(renamed.iter().find(|it| it.path() == path).cloned().or_else(|| Output::new(path, to).ok()));
        }
    }
}
