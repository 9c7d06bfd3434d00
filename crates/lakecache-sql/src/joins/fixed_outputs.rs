//! Keeps projections from passing a join whose columns are not those of its left and right inputs.
//!
//! DataFusion splits a projection between the inputs by position, whatever the join's type. For a right semi join it
//! then looks for the columns in the wrong input, and the query fails. It leaves alone a join that has a projection.

use std::sync::Arc;

use datafusion::common::JoinType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};

use super::Plan;

#[derive(Debug)]
pub(super) struct FixedOutputs;

fn is_misread(join_type: &JoinType) -> bool {
    use JoinType::*;
    matches!(join_type, RightSemi | RightAnti | LeftMark | RightMark)
}

fn project_all_columns(plan: Plan) -> Result<Transformed<Plan>> {
    let all = || Some((0..plan.schema().fields().len()).collect());
    if let Some(join) = plan.downcast_ref::<HashJoinExec>()
        && is_misread(join.join_type())
        && !join.contains_projection()
    {
        return Ok(Transformed::yes(Arc::new(join.with_projection(all())?)));
    }
    if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>()
        && is_misread(join.join_type())
        && !join.contains_projection()
    {
        return Ok(Transformed::yes(Arc::new(join.with_projection(all())?)));
    }
    Ok(Transformed::no(plan))
}

impl PhysicalOptimizerRule for FixedOutputs {
    fn optimize(&self, plan: Plan, _: &ConfigOptions) -> Result<Plan> {
        plan.transform_up(project_all_columns).data()
    }

    fn name(&self) -> &str {
        "fixed_join_outputs"
    }

    fn schema_check(&self) -> bool {
        true
    }
}
