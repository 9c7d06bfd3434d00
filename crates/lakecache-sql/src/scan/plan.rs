//! Turns the files that a table format chose into a plan: statistics, the population decision and the nodes.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, ScalarValue, Statistics};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{
    CsvSource, FileGroup, FileScanConfig, FileScanConfigBuilder, FileSource, JsonSource, ParquetSource,
};
use datafusion::datasource::source::DataSourceExec;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::Expr;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::union::UnionExec;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};

use super::analysis::Analysis;
use super::context::ScanContext;
use super::footer::{CONCURRENT_FOOTERS, ScanFile, Summariser, Summary};
use super::node::FileScan;
use super::population::{Decision, Facts, Share};
use super::profile::ScanProfile;
use super::snapshot::{DataFile, Encoding, FileRequest, Part, Snapshot, is_decided_by};
use super::{calendar, merge, selection};
use crate::storage::{AccessSample, Reads, cannot_read};

/// One scan of one table.
pub(crate) struct Scan<'a> {
    pub table: &'a str,
    pub snapshot: &'a dyn Snapshot,
    pub analysis: Option<Arc<Analysis>>,
    pub access_sample: &'a AccessSample,
    /// Positions in the table's schema.
    pub projection: Vec<usize>,
    pub filters: &'a [Expr],
    pub limit: Option<usize>,
}

impl Scan<'_> {
    /// The columns that it returns or tests.
    pub fn used_columns(&self) -> Vec<String> {
        let tested: HashSet<_> =
            self.filters.iter().flat_map(Expr::column_refs).map(|column| &column.name).collect();
        let fields = self.snapshot.layout().schema.fields().iter().enumerate();
        let used =
            fields.filter(|(index, field)| self.projection.contains(index) || tested.contains(field.name()));
        used.map(|(_, field)| field.name().clone()).collect()
    }

    pub async fn plan(&self, state: &dyn Session) -> Result<Arc<dyn ExecutionPlan>> {
        let context = ScanContext::of(state)?;
        let layout = self.snapshot.layout();
        let used = self.used_columns();
        let reads = context.reads();
        let chosen = self
            .snapshot
            .files(FileRequest { state, reads: &reads, columns: &used, filters: self.filters })
            .await?;
        let schema = layout.table_schema();
        let merged = chosen.merges.iter().flat_map(|merge| &merge.files);
        let all_files = chosen.files.iter().map(|data| &data.file).chain(merged).collect();
        let ((), (files, complete)) = futures::try_join!(
            self.access_sample.check(&reads, all_files),
            self.describe_files(&reads, schema.file_schema(), &chosen.files)
        )?;
        let mut statistics = self.statistics(&files, complete, &schema)?;
        if context.has_casts {
            for column in &mut statistics.column_statistics {
                column.min_value = column.min_value.clone().to_inexact();
                column.max_value = column.max_value.clone().to_inexact();
            }
        }

        let resolved = reads.options.resolve(&context.storage.cache.settings());
        let decision = Decision::of(&Facts {
            cache_enabled: resolved.scan && context.storage.cache.settings().datacache_enable(),
            mode: context.variables.populate_mode(&context.storage.cache.settings()),
            is_select: context.is_select,
            partitions: chosen.partitions,
            columns: Share { read: used.len(), total: layout.schema.fields().len() },
            class: layout.class,
        });
        let projected = Arc::new(layout.schema.project(&self.projection)?);
        let merged_rows: usize = chosen.merges.iter().map(|merge| merge.estimated_rows).sum();
        let profile = Arc::new(ScanProfile {
            partitions: chosen.partitions,
            cardinality: statistics.num_rows.get_value().unwrap_or(&0) + merged_rows,
            average_row_bytes: self.average_row_bytes(&projected, &schema, &statistics),
            ..ScanProfile::new(rand::random(), self.table.to_owned(), decision, reads)
        });
        if let Some(scans) = &context.scans {
            scans.lock().push(Arc::clone(&profile));
        }

        let mut nodes = Vec::<Arc<dyn ExecutionPlan>>::new();
        if !files.is_empty() || chosen.merges.is_empty() {
            let config = self.file_scan(state, schema, files, statistics)?;
            let scan = FileScan::new(
                config,
                Arc::clone(&layout.columns),
                layout.encoding.text().cloned(),
                Arc::clone(&profile),
            );
            nodes.push(DataSourceExec::from_data_source(scan));
        }
        if !chosen.merges.is_empty() {
            let wanted =
                if projected.fields().is_empty() { &layout.schema.fields()[..1] } else { projected.fields() };
            nodes.push(DataSourceExec::from_data_source(merge::MergeScan {
                partitions: chosen.merges.len().min(state.config().target_partitions()),
                merges: chosen.merges.into_iter().map(Arc::new).collect(),
                columns: wanted.iter().map(|field| field.name().clone()).collect(),
                schema: Arc::clone(&projected),
                profile,
            }));
        }
        for part in &chosen.other_formats {
            nodes.push(self.plan_part(state, part).await?);
        }
        UnionExec::try_new(nodes)
    }

    fn plan_part<'a>(
        &'a self,
        state: &'a dyn Session,
        part: &'a Part,
    ) -> BoxFuture<'a, Result<Arc<dyn ExecutionPlan>>> {
        let projection = self.projection.clone();
        let scan = Scan { snapshot: part, analysis: None, projection, ..*self };
        Box::pin(async move { scan.plan(state).await })
    }

    /// Adds each file's statistics. Stops, and says so, once it has enough rows for a limit.
    async fn describe_files(
        &self,
        reads: &Reads,
        stored: &SchemaRef,
        files: &[DataFile],
    ) -> Result<(Vec<PartitionedFile>, bool)> {
        let layout = self.snapshot.layout();
        let total = files.len();
        let summariser = &Summariser::new(stored, &layout.columns);
        let describe = |number: usize| async move {
            let DataFile { file, constants, deleted_rows } = &files[number];
            let file = file.clone();
            let mut split =
                PartitionedFile::new_from_meta(file.meta()?).with_partition_values(constants.clone());
            let Summary { mut statistics, row_groups, misread_columns } = match layout.encoding {
                Encoding::Parquet => summariser.summarise(reads, &file).await?,
                #[cfg(feature = "orc")]
                Encoding::Orc => super::orc::summarise(reads, &file, stored, &layout.columns).await?,
                Encoding::Text(_) => return Ok(split.with_extension(ScanFile { file, row_groups: None })),
            };
            if let Some(column) = misread_columns.iter().find(|column| self.used_columns().contains(column)) {
                return Err(cannot_read(&file.location, calendar::too_early(column)));
            }
            if !deleted_rows.is_empty() {
                let rows = statistics.num_rows.map(|rows| rows.saturating_sub(deleted_rows.len()));
                statistics = Arc::new(statistics.as_ref().clone().with_num_rows(rows).to_inexact());
                split = split.with_extension(selection::without_rows(&row_groups, deleted_rows));
            }
            let split = split.with_statistics(statistics);
            Result::<_>::Ok(split.with_extension(ScanFile { file, row_groups: Some(row_groups) }))
        };
        let mut missing_rows =
            self.limit.filter(|_| self.filters.iter().all(|filter| is_decided_by(filter, &layout.constants)));
        let concurrency = if missing_rows.is_some() { 4 } else { CONCURRENT_FOOTERS };
        let mut splits = futures::stream::iter(0..total).map(describe).buffered(concurrency);
        let mut described = vec![];
        while missing_rows != Some(0)
            && let Some(split) = splits.try_next().await?
        {
            if let Some(Precision::Exact(rows)) =
                split.statistics.as_ref().map(|statistics| statistics.num_rows)
            {
                missing_rows = missing_rows.map(|missing| missing.saturating_sub(rows));
            }
            described.push(split);
        }
        let complete = described.len() == total;
        // DataFusion would take the least and greatest value of a partition column from a file without rows too.
        described.retain(|split| {
            split.statistics.as_ref().is_none_or(|file| file.num_rows != Precision::Exact(0))
        });
        Ok((described, complete))
    }

    fn statistics(
        &self,
        files: &[PartitionedFile],
        complete: bool,
        schema: &TableSchema,
    ) -> Result<Statistics> {
        let schema = schema.table_schema();
        let mut statistics = match self.snapshot.layout().encoding.text() {
            None if files.is_empty() => Statistics::new_unknown(schema).with_num_rows(Precision::Inexact(0)),
            None => Statistics::try_merge_iter(
                files.iter().filter_map(|file| file.statistics.as_deref()),
                schema,
            )?,
            Some(_) => {
                let bytes: u64 = files.iter().map(|file| file.object_meta.size).sum();
                let guess = || schema.fields().iter().map(|field| assumed_bytes(field)).sum();
                let row_bytes = self.analysis.as_ref().and_then(|analysis| analysis.stored_row_bytes);
                let rows = (bytes as f64 / row_bytes.unwrap_or_else(guess).max(1.0)).round() as usize;
                Statistics::new_unknown(schema).with_num_rows(Precision::Inexact(rows))
            }
        };
        let rows = statistics.num_rows.get_value().copied().unwrap_or(usize::MAX);
        for (field, column) in schema.fields().iter().zip(&mut statistics.column_statistics) {
            let analysed = self.analysis.as_ref().and_then(|analysis| analysis.column(field.name()));
            if let Some(distinct) = analysed.and_then(|column| column.distinct) {
                column.distinct_count = Precision::Inexact(rows.min(distinct as usize));
            }
            // DataFusion counts the values between two bounds in 64 bits, and fails a query if that overflows.
            let largest = ScalarValue::max(field.data_type());
            if field.data_type().primitive_width() == Some(8)
                && column.max_value.get_value() == largest.as_ref()
            {
                column.max_value = Precision::Absent;
            }
        }
        Ok(if complete { statistics } else { statistics.to_inexact() })
    }

    fn average_row_bytes(&self, projected: &Schema, schema: &TableSchema, statistics: &Statistics) -> f64 {
        let rows = statistics.num_rows.get_value().filter(|&&rows| rows > 0);
        let column_bytes = |field: &Arc<Field>| {
            let analysed = || self.analysis.as_ref()?.column(field.name())?.average_bytes;
            let from_footers = || {
                let column: &ColumnStatistics =
                    &statistics.column_statistics[schema.table_schema().index_of(field.name()).ok()?];
                Some(*column.byte_size.get_value()? as f64 / *rows? as f64)
            };
            analysed().or_else(from_footers).unwrap_or_else(|| assumed_bytes(field))
        };
        projected.fields().iter().map(column_bytes).fold(0.0, |sum, bytes| sum + bytes)
    }

    fn file_scan(
        &self,
        state: &dyn Session,
        schema: TableSchema,
        files: Vec<PartitionedFile>,
        statistics: Statistics,
    ) -> Result<FileScanConfig> {
        let layout = self.snapshot.layout();
        let position = |&index: &usize| schema.table_schema().index_of(layout.schema.field(index).name());
        let projection = self.projection.iter().map(position).collect::<Result<_, _>>()?;
        let mut groups = FileGroup::new(files).split_files(state.config().target_partitions());
        if groups.is_empty() {
            groups.push(FileGroup::default());
        }
        let source: Arc<dyn FileSource> = match &layout.encoding {
            Encoding::Text(format) if format.csv.is_some() => Arc::new(CsvSource::new(schema)),
            Encoding::Text(_) => Arc::new(JsonSource::new(schema)),
            #[cfg(feature = "orc")]
            Encoding::Orc => Arc::new(super::orc::OrcSource::new(schema)),
            Encoding::Parquet => {
                let mut options = state.table_options().parquet.clone();
                options.global = state.config_options().execution.parquet.clone();
                options.global.coerce_int96 = None;
                Arc::new(ParquetSource::new(schema).with_table_parquet_options(options))
            }
        };
        // The node brings its own readers, so this store is never read.
        Ok(FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), source)
            .with_file_groups(groups)
            .with_statistics(statistics)
            .with_projection_indices(Some(projection))?
            .with_limit(self.limit)
            .with_expr_adapter(Some(Arc::clone(&layout.columns) as _))
            .build())
    }
}

fn assumed_bytes(field: &Field) -> f64 {
    field.data_type().primitive_width().unwrap_or(16) as f64
}
