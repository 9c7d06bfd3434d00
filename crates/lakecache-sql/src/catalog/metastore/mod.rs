//! Catalogs with Hive's model of databases, tables and partitions: a Hive Metastore, and Glue.
//!
//! Each statement asks for its tables and their partitions. Nothing of the answers is kept.

mod client;
mod columns;
mod file_format;
mod filter;
#[cfg(feature = "glue")]
mod glue;
#[cfg(feature = "hive-metastore")]
mod hive_metastore;
mod hive_table;
mod listing;
mod table_kind;
#[cfg(feature = "hive-metastore")]
mod thrift;
mod types;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::error::Result;
use parking_lot::Mutex;

#[cfg(feature = "hive-metastore")]
pub(super) use self::hive_metastore::HiveMetastore;
use client::{Metastore, TableRecord};
#[cfg(feature = "glue")]
pub(super) use glue::Glue;
use hive_table::HiveTable;
use table_kind::TableKind;

use crate::storage::Location;
use crate::table::{ExternalCatalog, Format, self_describing};

const MAX_OPEN_TABLES: usize = 256;

/// By the format's name and the table's location.
type OpenTables = HashMap<(&'static str, Location), Arc<dyn Format>>;

pub(super) struct MetastoreCatalog {
    client: Arc<dyn Metastore>,
    /// A table format may keep what it has read of a table, and checks by itself that this is current.
    open_tables: Mutex<OpenTables>,
}

impl MetastoreCatalog {
    pub fn new(client: impl Metastore + 'static) -> Self {
        Self { client: Arc::new(client), open_tables: Mutex::default() }
    }

    fn open(&self, record: TableRecord) -> Result<Arc<dyn Format>> {
        let TableKind::SelfDescribing { format, location } = TableKind::of(&record)? else {
            return Ok(Arc::new(HiveTable::new(Arc::clone(&self.client), record)?));
        };
        let mut open_tables = self.open_tables.lock();
        if open_tables.len() >= MAX_OPEN_TABLES {
            open_tables.clear();
        }
        let opened = self_describing(format, &location)?;
        Ok(Arc::clone(open_tables.entry((format, location)).or_insert(opened)))
    }
}

#[async_trait]
impl ExternalCatalog for MetastoreCatalog {
    async fn databases(&self) -> Result<Vec<String>> {
        self.client.databases().await
    }

    async fn tables(&self, database: &str) -> Result<Option<Vec<String>>> {
        self.client.tables(database).await
    }

    async fn table(&self, database: &str, table: &str) -> Result<Option<Arc<dyn Format>>> {
        let Some(record) = self.client.table(database, table).await? else { return Ok(None) };
        self.open(record).map(Some).map_err(|error| error.context(format!("cannot read {database}.{table}")))
    }
}
