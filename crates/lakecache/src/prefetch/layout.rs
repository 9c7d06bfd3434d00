//! What the prefetcher needs to know of a file format: where the metadata lies, and where each column does.

use std::ops::Range;

use async_trait::async_trait;
use bytes::Bytes;

use crate::Result;

/// A columnar file format, which keeps its metadata at the end of the file.
///
/// Add one with [`CacheBuilder::prefetcher`](crate::CacheBuilder::prefetcher). `lakecache-parquet` has one.
/// A format only describes files. The cache decides what to fetch.
#[async_trait]
pub trait FileLayout: Send + Sync + 'static {
    /// Whether a file of this name is probably in this format. If so, its end may be fetched before it is read.
    fn matches_name(&self, key: &str) -> bool;

    /// Reads the file's metadata, whatever its name.
    /// `None` if the file is in another format, or if its metadata is damaged, encrypted or too large.
    async fn layout(&self, file: &dyn FileBytes) -> Result<Option<Layout>>;
}

/// The formats that a cache was given.
pub(super) struct Formats(pub Vec<Box<dyn FileLayout>>);

impl Formats {
    pub fn match_name(&self, key: &str) -> bool {
        self.0.iter().any(|format| format.matches_name(key))
    }

    pub async fn layout_of(&self, file: &dyn FileBytes) -> Result<Option<Layout>> {
        for format in &self.0 {
            if let Some(layout) = format.layout(file).await? {
                return Ok(Some(layout));
            }
        }
        Ok(None)
    }
}

/// One version of one file, as a [`FileLayout`] reads it.
#[async_trait]
pub trait FileBytes: Send + Sync {
    /// The size in bytes.
    fn size(&self) -> u64;

    /// Reads exactly `range`, through the cache.
    async fn read(&self, range: Range<u64>) -> Result<Bytes>;
}

/// Where the columns of one file lie.
///
/// A *chunk* is the bytes of one column in one row group. Chunks are numbered row group by row group.
#[derive(Debug)]
pub struct Layout {
    pub(super) size: u64,
    pub(super) columns: Vec<String>,
    pub(super) chunks: Vec<Range<u64>>,
    /// The numbers of the chunks that are not empty, in the order of the file.
    by_offset: Vec<u32>,
}

impl Layout {
    /// The layout of a file of `size` bytes. `chunks` has one range for each column of each row group.
    /// A range may be empty. `None` if a row group is incomplete, or chunks overlap or lie outside the file.
    pub fn new(size: u64, columns: Vec<String>, chunks: Vec<Range<u64>>) -> Option<Self> {
        let is_inside = |chunk: &Range<u64>| chunk.start <= chunk.end && chunk.end <= size;
        if !chunks.len().is_multiple_of(columns.len()) || !chunks.iter().all(is_inside) {
            return None;
        }
        let chunk = |number: u32| &chunks[number as usize];
        let numbers = 0..u32::try_from(chunks.len()).ok()?;
        let mut by_offset: Vec<_> = numbers.filter(|&number| !chunk(number).is_empty()).collect();
        by_offset.sort_unstable_by_key(|&number| chunk(number).start);
        let is_disjoint = by_offset.is_sorted_by(|&first, &next| chunk(first).end <= chunk(next).start);
        is_disjoint.then_some(Self { size, columns, chunks, by_offset })
    }

    /// The names of the columns. Columns of different files are matched by these.
    pub fn columns(&self) -> &[String] {
        &self.columns
    }

    /// The bytes of each chunk.
    pub fn chunks(&self) -> &[Range<u64>] {
        &self.chunks
    }

    pub(super) fn row_groups(&self) -> usize {
        self.chunks.len().checked_div(self.columns.len()).unwrap_or(0)
    }

    /// The numbers of the chunks that share a byte with `range`, in the order of the file.
    pub(super) fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = usize> + '_ {
        let first = self.by_offset.partition_point(|&number| self.chunks[number as usize].end <= range.start);
        let numbers = self.by_offset[first..].iter().map(|&number| number as usize);
        numbers.take_while(move |&number| self.chunks[number].start < range.end)
    }

    /// Whether a read starts and ends where chunks do. Only a reader of the format would do that.
    pub(super) fn is_whole_chunks(&self, range: &Range<u64>) -> bool {
        let chunk_at = |offset| self.overlapping(offset..offset + 1).next().map(|chunk| &self.chunks[chunk]);
        chunk_at(range.start).is_some_and(|chunk| chunk.start == range.start)
            && chunk_at(range.end.saturating_sub(1)).is_some_and(|chunk| chunk.end == range.end)
    }

    /// The memory that it takes.
    pub(super) fn weight(&self) -> u64 {
        let names: usize = self.columns.iter().map(|name| size_of::<String>() + name.len()).sum();
        let chunks = self.chunks.capacity() * size_of::<Range<u64>>();
        (size_of::<Self>() + names + chunks + size_of_val(&*self.by_offset)) as u64
    }
}
