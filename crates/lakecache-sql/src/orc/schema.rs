//! A file's types, checked and named as Arrow's.
//!
//! The footer lists a tree of types with each before its children. A type's position is its column's id.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef, TimeUnit};
use datafusion::error::Result;
use orc_rust::proto::Type;
use orc_rust::proto::r#type::Kind;

use super::compression::damaged;
use crate::error::refuse;

const MAX_DEPTH: usize = 32;

/// The columns in which a transactional Hive table wraps each change.
const ACID_COLUMNS: [&str; 6] =
    ["operation", "originalTransaction", "bucket", "rowId", "currentTransaction", "row"];

pub(super) struct Column {
    /// Its own id, and then those of all columns inside it.
    pub ids: Range<usize>,
    pub kind: Kind,
    pub data_type: DataType,
    pub children: Vec<Column>,
}

impl Column {
    pub fn id(&self) -> usize {
        self.ids.start
    }

    /// Itself and all columns inside it.
    pub fn flatten(&self) -> Vec<&Self> {
        std::iter::once(self).chain(self.children.iter().flat_map(Self::flatten)).collect()
    }

    pub fn is_timestamp(&self) -> bool {
        matches!(self.kind, Kind::Timestamp | Kind::TimestampInstant)
    }
}

/// The top-level columns, and their schema.
pub(super) fn parse(types: &[Type]) -> Result<(Vec<Column>, SchemaRef)> {
    let root = column(types, 0, 0)?;
    let (Kind::Struct, DataType::Struct(fields)) = (root.kind, root.data_type) else {
        refuse!("its rows are single values, and not structs of columns");
    };
    let names = fields.iter().map(|field| field.name().to_lowercase());
    if names.eq(ACID_COLUMNS.map(str::to_lowercase)) {
        refuse!(
            "it belongs to a transactional Hive (ACID) table, whose metastore alone knows which rows count: \
             read it with Hive"
        );
    }
    Ok((root.children, Arc::new(Schema::new(fields))))
}

fn column(types: &[Type], id: usize, depth: usize) -> Result<Column> {
    if depth > MAX_DEPTH {
        refuse!("its types are nested more than {MAX_DEPTH} deep");
    }
    let own = types.get(id).ok_or_else(|| damaged("a type is missing"))?;
    let number = own.kind.unwrap_or(0);
    let Ok(kind) = Kind::try_from(number) else { refuse!("ORC's type number {number} is not supported") };
    let mut children = Vec::new();
    let mut next_id = id + 1;
    for &child_id in &own.subtypes {
        if child_id as usize != next_id {
            return Err(damaged("its types do not form a tree"));
        }
        let child = column(types, next_id, depth + 1)?;
        next_id = child.ids.end;
        children.push(child);
    }
    // A table's text and binary columns are views, but those inside other columns are not.
    let data_type = match data_type(own, kind, &children)? {
        DataType::Utf8 if depth == 1 => DataType::Utf8View,
        DataType::Binary if depth == 1 => DataType::BinaryView,
        other => other,
    };
    Ok(Column { ids: id..next_id, kind, data_type, children })
}

fn data_type(own: &Type, kind: Kind, children: &[Column]) -> Result<DataType> {
    let field = |name: &str, child: &Column| Field::new(name, child.data_type.clone(), true);
    Ok(match (kind, children) {
        (Kind::Boolean, []) => DataType::Boolean,
        (Kind::Byte, []) => DataType::Int8,
        (Kind::Short, []) => DataType::Int16,
        (Kind::Int, []) => DataType::Int32,
        (Kind::Long, []) => DataType::Int64,
        (Kind::Float, []) => DataType::Float32,
        (Kind::Double, []) => DataType::Float64,
        (Kind::String | Kind::Varchar | Kind::Char, []) => DataType::Utf8,
        (Kind::Binary, []) => DataType::Binary,
        (Kind::Date, []) => DataType::Date32,
        // Nanoseconds would cover only the years 1677 to 2262.
        (Kind::Timestamp, []) => DataType::Timestamp(TimeUnit::Microsecond, None),
        (Kind::TimestampInstant, []) => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        (Kind::Decimal, []) => match (own.precision(), own.scale()) {
            (precision @ 1..=38, scale) if scale <= precision => {
                DataType::Decimal128(precision as u8, scale as i8)
            }
            _ => refuse!("it has a decimal without a valid precision, as Hive wrote before 0.13"),
        },
        (Kind::List, [item]) => DataType::new_list(item.data_type.clone(), true),
        (Kind::Map, [key, value]) => {
            let entry = Fields::from(vec![field("key", key).with_nullable(false), field("value", value)]);
            DataType::Map(Arc::new(Field::new_struct("entries", entry, false)), false)
        }
        (Kind::Struct, _) if own.field_names.len() == children.len() => DataType::Struct(
            own.field_names.iter().zip(children).map(|(name, child)| field(name, child)).collect(),
        ),
        // A scan refuses to read it. Its type only lets the file's other columns be read.
        (Kind::Union, _) => DataType::Binary,
        _ => return Err(damaged(format!("a {} has {} types inside", kind.as_str_name(), children.len()))),
    })
}

fn is_placeholder(name: &str) -> bool {
    name.strip_prefix("_col").is_some_and(|number| number.parse::<u32>().is_ok())
}

/// Whether the columns are named `_col0`, `_col1` and so on, as Hive named them before 2.0.
fn has_placeholder_names(schema: &Schema) -> bool {
    !schema.fields().is_empty() && schema.fields().iter().all(|field| is_placeholder(field.name()))
}

/// Whether a file's columns can be matched by name with those that earlier files have.
pub(crate) fn are_named_alike(earlier: &[Field], file: &Schema) -> bool {
    let has_placeholders = earlier.iter().all(|field| is_placeholder(field.name()));
    earlier.is_empty() || file.fields().is_empty() || has_placeholders == has_placeholder_names(file)
}

/// The file's schema. If its names are placeholders that the table does not use, the table's take their places.
pub(super) fn named_for(file: &SchemaRef, table: &Schema) -> SchemaRef {
    if !has_placeholder_names(file) || table.fields().iter().any(|field| is_placeholder(field.name())) {
        return Arc::clone(file);
    }
    let rename = |(position, field): (usize, &Arc<Field>)| {
        Field::clone(field).with_name(table.fields().get(position).unwrap_or(field).name())
    };
    Arc::new(Schema::new(file.fields().iter().enumerate().map(rename).collect::<Fields>()))
}
