//! Iceberg tables: their columns, deletes, locations and snapshots.

mod columns;
mod nested;
mod positions;
mod rest;
mod writer;

use std::sync::Arc;

use iceberg::spec::DataContentType;
use lakecache_sql::datafusion::arrow::array::Int32Array;
use serde_json::json;

pub use self::rest::rest_catalog;
use self::writer::{Writer, field};
use crate::lake::{Lake, numbers, strings};

async fn is_merged(lake: &Lake, sql: &str) -> bool {
    lake.rows(&format!("EXPLAIN {sql}")).await.concat().contains("merged_splits")
}

#[tokio::test]
async fn columns_are_read_by_id_after_a_rename_that_reuses_the_name() {
    let lake = Lake::without_ttl().await;
    let mut writer = Writer::new(&lake, &[field(3, "name", json!("string"))]);
    lake.define("t", "ICEBERG", "t").await;
    assert!(lake.rows("SELECT * FROM t").await.is_empty());
    writer.append(1, &[1], &[(3, "name", strings(&["a"]))]).await;
    writer.evolve(&[field(3, "label", json!("string")), field(4, "name", json!("string"))]);
    assert_eq!(lake.rows("SELECT * FROM t WHERE label = 'a' AND name IS NULL").await, ["1,1,a,NULL"]);

    writer.append(2, &[2], &[(3, "label", strings(&["b"])), (4, "name", strings(&["new"]))]).await;
    lake.assert_cached("SELECT * FROM t ORDER BY id", &["1,1,a,NULL", "2,2,b,new"]).await;
    assert_eq!(lake.rows("SELECT min(name), count(name) FROM t").await, ["new,1"]);
    assert!(!is_merged(&lake, "SELECT * FROM t").await);
    for (filter, partitions) in
        [("part = 2", "1/2"), ("part IN (1, 5, 6, 7)", "1/2"), ("part > 0", "2/2"), ("part > 2", "0/2")]
    {
        assert_eq!(lake.explain(&format!("SELECT id FROM t WHERE {filter}")).await["partitions"], partitions);
    }
}

#[tokio::test]
async fn position_and_equality_deletes_apply_to_earlier_rows_of_their_partition() {
    let lake = Lake::new().await;
    let mut writer = Writer::new(&lake, &[field(3, "name", json!("string"))]);
    let first = writer.append(1, &[1, 2, 3, 4], &[(3, "name", strings(&["a", "b", "c", "d"]))]).await;
    writer.append(2, &[3], &[(3, "name", strings(&["other"]))]).await;
    let positions = [(2147483546, "file_path", strings(&[&first])), (2147483545, "pos", numbers([0]))];
    writer.commit(DataContentType::PositionDeletes, 1, &positions).await;
    writer.commit(DataContentType::EqualityDeletes, 1, &[(1, "id", numbers([3]))]).await;
    writer.append(1, &[3], &[(3, "name", strings(&["again"]))]).await;
    writer.evolve(&[field(3, "Label", json!("string"))]);
    lake.define("t", "ICEBERG", "t/").await;
    assert!(is_merged(&lake, "SELECT id FROM t").await);
    assert_eq!(lake.rows("SELECT count(*) FROM t").await, ["4"]);
    lake.assert_cached("SELECT label FROM t ORDER BY 1", &["again", "b", "d", "other"]).await;
    assert_eq!(lake.rows("SELECT id FROM t WHERE label < 'c' ORDER BY 1").await, ["2", "3"]);
}

#[tokio::test]
async fn a_filter_on_a_widened_column_keeps_the_older_files() {
    let lake = Lake::without_ttl().await;
    let mut writer = Writer::new(&lake, &[field(3, "n", json!("int"))]);
    writer.append(1, &[1], &[(3, "n", Arc::new(Int32Array::from(vec![5])))]).await;
    writer.evolve(&[field(3, "n", json!("long"))]);
    writer.append(1, &[2], &[(3, "n", numbers([6]))]).await;
    lake.define("t", "ICEBERG", "t/").await;
    let sql = "SELECT id FROM t WHERE n > 4 AND n IN (5, 6, 7, 8) ORDER BY id";
    assert_eq!(lake.rows(sql).await, ["1", "2"]);
    // Maintenance drops old snapshots and their schemas, and keeps their manifests.
    for list in ["schemas", "snapshots"] {
        writer.metadata[list].as_array_mut().unwrap().remove(0);
    }
    writer.publish();
    assert_eq!(lake.rows(sql).await, ["1", "2"]);
}

#[tokio::test]
async fn the_location_is_a_metadata_file_or_a_folder_with_or_without_a_hint() {
    let lake = Lake::without_ttl().await;
    let mut writer = Writer::new(&lake, &[]);
    for id in 1..=10 {
        writer.append(1, &[id], &[]).await;
    }
    lake.define("folder", "ICEBERG", "t").await;
    lake.define("file", "ICEBERG", "t/metadata/v3.metadata.json").await;
    assert_eq!(lake.rows("SELECT max(id) FROM folder").await, ["10"]);
    assert_eq!(lake.rows("SELECT max(id) FROM file").await, ["2"]);
    lake.put("t/metadata/version-hint.text", "5\n");
    assert_eq!(lake.rows("SELECT max(id) FROM folder").await, ["10"]);
    lake.put("t/metadata/manifest-2.avro", "damaged");
    lake.assert_refused("SELECT max(id) FROM folder", "manifest-2.avro").await;
    lake.put("t/metadata/version-hint.text", "50");
    lake.assert_refused("SELECT max(id) FROM folder", "version-hint.text").await;
    lake.assert_refused(
        "CREATE EXTERNAL TABLE x STORED AS ICEBERG LOCATION 's3://lake/none'",
        "no Iceberg table at s3://lake/none",
    )
    .await;
}

#[tokio::test]
async fn a_commit_that_the_catalog_may_have_rejected_is_not_read() {
    let lake = Lake::without_ttl().await;
    let mut writer = Writer::new(&lake, &[]);
    for (id, name) in [(1, "00007-committed"), (2, "00007-rejected")] {
        writer.append(1, &[id], &[]).await;
        lake.put(&format!("u/metadata/{name}.metadata.json"), writer.metadata.to_string());
    }
    let create = "CREATE EXTERNAL TABLE u STORED AS ICEBERG LOCATION 's3://lake/u'";
    lake.assert_refused(create, "through its catalog").await;
    lake.put("u/metadata/version-hint.text", "00007-committed");
    lake.rows(create).await;
    assert_eq!(lake.rows("SELECT max(id) FROM u").await, ["1"]);
    lake.put("u/metadata/00008-unknown.metadata.json", writer.metadata.to_string());
    lake.assert_refused("SELECT max(id) FROM u", "through its catalog").await;
}

#[tokio::test]
async fn many_equality_deletes_apply_to_earlier_files_only() {
    let lake = Lake::new().await;
    let mut writer = Writer::new(&lake, &[]);
    let ids: Vec<_> = (0..2000).collect();
    writer.append(1, &ids, &[]).await;
    writer.commit(DataContentType::EqualityDeletes, 1, &[(1, "id", numbers((0..2000).step_by(2)))]).await;
    writer.append(1, &[0, 1, 2], &[]).await;
    writer.commit(DataContentType::EqualityDeletes, 1, &[(1, "id", numbers([1, 2]))]).await;
    lake.define("t", "ICEBERG", "t/").await;
    assert_eq!(lake.rows("SELECT count(part) FROM t").await, ["1000"]);
    assert_eq!(lake.rows("SELECT id FROM t WHERE id < 5 ORDER BY id").await, ["0", "3"]);
}

#[tokio::test]
async fn an_earlier_snapshot_is_read_with_its_own_columns() {
    let lake = Lake::new().await;
    let mut writer = Writer::new(&lake, &[field(3, "name", json!("string"))]);
    writer.append(1, &[1], &[(3, "name", strings(&["a"]))]).await;
    writer.evolve(&[field(3, "label", json!("string"))]);
    writer.append(1, &[2], &[(3, "label", strings(&["b"]))]).await;
    let log =
        [(1, 3_600_000), (3, 7_200_000)].map(|(id, time)| json!({ "snapshot-id": id, "timestamp-ms": time }));
    writer.metadata["snapshot-log"] = json!(log);
    writer.metadata["last-updated-ms"] = json!(7_200_000);
    writer.metadata["refs"] = json!({ "First": { "snapshot-id": 1, "type": "tag" }, "main": { "snapshot-id": 3, "type": "branch" } });
    writer.publish();
    lake.define("t", "ICEBERG", "t/").await;
    for clause in ["VERSION AS OF 1", "VERSION AS OF 'First'", "TIMESTAMP AS OF '1970-01-01 01:59:59'"] {
        assert_eq!(lake.rows(&format!("SELECT name FROM t FOR {clause} WHERE name < 'x'")).await, ["a"]);
    }
    lake.assert_refused("SELECT * FROM t FOR VERSION AS OF 2", "no snapshot, tag or branch").await;
    lake.rows("SET time_zone = '+01:00'").await;
    lake.assert_refused(
        "SELECT * FROM t FOR TIMESTAMP AS OF '1970-01-01 01:59:59'",
        "no snapshot of that time",
    )
    .await;
    assert_eq!(lake.rows("SELECT max(label) FROM t").await, ["b"]);
}
