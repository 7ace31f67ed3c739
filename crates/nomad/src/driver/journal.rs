//! What a task has done, a line each. A start is on the disk before the job is, and a report before its keeper's goes.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read},
    os::unix::fs::FileExt,
    path::Path,
};

use serde::{Deserialize, Serialize};

use crate::array::{Item, Progress};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    /// Which attempt at its jobs the allocation is, and which of them are left to it.
    Admitted {
        attempt: u32,
        jobs: Vec<u32>,
    },
    /// The machine's boot, for the starts that follow.
    Boot(String),
    Job(u32, Box<Item>),
    /// Nomad has the result of this run of the task, so the next start is a restart.
    Destroyed(u32),
}

#[derive(Debug)]
pub struct Journal {
    file: File,
    /// Up to the end of the last whole line.
    length: u64,
    pub admitted: Option<(u32, Vec<u32>)>,
    pub boot: String,
    /// The boot in which each job was started.
    pub boots: BTreeMap<u32, String>,
    pub progress: Progress,
    pub destroyed: Option<u32>,
}

impl Journal {
    pub fn open(dir: &Path) -> io::Result<Self> {
        let mut file = File::options().read(true).write(true).create(true).truncate(false).open(dir.join("journal"))?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        if bytes.is_empty() {
            dir.ancestors().take(3).try_for_each(|dir| File::open(dir)?.sync_all())?;
        }
        let (admitted, boot, boots, progress, destroyed) = Default::default();
        let mut journal = Self { file, length: 0, admitted, boot, boots, progress, destroyed };
        // A line without its end was never acted on.
        for line in bytes.split_inclusive(|byte| *byte == b'\n').filter(|line| line.ends_with(b"\n")) {
            journal.apply(serde_json::from_slice(line)?);
            journal.length += line.len() as u64;
        }
        Ok(journal)
    }

    /// After an error, nothing has changed.
    pub fn write(&mut self, entries: impl IntoIterator<Item = Entry>) -> io::Result<()> {
        let (entries, mut bytes) = (Vec::from_iter(entries), Vec::new());
        for entry in &entries {
            serde_json::to_writer(&mut bytes, entry)?;
            bytes.push(b'\n');
        }
        let written = self.file.write_all_at(&bytes, self.length).and_then(|()| self.file.sync_data());
        written.inspect_err(|_| _ = self.file.set_len(self.length))?;
        self.length += bytes.len() as u64;
        entries.into_iter().for_each(|entry| self.apply(entry));
        Ok(())
    }

    fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Admitted { attempt, jobs } => self.admitted = Some((attempt, jobs)),
            Entry::Boot(boot) => self.boot = boot,
            Entry::Job(index, item) => {
                match item.report {
                    None => self.boots.insert(index, self.boot.clone()),
                    Some(_) => self.boots.remove(&index),
                };
                self.progress.jobs.insert(index, *item);
            }
            Entry::Destroyed(run) => self.destroyed = self.destroyed.max(Some(run)),
        }
    }

    pub fn has_ended(&self, index: u32) -> bool {
        self.progress.jobs.get(&index).is_some_and(|item| item.report.is_some())
    }
}
