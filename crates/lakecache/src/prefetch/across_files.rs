//! Prefetch across files: it follows each client's scan of each table, and fetches the files that come next.
//!
//! A *table* here is the files of one table folder that have the same extension.
//! Only reads that missed, or that were prefetched, are followed. So a warm scan costs nothing.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::table_scan::{ListedFile, Part, TableScan};
use super::{File, Formats, Layout};
use crate::host::Mutex;
use crate::tasks::Tasks;
use crate::version::{ObjectName, table_folder};

const MAX_SCANS: usize = 64;
/// How many of a table's files a scan knows at one time.
const MAX_FILES: usize = 16_384;

/// A scan that has read nothing for this long is over, and what it has queued is dropped.
const IDLE_TIME: Duration = Duration::from_secs(3);
/// How soon a list of files that lacks a file is asked for again.
const LIST_INTERVAL: Duration = Duration::from_millis(250);

/// How many files are being opened at one time, for all scans together.
const FILES_AT_ONCE: usize = 128;

/// The most that one scan has prefetched and not read, in bytes and as a share of the cache.
const MAX_UNREAD_BYTES: u64 = 96 << 20;
const MAX_UNREAD_SHARE: u64 = 4;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct ScanKey {
    folder: ObjectName,
    extension: Box<str>,
    client: u64,
}

impl ScanKey {
    fn of(file: &impl File) -> Self {
        let name = &file.version().name;
        Self { folder: name.table_folder(), extension: extension(&name.key).into(), client: file.client_id() }
    }
}

fn extension(key: &str) -> &str {
    let name = key.rsplit('/').next().unwrap_or(key);
    name.rsplit_once('.').map_or("", |(_, extension)| extension)
}

struct Followed {
    scan: TableScan,
    last_read: Instant,
    last_listed: Option<Instant>,
}

impl Followed {
    fn is_over(&self) -> bool {
        self.last_read.elapsed() >= IDLE_TIME
    }
}

pub(super) struct AcrossFiles {
    formats: Arc<Formats>,
    tasks: Arc<Tasks>,
    /// A scan's own lock is taken after this one.
    scans: Mutex<BTreeMap<ScanKey, Arc<Mutex<Followed>>>>,
    opening: Semaphore,
}

impl AcrossFiles {
    pub fn new(formats: Arc<Formats>, tasks: Arc<Tasks>) -> Self {
        Self { formats, tasks, scans: Mutex::default(), opening: Semaphore::new(FILES_AT_ONCE) }
    }

    /// Records a read that missed or was prefetched.
    pub fn on_cold_read(self: &Arc<Self>, file: &impl File, range: &Range<u64>) {
        let followed = self.follow(file);
        let mut state = followed.lock();
        state.last_read = Instant::now();
        let chosen = state.scan.read(&file.version().name.key, file.size(), range);
        let lists =
            state.scan.needs_files() && state.last_listed.is_none_or(|at| at.elapsed() >= LIST_INTERVAL);
        if lists {
            state.last_listed = Some(Instant::now());
        }
        drop(state);
        if lists {
            self.tasks.spawn(self.clone().load_files(file.clone(), followed.clone()));
        }
        self.start(file, &followed, chosen);
    }

    /// Records which chunks of a columnar file were read.
    pub fn on_chunks_read(self: &Arc<Self>, file: &impl File, layout: &Layout, chunks: &[usize]) {
        let Some(followed) = self.scans.lock().get(&ScanKey::of(file)).cloned() else { return };
        let chosen = followed.lock().scan.read_chunks(&file.version().name.key, layout, chunks);
        self.start(file, &followed, chosen);
    }

    /// Whether the client is in a scan of this file's table that has missed.
    pub fn is_following(&self, file: &impl File) -> bool {
        self.scans.lock().get(&ScanKey::of(file)).is_some_and(|followed| !followed.lock().is_over())
    }

    fn follow(&self, file: &impl File) -> Arc<Mutex<Followed>> {
        let key = ScanKey::of(file);
        if let Some(followed) = self.scans.lock().get(&key).filter(|followed| !followed.lock().is_over()) {
            return followed.clone();
        }
        let max_unread_bytes = MAX_UNREAD_BYTES.min(file.cache_capacity() / MAX_UNREAD_SHARE);
        let scan = TableScan::new(file.version().block_size, max_unread_bytes);
        let followed = Arc::new(Mutex::new(Followed { scan, last_read: Instant::now(), last_listed: None }));
        let mut scans = self.scans.lock();
        scans.retain(|_, followed| !followed.lock().is_over());
        if scans.len() == MAX_SCANS {
            let oldest = scans
                .iter()
                .min_by_key(|(_, followed)| followed.lock().last_read)
                .map(|(key, _)| key.clone());
            oldest.map(|key| scans.remove(&key));
        }
        scans.entry(key).or_insert(followed).clone()
    }

    async fn load_files(self: Arc<Self>, file: impl File, followed: Arc<Mutex<Followed>>) {
        let key = &file.version().name.key;
        let mut files = file.list_table_folder().await;
        let is_of_table =
            |other: &str| table_folder(other) == table_folder(key) && extension(other) == extension(key);
        files.retain(|other| other.size > 0 && is_of_table(&other.key));
        let Ok(position) = files.binary_search_by(|other| other.key.cmp(key)) else { return };
        files.drain(..position.saturating_sub(MAX_FILES / 2));
        files.truncate(MAX_FILES);
        files.shrink_to_fit();
        let chosen = followed.lock().scan.set_files(files);
        self.start(&file, &followed, chosen);
    }

    fn start(
        self: &Arc<Self>,
        sibling: &impl File,
        followed: &Arc<Mutex<Followed>>,
        chosen: Vec<(ListedFile, Part)>,
    ) {
        for (listed, part) in chosen {
            let prefetch = self.clone().prefetch(sibling.clone(), followed.clone(), listed, part);
            self.tasks.spawn(async move { _ = prefetch.await });
        }
    }

    /// Fetches a file's first range and then, if the client reads columns, those. It ends at any failure.
    async fn prefetch(
        self: Arc<Self>,
        sibling: impl File,
        followed: Arc<Mutex<Followed>>,
        listed: ListedFile,
        part: Part,
    ) -> Option<()> {
        let _turn = self.opening.acquire().await.ok()?;
        let pattern =
            || Some(followed.lock()).filter(|state| !state.is_over()).map(|state| state.scan.pattern.clone());
        let block_size = sibling.version().block_size;
        let is_columnar = self.formats.match_name(&listed.key);
        let first = pattern()?.first_range(part, listed.size, block_size, is_columnar);
        if first.is_empty() {
            return None;
        }
        let file = sibling.open_sibling(&listed, first.clone()).await?;
        if first.start == 0 {
            return file.prefetch(first).then_some(());
        }
        if file.prefetch_sparse(&[first]).is_some() || !(is_columnar || pattern()?.has_columns()) {
            return None;
        }
        // This also fetches the rest of a footer that is longer than the tail.
        let layout = self.formats.layout_of(&file).await.ok()??;
        if part == Part::Data {
            file.prefetch_sparse(&pattern()?.chunks(&layout).collect::<Vec<_>>());
        }
        Some(())
    }
}
