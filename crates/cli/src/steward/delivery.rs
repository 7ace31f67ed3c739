//! The spec's `delivery`, which settles the outputs once the job has ended.

use std::{
    collections::BTreeMap,
    fs, io, mem,
    path::{Path, PathBuf},
};

use jobcell::{Outcome, Report, Text, surroundings, surroundings::Output};
use jobcell_condor::launch::{FETCHED, Stamp, stamp};

use crate::steward::{Task, condor};

pub struct Delivery {
    rules: surroundings::Delivery,
    /// The files that were there before the job.
    before: BTreeMap<String, Stamp>,
    /// Where the job says which other files were there before its program.
    fetches_in: Option<PathBuf>,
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
            // An output is also a pattern, and as that finds a name that is not UTF-8.
            Ok(entries
                .filter_map(|it| Some((it.file_name().to_string_lossy().into_owned(), it.metadata().ok()?)))
                .collect::<Vec<_>>())
        })?;
        for (name, file) in entries.into_iter().filter(|(_, file)| file.is_file()) {
            let path = if directory.path() == "." { name } else { format!("{}/{name}", directory.path()) };
            files.push((path, stamp(&file), directory));
        }
    }
    Ok(files)
}

impl Delivery {
    /// Once the inputs are there.
    pub fn begin(task: &mut Task) -> io::Result<Self> {
        let rules = mem::take(&mut task.spec.delivery);
        let before = files(task, &rules.new_files)?.into_iter().map(|(path, stamp, _)| (path, stamp)).collect();
        Ok(Self { rules, before, fetches_in: condor::fetches_in(task) })
    }

    pub fn amend(&self, task: &Task, report: &Report, outputs: &mut Vec<Output>) {
        let Self { rules, before, fetches_in } = self;
        let has_exited_with = |code| report.outcome == Outcome::Exited && report.exit_code == Some(code);
        if (rules.unless_canceled && report.outcome == Outcome::Canceled)
            || !rules.only_with_code.is_none_or(has_exited_with)
        {
            return outputs.clear();
        }
        let fetched = match fetches_in.as_ref().map(|directory| condor::fetched(task, directory)).transpose() {
            Ok(fetched) => fetched,
            // The program has not started, and what is there is a part of its inputs.
            Err(error) if error.kind() == io::ErrorKind::NotFound && !report.success() => return outputs.clear(),
            // Outputs cannot be told from inputs, so the list is an output that is missing, and the scratch is kept.
            Err(_) => return *outputs = Vec::from_iter(Output::new(FETCHED, None)),
        };
        let before = fetched.as_ref().unwrap_or(before);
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
