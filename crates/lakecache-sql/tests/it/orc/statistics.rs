//! Statistics skip a stripe only where they prove that it has no wanted row.

use std::sync::Arc;

use lakecache_sql::datafusion::arrow::array::{Float64Array, Int64Array};
use orc_rust::proto::r#type::Kind;
use orc_rust::proto::{
    CalendarKind, ColumnStatistics, DateStatistics, DecimalStatistics, DoubleStatistics, StringStatistics,
    TimestampStatistics, stream,
};

use super::file::{OrcFile, counting};
use super::{lake_with, timestamps};
use crate::lake::{numbers, strings};

/// How many rows pass. The tests give files wrong bounds, so that a skipped stripe shows.
async fn count(file: &OrcFile, filter: &str) -> String {
    lake_with(file.bytes(), &[]).await.rows(&format!("SELECT count(*) FROM t WHERE {filter}")).await.concat()
}

fn of_values(count: u64) -> ColumnStatistics {
    ColumnStatistics { number_of_values: Some(count), ..ColumnStatistics::default() }
}

#[tokio::test]
async fn those_of_the_first_and_of_unknown_writers_are_not_used() {
    let mut file = OrcFile::new([("x", numbers([1, 9]))], 2).with_statistics([counting(1..3)]);
    assert_eq!(count(&file, "x = 9").await, "0");
    file.postscript.writer_version = None;
    assert_eq!(count(&file, "x = 9").await, "1");
    file.postscript.writer_version = Some(6);
    file.footer.writer = Some(77);
    assert_eq!(count(&file, "x = 9").await, "1");
}

#[tokio::test]
async fn no_answer_comes_from_the_bounds_of_a_file() {
    let mut file = OrcFile::new([("x", numbers([1, 9]))], 2);
    file.footer.statistics = vec![of_values(2), counting(4..6)];
    let lake = lake_with(file.bytes(), &[]).await;
    assert_eq!(lake.rows("SELECT min(x), max(x) FROM t").await, ["1,9"]);
    assert_eq!(lake.rows("SELECT x FROM t WHERE x > 7").await, ["9"]);
}

#[tokio::test]
async fn null_counts_must_be_there_and_agree() {
    let file = OrcFile::new([("x", Arc::new(Int64Array::from(vec![Some(1), None])))], 2);
    let with = |statistics| file.clone().with_statistics([statistics]);
    assert_eq!(count(&with(of_values(2)), "x IS NULL").await, "0");
    assert_eq!(
        count(&with(ColumnStatistics { has_null: Some(true), ..of_values(2) }), "x IS NULL").await,
        "1"
    );
    assert_eq!(count(&with(ColumnStatistics::default()), "x IS NULL").await, "1");
    assert_eq!(count(&with(ColumnStatistics::default()), "x = 1").await, "1");
}

#[tokio::test]
async fn a_nan_hides_no_value() {
    let file = OrcFile::new([("x", Arc::new(Float64Array::from(vec![1.0, f64::NAN, 9.0])))], 3);
    let with = |sum| {
        let bounds = DoubleStatistics { minimum: Some(1.0), maximum: Some(1.0), sum };
        file.clone().with_statistics([ColumnStatistics { double_statistics: Some(bounds), ..of_values(3) }])
    };
    assert_eq!(count(&with(Some(1.0)), "x BETWEEN 8 AND 10").await, "0");
    assert_eq!(count(&with(Some(f64::NAN)), "x BETWEEN 8 AND 10").await, "1");
    assert_eq!(count(&with(None), "x BETWEEN 8 AND 10").await, "1");
    assert_eq!(count(&with(Some(1.0)), "x > 100").await, "1");
}

#[tokio::test]
async fn cut_and_padded_texts_have_no_bounds() {
    let file = OrcFile::new([("x", strings(&["a  ", "z  "]))], 2);
    let with = |minimum: &str, maximum: Option<&str>| {
        let bounds = StringStatistics {
            minimum: Some(minimum.to_owned()),
            maximum: maximum.map(str::to_owned),
            upper_bound: Some("b".to_owned()),
            ..StringStatistics::default()
        };
        file.clone().with_statistics([ColumnStatistics { string_statistics: Some(bounds), ..of_values(2) }])
    };
    assert_eq!(count(&with("a", Some("b")), "x > 'y'").await, "0");
    assert_eq!(count(&with("a", None), "x > 'y'").await, "1");
    assert_eq!(count(&with("a", Some("b\0")), "x > 'y'").await, "1");
    let mut padded = with("a  ", Some("z  "));
    padded.footer.types[1].set_kind(Kind::Char);
    assert_eq!(count(&padded, "x = 'a'").await, "1");
}

#[tokio::test]
async fn decimals_are_pruned_once_the_writer_got_them_right() {
    // One value of 0.09: its digits and its scale, both with the sign in the lowest bit.
    let mut file = OrcFile::new([("x", numbers([0]))], 1);
    let (bytes, stripe) = &mut file.stripes[0];
    *bytes = vec![18, 0xff, 4];
    stripe.columns[1].kind = Some(0);
    let stream = |kind: stream::Kind, length| orc_rust::proto::Stream {
        kind: Some(kind.into()),
        column: Some(1),
        length: Some(length),
    };
    stripe.streams = vec![stream(stream::Kind::Data, 1), stream(stream::Kind::Secondary, 2)];
    file.footer.types[1].set_kind(Kind::Decimal);
    file.footer.types[1].precision = Some(9);
    file.footer.types[1].scale = Some(2);
    let with = |maximum: &str, version| {
        let bounds =
            DecimalStatistics { minimum: Some("0".into()), maximum: Some(maximum.into()), sum: None };
        let statistics = ColumnStatistics { decimal_statistics: Some(bounds), ..of_values(1) };
        let mut file = file.clone().with_statistics([statistics]);
        file.postscript.writer_version = Some(version);
        file
    };
    assert_eq!(count(&with("0.01", 7), "x = 0.09").await, "0");
    assert_eq!(count(&with("0.01", 6), "x = 0.09").await, "1");
    assert_eq!(count(&with("0.089", 7), "x = 0.09").await, "1");
}

#[tokio::test]
async fn timestamps_are_pruned_by_bounds_in_utc_with_a_margin() {
    let start_of_2015_ms = 1_420_070_400_000;
    let with = |bounds| {
        let statistics = ColumnStatistics { timestamp_statistics: Some(bounds), ..of_values(2) };
        timestamps(&[3600, 86_400], "UTC").with_statistics([statistics])
    };
    let bound = Some(start_of_2015_ms);
    let in_utc = with(TimestampStatistics { minimum_utc: bound, maximum_utc: bound, ..Default::default() });
    assert_eq!(count(&in_utc, "`at` = '2015-01-02 00:00:00'").await, "0");
    assert_eq!(count(&in_utc, "`at` = '2015-01-01 01:00:00'").await, "1");
    let in_writers_zone = with(TimestampStatistics { minimum: bound, maximum: bound, ..Default::default() });
    assert_eq!(count(&in_writers_zone, "`at` = '2015-01-02 00:00:00'").await, "1");
}

#[tokio::test]
async fn julian_dates_are_not_pruned_by_their_stored_days() {
    let bounds = DateStatistics { minimum: Some(-141_428), maximum: Some(-141_428) };
    let statistics = ColumnStatistics { date_statistics: Some(bounds), ..of_values(1) };
    let mut file = OrcFile::new([("x", numbers([-141_428]))], 1).with_statistics([statistics]);
    file.footer.types[1].set_kind(Kind::Date);
    file.footer.set_calendar(CalendarKind::JulianGregorian);
    assert_eq!(count(&file, "x = '1582-10-04'").await, "1");
}
