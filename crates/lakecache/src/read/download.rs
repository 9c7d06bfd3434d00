//! Every byte from the origin or a peer comes through here: exactly the range that was asked, of exactly one
//! version, whatever the origin does with ranges, preconditions and connections.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::connection::{Connection, Source};
use super::retry::Retry;
use crate::info::Validator;
use crate::peers::{Shared, Sharing};
use crate::version::{ObjectName, Version};
use crate::{ByteRange, Counter, Error, ErrorKind, Object, OriginReply, OriginRequest, Result, Store, Tier};

pub(crate) struct Download {
    store: Store,
    version: Arc<Version>,
    version_id: Option<Arc<str>>,
    wanted: Range<u64>,
    connection: Option<Connection>,
    /// Used in place of the first request to the origin.
    inherited: Option<Connection>,
    /// The cluster to ask first, until one of its replies breaks off.
    sharing: Option<Sharing>,
    /// Who sent the last bytes, or failed to.
    source: Source,
    delivered: bool,
    retry: Retry,
}

impl Download {
    /// Will read `range` of the handle's version. Nothing is sent yet.
    pub fn pinned(object: &Object, range: Range<u64>) -> Self {
        Self::new(&object.store, object.version.clone(), object.version_id.clone(), range)
    }

    fn new(store: &Store, version: Arc<Version>, version_id: Option<Arc<str>>, wanted: Range<u64>) -> Self {
        let retry = Retry::new(store);
        Self {
            store: store.clone(),
            version,
            version_id,
            wanted,
            connection: None,
            inherited: None,
            sharing: None,
            source: Source::Origin,
            delivered: false,
            retry,
        }
    }

    /// Asks for a range of whichever version the origin has, and pins that one. [`aim`](Self::aim) follows.
    pub async fn discover(
        store: &Store,
        name: ObjectName,
        version_id: Option<&str>,
        range: Option<ByteRange>,
    ) -> Result<Self> {
        let request = OriginRequest { key: &name.key, range, if_match: None, version_id };
        let (reply, waited) = call(store, &name, version_id, || store.0.origin.get(request.clone())).await?;
        let asked = request.range.and_then(|range| range.resolve(reply.info.size));
        let mut download = Self::answered(store, name, version_id, reply, (Source::Origin, waited));
        if let Some((open, asked)) = download.connection.as_mut().zip(asked) {
            open.is_overlong = open.unread.end > asked.end;
        }
        Ok(download)
    }

    /// Like [`discover`](Self::discover), with one attempt, whose failure says nothing of the object.
    pub async fn try_discover(store: &Store, name: ObjectName, range: ByteRange) -> Option<Self> {
        let get = store.0.origin.get(OriginRequest {
            key: &name.key,
            range: Some(range),
            if_match: None,
            version_id: None,
        });
        let (reply, waited) = attempt(store, &Retry::new(store), &name, get).await.ok()?;
        Some(Self::answered(store, name, None, reply, (Source::Origin, waited)))
    }

    /// Like [`discover`](Self::discover), from the range's owner. `None` if that is this node, or fails.
    pub async fn discover_shared(
        store: &Store,
        name: ObjectName,
        version_id: Option<&str>,
        range: &Range<u64>,
    ) -> Option<Self> {
        let started = Instant::now();
        let reply = Sharing::of(store, store.options())?.discover(&name, version_id, range).await?;
        Some(Self::answered(store, name, version_id, reply, (Source::Owner, timed_peer(store, started))))
    }

    fn answered(
        store: &Store,
        name: ObjectName,
        version_id: Option<&str>,
        reply: OriginReply,
        (source, waited): (Source, Duration),
    ) -> Self {
        let version = Arc::new(Version::new(name, reply.info.clone(), store.shared().block_size));
        let connection = Some(Connection::new(reply, source, waited));
        Self { connection, ..Self::new(store, version, version_id.map(Arc::from), 0..0) }
    }

    /// Asks the cluster before the origin, if `object`'s options allow.
    pub fn shared(self, object: &Object) -> Self {
        Self { sharing: Sharing::of(&object.store, object.options()), ..self }
    }

    pub fn source(&self) -> Source {
        self.source
    }

    /// Asks which version the origin has, without a body.
    pub async fn head(store: &Store, name: ObjectName, version_id: Option<&str>) -> Result<Arc<Version>> {
        let (info, waited) =
            call(store, &name, version_id, || store.0.origin.head(&name.key, version_id)).await?;
        store.0.latency.record(waited);
        Ok(Arc::new(Version::new(name, info, store.shared().block_size)))
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn version(&self) -> &Arc<Version> {
        &self.version
    }

    /// Whether the open reply holds all of `range`.
    pub fn covers(&self, range: &Range<u64>) -> bool {
        (self.connection.as_ref())
            .is_some_and(|open| open.unread.start <= range.start && range.end <= open.unread.end)
    }

    /// Whether the origin ignored the range, and is sending what comes after it too.
    pub(super) fn is_overlong(&self) -> bool {
        self.connection.as_ref().is_some_and(|open| open.is_overlong)
    }

    /// What is left of such a reply.
    pub(super) fn bequeath(&mut self) -> Option<Connection> {
        self.connection.take().filter(|open| open.is_overlong).or(self.inherited.take())
    }

    pub(super) fn inherit(&mut self, mut rest: Connection) {
        rest.is_inherited = true;
        self.inherited = Some(rest);
    }

    /// Sets the bytes to deliver.
    pub fn aim(&mut self, range: Range<u64>) {
        self.connection.take_if(|open| !open.unread.contains(&range.start));
        self.wanted = range;
    }

    pub fn remaining(&self) -> u64 {
        self.wanted.end - self.wanted.start
    }

    /// For a caller that has another source.
    pub fn without_retries(mut self) -> Self {
        self.retry.forbid();
        self
    }

    /// The next bytes, never empty, or `None` once all were delivered.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        while !self.wanted.is_empty() {
            match self.receive().await {
                Ok(bytes) if bytes.is_empty() => {}
                Ok(bytes) => return Ok(Some(bytes)),
                Err(error) => self.recover(error).await?,
            }
        }
        Ok(None)
    }

    async fn recover(&mut self, error: Error) -> Result<()> {
        self.connection = None;
        if self.source != Source::Origin {
            self.sharing = None;
            return Ok(());
        }
        let shared = self.store.shared();
        shared.versions.note_failure(
            &self.version.name,
            self.version_id.as_deref(),
            Some(&self.version),
            &error,
        );
        // Without a validator, the rest could be that of another version.
        if self.delivered && !self.version.is_identifiable(shared.settings.load().trust_modification_time()) {
            return Err(error);
        }
        self.retry.after(&self.store, error).await
    }

    /// Takes one chunk off the wire, and returns the part of it that is wanted.
    async fn receive(&mut self) -> Result<Bytes> {
        let mut open = match self.connection.take() {
            Some(open) => open,
            None => self.connect().await?,
        };
        self.source = open.source;
        let bytes = match open.next(&self.wanted, &self.store, &self.retry, &self.version.name).await {
            // The origin may have tired of it, which is no failure of this download's.
            Err(_) if open.is_inherited => return Ok(Bytes::new()),
            bytes => bytes?,
        };
        if !bytes.is_empty() {
            self.wanted.start += bytes.len() as u64;
            self.delivered = true;
            self.retry.progressed();
        }
        self.connection = Some(open).filter(|open| !open.unread.is_empty());
        Ok(bytes)
    }

    async fn connect(&mut self) -> Result<Connection> {
        let mut range = self.wanted.clone();
        if let Some(sharing) = &self.sharing {
            let started = Instant::now();
            match sharing.fetch(&self.version, self.version_id.as_deref(), &range).await {
                Shared::Found(reply, source) => {
                    return Ok(Connection::new(reply, source, timed_peer(&self.store, started)));
                }
                Shared::Missing { until } => range.end = until,
            }
        }
        self.source = Source::Origin;
        if let Some(open) = self.inherited.take().filter(|open| open.unread.contains(&range.start)) {
            return Ok(open);
        }
        let Version { name, info, .. } = &*self.version;
        // Reading by version id takes a permission of its own, so it is kept for where nothing else pins.
        let (if_match, own_id) = match info.validator() {
            Some(Validator::Etag(_)) => (info.etag.as_deref(), None),
            Some(Validator::VersionId(id)) => (None, Some(id)),
            _ => (None, None),
        };
        let (range, version_id) = (Some(range.into()), self.version_id.as_deref().or(own_id));
        let refusals = self.store.shared().versions.refusals();
        let get = self.store.0.origin.get(OriginRequest { key: &name.key, range, if_match, version_id });
        let changed = || {
            let message = format!("{name} was overwritten while it was being read; read it again");
            Error::new(ErrorKind::VersionChanged, message)
        };
        let (reply, waited) = match attempt(&self.store, &self.retry, name, get).await {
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
        if !reply.range.contains(&self.wanted.start) {
            let message = format!("the origin sent bytes {:?} of {name} for {:?}", reply.range, self.wanted);
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
        self.store.shared().versions.note_allowed(name, refusals);
        let mut open = Connection::new(reply, Source::Origin, waited);
        open.is_overlong = open.unread.end > self.wanted.end;
        Ok(open)
    }
}

/// Counts the wait for a peer's answer.
fn timed_peer(store: &Store, started: Instant) -> Duration {
    let waited = started.elapsed();
    store.count(Counter::DataCacheReadPeerTimer, waited.as_nanos() as u64);
    store.0.tally.node.observe(Tier::Peer, waited, 1);
    waited
}

/// One counted request, and how long its answer took.
async fn attempt<T>(
    store: &Store,
    retry: &Retry,
    name: &ObjectName,
    request: impl Future<Output = Result<T>>,
) -> Result<(T, Duration)> {
    store.count(Counter::OriginRequests, 1);
    let started = Instant::now();
    let answer = retry.timed(name, request).await?;
    let waited = started.elapsed();
    store.0.tally.node.observe(Tier::Origin, waited, 1);
    Ok((answer, waited))
}

/// A request that is pinned to no version, with retries.
async fn call<T, F: Future<Output = Result<T>>>(
    store: &Store,
    name: &ObjectName,
    version_id: Option<&str>,
    request: impl Fn() -> F,
) -> Result<(T, Duration)> {
    let mut retry = Retry::new(store);
    loop {
        match attempt(store, &retry, name, request()).await {
            Ok(answer) => return Ok(answer),
            Err(error) => {
                store.shared().versions.note_failure(name, version_id, None, &error);
                retry.after(store, error).await?;
            }
        }
    }
}
