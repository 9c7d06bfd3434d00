//! The scalar functions of StarRocks and MySQL.
//!
//! Each is a [`Rewrite`] into other expressions, or a [`RowFunction`]. Names in capitals stand for syntax, and no
//! query can call them. A name that is not here is DataFusion's or the caller's, and keeps its meaning.

mod arrays;
mod conditional;
mod encoding;
mod json;
mod math;
mod operators;
mod text;
mod time;

use std::ops::RangeInclusive;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{Expr, ScalarUDF};

use super::arithmetic::ADD_INTERVAL;
use super::kernels::rows::RowFunction;
use super::scope::{Scope, null};
use super::types::Family;
use crate::error::refuse;

const ALIASES: &[(&str, &str)] = &[
    ("adddate", "date_add"),
    ("ceiling", "ceil"),
    ("character_length", "char_length"),
    ("current_date", "curdate"),
    ("current_time", "curtime"),
    ("current_timestamp", "now"),
    ("dayofmonth", "day"),
    ("get_json_object", "get_json_string"),
    ("ifnull", "coalesce"),
    ("lcase", "lower"),
    ("localtime", "now"),
    ("localtimestamp", "now"),
    ("mid", "substring"),
    ("nvl", "coalesce"),
    ("octet_length", "length"),
    ("power", "pow"),
    ("regexp", "regexp_like"),
    ("sha", "sha1"),
    ("strleft", "left"),
    ("strright", "right"),
    ("subdate", "date_sub"),
    ("substr", "substring"),
    ("sysdate", "now"),
    ("ucase", "upper"),
];

/// No upper limit on a number of arguments.
const MANY: usize = usize::MAX;

/// A function that is planned as other expressions.
struct Rewrite {
    name: &'static str,
    argument_counts: RangeInclusive<usize>,
    plan: fn(&Scope, Arguments) -> Result<Expr>,
}

const fn rewrite(
    name: &'static str,
    argument_counts: RangeInclusive<usize>,
    plan: fn(&Scope, Arguments) -> Result<Expr>,
) -> Rewrite {
    Rewrite { name, argument_counts, plan }
}

/// A call's arguments, whose number has been checked.
struct Arguments(std::vec::IntoIter<Expr>);

impl Arguments {
    fn next(&mut self) -> Expr {
        self.optional().unwrap_or_else(null)
    }

    fn optional(&mut self) -> Option<Expr> {
        self.0.next()
    }

    fn rest(self) -> Vec<Expr> {
        self.0.collect()
    }
}

fn rewrites() -> impl Iterator<Item = &'static Rewrite> {
    let tables = [
        operators::REWRITES,
        conditional::REWRITES,
        math::REWRITES,
        text::REWRITES,
        encoding::REWRITES,
        time::REWRITES,
        arrays::REWRITES,
    ];
    tables.into_iter().flatten()
}

fn row_functions() -> impl Iterator<Item = &'static RowFunction> {
    [math::FUNCTIONS, text::FUNCTIONS, encoding::FUNCTIONS, json::FUNCTIONS, time::FUNCTIONS]
        .into_iter()
        .flatten()
}

pub(super) fn kernels() -> impl Iterator<Item = Arc<ScalarUDF>> {
    row_functions().chain([&ADD_INTERVAL]).map(RowFunction::udf)
}

fn without_alias(name: &str) -> &str {
    ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, own)| own)
}

pub(super) fn is_defined(name: &str) -> bool {
    let name = without_alias(name);
    rewrites().any(|rewrite| rewrite.name == name) || row_functions().any(|function| function.name == name)
}

fn check_count(name: &str, counts: &RangeInclusive<usize>, given: usize) -> Result<()> {
    match (*counts.start(), *counts.end()) {
        _ if counts.contains(&given) => Ok(()),
        (1, 1) => refuse!("{name} takes 1 argument, not {given}"),
        (least, MANY) => refuse!("{name} takes {least} or more arguments, not {given}"),
        (least, most) if least == most => refuse!("{name} takes {least} arguments, not {given}"),
        (least, most) => refuse!("{name} takes {least} to {most} arguments, not {given}"),
    }
}

/// A rewrite comes first. It may fall back on the row function of its own name.
pub(super) fn call(scope: &Scope, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
    let own_name = without_alias(name);
    let Some(rewrite) = rewrites().find(|rewrite| rewrite.name == own_name) else {
        return call_rows(scope, own_name, arguments);
    };
    check_count(name, &rewrite.argument_counts, arguments.len())?;
    (rewrite.plan)(scope, Arguments(arguments.into_iter()))
}

fn call_rows(scope: &Scope, name: &str, arguments: Vec<Expr>) -> Result<Expr> {
    let Some(function) = row_functions().find(|function| function.name == name) else {
        refuse!("the function {name} does not exist");
    };
    check_count(name, &function.argument_counts(), arguments.len())?;
    let convert = |(index, argument)| scope.coerce(argument, &function.parameter(index).data_type());
    Ok(function.call(arguments.into_iter().enumerate().map(convert).collect::<Result<_>>()?))
}

/// Corrects a call of one of DataFusion's functions. It would round a double that meets a decimal to a decimal.
pub(super) fn review(scope: &Scope, mut call: ScalarFunction) -> Result<Expr> {
    let has_floats = |argument: &Expr| match scope.type_of(argument) {
        Ok(DataType::List(item) | DataType::LargeList(item)) => item.data_type().is_floating(),
        other => other.is_ok_and(|data_type| data_type.is_floating()),
    };
    let keeps_each_type = matches!(call.name(), "struct" | "named_struct");
    if !keeps_each_type && call.args.iter().any(has_floats) {
        for argument in &mut call.args {
            if scope.family(argument)? == Family::Decimal {
                *argument = scope.coerce(std::mem::take(argument), &DataType::Float64)?;
            }
        }
    }
    Ok(Expr::ScalarFunction(call))
}
