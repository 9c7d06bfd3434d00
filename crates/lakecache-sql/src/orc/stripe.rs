//! Finds the streams of some columns in one stripe, from the stripe's own footer.

use std::ops::Range;

use datafusion::error::Result;
use lakecache::{Object, ReadOptions};
use orc_rust::proto::{ColumnEncoding, Stream, StripeFooter, column_encoding, stream};

use super::compression::damaged;
use super::tail::Tail;
use crate::error::{external, refuse};

/// A stripe's streams are in memory together. Writers aim at 64 to 256 MiB for all columns.
const MAX_READ_BYTES: u64 = 2 << 30;

/// The part of one stripe that a scan reads.
pub(crate) struct Stripe {
    pub(super) rows: usize,
    /// Each stream that holds values of the columns, with its place in the file. None is empty.
    pub(super) streams: Vec<(Stream, Range<u64>)>,
    /// By column id.
    pub(super) encodings: Vec<ColumnEncoding>,
    pub(super) time_zone: Option<String>,
}

impl Stripe {
    /// `file` must have the options for metadata. `columns` are positions in the file's schema.
    pub async fn read(file: &Object, tail: &Tail, index: usize, columns: &[usize]) -> Result<Self> {
        let place = &tail.stripes[index];
        let mut stripe =
            Self { rows: place.rows, streams: Vec::new(), encodings: Vec::new(), time_zone: None };
        let Some(last) = columns.iter().max().filter(|_| place.rows > 0) else { return Ok(stripe) };
        let file = file.with_options(ReadOptions::default().with_prefetch(false));
        let footer: StripeFooter =
            tail.codec.decode(file.read(place.footer.clone()).await.map_err(external)?)?;

        let mut is_wanted = vec![false; tail.columns[*last].ids.end];
        columns.iter().for_each(|&position| is_wanted[tail.columns[position].ids.clone()].fill(true));
        let mut offset = place.streams.start;
        for stream in footer.streams {
            let range = offset..offset.saturating_add(stream.length());
            offset = range.end;
            let holds_values = stream.kind.unwrap_or(0).cast_unsigned() <= stream::Kind::Secondary as u32;
            if holds_values && !range.is_empty() && is_wanted.get(stream.column() as usize) == Some(&true) {
                stripe.streams.push((stream, range));
            }
        }
        let is_known =
            |encoding: &ColumnEncoding| column_encoding::Kind::is_valid(encoding.kind.unwrap_or(0));
        if offset > place.streams.end {
            return Err(damaged("a stripe's streams are longer than the stripe"));
        } else if footer.columns.len() < is_wanted.len() || !footer.columns.iter().all(is_known) {
            return Err(damaged("a column has no valid encoding"));
        } else if stripe.ranges().map(|range| range.end - range.start).sum::<u64>() > MAX_READ_BYTES {
            refuse!("these columns take more than {MAX_READ_BYTES} bytes in one stripe: select fewer");
        }
        stripe.encodings = footer.columns;
        stripe.time_zone = footer.writer_timezone;
        Ok(stripe)
    }

    /// The bytes that its decoder needs, in the order of the file.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.streams.iter().map(|(_, range)| range.clone())
    }
}
