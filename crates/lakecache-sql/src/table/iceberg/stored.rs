//! The columns of an Iceberg file, with their field ids.
//!
//! A file that was written outside Iceberg has no ids, and the table maps its names to them. The crate's reader maps
//! only the columns' own names, and then reads their nested fields as null. So we have it read such a file by position.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema as ArrowSchema};
use datafusion::error::Result;
use datafusion::parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use iceberg::scan::FileScanTask;
use iceberg::spec::{
    ListType, MapType, MappedField, NameMapping, NestedField, NestedFieldRef, Schema, SchemaRef, StructType,
    Transform, Type,
};

use super::storage::failure;
use crate::scan::field_id;

#[derive(Clone)]
pub(super) struct StoredColumns {
    columns: Fields,
    pub has_own_ids: bool,
}

impl StoredColumns {
    /// Without ids or a mapping, a column's id is its position from 1.
    pub fn new(file: &ArrowSchema, mapping: Option<&NameMapping>) -> Self {
        let has_own_ids = file.fields().first().is_none_or(|field| field_id(field).is_some());
        let column = |(field, position): (&FieldRef, i32)| match mapping {
            _ if has_own_ids => Arc::clone(field),
            Some(mapping) => {
                mapped(field, mapping.fields().iter().find(|own| own.names().contains(field.name())))
            }
            None => Arc::new(with_id(Field::clone(field), Some(position))),
        };
        Self { columns: file.fields().iter().zip(1..).map(column).collect(), has_own_ids }
    }

    fn position(&self, id: i32) -> Option<usize> {
        self.columns.iter().position(|own| field_id(own) == Some(id.into()))
    }

    pub fn find(&self, id: i32) -> Option<&Field> {
        Some(&self.columns[self.position(id)?])
    }

    /// These columns of `schema` alone, each with its position in the file, from 1, as its id.
    /// One that the file lacks gets a later id, and its partition's value if it has one.
    pub fn by_position(&self, schema: &Schema, ids: &[i32], task: &FileScanTask) -> Result<SchemaRef> {
        let mut free_ids = self.columns.len() as i32 + 1..;
        let mut columns = Vec::new();
        for column in ids.iter().filter_map(|&id| schema.field_by_id(id)) {
            let mut copy = renumbered(column, &mut free_ids);
            if let Some(position) = self.position(column.id) {
                copy.id = position as i32 + 1;
            } else if let Some((position, values)) = identity_partition(task, column.id).zip(task.partition())
            {
                copy.initial_default = values.fields().get(position).cloned().flatten();
            }
            columns.push(Arc::new(copy));
        }
        Ok(Arc::new(Schema::builder().with_fields(columns).build().map_err(failure)?))
    }
}

/// The position of the partition value that is the column's own value.
pub(super) fn identity_partition(task: &FileScanTask, column: i32) -> Option<usize> {
    let fields = task.partition_spec()?.fields();
    fields.iter().position(|by| by.source_id == column && by.transform == Transform::Identity)
}

fn with_id(field: Field, id: Option<i32>) -> Field {
    field.with_metadata(
        id.map(|id| (PARQUET_FIELD_ID_META_KEY.to_owned(), id.to_string())).into_iter().collect(),
    )
}

/// The field with the ids that `mapping` gives it and the fields inside it.
fn mapped(field: &FieldRef, mapping: Option<&MappedField>) -> FieldRef {
    let inner = |field: &FieldRef, name: &str| {
        let fields = mapping.map_or(&[][..], MappedField::fields);
        mapped(field, fields.iter().find(|own| own.names().iter().any(|own| own == name)).map(Arc::as_ref))
    };
    let data_type = match field.data_type() {
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|own| inner(own, own.name())).collect())
        }
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            DataType::List(inner(item, "element"))
        }
        DataType::Map(entries, is_sorted) if let DataType::Struct(pair) = entries.data_type() => {
            let pair: Fields =
                pair.iter().zip(["key", "value"]).map(|(own, name)| inner(own, name)).collect();
            DataType::Map(Arc::new(Field::new_struct(entries.name(), pair, false)), *is_sorted)
        }
        other => other.clone(),
    };
    Arc::new(with_id(Field::clone(field).with_data_type(data_type), mapping.and_then(MappedField::field_id)))
}

fn renumbered(field: &NestedField, ids: &mut std::ops::RangeFrom<i32>) -> NestedField {
    let id = ids.start;
    ids.start += 1;
    let mut inner = |field: &NestedFieldRef| Arc::new(renumbered(field, ids));
    let field_type = match &*field.field_type {
        Type::Struct(own) => Type::Struct(StructType::new(own.fields().iter().map(inner).collect())),
        Type::List(own) => Type::List(ListType::new(inner(&own.element_field))),
        Type::Map(own) => Type::Map(MapType::new(inner(&own.key_field), inner(&own.value_field))),
        other => other.clone(),
    };
    NestedField { id, field_type: Box::new(field_type), ..field.clone() }
}
