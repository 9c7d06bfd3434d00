//! What a session asks of the nodes that run queries with it. Only the program has any: see `distributed`.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::physical_plan::ExecutionPlan;
use futures::future::BoxFuture;

use crate::scan::ScanProfile;
use crate::storage::{Access, File};

pub(crate) type Plan = Arc<dyn ExecutionPlan>;

/// Which of its operators' metrics a plan is shown with.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Metrics {
    None,
    Summary,
    All,
}

pub(crate) trait Distributor: Send + Sync {
    fn has_workers(&self) -> bool;

    /// A plan with the same result that runs on several nodes, if there is one. It can run once.
    fn distribute<'a>(
        &'a self,
        plan: &'a Plan,
        state: &'a SessionState,
        metrics: Metrics,
    ) -> BoxFuture<'a, Result<Option<Plan>>>;

    /// The text of a plan from [`distribute`](Self::distribute).
    fn describe<'a>(&'a self, plan: &'a Plan, metrics: Metrics) -> BoxFuture<'a, String>;

    /// Adds to these profiles what the workers counted, once their fills have ended.
    fn gather<'a>(&'a self, scans: &'a [Arc<ScanProfile>]) -> BoxFuture<'a, ()>;

    /// Has the workers open the stores of these files, so that they can fetch the stripes that they own.
    fn open_stores(&self, files: Vec<File>, access: Access) -> BoxFuture<'_, ()>;
}

/// A query lost a node before it gave any rows. That node is left out for a while, so it can be run again.
#[derive(Debug)]
pub(crate) struct WorkerLost(pub String);

impl WorkerLost {
    pub fn caused(error: &(dyn Error + 'static)) -> bool {
        std::iter::successors(Some(error), |&error| error.source()).any(|error| error.is::<Self>())
    }
}

impl fmt::Display for WorkerLost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Error for WorkerLost {}
