//! Comparisons, `IN` and `LIKE`.
//!
//! A constant is converted to the type of the other side, so that a column stays bare and scans can prune by it. If
//! the constant falls between two of that type's values, the operator changes instead of the constant being rounded.

use datafusion::arrow::datatypes::{DataType, i256};
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::Transformed;
use datafusion::error::Result;
use datafusion::logical_expr::expr::Like;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};

use super::calendar::{self, NANOS_PER_DAY, nanos_per};
use super::decimal::{Exact, Rounding};
use super::kernels::convert::{convert, moments};
use super::scope::Scope;
use super::types::{Family, TEXT, comparison_type, equality_type, integer_range, unpacked};
use crate::error::refuse;

/// Where a constant lies among the values of a type.
enum Position {
    At(ScalarValue),
    /// Between this value and the next.
    After(ScalarValue),
    BelowAll,
    AboveAll,
}

/// `None` if the two are not compared exactly, or `value` is NULL.
fn locate(scope: &Scope, value: &ScalarValue, among: &DataType) -> Result<Option<Position>> {
    let among = unpacked(among);
    let family = Family::of(&value.data_type());
    let is_text = family == Family::Text;
    match among {
        _ if value.is_null() => Ok(None),
        _ if value.data_type() == *among && !among.is_floating() => Ok(Some(Position::At(value.clone()))),
        DataType::Date32 | DataType::Timestamp(..)
            if is_text || family.has_date() || family == Family::Integer =>
        {
            locate_moment(scope, value, among).map(Some)
        }
        &DataType::Decimal128(precision, scale) if is_text || family.is_exact_number() => {
            let largest = 10i128.pow(precision.into()) - 1;
            let make = |unscaled| Ok(ScalarValue::Decimal128(Some(unscaled), precision, scale));
            locate_number(exact(scope, value)?, scale, -largest..=largest, make).map(Some)
        }
        _ => match integer_range(among) {
            Some(range) if is_text || family.is_exact_number() => {
                let make = |integer| ScalarValue::Decimal128(Some(integer), 20, 0).cast_to(among);
                locate_number(exact(scope, value)?, 0, range, make).map(Some)
            }
            _ => Ok(None),
        },
    }
}

fn exact(scope: &Scope, value: &ScalarValue) -> Result<Exact> {
    let text = ScalarValue::try_from_array(&convert(&value.to_array()?, &TEXT, scope.options())?, 0)?;
    let Some(number) = Exact::parse(&text.to_string()) else {
        refuse!("'{value}' is compared with a number, and is not one");
    };
    Ok(number)
}

fn locate_number(
    number: Exact,
    scale: i8,
    range: std::ops::RangeInclusive<i128>,
    make: impl Fn(i128) -> Result<ScalarValue>,
) -> Result<Position> {
    let below = number.rescale(scale.into(), Rounding::Down);
    Ok(match below.and_then(i256::to_i128).filter(|below| range.contains(below)) {
        Some(value) if below == number.rescale(scale.into(), Rounding::Up) => Position::At(make(value)?),
        Some(value) => Position::After(make(value)?),
        None if number.unscaled.is_negative() => Position::BelowAll,
        None => Position::AboveAll,
    })
}

fn locate_moment(scope: &Scope, value: &ScalarValue, among: &DataType) -> Result<Position> {
    let (step, zone) = match among {
        DataType::Timestamp(unit, zone) => (nanos_per(*unit), zone.as_deref()),
        _ => (NANOS_PER_DAY, None),
    };
    let zone = zone.map(|zone| calendar::zone(scope.options(), Some(zone))).transpose()?;
    let moment = moments(&value.to_array()?, scope.options())?[0];
    let Some(nanos) = moment.and_then(|moment| moment.stored_nanos(zone.as_ref())) else {
        refuse!("'{value}' is compared with a date, and is not one: write it as '2025-01-31 23:59:59'");
    };
    Ok(match i64::try_from(nanos.div_euclid(step)) {
        Ok(ticks) if nanos % step == 0 => Position::At(ScalarValue::from(ticks).cast_to(among)?),
        Ok(ticks) => Position::After(ScalarValue::from(ticks).cast_to(among)?),
        Err(_) if nanos < 0 => Position::BelowAll,
        Err(_) => Position::AboveAll,
    })
}

pub(super) fn null_condition() -> Expr {
    lit(ScalarValue::Boolean(None))
}

/// `outcome`, or NULL if `value` is.
fn unless_null(value: Expr, outcome: bool) -> Expr {
    if outcome { value.is_not_null().or(null_condition()) } else { value.is_null().and(null_condition()) }
}

fn compare_with_position(value: Expr, op: Operator, position: Position) -> Expr {
    use Operator::*;
    match (position, op) {
        (Position::At(constant), _) => binary_expr(value, op, lit(constant)),
        (_, IsDistinctFrom | IsNotDistinctFrom) => lit(op == IsDistinctFrom),
        (_, Eq | NotEq) => unless_null(value, op == NotEq),
        (Position::After(constant), Lt | LtEq) => value.lt_eq(lit(constant)),
        (Position::After(constant), _) => value.gt(lit(constant)),
        (Position::BelowAll, _) => unless_null(value, matches!(op, Gt | GtEq)),
        (Position::AboveAll, _) => unless_null(value, matches!(op, Lt | LtEq)),
    }
}

/// Compares a bare float column as if it were normalized. Arrow puts -0 below 0, and a NaN with a sign bit below all.
fn compare_float_column(column: &Expr, data_type: &DataType, op: Operator, constant: f64) -> Option<Expr> {
    let bound = |value: f64| if *data_type == DataType::Float32 { lit(value as f32) } else { lit(value) };
    let is_held = *data_type == DataType::Float64
        || *data_type == DataType::Float32 && f64::from(constant as f32) == constant;
    if !is_held || constant.is_nan() {
        return None;
    }
    let (lowest, highest) = if constant == 0.0 { (-0.0, 0.0) } else { (constant, constant) };
    let test = |op, value| binary_expr(column.clone(), op, bound(value));
    Some(match op {
        Operator::Eq | Operator::NotEq if constant != 0.0 => test(op, constant),
        Operator::Eq => test(Operator::GtEq, lowest).and(test(Operator::LtEq, highest)),
        Operator::NotEq => test(Operator::Lt, lowest).or(test(Operator::Gt, highest)),
        Operator::Lt => test(op, lowest).and(test(Operator::GtEq, f64::NEG_INFINITY)),
        Operator::LtEq => test(op, highest).and(test(Operator::GtEq, f64::NEG_INFINITY)),
        Operator::Gt => test(op, highest).or(test(Operator::Lt, f64::NEG_INFINITY)),
        Operator::GtEq => test(op, lowest).or(test(Operator::Lt, f64::NEG_INFINITY)),
        _ => return None,
    })
}

/// Where one condition rules out the NaNs that sort lowest, another need not let them in. That leaves a plain range,
/// such as `x > 1 AND x < 2`, by which scans can prune.
pub(super) fn simplify_float_ranges(predicate: Expr) -> Transformed<Expr> {
    fn tested_against_lowest(condition: &Expr, op: Operator) -> Option<&Expr> {
        let Expr::BinaryExpr(test) = condition else { return None };
        let is_lowest = [lit(f64::NEG_INFINITY), lit(f32::NEG_INFINITY)].contains(&test.right);
        (test.op == op && is_lowest).then_some(&test.left)
    }
    let conditions = split_conjunction(&predicate);
    let bounded: Vec<_> =
        conditions.iter().filter_map(|test| tested_against_lowest(test, Operator::GtEq)).collect();
    if bounded.is_empty() {
        return Transformed::no(predicate);
    }
    let simplified = conditions.iter().map(|&condition| match condition {
        Expr::BinaryExpr(either)
            if either.op == Operator::Or
                && tested_against_lowest(&either.right, Operator::Lt)
                    .is_some_and(|column| bounded.contains(&column)) =>
        {
            (*either.left).clone()
        }
        other => other.clone(),
    });
    Transformed::yes(conjunction(simplified).unwrap_or(lit(true)))
}

pub(super) fn meeting_type(op: Operator) -> fn(&DataType, &DataType) -> Option<DataType> {
    use Operator::*;
    if matches!(op, Eq | NotEq | IsDistinctFrom | IsNotDistinctFrom) {
        equality_type
    } else {
        comparison_type
    }
}

pub(super) fn binary(scope: &Scope, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
    let constant = scope.constant(&right);
    if constant.is_none()
        && scope.constant(&left).is_some()
        && let Some(swapped) = op.swap()
    {
        return binary(scope, right, swapped, left);
    }
    let left_type = scope.type_of(&left)?;
    if let Some(constant) = constant {
        if let Some(position) = locate(scope, &constant, &left_type)? {
            return Ok(compare_with_position(left, op, position));
        } else if Family::of(&left_type).is_number() && constant.try_as_str().flatten().is_some() {
            exact(scope, &constant)?;
        }
        if matches!(left, Expr::Column(_))
            && left_type.is_floating()
            && Family::of(&constant.data_type()).is_number()
            && let Expr::Literal(ScalarValue::Float64(Some(double)), _) =
                scope.cast(lit(constant), &DataType::Float64)?
            && let Some(comparison) = compare_float_column(&left, &left_type, op, double)
        {
            return Ok(comparison);
        }
    }
    let [left, right] = comparable(scope, [left, right], op)?;
    Ok(binary_expr(left, op, right))
}

/// Whether DataFusion's own coercion is right for them, and spares a conversion of each row.
fn are_alike(scope: &Scope, values: &[Expr]) -> Result<bool> {
    let families = values.iter().map(|value| scope.family(value)).collect::<Result<Vec<_>>>()?;
    Ok(families.iter().all(|&family| family == Family::Text) || families.contains(&Family::Other))
}

/// Converts values to the type in which `op` compares them.
pub(super) fn all_comparable(scope: &Scope, values: Vec<Expr>, op: Operator) -> Result<Vec<Expr>> {
    if are_alike(scope, &values)? {
        return Ok(values);
    }
    let common = scope.common_type(&values, meeting_type(op))?;
    values.into_iter().map(|value| scope.key(scope.coerce(value, &common)?)).collect()
}

fn comparable(scope: &Scope, pair: [Expr; 2], op: Operator) -> Result<[Expr; 2]> {
    let mut both = all_comparable(scope, pair.into(), op)?;
    Ok([both.remove(0), both.remove(0)])
}

/// Joins conditions as a balanced tree, so that a long list does not become a deep expression.
pub(super) fn any_of(mut conditions: Vec<Expr>) -> Expr {
    if conditions.len() <= 1 {
        return conditions.pop().unwrap_or(lit(false));
    }
    let second_half = conditions.split_off(conditions.len() / 2);
    any_of(conditions).or(any_of(second_half))
}

/// Only constants other than NULL stay in the list, because the optimizer treats lists as sets of distinct values.
pub(super) fn in_list(scope: &Scope, value: Expr, items: Vec<Expr>) -> Result<Expr> {
    let data_type = scope.type_of(&value)?;
    let mut located = Vec::new();
    let mut other_constants = Vec::new();
    let mut conditions = Vec::new();
    for item in items {
        match scope.constant(&item) {
            Some(constant) if constant.is_null() => conditions.push(null_condition()),
            Some(constant) => match locate(scope, &constant, &data_type)? {
                Some(Position::At(constant)) => located.push(lit(constant)),
                Some(_) => {}
                None => other_constants.push(lit(constant)),
            },
            None => conditions.push(binary(scope, value.clone(), Operator::Eq, item)?),
        }
    }
    if !located.is_empty() {
        conditions.push(value.clone().in_list(located, false));
    }
    let mut families = other_constants.iter().map(|constant| scope.family(constant).ok());
    let first_family = families.next();
    if families.any(|family| Some(family) != first_family) && Family::of(&data_type) == Family::Text {
        for constant in other_constants {
            conditions.push(binary(scope, value.clone(), Operator::Eq, constant)?);
        }
    } else if first_family.is_some() {
        other_constants.push(value.clone());
        let mut list = all_comparable(scope, other_constants, Operator::Eq)?;
        conditions.extend(list.pop().map(|value| value.in_list(list, false)));
    }
    Ok(if conditions.is_empty() { unless_null(value, false) } else { any_of(conditions) })
}

/// Arrow knows the backslash as the only escape character.
pub(super) fn like(scope: &Scope, mut like: Like) -> Result<Expr> {
    if let Some(escape) = like.escape_char.take().filter(|&escape| escape != '\\') {
        let Some(pattern) = scope.constant_text(&like.pattern) else {
            refuse!("LIKE with ESCAPE needs a constant pattern");
        };
        let mut letters = pattern.chars();
        let mut rewritten = String::new();
        while let Some(letter) = letters.next() {
            let literal = if letter == escape { letters.next().unwrap_or(letter) } else { letter };
            if literal == '\\' || letter == escape && matches!(literal, '%' | '_') {
                rewritten.push('\\');
            }
            rewritten.push(literal);
        }
        *like.pattern = lit(rewritten);
    }
    *like.expr = scope.text(*like.expr)?;
    *like.pattern = scope.text(*like.pattern)?;
    Ok(Expr::Like(like))
}
