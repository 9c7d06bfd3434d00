//! Tells from a catalog's record which table format holds the rows.

use datafusion::error::Result;

use super::client::TableRecord;
use crate::error::refuse;
use crate::storage::Location;

pub(super) enum TableKind {
    /// The catalog has its columns and partitions.
    Hive,
    /// The catalog only points to it. `format` is what would follow `STORED AS`.
    SelfDescribing { format: &'static str, location: Location },
}

impl TableKind {
    pub fn of(table: &TableRecord) -> Result<Self> {
        let handler = table.keyword("storage_handler");
        let input_format = table.storage.input_format.to_lowercase();
        let labels = [table.keyword("table_type"), table.spark_provider().unwrap_or_default()];
        let is = |name: &str| {
            labels.iter().any(|label| label.rsplit('.').next() == Some(name))
                || handler.split('.').chain(input_format.split('.')).any(|package| package == name)
        };
        let at = |format, location: &str| {
            Ok(Self::SelfDescribing { format, location: Location::parse(location)? })
        };
        if table.table_type == "VIRTUAL_VIEW" {
            refuse!(
                "it is a view in the SQL of another engine: query its tables, or repeat it with CREATE VIEW"
            )
        } else if is("iceberg") {
            match table.properties.get("metadata_location") {
                Some(file) => at("ICEBERG", file),
                None => {
                    refuse!("it is an Iceberg table without a metadata_location: define it by its folder")
                }
            }
        } else if is("delta") {
            at("DELTA", table.location()?)
        } else if is("paimon") {
            at("PAIMON", table.location()?)
        } else if is("hudi") {
            let read_optimized = table.storage.serde_properties.get("hoodie.query.as.ro.table");
            if read_optimized.is_some_and(|value| value.eq_ignore_ascii_case("true")) {
                refuse!(
                    "it is Hudi's read-optimized view, which leaves out log files: query the table's _rt name"
                );
            }
            at("HUDI", table.location()?)
        } else if !handler.is_empty() {
            refuse!("its rows are kept by the storage handler {handler}, which is not supported")
        } else if table.keyword("transactional") == "true" {
            refuse!("it is a transactional Hive (ACID) table, which is not supported: read it with Hive")
        } else if table.keyword("projection.enabled") == "true" {
            refuse!(
                "it uses Athena's partition projection, so the catalog lacks its partitions: define it by location"
            )
        } else {
            Ok(Self::Hive)
        }
    }
}
