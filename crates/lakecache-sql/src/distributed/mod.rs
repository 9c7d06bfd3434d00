//! Queries that the nodes of a cluster run together. No other module knows datafusion-distributed.
//!
//! The node that a client talks to is its coordinator. It plans as if it were alone, gives each scan's
//! splits to their owners, and has the engine cut the plan into stages. Whatever cannot be sent away
//! faithfully stays on the coordinator, so a result never depends on where its query ran.

mod codec;
mod control;
mod explain;
mod failure;
mod operators;
mod placement;
mod splits;
mod stages;
mod transport;
mod worker;
mod wrapper;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion_distributed::Worker;
use futures::future::BoxFuture;
use lakecache::peers::NodeId;
use lakecache_cluster::services::{Providers, Services};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::cluster::{Distributor, Metrics, Plan};
use crate::scan::{ScanContext, ScanProfile};
use crate::storage::{Access, File, LOCAL, Storage};

/// How long a node that a query lost is left out. By then gossip or the cache has noticed, if it is gone.
const SHUNNING_TIME: Duration = Duration::from_secs(10);

/// Plans, and the hashes that shuffle rows, are the same only within one release on one kind of processor.
fn service(purpose: &str) -> String {
    format!("sql {purpose} {} {}", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH)
}

/// What this node's two parts, as a coordinator and as a worker, have in common.
struct Node {
    services: Services,
    /// The name of the service that runs stages.
    service: String,
    storage: Arc<Storage>,
    /// The roots whose files other nodes do not have.
    own_roots: HashSet<String>,
    connections: transport::Connections,
    residents: codec::Residents,
    ledger: control::Ledger,
    shunned: Mutex<HashMap<NodeId, Instant>>,
}

impl Node {
    fn id(&self) -> NodeId {
        self.services.this().id
    }

    /// The nodes that can take work now, as a rule with this one.
    fn workers(&self) -> Providers {
        let (mut workers, mut shunned) = (self.services.providers(&self.service), self.shunned.lock());
        shunned.retain(|_, since| since.elapsed() < SHUNNING_TIME);
        workers.retain(|node| !shunned.contains_key(&node));
        workers
    }
}

pub(crate) struct Coordinator {
    node: Arc<Node>,
    worker: Worker,
}

impl Coordinator {
    /// Starts to answer other nodes. Their stages run on the current runtime, with the functions and the
    /// memory pool of `state`. `directories` are the buckets that are mounts of local directories.
    pub fn start(
        services: Services,
        state: SessionState,
        directories: impl Iterator<Item = String>,
        io: &Handle,
    ) -> Result<Self> {
        let node = Arc::new(Node {
            services,
            service: service("stages"),
            storage: Arc::clone(&ScanContext::of(&state)?.storage),
            own_roots: directories.map(|bucket| format!("s3://{bucket}")).chain([LOCAL.to_owned()]).collect(),
            connections: Default::default(),
            residents: Default::default(),
            ledger: Default::default(),
            shunned: Default::default(),
        });
        let worker = worker::new(Arc::clone(&node), state);
        transport::serve(&node, worker.clone());
        control::serve(&node, io);
        Ok(Self { node, worker })
    }

    /// Lets other coordinators give this node work.
    pub async fn offer_to_work(&self) {
        self.node.services.offer(&self.node.service).await;
    }
}

impl Distributor for Coordinator {
    fn has_workers(&self) -> bool {
        let this = self.node.id();
        self.node.workers().iter().any(|worker| worker.id != this)
    }

    fn distribute<'a>(
        &'a self,
        plan: &'a Plan,
        state: &'a SessionState,
        metrics: Metrics,
    ) -> BoxFuture<'a, Result<Option<Plan>>> {
        Box::pin(stages::distribute(self, plan, state, metrics))
    }

    fn describe<'a>(&'a self, plan: &'a Plan, metrics: Metrics) -> BoxFuture<'a, String> {
        Box::pin(explain::describe(plan, metrics))
    }

    fn gather<'a>(&'a self, scans: &'a [Arc<ScanProfile>]) -> BoxFuture<'a, ()> {
        Box::pin(control::gather(&self.node, scans))
    }

    fn introduce<'a>(&'a self, files: Vec<&'a File>, access: Access) -> BoxFuture<'a, ()> {
        let shared = files.into_iter().filter(|file| !self.node.own_roots.contains(&file.location.root));
        Box::pin(control::introduce(&self.node, worker::Stores::of(shared, access)))
    }
}
