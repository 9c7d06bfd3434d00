//! The tier as the cache sees it: its life cycle, reads and fills, over all of its drives.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;

use super::device::Device;
use super::directory::Directory;
use super::drive::{Drive, TICK};
use super::index::Index;
use super::log::{FORMAT, stored_format};
use super::volume::Volume;
use super::writer::Writer;
use super::{DiskContext, DiskRead, DiskStatus, Fill, FillOutcome, ReadMode, Touches, placement};
use crate::error::{Error, ErrorKind, Result};
use crate::host::{self, Instant, Mutex};
use crate::memory::Ledger;
use crate::settings::{EvictionPolicy, Settings};
use crate::usage::Access;
use crate::version::BlockKey;

/// Names and inline blocks may take half of the memory budget, or this if that is less.
const MIN_NAME_BYTES: u64 = 8 << 20;
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) struct DiskTier {
    pub(super) shared: Arc<Shared>,
    volumes: Vec<Arc<Volume>>,
    /// Held while a fill is given a drive, so that two fills of one block meet.
    placing: Mutex<()>,
}

/// What the tier's threads share.
pub(super) struct Shared {
    pub drives: Vec<Arc<Drive>>,
    pub ledger: Arc<Ledger>,
    pub block_size: u32,
    /// SLRU, and not LRU.
    pub segmented: bool,
    pub persistent: bool,
    touches: Touches,
    last_warning: Mutex<Option<Instant>>,
}

impl Shared {
    /// Lets the hits in memory count for the order on disk.
    pub fn apply_touches(&self) {
        for touches in (self.touches)().chunks(1024) {
            for drive in &self.drives {
                let mut state = drive.state.lock();
                for &(key, usage) in touches {
                    if let Some(id) = state.index.find(key) {
                        state.index.absorb(id, usage);
                    } else if let Some(pending) = state.pending.get_mut(&key) {
                        pending.fill.usage.pass = usage.pass;
                        pending.fill.usage.repeated |= usage.repeated;
                    }
                }
            }
        }
    }

    pub fn is_time_to_warn(&self) -> bool {
        let mut last = self.last_warning.lock();
        last.take_if(|last| last.elapsed() > WARNING_INTERVAL);
        last.is_none() && last.replace(Instant::now()).is_none()
    }

    /// Looks for hung calls until every writer has ended.
    fn watch(&self) {
        while self.drives.iter().any(|drive| !drive.state.lock().closed) {
            host::sleep(TICK);
            self.drives.iter().for_each(|drive| drive.watch());
        }
    }
}

impl DiskTier {
    /// Locks the directories. Their indexes load behind: until then reads miss, and fills wait.
    pub fn open(context: DiskContext) -> Result<Self> {
        let DiskContext { settings, counters, ledger, touches, fault } = context;
        let block_size = settings.datacache_block_size();
        let (mut drives, mut file_systems) = (Vec::new(), BTreeMap::<u64, Vec<_>>::new());
        for path in settings.datacache_disk_path() {
            let Some((directory, file_system)) = open_directory(path)? else { continue };
            let (device, index) = (Device::new(directory, fault.clone()), Index::new(block_size, &ledger));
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
        let shared = Arc::new(Shared {
            drives,
            ledger,
            block_size: block_size as u32,
            segmented: settings.datacache_eviction_policy() == EvictionPolicy::Slru,
            persistent: settings.datacache_persistence_enable(),
            touches,
            last_warning: Mutex::new(None),
        });
        let tier = Self { shared, volumes, placing: Mutex::new(()) };
        tier.apply(settings);
        tier.start_threads().map_err(|error| {
            Error::new(ErrorKind::Directory, format!("cannot start the disk tier's threads: {error}"))
        })?;
        Ok(tier)
    }

    fn start_threads(&self) -> io::Result<()> {
        // All are made first: one that never runs closes its drive when it is dropped.
        let writers: Vec<_> =
            self.drives().map(|drive| Writer::new(drive.clone(), self.shared.clone())).collect();
        writers
            .into_iter()
            .try_for_each(|writer| host::spawn_thread("lakecache-write", move || writer.run()))?;
        self.volumes
            .iter()
            .cloned()
            .try_for_each(|volume| host::spawn_thread("lakecache-scale", move || volume.run()))?;
        let shared = self.shared.clone();
        host::spawn_thread("lakecache-watch", move || shared.watch())
    }

    pub(super) fn drives(&self) -> impl Iterator<Item = &Arc<Drive>> {
        self.shared.drives.iter()
    }

    fn holder(&self, key: BlockKey) -> Option<&Arc<Drive>> {
        self.drives().find(|drive| drive.serving().is_some_and(|state| state.holds(key)))
    }

    pub fn is_ready(&self) -> bool {
        self.drives().all(|drive| *drive.ready.borrow())
    }

    pub async fn ready(&self) {
        for drive in &self.shared.drives {
            let _ = drive.ready.subscribe().wait_for(|&ready| ready).await;
        }
    }

    /// Whether the block is stored, or waits to be.
    pub fn contains(&self, key: BlockKey) -> bool {
        self.holder(key).is_some()
    }

    pub fn read(&self, key: BlockKey, range: Range<u32>, mode: ReadMode) -> DiskRead {
        self.drives().find_map(|drive| drive.read(key, range.clone(), mode)).unwrap_or(DiskRead::Miss)
    }

    /// A hint that the block is about to be read.
    pub fn will_read(&self, key: BlockKey) {
        if let Some(drive) = self.holder(key) {
            drive.pool.hint(drive, key);
        }
    }

    /// Whether the block is on a disk that would answer later than the origin, and not in the page cache.
    pub fn is_overloaded(&self, key: BlockKey, origin_latency: Duration) -> bool {
        self.holder(key).is_some_and(|drive| drive.pool.diverts(origin_latency) && drive.would_wait(key))
    }

    /// Records an access that was served elsewhere.
    pub fn touch(&self, key: BlockKey, range: Range<u32>) -> Option<Access> {
        self.drives().find_map(|drive| drive.serving()?.access(key, range.clone()))
    }

    pub fn fill(&self, fill: Fill) {
        let span = fill.version.block_range(fill.number);
        let whole = span.end.checked_sub(span.start) == Some(fill.data.len() as u64) && !fill.data.is_empty();
        if !whole || fill.version.block_size != u64::from(self.shared.block_size) {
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
        if let [only] = &self.shared.drives[..] {
            return only.submit(fill);
        }
        let (key, _placing) = (fill.version.block_key(fill.number), self.placing.lock());
        if self.contains(key) {
            return Some((fill, FillOutcome::AlreadyStored));
        }
        let loads: Vec<_> = self.drives().map(|drive| drive.load(fill.data.len() as u64)).collect();
        match placement::choose(&loads, key.bits()) {
            Some(chosen) => self.shared.drives[chosen].submit(fill),
            None => Some((fill, FillOutcome::Dropped)),
        }
    }

    /// Takes over live settings. Shrinking goes on behind.
    pub fn apply(&self, settings: Arc<Settings>) {
        let (drives, inline) =
            (self.shared.drives.len() as u64, settings.datacache_inline_item_count_limit());
        for (place, drive) in (0..).zip(self.drives()) {
            drive.change_limits(|limits| {
                limits.inline_count = inline / drives + u64::from(place < inline % drives);
                limits.memory_bytes = (settings.datacache_mem_size() / 2).max(MIN_NAME_BYTES) / drives;
            });
        }
        self.volumes.iter().for_each(|volume| volume.apply(settings.clone()));
    }

    /// Returns once the fills so far have ended and are in the index files, and the quotas hold.
    pub async fn flush(&self) {
        let requests: Vec<_> = self.drives().map(|drive| drive.request(|state| state.flush_goal())).collect();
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

    pub fn status(&self) -> Vec<DiskStatus> {
        self.drives().map(|drive| drive.status()).collect()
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

/// Gives the locked directory and its file system, or `None` if the tier runs without it.
fn open_directory(path: &Path) -> Result<Option<(Directory, u64)>> {
    let open = || {
        let directory = Directory::open(path)?;
        directory.check_usable()?;
        if let Some(format) = stored_format(&directory).filter(|&format| format > FORMAT) {
            tracing::warn!(
                directory = %path.display(),
                "running without this cache directory: a newer lakecache wrote it, in format {format}; \
                 upgrade, or empty the directory"
            );
            return Ok(None);
        }
        directory.file_system().map(|file_system| Some((directory, file_system)))
    };
    open().or_else(|error| match error.kind() {
        io::ErrorKind::WouldBlock => {
            Err(unusable(path, "another cache is using it; stop that one, or choose another directory"))
        }
        _ if error.raw_os_error() == Some(libc::EIO) => {
            tracing::warn!(directory = %path.display(), %error, "running without this cache directory");
            Ok(None)
        }
        _ => Err(unusable(path, error)),
    })
}

fn unusable(path: &Path, cause: impl Display) -> Error {
    Error::new(ErrorKind::Directory, format!("cannot use the cache directory {}: {cause}", path.display()))
}
