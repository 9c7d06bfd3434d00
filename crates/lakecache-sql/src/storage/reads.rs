//! The reads of one partition of one scan: its access rights, its options and its own counters.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use datafusion::error::{DataFusionError, Result};
use futures::TryStreamExt;
use lakecache::{Counter, Get, Object, ReadAheadMetrics, ReadOptions, Store};
use parking_lot::Mutex;

use super::listing::{Listing, Listings};
use super::location::{LOCAL, Location};
use super::root::{File, Root};
use super::statement::{AccessCheck, StatementScan};
use super::stores::{Access, Storage};
use crate::error::{external, refuse};

const MAX_LISTED_FILES: usize = 5_000_000;
const MAX_TEXT_BYTES: u64 = 1 << 30;

pub(crate) struct Reads {
    pub storage: Arc<Storage>,
    pub access: Access,
    /// The options for metadata. For data, a scan's population decision overrides them.
    pub options: ReadOptions,
    /// It is weak, since a profile keeps these counters after the statement, and must not keep its listings.
    statement: Weak<StatementScan>,
    stores: Mutex<HashMap<String, Store>>,
    read_ahead: Mutex<BTreeMap<&'static str, u64>>,
    /// The data file opened last, for decoders whose errors name none.
    current: Mutex<Option<Location>>,
}

impl Reads {
    pub fn new(
        storage: Arc<Storage>,
        access: Access,
        options: ReadOptions,
        statement: Weak<StatementScan>,
    ) -> Arc<Self> {
        Arc::new(Self {
            storage,
            access,
            options,
            statement,
            stores: Mutex::default(),
            read_ahead: Mutex::default(),
            current: Mutex::default(),
        })
    }

    /// The same statement and rights, with fresh counters.
    pub fn sibling(&self, options: ReadOptions) -> Arc<Self> {
        Self::new(Arc::clone(&self.storage), self.access, options, self.statement.clone())
    }

    /// Outside a statement, each call begins a new scan.
    pub(super) fn statement(&self) -> Arc<StatementScan> {
        self.statement.upgrade().unwrap_or_default()
    }

    /// The listings that may be used again, and for how long.
    fn listings<'a>(&'a self, statement: &'a StatementScan) -> (&'a Listings, Duration) {
        match self.storage.cache.settings().metadata_ttl_seconds() {
            Some(ttl) => (&self.storage.listings, ttl),
            None => (&statement.listings, Duration::MAX),
        }
    }

    fn find_listed(&self, file: &Location) -> Option<lakecache::ObjectInfo> {
        let statement = self.statement();
        let (listings, ttl) = self.listings(&statement);
        listings.find(file, ttl)
    }

    /// The cache has checked this file's version, and with it the right to read.
    fn note_checked(&self, file: &Location) {
        self.statement().access_checks.lock().entry(file.clone()).or_insert(AccessCheck::WithVersion);
    }

    fn scoped(&self, location: &Location, root: &Root) -> Store {
        // On another node, the same path is another file, and a private store is not open.
        let options = || match location.root == LOCAL || root.is_private {
            true => self.options.clone().with_sharing(false),
            false => self.options.clone(),
        };
        self.stores
            .lock()
            .entry(root.id(&location.root))
            .or_insert_with(|| self.statement().store(&location.root, root).scoped(options()))
            .clone()
    }

    pub async fn root(&self, location: &Location) -> Result<Arc<Root>> {
        match self.granted(location) {
            Some(root) => self.storage.check(location, self.access).map(|()| root),
            None => self.storage.root(location, self.access).await,
        }
    }

    /// Makes the rest of the statement read this folder from `root`.
    pub fn grant(&self, folder: Location, root: Arc<Root>) {
        self.statement().grants.lock().insert(folder, root);
    }

    /// The store of the innermost granted folder that holds the location.
    fn granted(&self, location: &Location) -> Option<Arc<Root>> {
        let statement = self.statement.upgrade()?;
        let grants = statement.grants.lock();
        let holding = grants.iter().filter(|(folder, _)| folder.contains(location));
        holding.max_by_key(|(folder, _)| folder.key.len()).map(|(_, root)| Arc::clone(root))
    }

    pub async fn list(&self, folder: &Location) -> Result<Arc<Listing>> {
        self.storage.check(folder, self.access)?;
        let statement = self.statement();
        let _listing = statement.lock_folder(folder).await;
        let (listings, ttl) = self.listings(&statement);
        if let Some(listing) = listings.get(folder, ttl) {
            return Ok(listing);
        }
        let ticket = listings.ticket();
        let listing = self.list_again(folder).await?;
        listings.keep(folder.clone(), Arc::clone(&listing), ticket, ttl);
        Ok(listing)
    }

    /// A listing that begins after this call, whatever is known of the folder.
    pub async fn list_again(&self, folder: &Location) -> Result<Arc<Listing>> {
        let root = self.root(folder).await?;
        let store = self.statement().store(&folder.root, &root);
        let prefix = folder.key.clone();
        let list = async move {
            let mut entries = store.list(&prefix);
            let mut listing = Listing::new();
            while let Some((key, info)) = entries.try_next().await.map_err(external)? {
                if listing.len() == MAX_LISTED_FILES {
                    refuse!("it holds more than {MAX_LISTED_FILES} files");
                }
                listing.insert(key, info);
            }
            Ok(Arc::new(listing))
        };
        let listing = self.storage.on_io_threads(list).await;
        listing.map_err(|error| error.context(format!("cannot list {folder}")))
    }

    /// The file's current version: from a fresh listing if one shows it, and else from the cache or the origin.
    pub async fn find(&self, location: &Location) -> Result<File> {
        let root = self.root(location).await?;
        let info = match self.find_listed(location) {
            Some(info) => info,
            None => {
                let object = self.scoped(location, &root).head(&location.key, Get::default()).await;
                let object = object.map_err(|error| cannot_read(location, external(error)))?;
                self.note_checked(location);
                object.info().clone()
            }
        };
        Ok(File { root, location: location.clone(), info })
    }

    /// Like [`find`](Self::find), but a file that is not there is `None`.
    pub async fn try_find(&self, location: &Location) -> Result<Option<File>> {
        match self.find(location).await {
            Err(error) if crate::error::cache_error_kind(&error) == Some(lakecache::ErrorKind::NotFound) => {
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    /// The versions of the data files that a table's metadata names, in the same order, with no HEAD: a
    /// folder that holds several is listed, and any other file's version comes with the read of its footer.
    pub async fn find_data_files(&self, locations: Vec<Location>) -> Result<Vec<File>> {
        use futures::StreamExt;
        const WORTH_A_LISTING: usize = 8;
        let mut counts = HashMap::<Location, usize>::new();
        for location in &locations {
            *counts.entry(location.parent()).or_default() += 1;
        }
        counts.retain(|_, files| *files >= WORTH_A_LISTING);
        // A store may allow reads and no listing.
        let list =
            |folder: Location| async move { self.list(&folder).await.ok().map(|listing| (folder, listing)) };
        let lists = futures::stream::iter(counts.into_keys()).map(list).buffer_unordered(32);
        let listed: &HashMap<_, _> = &lists.filter_map(std::future::ready).collect().await;
        let find = |location: Location| async move {
            let root = self.root(&location).await?;
            let info = listed.get(&location.parent()).and_then(|listing| listing.get(&location.key).cloned());
            let info = match info.or_else(|| self.find_listed(&location)) {
                Some(info) => info,
                None => {
                    self.read_tail(&location, &root).await.map_err(|e| cannot_read(&location, external(e)))?
                }
            };
            Ok(File { root, location, info })
        };
        futures::stream::iter(locations).map(find).buffered(32).try_collect().await
    }

    async fn read_tail(&self, location: &Location, root: &Root) -> lakecache::Result<lakecache::ObjectInfo> {
        let tail = Get { range: Some(lakecache::ByteRange::Suffix(64 << 10)), ..Get::default() };
        let reply = self.scoped(location, root).get(&location.key, tail).await?;
        reply.body.bytes().await?;
        self.note_checked(location);
        Ok(reply.object.info().clone())
    }

    /// A handle on that version, with the options for metadata. It does no I/O.
    pub fn open(&self, file: &File) -> Object {
        self.scoped(&file.location, &file.root).open_listed(&file.location.key, file.info.clone())
    }

    /// The whole of a small file of metadata.
    pub async fn read_text(&self, file: &File) -> Result<String> {
        if file.info.size > MAX_TEXT_BYTES {
            refuse!("{} is larger than {MAX_TEXT_BYTES} bytes", file.location);
        } else if file.info.size == 0 {
            return Ok(String::new());
        }
        let bytes = self.open(file).read(0..file.info.size).await;
        Ok(String::from_utf8_lossy(&bytes.map_err(|error| cannot_read(&file.location, external(error)))?)
            .into())
    }

    pub fn set_current(&self, location: &Location) {
        *self.current.lock() = Some(location.clone());
    }

    pub fn add_current_file(&self, error: DataFusionError) -> DataFusionError {
        match &*self.current.lock() {
            Some(location) => cannot_read(location, error),
            None => error,
        }
    }

    pub fn add_read_ahead(&self, metrics: &ReadAheadMetrics) {
        let mut totals = self.read_ahead.lock();
        for (name, value) in metrics.iter() {
            *totals.entry(name).or_default() += value;
        }
    }

    /// Every counter and read-ahead metric by name, always in the same order.
    pub fn counts(&self) -> Vec<(&'static str, u64)> {
        let stats: Vec<_> = self.stores.lock().values().map(Store::stats).collect();
        let counters = Counter::ALL.iter().filter(|counter| !counter.is_gauge());
        let counters =
            counters.map(|&counter| (counter.name(), stats.iter().map(|stats| stats[counter]).sum()));
        let totals = self.read_ahead.lock();
        let all = ReadAheadMetrics::default();
        counters.chain(all.iter().map(|(name, _)| (name, totals.get(name).copied().unwrap_or(0)))).collect()
    }
}

impl std::fmt::Debug for Reads {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Reads").field("access", &self.access).finish_non_exhaustive()
    }
}

pub(crate) fn cannot_read(location: &Location, error: DataFusionError) -> DataFusionError {
    error.context(format!("cannot read {location}"))
}
