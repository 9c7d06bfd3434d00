//! What a Hive Metastore and Glue both answer.

use std::collections::BTreeMap;

use async_trait::async_trait;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use futures::future::BoxFuture;

use super::filter::PartitionFilter;
use crate::error::refuse;

/// The most databases, tables or partitions that one listing may have.
pub(super) const MAX_LISTED: usize = 2_000_000;
const MAX_SCANNED_PARTITIONS: usize = 100_000;

#[derive(Debug, Clone)]
pub(in crate::catalog) struct Column {
    pub name: String,
    /// As Hive spells it.
    pub type_name: String,
}

/// Where the files of a table or partition are, and how they are written.
#[derive(Debug, Clone, Default)]
pub(in crate::catalog) struct StorageDescriptor {
    pub columns: Vec<Column>,
    pub location: String,
    pub input_format: String,
    pub serde: String,
    pub serde_properties: BTreeMap<String, String>,
}

#[derive(Debug, Clone)]
pub(in crate::catalog) struct TableRecord {
    pub database: String,
    pub name: String,
    pub table_type: String,
    pub properties: BTreeMap<String, String>,
    pub partition_keys: Vec<Column>,
    pub storage: StorageDescriptor,
}

impl TableRecord {
    /// In lower case, and empty if it is not set.
    pub fn keyword(&self, property: &str) -> String {
        let found = self.properties.iter().find(|(name, _)| name.eq_ignore_ascii_case(property));
        found.map(|(_, value)| value.to_lowercase()).unwrap_or_default()
    }

    /// The format of a table that Spark made with `USING`. Spark reads it by its own properties, and not by Hive's.
    pub fn spark_provider(&self) -> Option<String> {
        Some(self.keyword("spark.sql.sources.provider")).filter(|name| !matches!(name.as_str(), "" | "hive"))
    }

    /// For Spark's tables, the descriptor's own location may be a placeholder.
    pub fn location(&self) -> Result<&str> {
        let path = self.spark_provider().and_then(|_| self.storage.serde_properties.get("path"));
        match path.unwrap_or(&self.storage.location) {
            location if location.is_empty() => refuse!("the catalog gives it no location"),
            location => Ok(location),
        }
    }
}

/// The partitions that pass a filter, each with its values.
#[derive(Default)]
pub(in crate::catalog) struct Partitions {
    pub chosen: Vec<(Vec<ScalarValue>, StorageDescriptor)>,
    /// The table has at least this many.
    pub total: usize,
}

pub(super) fn check_scanned_partitions(count: usize) -> Result<()> {
    if count > MAX_SCANNED_PARTITIONS {
        refuse!(
            "the query would read more than {MAX_SCANNED_PARTITIONS} partitions: filter on a partition column"
        );
    }
    Ok(())
}

/// A database or table that is not there is `None`.
#[async_trait]
pub(in crate::catalog) trait Metastore: Send + Sync {
    async fn databases(&self) -> Result<Vec<String>>;
    async fn tables(&self, database: &str) -> Result<Option<Vec<String>>>;
    async fn table(&self, database: &str, table: &str) -> Result<Option<TableRecord>>;

    fn partitions<'a>(
        &'a self,
        table: &'a TableRecord,
        filter: &'a PartitionFilter<'a>,
    ) -> BoxFuture<'a, Result<Partitions>>;
}
