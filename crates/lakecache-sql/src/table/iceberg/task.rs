//! One data file of an Iceberg scan, with its delete files.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt};
use iceberg::scan::{FileScanTask, FileScanTaskDeleteFile};
use iceberg::spec::{DataContentType, DataFileFormat};

use crate::error::refuse;
use crate::scan::{CONCURRENT_FOOTERS, read_schema};
use crate::storage::{File, Location, Reads};

/// A data file, and all the delete files that apply to it.
pub(super) type Planned = (FileScanTask, Vec<FileScanTaskDeleteFile>);

pub(super) struct Task {
    pub planned: FileScanTask,
    pub file: File,
    pub stored: SchemaRef,
    deletes: Vec<(FileScanTaskDeleteFile, File)>,
}

impl Task {
    pub fn deletes(&self, kind: DataContentType) -> impl Iterator<Item = (&FileScanTaskDeleteFile, &File)> {
        self.deletes
            .iter()
            .filter(move |(entry, _)| entry.file_type == kind)
            .map(|(entry, file)| (entry, file))
    }
}

fn readable_location(path: &str, is_readable: bool) -> Result<Location> {
    if !is_readable {
        refuse!("cannot read {path}: only Parquet files without encryption are supported");
    }
    Location::parse(path)
}

/// Finds the version of each file, and reads the footers of the data files.
pub(super) async fn find_files(reads: &Reads, planned: Vec<Planned>) -> Result<Vec<Task>> {
    use DataFileFormat::{Parquet, Puffin};
    let mut data = Vec::new();
    let mut deletes = Vec::new();
    for (task, entries) in &planned {
        let is_readable = task.data_file_format() == Parquet && task.key_metadata().is_none();
        data.push(readable_location(task.data_file_path(), is_readable)?);
        for entry in entries {
            let is_readable = matches!(entry.file_format, Parquet | Puffin) && entry.key_metadata.is_none();
            deletes.push(readable_location(&entry.file_path, is_readable)?);
        }
    }
    let mut data = reads.find_data_files([data, deletes].concat()).await?;
    let mut deletes = data.split_off(planned.len()).into_iter();
    let complete = move |((planned, entries), file): (Planned, File)| {
        let deletes = entries.into_iter().zip(deletes.by_ref()).collect();
        async move {
            let stored = Arc::new(read_schema(reads, &file).await?);
            Ok(Task { planned, file, stored, deletes })
        }
    };
    futures::stream::iter(planned.into_iter().zip(data))
        .map(complete)
        .buffered(CONCURRENT_FOOTERS)
        .try_collect()
        .await
}
