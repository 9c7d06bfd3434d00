//! Columns that a file stores in another order or type, or lacks. Each case is read by a plain scan and by a merge.

use std::sync::Arc;

use iceberg::spec::DataContentType::EqualityDeletes;
use lakecache_sql::datafusion::arrow::array::{ArrayRef, BinaryArray, TimestampNanosecondArray, UInt32Array};
use serde_json::json;

use super::writer::{Writer, field};
use crate::lake::{Lake, numbers, parquet};

async fn assert_with_and_without_deletes(lake: &Lake, writer: &mut Writer<'_>, cases: &[(&str, &str)]) {
    lake.define("t", "ICEBERG", "t/").await;
    for _ in 0..2 {
        for (columns, row) in cases {
            assert_eq!(lake.rows(&format!("SELECT {columns} FROM t")).await, [*row], "{columns}");
        }
        writer.commit(EqualityDeletes, 1, &[(1, "id", numbers([99]))]).await;
    }
}

#[tokio::test]
async fn columns_of_one_type_are_not_taken_for_each_other() {
    let lake = Lake::without_ttl().await;
    let long = |id, name| field(id, name, json!("long"));
    let mut writer = Writer::new(&lake, &[long(3, "a"), long(4, "b"), long(5, "c")]);
    let columns =
        [(4, "b", numbers([40])), (3, "a", numbers([30])), (5, "c", numbers([50])), (1, "id", numbers([7]))];
    writer.commit(iceberg::spec::DataContentType::Data, 1, &columns).await;
    writer.evolve(&[long(3, "x"), long(4, "b"), long(6, "c"), long(7, "d")]);
    let cases = [("x, b", "30,40"), ("c", "NULL"), ("part", "1"), ("id, part, c, d", "7,1,NULL,NULL")];
    assert_with_and_without_deletes(&lake, &mut writer, &cases).await;
}

#[tokio::test]
async fn other_stored_types_are_converted_and_an_overflow_is_an_error() {
    let lake = Lake::without_ttl().await;
    let kinds = [(3, "n", "int"), (4, "moment", "timestamptz"), (5, "word", "string"), (6, "big", "int")];
    let mut writer = Writer::new(&lake, &kinds.map(|(id, name, kind)| field(id, name, json!(kind))));
    let values: [ArrayRef; 4] = [
        Arc::new(UInt32Array::from(vec![4])),
        Arc::new(TimestampNanosecondArray::from(vec![86_400_000_000_000])),
        Arc::new(BinaryArray::from_vec(vec![b"abc"])),
        Arc::new(UInt32Array::from(vec![4_000_000_000])),
    ];
    let columns: Vec<_> =
        kinds.iter().zip(values).map(|(&(id, name, _), values)| (id, name, values)).collect();
    writer.append(1, &[1], &columns).await;
    lake.define("plain", "ICEBERG", "t/metadata/v2.metadata.json").await;
    assert_with_and_without_deletes(
        &lake,
        &mut writer,
        &[("id, n, year(moment), day(moment), word", "1,4,1970,2,abc")],
    )
    .await;
    for table in ["plain", "t"] {
        lake.assert_refused(&format!("SELECT id, big FROM {table}"), "4000000000").await;
    }
}

#[tokio::test]
async fn a_column_that_a_file_lacks_has_its_default() {
    let lake = Lake::without_ttl().await;
    let mut writer = Writer::new(&lake, &[]);
    writer.append(1, &[1], &[]).await;
    let defaults = [
        ("n", "int", json!(7)),
        ("word", "string", json!("abc")),
        ("price", "decimal(9,2)", json!("1.50")),
        ("d", "date", json!("2025-01-31")),
        ("moment", "timestamp", json!("2025-01-31T10:00:00")),
    ];
    let columns = defaults.into_iter().zip(3..).map(|((name, kind, default), id)| {
        let mut column = field(id, name, json!(kind));
        column["initial-default"] = default;
        column
    });
    writer.use_format_3();
    writer.evolve(&columns.collect::<Vec<_>>());
    lake.define("t", "ICEBERG", "t/").await;
    assert_eq!(
        lake.rows("SELECT * FROM t WHERE n = 7").await,
        ["1,1,7,abc,1.50,2025-01-31,2025-01-31T10:00:00"]
    );
}

#[tokio::test]
async fn a_file_without_ids_needs_a_name_mapping() {
    let lake = Lake::without_ttl().await;
    let mut writer = Writer::new(&lake, &[]);
    writer.add_file(1, parquet([("part", numbers([1])), ("id", numbers([7]))])).await;
    lake.define("unmapped", "ICEBERG", "t/").await;
    lake.assert_refused("SELECT id FROM unmapped", "Set the table's schema.name-mapping.default").await;
    let mapping = json!([{ "field-id": 1, "names": ["key", "id"] }]);
    writer.metadata["properties"] = json!({ "schema.name-mapping.default": mapping.to_string() });
    writer.publish();
    assert!(!super::is_merged(&lake, "SELECT id FROM unmapped").await);
    assert_with_and_without_deletes(&lake, &mut writer, &[("id", "7"), ("max(id), min(part)", "7,1")]).await;
}
