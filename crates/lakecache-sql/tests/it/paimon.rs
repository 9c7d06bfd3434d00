//! Paimon tables, written by the paimon crate.

use std::sync::Arc;

use lakecache_sql::datafusion::arrow::array::RecordBatch;
use paimon::catalog::Identifier;
use paimon::io::{FileIO, FileIOBuilder};
use paimon::spec::{DeletionVectorMeta, IndexFileMeta};
use paimon::table::{CommitMessage, Table};
use serde_json::json;

use crate::lake::{Lake, numbers, strings};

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
pub struct Writer {
    io: FileIO,
    keys: &'static [&'static str],
    has_vectors: bool,
    table: Option<Table>,
    schemas: i64,
}

impl Writer {
    pub async fn new(keys: &'static [&'static str]) -> Self {
        Self::with(keys, false).await
    }

    async fn with(keys: &'static [&'static str], has_vectors: bool) -> Self {
        let memory = opendal_core::Operator::new(opendal_core::services::Memory::default()).unwrap();
        let io = FileIOBuilder::new("memory").with_provider(Arc::new(InMemory(memory))).build().unwrap();
        let mut writer = Self { io, keys, has_vectors, table: None, schemas: 0 };
        writer.name_text_column("name").await;
        writer
    }

    async fn name_text_column(&mut self, name: &str) {
        let schema = json!({
            "version": 3, "id": self.schemas, "highestFieldId": 2, "partitionKeys": ["part"], "primaryKeys": self.keys, "timeMillis": 0,
            "fields": [{ "id": 0, "name": "id", "type": "BIGINT NOT NULL" }, { "id": 1, "name": "part", "type": "STRING NOT NULL" }, { "id": 2, "name": name, "type": "STRING" }],
            "options": { "bucket": if self.keys.is_empty() { "-1" } else { "1" }, "file.format": "parquet",
                "deletion-vectors.enabled": self.has_vectors.to_string() },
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

    pub async fn write(&self, part: &str, ids: &[i64], texts: &[&str]) {
        self.commit(self.prepare(part, ids, texts).await).await;
    }

    async fn commit(&self, messages: Vec<CommitMessage>) {
        self.table.as_ref().unwrap().new_write_builder().new_commit().commit(messages).await.unwrap();
    }

    /// Adds a deletion vector for the one file of `message`: a version, and a roaring bitmap of one array.
    async fn delete(&self, message: &mut CommitMessage, rows: &[u16]) {
        let mut vector = 1581511376u32.to_be_bytes().to_vec();
        vector.extend(
            [12346u32, 1, (rows.len() as u32 - 1) << 16, 16].iter().flat_map(|word| word.to_le_bytes()),
        );
        vector.extend(rows.iter().flat_map(|row| row.to_le_bytes()));
        let bytes = [&[1][..], &(vector.len() as u32).to_be_bytes(), &vector, &[0; 4]].concat();
        let place = DeletionVectorMeta {
            offset: 1,
            length: vector.len() as i32,
            cardinality: Some(rows.len() as i64),
        };
        message.new_index_files.push(IndexFileMeta {
            index_type: "DELETION_VECTORS".into(),
            file_name: "index-0".into(),
            file_size: bytes.len() as i64,
            row_count: 1,
            deletion_vectors_ranges: Some([(message.new_files[0].file_name.clone(), place)].into()),
            external_path: None,
            global_index_meta: None,
        });
        self.io.new_output(&format!("{ROOT}/index/index-0")).unwrap().write(bytes.into()).await.unwrap();
    }

    async fn prepare(&self, part: &str, ids: &[i64], texts: &[&str]) -> Vec<CommitMessage> {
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
        write.prepare_commit().await.unwrap()
    }

    async fn upload(&self, lake: &Lake) {
        self.upload_as(lake, "t").await;
    }

    pub async fn upload_as(&self, lake: &Lake, folder: &str) {
        for file in self.io.list_status_recursive(ROOT).await.unwrap() {
            lake.put(
                &file.path.replacen(ROOT, folder, 1),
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
    let (lake, mut writer) = (Lake::without_ttl().await, Writer::new(&[]).await);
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
async fn deletion_vectors_apply_to_tables_with_and_without_keys() {
    for keys in [&["id", "part"][..], &[]] {
        let (lake, writer) = (Lake::new().await, Writer::with(keys, true).await);
        let mut old = writer.prepare("a", &[1, 2, 3, 4], &["one", "two", "three", "four"]).await;
        let mut new = writer.prepare("a", &[2], &["newer"]).await;
        writer.delete(&mut old[0], &[1, 3]).await;
        // Under vectors, a key table shows only the files that compaction has moved up.
        if !keys.is_empty() {
            (old[0].new_files[0].level, new[0].new_files[0].level) = (5, 4);
        }
        writer.commit(old).await;
        writer.commit(new).await;
        writer.upload(&lake).await;
        lake.define("t", "PAIMON", "t").await;
        assert_eq!(lake.rows("SELECT count(*), max(id) FROM t").await, ["3,3"], "{keys:?}");
        lake.assert_cached("SELECT name FROM t ORDER BY id", &["one", "newer", "three"]).await;
        lake.put("t/index/index-0", "damaged");
        lake.rows("SET GLOBAL metadata_ttl_seconds = 0").await;
        lake.assert_refused("SELECT name FROM t", "cannot read s3://lake/t/").await;
    }
}

#[tokio::test]
async fn a_table_with_a_fallback_branch_is_refused() {
    let lake = Lake::new().await;
    Writer::new(&[]).await.upload(&lake).await;
    let mut schema: serde_json::Value =
        serde_json::from_slice(&lake.origin.object("lake/t/schema/schema-0").unwrap()).unwrap();
    schema["options"]["scan.fallback-branch"] = json!("streaming");
    lake.put("t/schema/schema-0", schema.to_string());
    lake.assert_refused(
        "CREATE EXTERNAL TABLE t STORED AS PAIMON LOCATION 's3://lake/t'",
        "scan.fallback-branch",
    )
    .await;
}

#[tokio::test]
async fn an_earlier_snapshot_is_read_with_its_own_columns() {
    let lake = Lake::new().await;
    let mut writer = Writer::new(&["id", "part"]).await;
    writer.write("a", &[1], &["old"]).await;
    writer.name_text_column("label").await;
    writer.write("a", &[1], &["new"]).await;
    writer.upload(&lake).await;
    lake.define("t", "PAIMON", "t").await;
    assert_eq!(lake.rows("SELECT name FROM t FOR VERSION AS OF 1").await, ["old"]);
    assert_eq!(lake.rows("SELECT label FROM t FOR TIMESTAMP AS OF '2200-01-01'").await, ["new"]);
    lake.assert_refused("SELECT * FROM t FOR TIMESTAMP AS OF '2000-01-01'", "No snapshot").await;
}
