//! The disk tier's interface: each call goes to the drive that has the block, or to all drives.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::future::join_all;

use super::device::Device;
use super::drive::Drive;
use super::drive_set::DriveSet;
use super::index::Index;
use super::open::{open_directory, unusable};
use super::record::{Description, MAX_DESCRIPTION_BYTES, Name};
use super::state::{Barrier, DriveState};
use super::volume::Volume;
use super::writer::Supervisor;
use super::{DiskContext, DiskRead, DiskStatus, Fill, FillOutcome, ReadMode, placement, read};
use crate::error::{Error, ErrorKind, Result};
use crate::host::{self, Mutex, MutexGuard};
use crate::info::ObjectInfo;
use crate::policy::room_for_unread;
use crate::settings::Settings;
use crate::usage::Access;
use crate::version::{BlockKey, ObjectName, Version, VersionKey};

/// Names and inline blocks may take half of the memory budget, and at least this much.
const MIN_NAME_BYTES: u64 = 8 << 20;

pub(crate) struct DiskTier {
    drive_set: Arc<DriveSet>,
    volumes: Vec<Arc<Volume>>,
    /// Held while a fill is given a drive, so that two fills of one block cannot go to different drives.
    placing: Mutex<()>,
}

impl DiskTier {
    /// Locks the directories. Their indexes load in the background. Until then reads miss, and fills wait.
    pub fn open(context: DiskContext) -> Result<Self> {
        let DiskContext { settings, counters, ledger, touches, fault } = context;
        let block_size = settings.datacache_block_size();
        let policy = settings.datacache_eviction_policy();
        let mut drives = Vec::new();
        let mut file_systems = BTreeMap::<u64, Vec<_>>::new();
        for path in settings.datacache_disk_path() {
            let Some((directory, file_system)) = open_directory(path)? else { continue };
            let device = Device::new(directory, fault.clone());
            let index = Index::new(block_size, policy, &ledger);
            let drive = Arc::new(Drive::new(device, index, counters.clone()));
            file_systems.entry(file_system).or_default().push(drive.clone());
            drives.push(drive);
        }
        let mut volumes = Vec::new();
        for drives in file_systems.into_values() {
            let path = drives[0].device.path().to_owned();
            volumes.push(Arc::new(
                Volume::open(drives, settings.clone()).map_err(|error| unusable(&path, error))?,
            ));
        }
        let drive_set = Arc::new(DriveSet {
            drives,
            ledger,
            block_size: block_size as u32,
            policy,
            persistent: settings.datacache_persistence_enable(),
            touches,
        });
        let tier = Self { drive_set, volumes, placing: Mutex::new(()) };
        tier.apply(settings);
        tier.start_threads().map_err(|error| {
            Error::new(ErrorKind::Directory, format!("cannot start the disk tier's threads: {error}"))
        })?;
        Ok(tier)
    }

    fn start_threads(&self) -> io::Result<()> {
        // All writers are created before any starts, since dropping one that never ran closes its drive.
        let writers: Vec<_> =
            self.drives().map(|drive| Supervisor::new(drive.clone(), self.drive_set.clone())).collect();
        writers
            .into_iter()
            .try_for_each(|writer| host::spawn_thread("lakecache-write", move || writer.run()))?;
        self.volumes
            .iter()
            .cloned()
            .try_for_each(|volume| host::spawn_thread("lakecache-scale", move || volume.run()))?;
        let drive_set = self.drive_set.clone();
        host::spawn_thread("lakecache-watch", move || drive_set.run_watchdog())
    }

    fn drives(&self) -> impl Iterator<Item = &Arc<Drive>> {
        self.drive_set.drives.iter()
    }

    fn drive_with(&self, key: BlockKey) -> Option<&Arc<Drive>> {
        self.drives().find(|drive| drive.lock_if_online().is_some_and(|state| state.contains(key)))
    }

    pub fn is_ready(&self) -> bool {
        self.drives().all(|drive| *drive.ready.borrow())
    }

    pub async fn ready(&self) {
        for drive in &self.drive_set.drives {
            let _ = drive.ready.subscribe().wait_for(|&ready| ready).await;
        }
    }

    /// Whether the block is stored, or waits to be.
    pub fn contains(&self, key: BlockKey) -> bool {
        self.drive_with(key).is_some()
    }

    pub fn read(&self, key: BlockKey, range: Range<u32>, mode: ReadMode) -> DiskRead {
        self.drives().find_map(|drive| read::start(drive, key, range.clone(), mode)).unwrap_or(DiskRead::Miss)
    }

    /// A hint that the block is about to be read.
    pub fn will_read(&self, key: BlockKey) {
        if let Some(drive) = self.drive_with(key) {
            drive.pool.hint(drive, key);
        }
    }

    /// Whether the block is on a disk that would answer later than the origin, and not in the page cache.
    pub fn is_overloaded(&self, key: BlockKey, origin_latency: Duration) -> bool {
        self.drive_with(key)
            .is_some_and(|drive| drive.pool.diverts(origin_latency) && read::would_wait(drive, key))
    }

    /// Records an access that was served elsewhere.
    pub fn touch(&self, key: BlockKey, range: Range<u32>) -> Option<Access> {
        self.drives().find_map(|drive| drive.lock_if_online()?.access(key, range.clone()))
    }

    /// Promotes a warmed block as if it were in use.
    pub fn expect_reads(&self, key: BlockKey) {
        for mut state in self.drives().filter_map(|drive| drive.lock_if_online()) {
            if let Some(id) = state.index.find(key) {
                state.index.expect_reads(id);
            }
        }
    }

    pub fn fill(&self, fill: Fill) {
        let span = fill.version.block_range(fill.number);
        let whole = span.end.checked_sub(span.start) == Some(fill.data.len() as u64) && !fill.data.is_empty();
        if !whole || fill.version.block_size != u64::from(self.drive_set.block_size) {
            return (fill.done)(FillOutcome::Dropped);
        }
        self.supersede(&fill.version);
        let version = fill.version.clone();
        let Some((fill, outcome)) = self.place(fill) else { return };
        if outcome == FillOutcome::AlreadyStored && version.is_current() {
            self.confirm(&version);
        }
        drop(fill.data);
        (fill.done)(outcome);
    }

    fn place(&self, fill: Fill) -> Option<(Fill, FillOutcome)> {
        if let [only] = &self.drive_set.drives[..] {
            return only.submit(fill);
        }
        let key = fill.version.block_key(fill.number);
        let _placing = self.placing.lock();
        if self.contains(key) {
            return Some((fill, FillOutcome::AlreadyStored));
        }
        let loads: Vec<_> = self.drives().map(|drive| drive.load(fill.data.len() as u64)).collect();
        match placement::choose(&loads, key.bits()) {
            Some(chosen) => self.drive_set.drives[chosen].submit(fill),
            None => Some((fill, FillOutcome::Dropped)),
        }
    }

    /// Applies changed settings. Shrinking goes on in the background.
    pub fn apply(&self, settings: Arc<Settings>) {
        let drives = self.drive_set.drives.len() as u64;
        let inline = settings.datacache_inline_item_count_limit();
        for (place, drive) in (0..).zip(self.drives()) {
            drive.state.lock().set_prefix_rules(settings.clone());
            drive.change_limits(|limits| {
                limits.drives = drives;
                limits.inline_count = inline / drives + u64::from(place < inline % drives);
                limits.memory_bytes = (settings.datacache_mem_size() / 2).max(MIN_NAME_BYTES) / drives;
            });
        }
        self.volumes.iter().for_each(|volume| volume.apply(settings.clone()));
    }

    /// Returns once the fills so far have ended and are in the index files, and the quotas hold.
    pub async fn flush(&self) {
        let requests: Vec<_> =
            self.drives().map(|drive| drive.request(|state| state.flush_barrier())).collect();
        join_all(requests).await;
    }

    /// Writes what is pending, saves the order and frees the directories.
    pub async fn close(&self) {
        join_all(self.begin_closing()).await;
    }

    fn begin_closing(&self) -> Vec<impl Future<Output = bool> + use<>> {
        self.volumes.iter().for_each(|volume| volume.close());
        self.drives().map(|drive| drive.close()).collect()
    }

    /// How much can be stored before the first of it is evicted unread, even when the disks are full.
    pub fn room_for_unread(&self) -> u64 {
        let room = |state: MutexGuard<'_, DriveState>| {
            let evictable = state.limits.quota_bytes.saturating_sub(state.index.pinned_bytes());
            room_for_unread(self.drive_set.policy, evictable)
        };
        self.drives().filter_map(|drive| drive.lock_if_online()).map(room).sum()
    }

    pub fn status(&self) -> Vec<DiskStatus> {
        self.drives().map(|drive| drive.status()).collect()
    }

    /// If `version` is current, marks the object's other versions as not current on every drive.
    fn supersede(&self, version: &Version) {
        for drive in self.drives().filter(|_| version.is_current()) {
            drive.state.lock().forget(&version.name, Some(version.key));
        }
    }

    /// A version of the object that has blocks here, and whether it is recorded as the current one.
    pub fn known_version(&self, name: &ObjectName) -> Option<(ObjectInfo, bool)> {
        let known =
            self.drives().filter_map(|drive| drive.lock_if_online()?.index.known_version(name.into()));
        let mut known: Vec<_> = known.collect();
        known.sort_by_key(|(_, info, current)| (*current, info.last_modified));
        let (key, info, current) = known.pop()?;
        // Drives disagree when one was left out of a run in which the object changed.
        Some((info, current && known.iter().all(|(other, _, current)| !current || *other == key)))
    }

    /// Refreshes the headers of a revalidated version, and marks it current if it is.
    pub fn confirm(&self, version: &Arc<Version>) {
        self.supersede(version);
        let description = Description::encode(&version.name, &version.info);
        for drive in self.drives().filter(|_| description.len() <= MAX_DESCRIPTION_BYTES) {
            drive.state.lock().confirm(version, Description(&description));
        }
    }

    /// From now on no version of the object is current. Its blocks stay.
    pub fn forget(&self, name: &ObjectName) {
        self.drives().for_each(|drive| drive.state.lock().forget(name, None));
    }

    /// Makes the forgets, pins and removals so far durable.
    pub async fn sync(&self) -> Result<()> {
        let requests: Vec<_> = self.drives().map(|drive| drive.request(|_| Barrier::Durable)).collect();
        let kept = join_all(requests).await;
        match self.drives().zip(kept).find(|(_, kept)| !kept) {
            Some((drive, _)) if self.drive_set.persistent => Err(Error::new(
                ErrorKind::Directory,
                format!(
                    "the change is in effect, but a restart may undo it: the cache directory {} cannot be written",
                    drive.device.path().display()
                ),
            )),
            _ => Ok(()),
        }
    }

    /// Durably removes the blocks of the objects under a prefix, and gives their keys and lengths.
    pub async fn evict(&self, store: &str, prefix: &str) -> Result<Vec<(BlockKey, u32)>> {
        self.ready().await;
        let prefix = Name { store: store.as_bytes(), key: prefix.as_bytes() };
        let mut removed = Vec::new();
        for drive in &self.drive_set.drives {
            let fills = drive.state.lock().begin_eviction(prefix);
            for fill in fills {
                removed.push((fill.version.block_key(fill.number), fill.data.len() as u32));
                (fill.done)(FillOutcome::Dropped);
            }
            let mut next = Some(0);
            while let Some(from) = next {
                next = drive.state.lock().index.remove_objects(from, &mut removed, |object| {
                    object.description().name().is_under(prefix)
                });
            }
        }
        removed.sort_unstable_by_key(|(key, _)| (key.version, key.number));
        removed.dedup();
        self.sync().await.map(|()| removed)
    }

    /// False if the block is absent, or half of its drive's quota is pinned already.
    pub fn pin(&self, key: BlockKey, until: SystemTime) -> bool {
        self.drives().any(|drive| drive.lock_if_online().is_some_and(|mut state| state.pin(key, until)))
    }

    /// When the first block of a version was cached, if it expires and has blocks here.
    pub fn cached_at_ms(&self, version: VersionKey) -> Option<u64> {
        let times = self.drives().filter_map(|drive| {
            let state = drive.state.lock();
            let objects = state.index.objects();
            Some(objects[objects.find(version)?].cached_at_ms())
        });
        times.min()
    }

    /// Calls `visit` with the key, the bucket, the name and the bytes on disk of each version on each drive.
    pub fn for_each_version(&self, mut visit: impl FnMut(VersionKey, &str, &str, u64)) {
        for mut state in self.drives().filter_map(|drive| drive.lock_if_online()) {
            for id in 0..state.index.objects().id_limit() {
                if let Some(object) = state.index.objects().get(id) {
                    let name = object.description().name();
                    visit(object.key, name.bucket(), &String::from_utf8_lossy(name.key), object.bytes);
                }
                if id % 1024 == 1023 {
                    MutexGuard::bump(&mut state);
                }
            }
        }
    }

    /// The stored blocks, from the last that would be evicted. Drives are interleaved by rank.
    pub fn hottest_first(&self) -> Vec<BlockKey> {
        let mut orders: Vec<Vec<_>> = (self.drives().filter_map(|drive| drive.lock_if_online()))
            .map(|state| state.index.entries().map(|id| state.index.key(id)).collect())
            .collect();
        let mut keys = Vec::new();
        while orders.iter().any(|order| !order.is_empty()) {
            keys.extend(orders.iter_mut().filter_map(Vec::pop));
        }
        keys
    }

    /// The object that a stored block belongs to, and until when the block is pinned.
    pub fn describe(&self, key: BlockKey) -> Option<(ObjectName, ObjectInfo, Option<SystemTime>)> {
        self.drives().find_map(|drive| {
            let index = &drive.lock_if_online()?.index;
            let id = index.find(key)?;
            let description = index.description(id);
            let until_ms = index.entry(id).pinned_until_ms();
            let until = UNIX_EPOCH.checked_add(Duration::from_millis(until_ms)).filter(|_| until_ms > 0);
            Some((description.name().to_object_name()?, description.info()?, until))
        })
    }
}

impl Drop for DiskTier {
    fn drop(&mut self) {
        drop(self.begin_closing());
        // A fill's callback may drop the cache on one of the tier's threads, which must not wait for itself.
        for drive in self.drives().filter(|_| !host::is_own_thread()) {
            drive.released.wait_while(&mut drive.state.lock(), |state| !state.closed && drive.is_healthy());
        }
    }
}
