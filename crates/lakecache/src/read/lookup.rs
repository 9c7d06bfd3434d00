//! Finds the version that a read gets, in at most one round trip that readers share.
//!
//! If the read's first block may be cached, the check is a HEAD. Otherwise it is the read's own first
//! GET, and the version comes from that reply.

use std::ops::Range;
use std::sync::Arc;

use super::check::{self, Guess};
use super::path::CheckAnswer;
use super::{Context, folder_check};
use crate::fetch::{Download, Flight};
use crate::info::strong_etag;
use crate::version::Version;
use crate::versions::{Check, CheckRequest, Found, Freshness, Moment, Validity};
use crate::{ByteRange, Counter, Error, ErrorKind, Result};

/// A reader needs another check if the one that it waited for was too old, or was dropped with its runtime.
const MAX_ATTEMPTS: u32 = 8;

/// What a caller asks of an object.
#[derive(Debug, Default, Clone)]
pub struct Get<'a> {
    /// Without one, the whole object.
    pub range: Option<ByteRange>,
    /// Without one, the current version.
    pub version_id: Option<&'a str>,
    /// An ETag that the caller expects. If the cached version has another, it is checked first.
    pub etag: Option<&'a str>,
}

impl Get<'_> {
    pub(super) fn select(&self, version: &Version) -> Result<Range<u64>> {
        let size = version.info.size;
        let Some(range) = &self.range else { return Ok(0..size) };
        range.resolve(size).ok_or_else(|| {
            let message =
                format!("the range {range:?} selects nothing of the {size} bytes of {}", version.name);
            Error::new(ErrorKind::InvalidRange, message)
        })
    }
}

pub(crate) struct Resolved {
    pub version: Arc<Version>,
    /// Blocks that the check fetched.
    pub flights: Vec<Arc<Flight>>,
    /// The check's open reply, if the object turned out not to be cacheable.
    pub download: Option<Box<Download>>,
}

impl From<Arc<Version>> for Resolved {
    fn from(version: Arc<Version>) -> Self {
        Self { version, flights: Vec::new(), download: None }
    }
}

/// The version that `get` is to be answered from. With `for_body`, its bytes will be read.
pub(crate) async fn resolve(
    context: &Arc<Context>,
    key: &str,
    get: &Get<'_>,
    for_body: bool,
) -> Result<Resolved> {
    let freshness = context.begin_read(key, (for_body, &get.range));
    resolve_with(context, key, get, for_body, freshness).await
}

/// Like [`resolve`], for one of several parts of a read that has begun.
pub(super) async fn resolve_with(
    context: &Arc<Context>,
    key: &str,
    get: &Get<'_>,
    for_body: bool,
    freshness: Freshness,
) -> Result<Resolved> {
    let lookup = VersionLookup { context, key, get, freshness };
    if context.has_own_rights {
        return Box::pin(lookup.find_allowed(for_body)).await;
    }
    lookup.find_or_check(for_body).await
}

struct VersionLookup<'a> {
    context: &'a Arc<Context>,
    key: &'a str,
    get: &'a Get<'a>,
    freshness: Freshness,
}

impl VersionLookup<'_> {
    async fn find_or_check(&self, for_body: bool) -> Result<Resolved> {
        if let Some(version) = self.servable() {
            return Ok(version.into());
        }
        let resolved = Box::pin(self.check(for_body)).await;
        self.context.client.mark_active();
        resolved
    }

    /// For a caller with its own credentials. Rights can differ between versions, so the origin must have
    /// let it see the very version that it gets.
    async fn find_allowed(mut self, for_body: bool) -> Result<Resolved> {
        for _ in 0..MAX_ATTEMPTS {
            let allowed =
                self.context.check_own_rights(self.key, self.get.version_id, self.freshness).await?;
            let resolved = self.find_or_check(for_body).await?;
            if allowed.is_same_version(&resolved.version.info) {
                return Ok(resolved);
            }
            self.freshness = Freshness::AlwaysCheck;
        }
        let name = self.context.origin.name_of(self.key);
        Err(Error::new(ErrorKind::VersionChanged, format!("{name} keeps being overwritten; read it again")))
    }

    fn find(&self, version_id: Option<&str>) -> Option<Found> {
        self.context.path.versions.get(self.context.store_name(), self.key, version_id, self.freshness)
    }

    /// A version that may have blocks in the cache, whether or not it is fresh.
    fn hint(&self) -> Option<Arc<Version>> {
        if let Some(found) = self.find(self.get.version_id) {
            return Some(found.version);
        }
        // After a restart only the current version is known, and it may be the one that the caller names.
        let id = self.get.version_id?;
        self.find(None)
            .map(|found| found.version)
            .filter(|current| current.info.version_id.as_deref() == Some(id))
    }

    /// False if the caller expects another version, which may be newer than ours.
    fn has_expected_etag(&self, version: &Version) -> bool {
        self.get.etag.is_none_or(|etag| etag == "*" || strong_etag(etag) == version.info.strong_etag())
    }

    /// The known version, if it may be served without waiting for the origin.
    fn servable(&self) -> Option<Arc<Version>> {
        let found = self.find(self.get.version_id).filter(|found| self.has_expected_etag(&found.version))?;
        match found.validity {
            Validity::Fresh => return Some(found.version),
            Validity::RefreshDue
                if self.get.version_id.is_none()
                    && folder_check::renew(self.context, &found.version.name, self.freshness) =>
            {
                return Some(found.version);
            }
            Validity::RefreshDue => {}
            Validity::Stale if found.unreachable => self.context.count(Counter::StaleReads, 1),
            Validity::Stale | Validity::Expired => return None,
        }
        if !found.is_being_checked {
            check::in_background(self.context, &found.version.name, self.get.version_id);
        }
        Some(found.version)
    }

    /// Joins or starts a check, and waits for it.
    async fn check(&self, mut for_body: bool) -> Result<Resolved> {
        let name = self.context.origin.name_of(self.key);
        let versions = &self.context.path.versions;
        versions.load_from_disk(&name, self.freshness);
        let arrival = Moment::now();
        let is_recent = |sent: Moment, freshness: Freshness| {
            sent > arrival || freshness.judge(sent, arrival.time).is_fresh()
        };
        if self.needs_only_a_check(for_body) {
            folder_check::confirm(self.context, &name, self.freshness).await;
            if let Some(found) = self.find(None).filter(|found| self.has_expected_etag(&found.version))
                && found.confirmed.is_some_and(|sent| is_recent(sent, self.freshness))
            {
                return Ok(found.version.into());
            }
        }
        let mut flights = Vec::<Arc<Flight>>::new();
        for attempt in 0..MAX_ATTEMPTS {
            if let Some(version) = self.servable() {
                return Ok(Resolved { flights, ..version.into() });
            }
            let hint = self.hint();
            let request = if for_body { self.first_request(hint.as_deref()) } else { CheckRequest::Head };
            let suits = |check: &Check<CheckAnswer>, freshness| {
                let recent =
                    is_recent(check.sent, if attempt == 0 { freshness } else { Freshness::AlwaysCheck });
                if request == CheckRequest::Head {
                    // Do not join a GET while we hold flights: it may be waiting for their share of the budget.
                    recent && (flights.is_empty() || check.request == CheckRequest::Head)
                } else {
                    // Join a GET of the same bytes even if it is too old. Its version is then checked again.
                    request.overlaps(&check.request) && (recent || attempt == 0)
                }
            };
            let mut joined =
                versions.join_check(&name, self.get.version_id, request.clone(), self.freshness, suits);
            let is_new_object = attempt == 0 && !for_body && hint.is_none() && self.get.version_id.is_none();
            let guess = if is_new_object { Guess::Tail } else { Guess::Nothing };
            let own = joined.started.take().map(|check| check::start(self.context, &name, check, guess));
            let Some(answer) = joined.answer.wait().await.clone() else { continue };
            let was_sent_after_arrival = joined.sent > arrival;
            match answer {
                Ok((version, fetched)) => {
                    flights.extend(fetched);
                    if was_sent_after_arrival
                        || (is_recent(joined.sent, joined.freshness) && self.has_expected_etag(&version))
                    {
                        let download = own.and_then(|mut reply| reply.try_recv().ok());
                        return Ok(Resolved { version, flights, download });
                    }
                    for_body = false;
                }
                Err(error) => match error.kind() {
                    // The range was another reader's, or was the first blocks of an empty object.
                    ErrorKind::InvalidRange if own.is_none() || self.get.range.is_none() => for_body = false,
                    // A 404 from a check that was sent before this read began is not trusted.
                    ErrorKind::NotFound | ErrorKind::PermissionDenied if !was_sent_after_arrival => {}
                    ErrorKind::Unavailable => return self.servable().map(Resolved::from).ok_or(error),
                    _ => return Err(error),
                },
            }
        }
        let message = format!("checks of {name} keep being cancelled: is their runtime gone?");
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    /// Whether the read is for the current version and its first blocks are cached, so that it needs no GET.
    fn needs_only_a_check(&self, for_body: bool) -> bool {
        let found = self.find(None).filter(|found| self.get.version_id.is_none() && !found.unreachable);
        found.is_some_and(|found| !for_body || self.first_request(Some(&found.version)) == CheckRequest::Head)
    }

    /// What to ask the origin for: the read's first part in whole blocks, or a HEAD if that may be cached.
    fn first_request(&self, hint: Option<&Version>) -> CheckRequest {
        let path = &self.context.path;
        let part_blocks = path.fetcher.part_blocks();
        if let Some(hint) = hint.filter(|hint| self.has_expected_etag(hint)) {
            let selected = self.get.select(hint).unwrap_or_default();
            let blocks = hint.blocks(&selected).take(part_blocks as usize);
            let mut starts = blocks.map(|number| hint.part_in_block(number, &selected).start).peekable();
            let is_cached = |start| path.fetcher.is_cached_or_fetching(hint, &(start..start + 1));
            if starts.peek().is_none() || starts.any(is_cached) {
                return CheckRequest::Head;
            }
        }
        let block = path.blocks.block_size;
        let part = u64::from(part_blocks) * block;
        let peers = self.context.peer_client();
        let (start, end) = match &self.get.range {
            None => (0, u64::MAX),
            Some(ByteRange::From(start)) => (*start, u64::MAX),
            Some(ByteRange::Bounded(range)) => (range.start, range.end),
            Some(ByteRange::Suffix(0)) => return CheckRequest::Head,
            // The size has probably not changed, and with the size the owner can be found.
            Some(ByteRange::Suffix(_)) if peers.is_some() && hint.is_some() => return CheckRequest::Head,
            // Wherever the object ends, this reaches back to a block boundary.
            Some(ByteRange::Suffix(length)) => return CheckRequest::Suffix(part.min(*length) + block - 1),
        };
        let needs_version = peers.as_ref().is_some_and(|peers| peers.needs_version(self.key, start));
        if start >= end || start > u64::MAX / 4 || needs_version {
            return CheckRequest::Head;
        }
        let end = peers.map_or(end, |peers| end.min(peers.stripe_end(start)));
        let start = start - start % block;
        CheckRequest::Range(start..end.min(start + part).next_multiple_of(block))
    }
}
