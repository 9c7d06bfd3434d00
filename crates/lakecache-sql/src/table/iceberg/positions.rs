//! Loads the rows that position deletes and deletion vectors remove from Iceberg's data files.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{DataType, Field, Int64Type};
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt};
use iceberg::metadata_columns::{RESERVED_FIELD_ID_DELETE_FILE_PATH, RESERVED_FIELD_ID_DELETE_FILE_POS};
use iceberg::scan::FileScanTaskDeleteFile;
use iceberg::spec::{DataContentType, DataFileFormat};
use parking_lot::Mutex;
use roaring::RoaringTreemap;

use super::task::Task;
use crate::error::{external, refuse};
use crate::scan::{ColumnMap, Stored, WantedColumn, read_in_order};
use crate::storage::{File, Reads, cannot_read};

const CONCURRENT_FILES: usize = 16;
/// They take 2 GiB.
const MAX_ROWS: u64 = 1 << 28;
const MAX_VECTOR_BYTES: i64 = 256 << 20;
const VECTOR_MAGIC: [u8; 4] = [0xd1, 0xd3, 0x39, 0x64];

/// One file of position deletes, or one deletion vector.
struct Source<'a> {
    entry: &'a FileScanTaskDeleteFile,
    file: &'a File,
    /// The numbers of the tasks that it applies to, by their data file.
    tasks: HashMap<&'a str, Vec<usize>>,
}

struct DeletedRows {
    by_task: Vec<Vec<u64>>,
    total: u64,
}

impl DeletedRows {
    fn add(&mut self, task: usize, count: u64, rows: impl Iterator<Item = u64>) -> Result<()> {
        self.total = self.total.saturating_add(count);
        if self.total > MAX_ROWS {
            refuse!("the scan's files have more than {MAX_ROWS} deleted rows: compact the table");
        }
        self.by_task[task].extend(rows);
        Ok(())
    }
}

/// For each task, the positions of its deleted rows, sorted and distinct.
pub(super) async fn deleted_rows(reads: &Arc<Reads>, tasks: &[Task]) -> Result<Vec<Vec<u64>>> {
    let mut sources = HashMap::new();
    for (number, task) in tasks.iter().enumerate() {
        for (entry, file) in task.deletes(DataContentType::PositionDeletes) {
            let new = || Source { entry, file, tasks: HashMap::new() };
            let source = sources.entry((&entry.file_path, entry.content_offset)).or_insert_with(new);
            source.tasks.entry(task.planned.data_file_path()).or_default().push(number);
        }
    }
    let deleted = Mutex::new(DeletedRows { by_task: vec![Vec::new(); tasks.len()], total: 0 });
    let loads: Vec<_> = sources.values().map(|source| source.load(reads, &deleted)).collect();
    futures::stream::iter(loads).buffer_unordered(CONCURRENT_FILES).try_collect::<()>().await?;
    let mut by_task = deleted.into_inner().by_task;
    for rows in &mut by_task {
        rows.sort_unstable();
        rows.dedup();
    }
    Ok(by_task)
}

fn required_column(id: i32, name: &str, data_type: DataType) -> WantedColumn {
    let stored = [(name.to_owned(), Stored::FieldId { id: id.into(), names: vec![name.to_owned()] })].into();
    WantedColumn {
        field: Arc::new(Field::new(name, data_type, false)),
        stored: Arc::new(ColumnMap { stored, ..ColumnMap::default() }),
        constant: None,
    }
}

impl Source<'_> {
    async fn load(&self, reads: &Arc<Reads>, deleted: &Mutex<DeletedRows>) -> Result<()> {
        let loaded = match self.entry.file_format {
            DataFileFormat::Puffin => self.load_vector(reads, deleted).await,
            _ => self.load_file(reads, deleted).await,
        };
        loaded.map_err(|error| cannot_read(&self.file.location, error))
    }

    async fn load_file(&self, reads: &Arc<Reads>, deleted: &Mutex<DeletedRows>) -> Result<()> {
        let columns = [
            required_column(RESERVED_FIELD_ID_DELETE_FILE_PATH, "file_path", DataType::Utf8),
            required_column(RESERVED_FIELD_ID_DELETE_FILE_POS, "pos", DataType::Int64),
        ];
        let mut batches = read_in_order(reads, reads.open(self.file), &columns, &[]).await?;
        while let Some(batch) = batches.try_next().await? {
            let paths = batch.column(0).as_string::<i32>();
            let rows = batch.column(1).as_primitive::<Int64Type>().values();
            if rows.iter().any(|&row| row < 0) {
                refuse!("it deletes a negative position");
            }
            let mut start = 0;
            while start < rows.len() {
                let path = paths.value(start);
                let end = (start..rows.len()).find(|&row| paths.value(row) != path).unwrap_or(rows.len());
                for &task in self.tasks.get(path).into_iter().flatten() {
                    let rows = rows[start..end].iter().map(|&row| row as u64);
                    deleted.lock().add(task, rows.len() as u64, rows)?;
                }
                start = end;
            }
        }
        Ok(())
    }

    async fn load_vector(&self, reads: &Reads, deleted: &Mutex<DeletedRows>) -> Result<()> {
        let (Some(start @ 0..), Some(length @ 1..=MAX_VECTOR_BYTES)) =
            (self.entry.content_offset, self.entry.content_size_in_bytes)
        else {
            refuse!("its manifest gives no place for a deletion vector, or over {MAX_VECTOR_BYTES} bytes");
        };
        let blob = reads.open(self.file).read(start as u64..start as u64 + length as u64).await;
        let rows = decode_vector(&blob.map_err(external)?)?;
        self.tasks.values().flatten().try_for_each(|&task| deleted.lock().add(task, rows.len(), rows.iter()))
    }
}

/// A blob is a length, a magic number, a roaring bitmap, and the CRC-32 of those two.
fn decode_vector(blob: &[u8]) -> Result<RoaringTreemap> {
    if let Some((length, rest)) = blob.split_first_chunk()
        && let Some((body, crc)) = rest.split_last_chunk()
        && u32::from_be_bytes(*length) as usize == body.len()
        && u32::from_be_bytes(*crc) == crc32fast::hash(body)
        && let Some(bitmap) = body.strip_prefix(&VECTOR_MAGIC)
    {
        return Ok(RoaringTreemap::deserialize_from(bitmap)?);
    }
    refuse!("its deletion vector is damaged")
}
