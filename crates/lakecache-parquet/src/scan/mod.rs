//! A stream of one file's rows: several readers, one read-ahead cache, batches in order.

mod readers;
mod rounds;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::{ArrowError, SchemaRef};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::errors::Result;

use self::rounds::{Filter, Rounds};
use crate::footer::without_panic;
use crate::open_file::OpenFile;
use crate::reader::ParquetReader;
use crate::settings::ParquetSettings;

/// The choices for a [`BatchStream`]. [`ParquetFile::scan`](crate::ParquetFile::scan) makes one.
#[derive(Debug)]
#[must_use]
pub struct ParquetScan {
    file: OpenFile,
    projection: ProjectionMask,
    filter: Option<Filter>,
    row_groups: Option<Vec<usize>>,
    batch_size: usize,
    readers: Option<usize>,
}

impl ParquetScan {
    pub(crate) fn new(file: OpenFile) -> Self {
        Self {
            file,
            projection: ProjectionMask::all(),
            filter: None,
            row_groups: None,
            batch_size: 8192,
            readers: None,
        }
    }

    /// The columns to return, as a mask made from this file's schema. All by default.
    pub fn with_projection(self, projection: ProjectionMask) -> Self {
        Self { projection, ..self }
    }

    /// Keeps the rows for which `predicate`, given batches of `columns`, is true. A null is false.
    ///
    /// Those columns are read in one round. The next reads the rest, and only the row groups and pages
    /// that hold a row that was kept.
    pub fn with_filter(
        self,
        columns: ProjectionMask,
        predicate: impl Fn(&RecordBatch) -> Result<BooleanArray, ArrowError> + Send + Sync + 'static,
    ) -> Self {
        Self { filter: Some(Filter { columns, predicate: Box::new(predicate) }), ..self }
    }

    /// The row groups to read, in the order given. By default all, in the order of the file.
    pub fn with_row_groups(self, row_groups: Vec<usize>) -> Self {
        Self { row_groups: Some(row_groups), ..self }
    }

    /// The most rows in a batch, 8192 by default. A batch does not span row groups.
    pub fn with_batch_size(self, rows: usize) -> Self {
        Self { batch_size: rows.max(1), ..self }
    }

    /// How many row groups are decoded at once, each in a task. By default `prefetch_max_parallel_num`.
    pub fn with_readers(self, readers: usize) -> Self {
        Self { readers: Some(readers), ..self }
    }

    /// Reads the metadata. No data is read until the stream is polled, inside a tokio runtime.
    pub async fn build(self) -> Result<BatchStream> {
        let Self { file, projection, filter, row_groups, batch_size, readers } = self;
        let count = file.footer().await?.metadata.num_row_groups();
        let row_groups = row_groups.unwrap_or_else(|| (0..count).collect());
        let mut columns = projection.clone();
        if let Some(filter) = &filter {
            columns.union(&filter.columns);
        }
        let chunks = file.chunks(&row_groups, &columns).await?;
        let layout = file.layout(Some(&chunks)).await?;
        if chunks.first().is_some_and(|&chunk| !layout.is_decompressed(chunk)) {
            let outline = &layout.footer.outline;
            let stored =
                lakecache::Layout::new(file.source.size(), outline.columns.clone(), outline.chunks.clone());
            stored.inspect(|stored| file.source.given.announce_scan(stored, &chunks));
        }

        let named = |error| file.source.error(error);
        let metadata = without_panic(|| {
            ArrowReaderMetadata::try_new(layout.metadata.clone(), ArrowReaderOptions::new())
        })
        .map_err(named)?;
        let builder = ParquetRecordBatchStreamBuilder::new_with_metadata(
            ParquetReader::new(file.clone()),
            metadata.clone(),
        );
        let schema = builder.with_projection(projection.clone()).build().map_err(named)?.schema().clone();
        let settings = file.source.object().settings();
        let readers = readers.unwrap_or(settings.prefetch_max_parallel_num() as usize).max(1);
        let rounds = Arc::new(Rounds { file, metadata, projection, filter, batch_size, readers });
        Ok(BatchStream { schema, batches: Some(rounds.stream(&row_groups)) })
    }
}

/// The rows of a [`ParquetScan`]. It ends after an error. Dropping it ends its readers and their fetches.
#[must_use]
pub struct BatchStream {
    schema: SchemaRef,
    batches: Option<BoxStream<'static, Result<RecordBatch>>>,
}

impl BatchStream {
    /// The schema of its batches.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }
}

impl Stream for BatchStream {
    type Item = Result<RecordBatch>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Some(batches) = &mut self.batches else { return Poll::Ready(None) };
        let item = ready!(batches.poll_next_unpin(cx));
        if !matches!(item, Some(Ok(_))) {
            self.batches = None;
        }
        Poll::Ready(item)
    }
}

impl fmt::Debug for BatchStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BatchStream").field("schema", &self.schema).finish_non_exhaustive()
    }
}
