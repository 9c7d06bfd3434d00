//! `+`, `-`, `*`, `/`, `DIV` and `%`.
//!
//! Integers are computed as `BIGINT` and decimals exactly, and a result that does not fit is an error. If either
//! operand is a float or text, both are doubles. Division by zero gives NULL.

use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, Operator, binary_expr, lit};

use super::calendar;
use super::kernels::Kernel;
use super::kernels::numbers::{
    ADD, CHECK_DIGITS, DECIMAL_DIV, DECIMAL_DIVIDE, DECIMAL_MODULO, DECIMAL_MULTIPLY, MULTIPLY, NULL_IF_ZERO,
    SUBTRACT,
};
use super::kernels::rows::{RowFunction, Type, Value};
use super::scope::Scope;
use super::types::{DATETIME, Digits, Family, MAX_DIGITS, type_name, unpacked};
use crate::error::refuse;

/// A longer chain such as `a + b + ...` goes on in one call, since DataFusion plans nested calls in cubic time.
const MAX_NESTED_OPERATIONS: usize = 8;

pub(super) static ADD_INTERVAL: RowFunction =
    RowFunction::new("add_interval", &[Type::Datetime, Type::Interval], Type::Datetime, |row| {
        let interval = row.interval(1)?;
        calendar::shift(row.datetime(0)?, interval.months, interval.days, interval.nanoseconds)
            .map(Value::Datetime)
    });

/// How a number takes part in arithmetic. The operand that comes later in this list decides.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Domain {
    Integer,
    Decimal,
    Double,
}

pub(super) fn domain(scope: &Scope, operand: &Expr) -> Result<Domain> {
    let data_type = scope.type_of(operand)?;
    Ok(match Family::of(&data_type) {
        Family::Integer if *unpacked(&data_type) == DataType::UInt64 => Domain::Decimal,
        Family::Null | Family::Boolean | Family::Integer => Domain::Integer,
        Family::Decimal => Domain::Decimal,
        Family::Float | Family::Text => Domain::Double,
        Family::Date | Family::Timestamp | Family::Time => refuse!(
            "a {} is no number: add an INTERVAL to it, or use datediff or timestampdiff",
            type_name(&data_type)
        ),
        _ => refuse!("a {} is no number", type_name(&data_type)),
    })
}

/// An exact number as a 128-bit decimal.
pub(super) fn to_decimal(scope: &Scope, operand: Expr) -> Result<(Expr, Digits)> {
    let Some(digits) = scope.digits(&operand)? else { refuse!("{operand} is no exact number") };
    let data_type = digits.decimal();
    Ok((scope.coerce(operand, &data_type)?, Digits::of(&data_type).unwrap_or(digits)))
}

pub(super) fn binary(scope: &Scope, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
    match (scope.family(&left)?, op, scope.family(&right)?) {
        (Family::Interval, _, Family::Interval) => {
            return Ok(binary_expr(left, op, right));
        }
        (Family::Time, _, Family::Interval) => {
            refuse!("an INTERVAL is added to a date or a DATETIME, and not to a TIME")
        }
        (_, Operator::Plus, Family::Interval) => return add_interval(scope, left, right),
        (Family::Interval, Operator::Plus, _) => return add_interval(scope, right, left),
        (_, Operator::Minus, Family::Interval) => return add_interval(scope, left, negate(scope, right)?),
        _ => {}
    }
    match domain(scope, &left)?.max(domain(scope, &right)?) {
        Domain::Integer if op != Operator::Divide => {
            Ok(integers(scope.coerce(left, &DataType::Int64)?, op, scope.coerce(right, &DataType::Int64)?))
        }
        Domain::Decimal => decimals(scope, left, op, right),
        _ => doubles(scope, left, op, right),
    }
}

pub(super) fn negate(scope: &Scope, operand: Expr) -> Result<Expr> {
    match scope.family(&operand)? {
        Family::Interval => Ok(Expr::Negative(Box::new(operand))),
        // DataFusion's negation wraps around, and its optimizer takes it for a bitwise NOT.
        _ => binary(scope, lit(0i64), Operator::Minus, operand),
    }
}

/// The result is a `DATETIME`, also for a date.
pub(super) fn add_interval(scope: &Scope, moment: Expr, interval: Expr) -> Result<Expr> {
    let interval = scope.coerce(interval, &Type::Interval.data_type())?;
    Ok(ADD_INTERVAL.call(vec![scope.coerce(moment, &DATETIME)?, interval]))
}

fn integers(left: Expr, op: Operator, right: Expr) -> Expr {
    match op {
        Operator::Plus => chain(&ADD, left, right),
        Operator::Minus => chain(&SUBTRACT, left, right),
        Operator::Multiply => chain(&MULTIPLY, left, right),
        Operator::Modulo => left % NULL_IF_ZERO.call(vec![right]),
        _ => left / NULL_IF_ZERO.call(vec![right]),
    }
}

fn chain(kernel: &'static Kernel, mut left: Expr, right: Expr) -> Expr {
    let nested = std::iter::successors(Some(&left), |call| kernel.arguments_of(call)?.first()).count();
    match &mut left {
        Expr::ScalarFunction(call) if nested > MAX_NESTED_OPERATIONS => {
            call.args.push(right);
            left
        }
        _ => kernel.call(vec![left, right]),
    }
}

fn doubles(scope: &Scope, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
    let left = scope.coerce(left, &DataType::Float64)?;
    let right = scope.coerce(right, &DataType::Float64)?;
    match op {
        Operator::Divide | Operator::Modulo => Ok(binary_expr(left, op, NULL_IF_ZERO.call(vec![right]))),
        Operator::IntegerDivide => scope.coerce(left / NULL_IF_ZERO.call(vec![right]), &DataType::Int64),
        _ => Ok(binary_expr(left, op, right)),
    }
}

/// The places that StarRocks gives to a quotient and to an average.
pub(super) fn quotient_scale(dividend_scale: u8) -> u8 {
    (dividend_scale + 6).min(12).max(dividend_scale)
}

fn decimals(scope: &Scope, left: Expr, op: Operator, right: Expr) -> Result<Expr> {
    let (left, first) = to_decimal(scope, left)?;
    let (right, second) = to_decimal(scope, right)?;
    let finer_scale = first.scale.max(second.scale);
    match op {
        Operator::Multiply => {
            let product = Digits { whole: first.whole + second.whole, scale: first.scale + second.scale };
            if product.scale > MAX_DIGITS {
                refuse!(
                    "a product would have {} decimal places: cast a factor to fewer, or to DOUBLE",
                    product.scale
                );
            }
            DECIMAL_MULTIPLY.call_as(vec![left, right], &product.decimal())
        }
        Operator::Divide => {
            let quotient = Digits { whole: first.whole + second.scale, scale: quotient_scale(first.scale) };
            DECIMAL_DIVIDE.call_as(vec![left, right], &quotient.decimal())
        }
        Operator::IntegerDivide => {
            let quotient = DECIMAL_DIV.call_as(vec![left, right], &DataType::Decimal128(MAX_DIGITS, 0))?;
            scope.coerce(quotient, &DataType::Int64)
        }
        Operator::Modulo => {
            let remainder = Digits { whole: first.whole.min(second.whole), scale: finer_scale };
            DECIMAL_MODULO.call_as(vec![left, right], &remainder.decimal())
        }
        _ if first.whole.max(second.whole) + finer_scale < MAX_DIGITS => Ok(binary_expr(left, op, right)),
        _ => Ok(CHECK_DIGITS.call(vec![binary_expr(without_check(left), op, right)])),
    }
}

/// One check at the end of a long sum is enough, since Arrow's addition does not wrap around.
fn without_check(operand: Expr) -> Expr {
    let length = |sum: &Expr| {
        std::iter::successors(Some(sum), |sum| {
            if let Expr::BinaryExpr(sum) = sum { Some(&*sum.left) } else { None }
        })
        .count()
    };
    match CHECK_DIGITS.arguments_of(&operand) {
        Some([sum]) if length(sum) > MAX_NESTED_OPERATIONS => sum.clone(),
        _ => operand,
    }
}
