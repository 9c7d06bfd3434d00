//! Decodes the streams of one stripe into batches.

use std::collections::HashMap;
use std::io::Cursor;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, RecordBatchOptions, StringArray, StructArray,
    TimestampMicrosecondArray,
};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Date32Type, Fields, Int64Type, SchemaRef};
use datafusion::error::Result;
use orc_rust::array_decoder::{ArrayBatchDecoder, array_decoder_factory};
use orc_rust::projection::ProjectionMask;
use orc_rust::proto::r#type::Kind;
use orc_rust::proto::{StripeFooter, StripeInformation, stream};
use orc_rust::reader::ChunkReader;

use super::compression::{catching, damaged};
use super::integers::Integers;
use super::schema::Column;
use super::stripe::Stripe;
use super::tail::Tail;
use super::time::{Calendar, Clock};
use crate::error::refuse;

/// The most entries that a dictionary, or the lists or maps of one column, may have in one stripe. orc-rust allocates
/// for as many as a file claims, and an allocation that fails would end the process.
const MAX_ENTRIES: u64 = 1 << 28;

pub(crate) struct StripeDecoder {
    tail: Arc<Tail>,
    schema: SchemaRef,
    /// Each with its column's position in the file's schema.
    decoders: Vec<(usize, Box<dyn ArrayBatchDecoder>)>,
    converter: Converter,
    rows_left: usize,
    batch_rows: usize,
}

impl StripeDecoder {
    /// `streams` are the bytes of the stripe's ranges. `columns` are sorted positions, and `schema` is theirs.
    pub fn new(
        tail: Arc<Tail>,
        stripe: Stripe,
        streams: Vec<Bytes>,
        columns: &[usize],
        schema: SchemaRef,
        batch_rows: usize,
    ) -> Result<Self> {
        streams.iter().try_for_each(|stream| tail.codec.check_frames(stream))?;
        let mut converter = Converter { calendar: tail.calendar, timestamps: HashMap::new() };
        let mut decoders = Vec::new();
        if stripe.rows > 0 && !columns.is_empty() {
            let loaded = Loaded { tail: &tail, stripe: &stripe, streams: &streams };
            for (&position, field) in columns.iter().zip(schema.fields()) {
                for column in tail.columns[position].flatten() {
                    catching(|| loaded.check(column, field.name()))?;
                    if column.is_timestamp() {
                        converter.timestamps.insert(column.id(), loaded.timestamps(column)?);
                    }
                }
            }
            decoders = columns.iter().copied().zip(catching(|| loaded.decoders(columns))?).collect();
        }
        Ok(Self { tail, schema, decoders, converter, rows_left: stripe.rows, batch_rows })
    }

    fn decode(&mut self, rows: usize) -> Result<RecordBatch> {
        let mut arrays = Vec::new();
        for (position, decoder) in &mut self.decoders {
            let decoded = decoder.next_batch(rows, None).map_err(damaged)?;
            arrays.push(self.converter.convert(&self.tail.columns[*position], &decoded)?);
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&self.schema), arrays, &options)?)
    }
}

impl Iterator for StripeDecoder {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let rows = Some(self.rows_left.min(self.batch_rows)).filter(|&rows| rows > 0)?;
        let batch = catching(|| self.decode(rows));
        self.rows_left = if batch.is_ok() { self.rows_left - rows } else { 0 };
        Some(batch)
    }
}

/// A stripe with the bytes of its streams.
struct Loaded<'a> {
    tail: &'a Tail,
    stripe: &'a Stripe,
    streams: &'a [Bytes],
}

impl Loaded<'_> {
    fn integers(&self, column: &Column, kind: stream::Kind) -> Integers {
        // Of two streams with one name, orc-rust takes the last.
        let mut streams = self.stripe.streams.iter().zip(self.streams);
        let found = streams.rfind(|((own, _), _)| own.column() as usize == column.id() && own.kind() == kind);
        let bytes = found.map(|(_, bytes)| bytes.clone()).unwrap_or_default();
        Integers::new(self.tail.codec.reader(bytes), self.stripe.encodings[column.id()].kind())
    }

    fn check(&self, column: &Column, name: &str) -> Result<()> {
        let mut entries = u64::from(self.stripe.encodings[column.id()].dictionary_size());
        match column.kind {
            Kind::Union => refuse!("the column {name} holds a UNIONTYPE, which is not supported"),
            Kind::List | Kind::Map => {
                for length in self.integers(column, stream::Kind::Length) {
                    entries = entries.saturating_add(length.map_err(damaged)?);
                }
            }
            _ => {}
        }
        if entries > MAX_ENTRIES {
            refuse!("the column {name} is damaged, or has more than {MAX_ENTRIES} entries in one stripe");
        }
        Ok(())
    }

    fn timestamps(&self, column: &Column) -> Result<Timestamps> {
        let zone = self.stripe.time_zone.as_deref().filter(|_| column.kind == Kind::Timestamp);
        let clock = Clock::new(zone, self.tail.calendar)?;
        Ok(Timestamps { clock, nanos: self.integers(column, stream::Kind::Secondary) })
    }

    /// Shows orc-rust a stripe of only these streams, and without a time zone.
    fn decoders(&self, columns: &[usize]) -> Result<Vec<Box<dyn ArrayBatchDecoder>>> {
        let footer = self.tail.codec.encode(&StripeFooter {
            streams: self.stripe.streams.iter().map(|(stream, _)| stream.clone()).collect(),
            columns: self.stripe.encodings.clone(),
            ..StripeFooter::default()
        });
        let mut pieces = Pieces::default();
        self.streams.iter().for_each(|stream| pieces.push(stream.clone()));
        let place = StripeInformation {
            data_length: Some(pieces.length),
            footer_length: Some(footer.len() as u64),
            ..StripeInformation::default()
        };
        pieces.push(footer.into());

        let file = &self.tail.for_decoder;
        let ids = columns.iter().map(|&position| self.tail.columns[position].id());
        let types = file.root_data_type().project(&ProjectionMask::roots(file.root_data_type(), ids));
        let place = (&place).try_into().map_err(damaged)?;
        let stripe = orc_rust::stripe::Stripe::new(&mut pieces, file, &types, &place).map_err(damaged)?;
        let decoders = stripe.columns().iter().map(|column| {
            array_decoder_factory(column, &column.data_type().to_arrow_data_type(), &stripe).map_err(damaged)
        });
        decoders.collect()
    }
}

/// A file in memory, of which each read is one whole piece.
#[derive(Default)]
struct Pieces {
    by_offset: HashMap<u64, Bytes>,
    length: u64,
}

impl Pieces {
    fn push(&mut self, piece: Bytes) {
        let offset = self.length;
        self.length += piece.len() as u64;
        self.by_offset.insert(offset, piece);
    }
}

impl ChunkReader for Pieces {
    type T = Cursor<Bytes>;

    fn len(&self) -> u64 {
        self.length
    }

    fn get_read(&self, offset: u64) -> std::io::Result<Self::T> {
        self.get_bytes(offset, 0).map(Cursor::new)
    }

    fn get_bytes(&self, offset: u64, _: u64) -> std::io::Result<Bytes> {
        self.by_offset.get(&offset).cloned().ok_or_else(|| std::io::ErrorKind::UnexpectedEof.into())
    }
}

/// What turns one column's seconds into timestamps.
struct Timestamps {
    clock: Clock,
    nanos: Integers,
}

impl Timestamps {
    fn next_micros(&mut self, seconds: i64) -> Result<i64> {
        let nanos = self.nanos.next().ok_or_else(|| damaged("a timestamp lacks its fraction"))?;
        self.clock.micros(seconds, nanos.map_err(damaged)?)
    }
}

/// Gives orc-rust's arrays the types and values of the file's schema.
struct Converter {
    calendar: Calendar,
    /// By column id.
    timestamps: HashMap<usize, Timestamps>,
}

impl Converter {
    fn convert(&mut self, column: &Column, array: &ArrayRef) -> Result<ArrayRef> {
        let nulls = array.nulls().cloned();
        if let Some(timestamps) = self.timestamps.get_mut(&column.id()) {
            let micros =
                |seconds: Option<i64>| seconds.map_or(Ok(0), |seconds| timestamps.next_micros(seconds));
            let micros: Vec<_> =
                array.as_primitive::<Int64Type>().iter().map(micros).collect::<Result<_>>()?;
            let converted = TimestampMicrosecondArray::try_new(micros.into(), nulls)?;
            return Ok(Arc::new(converted.with_data_type(column.data_type.clone())));
        }
        Ok(match &column.data_type {
            DataType::Date32 if self.calendar != Calendar::Gregorian => {
                let day = |stored: i32| self.calendar.day(stored.into()).map(|day| day as i32);
                Arc::new(array.as_primitive::<Date32Type>().try_unary::<_, Date32Type, _>(day)?)
            }
            // Writers pad a CHAR with spaces, which are no part of its value.
            data_type if column.kind == Kind::Char => {
                let trimmed = array.as_string::<i32>().iter().map(|text| Some(text?.trim_end_matches(' ')));
                cast(&trimmed.collect::<StringArray>(), data_type)?
            }
            DataType::Struct(fields) => Arc::new(self.convert_fields(column, fields, array.as_struct())?),
            DataType::List(item) => {
                let list = array.as_list::<i32>();
                let items = self.convert(&column.children[0], list.values())?;
                Arc::new(ListArray::try_new(Arc::clone(item), list.offsets().clone(), items, nulls)?)
            }
            DataType::Map(entry, _) if let DataType::Struct(fields) = entry.data_type() => {
                let map = array.as_map();
                let entries = self.convert_fields(column, fields, map.entries())?;
                Arc::new(MapArray::try_new(Arc::clone(entry), map.offsets().clone(), entries, nulls, false)?)
            }
            data_type => cast(array, data_type)?,
        })
    }

    fn convert_fields(
        &mut self,
        column: &Column,
        fields: &Fields,
        array: &StructArray,
    ) -> Result<StructArray> {
        let children = column.children.iter().zip(array.columns());
        let children = children.map(|(child, values)| self.convert(child, values)).collect::<Result<_>>()?;
        Ok(StructArray::try_new(fields.clone(), children, array.nulls().cloned())?)
    }
}
