//! The rounds of read-ahead behind a scan: one for the filter's columns, and one for the rest.
//!
//! What the first round leaves for the second is held in memory, so a large file alternates between the two,
//! one window of row groups at a time.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, BooleanArray, RecordBatch};
use arrow_schema::ArrowError;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, RowSelection};
use parquet::arrow::push_decoder::{ParquetPushDecoder, ParquetPushDecoderBuilder};
use parquet::errors::Result;

use super::readers::{Output, in_order};
use crate::footer::without_panic;
use crate::open_file::OpenFile;
use crate::reader::ParquetReader;

/// A window ends once it has this many bytes in the filter's chunks, or this many rows.
const WINDOW_BYTES: i64 = 64 << 20;
const WINDOW_ROWS: i64 = 8 << 20;

type Predicate = dyn Fn(&RecordBatch) -> Result<BooleanArray, ArrowError> + Send + Sync;

pub(super) struct Filter {
    pub columns: ProjectionMask,
    pub predicate: Box<Predicate>,
}

impl fmt::Debug for Filter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.columns.fmt(f)
    }
}

pub(super) struct Rounds {
    pub file: OpenFile,
    pub metadata: ArrowReaderMetadata,
    pub projection: ProjectionMask,
    pub filter: Option<Filter>,
    pub batch_size: usize,
    pub readers: usize,
}

/// One row group's part in a round.
struct Job {
    row_group: usize,
    /// `None` is all rows.
    rows: Option<RowSelection>,
    /// The chunks that the previous round read and this one needs too.
    already_read: Vec<(Range<u64>, Bytes)>,
}

impl Rounds {
    pub fn stream(self: Arc<Self>, row_groups: &[usize]) -> BoxStream<'static, Result<RecordBatch>> {
        stream::iter(self.windows(row_groups))
            .then(move |jobs| self.clone().read_window(jobs))
            .try_flatten()
            .boxed()
    }

    fn windows(&self, row_groups: &[usize]) -> Vec<Vec<Job>> {
        let mut windows = Vec::<Vec<Job>>::new();
        let mut bytes = 0_i64;
        let mut rows = 0_i64;
        for &row_group in row_groups {
            let job = Job { row_group, rows: None, already_read: Vec::new() };
            match windows.last_mut() {
                Some(window) if bytes < WINDOW_BYTES && rows < WINDOW_ROWS => window.push(job),
                _ => {
                    bytes = 0;
                    rows = 0;
                    windows.push(vec![job]);
                }
            }
            if let Some(filter) = &self.filter {
                let metadata = self.metadata.metadata().row_group(row_group);
                let columns = metadata
                    .columns()
                    .iter()
                    .enumerate()
                    .filter(|&(leaf, _)| filter.columns.leaf_included(leaf));
                bytes = columns.fold(bytes, |sum, (_, column)| sum.saturating_add(column.compressed_size()));
                rows = rows.saturating_add(metadata.num_rows());
            }
        }
        windows
    }

    async fn read_window(
        self: Arc<Self>,
        mut jobs: Vec<Job>,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let file = self.file.clone();
        let readers = self.readers;
        if let Some(filter) = &self.filter {
            self.plan(&jobs, &filter.columns)?;
            let rounds = self.clone();
            let matching =
                in_order(file.clone(), jobs, readers, move |job, output| rounds.clone().select(job, output));
            jobs = matching.boxed().try_collect().await?;
        }
        self.plan(&jobs, &self.projection)?;
        Ok(in_order(file, jobs, readers, move |job, output| self.clone().decode(job, output)).boxed())
    }

    /// Registers exactly what the decoders will ask for.
    fn plan(&self, jobs: &[Job], columns: &ProjectionMask) -> Result<()> {
        let mut ranges = Vec::new();
        for job in jobs {
            let mut decoder = self.decoder(job, columns)?;
            // If the file is damaged, the job's own decoder reports that later.
            if let Ok(DecodeResult::NeedsData(needed)) = without_panic(|| decoder.try_next_reader()) {
                ranges.extend(needed);
            }
        }
        self.file.source.plan(ranges)
    }

    fn decoder(&self, job: &Job, columns: &ProjectionMask) -> Result<ParquetPushDecoder> {
        let mut builder = ParquetPushDecoderBuilder::new_with_metadata(self.metadata.clone())
            .with_row_groups(vec![job.row_group])
            .with_projection(columns.clone())
            .with_batch_size(self.batch_size);
        if let Some(rows) = &job.rows {
            builder = builder.with_row_selection(rows.clone());
        }
        let mut decoder = builder.build().map_err(|error| self.file.source.error(error))?;
        job.already_read
            .iter()
            .try_for_each(|(range, bytes)| decoder.push_range(range.clone(), bytes.clone()))?;
        Ok(decoder)
    }

    /// The decoder's next batch. What it had to read is added to `read`.
    async fn next_batch(
        &self,
        decoder: &mut ParquetPushDecoder,
        read: &mut Vec<(Range<u64>, Bytes)>,
    ) -> Result<Option<RecordBatch>> {
        loop {
            match decoder.try_decode().map_err(|error| self.file.source.error(error))? {
                DecodeResult::Data(batch) => return Ok(Some(batch)),
                DecodeResult::Finished => return Ok(None),
                DecodeResult::NeedsData(ranges) => {
                    let bytes = ParquetReader::new(self.file.clone()).read(&ranges).await?;
                    read.extend(ranges.iter().cloned().zip(bytes.iter().cloned()));
                    decoder.push_ranges(ranges, bytes)?;
                }
            }
        }
    }

    /// The first round for one row group. It sends the second round's job, if any row is kept.
    async fn select(self: Arc<Self>, mut job: Job, output: Output<Job>) -> Result<()> {
        let Some(filter) = &self.filter else { return Ok(()) };
        let mut decoder = self.decoder(&job, &filter.columns)?;
        let mut answers = Vec::new();
        while let Some(batch) = self.next_batch(&mut decoder, &mut job.already_read).await? {
            let answer = (filter.predicate)(&batch)?;
            if answer.len() != batch.num_rows() {
                let message =
                    format!("the filter gave {} answers for {} rows", answer.len(), batch.num_rows());
                return Err(self.file.source.error(message));
            }
            let known = answer.nulls().map(|nulls| BooleanArray::new(answer.values() & nulls.inner(), None));
            answers.push(known.unwrap_or(answer));
            tokio::task::yield_now().await;
        }
        let rows = RowSelection::from_filters(&answers);
        if rows.selects_any() {
            let mut leaves = 0..self.metadata.parquet_schema().num_columns();
            if !leaves.any(|leaf| filter.columns.leaf_included(leaf) && self.projection.leaf_included(leaf)) {
                job.already_read.clear();
            }
            job.rows = (rows.skipped_row_count() > 0).then_some(rows);
            output.send(job, 0).await;
        }
        Ok(())
    }

    async fn decode(self: Arc<Self>, job: Job, output: Output<RecordBatch>) -> Result<()> {
        let mut decoder = self.decoder(&job, &self.projection)?;
        while let Some(batch) = self.next_batch(&mut decoder, &mut Vec::new()).await? {
            let bytes = batch.get_array_memory_size();
            output.send(batch, bytes).await;
        }
        Ok(())
    }
}

impl Drop for Rounds {
    fn drop(&mut self) {
        self.file.source.read_ahead.reset();
    }
}
