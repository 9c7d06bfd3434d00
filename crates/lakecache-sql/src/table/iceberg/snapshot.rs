//! The files of an Iceberg table. The iceberg crate plans, and we read each file by field id.
//!
//! Its reader takes over for a file with deletes, without ids, or with values to convert or fill in.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use futures::TryStreamExt;
use futures::future::BoxFuture;
use iceberg::arrow::schema_to_arrow_schema;
use iceberg::expr::Predicate;
use iceberg::scan::FileScanTask;
use iceberg::spec::{DataFileFormat, SchemaRef, SnapshotRef, TableMetadata, TableMetadataRef};
use iceberg::table::Table;
use iceberg::{Runtime, TableIdent};

use super::fields::{Fields, missing_default, nested_fields};
use super::merge::{Task, merges};
use super::storage::failure;
use super::stored::{StoredColumns, identity_partition};
use super::{current, predicate, storage};
use crate::error::refuse;
use crate::scan::{ColumnMap, FileRequest, FileSet, Layout, Opener, Share, Snapshot, Stored, read_schemas};
use crate::storage::{Location, Reads, cannot_read};
use crate::table::compatibility::{Compatibility, compatibility};
use crate::table::format::{AsOf, Format, SnapshotFuture};

/// A table's folder, or one metadata file.
pub(crate) struct Iceberg(pub Location);

impl Format for Iceberg {
    fn snapshot<'a>(&'a self, _: &'a dyn Session, reads: &'a Arc<Reads>) -> SnapshotFuture<'a> {
        Box::pin(self.open(reads, None))
    }

    fn snapshot_as_of<'a>(&'a self, reads: &'a Arc<Reads>, as_of: &'a AsOf) -> SnapshotFuture<'a> {
        Box::pin(self.open(reads, Some(as_of)))
    }
}

impl Iceberg {
    async fn open(&self, reads: &Arc<Reads>, as_of: Option<&AsOf>) -> Result<Arc<dyn Snapshot>> {
        let file = current::metadata_file(reads, &self.0).await?;
        let io = storage::file_io(Opener::of_metadata(reads));
        let metadata = TableMetadata::read_from(&io, file.to_string()).await;
        IcebergSnapshot::of(Arc::new(metadata.map_err(|error| cannot_read(&file, failure(error)))?), as_of)
    }
}

pub(super) struct IcebergSnapshot {
    metadata: TableMetadataRef,
    /// `None` before the first write.
    snapshot: Option<SnapshotRef>,
    schema: SchemaRef,
    layout: Layout,
}

fn find_snapshot<'a>(metadata: &'a TableMetadata, as_of: &AsOf) -> Result<&'a SnapshotRef> {
    match as_of {
        AsOf::Version(name) => {
            let by_id = name.parse().ok().and_then(|id| metadata.snapshot_by_id(id));
            match by_id.or_else(|| metadata.snapshot_for_ref(name)) {
                Some(snapshot) => Ok(snapshot),
                None => refuse!("it has no snapshot, tag or branch {name:?}"),
            }
        }
        AsOf::Time(millis) => {
            let current = metadata.history().iter().rfind(|entry| entry.timestamp_ms <= *millis);
            match current.and_then(|entry| metadata.snapshot_by_id(entry.snapshot_id)) {
                Some(snapshot) => Ok(snapshot),
                None => refuse!("it has no snapshot of that time: it is newer, or that snapshot has expired"),
            }
        }
    }
}

impl IcebergSnapshot {
    pub fn of(metadata: TableMetadataRef, as_of: Option<&AsOf>) -> Result<Arc<dyn Snapshot>> {
        let earlier = as_of.map(|as_of| find_snapshot(&metadata, as_of)).transpose()?;
        let schema = match earlier {
            Some(snapshot) => snapshot.schema(&metadata).map_err(failure)?,
            None => Arc::clone(metadata.current_schema()),
        };
        let snapshot = earlier.or(metadata.current_snapshot()).cloned();
        let mut layout = Layout::new(&schema_to_arrow_schema(&schema).map_err(failure)?);
        let columns = || schema.as_struct().fields().iter();
        layout.columns = Arc::new(ColumnMap {
            stored: columns().map(|field| (field.name.clone(), Stored::FieldId(field.id.into()))).collect(),
            nested: columns()
                .filter(|field| field.field_type.is_nested())
                .map(|field| (field.name.clone(), nested_fields(&field.field_type)))
                .collect(),
        });
        Ok(Arc::new(Self { metadata, snapshot, schema, layout }))
    }

    async fn plan(
        &self,
        reads: &Arc<Reads>,
        filters: &[Expr],
    ) -> iceberg::Result<(Vec<FileScanTask>, Share)> {
        let Some(snapshot) = &self.snapshot else {
            return Ok((vec![], Share { read: 0, total: 0 }));
        };
        let table = Table::builder()
            .metadata(Arc::clone(&self.metadata))
            .identifier(TableIdent::from_strs(["lakecache", "scan"])?)
            .file_io(storage::file_io(Opener::of_metadata(reads)))
            .runtime(Runtime::try_current()?)
            .build()?;
        let plan = async |predicate: Option<Predicate>| {
            let scan =
                table.scan().snapshot_id(snapshot.snapshot_id()).select_empty().with_concurrency_limit(32);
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
        let translator =
            predicate::Translator { table: &self.metadata, read: &self.schema, snapshot: &written };
        if let Some(predicate) =
            filters.iter().filter_map(|filter| translator.predicate(filter)).reduce(Predicate::and)
        {
            tasks = plan(Some(predicate)).await?;
        }
        tasks.sort_by(|a, b| a.data_file_path().cmp(b.data_file_path()));
        let read = partitions(&tasks);
        Ok((tasks, Share { read, total }))
    }

    /// Whether we read these columns of the file ourselves. It fails if nobody can.
    fn is_plain(&self, task: &FileScanTask, stored: &StoredColumns, columns: &[String]) -> Result<bool> {
        let file = task.data_file_path();
        let mut is_plain = task.deletes().is_empty() && stored.has_own_ids;
        for field in columns.iter().filter_map(|name| self.schema.field_by_name(name)) {
            let name = &field.name;
            let Some(found) = stored.find(field.id) else {
                // It is null, unless a default or the partition gives it a value.
                is_plain &= field.initial_default.is_none() && identity_partition(task, field.id).is_none();
                continue;
            };
            if let Some(nested) = missing_default(field, found) {
                refuse!("cannot read {file}: it is older than {nested} in {name}, which has a default value");
            }
            match compatibility(found.data_type(), self.layout.schema.field_with_name(name)?.data_type()) {
                Compatibility::Same | Compatibility::ById => {}
                Compatibility::Converted => is_plain = false,
                Compatibility::Ambiguous => {
                    refuse!(
                        "cannot read {file}: the fields inside {name} differ from the table's, and have no ids"
                    )
                }
            }
        }
        Ok(is_plain)
    }
}

impl Snapshot for IcebergSnapshot {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn location(&self) -> Result<Location> {
        Ok(Location::parse(self.metadata.location())?.as_folder())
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
            let tasks: Vec<(_, Vec<_>)> = tasks.into_iter().map(with_files).collect();
            let schemas =
                read_schemas(reads, tasks.iter().map(|(_, files)| files.first().cloned()).collect()).await?;

            let fields = Fields::new(&self.metadata, &self.schema);
            let mut files = Vec::new();
            let mut others = Vec::new();
            for ((task, mut own), stored) in tasks.into_iter().zip(schemas.into_iter().flatten()) {
                let stored = StoredColumns::new(&stored, task.name_mapping().map(Arc::as_ref));
                match self.is_plain(&task, &stored, columns)? {
                    true => files.push(own.swap_remove(0).into()),
                    false => others.push(Task { planned: task, stored, files: own }),
                }
            }
            let merges = merges(others, fields, &self.layout, state.config().target_partitions());
            Ok(FileSet { files, merges, other_formats: Vec::new(), partitions })
        })
    }
}
