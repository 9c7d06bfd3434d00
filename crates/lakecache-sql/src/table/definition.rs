//! What `CREATE TABLE` said of a table.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use datafusion::logical_expr::{CreateExternalTable, Expr};

use crate::error::refuse;
use crate::storage::Location;

/// What may follow `STORED AS`.
pub(crate) const KINDS: [&str; 8] = ["PARQUET", "ORC", "CSV", "JSON", "DELTA", "ICEBERG", "HUDI", "PAIMON"];

#[derive(Debug, Clone)]
pub(crate) struct Definition {
    pub kind: String,
    pub location: Location,
    /// The files belong to the table, and go when it is dropped.
    pub is_native: bool,
    /// Absent if they are inferred.
    pub columns: Option<SchemaRef>,
    pub partition_by: Vec<String>,
    pub options: HashMap<String, String>,
    pub defaults: HashMap<String, Expr>,
    /// For `SHOW CREATE TABLE`.
    pub sql: Option<String>,
}

impl Definition {
    pub fn new(command: &CreateExternalTable) -> Result<Self> {
        if command.unbounded || command.temporary || !command.order_exprs.is_empty() {
            refuse!("UNBOUNDED, TEMPORARY and WITH ORDER are not supported for external tables");
        }
        let columns = command.schema.inner();
        Ok(Self {
            kind: command.file_type.to_ascii_uppercase(),
            location: Location::parse(&command.location)?,
            is_native: false,
            columns: (!columns.fields().is_empty()).then(|| Arc::clone(columns)),
            partition_by: command
                .table_partition_cols
                .iter()
                .map(|name| name.trim_matches('`').into())
                .collect(),
            options: command.options.clone(),
            defaults: command.column_defaults.clone(),
            sql: command.definition.clone(),
        })
    }
}
