//! The sizing advice as users get it: a curve, and a verdict on the present size.

use std::ops::RangeInclusive;

use super::curve::{Curve, Ratios, capacity, enough_index, index_for};

/// A cache is too small if a larger one would raise its hit ratio by more than this.
const WORTHWHILE_GAIN: f64 = 0.02;

/// What hit ratio the traffic so far would have had at other cache sizes.
///
/// It models one cache with the eviction policy in use, which started empty and does not prefetch.
/// Traffic counts half as much after each day.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Advice {
    /// What the curve says of the present size.
    pub verdict: Verdict,
    /// By rising capacity, from a small part of the working set to all of it. Empty before any read.
    pub curve: Vec<CurvePoint>,
    /// The size of the distinct blocks read in the last week.
    pub working_set_bytes: u64,
    /// The smallest size whose hit ratio is within half a percentage point of the best.
    pub enough_bytes: u64,
    /// The share of blocks that are sampled. At 1 the estimate is exact.
    pub sample_rate: f64,
}

/// One size on the curve of an [`Advice`].
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct CurvePoint {
    /// The size of the cache.
    pub capacity_bytes: u64,
    /// The share of bytes read that it would have served, from 0 to 1.
    pub hit_ratio: f64,
}

/// What an [`Advice`] says of the cache's present size.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// Too little has been read a second time since the start to tell. Ignore `enough_bytes`.
    #[default]
    NotEnoughReads,
    /// A cache of `enough_bytes` would raise the hit ratio by more than two percentage points.
    TooSmall,
    /// No larger cache would raise the hit ratio by more than two percentage points.
    LargeEnough,
}

/// What the LRU curve knows at one moment, copied so that its lock can be released.
pub(super) struct Estimate {
    ratios: Ratios,
    pub indexes: RangeInclusive<usize>,
    working_set_bytes: u64,
    reread_bytes: u64,
    sample_rate: f64,
}

impl Estimate {
    /// `None` before any read.
    pub fn of(curve: &Curve, block_size: u64) -> Option<Self> {
        let ratios = curve.ratios()?;
        Some(Self {
            indexes: curve.indexes(&ratios, block_size),
            ratios,
            working_set_bytes: curve.working_set_bytes(),
            reread_bytes: curve.reread_bytes(),
            sample_rate: curve.rate(),
        })
    }

    /// Replaces the misses for lack of room with those of another policy.
    pub fn set_capacity_misses(&mut self, misses: &Ratios) {
        let best = self.ratios[*self.indexes.end()];
        let smaller = *self.indexes.start()..*self.indexes.end();
        for (ratio, missed) in self.ratios[smaller.clone()].iter_mut().zip(&misses[smaller]) {
            *ratio = (best - missed).max(0.0);
        }
    }

    pub fn advice(self, capacity_bytes: u64) -> Advice {
        let Self { ratios, working_set_bytes, sample_rate, .. } = self;
        let last = *self.indexes.end();
        let enough = enough_index(&ratios, self.indexes.clone());
        // After a restart every block's next read looks like its first, although it may hit.
        let judged_bytes = working_set_bytes.min(capacity_bytes);
        let verdict = if self.reread_bytes <= judged_bytes / 2 {
            Verdict::NotEnoughReads
        } else if ratios[enough] - ratios[index_for(capacity_bytes).min(last)] > WORTHWHILE_GAIN {
            Verdict::TooSmall
        } else {
            Verdict::LargeEnough
        };
        let point = |index| CurvePoint { capacity_bytes: capacity(index), hit_ratio: ratios[index] };
        let curve = self.indexes.map(point).collect();
        Advice { verdict, curve, working_set_bytes, enough_bytes: capacity(enough), sample_rate }
    }
}
