//! Functions of numbers. One that is undefined for its arguments, such as `ln(0)`, gives NULL.

use datafusion::arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::functions::math::expr_fn::{abs, random};
use datafusion::logical_expr::{Expr, Operator, lit};

use super::{Arguments, Rewrite, call_rows, rewrite};
use crate::dialect::arithmetic::{self, Domain, domain, to_decimal};
use crate::dialect::kernels::Kernel;
use crate::dialect::kernels::numbers::{DECIMAL_CEIL, DECIMAL_FLOOR, DECIMAL_ROUND, DECIMAL_TRUNCATE};
use crate::dialect::kernels::rows::Type::{Double, Int};
use crate::dialect::kernels::rows::{Outcome, Row, RowFunction, Value, int};
use crate::dialect::scope::Scope;
use crate::dialect::types::{Digits, MAX_DIGITS};
use crate::error::refuse;

pub(super) static REWRITES: &[Rewrite] = &[
    rewrite("negative", 1..=1, |scope, mut args| arithmetic::negate(scope, args.next())),
    rewrite("mod", 2..=2, |scope, mut args| {
        arithmetic::binary(scope, args.next(), Operator::Modulo, args.next())
    }),
    rewrite("pmod", 2..=2, |scope, mut args| {
        let dividend = args.next();
        let divisor = args.next();
        let remainder = arithmetic::binary(scope, dividend, Operator::Modulo, divisor.clone())?;
        let shifted = arithmetic::binary(scope, remainder, Operator::Plus, divisor.clone())?;
        arithmetic::binary(scope, shifted, Operator::Modulo, divisor)
    }),
    rewrite("abs", 1..=1, |scope, mut args| {
        let value = args.next();
        Ok(abs(match domain(scope, &value)? {
            Domain::Integer => scope.coerce(value, &DataType::Int64)?,
            Domain::Decimal => to_decimal(scope, value)?.0,
            Domain::Double => scope.coerce(value, &DataType::Float64)?,
        }))
    }),
    rewrite("round", 1..=2, |scope, args| round(scope, args, "round", &DECIMAL_ROUND)),
    rewrite("truncate", 2..=2, |scope, args| round(scope, args, "truncate", &DECIMAL_TRUNCATE)),
    rewrite("floor", 1..=1, |scope, args| round(scope, args, "floor", &DECIMAL_FLOOR)),
    rewrite("ceil", 1..=1, |scope, args| round(scope, args, "ceil", &DECIMAL_CEIL)),
    rewrite("e", 0..=0, |_, _| Ok(lit(std::f64::consts::E))),
    rewrite("rand", 0..=1, |_, mut args| match args.optional() {
        Some(_) => {
            refuse!("rand takes no seed: for a sample that can be repeated, use crc32 or md5 of a key")
        }
        None => Ok(random()),
    }),
];

/// Without a number of places, a double gives a `BIGINT`.
fn round(scope: &Scope, mut args: Arguments, name: &str, kernel: &'static Kernel) -> Result<Expr> {
    let value = args.next();
    let places = args.optional();
    let domain = domain(scope, &value)?;
    if domain == Domain::Double {
        return match places {
            Some(places) => call_rows(scope, name, vec![value, places]),
            None => scope.coerce(call_rows(scope, name, vec![value])?, &DataType::Int64),
        };
    }
    let places = scope.coerce(places.unwrap_or(lit(0i64)), &DataType::Int64)?;
    let (decimal, digits) = to_decimal(scope, value)?;
    let scale = match scope.constant_integer(&places) {
        Some(places) if domain == Domain::Decimal => {
            places.clamp(0, (MAX_DIGITS - digits.whole).into()) as u8
        }
        _ => digits.scale,
    };
    let rounded =
        kernel.call_as(vec![decimal, places], &Digits { whole: digits.whole + 1, scale }.decimal())?;
    if domain == Domain::Integer { scope.coerce(rounded, &DataType::Int64) } else { Ok(rounded) }
}

fn finite<'a>(value: f64) -> Outcome<'a> {
    value.is_finite().then_some(Value::Double(value))
}

fn round_double<'a>(row: &Row<'a>, to_integer: fn(f64) -> f64) -> Outcome<'a> {
    let value = row.double(0).filter(|value| !value.is_nan())?;
    let places = row.int(1).unwrap_or(0).clamp(-308, 309) as i32;
    let factor = 10f64.powi(places.abs());
    let rounded =
        if places < 0 { to_integer(value / factor) * factor } else { to_integer(value * factor) / factor };
    // A value that is too large to have such places stays as it is.
    let has_places = rounded.is_finite() && (places < 0 || (value * factor).abs() < 2f64.powi(53));
    Some(Value::Double(if has_places { rounded + 0.0 } else { value }))
}

fn shift<'a>(row: &Row<'a>, apply: fn(u64, u32) -> Option<u64>) -> Outcome<'a> {
    let bits = row.int(0)? as u64;
    int(u32::try_from(row.int(1)?).ok().and_then(|count| apply(bits, count)).unwrap_or(0) as i64)
}

macro_rules! of_double {
    ($name:literal, $function:path) => {
        RowFunction::new($name, &[Double], Double, |row| finite($function(row.double(0)?)))
    };
}

pub(super) static FUNCTIONS: &[RowFunction] = &[
    of_double!("acos", f64::acos),
    of_double!("asin", f64::asin),
    of_double!("cos", f64::cos),
    of_double!("degrees", f64::to_degrees),
    of_double!("exp", f64::exp),
    of_double!("ln", f64::ln),
    of_double!("log10", f64::log10),
    of_double!("log2", f64::log2),
    of_double!("radians", f64::to_radians),
    of_double!("sin", f64::sin),
    of_double!("sqrt", f64::sqrt),
    of_double!("tan", f64::tan),
    RowFunction::new("cot", &[Double], Double, |row| finite(1.0 / row.double(0)?.tan())),
    RowFunction::new("atan", &[Double, Double], Double, |row| {
        finite(row.double(0)?.atan2(row.double(1).unwrap_or(1.0)))
    })
    .optional(1),
    RowFunction::new("atan2", &[Double, Double], Double, |row| finite(row.double(0)?.atan2(row.double(1)?))),
    RowFunction::new("pow", &[Double, Double], Double, |row| finite(row.double(0)?.powf(row.double(1)?))),
    RowFunction::new("log", &[Double, Double], Double, |row| match (row.double(0)?, row.double(1)) {
        (value, None) => finite(value.ln()),
        (base, Some(value)) => finite(value.ln() / base.ln()).filter(|_| base > 0.0),
    })
    .optional(1),
    RowFunction::new("sign", &[Double], Int, |row| int(row.double(0)?.partial_cmp(&0.0)? as i8)),
    RowFunction::new("round", &[Double, Int], Double, |row| round_double(row, f64::round)).optional(1),
    RowFunction::new("truncate", &[Double, Int], Double, |row| round_double(row, f64::trunc)),
    RowFunction::new("floor", &[Double], Double, |row| round_double(row, f64::floor)),
    RowFunction::new("ceil", &[Double], Double, |row| round_double(row, f64::ceil)),
    RowFunction::new("bitand", &[Int, Int], Int, |row| int(row.int(0)? & row.int(1)?)),
    RowFunction::new("bitor", &[Int, Int], Int, |row| int(row.int(0)? | row.int(1)?)),
    RowFunction::new("bitxor", &[Int, Int], Int, |row| int(row.int(0)? ^ row.int(1)?)),
    RowFunction::new("bitnot", &[Int], Int, |row| int(!row.int(0)?)),
    RowFunction::new("bit_count", &[Int], Int, |row| int(row.int(0)?.count_ones())),
    RowFunction::new("bit_shift_left", &[Int, Int], Int, |row| shift(row, u64::checked_shl)),
    RowFunction::new("bit_shift_right_logical", &[Int, Int], Int, |row| shift(row, u64::checked_shr)),
];
