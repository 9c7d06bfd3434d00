//! Statistics and bloom filters skip only the data that they prove to have no match.

use std::sync::Arc;

use bytes::Bytes;
use lakecache_sql::datafusion::arrow::array::{
    ArrayRef, Decimal128Array, Float64Array, RecordBatch, StringArray, StructArray, TimestampMicrosecondArray,
};
use lakecache_sql::datafusion::parquet::arrow::ArrowWriter;
use lakecache_sql::datafusion::parquet::data_type::ByteArray;
use lakecache_sql::datafusion::parquet::file::metadata::{
    ColumnChunkMetaDataBuilder, FileMetaData, ParquetMetaData, ParquetMetaDataReader, ParquetMetaDataWriter,
};
use lakecache_sql::datafusion::parquet::file::properties::{EnabledStatistics, WriterProperties};
use lakecache_sql::datafusion::parquet::file::statistics::Statistics;

use crate::lake::{Lake, numbers, parquet, strings};

/// One column `v`, with a bloom filter and without a page index.
fn file(values: ArrayRef, rows_in_group: usize) -> Bytes {
    let batch = RecordBatch::try_from_iter_with_nullable([("v", values, true)]).unwrap();
    let properties = WriterProperties::builder()
        .set_bloom_filter_enabled(true)
        .set_bloom_filter_ndv(100)
        .set_dictionary_enabled(false)
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_offset_index_disabled(true)
        .set_max_row_group_row_count(Some(rows_in_group));
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap().into()
}

/// The file with another footer for its last chunk, as another writer would have left it.
fn with_last_chunk(
    file: Bytes,
    change: impl FnOnce(ColumnChunkMetaDataBuilder) -> ColumnChunkMetaDataBuilder,
) -> Vec<u8> {
    let footer = ParquetMetaDataReader::new().parse_and_finish(&file).unwrap();
    let mut groups = footer.row_groups().to_vec();
    let chunk = &mut groups.last_mut().unwrap().columns_mut()[0];
    *chunk = change(chunk.clone().into_builder()).build().unwrap();
    let own = FileMetaData::new(1, 0, None, None, footer.file_metadata().schema_descr_ptr(), None);
    let mut bytes = file.to_vec();
    ParquetMetaDataWriter::new(&mut bytes, &ParquetMetaData::new(own, groups)).finish().unwrap();
    bytes
}

async fn table(file: impl Into<Bytes>) -> Lake {
    let lake = Lake::new().await;
    lake.put("t/a", file);
    lake.define("t", "PARQUET", "t/").await;
    lake
}

fn floats(values: &[f64]) -> ArrayRef {
    Arc::new(Float64Array::from(values.to_vec()))
}

async fn count(lake: &Lake, filter: &str) -> String {
    lake.rows(&format!("SELECT count(*) FROM t WHERE {filter}")).await.remove(0)
}

#[tokio::test]
async fn a_cast_that_does_not_keep_order_prunes_nothing() {
    let hours = [8, 24 + 20, 48 + 9].map(|hours: i64| hours * 3_600_000_000);
    let lake = table(parquet([
        ("ts", Arc::new(TimestampMicrosecondArray::from(hours.to_vec())) as ArrayRef),
        ("n", numbers([-1, 0, 1])),
    ]))
    .await;
    assert_eq!(count(&lake, "CAST(ts AS TIME) > '18:00:00'").await, "1");
    assert_eq!(count(&lake, "CAST(n AS BOOLEAN) < true").await, "1");
    assert_eq!(count(&lake, "CAST(ts AS DATE) = '1970-01-02'").await, "1");
    let joined =
        "SELECT count(*) FROM (SELECT CAST('20:00:00' AS TIME) AS at) x JOIN t ON at = CAST(ts AS TIME)";
    assert_eq!(lake.rows(joined).await, ["1"]);
}

#[tokio::test]
async fn bounds_of_text_do_not_answer_for_its_cast() {
    let lake = Lake::new().await;
    for month in ["1", "2", "9", "10", "12"] {
        lake.put(&format!("t/month={month}/a"), parquet([("text", strings(&[month]))]));
    }
    lake.define("t", "PARQUET", "t/").await;
    for column in ["month", "text"] {
        let sql = format!("SELECT min(CAST({column} AS INT)), max(CAST({column} AS INT)) FROM t");
        assert_eq!(lake.rows(&sql).await, ["1,12"]);
        assert_eq!(
            lake.rows(&format!("SELECT max(m) FROM (SELECT CAST({column} AS INT) m FROM t) x")).await,
            ["12"]
        );
    }
    assert!(!lake.rows("EXPLAIN SELECT max(month) FROM t").await.concat().contains("file_groups"));
}

#[tokio::test]
async fn nan_is_found_although_bounds_leave_it_out() {
    let lake = table(file(floats(&[3.0, f64::NAN, 3.0]), 9)).await;
    assert_eq!(count(&lake, "v = 3").await, "2");
    for filter in ["v > 5", "v <> 3", "v < 5", "v BETWEEN 1 AND 5"] {
        assert_eq!(count(&lake, filter).await, count(&lake, &filter.replace('v', "v + 0")).await, "{filter}");
    }
    assert_eq!(lake.rows("SELECT max(v) FROM t").await, lake.rows("SELECT max(v + 0) FROM t").await);

    let old = Statistics::double(Some(f64::NAN), Some(f64::NAN), None, Some(0), false);
    let lake =
        table(with_last_chunk(file(floats(&[f64::NAN, 3.0]), 9), |chunk| chunk.set_statistics(old))).await;
    assert_eq!(count(&lake, "v = 3").await, "1");
}

#[tokio::test]
async fn a_range_of_floats_still_prunes() {
    let lake = table(file(floats(&[1.0, 2.0, 3.0, 4.0]), 1)).await;
    let plan = lake.rows("EXPLAIN ANALYZE SELECT v FROM t WHERE v > 1.5 AND v < 2.5").await.concat();
    assert!(plan.contains("row_groups_pruned_statistics=4 total → 1 matched"), "{plan}");
}

#[tokio::test]
async fn a_row_group_without_statistics_counts() {
    let long = "z".repeat(8192);
    let values: ArrayRef = Arc::new(StringArray::from(vec![Some("a"), Some("a"), Some(&long), None]));
    let bound = || Some(ByteArray::from(long.as_str()));
    for statistics in [
        None,
        Some(Statistics::byte_array(None, None, None, Some(1), false)),
        Some(Statistics::byte_array(bound(), bound(), None, None, false)),
    ] {
        let lake = table(with_last_chunk(file(Arc::clone(&values), 2), |chunk| match statistics {
            Some(statistics) => chunk.set_statistics(statistics),
            None => chunk.clear_statistics(),
        }))
        .await;
        assert_eq!(lake.rows("SELECT length(max(v)), count(v) FROM t").await, ["8192,3"]);
        assert_eq!(count(&lake, "v > 'b'").await, "1");
        assert_eq!(count(&lake, "v IS NULL").await, "1");
    }
}

#[tokio::test]
async fn bounds_that_an_old_writer_compared_as_signed_bytes_are_ignored() {
    let signed = Statistics::byte_array(Some("é".into()), Some("b".into()), None, Some(0), true);
    let lake =
        table(with_last_chunk(file(strings(&["a", "b", "é"]), 9), |chunk| chunk.set_statistics(signed)))
            .await;
    assert_eq!(count(&lake, "v = 'a'").await, "1");
    assert_eq!(lake.rows("SELECT min(v), max(v) FROM t").await, ["a,é"]);
}

#[tokio::test]
async fn a_bloom_filter_finds_a_decimal_of_any_width() {
    for precision in [9, 18, 19, 38] {
        let values = Decimal128Array::from(vec![-500, 100, 500, 900]).with_precision_and_scale(precision, 2);
        let lake = table(file(Arc::new(values.unwrap()), 9)).await;
        let five = format!("CAST(5 AS DECIMAL({precision}, 2))");
        assert_eq!(count(&lake, &format!("v = {five}")).await, "1", "{precision}");
        assert_eq!(count(&lake, "v IN (5, -5)").await, "2", "{precision}");
    }
}

#[tokio::test]
async fn footers_that_other_writers_get_wrong_are_read() {
    let lake =
        table(with_last_chunk(file(numbers([1, 2]), 9), |chunk| chunk.set_dictionary_page_offset(Some(0))))
            .await;
    assert_eq!(lake.rows("SELECT v FROM t").await, ["1", "2"]);

    // Dremio has a list where the format has the bloom filter's length. Here it is a list of one byte.
    let mut bytes =
        with_last_chunk(file(numbers([1, 2]), 9), |chunk| chunk.set_bloom_filter_length(Some(100)));
    let position = bytes.windows(3).rposition(|window| window == [0x15, 0xc8, 0x01]).unwrap();
    bytes[position..position + 2].copy_from_slice(&[0x19, 0x13]);
    assert_eq!(table(bytes).await.rows("SELECT v FROM t").await, ["1", "2"]);

    // In Thrift, the file's count of 2 rows comes right before the list of its one row group.
    let mut bytes = file(numbers([1, 2]), 9).to_vec();
    let position = bytes.windows(4).position(|window| window == [0x16, 0x04, 0x19, 0x1c]).unwrap();
    bytes[position + 1] = 0;
    assert_eq!(table(bytes).await.rows("SELECT v FROM t").await, ["1", "2"]);
}

#[tokio::test]
async fn a_struct_is_read_beside_a_column_with_capitals() {
    let record = StructArray::try_from(vec![("a", numbers([7, 8]))]).unwrap();
    let lake = table(parquet([("s", Arc::new(record) as ArrayRef), ("Id", numbers([1, 2]))])).await;
    assert_eq!(lake.rows("SELECT s.a FROM t").await, ["7", "8"]);
    assert_eq!(lake.rows("SELECT s.a, id FROM t WHERE s.a > 7 AND id > 0").await, ["8,2"]);
    lake.rows("CREATE VIEW v AS SELECT * FROM t").await;
    assert_eq!(lake.rows("SELECT max(s.a) FROM v").await, ["8"]);
}
