//! Reads Iceberg files with the iceberg crate's reader, and applies their equality deletes.
//!
//! The crate would test each row against each deleted key. Here a scan loads the keys into hash tables once, so its
//! cost grows with the rows plus the deletes.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::{BooleanArray, RecordBatch};
use datafusion::arrow::compute::{cast, filter_record_batch};
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::error::Result;
use futures::{FutureExt, StreamExt, TryStreamExt};
use iceberg::Runtime;
use iceberg::arrow::{ArrowReader, ArrowReaderBuilder, schema_to_arrow_schema};
use iceberg::scan::{FileScanTask, FileScanTaskDeleteFile};
use iceberg::spec::{DataContentType, SchemaRef};
use tokio::sync::OnceCell;

use super::storage::{failure, file_io};
use crate::error::refuse;
use crate::scan::{Batches, Merge, Opener};
use crate::storage::{File, cannot_read};

/// The files of one merge share the work of loading their position deletes.
const MAX_FILES_IN_MERGE: usize = 32;
const CONCURRENT_DELETE_FILES: usize = 16;
const MAX_KEY_BYTES: usize = 2 << 30;
/// What a key takes in memory beside its own bytes.
const KEY_OVERHEAD_BYTES: usize = 96;

/// A data file's task, and that file with the files of its deletes after it.
pub(super) type Task = (FileScanTask, Vec<File>);

/// The equality deletes that compare the same columns.
struct DeletedKeys {
    columns: Vec<datafusion::arrow::datatypes::Field>,
    converter: RowConverter,
    /// The delete files that have each key, by their numbers.
    keys: HashMap<Box<[u8]>, Vec<usize>>,
}

impl DeletedKeys {
    fn new(schema: &SchemaRef, ids: &[i32]) -> Result<Self> {
        let arrow = schema_to_arrow_schema(schema).map_err(failure)?;
        let names = ids.iter().filter_map(|&id| schema.name_by_field_id(id));
        let columns: Vec<_> =
            names.map(|name| arrow.field_with_name(name).cloned()).collect::<Result<_, _>>()?;
        let converter =
            RowConverter::new(columns.iter().map(|own| SortField::new(own.data_type().clone())).collect())?;
        Ok(Self { columns, converter, keys: HashMap::new() })
    }

    fn keys_of(&self, batch: &RecordBatch) -> Result<Rows> {
        let mut columns = Vec::new();
        for field in &self.columns {
            columns.push(cast(batch.column(batch.schema().index_of(field.name())?), field.data_type())?);
        }
        Ok(self.converter.convert_columns(&columns)?)
    }
}

/// What the merges of one scan share.
struct MergeReader {
    schema: SchemaRef,
    /// The equality delete files that are applied here. A file's position is its number.
    delete_files: Vec<(FileScanTaskDeleteFile, File)>,
    numbers: HashMap<String, usize>,
    /// By the ids of the columns compared.
    deleted: OnceCell<HashMap<Vec<i32>, DeletedKeys>>,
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
    fn new(tasks: &[Task], schema: &SchemaRef) -> Self {
        let mut delete_files = Vec::new();
        let mut numbers = HashMap::new();
        for (deletes, file) in tasks.iter().flat_map(|(task, files)| task.deletes().iter().zip(&files[1..])) {
            // Keys in nested or dropped columns are left to the crate.
            let ids = key_ids(deletes);
            if deletes.file_type == DataContentType::EqualityDeletes
                && !ids.is_empty()
                && ids.iter().all(|&id| schema.as_struct().field_by_id(id).is_some())
                && !numbers.contains_key(&deletes.file_path)
            {
                numbers.insert(deletes.file_path.clone(), delete_files.len());
                delete_files.push((deletes.clone(), file.clone()));
            }
        }
        Self { schema: Arc::clone(schema), delete_files, numbers, deleted: OnceCell::new() }
    }

    async fn read_delete_file(&self, opener: &Opener, number: usize) -> Result<(usize, Vec<RecordBatch>)> {
        let (deletes, file) = &self.delete_files[number];
        let task = FileScanTask::builder()
            .with_file_size_in_bytes(deletes.file_size_in_bytes)
            .with_start(0)
            .with_length(0)
            .with_data_file_path(deletes.file_path.clone())
            .with_data_file_format(deletes.file_format)
            .with_schema(Arc::clone(&self.schema))
            .with_project_field_ids(key_ids(deletes).to_vec())
            .with_case_sensitive(true)
            .build();
        let reader = arrow_reader(Opener { files: vec![file.clone()], ..opener.clone() })?;
        let batches = read_task(reader, task)?.try_collect().await;
        Ok((number, batches.map_err(|error| cannot_read(&file.location, error))?))
    }

    async fn load_deleted_keys(&self, opener: &Opener) -> Result<HashMap<Vec<i32>, DeletedKeys>> {
        let files = futures::stream::iter(0..self.delete_files.len())
            .map(|number| self.read_delete_file(opener, number));
        let mut files = files.buffered(CONCURRENT_DELETE_FILES);
        let mut tables = HashMap::new();
        let mut bytes = 0;
        while let Some((number, batches)) = files.try_next().await? {
            let ids = key_ids(&self.delete_files[number].0);
            let table = tables.entry(ids.to_vec()).or_insert(DeletedKeys::new(&self.schema, ids)?);
            for batch in batches {
                for key in &table.keys_of(&batch)? {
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

    /// Reads one data file, with the columns that its equality deletes compare after those asked for.
    fn read_file(
        self: &Arc<Self>,
        reader: ArrowReader,
        task: &FileScanTask,
        columns: &[String],
    ) -> Result<Batches> {
        let (ours, theirs): (Vec<_>, Vec<_>) =
            task.deletes().iter().cloned().partition(|deletes| self.numbers.contains_key(&deletes.file_path));
        let applying: HashSet<_> = ours.iter().map(|deletes| self.numbers[&deletes.file_path]).collect();
        let compared: BTreeSet<_> = ours.iter().map(|deletes| key_ids(deletes).to_vec()).collect();
        let mut ids: Vec<_> = columns.iter().filter_map(|name| self.schema.field_id_by_name(name)).collect();
        for &id in compared.iter().flatten() {
            if !ids.contains(&id) {
                ids.push(id);
            }
        }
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
            .with_schema(Arc::clone(&self.schema))
            .with_project_field_ids(ids)
            .with_deletes(theirs)
            .with_partition(task.partition().cloned())
            .with_partition_spec(task.partition_spec().cloned())
            .with_name_mapping(task.name_mapping().cloned())
            .with_case_sensitive(true)
            .build();
        let shared = Arc::clone(self);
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
                    table.keys_of(&batch)?.iter().map(|key| Some(!is_deleted(key.data()))).collect();
                batch = filter_record_batch(&batch, &kept)?;
            }
            Ok(batch)
        };
        Ok(read_task(reader, task)?.map(without_deleted).boxed())
    }

    async fn read(
        self: Arc<Self>,
        opener: Opener,
        tasks: Vec<FileScanTask>,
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
pub(super) fn merges(tasks: Vec<Task>, schema: &SchemaRef, threads: usize) -> Vec<Merge> {
    let reader = Arc::new(MergeReader::new(&tasks, schema));
    let merge = |tasks: &[Task]| {
        let mut seen = HashSet::new();
        let files = tasks.iter().flat_map(|(_, files)| files).filter(|file| seen.insert(&file.location));
        let files = files.cloned().collect();
        let tasks: Vec<_> = tasks.iter().map(|(task, _)| task.clone()).collect();
        let reader = Arc::clone(&reader);
        Merge {
            files,
            estimated_rows: tasks.iter().filter_map(FileScanTask::record_count).sum::<u64>() as usize,
            read: Box::new(move |opener, columns| {
                Arc::clone(&reader).read(opener, tasks.clone(), columns).boxed()
            }),
        }
    };
    tasks.chunks(tasks.len().div_ceil(threads).clamp(1, MAX_FILES_IN_MERGE)).map(merge).collect()
}
