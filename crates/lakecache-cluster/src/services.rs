//! Services that a program runs beside the cache, such as SQL workers: finding the nodes that offer one, dividing
//! work among them, and connecting to them on the cluster's port.
//!
//! This is for `lakecache-sql`, and may change in any release.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use lakecache::Cache;
use lakecache::internal::peers::NodeId;
use parking_lot::Mutex;
use tokio::io::DuplexStream;
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::peers::ClusterPeers;
use crate::placement::{Node, Stripe, assign};
use crate::tunnel;

/// Streams that wait to be accepted.
const BACKLOG: usize = 64;

/// Where the streams for each of this node's services go.
#[derive(Default)]
pub(crate) struct Listeners(Mutex<HashMap<String, mpsc::Sender<DuplexStream>>>);

impl Listeners {
    /// Hands the service one end of a new stream, and returns the other.
    pub async fn open(&self, service: &str) -> Option<DuplexStream> {
        let listener = self.0.lock().get(service)?.clone();
        let (ours, theirs) = tunnel::pipe();
        listener.send(theirs).await.ok().map(|()| ours)
    }
}

/// A node, with its address so that one that has not heard of it yet can reach it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Provider {
    /// The node's id.
    pub id: NodeId,
    /// Its advertised address.
    pub address: SocketAddr,
}

impl From<&Node> for Provider {
    fn from(node: &Node) -> Self {
        Self { id: node.id, address: node.address }
    }
}

/// The nodes that could take work for a service at one moment.
pub struct Providers(Vec<Node>);

/// Work on the bytes of one stripe.
pub struct Split<'a> {
    /// The name of the object's store.
    pub store: &'a str,
    /// The object's key.
    pub key: &'a str,
    /// The stripe's number in the object.
    pub stripe: u64,
    /// How many bytes the work reads.
    pub bytes: u64,
}

impl Providers {
    /// The nodes, by id.
    pub fn iter(&self) -> impl Iterator<Item = Provider> {
        self.0.iter().map(Provider::from)
    }

    /// Removes the nodes for which `keep` is false.
    pub fn retain(&mut self, keep: impl Fn(NodeId) -> bool) {
        self.0.retain(|node| keep(node.id));
    }

    /// A node for each split: its stripe's owner among these, unless that has much more than its share.
    /// Empty if there is no node.
    pub fn assign(&self, splits: &[Split<'_>]) -> Vec<Provider> {
        let work = |split: &Split<'_>| (Stripe::new(split.store, split.key, split.stripe), split.bytes);
        assign(&self.0, &splits.iter().map(work).collect::<Vec<_>>())
            .into_iter()
            .map(Provider::from)
            .collect()
    }
}

/// One node's access to the cluster's services. A service's name must change with whatever two nodes have to agree on.
#[derive(Clone)]
pub struct Services {
    pub(crate) cache: Cache,
    pub(crate) peers: Arc<ClusterPeers>,
    pub(crate) listeners: Arc<Listeners>,
    /// Heartbeats must go out while the caller's threads are busy.
    pub(crate) runtime: Handle,
}

impl Services {
    /// This node.
    pub fn this(&self) -> Provider {
        self.peers.membership.view().this().into()
    }

    /// Waits until a new node sees the others, which takes a few seconds.
    pub async fn settled(&self) {
        self.peers.membership.settled().await;
    }

    /// The streams that nodes open to this service.
    pub fn listen(&self, service: &str) -> mpsc::Receiver<DuplexStream> {
        let (listener, streams) = mpsc::channel(BACKLOG);
        self.listeners.0.lock().insert(service.to_owned(), listener);
        streams
    }

    /// Makes this node one of the others' [`providers`](Self::providers).
    pub async fn offer(&self, service: &str) {
        self.peers.membership.offer(service).await;
    }

    /// This node and those that offer the service, except any that is draining or being avoided.
    pub fn providers(&self, service: &str) -> Providers {
        let view = self.peers.membership.view();
        let provides = |node: &&Node| {
            !node.draining && (node.id == view.this().id || node.offers(service) && !self.peers.avoids(node))
        };
        Providers(view.nodes().iter().filter(provides).cloned().collect())
    }

    /// A stream to a node's service. It ends if the node is silent for `cluster_timeout_seconds`.
    pub async fn connect(&self, node: Provider, service: &str) -> io::Result<DuplexStream> {
        let unreachable = || io::Error::other("it does not answer");
        if node == self.this() {
            return self.listeners.open(service).await.ok_or_else(unreachable);
        }
        let link = self.peers.link_at(node.id, node.address);
        let cache = self.cache.clone();
        let open = link.open_tunnel(service.to_owned(), cache);
        self.runtime.spawn(open).await?.ok_or_else(unreachable)
    }
}
