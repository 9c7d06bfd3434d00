//! A file system with one directory: its contents, its faults, and what a crash leaves of it.
//!
//! It keeps only what POSIX promises: a file's bytes once the file is synced, and a name once the
//! directory is.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::dice::{below, one_in, pick, some_of};
use super::inode::Inode;
use super::trace::{Event, add, count, note};

pub const TOTAL_BYTES: u64 = 64 << 20;

thread_local! {
    static MOUNTED: RefCell<BTreeMap<PathBuf, Arc<Disk>>> = const { RefCell::new(BTreeMap::new()) };
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    // These report success.
    TornWrites,
    LostWrites,
    MisplacedWrites,
    FlippedBits,
    // These do not.
    ReadErrors,
    WriteErrors,
    SyncErrors,
    AllErrors,
    HangingReads,
    HangingWrites,
    Slow,
    Full,
}

type Names = BTreeMap<String, Arc<Mutex<Inode>>>;

#[derive(Default)]
pub struct State {
    pub names: Names,
    /// The directory before each unsynced change, oldest first.
    pub earlier_names: Vec<Names>,
    /// Calls of an earlier process fail, and change nothing.
    pub process: u64,
    pub is_locked: bool,
    pub open_files: u64,
    /// Each change counts this down, and the process crashes when it runs out. Syncs count for more, since they matter most.
    pub crash_countdown: Option<u64>,
    /// The current fault, and N where it hits one call in N.
    pub fault: Option<(Fault, u64)>,
    /// While it is full, what our files can take.
    pub room_bytes: Option<u64>,
    /// What our files may take. Growing past it fails the run.
    pub quota_bytes: u64,
    /// How many faults this process has met, and how many of them may take a disk out of service.
    pub faults: u64,
    pub serious_faults: u64,
    /// Whether a slot that the index names may hold anything else.
    pub may_be_damaged: bool,
}

impl State {
    pub fn allocated_bytes(&self) -> u64 {
        self.names.values().map(|inode| inode.lock().allocated_bytes()).sum()
    }

    pub fn free_bytes(&self) -> u64 {
        self.room_bytes.unwrap_or(TOTAL_BYTES / 10 * 9).saturating_sub(self.allocated_bytes())
    }

    pub fn triggers(&self, fault: Fault) -> bool {
        self.fault.is_some_and(|(current, odds)| current == fault && one_in(odds))
    }

    pub fn any_file(&self) -> Option<&Arc<Mutex<Inode>>> {
        self.names.values().nth(below(self.names.len() as u64) as usize)
    }

    pub fn change_names<T>(&mut self, change: impl FnOnce(&mut Names) -> T) -> T {
        self.earlier_names.push(self.names.clone());
        change(&mut self.names)
    }
}

pub struct Disk {
    pub path: PathBuf,
    pub number: u64,
    pub punches_holes: bool,
    pub reads_without_waiting: bool,
    /// One read in this many misses the page cache, and one call in this many takes time.
    pub cold_odds: u64,
    pub latency_odds: u64,
    enabled_faults: Vec<Fault>,
    state: Mutex<State>,
    pub fault_cleared: Notify,
    pub crash_due: Notify,
}

impl Disk {
    pub fn mount(number: u64) -> Arc<Self> {
        use Fault::*;
        let silent = [TornWrites, LostWrites, MisplacedWrites, FlippedBits];
        let reported =
            [ReadErrors, WriteErrors, SyncErrors, AllErrors, HangingReads, HangingWrites, Slow, Full];
        let disk = Arc::new(Self {
            path: format!("/disk{number}").into(),
            number,
            punches_holes: !one_in(4),
            reads_without_waiting: !one_in(8),
            cold_odds: pick(&[1, 2, 10]),
            latency_odds: pick(&[2, 10, 100]),
            enabled_faults: [&silent[..], &reported, &[Full; 3]]
                .into_iter()
                .filter(|_| !one_in(3))
                .flat_map(some_of)
                .collect(),
            state: Mutex::default(),
            fault_cleared: Notify::new(),
            crash_due: Notify::new(),
        });
        MOUNTED.with_borrow_mut(|mounted| mounted.insert(disk.path.clone(), disk.clone()));
        disk
    }

    pub fn at(path: &Path) -> Arc<Self> {
        MOUNTED.with_borrow(|mounted| mounted[path].clone())
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    /// The quota is about to be set. The files take a while to get under a smaller one.
    pub fn allow(&self, quota_bytes: u64) {
        let mut state = self.state();
        state.quota_bytes = state.quota_bytes.max(quota_bytes);
    }

    /// Starts one of the faults that are enabled for this disk, if any.
    pub fn start_fault(&self) {
        use Fault::*;
        self.clear_fault();
        if self.enabled_faults.is_empty() {
            return;
        }
        let fault = pick(&self.enabled_faults);
        let odds = pick(&[1, 1, 3, 10]);
        let mut state = self.state();
        note(format_args!("disk{}: {fault:?}, one in {odds}", self.number));
        state.fault = Some((fault, odds));
        state.faults += 1;
        match fault {
            TornWrites | LostWrites | MisplacedWrites => state.may_be_damaged = true,
            FlippedBits => {
                state.may_be_damaged = true;
                for inode in (0..odds).filter_map(|_| state.any_file()) {
                    inode.lock().flip_a_bit();
                    count(Event::FlippedBit);
                }
            }
            Full => state.room_bytes = Some(state.allocated_bytes() * pick(&[0, 3, 4, 4, 5]) / 4),
            Slow => {}
            _ => state.serious_faults += 1,
        }
    }

    pub fn clear_fault(&self) {
        let mut state = self.state();
        if state.fault.take().is_some() {
            note(format_args!("disk{}: no fault", self.number));
        }
        state.room_bytes = None;
        self.fault_cleared.notify_waiters();
    }

    /// The process is gone, with its lock and whatever it was about to write.
    pub fn end_process(&self) {
        self.clear_fault();
        let mut state = self.state();
        state.process += 1;
        state.is_locked = false;
        state.crash_countdown = None;
    }

    pub fn cut_power(&self) {
        let mut state = self.state();
        let mut earlier = std::mem::take(&mut state.earlier_names);
        let kept = below(earlier.len() as u64 + 1) as usize;
        add(Event::UnsyncedLost, (earlier.len() - kept) as u64);
        if kept < earlier.len() {
            state.names = earlier.swap_remove(kept);
        }
        state.names.values().for_each(|inode| inode.lock().cut_power());
        // Space that was given back may be taken again.
        state.may_be_damaged = true;
        state.quota_bytes = u64::MAX;
    }

    /// Whether the index file holds all that was written to it and synced.
    pub fn has_intact_index(&self) -> bool {
        self.state().names.get("lakecache.index").is_none_or(|inode| !inode.lock().may_be_corrupt)
    }
}
