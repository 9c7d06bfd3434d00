//! Asking peers for what this node lacks. Whatever goes wrong here, the origin is next.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::{NodeId, Order, Outcome, PeerObject, PeerRead, PeerReply, Peers, stripe_bytes};
use crate::read::Source;
use crate::version::{ObjectName, Version};
use crate::{ObjectInfo, OriginReply, ResolvedOptions, Store};

/// A cluster, and how one read may use it.
#[derive(Clone)]
pub(crate) struct Sharing {
    peers: Arc<dyn Peers>,
    store: Store,
    options: ResolvedOptions,
}

pub(crate) enum Shared {
    Found(OriginReply, Source),
    /// The origin must send the bytes before this offset. Peers may have what follows.
    Missing {
        until: u64,
    },
}

impl PeerObject {
    pub(crate) fn new(name: &ObjectName, version_id: Option<&str>) -> Self {
        Self {
            store: name.store.to_string(),
            key: name.key.to_string(),
            version_id: version_id.map(str::to_owned),
        }
    }
}

impl Sharing {
    pub fn of(store: &Store, options: ResolvedOptions) -> Option<Self> {
        let peers = options.sharing.then(|| store.shared().peers())??;
        Some(Self { peers, store: store.clone(), options })
    }

    fn stripe_bytes(&self) -> u64 {
        stripe_bytes(self.store.shared().block_size)
    }

    pub fn stripe_end(&self, offset: u64) -> u64 {
        (offset / self.stripe_bytes() + 1) * self.stripe_bytes()
    }

    /// The node to ask for this offset. A node that reads for a peer is the owner, whatever it believes.
    pub fn owner(&self, key: &str, offset: u64) -> Option<NodeId> {
        self.peers
            .owner(self.store.name(), key, offset / self.stripe_bytes())
            .filter(|_| !self.options.for_peer)
    }

    fn earlier_owners(&self, key: &str, offset: u64) -> Vec<NodeId> {
        let settings = self.store.shared().settings.load();
        match settings.enable_trace_historical_node() {
            true => {
                self.peers.earlier_owners(self.store.name(), key, offset / self.stripe_bytes(), &settings)
            }
            false => Vec::new(),
        }
    }

    /// Whether a miss at this offset goes to another node before the origin.
    pub fn asks_peers(&self, key: &str, offset: u64) -> bool {
        self.owner(key, offset).is_some() || !self.earlier_owners(key, offset).is_empty()
    }

    /// Whether this node would ask earlier owners for this offset, for which it must know the version.
    pub fn needs_version(&self, key: &str, offset: u64) -> bool {
        self.owner(key, offset).is_none() && !self.earlier_owners(key, offset).is_empty()
    }

    /// An owner may itself be waiting for the origin, so a slow origin must not make it look dead.
    fn patience(&self) -> Duration {
        let origin = self.store.0.latency.get().unwrap_or_default();
        self.store.shared().settings.load().cluster_timeout_seconds().max(origin * 4)
    }

    async fn read(
        &self,
        (node, source): (NodeId, Source),
        object: PeerObject,
        version: Option<&ObjectInfo>,
        range: &Range<u64>,
    ) -> Option<PeerReply> {
        let read = PeerRead {
            object,
            version: version.cloned(),
            range: range.start..range.end.min(self.stripe_end(range.start)),
            cache_only: source == Source::EarlierOwner,
            populate: self.options.populate,
            async_populate: self.options.async_populate,
        };
        self.peers.read(node, read, self.patience()).await.filter(|reply| match reply {
            PeerReply::Bytes(reply) => {
                reply.range.start == range.start
                    && !reply.range.is_empty()
                    && version.is_none_or(|version| version.is_same_version(&reply.info))
            }
            PeerReply::Missing { until } => *until > range.start,
        })
    }

    /// Asks the owner for the start of `range`, of whichever version is current.
    pub async fn discover(
        &self,
        name: &ObjectName,
        version_id: Option<&str>,
        range: &Range<u64>,
    ) -> Option<OriginReply> {
        let owner = (self.owner(&name.key, range.start)?, Source::Owner);
        match self.read(owner, PeerObject::new(name, version_id), None, range).await? {
            PeerReply::Bytes(reply) => Some(reply),
            PeerReply::Missing { .. } => None,
        }
    }

    /// Asks for the start of `range` of one version: the owner, or in its place the earlier owners.
    pub async fn fetch(&self, version: &Version, version_id: Option<&str>, range: &Range<u64>) -> Shared {
        let key = &version.name.key;
        let nodes = match self.owner(key, range.start) {
            Some(owner) => vec![(owner, Source::Owner)],
            None => self
                .earlier_owners(key, range.start)
                .into_iter()
                .map(|node| (node, Source::EarlierOwner))
                .collect(),
        };
        let mut until = range.end.min(self.stripe_end(range.start));
        for (node, source) in nodes {
            let object = PeerObject::new(&version.name, version_id);
            match self.read((node, source), object, Some(&version.info), range).await {
                Some(PeerReply::Bytes(reply)) => return Shared::Found(reply, source),
                Some(PeerReply::Missing { until: next }) => until = until.min(next),
                None => {}
            }
        }
        Shared::Missing { until }
    }

    pub async fn order(&self, node: NodeId, order: Order) -> Option<Outcome> {
        self.peers.order(node, order, self.patience()).await
    }
}

impl Store {
    /// Gives an order to every other node, whether or not reads are shared. Empty without a cluster, or
    /// if this is itself a peer's order.
    pub(crate) async fn order_all(&self, order: impl FnOnce() -> Order) -> Vec<Option<Outcome>> {
        let Some(peers) = self.shared().peers().filter(|_| !self.0.options.is_for_peer()) else {
            return Vec::new();
        };
        let patience = self.shared().settings.load().cluster_timeout_seconds();
        peers.order_all(order(), patience).await
    }
}
