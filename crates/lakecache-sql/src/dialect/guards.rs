//! Rewrites the parts of a plan for which DataFusion would give wrong rows.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, NullEquality};
use datafusion::config::ConfigOptions;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::expr_rewriter::NamePreserver;
use datafusion::logical_expr::{
    Aggregate, Distinct, Expr, ExprSchemable, LogicalPlan, LogicalPlanBuilder, Operator, cast,
};

use super::compare::simplify_float_ranges;
use super::kernels::convert::STRICT_CAST;
use super::kernels::numbers::NORMALIZE;
use super::subqueries;
use super::types::Family;

pub(crate) fn rewrite(plan: LogicalPlan) -> Result<LogicalPlan> {
    let rewrite_node = |node: LogicalPlan| match node {
        LogicalPlan::Filter(_) => node.map_expressions(|predicate| Ok(simplify_float_ranges(predicate))),
        LogicalPlan::Aggregate(aggregate) => normalize_groups(aggregate),
        LogicalPlan::Distinct(Distinct::All(_)) => node.map_children(normalize_columns),
        LogicalPlan::Sort(ref sort) => {
            let schema = Arc::clone(sort.input.schema());
            node.map_expressions(|key| normalize(key, &schema))
        }
        LogicalPlan::Values(_) => convert_stored_values(node),
        LogicalPlan::Dml(_) => node.map_children(convert_stored_values),
        other => Ok(Transformed::no(other)),
    };
    plan.transform_up_with_subqueries(|node| rewrite_subquery_tests(node)?.transform_data(rewrite_node))
        .data()
}

/// Explains the error that DataFusion gives for a subquery which it could not turn into a join.
pub(crate) fn explain_failure(error: DataFusionError) -> DataFusionError {
    match error.find_root() {
        DataFusionError::NotImplemented(text) if text.contains("<subquery>") => DataFusionError::Plan(
            "this subquery is not supported here: relate it to the outer query by equal columns only, or write a join"
                .to_owned(),
        ),
        _ => error,
    }
}

/// Turns off what would fail for this plan.
pub(crate) fn configure(options: &mut ConfigOptions, plan: &LogicalPlan) -> Result<()> {
    options.optimizer.enable_topk_aggregation &= !has_node(plan, breaks_top_k_aggregation)?;
    // The filter that a join sends to a scan is a range of keys, which leaves NULL out.
    options.optimizer.enable_join_dynamic_filter_pushdown &= !has_node(plan, needs_null_keys)?;
    // The filter that `min` and `max` send to a scan drops rows that another aggregate needs.
    options.optimizer.enable_aggregate_dynamic_filter_pushdown &= !has_node(plan, has_several_totals)?;
    // DataFusion's logical and physical plans can disagree on whether a CASE may be NULL, and this check then fails.
    options.execution.skip_physical_aggregate_schema_check = true;
    Ok(())
}

/// Whether DataFusion's shortcut for `ORDER BY max(x) LIMIT n` could lose a group: one whose values are all NULL.
fn breaks_top_k_aggregation(node: &LogicalPlan) -> Result<bool> {
    match node {
        LogicalPlan::Aggregate(aggregate) if !aggregate.group_expr.is_empty() => {
            has_expression(node, |expr| match expr {
                Expr::AggregateFunction(call) if call.func.is_descending().is_some() => call
                    .params
                    .args
                    .first()
                    .map_or(Ok(false), |value| value.nullable(aggregate.input.schema())),
                _ => Ok(false),
            })
        }
        _ => Ok(false),
    }
}

/// Whether the node is a join, or can become one, in which a row whose key is NULL matters.
fn needs_null_keys(node: &LogicalPlan) -> Result<bool> {
    if matches!(node, LogicalPlan::Join(join) if join.null_equality == NullEquality::NullEqualsNull) {
        return Ok(true);
    }
    has_expression(node, |expr| {
        Ok(match expr {
            Expr::BinaryExpr(test) => test.op == Operator::IsNotDistinctFrom,
            Expr::InSubquery(test) => test.negated && test.subquery.subquery.schema().field(0).is_nullable(),
            _ => false,
        })
    })
}

fn has_several_totals(node: &LogicalPlan) -> Result<bool> {
    Ok(
        matches!(node, LogicalPlan::Aggregate(totals) if totals.group_expr.is_empty() && totals.aggr_expr.len() > 1),
    )
}

fn has_node(plan: &LogicalPlan, test: fn(&LogicalPlan) -> Result<bool>) -> Result<bool> {
    let mut is_found = false;
    plan.apply_with_subqueries(|node| {
        is_found |= test(node)?;
        Ok(stop_if(is_found))
    })?;
    Ok(is_found)
}

fn has_expression(node: &LogicalPlan, test: impl Fn(&Expr) -> Result<bool>) -> Result<bool> {
    Ok(node.apply_expressions(|expr| expr.exists(&test).map(stop_if))? == TreeNodeRecursion::Stop)
}

fn stop_if(is_found: bool) -> TreeNodeRecursion {
    if is_found { TreeNodeRecursion::Stop } else { TreeNodeRecursion::Continue }
}

/// Shows the result's timestamps that have a zone in the session's zone, if it has set one.
pub(crate) fn in_session_zone(plan: LogicalPlan, options: &ConfigOptions) -> Result<LogicalPlan> {
    let Some(zone) = &options.execution.time_zone else { return Ok(plan) };
    let shown = plan.schema().iter().map(|(table, field)| {
        let column = Expr::Column(Column::from((table, field)));
        match field.data_type() {
            DataType::Timestamp(unit, Some(_)) => {
                cast(column, DataType::Timestamp(*unit, Some(zone.as_str().into())))
                    .alias_qualified(table.cloned(), field.name())
            }
            _ => column,
        }
    });
    let shown: Vec<_> = shown.collect();
    LogicalPlanBuilder::from(plan).project(shown)?.build()
}

fn normalize(key: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    Ok(match key.get_type(schema).is_ok_and(|data_type| data_type.is_floating()) {
        true => Transformed::yes(NORMALIZE.call(vec![key])),
        false => Transformed::no(key),
    })
}

/// Normalizes the floats among `keys`, which keep their names.
fn normalize_all(keys: Vec<Expr>, schema: &DFSchema) -> Result<Transformed<Vec<Expr>>> {
    let mut all = Transformed::no(Vec::new());
    for key in keys {
        let name = NamePreserver::new_for_projection().save(&key);
        let key = normalize(key, schema)?;
        all.transformed |= key.transformed;
        all.data.push(name.restore(key.data));
    }
    Ok(all)
}

/// The input with its float columns normalized.
fn normalize_columns(input: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let columns =
        normalize_all(input.schema().columns().into_iter().map(Expr::Column).collect(), input.schema())?;
    match columns.transformed {
        true => LogicalPlanBuilder::from(input).project(columns.data)?.build().map(Transformed::yes),
        false => Ok(Transformed::no(input)),
    }
}

fn normalize_groups(aggregate: Aggregate) -> Result<Transformed<LogicalPlan>> {
    // The members of a grouping set cannot have aliases.
    if matches!(aggregate.group_expr[..], [Expr::GroupingSet(_)]) {
        return LogicalPlan::Aggregate(aggregate).map_children(normalize_columns);
    }
    let keys = normalize_all(aggregate.group_expr.clone(), aggregate.input.schema())?;
    if !keys.transformed {
        return Ok(Transformed::no(LogicalPlan::Aggregate(aggregate)));
    }
    let aggregate = Aggregate::try_new(aggregate.input, keys.data, aggregate.aggr_expr)?;
    Ok(Transformed::yes(LogicalPlan::Aggregate(aggregate)))
}

/// DataFusion casts the values of `VALUES` and `INSERT` to their columns' types. For some pairs its cast is not ours.
fn convert_stored_values(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let schema =
        node.inputs().first().map_or_else(|| Arc::new(DFSchema::empty()), |input| Arc::clone(input.schema()));
    let convert = |expr: Expr| {
        let Expr::Cast(cast) = &expr else { return Ok(Transformed::no(expr)) };
        let to = cast.field.data_type();
        let differs = match (Family::of(&cast.expr.get_type(&schema)?), Family::of(to)) {
            (Family::Decimal, Family::Float) | (Family::Text, Family::Decimal) => true,
            (Family::Boolean | Family::Float, Family::Text) => true,
            (Family::Null | Family::Other, _) | (_, Family::Other) => false,
            (from, to) => from.has_date() || to.has_date(),
        };
        if !differs {
            return Ok(Transformed::no(expr));
        }
        STRICT_CAST.call_as(vec![(*cast.expr).clone()], to).map(Transformed::yes)
    };
    node.map_expressions(|expr| match expr {
        Expr::Alias(_) => expr.map_children(convert),
        other => convert(other),
    })
}

fn rewrite_subquery_tests(node: LogicalPlan) -> Result<Transformed<LogicalPlan>> {
    let is_test = |expr: &Expr| Ok(matches!(expr, Expr::InSubquery(_) | Expr::Exists(_)));
    let schema = match node.inputs().as_slice() {
        [input] if has_expression(&node, is_test)? => Arc::clone(input.schema()),
        _ => return Ok(Transformed::no(node)),
    };
    if matches!(node, LogicalPlan::Filter(_)) {
        return node
            .map_expressions(|predicate| subqueries::in_filter(predicate, &schema).map(Transformed::yes));
    }
    let names = NamePreserver::new(&node);
    node.map_expressions(|expr| {
        let name = names.save(&expr);
        Ok(subqueries::outside_filter(expr, &schema)?.update_data(|expr| name.restore(expr)))
    })
}
