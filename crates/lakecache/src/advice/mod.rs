//! Statistics of the reads: the hit ratio at other cache sizes, and the busiest prefixes.
//!
//! Both are sampled, in under 3 MiB. A read that is not sampled writes no shared memory.
//! `rate_limit` bounds the samples in each second, so the one lock is uncontended at any rate of hits.

mod curve;
mod prefixes;
mod rate_limit;
mod replay;
mod report;
mod stack;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::ops::{Range, RangeInclusive};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use curve::{Curve, Ratios, SampledRead};
use parking_lot::Mutex;
pub use prefixes::PrefixTraffic;
use prefixes::Prefixes;
pub(crate) use prefixes::report_prefix;
use rate_limit::{BurstLimiter, Period, ReadSampler};
use replay::History;
use report::Estimate;
pub use report::{Advice, CurvePoint, Verdict};

use crate::settings::EvictionPolicy;
use crate::version::{Version, mix};

/// Replaying a long history takes millions of steps, so its result is used for this long.
const REPLAY_INTERVAL: Duration = Duration::from_secs(10);
/// A history of up to this many reads is replayed whenever it has changed.
const SHORT_HISTORY: u64 = 16_384;

pub(crate) struct Advisor {
    block_size: u64,
    /// Blocks that hash below this feed the curve. Zero between bursts.
    threshold: AtomicU64,
    /// A read is counted, as `mask + 1` reads, if a random number has none of these bits.
    mask: AtomicU64,
    /// Boxed, so that writing it does not evict the two words above from other cores' caches.
    state: Box<Mutex<Samples>>,
    /// Locked during a replay, so that only one runs at a time.
    last_replay: Mutex<Option<Box<Replay>>>,
}

struct Replay {
    capacity_misses: Ratios,
    indexes: RangeInclusive<usize>,
    /// [`History::total`] at the time.
    reads: u64,
    at: Instant,
}

struct Samples {
    curve: Curve,
    history: History,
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
        let state = Samples {
            curve: Curve::new(curve::SAMPLED_BLOCKS),
            history: History::new(),
            prefixes: Prefixes::default(),
            bursts: BurstLimiter::new(now),
            sampler: ReadSampler::new(now),
            curve_ages: Period::new(curve::HALF_LIFE, now),
            prefixes_age: Period::new(prefixes::HALF_LIFE, now),
        };
        let threshold = AtomicU64::new(state.curve.threshold());
        Self {
            block_size,
            threshold,
            mask: AtomicU64::new(0),
            state: Box::new(Mutex::new(state)),
            last_replay: Mutex::new(None),
        }
    }

    /// Notes that `range` of a block was served.
    #[inline]
    pub fn record(&self, version: &Version, block: u32, range: Range<u32>, hit: bool) {
        let hash = version.block_key(block).bits();
        let draw = DRAWS.replace(DRAWS.get().wrapping_add(1));
        let mask = self.mask.load(Relaxed);
        let counted = mix(hash, draw) & mask == 0;
        if counted || hash < self.threshold.load(Relaxed) {
            self.sample(version, block, range, hit, counted.then_some(mask + 1));
        }
    }

    /// `weight` says how many reads this one is counted as.
    #[cold]
    fn sample(&self, version: &Version, block: u32, range: Range<u32>, hit: bool, weight: Option<u64>) {
        let state = &mut *self.state.lock();
        let hash = version.block_key(block).bits();
        let bytes = range.len() as u64;
        let mut look_at_clock = false;
        if !state.bursts.is_paused() {
            let counted = bytes * weight.unwrap_or(0);
            state.curve.count(counted);
            state.history.count(counted);
            if hash < state.curve.threshold() {
                let read = SampledRead { hash, block_bytes: version.block_length(block), range };
                state.curve.access(&read);
                state.history.push(read, &state.curve);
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

    fn advance(&self, state: &mut Samples, now: Instant) {
        for _ in 0..state.curve_ages.elapsed(now) {
            state.curve.age();
            state.history.age(&state.curve);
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

    /// The advice for a cache of `capacity_bytes` under `policy`.
    pub fn advice(&self, policy: EvictionPolicy, capacity_bytes: u64) -> Advice {
        let mut last_replay = self.last_replay.lock();
        let mut state = self.state.lock();
        self.advance(&mut state, Instant::now());
        let Some(mut estimate) = Estimate::of(&state.curve, self.block_size) else {
            return Advice { sample_rate: state.curve.rate(), ..Advice::default() };
        };
        if policy != EvictionPolicy::Lru {
            let reads = state.history.total;
            last_replay.take_if(|last| {
                let is_outdated = last.reads < SHORT_HISTORY || last.at.elapsed() > REPLAY_INTERVAL;
                last.indexes != estimate.indexes || (last.reads != reads && is_outdated)
            });
            let replay = last_replay.get_or_insert_with(|| {
                let history = state.history.clone();
                drop(state);
                let capacity_misses = history.capacity_misses(policy, estimate.indexes.clone());
                Box::new(Replay {
                    capacity_misses,
                    indexes: estimate.indexes.clone(),
                    reads,
                    at: Instant::now(),
                })
            });
            estimate.set_capacity_misses(&replay.capacity_misses);
        }
        estimate.advice(capacity_bytes)
    }

    /// The busiest first.
    pub fn busiest_prefixes(&self) -> Vec<PrefixTraffic> {
        let state = &mut *self.state.lock();
        self.advance(state, Instant::now());
        state.prefixes.busiest()
    }
}
