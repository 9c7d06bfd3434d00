//! When cached data must leave, under `prefix_expiry`. Times are in milliseconds since 1970.
//!
//! A version's lifetime starts when its first block is cached, and all its blocks expire together.
//! Each tier sweeps a little before the deadline, so reads need not check the time.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::host;
use crate::settings::types::Lifetime;

/// How often the tiers check whether a sweep is due.
pub(crate) const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// A sweep starts this long before a deadline, to allow for the interval and for a busy machine.
const LEAD_MS: u64 = 300;
const MAX_EARLY_MS: u64 = 60_000;

/// The interval in which a version must be removed.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Deadline {
    /// Any sweep from this time on removes it, which batches removals into fewer sweeps.
    pub earliest_ms: u64,
    /// A sweep must start by this time.
    pub due_ms: u64,
}

impl Deadline {
    pub fn new(cached_at_ms: u64, lifetime: Lifetime) -> Self {
        let lifetime_ms = lifetime.0.as_millis() as u64;
        let due_ms = cached_at_ms.saturating_add(lifetime_ms).saturating_sub(LEAD_MS);
        Self { earliest_ms: due_ms.saturating_sub((lifetime_ms / 20).min(MAX_EARLY_MS)), due_ms }
    }
}

pub(crate) fn now_ms() -> u64 {
    unix_ms(host::time_of_day())
}

pub(crate) fn unix_ms(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis().try_into().unwrap_or(u64::MAX))
}
