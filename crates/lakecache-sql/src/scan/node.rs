//! The plan node for the files that we decode ourselves.
//!
//! It wraps DataFusion's file scan, which the optimizer goes on rewriting, and binds it to the cache only
//! when a partition starts. Until then it is plain data: files with their versions and deleted rows, a
//! column map and a population decision.

use std::any::Any;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};

use datafusion::common::Statistics;
use datafusion::config::ConfigOptions;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::ParquetAccessPlan;
use datafusion::datasource::physical_plan::{FileScanConfig, FileSource, ParquetSource};
use datafusion::datasource::source::{DataSource, OpenArgs};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::expressions::lit;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::utils::collect_columns;
use datafusion::physical_expr::{
    EquivalenceProperties, LexOrdering, Partitioning, PhysicalExpr, PhysicalSortExpr, split_conjunction,
};
use datafusion::physical_plan::execution_plan::SchedulingType;
use datafusion::physical_plan::filter_pushdown::FilterPushdownPropagation;
use datafusion::physical_plan::metrics::ExecutionPlanMetricsSet;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayFormatType, SortOrderPushdownResult};
use futures::{StreamExt, TryStreamExt};

use super::columns::ColumnMap;
use super::footer::ScanFile;
use super::next_files::NextFiles;
#[cfg(feature = "orc")]
use super::orc::{OrcReads, OrcSource};
use super::profile::{Partition, ScanProfile};
use super::pruning::guard_casts;
use super::reader::{ReaderFactory, SharedSplit};
use super::selection::ReadRequest;
use crate::error::from_panic;
use crate::storage::Reads;
use crate::text::TextFormat;

#[derive(Debug)]
pub(crate) struct FileScan {
    config: FileScanConfig,
    pub columns: Arc<ColumnMap>,
    /// `None` for Parquet and ORC.
    pub text: Option<Arc<TextFormat>>,
    pub profile: Arc<ScanProfile>,
    final_config: OnceLock<FileScanConfig>,
    next_files: OnceLock<Arc<NextFiles>>,
}

impl FileScan {
    pub fn new(
        config: FileScanConfig,
        columns: Arc<ColumnMap>,
        text: Option<Arc<TextFormat>>,
        profile: Arc<ScanProfile>,
    ) -> Self {
        Self { config, columns, text, profile, final_config: OnceLock::new(), next_files: OnceLock::new() }
    }

    pub fn with_config(&self, config: FileScanConfig) -> Self {
        Self::new(config, Arc::clone(&self.columns), self.text.clone(), Arc::clone(&self.profile))
    }

    fn wrap(&self, rewritten: Arc<dyn DataSource>) -> Arc<dyn DataSource> {
        let config = rewritten.downcast_ref::<FileScanConfig>().expect("a file scan is rewritten as one");
        Arc::new(self.with_config(config.clone()))
    }

    fn parquet(&self) -> Option<&ParquetSource> {
        self.config.file_source.downcast_ref()
    }

    /// The configuration after the optimizer is done with it, with splits as row groups or stripes.
    pub fn final_config(&self) -> &FileScanConfig {
        self.final_config.get_or_init(|| {
            let mut config = self.config.clone();
            for group in &mut config.file_groups {
                (0..group.len()).for_each(|index| split_by_row_groups(&mut group[index]));
            }
            config
        })
    }

    fn open_parquet(
        &self,
        source: &ParquetSource,
        reads: &Arc<Reads>,
        args: OpenArgs,
    ) -> Result<SendableRecordBatchStream> {
        let schema = Arc::clone(self.config.file_schema());
        let filter = source.filter();
        let projected = source.projection().into_iter().flat_map(|projection| projection.expr_iter());
        let used = projected.chain(filter.clone()).flat_map(|expr| collect_columns(&expr));
        let columns =
            used.map(|column| column.name().to_owned()).filter(|name| schema.index_of(name).is_ok());
        let conditions = filter.iter().flat_map(split_conjunction).cloned().collect();
        let wanted =
            ReadRequest { columns: columns.collect(), conditions, map: Arc::clone(&self.columns), schema };
        let factory = ReaderFactory {
            reads: Arc::clone(reads),
            data_options: self.profile.decision.data_options(),
            wanted: Arc::new(wanted),
            reads_ahead: self.config.limit.is_none(),
            next_files: Arc::clone(
                self.next_files.get_or_init(|| Arc::new(NextFiles::new(self.final_config()))),
            ),
        };
        let mut config = self.final_config().clone();
        let mut source = source.clone().with_parquet_file_reader_factory(Arc::new(factory));
        if let Some(filter) = filter {
            // Whole files are pruned by the filter as it is here, before the column map has rewritten it.
            source = source
                .with_predicate(guard_casts(filter, self.config.file_source.table_schema().table_schema())?);
            // Otherwise DataFusion picks row groups for a limit, and forgets their deleted rows.
            config.preserve_order = true;
        } else if !self.columns.stored.is_empty() {
            // With no predicate, DataFusion skips the column map of a file that has the table's names.
            source = source.with_predicate(lit(true));
        }
        config.file_source = Arc::new(source);
        config.open_with_args(args)
    }

    #[cfg(feature = "orc")]
    fn open_orc(
        &self,
        source: &OrcSource,
        reads: &Arc<Reads>,
        args: OpenArgs,
    ) -> Result<SendableRecordBatchStream> {
        let mut config = self.final_config().clone();
        config.file_source = Arc::new(source.with_reads(OrcReads {
            reads: Arc::clone(reads),
            data_options: self.profile.decision.data_options(),
            map: Arc::clone(&self.columns),
        }));
        config.open_with_args(args)
    }
}

/// Turns a split's byte range into the row groups that start in it. DataFusion would do so by the offsets
/// that the reader shows it, and those of decompressed chunks lie past the end of the file.
fn split_by_row_groups(file: &mut PartitionedFile) {
    let Some(groups) = file.extension::<ScanFile>().and_then(|scanned| scanned.row_groups.clone()) else {
        return;
    };
    if let Some(range) = file.range.take() {
        let whole = || ParquetAccessPlan::new_all(groups.len());
        let mut plan = file.extension::<ParquetAccessPlan>().cloned().unwrap_or_else(whole);
        let last = file.object_meta.size.saturating_sub(1) as i64;
        for (index, group) in groups.iter().enumerate() {
            if !range.contains(group.offset.clamp(0, last)) {
                plan.skip(index);
            }
        }
        file.extensions.insert(plan);
    }
    file.extensions.insert(SharedSplit::default());
}

/// Makes every failure of `stream`, panics too, name the file that was being read.
pub(super) fn with_file_in_errors(
    stream: SendableRecordBatchStream,
    reads: Arc<Reads>,
) -> SendableRecordBatchStream {
    let schema = stream.schema();
    let batches = AssertUnwindSafe(stream).catch_unwind().map(|batch| batch.map_err(from_panic)?);
    Box::pin(RecordBatchStreamAdapter::new(
        schema,
        batches.map_err(move |error| reads.add_current_file(error)),
    ))
}

impl DataSource for FileScan {
    fn open(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        self.open_with_args(OpenArgs::new(partition, context))
    }

    fn open_with_args(&self, args: OpenArgs) -> Result<SendableRecordBatchStream> {
        let reads = self.profile.reads(Partition::Files(args.partition));
        let stream = match (&self.text, self.parquet()) {
            (Some(format), _) => {
                super::text::open(&self.config, format, &reads, self.profile.decision.data_options(), &args)?
            }
            (None, Some(source)) => self.open_parquet(source, &reads, args)?,
            #[cfg(feature = "orc")]
            (None, None) if let Some(source) = self.config.file_source.downcast_ref() => {
                self.open_orc(source, &reads, args)?
            }
            (None, None) => return datafusion::common::internal_err!("a scan has no file format"),
        };
        Ok(with_file_in_errors(stream, reads))
    }

    fn create_sibling_state(&self, options: &ConfigOptions) -> Option<Arc<dyn Any + Send + Sync>> {
        self.text.is_none().then(|| self.final_config().create_sibling_state(options))?
    }

    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let separator = if matches!(format, DisplayFormatType::TreeRender) { "\n" } else { ", " };
        write!(f, "{}{separator}", self.profile.summary().join(separator))?;
        // The verbose form lists every file.
        let brief =
            if matches!(format, DisplayFormatType::Verbose) { DisplayFormatType::Default } else { format };
        DataSource::fmt_as(&self.config, brief, f)
    }

    fn repartitioned(
        &self,
        partitions: usize,
        min_bytes: usize,
        ordering: Option<LexOrdering>,
    ) -> Result<Option<Arc<dyn DataSource>>> {
        let mut files = self.config.file_groups.iter().flat_map(|group| group.iter());
        if self.text.as_ref().is_some_and(|format| !files.all(|file| format.can_split(file.path().as_ref())))
        {
            return Ok(None);
        }
        Ok(self.config.repartitioned(partitions, min_bytes, ordering)?.map(|config| self.wrap(config)))
    }

    fn output_partitioning(&self) -> Partitioning {
        self.config.output_partitioning()
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        self.config.eq_properties()
    }

    fn scheduling_type(&self) -> SchedulingType {
        self.config.scheduling_type()
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        self.config.partition_statistics(partition)
    }

    fn with_fetch(&self, limit: Option<usize>) -> Option<Arc<dyn DataSource>> {
        self.config.with_fetch(limit).map(|config| self.wrap(config))
    }

    fn fetch(&self) -> Option<usize> {
        self.config.fetch()
    }

    fn metrics(&self) -> ExecutionPlanMetricsSet {
        self.config.metrics()
    }

    fn try_swapping_with_projection(
        &self,
        projection: &ProjectionExprs,
    ) -> Result<Option<Arc<dyn DataSource>>> {
        Ok(self.config.try_swapping_with_projection(projection)?.map(|config| self.wrap(config)))
    }

    fn try_pushdown_filters(
        &self,
        filters: Vec<Arc<dyn PhysicalExpr>>,
        options: &ConfigOptions,
    ) -> Result<FilterPushdownPropagation<Arc<dyn DataSource>>> {
        let mut pushed = self.config.try_pushdown_filters(filters, options)?;
        pushed.updated_node = pushed.updated_node.map(|config| self.wrap(config));
        Ok(pushed)
    }

    fn try_pushdown_sort(
        &self,
        order: &[PhysicalSortExpr],
    ) -> Result<SortOrderPushdownResult<Arc<dyn DataSource>>> {
        self.config.try_pushdown_sort(order)?.try_map(|config| Ok(self.wrap(config)))
    }

    fn with_preserve_order(&self, preserve: bool) -> Option<Arc<dyn DataSource>> {
        self.config.with_preserve_order(preserve).map(|config| self.wrap(config))
    }
}
