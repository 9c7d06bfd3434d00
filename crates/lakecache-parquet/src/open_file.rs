//! The state behind a `ParquetFile`, which its readers and scans share.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use lakecache::Held;
use parquet::arrow::ProjectionMask;
use parquet::errors::Result;
use tokio::sync::OnceCell;

use crate::footer::Footer;
use crate::pages::Layout;
use crate::source::Source;

#[derive(Clone)]
pub(crate) struct OpenFile {
    pub source: Arc<Source>,
    footer: Arc<OnceCell<Held<Footer>>>,
    indexed_footer: Arc<OnceCell<Held<Footer>>>,
    /// It is set only once, since an engine may hand one reader's metadata to another.
    layout: Arc<OnceCell<Layout>>,
    pub first_column_moves: Arc<AtomicBool>,
}

impl OpenFile {
    pub fn new(source: Source) -> Self {
        Self {
            source: Arc::new(source),
            footer: Arc::default(),
            indexed_footer: Arc::default(),
            layout: Arc::default(),
            first_column_moves: Arc::default(),
        }
    }

    /// The same file with a layout of its own. No engine sees that, so the first column may move.
    pub fn for_scan(&self) -> Self {
        Self { layout: Arc::default(), first_column_moves: Arc::new(true.into()), ..self.clone() }
    }

    pub async fn footer(&self) -> Result<&Held<Footer>> {
        self.footer.get_or_try_init(|| Footer::load(&self.source)).await
    }

    pub async fn indexed_footer(&self) -> Result<&Held<Footer>> {
        let footer = self.footer().await?;
        self.indexed_footer.get_or_try_init(|| Footer::with_index(footer, &self.source)).await
    }

    /// The first call sets the layout, with those of the sorted `chunks`, or of all, that are cached decompressed.
    pub async fn layout(&self, chunks: Option<&[usize]>) -> Result<&Layout> {
        let build = || async {
            let footer = self.indexed_footer().await?.clone();
            Layout::new(self.source.object(), footer, chunks, self.first_column_moves.load(Relaxed))
        };
        self.layout.get_or_try_init(build).await
    }

    pub fn layout_if_set(&self) -> Option<&Layout> {
        self.layout.get()
    }

    /// The sorted numbers of these chunks.
    pub async fn chunks(&self, row_groups: &[usize], columns: &ProjectionMask) -> Result<Vec<usize>> {
        let footer = self.footer().await?;
        let count = footer.metadata.num_row_groups();
        if let Some(missing) = row_groups.iter().find(|&&row_group| row_group >= count) {
            return Err(self.source.error(format!("it has no row group {missing}: there are {count}")));
        }
        let width = footer.outline.columns.len();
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

impl fmt::Debug for OpenFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.source.object().key().fmt(f)
    }
}
