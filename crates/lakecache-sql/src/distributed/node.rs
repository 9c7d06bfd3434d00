//! What a node's coordinator and worker share.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::error::{DataFusionError, Result};
use lakecache::ErrorKind;
use lakecache::internal::peers::NodeId;
use lakecache_cluster::services::{Providers, Services};
use parking_lot::Mutex;

use super::failure::{Failure, is_late};
use super::{codec, control, transport};
use crate::cluster::WorkerLost;
use crate::error::{describe, external};
use crate::storage::{Access, Location, Storage};

/// How long a node that a query lost is left out. By then gossip or the cache has noticed, if it is gone.
const EXCLUSION_TIME: Duration = Duration::from_secs(10);

/// Plans, and the hashes that shuffle rows, are the same only within one release on one kind of processor.
pub(super) fn service(purpose: &str) -> String {
    format!("sql {purpose} {} {}", env!("CARGO_PKG_VERSION"), std::env::consts::ARCH)
}

pub(super) struct Node {
    pub services: Services,
    /// The name of the service that runs stages.
    pub service: String,
    pub storage: Arc<Storage>,
    /// The roots whose files other nodes do not have.
    pub own_roots: HashSet<String>,
    pub connections: transport::Connections,
    pub local_leaves: codec::LocalLeaves,
    pub recent_scans: control::RecentScans,
    pub excluded: Mutex<HashMap<NodeId, Instant>>,
}

impl Node {
    pub fn id(&self) -> NodeId {
        self.services.this().id
    }

    /// The nodes that can take work now, usually including this one.
    pub fn workers(&self) -> Providers {
        let mut workers = self.services.providers(&self.service);
        let mut excluded = self.excluded.lock();
        excluded.retain(|_, since| since.elapsed() < EXCLUSION_TIME);
        workers.retain(|node| !excluded.contains_key(&node));
        workers
    }

    pub fn check(&self, location: &Location, access: Access) -> Result<()> {
        self.storage
            .check(location, access)
            .map_err(|error| Failure::Unavailable(self.id()).because(describe(&error)))
    }

    /// Turns a worker's failure into the session's error, and excludes a node that was lost.
    pub fn session_error(&self, error: DataFusionError, gave_rows: bool) -> DataFusionError {
        let late = || is_late(&error).then(|| (Failure::Unavailable(self.id()), "it is too slow".to_owned()));
        let Some((failure, cause)) = Failure::of(&error).or_else(late) else { return error };
        let (absent, text) = match failure {
            Failure::Changed => return external(lakecache::Error::new(ErrorKind::VersionChanged, cause)),
            Failure::Deleted => return external(lakecache::Error::new(ErrorKind::NotFound, cause)),
            Failure::Unavailable(node) => (node, format!("node {node} cannot take part: {cause}")),
            Failure::Lost { node, by } if node == self.id() => {
                (by, format!("node {by} lost this one: {cause}"))
            }
            Failure::Lost { node, .. } => (node, format!("lost node {node}: {cause}")),
        };
        if self.excluded.lock().insert(absent, Instant::now()).is_none() {
            tracing::warn!(node = absent, error = text, "leaving a node out of queries for a while");
        }
        match gave_rows {
            false => external(WorkerLost(text)),
            true => DataFusionError::Execution(format!(
                "{text}. The statement was not run again, since it had returned or written rows"
            )),
        }
    }
}
