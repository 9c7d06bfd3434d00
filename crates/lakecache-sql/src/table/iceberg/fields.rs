//! Finds Iceberg's fields in files by their ids, after fields were added, dropped or renamed at any depth.
//!
//! The crate's reader goes by id only at the top. So we ask it for nested columns as the file has them, and arrange
//! their fields ourselves.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use datafusion::arrow::compute::{is_null, nullif};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;
use iceberg::spec::{
    ListType, MapType, NestedField as IcebergField, NestedFieldRef, Schema, SchemaRef, StructType,
    TableMetadata, Type,
};

use super::storage::failure;
use super::stored::StoredColumns;
use crate::error::refuse;
use crate::scan::{NestedField, field_id};

fn children(data_type: &Type) -> Vec<&NestedFieldRef> {
    match data_type {
        Type::Struct(own) => own.fields().iter().collect(),
        Type::List(own) => vec![&own.element_field],
        Type::Map(own) => vec![&own.key_field, &own.value_field],
        _ => Vec::new(),
    }
}

fn stored_children(data_type: &DataType) -> &[FieldRef] {
    match data_type {
        DataType::Struct(fields) => fields,
        DataType::List(item) | DataType::LargeList(item) => std::slice::from_ref(item),
        DataType::Map(entries, _) => stored_children(entries.data_type()),
        _ => &[],
    }
}

pub(super) fn nested_fields(data_type: &Type) -> Vec<NestedField> {
    let nested = |field: &NestedFieldRef| NestedField {
        stored_name: field.name.clone(),
        id: Some(field.id.into()),
        fields: nested_fields(&field.field_type),
    };
    match data_type {
        Type::List(own) => nested_fields(&own.element_field.field_type),
        other => children(other).into_iter().map(nested).collect(),
    }
}

/// A field inside `field` that the file lacks, and whose value there is not null. Nobody fills those in.
pub(super) fn missing_default<'a>(field: &'a IcebergField, stored: &Field) -> Option<&'a str> {
    children(&field.field_type).into_iter().find_map(|child| {
        let is_child =
            |own: &&FieldRef| field_id(own).map_or(*own.name() == child.name, |id| id == i64::from(child.id));
        match stored_children(stored.data_type()).iter().find(is_child) {
            Some(own) => missing_default(child, own),
            None => child.initial_default.as_ref().map(|_| child.name.as_str()),
        }
    })
}

/// Every field that the table has or has had, at any depth.
pub(super) struct Fields {
    pub current: SchemaRef,
    /// By id: the field as it last was, and the id of the column that it is or is in.
    known: HashMap<i32, (NestedFieldRef, i32)>,
}

impl Fields {
    pub fn new(table: &TableMetadata, current: &SchemaRef) -> Self {
        let mut schemas: Vec<_> = table.schemas_iter().collect();
        schemas.sort_by_key(|schema| schema.schema_id());
        let mut known = HashMap::new();
        for column in schemas.into_iter().chain([current]).flat_map(|schema| schema.as_struct().fields()) {
            let mut pending = vec![column];
            while let Some(field) = pending.pop() {
                known.insert(field.id, (Arc::clone(field), column.id));
                pending.extend(children(&field.field_type));
            }
        }
        Self { current: Arc::clone(current), known }
    }

    fn find(&self, id: i32) -> Result<&(NestedFieldRef, i32)> {
        match self.known.get(&id) {
            Some(found) => Ok(found),
            // Every other id comes from a schema.
            None => refuse!("its equality deletes compare the field {id}, which none of its schemas has"),
        }
    }

    pub fn field(&self, id: i32) -> Result<&IcebergField> {
        Ok(&self.find(id)?.0)
    }

    /// The ids of the columns that are or contain these fields, each once.
    pub fn columns_with<'a>(&self, fields: impl IntoIterator<Item = &'a i32>) -> Result<Vec<i32>> {
        let mut columns: Vec<_> =
            fields.into_iter().map(|&id| Ok(self.find(id)?.1)).collect::<Result<_>>()?;
        columns.sort_unstable();
        columns.dedup();
        Ok(columns)
    }

    /// The schema with which the crate reads `columns` of a file. Dropped ones are added, under names of ours.
    pub fn schema_for(&self, columns: &[i32], file: &StoredColumns) -> Result<SchemaRef> {
        let mut fields = self.current.as_struct().fields().to_vec();
        for &id in columns {
            let mut field = self.field(id)?.clone();
            if let Some(stored) = file.find(id) {
                *field.field_type = self.as_stored(&field, stored)?;
            }
            match fields.iter_mut().find(|own| own.id == id) {
                Some(own) => *own = Arc::new(field),
                None => {
                    fields.push(Arc::new(IcebergField { name: format!("\0{id}"), required: false, ..field }))
                }
            }
        }
        if fields == self.current.as_struct().fields() {
            return Ok(Arc::clone(&self.current));
        }
        Ok(Arc::new(Schema::builder().with_fields(fields).build().map_err(failure)?))
    }

    /// The field's type, with the nested fields that the file has, in its order and under its names.
    fn as_stored(&self, field: &IcebergField, stored: &Field) -> Result<Type> {
        let stored = stored_children(stored.data_type());
        if !field.field_type.is_nested() {
            return Ok(Type::clone(&field.field_type));
        }
        let mut inner = Vec::new();
        for own in stored {
            let known = field_id(own).and_then(|id| self.known.get(&i32::try_from(id).ok()?));
            let Some((known, _)) = known else { continue };
            let field_type = Box::new(self.as_stored(known, own)?);
            inner.push(Arc::new(IcebergField {
                name: own.name().clone(),
                field_type,
                ..IcebergField::clone(known)
            }));
        }
        Ok(match (&*field.field_type, &inner[..]) {
            (Type::Struct(_), [_, ..]) => Type::Struct(StructType::new(inner)),
            (Type::List(_), [item]) => Type::List(ListType::new(Arc::clone(item))),
            (Type::Map(_), [key, value]) => Type::Map(MapType::new(Arc::clone(key), Arc::clone(value))),
            _ => refuse!(
                "the fields inside {} have no ids or mapped names that the table's schemas know",
                field.name
            ),
        })
    }
}

/// The values of the field `id` in a batch that was read with `schema`. They are null where a struct around them is.
pub(super) fn values_of(batch: &RecordBatch, schema: &Schema, id: i32) -> Result<Option<ArrayRef>> {
    for column in schema.as_struct().fields() {
        if let Some(values) = batch.column_by_name(&column.name)
            && let Some(found) = values_within(values, column, id)?
        {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

fn values_within(values: &ArrayRef, field: &IcebergField, id: i32) -> Result<Option<ArrayRef>> {
    if field.id == id {
        return Ok(Some(Arc::clone(values)));
    }
    let (Type::Struct(inner), Some(records)) = (&*field.field_type, values.as_struct_opt()) else {
        return Ok(None);
    };
    for (field, values) in inner.fields().iter().zip(records.columns()) {
        if let Some(found) = values_within(values, field, id)? {
            return Ok(Some(nullif(&found, &is_null(records)?)?));
        }
    }
    Ok(None)
}
