//! The columns of a Hive table, according to its catalog.

use std::collections::{HashMap, HashSet};

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::error::Result;
use serde_json::Value;

use super::client::{Column, TableRecord};
use super::types;
use crate::error::refuse;

const SPARK_SCHEMA: &str = "spark.sql.sources.schema";

pub(super) struct Columns {
    /// The stored columns, and then the partition columns.
    pub schema: Schema,
    pub partition_by: Vec<String>,
    /// The `CHAR` columns.
    pub padded: Vec<String>,
    /// The type of each column that cannot be read. It shows as text, and a query that uses it is refused.
    pub unsupported: HashMap<String, String>,
}

impl Columns {
    pub fn of(table: &TableRecord) -> Result<Self> {
        let mut stored = table.storage.columns.clone();
        let mut keys = table.partition_keys.clone();
        if table.spark_provider().is_some() {
            let is_partitioned = !matches!(&*table.keyword("spark.sql.sources.schema.numPartCols"), "" | "0");
            if is_partitioned
                && (keys.is_empty() || table.keyword("spark.sql.partitionProvider") != "catalog")
            {
                refuse!("Spark does not keep its partitions in the catalog: run MSCK REPAIR TABLE in Spark");
            }
            if let Some(columns) = spark_columns(table)? {
                stored = columns;
                for key in &mut keys {
                    if let Some(found) =
                        stored.iter().position(|own| own.name.eq_ignore_ascii_case(&key.name))
                    {
                        *key = stored.remove(found);
                    }
                }
            }
        }
        if stored.is_empty() {
            refuse!("the catalog lists no columns for it");
        }
        let mut names = HashSet::new();
        let mut fields = Vec::new();
        let mut padded = Vec::new();
        let mut unsupported = HashMap::new();
        for (position, Column { name, type_name }) in stored.iter().chain(&keys).enumerate() {
            let data_type = types::parse(type_name);
            let can_partition =
                data_type.as_ref().is_some_and(|own| !own.is_nested() && *own != DataType::Binary);
            if !names.insert(name.to_lowercase()) {
                refuse!("the catalog lists two columns named {name}");
            } else if position >= stored.len() && !can_partition {
                refuse!("its partition column {name} has the type {type_name}, which is not supported");
            } else if data_type.is_none() {
                unsupported.insert(name.clone(), type_name.clone());
            } else if types::is_padded(type_name) {
                padded.push(name.clone());
            }
            fields.push(Field::new(name, data_type.unwrap_or(DataType::Utf8), true));
        }
        let partition_by = keys.into_iter().map(|key| key.name).collect();
        Ok(Self { schema: Schema::new(fields), partition_by, padded, unsupported })
    }
}

/// Spark keeps a table's real columns as JSON in one property, or cut into several.
fn spark_columns(table: &TableRecord) -> Result<Option<Vec<Column>>> {
    let parts = (0..).map_while(|number| table.properties.get(&format!("{SPARK_SCHEMA}.part.{number}")));
    let text = table.properties.get(SPARK_SCHEMA).cloned().unwrap_or_else(|| parts.cloned().collect());
    if text.is_empty() {
        return Ok(None);
    }
    let column = |field: &Value| {
        let type_name = types::of_spark_field(field).unwrap_or_else(|| field.to_string());
        Some(Column { name: field["name"].as_str()?.to_owned(), type_name })
    };
    let schema: Value = serde_json::from_str(&text).unwrap_or_default();
    match schema["fields"].as_array().and_then(|fields| fields.iter().map(column).collect()) {
        Some(columns) => Ok(Some(columns)),
        None => refuse!("its property {SPARK_SCHEMA} is not a schema of Spark's"),
    }
}
