//! Apache Paimon. The paimon crate plans, and we read the files that hold final rows in the current schema.
//!
//! Its reader takes over for merges by primary key, deletion vectors, older schemas and other file formats.

mod storage;
mod types;

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::catalog::Session;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use paimon::catalog::Identifier;
use paimon::spec::{Datum, TableSchema};
use paimon::table::{DataSplit, SchemaManager, Table};

use super::format::{AsOf, Format, SnapshotFuture};
use super::partitions;
use crate::error::{external, refuse};
use crate::scan::{Batches, FileRequest, FileSet, Layout, Merge, Opener, Share, Snapshot, read_schemas};
use crate::storage::{File, Location, Reads, cannot_read};

pub(super) struct Paimon(pub Location);

#[derive(Clone)]
struct Version {
    location: Location,
    schema: Arc<TableSchema>,
}

impl Version {
    fn table(&self, opener: Opener) -> paimon::Result<Table> {
        let name = Identifier::new("lakecache", "scan");
        let schema = self.schema.as_ref().clone();
        Ok(Table::new(storage::file_io(opener)?, name, table_path(&self.location), schema, None))
    }

    fn read(&self, opener: Opener, split: &DataSplit, columns: &[String]) -> paimon::Result<Batches> {
        let table = self.table(opener)?;
        let mut builder = table.new_read_builder();
        builder.with_projection(&columns.iter().map(String::as_str).collect::<Vec<_>>())?;
        Ok(builder.new_read()?.to_arrow(std::slice::from_ref(split))?.map_err(external).boxed())
    }
}

fn table_path(folder: &Location) -> String {
    folder.to_string().trim_end_matches('/').to_owned()
}

struct PaimonSnapshot {
    version: Version,
    /// The table at the snapshot that `AS OF` chose.
    earlier: Option<Table>,
    layout: Layout,
}

impl Format for Paimon {
    fn snapshot<'a>(&'a self, _: &'a dyn Session, reads: &'a Arc<Reads>) -> SnapshotFuture<'a> {
        Box::pin(self.open(reads, None))
    }

    fn snapshot_as_of<'a>(&'a self, reads: &'a Arc<Reads>, as_of: &'a AsOf) -> SnapshotFuture<'a> {
        Box::pin(self.open(reads, Some(as_of)))
    }
}

impl Paimon {
    async fn open(&self, reads: &Arc<Reads>, as_of: Option<&AsOf>) -> Result<Arc<dyn Snapshot>> {
        // These listings give the metadata files' versions, in place of a HEAD for each.
        let list = async |folder| reads.list(&self.0.join(folder)?).await;
        futures::try_join!(list("schema/"), list("snapshot/"), list("manifest/"))?;
        let io = storage::file_io(Opener::of_metadata(reads)).map_err(external)?;
        let schema = SchemaManager::new(io, table_path(&self.0)).latest().await;
        let Some(schema) = schema.map_err(|error| cannot_read(&self.0, external(error)))? else {
            refuse!("there is no Paimon table at {}: it has no schema/schema-0", self.0);
        };
        // The paimon crate ignores these, and would read the main branch alone.
        for option in [
            "scan.fallback-branch",
            "scan.primary-branch",
            "scan.fallback-snapshot-branch",
            "scan.fallback-delta-branch",
        ] {
            if schema.options().get(option).is_some_and(|branch| !branch.is_empty()) {
                refuse!("cannot read {}: Paimon tables with {option} are not supported", self.0);
            }
        }
        let mut version = Version { location: self.0.clone(), schema };
        let mut earlier = None;
        if let Some(as_of) = as_of {
            let option = match as_of {
                AsOf::Version(name) => ("scan.version".to_owned(), name.clone()),
                AsOf::Time(millis) => ("scan.timestamp-millis".to_owned(), millis.to_string()),
            };
            let latest = version.table(Opener::of_metadata(reads)).map_err(external)?;
            let table = latest.copy_with_time_travel_strict([option].into()).await.map_err(external)?;
            version.schema = Arc::new(table.schema().clone());
            earlier = Some(table);
        }
        let layout = Layout::new(
            &*paimon::arrow::build_target_arrow_schema(version.schema.fields()).map_err(external)?,
        );
        Ok(Arc::new(PaimonSnapshot { version, earlier, layout }))
    }
}

fn is_prunable(data_type: &DataType) -> bool {
    data_type.is_signed_integer()
        || matches!(data_type, DataType::Boolean | DataType::Date32 | DataType::Utf8View)
}

fn scalar(datum: Option<Datum>, data_type: &DataType) -> Result<ScalarValue> {
    let value = match datum {
        None => ScalarValue::Null,
        Some(Datum::Bool(value)) => value.into(),
        Some(Datum::TinyInt(value)) => value.into(),
        Some(Datum::SmallInt(value)) => value.into(),
        Some(Datum::Int(value) | Datum::Date(value)) => value.into(),
        Some(Datum::Long(value)) => value.into(),
        Some(Datum::String(value)) => value.into(),
        Some(other) => refuse!("the partition value {other:?} is no {data_type}"),
    };
    value.cast_to(data_type)
}

impl PaimonSnapshot {
    fn prune(
        &self,
        state: &dyn Session,
        filters: &[Expr],
        splits: Vec<DataSplit>,
    ) -> Result<(Vec<DataSplit>, Share)> {
        let mut keys = Vec::new();
        let mut columns = Vec::new();
        for (position, key) in self.version.schema.partition_fields().into_iter().enumerate() {
            let column = self.layout.schema.field_with_name(key.name())?;
            if is_prunable(column.data_type()) {
                keys.push((position, key));
                columns.push(Arc::new(column.clone()));
            }
        }
        let mut partitioned = Vec::new();
        for split in splits {
            let mut values = Vec::new();
            for ((position, key), column) in keys.iter().zip(&columns) {
                let datum = split.partition().get_datum(*position, key.data_type()).map_err(external)?;
                values.push(scalar(datum, column.data_type())?);
            }
            // Tells apart the partitions that differ in other keys.
            values.push(ScalarValue::Binary(Some(split.partition().data().to_vec())));
            partitioned.push((values, split));
        }
        let (partitioned, share) = partitions::prune(state, &columns, filters, partitioned)?;
        Ok((partitioned.into_iter().map(|(_, split)| split).collect(), share))
    }

    fn holds_final_rows(&self, split: &DataSplit) -> bool {
        let schema = &self.version.schema;
        let files = split.data_files();
        let evolves_data = schema.options().get("data-evolution.enabled").is_some_and(|on| on != "false");
        // The files of one level above the first have no key in common.
        let is_one_run = || {
            files.iter().all(|file| {
                file.level > 0 && file.level == files[0].level && file.delete_row_count == Some(0)
            })
        };
        split.raw_convertible()
            && !evolves_data
            && split.row_ranges().is_none()
            && split.data_deletion_files().into_iter().flatten().all(Option::is_none)
            && files.iter().all(|file| file.schema_id == schema.id())
            && (schema.primary_keys().is_empty() || is_one_run())
    }

    fn is_plain(&self, stored: &Schema, columns: &[String]) -> bool {
        columns.iter().all(|name| {
            match (stored.field_with_name(name), self.layout.schema.field_with_name(name)) {
                (Ok(stored), Ok(wanted)) => types::is_read_as(stored.data_type(), wanted.data_type()),
                _ => false,
            }
        })
    }

    fn merge(&self, split: DataSplit, files: Vec<File>) -> Merge {
        let version = self.version.clone();
        Merge {
            files,
            estimated_rows: split.merged_row_count().unwrap_or(split.row_count()).max(0) as usize,
            read: Box::new(move |opener, columns| {
                std::future::ready(version.read(opener, &split, &columns).map_err(external)).boxed()
            }),
        }
    }
}

impl Snapshot for PaimonSnapshot {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn location(&self) -> Result<Location> {
        Ok(self.version.location.clone())
    }

    fn files<'a>(
        &'a self,
        FileRequest { state, reads, columns, filters }: FileRequest<'a>,
    ) -> BoxFuture<'a, Result<FileSet>> {
        Box::pin(async move {
            let table = match &self.earlier {
                Some(table) => table.clone(),
                None => self.version.table(Opener::of_metadata(reads)).map_err(external)?,
            };
            let plan = table.new_read_builder().new_scan().plan().await;
            let plan = plan.map_err(|error| cannot_read(&self.version.location, external(error)))?;
            let (splits, partitions) = self.prune(state, filters, plan.into_splits())?;

            let paths = splits
                .iter()
                .flat_map(|split| split.data_files().iter().map(|file| split.data_file_path(file)));
            let locations = paths.map(|path| Location::parse(&path)).collect::<Result<_>>()?;
            let found = reads.find_data_files(locations).await?;
            let parquet = found
                .iter()
                .map(|file| file.location.key.ends_with(".parquet").then(|| file.clone()))
                .collect();
            let mut found = found.into_iter().zip(read_schemas(reads, parquet).await?);

            let mut files = Vec::new();
            let mut merges = Vec::new();
            for split in splits {
                let (own, schemas): (Vec<_>, Vec<_>) = found.by_ref().take(split.data_files().len()).unzip();
                let plain = |stored: &Option<Schema>| {
                    stored.as_ref().is_some_and(|stored| self.is_plain(stored, columns))
                };
                match self.holds_final_rows(&split) && schemas.iter().all(plain) {
                    true => files.extend(own.into_iter().map(Into::into)),
                    false => merges.push(self.merge(split, own)),
                }
            }
            Ok(FileSet { files, merges, other_formats: Vec::new(), partitions })
        })
    }
}
