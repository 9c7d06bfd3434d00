//! What a table format or an external catalog must provide.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::error::Result;
use futures::future::BoxFuture;

use crate::scan::Snapshot;
use crate::storage::Reads;

pub(crate) type SnapshotFuture<'a> = BoxFuture<'a, Result<Arc<dyn Snapshot>>>;

pub(crate) trait Format: Send + Sync {
    /// The table as it is now, or as it was within `metadata_ttl_seconds` if that is set.
    fn snapshot<'a>(&'a self, state: &'a dyn Session, reads: &'a Arc<Reads>) -> SnapshotFuture<'a>;

    /// Forgets what was learned about the table.
    fn refresh(&self) {}
}

/// A catalog that another system keeps.
#[async_trait]
pub(crate) trait ExternalCatalog: Send + Sync {
    async fn databases(&self) -> Result<Vec<String>>;
    async fn tables(&self, database: &str) -> Result<Option<Vec<String>>>;
    async fn table(&self, database: &str, table: &str) -> Result<Option<Arc<dyn Format>>>;
}
