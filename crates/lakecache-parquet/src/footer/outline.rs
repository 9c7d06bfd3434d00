//! Where a file's column chunks, bloom filters and page indexes lie, and nothing else.
//!
//! ```text
//! PAR1 | row group 0: chunk, chunk, .. | row group 1 .. | bloom filters, page index | footer | length: u32 | PAR1
//! ```
//!
//! Chunks are numbered row group by row group. Every range here lies inside the file, whatever the footer says.

use std::borrow::Cow;
use std::ops::Range;

use lakecache::{FileBytes, join_ranges};

use super::thrift::{I32, I64, LIST, STRUCT, Thrift};

/// The footer's length and the magic.
pub(crate) const TAIL_BYTES: u64 = 8;

const MAGIC: &[u8] = b"PAR1";
const ENCRYPTED_MAGIC: &[u8] = b"PARE";

/// Why an object has no outline.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum FooterError {
    #[error("it is not Parquet: it does not end in PAR1")]
    NotParquet,
    #[error("its Parquet footer is encrypted")]
    Encrypted,
    #[error("its Parquet footer is damaged")]
    Damaged,
    #[error("its Parquet footer is larger than {0} bytes")]
    TooLarge(u64),
}

/// Where the footer lies, from the last [`TAIL_BYTES`] of a file.
pub(crate) fn footer_range(size: u64, tail: &[u8]) -> Result<Range<u64>, FooterError> {
    match tail.split_first_chunk() {
        Some((&length, MAGIC)) => {
            let end = size - TAIL_BYTES;
            Ok(end.checked_sub(u32::from_le_bytes(length).into()).ok_or(FooterError::Damaged)?..end)
        }
        Some((_, ENCRYPTED_MAGIC)) => Err(FooterError::Encrypted),
        _ => Err(FooterError::NotParquet),
    }
}

#[derive(Debug, Default)]
pub(crate) struct Outline {
    /// The path of each leaf column, joined with dots. Empty if there is no row group.
    pub columns: Vec<String>,
    /// Empty where the footer gives no range inside the file.
    pub chunks: Vec<Range<u64>>,
    /// Each with its chunk's number, in the order of the file.
    pub blooms: Vec<(usize, Range<u64>)>,
    /// The column indexes and offset indexes.
    pub indexes: Vec<Range<u64>>,
    /// From the footer's start to the file's end.
    pub footer: Range<u64>,
    /// The footer is plain, but some columns are not.
    pub encrypted: bool,
    /// Where Dremio's own field 15 lies, which the format later gave to `bloom_filter_length`. Each is the distance
    /// from its value to the footer's end.
    dremio_fields: Vec<usize>,
    /// The numbers of the chunks that are not empty, in the order of the file.
    by_offset: Vec<u32>,
}

/// The fields of one `ColumnChunk` and its `ColumnMetaData`.
#[derive(Default)]
struct ChunkFields {
    data_offset: Option<i64>,
    dictionary_offset: Option<i64>,
    length: Option<i64>,
    bloom: [Option<i64>; 2],
    offset_index: [Option<i64>; 2],
    column_index: [Option<i64>; 2],
    dremio_field: Option<usize>,
    /// Its offsets may be encrypted, and so missing.
    encrypted: bool,
}

impl Outline {
    /// Finds a footer of at most `limit` bytes without counting a read. The outer error is the origin's.
    pub async fn locate(
        file: &dyn FileBytes,
        limit: u64,
    ) -> lakecache::Result<Result<Range<u64>, FooterError>> {
        let size = file.size();
        let footer = footer_range(size, &file.read(size.saturating_sub(TAIL_BYTES)..size).await?);
        Ok(footer.and_then(|range| {
            if range.end - range.start > limit { Err(FooterError::TooLarge(limit)) } else { Ok(range) }
        }))
    }

    /// `footer` is the bytes of [`footer_range`].
    pub fn parse(footer: &[u8], size: u64) -> Result<Self, FooterError> {
        let mut outline = Self { footer: size - TAIL_BYTES - footer.len() as u64..size, ..Self::default() };
        let parsed = Thrift::new(footer).fields(|thrift, id, kind| match (id, kind) {
            (2, LIST) => check_schema(thrift),
            (4, LIST) => (0..thrift.list()?.0).try_for_each(|_| outline.parse_row_group(thrift)),
            _ => {
                outline.encrypted |= id == 8;
                thrift.skip(kind)
            }
        });
        parsed.ok_or(FooterError::Damaged)?;
        outline.sort();
        Ok(outline)
    }

    fn parse_row_group(&mut self, thrift: &mut Thrift<'_>) -> Option<()> {
        let first = self.chunks.len();
        thrift.fields(|thrift, id, kind| match (id, kind) {
            (1, LIST) => (0..thrift.list()?.0).try_for_each(|_| self.parse_chunk(thrift, first == 0)),
            _ => thrift.skip(kind),
        })?;
        (self.chunks.len() - first == self.columns.len()).then_some(())
    }

    fn parse_chunk(&mut self, thrift: &mut Thrift<'_>, names_column: bool) -> Option<()> {
        let mut chunk = ChunkFields::default();
        let mut path = String::new();
        thrift.fields(|thrift, id, kind| {
            let field = match (id, kind) {
                (3, STRUCT) => {
                    return parse_column_metadata(thrift, &mut chunk, names_column.then_some(&mut path));
                }
                (4, I64) => &mut chunk.offset_index[0],
                (5, I32) => &mut chunk.offset_index[1],
                (6, I64) => &mut chunk.column_index[0],
                (7, I32) => &mut chunk.column_index[1],
                _ => {
                    chunk.encrypted |= id == 8;
                    return thrift.skip(kind);
                }
            };
            thrift.int().map(|value| *field = Some(value))
        })?;
        if !chunk.encrypted && (chunk.length.is_none() || chunk.data_offset.is_none()) {
            return None;
        }
        if names_column {
            self.columns.push(path);
        }
        self.dremio_fields.extend(chunk.dremio_field);
        // Some writers put 0 for a dictionary that is not there.
        let start = chunk.dictionary_offset.filter(|&offset| offset > 0).or(chunk.data_offset);
        let [offset, length] = chunk.bloom;
        // A bloom filter with no length gets its end in `sort`.
        if let Some(bloom) = self.inside([offset, length.or(Some(0))]) {
            self.blooms.push((self.chunks.len(), bloom));
        }
        self.indexes
            .extend([self.inside(chunk.column_index), self.inside(chunk.offset_index)].into_iter().flatten());
        self.chunks.push(self.inside([start, chunk.length]).unwrap_or(0..0));
        Some(())
    }

    fn inside(&self, [offset, length]: [Option<i64>; 2]) -> Option<Range<u64>> {
        let start = u64::try_from(offset?).ok()?;
        let end = start + u64::try_from(length?).ok()?;
        (end <= self.footer.end).then_some(start..end)
    }

    fn sort(&mut self) {
        let numbers = 0..self.chunks.len() as u32;
        self.by_offset = numbers.filter(|&number| !self.chunks[number as usize].is_empty()).collect();
        self.by_offset.sort_unstable_by_key(|&number| self.chunks[number as usize].start);
        self.blooms.sort_unstable_by_key(|(_, bloom)| bloom.start);
        if self.blooms.iter().any(|(_, bloom)| bloom.is_empty()) {
            let parts =
                self.chunks.iter().chain(&self.indexes).chain(self.blooms.iter().map(|(_, bloom)| bloom));
            let mut starts: Vec<u64> = parts.chain([&self.footer]).map(|part| part.start).collect();
            starts.sort_unstable();
            for (_, bloom) in self.blooms.iter_mut().filter(|(_, bloom)| bloom.is_empty()) {
                let next = starts.partition_point(|&start| start <= bloom.start);
                bloom.end = starts.get(next).copied().unwrap_or(bloom.start);
            }
        }
    }

    /// The `footer` that was parsed, with Dremio's fields under an unknown id. The parquet crate skips those, but
    /// does not check the type of a field that it knows.
    pub fn standard_footer<'a>(&self, footer: &'a [u8]) -> Cow<'a, [u8]> {
        let mut standard = Cow::from(footer);
        for distance in &self.dremio_fields {
            // The high bits of a field's header are what it adds to the id of the field before it.
            standard.to_mut()[footer.len() - distance - 1] |= 0xf0;
        }
        standard
    }

    /// The numbers of the chunks that share a byte with `range`, in the order of the file.
    pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = usize> + '_ {
        let first = self.by_offset.partition_point(|&number| self.chunks[number as usize].end <= range.start);
        let numbers = self.by_offset[first..].iter().map(|&number| number as usize);
        numbers.take_while(move |&number| self.chunks[number].start < range.end)
    }

    /// Whether no two chunks share a byte.
    pub fn is_disjoint(&self) -> bool {
        self.by_offset.is_sorted_by(|&a, &b| self.chunks[a as usize].end <= self.chunks[b as usize].start)
    }

    /// Where the last chunk ends. Only metadata follows.
    pub fn data_end(&self) -> u64 {
        self.by_offset.last().map_or(0, |&number| self.chunks[number as usize].end)
    }

    /// Whether `range` lies inside one bloom filter.
    pub fn is_bloom(&self, range: &Range<u64>) -> bool {
        let before = self.blooms.partition_point(|(_, bloom)| bloom.start <= range.start);
        self.blooms[..before].last().is_some_and(|(_, bloom)| range.end <= bloom.end)
    }

    /// What a query on the `wanted` chunks reads: those, their bloom filters, the page index and the footer.
    pub fn ranges_for(&self, wanted: impl Fn(usize) -> bool) -> Vec<Range<u64>> {
        let chunks = self.chunks.iter().enumerate();
        let blooms = self.blooms.iter().map(|(number, bloom)| (*number, bloom));
        let selected = chunks.chain(blooms).filter(|&(number, _)| wanted(number)).map(|(_, range)| range);
        join_ranges(selected.chain(&self.indexes).chain([&self.footer]).cloned(), 0)
    }

    /// The memory that it takes.
    pub fn weight(&self) -> u64 {
        let names: usize = self.columns.iter().map(|name| size_of::<String>() + name.len()).sum();
        let ranges = (self.chunks.capacity() + self.indexes.capacity()) * size_of::<Range<u64>>();
        let blooms = self.blooms.capacity() * size_of::<(usize, Range<u64>)>();
        (size_of::<Self>() + names + ranges + blooms + size_of_val(&*self.by_offset)) as u64
    }
}

fn parse_column_metadata(
    thrift: &mut Thrift<'_>,
    chunk: &mut ChunkFields,
    mut path: Option<&mut String>,
) -> Option<()> {
    thrift.fields(|thrift, id, kind| {
        let field = match (id, kind, &mut path) {
            (3, LIST, Some(path)) => {
                return (0..thrift.list()?.0).try_for_each(|level| {
                    path.push_str(if level == 0 { "" } else { "." });
                    thrift.binary().map(|name| path.push_str(&String::from_utf8_lossy(name)))
                });
            }
            (7, I64, _) => &mut chunk.length,
            (9, I64, _) => &mut chunk.data_offset,
            (11, I64, _) => &mut chunk.dictionary_offset,
            (14, I64, _) => &mut chunk.bloom[0],
            (15, I32, _) => &mut chunk.bloom[1],
            (15, LIST, _) => {
                chunk.dremio_field = Some(thrift.remaining());
                return thrift.skip(kind);
            }
            _ => return thrift.skip(kind),
        };
        thrift.int().map(|value| *field = Some(value))
    })
}

/// No element may claim more children than the schema has elements.
fn check_schema(thrift: &mut Thrift<'_>) -> Option<()> {
    let (elements, _) = thrift.list()?;
    (0..elements).try_for_each(|_| {
        thrift.fields(|thrift, id, kind| match (id, kind) {
            (5, I32) => u64::try_from(thrift.int()?).is_ok_and(|children| children < elements).then_some(()),
            _ => thrift.skip(kind),
        })
    })
}
