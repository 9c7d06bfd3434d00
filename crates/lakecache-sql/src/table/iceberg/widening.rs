//! What the crate's planner gets wrong once a column is widened, since older manifests keep the narrower type.
//!
//! It takes the `int` 7 and the `long` 7 for two partitions, and so would leave the deletes of one out of the other.

use std::collections::HashMap;

use futures::{StreamExt, TryStreamExt};
use iceberg::Result;
use iceberg::scan::{FileScanTask, FileScanTaskDeleteFile};
use iceberg::spec::{
    DataContentType, DataFileFormat, Literal, ManifestContentType, ManifestEntry, ManifestEntryRef,
    PrimitiveLiteral, PrimitiveType, SnapshotRef, Struct, TableMetadata, Type,
};
use iceberg::table::Table;

const CONCURRENT_MANIFESTS: usize = 32;

/// Once a table has dropped old schemas, any `long` or `double` may have been.
pub(super) fn may_have_widened(table: &TableMetadata, id: i32) -> bool {
    let schemas = || table.schemas_iter();
    let some_are_gone = schemas().any(|schema| schema.schema_id() as usize >= schemas().count());
    let mut types = schemas().filter_map(|schema| schema.field_by_id(id)).map(|field| &*field.field_type);
    let Some(first) = types.next() else { return false };
    types.any(|other| other != first)
        || (some_are_gone && matches!(first, Type::Primitive(PrimitiveType::Long | PrimitiveType::Double)))
}

/// The id of a partition's spec, and its values in their widest types.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct PartitionKey(i32, Struct);

impl PartitionKey {
    fn new(spec: i32, values: &Struct) -> Self {
        let widened = |value: &Literal| match *value {
            Literal::Primitive(PrimitiveLiteral::Int(own)) => Literal::long(own),
            Literal::Primitive(PrimitiveLiteral::Float(own)) => Literal::double(own.0),
            _ => value.clone(),
        };
        Self(spec, values.iter().map(|value| value.map(widened)).collect())
    }

    pub fn of(task: &FileScanTask) -> Option<Self> {
        Some(Self::new(task.partition_spec()?.spec_id(), task.partition()?))
    }
}

/// A snapshot's delete files that apply to whole partitions. It is empty unless the planner may miss some.
#[derive(Default)]
pub(super) struct PartitionDeletes(HashMap<PartitionKey, Vec<ManifestEntryRef>>);

impl PartitionDeletes {
    pub async fn load(table: &Table, snapshot: &SnapshotRef) -> Result<Self> {
        let mut deletes = Self::default();
        let mut partition_by = table.metadata().partition_specs_iter().flat_map(|spec| spec.fields());
        if !partition_by.any(|by| may_have_widened(table.metadata(), by.source_id)) {
            return Ok(deletes);
        }
        let list = table.manifest_list_reader(snapshot).load().await?;
        let files = list.entries().iter().filter(|file| file.content == ManifestContentType::Deletes);
        let reads: Vec<_> = files.map(|file| table.manifest_reader().read(file)).collect();
        let mut manifests = futures::stream::iter(reads).buffered(CONCURRENT_MANIFESTS);
        while let Some(manifest) = manifests.try_next().await? {
            let spec = manifest.metadata().partition_spec().spec_id();
            for entry in manifest.entries().iter().filter(|entry| entry.is_alive()) {
                let file = entry.data_file();
                if file.file_format() != DataFileFormat::Puffin && file.referenced_data_file().is_none() {
                    deletes
                        .0
                        .entry(PartitionKey::new(spec, file.partition()))
                        .or_default()
                        .push(entry.clone());
                }
            }
        }
        Ok(deletes)
    }

    /// The delete files that the planner found for the task, and those that it missed.
    pub fn all_for(&self, task: &FileScanTask) -> Vec<FileScanTaskDeleteFile> {
        let mut deletes = task.deletes().to_vec();
        let Some((key, entries)) = PartitionKey::of(task).and_then(|key| self.0.get_key_value(&key)) else {
            return deletes;
        };
        let applies = |entry: &ManifestEntry| match entry.content_type() {
            DataContentType::EqualityDeletes => entry.sequence_number() > task.data_sequence_number(),
            _ => entry.sequence_number() >= task.data_sequence_number(),
        };
        let missed = entries.iter().filter(|entry| Some(entry.data_file().partition()) != task.partition());
        deletes.extend(missed.filter(|entry| applies(entry)).map(|entry| {
            FileScanTaskDeleteFile::builder()
                .with_file_path(entry.file_path().to_owned())
                .with_file_size_in_bytes(entry.file_size_in_bytes())
                .with_file_type(entry.content_type())
                .with_file_format(entry.file_format())
                .with_partition_spec_id(key.0)
                .with_equality_ids(entry.data_file().equality_ids())
                .with_key_metadata(entry.data_file().key_metadata().map(Box::from))
                .build()
        }));
        deletes
    }
}
