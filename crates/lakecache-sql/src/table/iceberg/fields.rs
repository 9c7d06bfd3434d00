//! Iceberg's fields, and how files know them: by id, or by the table's name mapping in a file that has no ids.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::Field;
use datafusion::error::Result;
use iceberg::arrow::type_to_arrow_type;
use iceberg::spec::{NameMapping, NestedFieldRef, SchemaRef, StructType, TableMetadata, Type};

use super::storage::failure;
use crate::error::{external, refuse};
use crate::scan::{ColumnMap, NestedField, Stored, WantedColumn};

pub(super) const NAME_MAPPING: &str = "schema.name-mapping.default";

/// Every field that the table has or has had, at any depth.
pub(super) struct Fields {
    pub current: SchemaRef,
    /// By id: each field outside lists and maps as it last was, and the id of the struct that it is in.
    known: HashMap<i32, (NestedFieldRef, Option<i32>)>,
    /// By id, if the table has a name mapping.
    mapped_names: Option<HashMap<i32, Vec<String>>>,
}

fn read_name_mapping(text: &str) -> Result<HashMap<i32, Vec<String>>> {
    let mapping: NameMapping =
        serde_json::from_str(text).map_err(|error| external(error).context(format!("its {NAME_MAPPING}")))?;
    let mut names = HashMap::new();
    let mut pending: Vec<_> = mapping.fields().iter().collect();
    while let Some(field) = pending.pop() {
        names.extend(field.field_id().map(|id| (id, field.names().to_vec())));
        pending.extend(field.fields().iter().map(Arc::as_ref));
    }
    Ok(names)
}

impl Fields {
    pub fn new(table: &TableMetadata, current: &SchemaRef) -> Result<Self> {
        let mut schemas: Vec<_> = table.schemas_iter().collect();
        schemas.sort_by_key(|schema| schema.schema_id());
        let mut known = HashMap::new();
        for schema in schemas.into_iter().chain([current]) {
            let mut pending: Vec<_> = schema.as_struct().fields().iter().map(|field| (field, None)).collect();
            while let Some((field, parent)) = pending.pop() {
                known.insert(field.id, (Arc::clone(field), parent));
                if let Type::Struct(inner) = &*field.field_type {
                    pending.extend(inner.fields().iter().map(|inner| (inner, Some(field.id))));
                }
            }
        }
        let mapping = table.properties().get(NAME_MAPPING);
        let mapped_names = mapping.map(|text| read_name_mapping(text)).transpose()?;
        Ok(Self { current: Arc::clone(current), known, mapped_names })
    }

    pub fn has_name_mapping(&self) -> bool {
        self.mapped_names.is_some()
    }

    pub fn column_map(&self, columns: &[NestedFieldRef]) -> ColumnMap {
        let nested = columns.iter().filter(|column| column.field_type.is_nested());
        ColumnMap {
            stored: columns.iter().map(|column| (column.name.clone(), self.stored(column))).collect(),
            nested: nested.map(|column| (column.name.clone(), self.nested(&column.field_type))).collect(),
        }
    }

    fn stored(&self, field: &NestedFieldRef) -> Stored {
        let names = self.mapped_names.as_ref().and_then(|names| names.get(&field.id));
        Stored::FieldId { id: field.id.into(), names: names.cloned().unwrap_or_default() }
    }

    fn nested(&self, data_type: &Type) -> Vec<NestedField> {
        let nested = |field: &NestedFieldRef| NestedField {
            stored: self.stored(field),
            has_default: field.initial_default.is_some(),
            fields: self.nested(&field.field_type),
        };
        match data_type {
            Type::Struct(own) => own.fields().iter().map(nested).collect(),
            Type::List(own) => self.nested(&own.element_field.field_type),
            Type::Map(own) => vec![nested(&own.key_field), nested(&own.value_field)],
            _ => Vec::new(),
        }
    }

    /// The column that is or contains a key of equality deletes, with no other field in it.
    pub fn key_column(&self, id: i32) -> Result<NestedFieldRef> {
        let Some((mut column, mut parent)) = self.known.get(&id).cloned() else {
            refuse!("its equality deletes compare the field {id}, which none of its schemas has");
        };
        // Damaged schemas could make the parents a cycle.
        for _ in 0..self.known.len() {
            let Some((outer, next)) = parent.map(|id| &self.known[&id]) else { break };
            let mut outer = Arc::unwrap_or_clone(Arc::clone(outer));
            *outer.field_type = Type::Struct(StructType::new(vec![column]));
            column = Arc::new(outer);
            parent = *next;
        }
        Ok(column)
    }

    pub fn wanted(&self, column: &NestedFieldRef) -> Result<WantedColumn> {
        let data_type = type_to_arrow_type(&column.field_type).map_err(failure)?;
        Ok(WantedColumn {
            field: Arc::new(Field::new(&column.name, data_type, true)),
            stored: Arc::new(self.column_map(std::slice::from_ref(column))),
            constant: None,
        })
    }
}
