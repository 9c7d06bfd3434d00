//! Serving a piece of a block from a tier, and accounting for pieces.

use std::ops::Range;
use std::time::Instant;

use bytes::Bytes;
use futures::future::BoxFuture;

use super::MAX_PIECE;
use crate::disk::{DiskHit, DiskRead, ReadMode};
use crate::usage::{Access, Pass};
use crate::{Counter, Object, ResolvedOptions, Tier, chance, prefetch};

/// Reading the clock twice costs as much as a memory hit, so a busy node times one hit in this many.
const SAMPLE_ONE_IN: u64 = 64;
const HITS_BEFORE_SAMPLING: u64 = 4096;

/// Bytes from one block, on their way to the caller.
pub(super) struct Piece {
    pub bytes: Bytes,
    pub number: u32,
    pub tier: Tier,
    pub access: Access,
}

impl Piece {
    /// Counts the piece as served.
    pub fn serve(self, object: &Object) -> Bytes {
        let (shared, tally, length) = (object.shared(), &object.store.0.tally, self.bytes.len() as u64);
        if !shared.accounting {
            return self.bytes;
        }
        let counter = match self.tier {
            Tier::Memory => Counter::DataCacheReadMemBytes,
            Tier::Disk => Counter::DataCacheReadDiskBytes,
            Tier::Peer => Counter::DataCacheReadPeerBytes,
            Tier::Origin => Counter::RemoteReadBytes,
        };
        tally.add(counter, length);
        match self.tier {
            Tier::Memory | Tier::Disk => tally.add(Counter::DataCacheReadCounter, 1),
            Tier::Peer => tally.add(Counter::DataCacheReadPeerCounter, 1),
            Tier::Origin => {}
        }
        if self.access == Access::FirstAfterPrefetch {
            tally.add(Counter::PrefetchUsedBytes, u64::from(object.version.block_length(self.number)));
        }
        self.bytes
    }
}

/// Times a hit, standing for as many hits as went untimed.
pub(super) struct Stopwatch(Option<(Instant, u64)>);

impl Stopwatch {
    pub fn start(object: &Object) -> Self {
        let tally = &object.store.0.tally;
        let weight = if !object.shared().accounting {
            0
        } else if tally.scope.is_some()
            || tally.node.local(Counter::DataCacheReadCounter) < HITS_BEFORE_SAMPLING
        {
            1
        } else if chance::below(SAMPLE_ONE_IN) == 0 {
            SAMPLE_ONE_IN
        } else {
            0
        };
        Self((weight > 0).then(|| (Instant::now(), weight)))
    }

    /// A hit that waits is slow enough to time always, and too rare to sample.
    pub fn unsampled() -> Self {
        Self(Some((Instant::now(), 1)))
    }

    pub fn stop(self, object: &Object, tier: Tier) {
        let Some((started, weight)) = self.0 else { return };
        let (tally, elapsed) = (&object.store.0.tally, started.elapsed());
        tally.add(Counter::DataCacheReadTimer, elapsed.as_nanos() as u64 * weight);
        tally.node.observe(tier, elapsed, weight);
    }
}

/// The whole of a read that one block in memory can answer. It allocates nothing.
pub(crate) fn from_memory(object: &Object, range: &Range<u64>) -> Option<Bytes> {
    let (shared, version) = (object.shared(), &object.version);
    if !shared.memory.is_enabled() || range.is_empty() {
        return None;
    }
    let number = version.block_at(range.start);
    let block = version.block_range(number);
    let options = object.options();
    if range.end > block.end || range.end > object.size() || !options.scan {
        return None;
    }
    let within = (range.start - block.start) as u32..(range.end - block.start) as u32;
    let stopwatch = Stopwatch::start(object);
    let (bytes, access) = shared.memory.read(version.block_key(number), within, options.populate)?;
    stopwatch.stop(object, Tier::Memory);
    prefetch::announce(object, &options, range);
    if shared.accounting {
        shared.advisor.record(version, number, bytes.len() as u64, true);
    }
    Some(Piece { bytes, number, tier: Tier::Memory, access }.serve(object))
}

/// What the tiers say to a read.
pub(super) enum Probe {
    Hit(Piece),
    Waiting(BoxFuture<'static, Option<DiskHit>>),
    /// The disk has the block, but the origin would be quicker.
    Diverted,
    Miss,
}

/// Looks for the start of `within` in block `number`, without waiting.
pub(super) fn probe(object: &Object, number: u32, within: Range<u32>, mode: ReadMode) -> Probe {
    let (shared, key) = (object.shared(), object.version.block_key(number));
    if let Some((bytes, access)) = shared.memory.read(key, within.clone(), mode.touch) {
        return Probe::Hit(Piece { bytes, number, tier: Tier::Memory, access });
    }
    let Some(disk) = &shared.disk else { return Probe::Miss };
    let (touch, piece_end) = (mode.touch, (within.start / MAX_PIECE + 1) * MAX_PIECE);
    match disk.read(key, within.start..within.end.min(piece_end), mode) {
        DiskRead::Hit(hit) => Probe::Hit(from_disk(object, number, within.start, hit, touch)),
        DiskRead::Waiting(read) => Probe::Waiting(read),
        DiskRead::Diverted => Probe::Diverted,
        DiskRead::Miss => Probe::Miss,
    }
}

/// Turns a disk hit at `offset` into a piece, and with `promote` may copy its block to memory.
///
/// A whole block moves up for free. For a part, the rest must be read too: that is done for a repeated
/// access while memory has room, and otherwise with a chance of the part's share of the block, so that
/// promotion at most doubles what small random reads take from the disk.
pub(super) fn from_disk(object: &Object, number: u32, offset: u32, hit: DiskHit, promote: bool) -> Piece {
    let (shared, version) = (object.shared(), &object.version);
    let DiskHit { mut bytes, access } = hit;
    if promote && shared.memory.is_enabled() {
        let (length, taken) = (version.block_length(number), bytes.len() as u32);
        let mut pass = Pass::UNREAD;
        pass.advance(offset..offset + taken);
        if taken == length {
            bytes = shared.memory.insert(version, number, bytes.clone(), pass).unwrap_or(bytes);
        } else if access == Access::Repeated
            && (shared.memory.has_room(length.into()) || chance::below(length.into()) < u64::from(taken))
            && let Some(disk) = &shared.disk
            && let DiskRead::Hit(block) = disk.read(
                version.block_key(number),
                0..length,
                ReadMode { touch: false, origin_latency: None },
            )
        {
            shared.memory.insert(version, number, block.bytes, pass);
        }
    }
    Piece { bytes, number, tier: Tier::Disk, access }
}

/// How a read with these options uses the disk.
pub(super) fn mode(object: &Object, options: &ResolvedOptions, touch: bool) -> ReadMode {
    ReadMode { touch, origin_latency: options.io_adaptor.then(|| object.store.0.latency.expected()) }
}
