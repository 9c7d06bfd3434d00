//! Builds the syntax that leads DataFusion's planner to ours.
//!
//! That planner tells an extension the types of operands only for a binary operator. So whatever we need to plan
//! becomes the left operand of an operator that no query can spell.

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, CastKind, DataType, Expr, Query, SetExpr, SetQuantifier, TableFactor, Value,
};

/// Its left operand lists a function's arguments, and its right one names the function.
pub(in crate::dialect) const CALL: &str = "call";
/// Its left operand is planned by DataFusion and then corrected by us.
pub(in crate::dialect) const REVIEW: &str = "review";

pub(super) fn null() -> Expr {
    Expr::value(Value::Null)
}

pub(super) fn string(text: impl Into<String>) -> Expr {
    Expr::value(Value::SingleQuotedString(text.into()))
}

pub(super) fn number(value: impl ToString) -> Expr {
    Expr::value(Value::Number(value.to_string(), false))
}

pub(super) fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, null())
}

/// Replaces `expr` with what `change` makes of it.
pub(super) fn update(expr: &mut Expr, change: impl FnOnce(Expr) -> Expr) {
    *expr = change(take(expr));
}

pub(super) fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

/// A call of one of [`functions`](crate::dialect::functions). An `IN` list is planned without any check of types.
pub(super) fn call(name: &str, arguments: impl Into<Vec<Expr>>) -> Expr {
    let list = Expr::InList { expr: Box::new(null()), list: arguments.into(), negated: false };
    binary(list, BinaryOperator::Custom(CALL.to_owned()), string(name))
}

pub(super) fn review(expr: Expr) -> Expr {
    binary(expr, BinaryOperator::Custom(REVIEW.to_owned()), null())
}

pub(super) fn without_review(expr: Expr) -> Expr {
    match expr {
        Expr::BinaryOp { left, op: BinaryOperator::Custom(mark), .. } if mark == REVIEW => *left,
        other => other,
    }
}

/// Passes a type as an argument.
pub(super) fn null_of(data_type: DataType) -> Expr {
    Expr::Cast { kind: CastKind::Cast, expr: Box::new(null()), data_type, array: false, format: None }
}

/// Whether [`SetOperations`](crate::dialect::SetOperations) plans it. `BY NAME` is left to DataFusion.
pub(in crate::dialect) fn is_set_operation(body: &SetExpr) -> bool {
    use SetQuantifier::{All, Distinct, None};
    matches!(body, SetExpr::SetOperation { set_quantifier: All | Distinct | None, .. })
}

pub(in crate::dialect) fn derived_table(body: SetExpr) -> TableFactor {
    let subquery = match body {
        SetExpr::Query(query) => query,
        other => Box::new(Query {
            with: None,
            body: Box::new(other),
            order_by: None,
            limit_clause: None,
            fetch: None,
            locks: Vec::new(),
            for_clause: None,
            settings: None,
            format_clause: None,
            pipe_operators: Vec::new(),
        }),
    };
    TableFactor::Derived { lateral: false, subquery, alias: None, sample: None }
}
