//! The hit-ratio curve of an LRU cache, by fixed-size SHARDS.
//!
//! Only blocks whose hash lies below a threshold are followed, and the threshold falls whenever there
//! are too many. An access that reaches `d` bytes deep among a share `r` of the blocks would hit in
//! any LRU cache above `d / r` bytes, and stands for `1 / r` accesses. No clock and no I/O.

use std::ops::{Range, RangeInclusive};
use std::time::Duration;

use super::stack::{Block, Stack};
use crate::usage::{Access, Pass};

pub(super) const SAMPLED_BLOCKS: usize = 8192;
pub(super) const HALF_LIFE: Duration = Duration::from_secs(24 * 3600);
/// After this many half-lives without a read, a block leaves the working set.
const EPOCHS_KEPT: u32 = 7;

/// Capacities go up in eight steps for each doubling, from 512 bytes.
const STEPS: usize = 8;
pub(super) const CAPACITIES: usize = 52 * STEPS;

/// A gain in hit ratio that is not worth a larger cache.
/// It samples the blocks whose hash is below a threshold, and lowers the threshold when there are too many.
/// At sample rate `r`, an access at a stack depth of `d` bytes would hit in any LRU cache above `d / r` bytes.
/// It stands for `1 / r` accesses. This file does no I/O and reads no clock.
const NEGLIGIBLE: f64 = 0.005;

/// A read of a sampled block.
#[derive(Clone)]
pub(super) struct SampledRead {
    pub hash: u64,
    pub block_bytes: u32,
    pub range: Range<u32>,
}

/// A hit ratio for each capacity.
pub(super) type Ratios = [f64; CAPACITIES];

/// The index of the least capacity past which a larger one gains next to nothing.
pub(super) fn enough_index(ratios: &Ratios, mut indexes: RangeInclusive<usize>) -> usize {
    let last = *indexes.end();
    indexes.find(|&index| ratios[index] >= ratios[last] - NEGLIGIBLE).unwrap_or(last)
}

pub(super) struct Curve {
    stack: Stack,
    limit: usize,
    threshold: u64,
    epoch: u32,
    /// For each capacity, the bytes read that would hit at that capacity and miss at any smaller one.
    hits: [f64; CAPACITIES],
    /// The bytes read that the sample stands for, first accesses included.
    sampled: f64,
    /// The bytes really read.
    counted: f64,
    /// The sum of the block sizes of all repeated accesses.
    reread: f64,
}

/// The disk quota that `bytes` of blocks need, with their checksums, the index and rounding to pages.
pub(super) fn with_overhead(bytes: u64) -> u64 {
    bytes.saturating_add(bytes / 48)
}

pub(super) fn without_overhead(bytes: u64) -> u64 {
    bytes - bytes / 49
}

pub(super) fn capacity(index: usize) -> u64 {
    ((STEPS + index % STEPS) as u64 * 64) << (index / STEPS)
}

/// The least capacity that holds `bytes`.
pub(super) fn index_for(bytes: u64) -> usize {
    let Some(below) = bytes.checked_sub(1).filter(|&below| below >= capacity(0)) else { return 0 };
    let doublings = (below / capacity(0)).ilog2() as usize;
    (doublings * STEPS + (below >> doublings) as usize / 64 - STEPS + 1).min(CAPACITIES - 1)
}

impl Curve {
    /// Samples at most `limit` blocks.
    pub fn new(limit: usize) -> Self {
        let stack = Stack::new(limit);
        Self {
            stack,
            limit,
            threshold: u64::MAX,
            epoch: 0,
            hits: [0.0; CAPACITIES],
            sampled: 0.0,
            counted: 0.0,
            reread: 0.0,
        }
    }

    pub fn threshold(&self) -> u64 {
        self.threshold
    }

    pub fn rate(&self) -> f64 {
        self.threshold as f64 / u64::MAX as f64
    }

    /// Adds to the total of bytes read, from any block.
    pub fn count(&mut self, bytes: u64) {
        self.counted += bytes as f64;
    }

    /// Notes a read of a block whose hash lies below the threshold.
    pub fn access(&mut self, read: &SampledRead) {
        let scale = 1.0 / self.rate();
        let bytes = read.range.len() as f64 * scale;
        self.sampled += bytes;
        let mut pass = Pass::UNREAD;
        pass.advance(read.range.clone());
        let block = Block { hash: read.hash, size: read.block_bytes.max(1), epoch: self.epoch, pass };
        if let Some(mut reuse) = self.stack.access(block) {
            let depth = ((reuse.bytes_above as f64 * scale) as u64).saturating_add(read.block_bytes.into());
            self.hits[index_for(with_overhead(depth))] += bytes;
            if reuse.previous.advance(read.range.clone()) == Access::Repeated {
                self.reread += f64::from(read.block_bytes) * scale;
            }
        }
        while self.stack.len() > self.limit {
            let threshold = self.threshold - self.threshold.div_ceil(8);
            self.stack.retain(|block| block.hash < threshold);
            self.threshold = threshold;
        }
    }

    /// Halves the counts and drops idle blocks. Called once in each half-life.
    pub fn age(&mut self) {
        for bytes in self.hits.iter_mut().chain([&mut self.sampled, &mut self.counted, &mut self.reread]) {
            *bytes /= 2.0;
        }
        self.epoch += 1;
        let epoch = self.epoch;
        self.stack.retain(|block| epoch - block.epoch <= EPOCHS_KEPT);
        // The working set has shrunk, so the sample is too small.
        // The old counts would be wrong under a higher threshold, so start again.
        if self.threshold < u64::MAX && self.stack.len() < self.limit / 8 {
            *self = Self::new(self.limit);
        }
    }

    pub fn blocks(&self) -> usize {
        self.stack.len()
    }

    pub fn working_set_bytes(&self) -> u64 {
        (self.stack.bytes() as f64 / self.rate()) as u64
    }

    pub fn reread_bytes(&self) -> u64 {
        self.reread as u64
    }

    /// The bytes that the sample stands for, over those really read.
    ///
    /// Catching too many or too few hot blocks skews a sample's hits, but hardly its misses.
    /// So the miss ratio is taken over the bytes really read.
    fn miss_weight(&self) -> f64 {
        if self.rate() < 1.0 && self.counted > 0.0 { self.sampled / self.counted } else { 1.0 }
    }

    /// `None` before any read.
    pub fn ratios(&self) -> Option<Ratios> {
        let weight = self.miss_weight();
        let mut misses = self.sampled;
        (self.stack.len() > 0 && self.sampled > 0.0).then(|| {
            self.hits.map(|hits| {
                misses -= hits;
                (1.0 - misses / self.sampled * weight).clamp(0.0, 1.0)
            })
        })
    }

    /// The capacities worth showing: from a small part of the working set to all of it.
    pub fn indexes(&self, ratios: &Ratios, block_size: u64) -> RangeInclusive<usize> {
        let working_set = self.working_set_bytes();
        let last = index_for(with_overhead(working_set));
        // The curve is unreliable at capacities of only a few sampled blocks.
        let finest = (block_size as f64 / self.rate()) as u64;
        let small_part =
            (working_set / 64).min((capacity(enough_index(ratios, 0..=last)) / 8).max(4 * finest));
        index_for(small_part.max(block_size.min(working_set / 8)))..=last
    }
}

#[test]
fn a_depth_counts_for_the_least_capacity_that_holds_it() {
    assert_eq!([0, 1, u64::MAX].map(index_for), [0, 0, CAPACITIES - 1]);
    for index in 0..CAPACITIES - 1 {
        assert_eq!([capacity(index), capacity(index) + 1].map(index_for), [index, index + 1]);
    }
}
