//! How files know one of a table's fields: by its name or by its id.

use datafusion::arrow::datatypes::{Field, Fields};
use datafusion::parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Stored {
    /// Under this name, or failing that under this name in another case.
    Name(String),
    /// Where a file has no ids, under one of the names.
    FieldId { id: i64, names: Vec<String> },
}

pub(crate) fn field_id(field: &Field) -> Option<i64> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)?.parse().ok()
}

pub(crate) fn have_ids(fields: &Fields) -> bool {
    fields.iter().any(|field| field_id(field).is_some())
}

pub(super) fn find_name(name: &str, fields: &Fields) -> Option<usize> {
    fields.find(name).map(|(position, _)| position).or_else(|| {
        let name = name.to_lowercase();
        fields.iter().position(|field| field.name().to_lowercase() == name)
    })
}

impl Stored {
    /// Its position among a file's columns, or among the fields of a struct there.
    pub fn find(&self, fields: &Fields) -> Option<usize> {
        match self {
            Self::Name(name) => find_name(name, fields),
            Self::FieldId { id, names } => match fields.iter().position(|field| field_id(field) == Some(*id))
            {
                None if !have_ids(fields) => fields.iter().position(|field| names.contains(field.name())),
                found => found,
            },
        }
    }

    pub fn needs_ids(&self) -> bool {
        matches!(self, Self::FieldId { names, .. } if names.is_empty())
    }
}
