//! The drives of one tier, with what their threads have in common.

use std::sync::Arc;

use super::Touches;
use super::drive::{Drive, TICK};
use super::index::Index;
use crate::host;
use crate::memory::Ledger;
use crate::settings::EvictionPolicy;

pub(super) struct DriveSet {
    pub drives: Vec<Arc<Drive>>,
    pub ledger: Arc<Ledger>,
    pub block_size: u32,
    pub policy: EvictionPolicy,
    pub persistent: bool,
    pub touches: Touches,
}

impl DriveSet {
    pub fn empty_index(&self) -> Index {
        Index::new(self.block_size.into(), self.policy, &self.ledger)
    }

    /// Applies the hits of the memory tier to the eviction order on disk.
    pub fn apply_touches(&self) {
        for touches in (self.touches)().chunks(1024) {
            for drive in &self.drives {
                let mut state = drive.state.lock();
                for &(key, usage) in touches {
                    if let Some(id) = state.index.find(key) {
                        state.index.merge_usage(id, usage);
                    } else if let Some(pending) = state.pending.get_mut(&key) {
                        pending.fill.usage.pass = usage.pass;
                        pending.fill.usage.repeated |= usage.repeated;
                    } else {
                        state.index.record_evicted(key);
                    }
                }
            }
        }
    }

    /// Looks for hung calls and expired objects until every writer has ended.
    pub fn run_watchdog(&self) {
        while self.drives.iter().any(|drive| !drive.state.lock().closed) {
            host::sleep(TICK);
            for drive in &self.drives {
                drive.check_timeouts();
                drive.expire();
            }
        }
    }
}
