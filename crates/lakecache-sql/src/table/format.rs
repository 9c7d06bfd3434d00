//! What a table format or an external catalog must provide.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::error::Result;
use futures::future::BoxFuture;

use crate::error::refuse;
use crate::scan::Snapshot;
use crate::storage::Reads;

pub(crate) type SnapshotFuture<'a> = BoxFuture<'a, Result<Arc<dyn Snapshot>>>;

/// An earlier state of a table.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum AsOf {
    /// A version's or snapshot's number, or the name of a tag or branch.
    Version(String),
    /// Milliseconds since 1970.
    Time(i64),
}

pub(crate) trait Format: Send + Sync {
    /// The table as it is now, or as it was within `metadata_ttl_seconds` if that is set.
    fn snapshot<'a>(&'a self, state: &'a dyn Session, reads: &'a Arc<Reads>) -> SnapshotFuture<'a>;

    fn snapshot_as_of<'a>(&'a self, _reads: &'a Arc<Reads>, _as_of: &'a AsOf) -> SnapshotFuture<'a> {
        Box::pin(async { refuse!("AS OF works on Delta, Iceberg and Paimon tables only") })
    }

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
