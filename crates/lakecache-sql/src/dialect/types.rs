//! The families of types, and the type in which values of several types meet.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::logical_expr::binary::type_union_coercion;

pub(super) const TEXT: DataType = DataType::Utf8View;
pub(super) const DATETIME: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);
pub(super) const TIME: DataType = DataType::Time64(TimeUnit::Nanosecond);

/// The most digits of a 128-bit decimal.
pub(super) const MAX_DIGITS: u8 = 38;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Family {
    Null,
    Boolean,
    Integer,
    Decimal,
    Float,
    Text,
    Binary,
    Date,
    Timestamp,
    Time,
    Interval,
    Other,
}

impl Family {
    pub fn of(data_type: &DataType) -> Self {
        use DataType::*;
        match unpacked(data_type) {
            Null => Self::Null,
            Boolean => Self::Boolean,
            Utf8 | LargeUtf8 | Utf8View => Self::Text,
            Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Self::Binary,
            Date32 | Date64 => Self::Date,
            Timestamp(..) => Self::Timestamp,
            Time32(_) | Time64(_) => Self::Time,
            Interval(_) | Duration(_) => Self::Interval,
            other if other.is_integer() => Self::Integer,
            other if other.is_decimal() => Self::Decimal,
            other if other.is_floating() => Self::Float,
            _ => Self::Other,
        }
    }

    /// A boolean is 0 or 1.
    pub fn is_exact_number(self) -> bool {
        matches!(self, Self::Boolean | Self::Integer | Self::Decimal)
    }

    pub fn is_number(self) -> bool {
        self.is_exact_number() || self == Self::Float
    }

    pub fn has_date(self) -> bool {
        matches!(self, Self::Date | Self::Timestamp)
    }
}

/// The type of a dictionary's values, or else the type itself.
pub(super) fn unpacked(data_type: &DataType) -> &DataType {
    if let DataType::Dictionary(_, values) = data_type { values } else { data_type }
}

/// How many digits an exact number has on each side of the point.
#[derive(Debug, Clone, Copy)]
pub(super) struct Digits {
    pub whole: u8,
    pub scale: u8,
}

impl Digits {
    pub fn of(data_type: &DataType) -> Option<Self> {
        use DataType::*;
        let whole = match unpacked(data_type) {
            Null | Boolean => 1,
            Int8 | UInt8 => 3,
            Int16 | UInt16 => 5,
            Int32 | UInt32 => 10,
            Int64 => 19,
            UInt64 => 20,
            &(Decimal32(precision, scale)
            | Decimal64(precision, scale)
            | Decimal128(precision, scale)
            | Decimal256(precision, scale)) => {
                return Some(Self {
                    whole: precision.saturating_add_signed(-scale),
                    scale: scale.max(0) as u8,
                });
            }
            _ => return None,
        };
        Some(Self { whole, scale: 0 })
    }

    pub fn total(self) -> u8 {
        self.whole.saturating_add(self.scale)
    }

    /// The 128-bit decimal that is nearest. It may lack room for the largest values.
    pub fn decimal(self) -> DataType {
        DataType::Decimal128(self.total().clamp(1, MAX_DIGITS), self.scale.min(MAX_DIGITS) as i8)
    }

    fn covering(self, other: Self) -> Self {
        Self { whole: self.whole.max(other.whole), scale: self.scale.max(other.scale) }
    }
}

/// The integers that a type holds.
pub(super) fn integer_range(data_type: &DataType) -> Option<std::ops::RangeInclusive<i128>> {
    let bits = 8 * data_type.primitive_width().filter(|_| data_type.is_integer())?;
    Some(match data_type.is_signed_integer() {
        true => -(1 << (bits - 1))..=(1 << (bits - 1)) - 1,
        false => 0..=(1 << bits) - 1,
    })
}

/// Whether every value of the numeric type `from` is also one of `to`.
pub(super) fn holds_every_number(from: &DataType, to: &DataType) -> bool {
    if let (Some(from), Some(to)) = (integer_range(from), integer_range(to)) {
        return to.contains(from.start()) && to.contains(from.end());
    }
    match (Digits::of(from), Digits::of(to)) {
        _ if *from == DataType::Boolean => to.is_integer(),
        (Some(from), Some(wide)) if to.is_decimal() => wide.whole >= from.whole && wide.scale >= from.scale,
        _ => false,
    }
}

fn common_number(left: &DataType, right: &DataType) -> DataType {
    let Some((left_digits, right_digits)) = Digits::of(left).zip(Digits::of(right)) else {
        return DataType::Float64;
    };
    let digits = left_digits.covering(right_digits);
    let candidates = [left, right, &DataType::Int64];
    let holds_both = |wide: &&DataType| holds_every_number(left, wide) && holds_every_number(right, wide);
    match candidates.into_iter().find(holds_both) {
        Some(wide) => wide.clone(),
        None if digits.total() <= MAX_DIGITS => digits.decimal(),
        None => DataType::Decimal256(digits.total().min(2 * MAX_DIGITS), digits.scale as i8),
    }
}

/// Microseconds, because nanoseconds end in the year 2262.
fn common_moment(left: &DataType, right: &DataType) -> DataType {
    match (left, right) {
        (DataType::Timestamp(left_unit, Some(zone)), DataType::Timestamp(right_unit, Some(_))) => {
            let unit = if left_unit == right_unit { *left_unit } else { TimeUnit::Microsecond };
            DataType::Timestamp(unit, Some(zone.clone()))
        }
        _ => DATETIME,
    }
}

/// The type of a result that may be either value, as in `CASE` and `UNION`.
pub(super) fn result_type(left: &DataType, right: &DataType) -> Option<DataType> {
    use Family::*;
    let (left, right) = (unpacked(left), unpacked(right));
    Some(match (Family::of(left), Family::of(right)) {
        _ if left == right => left.clone(),
        (Null, _) => right.clone(),
        (_, Null) => left.clone(),
        (Other | Interval, _) | (_, Other | Interval) => return type_union_coercion(left, right),
        (one, other) if one.is_number() && other.is_number() => common_number(left, right),
        (one, other) if one.has_date() && other.has_date() => common_moment(left, right),
        (Time, Time) => TIME,
        (Binary, _) | (_, Binary) => DataType::BinaryView,
        _ => TEXT,
    })
}

/// The type in which two values are compared. Text takes the type of the other side.
pub(super) fn comparison_type(left: &DataType, right: &DataType) -> Option<DataType> {
    use Family::*;
    Some(match (Family::of(left), Family::of(right)) {
        (Text, number) | (number, Text) if number.is_number() => DataType::Float64,
        (Text | Integer, moment) | (moment, Text | Integer) if moment.has_date() => DATETIME,
        (Text, Time) | (Time, Text) => TIME,
        (Text, Text) | (Null, _) | (_, Null) => return result_type(left, right),
        (Binary, number) | (number, Binary) if number.is_number() => return None,
        _ => return result_type(left, right).filter(|common| *common != TEXT),
    })
}

/// Like [`comparison_type`]. Text and an integer meet as decimals, since a double would confuse long keys.
pub(super) fn equality_type(left: &DataType, right: &DataType) -> Option<DataType> {
    match (Family::of(left), Family::of(right)) {
        (Family::Text, Family::Integer) | (Family::Integer, Family::Text) => {
            Some(DataType::Decimal128(MAX_DIGITS, 18))
        }
        _ => comparison_type(left, right),
    }
}

/// A type's name in messages.
pub(super) fn type_name(data_type: &DataType) -> String {
    match (Family::of(data_type), unpacked(data_type)) {
        (_, DataType::Int64) => "BIGINT".to_owned(),
        (_, DataType::Int32) => "INT".to_owned(),
        (_, DataType::Float64) => "DOUBLE".to_owned(),
        (_, DataType::Decimal128(precision, scale)) => format!("DECIMAL({precision},{scale})"),
        (Family::Text, _) => "STRING".to_owned(),
        (Family::Date, _) => "DATE".to_owned(),
        (Family::Time, _) => "TIME".to_owned(),
        (_, other) if *other == DATETIME => "DATETIME".to_owned(),
        (_, other) => other.to_string(),
    }
}
