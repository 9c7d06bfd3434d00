//! Where one open file's readers find each chunk.
//!
//! ```text
//! 0                        size
//! | the file, all of it     |  | image | image | ..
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

use super::builder::Builder;
use super::image::{Image, is_worth_keeping};
use crate::footer::Footer;

pub(crate) struct Layout {
    pub footer: Held<Footer>,
    /// What readers are told.
    pub metadata: Arc<ParquetMetaData>,
    /// Sorted by chunk and by start. They are held, so eviction cannot take one from under a reader.
    images: Vec<Placed>,
    /// Whether the page cache is on for this file.
    enabled: bool,
    first_column_moves: bool,
    builder: Option<Arc<Builder>>,
}

struct Placed {
    chunk: usize,
    start: u64,
    image: Held<Image>,
    bytes: Bytes,
}

impl Layout {
    /// Takes up the cached images of the sorted `chunks`, or of all.
    pub fn new(
        object: &Object,
        footer: Held<Footer>,
        chunks: Option<&[usize]>,
        first_column_moves: bool,
    ) -> Result<Self> {
        let (options, settings) = (object.options(), object.settings());
        let enabled = options.file_pagecache && !settings.disable_storage_page_cache();
        let metadata = footer.metadata.clone();
        let mut layout =
            Self { footer, metadata, images: Vec::new(), enabled, first_column_moves, builder: None };
        if !enabled || !layout.footer.is_regular {
            return Ok(layout);
        }

        let mut start = object.size() + 1;
        for chunk in chunks.map_or_else(|| (0..layout.footer.outline.chunks.len()).collect(), <[_]>::to_vec) {
            if layout.may_have_image(chunk)
                && let Some(image) = object.derived::<Image>(chunk as u64)
            {
                let bytes = Bytes::from_owner(image.clone());
                let end = start + bytes.len() as u64;
                layout.images.push(Placed { chunk, start, image, bytes });
                start = end;
            }
        }
        if !layout.images.is_empty() {
            layout.metadata = Arc::new(layout.describe()?);
        }
        if options.populate {
            let imaged = layout.images.iter().map(|placed| placed.chunk);
            layout.builder = Some(Builder::join(object, &layout.footer, imaged));
        }
        Ok(layout)
    }

    fn may_have_image(&self, chunk: usize) -> bool {
        let (row_group, column) = self.footer.position(chunk);
        (column > 0 || self.first_column_moves)
            && is_worth_keeping(self.footer.metadata.row_group(row_group).column(column))
    }

    fn placed(&self, chunk: usize) -> Option<&Placed> {
        self.images.binary_search_by_key(&chunk, |placed| placed.chunk).ok().map(|index| &self.images[index])
    }

    pub fn has_image(&self, chunk: usize) -> bool {
        self.placed(chunk).is_some()
    }

    fn describe(&self) -> Result<ParquetMetaData> {
        let mut file = (*self.footer.metadata).clone().into_builder();
        let (mut offset_index, mut chunks) = (file.take_offset_index(), 0..);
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
                if let Some(Placed { image, start, .. }) = self.placed(chunk) {
                    column = image.describe(column, *start as i64);
                    if let Some(index) = &mut offset_index {
                        let (row_group, leaf) = self.footer.position(chunk);
                        image.locate(&mut index[row_group][leaf].page_locations, *start as i64);
                    }
                }
                row_group = row_group.add_column_metadata(column.build()?);
            }
            file = file.add_row_group(row_group.build()?);
        }
        Ok(file.set_offset_index(offset_index).build())
    }

    /// The bytes of each range that lies in an image, counted as served from memory.
    pub fn read_images(&self, object: &Object, ranges: &[Range<u64>]) -> Vec<Option<Bytes>> {
        let mut last_chunk = None;
        let read = |range: &Range<u64>| {
            let placed =
                self.images[..self.images.partition_point(|placed| placed.start <= range.start)].last()?;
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

    /// Counts the misses among reads of the file's own bytes, and asks for images of the chunks that were
    /// mostly read. A lookup of one page does not earn its chunk the memory.
    pub fn note_compressed_reads(&self, object: &Object, ranges: &[Range<u64>]) {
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
            if let Some(builder) = &self.builder
                && bytes * 2 >= column.compressed_size() as u64
                && self.may_have_image(chunk)
            {
                builder.request(chunk);
            }
        }
    }
}
