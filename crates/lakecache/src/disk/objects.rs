//! The versions that have blocks on one drive, found by key and by name.
//!
//! A name leads to one version: the current one, or else the last that was added. Only that one can be
//! marked current. Descriptions and inline blocks are charged to the memory budget.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use hashbrown::HashTable;

use super::record::{BLOCK_RECORD_BYTES, Description, Name, OBJECT_RECORD_BYTES, Record};
use crate::memory::{Charge, Ledger};
use crate::version::VersionKey;

/// An object's memory besides its description: its entry, its cells in both hash tables, and an allocation.
const OBJECT_OVERHEAD_BYTES: u64 = size_of::<Object>() as u64 + 40;

pub(super) type ObjectId = u32;

pub(super) struct Object {
    pub key: VersionKey,
    pub blocks: u32,
    /// What its blocks take on disk.
    pub bytes: u64,
    /// When its first block was cached, if an expiry rule applied then. Otherwise 0.
    cached_at_ms: u64,
    pub current: bool,
    name_hash: u64,
    /// Empty in a vacant place.
    description: Box<[u8]>,
    /// Only an object's last block can be short enough.
    inline: Box<[u8]>,
}

impl Object {
    pub fn description(&self) -> Description<'_> {
        Description(&self.description)
    }

    pub fn inline(&self) -> &[u8] {
        &self.inline
    }

    pub fn cached_at_ms(&self) -> u64 {
        self.cached_at_ms
    }

    pub fn cached_at_record(&self) -> Option<Record<'static>> {
        (self.cached_at_ms > 0).then_some(Record::CachedAt { key: self.key, at_ms: self.cached_at_ms })
    }

    pub fn record(&self) -> Record<'_> {
        Record::Object { key: self.key, current: self.current, description: self.description() }
    }
}

pub(super) struct ObjectTable {
    entries: Vec<Object>,
    vacant: Vec<ObjectId>,
    by_key: HashTable<ObjectId>,
    by_name: HashTable<ObjectId>,
    hasher: RandomState,
    /// Of descriptions and inline blocks.
    payload_bytes: u64,
    /// How many objects have a nonzero `cached_at_ms`.
    timed: u64,
    charge: Charge,
}

impl ObjectTable {
    pub fn new(ledger: &Arc<Ledger>) -> Self {
        Self {
            entries: Vec::new(),
            vacant: Vec::new(),
            by_key: HashTable::new(),
            by_name: HashTable::new(),
            hasher: RandomState::new(),
            payload_bytes: 0,
            timed: 0,
            charge: ledger.charge(0),
        }
    }

    pub fn memory_bytes(&self) -> u64 {
        self.charge.bytes()
    }

    /// What they add to a snapshot, inline blocks included.
    pub fn record_bytes(&self) -> u64 {
        self.payload_bytes + self.by_key.len() as u64 * OBJECT_RECORD_BYTES + self.timed * BLOCK_RECORD_BYTES
    }

    /// Every id is below this.
    pub fn id_limit(&self) -> ObjectId {
        self.entries.len() as ObjectId
    }

    pub fn get(&self, id: ObjectId) -> Option<&Object> {
        self.entries.get(id as usize).filter(|object| !object.description.is_empty())
    }

    pub fn find(&self, key: VersionKey) -> Option<ObjectId> {
        self.by_key.find(key.bits(), |&id| self[id].key == key).copied()
    }

    pub fn named(&self, name: Name<'_>) -> Option<ObjectId> {
        self.by_name.find(self.hasher.hash_one(name), |&id| self[id].description().name() == name).copied()
    }

    /// Adds a version, or replaces what is known of it.
    pub fn put(&mut self, key: VersionKey, current: bool, description: Description<'_>) -> ObjectId {
        let name = description.name();
        let name_hash = self.hasher.hash_one(name);
        let id = self.find(key).unwrap_or_else(|| self.add(key, name_hash));
        let old = std::mem::replace(&mut self[id].description, description.0.into());
        self[id].current = current;
        self.account(description.0.len(), old.len());

        let entries = &mut self.entries;
        match self.by_name.find_mut(name_hash, |&other| entries[other as usize].description().name() == name)
        {
            Some(holder) if *holder == id || (entries[*holder as usize].current && !current) => {}
            Some(holder) => entries[std::mem::replace(holder, id) as usize].current = false,
            None => drop(self.by_name.insert_unique(name_hash, id, |&id| entries[id as usize].name_hash)),
        }
        id
    }

    fn add(&mut self, key: VersionKey, name_hash: u64) -> ObjectId {
        let object = Object {
            key,
            blocks: 0,
            bytes: 0,
            cached_at_ms: 0,
            current: false,
            name_hash,
            description: Box::default(),
            inline: Box::default(),
        };
        let id = self.vacant.pop().unwrap_or(self.id_limit());
        match self.entries.get_mut(id as usize) {
            Some(place) => *place = object,
            None => self.entries.push(object),
        }
        self.by_key.insert_unique(key.bits(), id, |&id| self.entries[id as usize].key.bits());
        id
    }

    pub fn set_inline(&mut self, id: ObjectId, block: &[u8]) {
        let old = std::mem::replace(&mut self[id].inline, block.into());
        self.account(block.len(), old.len());
    }

    pub fn set_cached_at(&mut self, id: ObjectId, at_ms: u64) {
        let old = std::mem::replace(&mut self[id].cached_at_ms, at_ms);
        self.timed = self.timed + u64::from(at_ms > 0) - u64::from(old > 0);
    }

    pub fn remove(&mut self, id: ObjectId) {
        self.set_cached_at(id, 0);
        let object = &mut self.entries[id as usize];
        for (table, hash) in [(&mut self.by_key, object.key.bits()), (&mut self.by_name, object.name_hash)] {
            if let Ok(entry) = table.find_entry(hash, |&other| other == id) {
                entry.remove();
            }
        }
        let freed = std::mem::take(&mut object.description).len() + std::mem::take(&mut object.inline).len();
        self.vacant.push(id);
        self.account(0, freed);
    }

    fn account(&mut self, added: usize, freed: usize) {
        self.payload_bytes = self.payload_bytes + added as u64 - freed as u64;
        self.charge.resize(self.payload_bytes + self.by_key.len() as u64 * OBJECT_OVERHEAD_BYTES);
    }
}

impl std::ops::Index<ObjectId> for ObjectTable {
    type Output = Object;

    fn index(&self, id: ObjectId) -> &Object {
        &self.entries[id as usize]
    }
}

impl std::ops::IndexMut<ObjectId> for ObjectTable {
    fn index_mut(&mut self, id: ObjectId) -> &mut Object {
        &mut self.entries[id as usize]
    }
}
