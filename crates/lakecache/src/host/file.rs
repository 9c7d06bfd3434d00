//! An open file. Some calls are Linux's alone: elsewhere every read goes through the pool, and shrinking moves blocks.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};

/// A file's metadata.
#[derive(Debug, Clone, Copy)]
pub struct FileStatus {
    pub length: u64,
    pub allocated_bytes: u64,
    /// False for a link, a directory or a device.
    pub is_file: bool,
    /// False once an open file has been deleted.
    pub has_name: bool,
}

impl From<Metadata> for FileStatus {
    fn from(status: Metadata) -> Self {
        let is_file = status.is_file();
        let has_name = status.nlink() > 0;
        Self { length: status.len(), allocated_bytes: status.blocks() * 512, is_file, has_name }
    }
}

pub struct File(pub(super) fs::File);

impl File {
    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.0.read_exact_at(buffer, offset)
    }

    pub fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.0.write_all_at(bytes, offset)
    }

    pub fn set_len(&self, length: u64) -> io::Result<()> {
        self.0.set_len(length)
    }

    /// After a failure the unwritten pages count as clean, so a second call proves nothing.
    pub fn sync_data(&self) -> io::Result<()> {
        self.0.sync_data()
    }

    pub fn status(&self) -> io::Result<FileStatus> {
        self.0.metadata().map(FileStatus::from)
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use std::io::{self, IoSliceMut};
    use std::num::NonZeroU64;
    use std::os::fd::AsRawFd;

    use rustix::fs::{Advice, FallocateFlags, fadvise, fallocate, fstatfs};
    use rustix::io::{ReadWriteFlags, preadv2, retry_on_intr};

    use super::File;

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
                let anywhere = std::ptr::null_mut();
                let fd = self.0.as_raw_fd();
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

        /// Neighbouring slots hold unrelated blocks, so the kernel's read-ahead would be wasted.
        pub fn turn_off_read_ahead(&self) {
            let _ = fadvise(&self.0, 0, None, Advice::Random);
        }

        pub fn will_need(&self, offset: u64, length: u64) {
            let _ = fadvise(&self.0, offset, NonZeroU64::new(length), Advice::WillNeed);
        }

        pub fn is_in_memory(&self) -> bool {
            fstatfs(&self.0).is_ok_and(|status| i128::from(status.f_type) == i128::from(libc::TMPFS_MAGIC))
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

    impl super::File {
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
