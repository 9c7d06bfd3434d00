//! One data file of an Iceberg scan, with its delete files.

use std::collections::BTreeMap;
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
    // Many data files share a delete file.
    let mut locations = BTreeMap::new();
    for (task, entries) in &planned {
        let path = task.data_file_path();
        let is_readable = task.data_file_format() == Parquet && task.key_metadata().is_none();
        locations.insert(path.to_owned(), readable_location(path, is_readable)?);
        for entry in entries {
            if !locations.contains_key(&entry.file_path) {
                let is_readable =
                    matches!(entry.file_format, Parquet | Puffin) && entry.key_metadata.is_none();
                locations.insert(entry.file_path.clone(), readable_location(&entry.file_path, is_readable)?);
            }
        }
    }
    let (paths, locations): (Vec<_>, _) = locations.into_iter().unzip();
    let files: BTreeMap<_, _> = paths.into_iter().zip(reads.find_data_files(locations).await?).collect();
    let complete = move |(planned, entries): Planned| {
        let file = files[planned.data_file_path()].clone();
        let with_file = |entry: FileScanTaskDeleteFile| {
            let file = files[&entry.file_path].clone();
            (entry, file)
        };
        let deletes = entries.into_iter().map(with_file).collect();
        async move {
            let stored = Arc::new(read_schema(reads, &file).await?);
            Ok(Task { planned, file, stored, deletes })
        }
    };
    futures::stream::iter(planned).map(complete).buffered(CONCURRENT_FOOTERS).try_collect().await
}
