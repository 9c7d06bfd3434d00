//! Hudi tables, which these tests write themselves.

use std::path::Path;

use bytes::Bytes;
use serde_json::{Value, json};

use lakecache_testkit::Fault;

use crate::lake::{Lake, numbers, parquet, strings};

const META_COLUMNS: [&str; 5] = [
    "_hoodie_commit_time",
    "_hoodie_commit_seqno",
    "_hoodie_record_key",
    "_hoodie_partition_path",
    "_hoodie_file_name",
];
const FIRST: &str = "20250101000000000";
const SECOND: &str = "20250102000000000";

fn avro_schema(meta_columns: &[&str]) -> String {
    let columns = meta_columns.iter().map(|&name| (name, "string")).chain([
        ("id", "long"),
        ("name", "string"),
        ("part", "string"),
    ]);
    let fields: Vec<_> = columns
        .map(|(name, kind)| json!({ "name": name, "type": ["null", kind], "default": null }))
        .collect();
    json!({ "type": "record", "name": "t", "fields": fields }).to_string()
}

fn rows(time: &str, part: &str, ids: &[i64], names: &[&str]) -> Bytes {
    let (same, keys) =
        (|text| strings(&vec![text; ids.len()]), ids.iter().map(i64::to_string).collect::<Vec<_>>());
    let [commit, sequence, key, partition, file] = META_COLUMNS;
    parquet([
        (commit, same(time)),
        (sequence, same(time)),
        (key, strings(&keys.iter().map(String::as_str).collect::<Vec<_>>())),
        (partition, same(part)),
        (file, same("file")),
        ("id", numbers(ids.to_vec())),
        ("name", strings(names)),
        ("part", same(part)),
    ])
}

/// A log file with one block of Parquet.
fn log_file(time: &str, content: &[u8]) -> Vec<u8> {
    let mut block: Vec<u8> = [1u32, 5, 2].iter().flat_map(|word| word.to_be_bytes()).collect();
    for (key, value) in [(0u32, time.to_owned()), (2, avro_schema(&META_COLUMNS))] {
        block
            .extend([&key.to_be_bytes()[..], &(value.len() as u32).to_be_bytes(), value.as_bytes()].concat());
    }
    block.extend([&(content.len() as u64).to_be_bytes()[..], content, &[0; 4]].concat());
    let length = block.len() as u64 + 8;
    [b"#HUDI#", &length.to_be_bytes()[..], &block, &(length + 6).to_be_bytes()].concat()
}

fn put(table: &Path, path: &str, bytes: impl AsRef<[u8]>) {
    let path = table.join(path);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, bytes).unwrap();
}

fn commit(table: &Path, name: &str, files: &[(&str, &[u8])]) {
    let mut written = json!({});
    for (path, bytes) in files {
        let (part, file) = path.split_once('/').unwrap();
        put(table, path, bytes);
        put(
            table,
            &format!("{part}/.hoodie_partition_metadata"),
            format!("commitTime={FIRST}\npartitionDepth=1\n"),
        );
        let id = file.trim_start_matches('.').split('_').next().unwrap();
        written[part] = json!([{ "fileId": id, "path": path, "partitionPath": part, "prevCommit": "null", "numWrites": 1 }]);
    }
    let metadata: Value = json!({ "partitionToWriteStats": written, "extraMetadata": { "schema": avro_schema(&[]) }, "operationType": "UPSERT" });
    put(table, &format!(".hoodie/{name}"), metadata.to_string());
}

/// Two partitions, and then an update of row 1 in the partition `a`.
pub fn write_table(table: &Path, merges_on_read: bool) {
    let (kind, action) =
        if merges_on_read { ("MERGE_ON_READ", "deltacommit") } else { ("COPY_ON_WRITE", "commit") };
    let properties = format!(
        "hoodie.table.name=t\nhoodie.table.type={kind}\nhoodie.table.version=6\nhoodie.timeline.layout.version=1\n\
         hoodie.table.recordkey.fields=id\nhoodie.table.precombine.field=id\nhoodie.table.partition.fields=part\n\
         hoodie.table.keygenerator.class=org.apache.hudi.keygen.SimpleKeyGenerator\n\
         hoodie.compaction.payload.class=org.apache.hudi.common.model.OverwriteWithLatestAvroPayload\n"
    );
    put(table, ".hoodie/hoodie.properties", properties);
    let (a, b) = (rows(FIRST, "a", &[1, 2], &["old", "two"]), rows(FIRST, "b", &[3], &["three"]));
    let files =
        [(&*format!("a/aa-0_0-0-0_{FIRST}.parquet"), &*a), (&format!("b/bb-0_0-0-0_{FIRST}.parquet"), &b)];
    commit(table, &format!("{FIRST}.{action}"), &files);
    let (path, bytes) = match merges_on_read {
        true => {
            (format!("a/.aa-0_{FIRST}.log.1_0-0-0"), log_file(SECOND, &rows(SECOND, "a", &[1], &["new"])))
        }
        false => {
            (format!("a/aa-0_0-0-0_{SECOND}.parquet"), rows(SECOND, "a", &[1, 2], &["new", "two"]).to_vec())
        }
    };
    commit(table, &format!("{SECOND}.{action}"), &[(&path, &bytes)]);
    put(table, "b/bb-0_0-0-0_20250103000000000.parquet", rows(SECOND, "b", &[3], &["never committed"]));
}

async fn lake_with(table: &Path) -> Lake {
    let lake = Lake::without_ttl().await;
    lake.rows(&format!("CREATE EXTERNAL TABLE t STORED AS HUDI LOCATION '{}'", table.display())).await;
    lake
}

#[tokio::test]
async fn both_kinds_of_table_give_their_latest_committed_rows_from_the_cache() {
    for merges_on_read in [false, true] {
        let table = tempfile::tempdir().unwrap();
        write_table(table.path(), merges_on_read);
        let lake = lake_with(table.path()).await;
        assert_eq!(
            lake.rows("EXPLAIN SELECT id FROM t").await.concat().contains("merged_splits"),
            merges_on_read
        );
        assert_eq!(lake.explain("SELECT id FROM t WHERE part = 'a'").await["partitions"], "1/2");
        assert_eq!(lake.rows("SELECT count(*) FROM t").await, ["3"]);
        lake.assert_cached("SELECT * FROM t ORDER BY id", &["1,new,a", "2,two,a", "3,three,b"]).await;
        assert_eq!(lake.rows("SELECT name FROM t WHERE name < 'p'").await, ["new"]);

        let action = if merges_on_read { "deltacommit" } else { "commit" };
        let third = "20250104000000000";
        let file = rows(third, "c", &[4], &["four"]);
        commit(
            table.path(),
            &format!("{third}.{action}"),
            &[(&format!("c/cc-0_0-0-0_{third}.parquet"), &file)],
        );
        assert_eq!(lake.rows("SELECT max(id) FROM t").await, ["4"]);

        put(table.path(), &format!(".hoodie/.schema/{SECOND}.schemacommit"), "{}");
        lake.assert_refused("REFRESH EXTERNAL TABLE t", "schema on read").await;
        lake.assert_refused(
            "CREATE EXTERNAL TABLE x STORED AS HUDI LOCATION 's3://lake/none'",
            "no Hudi table at s3://lake/none/",
        )
        .await;
    }
}

#[tokio::test]
async fn the_timeline_comes_from_the_sessions_store_and_is_fetched_once() {
    for merges_on_read in [false, true] {
        let table = tempfile::tempdir().unwrap();
        write_table(table.path(), merges_on_read);
        let lake = Lake::new().await;
        lake.upload(table.path(), "odd & 100% <name>");
        lake.define("t", "HUDI", "odd & 100% <name>").await;
        lake.assert_cached("SELECT * FROM t ORDER BY id", &["1,new,a", "2,two,a", "3,three,b"]).await;
        for statement in ["REFRESH EXTERNAL TABLE t", "SELECT * FROM t"] {
            let requests = lake.requests(statement).await;
            assert!(requests.iter().all(|request| request.method != "GET"), "{statement}: {requests:?}");
        }
    }
}

#[tokio::test]
async fn a_timeline_that_cannot_be_read_is_an_error_that_names_the_file() {
    let table = tempfile::tempdir().unwrap();
    write_table(table.path(), false);
    let lake = Lake::new().await;
    lake.upload(table.path(), "t");
    lake.origin.inject(Fault::Status(403).under("lake/t/.hoodie/hoodie.properties"));
    let create = "CREATE EXTERNAL TABLE t STORED AS HUDI LOCATION 's3://lake/t'";
    lake.assert_refused(create, "cannot read s3://lake/t/.hoodie/hoodie.properties").await;
}

#[tokio::test]
async fn a_damaged_commit_is_the_errors_cause() {
    let table = tempfile::tempdir().unwrap();
    write_table(table.path(), false);
    put(table.path(), &format!(".hoodie/{SECOND}.commit"), "{ not JSON");
    let create = format!("CREATE EXTERNAL TABLE t STORED AS HUDI LOCATION '{}'", table.path().display());
    Lake::new().await.assert_refused(&create, "commit metadata").await;
}

#[test]
fn a_table_is_read_while_the_runtime_that_first_read_it_is_idle() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let table = tempfile::tempdir().unwrap();
    write_table(table.path(), true);
    let (first, second) = (runtime(), runtime());
    let lake = first.block_on(lake_with(table.path()));
    for runtime in [&first, &second, &first] {
        assert_eq!(runtime.block_on(lake.rows("SELECT name FROM t WHERE id = 1")), ["new"]);
    }
}
