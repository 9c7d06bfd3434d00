//! Calls of scalar, aggregate and window functions.

use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{
    DataType, DuplicateTreatment, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause,
    FunctionArguments, Ident, ObjectName, WindowSpec, WindowType,
};

use super::clauses::position;
use super::mark::{self, call, null_of, review, string, update};
use crate::dialect::functions;
use crate::error::refuse;

/// Aggregates that DataFusion has under another name. Its own `stddev` is that of a sample.
const AGGREGATE_NAMES: [(&str, &str); 11] = [
    ("any_value", "min"),
    ("approx_count_distinct", "approx_distinct"),
    ("count_if", "count"),
    ("multi_distinct_count", "count"),
    ("ndv", "approx_distinct"),
    ("percentile_approx", "approx_percentile_cont"),
    ("std", "stddev_pop"),
    ("stddev", "stddev_pop"),
    ("variance", "var_pop"),
    ("variance_pop", "var_pop"),
    ("variance_samp", "var_samp"),
];

/// Aggregates all of whose arguments are doubles.
const STATISTICS: [&str; 8] =
    ["corr", "covar_pop", "covar_samp", "stddev_pop", "stddev_samp", "var_pop", "var_samp", "var"];

pub(super) fn name_of(function: &Function) -> String {
    match function.name.0.as_slice() {
        [name] => name.as_ident().map_or_else(String::new, |name| name.value.to_lowercase()),
        _ => String::new(),
    }
}

fn rename(function: &mut Function, name: &str) {
    function.name = ObjectName::from(vec![Ident::new(name)]);
}

/// The arguments that are plain expressions.
fn arguments(function: &mut Function) -> Vec<&mut Expr> {
    let FunctionArguments::List(list) = &mut function.args else { return Vec::new() };
    let plain = list.args.iter_mut().filter_map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
        _ => None,
    });
    plain.collect()
}

fn take_arguments(function: &mut Function) -> Vec<Expr> {
    arguments(function).into_iter().map(mark::take).collect()
}

fn set_arguments(function: &mut Function, values: impl IntoIterator<Item = Expr>) {
    if let FunctionArguments::List(list) = &mut function.args {
        list.args =
            values.into_iter().map(|value| FunctionArg::Unnamed(FunctionArgExpr::Expr(value))).collect();
    }
}

fn is_distinct(function: &Function) -> bool {
    matches!(&function.args, FunctionArguments::List(list) if list.duplicate_treatment == Some(DuplicateTreatment::Distinct))
}

/// The unit in `timestampdiff(DAY, a, b)` is no column.
pub(super) fn prepare(function: &mut Function) {
    if matches!(name_of(function).as_str(), "timestampadd" | "timestampdiff")
        && let Some(unit) = arguments(function).into_iter().next()
        && let Expr::Identifier(name) = unit
    {
        *unit = string(name.value.to_lowercase().trim_start_matches("sql_tsi_"));
    }
}

pub(super) fn rewrite(mut function: Function) -> Result<Expr> {
    let name = name_of(&function);
    if functions::is_defined(&name) {
        return scalar(&name, function);
    }
    if let Some(WindowType::WindowSpec(window)) = &mut function.over {
        mark_window_keys(window);
    }
    if let Some(filter) = &mut function.filter {
        update(filter, |filter| call("CONDITION", [filter]));
    }
    let own_name =
        AGGREGATE_NAMES.iter().find(|(alias, _)| *alias == name).map_or(name.as_str(), |(_, own)| own);
    if own_name != name {
        rename(&mut function, own_name);
    }
    let double = |value| call("CAST", [value, null_of(DataType::DoublePrecision)]);
    let mut convert = |skipped: usize, change: &dyn Fn(Expr) -> Expr| {
        arguments(&mut function).into_iter().skip(skipped).for_each(|argument| update(argument, change));
    };
    match name.as_str() {
        _ if STATISTICS.contains(&own_name) => convert(0, &double),
        "percentile_approx" | "percentile_cont" | "median" => convert(0, &double),
        "count_if" => convert(0, &|test| call("if", [test, mark::number(1), mark::null()])),
        "group_concat" => return group_concat(function),
        "count" | "multi_distinct_count" if is_distinct(&function) || own_name != name => {
            if let FunctionArguments::List(list) = &mut function.args {
                list.duplicate_treatment = Some(DuplicateTreatment::Distinct);
            }
            let values = take_arguments(&mut function);
            set_arguments(&mut function, [call("DISTINCT", values)]);
        }
        // Over no rows, MySQL gives these the value that changes no other.
        "bit_and" => {
            return Ok(call("coalesce", [Expr::Function(function), call("bitnot", [mark::number(0)])]));
        }
        "bit_or" | "bit_xor" => return Ok(call("coalesce", [Expr::Function(function), mark::number(0)])),
        _ => {}
    }
    Ok(match name.as_str() {
        "count" | "grouping" | "unnest" => Expr::Function(function),
        _ => review(Expr::Function(function)),
    })
}

fn scalar(name: &str, mut function: Function) -> Result<Expr> {
    let values = take_arguments(&mut function);
    let is_plain = match &function.args {
        FunctionArguments::None => true,
        FunctionArguments::Subquery(_) => false,
        FunctionArguments::List(list) => {
            list.args.len() == values.len() && list.clauses.is_empty() && list.duplicate_treatment.is_none()
        }
    };
    if !is_plain || function.over.is_some() || function.filter.is_some() || !function.within_group.is_empty()
    {
        refuse!("{name} takes a list of values, and no other clause");
    }
    Ok(call(name, values))
}

pub(super) fn mark_window_keys(window: &mut WindowSpec) {
    let keys = window.partition_by.iter_mut().chain(window.order_by.iter_mut().map(|key| &mut key.expr));
    for key in keys.filter(|key| !matches!(key, Expr::Value(_))) {
        update(key, |key| call("KEY", [key]));
    }
}

/// Collects the values in an array, which can be sorted by anything and still be made distinct afterwards.
fn group_concat(mut function: Function) -> Result<Expr> {
    let values = take_arguments(&mut function);
    let is_distinct = is_distinct(&function);
    let FunctionArguments::List(list) = &mut function.args else { refuse!("group_concat needs a value") };
    let mut separator = string(",");
    list.duplicate_treatment = None;
    for clause in std::mem::take(&mut list.clauses) {
        match clause {
            FunctionArgumentClause::Separator(text) => separator = Expr::Value(text),
            FunctionArgumentClause::OrderBy(mut keys) => {
                for key in &mut keys {
                    if let Some(value) = position(&key.expr).and_then(|index| values.get(index)) {
                        key.expr = value.clone();
                    }
                }
                list.clauses.push(FunctionArgumentClause::OrderBy(keys));
            }
            other => refuse!("group_concat does not take {other}"),
        }
    }
    rename(&mut function, "array_agg");
    set_arguments(&mut function, [call("concat", values)]);
    Ok(call(if is_distinct { "JOIN DISTINCT" } else { "JOIN" }, [Expr::Function(function), separator]))
}
