//! Makes a new store from what can be read of a damaged one.

use std::{fs, path::Path};

use jiff::Timestamp;
use rusqlite::{Connection, types::Value};

use super::{Error, FILE, Result, Store, connect, create, wal_of};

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
    DELETE FROM settings WHERE name = 'epoch';
    UPDATE consumers SET seq = min(seq, (SELECT ifnull(max(seq), 0) FROM events))";

/// Copies a table's rows up to the first that cannot be read, and leaves out those that break a constraint.
fn copy(old: &Connection, new: &Connection, table: &str) -> rusqlite::Result<()> {
    let mut select = old.prepare(&format!("SELECT * FROM {table}"))?;
    let columns = select.column_count();
    let mut insert =
        new.prepare(&format!("INSERT OR IGNORE INTO {table} VALUES ({})", vec!["?"; columns].join(",")))?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let values = (0..columns).map(|at| row.get::<_, Value>(at)).collect::<rusqlite::Result<Vec<_>>>()?;
        insert.execute(rusqlite::params_from_iter(values))?;
    }
    Ok(())
}

impl Store {
    /// Sets the store in `dir` aside and rebuilds it. The caller has closed it.
    pub fn salvage(dir: &Path, cause: &Error) -> Result<Self> {
        let aside = dir.join("damaged").join(Timestamp::now().strftime("%Y%m%dT%H%M%S%.3f").to_string());
        let (path, kept) = (dir.join(FILE), aside.join(FILE));
        fs::create_dir_all(&aside)?;
        // Until the new store takes its place, a crash finds the damaged one and begins again.
        fs::hard_link(&path, &kept)?;
        if wal_of(&path).exists() {
            fs::copy(wal_of(&path), wal_of(&kept))?;
        }
        create(dir, |new| {
            if fs::metadata(&kept)?.len() > 0
                && let Ok(old) = connect(&kept)
                // Lets SQLite read a file that is shorter than its header says.
                && old.execute_batch("PRAGMA writable_schema = ON").is_ok()
            {
                let tables = "settings batches environments items jobs waits attempts events consumers";
                for table in tables.split(' ').chain(["condor_clusters", "condor_ads", "condor_outbox"]) {
                    let _unreadable = copy(&old, new, table);
                }
            }
            Ok(new.execute_batch(RECONCILE)?)
        })?;
        crate::log(format_args!(
            "{cause}: it is damaged, and was set aside in {}; what could be read was kept, and queued jobs are held",
            aside.display()
        ));
        Ok(Self { salvaged: true, ..Self::attach(dir)? })
    }
}
