//! In MySQL a name in `HAVING` is first of all an alias, and `HAVING` needs no `GROUP BY`.

use std::collections::HashMap;
use std::ops::ControlFlow;

use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, GroupByExpr, Select, SelectItem, VisitMut, VisitorMut, visit_expressions,
};

use super::{calls, mark};
use crate::dialect::functions;

/// Whether it may be an aggregate, or anything else that is more than a function of one row.
fn is_opaque(expr: &Expr) -> bool {
    match expr {
        Expr::Function(function) => {
            let name = calls::name_of(function);
            !functions::is_defined(&name) || name == "rand"
        }
        _ => matches!(expr, Expr::Subquery(_) | Expr::Exists { .. } | Expr::InSubquery { .. }),
    }
}

/// Replaces aliases with their expressions, except inside aggregates and subqueries.
struct Aliases {
    expressions: HashMap<String, Expr>,
    opaque_depth: usize,
}

impl VisitorMut for Aliases {
    type Break = ();

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        self.opaque_depth += usize::from(is_opaque(expr));
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        self.opaque_depth -= usize::from(is_opaque(expr));
        if self.opaque_depth == 0
            && let Expr::Identifier(name) = expr
            && let Some(aliased) = self.expressions.get(&name.value.to_lowercase())
        {
            *expr = Expr::Nested(Box::new(aliased.clone()));
        }
        ControlFlow::Continue(())
    }
}

pub(super) fn resolve(select: &mut Select) {
    let (Some(having), GroupByExpr::Expressions(keys, _)) = (&mut select.having, &select.group_by) else {
        return;
    };
    let mut expressions = HashMap::new();
    for item in &select.projection {
        if let SelectItem::ExprWithAlias { expr, alias } = item {
            expressions.insert(alias.value.to_lowercase(), expr.clone());
        }
    }
    // A column that is grouped by comes before an alias.
    for key in keys {
        if let Expr::Identifier(name) = key {
            expressions.remove(&name.value.to_lowercase());
        }
    }
    let _ = having.visit(&mut Aliases { expressions, opaque_depth: 0 });
    let find_opaque =
        |expr: &Expr| if is_opaque(expr) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    let is_plain = visit_expressions(&select.projection, find_opaque).is_continue()
        && visit_expressions(having, find_opaque).is_continue();
    if keys.is_empty() && is_plain {
        let conditions = select.selection.take().into_iter().chain(select.having.take());
        select.selection =
            conditions.reduce(|first, second| mark::binary(first, BinaryOperator::And, second));
    }
}
