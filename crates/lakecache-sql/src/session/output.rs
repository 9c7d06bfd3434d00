//! What a statement gives back.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::TryStreamExt;

/// The result of one statement.
#[non_exhaustive]
pub enum Output {
    /// Rows, computed as they are read. Dropping the stream cancels the query.
    Rows(SendableRecordBatchStream),
    /// The statement has no result, and has finished.
    #[non_exhaustive]
    Done {
        /// The rows that it wrote or changed.
        affected_rows: u64,
    },
}

impl Output {
    pub(super) const DONE: Self = Self::Done { affected_rows: 0 };

    /// All the rows. A statement without a result has none.
    pub async fn collect(self) -> Result<Vec<RecordBatch>> {
        match self {
            Self::Rows(batches) => batches.try_collect().await,
            Self::Done { .. } => Ok(Vec::new()),
        }
    }

    pub(super) fn of_batch(batch: RecordBatch) -> Self {
        Self::Rows(Box::pin(RecordBatchStreamAdapter::new(
            batch.schema(),
            futures::stream::iter([Ok(batch)]),
        )))
    }

    /// A table of text.
    pub(super) fn of_rows(columns: &[&str], rows: &[Vec<Option<String>>]) -> Result<Self> {
        let fields: Vec<_> = columns.iter().map(|&name| Field::new(name, DataType::Utf8, true)).collect();
        let array = |column: usize| -> ArrayRef {
            Arc::new(rows.iter().map(|row| row[column].as_deref()).collect::<StringArray>())
        };
        let arrays = (0..columns.len()).map(array).collect();
        Ok(Self::of_batch(RecordBatch::try_new(Arc::new(Schema::new(fields)), arrays)?))
    }

    pub(super) fn of_lines(column: &str, lines: impl IntoIterator<Item = String>) -> Result<Self> {
        Self::of_rows(&[column], &lines.into_iter().map(|line| vec![Some(line)]).collect::<Vec<_>>())
    }
}

impl std::fmt::Debug for Output {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Rows(batches) => f.debug_tuple("Rows").field(&batches.schema()).finish(),
            Self::Done { affected_rows } => {
                f.debug_struct("Done").field("affected_rows", affected_rows).finish()
            }
        }
    }
}
