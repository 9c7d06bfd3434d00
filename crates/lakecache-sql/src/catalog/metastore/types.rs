//! Hive's and Spark's types as Arrow's. `None` stands for a type that cannot be read.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, TimeUnit};
use serde_json::Value;

const MAX_DEPTH: usize = 32;

/// Whether it is `CHAR(n)`, whose trailing spaces do not count.
pub(super) fn is_padded(type_name: &str) -> bool {
    type_name.trim().to_lowercase().starts_with("char")
}

/// Takes a name such as `map<string,array<decimal(9,2)>>`.
pub(super) fn parse(type_name: &str) -> Option<DataType> {
    parse_nested(type_name, 0)
}

fn parse_nested(text: &str, depth: usize) -> Option<DataType> {
    // Trailing spaces are removed from whole columns only.
    if depth > MAX_DEPTH || (depth > 0 && is_padded(text)) {
        return None;
    }
    let Some((kind, inside)) = text.trim().strip_suffix('>').and_then(|text| text.split_once('<')) else {
        return primitive(&text.trim().to_lowercase());
    };
    let field = |name: &str, text: &str| Some(Field::new(name, parse_nested(text, depth + 1)?, true));
    match (kind.trim().to_lowercase().as_str(), &split_at_top_level(inside)[..]) {
        ("array", [item]) => Some(DataType::List(Arc::new(field("element", item)?))),
        ("map", [key, value]) => {
            let pair = vec![field("key", key)?.with_nullable(false), field("value", value)?];
            Some(DataType::Map(Arc::new(Field::new_struct("key_value", pair, false)), false))
        }
        ("struct", members) => {
            let member = |text: &&str| {
                let (name, type_name) = match text.trim().strip_prefix('`') {
                    Some(quoted) => quoted.split_once("`:")?,
                    None => text.trim().split_once(':')?,
                };
                field(name, type_name)
            };
            Some(DataType::Struct(members.iter().map(member).collect::<Option<_>>()?))
        }
        _ => None,
    }
}

/// Splits at the commas that are outside of brackets and quoted names.
fn split_at_top_level(text: &str) -> Vec<&str> {
    let mut depth = 0i32;
    let mut is_quoted = false;
    let separates = |letter: char| {
        match letter {
            '`' => is_quoted = !is_quoted,
            '<' | '(' if !is_quoted => depth += 1,
            '>' | ')' if !is_quoted => depth -= 1,
            _ => {}
        }
        letter == ',' && depth == 0 && !is_quoted
    };
    text.split(separates).collect()
}

fn primitive(text: &str) -> Option<DataType> {
    let (name, arguments) =
        text.strip_suffix(')').and_then(|text| text.split_once('(')).unwrap_or((text, ""));
    Some(match name.trim() {
        "boolean" => DataType::Boolean,
        "tinyint" | "byte" => DataType::Int8,
        "smallint" | "short" => DataType::Int16,
        "int" | "integer" => DataType::Int32,
        "bigint" | "long" => DataType::Int64,
        "float" => DataType::Float32,
        "double" | "double precision" => DataType::Float64,
        "string" | "varchar" | "char" => DataType::Utf8,
        "binary" => DataType::Binary,
        "date" => DataType::Date32,
        "timestamp" | "timestamp_ntz" => DataType::Timestamp(TimeUnit::Microsecond, None),
        "decimal" | "numeric" if arguments.is_empty() => DataType::Decimal128(10, 0),
        "decimal" | "numeric" => {
            let (precision, scale) = arguments.split_once(',').unwrap_or((arguments, "0"));
            let precision = precision.trim().parse().ok().filter(|digits| (1..=38).contains(digits))?;
            let scale = scale.trim().parse::<u8>().ok().filter(|&digits| digits <= precision)?;
            DataType::Decimal128(precision, scale as i8)
        }
        _ => return None,
    })
}

/// Hive's name for the type of a field in Spark's JSON schema.
pub(super) fn of_spark_field(field: &Value) -> Option<String> {
    match field["metadata"]["__CHAR_VARCHAR_TYPE_STRING"].as_str() {
        Some(type_name) => Some(type_name.to_owned()),
        // Our comparisons would ignore the collation.
        None if field["metadata"].get("__COLLATIONS").is_some() => None,
        None => of_spark_type(&field["type"]),
    }
}

fn of_spark_type(json: &Value) -> Option<String> {
    let member = |field: &Value| Some(format!("`{}`:{}", field["name"].as_str()?, of_spark_field(field)?));
    Some(match json["type"].as_str() {
        None => json.as_str()?.to_owned(),
        Some("array") => format!("array<{}>", of_spark_type(&json["elementType"])?),
        Some("map") => {
            format!("map<{},{}>", of_spark_type(&json["keyType"])?, of_spark_type(&json["valueType"])?)
        }
        Some("struct") => {
            format!(
                "struct<{}>",
                json["fields"].as_array()?.iter().map(member).collect::<Option<Vec<_>>>()?.join(",")
            )
        }
        Some(_) => return None,
    })
}

/// Whether the type, or one inside it, passes the test.
pub(super) fn contains(data_type: &DataType, test: fn(&DataType) -> bool) -> bool {
    match data_type {
        DataType::List(item) | DataType::Map(item, _) => contains(item.data_type(), test),
        DataType::Struct(fields) => fields.iter().any(|field| contains(field.data_type(), test)),
        other => test(other),
    }
}
