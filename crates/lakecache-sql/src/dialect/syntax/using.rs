//! The columns that `JOIN ... USING` merges.
//!
//! DataFusion keeps both tables' columns. It refuses the bare name in `WHERE`, and elsewhere picks either, which in an
//! outer join may be the one that is NULL. So the bare name is replaced with the column that has the value.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    ExcludeSelectItem, Expr, Ident, JoinConstraint, JoinOperator, ObjectName, Query, ReplaceSelectElement,
    ReplaceSelectItem, Select, SelectItem, SelectItemQualifiedWildcardKind, SetExpr, TableFactor, VisitMut,
    VisitorMut, WildcardAdditionalOptions,
};

use super::clauses::{constraint_of, table_alias, tables_of};
use super::mark;
use crate::error::refuse;

#[derive(Clone)]
struct Merged {
    value: Expr,
    /// The leftmost table's column, by which DataFusion would make a further join, may be NULL.
    left_may_be_null: bool,
    is_outer: bool,
}

fn column_of(table: &TableFactor, name: &str) -> Option<Expr> {
    Some(Expr::CompoundIdentifier(vec![table_alias(table)?.clone(), Ident::with_quote('`', name)]))
}

/// By the columns' names in lower case.
fn merged_columns(select: &mut Select) -> Result<BTreeMap<String, Merged>> {
    use JoinOperator::*;
    let mut merged = BTreeMap::<String, Merged>::new();
    for tables in &mut select.from {
        for (index, join) in tables.joins.iter_mut().enumerate() {
            let keeps_left = matches!(
                join.join_operator,
                Left(_) | LeftOuter(_) | FullOuter(_) | LeftSemi(_) | LeftAnti(_)
            );
            let keeps_right = matches!(
                join.join_operator,
                Right(_) | RightOuter(_) | FullOuter(_) | RightSemi(_) | RightAnti(_)
            );
            let names = match constraint_of(&mut join.join_operator) {
                Some(JoinConstraint::Using(names)) => names,
                Some(JoinConstraint::Natural) if keeps_left || keeps_right => {
                    refuse!("an outer NATURAL JOIN is not supported: name its columns with USING or ON")
                }
                _ => continue,
            };
            for name in names.iter().filter_map(|name| name.0.last()?.as_ident()) {
                let name = name.value.to_lowercase();
                let earlier = merged.remove(&name);
                let is_unclear = earlier.as_ref().is_some_and(|earlier| earlier.left_may_be_null);
                let is_outer =
                    keeps_left || keeps_right || earlier.as_ref().is_some_and(|earlier| earlier.is_outer);
                let first = column_of(&tables.relation, &name).filter(|_| index == 0);
                let left = earlier.map(|earlier| earlier.value).or(first);
                let right = column_of(&join.relation, &name);
                let value = match (keeps_left, keeps_right) {
                    _ if is_unclear => None,
                    (true, true) => {
                        left.zip(right).map(|(left, right)| mark::call("coalesce", [left, right]))
                    }
                    (false, true) => right,
                    (true, false) => left,
                    (false, false) => left.or(right),
                };
                match value {
                    Some(value) => {
                        drop(merged.insert(name, Merged { value, left_may_be_null: keeps_right, is_outer }))
                    }
                    None if keeps_right || is_unclear => {
                        refuse!("this outer join cannot take USING ({name}): write it with ON")
                    }
                    None => {}
                }
            }
        }
    }
    Ok(merged)
}

struct Resolver {
    merged: BTreeMap<String, Merged>,
    /// A subquery has its own tables.
    subquery_depth: usize,
}

impl VisitorMut for Resolver {
    type Break = ();

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.subquery_depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<()> {
        self.subquery_depth -= 1;
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<()> {
        if self.subquery_depth == 0
            && let Expr::Identifier(name) = expr
            && let Some(merged) = self.merged.get(&name.value.to_lowercase())
        {
            *expr = merged.value.clone();
        }
        ControlFlow::Continue(())
    }
}

impl Resolver {
    fn new(select: &mut Select) -> Result<Self> {
        Ok(Self { merged: merged_columns(select)?, subquery_depth: 0 })
    }

    fn resolve(&mut self, node: &mut impl VisitMut) {
        if !self.merged.is_empty() {
            let _ = node.visit(self);
        }
    }
}

/// What `*` stands for in MySQL: the merged columns, and then each table's others. `None` unless all joins have the
/// same `USING`, because only then is it known that each table has those columns.
fn wildcard_items(select: &mut Select) -> Option<Vec<SelectItem>> {
    use JoinOperator::*;
    let [from] = &mut select.from[..] else { return None };
    let mut lists = Vec::new();
    let mut is_right_join = false;
    for join in &mut from.joins {
        is_right_join = matches!(join.join_operator, Right(_) | RightOuter(_));
        let has_one_side =
            matches!(join.join_operator, LeftSemi(_) | LeftAnti(_) | RightSemi(_) | RightAnti(_));
        let JoinConstraint::Using(names) =
            constraint_of(&mut join.join_operator).filter(|_| !has_one_side)?
        else {
            return None;
        };
        lists.push(names.iter().map(|name| name.0.last()?.as_ident().cloned()).collect::<Option<Vec<_>>>()?);
    }
    let names = lists.first().filter(|first| lists.iter().all(|list| list == *first))?;
    let mut tables = tables_of(select).map(table_alias).collect::<Option<Vec<_>>>()?;
    tables.rotate_right(is_right_join.into());
    let others = tables.into_iter().map(|table| {
        let merged = names.iter().map(|name| ObjectName::from(vec![name.clone()])).collect();
        let options = WildcardAdditionalOptions {
            opt_exclude: Some(ExcludeSelectItem::Multiple(merged)),
            ..Default::default()
        };
        SelectItem::QualifiedWildcard(
            SelectItemQualifiedWildcardKind::ObjectName(vec![table.clone()].into()),
            options,
        )
    });
    Some(
        names
            .iter()
            .map(|name| SelectItem::UnnamedExpr(Expr::Identifier(name.clone())))
            .chain(others)
            .collect(),
    )
}

pub(super) fn resolve(select: &mut Select) -> Result<()> {
    let mut resolver = Resolver::new(select)?;
    let is_wildcard =
        |item: &SelectItem| matches!(item, SelectItem::Wildcard(options) if options.to_string().is_empty());
    if let Some(position) = select.projection.iter().position(is_wildcard)
        && let Some(items) = wildcard_items(select)
    {
        select.projection.splice(position..=position, items);
    }
    for item in &mut select.projection {
        match item {
            SelectItem::UnnamedExpr(Expr::Identifier(name))
                if resolver.merged.contains_key(&name.value.to_lowercase()) =>
            {
                *item =
                    SelectItem::ExprWithAlias { expr: Expr::Identifier(name.clone()), alias: name.clone() };
            }
            SelectItem::Wildcard(options) => {
                for (name, merged) in resolver.merged.iter().filter(|(_, merged)| merged.is_outer) {
                    let replacement = ReplaceSelectElement {
                        expr: merged.value.clone(),
                        column_name: Ident::with_quote('`', name),
                        as_keyword: true,
                    };
                    let replace = options.opt_replace.get_or_insert(ReplaceSelectItem { items: Vec::new() });
                    replace.items.push(Box::new(replacement));
                }
            }
            _ => {}
        }
    }
    resolver.resolve(&mut select.projection);
    resolver.resolve(&mut select.selection);
    resolver.resolve(&mut select.group_by);
    resolver.resolve(&mut select.having);
    resolver.resolve(&mut select.named_window);
    resolver.resolve(&mut select.qualify);
    Ok(())
}

/// There a name is first of all that of a result's column.
pub(super) fn resolve_in_order_by(query: &mut Query) -> Result<()> {
    let SetExpr::Select(select) = &mut *query.body else { return Ok(()) };
    let mut resolver = Resolver::new(select)?;
    for item in &select.projection {
        match item {
            SelectItem::ExprWithAlias { alias: name, .. }
            | SelectItem::UnnamedExpr(Expr::Identifier(name)) => {
                resolver.merged.remove(&name.value.to_lowercase());
            }
            SelectItem::Wildcard(_) => return Ok(()),
            _ => {}
        }
    }
    resolver.resolve(&mut query.order_by);
    Ok(())
}
