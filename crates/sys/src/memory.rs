//! Memory that comes straight from the kernel.

use std::{ffi::c_void, marker::PhantomData, ptr, slice, sync::atomic::AtomicUsize};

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

/// A head and a list of bounded length in a [`Mapping`], for code that may not allocate.
#[derive(Debug)]
pub struct Paged<H, T> {
    memory: Mapping,
    len: usize,
    capacity: usize,
    content: PhantomData<(H, T)>,
}

impl<H: Default, T: Copy> Paged<H, T> {
    /// Where the list begins.
    const LIST: usize = size_of::<H>().next_multiple_of(align_of::<T>());

    /// A default head, which is never dropped, and an empty list.
    pub fn new(capacity: usize) -> Result<Self> {
        const { assert!(align_of::<H>() <= 4096 && align_of::<T>() <= 4096) };
        let memory = Mapping::new(capacity.saturating_mul(size_of::<T>()).saturating_add(Self::LIST))?;
        // SAFETY: the mapping is page-aligned, and has room for the head.
        unsafe { memory.start.cast::<H>().write(H::default()) };
        Ok(Self { memory, len: 0, capacity, content: PhantomData })
    }

    fn list(&self) -> *mut T {
        self.memory.start.wrapping_byte_add(Self::LIST).cast()
    }

    /// The head and the list.
    pub fn parts(&self) -> (&H, &[T]) {
        // SAFETY: the head and `len` items have been written, aligned and apart.
        unsafe { (&*self.memory.start.cast(), slice::from_raw_parts(self.list(), self.len)) }
    }

    /// The same, to be changed.
    pub fn parts_mut(&mut self) -> (&mut H, &mut [T]) {
        // SAFETY: as above, and they are borrowed exclusively.
        unsafe { (&mut *self.memory.start.cast(), slice::from_raw_parts_mut(self.list(), self.len)) }
    }

    /// Adds an item, unless the list is full.
    pub fn push(&mut self, item: T) {
        if self.len < self.capacity {
            // SAFETY: the mapping has room for `capacity` items.
            unsafe { self.list().add(self.len).write(item) };
            self.len += 1;
        }
    }

    /// Removes the last item, if there is one.
    pub fn pop(&mut self) {
        self.len = self.len.saturating_sub(1);
    }
}
