//! A sparse file, as the page cache has it and as the device has it.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use super::dice::{below, one_in, pick};
use super::trace::{Event, add};

pub const PAGE: u64 = 4096;
const SECTOR: usize = 512;

type Page = Arc<[u8; PAGE as usize]>;

#[derive(Default, Clone)]
struct Image {
    length: u64,
    pages: BTreeMap<u64, Page>,
}

#[derive(Default)]
pub struct Inode {
    cached: Image,
    durable: Image,
    dirty: BTreeSet<u64>,
    /// Whether it may not hold what was written and synced.
    pub may_be_corrupt: bool,
}

/// Each page that `length` bytes at `offset` touch, with their place in the page and in the bytes.
fn pieces(offset: u64, length: usize) -> impl Iterator<Item = (u64, Range<usize>, Range<usize>)> {
    let end = offset + length as u64;
    (offset / PAGE..end.div_ceil(PAGE)).filter(move |_| length > 0).map(move |page| {
        let from = offset.max(page * PAGE);
        let to = end.min((page + 1) * PAGE);
        let counted_from = |base: u64| (from - base) as usize..(to - base) as usize;
        (page, counted_from(page * PAGE), counted_from(offset))
    })
}

impl Inode {
    pub fn length(&self) -> u64 {
        self.cached.length
    }

    pub fn allocated_bytes(&self) -> u64 {
        self.cached.pages.len() as u64 * PAGE
    }

    /// Returns how much there was to read.
    pub fn read(&self, buffer: &mut [u8], offset: u64) -> usize {
        let length = buffer.len().min(self.length().saturating_sub(offset) as usize);
        for (page, within, part) in pieces(offset, length) {
            match self.cached.pages.get(&page) {
                Some(page) => buffer[part].copy_from_slice(&page[within]),
                None => buffer[part].fill(0),
            }
        }
        length
    }

    /// Makes room for a write, in at most `free_bytes` more. Returns how much of it fits.
    pub fn allocate(&mut self, offset: u64, length: usize, mut free_bytes: u64) -> usize {
        for (page, _, part) in pieces(offset, length) {
            if let Entry::Vacant(hole) = self.cached.pages.entry(page) {
                let Some(left) = free_bytes.checked_sub(PAGE) else { return part.start };
                free_bytes = left;
                hole.insert(Arc::new([0; PAGE as usize]));
            }
            self.dirty.insert(page);
            self.cached.length = self.length().max(offset + part.end as u64);
        }
        length
    }

    /// Changes only what is allocated, as a device does.
    pub fn overwrite(&mut self, bytes: &[u8], offset: u64) {
        for (page, within, part) in
            pieces(offset, bytes.len().min(self.length().saturating_sub(offset) as usize))
        {
            if let Some(stored) = self.cached.pages.get_mut(&page) {
                Arc::make_mut(stored)[within].copy_from_slice(&bytes[part]);
                self.dirty.insert(page);
            }
        }
    }

    pub fn punch(&mut self, range: Range<u64>) {
        for (page, within, _) in pieces(range.start, range.end.saturating_sub(range.start) as usize) {
            if within.len() == PAGE as usize {
                self.cached.pages.remove(&page);
            } else if let Some(stored) = self.cached.pages.get_mut(&page) {
                Arc::make_mut(stored)[within].fill(0);
            }
            self.dirty.insert(page);
        }
    }

    pub fn set_length(&mut self, length: u64) {
        if length < self.length() {
            self.punch(length..self.length().next_multiple_of(PAGE));
        }
        self.cached.length = length;
    }

    pub fn sync(&mut self) {
        std::mem::take(&mut self.dirty).into_iter().for_each(|page| self.write_back(page));
        self.durable.length = self.length();
    }

    /// As on Linux, the pages that were not written count as clean from now on.
    pub fn fail_sync(&mut self) {
        std::mem::take(&mut self.dirty)
            .into_iter()
            .filter(|_| one_in(2))
            .for_each(|page| self.write_back(page));
        self.may_be_corrupt = true;
    }

    fn write_back(&mut self, page: u64) {
        match self.cached.pages.get(&page) {
            Some(new) => self.durable.pages.insert(page, new.clone()),
            None => self.durable.pages.remove(&page),
        };
    }

    /// Each unsynced page reaches the device whole, in part or not at all, and so may the length.
    pub fn cut_power(&mut self) {
        for page in std::mem::take(&mut self.dirty) {
            match (below(4), self.cached.pages.get(&page)) {
                (0, _) => add(Event::UnsyncedLost, 1),
                (1, Some(new)) => {
                    let old = self.durable.pages.entry(page).or_insert_with(|| Arc::new([0; PAGE as usize]));
                    let sectors = Arc::make_mut(old).chunks_mut(SECTOR).zip(new.chunks(SECTOR));
                    sectors.filter(|_| one_in(2)).for_each(|(old, new)| old.copy_from_slice(new));
                    add(Event::UnsyncedTorn, 1);
                }
                _ => self.write_back(page),
            }
        }
        let old = self.durable.length;
        let new = self.length();
        let end = self.durable.pages.last_key_value().map_or(0, |(page, _)| (page + 1) * PAGE);
        self.cached = Image { length: end, pages: self.durable.pages.clone() };
        self.set_length(pick(&[old, new, old.min(new) + below(old.abs_diff(new))]));
        self.durable = self.cached.clone();
        self.dirty.clear();
    }

    pub fn flip_a_bit(&mut self) {
        let offset = below(self.length());
        let mut byte = [0];
        self.read(&mut byte, offset);
        self.overwrite(&[byte[0] ^ (1 << below(8))], offset);
        self.may_be_corrupt = true;
    }
}
