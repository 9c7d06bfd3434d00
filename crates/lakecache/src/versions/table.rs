//! The table of versions: a sharded LRU by object name, within an eighth of `datacache_mem_size`.
//!
//! Whatever withdraws trust tells the disk tier under the shard's lock, and whatever takes a version
//! from the disk tier does so under the same lock. So a write cannot fall between the two.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hashbrown::HashTable;
use tokio::sync::{SetOnce, watch};
use tokio::time::Instant;

use super::entry::{Answer, Entry, Lookup, Moment, Refusal, Span};
use super::freshness::{Trust, Verdict};
use super::write::Unsettled;
use crate::disk::DiskTier;
use crate::host::{Hasher, Mutex, MutexGuard};
use crate::memory::Ledger;
use crate::policy::{EntryId, Order, Standing};
use crate::version::{ObjectName, Version};
use crate::{Error, ErrorKind, ObjectInfo, Settings};

const SHARDS: usize = 16;
const MIN_BYTES: u64 = 1 << 20;

struct Shard {
    index: HashTable<EntryId>,
    order: Order<Entry>,
    bytes: u64,
    sequence: u64,
    unsettled: Unsettled,
}

impl Shard {
    fn find(&self, hash: u64, store: &str, key: &str) -> Option<EntryId> {
        let is_it = |name: &ObjectName| &*name.key == key && &*name.store == store;
        self.index.find(hash, |&id| is_it(&self.order[id].name)).copied()
    }

    fn remove(&mut self, id: EntryId) {
        let entry = self.order.remove(id);
        self.bytes -= entry.charge.bytes();
        if let Ok(cell) = self.index.find_entry(entry.hash, |&other| other == id) {
            cell.remove();
        }
    }

    fn trim(&mut self, limit: u64) {
        while let Some(id) = self.order.victim().filter(|_| self.bytes > limit) {
            self.remove(id);
        }
    }
}

/// One object's entry, while its shard is locked.
struct Locked<'a> {
    entry: &'a mut Entry,
    unsettled: &'a mut Unsettled,
    now: Moment,
}

/// What the table can say without the origin.
pub(super) struct Recalled {
    pub version: Arc<Version>,
    pub verdict: Verdict,
    pub unreachable: bool,
    pub is_being_looked_up: bool,
}

/// A lookup to wait for. If it is `started`, the caller must run it.
pub(super) struct Joined {
    pub answer: Arc<SetOnce<Option<Answer>>>,
    _reader: watch::Receiver<()>,
    pub began: Moment,
    /// How far its answer can be trusted: not at all while a write is unsettled.
    pub trust: Trust,
    pub started: Option<Lookup>,
}

pub(crate) struct VersionTable {
    shards: [Mutex<Shard>; SHARDS],
    hasher: Hasher,
    shard_limit: AtomicU64,
    /// How many there have been, of any object. While this stands still, a hit need not look for one.
    refusals: AtomicU64,
    block_size: u64,
    ledger: Arc<Ledger>,
    disk: Option<Arc<DiskTier>>,
}

impl VersionTable {
    pub fn new(settings: &Settings, ledger: Arc<Ledger>, disk: Option<Arc<DiskTier>>) -> Self {
        let shard = |_| {
            let (index, order) = (HashTable::new(), Order::new());
            Mutex::new(Shard { index, order, bytes: 0, sequence: 0, unsettled: Unsettled::default() })
        };
        let table = Self {
            shards: std::array::from_fn(shard),
            hasher: Hasher::default(),
            shard_limit: AtomicU64::new(0),
            refusals: AtomicU64::new(0),
            block_size: settings.datacache_block_size(),
            ledger,
            disk,
        };
        table.set_memory_size(settings.datacache_mem_size());
        table
    }

    pub fn set_memory_size(&self, bytes: u64) {
        let limit = (bytes / 8).max(MIN_BYTES) / SHARDS as u64;
        self.shard_limit.store(limit, Relaxed);
        self.shards.iter().for_each(|shard| shard.lock().trim(limit));
    }

    fn lock(&self, store: &str, key: &str) -> (MutexGuard<'_, Shard>, u64) {
        let hash = self.hasher.hash_one((store, key));
        (self.shards[(hash >> 40) as usize % SHARDS].lock(), hash)
    }

    /// Runs `change` on the object's entry, which exists meanwhile, and then settles its account.
    fn change<T>(&self, name: &ObjectName, change: impl FnOnce(Locked<'_>) -> T) -> T {
        let (mut shard, hash) = self.lock(&name.store, &name.key);
        let shard = &mut *shard;
        let id = shard.find(hash, &name.store, &name.key).unwrap_or_else(|| {
            let (known, lookups, charge) = (Vec::new(), Vec::new(), self.ledger.charge(0));
            let id =
                shard.order.insert(Entry { name: name.clone(), hash, known, lookups, refusal: None, charge });
            shard.index.insert_unique(hash, id, |&id| shard.order[id].hash);
            id
        });
        shard.sequence += 1;
        let (entry, now) = (&mut shard.order[id], Moment { sequence: shard.sequence, time: Instant::now() });
        let result = change(Locked { entry, unsettled: &mut shard.unsettled, now });
        if entry.is_empty() {
            shard.remove(id);
        } else {
            shard.bytes = shard.bytes - entry.charge.bytes() + entry.bytes();
            entry.charge.resize(entry.bytes());
            shard.trim(self.shard_limit.load(Relaxed));
        }
        result
    }

    /// The hit path: one lock and no allocation.
    pub(super) fn recall(
        &self,
        store: &str,
        key: &str,
        version_id: Option<&str>,
        trust: Trust,
    ) -> Option<Recalled> {
        let (mut shard, hash) = self.lock(store, key);
        let id = shard.find(hash, store, key)?;
        shard.order.touch(id, false);
        let entry = &mut shard.order[id];
        let is_being_looked_up = !entry.lookups.is_empty();
        let known = entry.find(version_id)?;
        let (version, verdict) = (known.version.clone(), known.judge(trust));
        Some(Recalled { version, verdict, unreachable: known.unreachable, is_being_looked_up })
    }

    /// Takes the version that the disk tier has, if the table has none. It is a hint, unless the path is
    /// immutable and the disk has it as current. Returns the moment, for telling later lookups from earlier.
    pub(super) fn restore(&self, name: &ObjectName, trust: Trust) -> Moment {
        self.change(name, |Locked { entry, unsettled, now }| {
            if entry.find(None).is_none()
                && let Some((info, current)) = self.disk.as_ref().and_then(|disk| disk.known_version(name))
            {
                let trusted = current && trust == Trust::Forever && !unsettled.contains(name, now.time);
                entry.record(
                    None,
                    &Arc::new(Version::new(name.clone(), info, self.block_size)),
                    trusted.then_some(now),
                );
            }
            now
        })
    }

    /// Joins the newest lookup that `suits`, or else starts one for `span`.
    pub(super) fn join(
        &self,
        (name, version_id): (&ObjectName, Option<&str>),
        span: Span,
        trust: Trust,
        suits: impl Fn(&Lookup, Trust) -> bool,
    ) -> Joined {
        self.change(name, |Locked { entry, unsettled, now }| {
            let trust = if unsettled.contains(name, now.time) { Trust::Never } else { trust };
            let mut others = entry.lookups.iter().filter(|lookup| lookup.version_id.as_deref() == version_id);
            if let Some(lookup) = others.rfind(|lookup| suits(lookup, trust)) {
                return Joined {
                    answer: lookup.answer.clone(),
                    _reader: lookup.readers.subscribe(),
                    began: lookup.began,
                    trust,
                    started: None,
                };
            }
            let (answer, (readers, _reader)) = (Arc::new(SetOnce::new()), watch::channel(()));
            let lookup = Lookup {
                began: now,
                version_id: version_id.map(Box::from),
                span,
                answer: answer.clone(),
                readers,
            };
            entry.lookups.push(lookup.clone());
            Joined { answer, _reader, began: now, trust, started: Some(lookup) }
        })
    }

    /// Records what a lookup found, and returns the copy of the version to use.
    pub(super) fn confirm(&self, lookup: &Lookup, version: &Arc<Version>, cacheable: bool) -> Arc<Version> {
        let (name, version_id, began) = (&version.name, lookup.version_id.as_deref(), lookup.began);
        self.change(name, |Locked { entry, unsettled, now }| {
            let fenced = !entry.lookups.iter().any(|other| other.began.sequence == began.sequence);
            let confirmed = entry.find(version_id).and_then(|known| known.confirmed);
            if confirmed.is_some_and(|other| fenced || other.sequence > began.sequence) {
                return version.clone();
            }
            entry.refusal.take_if(|_| !fenced);
            if !cacheable {
                entry.known.retain(|known| known.version_id.as_deref() != version_id);
                return version.clone();
            }
            let trusted = !fenced && !unsettled.contains(name, now.time);
            let version = entry.record(version_id, version, trusted.then_some(began));
            if let Some(disk) = self.disk.as_ref().filter(|_| version.is_current()) {
                if disk.known_version(name).is_some_and(|(stored, _)| !stored.is_same_version(&version.info))
                {
                    disk.forget(name);
                }
                disk.confirm(&version);
            }
            version
        })
    }

    /// Takes a lookup off the list, however it ended.
    pub(super) fn end(&self, name: &ObjectName, lookup: &Lookup, unreachable: bool) {
        self.change(name, |Locked { entry, .. }| {
            entry.lookups.retain(|other| other.began.sequence != lookup.began.sequence);
            if let Some(known) = entry.find(lookup.version_id.as_deref()) {
                known.unreachable = unreachable;
            }
        });
    }

    fn doubt(&self, entry: &mut Entry) {
        entry.doubt();
        if let Some(disk) = &self.disk {
            disk.forget(&entry.name);
        }
    }

    /// Stops trusting the current version, unless it `agrees` with what was just seen.
    pub fn doubt_unless(&self, name: &ObjectName, agrees: impl Fn(&ObjectInfo) -> bool) {
        self.change(name, |Locked { entry, .. }| {
            let agreed = match entry.find(None) {
                Some(known) => Some(agrees(&known.version.info)),
                None => self
                    .disk
                    .as_ref()
                    .and_then(|disk| disk.known_version(name))
                    .map(|(info, _)| agrees(&info)),
            };
            match agreed {
                Some(true) => {}
                Some(false) => self.doubt(entry),
                // These may have been answered before the change that was seen.
                None => entry.lookups.clear(),
            }
        });
    }

    /// A handle was opened from a listing. Returns whether the object was last refused.
    pub fn note_listed(&self, version: &Arc<Version>) -> bool {
        self.doubt_unless(&version.name, |ours| ours.is_same_version(&version.info));
        self.change(&version.name, |Locked { entry, .. }| {
            // As a hint, it lets a later read by name revalidate these blocks and not fetch them again.
            let stored = || self.disk.as_ref().and_then(|disk| disk.known_version(&version.name));
            let outdated = match entry.find(None) {
                Some(known) => known.confirmed.is_none() && known.version.key != version.key,
                None => stored().is_none_or(|(info, _)| !info.is_same_version(&version.info)),
            };
            if outdated {
                entry.record(None, version, None);
            }
            entry.refusal.is_some()
        })
    }

    /// Draws the consequences of an origin's error, for a request that was `pinned` to a version or not.
    pub fn note_failure(
        &self,
        name: &ObjectName,
        version_id: Option<&str>,
        pinned: Option<&Version>,
        error: &Error,
    ) {
        match (error.kind(), pinned) {
            (ErrorKind::VersionChanged, Some(pinned)) if version_id.is_none() => {
                self.doubt_unless(name, |ours| !ours.is_same_version(&pinned.info));
            }
            (kind @ (ErrorKind::VersionChanged | ErrorKind::NotFound | ErrorKind::PermissionDenied), _) => {
                self.change(name, |Locked { entry, .. }| {
                    self.doubt(entry);
                    // Keys that were never there get no entry, or probing for them would flush the table.
                    let is_gone =
                        kind == ErrorKind::NotFound && version_id.is_none() && !entry.known.is_empty();
                    let is_denial = kind == ErrorKind::PermissionDenied;
                    if is_denial || is_gone {
                        entry.refusal =
                            Some(Refusal { is_denial, number: self.refusals.fetch_add(1, Relaxed) + 1 });
                    }
                });
            }
            _ => {}
        }
    }

    /// To be taken before a request whose answer goes to [`note_allowed`](Self::note_allowed).
    pub fn refusals(&self) -> u64 {
        self.refusals.load(Relaxed)
    }

    /// The origin served this object, which ends a refusal that came before the request.
    pub fn note_allowed(&self, name: &ObjectName, refusals: u64) {
        if refusals > 0 {
            self.change(name, |Locked { entry, .. }| entry.refusal.take_if(|it| it.number <= refusals));
        }
    }

    /// Whether the origin's last word on the object was a denial. It takes a lock only after a new refusal.
    #[inline]
    pub fn is_denied(&self, version: &Version) -> bool {
        let refusals = self.refusals();
        refusals != version.refusals_checked.load(Relaxed) && self.look_for_denial(version, refusals)
    }

    #[cold]
    fn look_for_denial(&self, version: &Version, refusals: u64) -> bool {
        let ObjectName { store, key } = &version.name;
        let (shard, hash) = self.lock(store, key);
        let refusal = shard.find(hash, store, key).and_then(|id| shard.order[id].refusal);
        let is_denied = refusal.is_some_and(|refusal| refusal.is_denial);
        if !is_denied {
            version.refusals_checked.store(refusals, Relaxed);
        }
        is_denied
    }

    /// Withdraws all trust in an object, and updates the record of its writes.
    pub(super) fn note_write(&self, name: &ObjectName, update: impl FnOnce(&mut Unsettled, Instant)) {
        self.change(name, |Locked { entry, unsettled, now }| {
            self.doubt(entry);
            update(unsettled, now.time);
        });
    }

    pub fn remove_under(&self, store: &str, prefix: &str) {
        for shard in &self.shards {
            let mut shard = shard.lock();
            let ids = shard.order.coldest_first(Standing::Probation);
            let ids: Vec<_> = ids.filter(|&id| shard.order[id].name.is_under(store, prefix)).collect();
            ids.into_iter().for_each(|id| shard.remove(id));
        }
    }
}
