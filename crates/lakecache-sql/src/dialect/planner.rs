//! Plans the operators, and the expressions that [`syntax`](super::syntax) has marked.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::planner::{ExprPlanner, PlannerResult, RawBinaryExpr};
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, Operator, binary_expr};
use datafusion::sql::planner::{NullOrdering, ParserOptions};
use datafusion::sql::sqlparser::ast::BinaryOperator;

use super::scope::Scope;
use super::syntax::mark::{CALL, REVIEW};
use super::types::Family;
use super::{aggregates, arithmetic, compare, functions, logic, subqueries};
use crate::error::refuse;

/// DataFusion's time to plan nested calls grows with the cube of their depth.
const MAX_NESTED_CALLS: usize = 200;
/// Some expressions repeat an operand, so nesting them doubles the size at each level.
const MAX_NODES: usize = 1 << 20;

/// How DataFusion's planner is to read literals and `ORDER BY`.
pub(crate) fn parser_options(options: ParserOptions) -> ParserOptions {
    ParserOptions {
        default_null_ordering: NullOrdering::NullsMin,
        ..options.with_parse_float_as_decimal(true)
    }
}

/// What constants are computed with.
pub(crate) fn simplify_context(state: &SessionState) -> SimplifyContext {
    SimplifyContext::builder()
        .with_config_options(Arc::clone(state.config_options()))
        .with_query_execution_start_time(state.execution_props().query_execution_start_time)
        .build()
}

#[derive(Debug)]
pub(crate) struct Expressions(pub SimplifyContext);

impl ExprPlanner for Expressions {
    fn plan_binary_op(&self, raw: RawBinaryExpr, schema: &DFSchema) -> Result<PlannerResult<RawBinaryExpr>> {
        use BinaryOperator::*;
        let scope = &Scope::new(schema, &self.0);
        let RawBinaryExpr { op, left, right } = raw;
        let planned = match &op {
            And => return logic::connect(scope, left, Operator::And, right).map(PlannerResult::Planned),
            Or => return logic::connect(scope, left, Operator::Or, right).map(PlannerResult::Planned),
            Xor => scope.condition(left)?.not_eq(scope.condition(right)?),
            Plus => arithmetic::binary(scope, left, Operator::Plus, right)?,
            Minus => arithmetic::binary(scope, left, Operator::Minus, right)?,
            Multiply => arithmetic::binary(scope, left, Operator::Multiply, right)?,
            Divide => arithmetic::binary(scope, left, Operator::Divide, right)?,
            Modulo => arithmetic::binary(scope, left, Operator::Modulo, right)?,
            MyIntegerDivide => arithmetic::binary(scope, left, Operator::IntegerDivide, right)?,
            Eq => compare::binary(scope, left, Operator::Eq, right)?,
            NotEq => compare::binary(scope, left, Operator::NotEq, right)?,
            Lt => compare::binary(scope, left, Operator::Lt, right)?,
            LtEq => compare::binary(scope, left, Operator::LtEq, right)?,
            Gt => compare::binary(scope, left, Operator::Gt, right)?,
            GtEq => compare::binary(scope, left, Operator::GtEq, right)?,
            Spaceship => compare::binary(scope, left, Operator::IsNotDistinctFrom, right)?,
            BitwiseAnd => functions::call(scope, "bitand", vec![left, right])?,
            BitwiseOr => functions::call(scope, "bitor", vec![left, right])?,
            BitwiseXor => functions::call(scope, "bitxor", vec![left, right])?,
            PGBitwiseShiftLeft => functions::call(scope, "bit_shift_left", vec![left, right])?,
            PGBitwiseShiftRight => functions::call(scope, "bit_shift_right_logical", vec![left, right])?,
            StringConcat
                if scope.family(&left)? != Family::Other && scope.family(&right)? != Family::Other =>
            {
                join_strings(scope, left, right)?
            }
            Custom(mark) if mark == REVIEW => review(scope, left)?,
            Custom(mark) if mark == CALL => match (left, scope.constant_text(&right)) {
                (Expr::InList(arguments), Some(name)) => functions::call(scope, &name, arguments.list)?,
                _ => refuse!("the operator {mark} is not supported"),
            },
            _ => return Ok(PlannerResult::Original(RawBinaryExpr { op, left, right })),
        };
        let mut nodes = 0;
        check_size(&planned, 0, &mut nodes)?;
        Ok(PlannerResult::Planned(planned))
    }
}

/// `||` is `OR` in MySQL unless `sql_mode` has `PIPES_AS_CONCAT`, as ours does. What looks like an `OR` is refused.
fn join_strings(scope: &Scope, left: Expr, right: Expr) -> Result<Expr> {
    let families = [scope.family(&left)?, scope.family(&right)?];
    if families.contains(&Family::Boolean) || families.iter().all(|family| family.is_number()) {
        refuse!("|| joins strings here: write OR for a condition, or concat() for other values");
    } else if families == [Family::Binary; 2] {
        return Ok(binary_expr(left, Operator::StringConcat, right));
    }
    Ok(binary_expr(scope.text(left)?, Operator::StringConcat, scope.text(right)?))
}

/// Corrects an expression that DataFusion has planned by its own rules.
fn review(scope: &Scope, expr: Expr) -> Result<Expr> {
    match expr {
        Expr::Alias(alias) => review(scope, *alias.expr),
        Expr::Case(case) => logic::case(scope, case),
        Expr::Like(like) => compare::like(scope, like),
        Expr::AggregateFunction(_) | Expr::WindowFunction(_) => aggregates::plan(scope, expr),
        Expr::ScalarFunction(call) => functions::review(scope, call),
        Expr::InSubquery(mut test) => {
            subqueries::convert(scope, &mut test.expr, Operator::Eq, &mut test.subquery)?;
            Ok(Expr::InSubquery(test))
        }
        Expr::SetComparison(test) => subqueries::any_or_all(scope, test),
        Expr::ScalarSubquery(subquery) => Ok(subqueries::scalar(subquery)),
        other => Ok(other),
    }
}

fn check_size(expr: &Expr, enclosing_calls: usize, nodes: &mut usize) -> Result<TreeNodeRecursion> {
    *nodes += 1;
    if enclosing_calls > MAX_NESTED_CALLS || *nodes > MAX_NODES {
        refuse!("the statement is nested too deeply");
    }
    match expr {
        // Its list holds only constants, and may be of any length.
        Expr::InList(list) => check_size(&list.expr, enclosing_calls, nodes),
        _ => {
            let calls = enclosing_calls + usize::from(matches!(expr, Expr::ScalarFunction(_)));
            expr.apply_children(|child| check_size(child, calls, nodes))
        }
    }
}
