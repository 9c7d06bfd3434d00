//! How a drive's quota is divided between slots, the index file and the file system's own metadata.

use super::slot::PAGE_BYTES;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Limits {
    pub quota_bytes: u64,
    pub inline_count: u64,
    /// For names and inline blocks.
    pub memory_bytes: u64,
    /// How many drives share each prefix quota.
    pub drives: u64,
}

impl Limits {
    /// How long the index file may get before a snapshot of `snapshot_bytes` replaces it.
    pub fn log_bytes(self, snapshot_bytes: u64) -> u64 {
        snapshot_bytes + snapshot_bytes / 2 + (16 << 10) + (self.quota_bytes / 1024).min(8 << 20)
    }

    /// What slots must leave free: the index file at its longest, the snapshot that is written beside
    /// it, and the extent trees of all files.
    pub fn reserve_bytes(self, snapshot_bytes: u64) -> u64 {
        let framed = snapshot_bytes + snapshot_bytes / 1024;
        self.log_bytes(snapshot_bytes) + framed + 4 * PAGE_BYTES + self.quota_bytes / 256
    }

    /// Whether there is any room. If not, the directory holds no file at all.
    pub fn has_room(self) -> bool {
        self.quota_bytes > self.reserve_bytes(0)
    }

    pub fn pinned_bytes(self) -> u64 {
        self.quota_bytes / 2
    }

    /// What is left for blocks that can be evicted.
    pub fn evictable_bytes(self, snapshot_bytes: u64, inline_weight: u64, pinned_bytes: u64) -> u64 {
        let blocks = self.quota_bytes.saturating_sub(self.reserve_bytes(snapshot_bytes)) + inline_weight;
        blocks.saturating_sub(pinned_bytes)
    }
}
