//! The other nodes of the cache's cluster: their readers, and their restarts, drains and partitions.
//!
//! The cache under test is node 0. The others have a memory tier only.

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use super::dice::{any_scale, below, one_in, pick};
use super::lake::{Content, KEYS};
use super::network::{NODES, Network};
use super::oracle::{is_immutable, part};
use super::origin::Origin;
use super::scheduler::{block_on, fail, pause, within};
use super::trace::{Event, add, count, note};
use crate::peers::NodeId;
use crate::{ByteRange, Cache, Get, Settings, Store};

pub struct Cluster {
    network: Network,
    origin: Origin,
    settings: Settings,
    /// A store of each node that has been started, with its id. The latest come last.
    stores: RefCell<Vec<(NodeId, Store)>>,
}

impl Cluster {
    pub fn around(cache: &Cache, origin: &Origin) -> Rc<Self> {
        let mut settings = (*cache.settings()).clone().with_directories(Vec::<PathBuf>::new());
        let memory_bytes = settings.datacache_block_size() * pick(&[4, 100]);
        settings.set("datacache_mem_size", &memory_bytes.to_string()).unwrap();
        settings.set("metadata_ttl_seconds", "auto").unwrap();
        settings.set("serve_stale_seconds", "0").unwrap();
        let cluster = Self {
            network: Network::default(),
            origin: origin.uncounted(),
            settings,
            stores: RefCell::default(),
        };
        cluster.network.join(0, cache);
        (1..NODES).for_each(|id| cluster.start(id));
        Rc::new(cluster)
    }

    fn start(&self, id: NodeId) {
        let cache = Cache::new(self.settings.clone()).unwrap();
        let store = cache.store("s3://lake", Arc::new(self.origin.clone()));
        self.stores.borrow_mut().push((id, store));
        self.network.join(id, &cache);
    }

    /// Reads through the other nodes, for ever. `keys` of the keys are in use.
    pub async fn read(self: Rc<Self>, keys: u64, pace: u64) {
        loop {
            pause(10 + any_scale(pace) * 20).await;
            let id = 1 + below(NODES - 1);
            let store = self.stores.borrow().iter().rfind(|(node, _)| *node == id).map(|it| it.1.clone());
            within(900, "a read on another node", self.read_once(&store.unwrap(), below(keys) as usize))
                .await;
        }
    }

    /// Each read is a scan of its own, so it must see the newest write. Errors are judged on node 0 alone.
    async fn read_once(&self, store: &Store, key: usize) {
        let (oldest, size) = {
            let stored = &self.origin.state().lake.keys[key];
            let oldest = if is_immutable(key) { 0 } else { stored.newest() };
            (oldest, stored.current().map_or(100, |content| content.info.size))
        };
        let start = below(size);
        let range = (!one_in(3)).then(|| ByteRange::from(start..start + 1 + any_scale(size)));
        let Ok(reply) = store.begin_scan().get(KEYS[key], Get { range, ..Get::default() }).await else {
            return;
        };
        let Ok(bytes) = reply.body.bytes().await else { return };
        let fits = |content: &Content| {
            content.is_described_by(reply.object.info()) && part(content, reply.range.clone()) == bytes
        };
        let found =
            self.origin.state().lake.keys[key].contents_from(0).filter(|it| fits(it.1)).last().map(|it| it.0);
        match found {
            Some(write) if write >= oldest => count(Event::ReadOnPeer),
            Some(write) => {
                fail(format!("a stale read of {} on a peer: #{write}, and not #{oldest}", KEYS[key]))
            }
            None => fail(format!("wrong bytes of {} on a peer: no version has them", KEYS[key])),
        }
    }

    /// Disturbs one node after another, for ever, for up to `most_millis` each.
    pub async fn inject_faults(self: Rc<Self>, most_millis: u64) {
        loop {
            pause(below(most_millis)).await;
            let id = below(NODES);
            let duration = pause(below(most_millis));
            match below(5) {
                0 => {
                    note(format_args!("node {id} is cut off"));
                    self.network.node(id).cut_from = (0..NODES).filter(|_| !one_in(4)).collect();
                    duration.await;
                    self.network.node(id).cut_from.clear();
                }
                1 => {
                    note(format_args!("node {id} is slow"));
                    self.network.node(id).latency_millis = pick(&[20, 400, 3000]);
                    duration.await;
                    self.network.node(id).latency_millis = pick(&[0, 1]);
                }
                2 => {
                    note(format_args!("node {id} sees other members"));
                    self.network.node(id).view = below(3);
                }
                3 => self.drain(id).await,
                _ if id > 0 => {
                    note(format_args!("node {id} stops"));
                    self.network.leave(id);
                    duration.await;
                    self.start(id);
                    count(Event::PeerRestart);
                }
                _ => self.network.node(id).is_draining = false,
            }
        }
    }

    async fn drain(&self, id: NodeId) {
        note(format_args!("node {id} drains"));
        let Some(cache) = self.network.node(id).cache.clone() else { return };
        if let Ok(drained) = within(900, "a drain", cache.drain()).await {
            add(Event::HandedOver, drained.sent_bytes >> 10);
        }
    }

    /// Parts the nodes, and waits until the others ask nothing more of node 0.
    pub fn dissolve(&self) {
        (0..NODES).for_each(|id| drop(self.network.leave(id)));
        for (_, store) in self.stores.take() {
            block_on(within(900, "a flush of another node", store.cache().flush()));
        }
    }
}
