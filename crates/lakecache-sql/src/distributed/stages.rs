//! Has the engine cut a placed plan into stages.

use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::sink::DataSinkExec;
use datafusion::error::Result;
use datafusion::execution::context::QueryPlanner;
use datafusion::execution::{SessionState, SessionStateBuilder, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionConfig;
use datafusion_distributed::{
    DesiredTaskCountEvent, DistributedConfig, DistributedExec, DistributedExt, NetworkBoundaryExt,
    RouteTasksEvent, RouteTasksEventResponse, ScaleUpLeafNodeEvent, ScaleUpLeafNodeEventResponse,
    SessionStateBuilderExt,
};
use futures::future::BoxFuture;

use super::codec::Codec;
use super::placement::Placement;
use super::transport::{PARTITION_BUFFER_BYTES, url};
use super::worker::{Stores, session_headers};
use super::wrapper::{Role, Supervisor, Wrapper};
use super::{Coordinator, operators};
use crate::cluster::{Metrics, Plan};
use crate::scan::ScanContext;

/// The engine takes its input from a planner only.
#[derive(Debug)]
struct Planned(Plan);

impl QueryPlanner for Planned {
    fn create_physical_plan<'a: 'f, 'b: 'f, 'c: 'f, 'f>(
        &'a self,
        _: &'b LogicalPlan,
        _: &'c SessionState,
    ) -> BoxFuture<'f, Result<Plan>> {
        Box::pin(std::future::ready(Ok(Arc::clone(&self.0))))
    }
}

fn configure(
    coordinator: &Coordinator,
    state: &SessionState,
    placement: &Arc<Placement>,
    metrics: Metrics,
) -> Result<SessionConfig> {
    let mut config = state.config().clone().with_target_partitions(state.config().target_partitions().max(2));
    let mut engine = DistributedConfig::default();
    engine.max_tasks_per_stage = placement.node_count();
    engine.worker_connection_buffer_budget_bytes = PARTITION_BUFFER_BYTES;
    engine.collect_metrics = metrics != Metrics::None;
    // It would give each branch of a union only some of the tasks, whatever they own.
    engine.children_isolator_unions = false;
    config.set_distributed_option_extension(engine);
    let stores = Stores::of(placement.files(), ScanContext::of(state)?.access);
    config.set_distributed_passthrough_headers(session_headers(state, stores)?)?;
    config.set_distributed_user_codec(Codec(Arc::clone(&coordinator.node)));
    let this = url(coordinator.node.services.this())?;
    config.set_distributed_local_worker_context(coordinator.worker.to_local_worker_context(this));

    let [counts, spreads, routes] = [(); 3].map(|()| Arc::clone(placement));
    config.set_distributed_desired_task_count_handler(move |event: DesiredTaskCountEvent<'_>| {
        counts.tasks(event.plan).map(Ok)
    });
    config.set_distributed_scale_up_leaf_node_handler(move |event: ScaleUpLeafNodeEvent<'_>| {
        let leaf = (event.task_count > 1).then(|| spreads.spread(event.plan))??;
        Some(leaf.map(ScaleUpLeafNodeEventResponse::new))
    });
    config.set_distributed_route_tasks_handler(move |event: RouteTasksEvent<'_>| {
        let urls = routes.route(event.plan, event.task_count).into_iter().map(url);
        Some(urls.collect::<Result<_>>().map(RouteTasksEventResponse::new))
    });
    Ok(config)
}

/// Each stage with its number of tasks. With `Jump`, only those that feed the coordinator.
fn stages(plan: &Plan, further: TreeNodeRecursion) -> Result<Vec<(Plan, usize)>> {
    let mut stages = Vec::new();
    plan.apply(|plan| {
        let Some(stage) = plan.as_network_boundary().map(|boundary| boundary.input_stage()) else {
            return Ok(TreeNodeRecursion::Continue);
        };
        stages.extend(stage.local_plan().map(|plan| (Arc::clone(plan), stage.task_count())));
        Ok(further)
    })?;
    Ok(stages)
}

pub(super) async fn distribute(
    coordinator: &Coordinator,
    whole: &Plan,
    state: &SessionState,
    metrics: Metrics,
) -> Result<Option<Plan>> {
    // Only the coordinator writes, so that one node knows what to remove if the statement fails.
    let sink = whole.downcast_ref::<DataSinkExec>();
    let query = sink.map_or(whole, DataSinkExec::input);
    let Some((placement, query)) = Placement::of(query, &coordinator.node, &state.task_ctx())? else {
        return Ok(None);
    };
    let placement = Arc::new(placement);
    let engine = SessionStateBuilder::new()
        .with_config(configure(coordinator, state, &placement, metrics)?)
        .with_runtime_env(Arc::clone(state.runtime_env()))
        .with_query_planner(Arc::new(Planned(query)))
        .with_distributed_planner()
        .build();
    let mut state = state.clone();
    *state.config_mut() = engine.config().clone();

    let planned = engine.query_planner().create_physical_plan(&LogicalPlan::default(), &state).await;
    let checked = planned.and_then(|plan| {
        let context = TaskContext::from(&state);
        for (stage, _) in stages(&plan, TreeNodeRecursion::Jump)? {
            operators::check_round_trip(&stage, &context)?;
        }
        Ok(plan)
    });
    let plan = match checked {
        Ok(plan) if plan.is::<DistributedExec>() => plan,
        Ok(_) => return Ok(None),
        Err(error) => {
            tracing::info!(%error, "a query runs on this node alone");
            return Ok(None);
        }
    };
    let stages = stages(&plan, TreeNodeRecursion::Continue)?;
    stages.iter().for_each(|(stage, tasks)| placement.record(stage, *tasks));
    let node = Arc::clone(&coordinator.node);
    let tasks = stages.iter().map(|(_, tasks)| tasks).sum();
    let plan = Wrapper::around(plan, Role::Supervisor(Arc::new(Supervisor { node, state, tasks })));
    match sink {
        Some(_) => Arc::clone(whole).with_new_children(vec![plan]).map(Some),
        None => Ok(Some(plan)),
    }
}
