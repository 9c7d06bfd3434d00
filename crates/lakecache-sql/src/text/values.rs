//! Converts text to typed values, and refuses any that the type would change.

use std::fmt::Write;
use std::sync::Arc;

use chrono::{DateTime, NaiveDate, NaiveDateTime, NaiveTime, TimeZone, Utc};
use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{
    Array, ArrayRef, BinaryArray, BooleanArray, PrimitiveArray, RecordBatch, RecordBatchOptions, StringArray,
    StringBuilder,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::compute::kernels::cast_utils::{Parser, string_to_datetime};
use datafusion::arrow::datatypes::{
    DataType, Date32Type, Decimal128Type, Decimal256Type, Float32Type, Float64Type, Int64Type, SchemaRef,
    TimeUnit, UInt64Type, i256,
};

use super::format::ValueFormat;
use crate::error::refuse;

/// The first value of a column that does not fit its type.
pub(crate) struct BadValue {
    pub row: usize,
    pub cause: String,
}

impl BadValue {
    pub fn new(row: usize, text: &str, data_type: &DataType) -> Self {
        let shown: String = text.chars().take(80).collect();
        let cause =
            format!("{shown:?} does not fit the type {data_type}: list the column with a type that holds it");
        Self { row, cause }
    }
}

pub(super) fn is_valid(text: &str, data_type: &DataType, format: &ValueFormat) -> bool {
    parse_column(&StringArray::from(vec![text]), data_type, format).is_ok()
}

/// Converts each column of `rows` rows. `describe` words the error for a bad value in the named column.
pub(super) fn parse_batch(
    texts: Vec<StringBuilder>,
    rows: usize,
    schema: &SchemaRef,
    format: &ValueFormat,
    describe: impl Fn(&str, BadValue) -> String,
) -> datafusion::error::Result<RecordBatch> {
    let mut columns = Vec::new();
    for (mut texts, field) in texts.into_iter().zip(schema.fields()) {
        match parse_column(&texts.finish(), field.data_type(), format) {
            Ok(column) => columns.push(column),
            Err(bad) => refuse!("{}", describe(field.name(), bad)),
        }
    }
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
}

/// In any type but text, white space around a value is ignored, and white space alone is null.
pub(crate) fn parse_column(
    texts: &StringArray,
    data_type: &DataType,
    format: &ValueFormat,
) -> Result<ArrayRef, BadValue> {
    let is_given = |row: usize| texts.is_valid(row) && !texts.value(row).trim_ascii().is_empty();
    let parsed = parse_or_null(texts, data_type, format).and_then(|parsed| cast(&parsed, data_type).ok());
    let bad_row = match &parsed {
        Some(parsed) if parsed.null_count() == texts.null_count() => None,
        Some(parsed) => (0..texts.len()).find(|&row| parsed.is_null(row) && is_given(row)),
        None => (0..texts.len()).find(|&row| is_given(row)),
    };
    match bad_row {
        Some(row) => Err(BadValue::new(row, texts.value(row), data_type)),
        None => {
            Ok(parsed.unwrap_or_else(|| datafusion::arrow::array::new_null_array(data_type, texts.len())))
        }
    }
}

/// Parses to a type that casts to `data_type` without rounding. What does not parse, or is out of range, is null.
fn parse_or_null(texts: &StringArray, data_type: &DataType, format: &ValueFormat) -> Option<ArrayRef> {
    use DataType::*;
    let values = || texts.iter().map(|text| text.map(str::trim_ascii));
    let numbers = || values().map(|text| text.filter(|text| !(format.is_inferred && is_code(text))));
    Some(match *data_type {
        Utf8 | LargeUtf8 | Utf8View => Arc::new(texts.clone()),
        Boolean => Arc::new(values().map(|text| boolean(text?)).collect::<BooleanArray>()),
        Int8 | Int16 | Int32 | Int64 => collect::<Int64Type>(numbers().map(|text| scaled(text?, 0))),
        UInt8 | UInt16 | UInt32 | UInt64 => collect::<UInt64Type>(numbers().map(|text| scaled(text?, 0))),
        Float16 | Float32 => collect::<Float32Type>(numbers().map(|text| {
            text?.parse().ok().filter(|value: &f32| value.is_finite() || text.is_some_and(is_word))
        })),
        Float64 => collect::<Float64Type>(numbers().map(|text| double(text?, format))),
        Decimal32(precision, scale) | Decimal64(precision, scale) | Decimal128(precision, scale) => {
            let array: PrimitiveArray<Decimal128Type> = numbers().map(|text| scaled(text?, scale)).collect();
            Arc::new(
                array
                    .null_if_overflow_precision(precision)
                    .with_precision_and_scale(precision, scale)
                    .ok()?,
            )
        }
        Decimal256(precision, scale) => {
            let array: PrimitiveArray<Decimal256Type> =
                numbers().map(|text| scaled::<i256>(text?, scale)).collect();
            Arc::new(
                array
                    .null_if_overflow_precision(precision)
                    .with_precision_and_scale(precision, scale)
                    .ok()?,
            )
        }
        Date32 | Date64 => collect::<Date32Type>(values().map(|text| date(text?, format))),
        Timestamp(unit, ref zone) => {
            let zone: Tz = zone.as_deref().unwrap_or("+00:00").parse().ok()?;
            collect::<Int64Type>(values().map(|text| in_unit(timestamp(text?, &zone, format)?, unit)))
        }
        Time32(unit) | Time64(unit) => {
            let time =
                |text: &str| in_unit(string_to_datetime(&Utc, &format!("1970-01-01T{text}")).ok()?, unit);
            let times = collect::<Int64Type>(values().map(|text| time(text?)));
            if matches!(data_type, Time32(_)) { cast(&times, &Int32).ok()? } else { times }
        }
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => {
            Arc::new(values().map(|text| hexadecimal(text?)).collect::<BinaryArray>())
        }
        Dictionary(_, ref value_type) => cast(&parse_or_null(texts, value_type, format)?, value_type).ok()?,
        _ => Arc::new(values().collect::<StringArray>()),
    })
}

fn collect<T: datafusion::arrow::datatypes::ArrowPrimitiveType>(
    values: impl Iterator<Item = Option<T::Native>>,
) -> ArrayRef {
    let mut builder = PrimitiveArray::<T>::builder(values.size_hint().0);
    builder.extend(values);
    Arc::new(builder.finish())
}

fn boolean(text: &str) -> Option<bool> {
    let is = |word: &str, digit: &str| text.eq_ignore_ascii_case(word) || text == digit;
    if is("true", "1") { Some(true) } else { is("false", "0").then_some(false) }
}

/// Whether reading it as a number would lose a leading zero or plus sign, as of a postal code or a phone number.
pub(super) fn is_code(text: &str) -> bool {
    matches!(text.trim_start_matches('-').as_bytes(), [b'0', b'0'..=b'9', ..] | [b'+', ..])
}

/// Tells `inf` and `NaN` from a number that overflowed.
fn is_word(text: &str) -> bool {
    !text.contains(|letter: char| letter.is_ascii_digit())
}

fn double(text: &str, format: &ValueFormat) -> Option<f64> {
    let value: f64 = text.parse().ok()?;
    let loses_digits = format.is_inferred
        && value.abs() >= 2f64.powi(53)
        && text.parse::<i128>().is_ok_and(|integer| integer != value as i128);
    ((value.is_finite() || is_word(text)) && !loses_digits).then_some(value)
}

/// The number times ten to the power `scale`, if that is whole.
fn scaled<T: std::str::FromStr>(text: &str, scale: i8) -> Option<T> {
    if scale == 0
        && let Ok(integer) = text.parse()
    {
        return Some(integer);
    }
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let unsigned = whole.strip_prefix(['-', '+']).unwrap_or(whole);
    let digit_count = unsigned.len() + fraction.len();
    if digit_count == 0 || !unsigned.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let shift = i64::from(exponent.parse::<i8>().ok()?) + i64::from(scale) - fraction.len() as i64;
    let mut digits = String::with_capacity(text.len() + 8);
    // The leading zero keeps a digit when all others are removed.
    write!(digits, "{}0{unsigned}{fraction}", if whole.starts_with('-') { "-" } else { "" }).ok()?;
    digits.extend((0..shift).map(|_| '0'));
    for _ in 0..digit_count.min((-shift).max(0) as usize) {
        digits.pop().filter(|&digit| digit == '0')?;
    }
    digits.parse().ok()
}

/// Days since 1970. A time of day other than midnight does not fit.
pub(super) fn date(text: &str, format: &ValueFormat) -> Option<i32> {
    match &format.date {
        Some(pattern) => NaiveDate::parse_from_str(text, pattern).ok().map(Date32Type::from_naive_date),
        None if text.contains(':') => {
            let moment = string_to_datetime(&Utc, text).ok()?;
            (moment.time() == NaiveTime::MIN).then(|| Date32Type::from_naive_date(moment.date_naive()))
        }
        None if text.len() > 10 && !text.starts_with(['+', '-']) => None,
        None => Date32Type::parse(text),
    }
}

pub(super) fn timestamp<Z: TimeZone>(text: &str, zone: &Z, format: &ValueFormat) -> Option<DateTime<Z>> {
    if let Some(pattern) = &format.date
        && let Ok(day) = NaiveDate::parse_from_str(text, pattern)
    {
        return zone.from_local_datetime(&day.into()).single();
    }
    let Some(pattern) = &format.timestamp else { return string_to_datetime(zone, text).ok() };
    match DateTime::parse_from_str(text, pattern) {
        Ok(moment) => Some(moment.with_timezone(zone)),
        Err(_) => zone.from_local_datetime(&NaiveDateTime::parse_from_str(text, pattern).ok()?).single(),
    }
}

fn in_unit<Z: TimeZone>(moment: DateTime<Z>, unit: TimeUnit) -> Option<i64> {
    let nanos_in_unit = match unit {
        TimeUnit::Second => 1_000_000_000,
        TimeUnit::Millisecond => 1_000_000,
        TimeUnit::Microsecond => 1_000,
        TimeUnit::Nanosecond => 1,
    };
    let nanos = i128::from(moment.timestamp()) * 1_000_000_000 + i128::from(moment.timestamp_subsec_nanos());
    (nanos % nanos_in_unit == 0).then(|| (nanos / nanos_in_unit).try_into().ok())?
}

/// Arrow's CSV and JSON writers spell bytes this way.
fn hexadecimal(text: &str) -> Option<Vec<u8>> {
    let byte = |start: usize| u8::from_str_radix(text.get(start..start + 2)?, 16).ok();
    (0..text.len()).step_by(2).map(byte).collect()
}
