//! Delta Lake. The kernel replays the log, and we read the files, less their deletion vectors' rows.

use std::sync::Arc;

use datafusion::arrow::datatypes::{FieldRef, Schema};
use datafusion::catalog::Session;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use delta_kernel::engine::arrow_conversion::TryIntoArrow;
use delta_kernel::history_manager::{HistoryCommitType, latest_version_as_of};
use delta_kernel::scan::state::ScanFile;
use delta_kernel::schema::{ColumnMetadataKey, DataType as DeltaType, MetadataValue, StructField};
use delta_kernel::table_features::ColumnMappingMode;
use delta_kernel::{DeltaResult, Engine, SnapshotRef};
use delta_kernel_default_engine::DefaultEngineBuilder;
use delta_kernel_default_engine::executor::tokio::TokioMultiThreadExecutor;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};
use percent_encoding::percent_decode_str;
use tokio::runtime::{Handle, RuntimeFlavor};

use super::format::{AsOf, Format, SnapshotFuture};
use super::partitions;
use crate::error::{external, refuse};
use crate::scan::{ColumnMap, DataFile, FileRequest, FileSet, Layout, NestedField, Snapshot, Stored};
use crate::storage::{Listing, Location, Reads, StoreView, cannot_read};

const CONCURRENT_DELETION_VECTORS: usize = 16;

pub(super) struct Delta(pub Location);

#[derive(Clone)]
struct Log {
    folder: Location,
    listing: Arc<Listing>,
}

impl Log {
    /// Runs the kernel, whose calls block, off the query's threads.
    async fn with_engine<T: Send + 'static>(
        &self,
        reads: &Arc<Reads>,
        work: impl FnOnce(&dyn Engine) -> DeltaResult<T> + Send + 'static,
    ) -> Result<T> {
        let store = StoreView {
            reads: Arc::clone(reads),
            folder: self.folder.clone(),
            listing: Arc::clone(&self.listing),
        };
        let builder = DefaultEngineBuilder::new(Arc::new(store));
        let runtime = Handle::current();
        let run = move || match runtime.runtime_flavor() {
            RuntimeFlavor::MultiThread => {
                work(&builder.with_task_executor(Arc::new(TokioMultiThreadExecutor::new(runtime))).build())
            }
            // The kernel refuses to borrow such a runtime, and starts a thread of its own.
            _ => work(&builder.build()),
        };
        tokio::task::spawn_blocking(run).await.map_err(external)?.map_err(|mut error| {
            // With RUST_BACKTRACE set, the message would end in pages of frames.
            while let delta_kernel::Error::Backtraced { source, .. } = error {
                error = *source;
            }
            external(error)
        })
    }
}

struct DeltaSnapshot {
    table_folder: Location,
    log: Log,
    snapshot: SnapshotRef,
    layout: Layout,
    /// The log's names for the layout's constants.
    partition_keys: Vec<String>,
}

impl Format for Delta {
    fn snapshot<'a>(&'a self, _: &'a dyn Session, reads: &'a Arc<Reads>) -> SnapshotFuture<'a> {
        Box::pin(self.open(reads, None))
    }

    fn snapshot_as_of<'a>(&'a self, reads: &'a Arc<Reads>, as_of: &'a AsOf) -> SnapshotFuture<'a> {
        Box::pin(self.open(reads, Some(as_of)))
    }
}

impl Delta {
    async fn open(&self, reads: &Arc<Reads>, as_of: Option<&AsOf>) -> Result<Arc<dyn Snapshot>> {
        let folder = self.0.join("_delta_log/")?;
        let log = Log { listing: reads.list(&folder).await?, folder };
        if log.listing.is_empty() {
            refuse!("there is no Delta table at {}: it has no _delta_log", self.0);
        }
        let url = self.0.url()?;
        let as_of = as_of.cloned();
        let snapshot = log.with_engine(reads, move |engine| read_log(engine, url, as_of)).await;
        let snapshot = snapshot.map_err(|error| cannot_read(&log.folder, error))?;

        let schema = snapshot.schema();
        let configuration = snapshot.table_configuration();
        let mode = configuration.column_mapping_mode();
        let partition_by = configuration.logical_partition_columns();
        let arrow: Schema = schema.as_ref().try_into_arrow()?;
        let mut layout = Layout::new(&arrow).with_constants(partition_by)?;
        let nested = schema.fields().map(|field| (field.name.clone(), nested_fields(&field.data_type, mode)));
        layout.columns = Arc::new(ColumnMap {
            stored: schema.fields().map(|field| (field.name.clone(), stored(field, mode))).collect(),
            nested: nested
                .filter(|(_, fields)| mode != ColumnMappingMode::None && !fields.is_empty())
                .collect(),
        });
        let key = |name: &String| {
            schema.field(name).map_or(name.as_str(), |field| field.physical_name(mode)).to_owned()
        };
        let partition_keys = partition_by.iter().map(key).collect();
        Ok(Arc::new(DeltaSnapshot { table_folder: self.0.clone(), log, snapshot, layout, partition_keys })
            as _)
    }
}

fn read_log(engine: &dyn Engine, table: url::Url, as_of: Option<AsOf>) -> DeltaResult<SnapshotRef> {
    let builder = || delta_kernel::Snapshot::builder_for(table.clone());
    let latest = builder().build(engine)?;
    let version = match as_of {
        None => return Ok(latest),
        Some(AsOf::Time(millis)) => {
            latest_version_as_of(&latest, engine, millis, HistoryCommitType::Recreatable)?.version
        }
        Some(AsOf::Version(text)) => {
            text.parse().ok().filter(|&version| version <= latest.version()).ok_or_else(|| {
                delta_kernel::Error::generic(format!(
                    "it has no version {text}: the latest is {}",
                    latest.version()
                ))
            })?
        }
    };
    builder().at_version(version).build(engine)
}

fn stored(field: &StructField, mode: ColumnMappingMode) -> Stored {
    let name = field.physical_name(mode).to_owned();
    match field.get_config_value(&ColumnMetadataKey::ColumnMappingId) {
        Some(&MetadataValue::Number(id)) if mode == ColumnMappingMode::Id => {
            Stored::FieldId { id, names: vec![name] }
        }
        _ => Stored::Name(name),
    }
}

fn nested_fields(data_type: &DeltaType, mode: ColumnMappingMode) -> Vec<NestedField> {
    let nested = |stored, data_type| NestedField {
        stored,
        has_default: false,
        fields: nested_fields(data_type, mode),
    };
    match data_type {
        DeltaType::Struct(own) => own.fields().map(|own| nested(stored(own, mode), &own.data_type)).collect(),
        DeltaType::Array(own) => nested_fields(&own.element_type, mode),
        DeltaType::Map(own) => [("key", &own.key_type), ("value", &own.value_type)]
            .map(|(name, data_type)| nested(Stored::Name(name.to_owned()), data_type))
            .into(),
        _ => Vec::new(),
    }
}

impl DeltaSnapshot {
    fn check_readable(&self, column: &str) -> Result<()> {
        let schema = self.snapshot.schema();
        if schema.field(column).is_some_and(|field| matches!(field.data_type, DeltaType::Variant(_))) {
            refuse!("cannot read {column}: Delta's variant type is not supported");
        }
        Ok(())
    }

    fn partition_values(&self, file: &ScanFile) -> Result<Vec<ScalarValue>> {
        let value = |(key, column): (&String, &FieldRef)| match file.partition_values.get(key) {
            Some(text) if !text.is_empty() => ScalarValue::try_from_string(text.clone(), column.data_type()),
            _ => ScalarValue::try_new_null(column.data_type()),
        };
        let values = self.partition_keys.iter().zip(&self.layout.constants).map(value).collect::<Result<_>>();
        values.map_err(|error| error.context(format!("the partition of {}", file.path)))
    }

    fn data_file(&self, file: &ScanFile) -> Result<Location> {
        let url = self.snapshot.table_root().join(&file.path).map_err(external)?;
        let root = Location::parse(&format!("{}/", &url[..url::Position::BeforePath]))?.root;
        Location::new(root, percent_decode_str(url.path().trim_start_matches('/')).decode_utf8_lossy().into())
    }

    async fn deleted_rows(&self, reads: &Arc<Reads>, file: ScanFile) -> Result<Vec<u64>> {
        if !file.dv_info.has_vector() {
            return Ok(Vec::new());
        }
        let root = self.snapshot.table_root().clone();
        let vector = file.dv_info;
        let rows = self.log.with_engine(reads, move |engine| vector.get_row_indexes(engine, &root)).await;
        Ok(rows
            .map_err(|error| error.context(format!("the deletion vector of {}", file.path)))?
            .unwrap_or_default())
    }
}

impl Snapshot for DeltaSnapshot {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn location(&self) -> Result<Location> {
        Ok(self.table_folder.clone())
    }

    fn files<'a>(
        &'a self,
        FileRequest { state, reads, columns, filters }: FileRequest<'a>,
    ) -> BoxFuture<'a, Result<FileSet>> {
        Box::pin(async move {
            columns.iter().try_for_each(|column| self.check_readable(column))?;
            let snapshot = Arc::clone(&self.snapshot);
            let replay = move |engine: &dyn Engine| {
                let scan = snapshot.scan_builder().without_row_transforms().build()?;
                let mut files = Vec::new();
                for batch in scan.scan_metadata(engine)? {
                    files =
                        batch?.visit_scan_files(files, |files: &mut Vec<ScanFile>, file| files.push(file))?;
                }
                Ok(files)
            };
            let files = self
                .log
                .with_engine(reads, replay)
                .await
                .map_err(|error| cannot_read(&self.log.folder, error))?;
            let files = files
                .into_iter()
                .map(|file| Ok((self.partition_values(&file)?, file)))
                .collect::<Result<_>>()?;
            let (files, partitions) = partitions::prune(state, &self.layout.constants, filters, files)?;

            let locations = files.iter().map(|(_, file)| self.data_file(file)).collect::<Result<_>>()?;
            let found = reads.find_data_files(locations).await?;
            let complete = |((constants, entry), file)| async move {
                Result::<_>::Ok(DataFile {
                    file,
                    constants,
                    deleted_rows: self.deleted_rows(reads, entry).await?,
                })
            };
            let files = futures::stream::iter(files.into_iter().zip(found)).map(complete);
            let files = files.buffered(CONCURRENT_DELETION_VECTORS).try_collect().await?;
            Ok(FileSet { files, merges: Vec::new(), other_formats: Vec::new(), partitions })
        })
    }
}
