//! Tables and partitions in Glue.

use std::sync::Arc;

use lakecache_sql::datafusion::arrow::array::{ArrayRef, Date32Array, RecordBatch};
use lakecache_sql::datafusion::parquet::arrow::ArrowWriter;
use lakecache_sql::datafusion::parquet::file::metadata::KeyValue;
use serde_json::json;

use super::mock_glue::{MockGlue, SECRET, columns, definition, parquet_at, storage, text_at};
use crate::lake::{Lake, numbers, parquet, strings};

const ID: &[&str] = &["id bigint"];

/// `t` has one row in each of five partitions, whose folders' names say nothing.
async fn partitioned(lake: &Lake) -> MockGlue {
    let glue = MockGlue::attach(lake).await;
    let keys = columns(&["day date", "city string", "shard int"]);
    glue.add_table("t", parquet_at("t", ID), json!({ "PartitionKeys": keys }));
    let partitions = [
        ["2025-01-01", "Oslo", "1"],
        ["2025-01-02", "x' OR '1'='1", "02"],
        ["2025-01-02", "a%2Fb", "10"],
        ["2025-01-03", "__HIVE_DEFAULT_PARTITION__", "__HIVE_DEFAULT_PARTITION__"],
        ["2025-01-04", "oslo", "1"],
    ];
    for (id, values) in (1..).zip(partitions) {
        lake.put(&format!("elsewhere/{id}/data"), parquet([("id", numbers([id]))]));
        glue.add_partition("t", &values, parquet_at(&format!("elsewhere/{id}"), ID));
    }
    lake.put("t/day=2025-01-01/city=Oslo/shard=1/unregistered", parquet([("id", numbers([99]))]));
    glue
}

#[tokio::test]
async fn partitions_are_read_from_their_own_locations_through_the_cache() {
    let lake = Lake::new().await;
    let glue = partitioned(&lake).await;
    let rows = [
        "1,2025-01-01,Oslo,1",
        "2,2025-01-02,x' OR '1'='1,2",
        "3,2025-01-02,a%2Fb,10",
        "4,2025-01-03,NULL,NULL",
        "5,2025-01-04,oslo,1",
    ];
    lake.assert_cached("SELECT * FROM t ORDER BY id", &rows).await;
    glue.add_partition("t", &["2025-01-05", "empty", "1"], parquet_at("nothing", ID));
    glue.add_partition("t", &["2025-01-06", "one file", "1"], parquet_at("elsewhere/5/data", ID));
    assert_eq!(lake.rows("SELECT id, city FROM t WHERE day > '2025-01-04'").await, ["5,one file"]);
    lake.assert_refused("INSERT INTO t VALUES (1, NULL, NULL, NULL)", "INSERT works on").await;
}

#[tokio::test]
async fn glue_gets_the_plain_conditions_and_the_rest_is_tested_here() {
    let lake = Lake::new().await;
    let glue = partitioned(&lake).await;
    let cases: [(&str, &[&str], &[&str]); 7] = [
        ("city = 'Oslo'", &["1"], &["city = 'Oslo'"]),
        ("day >= '2025-01-02' AND shard < 10", &["2", "5"], &["day >= '2025-01-02' AND shard < 10"]),
        ("shard IN (2, 10)", &["2", "3"], &["shard IN (2, 10)"]),
        ("city = \"x' OR '1'='1\"", &["2"], &[]),
        ("city > 'a'", &["2", "3", "5"], &[]),
        ("shard = 2 OR city = 'Oslo'", &["1", "2"], &[]),
        ("city IS NULL", &["4"], &[]),
    ];
    for is_refused in [false, true] {
        glue.state.lock().refuses_expressions = is_refused;
        for (filter, ids, expressions) in cases {
            assert_eq!(
                lake.rows(&format!("SELECT id FROM t WHERE {filter} ORDER BY id")).await,
                ids,
                "{filter}"
            );
            assert_eq!(std::mem::take(&mut glue.state.lock().expressions), expressions, "{filter}");
        }
    }
    assert_eq!(lake.explain("SELECT id FROM t WHERE shard = 1").await["partitions"], "2/5");
}

#[tokio::test]
async fn a_scan_of_most_partitions_lists_the_table_once() {
    let lake = Lake::without_ttl().await;
    let glue = MockGlue::attach(&lake).await;
    glue.add_table("t", parquet_at("t", ID), json!({ "PartitionKeys": columns(&["part int"]) }));
    for part in 0..41 {
        lake.put(&format!("t/part={part}/a"), parquet([("id", numbers([part]))]));
    }
    lake.put("t/part=1/union/b", parquet([("id", numbers([1000]))]));
    for part in 0..40 {
        glue.add_partition("t", &[&part.to_string()], parquet_at(&format!("t/part={part}"), ID));
    }
    lake.origin.take_requests();
    assert_eq!(lake.rows("SELECT count(*), sum(id) FROM t").await, ["41,1780"]);
    let requests = lake.origin.take_requests();
    assert_eq!(requests.iter().filter(|request| request.parameter("list-type").is_some()).count(), 1);
    assert_eq!(lake.rows("SELECT sum(id) FROM t WHERE part = 1").await, ["1001"]);
}

#[tokio::test]
async fn each_partition_has_its_own_format() {
    let lake = Lake::new().await;
    let glue = MockGlue::attach(&lake).await;
    let list = &["id bigint", "code char(4)"];
    glue.add_table("t", parquet_at("t", list), json!({ "PartitionKeys": columns(&["part int"]) }));
    lake.put("t/1/a", parquet([("id", numbers([1])), ("code", strings(&["a   "]))]));
    glue.add_partition("t", &["1"], parquet_at("t/1", list));
    lake.put("t/2/a", "2\x01a\n3\x01b   \n");
    glue.add_partition("t", &["2"], text_at("t/2", list, "lazy.LazySimpleSerDe", json!({})));
    lake.put("t/3/a", r#"{"id": 4, "code": "a "}"#);
    glue.add_partition("t", &["3"], text_at("t/3", list, "JsonSerDe", json!({})));
    lake.assert_cached("SELECT * FROM t WHERE code = 'a' ORDER BY id", &["1,a,1", "2,a,2", "4,a,3"]).await;
    assert_eq!(lake.rows("SELECT count(*), max(id), max(code), max(part) FROM t").await, ["4,4,b,3"]);
    assert_eq!(lake.rows("SELECT id FROM t WHERE part = 2 ORDER BY id").await, ["2", "3"]);
    assert_eq!(lake.rows("SELECT count(*) FROM (SELECT id FROM t LIMIT 3) some").await, ["3"]);
    lake.rows("UNCACHE TABLE t").await;
    lake.rows("CACHE SELECT * FROM t").await;
    assert_eq!(lake.fetched("SELECT * FROM t").await, 0);

    glue.add_partition("t", &["4"], text_at("t/4", list, "avro.AvroSerDe", json!({})));
    lake.assert_refused("SELECT * FROM t", "AvroSerDe").await;
    assert_eq!(lake.rows("SELECT count(*) FROM t WHERE part < 4").await, ["4"]);
}

#[tokio::test]
async fn what_would_be_misread_is_refused_by_its_cause() {
    let lake = Lake::new().await;
    let glue = MockGlue::attach(&lake).await;
    lake.put("t/a", parquet([("id", numbers([1]))]));
    let cases = [
        (json!({ "TableType": "VIRTUAL_VIEW" }), "is a view"),
        (json!({ "Parameters": { "transactional": "TRUE" } }), "ACID"),
        (json!({ "Parameters": { "storage_handler": "org.example.HBase" } }), "org.example.hbase"),
        (json!({ "Parameters": { "projection.enabled": "true" } }), "partition projection"),
        (json!({ "Parameters": { "parquet.column.index.access": "true" } }), "parquet.column.index.access"),
        (json!({ "Parameters": { "spark.sql.sources.provider": "jdbc" } }), "jdbc"),
        (json!({ "Parameters": { "table_type": "ICEBERG" } }), "metadata_location"),
        (json!({ "PartitionKeys": columns(&["ID int"]) }), "two columns"),
        (json!({ "PartitionKeys": columns(&["key binary"]) }), "partition column key"),
    ];
    for (record, cause) in cases {
        glue.add_table("t", parquet_at("t", ID), record);
        lake.assert_refused("SELECT * FROM t", cause).await;
    }
    let mut manifest = parquet_at("t", ID);
    manifest["InputFormat"] = json!("org.apache.hadoop.hive.ql.io.SymlinkTextInputFormat");
    glue.add_table("t", manifest, json!({}));
    lake.assert_refused("SELECT * FROM t", "SymlinkTextInputFormat").await;
    let read_optimized = json!({ "hoodie.query.as.ro.table": "true" });
    glue.add_table("t", storage("t", ID, "org.apache.hudi.hadoop.Input", "", read_optimized), json!({}));
    lake.assert_refused("SELECT * FROM t", "_rt").await;

    let deep = format!("deep {}int{}", "array<".repeat(10_000), ">".repeat(10_000));
    glue.add_table("t", parquet_at("t", &["id bigint", "either uniontype<int,string>", &deep]), json!({}));
    assert_eq!(lake.rows("SELECT id FROM t").await, ["1"]);
    lake.assert_refused("SELECT either FROM t", "uniontype").await;
    lake.assert_refused("SELECT id FROM t WHERE deep IS NULL", "column deep").await;
}

#[tokio::test]
async fn early_dates_of_the_hybrid_calendar_are_refused() {
    let lake = Lake::new().await;
    let glue = MockGlue::attach(&lake).await;
    let put = |name: &str, spark_version: &str, day: i32| {
        let days = Arc::new(Date32Array::from(vec![day])) as ArrayRef;
        let batch = RecordBatch::try_from_iter([("id", numbers([1])), ("day", days)]).unwrap();
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), None).unwrap();
        writer.append_key_value_metadata(KeyValue::new(
            "org.apache.spark.version".into(),
            spark_version.to_owned(),
        ));
        writer.write(&batch).unwrap();
        lake.put(&format!("{name}/a"), writer.into_inner().unwrap());
        glue.add_table(name, parquet_at(name, &["id bigint", "day date"]), json!({}));
    };
    put("early", "2.4.8", -141_428);
    put("late", "2.4.8", -141_427);
    put("gregorian", "3.5.0", -141_428);
    lake.assert_refused("SELECT day FROM early", "hybrid Julian calendar").await;
    assert_eq!(lake.rows("SELECT id FROM early").await, ["1"]);
    assert_eq!(lake.rows("SELECT day FROM late").await, ["1582-10-15"]);
    assert_eq!(lake.rows("SELECT day FROM gregorian").await, ["1582-10-14"]);

    lake.rows("USE datafusion.public").await;
    lake.define("by_location", "PARQUET", "early/").await;
    lake.assert_refused("SELECT min(day) FROM by_location", "hybrid Julian calendar").await;
}

#[cfg(feature = "hudi")]
#[tokio::test]
async fn a_registered_hudi_table_is_read_by_its_timeline() {
    let lake = Lake::new().await;
    let glue = MockGlue::attach(&lake).await;
    let folder = tempfile::tempdir().unwrap();
    crate::hudi::write_table(folder.path(), true);
    let mut record =
        storage("", ID, "org.apache.hudi.hadoop.realtime.HoodieParquetRealtimeInputFormat", "", json!({}));
    record["Location"] = json!(format!("file:{}", folder.path().display()));
    glue.add_table("t_rt", record, json!({}));
    assert_eq!(lake.rows("SELECT name FROM t_rt ORDER BY id").await, ["new", "two", "three"]);
}

#[cfg(feature = "paimon")]
#[tokio::test]
async fn a_registered_paimon_table_is_merged_by_key() {
    let lake = Lake::new().await;
    let glue = MockGlue::attach(&lake).await;
    let writer = crate::paimon::Writer::new(&["id", "part"]).await;
    writer.write("a", &[1, 2], &["old", "two"]).await;
    writer.write("a", &[1], &["new"]).await;
    writer.upload_as(&lake, "t").await;
    let handler =
        json!({ "Parameters": { "storage_handler": "org.apache.paimon.hive.PaimonStorageHandler" } });
    glue.add_table("t", storage("t", ID, "", "", json!({})), handler);
    assert_eq!(lake.rows("SELECT name FROM t ORDER BY id").await, ["new", "two"]);
}

#[tokio::test]
async fn the_catalog_is_listed_and_shown_without_its_secrets() {
    let lake = Lake::new().await;
    let glue = partitioned(&lake).await;
    glue.add_table("broken", parquet_at("t", ID), json!({ "TableType": "VIRTUAL_VIEW" }));
    assert!(lake.rows("SHOW CATALOGS").await.contains(&"glue,Hive".to_owned()));
    assert_eq!(lake.rows("SHOW DATABASES").await, ["db"]);
    assert_eq!(lake.rows("SHOW TABLES").await, ["broken", "t"]);
    let tables = "SELECT table_name FROM information_schema.tables WHERE table_schema = 'db' ORDER BY 1";
    assert_eq!(lake.rows(tables).await, ["broken", "t"]);
    let described =
        "SELECT column_name, data_type FROM information_schema.columns ORDER BY ordinal_position LIMIT 2";
    assert_eq!(lake.rows(described).await, ["id,bigint", "day,date"]);
    lake.assert_refused("SELECT * FROM missing", "not found").await;
    lake.assert_refused("USE glue.missing", "not found").await;
    let shown = lake.rows("SHOW CREATE CATALOG glue").await.concat();
    assert!(shown.contains(&glue.url) && !shown.contains(SECRET) && !shown.contains("glue-key"), "{shown}");

    let with = |old: &str, new: &str| definition("other", &glue.url).replace(old, new);
    lake.assert_refused(&with("glue.region", "glue.regoin"), "not a property").await;
    lake.assert_refused(&with("glue.region", "s3.region"), "own origin").await;
    lake.assert_refused(&with("secret_key", "session_token"), "both the access key and the secret key").await;
    lake.assert_refused(&with("'hive',", "'jdbc',"), "must be one of").await;
    lake.assert_refused(&with("= 'glue'", "= 'dlf'"), "hive or glue").await;
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    lake.assert_refused(&with(&glue.url, &format!("http://{closed}")), "cannot reach Glue at").await;
    let stored = Lake::with(&[("warehouse", "s3://lake/warehouse")]).await;
    stored.assert_refused(&definition("glue", &glue.url), "would be stored").await;
}
