use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type};
use arrow_array::{BooleanArray, RecordBatch};
use arrow_schema::ArrowError;
use futures::{StreamExt, TryStreamExt};
use lakecache::{Counter, ErrorKind};
use lakecache_parquet::ParquetScan;
use parquet::arrow::arrow_reader::{ArrowPredicateFn, ParquetRecordBatchReaderBuilder, RowFilter};
use parquet::errors::ParquetError;
use tokio::time::Instant;

use crate::files::*;
use crate::lake::*;

/// Every read reaches the origin, exactly as it was asked.
const UNCACHED: (&str, &str) = ("enable_scan_datacache", "false");

async fn collect(scan: ParquetScan) -> Vec<RecordBatch> {
    scan.build().await.unwrap().try_collect().await.unwrap()
}

fn ids_in(ids: std::ops::Range<i64>) -> impl Fn(&RecordBatch) -> Result<BooleanArray, ArrowError> {
    move |batch| {
        Ok(BooleanArray::from_unary(batch.column(0).as_primitive::<Int64Type>(), |id| ids.contains(&id)))
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 3)]
async fn any_number_of_readers_give_the_rows_in_file_order_for_one_footer_request() {
    let rows = orders(1, 6);
    let lake = Lake::new(&[UNCACHED]);
    let bytes = write(&rows, zstd());
    let size = lake.put("orders", &bytes).size();
    for readers in [0, 1, 3, 20] {
        let scan = lake.open("orders").scan().with_readers(readers).with_batch_size(300);
        assert_same_rows(&collect(scan).await, std::slice::from_ref(&rows), "all");
        let data_end = chunk(&footer(&bytes), 5, 4).end;
        assert_eq!(lake.requests().await, [size - (16 << 10)..size, 4..data_end]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_cold_scan_takes_one_round_trip_for_its_data_and_fetches_only_its_columns() {
    let rows = orders(2, 6);
    let lake = Lake::distant(&[]);
    let bytes = write(&rows, zstd());
    lake.put("orders", &bytes);
    let file = lake.open("orders");
    let scan = file.scan().with_projection(mask(&bytes, &[1])).with_row_groups(vec![0, 2, 3, 4]);
    let stream = scan.build().await.unwrap();
    assert_eq!(stream.schema().fields().len(), 1);
    assert_eq!(lake.requests().await.len(), 1);

    let started = Instant::now();
    let batches: Vec<_> = stream.try_collect().await.unwrap();
    assert!(started.elapsed() < ROUND_TRIP * 2, "{:?}", started.elapsed());
    let prices = rows.project(&[1]).unwrap();
    assert_same_rows(&batches, &[prices.slice(0, 2000), prices.slice(4000, 6000)], "prices");
    assert_eq!(blocks(lake.requests().await), blocks(chunks(&bytes, [0, 2, 3, 4], &[1])));
    assert_eq!((file.read_ahead_metrics().read_hits, file.read_ahead_metrics().read_misses), (4, 0));
    assert_eq!(lake.count(Counter::InflightBytes), 0);
}

#[tokio::test(start_paused = true)]
async fn late_materialisation_takes_two_rounds_and_refetches_nothing() {
    let rows = orders(3, 6);
    let lake = Lake::distant(&[UNCACHED]);
    let bytes = write(&rows, zstd().set_dictionary_enabled(false));
    lake.put("orders", &bytes);
    let file = lake.open("orders");
    let scan = file
        .scan()
        .with_projection(mask(&bytes, &[0, 2]))
        .with_filter(mask(&bytes, &[0]), ids_in(3990..4010));
    let stream = scan.build().await.unwrap();
    assert_eq!(lake.requests().await.len(), 1);

    let started = Instant::now();
    let batches: Vec<_> = stream.try_collect().await.unwrap();
    assert!(started.elapsed() < ROUND_TRIP * 3, "{:?}", started.elapsed());
    assert_same_rows(&batches, &[rows.project(&[0, 2]).unwrap().slice(3990, 20)], "filtered");

    let mut requests = lake.requests().await;
    requests[..6].sort_by_key(|range| range.start);
    requests[6..].sort_by_key(|range| range.start);
    let metadata = file.metadata().await.unwrap();
    let page = |row_group: usize, page: usize| {
        let page = &metadata.offset_index().unwrap()[row_group][2].page_locations[page];
        page.offset as u64..page.offset as u64 + page.compressed_page_size as u64
    };
    assert_eq!(requests[..6], chunks(&bytes, 0..6, &[0]));
    assert_eq!(requests[6..], [page(1, 7), page(2, 0)]);
}

#[tokio::test]
async fn a_filter_gives_what_the_parquet_crate_gives_cold_and_warm() {
    let lake = Lake::new(&[]);
    let bytes = write(&orders(4, 3), zstd());
    for threshold in [0.0, 0.002, 0.5, 1.0] {
        // Null for a null price.
        let cheap = move |batch: &RecordBatch| {
            Ok(BooleanArray::from_unary(batch.column(0).as_primitive::<Float64Type>(), |price| {
                price < threshold
            }))
        };
        let filter =
            RowFilter::new(vec![Box::new(ArrowPredicateFn::new(mask(&bytes, &[1]), move |batch| {
                cheap(&batch)
            }))]);
        let builder =
            ParquetRecordBatchReaderBuilder::try_new(bytes.clone()).unwrap().with_row_filter(filter);
        let expected: Vec<_> = builder.build().unwrap().map(Result::unwrap).collect();
        lake.put("orders", &bytes);
        for case in ["cold", "warm"] {
            assert_same_rows(
                &collect(lake.open("orders").scan().with_filter(mask(&bytes, &[1]), cheap)).await,
                &expected,
                case,
            );
            lake.settle().await;
        }
    }
    assert!(lake.count(Counter::PageCacheHits) > 0);
}

#[tokio::test]
async fn no_columns_still_count_the_rows() {
    let lake = Lake::new(&[]);
    let bytes = write(&orders(5, 2), zstd());
    lake.put("orders", &bytes);
    let scan = || lake.open("orders").scan().with_projection(mask(&bytes, &[]));
    let count = |batches: Vec<RecordBatch>| batches.iter().map(RecordBatch::num_rows).sum::<usize>();
    assert_eq!(count(collect(scan()).await), 4000);
    assert_eq!(count(collect(scan().with_filter(mask(&bytes, &[0]), ids_in(5..2100))).await), 2095);
}

#[tokio::test]
async fn a_footer_that_counts_no_rows_does_not_hide_its_row_groups() {
    let lake = Lake::new(&[]);
    let rows = orders(11, 1).slice(0, 63);
    let mut bytes = write(&rows, zstd()).to_vec();
    // The footer's `num_rows: 63`, followed by its list of one row group.
    let count = bytes.windows(4).rposition(|window| window == [0x16, 126, 0x19, 0x1c]).unwrap();
    bytes[count + 1] = 0;
    lake.put("orders", &bytes.into());
    assert_eq!(lake.open("orders").footer().await.unwrap().file_metadata().num_rows(), 63);
    assert_same_rows(&read_with_scan(lake.open("orders")).await.unwrap(), &[rows], "all");
}

#[tokio::test]
async fn a_scan_larger_than_the_inflight_budget_ends_and_fetches_each_block_once() {
    let rows = orders(6, 8);
    let lake = Lake::new(&[("max_inflight_bytes", "64K")]);
    let bytes = write(&rows, zstd());
    lake.put("orders", &bytes);
    assert_same_rows(&read_with_scan(lake.open("orders")).await.unwrap(), &[rows], "all");
    assert_eq!(lake.fetched_bytes().await, bytes.len() as u64);
}

#[tokio::test(start_paused = true)]
async fn dropping_a_stream_frees_its_read_ahead() {
    let lake = Lake::distant(&[]);
    let bytes = write(&orders(7, 8), zstd());
    lake.put("orders", &bytes);
    let file = lake.open("orders");
    let mut stream = file.scan().build().await.unwrap();
    stream.next().await.unwrap().unwrap();
    assert!(lake.count(Counter::InflightBytes) > 0);
    drop(stream);
    tokio::time::sleep(ROUND_TRIP * 10).await;
    assert_eq!(lake.count(Counter::InflightBytes), 0);
}

#[tokio::test]
async fn bad_choices_and_failing_filters_give_one_clear_error() {
    let lake = Lake::new(&[]);
    let bytes = write(&orders(8, 2), zstd());
    lake.put("orders", &bytes);
    let error = lake.open("orders").scan().with_row_groups(vec![2]).build().await.unwrap_err();
    assert!(error.to_string().contains("orders: it has no row group 2: there are 2"), "{error}");

    type Predicate = fn(&RecordBatch) -> Result<BooleanArray, ArrowError>;
    let cases: [(Predicate, _); 3] = [
        (|_| Err(ArrowError::DivideByZero), "Divide by zero"),
        (|_| Ok(vec![true].into()), "1 answers for 2000 rows"),
        (|_| panic!("a bug in the filter"), "a bug in the filter"),
    ];
    for (predicate, message) in cases {
        let stream =
            lake.open("orders").scan().with_filter(mask(&bytes, &[0]), predicate).build().await.unwrap();
        let items: Vec<_> = stream.collect().await;
        assert!(matches!(&items[..], [Err(error)] if error.to_string().contains(message)), "{items:?}");
    }
}

#[tokio::test]
async fn an_overwrite_during_a_scan_is_a_typed_error() {
    let lake = Lake::new(&[]);
    lake.put("orders", &write(&orders(9, 2), zstd()));
    let stream = lake.open("orders").scan().build().await.unwrap();
    lake.put("orders", &write(&orders(10, 3), zstd()));
    let Err(ParquetError::External(error)) = stream.try_collect::<Vec<_>>().await else {
        panic!("mixed versions")
    };
    assert_eq!(error.downcast_ref::<lakecache::Error>().unwrap().kind(), ErrorKind::VersionChanged);
}

#[tokio::test(start_paused = true)]
async fn scans_of_one_file_after_another_wait_only_for_the_first_ones_and_fetch_no_other_columns() {
    let rows = orders(3, 2);
    let bytes = write(&rows, zstd());
    let mut fetched = Vec::new();
    for (prefetches, round_trips) in [("false", 80..90), ("true", 0..20)] {
        let lake = Lake::distant(&[("enable_prefetch", prefetches)]);
        let keys: Vec<_> = (0..40).map(|number| format!("orders/{number:02}.parquet")).collect();
        keys.iter().for_each(|key| drop(lake.put(key, &bytes)));
        let started = Instant::now();
        for key in &keys {
            let batches = collect(lake.open(key).scan().with_projection(mask(&bytes, &[1]))).await;
            assert_same_rows(&batches, &[rows.project(&[1]).unwrap()], key);
        }
        let waited = started.elapsed().as_millis() / ROUND_TRIP.as_millis();
        assert!(round_trips.contains(&waited), "{waited} round trips");
        fetched.push(lake.fetched_bytes().await);
    }
    assert!(fetched[1] <= fetched[0], "{fetched:?}");
}
