//! SQL's names for Arrow's types, where DataFusion lacks one or we must write one.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, TimeUnit};
use datafusion::error::Result;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::sql::sqlparser::ast::{DataType as SqlType, TimezoneInfo};

use crate::statement::quote_string;

/// Adds `DATETIME`, `SIGNED`, `UNSIGNED`, the binary types, and `ARROW('...')` for any type at all.
#[derive(Debug)]
pub(super) struct Types;

impl TypePlanner for Types {
    fn plan_type_field(&self, sql: &SqlType) -> Result<Option<FieldRef>> {
        let data_type = match sql {
            SqlType::Datetime(_) => DataType::Timestamp(TimeUnit::Microsecond, None),
            SqlType::Binary(_) | SqlType::Varbinary(_) | SqlType::Blob(_) => DataType::Binary,
            SqlType::Double(_) => DataType::Float64,
            SqlType::Signed | SqlType::SignedInteger => DataType::Int64,
            SqlType::Unsigned | SqlType::UnsignedInteger => DataType::UInt64,
            SqlType::Time(Some(_), TimezoneInfo::None) => DataType::Time64(TimeUnit::Nanosecond),
            SqlType::Custom(name, _) if name.to_string().eq_ignore_ascii_case("largeint") => {
                DataType::Decimal128(38, 0)
            }
            SqlType::Custom(name, text)
                if name.to_string().eq_ignore_ascii_case("arrow") && text.len() == 1 =>
            {
                text[0].parse()?
            }
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(Field::new("", data_type, true))))
    }
}

/// A name that reads back as a type which holds the same values.
pub(super) fn sql_type(data_type: &DataType) -> String {
    use DataType::*;
    match data_type {
        Boolean => "BOOLEAN",
        Int8 => "TINYINT",
        Int16 => "SMALLINT",
        Int32 => "INT",
        Int64 => "BIGINT",
        UInt8 => "TINYINT UNSIGNED",
        UInt16 => "SMALLINT UNSIGNED",
        UInt32 => "INT UNSIGNED",
        UInt64 => "BIGINT UNSIGNED",
        Float32 => "FLOAT",
        Float64 => "DOUBLE",
        Null | Utf8 | LargeUtf8 | Utf8View => "STRING",
        Binary | LargeBinary | BinaryView => "VARBINARY",
        Date32 => "DATE",
        Time64(TimeUnit::Nanosecond) => "TIME",
        Timestamp(TimeUnit::Microsecond, None) => "DATETIME",
        Timestamp(TimeUnit::Nanosecond, None) => "TIMESTAMP",
        Decimal128(precision, scale @ 0..) => return format!("DECIMAL({precision},{scale})"),
        Dictionary(_, values) => return sql_type(values),
        List(item) if !item.data_type().is_nested() => {
            return format!("ARRAY<{}>", sql_type(item.data_type()));
        }
        other => return format!("ARROW({})", quote_string(&without_metadata(other).to_string())),
    }
    .to_owned()
}

/// Arrow prints fields' metadata, and cannot parse it.
fn without_metadata(data_type: &DataType) -> DataType {
    let plain = |field: &FieldRef| {
        Arc::new(Field::new(field.name(), without_metadata(field.data_type()), field.is_nullable()))
    };
    match data_type {
        DataType::List(item) => DataType::List(plain(item)),
        DataType::LargeList(item) => DataType::LargeList(plain(item)),
        DataType::FixedSizeList(item, length) => DataType::FixedSizeList(plain(item), *length),
        DataType::Map(entries, sorted) => DataType::Map(plain(entries), *sorted),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(plain).collect()),
        other => other.clone(),
    }
}

/// The name of the MySQL type as which the server sends it. Drivers look these names up, in lower case.
pub(super) fn mysql_type(data_type: &DataType) -> String {
    use DataType::*;
    match data_type {
        Dictionary(_, values) => return mysql_type(values),
        Boolean => "tinyint(1)",
        Date32 | Date64 => "date",
        Time32(_) | Time64(_) => "time",
        Timestamp(..) => "datetime",
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => "blob",
        Float16 => "float",
        Decimal32(precision, scale)
        | Decimal64(precision, scale)
        | Decimal128(precision, scale)
        | Decimal256(precision, scale) => return format!("decimal({precision},{})", scale.max(&0)),
        number if number.is_numeric() => return sql_type(number).to_lowercase(),
        _ => "text",
    }
    .to_owned()
}
