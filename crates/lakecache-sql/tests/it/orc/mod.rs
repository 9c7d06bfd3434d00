//! ORC tables. `scripts/sql_checks` reads the files of another writer, with every type and codec.

pub mod file;
mod refusals;
mod statistics;

use std::sync::Arc;

use bytes::Bytes;
use lakecache_sql::datafusion::arrow::array::Int32Array;
use lakecache_sql::lakecache::Counter;
use lakecache_testkit::random_bytes;
use orc_rust::proto::r#type::Kind;
use orc_rust::proto::{CalendarKind, stream};

use crate::lake::{Lake, numbers, strings};
use file::{OrcFile, counting, orc};

const STRIPE_ROWS: i64 = 20_000;

/// Four stripes of some 240 KB: `id` counts from 0, and `a` and `b` are noise.
pub fn wide() -> Bytes {
    let noise = |seed| {
        let bytes = random_bytes(seed, 4 * STRIPE_ROWS as usize * 8);
        numbers(bytes.as_chunks().0.iter().map(|&bytes| i64::from_le_bytes(bytes) >> 16))
    };
    let columns = [("id", numbers(0..4 * STRIPE_ROWS)), ("a", noise(1)), ("b", noise(2))];
    let statistics = (0..4).map(|stripe| counting(stripe * STRIPE_ROWS..(stripe + 1) * STRIPE_ROWS));
    OrcFile::new(columns, STRIPE_ROWS as usize).with_statistics(statistics).bytes()
}

async fn lake_with(file: Bytes, settings: &[(&str, &str)]) -> Lake {
    let lake = Lake::with(settings).await;
    lake.put("t/a", file);
    lake.define("t", "ORC", "t/").await;
    lake
}

/// A file of timestamps in whole seconds since 2015 began in `zone`.
fn timestamps(seconds: &[i64], zone: &str) -> OrcFile {
    let columns = [("at", numbers(seconds.iter().copied())), ("nanos", numbers(vec![0; seconds.len()]))];
    let mut file = OrcFile::new(columns, seconds.len());
    let (_, stripe) = &mut file.stripes[0];
    stripe.writer_timezone = Some(zone.to_owned());
    for nanos in stripe.streams.iter_mut().filter(|own| own.column() == 2) {
        nanos.column = Some(1);
        nanos.set_kind(if nanos.kind() == stream::Kind::Data {
            stream::Kind::Secondary
        } else {
            stream::Kind::RowIndex
        });
    }
    file.footer.types.truncate(2);
    file.footer.types[0].subtypes.truncate(1);
    file.footer.types[0].field_names.truncate(1);
    file.footer.types[1].set_kind(Kind::Timestamp);
    file
}

#[tokio::test]
async fn columns_are_inferred_and_matched_by_name() {
    let lake = Lake::new().await;
    lake.put(
        "t/day=1/a",
        orc([("id", Arc::new(Int32Array::from(vec![1, 2]))), ("name", strings(&["a", "b"]))]),
    );
    lake.put("t/day=2/a", orc([("extra", numbers([7])), ("ID", numbers([1 << 40]))]));
    lake.put("t/day=2/empty", orc([("id", numbers([]))]));
    lake.define("t", "ORC", "t/").await;
    let rows = ["1,a,NULL,1", "2,b,NULL,1", "1099511627776,NULL,7,2"];
    lake.assert_cached("SELECT * FROM t ORDER BY id", &rows).await;
    assert_eq!(lake.rows("SELECT day, count(*) FROM t GROUP BY day ORDER BY day").await, ["1,2", "2,1"]);
    assert_eq!(
        lake.rows("SELECT id + 1 FROM t WHERE extra IS NULL AND (name = 'b' OR day = '2')").await,
        ["3"]
    );
    assert_eq!(lake.rows("SELECT id FROM t LIMIT 2").await.len(), 2);
    lake.define("one", "ORC", "t/day=1/a").await;
    assert_eq!(lake.rows("SELECT max(name) FROM one").await, ["b"]);
    lake.assert_refused("INSERT INTO t (id, day) VALUES (1, '1')", "read-only").await;
}

#[tokio::test]
async fn hives_placeholder_names_are_matched_by_position() {
    let lake = Lake::new().await;
    let old = OrcFile::new([("_col0", numbers(0..4)), ("_col1", strings(&["a", "b", "c", "d"]))], 2);
    lake.put("t/day=1/old", old.with_statistics([counting(0..2), counting(2..4)]).bytes());
    lake.define("unnamed", "ORC", "t/").await;
    assert_eq!(lake.rows("SELECT _col1 FROM unnamed WHERE _col0 = 3").await, ["d"]);

    lake.put("t/day=2/new", orc([("added", numbers([9])), ("name", strings(&["e"])), ("id", numbers([4]))]));
    let lake = lake.restart(&[]).await;
    lake.assert_refused("CREATE EXTERNAL TABLE t STORED AS ORC LOCATION 's3://lake/t/'", "_col0").await;
    lake.rows(
        "CREATE EXTERNAL TABLE t (day INT, id BIGINT, name STRING, added INT) STORED AS ORC \
         PARTITIONED BY (day) LOCATION 's3://lake/t/'",
    )
    .await;
    assert_eq!(lake.rows("SELECT * FROM t WHERE id >= 3 ORDER BY id").await, ["1,3,d,NULL", "2,4,e,9"]);
    assert_eq!(lake.rows("SELECT max(name) FROM t WHERE day = 1").await, ["d"]);
}

#[tokio::test]
async fn only_the_wanted_columns_and_stripes_are_fetched() {
    let size = wide().len() as u64;
    let lake =
        lake_with(wide(), &[("populate_datacache_mode", "never"), ("read_ahead_hole_size_limit", "0")]).await;
    assert!(lake.fetched("SELECT count(*) FROM t").await < size / 10);
    let column = lake.fetched("SELECT sum(a) FROM t").await;
    assert!(column > size / 3 && column < size * 3 / 4, "{column} of {size}");
    let one_stripe = "SELECT count(a), min(id) FROM t WHERE id >= 79990";
    assert!(lake.fetched(one_stripe).await < column / 2);
    assert_eq!(lake.rows(one_stripe).await, ["10,79990"]);
    let plan = lake.rows(&format!("EXPLAIN ANALYZE {one_stripe}")).await.concat();
    for part in ["file_type=orc", "stripes_read=1", "stripes_pruned=3"] {
        assert!(plan.contains(part), "{plan}");
    }
    assert!(lake.fetched("SELECT a FROM t LIMIT 1").await < column / 2);
}

#[tokio::test]
async fn the_partitions_of_a_scan_share_a_file_by_stripes() {
    let lake = lake_with(wide(), &[]).await;
    lake.rows("SET datafusion.optimizer.repartition_file_min_size = 1").await;
    let sql = "SELECT count(a), sum(id) FROM t";
    assert!(lake.rows(&format!("EXPLAIN {sql}")).await.concat().contains("2 groups"));
    assert_eq!(lake.rows(sql).await, ["80000,3199960000"]);
}

#[tokio::test]
async fn the_population_rules_apply_and_tails_are_kept() {
    let lake = lake_with(wide(), &[]).await;
    let all = "SELECT sum(id), sum(a), sum(b) FROM t";
    assert_eq!(lake.explain(all).await["populateReason"], "[rule 3: it reads all columns]");
    lake.rows(all).await;
    assert!(lake.fetched(all).await > wide().len() as u64 / 2);

    assert!(lake.fetched("SELECT sum(a) FROM t").await > 0);
    let cold = lake.rows("SHOW PROFILE").await;
    assert!(!cold.contains(&"  - read-ahead-cache.read.hits: 0".to_owned()), "{cold:#?}");
    assert_eq!(lake.fetched("SELECT sum(a) FROM t").await, 0);
    let warm = lake.rows("SHOW PROFILE").await;
    let figure =
        |name: &str| warm.iter().find_map(|line| line.strip_prefix(&format!("  - {name}: "))).unwrap();
    assert!(figure("DataCacheReadBytes").ends_with(" KB") && figure("FooterCacheHits") != "0", "{warm:#?}");
    assert_eq!(figure("read-ahead-cache.read.hits"), "0");
    assert_eq!(lake.cache.stats()[Counter::FooterCacheMisses], 1);
}

#[tokio::test]
async fn cache_select_loads_what_the_query_will_read() {
    let never = [("populate_datacache_mode", "never")];
    let lake = lake_with(wide(), &never).await;
    let loaded = lake.fetched("CACHE SELECT id, a FROM t WHERE id < 10").await;
    assert!(loaded > 0 && loaded < wide().len() as u64 / 4, "{loaded}");
    let lake = lake.restart(&never).await;
    lake.define("t", "ORC", "t/").await;
    assert_eq!(lake.fetched("SELECT sum(a) FROM t WHERE id < 10").await, 0);
    assert!(lake.fetched("SELECT sum(b) FROM t WHERE id < 10").await > 0);
}

#[tokio::test]
async fn an_overwritten_file_is_read_anew() {
    let lake = lake_with(orc([("id", numbers([1]))]), &[("metadata_ttl_seconds", "auto")]).await;
    assert_eq!(lake.rows("SELECT count(*), sum(id) FROM t").await, ["1,1"]);
    lake.put("t/a", orc([("id", numbers([2, 3]))]));
    assert_eq!(lake.rows("SELECT count(*), sum(id) FROM t").await, ["2,5"]);
}

#[tokio::test]
async fn a_timestamp_is_what_the_writers_clock_showed() {
    let day = 86_400;
    // 1 July 2015 and 1 July 2415 have summer time.
    let seconds = [0, 181 * day, (146_097 + 181) * day];
    for (zone, hour) in [("UTC", "00"), ("GMT+08:00", "00"), ("America/New_York", "01")] {
        let lake = lake_with(timestamps(&seconds, zone).bytes(), &[]).await;
        let expected = [
            "2015-01-01T00:00:00".to_owned(),
            format!("2015-07-01T{hour}:00:00"),
            format!("2415-07-01T{hour}:00:00"),
        ];
        assert_eq!(lake.rows("SELECT * FROM t").await, expected, "{zone}");
    }
}

#[tokio::test]
async fn old_dates_are_read_in_the_writers_calendar() {
    let mut file = OrcFile::new([("day", numbers([-719_164, -141_428, -141_427, 0]))], 4);
    file.footer.types[1].set_kind(Kind::Date);
    lake_with(file.bytes(), &[]).await.assert_refused("SELECT * FROM t", "calendar").await;
    for (calendar, expected) in [
        (CalendarKind::JulianGregorian, ["0001-01-01", "1582-10-04", "1582-10-15", "1970-01-01"]),
        (CalendarKind::ProlepticGregorian, ["0000-12-30", "1582-10-14", "1582-10-15", "1970-01-01"]),
    ] {
        file.footer.set_calendar(calendar);
        assert_eq!(lake_with(file.bytes(), &[]).await.rows("SELECT * FROM t").await, expected);
    }
}
