//! A file's parsed footer and page index, kept in the memory tier under the object's version.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use lakecache::Held;
use parquet::DecodeResult;
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{
    FileMetaData, ParquetMetaData, ParquetMetaDataPushDecoder, ParquetMetaDataReader,
};

use super::thrift::{STRUCT, Thrift};
use super::{FooterError, Outline, TAIL_BYTES, footer_range};
use crate::source::Source;

/// A page index that spans more than this is left to the engine, which loads it only if it has a use for it.
const MAX_INDEX_BYTES: u64 = 64 << 20;

/// The memory tier's indexes for a footer alone, and for one whose page index has been tried.
const WITHOUT_INDEX: u64 = 0;
const WITH_INDEX: u64 = 1;

pub(crate) struct Footer {
    pub metadata: Arc<ParquetMetaData>,
    pub outline: Arc<Outline>,
    pub index: PageIndex,
    /// Chunks are replaced by decompressed ones only if all chunks and pages are unencrypted, lie where the
    /// outline has them, and do not overlap.
    pub allows_page_cache: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PageIndex {
    NotLoaded,
    /// Loaded, or the file has none.
    Loaded,
    /// Damaged, encrypted or too large.
    Unusable,
}

impl Footer {
    /// The footer, with its page index if that is cached.
    pub async fn load(source: &Source) -> Result<Held<Self>> {
        if let Some(footer) = source.cached_metadata::<Self>(&[WITH_INDEX, WITHOUT_INDEX]) {
            source.limit_data_end(footer.outline.data_end());
            return Ok(footer);
        }
        let range = Self::locate(source).await?.map_err(|error| source.error(error))?;
        source.limit_data_end(range.start);
        let bytes = source.read_metadata(range).await?;
        let outline = Outline::parse(&bytes, source.size()).map_err(|error| source.error(error))?;
        source.limit_data_end(outline.data_end());
        let metadata = without_panic(|| {
            repair(ParquetMetaDataReader::decode_metadata(&outline.standard_footer(&bytes))?)
        });
        let metadata = metadata.map_err(|error| source.error(error))?;
        if metadata.num_row_groups() * metadata.file_metadata().schema_descr().num_columns()
            != outline.chunks.len()
        {
            return Err(source.error(FooterError::Damaged));
        }
        let index = match outline.indexes.is_empty() {
            _ if outline.encrypted => PageIndex::Unusable,
            true => PageIndex::Loaded,
            false => PageIndex::NotLoaded,
        };
        Ok(Self::keep(source, Arc::new(metadata), Arc::new(outline), index))
    }

    /// Where the footer lies. The outer error is the origin's.
    pub async fn locate(source: &Source) -> Result<Result<Range<u64>, FooterError>> {
        let size = source.size();
        let Some(start) = size.checked_sub(TAIL_BYTES) else { return Ok(Err(FooterError::NotParquet)) };
        Ok(footer_range(size, &source.read_metadata(start..size).await?))
    }

    /// The same footer once its page index has been tried. A damaged index is no error: a read without it works.
    pub async fn with_index(footer: &Held<Self>, source: &Source) -> Result<Held<Self>> {
        if footer.index != PageIndex::NotLoaded {
            return Ok(footer.clone());
        }
        if let Some(footer) = source.cached_metadata::<Self>(&[WITH_INDEX]) {
            return Ok(footer);
        }
        let parts = &footer.outline.indexes;
        let start = parts.iter().map(|part| part.start).min().unwrap_or(0);
        let span = start..parts.iter().map(|part| part.end).max().unwrap_or(0);
        let mut indexed = None;
        if span.end - span.start <= MAX_INDEX_BYTES {
            indexed = footer.parse_index(span.clone(), source.read_metadata(span).await?);
        }
        let (metadata, index) = match indexed {
            Some(metadata) => (Arc::new(metadata), PageIndex::Loaded),
            None => (footer.metadata.clone(), PageIndex::Unusable),
        };
        Ok(Self::keep(source, metadata, footer.outline.clone(), index))
    }

    fn parse_index(&self, span: Range<u64>, bytes: Bytes) -> Option<ParquetMetaData> {
        for part in &self.outline.indexes {
            Thrift::new(&bytes[(part.start - span.start) as usize..(part.end - span.start) as usize])
                .skip(STRUCT)?;
        }
        let decoded = without_panic(|| {
            let metadata = (*self.metadata).clone();
            let mut decoder =
                ParquetMetaDataPushDecoder::try_new_with_metadata(self.outline.footer.end, metadata)?;
            decoder.push_range(span, bytes)?;
            decoder.try_decode()
        });
        if let Ok(DecodeResult::Data(metadata)) = decoded { Some(metadata) } else { None }
    }

    fn keep(
        source: &Source,
        metadata: Arc<ParquetMetaData>,
        outline: Arc<Outline>,
        index: PageIndex,
    ) -> Held<Self> {
        let allows_page_cache = index == PageIndex::Loaded && allows_page_cache(&metadata, &outline);
        let weight = metadata.memory_size() as u64 + outline.weight();
        let slot = if index == PageIndex::NotLoaded { WITHOUT_INDEX } else { WITH_INDEX };
        source.keep_metadata(slot, Self { metadata, outline, index, allows_page_cache }, weight)
    }

    /// The row group and column of a chunk.
    pub fn position(&self, chunk: usize) -> (usize, usize) {
        (chunk / self.outline.columns.len(), chunk % self.outline.columns.len())
    }
}

/// Corrects what some writers get wrong: the offset 0 for a dictionary that is not there, and a count of the file's
/// rows that is not that of its row groups. The parquet crate would fail on the first, and read no rows if that
/// count is 0.
fn repair(metadata: ParquetMetaData) -> Result<ParquetMetaData> {
    let file = metadata.file_metadata().clone();
    let mut row_groups = metadata.into_builder().take_row_groups();
    for chunk in row_groups.iter_mut().flat_map(|row_group| row_group.columns_mut()) {
        if chunk.dictionary_page_offset() == Some(0) {
            *chunk = chunk.clone().into_builder().set_dictionary_page_offset(None).build()?;
        }
    }
    let file = FileMetaData::new(
        file.version(),
        row_groups.iter().map(|row_group| row_group.num_rows()).fold(0, i64::saturating_add),
        file.created_by().map(str::to_owned),
        file.key_value_metadata().cloned(),
        file.schema_descr_ptr(),
        file.column_orders().cloned(),
    );
    Ok(ParquetMetaData::new(file, row_groups))
}

fn allows_page_cache(metadata: &ParquetMetaData, outline: &Outline) -> bool {
    let chunks = || outline.chunks.iter().map(|range| (range.start as i64, range.end as i64));
    let columns = metadata.row_groups().iter().flat_map(|row_group| row_group.columns());
    let chunks_agree = columns.zip(chunks()).all(|(column, (start, end))| {
        column.dictionary_page_offset().unwrap_or(column.data_page_offset()) == start
            && column.compressed_size() == end - start
    });
    let pages_agree =
        metadata.offset_index().into_iter().flatten().flatten().zip(chunks()).all(|(index, (start, end))| {
            index.page_locations.iter().all(|page| {
                (start..end).contains(&page.offset)
                    && (0..=end - page.offset).contains(&page.compressed_page_size.into())
            })
        });
    chunks_agree && pages_agree && outline.is_disjoint()
}

/// The parquet crate panics on some damaged files.
pub(crate) fn without_panic<T>(parse: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(parse))
        .unwrap_or_else(|_| Err(ParquetError::General(FooterError::Damaged.to_string())))
}
