//! Finds each column's bytes in one stripe.

use std::ops::Range;

use crate::compression::{Codec, MAX_METADATA_BYTES};
use crate::messages::{StripeFooter, StripeInformation};

pub(crate) struct Stripe {
    /// The index streams, and then the data streams.
    streams: Range<u64>,
    pub footer: Range<u64>,
}

impl Stripe {
    /// `None` if the stripe reaches past `end`, or its footer is empty or too large.
    pub fn new(stripe: &StripeInformation, end: u64) -> Option<Self> {
        let streams_end = stripe.offset.checked_add(stripe.index_length)?.checked_add(stripe.data_length)?;
        let footer = streams_end..streams_end.checked_add(stripe.footer_length)?;
        let is_valid = footer.end <= end && (1..=MAX_METADATA_BYTES as u64).contains(&stripe.footer_length);
        is_valid.then_some(Self { streams: stripe.offset..streams_end, footer })
    }

    /// The chunks of the `width` columns after the root, given the bytes of the stripe's footer.
    ///
    /// Most writers keep a column's data streams together. Where they lie apart, as they do if a writer sorts
    /// streams by size, the chunk is the longest run of them.
    pub fn chunks(&self, footer: &[u8], codec: Codec, width: usize) -> Option<Vec<Range<u64>>> {
        let footer: StripeFooter = codec.decode(footer)?;
        let mut offset = self.streams.start;
        let mut chunks = vec![offset..offset; 1 + width];
        let mut run_start = offset;
        let mut run_column = None;
        for stream in footer.streams.iter().filter(|stream| stream.length > 0) {
            let column = (!stream.is_index()).then_some(stream.column);
            if column != run_column {
                run_column = column;
                run_start = offset;
            }
            offset = offset.checked_add(stream.length).filter(|&end| end <= self.streams.end)?;
            let Some(column) = column else { continue };
            let chunk = chunks.get_mut(column as usize)?;
            if offset - run_start > chunk.end - chunk.start {
                *chunk = run_start..offset;
            }
        }
        Some(chunks.split_off(1))
    }
}
