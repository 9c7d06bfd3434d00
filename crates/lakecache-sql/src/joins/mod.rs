//! Makes joins cheaper than DataFusion does, which joins tables in the order that a query names them.
//!
//! - [`JoinOrder`] takes neighbouring joins apart into a [`graph`], and builds the tree that [`order`] finds cheapest.
//! - [`add_key_filters`] drops the rows that a join will not match, close to where they are read.
//!
//! Both work on the physical plan, where the scans have the statistics of their files. Estimates choose among
//! plans that give the same rows.

mod estimate;
mod fixed_outputs;
mod graph;
mod key_filter;
mod key_set;
mod order;
mod rebuild;
mod runtime_filters;

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::ExecutionPlan;

use self::fixed_outputs::FixedOutputs;
use self::graph::Graph;
use self::rebuild::Partitioning;
pub(crate) use self::runtime_filters::add_key_filters;

type Plan = Arc<dyn ExecutionPlan>;

/// The same state, with a physical optimizer that also orders joins.
pub(crate) fn with_join_order(state: SessionState, is_distributed: bool) -> SessionState {
    let mut rules = state.physical_optimizers().to_vec();
    // It runs after DataFusion has chosen build sides, which would otherwise undo its choice.
    let Some(position) = rules.iter().position(|rule| rule.name() == "join_selection") else { return state };
    rules.insert(position + 1, Arc::new(JoinOrder { is_distributed }));
    rules.insert(position + 2, Arc::new(FixedOutputs));
    let id = state.session_id().to_owned();
    SessionStateBuilder::new_from_existing(state)
        .with_session_id(id)
        .with_physical_optimizer_rules(rules)
        .build()
}

#[derive(Debug)]
struct JoinOrder {
    is_distributed: bool,
}

impl PhysicalOptimizerRule for JoinOrder {
    fn optimize(&self, plan: Plan, options: &ConfigOptions) -> Result<Plan> {
        if !options.optimizer.join_reordering {
            return Ok(plan);
        }
        let reorder = |node: Plan| {
            let Some(mut graph) = Graph::of(&node) else { return Ok(Transformed::no(node)) };
            let Some(tree) = order::cheapest(&graph) else { return Ok(Transformed::no(node)) };
            for relation in &mut graph.relations {
                relation.plan = self.optimize(Arc::clone(&relation.plan), options)?;
            }
            let partitioning = Partitioning { options, is_distributed: self.is_distributed };
            let rebuilt = rebuild::plan(graph, &tree, &node.schema(), &partitioning)?;
            // The metadata of a caller's own tables is merged in the order of the joins.
            if rebuilt.schema() != node.schema() {
                return Ok(Transformed::no(node));
            }
            Ok(Transformed::new(rebuilt, true, TreeNodeRecursion::Jump))
        };
        plan.transform_down(reorder).data()
    }

    fn name(&self) -> &str {
        "join_order"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
