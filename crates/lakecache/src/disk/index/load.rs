//! Rebuilds an index from its records. A record may be wrong in spite of its checksum, so each is validated.

use std::num::NonZeroU32;

use super::{Entry, Index};
use crate::disk::allocator::{Allocator, Geometry};
use crate::disk::record::{BlockRecord, NO_SLOT, Record};
use crate::disk::slot::Slot;
use crate::usage::Pass;
use crate::version::block_range;

/// Applies a record. Slots are not accounted for until [`reconcile`].
pub(in crate::disk) fn replay(index: &mut Index, record: Record<'_>) {
    match record {
        Record::Object { key, current, description } => {
            // A key covers the name and the size, so a record that changes them is invalid.
            let known = index.objects.find(key).map(|id| index.objects[id].description());
            if known
                .is_none_or(|known| (known.name(), known.size()) == (description.name(), description.size()))
            {
                index.objects.put(key, current, description);
            }
        }
        Record::Block(block) => drop(replay_block(index, block)),
        Record::Remove(key) => drop(index.find(key).map(|id| index.unlink(id))),
        Record::CachedAt { key, at_ms } => {
            if let Some(id) = index.objects.find(key) {
                index.objects.set_cached_at(id, at_ms);
            }
        }
        Record::Forget(key) => {
            if let Some(id) = index.objects.find(key) {
                index.objects[id].current = false;
            }
        }
    }
}

fn replay_block(index: &mut Index, block: BlockRecord<'_>) -> Option<()> {
    let object = index.objects.find(block.key.version)?;
    let number = block.key.number;
    let slot = block.slot;
    let range = block_range(number, index.block_size, index.objects[object].description().size());
    let length =
        NonZeroU32::new(block.length).filter(|_| range.start + u64::from(block.length) == range.end)?;
    let pinned_until_ms = block.pinned_until_ms.to_le_bytes();
    let id = match index.find(block.key) {
        Some(id) if (index.policy[id].slot == NO_SLOT) != (slot == NO_SLOT) => return None,
        Some(id) => {
            index.policy[id].slot = slot;
            index.policy[id].pinned_until_ms = pinned_until_ms;
            id
        }
        None => {
            let pass = if block.read { Pass::ENDED } else { Pass::UNREAD };
            index.link(Entry { object, number, length, slot, pass, pinned_until_ms }, block.inline)
        }
    };
    if index.policy.order().standing(id) != block.standing() {
        index.policy.place(id, block.standing());
    }
    Some(())
}

/// Accounts for the slots anew, and drops the blocks for which `exists` is false. If two blocks claim
/// one slot, one of them stays, and a read drops it if its checksums fail.
pub(in crate::disk) fn reconcile(index: &mut Index, geometry: Geometry, exists: impl Fn(Slot, u32) -> bool) {
    index.allocator = Allocator::new(geometry);
    let mut lost = Vec::new();
    for id in index.table.iter().copied() {
        let entry = &index.policy[id];
        match entry.slot() {
            Some(slot) if !exists(slot, entry.length()) => lost.push(id),
            Some(slot) => {
                if let Some(other) = index.allocator.claim(slot, entry.length(), id) {
                    index.allocator.unclaim(index.policy[other].length());
                    lost.push(other);
                }
            }
            None => {}
        }
    }
    index.allocator.vacate_unclaimed();
    for id in lost {
        index.journal.push_durable(Record::Remove(index.key(id)));
        index.unlink(id);
    }
    for id in 0..index.objects.id_limit() {
        if index.objects.get(id).is_some_and(|object| object.blocks == 0) {
            index.objects.remove(id);
        }
    }
}
