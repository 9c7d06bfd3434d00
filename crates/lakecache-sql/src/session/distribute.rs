//! Makes a statement's physical plan, and spreads it over the cluster's nodes if there are any.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use futures::future::BoxFuture;

use super::Session;
use crate::cluster::{Distributor, Metrics, Plan};
use crate::dialect::{guards, same_names};
use crate::joins;
use crate::scan::ScanProfile;

/// The most rows that each scalar subquery can have.
fn scalar_subqueries(plan: &LogicalPlan) -> Result<Vec<Option<usize>>> {
    let mut found = Vec::new();
    let mut note = |expr: &Expr| {
        if let Expr::ScalarSubquery(scalar) = expr {
            found.push(scalar.subquery.max_rows());
        }
        Ok(TreeNodeRecursion::Continue)
    };
    plan.apply_with_subqueries(|plan| plan.apply_expressions(|expr| expr.apply(&mut note)))?;
    Ok(found)
}

/// `None` if this session's next statement runs on this node alone.
pub(super) fn active_distributor(session: &Session) -> Option<&dyn Distributor> {
    let distributor = &**session.shared.distributor.get()?;
    (!session.client.lock().runs_alone && distributor.has_workers()).then_some(distributor)
}

/// Optimizes `plan`. In a cluster, the result has a shape that can be distributed.
pub(super) fn physical_plan<'a>(
    session: &'a Session,
    state: &'a SessionState,
    plan: &'a LogicalPlan,
) -> BoxFuture<'a, Result<Plan>> {
    Box::pin(async move {
        let plan = &guards::rewrite(plan.clone())?;
        let mut state = state.clone();
        guards::configure(state.config_mut().options_mut(), plan)?;
        if active_distributor(session).is_none() {
            let has_filters = state.config_options().optimizer.enable_dynamic_filter_pushdown;
            let plan = finish(state.optimize(plan)?, state, false).await?;
            return if has_filters { joins::add_key_filters(plan) } else { Ok(plan) };
        }
        // For one partition, the optimizer adds none of the steps that bring partial results together.
        let execution = &mut state.config_mut().options_mut().execution;
        execution.target_partitions = execution.target_partitions.max(2);
        // A scalar subquery cannot be sent to another node, but a join can. A join would not refuse
        // a second row, so this is done only for subqueries that have at most one.
        let subqueries = scalar_subqueries(plan)?;
        if !subqueries.is_empty() && subqueries.iter().all(|rows| matches!(rows, Some(0 | 1))) {
            let mut state = state.clone();
            state.config_mut().options_mut().optimizer.enable_physical_uncorrelated_scalar_subquery = false;
            if let Ok(joined) = state.optimize(plan)
                && scalar_subqueries(&joined)?.is_empty()
            {
                return finish(joined, state, true).await;
            }
        }
        finish(state.optimize(plan)?, state, true).await
    })
}

async fn finish(optimized: LogicalPlan, mut state: SessionState, is_distributed: bool) -> Result<Plan> {
    let plan = same_names::guard(optimized, state.config_mut().options_mut())?;
    let mut has_join = false;
    plan.apply_with_subqueries(|node| {
        has_join |= matches!(node, LogicalPlan::Join(_));
        Ok(TreeNodeRecursion::Continue)
    })?;
    if has_join {
        state = joins::with_join_order(state, is_distributed);
    }
    state.query_planner().create_physical_plan(&plan, &state).await.map_err(guards::explain_failure)
}

pub(super) async fn across_nodes(
    session: &Session,
    plan: &Plan,
    state: &SessionState,
    metrics: Metrics,
) -> Result<Option<Plan>> {
    match active_distributor(session) {
        Some(distributor) => distributor.distribute(plan, state, metrics).await,
        None => Ok(None),
    }
}

/// Waits for the fills, which end after the query that began them, and for the other nodes' counters.
pub(super) async fn wait_for_counters(session: &Session, scans: &[Arc<ScanProfile>]) {
    session.cache().flush().await;
    if let Some(distributor) = session.shared.distributor.get() {
        distributor.gather(scans).await;
    }
}
