//! Reading many ranges of one version at once, in one round trip.
//!
//! Ranges that no whole block separates form a span, which takes one request when it is cold. Each span
//! finds the version for itself, so that none waits for another, and they must agree at the end.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::try_join_all;
use futures::stream::{self, StreamExt, TryStreamExt};

use super::get::{MAX_RESTARTS, open_direct};
use super::lookup::resolve_with;
use super::{Body, Context, Get, Object, Resolved};
use crate::budget::Demand;
use crate::fetch::{Claim, Download, FetchOptions};
use crate::versions::Freshness;
use crate::{ByteRange, Counter, Error, ErrorKind, Result, VersionKey};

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

/// Reads `ranges`, each cut to the object's end, from one version of it.
pub(crate) async fn get_ranges(
    context: &Arc<Context>,
    key: &str,
    ranges: &[Range<u64>],
) -> Result<Vec<Bytes>> {
    let spans = gather(ranges, context.path.blocks.block_size);
    let freshness = context.begin_read(key, ranges);
    let mut restarts = 0;
    loop {
        match read_spans(context, key, &spans, ranges.len(), freshness).await {
            Err(error) if error.kind() == ErrorKind::VersionChanged && restarts < MAX_RESTARTS => {
                restarts += 1
            }
            result => {
                context.client.mark_active();
                return result;
            }
        }
    }
}

async fn read_spans(
    context: &Arc<Context>,
    key: &str,
    spans: &[Span],
    count: usize,
    freshness: Freshness,
) -> Result<Vec<Bytes>> {
    let reads: Vec<_> = spans.iter().map(|span| read_span(context, key, span, freshness)).collect();
    let mut reads = stream::iter(reads).buffer_unordered(SPANS_AT_ONCE);
    let mut results = vec![Bytes::new(); count];
    let mut agreed = None;
    while let Some((version, pieces)) = reads.try_next().await? {
        if *agreed.get_or_insert(version) != version {
            let message = format!("{} was overwritten while it was being read", context.origin.name_of(key));
            return Err(Error::new(ErrorKind::VersionChanged, message));
        }
        pieces.into_iter().for_each(|(place, bytes)| results[place] = bytes);
    }
    Ok(results)
}

async fn read_span(context: &Arc<Context>, key: &str, span: &Span, freshness: Freshness) -> Result<Pieces> {
    let get = Get { range: Some(span.whole.clone().into()), ..Get::default() };
    if let Some(reason) = context.bypass(key) {
        return read_directly(context, span, open_direct(context, key, &get, reason, None).await?).await;
    }
    let Resolved { version, mut flights, download } =
        resolve_with(context, key, &get, true, freshness).await?;
    let object = Object::new(context.clone(), version, None);
    if let Some(reason) = object.bypass {
        return read_directly(context, span, open_direct(context, key, &get, reason, download).await?).await;
    }
    // Fetch the span in merged requests. Otherwise each range would fetch its own blocks.
    let path = &context.path;
    let target = object.target();
    let options = FetchOptions::for_read(&target.options);
    let mut blocks = object.version.blocks(&span.whole);
    let is_missing =
        |(_, range): &(usize, Range<u64>)| !path.fetcher.is_cached_or_fetching(&object.version, range);
    let merges = span.members.len() > 1 && span.members.iter().any(is_missing);
    while merges && !blocks.is_empty() {
        let part = blocks.start..blocks.end.min(blocks.start + path.fetcher.part_blocks());
        let fetched = flights.iter().any(|flight| flight.number == part.start);
        let claim = (!fetched).then(|| {
            path.fetcher
                .claim(target, part, options, |bytes| path.budget.try_reserve(bytes, Demand::Adjacent))
        });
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
        let place = *place;
        let body = object.stream(cut(&object, range)?).holding(&flights);
        Ok(async move { Ok((place, body.bytes().await?)) })
    };
    let reads = span.members.iter().map(read).collect::<Result<Vec<_>>>()?;
    drop(flights);
    Ok((object.version.key, try_join_all(reads).await?))
}

/// Only the members count as read, not the gaps between them.
async fn read_directly(
    context: &Arc<Context>,
    span: &Span,
    (object, whole, download): (Object, Range<u64>, Download),
) -> Result<Pieces> {
    let bytes = Body::direct(download, false).bytes().await?;
    let slice = |(place, range): &(usize, Range<u64>)| {
        let range = cut(&object, range)?;
        let within = |offset| (offset - whole.start) as usize;
        context.count(Counter::RemoteReadBytes, range.end - range.start);
        Ok((*place, bytes.slice(within(range.start)..within(range.end))))
    };
    Ok((object.version.key, span.members.iter().map(slice).collect::<Result<_>>()?))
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
