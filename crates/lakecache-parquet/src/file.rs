//! The public handle on one open Parquet file.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use lakecache::{Object, ReadAheadMetrics, ReadOptions};
use parquet::arrow::ProjectionMask;
use parquet::errors::Result;
use parquet::file::metadata::ParquetMetaData;

use crate::open_file::OpenFile;
use crate::reader::ParquetReader;
use crate::scan::ParquetScan;
use crate::source::Source;

/// One version of a Parquet file, open for a query.
///
/// Its clones, readers and scans share one [`ReadAheadCache`](lakecache::ReadAheadCache) and one parsed
/// footer. Opening costs no I/O, so open a file for each query and drop it afterwards. Until then it keeps
/// its read-ahead buffers, and the decompressed chunks that its readers may use, in memory.
///
/// An error from the cache or the origin is a `ParquetError::External` that holds a [`lakecache::Error`].
#[derive(Debug, Clone)]
pub struct ParquetFile(OpenFile);

impl ParquetFile {
    /// Opens `object`, to be read with its options.
    pub fn new(object: Object) -> Self {
        Self::with_metadata_options(object, ReadOptions::default())
    }

    /// Like [`new`](Self::new), but `metadata` overrides the options for the footer, the page index and bloom
    /// filters. So a scan that does not populate the cache can still cache those.
    pub fn with_metadata_options(object: Object, metadata: ReadOptions) -> Self {
        Self(OpenFile::new(Source::new(object, metadata)))
    }

    /// The file's real footer. It includes the page index only if that is cached already.
    pub async fn footer(&self) -> Result<Arc<ParquetMetaData>> {
        Ok(self.0.footer().await?.metadata.clone())
    }

    /// The file's real footer, with the page index unless that is missing, damaged or over 64 MiB.
    pub async fn metadata(&self) -> Result<Arc<ParquetMetaData>> {
        Ok(self.0.indexed_footer().await?.metadata.clone())
    }

    /// A reader for the parquet crate, or for an engine built on it.
    pub fn reader(&self) -> ParquetReader {
        ParquetReader::new(self.0.clone())
    }

    /// Sets up a stream of the file's rows, decoded in parallel. Scans of one `ParquetFile` share its
    /// read-ahead and replace each other's plans, so open the file again for a concurrent scan.
    pub fn scan(&self) -> ParquetScan {
        ParquetScan::new(self.0.for_scan())
    }

    /// Tells the file what its [readers](Self::reader) will read, so that the first of their reads starts the
    /// rest. It replaces the previous plan, and reads only metadata. Reads outside the plan work too.
    /// It also does what [`select`](Self::select) does.
    pub async fn plan(&self, row_groups: &[usize], columns: &ProjectionMask) -> Result<()> {
        let chunks = self.0.chunks(row_groups, columns).await?;
        let layout = self.0.layout(Some(&chunks)).await?;
        let compressed = chunks.into_iter().filter(|&chunk| !layout.is_decompressed(chunk));
        self.0.source.plan(compressed.map(|chunk| layout.footer.outline.chunks[chunk].clone()))
    }

    /// Limits the readers' use of the page cache to these chunks, so that others are not kept in memory for them.
    /// It has no effect after a reader's `get_metadata`, or after an earlier call.
    pub async fn select(&self, row_groups: &[usize], columns: &ProjectionMask) -> Result<()> {
        self.0.layout(Some(&self.0.chunks(row_groups, columns).await?)).await.map(drop)
    }

    /// Lets readers use the page cache for the first column too, which changes that column's offsets.
    /// Call this first, and only if nothing assigns row groups to splits by their offsets.
    pub fn allow_moving_first_column(&self) {
        self.0.first_column_moves.store(true, Relaxed);
    }

    /// The bytes that a query on these row groups and columns reads: their chunks and bloom filters, the page
    /// index and the footer. The ranges are sorted and disjoint.
    pub async fn byte_ranges(
        &self,
        row_groups: &[usize],
        columns: &ProjectionMask,
    ) -> Result<Vec<Range<u64>>> {
        let chunks = self.0.chunks(row_groups, columns).await?;
        Ok(self.0.footer().await?.outline.ranges_for(|chunk| chunks.binary_search(&chunk).is_ok()))
    }

    /// What the file's read-ahead cache has done. Reads of cached bytes bypass it.
    pub fn read_ahead_metrics(&self) -> ReadAheadMetrics {
        self.0.source.read_ahead.metrics()
    }
}
