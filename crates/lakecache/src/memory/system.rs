//! The system calls behind the memory tier: mapping its buffers, and giving freed memory back.

#![allow(unsafe_code)]

use std::ops::Range;
use std::ptr::NonNull;

/// glibc keeps freed blocks in its arenas until asked. Other allocators return them by themselves.
pub(super) fn release_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: malloc_trim takes no pointer, is thread-safe, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

pub(super) const HUGE_PAGE_BYTES: usize = 2 << 20;

/// A range of address space, which takes memory only where it has been opened.
pub(super) struct Region {
    mapping: NonNull<u8>,
    /// From the mapping's start to the first huge page's.
    skipped: usize,
    length: usize,
}

// SAFETY: A region is only an address. Code that dereferences it makes its own safety argument.
unsafe impl Send for Region {}
// SAFETY: As above.
unsafe impl Sync for Region {}

impl Region {
    /// `None` where the address space is limited, or the system is not Linux.
    pub fn reserve(length: usize) -> Option<Self> {
        let mapped = length.checked_add(HUGE_PAGE_BYTES).filter(|_| cfg!(target_os = "linux"))?;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANON;
        // SAFETY: The kernel picks the address, so nothing is replaced.
        let mapping = unsafe { libc::mmap(std::ptr::null_mut(), mapped, libc::PROT_NONE, flags, -1, 0) };
        let mapping = NonNull::new(mapping.cast::<u8>()).filter(|_| mapping != libc::MAP_FAILED)?;
        let region = Self { mapping, skipped: mapping.addr().get().wrapping_neg() % HUGE_PAGE_BYTES, length };
        // Set the final flags now, so that each opened part merges with the mapping before it.
        // A process may have only about 65,000 mappings.
        #[cfg(target_os = "linux")]
        // SAFETY: This changes no byte.
        unsafe {
            region.advise(&(0..length), libc::MADV_NOHUGEPAGE)
        };
        Some(region)
    }

    pub fn at(&self, offset: usize) -> *mut u8 {
        self.mapping.as_ptr().wrapping_add(self.skipped + offset)
    }

    /// Where `bytes` start, if they are in the region.
    pub fn offset_of(&self, bytes: &[u8]) -> Option<usize> {
        bytes.as_ptr().addr().checked_sub(self.at(0).addr()).filter(|&offset| offset < self.length)
    }

    /// Makes whole huge pages accessible and populates them, which is four times quicker than small-page faults.
    /// Huge pages are turned off again afterwards, or the kernel would repopulate discarded frames.
    pub fn open(&self, range: Range<usize>) -> bool {
        assert!(range.end <= self.length);
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: The range is in our mapping, and gains rights only.
        let opened = unsafe { libc::mprotect(self.at(range.start).cast(), range.len(), access) == 0 };
        #[cfg(target_os = "linux")]
        for advice in [libc::MADV_HUGEPAGE, libc::MADV_POPULATE_WRITE, libc::MADV_NOHUGEPAGE] {
            // SAFETY: None of these changes a byte.
            unsafe { self.advise(&range, advice) };
        }
        opened
    }

    /// Backs an open range in one call, which is quicker than its faults.
    pub fn populate(&self, range: Range<usize>) {
        #[cfg(target_os = "linux")]
        // SAFETY: This changes no byte.
        unsafe {
            self.advise(&range, libc::MADV_POPULATE_WRITE)
        };
    }

    /// Discards a range's pages. A socket that still has them keeps their bytes, and the range gets new
    /// ones. False if they are still ours, as in a process that locks its memory.
    ///
    /// # Safety
    ///
    /// Nothing may refer to the range.
    pub unsafe fn discard(&self, range: Range<usize>) -> bool {
        // A part of a huge page would stay in use until memory runs short. This splits the page first.
        #[cfg(target_os = "linux")]
        // SAFETY: This changes no byte.
        unsafe {
            self.advise(&range, libc::MADV_COLD)
        };
        // SAFETY: The caller guarantees that nothing refers to the range.
        unsafe { self.advise(&range, libc::MADV_DONTNEED) }
    }

    unsafe fn advise(&self, range: &Range<usize>, advice: libc::c_int) -> bool {
        assert!(range.end <= self.length);
        // SAFETY: The range is in our mapping, and the caller is responsible for what the advice does to it.
        unsafe { libc::madvise(self.at(range.start).cast(), range.len(), advice) == 0 }
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        // SAFETY: The mapping is ours, and each buffer in it keeps the region alive.
        unsafe { libc::munmap(self.mapping.as_ptr().cast(), self.length + HUGE_PAGE_BYTES) };
    }
}
