//! What one drive holds: its blocks in eviction order, their objects and their slots. It does no I/O.
//!
//! Every change that must outlast the process is also put in the journal, which the writer appends to
//! the index file. An access is not: the order is saved by snapshots.

pub(super) mod expire;
mod journal;
pub(super) mod load;
mod quotas;
mod snapshot;

use std::num::NonZeroU32;
use std::ops::Range;
use std::sync::Arc;

use hashbrown::HashTable;

use self::expire::Expiry;
use self::journal::Journal;
use self::quotas::Quotas;
pub(super) use self::snapshot::Snapshot;
use self::snapshot::Walk;
use super::allocator::{Allocator, Reclaim};
use super::objects::{Object, ObjectId, ObjectTable};
use super::record::{BLOCK_RECORD_BYTES, BlockRecord, Description, NO_SLOT, Name, Record};
use super::slot::{Class, Slot, footprint};
use crate::info::ObjectInfo;
use crate::memory::Ledger;
use crate::policy::{EntryId, Policy, Standing, Weighted};
use crate::settings::{EvictionPolicy, Settings};
use crate::usage::{Access, Pass, Usage};
use crate::version::{BlockKey, Version, VersionKey};

/// Pins are scanned for expiry at most this often, since those of one warm-up end at slightly different times.
const EXPIRY_STEP_MS: u64 = 500;

/// One stored block. There are millions, so it has no padding and names its object by a small id.
pub(super) struct Entry {
    object: ObjectId,
    number: u32,
    length: NonZeroU32,
    slot: u32,
    pass: Pass,
    pinned_until_ms: [u8; 8],
}

impl Entry {
    pub fn length(&self) -> u32 {
        self.length.get()
    }

    /// `None` if it is inline.
    pub fn slot(&self) -> Option<Slot> {
        (self.slot != NO_SLOT).then(|| Slot { class: Class::of(self.length()), number: self.slot })
    }

    pub fn pinned_until_ms(&self) -> u64 {
        u64::from_le_bytes(self.pinned_until_ms)
    }

    fn key(&self, objects: &ObjectTable) -> BlockKey {
        BlockKey { version: objects[self.object].key, number: self.number }
    }
}

impl Weighted for Entry {
    fn weight(&self) -> u64 {
        footprint(self.length())
    }
}

/// A block that has been written, for [`Index::insert`].
pub(super) struct WrittenBlock<'a> {
    pub version: &'a Version,
    pub description: Description<'a>,
    pub number: u32,
    pub data: &'a [u8],
    pub slot: Option<Slot>,
    pub usage: Usage,
    pub cached_at_ms: u64,
}

pub(super) struct Index {
    pub allocator: Allocator,
    pub journal: Journal,
    pub expiry: Expiry,
    quotas: Quotas,
    policy: Policy<Entry>,
    table: HashTable<EntryId>,
    objects: ObjectTable,
    block_size: u64,
    inline_count: u64,
    /// No pin ends before this.
    next_unpin_ms: u64,
    walk: Option<Walk>,
}

impl Index {
    pub fn new(block_size: u64, policy: EvictionPolicy, ledger: &Arc<Ledger>) -> Self {
        Self {
            allocator: Allocator::default(),
            journal: Journal::default(),
            expiry: Expiry::default(),
            quotas: Quotas::default(),
            policy: Policy::new(policy),
            table: HashTable::new(),
            objects: ObjectTable::new(ledger),
            block_size,
            inline_count: 0,
            next_unpin_ms: 0,
            walk: None,
        }
    }

    pub fn len(&self) -> u64 {
        self.policy.order().len() as u64
    }

    pub fn inline_count(&self) -> u64 {
        self.inline_count
    }

    pub fn pinned_bytes(&self) -> u64 {
        self.policy.order().weight(Standing::Pinned)
    }

    /// The weight of the inline blocks in the eviction order. They take no slots.
    pub fn inline_weight(&self) -> u64 {
        self.inline_count * footprint(1)
    }

    /// The length of the records in a snapshot taken now.
    pub fn snapshot_bytes(&self) -> u64 {
        self.objects.record_bytes() + self.len() * BLOCK_RECORD_BYTES
    }

    /// The memory of names and inline blocks, which is charged to the budget.
    pub fn charged_bytes(&self) -> u64 {
        self.objects.memory_bytes()
    }

    /// All its other memory.
    pub fn heap_bytes(&self) -> u64 {
        (self.policy.heap_bytes()
            + self.quotas.heap_bytes()
            + self.table.allocation_size()
            + self.allocator.heap_bytes()) as u64
    }

    /// Tells the policy how much room there is for blocks that are not pinned.
    pub fn set_capacity(&mut self, bytes: u64) {
        self.policy.set_capacity(bytes);
    }

    /// Takes over the prefix rules. Changed quotas take a pass over all blocks.
    pub fn set_prefix_rules(&mut self, settings: &Settings) {
        self.expiry.set_rules(settings.prefix_expiry());
        if self.quotas.rules() == settings.prefix_quotas() {
            return;
        }
        let mut quotas = Quotas::new(settings.prefix_quotas().clone(), self.policy.kind());
        for id in self.entries() {
            quotas.add(id, self.description(id).name(), self.policy[id].weight(), self.key(id).bits());
            if let Some((policy, member)) = quotas.member(id) {
                policy.place(member, self.policy.order().standing(id));
            }
        }
        self.quotas = quotas;
    }

    pub fn set_quota_limits(&mut self, drive_quota_bytes: u64, drives: u64) {
        self.quotas.set_limits(drive_quota_bytes, drives);
    }

    /// Whether the quota of its prefix, if it has one, can take a block of `length`.
    pub fn quota_admits(&self, name: Name<'_>, length: u32) -> bool {
        self.quotas.admits(name, footprint(length))
    }

    /// Evicts one block from a prefix that is over its quota. False if there is none.
    pub fn evict_over_quota(&mut self) -> bool {
        self.quotas.excess_block().map(|id| self.evict_block(id)).is_some()
    }

    pub fn objects(&self) -> &ObjectTable {
        &self.objects
    }

    pub fn find(&self, key: BlockKey) -> Option<EntryId> {
        self.table.find(key.bits(), |&id| self.key(id) == key).copied()
    }

    pub fn key(&self, id: EntryId) -> BlockKey {
        self.policy[id].key(&self.objects)
    }

    pub fn entry(&self, id: EntryId) -> &Entry {
        &self.policy[id]
    }

    pub fn inline(&self, id: EntryId) -> &[u8] {
        self.objects[self.policy[id].object].inline()
    }

    pub fn description(&self, id: EntryId) -> Description<'_> {
        self.objects[self.policy[id].object].description()
    }

    /// Every entry, in the order of eviction.
    pub fn entries(&self) -> impl Iterator<Item = EntryId> + '_ {
        snapshot::STANDINGS.into_iter().flat_map(|standing| self.policy.order().coldest_first(standing))
    }

    pub fn victim(&self) -> Option<EntryId> {
        self.policy.order().victim()
    }

    /// Records a read of `range`.
    pub fn access(&mut self, id: EntryId, range: Range<u32>) -> Access {
        let access = self.policy[id].pass.advance(range);
        self.record(id, access);
        access
    }

    /// Records the reads of a block that were served from memory.
    pub fn merge_usage(&mut self, id: EntryId, usage: Usage) {
        if usage.pass.is_unread() {
            return;
        }
        let first = std::mem::replace(&mut self.policy[id].pass, usage.pass).first_access();
        if first.is_some() || !usage.repeated {
            self.record(id, first.unwrap_or(Access::Continued));
        }
        if usage.repeated {
            self.record(id, Access::Repeated);
        }
    }

    /// Records that memory served a block which is no longer here.
    pub fn record_evicted(&mut self, key: BlockKey) {
        self.policy.record_evicted(key.bits());
    }

    /// Promotes a warmed block as if it were in use.
    pub fn expect_reads(&mut self, id: EntryId) {
        self.journal.reordered = true;
        match &mut self.walk {
            Some(walk) => walk.defer(self.policy[id].key(&self.objects), None),
            None => {
                self.policy.expect_reads(id);
                if let Some((policy, member)) = self.quotas.member(id) {
                    policy.expect_reads(member);
                }
            }
        }
    }

    fn record(&mut self, id: EntryId, access: Access) {
        self.journal.reordered = true;
        match &mut self.walk {
            Some(walk) => walk.defer(self.policy[id].key(&self.objects), Some(access)),
            None => {
                self.policy.record(id, access);
                if let Some((policy, member)) = self.quotas.member(id) {
                    policy.record(member, access);
                }
            }
        }
    }

    pub fn insert(&mut self, block: WrittenBlock<'_>) -> Option<EntryId> {
        let length = NonZeroU32::new(block.data.len() as u32)?;
        let object = match self.objects.find(block.version.key) {
            Some(object) if !block.version.is_current() => object,
            _ => self.describe(block.version, block.description),
        };
        if self.objects[object].blocks == 0 {
            self.objects.set_cached_at(object, block.cached_at_ms);
            self.objects[object].cached_at_record().inspect(|&record| self.journal.push(record));
            self.expiry.schedule(block.description.name(), block.cached_at_ms);
        }
        let slot = block.slot.map_or(NO_SLOT, |slot| slot.number);
        let number = block.number;
        let pass = Pass::UNREAD;
        let id = self.link(Entry { object, number, length, slot, pass, pinned_until_ms: [0; 8] }, block.data);
        if let Some(slot) = block.slot {
            self.allocator.assign(slot, id);
        }
        if block.usage.pass.is_unread() {
            self.policy[id].pass = block.usage.pass;
        }
        self.merge_usage(id, block.usage);
        self.log_block(id);
        Some(id)
    }

    pub fn remove(&mut self, id: EntryId) -> (BlockKey, u32) {
        let key = self.key(id);
        let entry = self.unlink(id);
        if let Some(slot) = entry.slot() {
            self.allocator.release(slot, entry.length());
        }
        self.journal.push_durable(Record::Remove(key));
        (key, entry.length())
    }

    /// Evicts a block. Unlike [`remove`](Self::remove), this leaves a ghost entry in the policy.
    pub fn evict_block(&mut self, id: EntryId) {
        let hash = self.key(id).bits();
        self.policy.remember(id, hash);
        if let Some((policy, member)) = self.quotas.member(id) {
            policy.remember(member, hash);
        }
        self.remove(id);
    }

    pub fn clear(&mut self) {
        for id in self.entries().collect::<Vec<_>>() {
            self.remove(id);
        }
    }

    /// Records that the writer carried out `step`.
    pub fn reclaimed(&mut self, step: &Reclaim) {
        if self.allocator.reclaimed(step)
            && let Reclaim::Move { entry, to, .. } = *step
        {
            self.policy[entry].slot = to.number;
            self.log_block(entry);
        }
    }

    fn link(&mut self, entry: Entry, data: &[u8]) -> EntryId {
        let object = entry.object;
        let bytes = entry.weight();
        self.objects[object].blocks += 1;
        self.objects[object].bytes += bytes;
        if entry.slot == NO_SLOT {
            self.inline_count += 1;
            self.objects.set_inline(entry.object, data);
        }
        let key = entry.key(&self.objects);
        let id = self.policy.insert(entry, key.bits());
        self.quotas.add(id, self.objects[object].description().name(), bytes, key.bits());
        let hash = |id: &EntryId| self.policy[*id].key(&self.objects).bits();
        self.table.insert_unique(key.bits(), id, hash);
        id
    }

    fn unlink(&mut self, id: EntryId) -> Entry {
        self.skip_in_snapshot(id);
        if let Ok(found) = self.table.find_entry(self.key(id).bits(), |&other| other == id) {
            found.remove();
        }
        self.quotas.remove(id);
        let entry = self.policy.remove(id);
        self.objects[entry.object].bytes -= entry.weight();
        if entry.slot == NO_SLOT {
            self.inline_count -= 1;
            self.objects.set_inline(entry.object, &[]);
        }
        self.objects[entry.object].blocks -= 1;
        if self.objects[entry.object].blocks == 0 {
            self.objects.remove(entry.object);
        }
        entry
    }

    /// Keeps a running snapshot valid when `id` leaves its place in the order.
    fn skip_in_snapshot(&mut self, id: EntryId) {
        if let Some(walk) = self.walk.as_mut().filter(|walk| walk.next == Some(id)) {
            walk.next = self.policy.order().hotter(id);
        }
    }

    fn log_block(&mut self, id: EntryId) {
        self.journal.push(block_record(&self.policy, &self.objects, id));
    }

    /// The version that a name leads to, and whether it is marked current.
    pub fn known_version(&self, name: Name<'_>) -> Option<(VersionKey, ObjectInfo, bool)> {
        let object = &self.objects[self.objects.named(name)?];
        Some((object.key, object.description().info()?, object.current))
    }

    /// The length of a version's description, if it has blocks here.
    pub fn description_bytes(&self, key: VersionKey) -> Option<usize> {
        Some(self.objects[self.objects.find(key)?].description().0.len())
    }

    /// Refreshes what is known of a version, if it has blocks here.
    pub fn confirm(&mut self, version: &Version, description: Description<'_>) {
        if self.objects.find(version.key).is_some() {
            self.describe(version, description);
        }
    }

    /// `is_current` is read under the drive's lock, so that this cannot undo a concurrent `forget`.
    fn describe(&mut self, version: &Version, description: Description<'_>) -> ObjectId {
        let known = self.objects.find(version.key);
        let current = version.is_current() || known.is_some_and(|id| self.objects[id].current);
        let record = Record::Object { key: version.key, current, description };
        known.filter(|&id| self.objects[id].record() == record).unwrap_or_else(|| {
            if current {
                self.forget(description.name(), Some(version.key));
            }
            self.journal.push(record);
            self.objects.put(version.key, current, description)
        })
    }

    /// Leaves no version of `name` marked current, unless it is `except`.
    pub fn forget(&mut self, name: Name<'_>, except: Option<VersionKey>) {
        if let Some(id) = self.objects.named(name).filter(|&id| Some(self.objects[id].key) != except) {
            self.forget_object(id);
        }
    }

    pub fn forget_all(&mut self) {
        (0..self.objects.id_limit()).for_each(|id| self.forget_object(id));
    }

    fn forget_object(&mut self, id: ObjectId) {
        if self.objects.get(id).is_some_and(|object| object.current) {
            self.objects[id].current = false;
            self.journal.push_durable(Record::Forget(self.objects[id].key));
        }
    }

    /// Removes one batch of the objects that `selected` picks, so that readers get the lock in between.
    /// Start at 0. Returns the next `from`, or `None` at the end.
    pub fn remove_objects(
        &mut self,
        from: ObjectId,
        out: &mut Vec<(BlockKey, u32)>,
        mut selected: impl FnMut(&Object) -> bool,
    ) -> Option<ObjectId> {
        const BATCH: u32 = 4096;
        let enough = out.len() + BATCH as usize;
        for id in from..self.objects.id_limit() {
            if id - from == BATCH || out.len() >= enough {
                return Some(id);
            }
            if self.objects.get(id).is_some_and(&mut selected) {
                out.extend(self.blocks_of(id).into_iter().map(|entry| self.remove(entry)));
            }
        }
        None
    }

    /// An object has no list of its blocks, which would cost 8 bytes a block.
    /// So this looks up each possible number, or scans the index if that is shorter.
    fn blocks_of(&self, id: ObjectId) -> Vec<EntryId> {
        let object = &self.objects[id];
        let size = object.description().size();
        let numbers = size.div_ceil(self.block_size);
        let count = object.blocks as usize;
        if numbers > self.len() {
            return self.entries().filter(|&entry| self.policy[entry].object == id).take(count).collect();
        }
        let find = |number| self.find(BlockKey { version: object.key, number });
        let fragments = crate::version::fragments(&(0..size), self.block_size, size);
        (0..numbers as u32).chain(fragments).filter_map(find).take(count).collect()
    }

    pub fn is_pinned(&self, id: EntryId) -> bool {
        self.policy.order().standing(id) == Standing::Pinned
    }

    /// A pin is never shortened.
    pub fn pin(&mut self, id: EntryId, until_ms: u64) {
        if until_ms > self.policy[id].pinned_until_ms() {
            self.next_unpin_ms = self.next_unpin_ms.min(until_ms);
            self.set_pin(id, until_ms);
        }
    }

    /// Unpins the blocks whose pins have expired, and then the oldest ones until the rest fit `limit_bytes`.
    pub fn expire_pins(&mut self, now_ms: u64, limit_bytes: u64) {
        if now_ms >= self.next_unpin_ms {
            let until = |id: &EntryId| self.policy[*id].pinned_until_ms();
            let pinned = || self.policy.order().coldest_first(Standing::Pinned);
            let ended: Vec<_> = pinned().filter(|id| until(id) <= now_ms).collect();

            let next = pinned().map(|id| until(&id)).filter(|&until| until > now_ms).min();
            self.next_unpin_ms = next.map_or(u64::MAX, |next| next.max(now_ms + EXPIRY_STEP_MS));
            ended.into_iter().for_each(|id| self.set_pin(id, 0));
        }
        while self.pinned_bytes() > limit_bytes {
            let Some(oldest) = self.policy.order().coldest_first(Standing::Pinned).next() else { break };
            self.set_pin(oldest, 0);
        }
    }

    fn set_pin(&mut self, id: EntryId, until_ms: u64) {
        self.policy[id].pinned_until_ms = until_ms.to_le_bytes();
        if self.is_pinned(id) != (until_ms > 0) {
            self.skip_in_snapshot(id);
            let standing = if until_ms > 0 { Standing::Pinned } else { Standing::Probation };
            self.policy.place(id, standing);
            if let Some((policy, member)) = self.quotas.member(id) {
                policy.place(member, standing);
            }
        }
        self.journal.push_durable(block_record(&self.policy, &self.objects, id));
    }
}

fn block_record<'a>(policy: &Policy<Entry>, objects: &'a ObjectTable, id: EntryId) -> Record<'a> {
    let entry = &policy[id];
    Record::Block(BlockRecord {
        key: entry.key(objects),
        length: entry.length(),
        protected: policy.order().standing(id) == Standing::Protected,
        read: !entry.pass.is_unread(),
        pinned_until_ms: entry.pinned_until_ms(),
        slot: entry.slot,
        inline: if entry.slot == NO_SLOT { objects[entry.object].inline() } else { &[] },
    })
}
