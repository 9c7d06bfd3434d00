//! `get_opts` and `get_ranges`, answered from the cache.

use std::ops::Range;

use bytes::Bytes;
use futures::future::{join, try_join_all};
use futures::stream::{self, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{GetOptions, GetRange, GetResult, GetResultPayload, ObjectStoreExt};

use super::CachedStore;
use super::convert::byte_range;
use crate::{ByteRange, Counter, Error, ErrorKind, Get, Object, Reply, Result};

/// How often `get_ranges` starts again because the object changed under it.
const MAX_RESTARTS: u32 = 4;
const CONCURRENT_SPANS: usize = 16;
/// Ranges stop being gathered into one fetch at this length.
const MAX_SPAN_BYTES: u64 = 8 << 20;

impl CachedStore {
    pub(super) async fn read(&self, location: &Path, options: GetOptions) -> object_store::Result<GetResult> {
        let named = options.if_match.as_deref().or(options.if_none_match.as_deref());
        let mut get = Get {
            range: options.range.as_ref().map(byte_range),
            version_id: options.version.as_deref(),
            etag: named.filter(|&etag| etag != "*"),
        };
        let result = |object: &Object, range, body| {
            let meta = object.info().to_meta(location);
            options.check_preconditions(&meta)?;
            let attributes = object.info().to_attributes();
            Ok(GetResult { payload: GetResultPayload::Stream(body), meta, range, attributes })
        };
        // These two conditions are expected to fail, so no body is fetched before they are known to hold.
        if options.head || options.if_none_match.is_some() || options.if_modified_since.is_some() {
            let object = self.store.head(location.as_ref(), get.clone()).await;
            let object = object.map_err(|error| error.into_store(location))?;
            let range = get.range.as_ref().and_then(|range| range.resolve(object.size()));
            let described = result(&object, range.unwrap_or(0..object.size()), stream::empty().boxed())?;
            if options.head {
                return Ok(described);
            }
            get.etag = None;
        }
        match self.store.get(location.as_ref(), get).await {
            Ok(Reply { object, range, body }) => {
                let location = location.clone();
                result(&object, range, body.map_err(move |error| error.into_store(&location)).boxed())
            }
            // Stores disagree on what selects nothing: to some, a suffix of an empty object is no error.
            Err(error) if error.kind() == ErrorKind::InvalidRange => {
                let direct = self.inner.get_opts(location, options.clone()).await?;
                if options.version.is_none() {
                    self.observe(&direct.meta);
                }
                Ok(direct)
            }
            Err(error) => Err(error.into_store(location)),
        }
    }

    pub(super) async fn read_ranges(
        &self,
        location: &Path,
        ranges: &[Range<u64>],
    ) -> object_store::Result<Vec<Bytes>> {
        match ranges {
            [] => return Ok(Vec::new()),
            [range] if GetRange::from(range.clone()).is_valid().is_ok() => {
                return Ok(vec![self.get_range(location, range.clone()).await?]);
            }
            _ => {}
        }
        let mut restarts = 0;
        loop {
            match async { read_all(&self.open(location).await?, ranges).await }.await {
                Err(error) if error.kind() == ErrorKind::VersionChanged && restarts < MAX_RESTARTS => {
                    restarts += 1
                }
                result => return result.map_err(|error| error.into_store(location)),
            }
        }
    }
}

/// Ranges that no whole block separates, each with its place in the caller's list.
struct Span {
    whole: Range<u64>,
    members: Vec<(usize, Range<u64>)>,
}

async fn read_all(object: &Object, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
    let reads: Vec<_> = spans(object, ranges)?.into_iter().map(|span| read_span(object, span)).collect();
    let mut reads = stream::iter(reads).buffer_unordered(CONCURRENT_SPANS);
    let mut results = vec![Bytes::new(); ranges.len()];
    while let Some(pieces) = reads.try_next().await? {
        pieces.into_iter().for_each(|(place, bytes)| results[place] = bytes);
    }
    Ok(results)
}

fn spans(object: &Object, ranges: &[Range<u64>]) -> Result<Vec<Span>> {
    let mut sorted: Vec<_> =
        ranges.iter().enumerate().filter(|(_, range)| range.start != range.end).collect();
    sorted.sort_unstable_by_key(|(_, range)| range.start);
    let mut spans = Vec::<Span>::new();
    for (place, range) in sorted {
        let range = ByteRange::Bounded(range.clone()).resolve(object.size()).ok_or_else(|| {
            let (size, key) = (object.size(), object.key());
            Error::new(
                ErrorKind::InvalidRange,
                format!("the range {range:?} selects nothing of the {size} bytes of {key}"),
            )
        })?;
        let joins = |span: &&mut Span| {
            range.start / object.block_size() <= span.whole.end.div_ceil(object.block_size())
                && range.end - span.whole.start <= MAX_SPAN_BYTES
        };
        match spans.last_mut().filter(joins) {
            Some(span) => {
                span.whole.end = span.whole.end.max(range.end);
                span.members.push((place, range));
            }
            None => spans.push(Span { whole: range.clone(), members: vec![(place, range)] }),
        }
    }
    Ok(spans)
}

/// A cold span takes one request, and only its members count as read.
async fn read_span(object: &Object, Span { whole, members }: Span) -> Result<Vec<(usize, Bytes)>> {
    let read = async |(place, range): &(usize, Range<u64>)| Ok((*place, object.read(range.clone()).await?));
    if members.len() == 1 || object.is_cached(whole.clone()) {
        return try_join_all(members.iter().map(read)).await;
    }
    if object.is_cacheable() {
        // The peek starts the fetch, and the reads wait for the same one. They report any failure.
        return join(object.peek(whole), try_join_all(members.iter().map(read))).await.1;
    }
    let bytes = object.peek(whole.clone()).await?;
    let served = members.iter().map(|(_, range)| range.end - range.start).sum();
    object.store().count(Counter::BytesRead, served);
    object.store().count(Counter::RemoteReadBytes, served);
    let within = |offset| (offset - whole.start) as usize;
    Ok(members
        .into_iter()
        .map(|(place, range)| (place, bytes.slice(within(range.start)..within(range.end))))
        .collect())
}
