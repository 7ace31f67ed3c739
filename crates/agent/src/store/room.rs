//! Room on the disk that is ours before it is needed, so that running jobs keep their results when the disk fills.
//!
//! The write-ahead log is allocated in advance and written round and round. The database keeps a stock of free pages.

use std::{fs::File, io};

use rustix::{fs::FallocateFlags, io::Errno};

use super::{Result, Store};

const PAGE: u64 = 4096;
const SPARE_FILES: u64 = 256;

/// The size of a filesystem, and how much of it is free.
#[derive(Debug, Clone, Copy)]
pub struct Space {
    pub total: u64,
    pub free: u64,
}

/// Whether the first `size` bytes of the file can be written without more room.
fn allocate(file: &File, size: u64) -> io::Result<bool> {
    match rustix::fs::fallocate(file, FallocateFlags::KEEP_SIZE, 0, size) {
        Ok(()) | Err(Errno::OPNOTSUPP) => Ok(true),
        Err(Errno::NOSPC | Errno::DQUOT) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

impl Store {
    pub fn space(&self) -> Result<Space> {
        let disk = rustix::fs::fstatvfs(&self.file).map_err(io::Error::from)?;
        // A filesystem with no bound, such as ramfs, gives 0 for both.
        let bytes = |blocks: u64| if disk.f_blocks == 0 { u64::MAX } else { blocks.saturating_mul(disk.f_frsize) };
        Ok(Space { total: bytes(disk.f_blocks), free: bytes(disk.f_bavail) })
    }

    pub(super) fn reserve_log(&mut self) -> Result<()> {
        self.reserve = (self.space()?.total / 8).clamp(64 * PAGE, 2048 * PAGE);
        self.db.pragma_update(None, "wal_autocheckpoint", self.reserve / 2 / PAGE)?;
        self.db.pragma_update(None, "journal_size_limit", self.reserve)?;
        allocate(&self.wal, self.reserve)?;
        Ok(())
    }

    fn low_stock(&self) -> u64 {
        self.reserve / 16
    }

    /// Whether `bytes` more can be stored without taking the room that running jobs need.
    pub fn has_room(&self, bytes: u64) -> Result<bool> {
        // Each job that starts takes a few files. A filesystem that does not count them gives 0 for both.
        let disk = rustix::fs::fstatvfs(&self.file).map_err(io::Error::from)?;
        if disk.f_files > 0 && disk.f_favail < SPARE_FILES {
            return Ok(false);
        }
        // They are written twice: to the log, and from there to the database.
        Ok(self.space()?.free >= 2 * bytes + self.low_stock())
    }

    /// Whether a member's submission of this size leaves room for the others.
    pub fn has_room_for_member(&self, bytes: u64) -> bool {
        jobcell::pool::has_room_for_guest(&self.file, bytes)
    }

    /// Fills up the stock of free pages if it is low. False if the disk is too full for that.
    pub fn restock(&self) -> Result<bool> {
        let low = self.low_stock();
        if self.number("PRAGMA freelist_count", [])? * PAGE >= low {
            return Ok(true);
        }
        let size = self.number("PRAGMA page_count", [])? * PAGE + 2 * low + 2 * PAGE;
        if !allocate(&self.wal, self.reserve)? || !allocate(&self.file, size)? {
            return Ok(false);
        }
        self.run("REPLACE INTO settings VALUES ('stock', hex(zeroblob(?)))", [low])?;
        self.run("DELETE FROM settings WHERE name = 'stock'", [])?;
        Ok(true)
    }
}
