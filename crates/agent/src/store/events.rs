//! Events, and the consumers for whom they are kept.

use jiff::Timestamp;
use jobcell::Report;
use rusqlite::Row;

use super::{
    Label, Result, Store,
    columns::{self, Json, Time, Word},
};
use crate::{
    api::{Consumer, Event, EventKind, EventPage, Name, State},
    place::{Scope, Slice},
};

/// The most events that one query looks at.
const WINDOW: u64 = 20_000;

fn consumer(row: &Row) -> rusqlite::Result<Consumer> {
    consumer_at(row, 0)
}

/// The columns `name` and `seq`, from column `at` on.
pub(super) fn consumer_at(row: &Row, at: usize) -> rusqlite::Result<Consumer> {
    Ok(Consumer { name: row.get::<_, Word<_>>(at)?.0, seq: row.get(at + 1)? })
}

pub(super) fn event(viewer: u32, row: &Row) -> rusqlite::Result<Event> {
    let slice = columns::slice(row, 2)?;
    Ok(Event {
        seq: row.get(0)?,
        time: row.get::<_, Time>(1)?.0,
        id: Label::read(slice.batch, row, 5)?.id(viewer, Some(slice)),
        count: slice.count(),
        kind: row.get::<_, Word<_>>(8)?.0,
        state: row.get::<_, Word<_>>(9)?.0,
        report: columns::report(row, 10)?,
    })
}

impl Store {
    pub(super) fn add_event(&self, slice: Slice, kind: EventKind, state: State, report: Option<&Report>) -> Result<()> {
        let sql = "INSERT INTO events SELECT NULL, ?, number, ?, ?, uid, name, is_array, ?, ?, ? FROM batches WHERE number = ?";
        let (kind, state) = (kind.to_string(), state.to_string());
        self.run(sql, (Time(Timestamp::now()), slice.first, slice.last, kind, state, Json(report), slice.batch))
            .map(drop)
    }

    pub fn last_event(&self) -> Result<u64> {
        self.number("SELECT max(seq) FROM events", [])
    }

    pub fn events(&self, viewer: u32, Scope { from, to, uid }: Scope, after: u64, limit: u32) -> Result<EventPage> {
        let newest = self.last_event()?;
        let oldest = self.number("SELECT min(seq) FROM events", [])?;
        let after = after.max(oldest.saturating_sub(1)).min(newest);
        let until = newest.min(after + WINDOW);
        let sql = "SELECT * FROM events WHERE seq > ?1 AND seq <= ?2 AND (batch, last) >= (?3, ?4)
                   AND (batch, first) <= (?5, ?6) AND (?7 IS NULL OR uid = ?7) ORDER BY seq LIMIT ?8";
        let events =
            self.list(sql, (after, until, from.0, from.1, to.0, to.1, uid, limit), |row| event(viewer, row))?;
        let next = events.last().filter(|_| events.len() == limit as usize).map_or(until, |event| event.seq);
        Ok(EventPage { events, next, more: next < newest })
    }

    /// Deletes some of the events after `after` and from before `time` that no consumer waits for, and tells where to
    /// go on. The consumers of `owner` wait for all events, and any other for those of its user.
    pub fn prune_events(&self, time: Timestamp, owner: u32, after: u64) -> Result<Option<u64>> {
        let first = self.number("SELECT min(seq) FROM events WHERE seq > ?", [after])?;
        let seen = self.number("SELECT ifnull(min(seq), 1 << 62) FROM consumers WHERE uid = ?", [owner])?;
        let last = seen.min(self.last_event()?.saturating_sub(1)).min(first + WINDOW / 4);
        let (old, window) = ("FROM events WHERE seq BETWEEN ? AND ? AND time < ?", (first, last, &Time(time)));
        if first == 0 || self.number(&format!("SELECT 1 {old} LIMIT 1"), window)? == 0 {
            return Ok(None);
        }
        let awaited = "SELECT * FROM consumers WHERE consumers.uid = events.uid AND consumers.seq < events.seq";
        self.run(&format!("DELETE {old} AND NOT EXISTS ({awaited})"), window).map(|_| Some(last))
    }

    pub fn consumers(&self, uid: u32) -> Result<Vec<Consumer>> {
        self.list("SELECT name, seq FROM consumers WHERE uid = ?", [uid], consumer)
    }

    pub fn set_consumer(&self, uid: u32, Consumer { name, seq }: &Consumer) -> Result<()> {
        self.run("REPLACE INTO consumers VALUES (?, ?, ?)", (uid, name.as_str(), seq)).map(drop)
    }

    pub fn remove_consumer(&self, uid: u32, name: &Name) -> Result<Option<Consumer>> {
        let sql = "DELETE FROM consumers WHERE uid = ? AND name = ? RETURNING name, seq";
        Ok(self.list(sql, (uid, name.as_str()), consumer)?.pop())
    }
}
