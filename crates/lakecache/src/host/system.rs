//! The calls that the standard library lacks. Those on a file are Linux's alone: elsewhere every read goes
//! through the pool, and shrinking moves blocks.

#[allow(unsafe_code)]
pub(crate) fn physical_bytes() -> u64 {
    // SAFETY: `sysconf` takes and returns plain integers, and has no preconditions.
    let (pages, page_size) =
        unsafe { (libc::sysconf(libc::_SC_PHYS_PAGES), libc::sysconf(libc::_SC_PAGESIZE)) };
    (pages.max(0) as u64).saturating_mul(page_size.max(0) as u64)
}

#[cfg(target_os = "linux")]
mod linux {
    use std::io::{self, IoSliceMut};
    use std::num::NonZeroU64;
    use std::os::fd::AsRawFd;

    use rustix::fs::{Advice, FallocateFlags, fadvise, fallocate, fstatfs};
    use rustix::io::{ReadWriteFlags, preadv2, retry_on_intr};

    use crate::host::file::File;

    impl File {
        /// May read less than asked. If pages are missing, the kernel starts to read them all the same.
        pub fn read_without_waiting(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
            Ok(preadv2(&self.0, &mut [IoSliceMut::new(buffer)], offset, ReadWriteFlags::NOWAIT)?)
        }

        /// Whether the page cache has all of a range. It gives the device no work.
        #[allow(unsafe_code)]
        pub fn is_resident(&self, offset: u64, length: usize) -> io::Result<bool> {
            // SAFETY: `sysconf` takes no pointer.
            let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) }.max(1) as u64;
            let start = libc::off_t::try_from(offset / page * page).map_err(io::Error::other)?;
            let length = length + (offset % page) as usize;
            let mut pages = vec![0; length.div_ceil(page as usize)];
            // SAFETY: The mapping is new, at an address that the kernel picks, is never read through, and
            // ends here. `pages` has the one byte for each of its pages that `mincore` writes.
            unsafe {
                let (anywhere, fd) = (std::ptr::null_mut(), self.0.as_raw_fd());
                let mapping = libc::mmap(anywhere, length, libc::PROT_NONE, libc::MAP_SHARED, fd, start);
                if mapping == libc::MAP_FAILED {
                    return Err(io::Error::last_os_error());
                }
                let failed =
                    (libc::mincore(mapping, length, pages.as_mut_ptr()) != 0).then(io::Error::last_os_error);
                libc::munmap(mapping, length);
                failed.map_or(Ok(pages.iter().all(|page| page & 1 == 1)), Err)
            }
        }

        pub fn punch(&self, offset: u64, length: u64) -> io::Result<()> {
            let mode = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            Ok(retry_on_intr(|| fallocate(&self.0, mode, offset, length))?)
        }

        /// The next slot has nothing to do with this one.
        pub fn turn_off_read_ahead(&self) {
            let _ = fadvise(&self.0, 0, None, Advice::Random);
        }

        pub fn will_need(&self, offset: u64, length: u64) {
            let _ = fadvise(&self.0, offset, NonZeroU64::new(length), Advice::WillNeed);
        }

        pub fn is_in_memory(&self) -> bool {
            fstatfs(&self.0).is_ok_and(|found| i128::from(found.f_type) == i128::from(libc::TMPFS_MAGIC))
        }
    }

    #[test]
    fn both_ways_of_refusing_a_call_read_as_unsupported() {
        for refusal in [rustix::io::Errno::OPNOTSUPP, rustix::io::Errno::NOSYS] {
            assert_eq!(io::Error::from(refusal).kind(), io::ErrorKind::Unsupported);
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod elsewhere {
    use std::io;

    impl crate::host::file::File {
        pub fn read_without_waiting(&self, _: &mut [u8], _: u64) -> io::Result<usize> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub fn is_resident(&self, _: u64, _: usize) -> io::Result<bool> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub fn punch(&self, _: u64, _: u64) -> io::Result<()> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub fn turn_off_read_ahead(&self) {}

        pub fn will_need(&self, _: u64, _: u64) {}

        pub fn is_in_memory(&self) -> bool {
            false
        }
    }
}
