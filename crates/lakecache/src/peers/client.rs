//! Asks peers for what this node lacks. After any failure here, the caller asks the origin.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::{Command, NodeId, Outcome, PeerBytes, PeerObject, PeerRead, PeerReply, Peers, stripe_bytes};
use crate::version::{ObjectName, Version};
use crate::{ObjectInfo, ResolvedOptions, Settings};

/// Who sends a reply.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Origin,
    /// The stripe's owner, which stores the blocks too.
    Owner,
    /// A node that owned the stripe before the members changed. It answers from its cache only.
    EarlierOwner,
}

/// The cluster, as one read of one store may use it.
#[derive(Clone)]
pub(crate) struct PeerClient {
    pub peers: Arc<dyn Peers>,
    pub store: Arc<str>,
    pub settings: Arc<Settings>,
    pub options: ResolvedOptions,
    pub origin_latency: Duration,
}

pub(crate) enum PeerAnswer {
    Found(PeerBytes, Source),
    /// The origin must send the bytes before this offset. Peers may have what follows.
    Missing {
        until: u64,
    },
}

impl PeerClient {
    fn stripe_bytes(&self) -> u64 {
        stripe_bytes(self.settings.datacache_block_size())
    }

    pub fn stripe_end(&self, offset: u64) -> u64 {
        (offset / self.stripe_bytes() + 1) * self.stripe_bytes()
    }

    /// The node to ask for this offset. A node that reads for a peer asks no owner, so that requests cannot loop.
    pub fn owner(&self, key: &str, offset: u64) -> Option<NodeId> {
        self.peers.owner(&self.store, key, offset / self.stripe_bytes()).filter(|_| !self.options.for_peer)
    }

    fn earlier_owners(&self, key: &str, offset: u64) -> Vec<NodeId> {
        if !self.settings.enable_trace_historical_node() {
            return Vec::new();
        }
        self.peers.earlier_owners(&self.store, key, offset / self.stripe_bytes(), &self.settings)
    }

    /// Whether a miss at this offset goes to another node before the origin.
    pub fn asks_peers(&self, key: &str, offset: u64) -> bool {
        self.owner(key, offset).is_some() || !self.earlier_owners(key, offset).is_empty()
    }

    /// Whether this node would ask earlier owners for this offset. For that it must know the version.
    pub fn needs_version(&self, key: &str, offset: u64) -> bool {
        self.owner(key, offset).is_none() && !self.earlier_owners(key, offset).is_empty()
    }

    /// An owner may itself be waiting for the origin, so a slow origin must not make it look dead.
    fn timeout(&self) -> Duration {
        self.settings.cluster_timeout_seconds().max(self.origin_latency * 4)
    }

    async fn read(
        &self,
        node: NodeId,
        source: Source,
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
        self.peers.read(node, read, self.timeout()).await.filter(|reply| match reply {
            PeerReply::Bytes(PeerBytes { reply, .. }) => {
                reply.range.start == range.start
                    && !reply.range.is_empty()
                    && version.is_none_or(|version| version.is_same_version(&reply.info))
            }
            PeerReply::Missing { until } => *until > range.start,
        })
    }

    /// Asks the owner for the start of `range`, of whichever version is current.
    pub async fn get_current(
        &self,
        name: &ObjectName,
        version_id: Option<&str>,
        range: &Range<u64>,
    ) -> Option<PeerBytes> {
        let owner = self.owner(&name.key, range.start)?;
        match self.read(owner, Source::Owner, PeerObject::new(name, version_id), None, range).await? {
            PeerReply::Bytes(reply) => Some(reply),
            PeerReply::Missing { .. } => None,
        }
    }

    /// Asks for the start of `range` of one version: the owner or, if this node is that, the earlier owners.
    pub async fn get(&self, version: &Version, version_id: Option<&str>, range: &Range<u64>) -> PeerAnswer {
        let key = &version.name.key;
        let (nodes, source) = match self.owner(key, range.start) {
            Some(owner) => (vec![owner], Source::Owner),
            None => (self.earlier_owners(key, range.start), Source::EarlierOwner),
        };
        let mut until = range.end.min(self.stripe_end(range.start));
        for node in nodes {
            let object = PeerObject::new(&version.name, version_id);
            match self.read(node, source, object, Some(&version.info), range).await {
                Some(PeerReply::Bytes(reply)) => return PeerAnswer::Found(reply, source),
                Some(PeerReply::Missing { until: next }) => until = until.min(next),
                None => {}
            }
        }
        PeerAnswer::Missing { until }
    }

    pub async fn send_command(&self, node: NodeId, command: Command) -> Option<Outcome> {
        self.peers.send_command(node, command, self.timeout()).await
    }
}
