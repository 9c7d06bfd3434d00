//! The memory that all unfinished writes of a cache share. It counts against `datacache_mem_size`.

use std::sync::Arc;

use crate::blocks::BlockStore;
use crate::host::Mutex;
use crate::memory::{Charge, Ledger};

/// Writes take at most this fraction of `datacache_mem_size`.
const LIMIT_DIVISOR: u64 = 2;

/// Within this fraction they may evict from memory, if there is a disk to serve what they evict.
const EVICTION_DIVISOR: u64 = 4;

#[derive(Default)]
pub(crate) struct Staging {
    ledger: Arc<Ledger>,
    /// How often the running fills have been cancelled. A fill holds the lock while it stores a block.
    pub(super) cancellations: Mutex<u64>,
}

impl Staging {
    /// Stops the running fills, so that none brings back what an eviction is about to remove.
    pub fn cancel_fills(&self) {
        *self.cancellations.lock() += 1;
    }

    pub(super) fn empty_room(&self, blocks: &BlockStore) -> Room {
        Room { staged: self.ledger.charge(0), memory: blocks.memory().ledger.charge(0) }
    }

    /// Whether `bytes` more are within the limit, when `datacache_mem_size` is `memory_size`.
    pub(super) fn is_within_limit(&self, bytes: u64, memory_size: u64) -> bool {
        self.ledger.used().saturating_add(bytes) <= memory_size / LIMIT_DIVISOR
    }

    /// Adds `bytes` to `room`. False if there is not that much.
    pub(super) fn grow(&self, room: &mut Room, bytes: u64, blocks: &BlockStore, memory_size: u64) -> bool {
        if !self.is_within_limit(bytes, memory_size) {
            return false;
        }
        let memory = blocks.memory();
        let fits = !memory.is_enabled()
            || memory.has_room(bytes)
            || (self.ledger.used() + bytes <= memory_size / EVICTION_DIVISOR
                && blocks.has_usable_disk()
                && memory.make_room(bytes));
        if fits {
            room.resize(room.bytes() + bytes);
        }
        fits
    }
}

/// Memory for staged bytes, which is given back when this is dropped.
pub(super) struct Room {
    staged: Charge,
    memory: Charge,
}

impl Room {
    pub fn bytes(&self) -> u64 {
        self.staged.bytes()
    }

    fn resize(&mut self, bytes: u64) {
        self.staged.resize(bytes);
        self.memory.resize(bytes);
    }

    /// Takes up to `bytes` from `other`.
    pub fn take_from(&mut self, other: &mut Self, bytes: u64) {
        let bytes = bytes.min(other.bytes());
        other.resize(other.bytes() - bytes);
        self.resize(self.bytes() + bytes);
    }
}
