//! The few blocks of one file that serve its small reads outside the registered ranges.
//!
//! ```text
//! 0                                          size
//! | block 2 (short) |   block 1   |   block 0   |
//! ```
//!
//! Counted from the end, a footer is exactly one block. Nothing is evicted, and a block that failed keeps
//! its place, so none is fetched twice.

use std::collections::HashMap;
use std::ops::Range;

/// `F` is a handle on a block's fetch.
pub(super) struct FileBlockCache<F> {
    size: Option<u64>,
    block_size: u64,
    limit: u64,
    used: u64,
    blocks: HashMap<u64, F>,
}

impl<F: Clone> FileBlockCache<F> {
    pub fn new(size: Option<u64>, block_size: u64, limit: u64) -> Self {
        Self { size, block_size, limit, used: 0, blocks: HashMap::new() }
    }

    /// Returns the block that holds all of the non-empty `range`, and starts its fetch if it is new.
    pub fn read(&mut self, range: &Range<u64>, start: impl FnOnce(Range<u64>) -> F) -> Option<F> {
        let size = self.size?;
        let number = size.checked_sub(range.end)?.checked_div(self.block_size)?;
        let end = size - number * self.block_size;
        let block = end.saturating_sub(self.block_size)..end;
        if range.start < block.start {
            return None;
        }
        if let Some(fetch) = self.blocks.get(&number) {
            return Some(fetch.clone());
        }
        let length = block.end - block.start;
        if length > self.limit - self.used {
            return None;
        }
        self.used += length;
        Some(self.blocks.entry(number).or_insert(start(block)).clone())
    }

    pub fn clear(&mut self) {
        self.blocks.clear();
        self.used = 0;
    }
}
