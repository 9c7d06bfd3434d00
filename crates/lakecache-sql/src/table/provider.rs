//! A table of any format as DataFusion's `TableProvider`.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider, TableProviderFactory};
use datafusion::error::Result;
use datafusion::logical_expr::dml::InsertOp;
use datafusion::logical_expr::{CreateExternalTable, Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::definition::{Definition, KINDS};
use super::format::{AsOf, Format};
use super::hive::FolderSink;
use crate::error::refuse;
use crate::scan::{
    Analysis, Layout, Scan, ScanContext, Snapshot, filters_before_trimming, is_decided_by, trim_padding,
};
use crate::storage::{AccessSample, Location};

/// It does no I/O.
fn format_of(definition: &Definition) -> Result<Arc<dyn Format>> {
    let kind = definition.kind.as_str();
    if matches!(kind, "PARQUET" | "CSV" | "JSON") || (kind == "ORC" && cfg!(feature = "orc")) {
        return Ok(Arc::new(super::hive::Hive::new(definition.clone())));
    } else if !KINDS.contains(&kind) {
        refuse!("cannot read tables STORED AS {kind}: the formats are {}", KINDS.join(", "));
    } else if kind != "ORC"
        && (definition.columns.is_some()
            || !definition.partition_by.is_empty()
            || !definition.options.is_empty())
    {
        refuse!(
            "a table STORED AS {kind} describes itself: leave out the columns, PARTITIONED BY and OPTIONS"
        );
    }
    self_describing(kind, &definition.location)
}

/// A table in a format that needs only a location. It does no I/O.
#[allow(unused_variables, reason = "the arms depend on the cargo features")]
pub(crate) fn self_describing(kind: &str, location: &Location) -> Result<Arc<dyn Format>> {
    match kind {
        #[cfg(feature = "delta")]
        "DELTA" => Ok(Arc::new(super::delta::Delta(location.as_folder()))),
        #[cfg(feature = "hudi")]
        "HUDI" => Ok(Arc::new(super::hudi::Hudi::new(location.as_folder()))),
        #[cfg(feature = "iceberg")]
        "ICEBERG" => Ok(Arc::new(super::iceberg::Iceberg(location.clone()))),
        #[cfg(feature = "paimon")]
        "PAIMON" => Ok(Arc::new(super::paimon::Paimon(location.as_folder()))),
        _ => refuse!("this build lacks the cargo feature {:?}", kind.to_ascii_lowercase()),
    }
}

/// The part of a table that all its snapshots share.
pub(crate) struct Source {
    pub name: String,
    pub definition: Option<Definition>,
    pub format: Arc<dyn Format>,
    pub analysis: Mutex<Option<Arc<Analysis>>>,
    access_sample: AccessSample,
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
    /// The table that a `CREATE` statement defines. It has no columns until it is [`pinned`](Self::pinned).
    pub fn defined(name: String, definition: Definition) -> Result<Self> {
        Ok(Self::unopened(name, format_of(&definition)?, Some(definition)))
    }

    pub fn unopened(name: String, format: Arc<dyn Format>, definition: Option<Definition>) -> Self {
        let source = Arc::new(Source {
            name,
            definition,
            format,
            analysis: Mutex::default(),
            access_sample: AccessSample::default(),
        });
        Self { source, schema: Arc::new(Schema::empty()), constants: Vec::new(), snapshot: None }
    }

    /// The table at its current snapshot.
    pub async fn pinned(&self, state: &dyn Session) -> Result<Self> {
        let reads = ScanContext::of(state)?.reads();
        let (snapshot, ()) = futures::join!(
            self.source.format.snapshot(state, &reads),
            self.source.access_sample.check_ahead(&reads)
        );
        self.at(snapshot)
    }

    pub async fn pinned_as_of(&self, state: &dyn Session, as_of: &AsOf) -> Result<Self> {
        self.at(self.source.format.snapshot_as_of(&ScanContext::of(state)?.reads(), as_of).await)
    }

    fn at(&self, snapshot: Result<Arc<dyn Snapshot>>) -> Result<Self> {
        let snapshot = snapshot.map_err(|error| error.context(format!("table {}", self.source.name)))?;
        let Layout { schema, constants, .. } = snapshot.layout();
        let schema = Arc::clone(schema);
        let constants = constants.clone();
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
        Scan {
            table: &self.source.name,
            snapshot,
            analysis,
            access_sample: &self.source.access_sample,
            projection,
            filters,
            limit: None,
        }
    }

    /// Where `INSERT` writes.
    pub async fn sink(&self, state: &dyn Session) -> Result<FolderSink> {
        let (folder, format) = self.snapshot(state).await?.insert_target()?;
        let partition_by: Vec<_> = self.constants.iter().map(|column| column.name().clone()).collect();
        FolderSink::new(state, folder, Arc::clone(&self.schema), &partition_by, format).await
    }

    fn plan_scan<'a>(
        &'a self,
        state: &'a dyn Session,
        projection: Option<&'a Vec<usize>>,
        filters: &'a [Expr],
        limit: Option<usize>,
    ) -> BoxFuture<'a, Result<Arc<dyn ExecutionPlan>>> {
        Box::pin(async move {
            let snapshot = self.snapshot(state).await?;
            let padded = &snapshot.layout().padded;
            let filters = filters_before_trimming(filters, padded);
            let scan = Scan { limit, ..self.scan_of(&*snapshot, projection, &filters) };
            let plan = scan.plan(state).await;
            trim_padding(plan.map_err(|error| error.context(format!("table {}", self.source.name)))?, padded)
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
            let sink = self.sink(state).await;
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
        let support = |filter: &&Expr| match is_decided_by(filter, &self.constants) {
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
            let table = LakeTable::defined(command.name.to_string(), Definition::new(command)?)?;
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
