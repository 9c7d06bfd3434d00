//! Reads Iceberg files with the iceberg crate's reader, and applies their equality deletes.
//!
//! The crate would test each row against each deleted key. Here a scan loads the keys into hash tables once, so its
//! cost grows with the rows plus the deletes.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, RecordBatch, new_null_array};
use datafusion::arrow::compute::{cast, filter_record_batch};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::error::Result;
use futures::{FutureExt, StreamExt, TryStreamExt};
use iceberg::Runtime;
use iceberg::arrow::{ArrowReader, ArrowReaderBuilder, type_to_arrow_type};
use iceberg::scan::{FileScanTask, FileScanTaskDeleteFile};
use iceberg::spec::{DataContentType, NestedField, Schema};
use tokio::sync::OnceCell;

use super::fields::{Fields, values_of};
use super::storage::{failure, file_io};
use super::stored::StoredColumns;
use crate::error::refuse;
use crate::scan::{Batches, ColumnMap, Layout, Merge, Opener, read_schema};
use crate::storage::{File, cannot_read};

/// The files of one merge share the work of loading their position deletes.
const MAX_FILES_IN_MERGE: usize = 32;
const CONCURRENT_DELETE_FILES: usize = 16;
const MAX_KEY_BYTES: usize = 2 << 30;
/// What a key takes in memory beside its own bytes.
const KEY_OVERHEAD_BYTES: usize = 96;

/// One data file to read.
#[derive(Clone)]
pub(super) struct Task {
    pub planned: FileScanTask,
    pub stored: StoredColumns,
    /// The data file, and then the files of its deletes.
    pub files: Vec<File>,
}

/// The equality deletes that compare the same fields.
struct DeletedKeys {
    fields: Vec<(NestedField, DataType)>,
    converter: RowConverter,
    /// The delete files that have each key, by their numbers.
    keys: HashMap<Box<[u8]>, Vec<usize>>,
}

impl DeletedKeys {
    fn new(table: &Fields, ids: &[i32]) -> Result<Self> {
        let with_type = |&id: &i32| {
            let field = table.field(id)?;
            Ok((field.clone(), type_to_arrow_type(&field.field_type).map_err(failure)?))
        };
        let fields: Vec<_> = ids.iter().map(with_type).collect::<Result<_>>()?;
        let converter =
            RowConverter::new(fields.iter().map(|(_, own)| SortField::new(own.clone())).collect())?;
        Ok(Self { fields, converter, keys: HashMap::new() })
    }

    fn keys_of(&self, batch: &RecordBatch, schema: &Schema) -> Result<Rows> {
        let mut columns = Vec::new();
        for (field, data_type) in &self.fields {
            columns.push(match values_of(batch, schema, field.id)? {
                Some(values) => cast(&values, data_type)?,
                // The file is older than this nested field.
                None if field.initial_default.is_none() => new_null_array(data_type, batch.num_rows()),
                None => refuse!("it is older than the nested key {}, which has a default value", field.name),
            });
        }
        Ok(self.converter.convert_columns(&columns)?)
    }
}

/// What the merges of one scan share.
struct MergeReader {
    fields: Fields,
    table: SchemaRef,
    columns: Arc<ColumnMap>,
    /// The equality delete files. A file's position is its number.
    delete_files: Vec<(FileScanTaskDeleteFile, File)>,
    numbers: HashMap<String, usize>,
    /// By the ids of the fields compared.
    deleted: OnceCell<HashMap<Vec<i32>, DeletedKeys>>,
}

/// The rows of an equality delete file, and the schema that they were read with.
struct DeleteFile {
    number: usize,
    schema: Arc<Schema>,
    batches: Vec<RecordBatch>,
}

fn key_ids(deletes: &FileScanTaskDeleteFile) -> &[i32] {
    deletes.equality_ids.as_deref().unwrap_or_default()
}

fn arrow_reader(opener: Opener) -> Result<ArrowReader> {
    let builder = ArrowReaderBuilder::new(file_io(opener), Runtime::try_current().map_err(failure)?);
    Ok(builder
        .with_data_file_concurrency_limit(1)
        .with_metadata_size_hint(64 << 10)
        .with_batch_size(8192)
        .build())
}

fn read_task(reader: ArrowReader, task: iceberg::Result<FileScanTask>) -> Result<Batches> {
    let tasks = futures::stream::iter([task]).boxed();
    Ok(reader.read(tasks).map_err(failure)?.stream().map_err(failure).boxed())
}

impl MergeReader {
    fn new(tasks: &[Task], fields: Fields, layout: &Layout) -> Self {
        let mut delete_files = Vec::new();
        let mut numbers = HashMap::new();
        for (deletes, file) in
            tasks.iter().flat_map(|task| task.planned.deletes().iter().zip(&task.files[1..]))
        {
            if deletes.file_type == DataContentType::EqualityDeletes
                && !key_ids(deletes).is_empty()
                && !numbers.contains_key(&deletes.file_path)
            {
                numbers.insert(deletes.file_path.clone(), delete_files.len());
                delete_files.push((deletes.clone(), file.clone()));
            }
        }
        let table = Arc::clone(&layout.schema);
        let columns = Arc::clone(&layout.columns);
        Self { fields, table, columns, delete_files, numbers, deleted: OnceCell::new() }
    }

    async fn read_delete_file(&self, opener: &Opener, number: usize) -> Result<DeleteFile> {
        let (deletes, file) = &self.delete_files[number];
        let columns = self.fields.columns_with(key_ids(deletes))?;
        let stored = StoredColumns::new(&read_schema(&opener.reads, file).await?, None);
        if !stored.has_own_ids {
            refuse!("cannot read {}: this file of equality deletes has no field ids", file.location);
        }
        let schema = self.fields.schema_for(&columns, &stored)?;
        let task = FileScanTask::builder()
            .with_file_size_in_bytes(deletes.file_size_in_bytes)
            .with_start(0)
            .with_length(0)
            .with_data_file_path(deletes.file_path.clone())
            .with_data_file_format(deletes.file_format)
            .with_schema(Arc::clone(&schema))
            .with_project_field_ids(columns)
            .with_case_sensitive(true)
            .build();
        let reader = arrow_reader(Opener { files: vec![file.clone()], ..opener.clone() })?;
        let batches = read_task(reader, task)?.try_collect().await;
        let batches = batches.map_err(|error| cannot_read(&file.location, error))?;
        Ok(DeleteFile { number, schema, batches })
    }

    async fn load_deleted_keys(&self, opener: &Opener) -> Result<HashMap<Vec<i32>, DeletedKeys>> {
        let files = futures::stream::iter(0..self.delete_files.len())
            .map(|number| self.read_delete_file(opener, number));
        let mut files = files.buffered(CONCURRENT_DELETE_FILES);
        let mut tables = HashMap::new();
        let mut bytes = 0;
        while let Some(DeleteFile { number, schema, batches }) = files.try_next().await? {
            let ids = key_ids(&self.delete_files[number].0);
            let table = tables.entry(ids.to_vec()).or_insert(DeletedKeys::new(&self.fields, ids)?);
            for batch in batches {
                for key in &table.keys_of(&batch, &schema)? {
                    bytes += key.data().len() + KEY_OVERHEAD_BYTES;
                    table.keys.entry(key.data().into()).or_default().push(number);
                }
                if bytes > MAX_KEY_BYTES {
                    refuse!("its equality deletes take more than {MAX_KEY_BYTES} bytes: compact the table");
                }
            }
        }
        Ok(tables)
    }

    /// Reads these columns of one data file, less its deleted rows.
    fn read_file(
        self: &Arc<Self>,
        reader: ArrowReader,
        Task { planned: task, stored, .. }: &Task,
        columns: &Arc<[String]>,
    ) -> Result<Batches> {
        let (ours, theirs): (Vec<_>, Vec<_>) =
            task.deletes().iter().cloned().partition(|deletes| self.numbers.contains_key(&deletes.file_path));
        let applying: HashSet<_> = ours.iter().map(|deletes| self.numbers[&deletes.file_path]).collect();
        let compared: BTreeSet<_> = ours.iter().map(|deletes| key_ids(deletes).to_vec()).collect();
        let asked: Vec<_> =
            columns.iter().filter_map(|name| self.fields.current.field_id_by_name(name)).collect();
        let ids = self.fields.columns_with(asked.iter().chain(compared.iter().flatten()))?;
        let schema = self.fields.schema_for(&ids, stored)?;
        let (requested, ids, partition) = if stored.has_own_ids {
            (Arc::clone(&schema), ids, task.partition().zip(task.partition_spec()))
        } else {
            let requested = stored.by_position(&schema, &ids, task)?;
            let ids = requested.as_struct().fields().iter().map(|field| field.id).collect();
            (requested, ids, None)
        };
        // The planner's task has the schema of the last write, which lacks later renames.
        let task = FileScanTask::builder()
            .with_file_size_in_bytes(task.file_size_in_bytes())
            .with_start(task.start())
            .with_length(task.length())
            .with_record_count(task.record_count())
            .with_first_row_id(task.first_row_id())
            .with_data_sequence_number(task.data_sequence_number())
            .with_data_file_path(task.data_file_path().to_owned())
            .with_data_file_format(task.data_file_format())
            .with_schema(requested)
            .with_project_field_ids(ids)
            .with_deletes(theirs)
            .with_partition(partition.map(|(values, _)| values.clone()))
            .with_partition_spec(partition.map(|(_, spec)| Arc::clone(spec)))
            .with_case_sensitive(true)
            .build();
        let shared = Arc::clone(self);
        let columns = Arc::clone(columns);
        let without_deleted = move |batch: Result<RecordBatch>| {
            let mut batch = batch?;
            for ids in &compared {
                let table = &shared.deleted.get().expect("the keys are loaded first")[ids];
                let is_deleted = |key: &[u8]| {
                    table
                        .keys
                        .get(key)
                        .is_some_and(|files| files.iter().rev().any(|file| applying.contains(file)))
                };
                let kept: BooleanArray =
                    table.keys_of(&batch, &schema)?.iter().map(|key| Some(!is_deleted(key.data()))).collect();
                batch = filter_record_batch(&batch, &kept)?;
            }
            shared.reshape(&batch, &schema, &columns)
        };
        Ok(read_task(reader, task)?.map(without_deleted).boxed())
    }

    /// These columns of a batch that was read with `schema`, with the nested fields that the table has now.
    fn reshape(&self, batch: &RecordBatch, schema: &Schema, columns: &[String]) -> Result<RecordBatch> {
        let mut reshaped = Vec::new();
        for name in columns {
            let mut values = Arc::clone(batch.column(batch.schema().index_of(name)?));
            if let Some(field) = schema.field_by_name(name).filter(|field| field.field_type.is_nested()) {
                // This gives the nested fields their ids, which a file without them does not.
                values = cast(&values, &type_to_arrow_type(&field.field_type).map_err(failure)?)?;
                values = self
                    .columns
                    .reshape(self.table.field_with_name(name)?, values.data_type())
                    .apply(&values)?;
            }
            reshaped.push((name, values));
        }
        Ok(RecordBatch::try_from_iter(reshaped)?)
    }

    async fn read(
        self: Arc<Self>,
        opener: Opener,
        tasks: Vec<Task>,
        columns: Arc<[String]>,
    ) -> Result<Batches> {
        self.deleted.get_or_try_init(|| self.load_deleted_keys(&opener)).await?;
        let reader = arrow_reader(opener)?;
        let files =
            futures::stream::iter(tasks).map(move |task| self.read_file(reader.clone(), &task, &columns));
        Ok(files.try_flatten().boxed())
    }
}

/// Spreads the tasks over at least as many merges as there are threads.
pub(super) fn merges(tasks: Vec<Task>, fields: Fields, layout: &Layout, threads: usize) -> Vec<Merge> {
    let reader = Arc::new(MergeReader::new(&tasks, fields, layout));
    let merge = |tasks: &[Task]| {
        let mut seen = HashSet::new();
        let files = tasks.iter().flat_map(|task| &task.files).filter(|file| seen.insert(&file.location));
        let files = files.cloned().collect();
        let tasks = tasks.to_vec();
        let reader = Arc::clone(&reader);
        Merge {
            files,
            estimated_rows: tasks.iter().filter_map(|task| task.planned.record_count()).sum::<u64>() as usize,
            read: Box::new(move |opener, columns| {
                Arc::clone(&reader).read(opener, tasks.clone(), columns).boxed()
            }),
        }
    };
    tasks.chunks(tasks.len().div_ceil(threads).clamp(1, MAX_FILES_IN_MERGE)).map(merge).collect()
}
