//! One column chunk, rewritten with its pages decompressed.

use std::sync::Arc;

use bytes::buf::Reader;
use bytes::{Buf, Bytes};
use parquet::basic::Compression;
use parquet::column::page::{CompressedPage, PageWriter};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{ColumnChunkMetaData, ColumnChunkMetaDataBuilder};
use parquet::file::page_index::offset_index::PageLocation;
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};

use crate::footer::Footer;

/// Whether decompressing a chunk saves enough time for the memory that it takes.
///
/// A slow codec always does. A fast one does unless the chunk shrank a lot: it is then mostly long copies,
/// which take hardly more time than reading it uncompressed would.
pub(super) fn is_worth_keeping(column: &ColumnChunkMetaData) -> bool {
    let most_growth = match column.compression() {
        Compression::UNCOMPRESSED | Compression::LZO => return false,
        Compression::SNAPPY | Compression::LZ4 | Compression::LZ4_RAW => 8,
        Compression::ZSTD(_) | Compression::GZIP(_) | Compression::BROTLI(_) => 32,
    };
    (1..=column.compressed_size().saturating_mul(most_growth)).contains(&column.uncompressed_size())
}

pub(super) struct DecompressedChunk {
    bytes: Vec<u8>,
    /// The offset and length of each data page. What comes before the first is the dictionary.
    data_pages: Vec<(i64, i32)>,
}

impl AsRef<[u8]> for DecompressedChunk {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl DecompressedChunk {
    /// Reads the pages as a reader of the file would. `None` if they are damaged, or outgrow `limit`.
    pub fn build(footer: &Footer, chunk: usize, compressed: Bytes, limit: u64) -> Option<Self> {
        let (row_group, column) = footer.position(chunk);
        let locations = footer.metadata.offset_index().map(|index| &index[row_group][column].page_locations);
        let row_group = footer.metadata.row_group(row_group);
        let column = row_group.column(column);
        let rows = usize::try_from(row_group.num_rows()).ok()?;
        let input = Arc::new(ChunkBytes { start: footer.outline.chunks[chunk].start, bytes: compressed });

        let mut output = TrackedWrite::new(Vec::with_capacity(column.uncompressed_size() as usize));
        let mut writer = SerializedPageWriter::new(&mut output);
        let mut data_pages = Vec::new();
        for page in SerializedPageReader::new(input, column, rows, locations.cloned()).ok()? {
            let page = page.ok()?;
            let is_data = page.is_data_page();
            let length = page.buffer().len();
            let written = writer.write_page(CompressedPage::new(page, length)).ok()?;
            if written.offset + written.bytes_written > limit || (!is_data && written.offset > 0) {
                return None;
            }
            if is_data {
                data_pages.push((written.offset as i64, written.bytes_written.try_into().ok()?));
            }
        }
        if data_pages.is_empty() || locations.is_some_and(|locations| locations.len() != data_pages.len()) {
            return None;
        }
        let mut bytes = output.into_inner().ok()?;
        bytes.shrink_to_fit();
        data_pages.shrink_to_fit();
        Some(Self { bytes, data_pages })
    }

    pub fn weight(&self) -> u64 {
        (size_of::<Self>() + self.bytes.len() + size_of_val(&*self.data_pages)) as u64
    }

    /// Describes the column chunk as uncompressed, at `start`.
    pub fn describe(&self, column: ColumnChunkMetaDataBuilder, start: i64) -> ColumnChunkMetaDataBuilder {
        let length = self.bytes.len() as i64;
        let dictionary_length = self.data_pages[0].0;
        column
            .set_compression(Compression::UNCOMPRESSED)
            .set_total_compressed_size(length)
            .set_total_uncompressed_size(length)
            .set_dictionary_page_offset((dictionary_length > 0).then_some(start))
            .set_data_page_offset(start + dictionary_length)
    }

    /// Points the chunk's offset index at these pages, from `start` on.
    pub fn locate(&self, locations: &mut [PageLocation], start: i64) {
        for (location, &(offset, length)) in locations.iter_mut().zip(&self.data_pages) {
            location.offset = start + offset;
            location.compressed_page_size = length;
        }
    }
}

/// A chunk's bytes, at their offsets in the file.
struct ChunkBytes {
    start: u64,
    bytes: Bytes,
}

impl ChunkBytes {
    fn slice(&self, offset: u64, length: Option<usize>) -> Result<Bytes> {
        let rest = offset.checked_sub(self.start).and_then(|start| self.bytes.get(start as usize..));
        let part = rest.and_then(|rest| rest.get(..length.unwrap_or(rest.len())));
        part.map(|part| self.bytes.slice_ref(part))
            .ok_or_else(|| ParquetError::EOF("a page leaves its chunk".into()))
    }
}

impl Length for ChunkBytes {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for ChunkBytes {
    type T = Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        self.slice(start, None).map(Buf::reader)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        self.slice(start, Some(length))
    }
}
