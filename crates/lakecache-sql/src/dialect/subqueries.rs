//! `IN`, `EXISTS`, `ANY` and `ALL` with a subquery.
//!
//! DataFusion's `IN` is false where it should be NULL, its `ANY` and `ALL` confuse a table with itself, and it runs
//! none of them outside a filter. Those cases are rewritten with scalar subqueries that count or take an extreme.

use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Column, DFSchema, ExprSchema};
use datafusion::error::Result;
use datafusion::functions_aggregate::expr_fn::{count, max, min};
use datafusion::logical_expr::expr::{Exists, InSubquery, SetComparison, SetQuantifier};
use datafusion::logical_expr::utils::{conjunction, split_conjunction_owned};
use datafusion::logical_expr::{
    Expr, ExprSchemable, LogicalPlanBuilder, Operator, Subquery, binary_expr, lit,
};

use super::compare::{meeting_type, null_condition};
use super::kernels::numbers::{OPAQUE, TO_SORT_KEY};
use super::scope::Scope;
use super::types::{Family, type_name};
use crate::error::refuse;

fn column_of(subquery: &Subquery) -> Expr {
    Expr::Column(Column::from(subquery.subquery.schema().qualified_field(0)))
}

fn is_correlated(subquery: &Subquery) -> bool {
    !subquery.outer_ref_columns.is_empty()
}

/// The subquery with further steps on top.
fn extended(
    subquery: &Subquery,
    steps: impl FnOnce(LogicalPlanBuilder) -> Result<LogicalPlanBuilder>,
) -> Result<Subquery> {
    let plan = steps(LogicalPlanBuilder::from(Arc::clone(&subquery.subquery)))?.build()?;
    Ok(Subquery {
        outer_ref_columns: plan.all_out_ref_exprs(),
        subquery: Arc::new(plan),
        spans: subquery.spans.clone(),
    })
}

fn aggregated(subquery: &Subquery, aggregate: Expr) -> Result<Expr> {
    let result = |rows: LogicalPlanBuilder| {
        let totals = rows.aggregate(Vec::<Expr>::new(), [aggregate])?;
        let column = Expr::Column(Column::from(totals.schema().qualified_field(0)));
        totals.project([column.alias("result")])
    };
    extended(subquery, result).map(Expr::ScalarSubquery)
}

fn has_rows(subquery: &Subquery) -> Result<Expr> {
    let enough =
        extended(subquery, |rows| if is_correlated(subquery) { Ok(rows) } else { rows.limit(0, Some(1)) })?;
    Ok(aggregated(&enough, count(lit(1i64)))?.gt(lit(0i64)))
}

/// `has_rows`, or another way to tell.
type RowTest = fn(&Subquery) -> Result<Expr>;

/// For a filter, where `EXISTS` takes any correlation, and a scalar subquery only equalities.
fn exists(subquery: &Subquery) -> Result<Expr> {
    if is_correlated(subquery) {
        Ok(Expr::Exists(Exists::new(subquery.clone(), false)))
    } else {
        has_rows(subquery)
    }
}

/// The result of comparing a value with each of a subquery's: true if `is_found`. Otherwise it is NULL if the
/// subquery has a NULL, or if the value is NULL and the subquery has rows.
fn three_valued(
    is_found: Expr,
    value: &Expr,
    subquery: &Subquery,
    schema: &DFSchema,
    test: RowTest,
) -> Result<Expr> {
    let mut is_unknown = lit(false);
    if subquery.subquery.schema().field(0).is_nullable() {
        is_unknown = test(&extended(subquery, |rows| rows.filter(column_of(subquery).is_null()))?)?;
    }
    if value.nullable(schema).unwrap_or(true) {
        is_unknown = is_unknown.or(value.clone().is_null().and(test(subquery)?));
    }
    Ok(is_found.is_true().or(is_unknown.and(null_condition())))
}

/// A scalar subquery without a row is NULL, whatever its column says.
pub(super) fn scalar(subquery: Subquery) -> Expr {
    let is_nullable = subquery.subquery.schema().fields().iter().all(|field| field.is_nullable());
    let value = Expr::ScalarSubquery(subquery);
    if is_nullable { value } else { OPAQUE.call(vec![value]) }
}

/// Converts a value, and the column of the subquery that it is compared with, to one type.
pub(super) fn convert(scope: &Scope, value: &mut Expr, op: Operator, subquery: &mut Subquery) -> Result<()> {
    let schema = Arc::clone(subquery.subquery.schema());
    if schema.fields().len() != 1 {
        refuse!(
            "a subquery that is compared with a value must have one column, not {}",
            schema.fields().len()
        );
    }
    let types = [scope.type_of(value)?, schema.field(0).data_type().clone()];
    let families = [Family::of(&types[0]), Family::of(&types[1])];
    if families == [Family::Text; 2] || families.contains(&Family::Other) {
        return Ok(());
    }
    let Some(common) = meeting_type(op)(&types[0], &types[1]) else {
        refuse!("{} and {} do not go together: cast one of them", type_name(&types[0]), type_name(&types[1]));
    };
    let comparable = |scope: &Scope, side: Expr| match common.is_floating() {
        true => Ok(TO_SORT_KEY.call(vec![scope.coerce(side, &DataType::Float64)?])),
        false => scope.coerce(side, &common),
    };
    *value = comparable(scope, std::mem::take(value))?;
    let converted = comparable(&scope.with_schema(&schema), column_of(subquery))?;
    if converted != column_of(subquery) {
        *subquery = extended(subquery, |rows| rows.project([converted.alias("compared")]))?;
    }
    Ok(())
}

/// `x < ANY (...)` compares with the greatest value, and `x >= ALL (...)` is its negation.
pub(super) fn any_or_all(scope: &Scope, mut test: SetComparison) -> Result<Expr> {
    convert(scope, &mut test.expr, test.op, &mut test.subquery)?;
    let is_all = test.quantifier == SetQuantifier::All;
    let op = if is_all { test.op.negate() } else { Some(test.op) };
    let compare = |op, extreme: fn(Expr) -> Expr| -> Result<Expr> {
        Ok(binary_expr(
            (*test.expr).clone(),
            op,
            aggregated(&test.subquery, extreme(column_of(&test.subquery)))?,
        ))
    };
    let is_found = match op {
        Some(op @ (Operator::Lt | Operator::LtEq)) => compare(op, max)?,
        Some(op @ (Operator::Gt | Operator::GtEq)) => compare(op, min)?,
        Some(op @ Operator::NotEq) => compare(op, min)?.or(compare(op, max)?),
        _ => refuse!("{} does not go with ANY or ALL", test.op),
    };
    let any = three_valued(is_found, &test.expr, &test.subquery, scope.schema(), has_rows)?;
    Ok(if is_all { !any } else { any })
}

/// `NOT IN` is left to DataFusion only as a whole condition, on a column, and with no correlation.
pub(super) fn in_filter(predicate: Expr, schema: &DFSchema) -> Result<Expr> {
    let mut conditions = Vec::new();
    for condition in split_conjunction_owned(predicate) {
        conditions.push(match &condition {
            Expr::InSubquery(test)
                if !is_correlated(&test.subquery) && matches!(*test.expr, Expr::Column(_)) =>
            {
                // DataFusion would copy other conditions on the column into the subquery, and so drop its NULLs.
                match test.negated && test.subquery.subquery.schema().field(0).is_nullable() {
                    true => {
                        let expr = Box::new(OPAQUE.call(vec![(*test.expr).clone()]));
                        Expr::InSubquery(InSubquery { expr, ..test.clone() })
                    }
                    false => condition,
                }
            }
            Expr::Exists(_) => condition,
            _ => where_null_is_false(condition, schema)?,
        });
    }
    Ok(conjunction(conditions).unwrap_or(lit(true)))
}

fn where_null_is_false(condition: Expr, schema: &DFSchema) -> Result<Expr> {
    match condition {
        Expr::BinaryExpr(both) if matches!(both.op, Operator::And | Operator::Or) => Ok(binary_expr(
            where_null_is_false(*both.left, schema)?,
            both.op,
            where_null_is_false(*both.right, schema)?,
        )),
        Expr::InSubquery(InSubquery { negated: false, .. }) => Ok(condition),
        other => rewrite_tests(other, schema, exists, |test| {
            Ok(Expr::InSubquery(InSubquery { negated: false, ..test.clone() }))
        })
        .data(),
    }
}

/// For the expressions of a projection or an aggregate.
pub(super) fn outside_filter(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let as_outer = |expr: Expr| match expr {
        Expr::Column(column) => Ok(Transformed::yes(Expr::OuterReferenceColumn(
            Arc::clone(schema.field_from_column(&column)?),
            column,
        ))),
        other => Ok(Transformed::no(other)),
    };
    rewrite_tests(expr, schema, has_rows, |test| {
        if is_correlated(&test.subquery) {
            refuse!("IN with a subquery that refers to the outer query works in WHERE and HAVING only");
        }
        let value = (*test.expr).clone().transform(as_outer).data()?;
        let candidates = extended(&test.subquery, |rows| rows.alias("candidates"))?;
        has_rows(&extended(&candidates, |rows| rows.filter(column_of(&candidates).eq(value)))?)
    })
}

fn rewrite_tests(
    expr: Expr,
    schema: &DFSchema,
    row_test: RowTest,
    is_found: impl Fn(&InSubquery) -> Result<Expr>,
) -> Result<Transformed<Expr>> {
    expr.transform_up(|expr| {
        let (result, is_negated) = match &expr {
            Expr::Exists(test) => (row_test(&test.subquery)?, test.negated),
            Expr::InSubquery(test) => {
                (three_valued(is_found(test)?, &test.expr, &test.subquery, schema, row_test)?, test.negated)
            }
            _ => return Ok(Transformed::no(expr)),
        };
        Ok(Transformed::yes(if is_negated { !result } else { result }))
    })
}
