//! Tells the cache's prefetcher where the columns of a Parquet file lie.

use async_trait::async_trait;
use lakecache::{FileBytes, FileLayout, Layout, Result};

use crate::footer::Outline;

/// A larger footer turns prefetch off for its file.
const MAX_FOOTER_BYTES: u64 = 16 << 20;

/// A larger footer is parsed on a thread of its own, so that it does not hold up other reads.
const MAX_INLINE_FOOTER_BYTES: usize = 64 << 10;

/// Lets the cache learn which columns of Parquet files a client reads, and fetch them ahead of it.
///
/// It recognises Parquet by its bytes, once a client has read the footer. Only for a key that ends in
/// `.parquet` is the file's end fetched unasked, in place of the HEAD that engines start with. A footer
/// that is damaged, encrypted or over 16 MiB only turns prefetch off for that file.
///
/// ```
/// use lakecache::{Cache, Settings};
/// use lakecache_parquet::ParquetPrefetcher;
///
/// let cache = Cache::builder(Settings::default()).prefetcher(ParquetPrefetcher::new()).build()?;
/// # Ok::<(), lakecache::Error>(())
/// ```
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct ParquetPrefetcher;

impl ParquetPrefetcher {
    /// For [`CacheBuilder::prefetcher`](lakecache::CacheBuilder::prefetcher).
    pub fn new() -> Self {
        Self
    }
}

#[async_trait]
impl FileLayout for ParquetPrefetcher {
    fn matches_name(&self, key: &str) -> bool {
        key.ends_with(".parquet")
    }

    async fn layout(&self, file: &dyn FileBytes) -> Result<Option<Layout>> {
        let size = file.size();
        let Ok(footer) = Outline::locate(file, MAX_FOOTER_BYTES).await? else { return Ok(None) };
        let footer = file.read(footer).await?;
        if footer.len() <= MAX_INLINE_FOOTER_BYTES {
            return Ok(parse(&footer, size));
        }
        Ok(tokio::task::spawn_blocking(move || parse(&footer, size)).await.ok().flatten())
    }
}

fn parse(footer: &[u8], size: u64) -> Option<Layout> {
    let outline = Outline::parse(footer, size).ok().filter(|outline| !outline.encrypted)?;
    Layout::new(size, outline.columns, outline.chunks)
}
