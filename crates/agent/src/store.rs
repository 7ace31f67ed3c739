//! The queue's state in SQLite.
//!
//! A commit survives the death of the agent. Only [`Store::sync`] makes it survive that of the machine, so that many
//! commits can share one.

mod batches;
mod columns;
mod condor;
mod events;
mod jobs;
mod room;
mod salvage;
mod waits;

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use rusqlite::{Connection, ErrorCode, OptionalExtension, Params, Row, config::DbConfig};
use serde::{Serialize, de::DeserializeOwned};

pub use batches::{Batch, Label, Lines};
use columns::Json;
pub use condor::Letter;
pub use jobs::Entry;
pub use room::Space;
pub use salvage::SALVAGED;

use crate::api::{Code, Problem};

/// The version of `schema.sql`.
const FORMAT: u32 = 1;
const FILE: &str = "store.db";

/// Why an operation of the queue failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It was refused, and the transaction is sound.
    #[error(transparent)]
    Refused(#[from] Problem),
    #[error("the store failed: {0}")]
    Sql(#[from] rusqlite::Error),
    #[error("the store failed: {0}")]
    Io(#[from] io::Error),
    #[error("the store is empty")]
    Empty,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// Whether the file holds something that this program did not write.
    pub fn is_damage(&self) -> bool {
        use rusqlite::Error::*;
        match self {
            Self::Sql(SqliteFailure(error, _)) => {
                matches!(error.code, ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
            }
            Self::Sql(FromSqlConversionFailure(..) | IntegralValueOutOfRange(..) | InvalidColumnType(..)) => true,
            Self::Empty => true,
            _ => false,
        }
    }

    /// The error as callers are told of it.
    pub fn problem(&self) -> Problem {
        match self {
            Self::Refused(problem) => problem.clone(),
            other => Code::Unavailable.because(other),
        }
    }
}

pub struct Store {
    db: Connection,
    /// These two stay open, since closing any descriptor of a file drops SQLite's lock on it.
    file: File,
    wal: File,
    /// The count of changed rows at the last sync.
    synced: u64,
    /// The size of the write-ahead log, which is allocated in advance.
    reserve: u64,
    /// Whether it was rebuilt from a damaged one, by this agent or by one that died before it had recovered.
    pub salvaged: bool,
    /// What this agent has rebuilt it for.
    causes: Vec<String>,
    last_cluster: condor::LastCluster,
}

fn wal_of(path: &Path) -> PathBuf {
    path.with_extension("db-wal")
}

/// Opens a database for this process alone, which needs no shared memory and so no room on the disk.
fn connect(path: &Path) -> Result<Connection> {
    let db = Connection::open(path)?;
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, wal_of(path).exists())?;
    db.execute_batch("PRAGMA locking_mode = EXCLUSIVE; PRAGMA temp_store = MEMORY")?;
    Ok(db)
}

/// Puts a new store in place, whole or not at all, after `fill` has had its say.
fn create(dir: &Path, fill: impl FnOnce(&Connection) -> Result<()>) -> Result<()> {
    let new = dir.join("store.new");
    File::create(&new)?;
    let db = connect(&new)?;
    db.execute_batch("PRAGMA journal_mode = OFF; BEGIN")?;
    db.execute_batch(include_str!("store/schema.sql"))?;
    db.pragma_update(None, "user_version", FORMAT)?;
    fill(&db)?;
    db.execute_batch("COMMIT")?;
    drop(db);
    File::open(&new)?.sync_all()?;
    let path = dir.join(FILE);
    // Neither database may ever be seen with the wrong log.
    if path.try_exists()? {
        fs::remove_file(&path)?;
    }
    File::create(wal_of(&path))?;
    Ok(fs::rename(new, path)?)
}

impl Store {
    /// Opens the store in `dir`. One that is missing is made, and one that is damaged is rebuilt.
    pub fn open(dir: &Path) -> Result<Self> {
        let path = dir.join(FILE);
        if !path.try_exists()? {
            match wal_of(&path).metadata() {
                // A log tells that there was a store. An empty file in its place has the log set aside.
                Ok(log) if log.len() > 0 => drop(File::create(&path)?),
                _ => create(dir, |_| Ok(()))?,
            }
        }
        match Self::attach(dir) {
            Err(error) if error.is_damage() => Self::salvage(dir, &error),
            other => other,
        }
    }

    fn attach(dir: &Path) -> Result<Self> {
        let path = dir.join(FILE);
        let file = File::options().write(true).open(&path)?;
        // SQLite would take an empty file for a new database, and delete its log.
        if file.metadata()?.len() == 0 {
            return Err(Error::Empty);
        }
        let db = connect(&path)?;
        match db.pragma_query_value(None, "user_version", |row| row.get(0))? {
            0 => return Err(Error::Empty),
            FORMAT => {}
            newer => {
                return Err(Error::Refused(Code::Conflict.because(format_args!(
                    "{} has format {newer}, which is newer than this jobcell's {FORMAT}: upgrade jobcell",
                    path.display()
                ))));
            }
        }
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        // Or a statement is compiled again whenever its parameters change.
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        db.set_prepared_statement_cache_capacity(64);
        db.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; SELECT count(*) FROM settings")?;
        // If SQLite cannot open the log for writing, it silently opens it for reading.
        db.execute_batch("BEGIN IMMEDIATE; COMMIT")?;
        let wal = File::options().write(true).open(wal_of(&path))?;
        let mut store = Self {
            db,
            file,
            wal,
            synced: 0,
            reserve: 0,
            salvaged: false,
            causes: Vec::new(),
            last_cluster: Default::default(),
        };
        store.salvaged = store.setting(SALVAGED)?;
        store.reserve_log()?;
        // An agent that was killed may have left commits that are not on the disk yet.
        store.sync()?;
        File::open(dir)?.sync_all()?;
        Ok(store)
    }

    pub fn begin(&self) -> Result<()> {
        self.run("BEGIN", []).map(drop)
    }

    pub fn commit(&self) -> Result<()> {
        self.run("COMMIT", []).map(drop)
    }

    /// Undoes the open transaction, unless the error that ended it has done so.
    pub fn roll_back(&self) {
        let _ = self.run("ROLLBACK", []);
    }

    /// A number that grows with each change.
    pub fn changes(&self) -> u64 {
        self.db.total_changes()
    }

    /// Whether something was committed since the last sync.
    pub fn is_dirty(&self) -> bool {
        self.changes() != self.synced
    }

    /// Puts all commits on the disk. This is what `synchronous = FULL` would do after each.
    pub fn sync(&mut self) -> Result<()> {
        self.wal.sync_data()?;
        self.synced = self.changes();
        Ok(())
    }

    pub fn setting<T: DeserializeOwned + Default>(&self, name: &str) -> Result<T> {
        let found = self.find("SELECT json FROM settings WHERE name = ?", [name], |row| row.get::<_, Json<T>>(0))?;
        Ok(found.and_then(|json| json.0).unwrap_or_default())
    }

    pub fn set(&self, name: &str, value: impl Serialize) -> Result<()> {
        let sql = "INSERT INTO settings VALUES (?1, ?2) ON CONFLICT DO UPDATE SET json = ?2 WHERE json != ?2";
        self.run(sql, (name, Json(Some(value)))).map(drop)
    }

    fn run(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.db.prepare_cached(sql)?.execute(params)?)
    }

    fn find<T>(&self, sql: &str, params: impl Params, read: fn(&Row) -> rusqlite::Result<T>) -> Result<Option<T>> {
        Ok(self.db.prepare_cached(sql)?.query_row(params, read).optional()?)
    }

    fn list<T>(&self, sql: &str, params: impl Params, read: impl Fn(&Row) -> rusqlite::Result<T>) -> Result<Vec<T>> {
        Ok(self.db.prepare_cached(sql)?.query_map(params, read)?.collect::<rusqlite::Result<_>>()?)
    }

    /// The one number that a query gives, or 0 if it gives none.
    fn number(&self, sql: &str, params: impl Params) -> Result<u64> {
        Ok(self.find(sql, params, |row| row.get::<_, Option<u64>>(0))?.flatten().unwrap_or(0))
    }
}
