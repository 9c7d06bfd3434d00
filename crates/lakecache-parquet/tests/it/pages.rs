use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch};
use bytes::Bytes;
use futures::TryStreamExt;
use lakecache::{Counter, ReadOptions};
use lakecache_parquet::ParquetFile;
use parquet::arrow::ParquetRecordBatchStreamBuilder;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, RowSelection, RowSelector};
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::basic::Compression;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaDataReader};
use parquet::file::properties::{EnabledStatistics, WriterVersion};

use crate::files::*;
use crate::lake::*;

/// Reads the file cold, warm and half evicted, both ways, and returns the page cache's hits.
async fn assert_equals_uncached(name: &str, bytes: &Bytes) -> u64 {
    let expected = read_uncached(bytes).await;
    let mut hits = 0;
    for scans in [true, false] {
        let lake = Lake::new(&[]);
        lake.put(name, bytes);
        for case in ["cold", "warm", "half evicted", "refilled"] {
            if case == "half evicted" {
                let half = lake.count(Counter::MemUsedBytes) / 2;
                lake.cache.set("datacache_mem_size", &half.to_string()).unwrap();
                lake.cache.set("datacache_mem_size", "64M").unwrap();
            }
            let file = lake.open(name);
            let found = if scans { read_with_scan(file).await } else { read_with_reader(file).await };
            match (&found, &expected) {
                (Ok(found), Ok(expected)) => assert_same_rows(found, expected, &format!("{name}, {case}")),
                _ => {
                    assert_eq!(found.is_ok(), expected.is_ok(), "{name}, {case}: {:?}", found.as_ref().err())
                }
            }
            lake.settle().await;
        }
        hits += lake.count(Counter::PageCacheHits);
    }
    hits
}

#[tokio::test]
async fn every_codec_equals_an_uncached_read() {
    let codecs = [
        Compression::UNCOMPRESSED,
        Compression::SNAPPY,
        Compression::GZIP(Default::default()),
        Compression::BROTLI(Default::default()),
        Compression::LZ4,
        Compression::LZ4_RAW,
        Compression::ZSTD(Default::default()),
    ];
    let rows = orders(1, 1).slice(0, 1200);
    for codec in codecs {
        let base = || properties(codec).set_max_row_group_row_count(Some(700));
        let shapes = [
            ("v1", base()),
            (
                "v2",
                base().set_writer_version(WriterVersion::PARQUET_2_0).set_dictionary_page_size_limit(2000),
            ),
            (
                "no index",
                base().set_statistics_enabled(EnabledStatistics::None).set_offset_index_disabled(true),
            ),
        ];
        for (shape, properties) in shapes {
            let hits = assert_equals_uncached(&format!("{codec} {shape}"), &write(&rows, properties)).await;
            assert_eq!(hits > 0, codec != Compression::UNCOMPRESSED, "{codec} {shape}");
        }
    }
    assert_equals_uncached("empty", &write(&rows.slice(0, 0), zstd())).await;
}

/// For files from other writers, such as apache/parquet-testing's.
#[tokio::test]
async fn each_file_in_the_named_directory_equals_an_uncached_read() {
    let Some(directory) = std::env::var_os("LAKECACHE_TEST_PARQUET_DIR") else { return };
    let mut files = 0;
    let mut with_hits = 0;
    for entry in std::fs::read_dir(directory).unwrap() {
        let path = entry.unwrap().path();
        let hits =
            assert_equals_uncached(&path.to_string_lossy(), &std::fs::read(&path).unwrap().into()).await;
        files += 1;
        with_hits += u32::from(hits > 0);
    }
    println!("{files} files, {with_hits} with decompressed pages");
    assert!(files > 0);
}

async fn warmed(settings: &[(&str, &str)], bytes: &Bytes) -> Lake {
    let lake = Lake::new(settings);
    lake.put("orders", bytes);
    read_with_scan(lake.open("orders")).await.unwrap();
    lake.requests().await;
    lake
}

#[tokio::test]
async fn a_warm_scan_decompresses_nothing_and_the_compressed_copy_has_left_memory() {
    let bytes = write(&orders(2, 3), zstd());
    let lake = warmed(&[], &bytes).await;
    let metadata = footer(&bytes);
    let decompressed: i64 = metadata.row_groups().iter().map(|row_group| row_group.total_byte_size()).sum();
    let extra = lake.count(Counter::MemUsedBytes) - decompressed as u64;
    assert!(extra < bytes.len() as u64 / 2, "{extra} beside {decompressed}, for a file of {}", bytes.len());
    assert_eq!((lake.count(Counter::PageCacheHits), lake.count(Counter::PageCacheMisses)), (0, 15));

    read_with_scan(lake.open("orders")).await.unwrap();
    assert_eq!((lake.count(Counter::PageCacheHits), lake.count(Counter::PageCacheMisses)), (15, 15));
    assert_eq!(lake.requests().await, []);

    lake.cache.set("enable_file_pagecache", "false").unwrap();
    read_with_scan(lake.open("orders")).await.unwrap();
    assert_eq!(lake.count(Counter::PageCacheHits), 15);
    assert_eq!(lake.fetched_bytes().await, chunk(&metadata, 2, 4).end / BLOCK * BLOCK);
}

#[tokio::test]
async fn the_compressed_copy_stays_while_an_earlier_reader_may_need_it() {
    let lake = Lake::new(&[]);
    let bytes = write(&orders(3, 2), zstd());
    lake.put("orders", &bytes);
    let earlier = lake.open("orders").scan().build().await.unwrap();
    read_with_scan(lake.open("orders")).await.unwrap();
    lake.requests().await;
    earlier.try_collect::<Vec<_>>().await.unwrap();
    assert_eq!(lake.requests().await, []);
}

#[tokio::test]
async fn either_switch_keeps_pages_out() {
    let bytes = write(&orders(4, 1), zstd());
    for switch in [("enable_file_pagecache", "false"), ("disable_storage_page_cache", "true")] {
        let lake = warmed(&[switch], &bytes).await;
        read_with_scan(lake.open("orders")).await.unwrap();
        assert_eq!(lake.count(Counter::PageCacheHits) + lake.count(Counter::PageCacheMisses), 0);
    }
}

#[tokio::test]
async fn pages_are_keyed_by_version() {
    let lake = warmed(&[], &write(&orders(5, 1), zstd())).await;
    lake.put("orders", &write(&orders(6, 1), zstd()));
    assert_same_rows(&read_with_scan(lake.open("orders")).await.unwrap(), &[orders(6, 1)], "new");
}

#[tokio::test]
async fn a_store_that_keeps_no_blocks_still_keeps_pages() {
    let lake = Lake::new(&[]);
    let object = lake
        .put("orders", &write(&orders(7, 1), zstd()))
        .with_options(ReadOptions::default().with_block_fill(false));
    read_with_scan(ParquetFile::new(object.clone())).await.unwrap();
    lake.requests().await;
    read_with_scan(ParquetFile::new(object)).await.unwrap();
    assert_eq!(lake.requests().await, []);
}

#[tokio::test]
async fn an_engines_readers_share_one_layout_in_which_the_first_column_stays() {
    let rows = orders(8, 2);
    let bytes = write(&rows, zstd());
    let lake = warmed(&[], &bytes).await;
    let file = lake.open("orders");
    let mut first = file.reader();
    let metadata = first.get_metadata(None).await.unwrap();
    for row_group in 0..2 {
        assert_eq!(chunk(&metadata, row_group, 0), chunk(&footer(&bytes), row_group, 0));
        assert_eq!(metadata.row_group(row_group).column(2).compression(), Compression::UNCOMPRESSED);
    }
    // Loading the page index again changes nothing, and eviction takes nothing from an open file.
    let mut loader = ParquetMetaDataReader::new_with_metadata((*metadata).clone())
        .with_page_index_policy(PageIndexPolicy::Optional);
    loader.load_page_index(&mut first).await.unwrap();
    assert!(loader.finish().unwrap() == *metadata && metadata.offset_index().is_some());
    lake.cache.set("datacache_mem_size", "0").unwrap();
    assert!(lake.count(Counter::MemUsedBytes) > bytes.len() as u64);

    let selection =
        RowSelection::from(vec![RowSelector::skip(1700), RowSelector::select(600), RowSelector::skip(1700)]);
    for metadata in [metadata, file.metadata().await.unwrap()] {
        let metadata = ArrowReaderMetadata::try_new(metadata, Default::default()).unwrap();
        let second = ParquetRecordBatchStreamBuilder::new_with_metadata(file.reader(), metadata);
        let batches: Vec<_> =
            second.with_row_selection(selection.clone()).build().unwrap().try_collect().await.unwrap();
        assert_same_rows(&batches, &[rows.slice(1700, 600)], "pages");
    }
    drop((first, file));
    lake.settle().await;
    assert!(lake.count(Counter::MemUsedBytes) < 4096);
}

#[tokio::test]
async fn a_lookup_of_one_page_or_a_chunk_that_shrank_very_much_is_not_kept_decompressed() {
    let zeros: ArrayRef = Arc::new(Int64Array::from(vec![0; 2000]));
    let plain = properties(Compression::SNAPPY).set_dictionary_enabled(false);
    let lake = warmed(&[], &write(&RecordBatch::try_from_iter([("zero", zeros)]).unwrap(), plain)).await;
    read_with_scan(lake.open("orders")).await.unwrap();

    lake.put("orders", &write(&orders(9, 1).project(&[0, 2]).unwrap(), zstd().set_dictionary_enabled(false)));
    for _ in 0..2 {
        let builder = ParquetRecordBatchStreamBuilder::new(lake.open("orders").reader()).await.unwrap();
        let stream = builder.with_row_selection(vec![RowSelector::select(1)].into()).build().unwrap();
        stream.try_collect::<Vec<_>>().await.unwrap();
        lake.settle().await;
    }
    assert_eq!(lake.count(Counter::PageCacheHits), 0);
}

#[tokio::test]
async fn in_full_memory_a_chunk_is_decompressed_after_a_second_read() {
    let lake = Lake::new(&[("datacache_mem_size", "4M")]);
    let filler = lake.put("filler", &vec![0; 8 << 20].into());
    filler.stream(0..filler.size()).try_for_each(async |_| Ok(())).await.unwrap();
    lake.put("orders", &write(&orders(10, 1), zstd()));
    for hits in [0, 0, 5] {
        read_with_scan(lake.open("orders")).await.unwrap();
        lake.settle().await;
        assert_eq!(lake.count(Counter::PageCacheHits), hits);
        assert!(lake.count(Counter::MemUsedBytes) <= 4 << 20);
    }
}
