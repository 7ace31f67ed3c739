//! How much may be unpacked.

use std::io;

use jobcell_core::Size;

use crate::{Settings, error::refuse};

/// The unit in which the usual filesystems give out space.
pub(super) const BLOCK: u64 = 4096;

pub(crate) struct Budget {
    entries: u64,
    bytes: u64,
    holes: u64,
    most_entries: u64,
    most_bytes: Size,
    disk: Option<Size>,
}

impl Budget {
    pub(crate) fn new(settings: &Settings, disk: Option<Size>) -> Self {
        Self {
            entries: 0,
            bytes: 0,
            holes: 0,
            most_entries: settings.unpack_entries,
            most_bytes: settings.unpack_size,
            disk,
        }
    }

    /// The space taken so far.
    pub(crate) fn taken(&self) -> u64 {
        self.bytes
    }

    pub(super) fn entry(&mut self) -> io::Result<()> {
        self.entries += 1;
        if self.entries > self.most_entries {
            return refuse(format!("there are more than {} entries: raise JOBCELL_UNPACK_ENTRIES", self.most_entries));
        }
        Ok(())
    }

    pub(super) fn directory(&mut self) -> io::Result<()> {
        self.entry().and_then(|()| self.blocks(1))
    }

    /// Takes whole blocks for this many bytes.
    pub(super) fn blocks(&mut self, bytes: u64) -> io::Result<()> {
        self.bytes = self.bytes.saturating_add(bytes.div_ceil(BLOCK).saturating_mul(BLOCK));
        if let Some(disk) = self.disk.filter(|disk| self.bytes > disk.bytes()) {
            let why = format!("the inputs need more than the disk limit of {disk}: raise --disk");
            return Err(io::Error::new(io::ErrorKind::QuotaExceeded, why));
        }
        self.hole(0)
    }

    /// Counts zeros that take time but no space.
    pub(super) fn hole(&mut self, bytes: u64) -> io::Result<()> {
        self.holes += bytes;
        if self.bytes.saturating_add(self.holes) > self.most_bytes.bytes() {
            return refuse(format!("it unpacks to more than {}: raise JOBCELL_UNPACK_SIZE", self.most_bytes));
        }
        Ok(())
    }

    pub(super) fn give_back(&mut self, bytes: u64) {
        self.bytes -= bytes.next_multiple_of(BLOCK);
    }
}
