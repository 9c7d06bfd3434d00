//! The body of one reply, who sends it, and how quickly.

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use tokio::time::Instant;

use super::MAX_PIECE;
use super::retry::Retry;
use crate::version::ObjectName;
use crate::{Counter, Error, ErrorKind, OriginReply, Result, Store};

/// A moving average of how long the origin takes to deliver a piece, for the I/O adaptor.
#[derive(Debug, Default)]
pub(crate) struct OriginLatency(AtomicU64);

impl OriginLatency {
    pub fn get(&self) -> Option<Duration> {
        Some(self.0.load(Relaxed)).filter(|&nanos| nanos > 0).map(Duration::from_nanos)
    }

    /// Until the origin has been asked, as with immutable paths after a restart, it counts as a slow one.
    pub fn expected(&self) -> Duration {
        self.get().unwrap_or(Duration::from_millis(200))
    }

    pub(super) fn record(&self, latency: Duration) {
        let (sample, average) = ((latency.as_nanos() as u64).max(1), self.0.load(Relaxed));
        self.0.store(if average == 0 { sample } else { average - average / 8 + sample / 8 }, Relaxed);
    }
}

/// Who sends a reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Origin,
    /// The stripe's owner, which keeps the blocks too.
    Owner,
    EarlierOwner,
}

pub(super) struct Connection {
    pub unread: Range<u64>,
    pub source: Source,
    /// It goes on past the range that was asked.
    pub is_overlong: bool,
    /// Another download began it, and it may have lain idle since.
    pub is_inherited: bool,
    /// The start of `unread`, as far as it has arrived.
    arrived: Bytes,
    body: BoxStream<'static, Result<Bytes>>,
    /// The time waited so far, and the offset at which that becomes a latency sample.
    sample: Option<(Duration, u64)>,
}

impl Connection {
    pub fn new(reply: OriginReply, source: Source, waited: Duration) -> Self {
        let sampled_at = reply.range.end.min(reply.range.start + u64::from(MAX_PIECE));
        let sample = (source == Source::Origin).then_some((waited, sampled_at));
        let (is_overlong, is_inherited, arrived) = Default::default();
        Self { unread: reply.range, source, is_overlong, is_inherited, arrived, body: reply.body, sample }
    }

    /// The part of the next chunk that is `wanted`, which must start within `unread`. It may be empty.
    pub async fn next(
        &mut self,
        wanted: &Range<u64>,
        store: &Store,
        retry: &Retry,
        name: &ObjectName,
    ) -> Result<Bytes> {
        let start = self.unread.start;
        if self.arrived.is_empty() {
            let started = Instant::now();
            self.arrived = retry.timed(name, self.body.try_next()).await?.ok_or_else(|| {
                Error::new(ErrorKind::Unavailable, format!("the origin cut {name} short at byte {start}"))
            })?;
            self.account(store, started.elapsed());
        }
        self.unread.start = (start + self.arrived.len() as u64).min(self.unread.end).min(wanted.end);
        let mut chunk = self.arrived.split_to((self.unread.start - start) as usize);
        chunk.advance((wanted.start - start).min(chunk.len() as u64) as usize);
        Ok(chunk)
    }

    fn account(&mut self, store: &Store, elapsed: Duration) {
        let length = self.arrived.len() as u64;
        match self.source {
            Source::Origin => store.count(Counter::OriginBytes, length),
            _ => store.count(Counter::DataCacheReadPeerTimer, elapsed.as_nanos() as u64),
        }
        if let Some((waited, _)) = &mut self.sample {
            *waited += elapsed;
        }
        if let Some((waited, _)) = self.sample.take_if(|(_, offset)| *offset <= self.unread.start + length) {
            store.0.latency.record(waited);
        }
    }
}
