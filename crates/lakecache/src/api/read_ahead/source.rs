//! Where a read-ahead cache gets its bytes: our cache, or the caller's own source.

use std::ops::Range;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;

use crate::budget::Demand;
use crate::{Object, ReadOptions, Result};

/// One version of one file, read by ranges.
pub trait RangeSource: Send + Sync + 'static {
    /// The file's size, if it is known.
    fn size(&self) -> Option<u64>;

    /// The bytes of `range`, in order and in pieces of any size. It must fail rather than give another
    /// version's.
    fn read(&self, range: Range<u64>) -> BoxStream<'static, Result<Bytes>>;

    /// Claims memory for a range until the result is dropped. It never waits.
    fn reserve(&self, _bytes: u64) -> Option<Box<dyn Send + Sync>> {
        Some(Box::new(()))
    }

    /// Whether bytes that nobody wants, from `offset` on, are worth reading to save a request.
    fn reads_hole(&self, _offset: u64) -> bool {
        true
    }
}

/// Read-ahead over the cache draws on `max_inflight_bytes`.
impl RangeSource for Object {
    fn size(&self) -> Option<u64> {
        Some(Object::size(self))
    }

    fn read(&self, range: Range<u64>) -> BoxStream<'static, Result<Bytes>> {
        // Adjacent ranges would look like a sequential read, and bring bytes that are not in the plan.
        self.with_options(ReadOptions::default().with_prefetch(false)).stream(range).boxed()
    }

    fn reserve(&self, bytes: u64) -> Option<Box<dyn Send + Sync>> {
        Some(Box::new(self.path().budget.try_reserve(bytes, Demand::Prefetch)?))
    }

    /// A peer may have the ranges on both sides but not the hole, which would send the read to the origin.
    fn reads_hole(&self, offset: u64) -> bool {
        let peers = self.path().fetcher.peer_client(&self.context.origin, self.options());
        !peers.is_some_and(|peers| peers.asks_peers(self.key(), offset))
    }
}
