//! The clauses of a query.

use std::collections::HashSet;
use std::ops::ControlFlow;

use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    BinaryOperator, Expr, GroupByExpr, GroupByWithModifier, Ident, JoinConstraint, JoinOperator,
    NamedWindowExpr, OrderByKind, Query, Select, SelectItem, SetExpr, TableFactor, TableWithJoins, Value,
    visit_relations,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;

use super::calls;
use super::mark::{self, call, derived_table, is_set_operation, update};
use crate::error::refuse;

/// What MySQL calls a result's column: its alias, or else what was typed. A `*` has no name.
pub(crate) fn typed_name(item: &SelectItem) -> Option<String> {
    match item {
        SelectItem::ExprWithAlias { alias: name, .. } | SelectItem::UnnamedExpr(Expr::Identifier(name)) => {
            Some(name.value.clone())
        }
        SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) if !parts[0].value.starts_with('@') => {
            parts.last().map(|name| name.value.clone())
        }
        SelectItem::UnnamedExpr(expr) => Some(expr.to_string()),
        _ => None,
    }
}

pub(super) fn expression_of(item: &SelectItem) -> Option<&Expr> {
    match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    }
}

fn is_name(expr: &Expr) -> bool {
    matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_))
}

/// The number in `ORDER BY 2`, from 0.
pub(super) fn position(expr: &Expr) -> Option<usize> {
    let Expr::Value(value) = expr else { return None };
    let Value::Number(digits, _) = &value.value else { return None };
    digits.parse::<usize>().ok()?.checked_sub(1)
}

/// An `ORDER BY` that repeats a selected expression sorts by that column, even if an alias hides a name in it.
pub(super) fn order_by_position(query: &mut Query) {
    let (SetExpr::Select(select), Some(order_by)) = (&*query.body, &mut query.order_by) else { return };
    let OrderByKind::Expressions(keys) = &mut order_by.kind else { return };
    for key in keys.iter_mut().filter(|key| !is_name(&key.expr) && !matches!(key.expr, Expr::Value(_))) {
        if let Some(index) =
            select.projection.iter().map_while(expression_of).position(|item| *item == key.expr)
        {
            key.expr = mark::number(index + 1);
        }
    }
}

pub(super) fn tables_of(select: &Select) -> impl Iterator<Item = &TableFactor> {
    select
        .from
        .iter()
        .flat_map(|from| [&from.relation].into_iter().chain(from.joins.iter().map(|join| &join.relation)))
}

/// The name that qualifies a table's columns.
pub(super) fn table_alias(table: &TableFactor) -> Option<&Ident> {
    match table {
        TableFactor::Table { alias: Some(alias), .. } | TableFactor::Derived { alias: Some(alias), .. } => {
            Some(&alias.name)
        }
        TableFactor::Table { name, args: None, .. } => name.0.last()?.as_ident(),
        _ => None,
    }
}

pub(super) fn prepare_select(select: &mut Select) -> Result<()> {
    if let [TableWithJoins { relation: TableFactor::Table { name, args: None, .. }, joins }] =
        &select.from[..]
        && joins.is_empty()
        && name.to_string().eq_ignore_ascii_case("dual")
    {
        select.from.clear();
    }
    name_columns(select);
    prepare_groups(select)
}

/// Gives each expression its text as an alias. MySQL lets a result repeat a name, and DataFusion does not.
fn name_columns(select: &mut Select) {
    let has_one_table = matches!(&select.from[..], [table] if table.joins.is_empty());
    let tables: HashSet<_> =
        tables_of(select).filter_map(table_alias).map(|name| name.value.to_lowercase()).collect();
    let mut has_all_columns = false;
    let mut whole_tables = HashSet::new();
    for item in &select.projection {
        match item {
            SelectItem::Wildcard(options) if options.to_string().is_empty() => has_all_columns = true,
            SelectItem::QualifiedWildcard(table, options) if options.to_string().is_empty() => {
                has_all_columns |= has_one_table;
                whole_tables
                    .insert(table.to_string().trim_end_matches(".*").trim_matches('`').to_lowercase());
            }
            _ => {}
        }
    }
    let mut names = HashSet::new();
    for (position, item) in select.projection.iter_mut().enumerate() {
        let (Some(name), Some(expr)) = (typed_name(item), expression_of(item)) else { continue };
        let name = name.to_lowercase();
        // Where it is a table's column: whether a wildcard selects it too.
        let column_is_in_wildcard = match &*item {
            SelectItem::UnnamedExpr(Expr::Identifier(_)) => Some(has_all_columns),
            SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => {
                let table = parts.iter().nth_back(1).map(|table| table.value.to_lowercase());
                let table = table.filter(|table| tables.contains(table));
                table.map(|table| has_all_columns || whole_tables.contains(&table))
            }
            _ => None,
        };
        let is_repeat = !names.insert(name.clone());
        let alias = match (&*item, column_is_in_wildcard) {
            (_, is_in_wildcard) if is_repeat || is_in_wildcard == Some(true) => format!("{name}:{position}"),
            // A struct's field may have the name of a column.
            (SelectItem::UnnamedExpr(_), None) if is_name(expr) && has_all_columns => {
                format!("{name}:{position}")
            }
            (SelectItem::UnnamedExpr(_), None) => name,
            _ => continue,
        };
        *item = SelectItem::ExprWithAlias { expr: expr.clone(), alias: Ident::with_quote('`', alias) };
    }
}

fn prepare_groups(select: &mut Select) -> Result<()> {
    let (keys, modifiers) = match &mut select.group_by {
        GroupByExpr::Expressions(keys, modifiers) if !keys.is_empty() => (keys, std::mem::take(modifiers)),
        GroupByExpr::All(modifiers) if !modifiers.is_empty() => {
            refuse!("GROUP BY ALL takes no {}", modifiers[0])
        }
        _ => return Ok(()),
    };
    // DataFusion would take the alias of a number for a position.
    for item in &mut select.projection {
        if let SelectItem::ExprWithAlias { expr, .. } = item
            && matches!(expr, Expr::Value(value) if matches!(&value.value, Value::Number(digits, _) if digits.parse::<i64>().is_ok()))
        {
            update(expr, |number| mark::binary(number, BinaryOperator::Plus, mark::number(0)));
        }
    }
    match modifiers.as_slice() {
        [] => {}
        [GroupByWithModifier::Rollup] => {
            *keys = vec![Expr::Rollup(keys.drain(..).map(|key| vec![key]).collect())]
        }
        [GroupByWithModifier::Cube] => {
            *keys = vec![Expr::Cube(keys.drain(..).map(|key| vec![key]).collect())]
        }
        [.., other] => refuse!("GROUP BY ... {other} is not supported"),
    }
    let selected: Vec<_> = select.projection.iter().map_while(expression_of).collect();
    for key in keys {
        if let Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) = key {
            for member in sets.iter_mut().flatten() {
                if let Some(&expr) = position(member).and_then(|index| selected.get(index)) {
                    *member = expr.clone();
                }
            }
        }
    }
    Ok(())
}

pub(super) fn constraint_of(join: &mut JoinOperator) -> Option<&mut JoinConstraint> {
    use JoinOperator::*;
    match join {
        Join(constraint)
        | Inner(constraint)
        | Left(constraint)
        | LeftOuter(constraint)
        | Right(constraint)
        | RightOuter(constraint)
        | FullOuter(constraint)
        | LeftSemi(constraint)
        | RightSemi(constraint)
        | LeftAnti(constraint)
        | RightAnti(constraint) => Some(constraint),
        _ => None,
    }
}

fn mark_condition(condition: &mut Expr) {
    update(condition, |condition| call("CONDITION", [condition]));
}

fn mark_join_conditions(tables: &mut TableWithJoins) {
    for join in &mut tables.joins {
        if let JoinOperator::StraightJoin(constraint) = &join.join_operator {
            join.join_operator = JoinOperator::Inner(constraint.clone());
        }
        if let Some(JoinConstraint::On(condition)) = constraint_of(&mut join.join_operator) {
            mark_condition(condition);
        }
    }
}

/// A number is a condition too.
pub(super) fn mark_conditions(select: &mut Select) {
    [&mut select.selection, &mut select.having, &mut select.qualify]
        .into_iter()
        .flatten()
        .for_each(mark_condition);
    select.from.iter_mut().for_each(mark_join_conditions);
    for window in &mut select.named_window {
        if let NamedWindowExpr::WindowSpec(window) = &mut window.1 {
            calls::mark_window_keys(window);
        }
    }
}

/// Refuses what DataFusion would ignore.
pub(super) fn check_table(table: &mut TableFactor) -> Result<()> {
    match table {
        TableFactor::Table { name, partitions, .. } if !partitions.is_empty() => {
            refuse!("{name} PARTITION (...) is not supported: filter by the partition's columns")
        }
        TableFactor::Table { name, with_ordinality: true, .. } => {
            refuse!("{name} WITH ORDINALITY is not supported")
        }
        TableFactor::NestedJoin { table_with_joins, .. } => mark_join_conditions(table_with_joins),
        _ => {}
    }
    Ok(())
}

/// Turns `a UNION b` into `SELECT * FROM (a UNION b)`, except where DataFusion must see a recursion in it.
pub(super) fn mark_set_operations(query: &mut Query) -> Result<()> {
    if is_set_operation(&query.body) {
        let mut select = Parser::new(&GenericDialect).try_with_sql("SELECT * FROM t")?.parse_select()?;
        let operation = std::mem::replace(&mut *query.body, SetExpr::Select(Box::new(select.clone())));
        select.from[0].relation = derived_table(operation);
        *query.body = SetExpr::Select(Box::new(select));
    }
    for table in query.with.iter_mut().filter(|with| with.recursive).flat_map(|with| &mut with.cte_tables) {
        let own_name = &table.alias.name.value;
        let refers_to_itself = visit_relations(&table.query, |name| {
            match name.to_string().trim_matches('`').eq_ignore_ascii_case(own_name) {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        });
        if refers_to_itself.is_break()
            && let SetExpr::Select(select) = &*table.query.body
            && let Some(TableFactor::Derived { subquery, alias: None, .. }) =
                select.from.first().map(|from| &from.relation)
        {
            table.query.body = subquery.body.clone();
        }
    }
    Ok(())
}
