//! Reads the Iceberg files that a plain scan cannot: those with equality deletes, and those that lack a column
//! whose value is not null.
//!
//! A scan loads the deleted keys into hash tables once, so its cost grows with the rows plus the deletes.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::compute::{filter_record_batch, is_null, nullif};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::row::{RowConverter, Rows, SortField};
use datafusion::error::Result;
use futures::{FutureExt, StreamExt, TryStreamExt};
use iceberg::scan::FileScanTaskDeleteFile;
use iceberg::spec::DataContentType::EqualityDeletes;
use iceberg::spec::NestedFieldRef;
use tokio::sync::OnceCell;

use super::constants::{to_scalar, value_if_absent};
use super::fields::Fields;
use super::task::Task;
use crate::error::refuse;
use crate::scan::{Batches, Merge, Opener, WantedColumn, read_in_order, read_schema};
use crate::storage::{File, cannot_read};

const CONCURRENT_DELETE_FILES: usize = 16;
const MAX_KEY_BYTES: usize = 2 << 30;
/// What a key takes in memory beside its own bytes.
const KEY_OVERHEAD_BYTES: usize = 96;

/// The equality deletes that compare the same fields.
struct DeletedKeys {
    converter: RowConverter,
    /// The delete files that have each key, by their numbers.
    keys: HashMap<Box<[u8]>, Vec<usize>>,
}

/// The type of the one field in a key's column.
fn key_type(column: &DataType) -> &DataType {
    match column {
        DataType::Struct(fields) if fields.len() == 1 => key_type(fields[0].data_type()),
        other => other,
    }
}

/// The values of that field. They are null where a struct around them is.
fn key_values(column: &ArrayRef) -> Result<ArrayRef> {
    match column.as_struct_opt().filter(|records| records.num_columns() == 1) {
        Some(records) => Ok(nullif(&key_values(records.column(0))?, &is_null(records)?)?),
        None => Ok(Arc::clone(column)),
    }
}

impl DeletedKeys {
    fn new(columns: &[WantedColumn]) -> Result<Self> {
        let fields = columns.iter().map(|column| SortField::new(key_type(column.field.data_type()).clone()));
        Ok(Self { converter: RowConverter::new(fields.collect())?, keys: HashMap::new() })
    }

    fn encode(&self, columns: &[ArrayRef]) -> Result<Rows> {
        Ok(self.converter.convert_columns(&columns.iter().map(key_values).collect::<Result<Vec<_>>>()?)?)
    }

    /// Which rows none of the delete files in `applying` has.
    fn kept(&self, columns: &[ArrayRef], applying: &HashSet<usize>) -> Result<BooleanArray> {
        let is_deleted = |key: &[u8]| {
            self.keys.get(key).is_some_and(|files| files.iter().rev().any(|file| applying.contains(file)))
        };
        Ok(self.encode(columns)?.iter().map(|key| Some(!is_deleted(key.data()))).collect())
    }
}

/// What the merges of one scan share.
struct MergeReader {
    fields: Arc<Fields>,
    /// The equality delete files. A file's position is its number.
    delete_files: Vec<(FileScanTaskDeleteFile, File)>,
    numbers: HashMap<String, usize>,
    /// By the ids of the fields compared.
    deleted: OnceCell<Arc<HashMap<Vec<i32>, DeletedKeys>>>,
}

fn key_ids(deletes: &FileScanTaskDeleteFile) -> &[i32] {
    deletes.equality_ids.as_deref().unwrap_or_default()
}

impl MergeReader {
    fn new<'a>(tasks: impl Iterator<Item = &'a Task>, fields: &Arc<Fields>) -> Self {
        let mut delete_files = Vec::new();
        let mut numbers = HashMap::new();
        for (entry, file) in tasks.flat_map(|task| task.deletes(EqualityDeletes)) {
            if !numbers.contains_key(&entry.file_path) {
                numbers.insert(entry.file_path.clone(), delete_files.len());
                delete_files.push((entry.clone(), file.clone()));
            }
        }
        Self { fields: Arc::clone(fields), delete_files, numbers, deleted: OnceCell::new() }
    }

    fn key_columns(&self, ids: &[i32]) -> Result<Vec<WantedColumn>> {
        ids.iter().map(|&id| self.fields.wanted(&self.fields.key_column(id)?)).collect()
    }

    async fn read_delete_file(&self, opener: &Opener, number: usize) -> Result<Vec<RecordBatch>> {
        let (entry, file) = &self.delete_files[number];
        let columns = self.key_columns(key_ids(entry))?;
        let stored = read_schema(&opener.reads, file).await?;
        if columns.is_empty() || columns.iter().any(|column| column.position_in(&stored).is_none()) {
            refuse!("cannot read {}: it lacks the columns that its equality deletes compare", file.location);
        }
        let object = opener.reads.open(file).with_options(opener.options.clone());
        let batches =
            async { read_in_order(&opener.reads, object, &columns, &[]).await?.try_collect().await };
        batches.await.map_err(|error| cannot_read(&file.location, error))
    }

    async fn load_deleted_keys(&self, opener: &Opener) -> Result<Arc<HashMap<Vec<i32>, DeletedKeys>>> {
        let numbers = futures::stream::iter(0..self.delete_files.len());
        let mut files = numbers
            .map(|number| self.read_delete_file(opener, number))
            .buffered(CONCURRENT_DELETE_FILES)
            .enumerate();
        let mut tables = HashMap::new();
        let mut bytes = 0;
        while let Some((number, batches)) = files.next().await {
            let batches = batches?;
            let ids = key_ids(&self.delete_files[number].0);
            let table = tables.entry(ids.to_vec()).or_insert(DeletedKeys::new(&self.key_columns(ids)?)?);
            for batch in batches {
                for key in &table.encode(batch.columns())? {
                    bytes += key.data().len() + KEY_OVERHEAD_BYTES;
                    table.keys.entry(key.data().into()).or_default().push(number);
                }
                if bytes > MAX_KEY_BYTES {
                    refuse!("its equality deletes take more than {MAX_KEY_BYTES} bytes: compact the table");
                }
            }
        }
        Ok(Arc::new(tables))
    }

    fn wanted(&self, task: &Task, column: &NestedFieldRef) -> Result<WantedColumn> {
        let mut wanted = self.fields.wanted(column)?;
        if wanted.position_in(&task.stored).is_none() {
            let value = value_if_absent(&task.planned, column);
            wanted.constant = value.map(|value| to_scalar(value, wanted.field.data_type())).transpose()?;
        }
        Ok(wanted)
    }

    /// Reads the named columns of one data file, less its deleted rows.
    async fn read(
        &self,
        opener: &Opener,
        task: &Task,
        deleted_rows: &[u64],
        names: &[String],
    ) -> Result<Batches> {
        let deleted = Arc::clone(self.deleted.get_or_try_init(|| self.load_deleted_keys(opener)).await?);
        let entries = || task.deletes(EqualityDeletes).map(|(entry, _)| entry);
        let applying: HashSet<_> = entries().map(|entry| self.numbers[&entry.file_path]).collect();
        let compared: BTreeSet<_> = entries().map(|entry| key_ids(entry).to_vec()).collect();
        let mut columns = Vec::new();
        for column in names.iter().filter_map(|name| self.fields.current.as_struct().field_by_name(name)) {
            columns.push(self.wanted(task, column)?);
        }
        let returned: Vec<_> = (0..columns.len()).collect();
        for &id in compared.iter().flatten() {
            columns.push(self.wanted(task, &self.fields.key_column(id)?)?);
        }
        let without_deleted = move |batch: Result<RecordBatch>| {
            let mut batch = batch?;
            let mut start = returned.len();
            for ids in &compared {
                let kept = deleted[ids].kept(&batch.columns()[start..start + ids.len()], &applying)?;
                batch = filter_record_batch(&batch, &kept)?;
                start += ids.len();
            }
            Ok(batch.project(&returned)?)
        };
        let object = opener.open(&task.file.location).await?;
        Ok(read_in_order(&opener.reads, object, &columns, deleted_rows).await?.map(without_deleted).boxed())
    }
}

/// One merge for each task, which comes with the positions of its deleted rows.
pub(super) fn merges(tasks: Vec<(Task, Vec<u64>)>, fields: &Arc<Fields>) -> Vec<Merge> {
    let reader = Arc::new(MergeReader::new(tasks.iter().map(|(task, _)| task), fields));
    let mut listed = HashSet::new();
    let merge = |(task, deleted_rows): (Task, Vec<u64>)| {
        // Each delete file is read once, so only one merge lists it.
        let deletes = task
            .deletes(EqualityDeletes)
            .filter(|(entry, _)| listed.insert(reader.numbers[&entry.file_path]));
        let files = [&task.file].into_iter().chain(deletes.map(|(_, file)| file)).cloned().collect();
        let rows = task.planned.record_count().unwrap_or_default() as usize;
        let estimated_rows = rows.saturating_sub(deleted_rows.len());
        let shared = Arc::new((Arc::clone(&reader), task, deleted_rows));
        let read = move |opener: Opener, names: Arc<[String]>| {
            let shared = Arc::clone(&shared);
            async move {
                let (reader, task, deleted_rows) = &*shared;
                reader.read(&opener, task, deleted_rows, &names).await
            }
            .boxed()
        };
        Merge { files, estimated_rows, read: Box::new(read) }
    };
    tasks.into_iter().map(merge).collect()
}
