//! What planning takes from a Parquet footer. It is kept in the memory tier with the file's version.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::common::stats::Precision;
use datafusion::common::{ColumnStatistics, Statistics};
use datafusion::datasource::physical_plan::parquet::metadata::DFParquetMetadata;
use datafusion::error::Result;
use datafusion::parquet::arrow::parquet_column;
use datafusion::parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use lakecache::Counter;
use lakecache_parquet::ParquetFile;

use super::calendar;
use super::columns::ColumnMap;
use super::pruning::trusted;
use super::types::arrow_schema;
use crate::storage::{File, Reads, cannot_read};

/// The version of a file, attached to each of DataFusion's splits of it.
pub(crate) struct ScanFile {
    pub file: File,
    /// Of a Parquet file, or the stripes of an ORC file.
    pub row_groups: Option<Arc<[RowGroup]>>,
}

/// Footers that planning reads at once.
pub(crate) const CONCURRENT_FOOTERS: usize = 32;

async fn read_footer(reads: &Reads, file: &File) -> Result<Arc<ParquetMetaData>> {
    let parquet = ParquetFile::new(reads.open(file));
    let footer = parquet.footer().await;
    reads.add_read_ahead(&parquet.read_ahead_metrics());
    footer.map_err(|error| cannot_read(&file.location, error.into()))
}

pub(crate) async fn read_schema(reads: &Reads, file: &File) -> Result<Schema> {
    arrow_schema(&*read_footer(reads, file).await?).map_err(|error| cannot_read(&file.location, error.into()))
}

/// The schema of each file that is Parquet and that we could decode ourselves.
pub(crate) async fn read_schemas(reads: &Reads, files: Vec<Option<File>>) -> Result<Vec<Option<Schema>>> {
    use futures::{StreamExt, TryStreamExt};
    let read = |file: Option<File>| async move {
        let Some(file) = file else { return Ok(None) };
        read_schema(reads, &file).await.map(Some)
    };
    futures::stream::iter(files).map(read).buffered(CONCURRENT_FOOTERS).try_collect().await
}

#[derive(Debug, Clone)]
pub(crate) struct Summary {
    /// Of the table's stored columns.
    pub statistics: Arc<Statistics>,
    pub row_groups: Arc<[RowGroup]>,
    /// The table's columns in which this file has dates that would be misread.
    pub misread_columns: Vec<String>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct RowGroup {
    pub offset: i64,
    pub rows: usize,
}

/// Summarises files for one table.
pub(crate) struct Summariser<'a> {
    schema: &'a SchemaRef,
    columns: &'a ColumnMap,
    /// Tells apart the tables that read the same file.
    fingerprint: u64,
}

impl<'a> Summariser<'a> {
    pub fn new(schema: &'a SchemaRef, columns: &'a ColumnMap) -> Self {
        let mut hasher = DefaultHasher::new();
        for field in schema.fields() {
            (field.name(), field.data_type(), columns.stored.get(field.name())).hash(&mut hasher);
        }
        Self { schema, columns, fingerprint: hasher.finish() }
    }

    pub async fn summarise(&self, reads: &Reads, file: &File) -> Result<Summary> {
        let object = reads.open(file);
        let cached = object.options().scan && object.options().file_metacache && object.is_cacheable();
        if cached && let Some(summary) = object.derived::<Summary>(self.fingerprint) {
            object.count(Counter::FooterCacheHits, 1);
            return Ok(Summary::clone(&summary));
        }
        let footer = read_footer(reads, file).await?;
        let summary =
            self.of_footer(&*trusted(footer)?).map_err(|error| cannot_read(&file.location, error))?;
        if cached {
            let column = |column: &ColumnStatistics| {
                let bounds = [&column.min_value, &column.max_value].map(|bound| bound.get_value());
                size_of::<ColumnStatistics>()
                    + bounds.iter().flatten().map(|value| value.size()).sum::<usize>()
            };
            let columns: usize = summary.statistics.column_statistics.iter().map(column).sum();
            let weight = columns + size_of_val(&*summary.row_groups);
            object.keep_derived(self.fingerprint, summary.clone(), weight as u64);
        }
        Ok(summary)
    }

    fn of_footer(&self, footer: &ParquetMetaData) -> Result<Summary> {
        let file = arrow_schema(footer)?;
        let stored = self.columns.as_stored(self.schema, &file);
        let mut statistics = DFParquetMetadata::statistics_from_parquet_metadata(footer, &stored)?;
        // A cast need not keep the order of values, and DataFusion answers min and max from these.
        for (field, column) in stored.fields().iter().zip(&mut statistics.column_statistics) {
            let cast = file.field_with_name(field.name()).is_ok_and(|own| {
                let own = own.data_type();
                let wanted = field.data_type();
                own != wanted && !(own.is_string() && wanted.is_string())
            });
            if cast {
                *column = ColumnStatistics::new_unknown().with_byte_size(column.byte_size);
            } else if let Some((leaf, _)) =
                parquet_column(footer.file_metadata().schema_descr(), &file, field.name())
            {
                keep_proven(column, footer, leaf, field.data_type().is_floating());
            }
        }
        let row_group = |group: &RowGroupMetaData| {
            let first = group.columns().first();
            let offset =
                first.map_or(0, |first| first.dictionary_page_offset().unwrap_or(first.data_page_offset()));
            RowGroup { offset, rows: group.num_rows().max(0) as usize }
        };
        let row_groups = footer.row_groups().iter().map(row_group).collect();
        let early = calendar::early_columns(footer);
        let names = self.schema.fields().iter().map(|field| field.name());
        let is_early = |name: &&String| {
            !early.is_empty() && self.columns.find(name, &file).is_some_and(|root| early.contains(&root))
        };
        let misread_columns = names.filter(is_early).cloned().collect();
        Ok(Summary { statistics: Arc::new(statistics), row_groups, misread_columns })
    }
}

/// DataFusion sums up the row groups that have statistics, calls the result exact, and answers queries from it.
fn keep_proven(column: &mut ColumnStatistics, footer: &ParquetMetaData, leaf: usize, is_float: bool) {
    // Bounds leave out NaN.
    let mut has_bounds = !is_float;
    for group in footer.row_groups().iter().filter(|group| group.num_rows() > 0) {
        let statistics = group.column(leaf).statistics();
        let nulls = statistics.and_then(|own| own.null_count_opt());
        if nulls.is_none() {
            column.null_count = Precision::Absent;
        }
        has_bounds &= nulls == Some(group.num_rows() as u64)
            || statistics.is_some_and(|own| own.min_bytes_opt().is_some() && own.max_bytes_opt().is_some());
    }
    if !has_bounds {
        column.min_value = column.min_value.clone().to_inexact();
        column.max_value = column.max_value.clone().to_inexact();
    }
    // Some writers store an estimate.
    column.distinct_count = column.distinct_count.to_inexact();
}
