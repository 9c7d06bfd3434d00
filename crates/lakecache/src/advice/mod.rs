//! Statistics of the reads: the hit ratio at other cache sizes, and the busiest prefixes.
//!
//! Both are sampled, in under 1 MiB. A read that is not sampled writes nothing shared, and `rate_limit`
//! bounds how many are sampled each second, so the one lock stays cold at any rate of hits.

mod curve;
mod prefixes;
mod rate_limit;
mod stack;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use curve::Curve;
use parking_lot::Mutex;
pub use prefixes::PrefixTraffic;
use prefixes::Prefixes;
use rate_limit::{BurstLimiter, Period, ReadSampler};

use crate::version::{Version, mix};

/// What hit ratio the traffic so far would have had at other cache sizes.
///
/// It models one LRU cache that started empty and does not prefetch. Traffic counts half as much
/// after each day.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Advice {
    /// By rising capacity, from a small part of the working set to all of it. Empty before any read.
    pub curve: Vec<CurvePoint>,
    /// The size of the distinct blocks read in the last week.
    pub working_set_bytes: u64,
    /// The size past which more does not help: the least one within half a point of the best ratio.
    pub enough_bytes: u64,
    /// The share of blocks that the estimate follows. At 1 it is exact.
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

pub(crate) struct Advisor {
    block_size: u64,
    /// Blocks that hash below this feed the curve. Zero between bursts.
    threshold: AtomicU64,
    /// A read is counted, as `mask + 1` reads, if a random number has none of these bits.
    mask: AtomicU64,
    /// Boxed, so that writing it does not evict the two words above from other cores' caches.
    state: Box<Mutex<State>>,
}

struct State {
    curve: Curve,
    prefixes: Prefixes,
    bursts: BurstLimiter,
    sampler: ReadSampler,
    curve_ages: Period,
    prefixes_age: Period,
}

thread_local! {
    static DRAWS: Cell<u64> = const { Cell::new(0) };
}

impl Advisor {
    pub fn new(block_size: u64) -> Self {
        let now = Instant::now();
        let state = State {
            curve: Curve::new(curve::SAMPLED_BLOCKS),
            prefixes: Prefixes::default(),
            bursts: BurstLimiter::new(now),
            sampler: ReadSampler::new(now),
            curve_ages: Period::new(curve::HALF_LIFE, now),
            prefixes_age: Period::new(prefixes::HALF_LIFE, now),
        };
        let threshold = AtomicU64::new(state.curve.threshold());
        Self { block_size, threshold, mask: AtomicU64::new(0), state: Box::new(Mutex::new(state)) }
    }

    /// Notes that `bytes` of a block were served.
    #[inline]
    pub fn record(&self, version: &Version, block: u32, bytes: u64, hit: bool) {
        let hash = version.block_key(block).bits();
        let draw = DRAWS.replace(DRAWS.get().wrapping_add(1));
        let mask = self.mask.load(Relaxed);
        let counted = mix(hash, draw) & mask == 0;
        if counted || hash < self.threshold.load(Relaxed) {
            self.sample(version, block, bytes, hit, counted.then_some(mask + 1));
        }
    }

    /// `weight` says how many reads this one is counted as.
    #[cold]
    fn sample(&self, version: &Version, block: u32, bytes: u64, hit: bool, weight: Option<u64>) {
        let state = &mut *self.state.lock();
        let hash = version.block_key(block).bits();
        let range = version.block_range(block);
        let mut look_at_clock = false;
        if !state.bursts.is_paused() {
            state.curve.count(bytes * weight.unwrap_or(0));
            if hash < state.curve.threshold() {
                state.curve.access(hash, range.end.saturating_sub(range.start) as u32, bytes);
                look_at_clock = state.bursts.count();
            }
        }
        if let Some(reads) = weight {
            state.prefixes.add(&version.name, bytes * reads, hit);
            state.sampler.count();
        }
        if look_at_clock || weight.is_some() {
            self.advance(state, Instant::now());
        }
    }

    fn advance(&self, state: &mut State, now: Instant) {
        for _ in 0..state.curve_ages.elapsed(now) {
            state.curve.age();
        }
        for _ in 0..state.prefixes_age.elapsed(now) {
            state.prefixes.age();
        }
        state.bursts.advance(now);
        let publish = |cell: &AtomicU64, value| {
            if cell.load(Relaxed) != value {
                cell.store(value, Relaxed);
            }
        };
        publish(&self.threshold, if state.bursts.is_paused() { 0 } else { state.curve.threshold() });
        publish(&self.mask, state.sampler.advance(now) - 1);
    }

    pub fn advice(&self) -> Advice {
        let state = &mut *self.state.lock();
        self.advance(state, Instant::now());
        state.curve.advice(self.block_size)
    }

    /// The busiest first.
    pub fn busiest_prefixes(&self) -> Vec<PrefixTraffic> {
        let state = &mut *self.state.lock();
        self.advance(state, Instant::now());
        state.prefixes.busiest()
    }
}
