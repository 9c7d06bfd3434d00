//! One open Parquet file, and what its readers share.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lakecache::{Held, Object, ReadAheadMetrics, ReadOptions};
use parquet::arrow::ProjectionMask;
use parquet::errors::Result;
use parquet::file::metadata::ParquetMetaData;
use tokio::sync::OnceCell;

use crate::footer::Footer;
use crate::pages::Layout;
use crate::source::Source;
use crate::{ParquetReader, ParquetScan};

/// One version of a Parquet file, open for a query.
///
/// Its clones, readers and scans share one [`ReadAheadCache`](lakecache::ReadAheadCache) and one parsed
/// footer. Opening costs no I/O, so open a file for each query and drop it afterwards: until then it holds on
/// to its read-ahead and to the decompressed pages that its readers were shown.
///
/// An error from the cache or the origin is a `ParquetError::External` that holds a [`lakecache::Error`].
#[derive(Clone)]
pub struct ParquetFile {
    shared: Arc<Shared>,
    view: Arc<View>,
}

struct Shared {
    source: Source,
    footer: OnceCell<Held<Footer>>,
    indexed: OnceCell<Held<Footer>>,
}

/// The chunk offsets that readers are given. They are set once, since an engine may share metadata between readers.
#[derive(Default)]
struct View {
    layout: OnceCell<Layout>,
    first_column_moves: AtomicBool,
}

impl ParquetFile {
    /// Opens `object`, to be read with its options.
    pub fn new(object: Object) -> Self {
        Self::with_metadata_options(object, ReadOptions::default())
    }

    /// Like [`new`](Self::new), but `metadata` overrides the options for the footer, the page index and bloom
    /// filters: a scan that does not populate the cache can still keep those.
    pub fn with_metadata_options(object: Object, metadata: ReadOptions) -> Self {
        let shared = Shared {
            source: Source::new(object, metadata),
            footer: OnceCell::new(),
            indexed: OnceCell::new(),
        };
        Self { shared: Arc::new(shared), view: Arc::default() }
    }

    /// The file's real footer. It includes the page index only if that is already cached.
    pub async fn footer(&self) -> Result<Arc<ParquetMetaData>> {
        Ok(self.load_footer().await?.metadata.clone())
    }

    /// The footer as the file has it, with the page index unless that is missing, damaged or over 64 MiB.
    pub async fn metadata(&self) -> Result<Arc<ParquetMetaData>> {
        Ok(self.load_indexed().await?.metadata.clone())
    }

    /// A reader for the parquet crate, or for an engine built on it.
    pub fn reader(&self) -> ParquetReader {
        ParquetReader::new(self.clone())
    }

    /// Sets up a stream of the file's rows, decoded in parallel. Scans of one `ParquetFile` take turns at
    /// its read-ahead, so open the file again for one that runs beside another.
    pub fn scan(&self) -> ParquetScan {
        let view = View { layout: OnceCell::new(), first_column_moves: true.into() };
        ParquetScan::new(Self { shared: self.shared.clone(), view: Arc::new(view) })
    }

    /// Tells the file what its [readers](Self::reader) will read, so that the first of their reads starts the
    /// rest. It replaces the previous plan, and reads only metadata. Reads outside the plan work too.
    ///
    /// Called before a reader's `get_metadata`, it also keeps other chunks' decompressed pages from being
    /// held and promoted.
    pub async fn plan(&self, row_groups: &[usize], columns: &ProjectionMask) -> Result<()> {
        let chunks = self.chunks(row_groups, columns).await?;
        let layout = self.layout(Some(&chunks)).await?;
        let compressed = chunks.into_iter().filter(|&chunk| !layout.has_image(chunk));
        self.source().plan(compressed.map(|chunk| layout.footer.outline.chunks[chunk].clone()))
    }

    /// Fixes the readers' layout, with images of these chunks only, and plans nothing.
    #[doc(hidden)]
    pub async fn select(&self, row_groups: &[usize], columns: &ProjectionMask) -> Result<()> {
        self.layout(Some(&self.chunks(row_groups, columns).await?)).await.map(drop)
    }

    /// Lets readers have the first column decompressed too. That moves it, so call this only if nothing
    /// assigns row groups to splits by their offsets, and before the layout is fixed.
    #[doc(hidden)]
    pub fn allow_moving_first_column(&self) {
        self.view.first_column_moves.store(true, Relaxed);
    }

    /// The bytes that a query on these row groups and columns reads: their chunks and bloom filters, the page
    /// index and the footer. Sorted and disjoint.
    #[doc(hidden)]
    pub async fn byte_ranges(
        &self,
        row_groups: &[usize],
        columns: &ProjectionMask,
    ) -> Result<Vec<Range<u64>>> {
        let chunks = self.chunks(row_groups, columns).await?;
        Ok(self.load_footer().await?.outline.ranges_for(|chunk| chunks.binary_search(&chunk).is_ok()))
    }

    /// The metrics of the file's read-ahead cache. Reads of blocks that were already cached bypass it.
    pub fn read_ahead_metrics(&self) -> ReadAheadMetrics {
        self.source().read_ahead.metrics()
    }

    pub(crate) fn source(&self) -> &Source {
        &self.shared.source
    }

    pub(crate) async fn load_footer(&self) -> Result<&Held<Footer>> {
        self.shared.footer.get_or_try_init(|| Footer::load(self.source())).await
    }

    async fn load_indexed(&self) -> Result<&Held<Footer>> {
        let footer = self.load_footer().await?;
        self.shared.indexed.get_or_try_init(|| Footer::with_index(footer, self.source())).await
    }

    /// The layout, fixed now if it was not: with the cached images of the sorted `chunks`, or of all.
    pub(crate) async fn layout(&self, chunks: Option<&[usize]>) -> Result<&Layout> {
        let fix = || async {
            let footer = self.load_indexed().await?.clone();
            Layout::new(self.source().object(), footer, chunks, self.view.first_column_moves.load(Relaxed))
        };
        self.view.layout.get_or_try_init(fix).await
    }

    pub(crate) fn fixed_layout(&self) -> Option<&Layout> {
        self.view.layout.get()
    }

    /// The sorted numbers of these chunks.
    pub(crate) async fn chunks(&self, row_groups: &[usize], columns: &ProjectionMask) -> Result<Vec<usize>> {
        let footer = self.load_footer().await?;
        let (count, width) = (footer.metadata.num_row_groups(), footer.outline.columns.len());
        if let Some(missing) = row_groups.iter().find(|&&row_group| row_group >= count) {
            return Err(self.source().error(format!("it has no row group {missing}: there are {count}")));
        }
        let leaves: Vec<_> = (0..width).filter(|&leaf| columns.leaf_included(leaf)).collect();
        let mut chunks: Vec<_> = row_groups
            .iter()
            .flat_map(|row_group| leaves.iter().map(move |leaf| row_group * width + leaf))
            .collect();
        chunks.sort_unstable();
        chunks.dedup();
        Ok(chunks)
    }
}

impl fmt::Debug for ParquetFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ParquetFile").field(&self.source().object().key()).finish()
    }
}
