//! Who is reading: one caller's origin, options and counters. It travels with each of that caller's reads.

use std::sync::Arc;

use super::ReadPath;
use crate::counters::{Counters, Tally};
use crate::fetch::Download;
use crate::origin::OriginClient;
use crate::peers::{Order, Outcome, PeerClient};
use crate::version::{ObjectName, Version};
use crate::versions::Freshness;
use crate::{ByteRange, Counter, ObjectInfo, Origin, ReadOptions, ResolvedOptions, Result, Settings};

#[derive(Clone)]
pub(crate) struct Context {
    pub path: Arc<ReadPath>,
    pub origin: Arc<OriginClient>,
    pub options: ReadOptions,
}

impl Context {
    pub fn new(path: Arc<ReadPath>, name: &str, origin: Arc<dyn Origin>, options: ReadOptions) -> Self {
        let tally = Tally { node: path.counters.clone(), scope: None };
        let origin = Arc::new(OriginClient::new(name, origin, path.settings.clone(), tally));
        Self { path, origin, options }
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

    /// Which earlier checks a read of `key` accepts, by the settings.
    pub fn freshness(&self, key: &str) -> Freshness {
        Freshness::of(key, || self.path_of(key), &self.path.settings.load())
    }

    pub fn peer_client(&self) -> Option<PeerClient> {
        self.path.fetcher.peer_client(&self.origin, self.resolved_options())
    }

    /// Sends an order to every other node, whether or not reads are shared.
    /// The result is empty without a cluster, or if this caller is itself a peer.
    pub async fn order_all(&self, order: impl FnOnce() -> Order) -> Vec<Option<Outcome>> {
        let Some(peers) = self.path.fetcher.peers().filter(|_| !self.options.is_for_peer()) else {
            return Vec::new();
        };
        let timeout = self.path.settings.load().cluster_timeout_seconds();
        peers.order_all(order(), timeout).await
    }

    /// Sends a HEAD. A refusal is recorded in the version table.
    pub async fn head_at_origin(&self, name: &ObjectName, version_id: Option<&str>) -> Result<Arc<Version>> {
        let info = self.origin.head(&name.key, version_id).await;
        let info =
            info.inspect_err(|error| self.path.versions.note_failure(name, version_id, None, error))?;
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
                self.path.versions.note_failure(name, version_id, None, &error);
                Err(error)
            }
        }
    }
}
