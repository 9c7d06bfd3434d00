//! Rebuilding an index from its records, none of which is trusted further than its checksum.

use std::num::NonZeroU32;

use super::{Entry, Index};
use crate::disk::record::{BlockRecord, NO_SLOT, Record};
use crate::disk::slot::Slot;
use crate::disk::space::{Geometry, Space};
use crate::usage::Pass;

impl Index {
    /// Applies a record. Slots are not accounted for until [`reconcile`](Self::reconcile).
    pub fn replay(&mut self, record: Record<'_>) {
        match record {
            Record::Object { key, current, description } => {
                // A key covers the name and the size, so a record that changes them is false.
                let known = self.objects.find(key).map(|id| self.objects[id].description());
                if known.is_none_or(|known| {
                    (known.name(), known.size()) == (description.name(), description.size())
                }) {
                    self.objects.put(key, current, description);
                }
            }
            Record::Block(block) => drop(self.replay_block(block)),
            Record::Remove(key) => drop(self.find(key).map(|id| self.unlink(id))),
            Record::Forget(key) => {
                if let Some(id) = self.objects.find(key) {
                    self.objects[id].current = false;
                }
            }
        }
    }

    fn replay_block(&mut self, block: BlockRecord<'_>) -> Option<()> {
        let (object, number, slot) = (self.objects.find(block.key.version)?, block.key.number, block.slot);
        let rest =
            self.objects[object].description().size().checked_sub(u64::from(number) * self.block_size)?;
        let length =
            NonZeroU32::new(block.length).filter(|_| u64::from(block.length) == rest.min(self.block_size))?;
        let pinned_until_ms = block.pinned_until_ms.to_le_bytes();
        let id = match self.find(block.key) {
            Some(id) if (self.order[id].slot == NO_SLOT) != (slot == NO_SLOT) => return None,
            Some(id) => {
                (self.order[id].slot, self.order[id].pinned_until_ms) = (slot, pinned_until_ms);
                id
            }
            None => {
                let pass = if block.read { Pass::ENDED } else { Pass::UNREAD };
                self.link(Entry { object, number, length, slot, pass, pinned_until_ms }, block.inline)
            }
        };
        if self.order.standing(id) != block.standing() {
            self.order.place(id, block.standing());
        }
        Some(())
    }

    /// Accounts for the slots anew, and drops the blocks whose slot `exists` denies. Of two blocks in
    /// one slot either stays, and its checksums decide.
    pub fn reconcile(&mut self, geometry: Geometry, exists: impl Fn(Slot, u32) -> bool) {
        self.space = Space::new(geometry);
        let mut lost = Vec::new();
        for id in self.table.iter().copied() {
            let entry = &self.order[id];
            match entry.slot() {
                Some(slot) if !exists(slot, entry.length()) => lost.push(id),
                Some(slot) => {
                    if let Some(other) = self.space.claim(slot, entry.length(), id) {
                        self.space.disown(self.order[other].length());
                        lost.push(other);
                    }
                }
                None => {}
            }
        }
        self.space.vacate_unclaimed();
        for id in lost {
            self.journal.push_promise(Record::Remove(self.key(id)));
            self.unlink(id);
        }
        for id in 0..self.objects.id_limit() {
            if self.objects.get(id).is_some_and(|object| object.blocks == 0) {
                self.objects.remove(id);
            }
        }
    }
}
