//! The eviction policies of the disk tier: LIRS, SLRU and LRU. They do no I/O.
//!
//! All three keep their entries in one [`Order`], and differ in when an entry is promoted to the protected list:
//!
//! - LRU never promotes.
//! - SLRU promotes an entry on its second read.
//! - LIRS promotes an entry whose reuse distance is short: its previous read is more recent than the last read of
//!   the coldest protected entry. That previous read also counts if the entry was evicted in between.
//!
//! LIRS is from Jiang and Zhang, SIGMETRICS 2002. Their LIR set is the protected list here, and their queue of
//! resident HIR blocks is probation. A comparison of timestamps takes the place of their stack.

mod ghosts;
mod order;
#[cfg(test)]
mod tests;

use self::ghosts::{Ghosts, Timestamp};
pub(crate) use self::order::{EntryId, Order, Standing, Weighted};
use crate::settings::EvictionPolicy;
use crate::usage::Access;

const SLRU_PROTECTED_PERCENT: u64 = 65;
/// The paper has 99. Probation is larger here, since it must hold prefetched blocks until they are read, and
/// blocks that several threads of one query read.
const LIRS_PROTECTED_PERCENT: u64 = 90;

/// How far a reader can prefetch in a full cache of `capacity`, before what it has not read yet is evicted.
pub(crate) fn room_for_unread(kind: EvictionPolicy, capacity: u64) -> u64 {
    let probation = capacity - protected_share(kind, capacity);
    // Except under LIRS, a prefetched entry passes through probation a second time once it is read.
    if kind == EvictionPolicy::Lirs { probation } else { probation / 2 }
}

fn protected_share(kind: EvictionPolicy, capacity: u64) -> u64 {
    let percent = match kind {
        EvictionPolicy::Lirs => LIRS_PROTECTED_PERCENT,
        EvictionPolicy::Slru => SLRU_PROTECTED_PERCENT,
        EvictionPolicy::Lru => 0,
    };
    capacity / 100 * percent
}

/// An entry with the time of its last read.
pub(crate) struct Stamped<T> {
    entry: T,
    last_read: Timestamp,
}

impl<T: Weighted> Weighted for Stamped<T> {
    fn weight(&self) -> u64 {
        self.entry.weight()
    }
}

pub(crate) struct Policy<T> {
    kind: EvictionPolicy,
    order: Order<Stamped<T>>,
    /// Advances with each insertion. Reads between two insertions count as simultaneous.
    now: Timestamp,
    ghosts: Ghosts,
}

impl<T: Weighted> Policy<T> {
    /// The capacity is unlimited until it is set.
    pub fn new(kind: EvictionPolicy) -> Self {
        let mut policy =
            Self { kind, order: Order::new(), now: Timestamp::UNKNOWN.next(), ghosts: Ghosts::default() };
        policy.set_capacity(u64::MAX);
        policy
    }

    pub fn kind(&self) -> EvictionPolicy {
        self.kind
    }

    pub fn order(&self) -> &Order<Stamped<T>> {
        &self.order
    }

    /// Sizes the protected list, for `capacity` of entries that are not pinned. The caller does the evicting.
    pub fn set_capacity(&mut self, capacity: u64) {
        self.order.set_protected_limit(protected_share(self.kind, capacity));
    }

    /// Adds an entry to probation. Only a read can promote it, so one that is never read displaces no protected one.
    pub fn insert(&mut self, entry: T, hash: u64) -> EntryId {
        self.now = self.now.next();
        self.order.insert(Stamped { entry, last_read: self.ghosts.take(hash) })
    }

    pub fn record(&mut self, id: EntryId, access: Access) {
        let previous_read = std::mem::replace(&mut self.order[id].last_read, self.now);
        let promote = match (self.kind, access) {
            (_, Access::Continued) => false,
            (EvictionPolicy::Lirs, _) => {
                self.order.can_protect(self[id].weight())
                    || previous_read.is_after(self.coldest_protected_read())
            }
            (_, access) => access == Access::Repeated,
        };
        // A prefetched entry that has now been read must not outlive those that are still to be read.
        let keeps_place = self.kind == EvictionPolicy::Lirs
            && access == Access::FirstAfterPrefetch
            && self.order.standing(id) == Standing::Probation;
        if promote || !keeps_place {
            self.order.touch(id, promote);
        }
    }

    /// Records a read of an evicted entry that another tier served, so that its reuse distance stays right.
    pub fn record_evicted(&mut self, hash: u64) {
        self.ghosts.refresh(hash, self.now);
    }

    /// Treats an entry as one that is in use. Under LIRS, a warm-up would otherwise be confined to probation.
    pub fn expect_reads(&mut self, id: EntryId) {
        if self.kind == EvictionPolicy::Lirs {
            self.order[id].last_read = self.now;
            self.order.touch(id, true);
        }
    }

    /// Moves an entry to the hot end of a list.
    pub fn place(&mut self, id: EntryId, standing: Standing) {
        self.order.place(id, standing);
    }

    /// Remembers the last read of an entry that is about to be evicted for lack of room.
    pub fn remember(&mut self, id: EntryId, hash: u64) {
        let last_read = self.order[id].last_read;
        if self.kind == EvictionPolicy::Lirs && last_read != Timestamp::UNKNOWN {
            self.ghosts.resize_for(self.order.len());
            self.ghosts.insert(hash, last_read, self.coldest_protected_read());
        }
    }

    pub fn remove(&mut self, id: EntryId) -> T {
        self.order.remove(id).entry
    }

    pub fn heap_bytes(&self) -> usize {
        self.order.heap_bytes() + self.ghosts.heap_bytes()
    }

    fn coldest_protected_read(&self) -> Timestamp {
        let coldest = self.order.coldest_first(Standing::Protected).next();
        coldest.map_or(Timestamp::UNKNOWN, |id| self.order[id].last_read)
    }
}

impl<T> std::ops::Index<EntryId> for Policy<T> {
    type Output = T;

    fn index(&self, id: EntryId) -> &T {
        &self.order[id].entry
    }
}

impl<T> std::ops::IndexMut<EntryId> for Policy<T> {
    fn index_mut(&mut self, id: EntryId) -> &mut T {
        &mut self.order[id].entry
    }
}
