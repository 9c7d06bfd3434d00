//! Giving freed memory back to the operating system.

/// glibc keeps freed blocks in its arenas until asked. Other allocators return them by themselves.
#[allow(unsafe_code)]
pub(super) fn release_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: malloc_trim takes no pointer, is thread-safe, and touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}
