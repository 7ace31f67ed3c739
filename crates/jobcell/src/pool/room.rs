//! How much of a pool's disk its other users may take. What they store is written with the pool's rights, so no quota
//! stops it.

use std::os::fd::AsFd;

/// The size up to which a log or a submission may go on when larger ones no longer can.
const SMALL: u64 = 1 << 20;
const LARGEST_RESERVE: u64 = 8 << 30;

/// Whether another user's log or submission may reach `size` on the filesystem of `file`.
///
/// A large one leaves as much free as it takes, and a reserve besides. Three quarters of the reserve are for small ones,
/// and the rest is the pool's own.
pub fn has_room_for_guest(file: impl AsFd, size: u64) -> bool {
    // A filesystem with no bound, such as ramfs, has no blocks.
    let Some(disk) = rustix::fs::fstatvfs(file).ok().filter(|disk| disk.f_blocks > 0) else { return true };
    let [total, free] = [disk.f_blocks, disk.f_bavail].map(|blocks| blocks.saturating_mul(disk.f_frsize));
    let reserve = (total / 8).min(LARGEST_RESERVE);
    free > if size <= SMALL { reserve / 4 } else { reserve.saturating_add(size) }
}
