//! Which slots are in use, and what they take on disk. It plans I/O and does none.
//!
//! A freed slot is *vacant*: it still takes space, and the next block of its size reuses it. Space
//! moves to another class, or back to the system, by [`Reclaim`] steps. An aligned slot is punched out
//! and becomes a *hole*. A packed class, and any class where holes cannot be punched, moves its last
//! blocks into vacant slots and is cut short. Neither needs free space.
//!
//! Any thread may release a slot, but only the writer takes or reclaims one. So a step stays valid
//! while the writer carries it out without the lock.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::slot::{CLASSES, Class, PAGE_BYTES, Slot, footprint};
use crate::policy::EntryId;

/// How many slots one step punches out, or gathers before a segment is cut.
const BATCH_SLOTS: usize = 256;

/// What a file system offers.
#[derive(Debug, Clone, Copy)]
pub(super) struct Geometry {
    pub total_bytes: u64,
    pub block_bytes: u64,
    pub punches_holes: bool,
}

impl Default for Geometry {
    fn default() -> Self {
        Self { total_bytes: 0, block_bytes: PAGE_BYTES, punches_holes: true }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Reclaim {
    Punch { class: Class, slots: Range<u32> },
    Move { entry: EntryId, from: Slot, to: Slot },
    Truncate { class: Class, slots: u32 },
}

#[derive(Default)]
struct Slots {
    owners: Vec<EntryId>,
    /// With the bytes that each still takes.
    vacant: BTreeMap<u32, u32>,
    holes: BTreeSet<u32>,
}

#[derive(Default)]
pub(super) struct Allocator {
    classes: [Slots; CLASSES],
    geometry: Geometry,
    /// Taken for the fill under way, which has no entry yet.
    reserved: Option<Slot>,
    live_bytes: u64,
    vacant_bytes: u64,
}

impl Allocator {
    pub fn new(geometry: Geometry) -> Self {
        Self { geometry, ..Self::default() }
    }

    pub fn is_sparse(&self, class: Class) -> bool {
        self.geometry.punches_holes && class.is_aligned()
    }

    /// What a block of `length` takes here.
    pub fn cost(&self, length: u32) -> u64 {
        let class = Class::of(length);
        if self.is_sparse(class) { footprint(length) } else { class.slot_bytes() }
    }

    /// What a segment takes besides its slots: the rest of its last block, and a block of extents.
    pub fn segment_overhead(&self) -> u64 {
        2 * self.geometry.block_bytes
    }

    /// What the segments would take once everything was reclaimed.
    pub fn needed_bytes(&self) -> u64 {
        let in_use = |slots: &&Slots| slots.owners.len() > slots.vacant.len() + slots.holes.len();
        self.live_bytes + self.classes.iter().filter(in_use).count() as u64 * self.segment_overhead()
    }

    /// What the segments take, at most.
    pub fn allocated_bytes(&self) -> u64 {
        let files = self.classes.iter().filter(|slots| !slots.owners.is_empty()).count() as u64;
        self.live_bytes + self.vacant_bytes + files * self.segment_overhead()
    }

    /// The disk space of the slots that hold blocks.
    pub fn used_bytes(&self) -> u64 {
        self.live_bytes
    }

    pub fn slots(&self, class: Class) -> u32 {
        self.classes[class.index()].owners.len() as u32
    }

    pub fn heap_bytes(&self) -> usize {
        let bytes = |slots: &Slots| 4 * slots.owners.capacity() + 8 * slots.holes.len();
        self.classes.iter().map(bytes).sum()
    }

    /// Takes a slot for a block of `length`, and says whether its segment must grow for it. The caller
    /// follows with [`assign`](Self::assign) or [`release`](Self::release).
    pub fn reserve(&mut self, length: u32) -> Option<(Slot, bool)> {
        let class = Class::of(length);
        let cost = self.cost(length);
        let slots = &mut self.classes[class.index()];
        let end = slots.owners.len() as u32;
        let number = match slots.vacant.first_entry().filter(|first| u64::from(*first.get()) == cost) {
            Some(first) => {
                self.vacant_bytes -= cost;
                first.remove_entry().0
            }
            None => slots.holes.pop_first().or((end < class.max_slots()).then_some(end))?,
        };
        if number == end {
            slots.owners.push(EntryId::NONE);
        }
        self.live_bytes += cost;
        self.reserved = Some(Slot { class, number });
        Some((Slot { class, number }, number == end))
    }

    pub fn assign(&mut self, slot: Slot, entry: EntryId) {
        self.reserved = None;
        self.classes[slot.class.index()].owners[slot.number as usize] = entry;
    }

    pub fn release(&mut self, slot: Slot, length: u32) {
        let cost = self.cost(length);
        let slots = &mut self.classes[slot.class.index()];
        slots.owners[slot.number as usize] = EntryId::NONE;
        slots.vacant.insert(slot.number, cost as u32);
        self.reserved.take_if(|reserved| *reserved == slot);
        self.live_bytes -= cost;
        self.vacant_bytes += cost;
    }

    /// Assigns a slot to an entry that is being loaded, and returns any entry that had claimed it before.
    /// The caller then passes that entry's length to [`unclaim`](Self::unclaim).
    pub fn claim(&mut self, slot: Slot, length: u32, entry: EntryId) -> Option<EntryId> {
        self.live_bytes += self.cost(length);
        let owners = &mut self.classes[slot.class.index()].owners;
        owners.resize(owners.len().max(slot.number as usize + 1), EntryId::NONE);
        Some(std::mem::replace(&mut owners[slot.number as usize], entry)).filter(|&old| old != EntryId::NONE)
    }

    pub fn unclaim(&mut self, length: u32) {
        self.live_bytes -= self.cost(length);
    }

    /// Ends loading. Nothing says what the unclaimed slots hold, so they count as full until reclaimed.
    pub fn vacate_unclaimed(&mut self) {
        for (class, slots) in Class::all().zip(&mut self.classes) {
            slots.owners.shrink_to_fit();
            let unclaimed = (0..).zip(&slots.owners).filter(|&(_, &owner)| owner == EntryId::NONE);
            slots.vacant = unclaimed.map(|(number, _)| (number, class.slot_bytes() as u32)).collect();
            self.vacant_bytes += slots.vacant.len() as u64 * class.slot_bytes();
        }
    }

    /// The next step that gives space back. Large slots go first, since they give the most for a call.
    pub fn next_reclaim(&self) -> Option<Reclaim> {
        Class::all().filter_map(|class| self.reclaim_in(class)).last()
    }

    fn reclaim_in(&self, class: Class) -> Option<Reclaim> {
        let slots = &self.classes[class.index()];
        let slot = |number: usize| Slot { class, number: number as u32 };
        let in_use =
            |&number: &usize| slots.owners[number] != EntryId::NONE || self.reserved == Some(slot(number));
        let last = (0..slots.owners.len()).rev().find(in_use);
        let kept = last.map_or(0, |last| last + 1);
        let trailing = slots.owners.len() - kept;
        let truncate = (trailing > 0).then_some(Reclaim::Truncate { class, slots: kept as u32 });
        let (Some(last), Some((&first, _))) = (last, slots.vacant.range(..kept as u32).next()) else {
            return truncate;
        };
        if self.is_sparse(class) {
            let segment_end =
                (first / class.slots_per_segment() + 1).saturating_mul(class.slots_per_segment());
            let run =
                (first..segment_end).zip(slots.vacant.keys()).take_while(|(next, vacant)| next == *vacant);
            let count = run.take(BATCH_SLOTS).count() as u32;
            truncate.or(Some(Reclaim::Punch { class, slots: first..first + count }))
        } else if trailing >= BATCH_SLOTS || slots.owners[last] == EntryId::NONE {
            truncate
        } else {
            Some(Reclaim::Move { entry: slots.owners[last], from: slot(last), to: slot(first as usize) })
        }
    }

    /// Records that a step was carried out. False for a move whose block was removed meanwhile.
    pub fn reclaimed(&mut self, step: &Reclaim) -> bool {
        match *step {
            Reclaim::Punch { class, slots: ref punched } => {
                let slots = &mut self.classes[class.index()];
                for number in punched.clone() {
                    self.vacant_bytes -= slots.vacant.remove(&number).map_or(0, u64::from);
                    slots.holes.insert(number);
                }
            }
            Reclaim::Move { entry, from, to } => {
                let slots = &mut self.classes[from.class.index()];
                if slots.owners[from.number as usize] != entry {
                    return false;
                }
                slots.owners.swap(from.number as usize, to.number as usize);
                slots.vacant.remove(&to.number);
                slots.vacant.insert(from.number, from.class.slot_bytes() as u32);
            }
            Reclaim::Truncate { class, slots: kept } => {
                let slots = &mut self.classes[class.index()];
                self.vacant_bytes -= slots.vacant.split_off(&kept).into_values().map(u64::from).sum::<u64>();
                slots.holes.split_off(&kept);
                slots.owners.truncate(kept as usize);
                slots.owners.shrink_to(2 * kept as usize);
            }
        }
        true
    }
}
