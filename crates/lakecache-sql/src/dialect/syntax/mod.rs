//! Rewrites a statement's syntax tree into one that DataFusion's planner reads as StarRocks would.

mod calls;
mod clauses;
mod expressions;
mod having;
pub(super) mod mark;
mod using;

use std::ops::ControlFlow;

use datafusion::error::{DataFusionError, Result};
use datafusion::sql::sqlparser::ast::{Expr, Query, Select, Statement, TableFactor, VisitMut, VisitorMut};

pub(crate) use clauses::typed_name;

pub(crate) fn rewrite(statement: &mut Statement) -> Result<()> {
    let mut rewriter = Rewriter { next_query_is_inserted: matches!(statement, Statement::Insert(_)) };
    statement.visit(&mut rewriter).break_value().map_or(Ok(()), Err)
}

/// The steps before a node's children see them as they were typed.
struct Rewriter {
    /// The values of an `INSERT` take the types of their columns.
    next_query_is_inserted: bool,
}

fn flow(result: Result<()>) -> ControlFlow<DataFusionError> {
    result.map_or_else(ControlFlow::Break, ControlFlow::Continue)
}

impl VisitorMut for Rewriter {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        if !std::mem::take(&mut self.next_query_is_inserted) {
            expressions::unify_values(&mut query.body);
        }
        clauses::order_by_position(query);
        flow(using::resolve_in_order_by(query))
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Self::Break> {
        flow(clauses::mark_set_operations(query))
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        having::resolve(select);
        flow(using::resolve(select).and_then(|()| clauses::prepare_select(select)))
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Self::Break> {
        clauses::mark_conditions(select);
        ControlFlow::Continue(())
    }

    fn post_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<Self::Break> {
        flow(clauses::check_table(table))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        flow(expressions::prepare(expr))
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Self::Break> {
        flow(expressions::rewrite(mark::take(expr)).map(|rewritten| *expr = rewritten))
    }
}
