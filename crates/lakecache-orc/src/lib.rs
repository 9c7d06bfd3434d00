//! Column prefetch for ORC files in [lakecache].
//!
//! ```
//! use lakecache::{Cache, Settings};
//! use lakecache_orc::OrcPrefetcher;
//!
//! let cache = Cache::builder(Settings::default()).prefetcher(OrcPrefetcher::new()).build()?;
//! # Ok::<(), lakecache::Error>(())
//! ```
//!
//! An ORC file is a series of stripes, then a footer, a postscript, and one byte with the postscript's length.
//! The footer lists the columns and the stripes. Each stripe ends in a footer of its own, which lists its streams.
//! To the cache, a stripe is a row group, and a column's data streams in it are a chunk.

mod compression;
mod messages;
mod stripe;
mod tail;
#[cfg(test)]
mod tests;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use lakecache::{Error, FileBytes, FileLayout, Layout, Result};

use crate::stripe::Stripe;
use crate::tail::Tail;

/// Each stripe's footer costs a request, so only this many stripes of a file are described.
const MAX_STRIPES: usize = 256;

/// Fewer stripes are described where that keeps a layout within this many chunks.
const MAX_CHUNKS: usize = 1 << 18;

const CONCURRENT_STRIPE_READS: usize = 32;

/// Lets the cache learn which columns of ORC files a client reads, and fetch them ahead of it.
///
/// It recognises ORC by its bytes, and covers the first 256 stripes of a file. Prefetch is off for a file whose
/// metadata is damaged, encrypted, over 1 MiB, or compressed with LZO or Brotli.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct OrcPrefetcher;

impl OrcPrefetcher {
    /// For [`CacheBuilder::prefetcher`](lakecache::CacheBuilder::prefetcher).
    pub fn new() -> Self {
        Self
    }
}

#[async_trait]
impl FileLayout for OrcPrefetcher {
    fn matches_name(&self, key: &str) -> bool {
        key.ends_with(".orc")
    }

    async fn layout(&self, file: &dyn FileBytes) -> Result<Option<Layout>> {
        let Some(Tail { codec, columns, mut stripes }) = Tail::read(file).await? else { return Ok(None) };
        let width = columns.len();
        stripes.truncate(MAX_STRIPES.min(MAX_CHUNKS / width));

        let read_chunks = |stripe: Stripe| async move {
            let footer = file.read(stripe.footer.clone()).await?;
            Ok::<_, Error>(stripe.chunks(&footer, codec, width))
        };
        let mut chunks = Vec::new();
        let mut by_stripe = stream::iter(stripes).map(read_chunks).buffered(CONCURRENT_STRIPE_READS);
        while let Some(result) = by_stripe.next().await {
            let Some(of_stripe) = result? else { return Ok(None) };
            chunks.extend(of_stripe);
        }
        Ok(Layout::new(file.size(), columns, chunks))
    }
}
