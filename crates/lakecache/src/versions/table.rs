//! The version table: a sharded LRU by object name, within an eighth of `datacache_mem_size`.
//!
//! The record on disk is read and invalidated only under the shard's lock.
//! So a write cannot fall between reading a version from disk and entering it here.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use hashbrown::HashTable;
use tokio::sync::{SetOnce, watch};
use tokio::time::Instant;

use super::entry::{Check, CheckRequest, Entry, Refusal};
use super::writes::PendingWrites;
use super::{Freshness, Moment, Validity};
use crate::blocks::StoredVersions;
use crate::host::{Hasher, Mutex, MutexGuard};
use crate::memory::Ledger;
use crate::policy::{EntryId, Order, Standing};
use crate::version::{ObjectName, Version};
use crate::{Error, ErrorKind, ObjectInfo, Settings};

const SHARDS: usize = 16;
const MIN_BYTES: u64 = 1 << 20;
const CHANGE_SLOTS: usize = 4096;

/// For how long after a failed check the origin counts as unreachable without being tried first.
const OUTAGE_MEMORY: Duration = Duration::from_secs(5);

struct Shard<A> {
    index: HashTable<EntryId>,
    order: Order<Entry<A>>,
    bytes: u64,
    writes: PendingWrites,
}

impl<A> Shard<A> {
    fn find(&self, hash: u64, store: &str, key: &str) -> Option<EntryId> {
        let matches = |name: &ObjectName| &*name.key == key && &*name.store == store;
        self.index.find(hash, |&id| matches(&self.order[id].name)).copied()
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
struct Locked<'a, A> {
    entry: &'a mut Entry<A>,
    writes: &'a mut PendingWrites,
    now: Moment,
}

/// A version that the table knows.
pub(crate) struct Found {
    pub version: Arc<Version>,
    /// When the check that confirmed it was sent.
    pub confirmed: Option<Moment>,
    pub validity: Validity,
    pub are_headers_known: bool,
    /// A check has just found the origin unreachable.
    pub unreachable: bool,
    pub is_being_checked: bool,
}

/// What a listing's entry did for the known version.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Listed {
    Confirmed,
    /// It shows the same version, but only a HEAD can bring the headers that a reply needs.
    HeadersUnknown,
    NotConfirmed,
}

/// A check to wait for.
pub(crate) struct Joined<A> {
    pub answer: Arc<SetOnce<Option<A>>>,
    pub sent: Moment,
    /// The reader's rule, or `AlwaysCheck` while a write of the object is pending.
    pub freshness: Freshness,
    /// The check, if it is new. The caller must then run it.
    pub started: Option<Check<A>>,
    _reader: watch::Receiver<()>,
}

/// `A` is what a check hands to the readers that wait for it. The table does not look inside.
pub(crate) struct VersionTable<A> {
    shards: [Mutex<Shard<A>>; SHARDS],
    hasher: Hasher,
    shard_limit: AtomicU64,
    /// How many refusals there have been, of any object.
    refusals: AtomicU64,
    /// The `Moment::sequence` of each object's last known change, indexed by a hash of its name.
    /// It outlives the object's entry, so that a listing from before the change cannot confirm the object.
    last_changes: Box<[AtomicU64; CHANGE_SLOTS]>,
    block_size: u64,
    ledger: Arc<Ledger>,
    stored: StoredVersions,
}

impl<A: Clone> VersionTable<A> {
    pub fn new(settings: &Settings, ledger: Arc<Ledger>, stored: StoredVersions) -> Self {
        let shard = |_| {
            let writes = PendingWrites::default();
            Mutex::new(Shard { index: HashTable::new(), order: Order::new(), bytes: 0, writes })
        };
        let table = Self {
            shards: std::array::from_fn(shard),
            hasher: Hasher::default(),
            shard_limit: AtomicU64::new(0),
            refusals: AtomicU64::new(0),
            last_changes: Box::new([const { AtomicU64::new(0) }; CHANGE_SLOTS]),
            block_size: settings.datacache_block_size(),
            ledger,
            stored,
        };
        table.set_memory_size(settings.datacache_mem_size());
        table
    }

    pub fn set_memory_size(&self, bytes: u64) {
        let limit = (bytes / 8).max(MIN_BYTES) / SHARDS as u64;
        self.shard_limit.store(limit, Relaxed);
        self.shards.iter().for_each(|shard| shard.lock().trim(limit));
    }

    fn lock(&self, store: &str, key: &str) -> (MutexGuard<'_, Shard<A>>, u64) {
        let hash = self.hasher.hash_one((store, key));
        (self.shards[(hash >> 40) as usize % SHARDS].lock(), hash)
    }

    /// Runs `change` on the object's entry. The entry is created if need be, and removed if it ends up empty.
    fn update<T>(&self, name: &ObjectName, change: impl FnOnce(Locked<'_, A>) -> T) -> T {
        let (mut shard, hash) = self.lock(&name.store, &name.key);
        let shard = &mut *shard;
        let id = shard.find(hash, &name.store, &name.key).unwrap_or_else(|| {
            let id = shard.order.insert(Entry {
                name: name.clone(),
                hash,
                versions: Vec::new(),
                checks: Vec::new(),
                refusal: None,
                charge: self.ledger.charge(0),
            });
            shard.index.insert_unique(hash, id, |&id| shard.order[id].hash);
            id
        });
        let entry = &mut shard.order[id];
        let result = change(Locked { entry, writes: &mut shard.writes, now: Moment::now() });
        if entry.is_empty() {
            shard.remove(id);
        } else {
            shard.bytes = shard.bytes - entry.charge.bytes() + entry.bytes();
            entry.charge.resize(entry.bytes());
            shard.trim(self.shard_limit.load(Relaxed));
        }
        result
    }

    /// The hit path. It takes one lock, and allocates nothing.
    pub fn get(
        &self,
        store: &str,
        key: &str,
        version_id: Option<&str>,
        freshness: Freshness,
    ) -> Option<Found> {
        let (mut shard, hash) = self.lock(store, key);
        let id = shard.find(hash, store, key)?;
        shard.order.touch(id, false);
        let entry = &mut shard.order[id];
        let is_being_checked = !entry.checks.is_empty();
        let known = entry.versions.iter().find(|known| known.version_id.as_deref() == version_id)?;
        let now = Instant::now();
        // A check that has been running since then shows that the outage goes on.
        let since = entry.checks.iter().map(|check| check.sent.time).min().unwrap_or(now);
        Some(Found {
            version: known.version.clone(),
            confirmed: known.confirmed,
            validity: known.confirmed.map_or(Validity::Expired, |sent| freshness.judge(sent, now)),
            are_headers_known: known.are_headers_known,
            unreachable: known.unreachable_at.is_some_and(|at| since < at + OUTAGE_MEMORY),
            is_being_checked,
        })
    }

    /// Enters the version that is recorded on disk, if the table has none.
    /// It is only a hint, unless the path is immutable and the disk has it as current.
    pub fn load_from_disk(&self, name: &ObjectName, freshness: Freshness) {
        self.update(name, |Locked { entry, writes, now }| {
            if entry.find(None).is_none()
                && let Some((info, current)) = self.stored.get(name)
            {
                let trusted =
                    current && freshness == Freshness::Immutable && !writes.contains(name, now.time);
                let version = Arc::new(Version::new(name.clone(), info, self.block_size));
                entry.record(None, &version, trusted.then_some(now));
            }
        });
    }

    /// Joins the newest running check that `suits`, or else registers a new one for `request`.
    pub fn join_check(
        &self,
        name: &ObjectName,
        version_id: Option<&str>,
        request: CheckRequest,
        freshness: Freshness,
        suits: impl Fn(&Check<A>, Freshness) -> bool,
    ) -> Joined<A> {
        self.update(name, |Locked { entry, writes, now }| {
            let freshness = if writes.contains(name, now.time) { Freshness::AlwaysCheck } else { freshness };
            let mut running = entry.checks.iter().filter(|check| check.version_id.as_deref() == version_id);
            let (check, is_new) = match running.rfind(|check| suits(check, freshness)) {
                Some(check) => (check.clone(), false),
                None => {
                    let check = Check {
                        sent: now,
                        version_id: version_id.map(Box::from),
                        request,
                        answer: Arc::new(SetOnce::new()),
                        readers: watch::Sender::new(()),
                    };
                    entry.checks.push(check.clone());
                    (check, true)
                }
            };
            Joined {
                answer: check.answer.clone(),
                sent: check.sent,
                freshness,
                _reader: check.readers.subscribe(),
                started: is_new.then_some(check),
            }
        })
    }

    /// Records what a check found, and returns the copy of the version to use.
    pub fn confirm(&self, check: &Check<A>, version: &Arc<Version>, cacheable: bool) -> Arc<Version> {
        let name = &version.name;
        let version_id = check.version_id.as_deref();
        self.update(name, |Locked { entry, writes, now }| {
            if entry.find(version_id).is_some_and(|known| known.version.key != version.key) {
                self.last_change(entry).fetch_max(now.sequence, Relaxed);
            }
            let fenced = !entry.checks.iter().any(|other| other.sent == check.sent);
            let confirmed = entry.find(version_id).and_then(|known| known.confirmed);
            if confirmed.is_some_and(|other| fenced || other > check.sent) {
                return version.clone();
            }
            entry.refusal.take_if(|_| !fenced);
            if !cacheable {
                entry.versions.retain(|known| known.version_id.as_deref() != version_id);
                return version.clone();
            }
            let trusted = !fenced && !writes.contains(name, now.time);
            let version = entry.record(version_id, version, trusted.then_some(check.sent));
            // An object need not have any headers, but a check has shown all that it has.
            entry.find(version_id).expect("it was just recorded").are_headers_known = true;
            if version.is_current() {
                self.stored.confirm(&version);
            }
            version
        })
    }

    /// Confirms the known version from the entry of a listing that was sent at `sent`.
    /// `allowed` is when the access check was sent that goes with it.
    pub fn confirm_listed(
        &self,
        name: &ObjectName,
        listed: &ObjectInfo,
        sent: Moment,
        allowed: Moment,
    ) -> Listed {
        self.update(name, |Locked { entry, writes, now }| {
            let may_have_changed =
                self.last_change(entry).load(Relaxed) > sent.sequence || writes.contains(name, now.time);
            let is_refused = entry.refusal.is_some();
            let Some(known) = entry.find(None).filter(|known| known.version.info.is_same_version(listed))
            else {
                return Listed::NotConfirmed;
            };
            if !known.are_headers_known {
                return Listed::HeadersUnknown;
            }
            if may_have_changed || is_refused || !known.version.info.has_same_time(listed) {
                return Listed::NotConfirmed;
            }
            known.confirmed = known.confirmed.max(Some(sent.min(allowed)));
            known.unreachable_at = None;
            if !known.version.is_current() {
                known.version.set_current(true);
                self.stored.confirm(&known.version);
            }
            Listed::Confirmed
        })
    }

    /// Removes a check from the running ones, however it ended.
    pub fn end_check(&self, name: &ObjectName, check: &Check<A>, unreachable: bool) {
        self.update(name, |Locked { entry, .. }| {
            entry.checks.retain(|other| other.sent != check.sent);
            if let Some(known) = entry.find(check.version_id.as_deref()) {
                known.unreachable_at = unreachable.then(Instant::now);
            }
        });
    }

    fn invalidate(&self, entry: &mut Entry<A>) {
        entry.invalidate();
        self.last_change(entry).fetch_max(Moment::now().sequence, Relaxed);
        self.stored.invalidate(&entry.name);
    }

    fn last_change(&self, entry: &Entry<A>) -> &AtomicU64 {
        &self.last_changes[entry.hash as usize % CHANGE_SLOTS]
    }

    /// Invalidates the current version, unless it `agrees` with what the origin just showed.
    pub fn invalidate_unless(&self, name: &ObjectName, agrees: impl Fn(&ObjectInfo) -> bool) {
        self.update(name, |Locked { entry, .. }| {
            let agreed = match entry.find(None) {
                Some(known) => Some(agrees(&known.version.info)),
                None => {
                    let stored = self.stored.get(name);
                    // A disk whose index is still loading may have another version as current.
                    if !stored.as_ref().is_some_and(|&(_, is_current)| is_current) {
                        self.stored.invalidate(name);
                    }
                    stored.map(|(info, _)| agrees(&info))
                }
            };
            match agreed {
                Some(true) => {}
                Some(false) => self.invalidate(entry),
                // Fence the running checks, since the origin may have answered them before this change.
                None => entry.checks.clear(),
            }
        });
    }

    /// Records that an object was opened from a listing. Returns whether the origin last refused it.
    pub fn note_opened(&self, version: &Arc<Version>) -> bool {
        self.invalidate_unless(&version.name, |ours| ours.is_same_version(&version.info));
        self.update(&version.name, |Locked { entry, .. }| {
            // With this hint, a later read by name checks these blocks and does not fetch them again.
            let outdated = match entry.find(None) {
                Some(known) => known.confirmed.is_none() && known.version.key != version.key,
                None => self
                    .stored
                    .get(&version.name)
                    .is_none_or(|(info, _)| !info.is_same_version(&version.info)),
            };
            if outdated {
                entry.record(None, version, None);
            }
            entry.refusal.is_some()
        })
    }

    /// Records an error from the origin. `pinned` is the version that the request asked for, if any.
    pub fn note_failure(
        &self,
        name: &ObjectName,
        version_id: Option<&str>,
        pinned: Option<&Version>,
        error: &Error,
    ) {
        match (error.kind(), pinned) {
            (ErrorKind::VersionChanged, Some(pinned)) if version_id.is_none() => {
                self.invalidate_unless(name, |ours| !ours.is_same_version(&pinned.info));
            }
            (kind @ (ErrorKind::VersionChanged | ErrorKind::NotFound | ErrorKind::PermissionDenied), _) => {
                self.update(name, |Locked { entry, .. }| {
                    self.invalidate(entry);
                    // Keys that never existed get no entry, or probing for them would flush the table.
                    let is_gone =
                        kind == ErrorKind::NotFound && version_id.is_none() && !entry.versions.is_empty();
                    let is_denial = kind == ErrorKind::PermissionDenied;
                    if is_denial || is_gone {
                        let number = self.refusals.fetch_add(1, Relaxed) + 1;
                        entry.refusal = Some(Refusal { is_denial, number });
                    }
                });
            }
            _ => {}
        }
    }

    /// How many refusals there have been. Take it before a request, for [`note_allowed`](Self::note_allowed).
    pub fn refusals(&self) -> u64 {
        self.refusals.load(Relaxed)
    }

    /// Records that the origin served this object. That ends a refusal which came before the request.
    pub fn note_allowed(&self, name: &ObjectName, refusals_before: u64) {
        if refusals_before > 0 {
            self.update(name, |Locked { entry, .. }| {
                entry.refusal.take_if(|it| it.number <= refusals_before)
            });
        }
    }

    /// Whether the origin's last answer for the object was a denial. It takes a lock only after a new refusal.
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

    /// From now until [`end_write`](Self::end_write), every read of the object is checked.
    pub fn begin_write(&self, name: &ObjectName) {
        self.update(name, |Locked { entry, writes, .. }| {
            self.invalidate(entry);
            writes.begin(name);
        });
    }

    pub fn end_write(&self, name: &ObjectName, outcome_known: bool) {
        self.update(name, |Locked { entry, writes, now }| {
            self.invalidate(entry);
            writes.end(name, outcome_known, now.time);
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
