//! Paimon tables, written by the paimon crate.

use std::sync::Arc;

use lakecache_sql::datafusion::arrow::array::RecordBatch;
use paimon::catalog::Identifier;
use paimon::io::{FileIO, FileIOBuilder};
use paimon::table::Table;
use serde_json::json;

use crate::lake::{Lake, numbers, outside_table, strings};

const ROOT: &str = "memory:/t";

#[derive(Debug)]
struct InMemory(opendal_core::Operator);

#[async_trait::async_trait]
impl paimon::io::FileIOProvider for InMemory {
    async fn create(&self, path: &str) -> paimon::Result<(opendal_core::Operator, String)> {
        Ok((self.0.clone(), path.trim_start_matches("memory:/").to_owned()))
    }
}

/// A table with the columns `id`, `part` and one of text, partitioned by `part`.
struct Writer {
    io: FileIO,
    keys: &'static [&'static str],
    table: Option<Table>,
    schemas: i64,
}

impl Writer {
    async fn new(keys: &'static [&'static str]) -> Self {
        let memory = opendal_core::Operator::new(opendal_core::services::Memory::default()).unwrap();
        let io = FileIOBuilder::new("memory").with_provider(Arc::new(InMemory(memory))).build().unwrap();
        let mut writer = Self { io, keys, table: None, schemas: 0 };
        writer.name_text_column("name").await;
        writer
    }

    async fn name_text_column(&mut self, name: &str) {
        let schema = json!({
            "version": 3, "id": self.schemas, "highestFieldId": 2, "partitionKeys": ["part"], "primaryKeys": self.keys, "timeMillis": 0,
            "fields": [{ "id": 0, "name": "id", "type": "BIGINT NOT NULL" }, { "id": 1, "name": "part", "type": "STRING NOT NULL" }, { "id": 2, "name": name, "type": "STRING" }],
            "options": { "bucket": if self.keys.is_empty() { "-1" } else { "1" }, "file.format": "parquet" },
        });
        let file = self.io.new_output(&format!("{ROOT}/schema/schema-{}", self.schemas)).unwrap();
        file.write(schema.to_string().into()).await.unwrap();
        self.schemas += 1;
        self.table = Some(Table::new(
            self.io.clone(),
            Identifier::new("db", "t"),
            ROOT.into(),
            serde_json::from_value(schema).unwrap(),
            None,
        ));
    }

    async fn write(&self, part: &str, ids: &[i64], texts: &[&str]) {
        let table = self.table.as_ref().unwrap();
        let schema = paimon::arrow::build_target_arrow_schema(table.schema().fields()).unwrap();
        let batch = RecordBatch::try_new(
            schema,
            vec![numbers(ids.to_vec()), strings(&vec![part; ids.len()]), strings(texts)],
        )
        .unwrap();
        let builder = table.new_write_builder();
        let mut write = builder.new_write().unwrap();
        write.write_arrow_batch(&batch).await.unwrap();
        builder.new_commit().commit(write.prepare_commit().await.unwrap()).await.unwrap();
    }

    async fn upload(&self, lake: &Lake) {
        for file in self.io.list_status_recursive(ROOT).await.unwrap() {
            lake.put(
                file.path.trim_start_matches("memory:/"),
                self.io.new_input(&file.path).unwrap().read().await.unwrap(),
            );
        }
    }
}

#[tokio::test]
async fn upserts_are_merged_from_cached_files() {
    let (lake, writer) = (Lake::new().await, Writer::new(&["id", "part"]).await);
    writer.write("a/b%", &[1, 2], &["one", "two"]).await;
    writer.write("a/b%", &[2, 3], &["newer", "three"]).await;
    writer.write("other", &[2], &["elsewhere"]).await;
    writer.upload(&lake).await;
    lake.define("t", "PAIMON", "t").await;
    assert_eq!(lake.rows("SELECT count(*) FROM t").await, ["4"]);
    assert!(lake.rows("SELECT id FROM t WHERE name = 'two'").await.is_empty());
    let sql = "SELECT name, id FROM t WHERE part = 'a/b%' ORDER BY id";
    assert_eq!(lake.explain(sql).await["partitions"], "1/2");
    lake.assert_cached(sql, &["one,1", "newer,2", "three,3"]).await;
}

#[tokio::test]
async fn appended_files_are_ours_to_read_unless_a_column_was_renamed_since() {
    let (lake, mut writer) = (Lake::with(&[("metadata_ttl_seconds", "0")]).await, Writer::new(&[]).await);
    writer.write("a", &[1, 1], &["x", "y"]).await;
    writer.upload(&lake).await;
    lake.define("t", "PAIMON", "t/").await;
    assert!(!lake.rows("EXPLAIN SELECT * FROM t").await.concat().contains("merged_splits"));
    assert_eq!(lake.rows("SELECT * FROM t ORDER BY name").await, ["1,a,x", "1,a,y"]);

    writer.name_text_column("label").await;
    writer.write("b", &[2], &["z"]).await;
    writer.upload(&lake).await;
    lake.rows("CACHE SELECT label FROM t").await;
    assert_eq!(lake.fetched("SELECT label FROM t").await, 0);
    assert_eq!(lake.rows("SELECT label FROM t ORDER BY 1").await, ["x", "y", "z"]);
    lake.assert_refused(
        "CREATE EXTERNAL TABLE x STORED AS PAIMON LOCATION 's3://lake/none'",
        "no Paimon table at s3://lake/none/",
    )
    .await;
}

#[tokio::test]
async fn a_table_that_pypaimon_wrote() {
    let Some(folder) = outside_table("paimon-upserts") else { return };
    let lake = Lake::new().await;
    lake.upload(&folder, "t");
    lake.define("t", "PAIMON", "t").await;
    lake.assert_cached("SELECT id, name FROM t ORDER BY 1", &["1,a", "2,b2", "3,c", "4,d"]).await;
}
