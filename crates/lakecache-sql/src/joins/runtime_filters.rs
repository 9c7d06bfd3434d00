//! Places a [key filter](super::key_filter) for each integer key of a hash join, as far down its probe side as is right.
//!
//! DataFusion's own filters only skip row groups and pages. These drop single rows, before the joins and the
//! aggregates in between work on them.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{JoinType, NullEquality};
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_plan::ExecutionPlanProperties;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::filter::FilterExec;
use datafusion::physical_plan::joins::{HashJoinExec, PartitionMode};
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::recursive_query::RecursiveQueryExec;
use datafusion::physical_plan::repartition::RepartitionExec;

use super::Plan;
use super::key_filter::{Exchange, KeyFilterExec, Side};

/// Takes a plan that is fully optimized, and runs on this node alone.
pub(crate) fn add_key_filters(plan: Plan) -> Result<Plan> {
    // A recursive query runs its joins many times, with different keys.
    if plan.exists(|node| Ok(node.is::<RecursiveQueryExec>()))? {
        return Ok(plan);
    }
    plan.transform_up(filter_probe_side).data()
}

fn filter_probe_side(plan: Plan) -> Result<Transformed<Plan>> {
    let Some(join) = plan.downcast_ref::<HashJoinExec>().filter(|join| drops_unmatched_probe_rows(join))
    else {
        return Ok(Transformed::no(plan));
    };
    let mut build = Arc::clone(join.left());
    let mut probe = Arc::clone(join.right());
    for (build_key, probe_key) in join.on() {
        let Some((build_column, probe_column)) = as_column(build_key).zip(as_column(probe_key)) else {
            continue;
        };
        let key_type = build_key.data_type(&build.schema())?;
        if !key_type.is_signed_integer() && key_type != DataType::Date32 {
            continue;
        }
        // A partitioned join builds only the partitions that somebody reads.
        let may_wait = join.mode == PartitionMode::CollectLeft;
        let exchange = Exchange::new(build.output_partitioning().partition_count(), may_wait);
        build = KeyFilterExec::over(build, Side::Build, build_column, Arc::clone(&exchange));
        probe = insert_filter(probe, probe_column, exchange)?;
    }
    plan.with_new_children(vec![build, probe]).map(Transformed::yes)
}

fn drops_unmatched_probe_rows(join: &HashJoinExec) -> bool {
    use JoinType::*;
    matches!(join.join_type, Inner | Left | LeftSemi | LeftAnti | RightSemi)
        && join.null_equality == NullEquality::NullEqualsNothing
        && !join.null_aware
}

fn as_column(expr: &PhysicalExprRef) -> Option<usize> {
    expr.downcast_ref().map(Column::index)
}

fn insert_filter(plan: Plan, column: usize, exchange: Arc<Exchange>) -> Result<Plan> {
    let Some((child, column)) = source_of(&plan, column) else {
        return Ok(KeyFilterExec::over(plan, Side::Probe, column, exchange));
    };
    let mut children: Vec<_> = plan.children().into_iter().cloned().collect();
    children[child] = insert_filter(Arc::clone(&children[child]), column, exchange)?;
    plan.with_new_children(children)
}

/// The input that a column comes from, and its position there, if dropping rows by it there changes only the
/// rows of `plan` that have the same values.
fn source_of(plan: &Plan, column: usize) -> Option<(usize, usize)> {
    let unprojected = |projection: Option<&[usize]>| projection.map_or(column, |kept| kept[column]);
    if plan.fetch().is_some() {
        None
    } else if let Some(projection) = plan.downcast_ref::<ProjectionExec>() {
        Some((0, as_column(&projection.expr()[column].expr)?))
    } else if let Some(filter) = plan.downcast_ref::<FilterExec>() {
        // A scan's own filter comes first, and leaves fewer rows and columns to copy.
        let is_of_scan = filter.input().children().is_empty();
        (!is_of_scan).then(|| (0, unprojected(filter.projection().as_deref())))
    } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        let keys = aggregate.group_expr();
        let (key, _) =
            keys.expr().get(column).filter(|_| keys.is_single() && aggregate.limit_options().is_none())?;
        Some((0, as_column(key)?))
    } else if let Some(join) = plan.downcast_ref::<HashJoinExec>() {
        source_in_join(join, unprojected(join.projection.as_deref()))
    } else {
        // The filter of a lower join stays below, since the order of joins puts the strictest first.
        let is_collector = plan.downcast_ref().is_some_and(KeyFilterExec::collects);
        (is_collector || plan.is::<RepartitionExec>() || plan.is::<CoalescePartitionsExec>())
            .then_some((0, column))
    }
}

fn source_in_join(join: &HashJoinExec, column: usize) -> Option<(usize, usize)> {
    use JoinType::*;
    let left_columns = join.left().schema().fields().len();
    match join.join_type {
        Inner | Left | LeftSemi | LeftAnti if column < left_columns => Some((0, column)),
        Inner | Right if column >= left_columns => Some((1, column - left_columns)),
        RightSemi | RightAnti => Some((1, column)),
        _ => None,
    }
}
