//! Where one open file's readers find each chunk.
//!
//! ```text
//! 0                        size
//! | the file, all of it     |  | chunk | chunk | ..
//! ```
//!
//! An offset inside the file always means the file's own bytes, so real metadata works with any reader.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use lakecache::{Counter, Held, Object};
use parquet::basic::Compression;
use parquet::errors::Result;
use parquet::file::metadata::ParquetMetaData;

use super::chunk::{DecompressedChunk, is_worth_keeping};
use super::decompressor::Decompressor;
use crate::footer::Footer;

pub(crate) struct Layout {
    pub footer: Held<Footer>,
    /// The metadata that readers get.
    pub metadata: Arc<ParquetMetaData>,
    /// Sorted by chunk and by start. They stay in memory while the file is open, even if they are evicted.
    decompressed: Vec<PlacedChunk>,
    /// Whether the page cache is on for this file.
    enabled: bool,
    first_column_moves: bool,
    decompressor: Option<Arc<Decompressor>>,
}

struct PlacedChunk {
    chunk: usize,
    start: u64,
    pages: Held<DecompressedChunk>,
    bytes: Bytes,
}

impl Layout {
    /// Uses those of the sorted `chunks`, or of all, that are in the page cache.
    pub fn new(
        object: &Object,
        footer: Held<Footer>,
        chunks: Option<&[usize]>,
        first_column_moves: bool,
    ) -> Result<Self> {
        let options = object.options();
        let settings = object.settings();
        let enabled = options.file_pagecache && !settings.disable_storage_page_cache();
        let metadata = footer.metadata.clone();
        let mut layout = Self {
            footer,
            metadata,
            decompressed: Vec::new(),
            enabled,
            first_column_moves,
            decompressor: None,
        };
        if !enabled || !layout.footer.allows_page_cache {
            return Ok(layout);
        }

        let mut start = object.size() + 1;
        for chunk in chunks.map_or_else(|| (0..layout.footer.outline.chunks.len()).collect(), <[_]>::to_vec) {
            if layout.may_decompress(chunk)
                && let Some(pages) = object.derived::<DecompressedChunk>(chunk as u64)
            {
                let bytes = Bytes::from_owner(pages.clone());
                let end = start + bytes.len() as u64;
                layout.decompressed.push(PlacedChunk { chunk, start, pages, bytes });
                start = end;
            }
        }
        if !layout.decompressed.is_empty() {
            layout.metadata = Arc::new(layout.describe()?);
        }
        if options.populate {
            let decompressed = layout.decompressed.iter().map(|placed| placed.chunk);
            layout.decompressor = Some(Decompressor::join(object, &layout.footer, decompressed));
        }
        Ok(layout)
    }

    fn may_decompress(&self, chunk: usize) -> bool {
        let (row_group, column) = self.footer.position(chunk);
        (column > 0 || self.first_column_moves)
            && is_worth_keeping(self.footer.metadata.row_group(row_group).column(column))
    }

    fn placed(&self, chunk: usize) -> Option<&PlacedChunk> {
        self.decompressed
            .binary_search_by_key(&chunk, |placed| placed.chunk)
            .ok()
            .map(|index| &self.decompressed[index])
    }

    pub fn is_decompressed(&self, chunk: usize) -> bool {
        self.placed(chunk).is_some()
    }

    fn describe(&self) -> Result<ParquetMetaData> {
        let mut file = (*self.footer.metadata).clone().into_builder();
        let mut offset_index = file.take_offset_index();
        let mut chunks = 0..;
        for row_group in file.take_row_groups() {
            let mut row_group = row_group.into_builder();
            for (column, chunk) in row_group.take_columns().into_iter().zip(&mut chunks) {
                // An engine that loaded the file's page index over ours would look for pages in the wrong place.
                let mut column = column
                    .into_builder()
                    .set_column_index_offset(None)
                    .set_column_index_length(None)
                    .set_offset_index_offset(None)
                    .set_offset_index_length(None);
                if let Some(PlacedChunk { pages, start, .. }) = self.placed(chunk) {
                    column = pages.describe(column, *start as i64);
                    if let Some(index) = &mut offset_index {
                        let (row_group, leaf) = self.footer.position(chunk);
                        pages.locate(&mut index[row_group][leaf].page_locations, *start as i64);
                    }
                }
                row_group = row_group.add_column_metadata(column.build()?);
            }
            file = file.add_row_group(row_group.build()?);
        }
        Ok(file.set_offset_index(offset_index).build())
    }

    /// The bytes of each range that lies in a decompressed chunk, counted as served from memory.
    pub fn read_decompressed(&self, object: &Object, ranges: &[Range<u64>]) -> Vec<Option<Bytes>> {
        let mut last_chunk = None;
        let read = |range: &Range<u64>| {
            let placed = self.decompressed
                [..self.decompressed.partition_point(|placed| placed.start <= range.start)]
                .last()?;
            let end = range.end.checked_sub(placed.start)?;
            let part = placed.bytes.get((range.start - placed.start) as usize..end as usize)?;
            if last_chunk.replace(placed.chunk) != Some(placed.chunk) {
                object.count(Counter::PageCacheHits, 1);
            }
            object.count(Counter::DataCacheReadCounter, 1);
            object.count(Counter::DataCacheReadMemBytes, part.len() as u64);
            Some(placed.bytes.slice_ref(part))
        };
        ranges.iter().map(read).collect()
    }

    /// Counts the misses among reads of the file's own bytes, and queues the chunks that were mostly read for
    /// decompression. A lookup of one page is not worth the memory of its whole chunk.
    pub fn record_compressed_reads(&self, object: &Object, ranges: &[Range<u64>]) {
        if !self.enabled {
            return;
        }
        let outline = &self.footer.outline;
        let mut read = BTreeMap::<usize, u64>::new();
        for range in ranges {
            for chunk in outline.overlapping(range.clone()) {
                let whole = &outline.chunks[chunk];
                *read.entry(chunk).or_default() +=
                    range.end.min(whole.end).saturating_sub(range.start.max(whole.start));
            }
        }
        for (chunk, bytes) in read {
            let (row_group, column) = self.footer.position(chunk);
            let column = self.footer.metadata.row_group(row_group).column(column);
            if column.compression() != Compression::UNCOMPRESSED {
                object.count(Counter::PageCacheMisses, 1);
            }
            if let Some(decompressor) = &self.decompressor
                && bytes * 2 >= column.compressed_size() as u64
                && self.may_decompress(chunk)
            {
                decompressor.request(chunk);
            }
        }
    }
}
