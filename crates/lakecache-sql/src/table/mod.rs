//! Tables whose files are read through the cache.

mod definition;
#[cfg(feature = "delta")]
mod delta;
#[cfg(any(feature = "iceberg", feature = "paimon"))]
mod fit;
mod format;
mod hive;
#[cfg(feature = "hudi")]
mod hudi;
#[cfg(feature = "iceberg")]
mod iceberg;
#[cfg(feature = "paimon")]
mod paimon;
mod partitions;

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::error::Result;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{CreateExternalTable, Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::future::BoxFuture;
use parking_lot::Mutex;

#[cfg(feature = "iceberg")]
pub(crate) use self::iceberg::RestCatalog;
pub(crate) use definition::{Definition, KINDS};
pub(crate) use format::*;
#[cfg(feature = "program")]
pub(crate) use hive::undone;
pub(crate) use hive::{FolderSink, file_format};

use crate::error::refuse;
use crate::scan::{Scan, ScanContext};

/// A catalog that another system keeps.
#[async_trait]
pub(crate) trait ExternalCatalog: Send + Sync {
    async fn databases(&self) -> Result<Vec<String>>;
    async fn tables(&self, database: &str) -> Result<Option<Vec<String>>>;
    async fn table(&self, database: &str, table: &str) -> Result<Option<Arc<dyn Format>>>;
}

/// What `ANALYZE TABLE` found.
#[derive(Debug)]
pub(crate) struct Analysis {
    pub rows: u64,
    /// The files' bytes for each row.
    pub stored_row_bytes: Option<f64>,
    pub columns: Vec<ColumnAnalysis>,
}

#[derive(Debug)]
pub(crate) struct ColumnAnalysis {
    pub name: String,
    pub nulls: u64,
    pub distinct: Option<u64>,
    pub average_bytes: Option<f64>,
}

impl Analysis {
    pub fn column(&self, name: &str) -> Option<&ColumnAnalysis> {
        self.columns.iter().find(|column| column.name == name)
    }
}

/// What outlives a table's snapshots.
pub(crate) struct Source {
    pub name: String,
    pub definition: Option<Definition>,
    pub format: Arc<dyn Format>,
    pub analysis: Mutex<Option<Arc<Analysis>>>,
}

/// Its schema never changes. When the table's does, [`pinned`](Self::pinned) gives one with the new schema.
#[derive(Clone)]
pub(crate) struct LakeTable {
    pub source: Arc<Source>,
    schema: SchemaRef,
    /// See [`Layout::constants`].
    constants: Vec<datafusion::arrow::datatypes::FieldRef>,
    /// Set while one statement uses it, so that all its scans of the table see the same files.
    snapshot: Option<Arc<dyn Snapshot>>,
}

impl LakeTable {
    /// A table that has not been looked at, and so has no columns yet.
    pub fn unopened(name: String, format: Arc<dyn Format>, definition: Option<Definition>) -> Self {
        let source = Arc::new(Source { name, definition, format, analysis: Mutex::default() });
        Self { source, schema: Arc::new(Schema::empty()), constants: Vec::new(), snapshot: None }
    }

    pub async fn pinned(&self, state: &dyn Session) -> Result<Self> {
        let snapshot = self.source.format.snapshot(state, &ScanContext::of(state)?.reads()).await;
        let snapshot = snapshot.map_err(|error| error.context(format!("table {}", self.source.name)))?;
        let Layout { schema, constants, .. } = snapshot.layout();
        let (schema, constants) = (Arc::clone(schema), constants.clone());
        Ok(Self { source: Arc::clone(&self.source), schema, constants, snapshot: Some(snapshot) })
    }

    pub fn unpinned(&self) -> Self {
        Self { snapshot: None, ..self.clone() }
    }

    pub async fn snapshot(&self, state: &dyn Session) -> Result<Arc<dyn Snapshot>> {
        if let Some(snapshot) = &self.snapshot {
            return Ok(Arc::clone(snapshot));
        }
        match self.pinned(state).await? {
            Self { snapshot: Some(snapshot), schema, constants, .. }
                if schema == self.schema && constants == self.constants =>
            {
                Ok(snapshot)
            }
            _ => refuse!("the columns of {0} have changed: run REFRESH EXTERNAL TABLE {0}", self.source.name),
        }
    }

    pub fn scan_of<'a>(
        &'a self,
        snapshot: &'a dyn Snapshot,
        projection: Option<&Vec<usize>>,
        filters: &'a [Expr],
    ) -> Scan<'a> {
        let projection = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let analysis = self.source.analysis.lock().clone();
        Scan { table: &self.source.name, snapshot, analysis, projection, filters, limit: None }
    }
}

impl LakeTable {
    fn plan_scan<'a>(
        &'a self,
        state: &'a dyn Session,
        projection: Option<&'a Vec<usize>>,
        filters: &'a [Expr],
        limit: Option<usize>,
    ) -> BoxFuture<'a, Result<Arc<dyn ExecutionPlan>>> {
        Box::pin(async move {
            let snapshot = self.snapshot(state).await?;
            let scan = Scan { limit, ..self.scan_of(&*snapshot, projection, filters) };
            scan.plan(state).await.map_err(|error| error.context(format!("table {}", self.source.name)))
        })
    }

    fn plan_insert<'a>(
        &'a self,
        state: &'a dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> BoxFuture<'a, Result<Arc<dyn ExecutionPlan>>> {
        Box::pin(async move {
            if operation != InsertOp::Append {
                refuse!(
                    "cannot overwrite or replace rows of {}: only INSERT INTO is supported",
                    self.source.name
                );
            }
            let sink = self.snapshot(state).await?.sink(state).await;
            Ok(sink.map_err(|error| error.context(format!("table {}", self.source.name)))?.into_plan(input))
        })
    }
}

impl TableProvider for LakeTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn get_table_definition(&self) -> Option<&str> {
        self.source.definition.as_ref()?.sql.as_deref()
    }

    fn get_column_default(&self, column: &str) -> Option<&Expr> {
        self.source.definition.as_ref()?.defaults.get(column)
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| match partitions::is_decided_by(filter, &self.constants) {
            true => TableProviderFilterPushDown::Exact,
            false => TableProviderFilterPushDown::Inexact,
        };
        Ok(filters.iter().map(support).collect())
    }

    fn scan<'a: 'f, 'b: 'f, 'c: 'f, 'd: 'f, 'f>(
        &'a self,
        state: &'b dyn Session,
        projection: Option<&'c Vec<usize>>,
        filters: &'d [Expr],
        limit: Option<usize>,
    ) -> BoxFuture<'f, Result<Arc<dyn ExecutionPlan>>> {
        self.plan_scan(state, projection, filters, limit)
    }

    fn insert_into<'a: 'f, 'b: 'f, 'f>(
        &'a self,
        state: &'b dyn Session,
        input: Arc<dyn ExecutionPlan>,
        operation: InsertOp,
    ) -> BoxFuture<'f, Result<Arc<dyn ExecutionPlan>>> {
        self.plan_insert(state, input, operation)
    }
}

impl fmt::Debug for LakeTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LakeTable({})", self.source.name)
    }
}

/// Serves `CREATE EXTERNAL TABLE` when it is given to DataFusion directly.
#[derive(Debug)]
pub(crate) struct TableFactory;

impl TableFactory {
    fn open<'a>(
        &'a self,
        state: &'a dyn Session,
        command: &'a CreateExternalTable,
    ) -> BoxFuture<'a, Result<Arc<dyn TableProvider>>> {
        Box::pin(async move {
            let definition = Definition::new(command)?;
            let table = LakeTable::unopened(command.name.to_string(), definition.format()?, Some(definition));
            Ok(Arc::new(table.pinned(state).await?.unpinned()) as _)
        })
    }
}

impl TableProviderFactory for TableFactory {
    fn create<'a: 'f, 'b: 'f, 'c: 'f, 'f>(
        &'a self,
        state: &'b dyn Session,
        command: &'c CreateExternalTable,
    ) -> BoxFuture<'f, Result<Arc<dyn TableProvider>>> {
        self.open(state, command)
    }
}
