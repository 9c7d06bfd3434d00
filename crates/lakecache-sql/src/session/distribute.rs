//! A session's use of the other nodes.

use std::sync::Arc;

use datafusion::common::tree_node::TreeNode;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, LogicalPlan};
use futures::future::BoxFuture;

use super::Session;
use super::query::Prepared;
use crate::cluster::{Distributor, Metrics, Plan};
use crate::dialect::guards;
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

impl Session {
    /// For this session and all that share its tables.
    #[cfg(feature = "program")]
    pub(crate) fn distribute_with(&self, distributor: Arc<dyn Distributor>) {
        self.shared.distributor.get_or_init(|| distributor);
    }

    /// `None` if this session's next statement runs on this node alone.
    pub(super) fn distributor(&self) -> Option<&dyn Distributor> {
        let distributor = &**self.shared.distributor.get()?;
        (!self.client.lock().runs_alone && distributor.has_workers()).then_some(distributor)
    }

    /// In a cluster, a plan of a shape that can be distributed.
    pub(super) fn physical_plan<'a>(
        &'a self,
        state: &'a SessionState,
        plan: &'a LogicalPlan,
    ) -> BoxFuture<'a, Result<Plan>> {
        Box::pin(async move {
            let plan = &guards::rewrite(plan.clone())?;
            let mut state = state.clone();
            guards::configure(state.config_mut().options_mut(), plan)?;
            if self.distributor().is_none() {
                return state.create_physical_plan(plan).await.map_err(guards::explain_failure);
            }
            // For one partition, the optimizer adds none of the steps that bring partial results together.
            let execution = &mut state.config_mut().options_mut().execution;
            execution.target_partitions = execution.target_partitions.max(2);
            // A subquery's value cannot reach another node, and a join's rows can. But a join would not refuse
            // a second row.
            let subqueries = scalar_subqueries(plan)?;
            if !subqueries.is_empty() && subqueries.iter().all(|rows| matches!(rows, Some(0 | 1))) {
                let mut state = state.clone();
                state.config_mut().options_mut().optimizer.enable_physical_uncorrelated_scalar_subquery =
                    false;
                if let Ok(joined) = state.optimize(plan)
                    && scalar_subqueries(&joined)?.is_empty()
                {
                    return state.query_planner().create_physical_plan(&joined, &state).await;
                }
            }
            state.create_physical_plan(plan).await.map_err(guards::explain_failure)
        })
    }

    pub(super) async fn distribute(&self, prepared: &Prepared, metrics: Metrics) -> Result<Option<Plan>> {
        match self.distributor() {
            Some(distributor) => distributor.distribute(&prepared.plan, &prepared.state, metrics).await,
            None => Ok(None),
        }
    }

    /// Waits for the fills, which end after the query that began them, and for the other nodes' counters.
    pub(super) async fn complete(&self, scans: &[Arc<ScanProfile>]) {
        self.cache().flush().await;
        if let Some(distributor) = self.shared.distributor.get() {
            distributor.gather(scans).await;
        }
    }
}
