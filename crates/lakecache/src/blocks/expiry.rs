//! Tracks when each version under `prefix_expiry` was first cached, and removes it from memory when it expires.
//!
//! A version's blocks and derived values share that one time. The disk tier stores it too, and runs its own sweep.

use std::sync::{Arc, Weak};

use arc_swap::ArcSwap;
use hashbrown::HashMap;

use crate::disk::DiskTier;
use crate::expiry::{CHECK_INTERVAL, Deadline, now_ms};
use crate::host::{self, Hasher, Mutex};
use crate::memory::MemoryTier;
use crate::settings::types::{Lifetime, PrefixRules};
use crate::version::{ObjectName, Version, VersionKey, bucket_of};

/// Further versions that expire are cached on disk only.
const MAX_VERSIONS: usize = 1 << 17;

pub(super) struct Expiry {
    rules: ArcSwap<PrefixRules<Lifetime>>,
    memory: Arc<MemoryTier>,
    /// Held while an expiring version enters or leaves memory, so that none is cached without a start time.
    clocks: Mutex<Clocks>,
}

#[derive(Default)]
struct Clocks {
    started: HashMap<VersionKey, Clock, Hasher>,
    /// No sweep is needed before this.
    due_ms: u64,
    has_thread: bool,
}

struct Clock {
    name: ObjectName,
    cached_at_ms: u64,
}

fn lifetime(rules: &PrefixRules<Lifetime>, name: &ObjectName) -> Option<Lifetime> {
    if rules.is_empty() {
        return None;
    }
    rules.find(bucket_of(&name.store).as_bytes(), name.key.as_bytes()).map(|rule| rule.value)
}

impl Expiry {
    pub fn new(memory: Arc<MemoryTier>) -> Arc<Self> {
        Arc::new(Self { rules: ArcSwap::default(), memory, clocks: Mutex::new(Clocks::default()) })
    }

    pub fn set_rules(self: &Arc<Self>, rules: &PrefixRules<Lifetime>) {
        if **self.rules.load() == *rules {
            return;
        }
        self.rules.store(Arc::new(rules.clone()));
        let mut clocks = self.clocks.lock();
        self.sweep(&mut clocks);
        // The thread sweeps once more, for blocks that were on their way in under the old rules.
        clocks.due_ms = 0;
        if !clocks.has_thread {
            let this = Arc::downgrade(self);
            let started = host::spawn_thread("lakecache-expire", move || Self::run(&this));
            clocks.has_thread = started
                .inspect_err(|error| tracing::warn!(%error, "prefixes that expire are not cached in memory"))
                .is_ok();
        }
    }

    /// Calls `keep` for a newly fetched block, with whether it may go into memory.
    /// Also returns when the version was first cached, or 0 if it does not expire.
    pub fn with_new_block<T>(
        &self,
        version: &Version,
        disk: Option<&DiskTier>,
        keep: impl FnOnce(bool) -> T,
    ) -> (T, u64) {
        self.with_clock(version, disk, true, keep)
    }

    /// Likewise for a promoted block or a derived value. Those use the existing start time, and never set one.
    pub fn with_copy<T>(
        &self,
        version: &Version,
        disk: Option<&DiskTier>,
        keep: impl FnOnce(bool) -> T,
    ) -> T {
        self.with_clock(version, disk, false, keep).0
    }

    fn with_clock<T>(
        &self,
        version: &Version,
        disk: Option<&DiskTier>,
        may_start: bool,
        keep: impl FnOnce(bool) -> T,
    ) -> (T, u64) {
        let Some(lifetime) = lifetime(&self.rules.load(), &version.name) else { return (keep(true), 0) };
        let mut clocks = self.clocks.lock();
        let in_memory = clocks.started.get(&version.key).map(|clock| clock.cached_at_ms);
        // The disk has an earlier time if the clock here started while its index was loading.
        let on_disk = disk.and_then(|disk| disk.cached_at_ms(version.key)).filter(|&at_ms| at_ms > 0);
        let earliest = in_memory.into_iter().chain(on_disk).min();
        let Some(cached_at_ms) = earliest.or_else(|| may_start.then(now_ms)) else { return (keep(false), 0) };
        let is_tracked = in_memory.is_some() || (clocks.has_thread && clocks.started.len() < MAX_VERSIONS);
        if is_tracked && in_memory != Some(cached_at_ms) {
            clocks.started.insert(version.key, Clock { name: version.name.clone(), cached_at_ms });
            clocks.due_ms = clocks.due_ms.min(Deadline::new(cached_at_ms, lifetime).due_ms);
        }
        (keep(is_tracked), cached_at_ms)
    }

    fn run(this: &Weak<Self>) {
        loop {
            host::sleep(CHECK_INTERVAL);
            let Some(this) = this.upgrade() else { return };
            let mut clocks = this.clocks.lock();
            if clocks.due_ms <= now_ms() {
                this.sweep(&mut clocks);
            }
        }
    }

    fn sweep(&self, clocks: &mut Clocks) {
        let rules = self.rules.load();
        let now_ms = now_ms();
        clocks.due_ms = u64::MAX;
        clocks.started.retain(|_, clock| {
            let deadline =
                lifetime(&rules, &clock.name).map(|lifetime| Deadline::new(clock.cached_at_ms, lifetime));
            let Some(deadline) = deadline.filter(|deadline| now_ms < deadline.earliest_ms) else {
                return false;
            };
            clocks.due_ms = clocks.due_ms.min(deadline.due_ms);
            true
        });
        self.memory.remove_where(|version| {
            !clocks.started.contains_key(&version.key) && lifetime(&rules, &version.name).is_some()
        });
    }
}
