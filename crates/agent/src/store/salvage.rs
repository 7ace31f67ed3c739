//! Makes a new store from what can be read of a damaged one.

use std::{fs, path::Path};

use jiff::Timestamp;
use rusqlite::{Connection, Row, types::Value};

use super::{
    Entry, Error, FILE, Result, Store,
    columns::{self, Time, Word},
    connect, create, events, wal_of,
};
use crate::api::Name;

/// The setting that is true from a salvage until the queue has compared the store with the keepers' records.
pub const SALVAGED: &str = "salvaged";

/// Fails for a row that the queue could not read.
type Check = fn(&Row) -> rusqlite::Result<()>;

/// Each table, with the order that reads it backwards.
const TABLES: [(&str, &str, Check); 13] = [
    ("settings", "name DESC", |_| Ok(())),
    ("batches", "rowid DESC", |row| row.get::<_, u64>(0).and(row.get::<_, Time>(6)).and(label(row))),
    ("environments", "rowid DESC", |_| Ok(())),
    ("items", "rowid DESC", |_| Ok(())),
    ("jobs", "batch DESC, last DESC", |row| Entry::read(row).map(drop)),
    ("waits", "batch DESC", |row| columns::slice(row, 1).map(drop)),
    ("attempts", "batch DESC", |_| Ok(())),
    ("events", "rowid DESC", |row| events::event(0, row).map(drop)),
    ("consumers", "uid DESC", |row| events::consumer_at(row, 1).map(drop)),
    ("trash", "batch DESC", |row| columns::slice(row, 0).and(row.get::<_, u32>(3)).map(drop)),
    ("condor_clusters", "rowid DESC", |_| Ok(())),
    ("condor_ads", "batch DESC", |_| Ok(())),
    ("condor_outbox", "rowid DESC", |row| row.get::<_, u64>(0).and(row.get::<_, u32>(1)).map(drop)),
];

fn label(row: &Row) -> rusqlite::Result<()> {
    row.get::<_, u32>(1).and(row.get::<_, Option<Word<Name>>>(2)).map(drop)
}

/// The rows of different tables may no longer agree. A queued job may have run, so its user decides.
const RECONCILE: &str = "
    DELETE FROM jobs WHERE batch NOT IN (SELECT number FROM batches)
        OR state NOT IN ('queued', 'held', 'running', 'suspended', 'stopping', 'ended');
    UPDATE jobs SET state = 'held' WHERE state = 'queued';
    UPDATE batches SET jobs = (SELECT ifnull(sum(last - first + 1), 0) FROM jobs WHERE batch = number);
    DELETE FROM batches WHERE jobs = 0;
    DELETE FROM environments WHERE batch NOT IN (SELECT number FROM batches);
    DELETE FROM items WHERE batch NOT IN (SELECT number FROM batches);
    DELETE FROM waits WHERE NOT EXISTS (SELECT * FROM jobs WHERE jobs.batch = awaited AND state != 'ended'
        AND jobs.first <= waits.last AND jobs.last >= waits.first);
    DELETE FROM condor_clusters WHERE batch NOT IN (SELECT number FROM batches);
    DELETE FROM condor_ads WHERE batch NOT IN (SELECT number FROM batches);
    DELETE FROM trash WHERE batch > (SELECT ifnull(max(seq), 0) FROM sqlite_sequence WHERE name = 'batches')
        OR EXISTS (SELECT * FROM jobs WHERE jobs.batch = trash.batch
            AND jobs.first <= trash.last AND jobs.last >= trash.first);
    DELETE FROM settings WHERE name = 'epoch';
    UPDATE consumers SET seq = min(seq, (SELECT ifnull(max(seq), 0) FROM events))";

/// Copies a table's rows up to the first page that cannot be read, and counts the rows that it leaves out.
fn copy(
    (old, new): (&Connection, &Connection),
    (table, order, check): (&str, &str, Check),
    left_out: &mut u64,
) -> rusqlite::Result<()> {
    let mut select = old.prepare(&format!("SELECT * FROM {table} NOT INDEXED {order}"))?;
    let columns = select.column_count();
    let mut insert =
        new.prepare(&format!("INSERT OR IGNORE INTO {table} VALUES ({})", vec!["?"; columns].join(",")))?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let copied = check(row)
            .and_then(|()| (0..columns).map(|at| row.get(at)).collect::<rusqlite::Result<Vec<Value>>>())
            .and_then(|values| insert.execute(rusqlite::params_from_iter(values)));
        *left_out += u64::from(!matches!(copied, Ok(1)));
    }
    Ok(())
}

/// Copies what can be read, and tells what could not.
fn copy_all(old: &Connection, new: &Connection) -> Result<Vec<String>> {
    let sql = "SELECT seq FROM sqlite_sequence WHERE name = 'batches' AND seq BETWEEN 1 AND 1 << 53";
    if let Ok(last) = old.query_row(sql, [], |row| row.get::<_, i64>(0)) {
        new.execute("INSERT INTO sqlite_sequence VALUES ('batches', ?)", [last])?;
    }
    let mut losses = Vec::new();
    for (table, backwards, check) in TABLES {
        let mut left_out = 0;
        if copy((old, new), (table, "", check), &mut left_out).is_err() {
            // The newest rows, which are those of unfinished jobs, lie beyond the damage.
            let _unreadable = copy((old, new), (table, &format!("ORDER BY {backwards}"), check), &mut left_out);
            losses.push(format!("pages of {table}"));
        } else if left_out > 0 {
            losses.push(format!("{left_out} of the rows of {table}"));
        }
    }
    Ok(losses)
}

impl Store {
    /// Whether a salvage may help. A new file has sound pages, but a value that came through once would do so again.
    pub fn can_mend(&self, cause: &Error) -> bool {
        let is_in_pages = matches!(cause, Error::Sql(rusqlite::Error::SqliteFailure(..)));
        cause.is_damage() && if is_in_pages { !self.is_sound() } else { !self.causes.contains(&cause.to_string()) }
    }

    /// SQLite takes a read that has failed for damage, though the next may work.
    fn is_sound(&self) -> bool {
        self.db.pragma_query_value(None, "integrity_check", |row| row.get::<_, String>(0)).is_ok_and(|it| it == "ok")
    }

    /// Closes the store, which is in `dir`, and salvages it.
    pub fn mend(mut self, dir: &Path, cause: &Error) -> Result<Self> {
        let mut causes = std::mem::take(&mut self.causes);
        causes.push(cause.to_string());
        drop(self);
        Ok(Self { causes, ..Self::salvage(dir, cause)? })
    }

    /// Sets the store in `dir` aside and rebuilds it. The caller has closed it.
    pub(super) fn salvage(dir: &Path, cause: &Error) -> Result<Self> {
        let aside = dir.join("damaged").join(Timestamp::now().strftime("%Y%m%dT%H%M%S%.3f").to_string());
        let (path, kept) = (dir.join(FILE), aside.join(FILE));
        fs::create_dir_all(&aside)?;
        // Until the new store takes its place, a crash finds the damaged one and begins again.
        fs::hard_link(&path, &kept)?;
        if wal_of(&path).exists() {
            fs::copy(wal_of(&path), wal_of(&kept))?;
        }
        let (mut losses, mut jobs) = (vec!["everything".into()], 0);
        create(dir, |new| {
            if fs::metadata(&kept)?.len() > 0
                && let Ok(old) = connect(&kept)
                // Lets SQLite read a file that is shorter than its header says.
                && old.execute_batch("PRAGMA writable_schema = ON").is_ok()
            {
                losses = copy_all(&old, new)?;
            }
            new.execute_batch(RECONCILE)?;
            new.execute("REPLACE INTO settings VALUES (?, 'true')", [SALVAGED])?;
            jobs = new.query_row("SELECT ifnull(sum(jobs), 0) FROM batches", [], |row| row.get::<_, u64>(0))?;
            Ok(())
        })?;
        let losses = if losses.is_empty() { "nothing".into() } else { losses.join(", ") };
        crate::log(format_args!(
            "{cause}: it is damaged, and was set aside in {}; jobs kept: {jobs}; unreadable: {losses}; queued jobs are held",
            aside.display()
        ));
        Self::attach(dir)
    }
}
