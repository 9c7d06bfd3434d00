//! Evicting blocks from the index until the limits hold. `segments` then gives their slots back.

use crate::disk::drive::Drive;
use crate::disk::index::Index;
use crate::disk::limits::Limits;
use crate::host::MutexGuard;

/// How many blocks are evicted under one hold of the lock.
const EVICTION_BATCH: usize = 1024;

/// What a fill adds.
#[derive(Clone, Copy, Default)]
pub(super) struct SpaceNeeded {
    pub slot_bytes: u64,
    pub record_bytes: u64,
}

impl SpaceNeeded {
    pub fn fits(self, index: &Index, limits: Limits) -> bool {
        let reserve = limits.reserve_bytes(index.snapshot_bytes() + self.record_bytes);
        index.allocator.needed_bytes() + self.slot_bytes + reserve <= limits.quota_bytes
            && index.charged_bytes() <= limits.memory_bytes
    }
}

#[derive(Clone, Copy)]
pub(super) struct Room {
    pub fits: bool,
    pub evicted_any: bool,
}

/// Evicts until each prefix is within its quota and `need` fits.
pub(super) fn evict_for(drive: &Drive, need: SpaceNeeded) -> Room {
    let mut state = drive.state.lock();
    let limits = state.effective_limits();
    state.expire_pins();
    let index = &mut state.index;
    let capacity =
        limits.evictable_bytes(index.snapshot_bytes(), index.inline_weight(), index.pinned_bytes());
    index.set_capacity(capacity);
    index.set_quota_limits(limits.quota_bytes, limits.drives);
    let mut evicted = 0;
    while state.index.evict_over_quota() {
        evicted += 1;
        if evicted % EVICTION_BATCH == 0 {
            MutexGuard::bump(&mut state);
        }
    }
    while !need.fits(&state.index, limits) {
        // Pinned data takes at most half of the quota, but its records and segment overhead can exceed the rest.
        let oldest_pin = || {
            state.index.entries().next().filter(|_| !SpaceNeeded::default().fits(&state.index, state.limits))
        };
        let Some(victim) = state.index.victim().or_else(oldest_pin) else {
            return Room { fits: false, evicted_any: evicted > 0 };
        };
        state.index.evict_block(victim);
        evicted += 1;
        if evicted % EVICTION_BATCH == 0 {
            MutexGuard::bump(&mut state);
        }
    }
    Room { fits: true, evicted_any: evicted > 0 }
}

/// Evicts the coldest inline blocks after their limit was lowered.
pub(super) fn trim_inline(drive: &Drive) {
    let mut state = drive.state.lock();
    let index = &state.index;
    let limit = state.limits.inline_count;
    let inline = index.entries().filter(|&id| index.entry(id).slot().is_none() && !index.is_pinned(id));
    let excess: Vec<_> = inline.take(index.inline_count().saturating_sub(limit) as usize).collect();
    for id in excess {
        state.index.remove(id);
    }
}
