//! Decodes one Parquet file from its start to its end, for a table format that must see the rows itself.
//!
//! Columns are matched, converted and checked as in a scan. Nothing is pruned.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use datafusion::physical_expr::PhysicalExprRef;
use datafusion::physical_expr::expressions::{Column, lit};
use futures::StreamExt;
use lakecache::Object;
use lakecache_parquet::ParquetFile;

use super::calendar::{early_columns, too_early};
use super::columns::ColumnMap;
use super::selection::skipping;
use super::snapshot::Batches;
use super::types::{arrow_schema, for_decoder};
use crate::storage::Reads;

const BATCH_ROWS: usize = 8192;

/// One column to return. Several may come from the same column of the file.
#[derive(Clone)]
pub(crate) struct WantedColumn {
    pub field: FieldRef,
    /// How files know it.
    pub stored: Arc<ColumnMap>,
    /// A value that stands in for the file's.
    pub constant: Option<ScalarValue>,
}

impl WantedColumn {
    pub fn position_in(&self, file: &Schema) -> Option<usize> {
        self.stored.find(self.field.name(), file)
    }

    fn expression(&self, file: &SchemaRef) -> Result<PhysicalExprRef> {
        if let Some(value) = &self.constant {
            return Ok(lit(value.clone()));
        }
        let table = Arc::new(Schema::new([Arc::clone(&self.field)]));
        self.stored.adapter(table, Arc::clone(file))?.rewrite(Arc::new(Column::new(self.field.name(), 0)))
    }
}

/// Reports its read-ahead when it is dropped.
struct OpenFile {
    parquet: ParquetFile,
    reads: Arc<Reads>,
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        self.reads.add_read_ahead(&self.parquet.read_ahead_metrics());
    }
}

/// `columns` is not empty. `deleted_rows` are sorted and distinct, and are left out.
pub(crate) async fn read_in_order(
    reads: &Arc<Reads>,
    object: Object,
    columns: &[WantedColumn],
    deleted_rows: &[u64],
) -> Result<Batches> {
    let parquet = ParquetFile::with_metadata_options(object, reads.options.clone());
    let file = OpenFile { parquet, reads: Arc::clone(reads) };
    let footer = file.parquet.footer().await?;
    let stored = arrow_schema(&footer)?;
    let mut roots: Vec<_> = columns.iter().filter_map(|column| column.position_in(&stored)).collect();
    roots.sort_unstable();
    roots.dedup();
    if let Some(&root) = early_columns(&footer).iter().find(|root| roots.contains(root)) {
        return Err(too_early(stored.field(root).name()));
    }
    let decoded = Arc::new(stored.project(&roots)?);
    let expressions: Vec<_> =
        columns.iter().map(|column| column.expression(&decoded)).collect::<Result<_>>()?;

    let row_groups: Vec<_> = (0..footer.num_row_groups()).collect();
    let mask = ProjectionMask::roots(footer.file_metadata().schema_descr(), roots);
    file.parquet.select(&row_groups, &mask).await?;
    let mut reader = file.parquet.reader();
    let layout = for_decoder(reader.get_metadata(None).await?)?;
    file.parquet.plan(&row_groups, &mask).await?;
    let metadata = ArrowReaderMetadata::try_new(layout, ArrowReaderOptions::new())?;
    let mut decoder = ParquetRecordBatchStreamBuilder::new_with_metadata(reader, metadata)
        .with_projection(mask)
        .with_batch_size(BATCH_ROWS);
    if !deleted_rows.is_empty() {
        let rows = footer.row_groups().iter().map(|group| group.num_rows().max(0) as u64).sum();
        decoder = decoder.with_row_selection(skipping(0..rows, deleted_rows));
    }

    let schema = Arc::new(Schema::new(columns.iter().map(|own| Arc::clone(&own.field)).collect::<Vec<_>>()));
    let batches = decoder.build()?.map(move |batch| {
        let _open = &file;
        let batch = batch?;
        let evaluate =
            |expression: &PhysicalExprRef| expression.evaluate(&batch)?.into_array(batch.num_rows());
        Ok(RecordBatch::try_new(
            Arc::clone(&schema),
            expressions.iter().map(evaluate).collect::<Result<_>>()?,
        )?)
    });
    Ok(batches.boxed())
}
