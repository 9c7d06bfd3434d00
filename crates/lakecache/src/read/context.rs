//! One caller's origin, options, counters and scan. Each of that caller's reads carries it.

use std::sync::Arc;
use std::time::Duration;

use super::ReadPath;
use crate::counters::{Counters, Tally};
use crate::fetch::Download;
use crate::origin::OriginClient;
use crate::peers::{Command, Outcome, PeerClient};
use crate::version::{ObjectName, Version};
use crate::versions::{Client, Freshness, MAX_LAG, Moment};
use crate::{ByteRange, Counter, ObjectInfo, Origin, ReadOptions, ResolvedOptions, Result, Settings};

#[derive(Clone)]
pub(crate) struct Context {
    pub path: Arc<ReadPath>,
    pub origin: Arc<OriginClient>,
    pub options: ReadOptions,
    pub client: Arc<Client>,
    /// The origin has this caller's own credentials, so checks by other callers do not show its right to read.
    pub has_own_rights: bool,
}

impl Context {
    pub fn new(path: Arc<ReadPath>, name: &str, origin: Arc<dyn Origin>, options: ReadOptions) -> Self {
        let tally = Tally { node: path.counters.clone(), scope: None };
        let origin = Arc::new(OriginClient::new(name, origin, path.settings.clone(), tally));
        let client = Arc::new(Client::inferred(path.clients.hash(Moment::now())));
        Self { path, origin, options, client, has_own_rights: false }
    }

    /// The same store with counters of its own, and with what `options` sets overridden.
    pub fn scoped(&self, options: ReadOptions) -> Self {
        let tally = Tally { node: self.path.counters.clone(), scope: Some(Arc::new(Counters::new(1))) };
        Self {
            origin: Arc::new(self.origin.with_tally(tally)),
            options: options.over(&self.options),
            ..self.clone()
        }
    }

    pub fn store_name(&self) -> &str {
        &self.origin.name
    }

    pub fn tally(&self) -> &Tally {
        &self.origin.tally
    }

    pub fn count(&self, counter: Counter, amount: u64) {
        self.tally().add(counter, amount);
    }

    pub fn resolved_options(&self) -> ResolvedOptions {
        self.options.resolve(&self.path.settings.load())
    }

    pub fn version_of(&self, key: &str, info: ObjectInfo) -> Arc<Version> {
        Arc::new(Version::new(self.origin.name_of(key), info, self.path.blocks.block_size))
    }

    /// `bucket/key`, which the path settings match. The bucket is the last segment of the store's name.
    fn path_of(&self, key: &str) -> String {
        let bucket = crate::version::bucket_of(self.store_name());
        format!("{bucket}/{key}")
    }

    pub fn is_excluded(&self, key: &str, settings: &Settings) -> bool {
        !settings.exclude_paths().is_empty() && settings.exclude_paths().matches(&self.path_of(key))
    }

    /// Why reads of `key` bypass the cache, if they do.
    pub fn bypass(&self, key: &str) -> Option<Counter> {
        let settings = self.path.settings.load();
        if !self.options.resolve(&settings).scan {
            return Some(Counter::BypassDisabled);
        }
        self.is_excluded(key, &settings).then_some(Counter::BypassExcluded)
    }

    /// Which earlier checks a read of `key` accepts, unless its scan decides that.
    pub fn freshness_by_settings(&self, key: &str) -> Option<Freshness> {
        Freshness::by_settings(key, || self.path_of(key), &self.path.settings.load())
    }

    /// Records a read as a part of the caller's scan, and returns which earlier checks it accepts.
    /// `request` tells it from the caller's other reads of the same key.
    pub fn begin_read(&self, key: &str, request: impl std::hash::Hash) -> Freshness {
        // A peer uses our answer as its own check, so ours must be sent after the peer asked.
        if self.options.is_for_peer() {
            return Freshness::AlwaysCheck;
        }
        let by_settings = self.freshness_by_settings(key);
        if by_settings == Some(Freshness::Immutable) {
            // This read needs no check, but the pause before it must still end the client's scan.
            self.begin_listing();
        }
        by_settings.unwrap_or_else(|| {
            let clients = &self.path.clients;
            self.begin_request(Some((
                clients.hash((self.store_name(), key)) as u32,
                clients.hash(request) as u32,
            )))
        })
    }

    /// Likewise for a listing. With a TTL, no listing serves as a check.
    pub fn begin_listing(&self) -> Freshness {
        match self.path.settings.load().metadata_ttl_seconds() {
            Some(_) => Freshness::AlwaysCheck,
            None => self.begin_request(None),
        }
    }

    fn begin_request(&self, read: Option<(u32, u32)>) -> Freshness {
        let grace = self.path.settings.load().serve_stale_seconds();
        self.client.begin_request(read, self.origin.min_write_time(), grace)
    }

    /// Accepts what may be served while the origin is unreachable.
    pub fn outage_freshness(&self) -> Freshness {
        let settings = self.path.settings.load();
        match settings.serve_stale_seconds() {
            Duration::ZERO => Freshness::AlwaysCheck,
            grace => Freshness::Ttl {
                ttl: settings.metadata_ttl_seconds().unwrap_or(MAX_LAG) + grace,
                grace: Duration::ZERO,
            },
        }
    }

    /// For a caller with its own credentials: the version that the origin lets them read, or its refusal.
    pub async fn check_own_rights(
        &self,
        key: &str,
        version_id: Option<&str>,
        freshness: Freshness,
    ) -> Result<ObjectInfo> {
        let name = self.origin.name_of(key);
        // Access rights can change even if the object is immutable.
        let freshness = if freshness == Freshness::Immutable { self.begin_request(None) } else { freshness };
        if let Some(info) = self.client.allowed_version(&name, freshness).filter(|_| version_id.is_none()) {
            return Ok(info);
        }
        let sent = Moment::now();
        let info = self.origin.head(key, version_id, self.origin.backoff()).await?;
        self.client.mark_active();
        if version_id.is_none() {
            self.client.note_allowed(name, info.clone(), sent);
        }
        Ok(info)
    }

    pub fn peer_client(&self) -> Option<PeerClient> {
        self.path.fetcher.peer_client(&self.origin, self.resolved_options())
    }

    /// Sends a command to every other node, whether or not reads are shared.
    /// The result is empty without a cluster, or if this caller is itself a peer.
    pub async fn broadcast(&self, command: impl FnOnce() -> Command) -> Vec<Option<Outcome>> {
        let Some(peers) = self.path.fetcher.peers().filter(|_| !self.options.is_for_peer()) else {
            return Vec::new();
        };
        let timeout = self.path.settings.load().cluster_timeout_seconds();
        peers.broadcast(command(), timeout).await
    }

    /// Sends a HEAD. A refusal is recorded in the version table.
    pub async fn head_at_origin(&self, name: &ObjectName, version_id: Option<&str>) -> Result<Arc<Version>> {
        let known = self.path.versions.get(&name.store, &name.key, version_id, self.outage_freshness());
        let backoff = match known.is_some_and(|known| known.validity.is_fresh()) {
            true => self.origin.backoff().without_waiting_out_throttling(),
            false => self.origin.backoff(),
        };
        let info = self.origin.head(&name.key, version_id, backoff).await;
        let info = info.inspect_err(|error| self.path.note_failure(name, version_id, error))?;
        Ok(Arc::new(Version::new(name.clone(), info, self.path.blocks.block_size)))
    }

    /// Sends a GET for whichever version the origin has. A refusal is recorded in the version table.
    pub async fn get_at_origin(
        &self,
        name: &ObjectName,
        version_id: Option<&str>,
        range: Option<ByteRange>,
    ) -> Result<Download> {
        match Download::from_origin(&self.origin, name, version_id, range, true).await {
            Ok(download) => Ok(self.path.fetcher.observed(download)),
            Err(error) => {
                self.path.note_failure(name, version_id, &error);
                Err(error)
            }
        }
    }
}
