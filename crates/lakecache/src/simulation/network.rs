//! What lies between the nodes of a cluster: links that are slow or cut, and views of the members that disagree.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use futures::stream::{self, StreamExt};
use parking_lot::{Mutex, MutexGuard};

use super::dice::{below, one_in};
use super::scheduler::pause;
use super::trace::{Event, count, note};
use crate::peers::{Command, Member, NodeId, Outcome, PeerRead, PeerReply, Peers};
use crate::version::mix;
use crate::{Cache, Error, ErrorKind, Settings};

pub const NODES: u64 = 3;

#[derive(Default)]
pub struct Node {
    /// `None` while it is down.
    pub cache: Option<Cache>,
    /// Goes up with each start, which breaks its connections.
    pub starts: u64,
    pub is_draining: bool,
    /// The longest delay of a message to or from it.
    pub latency_millis: u64,
    /// The nodes that it cannot reach. They may still reach it.
    pub cut_from: Vec<NodeId>,
    /// Nodes with different views disagree about who owns what.
    pub view: u64,
}

#[derive(Clone, Default)]
pub struct Network(Arc<Mutex<[Node; NODES as usize]>>);

impl Network {
    pub fn node(&self, id: NodeId) -> parking_lot::MappedMutexGuard<'_, Node> {
        MutexGuard::map(self.0.lock(), |nodes| &mut nodes[id as usize])
    }

    pub fn join(&self, id: NodeId, cache: &Cache) {
        cache.set_peers(Some(Arc::new(Endpoint { network: self.clone(), id })));
        let mut node = self.node(id);
        node.cache = Some(cache.clone());
        node.starts += 1;
        node.is_draining = false;
    }

    pub fn leave(&self, id: NodeId) -> Option<Cache> {
        let cache = self.node(id).cache.take()?;
        cache.set_peers(None);
        Some(cache)
    }

    /// Carries one message. It never arrives across a partition. `None` if `to` is down.
    async fn carry(&self, from: NodeId, to: NodeId) -> Option<(Cache, u64)> {
        let latency = self.node(from).latency_millis;
        let latency = latency.max(self.node(to).latency_millis);
        pause(below(latency + 1)).await;
        if self.node(from).cut_from.contains(&to) {
            count(Event::LostMessage);
            std::future::pending::<()>().await;
        }
        let node = self.node(to);
        Some((node.cache.clone()?, node.starts))
    }

    /// Carries an answer back to `asker`. `None` if the node that answers has stopped since its start number `starts`.
    async fn carry_answer(&self, from: NodeId, starts: u64, asker: NodeId) -> Option<()> {
        self.carry(from, asker).await?;
        let node = self.node(from);
        (node.cache.is_some() && node.starts == starts).then_some(())
    }
}

/// The network as one node sees it.
struct Endpoint {
    network: Network,
    id: NodeId,
}

impl Endpoint {
    fn others(&self) -> impl Iterator<Item = NodeId> {
        (0..NODES).filter(|&id| id != self.id)
    }
}

#[async_trait]
impl Peers for Endpoint {
    fn owner(&self, _: &str, key: &str, _: u64) -> Option<NodeId> {
        let hash = key.bytes().fold(self.network.node(self.id).view, |hash, byte| mix(hash, byte.into()));
        let owners = (0..NODES).filter(|&id| !self.network.node(id).is_draining);
        owners.max_by_key(|&id| mix(hash, id)).filter(|&id| id != self.id)
    }

    fn earlier_owners(&self, _: &str, _: &str, _: u64, _: &Settings) -> Vec<NodeId> {
        let has_changed = self.network.node(self.id).view > 0;
        self.others().filter(|&id| has_changed || self.network.node(id).is_draining).collect()
    }

    async fn read(&self, node: NodeId, read: PeerRead, timeout: Duration) -> Option<PeerReply> {
        note(format_args!("node {} asks node {node} for {} {:?}", self.id, read.object.key, read.range));
        let exchange = async {
            let (cache, starts) = self.network.carry(self.id, node).await?;
            let reply = cache.peer_server().read(read).await.ok()?;
            self.network.carry_answer(node, starts, self.id).await?;
            Some((reply, starts))
        };
        let (mut reply, starts) = tokio::time::timeout(timeout, exchange).await.ok()??;
        if let PeerReply::Bytes(bytes) = &mut reply {
            let body = std::mem::replace(&mut bytes.reply.body, stream::empty().boxed());
            let network = self.network.clone();
            let asker = self.id;
            let pieces = stream::try_unfold(body, move |mut body| {
                let network = network.clone();
                let next = async move {
                    let Some(piece) = body.next().await else { return Some(None) };
                    network.carry_answer(node, starts, asker).await.filter(|()| !one_in(50))?;
                    Some(Some((piece.ok()?, body)))
                };
                async move {
                    tokio::time::timeout(timeout, next).await.ok().flatten().ok_or_else(|| {
                        count(Event::BrokenPeerReply);
                        Error::new(ErrorKind::Unavailable, "the peer's reply broke off")
                    })
                }
            });
            bytes.reply.body = pieces.boxed();
        }
        Some(reply)
    }

    async fn send_command(&self, node: NodeId, command: Command, timeout: Duration) -> Option<Outcome> {
        let exchange = async {
            let (cache, starts) = self.network.carry(self.id, node).await?;
            let outcome = cache.peer_server().execute(command).await.ok()?;
            self.network.carry_answer(node, starts, self.id).await?;
            Some(outcome)
        };
        tokio::time::timeout(timeout, exchange).await.ok()?
    }

    async fn broadcast(&self, command: Command, timeout: Duration) -> Vec<Option<Outcome>> {
        join_all(self.others().map(|node| self.send_command(node, command.clone(), timeout))).await
    }

    async fn stop_owning(&self) {
        self.network.node(self.id).is_draining = true;
    }

    fn members(&self) -> Vec<Member> {
        let member = |id| Member {
            id,
            address: SocketAddr::from(([127, 0, 0, 1], 0)),
            weight: 100,
            is_self: id == self.id,
            draining: self.network.node(id).is_draining,
            avoided: false,
        };
        (0..NODES).map(member).collect()
    }
}
