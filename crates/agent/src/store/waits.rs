//! Which submissions wait for which jobs.

use rusqlite::Row;

use super::{Result, Store};
use crate::place::Slice;

fn awaited(row: &Row) -> rusqlite::Result<Slice> {
    Ok(Slice { batch: row.get(1)?, first: row.get(2)?, last: row.get(3)? })
}

impl Store {
    pub fn add_wait(&self, batch: i64, on: Slice) -> Result<()> {
        self.run("REPLACE INTO waits VALUES (?, ?, ?, ?)", (batch, on.batch, on.first, on.last)).map(drop)
    }

    pub fn remove_wait(&self, batch: i64, on: Slice) -> Result<()> {
        let sql = "DELETE FROM waits WHERE batch = ? AND awaited = ? AND first = ? AND last = ?";
        self.run(sql, (batch, on.batch, on.first, on.last)).map(drop)
    }

    pub fn remove_waits(&self, batch: i64) -> Result<()> {
        self.run("DELETE FROM waits WHERE batch = ?", [batch]).map(drop)
    }

    /// Some of the jobs that a submission still waits for.
    pub fn awaited_by(&self, batch: i64) -> Result<Option<Slice>> {
        self.find("SELECT * FROM waits WHERE batch = ? LIMIT 1", [batch], awaited)
    }

    /// Each submission that waits for any of these jobs, with all that it waits for there.
    pub fn waits_on(&self, jobs: Slice) -> Result<Vec<(i64, Slice)>> {
        let sql = "SELECT * FROM waits WHERE awaited = ? AND first <= ? AND last >= ?";
        self.list(sql, (jobs.batch, jobs.last, jobs.first), |row| Ok((row.get(0)?, awaited(row)?)))
    }
}
