//! Queries that the nodes of a cluster run together. No other module knows datafusion-distributed.
//!
//! The node that a client talks to is its coordinator. It plans as if it were alone, gives each scan's
//! splits to their owners, and has datafusion-distributed ("the engine") cut the plan into stages. Whatever
//! cannot be sent unchanged stays on the coordinator, so a result never depends on where its query ran.

mod codec;
mod control;
mod explain;
mod failure;
mod node;
mod operators;
mod placement;
mod splits;
mod stages;
mod transport;
mod worker;
mod wrapper;

use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion_distributed::Worker;
use futures::future::BoxFuture;
use lakecache_cluster::services::Services;
use tokio::runtime::Handle;

use self::node::{Node, service};
use crate::cluster::{Distributor, Metrics, Plan};
use crate::scan::{ScanContext, ScanProfile};
use crate::storage::{Access, File, LOCAL};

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
            local_leaves: Default::default(),
            recent_scans: Default::default(),
            excluded: Default::default(),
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

    fn open_stores(&self, files: Vec<File>, access: Access) -> BoxFuture<'_, ()> {
        let shared = files
            .iter()
            .filter(|file| !file.root.is_private && !self.node.own_roots.contains(&file.location.root));
        Box::pin(control::open_stores(&self.node, worker::Stores::of(shared, access)))
    }
}
