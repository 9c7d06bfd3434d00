//! Reading many ranges of one version at once, in one round trip.
//!
//! Ranges that no whole block separates form a span, which takes one request when it is cold. Each span
//! finds the version for itself, so that none waits for another, and they must agree at the end.

use std::ops::Range;

use bytes::Bytes;
use futures::future::try_join_all;
use futures::stream::{self, StreamExt, TryStreamExt};

use crate::read::{Body, Claim, Download, Fetch, Keep, Need, part_blocks};
use crate::store::MAX_RESTARTS;
use crate::versions::{self, Resolved};
use crate::{ByteRange, Counter, Error, ErrorKind, Get, Object, Result, Store, VersionKey};

const SPANS_AT_ONCE: usize = 16;

/// Ranges stop being gathered into one span at this length.
const MAX_SPAN_BYTES: u64 = 4 << 20;

struct Span {
    whole: Range<u64>,
    /// Each range with its place in the caller's list.
    members: Vec<(usize, Range<u64>)>,
}

/// The version that a span was read from, and each member's bytes with its place.
type Pieces = (VersionKey, Vec<(usize, Bytes)>);

impl Store {
    /// Reads `ranges`, each cut to the object's end, from one version of it.
    pub(crate) async fn get_ranges(&self, key: &str, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        let spans = gather(ranges, self.shared().block_size);
        let mut restarts = 0;
        loop {
            match self.read_spans(key, &spans, ranges.len()).await {
                Err(error) if error.kind() == ErrorKind::VersionChanged && restarts < MAX_RESTARTS => {
                    restarts += 1
                }
                result => return result,
            }
        }
    }

    async fn read_spans(&self, key: &str, spans: &[Span], count: usize) -> Result<Vec<Bytes>> {
        let reads: Vec<_> = spans.iter().map(|span| self.read_span(key, span)).collect();
        let mut reads = stream::iter(reads).buffer_unordered(SPANS_AT_ONCE);
        let (mut results, mut agreed) = (vec![Bytes::new(); count], None);
        while let Some((version, pieces)) = reads.try_next().await? {
            if *agreed.get_or_insert(version) != version {
                let message = format!("{} was overwritten while it was being read", self.name_of(key));
                return Err(Error::new(ErrorKind::VersionChanged, message));
            }
            pieces.into_iter().for_each(|(place, bytes)| results[place] = bytes);
        }
        Ok(results)
    }

    async fn read_span(&self, key: &str, span: &Span) -> Result<Pieces> {
        let get = Get { range: Some(span.whole.clone().into()), ..Get::default() };
        if let Some(reason) = self.bypass(key, &self.shared().settings.load()) {
            return self.read_directly(span, self.open_direct(key, &get, reason, None).await?).await;
        }
        let Resolved { version, mut flights, download } = versions::resolve(self, key, &get, true).await?;
        let object = Object::new(self.clone(), version, None);
        if let Some(reason) = object.bypass {
            return self.read_directly(span, self.open_direct(key, &get, reason, download).await?).await;
        }
        // Left to themselves, the members would each fetch their own blocks.
        let (shared, mut blocks) = (self.shared(), object.version.blocks(&span.whole));
        let fetch = Fetch::new(&object, Keep::for_read(&object.options()));
        while span.members.len() > 1 && !blocks.is_empty() {
            let part = blocks.start..blocks.end.min(blocks.start + part_blocks(shared));
            let fetched = flights.iter().any(|flight| flight.number == part.start);
            let claim =
                (!fetched).then(|| fetch.claim(part, |bytes| shared.budget.try_reserve(bytes, Need::Run)));
            blocks.start += match claim {
                Some(Claim::NoRoom) => break,
                Some(Claim::Started(started)) => {
                    flights.extend_from_slice(&started);
                    started.len() as u32
                }
                _ => 1,
            };
        }
        let read = |(place, range): &(usize, Range<u64>)| {
            let (place, body) = (*place, object.stream(cut(&object, range)?).holding(&flights));
            Ok(async move { Ok((place, body.bytes().await?)) })
        };
        let reads = span.members.iter().map(read).collect::<Result<Vec<_>>>()?;
        drop(flights);
        Ok((object.version.key, try_join_all(reads).await?))
    }

    /// Only the members count as read, not the gaps between them.
    async fn read_directly(
        &self,
        span: &Span,
        (object, whole, download): (Object, Range<u64>, Download),
    ) -> Result<Pieces> {
        let bytes = Body::direct(download, false).bytes().await?;
        let slice = |(place, range): &(usize, Range<u64>)| {
            let (range, within) = (cut(&object, range)?, |offset| (offset - whole.start) as usize);
            self.count(Counter::RemoteReadBytes, range.end - range.start);
            Ok((*place, bytes.slice(within(range.start)..within(range.end))))
        };
        Ok((object.version.key, span.members.iter().map(slice).collect::<Result<_>>()?))
    }
}

fn cut(object: &Object, range: &Range<u64>) -> Result<Range<u64>> {
    Get { range: Some(ByteRange::Bounded(range.clone())), ..Get::default() }.select(&object.version)
}

/// Empty ranges need no reading, and are left out.
fn gather(ranges: &[Range<u64>], block_size: u64) -> Vec<Span> {
    let mut sorted: Vec<_> =
        ranges.iter().cloned().enumerate().filter(|(_, range)| range.start != range.end).collect();
    sorted.sort_unstable_by_key(|(_, range)| range.start);
    let mut spans = Vec::<Span>::new();
    for (place, range) in sorted {
        let joins = |span: &&mut Span| {
            range.start / block_size <= span.whole.end.div_ceil(block_size)
                && range.end.saturating_sub(span.whole.start) <= MAX_SPAN_BYTES
        };
        match spans.last_mut().filter(joins) {
            Some(span) => {
                span.whole.end = span.whole.end.max(range.end);
                span.members.push((place, range));
            }
            None => spans.push(Span { whole: range.clone(), members: vec![(place, range)] }),
        }
    }
    spans
}
