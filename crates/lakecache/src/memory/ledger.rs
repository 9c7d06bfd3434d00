//! Tracks how much of `datacache_mem_size` is in use.
//!
//! A buffer is charged for as long as it lives, not for as long as the tier lists it. So an evicted
//! block that a reader still holds goes on counting, and the tier makes room for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

#[derive(Debug, Default)]
pub(crate) struct Ledger(AtomicU64);

impl Ledger {
    pub fn used(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Counts `bytes` until the charge is dropped.
    pub fn charge(self: &Arc<Self>, bytes: u64) -> Charge {
        self.0.fetch_add(bytes, Relaxed);
        Charge { ledger: self.clone(), bytes }
    }
}

#[derive(Debug)]
pub(crate) struct Charge {
    ledger: Arc<Ledger>,
    bytes: u64,
}

impl Charge {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn resize(&mut self, bytes: u64) {
        self.ledger.0.fetch_add(bytes.wrapping_sub(self.bytes), Relaxed);
        self.bytes = bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.resize(0);
    }
}
