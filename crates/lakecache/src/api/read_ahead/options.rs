//! The limits of one read-ahead cache.

use crate::Settings;

/// The limits of a [`ReadAheadCache`](super::ReadAheadCache), in bytes. `ReadAheadOptions::from(&settings)`
/// takes them from the `read_ahead_*` settings.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReadAheadOptions {
    pub(super) hole_size_limit: u64,
    pub(super) range_size_limit: u64,
    pub(super) pre_buffer_limit: u64,
    pub(super) block_size: u64,
    pub(super) block_cache_limit: u64,
}

impl Default for ReadAheadOptions {
    fn default() -> Self {
        Self {
            hole_size_limit: 512 << 10,
            range_size_limit: 32 << 20,
            pre_buffer_limit: 256 << 20,
            block_size: 64 << 10,
            block_cache_limit: 1 << 20,
        }
    }
}

impl From<&Settings> for ReadAheadOptions {
    fn from(settings: &Settings) -> Self {
        // Read-ahead may hold half of the in-flight budget. A range must leave room there for those after it.
        let affordable = (settings.max_inflight_bytes() / 8).max(settings.datacache_block_size());
        Self {
            hole_size_limit: settings.read_ahead_hole_size_limit(),
            range_size_limit: settings.read_ahead_range_size_limit().min(affordable),
            pre_buffer_limit: settings.read_ahead_pre_buffer_limit(),
            block_size: settings.read_ahead_block_size(),
            block_cache_limit: settings.read_ahead_block_cache_limit(),
        }
    }
}

impl ReadAheadOptions {
    /// Ranges at most this far apart are fetched as one. 512 KiB by default.
    #[must_use]
    pub fn with_hole_size_limit(self, bytes: u64) -> Self {
        Self { hole_size_limit: bytes, ..self }
    }

    /// Longer ranges are cut. 32 MiB by default.
    #[must_use]
    pub fn with_range_size_limit(self, bytes: u64) -> Self {
        Self { range_size_limit: bytes, ..self }
    }

    /// The most that is fetched and held. The range that a read needs starts even if it is larger.
    /// 256 MiB by default.
    #[must_use]
    pub fn with_pre_buffer_limit(self, bytes: u64) -> Self {
        Self { pre_buffer_limit: bytes, ..self }
    }

    /// The size of the blocks that serve unregistered reads. 64 KiB by default; zero turns them off.
    #[must_use]
    pub fn with_block_size(self, bytes: u64) -> Self {
        Self { block_size: bytes, ..self }
    }

    /// The most that those blocks hold. 1 MiB by default; zero turns them off.
    #[must_use]
    pub fn with_block_cache_limit(self, bytes: u64) -> Self {
        Self { block_cache_limit: bytes, ..self }
    }
}
