//! The short path for a hit in memory, and the counting of every piece that is served.

use std::ops::Range;
use std::time::Instant;

use bytes::Bytes;

use super::Object;
use crate::blocks::Piece;
use crate::usage::Access;
use crate::{Counter, Tier, random};

/// Reading the clock twice costs as much as a memory hit, so a busy node times one hit in this many.
const SAMPLE_ONE_IN: u64 = 64;
const HITS_BEFORE_SAMPLING: u64 = 4096;

/// Answers a whole read from one block in memory, if it can. It allocates nothing.
pub(super) fn from_memory(object: &Object, range: &Range<u64>) -> Option<Bytes> {
    let path = object.path();
    let version = &object.version;
    let memory = path.blocks.memory();
    if !memory.is_enabled() || range.is_empty() {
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
    let (bytes, access) = memory.read(version.block_key(number), within.clone(), options.populate)?;
    stopwatch.stop(object, Tier::Memory);
    if options.prefetches() {
        path.prefetcher.on_read(object, range, access == Access::FirstAfterPrefetch);
    }
    path.advisor.record(version, number, within, true);
    Some(serve(object, Piece { bytes, number, tier: Tier::Memory, access }, range.end))
}

/// Counts the piece, which ends at offset `end` of the object, as served.
#[inline]
pub(super) fn serve(object: &Object, piece: Piece, end: u64) -> Bytes {
    let tally = object.context.tally();
    let counter = match piece.tier {
        Tier::Memory => Counter::DataCacheReadMemBytes,
        Tier::Disk => Counter::DataCacheReadDiskBytes,
        Tier::Peer => Counter::DataCacheReadPeerBytes,
        Tier::Origin => Counter::RemoteReadBytes,
    };
    tally.add(counter, piece.bytes.len() as u64);
    match piece.tier {
        Tier::Memory | Tier::Disk => tally.add(Counter::DataCacheReadCounter, 1),
        Tier::Peer => tally.add(Counter::DataCacheReadPeerCounter, 1),
        Tier::Origin => {}
    }
    let range = end - piece.bytes.len() as u64..end;
    let prefetched = object.path().prefetch_use.record(&object.version, piece.number, &range, piece.access);
    if prefetched > 0 {
        tally.add(Counter::PrefetchUsedBytes, prefetched);
    }
    piece.bytes
}

/// Times a hit. A sampled hit counts for all those that were not timed.
pub(super) struct Stopwatch(Option<(Instant, u64)>);

impl Stopwatch {
    #[inline]
    pub fn start(object: &Object) -> Self {
        let tally = object.context.tally();
        let is_quiet =
            tally.scope.is_some() || tally.node.local(Counter::DataCacheReadCounter) < HITS_BEFORE_SAMPLING;
        let weight = if is_quiet {
            1
        } else if random::below(SAMPLE_ONE_IN) == 0 {
            SAMPLE_ONE_IN
        } else {
            0
        };
        Self((weight > 0).then(|| (Instant::now(), weight)))
    }

    /// For a hit that waits for the disk. Those are slow enough to time always, and too rare to sample.
    pub fn unsampled() -> Self {
        Self(Some((Instant::now(), 1)))
    }

    #[inline]
    pub fn stop(self, object: &Object, tier: Tier) {
        let Some((started, weight)) = self.0 else { return };
        let elapsed = started.elapsed();
        let tally = object.context.tally();
        tally.add(Counter::DataCacheReadTimer, elapsed.as_nanos() as u64 * weight);
        tally.node.observe(tier, elapsed, weight);
    }
}
