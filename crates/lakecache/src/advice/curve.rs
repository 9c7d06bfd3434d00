//! The miss-ratio curve, by fixed-size SHARDS.
//!
//! Only blocks whose hash lies below a threshold are followed, and the threshold falls whenever there
//! are too many. An access that reaches `d` bytes deep among a share `r` of the blocks would hit in
//! any LRU cache above `d / r` bytes, and stands for `1 / r` accesses. No clock and no I/O.

use std::time::Duration;

use super::stack::{Block, Stack};
use super::{Advice, CurvePoint};

pub(super) const SAMPLED_BLOCKS: usize = 8192;
pub(super) const HALF_LIFE: Duration = Duration::from_secs(24 * 3600);
/// After this many half-lives without a read, a block leaves the working set.
const EPOCHS_KEPT: u32 = 7;

/// Capacities go up in eight steps for each doubling, from 512 bytes.
const STEPS: usize = 8;
const CAPACITIES: usize = 52 * STEPS;

/// A gain in hit ratio that is not worth a larger cache.
const NEGLIGIBLE: f64 = 0.005;

pub(super) struct Curve {
    stack: Stack,
    limit: usize,
    threshold: u64,
    epoch: u32,
    /// For each capacity, the bytes read that hit in it and in no smaller one.
    hits: [f64; CAPACITIES],
    /// The bytes read that the sample stands for, first accesses included.
    sampled: f64,
    /// The bytes really read.
    counted: f64,
}

/// The size of a cache that holds `bytes` of blocks. A disk's quota also pays for checksums, the index and
/// rounding to pages. Just past a cliff in the curve, that decides whether a scan fits.
pub(super) fn with_overhead(bytes: u64) -> u64 {
    bytes.saturating_add(bytes / 48)
}

fn capacity(index: usize) -> u64 {
    ((STEPS + index % STEPS) as u64 * 64) << (index / STEPS)
}

/// The least capacity that holds `bytes`.
fn index_for(bytes: u64) -> usize {
    let Some(below) = bytes.checked_sub(1).filter(|&below| below >= capacity(0)) else { return 0 };
    let doublings = (below / capacity(0)).ilog2() as usize;
    (doublings * STEPS + (below >> doublings) as usize / 64 - STEPS + 1).min(CAPACITIES - 1)
}

impl Curve {
    /// Follows at most `limit` blocks.
    pub fn new(limit: usize) -> Self {
        let (stack, hits) = (Stack::new(limit), [0.0; CAPACITIES]);
        Self { stack, limit, threshold: u64::MAX, epoch: 0, hits, sampled: 0.0, counted: 0.0 }
    }

    pub fn threshold(&self) -> u64 {
        self.threshold
    }

    fn rate(&self) -> f64 {
        self.threshold as f64 / u64::MAX as f64
    }

    /// Adds to the total of bytes read, from any block.
    pub fn count(&mut self, bytes: u64) {
        self.counted += bytes as f64;
    }

    /// Notes a read of `bytes` from a block of `size` bytes whose hash lies below the threshold.
    pub fn access(&mut self, hash: u64, size: u32, bytes: u64) {
        let scale = 1.0 / self.rate();
        self.sampled += bytes as f64 * scale;
        if let Some(above) = self.stack.access(Block { hash, size: size.max(1), epoch: self.epoch }) {
            let depth = ((above as f64 * scale) as u64).saturating_add(u64::from(size));
            self.hits[index_for(with_overhead(depth))] += bytes as f64 * scale;
        }
        while self.stack.len() > self.limit {
            let threshold = self.threshold - self.threshold.div_ceil(8);
            self.stack.retain(|block| block.hash < threshold);
            self.threshold = threshold;
        }
    }

    /// Lets one half-life pass.
    pub fn age(&mut self) {
        for bytes in self.hits.iter_mut().chain([&mut self.sampled, &mut self.counted]) {
            *bytes /= 2.0;
        }
        self.epoch += 1;
        let epoch = self.epoch;
        self.stack.retain(|block| epoch - block.epoch <= EPOCHS_KEPT);
        // The working set has shrunk, and too few of its blocks are followed. Under a higher threshold
        // the old figures no longer fit, so start again.
        if self.threshold < u64::MAX && self.stack.len() < self.limit / 8 {
            *self = Self::new(self.limit);
        }
    }

    pub fn advice(&self, block_size: u64) -> Advice {
        let sample_rate = self.rate();
        if self.stack.len() == 0 || self.sampled == 0.0 {
            return Advice { sample_rate, ..Advice::default() };
        }
        // A sample that caught too many or too few hot blocks is off in its hits, while its misses stay
        // about right. So the misses are set against the bytes really read.
        let total = if sample_rate < 1.0 && self.counted > 0.0 { self.counted } else { self.sampled };
        let mut misses = self.sampled;
        let ratios = self.hits.map(|hits| {
            misses -= hits;
            (1.0 - misses / total).clamp(0.0, 1.0)
        });
        let working_set_bytes = (self.stack.bytes() as f64 / sample_rate) as u64;
        let last = index_for(with_overhead(working_set_bytes));
        let enough = ratios.partition_point(|&ratio| ratio < ratios[last] - NEGLIGIBLE);
        // Below a few sampled blocks the curve says nothing.
        let finest = (block_size as f64 / sample_rate) as u64;
        let small_part = (working_set_bytes / 64).min((capacity(enough) / 8).max(4 * finest));
        let first = index_for(small_part.max(block_size.min(working_set_bytes / 8)));
        let point = |index| CurvePoint { capacity_bytes: capacity(index), hit_ratio: ratios[index] };
        let curve = (first..=last).map(point).collect();
        Advice { curve, working_set_bytes, enough_bytes: capacity(enough.max(first)), sample_rate }
    }
}

#[test]
fn a_depth_counts_for_the_least_capacity_that_holds_it() {
    assert_eq!([0, 1, u64::MAX].map(index_for), [0, 0, CAPACITIES - 1]);
    for index in 0..CAPACITIES - 1 {
        assert_eq!([capacity(index), capacity(index) + 1].map(index_for), [index, index + 1]);
    }
}
