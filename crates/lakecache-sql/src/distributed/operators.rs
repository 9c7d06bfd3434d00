//! Which of DataFusion's operators mean the same on a worker. datafusion-proto leaves some of their state
//! out, and the engine assumes more of a plan than the optimizer promises.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_expr::projection::ProjectionExpr;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::coalesce_partitions::CoalescePartitionsExec;
use datafusion::physical_plan::joins::{HashJoinExec, NestedLoopJoinExec};
use datafusion::physical_plan::limit::LocalLimitExec;
use datafusion::physical_plan::projection::ProjectionExec;
use datafusion::physical_plan::repartition::RepartitionExec;
use datafusion::physical_plan::sorts::sort_preserving_merge::SortPreservingMergeExec;
use datafusion::physical_plan::windows::{BoundedWindowAggExec, WindowAggExec};
use datafusion::physical_plan::{Distribution, ExecutionPlanProperties, displayable};
use datafusion_distributed::{BroadcastExec, DistributedCodec};
use datafusion_proto::bytes::{
    physical_plan_from_bytes_with_extension_codec, physical_plan_to_bytes_with_extension_codec,
};

use super::wrapper::{Role, Wrapper};
use crate::cluster::Plan;
use crate::error::refuse;

const PORTABLE: [&str; 21] = [
    "AggregateExec",
    "BoundedWindowAggExec",
    "BufferExec",
    "CoalescePartitionsExec",
    "CooperativeExec",
    "CrossJoinExec",
    "FilterExec",
    "GlobalLimitExec",
    "HashJoinExec",
    "InterleaveExec",
    "LocalLimitExec",
    "NestedLoopJoinExec",
    "ProjectionExec",
    "RepartitionExec",
    "SortExec",
    "SortExec(TopK)",
    "SortMergeJoinExec",
    "SortPreservingMergeExec",
    "UnionExec",
    "UnnestExec",
    "WindowAggExec",
];

/// If not, it stays on the coordinator with all that is under it.
pub(super) fn is_portable(plan: &Plan) -> bool {
    let bounded = plan.downcast_ref::<BoundedWindowAggExec>().map(BoundedWindowAggExec::window_expr);
    if let Some(functions) = bounded.or(plan.downcast_ref::<WindowAggExec>().map(WindowAggExec::window_expr))
    {
        // The wire has no place for these, and only the debug form shows them all.
        let text = format!("{functions:?}");
        !["is_reversed: true", "ignore_nulls: true", "filter: Some("].iter().any(|state| text.contains(state))
    } else if let Some(aggregate) = plan.downcast_ref::<AggregateExec>() {
        !aggregate.aggr_expr().iter().any(|function| function.is_reversed())
    } else if let Some(repartition) = plan.downcast_ref::<RepartitionExec>() {
        // A shuffle mixes the batches of its sources.
        !repartition.preserve_order()
    } else {
        PORTABLE.contains(&plan.name())
    }
}

/// Moves out of a join what it would lose on the wire: a limit, and a projection to no columns.
pub(super) fn split_join(mut plan: Plan) -> Result<Plan> {
    let no_columns = |join: Plan| ProjectionExec::try_new(Vec::<ProjectionExpr>::new(), join);
    let fetch = plan.fetch();
    let is_bare = plan.schema().fields().is_empty();
    if let Some(join) = plan.downcast_ref::<HashJoinExec>().filter(|_| fetch.is_some() || is_bare) {
        let join = join.builder().with_fetch(None);
        plan = match is_bare {
            true => Arc::new(no_columns(join.with_projection(None).build_exec()?)?),
            false => join.build_exec()?,
        };
        if let Some(fetch) = fetch {
            plan = Arc::new(LocalLimitExec::new(plan, fetch));
        }
    } else if let Some(join) = plan.downcast_ref::<NestedLoopJoinExec>().filter(|_| is_bare) {
        plan = Arc::new(no_columns(Arc::new(join.with_projection(None)?))?);
    }
    Ok(plan)
}

/// Whether it makes one partition of many.
pub(super) fn gathers(plan: &Plan) -> bool {
    plan.is::<CoalescePartitionsExec>() || plan.is::<SortPreservingMergeExec>()
}

/// Whether it is right only if one task sees all of its input.
pub(super) fn needs_all_rows(plan: &Plan) -> bool {
    // Every task gets all of these rows.
    let is_broadcast = |plan: &Plan| {
        plan.is::<CoalescePartitionsExec>()
            && plan.fetch().is_none()
            && plan.children()[0].is::<BroadcastExec>()
    };
    if gathers(plan) {
        return !is_broadcast(plan);
    }
    plan.children().into_iter().zip(plan.required_input_distribution()).any(|(input, required)| {
        !matches!(required, Distribution::UnspecifiedDistribution)
            && input.output_partitioning().partition_count() == 1
            && !is_broadcast(input)
    })
}

/// Encodes and decodes a stage and those under it, without their leaves, and fails if that changes them.
pub(super) fn check_round_trip(stage: &Plan, context: &TaskContext) -> Result<()> {
    let without_leaves = |plan: Plan| match plan.children().is_empty() {
        true => Ok(Transformed::yes(Wrapper::around(plan, Role::LocalLeaf))),
        false => Ok(Transformed::no(plan)),
    };
    let sent = Arc::clone(stage).transform_up(without_leaves).data()?;
    let codec = DistributedCodec::new_combined_with_user(context.session_config());
    let encoded = physical_plan_to_bytes_with_extension_codec(Arc::clone(&sent), &codec)?;
    compare(&sent, &physical_plan_from_bytes_with_extension_codec(&encoded, context, &codec)?)
}

fn compare(sent: &Plan, arrived: &Plan) -> Result<()> {
    if Arc::ptr_eq(sent, arrived) {
        return Ok(());
    }
    let describe = |plan: &Plan| {
        let mut text = displayable(&**plan).one_line().to_string();
        // After a shuffle it is not known which columns are constant. That costs only these two shortcuts.
        let shortcut = [", ordering_mode=", ", sort_prefix="].iter().find_map(|name| text.rfind(name));
        text.truncate(shortcut.unwrap_or(text.trim_end().len()));
        let types: Vec<_> = plan.schema().fields().iter().map(|field| field.data_type().clone()).collect();
        let is_sorted_aggregate = plan.is::<AggregateExec>() && plan.output_ordering().is_some();
        // A window finds its partitions by the order that its input is known to have.
        let bounded = plan.downcast_ref().map(BoundedWindowAggExec::partition_by_sort_keys);
        let keys = bounded.or_else(|| plan.downcast_ref().map(WindowAggExec::partition_by_sort_keys));
        let keys = keys.map(|keys| keys.map(|keys| keys.len()).ok());
        (text, types, plan.fetch(), plan.output_partitioning().partition_count(), is_sorted_aggregate, keys)
    };
    let before = describe(sent);
    let after = describe(arrived);
    if before != after {
        refuse!("{before:?} would arrive as {after:?}");
    }
    sent.children().into_iter().zip(arrived.children()).try_for_each(|(sent, arrived)| compare(sent, arrived))
}
