//! The plan node that we put around a part of a distributed plan, in one of three roles.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use datafusion_distributed::DistributedExt;
use futures::future::try_join;
use futures::stream::{self, StreamExt, TryStreamExt};
use tokio::sync::mpsc;

use super::Node;
use super::failure::{Failure, outgoing};
use super::transport::Resolver;
use crate::cluster::Plan;
use crate::error::from_panic;

#[derive(Clone)]
pub(super) enum Role {
    /// It runs on the coordinator as it is. The engine sees a leaf.
    LocalLeaf,
    /// On a worker. The engine would take a panic for the end of the rows.
    Guard,
    /// Around the whole plan.
    Supervisor(Arc<Supervisor>),
}

pub(super) struct Supervisor {
    pub node: Arc<Node>,
    /// With the engine's handlers.
    pub state: SessionState,
    /// In all the stages.
    pub tasks: usize,
}

pub(super) struct Wrapper {
    pub inner: Plan,
    pub role: Role,
}

impl Wrapper {
    pub fn around(inner: Plan, role: Role) -> Plan {
        Arc::new(Self { inner, role })
    }

    pub fn is_local_leaf(plan: &Plan) -> bool {
        matches!(plan.downcast_ref(), Some(Self { role: Role::LocalLeaf, .. }))
    }
}

impl Supervisor {
    /// Holds the first rows back until every worker has taken its tasks. So a node that was dead or unavailable from
    /// the start never fails a query for good.
    fn run(&self, plan: &Plan, partition: usize) -> Result<SendableRecordBatchStream> {
        let node = Arc::clone(&self.node);
        let tasks = self.tasks;
        let (starts, mut reports) = mpsc::unbounded_channel();
        let mut config = self.state.config().clone();
        config.set_distributed_channel_resolver(Resolver { node: Arc::clone(&node), starts: Some(starts) });
        let context = TaskContext::from(&self.state).with_session_config(config);
        let batches = plan.execute(partition, Arc::new(context))?;
        let mut batches = batches.try_filter(|batch| std::future::ready(batch.num_rows() > 0)).boxed().fuse();
        let rows = async move {
            // It waits for every failure, so that one more attempt is enough however many there are.
            let all_started = async {
                let mut outcome = Ok(());
                for _ in 0..tasks {
                    if let Some(Err(error)) = reports.recv().await {
                        outcome = Err(node.session_error(error, false));
                    }
                }
                outcome
            };
            let first = async {
                match batches.try_next().await {
                    Err(error) if Failure::of(&error).is_none() => Err(error),
                    outcome => Ok(outcome),
                }
            };
            let first = try_join(first, all_started).await.and_then(|(first, ())| first);
            let mut session_error = move |error: DataFusionError, gave_rows| {
                // A worker that lost its coordinator drops its tasks, and others then fail to find them.
                let reported = std::iter::from_fn(|| reports.try_recv().ok()).find_map(Result::err);
                node.session_error(
                    reported.filter(|_| Failure::of(&error).is_none()).unwrap_or(error),
                    gave_rows,
                )
            };
            let first = first.map_err(|error| session_error(error, false))?;
            let rest = batches.map_err(move |error| session_error(error, true));
            Result::<_>::Ok(stream::iter(first.map(Ok)).chain(rest))
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(plan.schema(), stream::once(rows).try_flatten())))
    }
}

/// Unless it is a local leaf, it takes the inner node's place, since the engine matches metrics by position.
impl ExecutionPlan for Wrapper {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.inner.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        if matches!(self.role, Role::LocalLeaf) { Vec::new() } else { self.inner.children() }
    }

    fn with_new_children(self: Arc<Self>, children: Vec<Plan>) -> Result<Plan> {
        if children.is_empty() {
            return Ok(self);
        }
        Ok(Self::around(Arc::clone(&self.inner).with_new_children(children)?, self.role.clone()))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        match &self.role {
            Role::LocalLeaf => self.inner.execute(partition, context),
            Role::Guard => {
                let batches = AssertUnwindSafe(self.inner.execute(partition, context).map_err(outgoing)?);
                let batches =
                    batches.catch_unwind().map(|batch| batch.map_err(from_panic)?.map_err(outgoing));
                Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
            }
            Role::Supervisor(supervisor) => supervisor.run(&self.inner, partition),
        }
    }

    fn metrics(&self) -> Option<MetricsSet> {
        if matches!(self.role, Role::LocalLeaf) { None } else { self.inner.metrics() }
    }
}

impl DisplayAs for Wrapper {
    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        self.inner.fmt_as(format, f)
    }
}

impl fmt::Debug for Wrapper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
