//! What a scan needs to know of its session and statement. It travels in DataFusion's session configuration.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::execution::context::QueryPlanner;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::physical_plan::ExecutionPlan;
use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::profile::ScanProfile;
use crate::error::refuse;
use crate::storage::{Access, Reads, StatementScan, Storage};
use crate::variables::Variables;

#[derive(Clone)]
pub(crate) struct ScanContext {
    pub storage: Arc<Storage>,
    pub variables: Arc<Variables>,
    pub access: Access,
    /// `None` between statements.
    pub statement: Option<Arc<StatementScan>>,
    pub is_select: bool,
    /// The statement computes a column with a cast. DataFusion would answer `min` and `max` of that column by casting
    /// the bounds of its input, although the month "9" is greater than "12".
    pub has_casts: bool,
    /// Collects one statement's scans, also those that the optimizer then answers from statistics.
    pub scans: Option<Arc<Mutex<Vec<Arc<ScanProfile>>>>>,
}

impl ScanContext {
    pub fn new(storage: Arc<Storage>, access: Access) -> Self {
        Self {
            storage,
            variables: Arc::default(),
            access,
            statement: None,
            is_select: true,
            has_casts: false,
            scans: None,
        }
    }

    pub fn of(state: &dyn Session) -> Result<Arc<Self>> {
        match state.config().get_extension() {
            Some(context) => Ok(context),
            None => refuse!("this table needs a context that was given to SessionBuilder::attach"),
        }
    }

    pub fn install(self, state: &mut SessionState) {
        state.config_mut().set_extension(Arc::new(self));
    }

    pub fn reads(&self) -> Arc<Reads> {
        let options = self.variables.read_options(&self.storage.cache.settings());
        Reads::new(
            Arc::clone(&self.storage),
            self.access,
            options,
            self.statement.as_ref().map(Arc::downgrade).unwrap_or_default(),
        )
    }
}

/// Tells scans what their statement does, however it reached DataFusion.
#[derive(Debug)]
pub(crate) struct WriteAwarePlanner(pub Arc<dyn QueryPlanner + Send + Sync>);

impl WriteAwarePlanner {
    fn plan<'a>(
        &'a self,
        plan: &'a LogicalPlan,
        state: &'a SessionState,
    ) -> BoxFuture<'a, Result<Arc<dyn ExecutionPlan>>> {
        Box::pin(async move {
            let mut context = ScanContext::of(state)?.as_ref().clone();
            context.statement.get_or_insert_default();
            context.is_select &= !writes(plan);
            context.has_casts = has_casts(plan)?;
            let mut state = state.clone();
            context.install(&mut state);
            self.0.create_physical_plan(plan, &state).await
        })
    }
}

impl QueryPlanner for WriteAwarePlanner {
    fn create_physical_plan<'a: 'f, 'b: 'f, 'c: 'f, 'f>(
        &'a self,
        plan: &'b LogicalPlan,
        state: &'c SessionState,
    ) -> BoxFuture<'f, Result<Arc<dyn ExecutionPlan>>> {
        self.plan(plan, state)
    }
}

fn writes(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Dml(_) | LogicalPlan::Copy(_) => true,
        LogicalPlan::Explain(explain) => writes(&explain.plan),
        LogicalPlan::Analyze(analyze) => writes(&analyze.input),
        _ => false,
    }
}

fn has_casts(plan: &LogicalPlan) -> Result<bool> {
    let mut found = false;
    plan.apply_with_subqueries(|node| {
        if matches!(node, LogicalPlan::Projection(_) | LogicalPlan::Aggregate(_)) {
            for expr in node.expressions() {
                found |= expr.exists(|expr| Ok(matches!(expr, Expr::Cast(_))))?;
            }
        }
        Ok(TreeNodeRecursion::Continue)
    })?;
    Ok(found)
}
