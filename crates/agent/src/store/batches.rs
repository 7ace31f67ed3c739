//! Submissions, and what their jobs share.

use std::{collections::BTreeMap, ffi::OsStr, os::unix::ffi::OsStrExt};

use jiff::Timestamp;
use jobcell::{Text, pool::Identity};
use rusqlite::Row;

use super::{
    Result, Store,
    columns::{Json, Time, Word},
};
use crate::{
    api::{BatchId, JobId, Name, Submission},
    place::{Place, Slice},
};

/// How many lines of `--each` are in one row.
const CHUNK: usize = 64;

/// What it takes to name the jobs of a submission.
#[derive(Debug, Clone)]
pub struct Label {
    pub number: i64,
    pub uid: u32,
    pub name: Option<Name>,
    pub is_array: bool,
}

impl Label {
    /// The columns `uid`, `name` and `is_array`, from column `at` on.
    pub(super) fn read(number: i64, row: &Row, at: usize) -> rusqlite::Result<Self> {
        let name = row.get::<_, Option<Word<Name>>>(at + 1)?.map(|name| name.0);
        Ok(Self { number, uid: row.get(at)?, name, is_array: row.get(at + 2)? })
    }

    /// The id by which `viewer` can ask for these jobs, or for all. Each user has names of their own.
    pub fn id(&self, viewer: u32, slice: Option<Slice>) -> JobId {
        let name = self.name.clone().filter(|_| viewer == self.uid);
        let indexes = slice.filter(|_| self.is_array).map(Slice::indexes);
        JobId { batch: name.map_or(BatchId::Number(self.number), BatchId::Name), indexes }
    }
}

#[derive(Debug)]
pub struct Batch {
    pub label: Label,
    pub submitted: Timestamp,
    /// Whom its jobs run as, if not as the agent's own user.
    pub identity: Option<Identity>,
    /// Without `inherit` and `token`, and with `each` empty. `None` if the record is damaged.
    pub submission: Option<Submission>,
}

/// The lines of `--each` in one row.
#[derive(Default)]
pub struct Lines {
    row: Option<(i64, usize)>,
    lines: Vec<Text>,
}

fn chunks(items: &[Text]) -> impl Iterator<Item = Vec<u8>> {
    items.chunks(CHUNK).map(|chunk| chunk.iter().map(|item| item.as_bytes()).collect::<Vec<_>>().join(&0))
}

impl Store {
    /// The highest number that a submission ever had.
    pub fn last_batch(&self) -> Result<i64> {
        Ok(self.number("SELECT seq FROM sqlite_sequence WHERE name = 'batches'", [])? as i64)
    }

    /// Adds a submission that has no jobs yet.
    pub fn add_batch(&self, batch: &Batch, token: Option<&Name>) -> Result<()> {
        let Batch { label, submitted, identity, submission } = batch;
        let names = (label.name.as_ref().map(Name::as_str), token.map(Name::as_str));
        let json = (Json(Some(identity)), Json(Some(submission)));
        let row = (label.number, label.uid, names.0, names.1, label.is_array, Time(*submitted), json.0, json.1);
        self.run("INSERT INTO batches VALUES (?, ?, ?, ?, ?, 0, ?, ?, ?)", row).map(drop)
    }

    pub fn add_inputs(&self, batch: i64, environment: &BTreeMap<Text, Text>, items: &[Text]) -> Result<()> {
        self.run("INSERT INTO environments VALUES (?, ?)", (batch, Json(Some(environment))))?;
        for (chunk, lines) in chunks(items).enumerate() {
            self.run("INSERT INTO items VALUES (?, ?, ?)", (batch, chunk, lines))?;
        }
        Ok(())
    }

    pub fn batch(&self, number: i64) -> Result<Option<Batch>> {
        let sql = "SELECT number, uid, name, is_array, submitted, identity_json, submission_json FROM batches WHERE number = ?";
        self.find(sql, [number], |row| {
            let identity = row.get::<_, Json<Option<Identity>>>(5)?.0;
            // A job whose identity cannot be read must not run as the agent.
            let submission = row.get::<_, Json<Submission>>(6)?.0.filter(|_| identity.is_some());
            let (label, submitted) = (Label::read(row.get(0)?, row, 1)?, row.get::<_, Time>(4)?.0);
            Ok(Batch { label, submitted, identity: identity.flatten(), submission })
        })
    }

    pub fn named(&self, uid: u32, name: &Name) -> Result<Option<i64>> {
        self.find("SELECT number FROM batches WHERE uid = ? AND name = ?", (uid, name.as_str()), |row| row.get(0))
    }

    pub fn with_token(&self, uid: u32, token: &Name) -> Result<Option<i64>> {
        self.find("SELECT number FROM batches WHERE uid = ? AND token = ?", (uid, token.as_str()), |row| row.get(0))
    }

    /// The last submission that was made by this time.
    pub fn last_batch_by(&self, time: Timestamp) -> Result<i64> {
        let sql = "SELECT number FROM batches WHERE submitted <= ? ORDER BY number DESC LIMIT 1";
        Ok(self.number(sql, [Time(time)])? as i64)
    }

    /// The last submission between two numbers that may have `word`, of letters and digits, in its name or a command.
    pub fn last_batch_with(&self, word: &str, from: i64, to: i64, uid: Option<u32>) -> Result<Option<i64>> {
        let sql = r#"SELECT number FROM batches WHERE number BETWEEN ?2 AND ?3 AND (?4 IS NULL OR uid = ?4) AND (
            submission_json LIKE ?1 OR name LIKE ?1
            OR is_array AND instr(submission_json, '"each":[') OR number IN (SELECT batch FROM condor_clusters)
        ) ORDER BY number DESC LIMIT 1"#;
        self.find(sql, (format!("%{word}%"), from, to, uid), |row| row.get(0))
    }

    pub fn environment(&self, batch: i64) -> Result<Option<BTreeMap<Text, Text>>> {
        let json =
            self.find("SELECT json FROM environments WHERE batch = ?", [batch], |row| row.get::<_, Json<_>>(0))?;
        Ok(json.and_then(|json| json.0))
    }

    fn chunk(&self, batch: i64, chunk: usize) -> Result<Option<Vec<u8>>> {
        self.find("SELECT lines FROM items WHERE batch = ? AND chunk = ?", (batch, chunk), |row| row.get(0))
    }

    /// A job's line of `--each`.
    pub fn item(&self, place: Place) -> Result<Option<Text>> {
        self.item_among(place, &mut Lines::default())
    }

    /// The same for one of many jobs. `last` keeps the row that has been read.
    pub fn item_among(&self, (batch, index): Place, last: &mut Lines) -> Result<Option<Text>> {
        let Some(line) = (index as usize).checked_sub(1) else { return Ok(None) };
        if last.row != Some((batch, line / CHUNK)) {
            let joined = self.chunk(batch, line / CHUNK)?;
            let lines = joined.iter().flat_map(|joined| joined.split(|byte| *byte == 0));
            let lines = lines.map(|line| Text::new(OsStr::from_bytes(line))).collect();
            *last = Lines { row: Some((batch, line / CHUNK)), lines };
        }
        Ok(last.lines.get(line % CHUNK).cloned())
    }

    /// Whether a submission has just these lines.
    pub fn has_items(&self, batch: i64, items: &[Text]) -> Result<bool> {
        for (chunk, lines) in chunks(items).map(Some).chain([None]).enumerate() {
            if self.chunk(batch, chunk)? != lines {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Changes the count of a submission's jobs. With the last of them goes all that they shared.
    pub(super) fn count_jobs(&self, batch: i64, change: i64) -> Result<()> {
        self.run("UPDATE batches SET jobs = jobs + ? WHERE number = ?", (change, batch))?;
        if change < 0 && self.run("DELETE FROM batches WHERE number = ? AND jobs <= 0", [batch])? > 0 {
            for table in ["environments", "items", "attempts", "condor_clusters", "condor_ads"] {
                self.run(&format!("DELETE FROM {table} WHERE batch = ?"), [batch])?;
            }
        }
        Ok(())
    }
}
