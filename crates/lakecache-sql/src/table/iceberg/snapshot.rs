//! The files of an Iceberg table. The iceberg crate plans, and we read each file by field id.
//!
//! The crate's own reader is not used. It takes columns of one type for each other, and reads some as null.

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
use iceberg::spec::{DataContentType, SchemaRef, SnapshotRef, TableMetadata, TableMetadataRef};
use iceberg::table::Table;
use iceberg::{Runtime, TableIdent};

use super::constants::value_if_absent;
use super::fields::{Fields, NAME_MAPPING};
use super::merge::merges;
use super::storage::failure;
use super::task::{Planned, Task, find_files};
use super::widening::{PartitionDeletes, PartitionKey};
use super::{current, positions, predicate, storage};
use crate::error::refuse;
use crate::scan::{DataFile, FileRequest, FileSet, Layout, Opener, Share, Snapshot, have_ids};
use crate::storage::{Location, Reads, cannot_read};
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
    fields: Arc<Fields>,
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
        let fields = Arc::new(Fields::new(&metadata, &schema)?);
        layout.columns = Arc::new(fields.column_map(schema.as_struct().fields()));
        Ok(Arc::new(Self { metadata, snapshot, schema, fields, layout }))
    }

    async fn plan(&self, reads: &Arc<Reads>, filters: &[Expr]) -> iceberg::Result<(Vec<Planned>, Share)> {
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
        let partitions =
            |tasks: &[FileScanTask]| tasks.iter().map(PartitionKey::of).collect::<HashSet<_>>().len();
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
        let deletes = PartitionDeletes::load(&table, snapshot).await?;
        let with_deletes = |task| {
            let deletes = deletes.all_for(&task);
            (task, deletes)
        };
        Ok((tasks.into_iter().map(with_deletes).collect(), Share { read, total }))
    }

    /// Whether a plain scan, which prunes and can run on workers, gives these columns of the file.
    fn is_plain(&self, task: &Task, columns: &[String]) -> bool {
        let has_other_value = |name: &String| {
            self.layout.columns.find(name, &task.stored).is_none()
                && self
                    .schema
                    .as_struct()
                    .field_by_name(name)
                    .is_some_and(|column| value_if_absent(&task.planned, column).is_some())
        };
        task.deletes(DataContentType::EqualityDeletes).next().is_none()
            && !columns.iter().any(has_other_value)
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
        FileRequest { reads, columns, filters, .. }: FileRequest<'a>,
    ) -> BoxFuture<'a, Result<FileSet>> {
        Box::pin(async move {
            let planned = self.plan(reads, filters).await;
            let context = || format!("cannot read the manifests of {}", self.metadata.location());
            let (tasks, partitions) = planned.map_err(|error| failure(error).context(context()))?;
            let tasks = find_files(reads, tasks).await?;
            if !self.fields.has_name_mapping()
                && let Some(task) = tasks.iter().find(|task| !have_ids(task.stored.fields()))
            {
                refuse!(
                    "cannot read {}: it has no field ids. Set the table's {NAME_MAPPING}",
                    task.file.location
                );
            }
            let deleted_rows = positions::deleted_rows(reads, &tasks).await?;
            let (plain, others): (Vec<_>, Vec<_>) =
                tasks.into_iter().zip(deleted_rows).partition(|(task, _)| self.is_plain(task, columns));
            let data_file = |(task, deleted_rows): (Task, _)| DataFile { deleted_rows, ..task.file.into() };
            let files = plain.into_iter().map(data_file).collect();
            let merges = merges(others, &self.fields);
            Ok(FileSet { files, merges, other_formats: Vec::new(), partitions })
        })
    }
}
