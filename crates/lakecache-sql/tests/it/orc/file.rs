//! ORC files whose metadata a test can set. orc-rust writes the streams, but no statistics and few types.

use bytes::Bytes;
use lakecache_sql::datafusion::arrow::array::{ArrayRef, RecordBatch};
use orc_rust::ArrowWriterBuilder;
use orc_rust::proto::{
    ColumnStatistics, Footer, IntegerStatistics, Metadata, PostScript, StripeFooter, StripeStatistics,
};
use prost::Message;

#[derive(Clone)]
pub struct OrcFile {
    /// Each stripe's streams, and its footer.
    pub stripes: Vec<(Vec<u8>, StripeFooter)>,
    pub metadata: Metadata,
    pub footer: Footer,
    pub postscript: PostScript,
}

impl OrcFile {
    /// It claims to come from a recent Java writer.
    pub fn new<const N: usize>(columns: [(&str, ArrayRef); N], stripe_rows: usize) -> Self {
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let mut bytes = Vec::new();
        let mut writer = ArrowWriterBuilder::new(&mut bytes, batch.schema()).try_build().unwrap();
        for start in (0..batch.num_rows()).step_by(stripe_rows) {
            writer.write(&batch.slice(start, stripe_rows.min(batch.num_rows() - start))).unwrap();
            writer.flush_stripe().unwrap();
        }
        writer.close().unwrap();

        let (&length, rest) = bytes.split_last().unwrap();
        let (rest, postscript) = rest.split_at(rest.len() - usize::from(length));
        let mut postscript = PostScript::decode(postscript).unwrap();
        let mut footer = Footer::decode(&rest[rest.len() - postscript.footer_length() as usize..]).unwrap();
        let stripes = footer.stripes.iter().map(|stripe| {
            let (streams, rest) = bytes[stripe.offset() as usize..].split_at(stripe.data_length() as usize);
            (streams.to_vec(), StripeFooter::decode(&rest[..stripe.footer_length() as usize]).unwrap())
        });
        let stripes = stripes.collect();
        footer.writer = Some(0);
        postscript.writer_version = Some(9);
        Self { stripes, metadata: Metadata::default(), footer, postscript }
    }

    /// Gives the first column these statistics, one for each stripe.
    pub fn with_statistics(mut self, stripes: impl IntoIterator<Item = ColumnStatistics>) -> Self {
        let of_stripe = |own| StripeStatistics { col_stats: vec![ColumnStatistics::default(), own] };
        self.metadata.stripe_stats = stripes.into_iter().map(of_stripe).collect();
        self
    }

    pub fn bytes(&self) -> Bytes {
        let mut bytes = b"ORC".to_vec();
        let mut footer = self.footer.clone();
        for ((streams, stripe_footer), place) in self.stripes.iter().zip(&mut footer.stripes) {
            place.offset = Some(bytes.len() as u64);
            place.data_length = Some(streams.len() as u64);
            place.footer_length = Some(stripe_footer.encoded_len() as u64);
            bytes.extend(streams);
            bytes.extend(stripe_footer.encode_to_vec());
        }
        let postscript = PostScript {
            metadata_length: Some(self.metadata.encoded_len() as u64),
            footer_length: Some(footer.encoded_len() as u64),
            ..self.postscript.clone()
        };
        bytes.extend(self.metadata.encode_to_vec());
        bytes.extend(footer.encode_to_vec());
        bytes.extend(postscript.encode_to_vec());
        bytes.push(postscript.encoded_len() as u8);
        bytes.into()
    }
}

pub fn orc<const N: usize>(columns: [(&str, ArrayRef); N]) -> Bytes {
    OrcFile::new(columns, 4).bytes()
}

/// The statistics of a stripe without nulls whose values are all the integers in this range.
pub fn counting(values: std::ops::Range<i64>) -> ColumnStatistics {
    ColumnStatistics {
        number_of_values: Some((values.end - values.start) as u64),
        int_statistics: Some(IntegerStatistics {
            minimum: Some(values.start),
            maximum: Some(values.end - 1),
            sum: None,
        }),
        ..ColumnStatistics::default()
    }
}
