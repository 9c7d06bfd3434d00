//! Apache Hudi. hudi-core plans, and we read the base files that have no log files.
//!
//! hudi-core opens its own stores. So it reads the table's metadata over a [`bridge`] to the cache. To merge a file
//! slice it gets temporary copies of the slice's files, which the scan reads under its own population rules.

mod bridge;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::catalog::Session;
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use hudi_core::file_group::file_slice::FileSlice;
use hudi_core::table::{ReadOptions, Table};
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use tokio::io::AsyncWriteExt;

use self::bridge::Bridge;
use super::format::{Format, SnapshotFuture};
use super::partitions;
use crate::error::{external, refuse};
use crate::scan::{Batches, FileRequest, FileSet, Layout, Merge, Opener, Share, Snapshot};
use crate::storage::{Listing, Location, Reads};

/// What we assume of a row, for an estimate where hudi-core has none.
const BYTES_IN_ROW: u64 = 100;

pub(super) struct Hudi {
    location: Location,
    /// The last snapshot, which is current while the listing of `.hoodie/` is as it was before loading it.
    latest: Mutex<Option<Arc<HudiSnapshot>>>,
}

struct HudiSnapshot {
    location: Location,
    table: Table,
    /// `table` reads the timeline again for each merge.
    bridge: Arc<Bridge>,
    properties: HashMap<String, String>,
    slices: Vec<FileSlice>,
    layout: Layout,
}

impl Hudi {
    pub fn new(location: Location) -> Self {
        Self { location, latest: Mutex::default() }
    }

    async fn load(&self, reads: &Arc<Reads>, metadata: Arc<Listing>) -> Result<HudiSnapshot> {
        let location = self.location.clone();
        if !metadata.contains_key(&location.join(".hoodie/hoodie.properties")?.key) {
            refuse!("there is no Hudi table at {location}: it has no .hoodie/hoodie.properties");
        }
        let schemas = location.join(".hoodie/.schema/")?;
        if metadata.iter().any(|(key, file)| key.starts_with(&schemas.key) && file.size > 0) {
            refuse!("cannot read {location}: Hudi's schema on read, which renames columns, is not supported");
        }
        let bridge = Arc::new(Bridge::start(Arc::clone(reads), location.clone(), metadata).await?);
        let failed = |error| bridge.explain(error);
        let table = Table::new_with_options(&bridge.url(), bridge.options()).await.map_err(failed)?;
        let properties = table.hudi_options();
        for unsupported in ["hoodie.datasource.write.drop.partition.columns", "hoodie.bootstrap.base.path"] {
            if properties.get(unsupported).is_some_and(|value| !matches!(value.as_str(), "" | "false")) {
                refuse!("cannot read {location}: Hudi tables with {unsupported} are not supported");
            }
        }
        let layout = Layout::new(&table.get_schema().await.map_err(failed)?);
        let slices = table.get_file_slices(&ReadOptions::new()).await.map_err(failed)?;
        bridge.finish_loading();
        Ok(HudiSnapshot { location, table, bridge, properties, slices, layout })
    }
}

impl Format for Hudi {
    fn snapshot<'a>(&'a self, _: &'a dyn Session, reads: &'a Arc<Reads>) -> SnapshotFuture<'a> {
        Box::pin(async move {
            let metadata = reads.list(&self.location.join(".hoodie/")?).await?;
            if let Some(snapshot) = self.latest.lock().clone().filter(|latest| latest.bridge.shows(&metadata))
            {
                return Ok(snapshot as Arc<dyn Snapshot>);
            }
            let snapshot = Arc::new(self.load(reads, metadata).await?);
            *self.latest.lock() = Some(Arc::clone(&snapshot));
            Ok(snapshot)
        })
    }

    fn refresh(&self) {
        *self.latest.lock() = None;
    }
}

impl HudiSnapshot {
    fn property(&self, name: &str) -> &str {
        self.properties.get(name).map_or("", String::as_str)
    }

    /// The partition columns, if folders spell out their values.
    fn partition_columns(&self) -> Option<Vec<FieldRef>> {
        let generator = [
            self.property("hoodie.table.keygenerator.class"),
            self.property("hoodie.table.keygenerator.type"),
        ];
        let generator = generator.concat().to_lowercase();
        let column = |name: &str| {
            let field = self.layout.schema.field_with_name(name.trim()).ok()?;
            let is_spelled =
                field.data_type().is_integer() || matches!(field.data_type(), DataType::Utf8View);
            is_spelled.then(|| Arc::new(field.clone()))
        };
        let columns = self.property("hoodie.table.partition.fields").split(',').map(column);
        (generator.contains("simple") || generator.contains("complex")).then(|| columns.collect())?
    }

    fn partition_values(&self, path: &str, columns: &[FieldRef]) -> Option<Vec<ScalarValue>> {
        let is_on = |name| self.property(name) == "true";
        let value = |(mut folder, column): (&str, &FieldRef)| {
            if is_on("hoodie.datasource.write.hive_style_partitioning") {
                folder = folder.strip_prefix(column.name())?.strip_prefix('=')?;
            }
            // These hold both nulls and empty strings.
            if matches!(folder, "" | "default" | "__HIVE_DEFAULT_PARTITION__") {
                return None;
            }
            let text = match is_on("hoodie.datasource.write.partitionpath.urlencode") {
                true => percent_decode_str(folder).decode_utf8().ok()?,
                false => folder.into(),
            };
            ScalarValue::try_from_string(text.into_owned(), column.data_type()).ok()
        };
        (path.split('/').count() == columns.len())
            .then(|| path.split('/').zip(columns).map(value).collect())?
    }

    /// A partition whose values its path does not tell is always read.
    fn prune(&self, state: &dyn Session, filters: &[Expr]) -> Result<(Vec<&FileSlice>, Share)> {
        let columns = self.partition_columns().unwrap_or_default();
        let mut partitioned = Vec::new();
        let mut slices = Vec::new();
        for slice in &self.slices {
            match self.partition_values(&slice.partition_path, &columns) {
                Some(values) => partitioned.push((values, slice)),
                None => slices.push(slice),
            }
        }
        let unknown = slices.iter().map(|slice| &slice.partition_path).collect::<HashSet<_>>().len();
        let (partitioned, Share { read, total }) = partitions::prune(state, &columns, filters, partitioned)?;
        slices.extend(partitioned.into_iter().map(|(_, slice)| slice));
        Ok((slices, Share { read: read + unknown, total: total + unknown }))
    }
}

/// The base file, if there is one, and the log files.
fn paths(slice: &FileSlice) -> Result<Vec<String>> {
    let logs = slice.log_files.iter().map(|log| slice.log_file_relative_path(log));
    slice
        .base_file_relative_path()
        .transpose()
        .into_iter()
        .chain(logs)
        .map(|path| path.map_err(external))
        .collect()
}

async fn merge(
    table: Table,
    bridge: Arc<Bridge>,
    slice: FileSlice,
    opener: Opener,
    columns: Arc<[String]>,
) -> Result<Batches> {
    let copies = tempfile::Builder::new().prefix("lakecache-hudi-").tempdir()?;
    for (file, path) in opener.files.iter().zip(paths(&slice)?) {
        let path = copies.path().join(path.trim_start_matches('/'));
        tokio::fs::create_dir_all(path.parent().unwrap_or(copies.path())).await?;
        let mut copy = tokio::fs::File::create(path).await?;
        let object = opener.reads.open(file).with_options(opener.options.clone());
        let mut body = object.stream(0..object.size());
        while let Some(bytes) = body.try_next().await.map_err(external)? {
            copy.write_all(&bytes).await?;
        }
        copy.flush().await?;
    }
    let base = Location::parse(&copies.path().to_string_lossy())?.url()?;
    let at_copies = ReadOptions::new().with_hudi_option("hoodie.base.path", base.as_str());
    let no_overrides = std::iter::empty::<(&str, &str)>();
    let reader = table
        .create_file_group_reader_with_options(Some(&at_copies), no_overrides)
        .await
        .map_err(|error| bridge.explain(error))?;
    let options = ReadOptions::new().with_projection(columns.iter());
    let batch = reader.read_file_slice(&slice, &options).await.map_err(external)?;
    Ok(futures::stream::iter([Ok(batch)]).boxed())
}

impl Snapshot for HudiSnapshot {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn location(&self) -> Result<Location> {
        Ok(self.location.clone())
    }

    fn files<'a>(
        &'a self,
        FileRequest { state, reads, filters, .. }: FileRequest<'a>,
    ) -> BoxFuture<'a, Result<FileSet>> {
        Box::pin(async move {
            let (slices, partitions) = self.prune(state, filters)?;
            let paths = slices.iter().map(|slice| paths(slice)).collect::<Result<Vec<_>>>()?;
            let locations =
                paths.iter().flatten().map(|path| self.location.join(path)).collect::<Result<_>>()?;
            let mut found = reads.find_data_files(locations).await?.into_iter();
            let mut files = Vec::new();
            let mut merges = Vec::new();
            for (slice, paths) in slices.into_iter().zip(paths) {
                let own: Vec<_> = found.by_ref().take(paths.len()).collect();
                if !slice.has_log_file() && paths.iter().all(|path| path.ends_with(".parquet")) {
                    files.extend(own.into_iter().map(Into::into));
                    continue;
                }
                let counted = slice.base_file.as_ref().and_then(|base| base.file_metadata.as_ref());
                let estimated_rows = match counted.map(|base| base.num_records) {
                    Some(rows @ 1..) => rows as usize,
                    _ => (own.iter().map(|file| file.info.size).sum::<u64>() / BYTES_IN_ROW) as usize,
                };
                let table = self.table.clone();
                let bridge = Arc::clone(&self.bridge);
                let slice = slice.clone();
                let read = Box::new(move |opener, columns| {
                    merge(table.clone(), Arc::clone(&bridge), slice.clone(), opener, columns).boxed()
                });
                merges.push(Merge { files: own, estimated_rows, read });
            }
            Ok(FileSet { files, merges, other_formats: Vec::new(), partitions })
        })
    }
}
