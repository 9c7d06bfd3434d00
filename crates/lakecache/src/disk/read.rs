//! Reads a disk hit: finds the slot, leases it against reuse, and reads and verifies the requested chunks.
//!
//! The caller's thread reads what the page cache holds. Otherwise it polls briefly, or uses the pool.
//! Both look the block up again, so a lease lasts for only one read of the device.

use std::cell::Cell;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures::FutureExt;

use super::drive::Drive;
use super::slot::{CHUNK_BYTES, Codec, Slot, stored_bytes};
use super::state::DriveState;
use super::{DiskHit, DiskRead, ReadMode, polling};
use crate::counters::Counter;
use crate::usage::Access;
use crate::version::BlockKey;

/// How much of a block one call reads, which keeps the buffer in the processor's cache.
const STEP_BYTES: u32 = 256 << 10;

thread_local! {
    /// A `Cell` and not a `RefCell`, because in the simulation blocked reads share one thread.
    static BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

enum Lookup {
    Miss,
    InMemory(DiskHit),
    Leased(Slot, u32),
}

/// What a drive can say of a range without waiting.
pub(super) enum CachedRead {
    Hit(DiskHit),
    WouldWait,
    /// The block is not there, or was damaged.
    Miss,
}

enum Failure {
    WouldWait,
    Damaged,
    Device(io::Error),
}

/// `None` if this drive does not have the block.
pub(super) fn start(
    drive: &Arc<Drive>,
    key: BlockKey,
    range: Range<u32>,
    mode: ReadMode,
) -> Option<DiskRead> {
    // Even a non-blocking read starts I/O for missing pages, which a diverted read must avoid.
    let may_divert = mode.origin_latency.is_some() && drive.pool.is_slow();
    let mut cached = None;
    let attempt = try_cached(drive, key, &range, mode.touch, |slot, span| {
        cached = may_divert.then(|| drive.device.is_cached(slot, span));
        cached != Some(false)
    });
    let mode = ReadMode { origin_latency: mode.origin_latency.filter(|_| cached != Some(true)), ..mode };
    let may_poll =
        || !may_divert && drive.device.reads_without_waiting() && drive.backoff.allows(range.len());
    match attempt {
        CachedRead::Hit(hit) => Some(DiskRead::Hit(hit)),
        CachedRead::WouldWait if may_poll() => {
            Some(DiskRead::Waiting(polling::poll(drive.clone(), key, range, mode).boxed()))
        }
        CachedRead::WouldWait => Some(drive.pool.read(drive, key, range, mode)),
        CachedRead::Miss => None,
    }
}

/// Reads from the page cache, if `may_try` allows that for the span of the slot.
pub(super) fn try_cached(
    drive: &Drive,
    key: BlockKey,
    range: &Range<u32>,
    touch: bool,
    may_try: impl FnOnce(Slot, Range<u32>) -> bool,
) -> CachedRead {
    let (slot, length) = match find(drive, key, range, touch) {
        Lookup::Miss => return CachedRead::Miss,
        Lookup::InMemory(hit) => return CachedRead::Hit(hit),
        Lookup::Leased(slot, length) => (slot, length),
    };
    let codec = Codec::new(key, length);
    let tries = may_try(slot, codec.span(range));
    let read = read_checked(codec, slot, range, |offset, buffer| {
        (tries && drive.device.read_cached(slot, offset, buffer)).then_some(()).ok_or(Failure::WouldWait)
    });
    match finish(drive, key, slot, range.clone(), touch, read) {
        Ok(hit) => CachedRead::Hit(hit),
        Err(Failure::WouldWait) => CachedRead::WouldWait,
        Err(_) => CachedRead::Miss,
    }
}

/// Reads on a thread of the pool.
pub(super) fn read_waiting(drive: &Drive, key: BlockKey, range: Range<u32>, touch: bool) -> Option<DiskHit> {
    let (slot, length) = match find(drive, key, &range, touch) {
        Lookup::Miss => return None,
        Lookup::InMemory(hit) => return Some(hit),
        Lookup::Leased(slot, length) => (slot, length),
    };
    let read = read_checked(Codec::new(key, length), slot, &range, |offset, buffer| {
        drive.device.read(slot, offset, buffer).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => Failure::Damaged,
            _ => Failure::Device(error),
        })
    });
    match &read {
        Err(Failure::Device(error)) => drive.count_error(&drive.read_errors, error),
        _ => drive.read_errors.store(0, Relaxed),
    }
    finish(drive, key, slot, range, touch, read).ok()
}

pub(super) fn prefetch(drive: &Drive, key: BlockKey) {
    if let Some((slot, length)) = locate(drive, key) {
        drive.device.prefetch(slot, length);
    }
}

/// Whether the block is in neither memory nor the page cache.
pub(super) fn would_wait(drive: &Drive, key: BlockKey) -> bool {
    locate(drive, key).is_some_and(|(slot, length)| !drive.device.is_cached(slot, 0..stored_bytes(length)))
}

/// Takes no lease, so it is only for hints.
fn locate(drive: &Drive, key: BlockKey) -> Option<(Slot, u32)> {
    let state = drive.lock_if_online()?;
    let entry = state.index.entry(state.index.find(key)?);
    Some((entry.slot()?, entry.length()))
}

fn find(drive: &Drive, key: BlockKey, range: &Range<u32>, touch: bool) -> Lookup {
    let Some(mut state) = drive.lock_if_online() else { return Lookup::Miss };
    let within = range.start as usize..range.end as usize;
    let bytes = if let Some(id) = state.index.find(key) {
        let entry = state.index.entry(id);
        match (entry.slot(), entry.length()) {
            (_, length) if range.start > range.end || range.end > length => return Lookup::Miss,
            (None, _) => Bytes::copy_from_slice(&state.index.inline(id)[within]),
            (Some(slot), length) => {
                state.leases.push(slot);
                return Lookup::Leased(slot, length);
            }
        }
    } else {
        match state.pending.get(&key).map(|pending| &pending.fill.data) {
            Some(data) if data.get(within.clone()).is_some() => data.slice(within),
            _ => return Lookup::Miss,
        }
    };
    let mut found = hit(&mut state, key, range.clone(), touch, bytes);
    drop(state);
    // A slice of a fill would keep the whole block alive, and with it the fill's share of the budget.
    if !found.bytes.is_unique() {
        found.bytes = Bytes::copy_from_slice(&found.bytes);
    }
    Lookup::InMemory(found)
}

/// Ends the lease, and records the access or drops the block.
fn finish(
    drive: &Drive,
    key: BlockKey,
    slot: Slot,
    range: Range<u32>,
    touch: bool,
    read: Result<Bytes, Failure>,
) -> Result<DiskHit, Failure> {
    let mut state = drive.state.lock();
    if let Some(lease) = state.leases.iter().position(|&leased| leased == slot) {
        state.leases.swap_remove(lease);
    }
    drive.released.notify_all();
    let counter = match &read {
        Ok(_) | Err(Failure::WouldWait) => {
            return read.map(|bytes| hit(&mut state, key, range, touch, bytes));
        }
        Err(Failure::Damaged) => Counter::ChecksumFailures,
        Err(Failure::Device(_)) => Counter::DiskReadFailures,
    };
    // If the drive is offline, this read was counted when it was abandoned.
    drive.counters.add(counter, drive.is_healthy().into());
    if let Some(id) = state.index.find(key).filter(|&id| state.index.entry(id).slot() == Some(slot)) {
        state.index.remove(id);
    }
    read.map(|bytes| DiskHit { bytes, access: Access::Continued })
}

fn hit(state: &mut DriveState, key: BlockKey, range: Range<u32>, touch: bool, bytes: Bytes) -> DiskHit {
    let access = touch.then(|| state.access(key, range)).flatten();
    DiskHit { bytes, access: access.unwrap_or(Access::Continued) }
}

/// Gives `range` of a block, from what `read` puts in a buffer for an offset in its slot.
fn read_checked(
    codec: Codec,
    slot: Slot,
    range: &Range<u32>,
    read: impl Fn(u32, &mut [u8]) -> Result<(), Failure>,
) -> Result<Bytes, Failure> {
    with_buffer(|buffer| {
        let mut out = Vec::with_capacity(range.len());
        let mut start = range.start;
        while start < range.end {
            let step = start..range.end.min(start / CHUNK_BYTES * CHUNK_BYTES + STEP_BYTES);
            let span = codec.span(&step);
            let stored = aligned_like(buffer, slot.position().1 + u64::from(span.start), span.len());
            read(span.start, stored)?;
            if !codec.decode(&step, stored, &mut out) {
                return Err(Failure::Damaged);
            }
            start = step.end;
        }
        Ok(out.into())
    })
}

fn with_buffer<T>(work: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    let mut buffer = BUFFER.take();
    let result = work(&mut buffer);
    BUFFER.set(buffer);
    result
}

/// Returns `length` bytes of `buffer` that have the same cache-line alignment as `offset` in the file.
/// On AMD processors the kernel's copy is three times slower if the target is aligned just past the source.
/// Large allocations usually are.
fn aligned_like(buffer: &mut Vec<u8>, offset: u64, length: usize) -> &mut [u8] {
    const LINE_BYTES: usize = 64;
    if buffer.len() < length + LINE_BYTES {
        *buffer = vec![0; length + LINE_BYTES];
    }
    let skip = (offset as usize).wrapping_sub(buffer.as_ptr().addr()) % LINE_BYTES;
    &mut buffer[skip..skip + length]
}
