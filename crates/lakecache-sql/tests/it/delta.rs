//! Delta tables, whose logs these tests write by hand.

use std::sync::Arc;

use lakecache_sql::datafusion::arrow::array::{ArrayRef, ListArray, RecordBatch, StructArray};
use lakecache_sql::datafusion::arrow::buffer::OffsetBuffer;
use lakecache_sql::datafusion::arrow::datatypes::Field;
use lakecache_testkit::Fault;
use serde_json::{Value, json};

use crate::lake::{Lake, encode, field_for, map_of, numbers, parquet, strings};

pub fn column(name: &str, kind: Value, stored_as: Option<(i64, &str)>) -> Value {
    let mapping = stored_as
        .map(|(id, name)| json!({ "delta.columnMapping.id": id, "delta.columnMapping.physicalName": name }));
    json!({ "name": name, "type": kind, "nullable": true, "metadata": mapping.unwrap_or(json!({})) })
}

pub fn table(columns: &[Value], partition_by: &[&str], configuration: Value) -> [Value; 2] {
    let features = ["deletionVectors", "columnMapping"];
    let schema = json!({ "type": "struct", "fields": columns }).to_string();
    [
        json!({ "protocol": { "minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features } }),
        json!({ "metaData": { "id": "t", "format": { "provider": "parquet", "options": {} }, "schemaString": schema,
            "partitionColumns": partition_by, "configuration": configuration, "createdTime": 0 } }),
    ]
}

pub fn add(path: &str, partition: Value) -> Value {
    json!({ "add": { "path": path, "partitionValues": partition, "size": 1, "modificationTime": 0, "dataChange": true } })
}

fn remove(path: &str) -> Value {
    json!({ "remove": { "path": path, "dataChange": true } })
}

fn commit(lake: &Lake, version: u64, actions: &[Value]) {
    lake.put(
        &format!("t/_delta_log/{version:020}.json"),
        actions.iter().map(|action| format!("{action}\n")).collect::<String>(),
    );
}

/// An inline deletion vector: one roaring array container, in Z85.
pub fn deleting(mut add: Value, rows: &[u16]) -> Value {
    let mut bytes = [&1681511377u32.to_le_bytes()[..], &1u64.to_le_bytes(), &0u32.to_le_bytes()].concat();
    bytes.extend([12346u32, 1, (rows.len() as u32 - 1) << 16, 16].iter().flat_map(|word| word.to_le_bytes()));
    bytes.extend(rows.iter().flat_map(|row| row.to_le_bytes()));
    let digits = b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#";
    let encode = |&word: &[u8; 4]| {
        (0..5)
            .rev()
            .map(move |place| digits[(u32::from_be_bytes(word) / 85u32.pow(place) % 85) as usize] as char)
    };
    assert_eq!(bytes.len() % 4, 0);
    let text: String = bytes.as_chunks().0.iter().flat_map(encode).collect();
    add["add"]["deletionVector"] = json!({ "storageType": "i", "pathOrInlineDv": text, "sizeInBytes": bytes.len(), "cardinality": rows.len() });
    add
}

#[tokio::test]
async fn deleted_rows_and_removed_files_stay_out_of_rows_counts_and_extremes() {
    let lake = Lake::new().await;
    lake.put("t/day=1/a b%.parquet", parquet([("id", numbers(0..14))]));
    lake.put("t/old.parquet", parquet([("id", numbers([99]))]));
    lake.put("t/none.parquet", parquet([("id", numbers([-1]))]));
    let (path, day) = ("day=1/a%20b%25.parquet", json!({ "day": "2025-01-01" }));
    let [protocol, metadata] =
        table(&[column("day", json!("date"), None), column("id", json!("long"), None)], &["day"], json!({}));
    commit(
        &lake,
        0,
        &[
            protocol,
            metadata,
            add(path, day.clone()),
            add("old.parquet", day.clone()),
            add("none.parquet", json!({ "day": null })),
        ],
    );
    lake.define("t", "DELTA", "t").await;
    assert_eq!(lake.rows("SELECT count(*), max(id) FROM t").await, ["16,99"]);

    commit(&lake, 1, &[remove("old.parquet"), remove(path), deleting(add(path, day), &[0, 4, 5, 6, 7, 13])]);
    lake.rows("REFRESH EXTERNAL TABLE t").await;
    assert_eq!(lake.rows("SELECT count(*), max(id) FROM t").await, ["9,12"]);
    assert_eq!(lake.rows("SELECT * FROM t WHERE day IS NULL").await, ["NULL,-1"]);
    assert_eq!(lake.rows("SELECT count(*) FROM (SELECT * FROM t LIMIT 8)").await, ["8"]);
    lake.rows("SET datafusion.optimizer.repartition_file_min_size = 1").await;
    let sql = "SELECT id FROM t WHERE day = '2025-01-01' AND id <> 2 ORDER BY id DESC LIMIT 7";
    assert_eq!(lake.explain(sql).await["partitions"], "1/2");
    lake.assert_cached(sql, &["12", "11", "10", "9", "8", "3", "1"]).await;
    assert!(lake.origin.requests().iter().all(|request| request.method != "HEAD"));
    lake.assert_refused("INSERT INTO t (id) VALUES (1)", "INSERT works on folders").await;
}

#[tokio::test]
async fn mapped_columns_and_their_nested_fields_follow_their_renames() {
    let lake = Lake::new().await;
    // The field that was first named `x` is now `y`, another has taken its name, and `gone` was dropped.
    let fields = vec![("x", numbers([10])), ("gone", numbers([20])), ("col-7", numbers([30]))];
    let record: ArrayRef = Arc::new(StructArray::try_from(fields).unwrap());
    let item = Arc::new(Field::new("element", record.data_type().clone(), true));
    let list = Arc::new(ListArray::new(item, OffsetBuffer::from_lengths([1]), Arc::clone(&record), None));
    let map = map_of(Arc::clone(&record), field_for);
    lake.put(
        "t/a.parquet",
        parquet([
            ("name", strings(&["first"])),
            ("col-2", numbers([1])),
            ("col-4", record),
            ("col-9", list),
            ("col-5", map),
        ]),
    );
    let nested = |first_id: i64| {
        let fields = [("x", "col-7"), ("y", "x"), ("added", "col-8")].into_iter().zip(first_id..);
        let fields: Vec<_> =
            fields.map(|((name, stored), id)| column(name, json!("long"), Some((id, stored)))).collect();
        json!({ "type": "struct", "fields": fields })
    };
    let columns = [
        column("label", json!("string"), Some((1, "name"))),
        column("id", json!("long"), Some((2, "col-2"))),
        column("name", json!("string"), Some((3, "col-3"))),
        column("nested", nested(10), Some((4, "col-4"))),
        column(
            "list",
            json!({ "type": "array", "elementType": nested(20), "containsNull": true }),
            Some((9, "col-9")),
        ),
        column(
            "by_key",
            json!({ "type": "map", "keyType": "string", "valueType": nested(13), "valueContainsNull": true }),
            Some((5, "col-5")),
        ),
        column("part", json!("integer"), Some((6, "col-6"))),
    ];
    let [protocol, metadata] = table(
        &columns,
        &["part"],
        json!({ "delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "22" }),
    );
    commit(&lake, 0, &[protocol, metadata, add("a.parquet", json!({ "col-6": "7" }))]);
    lake.define("t", "DELTA", "t/").await;
    assert_eq!(
        lake.rows("SELECT id, label, name, part FROM t WHERE name IS NULL AND label = 'first'").await,
        ["1,first,NULL,7"]
    );
    let record = "{x: 30, y: 10, added: NULL}";
    assert_eq!(lake.rows("SELECT nested, list FROM t").await, [format!("{record},[{record}]")]);
    assert_eq!(lake.rows("SELECT by_key FROM t").await, [format!("{{k: {record}}}")]);
    assert_eq!(lake.rows("SELECT nested.x, nested.added FROM t WHERE nested.y = 10").await, ["30,NULL"]);
}

#[tokio::test]
async fn the_structs_in_a_map_match_by_name_and_never_by_position() {
    let lake = Lake::new().await;
    let file = |first: &str, second: &str| {
        let record = StructArray::try_from(vec![(first, numbers([1])), (second, numbers([2]))]).unwrap();
        parquet([("m", map_of(Arc::new(record), field_for))])
    };
    lake.put("t/a.parquet", file("Y", "z"));
    lake.put("t/b.parquet", file("v", "w"));
    let record =
        json!({ "type": "struct", "fields": (["x", "y"].map(|name| column(name, json!("long"), None))) });
    let map = json!({ "type": "map", "keyType": "string", "valueType": record, "valueContainsNull": true });
    let [protocol, metadata] = table(&[column("m", map, None)], &[], json!({}));
    commit(&lake, 0, &[protocol, metadata, add("a.parquet", json!({}))]);
    lake.define("t", "DELTA", "t/").await;
    assert_eq!(lake.rows("SELECT m FROM t").await, ["{k: {x: NULL, y: 1}}"]);
    commit(&lake, 1, &[add("b.parquet", json!({}))]);
    lake.rows("REFRESH EXTERNAL TABLE t").await;
    lake.assert_refused("SELECT m FROM t", "has no field of the table's").await;
}

#[tokio::test]
async fn a_column_that_was_dropped_and_added_again_starts_empty() {
    let lake = Lake::new().await;
    let batch = RecordBatch::try_from_iter_with_nullable([("id", numbers([1, 2]), true)]).unwrap();
    lake.put("t/a.parquet", encode(&batch, 4));
    let mapping = json!({ "delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "2" });
    let [protocol, metadata] = table(&[column("id", json!("long"), Some((2, "col-2")))], &[], mapping);
    commit(&lake, 0, &[protocol, metadata, add("a.parquet", json!({}))]);
    lake.define("t", "DELTA", "t/").await;
    assert_eq!(lake.rows("SELECT id FROM t").await, ["NULL"; 2]);
}

#[tokio::test]
async fn a_missing_table_or_a_damaged_log_is_named() {
    let lake = Lake::new().await;
    let create = "CREATE EXTERNAL TABLE t STORED AS DELTA LOCATION 's3://lake/t'";
    lake.assert_refused(create, "no Delta table at s3://lake/t/").await;
    lake.put("t/_delta_log/00000000000000000000.json", "{ nonsense");
    lake.cache.set("metadata_ttl_seconds", "0").unwrap();
    let error = lake.error(create).await;
    assert!(error.contains("s3://lake/t/_delta_log/") && error.ends_with("whilst parsing object"), "{error}");
}

#[tokio::test]
async fn the_next_statement_sees_a_commit_a_new_table_and_a_withdrawn_right() {
    let lake = Lake::without_ttl().await;
    let create = |id: i64| {
        lake.put("t/a.parquet", parquet([("id", numbers([id]))]));
        let [protocol, metadata] = table(&[column("id", json!("long"), None)], &[], json!({}));
        commit(&lake, 0, &[protocol, metadata, add("a.parquet", json!({}))]);
    };
    create(1);
    lake.define("t", "DELTA", "t").await;
    lake.assert_cached("SELECT sum(id) FROM t", &["1"]).await;
    create(2);
    assert_eq!(lake.rows("SELECT sum(id) FROM t").await, ["2"]);
    for version in 1..10 {
        lake.put(&format!("t/{version}.parquet"), parquet([("id", numbers([10]))]));
        commit(&lake, version, &[add(&format!("{version}.parquet"), json!({}))]);
        assert_eq!(lake.rows("SELECT sum(id) FROM t").await, [(2 + 10 * version).to_string()]);
    }
    (1..10).for_each(|version| lake.origin.inject(Fault::Status(403).under(&format!("lake/t/{version}"))));
    lake.assert_refused("SELECT count(*) FROM t", "cannot read s3://lake/t/").await;
}

#[tokio::test]
async fn an_earlier_version_is_read_beside_the_latest() {
    let lake = Lake::new().await;
    lake.put("t/a.parquet", parquet([("id", numbers([1]))]));
    lake.put("t/b.parquet", parquet([("id", numbers([2]))]));
    let [protocol, metadata] = table(&[column("id", json!("long"), None)], &[], json!({}));
    commit(&lake, 0, &[protocol, metadata, add("a.parquet", json!({}))]);
    commit(&lake, 1, &[remove("a.parquet"), add("b.parquet", json!({}))]);
    lake.define("t", "DELTA", "t").await;
    assert_eq!(lake.rows("SELECT t.id, new.id FROM t FOR VERSION AS OF 0, t new").await, ["1,2"]);
    lake.rows("CREATE VIEW first AS SELECT old.id FROM t VERSION AS OF 0 AS old").await;
    assert_eq!(lake.rows("SELECT id AS version FROM first").await, ["1"]);
    assert_eq!(lake.rows("SELECT id FROM t FOR TIMESTAMP AS OF '2200-01-01'").await, ["2"]);
    for (clause, cause) in [
        ("VERSION AS OF 7", "version 7"),
        ("VERSION AS OF 'main'", "no version main"),
        ("TIMESTAMP AS OF '1970-01-02'", "imestamp"),
        ("TIMESTAMP AS OF 5", "takes a time"),
        ("TIMESTAMP AS OF now()", "not an expression"),
    ] {
        lake.assert_refused(&format!("SELECT id FROM t FOR {clause}"), cause).await;
    }
    lake.define("plain", "PARQUET", "t/a.parquet").await;
    lake.assert_refused("SELECT id FROM plain FOR VERSION AS OF 0", "AS OF works on Delta").await;
}
