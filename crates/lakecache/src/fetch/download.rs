//! Delivers exactly one range of exactly one version, from a peer or the origin.
//!
//! It resumes a body that breaks off or stalls. It does not trust the origin to honour ranges or preconditions.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::reply::OpenReply;
use crate::counters::Tally;
use crate::info::Validator;
use crate::origin::{Backoff, OriginClient};
use crate::peers::{PeerAnswer, PeerBytes, PeerClient, Source};
use crate::version::{ObjectName, Version};
use crate::{
    ByteRange, Counter, Error, ErrorKind, OriginReply, OriginRequest, ResolvedOptions, Result, Tier,
};

/// A body counts as stalled after this many times the hedge delay.
const STALL_FACTOR: u32 = 3;

/// One version of an object, and where its bytes come from.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub origin: &'a Arc<OriginClient>,
    pub version: &'a Arc<Version>,
    /// The version id that the caller named.
    pub version_id: Option<&'a str>,
    pub options: ResolvedOptions,
}

/// Is told how the origin answers downloads, which reveals overwrites, deletes and changes of access.
pub(crate) trait OriginObserver: Send + Sync {
    /// Called before a request. The result is handed back to [`on_success`](Self::on_success).
    fn before_request(&self) -> u64;
    fn on_success(&self, version: &Version, before: u64);
    fn on_failure(&self, version: &Version, version_id: Option<&str>, error: &Error);
}

pub(crate) struct Download {
    origin: Arc<OriginClient>,
    version: Arc<Version>,
    version_id: Option<Box<str>>,
    /// What is still to be delivered.
    wanted: Range<u64>,
    reply: Option<OpenReply>,
    /// The rest of another download's reply, which is used in place of the first request to the origin.
    continued: Option<OpenReply>,
    /// The cluster to ask first, until one of its replies breaks off.
    peers: Option<PeerClient>,
    observer: Option<Arc<dyn OriginObserver>>,
    /// Who sent the last bytes, or failed to.
    source: Source,
    /// The ranges that the sending peer had to fetch from the origin.
    peer_misses: Vec<Range<u64>>,
    has_delivered: bool,
    backoff: Backoff,
}

impl Download {
    /// Nothing is sent until [`next`](Self::next).
    pub fn new(target: Target<'_>, range: Range<u64>) -> Self {
        Self::of(target.origin, target.version.clone(), target.version_id, range)
    }

    pub fn of(
        origin: &Arc<OriginClient>,
        version: Arc<Version>,
        version_id: Option<&str>,
        wanted: Range<u64>,
    ) -> Self {
        Self {
            origin: origin.clone(),
            version,
            version_id: version_id.map(Box::from),
            wanted,
            reply: None,
            continued: None,
            peers: None,
            observer: None,
            source: Source::Origin,
            peer_misses: Vec::new(),
            has_delivered: false,
            backoff: origin.backoff(),
        }
    }

    /// Asks the origin for a range of whichever version it has, and stays with that version.
    /// Call [`set_range`](Self::set_range) next. Without `retries`, it makes one attempt.
    pub async fn from_origin(
        origin: &Arc<OriginClient>,
        name: &ObjectName,
        version_id: Option<&str>,
        range: Option<ByteRange>,
        retries: bool,
    ) -> Result<Self> {
        let request = OriginRequest { key: &name.key, range: range.clone(), if_match: None, version_id };
        let (reply, waited) =
            if retries { origin.get(request).await? } else { origin.get_once(request).await? };
        let asked = range.and_then(|range| range.resolve(reply.info.size));
        let mut download = Self::from_reply(origin, name, version_id, reply, Source::Origin, waited);
        if let Some((reply, asked)) = download.reply.as_mut().zip(asked) {
            reply.is_overlong = reply.unread.end > asked.end;
        }
        Ok(download)
    }

    /// Like [`from_origin`](Self::from_origin), from the range's owner. `None` if that is this node, or fails.
    pub async fn from_owner(
        origin: &Arc<OriginClient>,
        peers: &PeerClient,
        name: &ObjectName,
        version_id: Option<&str>,
        range: &Range<u64>,
    ) -> Option<Self> {
        let started = Instant::now();
        let PeerBytes { reply, misses } = peers.get_current(name, version_id, range).await?;
        let waited = count_peer_wait(&origin.tally, started);
        Some(Self {
            peer_misses: misses,
            ..Self::from_reply(origin, name, version_id, reply, Source::Owner, waited)
        })
    }

    fn from_reply(
        origin: &Arc<OriginClient>,
        name: &ObjectName,
        version_id: Option<&str>,
        reply: OriginReply,
        source: Source,
        waited: Duration,
    ) -> Self {
        let block_size = origin.settings().datacache_block_size();
        let version = Arc::new(Version::new(name.clone(), reply.info.clone(), block_size));
        Self {
            reply: Some(OpenReply::new(reply, source, waited)),
            ..Self::of(origin, version, version_id, 0..0)
        }
    }

    pub(super) fn with_peers(self, peers: Option<PeerClient>) -> Self {
        Self { peers, ..self }
    }

    pub(super) fn with_observer(self, observer: Arc<dyn OriginObserver>) -> Self {
        Self { observer: Some(observer), ..self }
    }

    /// For a caller that has another source.
    pub fn without_retries(self) -> Self {
        Self { backoff: Backoff::NO_RETRIES, ..self }
    }

    pub fn source(&self) -> Source {
        self.source
    }

    /// The tier that the last bytes, at `offset`, are counted under. A peer's miss counts as the origin.
    pub fn tier_at(&self, offset: u64) -> Tier {
        let is_miss =
            self.source == Source::Origin || self.peer_misses.iter().any(|miss| miss.contains(&offset));
        if is_miss { Tier::Origin } else { Tier::Peer }
    }

    pub fn tally(&self) -> &Tally {
        &self.origin.tally
    }

    pub fn version(&self) -> &Arc<Version> {
        &self.version
    }

    /// Whether the open reply holds all of `range`.
    pub fn covers(&self, range: &Range<u64>) -> bool {
        let covers = |reply: &OpenReply| reply.unread.start <= range.start && range.end <= reply.unread.end;
        self.reply.as_ref().is_some_and(covers)
    }

    /// Whether the origin ignored the range, and is sending what comes after it too.
    pub(super) fn is_overlong(&self) -> bool {
        self.reply.as_ref().is_some_and(|reply| reply.is_overlong)
    }

    /// Takes the unread rest of a reply that goes past the requested range.
    pub(super) fn take_overlong_reply(&mut self) -> Option<OpenReply> {
        self.reply.take().filter(|reply| reply.is_overlong).or(self.continued.take())
    }

    /// Continues an overlong reply that another download began.
    pub(super) fn continue_reply(&mut self, mut rest: OpenReply) {
        rest.is_continued = true;
        self.continued = Some(rest);
    }

    /// Sets the bytes to deliver.
    pub fn set_range(&mut self, range: Range<u64>) {
        self.reply.take_if(|reply| !reply.unread.contains(&range.start));
        self.wanted = range;
    }

    pub fn remaining(&self) -> u64 {
        self.wanted.end - self.wanted.start
    }

    /// The next bytes, never empty, or `None` once all were delivered.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        while !self.wanted.is_empty() {
            match self.receive().await {
                Ok(bytes) if bytes.is_empty() => {}
                Ok(bytes) => return Ok(Some(bytes)),
                Err(error) => self.retry_after(error).await?,
            }
        }
        Ok(None)
    }

    /// Without a validator, the rest of a body could be that of another version.
    fn is_resumable(&self) -> bool {
        self.version.is_identifiable(self.origin.settings().trust_modification_time())
    }

    async fn retry_after(&mut self, error: Error) -> Result<()> {
        self.reply = None;
        if self.source != Source::Origin {
            self.peers = None;
            return Ok(());
        }
        if let Some(observer) = &self.observer {
            observer.on_failure(&self.version, self.version_id.as_deref(), &error);
        }
        if self.has_delivered && !self.is_resumable() {
            return Err(error);
        }
        self.origin.retry_after(error, &mut self.backoff).await
    }

    /// Takes one chunk off the wire, and returns the part of it that is wanted.
    async fn receive(&mut self) -> Result<Bytes> {
        let mut reply = match self.reply.take() {
            Some(reply) => reply,
            None => self.send_request().await?,
        };
        self.source = reply.source;
        let may_hedge = reply.source == Source::Origin && !reply.is_overlong && self.is_resumable();
        let rest = self.wanted.start..self.wanted.end.min(reply.unread.end);
        let origin = &*self.origin;
        let version = &*self.version;
        let version_id = self.version_id.as_deref();
        let hedge = async move {
            may_hedge.then(|| origin.time_to_hedge(STALL_FACTOR))?.await;
            Box::pin(get_pinned(origin, version, version_id, rest, None)).await.ok()
        };
        let received = tokio::select! {
            biased;
            received = reply.next(&self.wanted, &self.origin, &self.version.name) => received,
            Some(second) = hedge => {
                self.reply = Some(second);
                return Ok(Bytes::new());
            }
        };
        let bytes = match received {
            // The origin may have closed an idle reply, which is no failure of this download.
            Err(_) if reply.is_continued => return Ok(Bytes::new()),
            bytes => bytes?,
        };
        if !bytes.is_empty() {
            self.wanted.start += bytes.len() as u64;
            self.has_delivered = true;
            self.backoff.reset();
        }
        self.reply = Some(reply).filter(|reply| !reply.unread.is_empty());
        Ok(bytes)
    }

    async fn send_request(&mut self) -> Result<OpenReply> {
        let mut range = self.wanted.clone();
        if let Some(peers) = &self.peers {
            let started = Instant::now();
            match peers.get(&self.version, self.version_id.as_deref(), &range).await {
                PeerAnswer::Found(PeerBytes { reply, misses }, source) => {
                    self.peer_misses = misses;
                    return Ok(OpenReply::new(reply, source, count_peer_wait(self.tally(), started)));
                }
                PeerAnswer::Missing { until } => range.end = until,
            }
        }
        self.source = Source::Origin;
        if let Some(reply) = self.continued.take().filter(|reply| reply.unread.contains(&range.start)) {
            return Ok(reply);
        }
        let version_id = self.version_id.as_deref();
        let mut reply =
            get_pinned(&self.origin, &self.version, version_id, range, self.observer.as_deref()).await?;
        reply.is_overlong = reply.unread.end > self.wanted.end;
        Ok(reply)
    }
}

/// Asks the origin once for `range` of this version, and verifies that the reply is that.
async fn get_pinned(
    origin: &OriginClient,
    version: &Version,
    version_id: Option<&str>,
    range: Range<u64>,
    observer: Option<&dyn OriginObserver>,
) -> Result<OpenReply> {
    let Version { name, info, .. } = version;
    // Reading by version id takes a permission of its own, so it is used only where there is no ETag.
    let (if_match, own_id) = match info.validator() {
        Some(Validator::Etag(_)) => (info.etag.as_deref(), None),
        Some(Validator::VersionId(id)) => (None, Some(id)),
        _ => (None, None),
    };
    let request = OriginRequest {
        key: &name.key,
        range: Some(range.clone().into()),
        if_match,
        version_id: version_id.or(own_id),
    };
    let changed = || {
        let message = format!("{name} was overwritten while it was being read; read it again");
        Error::new(ErrorKind::VersionChanged, message)
    };
    let before = observer.map_or(0, OriginObserver::before_request);
    let (reply, waited) = match origin.get_once(request).await {
        // The range is within our version, so only another one can lack it.
        Err(error) if matches!(error.kind(), ErrorKind::VersionChanged | ErrorKind::InvalidRange) => {
            return Err(changed());
        }
        answer => answer?,
    };
    let is_same = info.is_same_version(&reply.info);
    #[cfg(test)]
    let is_same = is_same || crate::simulation::is_disabled(crate::simulation::Defence::VersionCheck);
    if !is_same {
        return Err(changed());
    }
    if !reply.range.contains(&range.start) {
        let message = format!("the origin sent bytes {:?} of {name} for {range:?}", reply.range);
        return Err(Error::new(ErrorKind::Unavailable, message));
    }
    if let Some(observer) = observer {
        observer.on_success(version, before);
    }
    Ok(OpenReply::new(reply, Source::Origin, waited))
}

fn count_peer_wait(tally: &Tally, started: Instant) -> Duration {
    let waited = started.elapsed();
    tally.add(Counter::DataCacheReadPeerTimer, waited.as_nanos() as u64);
    tally.node.observe(Tier::Peer, waited, 1);
    waited
}
