//! Converts values from one type to another.

use std::sync::Arc;

use chrono::{NaiveTime, Timelike};
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Date32Array, Decimal256Array, Float64Array, Int64Array, StringViewArray,
    Time64NanosecondArray,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, Decimal256Type, DecimalType, Float32Type, Float64Type, Int64Type,
    Time64NanosecondType,
};
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::ScalarValue;
use datafusion::config::ConfigOptions;
use datafusion::error::Result;
use datafusion::logical_expr::interval_arithmetic::Interval;

use super::{Batch, Kernel, Returns};
use crate::dialect::calendar::{self, Moment, NANOS_PER_DAY, NANOS_PER_SECOND, nanos_per};
use crate::dialect::decimal::{Exact, Rounding};
use crate::dialect::types::{DATETIME, Digits, Family, TEXT, TIME, holds_every_number, type_name, unpacked};
use crate::error::refuse;

/// A value that the new type cannot hold becomes NULL.
pub(in crate::dialect) static CAST: Kernel = Kernel {
    name: "cast",
    returns: Returns::LastArgument,
    run: |batch| convert(&batch.array(0)?, batch.result, batch.options),
};

/// A value that the new type cannot hold is an error.
pub(in crate::dialect) static STRICT_CAST: Kernel =
    Kernel { name: "strict_cast", returns: Returns::LastArgument, run: convert_strictly };

pub(super) static KERNELS: &[&Kernel] = &[&CAST, &STRICT_CAST];

/// A double holds every integer of this many digits.
const DIGITS_IN_DOUBLE: u8 = 15;

/// Whether DataFusion's cast gives the same values, and its optimizer is right about it. The optimizer assumes that
/// a cast keeps the order of values, and that a comparison can be made before the cast as well as after it.
pub(super) fn is_plain_cast(from: &DataType, to: &DataType) -> bool {
    let from = unpacked(from);
    match (Family::of(from), Family::of(to)) {
        _ if from == to => true,
        (Family::Null, _)
        | (Family::Text, Family::Text)
        | (Family::Binary | Family::Text, Family::Binary) => !matches!(to, DataType::FixedSizeBinary(_)),
        (Family::Integer | Family::Float, Family::Float) => *to == DataType::Float64,
        (Family::Decimal, Family::Float) => {
            *to == DataType::Float64
                && Digits::of(from).is_some_and(|digits| digits.total() <= DIGITS_IN_DOUBLE)
        }
        _ => holds_every_number(from, to),
    }
}

/// The timestamps of type `among` whose date is `day`, as a range that leaves out its end.
pub(super) fn timestamps_of_day(
    day: &ScalarValue,
    among: &DataType,
    options: &ConfigOptions,
) -> Option<Interval> {
    let (&ScalarValue::Date32(Some(day)), DataType::Timestamp(..)) = (day, among) else { return None };
    let start = |day: i32| {
        let midnight = convert(&ScalarValue::Date32(Some(day)).to_array().ok()?, among, options).ok()?;
        ScalarValue::try_from_array(&midnight, 0).ok().filter(|midnight| !midnight.is_null())
    };
    Interval::try_new(start(day)?, start(day.checked_add(1)?)?).ok()
}

fn convert_strictly(batch: &Batch) -> Result<ArrayRef> {
    let values = batch.array(0)?;
    let converted = convert(&values, batch.result, batch.options)?;
    if converted.logical_null_count() > values.logical_null_count() {
        let nulls = values.logical_nulls();
        let is_lost =
            |&row: &usize| converted.is_null(row) && nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
        let value = array_value_to_string(&values, (0..values.len()).find(is_lost).unwrap_or(0))?;
        refuse!("the value {value} is out of range for {}", type_name(batch.result));
    }
    Ok(converted)
}

pub(crate) fn convert(values: &ArrayRef, to: &DataType, options: &ConfigOptions) -> Result<ArrayRef> {
    if is_plain_cast(values.data_type(), to) {
        return Ok(cast(values, to)?);
    }
    let values = &cast(values, unpacked(values.data_type()))?;
    let converted = match (Family::of(values.data_type()), Family::of(to)) {
        (_, Family::Text) => to_text(values, options)?,
        (Family::Binary, _) | (_, Family::Other | Family::Interval) => Arc::clone(values),
        (_, Family::Binary) => to_text(values, options)?,
        (_, Family::Date | Family::Timestamp) => to_moments(values, unpacked(to), options)?,
        (_, Family::Time) => to_times(values, options)?,
        (Family::Text, Family::Decimal) => parse_decimals(values, unpacked(to))?,
        (Family::Text, _) => map_text(values, |text| Some(text.trim()))?,
        (Family::Date | Family::Timestamp | Family::Time, _) => to_digits(values, options)?,
        (Family::Decimal, Family::Float) => decimals_to_doubles(values)?,
        (Family::Decimal, Family::Boolean) => cast(values, &DataType::Float64)?,
        (Family::Boolean, _) => cast(values, &DataType::Int8)?,
        _ => Arc::clone(values),
    };
    Ok(cast(&converted, to)?)
}

fn map_text(values: &ArrayRef, change: fn(&str) -> Option<&str>) -> Result<ArrayRef> {
    let texts = cast(values, &TEXT)?;
    Ok(Arc::new(texts.as_string_view().iter().map(|text| change(text?)).collect::<StringViewArray>()))
}

fn parse_decimals(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let Some(digits) = Digits::of(to) else { refuse!("{to} is no decimal type") };
    let parse = |text: Option<&str>| {
        let unscaled = Exact::parse(text?)?.rescale(digits.scale.into(), Rounding::Nearest)?;
        Decimal256Type::is_valid_decimal_precision(unscaled, digits.total()).then_some(unscaled)
    };
    let decimals: Decimal256Array = cast(values, &TEXT)?.as_string_view().iter().map(parse).collect();
    Ok(Arc::new(decimals.with_precision_and_scale(digits.total(), digits.scale as i8)?))
}

/// Gives the nearest double. Arrow rounds twice, so `0.30000000000000004` would become another number.
fn decimals_to_doubles(values: &ArrayRef) -> Result<ArrayRef> {
    let &DataType::Decimal128(_, scale @ 0..) = values.data_type() else {
        return Ok(cast(&cast(values, &TEXT)?, &DataType::Float64)?);
    };
    let divisor = 10i128.pow(scale as u32) as f64;
    let doubles: Float64Array = values.as_primitive::<Decimal128Type>().unary(|unscaled| {
        // One division rounds correctly if both of its operands are exact.
        match unscaled.unsigned_abs() < 1 << f64::MANTISSA_DIGITS && scale <= 22 {
            true => unscaled as i64 as f64 / divisor,
            false => format!("{unscaled}e-{scale}").parse().unwrap_or(f64::NAN),
        }
    });
    Ok(Arc::new(doubles))
}

/// Reads dates, timestamps, text, and numbers such as 20250131.
pub(in crate::dialect) fn moments(values: &ArrayRef, options: &ConfigOptions) -> Result<Vec<Option<Moment>>> {
    let (nanos_per_tick, zone) = match values.data_type() {
        DataType::Date32 => (NANOS_PER_DAY, None),
        DataType::Date64 => (1_000_000, None),
        DataType::Timestamp(unit, None) => (nanos_per(*unit), None),
        DataType::Timestamp(unit, Some(zone)) => {
            (nanos_per(*unit), Some(calendar::zone(options, Some(zone))?))
        }
        other if other.is_temporal() => refuse!("a {} has no date", type_name(other)),
        other => {
            let zone = calendar::zone(options, None)?;
            let texts = match other.is_numeric() {
                true => cast(&cast(values, &DataType::Int64)?, &TEXT)?,
                false => cast(values, &TEXT)?,
            };
            return Ok(texts.as_string_view().iter().map(|text| Moment::parse(text?, &zone)).collect());
        }
    };
    let moment = |ticks: Option<i64>| {
        let stored = calendar::from_nanos(i128::from(ticks?) * nanos_per_tick)?;
        zone.as_ref().map_or(Some(Moment::naive(stored)), |zone| Moment::in_zone(stored, zone))
    };
    Ok(cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().iter().map(moment).collect())
}

fn to_moments(values: &ArrayRef, to: &DataType, options: &ConfigOptions) -> Result<ArrayRef> {
    if matches!(
        (values.data_type(), to),
        (DataType::Date32, &DATETIME) | (DataType::Timestamp(_, None), DataType::Date32)
    ) {
        return Ok(cast(values, to)?);
    }
    let DataType::Timestamp(unit, to_zone) = to else {
        let day = |moment: Option<Moment>| {
            i32::try_from(moment?.stored_nanos(None)?.div_euclid(NANOS_PER_DAY)).ok()
        };
        return Ok(Arc::new(moments(values, options)?.into_iter().map(day).collect::<Date32Array>()));
    };
    // Most timestamps change only their unit, which needs no calendar.
    if let DataType::Timestamp(from_unit, from_zone) = values.data_type() {
        let is_utc =
            |zone: &str| matches!(options.execution.time_zone.as_deref().unwrap_or(zone), "UTC" | "+00:00");
        let keeps_ticks = match (from_zone, to_zone) {
            (Some(zone), None) | (None, Some(zone)) => is_utc(zone),
            _ => true,
        };
        if keeps_ticks && nanos_per(*from_unit) <= nanos_per(*unit) {
            let divisor = (nanos_per(*unit) / nanos_per(*from_unit)) as i64;
            let ticks = cast(values, &DataType::Int64)?;
            return Ok(Arc::new(
                ticks.as_primitive::<Int64Type>().unary::<_, Int64Type>(|n| n.div_euclid(divisor)),
            ));
        }
    }
    let zone = to_zone.as_deref().map(|zone| calendar::zone(options, Some(zone))).transpose()?;
    let mut ticks = Vec::with_capacity(values.len());
    for moment in moments(values, options)? {
        let nanos = moment.and_then(|moment| moment.stored_nanos(zone.as_ref()));
        let Ok(value) = nanos.map(|nanos| i64::try_from(nanos.div_euclid(nanos_per(*unit)))).transpose()
        else {
            refuse!("a TIMESTAMP holds the years 1678 to 2261 only: use DATETIME");
        };
        ticks.push(value);
    }
    Ok(Arc::new(Int64Array::from(ticks)))
}

fn times(values: &ArrayRef, options: &ConfigOptions) -> Result<Vec<Option<NaiveTime>>> {
    let time_of = |moment: Option<Moment>| Some(moment?.local.time());
    Ok(match Family::of(values.data_type()) {
        Family::Time => {
            let time = |nanos: Option<i64>| Some(calendar::from_nanos(nanos?.into())?.time());
            cast(values, &TIME)?.as_primitive::<Time64NanosecondType>().iter().map(time).collect()
        }
        Family::Text => {
            let zone = calendar::zone(options, None)?;
            let time = |text: Option<&str>| {
                calendar::parse_time(text?).or_else(|| time_of(Moment::parse(text?, &zone)))
            };
            cast(values, &TEXT)?.as_string_view().iter().map(time).collect()
        }
        Family::Date | Family::Timestamp => moments(values, options)?.into_iter().map(time_of).collect(),
        _ => refuse!("a {} cannot be converted to TIME", type_name(values.data_type())),
    })
}

fn to_times(values: &ArrayRef, options: &ConfigOptions) -> Result<ArrayRef> {
    let nanos = |time: NaiveTime| {
        i64::from(time.num_seconds_from_midnight()) * NANOS_PER_SECOND as i64 + i64::from(time.nanosecond())
    };
    Ok(Arc::new(
        times(values, options)?.into_iter().map(|time| time.map(nanos)).collect::<Time64NanosecondArray>(),
    ))
}

/// A date is the number 20250131, a time 235959, and a timestamp both in a row.
fn to_digits(values: &ArrayRef, options: &ConfigOptions) -> Result<ArrayRef> {
    let digits = |text: Option<&str>| {
        let whole_seconds = text?.split('.').next()?;
        whole_seconds.replace(['-', ' ', ':'], "").parse::<i64>().ok()
    };
    let texts = cast(&to_text(values, options)?, &TEXT)?;
    Ok(Arc::new(texts.as_string_view().iter().map(digits).collect::<Int64Array>()))
}

fn time_text(time: NaiveTime) -> String {
    let pattern = match time.nanosecond() {
        0 => "%H:%M:%S",
        nanos if nanos % 1000 == 0 => "%H:%M:%S%.6f",
        _ => "%H:%M:%S%.9f",
    };
    time.format(pattern).to_string()
}

/// The shortest text that reads back the same, with an exponent only for very large and very small numbers.
fn float_text<T: Into<f64> + Copy + std::fmt::Display + std::fmt::LowerExp>(value: T) -> String {
    match value.into().abs() {
        0.0 => "0".to_owned(),
        1e-15..1e15 => value.to_string(),
        _ => format!("{value:e}"),
    }
}

fn to_text(values: &ArrayRef, options: &ConfigOptions) -> Result<ArrayRef> {
    let texts: StringViewArray = match values.data_type() {
        DataType::Boolean => {
            values.as_boolean().iter().map(|value| Some(if value? { "1" } else { "0" })).collect()
        }
        DataType::Float32 => {
            values.as_primitive::<Float32Type>().iter().map(|value| value.map(float_text)).collect()
        }
        DataType::Float64 => {
            values.as_primitive::<Float64Type>().iter().map(|value| value.map(float_text)).collect()
        }
        DataType::Time32(_) | DataType::Time64(_) => {
            times(values, options)?.into_iter().map(|time| time.map(time_text)).collect()
        }
        DataType::Timestamp(..) => {
            let text = |Moment { local, .. }| format!("{} {}", local.date(), time_text(local.time()));
            moments(values, options)?.into_iter().map(|moment| moment.map(text)).collect()
        }
        DataType::Date64 => return Ok(cast(&cast(values, &DataType::Date32)?, &TEXT)?),
        DataType::FixedSizeBinary(_) => return Ok(cast(&cast(values, &DataType::Binary)?, &TEXT)?),
        _ => return Ok(cast(values, &TEXT)?),
    };
    Ok(Arc::new(texts))
}
