//! Gives DataFusion's Parquet decoder the cache's reader, and tells that reader what to read ahead.
//!
//! Read-ahead starts with the first request for nearly whole column chunks, and covers the same columns of
//! the row groups still to come. So a scan that the page index narrows to a few pages fetches only those.

use std::ops::Range;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use datafusion::common::internal_err;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::ParquetAccessPlan;
use datafusion::datasource::physical_plan::{ParquetFileMetrics, ParquetFileReaderFactory};
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::ArrowReaderOptions;
use datafusion::parquet::arrow::async_reader::AsyncFileReader;
use datafusion::parquet::errors::{ParquetError, Result};
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet};
use futures::FutureExt;
use futures::future::BoxFuture;
use lakecache::{Object, ReadOptions};
use lakecache_parquet::{ParquetFile, ParquetReader};
use object_store::path::Path;
use parking_lot::Mutex;

use super::footer::ScanFile;
use super::next_files::{self, NextFiles};
use super::pruning::trusted;
use super::selection::ReadRequest;
use super::types::for_decoder;
use crate::storage::Reads;

/// Attached to each split, since DataFusion opens a second reader for it after reading bloom filters.
#[derive(Default)]
pub(super) struct SharedSplit(Mutex<Weak<Split>>);

#[derive(Debug, Clone)]
pub(super) struct ReaderFactory {
    pub reads: Arc<Reads>,
    pub data_options: ReadOptions,
    pub wanted: Arc<ReadRequest>,
    /// A scan with a limit will probably stop early.
    pub reads_ahead: bool,
    pub next_files: Arc<NextFiles>,
}

struct Split {
    scan: ReaderFactory,
    path: Path,
    object: Object,
    file: ParquetFile,
    access_plan: Option<ParquetAccessPlan>,
    /// The layout that the decoder sees and the row groups that it will read, until read-ahead starts.
    upcoming: Mutex<Option<(Arc<ParquetMetaData>, Vec<usize>)>>,
}

impl ParquetFileReaderFactory for ReaderFactory {
    fn create_reader(
        &self,
        partition: usize,
        file: PartitionedFile,
        _: Option<usize>,
        metrics: &ExecutionPlanMetricsSet,
    ) -> datafusion::error::Result<Box<dyn AsyncFileReader + Send>> {
        let (Some(scanned), Some(shared)) = (file.extension::<ScanFile>(), file.extension::<SharedSplit>())
        else {
            return internal_err!("{} lost its version", file.path());
        };
        self.reads.set_current(&scanned.file.location);
        let mut shared = shared.0.lock();
        let split = shared.upgrade().unwrap_or_else(|| {
            let object = self.reads.open(&scanned.file).with_options(self.data_options.clone());
            let parquet = ParquetFile::with_metadata_options(object.clone(), self.reads.options.clone());
            parquet.allow_moving_first_column();
            Arc::new(Split {
                scan: self.clone(),
                path: file.path().clone(),
                object,
                file: parquet,
                access_plan: file.extension::<ParquetAccessPlan>().cloned(),
                upcoming: Mutex::default(),
            })
        });
        *shared = Arc::downgrade(&split);
        let scanned_bytes = ParquetFileMetrics::new(partition, file.path().as_ref(), metrics).bytes_scanned;
        Ok(Box::new(Reader { inner: split.file.reader(), split, scanned_bytes }))
    }
}

impl Split {
    async fn read_ahead_from(&self, request: &[Range<u64>]) -> Result<()> {
        let plan =
            self.upcoming.lock().as_ref().and_then(|(layout, groups)| continuation(layout, groups, request));
        let Some((row_groups, columns)) = plan else { return Ok(()) };
        *self.upcoming.lock() = None;
        // Ranges past the file's end are of decompressed pages.
        let is_missing = |range: &Range<u64>| {
            range.end <= self.object.size() && !self.object.is_cached_or_fetching(range.clone())
        };
        let ReaderFactory { reads, data_options, wanted, next_files, .. } = &self.scan;
        let next = next_files.after(&self.path, || request.iter().any(is_missing));
        self.file.plan(&row_groups, &columns).await?;
        for split in next {
            // A file that cannot be read fails the scan when its turn comes.
            let _ = next_files::prefetch(split, reads, data_options, wanted).await;
        }
        Ok(())
    }
}

/// If `request` is for most of some chunks of one of `groups`: those columns, from that row group on.
///
/// Once the page index has been consulted, the decoder asks page by page, even for all pages.
fn continuation(
    layout: &ParquetMetaData,
    groups: &[usize],
    request: &[Range<u64>],
) -> Option<(Vec<usize>, ProjectionMask)> {
    groups.iter().enumerate().find_map(|(position, &group)| {
        let chunks = layout.row_group(group).columns();
        let leaf = |range: &Range<u64>| {
            chunks.iter().position(|chunk| {
                let (start, length) = chunk.byte_range();
                start <= range.start && range.end.saturating_sub(start) <= length
            })
        };
        let mut leaves: Vec<_> = request.iter().map(leaf).collect::<Option<_>>()?;
        leaves.sort_unstable();
        leaves.dedup();
        let asked: u64 = request.iter().map(|range| range.end.saturating_sub(range.start)).sum();
        let whole: u64 = leaves.iter().map(|&leaf| chunks[leaf].byte_range().1).sum();
        if whole == 0 || asked < whole - whole / 8 {
            return None;
        }
        Some((
            groups[position..].to_vec(),
            ProjectionMask::leaves(layout.file_metadata().schema_descr(), leaves),
        ))
    })
}

impl Drop for Split {
    fn drop(&mut self) {
        self.scan.reads.add_read_ahead(&self.file.read_ahead_metrics());
    }
}

struct Reader {
    inner: ParquetReader,
    split: Arc<Split>,
    scanned_bytes: Count,
}

impl AsyncFileReader for Reader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, Result<Bytes>> {
        self.scanned_bytes.add(range.end.saturating_sub(range.start) as usize);
        self.inner.get_bytes(range)
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, Result<Vec<Bytes>>> {
        async move {
            self.split.read_ahead_from(&ranges).await?;
            let pieces = self.inner.get_byte_ranges(ranges).await?;
            self.scanned_bytes.add(pieces.iter().map(Bytes::len).sum());
            Ok(pieces)
        }
        .boxed()
    }

    fn get_metadata<'a>(
        &'a mut self,
        options: Option<&'a ArrowReaderOptions>,
    ) -> BoxFuture<'a, Result<Arc<ParquetMetaData>>> {
        async move {
            let split = &self.split;
            let footer = trusted(split.file.footer().await?)?;
            let plan =
                split.access_plan.clone().unwrap_or(ParquetAccessPlan::new_all(footer.num_row_groups()));
            let selection =
                split.scan.wanted.select(&footer, plan).map_err(|e| ParquetError::External(e.into()))?;
            split.file.select(&selection.row_groups, &selection.columns).await?;
            let layout = self.inner.get_metadata(options).await?;
            if split.scan.reads_ahead && !selection.has_bloom_filters {
                *split.upcoming.lock() = Some((Arc::clone(&layout), selection.row_groups));
            }
            for_decoder(trusted(layout)?)
        }
        .boxed()
    }
}
