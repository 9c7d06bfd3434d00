//! Hive's text SerDes.

use serde_json::json;

use super::mock_glue::{MockGlue, columns, text_at};
use crate::lake::Lake;

const COLUMNS: &[&str] = &["name string", "id int", "note string"];
const LAZY: &str = "lazy.LazySimpleSerDe";

#[tokio::test]
async fn every_line_is_a_row_whatever_its_fields() {
    let lake = Lake::new().await;
    let glue = MockGlue::attach(&lake).await;
    lake.put("t/a", "name|id\r\n\"a\"|1|\\N|extra\r\n\nb\\|c\\\\|2|\rshort|3");
    let options = json!({ "field.delim": "|", "escape.delim": "\\" });
    let header = json!({ "Parameters": { "skip.header.line.count": "1" } });
    glue.add_table("t", text_at("t", COLUMNS, LAZY, options), header);
    let rows = [",NULL,NULL", "\"a\",1,NULL", "b|c\\,2,", "short,3,NULL"];
    lake.assert_cached("SELECT * FROM t ORDER BY name", &rows).await;
}

#[tokio::test]
async fn threads_share_a_file_without_losing_or_repeating_a_row() {
    let lake = Lake::new().await;
    let glue = MockGlue::attach(&lake).await;
    lake.put("t/a", (0..20_000).map(|id| format!("row\t{id}\r\n")).collect::<String>());
    glue.add_table("t", text_at("t", COLUMNS, LAZY, json!({ "serialization.format": "9" })), json!({}));
    lake.rows("SET datafusion.optimizer.repartition_file_min_size = 1").await;
    assert_eq!(lake.rows("SELECT count(*), sum(id) FROM t").await, ["20000,199990000"]);
}

#[tokio::test]
async fn open_csv_has_quotes_and_no_nulls() {
    let lake = Lake::new().await;
    let glue = MockGlue::attach(&lake).await;
    let add = |name: &str, text: &'static str| {
        lake.put(&format!("{name}/a"), text);
        glue.add_table(
            name,
            text_at(name, COLUMNS, "OpenCSVSerde", json!({ "separatorChar": ";" })),
            json!({}),
        );
    };
    add("good", "\"a;\"\"b\"\"\";\"1\";\n");
    add("open", "a;1;\"two\nlines\"\n");
    add("escaped", "a;1;\\N\n");
    add("word", "a;1\nb;two\n");
    assert_eq!(lake.rows("SELECT * FROM good").await, ["a;\"b\",1,"]);
    lake.assert_refused("SELECT * FROM open", "line 1: it has a quote").await;
    lake.assert_refused("SELECT * FROM escaped", "escape character").await;
    lake.assert_refused("SELECT * FROM word", "line 2, column id").await;
}

#[tokio::test]
async fn options_and_files_that_are_not_honoured_are_refused() {
    let lake = Lake::new().await;
    let glue = MockGlue::attach(&lake).await;
    lake.put("t/a", "a\x011\n");
    for (name, value) in
        [("serialization.encoding", "GBK"), ("skip.footer.line.count", "1"), ("mapping.id", "n")]
    {
        glue.add_table("t", text_at("t", COLUMNS, LAZY, json!({ name: value })), json!({}));
        lake.assert_refused("SELECT * FROM t", name).await;
    }
    glue.add_table("t", text_at("t", &["name string", "tags array<int>"], LAZY, json!({})), json!({}));
    assert_eq!(lake.rows("SELECT name FROM t").await, ["a"]);
    lake.assert_refused("SELECT tags FROM t", "binary or nested").await;

    glue.add_table(
        "t",
        text_at("t", COLUMNS, LAZY, json!({})),
        json!({ "PartitionKeys": columns(&["part int"]) }),
    );
    glue.add_partition("t", &["1"], text_at("t", &["name string"], LAZY, json!({})));
    glue.add_partition("t", &["2"], text_at("t", &["id int", "name string"], LAZY, json!({})));
    lake.put("snappy/a.snappy", "?");
    glue.add_partition("t", &["3"], text_at("snappy", COLUMNS, LAZY, json!({})));
    assert_eq!(lake.rows("SELECT * FROM t WHERE part = 1").await, ["a,NULL,NULL,1"]);
    lake.assert_refused("SELECT * FROM t WHERE part = 2", "another position").await;
    lake.assert_refused("SELECT * FROM t WHERE part = 3", "a.snappy").await;
}
