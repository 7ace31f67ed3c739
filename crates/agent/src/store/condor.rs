//! The ads of jobs that came from submit files, and the records that wait to be added to their event logs.

use std::cell::RefCell;

use jiff::Timestamp;
use jobcell::pool::Identity;
use jobcell_condor::classad::Ad;

use super::{
    Batch, Label, Result, Store,
    columns::{Json, Time},
};
use crate::place::Place;

/// A number that was set aside is forgotten after this many later ones.
const RESERVED: i64 = 100_000;
/// The most text that is taken from the outbox at once, unless one row has more.
const TAKEN_BYTES: usize = 4 << 20;

/// The text of the cluster that was read last, and its ad. Each job needs it several times.
pub(super) type LastCluster = RefCell<(Vec<u8>, Option<Ad>)>;

/// Whole records for one event log.
#[derive(Debug, Clone)]
pub struct Letter {
    pub seq: u64,
    /// Whose rights write it. `None` if that cannot be read, and `Some(None)` for the agent's own.
    pub identity: Option<Option<Identity>>,
    pub path: String,
    pub text: String,
}

impl Store {
    /// Takes a number from those of submissions, for a user's later cluster.
    pub fn reserve_number(&self, number: i64, uid: u32) -> Result<()> {
        let label = Label { number, uid, name: None, is_array: true };
        self.add_batch(&Batch { label, submitted: Timestamp::now(), identity: None, submission: None }, None)?;
        self.count_jobs(number, -1)?;
        self.run("DELETE FROM condor_numbers WHERE number < ?", [number - RESERVED])?;
        self.run("REPLACE INTO condor_numbers VALUES (?, ?)", (number, uid)).map(drop)
    }

    pub fn is_reserved(&self, number: i64, uid: u32) -> Result<bool> {
        Ok(self.number("SELECT count(*) FROM condor_numbers WHERE number = ? AND uid = ?", (number, uid))? > 0)
    }

    /// Uses a number up.
    pub fn claim_number(&self, number: i64) -> Result<()> {
        self.run("DELETE FROM condor_numbers WHERE number = ?", [number]).map(drop)
    }

    /// Stores the ad of a job that does not exist yet.
    pub fn stage_ad(&self, (batch, proc): Place, json: &str) -> Result<()> {
        self.run("REPLACE INTO condor_ads VALUES (?, ?, ?)", (batch, proc, json)).map(drop)
    }

    pub fn count_ads(&self, batch: i64) -> Result<u64> {
        self.number("SELECT count(*) FROM condor_ads WHERE batch = ?", [batch])
    }

    pub fn unstage(&self, batch: i64) -> Result<()> {
        self.run("DELETE FROM condor_ads WHERE batch = ?", [batch]).map(drop)
    }

    /// Forgets the ads of all submits that were cut short.
    pub fn unstage_all(&self) -> Result<()> {
        self.run("DELETE FROM condor_ads WHERE batch IN (SELECT number FROM condor_numbers)", []).map(drop)
    }

    pub fn add_cluster(&self, batch: i64, base: &Ad) -> Result<()> {
        self.run("REPLACE INTO condor_clusters VALUES (?, 0, ?)", (batch, Json(Some(base)))).map(drop)
    }

    /// What the ads of a submission share. `None` if it is no cluster, or if that is damaged.
    pub fn cluster(&self, batch: i64) -> Result<Option<Ad>> {
        let sql = "SELECT ad_json FROM condor_clusters WHERE batch = ?";
        let read = self.find(sql, [batch], |row| Ok(row.get_ref(0)?.as_bytes().unwrap_or_default().to_vec()))?;
        let Some(text) = read else { return Ok(None) };
        let mut last = self.last_cluster.borrow_mut();
        if last.0 != text {
            let ad = serde_json::from_slice(&text).ok();
            *last = (text, ad);
        }
        Ok(last.1.clone())
    }

    /// Whether any job of a cluster has a periodic expression. `None` if the submission is no cluster.
    pub fn is_periodic(&self, batch: i64) -> Result<Option<bool>> {
        self.find("SELECT periodic FROM condor_clusters WHERE batch = ?", [batch], |row| row.get(0))
    }

    pub fn set_periodic(&self, batch: i64) -> Result<()> {
        self.run("UPDATE condor_clusters SET periodic = 1 WHERE batch = ?", [batch]).map(drop)
    }

    /// How a job's ad differs from its cluster's. `None` if that is missing or damaged.
    pub fn ad_changes(&self, place: Place) -> Result<Option<Ad>> {
        let sql = "SELECT ad_json FROM condor_ads WHERE batch = ? AND proc = ?";
        Ok(self.find(sql, place, |row| row.get::<_, Json<Ad>>(0))?.and_then(|json| json.0))
    }

    pub fn set_ad_changes(&self, (batch, proc): Place, changes: &Ad) -> Result<()> {
        self.run("REPLACE INTO condor_ads VALUES (?, ?, ?)", (batch, proc, Json(Some(changes)))).map(drop)
    }

    /// A `seq` is at least the time, so that it also grows from a damaged store to the next.
    pub fn post(&self, batch: i64, path: &str, text: &str) -> Result<()> {
        let sql = "INSERT INTO condor_outbox
                   SELECT max(?, ifnull((SELECT seq FROM sqlite_sequence WHERE name = 'condor_outbox'), 0) + 1),
                       uid, identity_json, ?, ? FROM batches WHERE number = ?";
        self.run(sql, (Time(Timestamp::now()), path, text, batch)).map(drop)
    }

    pub fn last_letter(&self) -> Result<u64> {
        self.number("SELECT max(seq) FROM condor_outbox", [])
    }

    /// The users who have letters.
    pub fn addressees(&self) -> Result<Vec<u32>> {
        self.list("SELECT DISTINCT uid FROM condor_outbox", [], |row| row.get(0))
    }

    /// Deletes a user's letters up to `written`.
    pub fn forget_letters(&self, uid: u32, written: u64) -> Result<()> {
        self.run("DELETE FROM condor_outbox WHERE seq <= ? AND uid = ?", (written, uid)).map(drop)
    }

    /// A user's first letters.
    pub fn letters(&self, uid: u32) -> Result<Vec<Letter>> {
        let sql = "SELECT seq, identity_json, path, text FROM condor_outbox WHERE uid = ? ORDER BY seq";
        let (mut statement, mut letters, mut bytes) = (self.db.prepare_cached(sql)?, Vec::new(), 0);
        let mut rows = statement.query([uid])?;
        while bytes < TAKEN_BYTES
            && let Some(row) = rows.next()?
        {
            let letter = Letter {
                seq: row.get(0)?,
                identity: row.get::<_, Json<_>>(1)?.0,
                path: row.get(2)?,
                text: row.get(3)?,
            };
            bytes += letter.text.len();
            letters.push(letter);
        }
        Ok(letters)
    }
}
