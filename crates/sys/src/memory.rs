//! Memory that comes straight from the kernel.

use std::{ffi::c_void, ptr, slice, sync::atomic::AtomicUsize};

use rustix::{
    io::Result,
    mm::{MapFlags, ProtFlags, mmap_anonymous, munmap},
};

/// Zeroed memory. A page costs nothing until it is touched.
#[derive(Debug)]
pub struct Mapping {
    pub(crate) start: *mut c_void,
    pub(crate) len: usize,
}

// SAFETY: it owns its memory as a `Box<[u8]>` does, and shares it only as atomics.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps `len` bytes, which must be more than none.
    pub fn new(len: usize) -> Result<Self> {
        // `STACK` keeps huge pages out.
        let flags = MapFlags::PRIVATE | MapFlags::NORESERVE | MapFlags::STACK;
        // SAFETY: the kernel picks an address that nothing uses.
        let start = unsafe { mmap_anonymous(ptr::null_mut(), len, ProtFlags::READ | ProtFlags::WRITE, flags)? };
        Ok(Self { start, len })
    }

    /// The memory as bytes.
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: it is mapped, initialised, and borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(self.start.cast(), self.len) }
    }

    /// The memory as words.
    pub fn words(&self) -> &[AtomicUsize] {
        // SAFETY: it is mapped, initialised and page-aligned.
        unsafe { slice::from_raw_parts(self.start.cast(), self.len / size_of::<usize>()) }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is ours, and no borrow of it is alive.
        let _ = unsafe { munmap(self.start, self.len) };
    }
}
