//! Arrow's types as the columns of a MySQL result.

use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};

use super::packet::put_bytes;

pub(super) const UTF8MB4: u8 = 46;
const BINARY_CHARSET: u8 = 63;

const NOT_NULL: u16 = 1;
const UNSIGNED: u16 = 32;
const BINARY: u16 = 128;

/// As a number of decimals: however many the value has.
const FLOATING: u8 = 31;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ColumnType {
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

impl ColumnType {
    /// The type that is encoded like the one a client names. Clients also know `TIMESTAMP`, `YEAR` and others.
    pub fn from_code(code: u8) -> Self {
        match code {
            1 => Self::Tiny,
            2 | 13 => Self::Short,
            3 | 9 => Self::Long,
            4 => Self::Float,
            5 => Self::Double,
            6 => Self::Null,
            8 => Self::LongLong,
            10 => Self::Date,
            11 => Self::Time,
            7 | 12 => Self::DateTime,
            0 | 246 => Self::Decimal,
            249..=252 => Self::Blob,
            _ => Self::Text,
        }
    }
}

/// What a client is told of a column's type.
pub(super) struct WireType {
    pub kind: ColumnType,
    pub is_unsigned: bool,
    longest_text: u32,
    decimals: u8,
}

fn decimals(unit: &TimeUnit) -> u8 {
    match unit {
        TimeUnit::Second => 0,
        TimeUnit::Millisecond => 3,
        TimeUnit::Microsecond | TimeUnit::Nanosecond => 6,
    }
}

impl WireType {
    pub fn of(data_type: &DataType) -> Self {
        use DataType::*;
        let (kind, longest_text, decimals) = match data_type {
            Dictionary(_, values) => return Self::of(values),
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
            | Decimal256(precision, scale) => (
                ColumnType::Decimal,
                u32::from(*precision) + 1 + u32::from(*scale > 0),
                (*scale).max(0) as u8,
            ),
            Date32 | Date64 => (ColumnType::Date, 10, 0),
            Time32(unit) | Time64(unit) => (ColumnType::Time, 17, decimals(unit)),
            Timestamp(unit, _) => (ColumnType::DateTime, 26, decimals(unit)),
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => (ColumnType::Blob, 1 << 24, 0),
            _ => (ColumnType::Text, 1 << 24, 0),
        };
        Self { kind, is_unsigned: data_type.is_unsigned_integer(), longest_text, decimals }
    }
}

pub(super) fn column_definition(field: &Field) -> Vec<u8> {
    const FIXED_FIELDS_LENGTH: u8 = 12;
    let wire = WireType::of(field.data_type());
    let flag = |is_set: bool, flag: u16| if is_set { flag } else { 0 };
    let flags = flag(!field.is_nullable() && wire.kind != ColumnType::Null, NOT_NULL)
        | flag(wire.is_unsigned, UNSIGNED)
        | flag(wire.kind != ColumnType::Text, BINARY);
    let charset = if wire.kind == ColumnType::Text { UTF8MB4 } else { BINARY_CHARSET };
    let mut payload = Vec::new();
    for text in ["def", "", "", "", field.name(), field.name()] {
        put_bytes(&mut payload, text.as_bytes());
    }
    payload.extend([FIXED_FIELDS_LENGTH, charset, 0]);
    payload.extend(wire.longest_text.to_le_bytes());
    payload.push(wire.kind as u8);
    payload.extend(flags.to_le_bytes());
    payload.extend([wire.decimals, 0, 0]);
    payload
}
