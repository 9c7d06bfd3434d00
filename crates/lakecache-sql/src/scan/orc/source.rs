//! ORC as one of DataFusion's file sources. It takes the projection, and a filter by which to skip stripes.

use std::fmt;
use std::sync::Arc;

use datafusion::common::format::MetricType;
use datafusion::common::internal_err;
use datafusion::config::ConfigOptions;
use datafusion::datasource::physical_plan::{FileOpener, FileScanConfig, FileSource, ParquetSource};
use datafusion::datasource::projection::{ProjectionOpener, SplitProjection};
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{PhysicalExpr, conjunction_opt};
use datafusion::physical_plan::DisplayFormatType;
use datafusion::physical_plan::filter_pushdown::{FilterPushdownPropagation, PushedDown};
use datafusion::physical_plan::metrics::{ExecutionPlanMetricsSet, MetricBuilder};
use object_store::ObjectStore;

use super::opener::{OrcOpener, OrcReads};

#[derive(Clone)]
pub(crate) struct OrcSource {
    schema: TableSchema,
    projection: ProjectionExprs,
    /// The plan still tests each row.
    filter: Option<Arc<dyn PhysicalExpr>>,
    metrics: ExecutionPlanMetricsSet,
    /// Both are set when a partition starts.
    batch_rows: Option<usize>,
    reads: Option<OrcReads>,
}

impl OrcSource {
    pub fn new(schema: TableSchema) -> Self {
        Self {
            projection: SplitProjection::unprojected(&schema).source,
            schema,
            filter: None,
            metrics: ExecutionPlanMetricsSet::new(),
            batch_rows: None,
            reads: None,
        }
    }

    pub(in crate::scan) fn with_reads(&self, reads: OrcReads) -> Self {
        Self { reads: Some(reads), ..self.clone() }
    }

    /// The same projection and filter in a source that DataFusion can send to another node.
    pub fn to_portable(&self) -> Result<Arc<dyn FileSource>> {
        let mut source = ParquetSource::new(self.schema.clone());
        if let Some(filter) = &self.filter {
            source = source.with_predicate(Arc::clone(filter));
        }
        match source.try_pushdown_projection(&self.projection)? {
            Some(source) => Ok(source),
            None => internal_err!("a scan lost its projection"),
        }
    }

    /// Undoes [`to_portable`](Self::to_portable).
    pub fn from_portable(source: &dyn FileSource) -> Self {
        let whole = Self::new(source.table_schema().clone());
        let projection = source.projection().unwrap_or(&whole.projection).clone();
        Self { projection, filter: source.filter(), ..whole }
    }
}

impl FileSource for OrcSource {
    fn create_file_opener(
        &self,
        _: Arc<dyn ObjectStore>,
        config: &FileScanConfig,
        partition: usize,
    ) -> Result<Arc<dyn FileOpener>> {
        let (Some(reads), Some(batch_rows)) = (self.reads.clone(), self.batch_rows) else {
            return internal_err!("a scan of ORC files began without the cache");
        };
        let table = self.schema.file_schema();
        let projection = SplitProjection::new(table, &self.projection);
        let counter = |name: &'static str| {
            MetricBuilder::new(&self.metrics).with_type(MetricType::Summary).counter(name, partition)
        };
        let opener = OrcOpener {
            reads,
            table: Arc::clone(table),
            projected: Arc::new(table.project(&projection.file_indices)?),
            filter: self.filter.clone(),
            batch_rows,
            reads_ahead: config.limit.is_none(),
            stripes_read: counter("stripes_read"),
            stripes_pruned: counter("stripes_pruned"),
        };
        ProjectionOpener::try_new(projection, Arc::new(opener), table)
    }

    fn table_schema(&self) -> &TableSchema {
        &self.schema
    }

    fn with_batch_size(&self, batch_rows: usize) -> Arc<dyn FileSource> {
        Arc::new(Self { batch_rows: Some(batch_rows), ..self.clone() })
    }

    fn filter(&self) -> Option<Arc<dyn PhysicalExpr>> {
        self.filter.clone()
    }

    fn projection(&self) -> Option<&ProjectionExprs> {
        Some(&self.projection)
    }

    fn metrics(&self) -> &ExecutionPlanMetricsSet {
        &self.metrics
    }

    fn file_type(&self) -> &str {
        "orc"
    }

    fn fmt_extra(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        match (&self.filter, format) {
            (None, _) => Ok(()),
            (Some(filter), DisplayFormatType::TreeRender) => writeln!(f, "predicate={filter}"),
            (Some(filter), _) => write!(f, ", predicate={filter}"),
        }
    }

    fn try_pushdown_filters(
        &self,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        _: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn FileSource>>> {
        let answers =
            FilterPushdownPropagation::with_parent_pushdown_result(vec![PushedDown::No; filters.len()]);
        let filter = conjunction_opt(self.filter.clone().into_iter().chain(filters));
        Ok(answers.with_updated_node(Arc::new(Self { filter, ..self.clone() }) as _))
    }

    fn try_pushdown_projection(&self, projection: &ProjectionExprs) -> Result<Option<Arc<dyn FileSource>>> {
        Ok(Some(Arc::new(Self { projection: self.projection.try_merge(projection)?, ..self.clone() })))
    }
}
