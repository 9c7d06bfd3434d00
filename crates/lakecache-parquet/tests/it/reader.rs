use bytes::Bytes;
use futures::TryStreamExt;
use futures::future::try_join_all;
use lakecache::{Counter, PopulateMode, ReadOptions};
use lakecache_parquet::ParquetFile;
use parquet::arrow::ParquetRecordBatchStreamBuilder;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::file::metadata::PageIndexPolicy;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tokio::time::Instant;

use crate::files::*;
use crate::lake::*;

fn with_blooms(seed: u64) -> Bytes {
    write(&orders(seed, 3), zstd().set_bloom_filter_enabled(true).set_bloom_filter_ndv(2000))
}

async fn probe_blooms(file: &ParquetFile) {
    let mut builder = ParquetRecordBatchStreamBuilder::new(file.reader()).await.unwrap();
    for row_group in 0..3 {
        let bloom = builder.get_row_group_column_bloom_filter(row_group, 0).await.unwrap().unwrap();
        assert!(bloom.check(&(row_group as i64 * 2000)) && !bloom.check(&-1_i64));
    }
}

#[tokio::test(start_paused = true)]
async fn concurrent_readers_cost_one_footer_request_even_with_no_cache() {
    let lake = Lake::distant(&[("enable_scan_datacache", "false")]);
    let size = lake.put("orders", &write(&orders(1, 2), zstd())).size();
    let file = lake.open("orders");
    try_join_all((0..8).map(|_| ParquetRecordBatchStreamBuilder::new(file.reader()))).await.unwrap();
    assert_eq!(lake.requests().await, std::slice::from_ref(&(size - (16 << 10)..size)));
}

#[tokio::test(start_paused = true)]
async fn a_plan_reads_nothing_until_a_reader_starts_it_and_then_all_at_once() {
    let lake = Lake::distant(&[]);
    let bytes = write(&orders(2, 6), zstd());
    lake.put("orders", &bytes);
    let file = lake.open("orders");
    let columns = mask(&bytes, &[1]);
    file.plan(&[0, 1, 2, 4], &columns).await.unwrap();
    assert_eq!(lake.requests().await.len(), 1);

    let started = Instant::now();
    let builder = ParquetRecordBatchStreamBuilder::new(file.reader()).await.unwrap();
    let stream = builder.with_row_groups(vec![0, 1, 2, 4]).with_projection(columns).build().unwrap();
    stream.try_collect::<Vec<_>>().await.unwrap();
    assert!(started.elapsed() < ROUND_TRIP * 2);
    assert_eq!(blocks(lake.requests().await), blocks(chunks(&bytes, [0, 1, 2, 4], &[1])));
}

#[tokio::test]
async fn the_byte_ranges_of_a_query_are_all_that_it_reads_whatever_the_holes() {
    let lake = Lake::new(&[("read_ahead_hole_size_limit", "512K")]);
    let bytes = with_blooms(3);
    let object = lake.put("orders", &bytes);
    let columns = mask(&bytes, &[0, 3]);
    let ranges = lake.open("orders").byte_ranges(&[0, 1, 2], &columns).await.unwrap();
    lakecache::internal::warm_ranges(&object, &ranges, None).await.unwrap();
    assert!(lake.fetched_bytes().await < bytes.len() as u64 / 2);

    let file = lake.open("orders");
    probe_blooms(&file).await;
    file.scan().with_projection(columns).build().await.unwrap().try_collect::<Vec<_>>().await.unwrap();
    assert_eq!(lake.requests().await, []);
}

#[tokio::test]
async fn footers_indexes_and_blooms_are_kept_parsed_unless_that_is_off() {
    for enabled in [true, false] {
        let lake = Lake::new(&[("enable_file_metacache", &enabled.to_string())]);
        let object = lake.put("orders", &with_blooms(4));
        probe_blooms(&lake.open("orders")).await;
        assert_eq!(lake.count(Counter::FooterCacheMisses), if enabled { 5 } else { 0 });
        lake.requests().await;

        object.forget_in_memory(0..object.size());
        let file = lake.open("orders");
        probe_blooms(&file).await;
        assert!(file.metadata().await.unwrap().column_index().is_some());
        assert_eq!(lake.requests().await.is_empty(), enabled);
        assert_eq!(lake.count(Counter::FooterCacheHits), if enabled { 4 } else { 0 });
    }
}

#[tokio::test]
async fn a_scan_that_does_not_populate_can_still_keep_its_metadata_as_blocks() {
    let lake = Lake::new(&[]);
    let bytes = with_blooms(5);
    let object = lake.put("orders", &bytes);
    let [never, always] = [PopulateMode::Never, PopulateMode::Always]
        .map(|mode| ReadOptions::default().with_populate_mode(mode));
    read_with_scan(ParquetFile::new(object.with_options(never.clone()))).await.unwrap();
    lake.settle().await;
    assert!(!object.is_cached_or_fetching(object.size() - 8..object.size()));

    for _ in 0..2 {
        let file = ParquetFile::with_metadata_options(object.with_options(never.clone()), always.clone());
        probe_blooms(&file).await;
        read_with_scan(file).await.unwrap();
        lake.settle().await;
    }
    assert!(chunks(&bytes, 0..3, &[1, 2]).into_iter().all(|chunk| !object.is_cached_or_fetching(chunk)));
    assert_eq!(lake.count(Counter::PageCacheHits), 0);
    lake.requests().await;
    lake.cache.set("enable_file_metacache", "false").unwrap();
    probe_blooms(&lake.open("orders")).await;
    assert_eq!(lake.requests().await, []);
}

#[tokio::test]
async fn ranges_in_any_order_give_the_files_bytes_and_others_an_error() {
    let lake = Lake::new(&[("read_ahead_hole_size_limit", "1K")]);
    let bytes = with_blooms(6);
    let mut rng = StdRng::seed_from_u64(6);
    let size = bytes.len() as u64;
    for _ in 0..30 {
        lake.put("orders", &bytes);
        let file = lake.open("orders");
        file.plan(&[1], &mask(&bytes, &[1, 2])).await.unwrap();
        let starts: Vec<_> = (0..20).map(|_| rng.random_range(0..size)).collect();
        let ranges: Vec<_> =
            starts.into_iter().map(|start| start..size.min(start + rng.random_range(0..4) * 7000)).collect();
        let expected: Vec<_> =
            ranges.iter().map(|range| bytes.slice(range.start as usize..range.end as usize)).collect();
        assert!(file.reader().get_byte_ranges(ranges).await.unwrap() == expected);
    }
    let error = lake.open("orders").reader().get_bytes(size - 1..size + 1).await.unwrap_err();
    assert!(error.to_string().contains("cannot read orders"), "{error}");
}

#[tokio::test]
async fn what_is_not_parquet_gives_an_error_that_names_it() {
    let lake = Lake::new(&[]);
    let cases: [(&[u8], _); 5] = [
        (b"", "not Parquet"),
        (b"id,name\n1,a\n", "not Parquet"),
        (b"PAR1\xff\xff\xff\x7fPAR1", "damaged"),
        // A list of 2^31 row groups.
        (b"PAR1\x49\xfc\xff\xff\xff\xff\x07\x00\x08\0\0\0PAR1", "damaged"),
        (b"PARE\0\0\0\0PARE", "encrypted"),
    ];
    for (bytes, cause) in cases {
        lake.put("some/file", &Bytes::from_static(bytes));
        let error = lake.open("some/file").footer().await.unwrap_err().to_string();
        assert!(error.contains("some/file") && error.contains(cause), "{error}");
        let error = read_with_reader(lake.open("some/file")).await.unwrap_err().to_string();
        assert!(error.contains("some/file"), "{error}");
    }
}

#[tokio::test]
async fn a_damaged_page_index_fails_only_a_reader_that_asks_for_it() {
    let lake = Lake::new(&[]);
    let rows = orders(7, 1);
    let bytes = write(&rows, zstd());
    let mut damaged = bytes.to_vec();
    damaged[footer(&bytes).row_group(0).column(1).column_index_offset().unwrap() as usize] = 0x1f;
    lake.put("orders", &damaged.into());
    for case in ["cold", "warm"] {
        assert_same_rows(
            &read_with_reader(lake.open("orders")).await.unwrap(),
            std::slice::from_ref(&rows),
            case,
        );
        lake.settle().await;
    }
    let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Optional);
    assert!(lake.open("orders").reader().get_metadata(Some(&options)).await.is_err());
}

#[tokio::test]
async fn a_caller_that_parses_its_own_way_gets_its_own_footer() {
    let lake = Lake::new(&[]);
    lake.put("orders", &write(&orders(8, 1), zstd()));
    let options = ArrowReaderOptions::new().with_encoding_stats_as_mask(false);
    let metadata = lake.open("orders").reader().get_metadata(Some(&options)).await.unwrap();
    assert!(metadata.row_group(0).column(0).page_encoding_stats().is_some());
}

#[tokio::test]
async fn any_damage_to_the_metadata_gives_rows_or_an_error() {
    let lake = Lake::new(&[]);
    let bytes = write(&orders(9, 1).slice(0, 20), zstd());
    let mut rng = StdRng::seed_from_u64(9);
    let metadata = chunk(&footer(&bytes), 0, 4).end as usize..bytes.len();
    let mut failures = 0;
    for _ in 0..400 {
        let mut damaged = bytes.to_vec();
        damaged[rng.random_range(metadata.clone())] = rng.random();
        lake.put("orders", &damaged.into());
        let cold = read_with_scan(lake.open("orders")).await;
        lake.settle().await;
        match (cold, read_with_scan(lake.open("orders")).await) {
            (Ok(cold), Ok(warm)) => assert_same_rows(&warm, &cold, "warm"),
            (Err(_), Err(_)) => failures += 1,
            (cold, warm) => panic!("cold gave {:?} and warm {:?}", cold.err(), warm.err()),
        }
    }
    assert!((40..400).contains(&failures), "{failures}");
}
