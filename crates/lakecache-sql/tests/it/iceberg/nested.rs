//! Nested fields that were added, dropped or renamed, and equality deletes that compare them.

use std::sync::Arc;

use iceberg::spec::DataContentType::EqualityDeletes;
use lakecache_sql::datafusion::arrow::array::{ArrayRef, Int32Array, ListArray, StructArray};
use lakecache_sql::datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use serde_json::{Value, json};

use super::writer::{Writer, field, with_id};
use crate::lake::{Lake, field_for, map_of, numbers, parquet, strings};

fn record_type(fields: &[(i32, &str)]) -> Value {
    let fields: Vec<_> = fields.iter().map(|&(id, name)| field(id, name, json!("long"))).collect();
    json!({ "type": "struct", "fields": fields })
}

fn records(fields: &[(i32, &str, ArrayRef)], is_valid: &[bool]) -> ArrayRef {
    let types = fields.iter().map(|(id, name, values)| with_id(*id, name, values)).collect();
    let columns = fields.iter().map(|field| Arc::clone(&field.2)).collect();
    Arc::new(StructArray::new(types, columns, Some(NullBuffer::from(is_valid))))
}

/// A struct, a list of structs and a map of structs, whose fields have these ids plus 10, 20 and 30.
fn three_columns(fields: &[(i32, &str)]) -> [Value; 3] {
    let record = |base| record_type(&fields.iter().map(|&(id, name)| (base + id, name)).collect::<Vec<_>>());
    let list = json!({ "type": "list", "element-id": 6, "element-required": false, "element": record(20) });
    let map = json!({
        "type": "map", "key-id": 7, "key": "string", "value-id": 8, "value-required": false, "value": record(30),
    });
    [field(3, "s", record(10)), field(4, "l", list), field(5, "m", map)]
}

#[tokio::test]
async fn nested_fields_follow_their_ids_with_and_without_deletes() {
    let lake = Lake::without_ttl().await;
    let mut writer = Writer::new(&lake, &three_columns(&[(1, "x"), (2, "y"), (3, "z")]));
    let record = |base| {
        let narrow: ArrayRef = Arc::new(Int32Array::from(vec![10]));
        records(
            &[(base + 1, "x", narrow), (base + 2, "y", numbers([20])), (base + 3, "z", numbers([30]))],
            &[true],
        )
    };
    let item = Arc::new(with_id(6, "element", &record(20)));
    let list = Arc::new(ListArray::new(item, OffsetBuffer::from_lengths([1]), record(20), None));
    let map = map_of(record(30), |name, values| with_id(if name == "key" { 7 } else { 8 }, name, values));
    writer.append(1, &[1], &[(3, "s", record(10)), (4, "l", list), (5, "m", map)]).await;
    // `x` and `y` swap their names, and `z` is dropped and added again.
    writer.evolve(&three_columns(&[(4, "z"), (1, "y"), (2, "x")]));
    lake.define("t", "ICEBERG", "t/").await;
    let record = "{z: NULL, y: 10, x: 20}";
    for has_deletes in [false, true] {
        assert_eq!(super::is_merged(&lake, "SELECT s, l, m FROM t").await, has_deletes);
        assert_eq!(
            lake.rows("SELECT s, l, m FROM t").await,
            [format!("{record},[{record}],{{k: {record}}}")]
        );
        assert_eq!(lake.rows("SELECT s.x, s.z FROM t WHERE s.y = 10").await, ["20,NULL"]);
        writer.commit(EqualityDeletes, 1, &[(1, "id", numbers([2]))]).await;
    }
}

#[tokio::test]
async fn equality_deletes_compare_a_nested_field_also_once_it_is_renamed_or_dropped() {
    let lake = Lake::without_ttl().await;
    let mut writer = Writer::new(&lake, &[field(3, "s", record_type(&[(4, "other")]))]);
    writer.append(1, &[0], &[(3, "s", records(&[(4, "other", numbers([7]))], &[true]))]).await;
    writer.evolve(&[field(3, "s", record_type(&[(4, "other"), (5, "key")]))]);
    let fields = [(4, "other", numbers([8, 7, 7])), (5, "key", numbers([7, 8, 7]))];
    writer.append(1, &[1, 2, 3], &[(3, "s", records(&fields, &[true, true, false]))]).await;
    let deleting = |is_valid| [(3, "s", records(&[(5, "key", numbers([7]))], &[is_valid]))];
    writer.commit_with_keys(EqualityDeletes, 1, &deleting(true), &[5]).await;
    lake.define("t", "ICEBERG", "t/").await;
    assert_eq!(lake.rows("SELECT id, s.key FROM t ORDER BY id").await, ["0,NULL", "2,8", "3,NULL"]);

    // A null key matches a null struct, and the file that is older than the field.
    writer.commit_with_keys(EqualityDeletes, 1, &deleting(false), &[5]).await;
    for fields in [&[(5, "other"), (4, "key")][..], &[(4, "key")]] {
        writer.evolve(&[field(3, "s", record_type(fields))]);
        assert_eq!(lake.rows("SELECT id, s.key FROM t").await, ["2,7"]);
    }
    writer.evolve(&[]);
    assert_eq!(lake.rows("SELECT * FROM t").await, ["2,1"]);
}

#[tokio::test]
async fn equality_deletes_compare_a_dropped_column_and_not_its_namesake() {
    let lake = Lake::without_ttl().await;
    let mut writer = Writer::new(&lake, &[field(3, "name", json!("string"))]);
    writer.append(1, &[1, 2, 3], &[(3, "name", strings(&["a", "a", "b"]))]).await;
    let keys = [(3, "name", strings(&["a", "a"])), (1, "id", numbers([1, 3]))];
    writer.commit_with_keys(EqualityDeletes, 1, &keys, &[3, 1]).await;
    writer.evolve(&[field(4, "name", json!("string"))]);
    writer.append(1, &[1], &[(4, "name", strings(&["a"]))]).await;
    lake.define("t", "ICEBERG", "t/").await;
    assert_eq!(lake.rows("SELECT id, name FROM t ORDER BY id").await, ["1,a", "2,NULL", "3,NULL"]);

    writer.metadata["schemas"].as_array_mut().unwrap().remove(0);
    writer.metadata["snapshots"].as_array_mut().unwrap().drain(..2);
    writer.publish();
    lake.assert_refused("SELECT id FROM t", "compare the field 3").await;
}

#[tokio::test]
async fn a_file_without_ids_is_read_by_the_name_mapping_at_every_depth() {
    let lake = Lake::without_ttl().await;
    let mut writer = Writer::new(&lake, &three_columns(&[(1, "x"), (2, "y")]));
    let name =
        |id: i32, name: &str, fields: Value| json!({ "field-id": id, "names": [name], "fields": fields });
    let pair = |base: i32| json!([name(base + 1, "x", json!([])), name(base + 2, "y", json!([]))]);
    let mut mapping = json!([
        name(1, "id", json!([])),
        name(3, "s", pair(10)),
        name(4, "l", json!([name(6, "element", pair(20))])),
        name(5, "m", json!([name(7, "key", json!([])), name(8, "value", pair(30))])),
    ]);
    writer.metadata["properties"] = json!({ "schema.name-mapping.default": mapping.to_string() });
    for id in [1, 2] {
        let fields = vec![("y", numbers([20 + id])), ("unmapped", numbers([0])), ("x", numbers([10 + id]))];
        let record: ArrayRef = Arc::new(StructArray::try_from(fields).unwrap());
        let item = Arc::new(field_for("item", &record));
        let list = Arc::new(ListArray::new(item, OffsetBuffer::from_lengths([1]), Arc::clone(&record), None));
        let map = map_of(Arc::clone(&record), field_for);
        writer.add_file(7, parquet([("m", map), ("s", record), ("id", numbers([id])), ("l", list)])).await;
    }
    lake.define("t", "ICEBERG", "t/").await;
    assert_eq!(lake.rows("SELECT sum(s.x), sum(id), sum(part) FROM t").await, ["23,3,14"]);

    let deleted = [(3, "s", records(&[(12, "y", numbers([22]))], &[true]))];
    writer.commit_with_keys(EqualityDeletes, 7, &deleted, &[12]).await;
    writer.evolve(&three_columns(&[(3, "y"), (1, "renamed")]));
    let record = "{y: NULL, renamed: 11}";
    assert_eq!(lake.rows("SELECT * FROM t").await, [format!("1,7,{record},[{record}],{{k: {record}}}")]);
    writer.evolve(&[]);
    assert_eq!(lake.rows("SELECT id FROM t").await, ["1"]);

    mapping[1]["fields"] = json!([]);
    writer.metadata["properties"] = json!({ "schema.name-mapping.default": mapping.to_string() });
    writer.publish();
    lake.assert_refused("SELECT id FROM t", "have no ids, and no name mapping").await;
}

#[tokio::test]
async fn a_nested_default_that_a_file_lacks_is_refused() {
    let lake = Lake::without_ttl().await;
    let mut kind = record_type(&[(4, "x")]);
    let mut writer = Writer::new(&lake, &[field(3, "s", kind.clone())]);
    writer.append(1, &[1], &[(3, "s", records(&[(4, "x", numbers([10]))], &[true]))]).await;
    let mut added = field(5, "y", json!("long"));
    added["initial-default"] = json!(7);
    kind["fields"].as_array_mut().unwrap().push(added);
    writer.use_format_3();
    writer.evolve(&[field(3, "s", kind)]);
    lake.define("t", "ICEBERG", "t/").await;
    lake.assert_refused("SELECT s FROM t", "older than the nested field y").await;
}
