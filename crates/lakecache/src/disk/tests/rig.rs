//! A tier on temporary directories, objects with known bytes, and a device that misbehaves on demand.

use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::executor::block_on;
use parking_lot::{Condvar, Mutex};
use rand::prelude::*;
use tempfile::TempDir;

use crate::counters::{Counter, Counters};
use crate::disk::*;
use crate::error::Result;
use crate::info::ObjectInfo;
use crate::usage::Pass;
use crate::version::ObjectName;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const PEEK: ReadMode = ReadMode { touch: false, origin_latency: None };
pub const TOUCH: ReadMode = ReadMode { touch: true, origin_latency: None };

/// One version of an object, and its bytes.
#[derive(Clone)]
pub struct Blob {
    pub version: Arc<Version>,
    pub data: Bytes,
}

impl Blob {
    pub fn numbers(&self) -> Range<u32> {
        0..self.version.info.size.div_ceil(self.version.block_size) as u32
    }

    pub fn key(&self, number: u32) -> BlockKey {
        self.version.block_key(number)
    }

    pub fn block(&self, number: u32) -> Bytes {
        let range = self.version.block_range(number);
        self.data.slice(range.start as usize..range.end as usize)
    }
}

pub fn name(key: &str) -> ObjectName {
    ObjectName { store: "lake".into(), key: key.into() }
}

type Rule = Box<dyn Fn(&Path, Operation) -> Verdict + Send>;

pub enum Verdict {
    Pass,
    Hang,
    Fail(i32),
}

/// Follows a rule that a test can change at any time, and measures the directory before every call.
#[derive(Default)]
pub struct Script {
    rule: Mutex<Option<Rule>>,
    changed: Condvar,
    pub hanging: AtomicU64,
    pub reads: AtomicU64,
    pub peak_bytes: AtomicU64,
    pub timeout: Mutex<Option<Duration>>,
    pub page_cache: Mutex<bool>,
}

impl Script {
    pub fn set(&self, rule: impl Fn(&Path, Operation) -> Verdict + Send + 'static) {
        *self.rule.lock() = Some(Box::new(rule));
        self.changed.notify_all();
    }

    pub fn hang(&self, hung: Operation) {
        self.set(move |_, operation| if operation == hung { Verdict::Hang } else { Verdict::Pass });
    }

    pub fn fail(&self, failed: Operation, errno: i32) {
        self.set(move |_, operation| if operation == failed { Verdict::Fail(errno) } else { Verdict::Pass });
    }

    pub fn heal(&self) {
        self.set(|_, _| Verdict::Pass);
    }

    pub fn await_hanging(&self, calls: u64) {
        eventually("calls hang", || self.hanging.load(SeqCst) >= calls);
    }
}

impl Fault for Script {
    fn before(&self, directory: &Path, operation: Operation, _: u64) -> io::Result<()> {
        if operation == Operation::Read {
            self.reads.fetch_add(1, SeqCst);
        } else {
            self.peak_bytes.fetch_max(allocated(directory), SeqCst);
        }
        let mut rule = self.rule.lock();
        loop {
            match rule.as_ref().map_or(Verdict::Pass, |rule| rule(directory, operation)) {
                Verdict::Pass => return Ok(()),
                Verdict::Fail(errno) => return Err(io::Error::from_raw_os_error(errno)),
                Verdict::Hang => {
                    self.hanging.fetch_add(1, SeqCst);
                    self.changed.wait(&mut rule);
                    self.hanging.fetch_sub(1, SeqCst);
                }
            }
        }
    }

    fn has_page_cache(&self, _: &Path) -> bool {
        *self.page_cache.lock()
    }

    fn timeout(&self) -> Option<Duration> {
        Some(self.timeout.lock().unwrap_or(Duration::from_secs(3600)))
    }
}

pub(crate) struct Rig {
    tier: Option<DiskTier>,
    pub settings: Settings,
    pub script: Arc<Script>,
    pub ledger: Arc<Ledger>,
    pub touches: Arc<Mutex<Vec<(BlockKey, Usage)>>>,
    /// Whether the next start puts `script` before the device.
    pub scripted: bool,
    pub paths: Vec<PathBuf>,
    counters: Arc<Counters>,
    pub root: TempDir,
}

impl Rig {
    /// Not yet started. `settings` is like `disk_size=4M block_size=4K`, without the `datacache_`.
    pub fn new(directories: usize, settings: &str) -> Self {
        let root = tempfile::tempdir().unwrap();
        let mut rig = Self {
            tier: None,
            settings: Settings::default(),
            script: Arc::default(),
            ledger: Arc::default(),
            touches: Arc::default(),
            scripted: false,
            paths: (0..directories).map(|index| root.path().join(format!("disk{index}"))).collect(),
            counters: Arc::new(Counters::new(1)),
            root,
        };
        rig.set(settings);
        rig
    }

    pub fn started(settings: &str) -> Self {
        let mut rig = Self::new(1, settings);
        rig.start();
        rig
    }

    pub fn scripted(directories: usize, settings: &str) -> Self {
        let mut rig = Self::new(directories, settings);
        rig.scripted = true;
        rig.start();
        rig
    }

    pub fn path(&self) -> &Path {
        &self.paths[0]
    }

    /// Changes settings, also of a running tier.
    pub fn set(&mut self, settings: &str) {
        for (name, value) in settings.split_whitespace().map(|pair| pair.split_once('=').unwrap()) {
            self.settings.set(&format!("datacache_{name}"), value).unwrap();
        }
        if let Some(tier) = &self.tier {
            tier.apply(Arc::new(self.settings.clone()));
        }
    }

    pub fn open(&self) -> Result<DiskTier> {
        let paths: Vec<_> = self.paths.iter().map(|path| path.to_str().unwrap()).collect();
        let touches = self.touches.clone();
        DiskTier::open(DiskContext {
            settings: Arc::new(self.settings.clone().with("datacache_disk_path", &paths.join(";"))?),
            counters: self.counters.clone(),
            ledger: self.ledger.clone(),
            touches: Box::new(move || std::mem::take(&mut touches.lock())),
            fault: self.scripted.then(|| self.script.clone() as _),
        })
    }

    pub fn start_loading(&mut self) {
        self.stop();
        self.tier = Some(self.open().unwrap());
    }

    /// Starts the tier, after a clean stop if it runs.
    pub fn start(&mut self) {
        self.start_loading();
        block_on(self.ready());
        self.settle();
    }

    pub fn stop(&mut self) {
        self.tier = None;
    }

    /// Starts again from what a kill would leave at this moment. The writer must be at rest or hanging.
    pub fn kill_and_start(&mut self) {
        let read = |path: PathBuf| (std::fs::read(&path).unwrap(), path);
        let left: Vec<_> = self.paths.iter().flat_map(|path| files(path)).map(read).collect();
        self.script.heal();
        self.stop();
        self.paths.iter().flat_map(|path| files(path)).for_each(|path| std::fs::remove_file(path).unwrap());
        left.into_iter().for_each(|(bytes, path)| std::fs::write(path, bytes).unwrap());
        self.start();
    }

    pub fn settle(&self) {
        block_on(self.flush());
    }

    pub fn count(&self, counter: Counter) -> u64 {
        self.counters.stats()[counter]
    }

    pub fn blob(&self, key: &str, size: u64) -> Blob {
        self.blob_version(key, size, "first")
    }

    pub fn blob_version(&self, key: &str, size: u64, etag: &str) -> Blob {
        let info = ObjectInfo { etag: Some(format!("\"{etag}\"")), ..ObjectInfo::new(size) };
        let version = Version::new(name(key), info, self.settings.datacache_block_size());
        version.set_current(true);
        let mut data = vec![0; size as usize];
        blake3::Hasher::new().update(&version.key.0).finalize_xof().fill(&mut data);
        Blob { version: Arc::new(version), data: data.into() }
    }

    pub fn submit(&self, blob: &Blob, number: u32) -> mpsc::Receiver<FillOutcome> {
        let (sender, outcome) = mpsc::channel();
        let done = Box::new(move |outcome| sender.send(outcome).unwrap_or(()));
        let version = blob.version.clone();
        let data = blob.block(number);
        self.fill(Fill {
            version,
            number,
            data,
            usage: Usage::new(Pass::UNREAD),
            warm: false,
            cached_at_ms: 0,
            done,
        });
        outcome
    }

    pub fn store_block(&self, blob: &Blob, number: u32) -> FillOutcome {
        self.submit(blob, number).recv().unwrap()
    }

    /// Stores a new object, all of whose fills must work.
    pub fn store(&self, key: &str, size: u64) -> Blob {
        let blob = self.blob(key, size);
        for outcome in blob.numbers().map(|number| self.submit(&blob, number)).collect::<Vec<_>>() {
            assert_eq!(outcome.recv().unwrap(), FillOutcome::Stored, "{key}");
        }
        blob
    }

    pub fn store_many(&self, prefix: &str, count: u64, size: u64) -> Vec<Blob> {
        (0..count).map(|index| self.store(&format!("{prefix}{index}"), size)).collect()
    }

    /// Reads part of a block. A hit must have the right bytes.
    pub fn read_range(&self, blob: &Blob, number: u32, range: Range<u32>, mode: ReadMode) -> Option<Access> {
        let hit = match self.read(blob.key(number), range.clone(), mode) {
            DiskRead::Hit(hit) => hit,
            DiskRead::Waiting(hit) => block_on(hit)?,
            DiskRead::Miss | DiskRead::Diverted => return None,
        };
        assert!(hit.bytes == blob.block(number)[range.start as usize..range.end as usize], "wrong bytes");
        Some(hit.access)
    }

    pub fn read_random(&self, blob: &Blob, number: u32, rng: &mut StdRng) -> Option<Access> {
        let length = blob.block(number).len() as u32;
        let start = rng.random_range(0..length);
        self.read_range(blob, number, start..rng.random_range(start + 1..=length), TOUCH)
    }

    /// Reads every block, and says how many hit.
    pub fn hits(&self, blob: &Blob, mode: ReadMode) -> usize {
        let read =
            |&number: &u32| self.read_range(blob, number, 0..blob.block(number).len() as u32, mode).is_some();
        blob.numbers().filter(read).count()
    }

    pub fn has(&self, blob: &Blob) -> bool {
        self.hits(blob, PEEK) == blob.numbers().len()
    }

    pub fn allocated(&self) -> u64 {
        allocated(self.path())
    }
}

impl std::ops::Deref for Rig {
    type Target = DiskTier;

    fn deref(&self) -> &DiskTier {
        self.tier.as_ref().expect("the tier is started")
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.script.heal();
    }
}

pub fn files(directory: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub fn allocated(directory: &Path) -> u64 {
    files(directory).iter().flat_map(|path| path.metadata()).map(|found| found.blocks() * 512).sum()
}

/// Waits for what the tier's own threads bring about. Only a failing test meets the time-out.
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < Duration::from_secs(180), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
