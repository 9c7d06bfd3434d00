//! The files of an Iceberg table. The iceberg crate plans, and we read each file by field id.
//!
//! Its reader takes over for a file with deletes, without ids, or with values to convert or fill in.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::catalog::Session;
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::Expr;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use iceberg::arrow::{ArrowReaderBuilder, schema_to_arrow_schema};
use iceberg::expr::Predicate;
use iceberg::scan::FileScanTask;
use iceberg::spec::{DataFileFormat, SchemaRef, TableMetadata, TableMetadataRef, Transform};
use iceberg::table::Table;
use iceberg::{Runtime, TableIdent};

use super::{current, predicate, storage};
use crate::error::{external, refuse};
use crate::scan::{
    Batches, ColumnMap, FileRequest, FileSet, Layout, Merge, Opener, Share, Snapshot, Stored, field_id,
    read_schemas,
};
use crate::storage::{File, Location, Reads, cannot_read};
use crate::table::compatibility::{Compatibility, compatibility};
use crate::table::format::{Format, SnapshotFuture};

/// The files of one merge share the work of loading their deletes.
const MAX_FILES_IN_MERGE: usize = 32;

/// A table's folder, or one metadata file.
pub(crate) struct Iceberg(pub Location);

/// Our own error if that is the cause, since the crate's wording adds nothing to it.
pub(super) fn failure(error: iceberg::Error) -> DataFusionError {
    let causes = std::iter::successors(std::error::Error::source(&error), |&cause| cause.source());
    match causes.filter_map(|cause| cause.downcast_ref::<DataFusionError>()).next() {
        Some(ours) if crate::error::cache_error_kind(ours).is_none() => {
            DataFusionError::Plan(crate::error::describe(ours))
        }
        _ => external(error),
    }
}

impl Format for Iceberg {
    fn snapshot<'a>(&'a self, _: &'a dyn Session, reads: &'a Arc<Reads>) -> SnapshotFuture<'a> {
        Box::pin(async move {
            let file = current::metadata_file(reads, &self.0).await?;
            let io = storage::file_io(Opener::of_metadata(reads));
            let metadata = TableMetadata::read_from(&io, file.to_string()).await;
            IcebergSnapshot::of(Arc::new(metadata.map_err(|error| cannot_read(&file, failure(error)))?))
        })
    }
}

pub(super) struct IcebergSnapshot {
    metadata: TableMetadataRef,
    layout: Layout,
}

/// A data file, with the files of its deletes after it.
type Task = (FileScanTask, Vec<File>);

impl IcebergSnapshot {
    pub fn of(metadata: TableMetadataRef) -> Result<Arc<dyn Snapshot>> {
        let schema = metadata.current_schema();
        let mut layout = Layout::new(&schema_to_arrow_schema(schema).map_err(failure)?);
        let ids = schema
            .as_struct()
            .fields()
            .iter()
            .map(|field| (field.name.clone(), Stored::FieldId(field.id.into())));
        layout.columns = Arc::new(ColumnMap(ids.collect()));
        Ok(Arc::new(Self { metadata, layout }))
    }

    async fn plan(
        &self,
        reads: &Arc<Reads>,
        filters: &[Expr],
    ) -> iceberg::Result<(Vec<FileScanTask>, Share)> {
        let Some(snapshot) = self.metadata.current_snapshot() else {
            return Ok((vec![], Share { read: 0, total: 0 }));
        };
        let table = Table::builder()
            .metadata(Arc::clone(&self.metadata))
            .identifier(TableIdent::from_strs(["lakecache", "scan"])?)
            .file_io(storage::file_io(Opener::of_metadata(reads)))
            .runtime(Runtime::try_current()?)
            .build()?;
        let plan = async |predicate: Option<Predicate>| {
            let scan = table.scan().select_empty().with_concurrency_limit(32);
            let scan = predicate.into_iter().fold(scan, |scan, predicate| scan.with_filter(predicate));
            scan.build()?.plan_files().await?.try_collect::<Vec<_>>().await
        };
        let partitions = |tasks: &[FileScanTask]| {
            let partition =
                |task| (FileScanTask::partition_spec(task).map(|spec| spec.spec_id()), task.partition());
            tasks.iter().map(partition).collect::<HashSet<_>>().len()
        };
        // Rule 2 needs the number of all partitions. The second plan finds its manifests parsed.
        let mut tasks = plan(None).await?;
        let total = partitions(&tasks);
        let written = snapshot.schema(&self.metadata)?;
        let translator = predicate::Translator { table: &self.metadata, snapshot: &written };
        if let Some(predicate) =
            filters.iter().filter_map(|filter| translator.predicate(filter)).reduce(Predicate::and)
        {
            tasks = plan(Some(predicate)).await?;
        }
        tasks.sort_by(|a, b| a.data_file_path().cmp(b.data_file_path()));
        let read = partitions(&tasks);
        Ok((tasks, Share { read, total }))
    }

    /// Whether we read these columns of the file ourselves. The crate's reader ignores nested fields' ids,
    /// so where those matter and we cannot read the file, nobody can.
    fn is_plain(&self, task: &FileScanTask, stored: &Schema, columns: &[String]) -> Result<bool> {
        let mut is_plain =
            task.deletes().is_empty() && stored.fields().iter().all(|field| field_id(field).is_some());
        let mut worst = (Compatibility::Same, "");
        for name in columns {
            if let Some(found) = self.layout.columns.find(name, stored) {
                let compatibility = compatibility(
                    stored.field(found).data_type(),
                    self.layout.schema.field_with_name(name)?.data_type(),
                );
                is_plain &= compatibility != Compatibility::Converted;
                worst = worst.max((compatibility, name));
            } else if let Some(field) = self.metadata.current_schema().field_by_name(name) {
                // It is null, unless a default or the partition gives it a value.
                let mut partition_by = task.partition_spec().into_iter().flat_map(|spec| spec.fields());
                is_plain &= field.initial_default.is_none()
                    && !partition_by
                        .any(|by| by.source_id == field.id && by.transform == Transform::Identity);
            }
        }
        if worst.0 == Compatibility::Neither || (worst.0 == Compatibility::ByName && !is_plain) {
            let name = worst.1;
            let file = task.data_file_path();
            refuse!("cannot read {file}: the nested fields of {name} have changed since it was written");
        }
        Ok(is_plain)
    }

    fn merge(&self, tasks: &[Task]) -> Merge {
        let mut seen = HashSet::new();
        let files = tasks.iter().flat_map(|(_, files)| files).filter(|file| seen.insert(&file.location));
        let files = files.cloned().collect();
        let schema = Arc::clone(self.metadata.current_schema());
        let tasks: Vec<_> = tasks.iter().map(|(task, _)| task.clone()).collect();
        Merge {
            files,
            estimated_rows: tasks.iter().filter_map(FileScanTask::record_count).sum::<u64>() as usize,
            read: Box::new(move |opener, columns| {
                std::future::ready(read(opener, &tasks, &schema, &columns).map_err(failure)).boxed()
            }),
        }
    }
}

/// Gives the tasks the current schema. They carry that of the last write, which lacks later renames.
fn read(
    opener: Opener,
    tasks: &[FileScanTask],
    schema: &SchemaRef,
    columns: &[String],
) -> iceberg::Result<Batches> {
    let ids: Vec<_> = columns.iter().filter_map(|name| schema.field_id_by_name(name)).collect();
    let current = |task: &FileScanTask| {
        FileScanTask::builder()
            .with_file_size_in_bytes(task.file_size_in_bytes())
            .with_start(task.start())
            .with_length(task.length())
            .with_record_count(task.record_count())
            .with_first_row_id(task.first_row_id())
            .with_data_sequence_number(task.data_sequence_number())
            .with_data_file_path(task.data_file_path().to_owned())
            .with_data_file_format(task.data_file_format())
            .with_schema(Arc::clone(schema))
            .with_project_field_ids(ids.clone())
            .with_deletes(task.deletes().to_vec())
            .with_partition(task.partition().cloned())
            .with_partition_spec(task.partition_spec().cloned())
            .with_name_mapping(task.name_mapping().cloned())
            .with_case_sensitive(true)
            .build()
    };
    let tasks = futures::stream::iter(tasks.iter().map(current).collect::<Vec<_>>());
    let reader = ArrowReaderBuilder::new(storage::file_io(opener), Runtime::try_current()?)
        .with_data_file_concurrency_limit(1)
        .with_metadata_size_hint(64 << 10)
        .with_batch_size(8192);
    Ok(reader.build().read(tasks.boxed())?.stream().map_err(failure).boxed())
}

impl Snapshot for IcebergSnapshot {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn files<'a>(
        &'a self,
        FileRequest { state, reads, columns, filters }: FileRequest<'a>,
    ) -> BoxFuture<'a, Result<FileSet>> {
        Box::pin(async move {
            let planned = self.plan(reads, filters).await;
            let context = || format!("cannot read the manifests of {}", self.metadata.location());
            let (tasks, partitions) = planned.map_err(|error| failure(error).context(context()))?;
            let mut locations = Vec::new();
            for task in &tasks {
                if task.data_file_format() != DataFileFormat::Parquet || task.key_metadata().is_some() {
                    refuse!(
                        "cannot read {}: only Parquet files without encryption are supported",
                        task.data_file_path()
                    );
                }
                locations.push(Location::parse(task.data_file_path())?);
                for deletes in task.deletes() {
                    locations.push(Location::parse(&deletes.file_path)?);
                }
            }
            let mut found = reads.find_data_files(locations).await?.into_iter();
            let with_files = |task: FileScanTask| {
                let files = found.by_ref().take(1 + task.deletes().len()).collect();
                (task, files)
            };
            let tasks: Vec<Task> = tasks.into_iter().map(with_files).collect();
            let schemas =
                read_schemas(reads, tasks.iter().map(|(_, files)| files.first().cloned()).collect()).await?;

            let mut files = Vec::new();
            let mut others = Vec::new();
            for ((task, mut own), stored) in tasks.into_iter().zip(schemas) {
                match stored {
                    Some(stored) if self.is_plain(&task, &stored, columns)? => {
                        files.push(own.swap_remove(0).into())
                    }
                    _ => others.push((task, own)),
                }
            }
            let together =
                others.len().div_ceil(state.config().target_partitions()).clamp(1, MAX_FILES_IN_MERGE);
            Ok(FileSet {
                files,
                merges: others.chunks(together).map(|tasks| self.merge(tasks)).collect(),
                partitions,
            })
        })
    }
}
