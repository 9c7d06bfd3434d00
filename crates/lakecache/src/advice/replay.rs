//! The hit-ratio curve of a policy other than LRU, by replaying sampled reads.
//!
//! Only LRU gives its whole curve in one pass. Other policies run once for each size, scaled by the sample rate.
//! A full history first lowers its sample rate, and only then drops its oldest reads.
//! So it spans at least 32 reads of the average block, and the cold start of a replay matters little.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use hashbrown::HashMap;

use super::curve::{CAPACITIES, Curve, Ratios, SampledRead, capacity, without_overhead};
use crate::policy::{EntryId, Policy, Weighted};
use crate::settings::EvictionPolicy;
use crate::usage::Pass;

const MAX_READS: usize = 1 << 16;
const MIN_BLOCKS: f64 = 2048.0;
/// A read is forgotten after seven half-lives.
const MIN_WEIGHT: f32 = 1.0 / 128.0;

#[derive(Clone)]
struct Entry {
    read: SampledRead,
    /// The bytes read from all blocks since the previous entry, this read included.
    counted: f32,
    /// Halves with each half-life.
    weight: f32,
}

/// The latest reads of the blocks that hash below a threshold.
#[derive(Clone)]
pub(super) struct History {
    entries: VecDeque<Entry>,
    threshold: u64,
    /// The bytes read since the last entry.
    counted: f32,
    /// How many reads were ever added.
    pub total: u64,
}

impl History {
    pub fn new() -> Self {
        Self { entries: VecDeque::new(), threshold: u64::MAX, counted: 0.0, total: 0 }
    }

    /// Adds to the total of bytes read, from any block.
    pub fn count(&mut self, bytes: u64) {
        self.counted += bytes as f32;
    }

    /// Offers a read that `curve` has sampled.
    pub fn push(&mut self, read: SampledRead, curve: &Curve) {
        if self.threshold > curve.threshold() {
            self.lower_threshold(curve.threshold());
        }
        if self.entries.len() == MAX_READS {
            let lower = self.threshold / 4 * 3;
            if curve.blocks() as f64 * (lower as f64 / curve.threshold() as f64) >= MIN_BLOCKS {
                self.lower_threshold(lower);
            }
        }
        if read.hash < self.threshold {
            if self.entries.len() == MAX_READS {
                self.entries.pop_front();
            }
            self.entries.push_back(Entry { read, counted: std::mem::take(&mut self.counted), weight: 1.0 });
            self.total += 1;
        }
    }

    fn lower_threshold(&mut self, threshold: u64) {
        self.threshold = threshold;
        let mut counted = 0.0;
        self.entries.retain_mut(|entry| {
            counted += entry.counted;
            let stays = entry.read.hash < threshold;
            if stays {
                entry.counted = std::mem::take(&mut counted);
            }
            stays
        });
        self.counted += counted;
    }

    /// Halves the weights and drops old reads. Call it after `curve` has aged.
    pub fn age(&mut self, curve: &Curve) {
        if curve.blocks() == 0 {
            *self = Self::new();
        }
        self.entries.retain_mut(|entry| {
            entry.weight /= 2.0;
            entry.weight >= MIN_WEIGHT
        });
    }

    /// For the capacities at `indexes`, the share of all bytes read that `policy` misses for lack of room.
    pub fn capacity_misses(&self, policy: EvictionPolicy, indexes: RangeInclusive<usize>) -> Ratios {
        let rate = self.threshold as f64 / u64::MAX as f64;
        let mut numbers = HashMap::new();
        let mut trace = Vec::with_capacity(self.entries.len());
        let mut block_bytes = 0;
        let mut sampled = 0.0;
        let mut counted = 0.0;
        for entry in &self.entries {
            let next = numbers.len();
            let number = *numbers.entry(entry.read.hash).or_insert(next);
            let bytes = f64::from(entry.weight) * entry.read.range.len() as f64;
            // A block's first read misses at any size.
            let is_first = number == next;
            block_bytes += if is_first { u64::from(entry.read.block_bytes) } else { 0 };
            trace.push(Step { number, read: &entry.read, miss_cost: if is_first { 0.0 } else { bytes } });
            sampled += bytes;
            counted += f64::from(entry.weight * entry.counted);
        }
        // As in the LRU curve, the miss ratio is taken over the bytes really read.
        let total = if rate < 1.0 && counted > 0.0 { counted * rate } else { sampled };
        let mut ratios = [0.0; CAPACITIES];
        for index in indexes {
            let scaled = (without_overhead(capacity(index)) as f64 * rate) as u64;
            if scaled < block_bytes && total > 0.0 {
                ratios[index] = run(policy, scaled, &trace, numbers.len()) / total;
            }
        }
        ratios
    }
}

/// A read of a replay.
pub(super) struct Step<'a> {
    /// The block's number among those of the trace.
    pub number: usize,
    pub read: &'a SampledRead,
    pub miss_cost: f64,
}

struct Block {
    number: usize,
    hash: u64,
    bytes: u32,
    pass: Pass,
}

impl Weighted for Block {
    fn weight(&self) -> u64 {
        self.bytes.into()
    }
}

/// Runs a cache of `capacity` bytes on a trace of `blocks` blocks, and returns the cost of its misses.
pub(super) fn run(kind: EvictionPolicy, capacity: u64, trace: &[Step<'_>], blocks: usize) -> f64 {
    let mut policy = Policy::<Block>::new(kind);
    policy.set_capacity(capacity);
    let mut ids = vec![EntryId::NONE; blocks];
    let mut used_bytes = 0;
    let mut cost = 0.0;
    for &Step { number, read, miss_cost } in trace {
        if ids[number] == EntryId::NONE {
            cost += miss_cost;
            used_bytes += u64::from(read.block_bytes);
            while let Some(victim) = policy.order().victim().filter(|_| used_bytes > capacity) {
                policy.remember(victim, policy[victim].hash);
                let evicted = policy.remove(victim);
                ids[evicted.number] = EntryId::NONE;
                used_bytes -= evicted.weight();
            }
            let block = Block { number, hash: read.hash, bytes: read.block_bytes, pass: Pass::UNREAD };
            ids[number] = policy.insert(block, read.hash);
        }
        let access = policy[ids[number]].pass.advance(read.range.clone());
        policy.record(ids[number], access);
    }
    cost
}
