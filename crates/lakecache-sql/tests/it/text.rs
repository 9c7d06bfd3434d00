//! CSV and JSON files as people and programs write them.

use crate::lake::Lake;

#[tokio::test]
async fn a_file_that_does_not_fit_its_table_is_refused_by_name() {
    let lake = Lake::with(&[("metadata_ttl_seconds", "0")]).await;
    lake.put("t/a.csv", "\u{feff}Low ,high\r\n1,2\r\n");
    lake.put("t/b.csv", "LOW,\"HIGH\"\n3,4");
    lake.rows("CREATE EXTERNAL TABLE renamed (x INT, y INT) STORED AS CSV LOCATION 's3://lake/t/'").await;
    lake.rows("CREATE EXTERNAL TABLE listed (low INT, high INT) STORED AS CSV LOCATION 's3://lake/t/'").await;
    lake.origin.delete("lake/t/b.csv");
    lake.define("t", "CSV", "t/").await;
    lake.put("t/b.csv", "LOW,\"HIGH\"\n3,4");
    for table in ["t", "listed"] {
        assert_eq!(lake.rows(&format!("SELECT sum(low), sum(high) FROM {table}")).await, ["4,6"]);
    }
    lake.put("t/b.csv", "high,low\n4,3\n");
    for table in ["t", "listed"] {
        let cause = "column 1 of its header is \"high\", where the table has \"low\"";
        lake.assert_refused(&format!("SELECT low FROM {table}"), cause).await;
    }
    assert_eq!(lake.rows("SELECT sum(x) FROM renamed").await, ["5"]);
    lake.put("t/b.csv", "3,4\n");
    lake.assert_refused("SELECT low FROM t", "s3://lake/t/b.csv").await;
    lake.origin.delete("lake/t/b.csv");
    lake.put("t/c.csv.gz", "packed");
    lake.assert_refused("SELECT low FROM t", "not compressed like").await;
}

#[cfg(feature = "program")]
#[tokio::test]
async fn a_header_is_found_in_a_long_or_compressed_file() {
    let lake = Lake::new().await;
    let long = "n".repeat(20_000);
    for name in ["a.csv", "a.csv.gz", "a.csv.zst", "a.csv.bz2", "a.csv.xz"] {
        let rows = format!("SELECT value * 7919 * 7919 * 7919 AS {long}, 1 AS one FROM range(9000)");
        lake.rows(&format!("COPY ({rows}) TO 's3://lake/{name}'")).await;
        lake.define(&format!("`{name}`"), "CSV", name).await;
        assert_eq!(lake.rows(&format!("SELECT sum(one) FROM `{name}`")).await, ["9000"], "{name}");
    }
}

#[tokio::test]
async fn another_delimiter_and_an_empty_file_are_explained() {
    let lake = Lake::new().await;
    let create = "CREATE OR REPLACE EXTERNAL TABLE t STORED AS CSV LOCATION 's3://lake/a.csv'";
    lake.rows("SET GLOBAL metadata_ttl_seconds = 0").await;
    for (delimiter, written) in [(';', ";"), ('\t', "\\t"), ('|', "|")] {
        lake.put("a.csv", format!("id{delimiter}price\n1{delimiter}2\n"));
        let options = format!("OPTIONS ('format.delimiter' '{written}')");
        lake.assert_refused(create, &options).await;
        lake.rows(&format!("{create} {options}")).await;
        assert_eq!(lake.rows("SELECT price FROM t").await, ["2"]);
    }
    lake.put("a.csv", "");
    lake.assert_refused(create, "a.csv is empty").await;
}

#[tokio::test]
async fn a_column_that_begins_empty_keeps_its_later_values() {
    let lake = Lake::new().await;
    lake.put("a.csv", format!("id,note\n{}2,late\n", "1,\n".repeat(2000)));
    lake.put(
        "a.json",
        format!("{}{{\"id\":2,\"note\":\"late\"}}", "{\"id\":1,\"note\":null}\n".repeat(2000)),
    );
    for (kind, key) in [("CSV", "a.csv"), ("JSON", "a.json")] {
        lake.define(kind, kind, key).await;
        assert_eq!(lake.rows(&format!("SELECT note FROM {kind} WHERE id = 2")).await, ["late"]);
    }
}

#[tokio::test]
async fn a_line_break_in_quotes_makes_no_row() {
    let lake = Lake::new().await;
    lake.put("a.csv", format!("id,note\n1,\"{}\"\n", "2,x\n".repeat(1000)));
    lake.define("t", "CSV", "a.csv").await;
    lake.rows("SET datafusion.optimizer.repartition_file_min_size = 1").await;
    assert_eq!(lake.rows("SELECT sum(id), max(length(note)) FROM t").await, ["1,4000"]);
}

#[tokio::test]
async fn listed_columns_find_json_keys_in_another_case() {
    let lake = Lake::new().await;
    lake.put("t/a", r#"{"id":1,"userName":"x"}"#);
    lake.rows("CREATE EXTERNAL TABLE t (ID INT, username STRING DEFAULT 'y') STORED AS JSON LOCATION 's3://lake/t/'").await;
    lake.rows("INSERT INTO t (id) VALUES (2)").await;
    assert_eq!(lake.rows("SELECT * FROM t ORDER BY id").await, ["1,x", "2,y"]);
}

#[tokio::test]
async fn a_late_fraction_in_json_is_refused_and_not_cut() {
    let lake = Lake::with(&[("metadata_ttl_seconds", "0")]).await;
    lake.put("t/day=1/a", r#"{"id":9223372036854775807,"price":1,"more":{"sizes":[1,null]}}"#);
    lake.define("t", "JSON", "t/").await;
    lake.put("t/day=2/a", r#"{"id":-2e1,"price":2.0}"#);
    let rows = lake.rows("SELECT day, id, price + 1, more FROM t ORDER BY 1").await;
    assert_eq!(rows, ["1,9223372036854775807,2,{sizes: [1, NULL]}", "2,-20,3,NULL"]);
    lake.put("t/day=3/a", r#"{"id":3,"price":2.5,"more":{"sizes":[0.5]}}"#);
    lake.assert_refused("SELECT sum(price) FROM t", "the column price is of integers, but has a fraction")
        .await;
    lake.assert_refused("SELECT more FROM t", "s3://lake/t/day=3/a").await;
    assert_eq!(lake.rows("SELECT count(*), min(id) FROM t").await, ["3,-20"]);
}
