//! Keeps filters from passing a join that has two columns of one name.
//!
//! DataFusion moves filters down a physical plan by the names of their columns, which have lost their tables there.
//! So a filter on `a.id` can end up on `b.id`.

use std::collections::HashSet;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, JoinType};
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Join, LogicalPlan};

use super::kernels::numbers::PINNED;

/// Takes an optimized plan, whose filters have already moved as far as they rightly can.
pub(crate) fn guard(plan: LogicalPlan, options: &mut ConfigOptions) -> Result<LogicalPlan> {
    plan.apply_with_subqueries(|node| {
        let optimizer = &mut options.optimizer;
        // These nodes make filters while the query runs, and send them down.
        let sends_filters = match node {
            LogicalPlan::Join(_) => &mut optimizer.enable_join_dynamic_filter_pushdown,
            LogicalPlan::Sort(sort) if sort.fetch.is_some() => {
                &mut optimizer.enable_topk_dynamic_filter_pushdown
            }
            LogicalPlan::Aggregate(totals) if totals.group_expr.is_empty() => {
                &mut optimizer.enable_aggregate_dynamic_filter_pushdown
            }
            _ => return Ok(TreeNodeRecursion::Continue),
        };
        *sends_filters = *sends_filters && !node.exists(|inner| Ok(uses_same_names(inner)))?;
        Ok(TreeNodeRecursion::Continue)
    })?;
    let pin = |node: LogicalPlan| {
        let is_ambiguous =
            |inner: &LogicalPlan| Ok(matches!(inner, LogicalPlan::Join(join) if has_same_names(join)));
        match matches!(node, LogicalPlan::Filter(_)) && node.exists(is_ambiguous)? {
            true => node.map_expressions(|predicate| Ok(Transformed::yes(PINNED.call(vec![predicate])))),
            false => Ok(Transformed::no(node)),
        }
    };
    plan.transform_up_with_subqueries(pin).data()
}

fn repeats_a_name<'a>(columns: impl IntoIterator<Item = &'a Column>) -> bool {
    let mut names = HashSet::new();
    columns.into_iter().any(|column| !names.insert(&column.name))
}

fn has_same_names(join: &Join) -> bool {
    repeats_a_name(&join.schema.columns()) || confuses_keys(join)
}

/// A filter on a key of a semi or anti join is also applied to the other side's column of that name.
fn confuses_keys(join: &Join) -> bool {
    let is_confused = |(left, right): &(Expr, Expr)| match left.try_as_col() {
        Some(key) if join.right.schema().has_column_with_unqualified_name(&key.name) => {
            right.try_as_col().is_none_or(|other| other.name != key.name)
        }
        _ => false,
    };
    matches!(join.join_type, JoinType::LeftSemi | JoinType::LeftAnti) && join.on.iter().any(is_confused)
}

/// Whether the node takes two columns of one name from a join. The columns that a projection leaves out are gone
/// before filters are made at run time.
fn uses_same_names(node: &LogicalPlan) -> bool {
    node.inputs().into_iter().any(|input| match (node, input) {
        (LogicalPlan::Projection(projection), LogicalPlan::Join(join)) => {
            let used: HashSet<_> = projection.expr.iter().flat_map(Expr::column_refs).collect();
            repeats_a_name(used) || confuses_keys(join)
        }
        (_, LogicalPlan::Join(join)) => has_same_names(join),
        _ => false,
    })
}
