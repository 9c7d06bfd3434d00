//! The cache's view of the other nodes: which one to ask, and the link to it.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use lakecache::Settings;
use lakecache::internal::peers::{Command, Member, NodeId, Outcome, PeerRead, PeerReply, Peers};
use parking_lot::Mutex;
use tokio::task::JoinSet;

use crate::channel::Connector;
use crate::link::{Link, PROBE_INTERVAL};
use crate::membership::{DRAINING, Membership};
use crate::message::Request;
use crate::placement::{Node, Stripe};
use crate::settings::ClusterSettings;

pub(crate) struct ClusterPeers {
    pub membership: Arc<Membership>,
    connector: Arc<Connector>,
    links: Mutex<HashMap<(NodeId, SocketAddr), Arc<Link>>>,
}

impl ClusterPeers {
    pub fn new(membership: Arc<Membership>, connector: Arc<Connector>) -> Self {
        Self { membership, connector, links: Mutex::default() }
    }

    fn link(&self, id: NodeId) -> Option<Arc<Link>> {
        Some(self.link_at(id, self.membership.view().find(id)?.address))
    }

    pub fn link_at(&self, id: NodeId, address: SocketAddr) -> Arc<Link> {
        let new = || Arc::new(Link::new(address, self.connector.clone()));
        self.links.lock().entry((id, address)).or_insert_with(new).clone()
    }

    pub fn avoids(&self, node: &Node) -> bool {
        self.links.lock().get(&(node.id, node.address)).is_some_and(|link| link.is_avoided())
    }

    fn describe(&self, node: &Node) -> Member {
        let &Node { id, address, weight, draining, .. } = node;
        let is_self = id == self.membership.view().this().id;
        Member { id, address, weight, is_self, draining, avoided: self.avoids(node) }
    }

    /// Probes avoided nodes, and closes what is idle or leads to a node that has gone.
    pub async fn maintain(self: Arc<Self>) {
        let mut replays = JoinSet::new();
        loop {
            tokio::time::sleep(PROBE_INTERVAL).await;
            let view = self.membership.view();
            let mut avoided = Vec::new();
            self.links.lock().retain(|&(id, address), link| {
                link.close_idle();
                avoided.extend(link.wants_probe().then(|| link.clone()));
                view.find(id).is_some_and(|node| node.address == address)
            });
            let probes = avoided.into_iter().map(|link| async { link.probe().await.then_some(link) });
            let mut probes = FuturesUnordered::from_iter(probes);
            // In tasks of their own, since thousands of missed commands would delay the probes.
            while let Some(probed) = probes.next().await {
                probed.map(|link| replays.spawn(link.replay_missed()));
            }
            while replays.try_join_next().is_some() {}
        }
    }
}

#[async_trait]
impl Peers for ClusterPeers {
    fn owner(&self, store: &str, key: &str, stripe: u64) -> Option<NodeId> {
        let view = self.membership.view();
        let owner = view.owner(Stripe::new(store, key, stripe))?;
        (owner.id != view.this().id && !self.avoids(owner)).then_some(owner.id)
    }

    fn earlier_owners(&self, store: &str, key: &str, stripe: u64, settings: &Settings) -> Vec<NodeId> {
        let view = self.membership.view();
        let period = settings.datacache_sharing_work_period();
        let owners = view.earlier_owners(Stripe::new(store, key, stripe), SystemTime::now(), period);
        owners.into_iter().filter(|node| !self.avoids(node)).map(|node| node.id).collect()
    }

    async fn read(&self, node: NodeId, read: PeerRead, timeout: Duration) -> Option<PeerReply> {
        self.link(node)?.read(read, timeout).await
    }

    async fn send_command(&self, node: NodeId, command: Command, timeout: Duration) -> Option<Outcome> {
        self.link(node)?.send_command(&Request::Command(command), timeout).await
    }

    async fn broadcast(&self, command: Command, timeout: Duration) -> Vec<Option<Outcome>> {
        let view = self.membership.view();
        let others = view.nodes().iter().filter(|node| node.id != view.this().id);
        let links: Vec<_> = others.filter_map(|node| self.link(node.id)).collect();
        join_all(links.iter().map(|link| link.send_or_queue(command.clone(), timeout))).await
    }

    async fn stop_owning(&self) {
        self.membership.announce(DRAINING).await;
    }

    fn members(&self) -> Vec<Member> {
        self.membership.view().nodes().iter().map(|node| self.describe(node)).collect()
    }

    fn lost_members(&self) -> Vec<Member> {
        self.membership.lost().iter().map(|node| self.describe(node)).collect()
    }
}
