//! Arithmetic that never wraps around, and the order of floating-point numbers.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, Datum, Decimal128Array, Float64Array, Int64Array,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::compute::{cast, nullif};
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, DecimalType, Float32Type, Float64Type, Int64Type, i256,
};
use datafusion::arrow::error::ArrowError;
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_expr_common::datum::apply;

use super::{Batch, Kernel, Returns};
use crate::dialect::decimal::{Exact, Rounding, divide, power_of_ten};
use crate::dialect::types::MAX_DIGITS;
use crate::error::refuse;

macro_rules! kernels {
    ($($(#[$doc:meta])* $constant:ident: $name:literal -> $returns:expr, $run:expr;)*) => {
        $($(#[$doc])* pub(in crate::dialect) static $constant: Kernel = Kernel { name: $name, returns: $returns, run: $run };)*
        pub(super) static KERNELS: &[&Kernel] = &[$(&$constant),*];
    };
}

kernels! {
    /// These three take two or more `BIGINT`s, and work from left to right.
    ADD: "add" -> Returns::Always(DataType::Int64), |batch| fold_integers(batch, numeric::add);
    SUBTRACT: "subtract" -> Returns::Always(DataType::Int64), |batch| fold_integers(batch, numeric::sub);
    MULTIPLY: "multiply" -> Returns::Always(DataType::Int64), |batch| fold_integers(batch, numeric::mul);
    /// Makes a divisor safe. It takes a `BIGINT` or a `DOUBLE`.
    NULL_IF_ZERO: "null_if_zero" -> Returns::FirstArgument, null_if_zero;

    DECIMAL_MULTIPLY: "decimal_multiply" -> Returns::LastArgument, multiply_decimals;
    DECIMAL_DIVIDE: "decimal_divide" -> Returns::LastArgument, |batch| divide_decimals(batch, Rounding::Nearest);
    DECIMAL_DIV: "decimal_div" -> Returns::LastArgument, |batch| divide_decimals(batch, Rounding::TowardZero);
    DECIMAL_MODULO: "decimal_modulo" -> Returns::LastArgument, decimal_remainders;
    /// These four take a decimal, and the number of places to keep.
    DECIMAL_ROUND: "decimal_round" -> Returns::LastArgument, |batch| round_decimals(batch, Rounding::Nearest);
    DECIMAL_TRUNCATE: "decimal_truncate" -> Returns::LastArgument, |batch| round_decimals(batch, Rounding::TowardZero);
    DECIMAL_FLOOR: "decimal_floor" -> Returns::LastArgument, |batch| round_decimals(batch, Rounding::Down);
    DECIMAL_CEIL: "decimal_ceil" -> Returns::LastArgument, |batch| round_decimals(batch, Rounding::Up);
    /// Refuses a decimal of 39 digits, which 128 bits can hold but Arrow would print without its last digit.
    CHECK_DIGITS: "check_digits" -> Returns::FirstArgument, check_digits;
    /// A `BIGINT` as a decimal, faster than Arrow's cast.
    WIDEN: "widen" -> Returns::Always(DataType::Decimal128(19, 0)), widen;

    /// Arrow compares floats by their bits. This gives -0 the bits of 0, and all NaNs those of the greatest value.
    NORMALIZE: "normalize" -> Returns::FirstArgument, normalize;
    /// A `DOUBLE` as a `BIGINT` that sorts the same way, and back.
    TO_SORT_KEY: "to_sort_key" -> Returns::Always(DataType::Int64), to_sort_keys;
    FROM_SORT_KEY: "from_sort_key" -> Returns::LastArgument, from_sort_keys;
    /// Hides its argument from the optimizer.
    OPAQUE: "opaque" -> Returns::FirstArgument, |batch| batch.array(0);
    /// Counts as volatile, so a filter of it is not moved.
    PINNED: "pinned" -> Returns::FirstArgument, |batch| batch.array(0);
}

type Operation = fn(&dyn Datum, &dyn Datum) -> Result<ArrayRef, ArrowError>;

fn fold_integers(batch: &Batch, operation: Operation) -> Result<ArrayRef> {
    let mut total = batch.args[0].clone();
    for operand in &batch.args[1..] {
        total = apply(&total, operand, operation).map_err(|error| match &error {
            DataFusionError::ArrowError(cause, _) if matches!(**cause, ArrowError::ArithmeticOverflow(_)) => {
                DataFusionError::Execution(format!(
                    "the result is out of range for BIGINT: cast an operand to DECIMAL(38, 0) or DOUBLE ({cause})"
                ))
            }
            _ => error,
        })?;
    }
    total.into_array(batch.rows)
}

fn null_if_zero(batch: &Batch) -> Result<ArrayRef> {
    let values = batch.array(0)?;
    let is_zero = match values.as_primitive_opt::<Int64Type>() {
        Some(integers) => BooleanArray::from_unary(integers, |value| value == 0),
        None => BooleanArray::from_unary(values.as_primitive::<Float64Type>(), |value| value == 0.0),
    };
    Ok(nullif(&values, &is_zero)?)
}

fn decimals(batch: &Batch, index: usize) -> Result<Decimal128Array> {
    Ok(batch.array(index)?.as_primitive::<Decimal128Type>().clone())
}

fn result_scale(batch: &Batch) -> i32 {
    if let DataType::Decimal128(_, scale) = batch.result { (*scale).into() } else { 0 }
}

fn too_many_digits<T>() -> Result<T> {
    refuse!(
        "the result is out of range for DECIMAL, which has {MAX_DIGITS} digits: cast an operand to DOUBLE"
    )
}

/// `None` stands for a value that needs more than 256 bits.
fn narrow(value: Option<i256>) -> Result<i128> {
    match value.and_then(i256::to_i128) {
        Some(value) if Decimal128Type::is_valid_decimal_precision(value, MAX_DIGITS) => Ok(value),
        _ => too_many_digits(),
    }
}

/// Calls `compute` for the rows in which neither operand is NULL.
fn zip_rows<L, R>(
    batch: &Batch,
    rows: impl Iterator<Item = (Option<L>, Option<R>)>,
    compute: impl Fn(L, R) -> Result<Option<i128>>,
) -> Result<ArrayRef> {
    let values =
        rows.map(|(left, right)| left.zip(right).map_or(Ok(None), |(left, right)| compute(left, right)));
    Ok(Arc::new(values.collect::<Result<Decimal128Array>>()?.with_data_type(batch.result.clone())))
}

fn multiply_decimals(batch: &Batch) -> Result<ArrayRef> {
    let (left, right) = (decimals(batch, 0)?, decimals(batch, 1)?);
    // Factors of 64 bits, which most are, need one instruction, and their product has at most 38 digits.
    let mut all_are_short = true;
    let short_product = |(&left, &right): (&i128, &i128)| {
        let (short_left, short_right) = (i128::from(left as i64), i128::from(right as i64));
        all_are_short &= (short_left == left) & (short_right == right);
        short_left * short_right
    };
    let products: Vec<_> = left.values().iter().zip(right.values()).map(short_product).collect();
    if all_are_short {
        let products = Decimal128Array::new(products.into(), NullBuffer::union(left.nulls(), right.nulls()));
        return Ok(Arc::new(products.with_data_type(batch.result.clone())));
    }
    zip_rows(batch, left.iter().zip(&right), |left, right| {
        narrow(left.checked_mul(right).map(i256::from_i128)).map(Some)
    })
}

fn divide_decimals(batch: &Batch, rounding: Rounding) -> Result<ArrayRef> {
    let (dividends, divisors) = (decimals(batch, 0)?, decimals(batch, 1)?);
    let shift = result_scale(batch) + i32::from(divisors.scale()) - i32::from(dividends.scale());
    let factors = power_of_ten(shift.max(0).unsigned_abs()).zip(power_of_ten(shift.min(0).unsigned_abs()));
    let Some((dividend_factor, divisor_factor)) = factors else { return too_many_digits() };
    let quotient = |dividend: i128, divisor: i128| {
        let dividend = i256::from_i128(dividend).checked_mul(dividend_factor)?;
        divide(dividend, i256::from_i128(divisor).checked_mul(divisor_factor)?, rounding)
    };
    zip_rows(batch, dividends.iter().zip(&divisors), |dividend, divisor| {
        (divisor != 0).then(|| narrow(quotient(dividend, divisor))).transpose()
    })
}

fn decimal_remainders(batch: &Batch) -> Result<ArrayRef> {
    let (dividends, divisors) = (decimals(batch, 0)?, decimals(batch, 1)?);
    let aligned =
        |value: i128, scale: i8| Exact::new(value, scale).rescale(result_scale(batch), Rounding::Down);
    let remainder = |dividend, divisor| {
        aligned(dividend, dividends.scale())?.checked_rem(aligned(divisor, divisors.scale())?)
    };
    zip_rows(batch, dividends.iter().zip(&divisors), |dividend, divisor| {
        (divisor != 0).then(|| narrow(remainder(dividend, divisor))).transpose()
    })
}

fn round_decimals(batch: &Batch, rounding: Rounding) -> Result<ArrayRef> {
    let values = decimals(batch, 0)?;
    let places = batch.array(1)?;
    let round = |value: i128, places: i64| {
        let scale = places.clamp(-i64::from(2 * MAX_DIGITS), values.scale().into()) as i32;
        let unscaled = Exact::new(value, values.scale()).rescale(scale, rounding)?;
        Exact { unscaled, scale }.rescale(result_scale(batch), rounding)
    };
    zip_rows(batch, values.iter().zip(places.as_primitive::<Int64Type>()), |value, places| {
        narrow(round(value, places)).map(Some)
    })
}

fn check_digits(batch: &Batch) -> Result<ArrayRef> {
    let values = decimals(batch, 0)?;
    if values.validate_decimal_precision(MAX_DIGITS).is_err() {
        return too_many_digits();
    }
    Ok(Arc::new(values))
}

fn widen(batch: &Batch) -> Result<ArrayRef> {
    let wide: Decimal128Array = batch.array(0)?.as_primitive::<Int64Type>().unary(i128::from);
    Ok(Arc::new(wide.with_data_type(batch.result.clone())))
}

fn normal(value: f64) -> f64 {
    if value.is_nan() { f64::NAN } else { value + 0.0 }
}

fn normalize(batch: &Batch) -> Result<ArrayRef> {
    let values = batch.array(0)?;
    Ok(match values.data_type() {
        DataType::Float64 => Arc::new(values.as_primitive::<Float64Type>().unary::<_, Float64Type>(normal)),
        DataType::Float32 => Arc::new(
            values.as_primitive::<Float32Type>().unary::<_, Float32Type>(|value| normal(value.into()) as f32),
        ),
        _ => values,
    })
}

/// Negative floats sort in the reverse order of their bits. The function is its own inverse.
fn flip_negative(bits: i64) -> i64 {
    bits ^ ((bits >> 63) & i64::MAX)
}

fn to_sort_keys(batch: &Batch) -> Result<ArrayRef> {
    let values = batch.array(0)?;
    let keys: Int64Array =
        values.as_primitive::<Float64Type>().unary(|value| flip_negative(normal(value).to_bits() as i64));
    Ok(Arc::new(keys))
}

fn from_sort_keys(batch: &Batch) -> Result<ArrayRef> {
    let keys = batch.array(0)?;
    let values: Float64Array =
        keys.as_primitive::<Int64Type>().unary(|key| f64::from_bits(flip_negative(key) as u64));
    Ok(cast(&values, batch.result)?)
}
