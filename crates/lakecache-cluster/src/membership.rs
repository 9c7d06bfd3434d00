//! Who is in the cluster: chitchat's gossip, turned into a [`View`] for placement.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use arc_swap::ArcSwap;
use chitchat::transport::Transport;
use chitchat::{ChitchatConfig, ChitchatHandle, ChitchatId, FailureDetectorConfig, NodeState};
use lakecache::internal::peers::NodeId;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::placement::{Node, View};

const WEIGHT: &str = "weight";
const STATE: &str = "state";
/// The start of a key for each service.
const OFFERS: &str = "offers ";
pub(crate) const DRAINING: &str = "draining";
pub(crate) const LEFT: &str = "left";

const GOSSIP_INTERVAL: Duration = Duration::from_millis(500);
/// How long a node that has gone is remembered, to tell a returning node from a new one.
const DEAD_NODE_RETENTION: Duration = Duration::from_secs(3600);
/// The longest that a new node waits to see the others, some of which may be dead.
const SETTLING_TIME: Duration = Duration::from_secs(8);
/// A drain or a departure is announced directly to this many nodes, and gossip takes it to the rest.
const MAX_DIRECT_ANNOUNCEMENTS: usize = 32;
/// Time for those exchanges, of three messages each.
const ANNOUNCEMENT_TIME: Duration = Duration::from_millis(200);

pub(crate) struct Membership {
    gossip: ChitchatHandle,
    view: ArcSwap<View>,
    is_settled: watch::Sender<bool>,
    /// The nodes that went without draining or leaving, and when.
    lost: Mutex<Vec<(Node, Instant)>>,
}

impl Membership {
    pub async fn start(
        id: NodeId,
        address: SocketAddr,
        weight: u32,
        seeds: Vec<String>,
        transport: &dyn Transport,
    ) -> anyhow::Result<Arc<Self>> {
        let generation = SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as u64;
        let config = ChitchatConfig {
            chitchat_id: ChitchatId::new(id.to_string(), generation, address),
            cluster_id: "lakecache".to_owned(),
            gossip_interval: GOSSIP_INTERVAL,
            listen_addr: address,
            seed_nodes: seeds,
            failure_detector_config: FailureDetectorConfig {
                initial_interval: 2 * GOSSIP_INTERVAL,
                dead_node_grace_period: DEAD_NODE_RETENTION,
                ..FailureDetectorConfig::default()
            },
            marked_for_deletion_grace_period: DEAD_NODE_RETENTION,
            catchup_callback: None,
            extra_liveness_predicate: None,
        };
        let gossip = chitchat::spawn_chitchat(config, Vec::new(), transport).await?;
        let since = UNIX_EPOCH + Duration::from_millis(generation);
        let this = Node { id, address, weight, since, draining: false, services: Vec::new() };
        let view = ArcSwap::from_pointee(View::new(this, Vec::new()));
        Ok(Arc::new(Self { gossip, view, is_settled: watch::Sender::new(false), lost: Mutex::default() }))
    }

    pub fn view(&self) -> Arc<View> {
        self.view.load_full()
    }

    /// Takes this node's share of the stripes, once it sees the nodes that it has heard of. Any sooner, it
    /// would be asked for blocks without knowing their earlier owners, and fetch them again.
    pub async fn start_owning(self: Arc<Self>) {
        let gossip = self.gossip.chitchat();
        let sees_all = async {
            loop {
                tokio::time::sleep(GOSSIP_INTERVAL / 5).await;
                let state = gossip.lock().await;
                // Gossip still lists departed nodes and earlier runs of live ones. Do not wait for those.
                let live: HashSet<_> = state.live_nodes().map(|id| &id.node_id).collect();
                let mut awaited =
                    state.node_states().iter().filter(|(_, node)| node.get(STATE) != Some(LEFT));
                if live.len() > 1 && awaited.all(|(id, _)| live.contains(&id.node_id)) {
                    return;
                }
            }
        };
        let _ = tokio::time::timeout(SETTLING_TIME, sees_all).await;
        gossip.lock().await.self_node_state().set(WEIGHT, self.view().this().weight);
        self.is_settled.send_replace(true);
    }

    pub async fn settled(&self) {
        let _ = self.is_settled.subscribe().wait_for(|&is_settled| is_settled).await;
    }

    pub async fn offer(&self, service: &str) {
        self.gossip.chitchat().lock().await.self_node_state().set(format!("{OFFERS}{service}"), "");
    }

    /// Keeps the view current.
    pub async fn watch_gossip(self: Arc<Self>) {
        let mut live = self.gossip.chitchat().lock().await.live_nodes_watcher();
        let mut absences = HashMap::new();
        loop {
            let states = live.borrow_and_update().clone();
            let nodes = self.read_nodes(&states);
            self.note_lost(&states, &nodes);
            self.update(nodes, &mut absences);
            if live.changed().await.is_err() {
                return;
            }
        }
    }

    pub fn lost(&self) -> Vec<Node> {
        let lost = self.lost.lock();
        lost.iter()
            .filter(|(_, at)| at.elapsed() < DEAD_NODE_RETENTION)
            .map(|(node, _)| node.clone())
            .collect()
    }

    /// Call it before the view takes `nodes`. A node that leaves says so while gossip still counts it as live.
    fn note_lost(&self, live: &BTreeMap<ChitchatId, NodeState>, nodes: &[Node]) {
        let live_ids: HashSet<NodeId> = live.keys().filter_map(|id| id.node_id.parse().ok()).collect();
        let view = self.view();
        // At the start, gossip does not yet list this node itself.
        let others = view.nodes().iter().filter(|node| node.id != view.this().id);
        let silent = others.filter(|node| !node.draining && !live_ids.contains(&node.id));
        let mut lost = self.lost.lock();
        lost.extend(silent.map(|node| (node.clone(), Instant::now())));
        // One that comes back with an empty disk has a new id.
        let is_back = |old: &Node| nodes.iter().any(|node| node.id == old.id || node.address == old.address);
        lost.retain(|(node, at)| at.elapsed() < DEAD_NODE_RETENTION && !is_back(node));
    }

    /// The newest start of each node that has published its weight, and has not left.
    fn read_nodes(&self, live: &BTreeMap<ChitchatId, NodeState>) -> Vec<Node> {
        let ours = self.gossip.chitchat_id();
        // The map is ordered by id and then generation, so a later start replaces an earlier.
        let newest: BTreeMap<_, _> = live.iter().map(|(id, state)| (&id.node_id, (id, state))).collect();
        let node = |(id, state): (&ChitchatId, &NodeState)| {
            if id.node_id == ours.node_id && id != ours {
                tracing::warn!(address = %id.gossip_advertise_addr, "another node has our id: was a cache directory copied?");
            }
            Some(Node {
                id: id.node_id.parse().ok().filter(|_| state.get(STATE) != Some(LEFT))?,
                address: id.gossip_advertise_addr,
                weight: state.get(WEIGHT)?.parse().ok().filter(|&weight| weight > 0)?,
                since: UNIX_EPOCH.checked_add(Duration::from_millis(id.generation_id))?,
                draining: state.get(STATE).is_some(),
                services: state
                    .key_values()
                    .filter_map(|(key, _)| key.strip_prefix(OFFERS))
                    .map(String::from)
                    .collect(),
            })
        };
        newest.into_values().filter_map(node).collect()
    }

    fn update(&self, mut nodes: Vec<Node>, absences: &mut HashMap<NodeId, SystemTime>) {
        let old = self.view();
        let now = SystemTime::now();
        for node in &mut nodes {
            // Other nodes owned its stripes while it was away, so treat it as newly joined.
            let returned = absences.remove(&node.id).map(|_| now);
            node.since =
                node.since.max(returned.or(old.find(node.id).map(|old| old.since)).unwrap_or(UNIX_EPOCH));
            if old.find(node.id).is_none() {
                tracing::info!(id = node.id, address = %node.address, "a node joined");
            }
        }
        self.view.rcu(|view| View::new(view.this().clone(), nodes.clone()));
        let new = self.view();
        for gone in old.nodes().iter().filter(|node| new.find(node.id).is_none()) {
            tracing::info!(id = gone.id, address = %gone.address, "a node left");
            absences.insert(gone.id, now);
        }
        absences.retain(|_, left| now.duration_since(*left).unwrap_or_default() < DEAD_NODE_RETENTION);
    }

    /// Says that this node is [`DRAINING`] or has [`LEFT`], and tells the others at once.
    pub async fn announce(&self, state: &str) {
        self.gossip.chitchat().lock().await.self_node_state().set(STATE, state);
        let view = self
            .view
            .rcu(|view| View::new(Node { draining: true, ..view.this().clone() }, view.nodes().to_vec()));
        let others =
            view.nodes().iter().filter(|node| node.id != view.this().id).take(MAX_DIRECT_ANNOUNCEMENTS);
        if others.filter(|node| self.gossip.gossip(node.address).is_ok()).count() > 0 {
            tokio::time::sleep(ANNOUNCEMENT_TIME).await;
        }
    }

    pub fn stop(&self) {
        self.gossip.abort();
    }
}
