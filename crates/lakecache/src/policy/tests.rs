//! The hit ratios of the policies on the patterns that queries make.

use std::collections::HashMap;
use std::ops::Range;

use rand::distr::weighted::WeightedIndex;
use rand::prelude::*;

use super::*;
use crate::version::mix;

const CAPACITY: u64 = 1000;

struct Block(u64);

impl Weighted for Block {
    fn weight(&self) -> u64 {
        1
    }
}

struct Cache {
    policy: Policy<Block>,
    ids: HashMap<u64, EntryId>,
}

impl Cache {
    fn new(kind: EvictionPolicy) -> Self {
        let mut policy = Policy::new(kind);
        policy.set_capacity(CAPACITY);
        Self { policy, ids: HashMap::new() }
    }

    /// A full cache whose contents were read twice.
    fn full() -> Self {
        let mut cache = Self::new(EvictionPolicy::Lirs);
        cache.passes(1_000_000..1_000_000 + CAPACITY, 2);
        cache
    }

    fn fill(&mut self, block: u64) -> EntryId {
        if self.ids.len() as u64 == CAPACITY {
            let victim = self.policy.order().victim().unwrap();
            self.policy.remember(victim, mix(0, self.policy[victim].0));
            self.ids.remove(&self.policy.remove(victim).0);
        }
        let id = self.policy.insert(Block(block), mix(0, block));
        self.ids.insert(block, id);
        id
    }

    fn hit_ratio(&mut self, blocks: impl ExactSizeIterator<Item = u64>) -> f64 {
        let reads = blocks.len();
        let hits = blocks.filter(|&block| {
            let found = self.ids.get(&block).copied();
            let id = found.unwrap_or_else(|| self.fill(block));
            self.policy.record(id, if found.is_some() { Access::Repeated } else { Access::First });
            found.is_some()
        });
        hits.count() as f64 / reads as f64
    }

    fn passes(&mut self, blocks: Range<u64>, count: usize) -> Vec<f64> {
        (0..count).map(|_| self.hit_ratio(Vec::from_iter(blocks.clone()).into_iter())).collect()
    }

    fn count(&self, blocks: Range<u64>) -> usize {
        blocks.filter(|block| self.ids.contains_key(block)).count()
    }
}

#[test]
fn a_new_working_set_hits_from_its_third_pass() {
    for size in [50, 375, 600] {
        assert_eq!(Cache::full().passes(0..size, 3)[2], 1.0, "{size}");
    }
    assert!(Cache::full().passes(0..880, 3)[2] > 0.97);
}

#[test]
fn a_loop_that_does_not_fit_hits_the_protected_share() {
    assert_eq!(Cache::new(EvictionPolicy::Lirs).passes(0..1500, 4), [0.0, 0.6, 0.6, 0.6]);
}

#[test]
fn a_loop_of_any_length_replaces_unused_data() {
    for (size, passes) in [(1500, 4), (3000, 12), (6000, 12)] {
        let ratios = Cache::full().passes(0..size, passes);
        assert!(ratios[passes - 1] >= 0.95 * 900.0 / size as f64, "{size}: {ratios:?}");
    }
}

#[test]
fn neither_a_scan_nor_unread_blocks_displace_what_is_in_use() {
    let mut cache = Cache::full();
    cache.passes(0..800, 4);
    cache.passes(10_000..15_000, 1);
    for block in 20_000..25_000 {
        cache.fill(block);
    }
    assert_eq!(cache.count(0..800), 800);
}

#[test]
fn prefetched_blocks_stay_until_they_are_read() {
    let mut cache = Cache::full();
    let ahead = 95;
    for block in 0..3000 {
        cache.fill(block);
        if let Some(read) = block.checked_sub(ahead) {
            cache.policy.record(cache.ids[&read], Access::FirstAfterPrefetch);
        }
    }
}

#[test]
fn a_warm_up_displaces_the_coldest_protected_blocks() {
    let mut cache = Cache::full();
    for block in 0..880 {
        let id = cache.fill(block);
        cache.policy.expect_reads(id);
    }
    assert_eq!(cache.count(0..880), 880);
}

#[test]
fn on_skewed_reads_lirs_is_within_two_points_of_slru() {
    for (blocks, skew) in [(4000, 0.7), (10_000, 0.9), (20_000, 1.1)] {
        let zipf = WeightedIndex::new((1..=blocks).map(|rank| f64::from(rank).powf(-skew))).unwrap();
        let trace: Vec<_> = zipf.sample_iter(StdRng::seed_from_u64(1)).take(60_000).collect();
        let [lirs, slru] = [EvictionPolicy::Lirs, EvictionPolicy::Slru]
            .map(|kind| Cache::new(kind).hit_ratio(trace.iter().map(|&block| block as u64)));
        assert!(lirs > slru - 0.02, "{lirs} against {slru} at a skew of {skew}");
    }
}
