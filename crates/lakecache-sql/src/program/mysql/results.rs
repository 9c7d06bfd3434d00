//! Arrow's types and values as the columns and text rows of a MySQL result.

use std::fmt::Write;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::error::Result;

use super::packet::put_bytes;

pub(super) const UTF8MB4: u8 = 46;
const BINARY_CHARSET: u8 = 63;

const NOT_NULL: u16 = 1;
const UNSIGNED: u16 = 32;
const BINARY: u16 = 128;

/// As a number of decimals: however many the value has.
const FLOATING: u8 = 31;

#[derive(Clone, Copy, PartialEq, Eq)]
enum ColumnType {
    Tiny = 1,
    Short = 2,
    Long = 3,
    Float = 4,
    Double = 5,
    Null = 6,
    LongLong = 8,
    Date = 10,
    Time = 11,
    DateTime = 12,
    Decimal = 246,
    Blob = 252,
    Text = 253,
}

fn values_type(data_type: &DataType) -> &DataType {
    if let DataType::Dictionary(_, values) = data_type { values } else { data_type }
}

fn decimals(unit: &TimeUnit) -> u8 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond | TimeUnit::Nanosecond => 6,
    }
}

/// The type, the longest text and the decimals.
fn describe(data_type: &DataType) -> (ColumnType, u32, u8) {
    use DataType::*;
    match values_type(data_type) {
        Null => (ColumnType::Null, 0, 0),
        Boolean => (ColumnType::Tiny, 1, 0),
        Int8 | UInt8 => (ColumnType::Tiny, 4, 0),
        Int16 | UInt16 => (ColumnType::Short, 6, 0),
        Int32 | UInt32 => (ColumnType::Long, 11, 0),
        Int64 | UInt64 => (ColumnType::LongLong, 20, 0),
        Float16 | Float32 => (ColumnType::Float, 12, FLOATING),
        Float64 => (ColumnType::Double, 22, FLOATING),
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => {
            (ColumnType::Decimal, u32::from(*precision) + 1 + u32::from(*scale > 0), (*scale).max(0) as u8)
        }
        Date32 | Date64 => (ColumnType::Date, 10, 0),
        Time32(unit) | Time64(unit) => (ColumnType::Time, 17, decimals(unit)),
        Timestamp(unit, _) => (ColumnType::DateTime, 26, decimals(unit)),
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => (ColumnType::Blob, 1 << 24, 0),
        _ => (ColumnType::Text, 1 << 24, 0),
    }
}

pub(super) fn column_definition(field: &Field) -> Vec<u8> {
    let (kind, length, decimals) = describe(field.data_type());
    let mut payload = Vec::new();
    for text in ["def", "", "", "", field.name(), field.name()] {
        put_bytes(&mut payload, text.as_bytes());
    }
    let flag = |is_set: bool, flag: u16| if is_set { flag } else { 0 };
    let flags = flag(!field.is_nullable() && kind != ColumnType::Null, NOT_NULL)
        | flag(values_type(field.data_type()).is_unsigned_integer(), UNSIGNED)
        | flag(kind != ColumnType::Text, BINARY);
    let charset = if kind == ColumnType::Text { UTF8MB4 } else { BINARY_CHARSET };
    payload.extend(
        [
            &[12, charset, 0][..],
            &length.to_le_bytes(),
            &[kind as u8],
            &flags.to_le_bytes(),
            &[decimals, 0, 0],
        ]
        .concat(),
    );
    payload
}

/// A batch's columns in the types whose text is what MySQL sends.
pub(super) struct Rows(Vec<(ArrayRef, Option<NullBuffer>)>);

impl Rows {
    pub fn new(batch: &RecordBatch) -> Result<Self> {
        let convert = |column: &ArrayRef| {
            let sent = match values_type(column.data_type()) {
                DataType::Boolean => DataType::Int8,
                DataType::Date64 => DataType::Date32,
                other if describe(other).0 == ColumnType::Blob => DataType::LargeBinary,
                other => other.clone(),
            };
            Ok((cast(column, &sent)?, column.logical_nulls()))
        };
        batch.columns().iter().map(convert).collect::<Result<_>>().map(Self)
    }

    /// Gives a function that writes one row's payload.
    pub fn encoder(&self) -> Result<impl FnMut(usize, &mut Vec<u8>) -> Result<()>> {
        let formatters =
            self.0.iter().map(|(column, _)| ArrayFormatter::try_new(column, &format(column.data_type())));
        let (formatters, mut text) = (formatters.collect::<Result<Vec<_>, _>>()?, String::new());
        Ok(move |row: usize, payload: &mut Vec<u8>| {
            for ((column, nulls), formatter) in self.0.iter().zip(&formatters) {
                if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
                    payload.push(0xfb);
                } else if let Some(bytes) = column.as_binary_opt::<i64>() {
                    put_bytes(payload, bytes.value(row));
                } else {
                    text.clear();
                    formatter.value(row).write(&mut text as &mut dyn Write)?;
                    put_bytes(payload, text.as_bytes());
                }
            }
            Ok(())
        })
    }
}

fn format(data_type: &DataType) -> FormatOptions<'static> {
    let (time, timestamp) = match describe(data_type).2 {
        3 => ("%H:%M:%S%.3f", "%Y-%m-%d %H:%M:%S%.3f"),
        6 => ("%H:%M:%S%.6f", "%Y-%m-%d %H:%M:%S%.6f"),
        _ => ("%H:%M:%S%.f", "%Y-%m-%d %H:%M:%S%.f"),
    };
    let options = FormatOptions::new().with_null("NULL").with_time_format(Some(time));
    options.with_timestamp_format(Some(timestamp)).with_timestamp_tz_format(Some(timestamp))
}
