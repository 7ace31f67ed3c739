//! The state of each job. No query here reads a row outside its scope, or an ended one unless it asks for those.

use jiff::Timestamp;
use jobcell::{Report, Resize, Signal};
use rusqlite::Row;

use super::{
    Result, Store,
    columns::{self, Json, Time, Word},
};
use crate::{
    api::{Attempt, EventKind, Filter, State, Tally},
    place::{Key, Place, Scope, Slice},
    scheduler::{Amount, Waiting},
};

/// One job, or consecutive ones that are alike and have not started.
#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    pub slice: Slice,
    pub uid: u32,
    pub state: State,
    pub priority: i32,
    pub attempt: u32,
    pub demand: Amount,
    /// The limits that were changed after the submission.
    pub resize: Resize,
    /// What a stopping job was cancelled with.
    pub signal: Option<Signal>,
    pub started: Option<Timestamp>,
    pub ended: Option<Timestamp>,
    pub report: Option<Report>,
}

impl Entry {
    pub fn new(slice: Slice, uid: u32, state: State, demand: Amount) -> Self {
        let (resize, signal, started, ended, report) = Default::default();
        Self { slice, uid, state, priority: 0, attempt: 1, demand, resize, signal, started, ended, report }
    }

    /// The key of its first job.
    pub fn key(&self) -> Key {
        Key { place: self.slice.start(), attempt: self.attempt, uid: self.uid }
    }

    pub fn waiting(&self) -> Waiting {
        Waiting { uid: self.uid, priority: self.priority, slice: self.slice, demand: self.demand }
    }

    pub(super) fn read(row: &Row) -> rusqlite::Result<Self> {
        let time = |at| row.get::<_, Option<Time>>(at).map(|time| time.map(|time| time.0));
        Ok(Self {
            slice: columns::slice(row, 0)?,
            uid: row.get(3)?,
            state: row.get::<_, Word<_>>(4)?.0,
            priority: row.get(5)?,
            attempt: row.get(6)?,
            demand: Amount { millis: row.get(7)?, bytes: row.get(8)?, gpus: row.get(15)? },
            resize: row.get::<_, Json<_>>(9)?.0.unwrap_or_default(),
            signal: row.get::<_, Option<i32>>(10)?.and_then(Signal::new),
            started: time(11)?,
            ended: time(12)?,
            report: columns::report(row, 13)?,
        })
    }
}

/// The rows that a filter lets through, among those that [`Store::bounds`] describes.
fn rows(filter: Filter) -> String {
    let chosen = match filter {
        Filter::All => "WHERE",
        Filter::Unfinished => "INDEXED BY unfinished WHERE state != 'ended' AND",
        Filter::Failed => "INDEXED BY failures WHERE failed AND",
    };
    format!("jobs {chosen} (batch, last) >= (?1, ?2) AND (batch, last) <= (?3, ?4) AND (?6 IS NULL OR uid = ?6)")
}

/// The query for the rows of a scope, in order. One user's ended jobs are found through their submissions, since those
/// of the others may be millions.
fn in_order(scope: Scope, filter: Filter, backwards: bool) -> String {
    let way = if backwards { "DESC" } else { "ASC" };
    if scope.uid.is_none() || scope.from.0 == scope.to.0 || filter == Filter::Unfinished {
        return format!("SELECT * FROM {} ORDER BY batch {way}, last {way}", rows(filter));
    }
    let chosen = if filter == Filter::Failed { "INDEXED BY failures WHERE failed AND" } else { "WHERE" };
    format!(
        "SELECT jobs.* FROM batches CROSS JOIN jobs {chosen} batches.uid = ?6 AND number BETWEEN ?1 AND ?3
         AND batch = number AND last BETWEEN iif(number = ?1, ?2, 0) AND iif(number = ?3, ?4, 1 << 32)
         ORDER BY number {way}, last {way}"
    )
}

/// The number of jobs that rows have inside their scope.
const SUM: &str = "sum(min(last, iif(batch = ?3, ?5, last)) - max(first, iif(batch = ?1, ?2, 0)) + 1)";

type Bounds = (i64, u32, i64, u32, u32, Option<u32>);

impl Store {
    /// The row that holds a job.
    fn row_of(&self, (batch, index): Place) -> Result<Option<Entry>> {
        let sql = "SELECT * FROM jobs WHERE batch = ? AND last >= ? ORDER BY last LIMIT 1";
        Ok(self.find(sql, (batch, index), Entry::read)?.filter(|entry| entry.slice.first <= index))
    }

    /// Rows are ordered by their last job, and the last row of a scope may reach beyond it.
    fn bounds(&self, Scope { from, to, uid }: Scope) -> Result<Bounds> {
        let reach = if to.1 == u32::MAX { None } else { self.row_of(to)? };
        Ok((from.0, from.1, to.0, reach.map_or(to.1, |entry| entry.slice.last), to.1, uid))
    }

    pub fn entry(&self, place: Place) -> Result<Option<Entry>> {
        Ok(self.row_of(place)?.map(|entry| Entry { slice: Slice::one(place), ..entry }))
    }

    /// The first or last entries of a scope, cut to it.
    pub fn entries(&self, scope: Scope, filter: Filter, backwards: bool, limit: u32) -> Result<Vec<Entry>> {
        let sql = in_order(scope, filter, backwards);
        let bounds = self.bounds(scope)?;
        let mut statement = self.db.prepare_cached(&sql)?;
        let found = statement.query_map(bounds, Entry::read)?.take(limit as usize).collect::<Result<Vec<_>, _>>()?;
        Ok(found.into_iter().filter_map(|entry| Some(Entry { slice: scope.clip(entry.slice)?, ..entry })).collect())
    }

    pub fn first(&self, scope: Scope, filter: Filter) -> Result<Option<Entry>> {
        Ok(self.entries(scope, filter, false, 1)?.pop())
    }

    /// Whether every job of a submission had ended by `time`.
    pub fn had_ended(&self, batch: i64, time: Timestamp) -> Result<bool> {
        let later = "SELECT 1 FROM jobs WHERE batch = ? AND ended > ? ORDER BY last DESC LIMIT 1";
        Ok(self.first(Scope::of_batch(batch), Filter::Unfinished)?.is_none()
            && self.number(later, (batch, Time(time)))? == 0)
    }

    pub fn tally(&self, scope: Scope) -> Result<Tally> {
        let bounds = self.bounds(scope)?;
        let count = |filter| self.number(&format!("SELECT {SUM} FROM {}", rows(filter)), bounds);
        let mut tally = Tally { failed: count(Filter::Failed)?, ..Tally::default() };
        let sql = format!("SELECT state, {SUM} FROM {} GROUP BY state", rows(Filter::Unfinished));
        for (Word(state), jobs) in self.list(&sql, bounds, |row| Ok((row.get(0)?, row.get::<_, u64>(1)?)))? {
            match state {
                State::Queued => tally.queued += jobs,
                State::Held => tally.held += jobs,
                _ => tally.running += jobs,
            }
        }
        let total = if (scope.from.1, scope.to.1) == (0, u32::MAX) {
            let sql = "SELECT sum(jobs) FROM batches WHERE number BETWEEN ?1 AND ?2 AND (?3 IS NULL OR uid = ?3)";
            self.number(sql, (scope.from.0, scope.to.0, scope.uid))?
        } else {
            count(Filter::All)?
        };
        Ok(Tally { succeeded: total.saturating_sub(tally.total()), ..tally })
    }

    fn write(&self, entry: &Entry) -> Result<()> {
        let Entry { slice, uid, state, priority, attempt, demand, resize, signal, started, ended, report } = entry;
        let row = (
            slice.batch,
            slice.first,
            slice.last,
            uid,
            state.to_string(),
            priority,
            attempt,
            demand.millis,
            demand.bytes,
            Json(Some(resize).filter(|resize| **resize != Resize::default())),
            signal.map(Signal::number),
            started.map(Time),
            ended.map(Time),
            Json(report.as_ref()),
            report.as_ref().is_some_and(|report| !report.success()),
            demand.gpus,
        );
        self.run("REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", row).map(drop)
    }

    /// Gives rows of their own to the jobs that share one with `slice`.
    fn detach(&self, slice: Slice) -> Result<()> {
        let Some(row) = self.row_of(slice.start())? else { return Ok(()) };
        row.slice.around(slice).try_for_each(|slice| self.write(&Entry { slice, ..row.clone() }))
    }

    /// Adds new jobs, with the event.
    pub fn add(&self, entry: &Entry) -> Result<()> {
        self.count_jobs(entry.slice.batch, entry.slice.count() as i64)?;
        self.change(entry, EventKind::Submitted)
    }

    /// Stores a change to jobs that are in one row, with its event.
    pub fn change(&self, entry: &Entry, kind: EventKind) -> Result<()> {
        self.detach(entry.slice)?;
        self.write(entry)?;
        self.add_event(entry.slice, kind, entry.state, entry.report.as_ref())
    }

    /// Removes consecutive ended jobs, and leaves their files to the collector.
    pub fn remove(&self, entries: &[Entry]) -> Result<()> {
        let (Some(head), Some(tail)) = (entries.first(), entries.last()) else { return Ok(()) };
        let slice @ Slice { batch, first, last } = Slice { last: tail.slice.last, ..head.slice };
        self.detach(head.slice)?;
        self.detach(tail.slice)?;
        self.run("DELETE FROM jobs WHERE batch = ? AND last BETWEEN ? AND ?", (batch, first, last))?;
        self.run("REPLACE INTO trash VALUES (?, ?, ?, ?)", (batch, first, last, head.uid))?;
        self.add_event(slice, EventKind::Removed, State::Ended, None)?;
        self.count_jobs(batch, -(slice.count() as i64))
    }

    /// The removed jobs of the first submission after `batch` that has any, and their user.
    pub fn trash_after(&self, batch: i64) -> Result<Vec<(Slice, u32)>> {
        let sql = "SELECT * FROM trash WHERE batch = (SELECT min(batch) FROM trash WHERE batch > ?) ORDER BY last";
        self.list(sql, [batch], |row| Ok((columns::slice(row, 0)?, row.get(3)?)))
    }

    pub fn forget_trash(&self, slice: Slice) -> Result<()> {
        self.run("DELETE FROM trash WHERE batch = ? AND last = ?", slice.end()).map(drop)
    }

    /// Keeps the report of jobs that are about to be retried.
    pub fn keep_attempt(&self, Entry { slice, attempt, report, .. }: &Entry) -> Result<()> {
        let row = (slice.batch, slice.first, slice.last, attempt, Json(report.as_ref()));
        self.run("REPLACE INTO attempts VALUES (?, ?, ?, ?, ?)", row).map(drop)
    }

    pub fn earlier_attempts(&self, key: Key) -> Result<Vec<Attempt>> {
        let sql =
            "SELECT report_json FROM attempts WHERE batch = ? AND attempt = ? AND last >= ? ORDER BY last LIMIT 1";
        let mut attempts = Vec::new();
        for attempt in 1..key.attempt {
            let report = self.find(sql, (key.place.0, attempt, key.place.1), |row| columns::report(row, 0))?;
            attempts.extend(report.flatten().map(|report| Attempt { attempt, report }));
        }
        Ok(attempts)
    }
}

#[cfg(test)]
mod tests {
    use rusqlite::{Connection, StatementStatus};

    use super::*;

    #[test]
    fn a_users_list_reads_no_row_of_the_others() {
        let db = Connection::open_in_memory().unwrap();
        db.execute_batch(include_str!("schema.sql")).unwrap();
        db.execute_batch(
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 5000)
             INSERT INTO batches SELECT i, iif(i % 2000, 1, 2), NULL, NULL, 1, 2, 0, '', '' FROM n;
             INSERT INTO jobs SELECT number, column1, column1, uid, 'ended', 0, 1, 0, 0, NULL, NULL, NULL, NULL, NULL, 1, 0
             FROM batches, (VALUES (1), (2))",
        )
        .unwrap();
        for (filter, backwards) in [Filter::All, Filter::Failed].into_iter().flat_map(|it| [(it, false), (it, true)]) {
            let mut query = db.prepare(&in_order(Scope { uid: Some(2), ..Scope::ALL }, filter, backwards)).unwrap();
            let rows = query.query_map((2000, 2, i64::MAX, u32::MAX, u32::MAX, 2), Entry::read).unwrap();
            let mut found: Vec<_> = rows.map(|entry| entry.unwrap().slice.start()).collect();
            if backwards {
                found.reverse();
            }
            assert_eq!(found, [(2000, 2), (4000, 1), (4000, 2)]);
            assert!(query.get_status(StatementStatus::VmStep) < 1000 && query.get_status(StatementStatus::Sort) == 0);
        }
    }
}
