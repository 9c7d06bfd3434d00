//! Iceberg tables, written with the iceberg crate's manifest writers, and a REST catalog of them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use iceberg::io::FileIO;
use iceberg::spec::{
    DataContentType, DataFileBuilder, DataFileFormat, Datum, Literal, ManifestFile, ManifestListWriter,
    ManifestWriterBuilder, Struct, TableMetadata,
};
use lakecache_sql::datafusion::arrow::array::{ArrayRef, AsArray, Int32Array, RecordBatch, StructArray};
use lakecache_sql::datafusion::arrow::datatypes::{Field, Int32Type, Schema};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::lake::{Lake, encode, numbers, strings};

fn with_id(id: i32, name: &str, array: &ArrayRef) -> Field {
    Field::new(name, array.data_type().clone(), true)
        .with_metadata([("PARQUET:field_id".to_owned(), id.to_string())].into())
}

fn field(id: i32, name: &str, kind: Value) -> Value {
    json!({ "id": id, "name": name, "required": false, "type": kind })
}

/// A table at `t/`, partitioned by its column `part`, in which each file is a commit.
struct Writer<'a> {
    lake: &'a Lake,
    metadata: Value,
    manifests: Vec<ManifestFile>,
    version: i64,
}

impl<'a> Writer<'a> {
    fn new(lake: &'a Lake, others: &[Value]) -> Self {
        let metadata = json!({
            "format-version": 2, "table-uuid": "00000000-0000-0000-0000-000000000001", "location": "s3://lake/t",
            "last-sequence-number": 0, "last-updated-ms": 1, "last-column-id": 99, "schemas": [], "snapshots": [],
            "partition-specs": [{ "spec-id": 0, "fields": [{ "source-id": 2, "field-id": 1000, "name": "part", "transform": "identity" }] }],
            "default-spec-id": 0, "last-partition-id": 1000, "sort-orders": [{ "order-id": 0, "fields": [] }], "default-sort-order-id": 0,
        });
        let mut writer = Self { lake, metadata, manifests: Vec::new(), version: 0 };
        writer.evolve(others);
        writer
    }

    /// Sets the columns after `id` and `part`.
    fn evolve(&mut self, others: &[Value]) {
        let fields = [&[field(1, "id", json!("long")), field(2, "part", json!("long"))], others].concat();
        let id = self.metadata["schemas"].as_array().unwrap().len();
        let schema = json!({ "type": "struct", "schema-id": id, "fields": fields });
        self.metadata["schemas"].as_array_mut().unwrap().push(schema);
        self.metadata["current-schema-id"] = json!(id);
        self.publish();
    }

    fn publish(&mut self) {
        self.version += 1;
        self.lake.put(&format!("t/metadata/v{}.metadata.json", self.version), self.metadata.to_string());
    }

    async fn append(&mut self, part: i64, ids: &[i64], others: &[(i32, &str, ArrayRef)]) -> String {
        let columns =
            [&[(1, "id", numbers(ids.to_vec())), (2, "part", numbers(vec![part; ids.len()]))], others]
                .concat();
        self.commit(DataContentType::Data, part, &columns).await
    }

    async fn commit(
        &mut self,
        content: DataContentType,
        part: i64,
        columns: &[(i32, &str, ArrayRef)],
    ) -> String {
        let (sequence, io) = (self.version, FileIO::new_with_memory());
        let schema = Schema::new(
            columns.iter().map(|(id, name, array)| with_id(*id, name, array)).collect::<Vec<_>>(),
        );
        let batch = RecordBatch::try_new(
            Arc::new(schema),
            columns.iter().map(|column| Arc::clone(&column.2)).collect(),
        )
        .unwrap();
        let (key, bytes) = (format!("t/data/part=%{part}/{sequence}.parquet"), encode(&batch, 2));
        self.lake.put(&key, bytes.clone());
        // Columns of 32 bits hold one value.
        let bound = |(id, _, array): &(i32, &str, ArrayRef)| {
            Some((*id, Datum::int(array.as_primitive_opt::<Int32Type>()?.value(0))))
        };
        let file = DataFileBuilder::default()
            .lower_bounds(columns.iter().filter_map(bound).collect())
            .upper_bounds(columns.iter().filter_map(bound).collect())
            .content(content)
            .file_path(format!("s3://lake/{key}"))
            .file_format(DataFileFormat::Parquet)
            .partition(Struct::from_iter([Some(Literal::long(part))]))
            .record_count(batch.num_rows() as u64)
            .file_size_in_bytes(bytes.len() as u64)
            .equality_ids((content == DataContentType::EqualityDeletes).then(|| vec![columns[0].0]))
            .build()
            .unwrap();

        let table: TableMetadata = serde_json::from_value(self.metadata.clone()).unwrap();
        let (schema, spec) =
            (Arc::clone(table.current_schema()), table.default_partition_spec().as_ref().clone());
        let builder =
            ManifestWriterBuilder::new(io.new_output("manifest").unwrap(), Some(sequence), schema, spec);
        let mut writer = if content == DataContentType::Data {
            builder.build_v2_data()
        } else {
            builder.build_v2_deletes()
        };
        writer.add_file(file, sequence).unwrap();
        let mut manifest = writer.write_manifest_file().await.unwrap();
        manifest.manifest_path = format!("s3://lake/t/metadata/manifest-{sequence}.avro");
        (manifest.sequence_number, manifest.min_sequence_number) = (sequence, sequence);
        self.manifests.push(manifest);
        let mut list = ManifestListWriter::v2(
            io.new_output("list").unwrap().writer().await.unwrap(),
            sequence,
            None,
            sequence,
        );
        list.add_manifests(self.manifests.iter().cloned()).unwrap();
        list.close().await.unwrap();
        for name in ["manifest", "list"] {
            self.lake.put(
                &format!("t/metadata/{name}-{sequence}.avro"),
                io.new_input(name).unwrap().read().await.unwrap(),
            );
        }

        let snapshot = json!({
            "snapshot-id": sequence, "sequence-number": sequence, "timestamp-ms": 1, "summary": { "operation": "overwrite" },
            "manifest-list": format!("s3://lake/t/metadata/list-{sequence}.avro"), "schema-id": self.metadata["current-schema-id"],
        });
        self.metadata["snapshots"].as_array_mut().unwrap().push(snapshot);
        self.metadata["current-snapshot-id"] = json!(sequence);
        self.metadata["last-sequence-number"] = json!(sequence);
        self.publish();
        format!("s3://lake/{key}")
    }
}

async fn uses_their_reader(lake: &Lake, sql: &str) -> bool {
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
    assert!(!uses_their_reader(&lake, "SELECT * FROM t").await);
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
    assert!(uses_their_reader(&lake, "SELECT id FROM t").await);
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
async fn swapped_nested_fields_give_right_values_or_a_refusal() {
    let lake = Lake::new().await;
    let nested = |first: &str, second: &str| {
        [field(
            3,
            "pair",
            json!({ "type": "struct", "fields": [field(4, first, json!("long")), field(5, second, json!("long"))] }),
        )]
    };
    let mut writer = Writer::new(&lake, &nested("x", "y"));
    let pair = [(4, "x", numbers([10])), (5, "y", numbers([20]))]
        .map(|(id, name, array)| (Arc::new(with_id(id, name, &array)), array));
    writer.append(1, &[1], &[(3, "pair", Arc::new(StructArray::from(pair.to_vec())))]).await;
    lake.define("t", "ICEBERG", "t/").await;
    assert_eq!(lake.rows("SELECT pair.x, pair.y FROM t").await, ["10,20"]);
    writer.evolve(&nested("y", "x"));
    lake.rows("REFRESH EXTERNAL TABLE t").await;
    assert_eq!(lake.rows("SELECT id FROM t").await, ["1"]);
    lake.assert_refused("SELECT pair.x, pair.y FROM t", "nested fields of pair").await;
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

/// Serves `Sales.Orders`, with one row, to those who bring the token `sesameN`. Raising N expires it. The secret
/// `open` gets the current one.
pub async fn rest_catalog(lake: &Lake) -> (String, Arc<AtomicU32>) {
    let mut writer = Writer::new(lake, &[]);
    writer.append(1, &[7], &[]).await;
    let (metadata, epoch) = (writer.metadata, Arc::<AtomicU32>::default());
    let current = Arc::clone(&epoch);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let uri = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (mut socket, mut head) = (BufReader::new(socket), String::new());
            while socket.read_line(&mut head).await.unwrap() > 2 {}
            let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let (mut form, token) = (String::new(), format!("sesame{}", current.load(Ordering::SeqCst)));
            (&mut socket).take(length.unwrap_or(0)).read_to_string(&mut form).await.unwrap();
            let (status, body) = match head.split([' ', '?']).nth(1).unwrap() {
                "/v1/oauth/tokens" if form.contains("client_secret=open") => {
                    (200, json!({ "access_token": token, "token_type": "Bearer" }))
                }
                _ if !head.contains(&format!("Bearer {token}")) => {
                    (401, json!({ "error": { "message": "who?", "type": "NotAuthorized", "code": 401 } }))
                }
                "/v1/config" => (200, json!({ "defaults": {}, "overrides": {} })),
                "/v1/namespaces" => (200, json!({ "namespaces": [["Sales"]] })),
                "/v1/namespaces/Sales/tables" => {
                    (200, json!({ "identifiers": [{ "namespace": ["Sales"], "name": "Orders" }] }))
                }
                "/v1/namespaces/Sales/tables/Orders" => (
                    200,
                    json!({ "metadata-location": "s3://lake/t/metadata/v2.metadata.json", "metadata": metadata }),
                ),
                _ => (404, json!({})),
            };
            let reply = format!(
                "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {}\r\n\r\n{body}",
                body.to_string().len()
            );
            socket.write_all(reply.as_bytes()).await.unwrap();
        }
    });
    (uri, epoch)
}

#[tokio::test]
async fn a_catalogs_expired_token_is_renewed() {
    let lake = Lake::new().await;
    let (uri, epoch) = rest_catalog(&lake).await;
    lake.rows(&format!(
        "CREATE EXTERNAL CATALOG ice PROPERTIES ('type' = 'iceberg', 'iceberg.catalog.uri' = '{uri}', \
         'iceberg.catalog.oauth2.credential' = 'me:open', 'iceberg.catalog.oauth2-server-uri' = '{uri}/v1/oauth/tokens')"
    ))
    .await;
    epoch.store(1, Ordering::SeqCst);
    assert_eq!(lake.rows("SELECT id FROM ice.sales.orders").await, ["7"]);
}

#[tokio::test]
async fn a_rest_catalog_is_attached_listed_and_read_through_the_cache() {
    let lake = Lake::new().await;
    let (uri, _) = rest_catalog(&lake).await;
    let create = |kind: &str, token: &str| {
        format!(
            r#"CREATE EXTERNAL CATALOG ice PROPERTIES ("type" = "iceberg", "iceberg.catalog.type" = "{kind}",
            "iceberg.catalog.uri" = "{uri}", "iceberg.catalog.oauth2.token" = "{token}")"#
        )
    };
    lake.assert_refused(&create("jdbc", "sesame"), "rest, hive or glue").await;
    lake.assert_refused(&create("rest", "${LAKECACHE_TEST_UNSET}"), "LAKECACHE_TEST_UNSET").await;
    let refusal = lake.error(&create("rest", "guess")).await;
    assert!(refusal.contains(&uri) && !refusal.contains("guess"), "{refusal}");
    lake.rows(&create("rest", "sesame0")).await;
    assert_eq!(lake.rows("SHOW DATABASES FROM ice").await, ["Sales"]);
    lake.assert_cached("SELECT id FROM ice.sales.orders", &["7"]).await;
    lake.rows("USE ice.sales").await;
    assert_eq!(lake.rows("SHOW TABLES").await, ["Orders"]);
    lake.assert_refused("SELECT * FROM missing", "not found").await;
    lake.assert_refused("DROP TABLE orders", "cannot change ice.sales").await;
    lake.rows("DROP CATALOG ice").await;
    lake.assert_refused("SELECT * FROM orders", "not found").await;

    let stored = Lake::with(&[("warehouse", "s3://lake/warehouse")]).await;
    stored.assert_refused(&create("rest", "sesame0"), "would be stored").await;
    for (other, cause) in [("s3.secret-access-key", "own origin"), ("client.Secret", "would be stored")] {
        stored.assert_refused(&create("rest", "sesame0").replace("oauth2.token", other), cause).await;
    }
    stored
        .assert_refused(&create("rest", "").replace("://", "://me:sesame@"), "cannot carry a password")
        .await;
}

#[tokio::test]
async fn a_stored_catalog_opens_with_properties_that_a_new_one_may_not_have() {
    let lake = Lake::new().await;
    let (uri, _) = rest_catalog(&lake).await;
    let stored = format!(
        "CREATE EXTERNAL CATALOG ice PROPERTIES ('type' = 'iceberg', 'iceberg.catalog.uri' = '{uri}', \
         'iceberg.catalog.token' = 'sesame0', 's3.region' = 'us-east-1');"
    );
    lake.put("warehouse/_definitions.sql", stored);
    let lake = lake.restart(&[("warehouse", "s3://lake/warehouse")]).await;
    assert_eq!(lake.rows("SELECT id FROM ice.sales.orders").await, ["7"]);
}
