//! The body of one reply from the origin or a peer, as it arrives.

use std::ops::Range;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures::TryStreamExt;
use futures::stream::BoxStream;
use tokio::time::Instant;

use crate::blocks::MAX_PIECE;
use crate::origin::OriginClient;
use crate::peers::Source;
use crate::version::ObjectName;
use crate::{Counter, Error, ErrorKind, OriginReply, Result};

pub(super) struct OpenReply {
    /// The bytes of the object that the reply has yet to deliver.
    pub unread: Range<u64>,
    pub source: Source,
    /// It goes on past the range that was asked for.
    pub is_overlong: bool,
    /// Another download began it, and it may have been idle since.
    pub is_continued: bool,
    /// The start of `unread`, as far as it has arrived.
    buffered: Bytes,
    body: BoxStream<'static, Result<Bytes>>,
    /// The time waited so far, and the offset at which that becomes a sample of the origin's latency.
    sample: Option<(Duration, u64)>,
}

impl OpenReply {
    /// `waited` is how long the headers took.
    pub fn new(reply: OriginReply, source: Source, waited: Duration) -> Self {
        let sampled_at = reply.range.end.min(reply.range.start + u64::from(MAX_PIECE));
        Self {
            unread: reply.range,
            source,
            is_overlong: false,
            is_continued: false,
            buffered: Bytes::new(),
            body: reply.body,
            sample: (source == Source::Origin).then_some((waited, sampled_at)),
        }
    }

    /// The part of the next chunk that is `wanted`, which must start within `unread`. It may be empty.
    pub async fn next(
        &mut self,
        wanted: &Range<u64>,
        origin: &OriginClient,
        name: &ObjectName,
    ) -> Result<Bytes> {
        let start = self.unread.start;
        if self.buffered.is_empty() {
            let started = Instant::now();
            self.buffered = origin.with_timeout(&name.key, self.body.try_next()).await?.ok_or_else(|| {
                Error::new(ErrorKind::Unavailable, format!("the origin cut {name} short at byte {start}"))
            })?;
            self.count(origin, started.elapsed());
        }
        self.unread.start = (start + self.buffered.len() as u64).min(self.unread.end).min(wanted.end);
        let mut chunk = self.buffered.split_to((self.unread.start - start) as usize);
        chunk.advance((wanted.start - start).min(chunk.len() as u64) as usize);
        Ok(chunk)
    }

    fn count(&mut self, origin: &OriginClient, elapsed: Duration) {
        let length = self.buffered.len() as u64;
        match self.source {
            Source::Origin => origin.tally.add(Counter::OriginBytes, length),
            _ => origin.tally.add(Counter::DataCacheReadPeerTimer, elapsed.as_nanos() as u64),
        }
        if let Some((waited, _)) = &mut self.sample {
            *waited += elapsed;
        }
        if let Some((waited, _)) = self.sample.take_if(|(_, offset)| *offset <= self.unread.start + length) {
            origin.record_latency(waited);
        }
    }
}
