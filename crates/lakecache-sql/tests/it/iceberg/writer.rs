//! Writes Iceberg tables with the iceberg crate's manifest writers.

use std::sync::Arc;

use bytes::Bytes;
use iceberg::io::FileIO;
use iceberg::spec::{
    DataContentType, DataFileBuilder, DataFileFormat, Datum, Literal, ManifestFile, ManifestListWriter,
    ManifestWriterBuilder, PrimitiveType, Struct, TableMetadata,
};
use lakecache_sql::datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch};
use lakecache_sql::datafusion::arrow::datatypes::{Field, Int32Type, Schema};
use serde_json::{Value, json};

use crate::lake::{Lake, encode, numbers};

pub fn with_id(id: i32, name: &str, array: &ArrayRef) -> Field {
    Field::new(name, array.data_type().clone(), true)
        .with_metadata([("PARQUET:field_id".to_owned(), id.to_string())].into())
}

pub fn field(id: i32, name: &str, kind: Value) -> Value {
    json!({ "id": id, "name": name, "required": false, "type": kind })
}

/// A table at `t/`, partitioned by its column `part`, in which each file is a commit.
pub struct Writer<'a> {
    lake: &'a Lake,
    pub metadata: Value,
    pub rows_in_group: usize,
    manifests: Vec<ManifestFile>,
    version: i64,
}

impl<'a> Writer<'a> {
    pub fn new(lake: &'a Lake, others: &[Value]) -> Self {
        let metadata = json!({
            "format-version": 2, "table-uuid": "00000000-0000-0000-0000-000000000001", "location": "s3://lake/t",
            "last-sequence-number": 0, "last-updated-ms": 1, "last-column-id": 99, "schemas": [], "snapshots": [],
            "partition-specs": [{ "spec-id": 0, "fields": [{ "source-id": 2, "field-id": 1000, "name": "part", "transform": "identity" }] }],
            "default-spec-id": 0, "last-partition-id": 1000, "sort-orders": [{ "order-id": 0, "fields": [] }], "default-sort-order-id": 0,
        });
        let mut writer = Self { lake, metadata, rows_in_group: 2, manifests: Vec::new(), version: 0 };
        writer.evolve(others);
        writer
    }

    /// Sets the columns after `id` and `part`.
    pub fn evolve(&mut self, others: &[Value]) {
        let fields = [&[field(1, "id", json!("long")), field(2, "part", json!("long"))], others].concat();
        let id = self.metadata["schemas"].as_array().unwrap().len();
        let schema = json!({ "type": "struct", "schema-id": id, "fields": fields });
        self.metadata["schemas"].as_array_mut().unwrap().push(schema);
        self.metadata["current-schema-id"] = json!(id);
        self.publish();
    }

    /// Columns can then have defaults.
    pub fn use_format_3(&mut self) {
        self.metadata["format-version"] = json!(3);
        self.metadata["next-row-id"] = json!(0);
    }

    pub fn publish(&mut self) {
        self.version += 1;
        self.lake.put(&format!("t/metadata/v{}.metadata.json", self.version), self.metadata.to_string());
    }

    pub async fn append(&mut self, part: i64, ids: &[i64], others: &[(i32, &str, ArrayRef)]) -> String {
        let columns =
            [&[(1, "id", numbers(ids.to_vec())), (2, "part", numbers(vec![part; ids.len()]))], others]
                .concat();
        self.commit(DataContentType::Data, part, &columns).await
    }

    /// Adds a file of one row that was written outside Iceberg.
    pub async fn add_file(&mut self, part: i64, file: Bytes) {
        self.commit_file(
            DataFileBuilder::default()
                .file_format(DataFileFormat::Parquet)
                .content(DataContentType::Data)
                .record_count(1),
            part,
            file,
        )
        .await;
    }

    /// Commits a deletion vector for the data file at `url`. `blob` starts at the fifth byte of its file.
    pub async fn delete_by_vector(&mut self, part: i64, url: &str, blob: &[u8], rows: u64) -> String {
        let mut file = DataFileBuilder::default();
        file.content(DataContentType::PositionDeletes)
            .file_format(DataFileFormat::Puffin)
            .record_count(rows)
            .referenced_data_file(Some(url.to_owned()))
            .content_offset(Some(4))
            .content_size_in_bytes(Some(blob.len() as i64));
        self.commit_file(&mut file, part, [b"PFA1", blob].concat().into()).await
    }

    pub async fn commit(
        &mut self,
        content: DataContentType,
        part: i64,
        columns: &[(i32, &str, ArrayRef)],
    ) -> String {
        self.commit_with_keys(content, part, columns, &[columns[0].0]).await
    }

    /// `keys` are the ids of the fields that equality deletes compare.
    pub async fn commit_with_keys(
        &mut self,
        content: DataContentType,
        part: i64,
        columns: &[(i32, &str, ArrayRef)],
        keys: &[i32],
    ) -> String {
        let schema = Schema::new(
            columns.iter().map(|(id, name, array)| with_id(*id, name, array)).collect::<Vec<_>>(),
        );
        let batch = RecordBatch::try_new(
            Arc::new(schema),
            columns.iter().map(|column| Arc::clone(&column.2)).collect(),
        )
        .unwrap();
        // Columns of 32 bits hold one value.
        let bound = |(id, _, array): &(i32, &str, ArrayRef)| {
            Some((*id, Datum::int(array.as_primitive_opt::<Int32Type>()?.value(0))))
        };
        let mut file = DataFileBuilder::default();
        file.lower_bounds(columns.iter().filter_map(bound).collect())
            .upper_bounds(columns.iter().filter_map(bound).collect())
            .file_format(DataFileFormat::Parquet)
            .content(content)
            .record_count(batch.num_rows() as u64)
            .equality_ids((content == DataContentType::EqualityDeletes).then(|| keys.to_vec()));
        self.commit_file(&mut file, part, encode(&batch, self.rows_in_group)).await
    }

    async fn commit_file(&mut self, file: &mut DataFileBuilder, part: i64, bytes: Bytes) -> String {
        let sequence = self.version;
        let io = FileIO::new_with_memory();
        let key = format!("t/data/part=%{part}/{sequence}.parquet");
        let table: TableMetadata = serde_json::from_value(self.metadata.clone()).unwrap();
        let is_narrow =
            *table.current_schema().field_by_id(2).unwrap().field_type == PrimitiveType::Int.into();
        let part = if is_narrow { Literal::int(part as i32) } else { Literal::long(part) };
        let file = file
            .file_path(format!("s3://lake/{key}"))
            .partition(Struct::from_iter([Some(part)]))
            .file_size_in_bytes(bytes.len() as u64)
            .build()
            .unwrap();
        self.lake.put(&key, bytes);

        let (schema, spec) =
            (Arc::clone(table.current_schema()), table.default_partition_spec().as_ref().clone());
        let builder =
            ManifestWriterBuilder::new(io.new_output("manifest").unwrap(), Some(sequence), schema, spec);
        let mut writer = if file.content_type() == DataContentType::Data {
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
