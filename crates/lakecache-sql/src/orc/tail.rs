//! The metadata at the end of a file: the statistics of its stripes, a footer, a postscript, and one byte with the
//! postscript's length. Once parsed, it is kept in the memory tier with the file's version.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::error::Result;
use lakecache::{Counter, Object, ReadOptions};
use orc_rust::proto::r#type::Kind;
use orc_rust::proto::{Footer, Metadata, PostScript, StripeInformation, Type};
use orc_rust::reader::metadata::FileMetadata;
use prost::Message;

use super::compression::{Codec, MAX_METADATA_BYTES, damaged};
use super::schema::{self, Column};
use super::statistics::{ColumnBounds, Writer};
use super::time::Calendar;
use crate::error::{external, refuse};

/// The first read of a file. Most tails fit in it.
const GUESSED_BYTES: u64 = 16 << 10;

/// About what one type takes in memory, here and in orc-rust.
const TYPE_WEIGHT: usize = 512;

pub(crate) struct Tail {
    /// The bytes that were read to parse it.
    pub range: Range<u64>,
    pub schema: SchemaRef,
    pub stripes: Vec<StripePlace>,
    /// In the order of the schema.
    pub bounds: Vec<ColumnBounds>,
    pub(super) columns: Vec<Column>,
    pub(super) codec: Codec,
    pub(super) calendar: Calendar,
    /// The file as orc-rust is shown it: each timestamp is the integer that holds its seconds.
    pub(super) for_decoder: FileMetadata,
}

pub(crate) struct StripePlace {
    pub streams: Range<u64>,
    pub footer: Range<u64>,
    pub rows: usize,
}

impl Tail {
    /// `file` must have the options for metadata.
    pub async fn of(file: &Object) -> Result<Arc<Self>> {
        let is_kept = file.is_cacheable() && file.options().file_metacache;
        if is_kept && let Some(tail) = file.derived::<Arc<Self>>(0) {
            file.count(Counter::FooterCacheHits, 1);
            return Ok(Arc::clone(&tail));
        }
        let tail =
            Arc::new(Self::read(&file.with_options(ReadOptions::default().with_prefetch(false))).await?);
        if is_kept {
            file.count(Counter::FooterCacheMisses, 1);
            file.keep_derived(0, Arc::clone(&tail), tail.weight() as u64);
        }
        Ok(tail)
    }

    /// The schema under the names by which a table with these stored columns finds them.
    pub fn schema_for(&self, table: &Schema) -> SchemaRef {
        schema::named_for(&self.schema, table)
    }

    async fn read(file: &Object) -> Result<Self> {
        let size = file.size();
        let mut range = size.saturating_sub(GUESSED_BYTES)..size;
        let mut bytes = file.read(range.clone()).await.map_err(external)?;
        let Some((postscript, postscript_bytes)) = postscript(&bytes) else {
            refuse!("it is not an ORC file, or its end is cut off");
        };
        if postscript.version.first().is_some_and(|&major| major > 0) {
            refuse!("its version of ORC, {:?}, is newer than 0.12", postscript.version);
        } else if postscript.footer_length() > MAX_METADATA_BYTES {
            refuse!("it has a footer of more than {MAX_METADATA_BYTES} bytes");
        }
        // Without the statistics, every stripe is read.
        let statistics_bytes =
            Some(postscript.metadata_length()).filter(|&bytes| bytes <= MAX_METADATA_BYTES);
        let footer_end = size - postscript_bytes;
        let Some(start) = footer_end.checked_sub(postscript.footer_length() + statistics_bytes.unwrap_or(0))
        else {
            return Err(damaged("its footer is longer than the file"));
        };
        if start < range.start {
            let before = file.read(start..range.start).await.map_err(external)?;
            bytes = [before, bytes].concat().into();
            range.start = start;
        }
        let slice =
            |from: u64, to: u64| bytes.slice((from - range.start) as usize..(to - range.start) as usize);
        let footer_start = footer_end - postscript.footer_length();
        let footer = slice(footer_start, footer_end);
        let statistics = slice(start, footer_start);
        Self::parse(&postscript, footer, statistics, start, range)
    }

    fn parse(
        postscript: &PostScript,
        footer: Bytes,
        statistics: Bytes,
        stripes_end: u64,
        range: Range<u64>,
    ) -> Result<Self> {
        let codec = Codec::of(postscript)?;
        let footer: Footer = codec.decode(footer)?;
        if footer.encryption.as_ref().is_some_and(|encryption| !encryption.variants.is_empty()) {
            refuse!("it has encrypted columns, which are not supported");
        }
        let (columns, schema) = schema::parse(&footer.types)?;
        let stripes = places(&footer, stripes_end).ok_or_else(|| damaged("its stripes do not add up"))?;
        let writer = Writer::of(postscript, &footer);
        let statistics: Metadata = codec.decode(statistics).unwrap_or_default();
        let bounds = columns.iter().map(|column| ColumnBounds::new(column, writer, &footer, &statistics));
        Ok(Self {
            range,
            schema,
            stripes,
            bounds: bounds.collect::<Result<_>>()?,
            columns,
            codec,
            calendar: writer.calendar,
            for_decoder: codec.file_metadata(footer.types.into_iter().map(as_decoded).collect())?,
        })
    }

    fn weight(&self) -> usize {
        let types = self.columns.last().map_or(1, |column| column.ids.end);
        let bounds: usize = self.bounds.iter().map(ColumnBounds::weight).sum();
        types * TYPE_WEIGHT + self.schema.fields().size() + size_of_val(&self.stripes[..]) + bounds
    }
}

/// The postscript, and how many bytes it takes with its length.
fn postscript(tail: &[u8]) -> Option<(PostScript, u64)> {
    let (&length, rest) = tail.split_last()?;
    let postscript = PostScript::decode(&rest[rest.len().checked_sub(length.into())?..]).ok()?;
    (postscript.magic() == "ORC").then_some((postscript, u64::from(length) + 1))
}

/// `None` unless the stripes follow each other, stop by `end`, and hold the file's rows.
fn places(footer: &Footer, end: u64) -> Option<Vec<StripePlace>> {
    let mut previous_end = 0;
    let mut rows_left = footer.number_of_rows();
    let place = |stripe: &StripeInformation| {
        let streams_end =
            stripe.offset().checked_add(stripe.index_length())?.checked_add(stripe.data_length())?;
        let footer = streams_end..streams_end.checked_add(stripe.footer_length())?;
        if stripe.offset() < previous_end || footer.end > end || stripe.footer_length() > MAX_METADATA_BYTES {
            return None;
        }
        previous_end = footer.end;
        rows_left = rows_left.checked_sub(stripe.number_of_rows())?;
        let rows = u32::try_from(stripe.number_of_rows()).ok()? as usize;
        Some(StripePlace { streams: stripe.offset()..streams_end, footer, rows })
    };
    let places = footer.stripes.iter().map(place).collect::<Option<_>>()?;
    (rows_left == 0).then_some(places)
}

fn as_decoded(mut own: Type) -> Type {
    if matches!(own.kind(), Kind::Timestamp | Kind::TimestampInstant) {
        own.set_kind(Kind::Long);
    }
    own
}
