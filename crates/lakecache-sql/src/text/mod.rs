//! Reads CSV and JSON files.
//!
//! A value is read exactly, or it is an error that names its line and column. Arrow's readers would cut fractions
//! and times, accept a quote that is never closed, and match columns by position or by exact name.

mod csv;
mod format;
mod hive;
mod infer;
mod input;
mod json;
mod records;
mod values;

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use futures::stream::BoxStream;
use lakecache::Object;

pub(crate) use format::{HiveDialect, TextFormat, ValueFormat, compression_of};
pub(crate) use infer::{find_other_names, infer_columns};
pub(crate) use values::parse_column;

/// Reads some columns of a table's files.
pub(crate) struct TextReader {
    pub format: Arc<TextFormat>,
    /// The columns that the files store.
    pub schema: SchemaRef,
    /// The positions in `schema` of the columns to return.
    pub projection: Vec<usize>,
    pub batch_rows: usize,
}

impl TextReader {
    /// Returns the rows that begin in `range`. A file that cannot be split goes whole to the range that has its
    /// first byte.
    pub async fn read(
        &self,
        file: Object,
        range: Range<u64>,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let format = Arc::clone(&self.format);
        let projected = Arc::new(self.schema.project(&self.projection)?);
        if format.hive.is_some() {
            return hive::read(file, range, &format, &self.schema, projected, self.batch_rows).await;
        } else if format.csv.is_none() {
            return json::read(file, range, format, &self.schema, projected, self.batch_rows).await;
        }
        csv::read(file, range, format, &self.schema, projected, self.batch_rows).await
    }
}
