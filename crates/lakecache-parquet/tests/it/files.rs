//! Generated Parquet files, and the ways to read them.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::builder::{Int32Builder, ListBuilder};
use arrow_array::{ArrayRef, Float64Array, Int64Array, RecordBatch, StringArray};
use bytes::Bytes;
use futures::TryStreamExt;
use lakecache_parquet::ParquetFile;
use parquet::arrow::{ArrowWriter, ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::basic::Compression;
use parquet::errors::Result;
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

pub const ROWS_IN_GROUP: usize = 2000;

pub fn properties(compression: Compression) -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_compression(compression)
        .set_max_row_group_row_count(Some(ROWS_IN_GROUP))
        .set_data_page_row_count_limit(250)
        .set_write_batch_size(250)
}

pub fn write(batch: &RecordBatch, properties: WriterPropertiesBuilder) -> Bytes {
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap().into()
}

/// Ascending ids, then numbers with nulls, text, a few labels and lists.
pub fn orders(seed: u64, row_groups: usize) -> RecordBatch {
    let mut rng = StdRng::seed_from_u64(seed);
    let rows = 0..(row_groups * ROWS_IN_GROUP) as i64;
    let mut parts = ListBuilder::new(Int32Builder::new());
    for row in rows.clone() {
        parts.append_option((row % 7 > 0).then(|| (0..row % 4).map(|_| Some(rng.random_range(0..999)))));
    }
    let prices = Float64Array::from_iter(rows.clone().map(|row| (row % 11 > 0).then(|| rng.random())));
    let comments = StringArray::from_iter_values(
        rows.clone().map(|_| format!("a note on order {:x}", rng.random::<u64>())),
    );
    let labels =
        StringArray::from_iter_values(rows.clone().map(|_| ["new", "paid", "sent"][rng.random_range(0..3)]));
    let columns: [(_, ArrayRef); 5] = [
        ("id", Arc::new(Int64Array::from_iter_values(rows))),
        ("price", Arc::new(prices)),
        ("comment", Arc::new(comments)),
        ("label", Arc::new(labels)),
        ("parts", Arc::new(parts.finish())),
    ];
    RecordBatch::try_from_iter(columns).unwrap()
}

pub fn zstd() -> WriterPropertiesBuilder {
    properties(Compression::ZSTD(Default::default()))
}

pub fn footer(file: &Bytes) -> ParquetMetaData {
    ParquetMetaDataReader::new().parse_and_finish(file).unwrap()
}

pub fn mask(file: &Bytes, leaves: &[usize]) -> ProjectionMask {
    ProjectionMask::leaves(footer(file).file_metadata().schema_descr(), leaves.iter().copied())
}

pub fn chunk(footer: &ParquetMetaData, row_group: usize, column: usize) -> Range<u64> {
    let (start, length) = footer.row_group(row_group).column(column).byte_range();
    start..start + length
}

pub fn chunks(
    file: &Bytes,
    row_groups: impl IntoIterator<Item = usize>,
    columns: &[usize],
) -> Vec<Range<u64>> {
    let footer = &footer(file);
    row_groups
        .into_iter()
        .flat_map(|row_group| columns.iter().map(move |&column| chunk(footer, row_group, column)))
        .collect()
}

/// However they are cut into batches.
#[track_caller]
pub fn assert_same_rows(found: &[RecordBatch], expected: &[RecordBatch], case: &str) {
    let rows = |batches: &[RecordBatch]| batches.iter().map(RecordBatch::num_rows).sum::<usize>();
    assert_eq!(rows(found), rows(expected), "{case}");
    let mut expected = expected.iter();
    let mut rest = None::<RecordBatch>;
    for found in found {
        let mut offset = 0;
        while offset < found.num_rows() {
            let next = rest
                .take()
                .filter(|rest| rest.num_rows() > 0)
                .unwrap_or_else(|| expected.next().unwrap().clone());
            let length = next.num_rows().min(found.num_rows() - offset);
            assert!(found.slice(offset, length).columns() == next.slice(0, length).columns(), "{case}");
            rest = Some(next.slice(length, next.num_rows() - length));
            offset += length;
        }
    }
}

/// The parquet crate alone.
pub async fn read_uncached(file: &Bytes) -> Result<Vec<RecordBatch>> {
    ParquetRecordBatchStreamBuilder::new(std::io::Cursor::new(file.clone()))
        .await?
        .build()?
        .try_collect()
        .await
}

pub async fn read_with_reader(file: ParquetFile) -> Result<Vec<RecordBatch>> {
    ParquetRecordBatchStreamBuilder::new(file.reader()).await?.build()?.try_collect().await
}

pub async fn read_with_scan(file: ParquetFile) -> Result<Vec<RecordBatch>> {
    file.scan().build().await?.try_collect().await
}
