//! Hive tables: a folder of Parquet, CSV or JSON files with `name=value` folders as partitions, or one file.

mod encoder;
mod paths;
mod sink;

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::Session;
use datafusion::datasource::file_format::csv::CsvFormatFactory;
use datafusion::datasource::file_format::json::JsonFormatFactory;
use datafusion::datasource::file_format::parquet::ParquetFormatFactory;
use datafusion::datasource::file_format::{FileFormat, FileFormatFactory};
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};
use lakecache::{PopulateMode, ReadOptions};
use parking_lot::Mutex;

pub(crate) use sink::FolderSink;
#[cfg(feature = "program")]
pub(crate) use sink::undone;

use super::{Chosen, DataFile, Definition, Format, Layout, Snapshot, partitions};
use crate::error::refuse;
use crate::scan::{CONCURRENT_FOOTERS, TableClass, read_schema};
use crate::storage::{File, LOCAL, Listing, Location, Reads, Root, StoreView, cannot_read};

pub(super) struct Hive {
    definition: Definition,
    /// Inferred at first use, and kept until a refresh.
    shape: Mutex<Option<Arc<Shape>>>,
}

struct Shape {
    /// With a final slash if it turned out to be a folder.
    location: Location,
    layout: Layout,
    format: Arc<dyn FileFormat>,
}

/// The table's files at one moment.
struct Files {
    root: Arc<Root>,
    location: Location,
    listing: Arc<Listing>,
}

impl Files {
    async fn list(reads: &Reads, location: &Location) -> Result<Self> {
        let listing = match location.is_folder() {
            true => reads.list(location).await?,
            false => Arc::new(Listing::from([(location.key.clone(), reads.find(location).await?.info)])),
        };
        Ok(Self { root: reads.root(location).await?, location: location.clone(), listing })
    }

    /// Each data file, with its path inside the folder.
    fn iter(&self) -> impl Iterator<Item = (&str, File)> {
        self.listing.iter().filter_map(|(key, info)| {
            let relative = key.strip_prefix(&self.location.key)?;
            let is_data = !self.location.is_folder() || (info.size > 0 && paths::is_data(relative));
            let location = Location { root: self.location.root.clone(), key: key.clone() };
            is_data.then(|| (relative, File { root: Arc::clone(&self.root), location, info: info.clone() }))
        })
    }
}

/// The name of a `file` tells its compression, unless the options do.
pub(crate) fn file_format(
    state: &dyn Session,
    kind: &str,
    mut options: HashMap<String, String>,
    file: &str,
) -> Result<Arc<dyn FileFormat>> {
    let factory: &dyn FileFormatFactory = match kind {
        "PARQUET" => return ParquetFormatFactory::new().create(state, &options),
        "CSV" => &CsvFormatFactory::new(),
        "JSON" => &JsonFormatFactory::new(),
        other => refuse!("cannot write files STORED AS {other}: the formats are PARQUET, CSV and JSON"),
    };
    if let Some((_, codec @ ("gz" | "bz2" | "xz" | "zst"))) = file.rsplit_once('.') {
        options.entry("format.compression".to_owned()).or_insert_with(|| codec.to_owned());
    }
    factory.create(state, &options)
}

impl Hive {
    pub fn new(definition: Definition) -> Self {
        Self { definition, shape: Mutex::default() }
    }

    async fn infer(&self, state: &dyn Session, reads: &Arc<Reads>) -> Result<Shape> {
        let Definition { location, kind, columns, is_native, .. } = &self.definition;
        let is_file = !location.is_folder() && reads.try_find(location).await?.is_some();
        let files =
            Files::list(reads, &if is_file { location.clone() } else { location.as_folder() }).await?;
        let mut inside = files.listing.keys().filter_map(|key| key.strip_prefix(&files.location.key));
        if let Some(format) = inside.find_map(paths::foreign_format) {
            refuse!("{location} holds a table of another format: use STORED AS {format}");
        }
        let first = files.iter().next();
        if first.is_none() && (columns.is_none() || !location.is_folder()) {
            refuse!(
                "there are no files at {location}: for an empty table, list its columns and end the location with /"
            );
        }
        let format = file_format(
            state,
            kind,
            self.definition.options.clone(),
            first.as_ref().map_or("", |(_, file)| file.location.name()),
        )?;
        let mut fields = match columns {
            Some(columns) => columns.fields().iter().map(|field| field.as_ref().clone()).collect(),
            None if kind == "PARQUET" => parquet_columns(reads, &files).await?,
            None => text_columns(state, reads, &files, &*format).await?,
        };
        let mut partition_by = self.definition.partition_by.clone();
        if partition_by.is_empty() {
            partition_by
                .extend(first.iter().flat_map(|(path, _)| paths::partition_folders(path)).map(|pair| pair.0));
        }
        for name in &mut partition_by {
            match fields.iter().find(|field| field.name().to_lowercase() == name.to_lowercase()) {
                Some(field) => name.clone_from(field.name()),
                None => fields.push(Field::new(&*name, DataType::Utf8, true)),
            }
        }
        let mut layout = Layout::new(&Schema::new(fields)).with_constants(&partition_by)?;
        if layout.constants.len() >= layout.schema.fields().len() {
            refuse!("the table at {location} has no column that is not a partition column");
        }
        layout.text = (kind != "PARQUET").then(|| Arc::clone(&format));
        if is_file && layout.text.is_some() {
            layout.class = TableClass::LooseFile;
        } else if *is_native && location.root == LOCAL {
            layout.class = TableClass::LocalNative;
        }
        Ok(Shape { location: files.location.clone(), layout, format })
    }
}

/// The columns of all files together. All may be null, since a later file may lack any of them.
async fn parquet_columns(reads: &Reads, files: &Files) -> Result<Vec<Field>> {
    let read = |file: File| async move { Result::<_>::Ok((read_schema(reads, &file).await?, file.location)) };
    let all: Vec<_> = files.iter().map(|(_, file)| file).collect();
    let (mut schemas, mut fields) =
        (futures::stream::iter(all).map(read).buffered(CONCURRENT_FOOTERS), Vec::<Field>::new());
    while let Some((schema, location)) = schemas.try_next().await? {
        let earlier = fields.len();
        for field in Layout::new(&schema).schema.fields() {
            let same_name = |known: &&mut Field| known.name().to_lowercase() == field.name().to_lowercase();
            let exact = fields.iter().position(|known| known.name() == field.name());
            let known = match exact {
                Some(position) => Some(&mut fields[position]),
                None => fields[..earlier].iter_mut().find(same_name),
            };
            let Some(known) = known else {
                fields.push(field.as_ref().clone().with_nullable(true));
                continue;
            };
            if known.try_merge(field).is_err() {
                let (name, ours, theirs) = (field.name(), field.data_type(), known.data_type());
                refuse!(
                    "{name} is {ours} in {location} but {theirs} in earlier files: list the table's columns"
                );
            }
        }
    }
    Ok(fields)
}

async fn text_columns(
    state: &dyn Session,
    reads: &Arc<Reads>,
    files: &Files,
    format: &dyn FileFormat,
) -> Result<Vec<Field>> {
    let metas: Vec<_> = files.iter().map(|(_, file)| file.meta()).collect::<Result<_>>()?;
    // The first rows are data, and inference is no SELECT.
    let options = ReadOptions::default().with_populate_mode(PopulateMode::Never);
    let store = StoreView::of_files(Arc::clone(reads), files.iter().map(|(_, file)| file), options);
    let schema = format.infer_schema(state, &(Arc::new(store) as _), &metas).await;
    let schema = schema.map_err(|error| reads.name_current(error))?;
    Ok(schema.fields().iter().map(|field| field.as_ref().clone()).collect())
}

impl Format for Hive {
    fn snapshot<'a>(
        &'a self,
        state: &'a dyn Session,
        reads: &'a Arc<Reads>,
    ) -> BoxFuture<'a, Result<Arc<dyn Snapshot>>> {
        Box::pin(async move {
            let known = self.shape.lock().clone();
            let shape = match known {
                Some(shape) => shape,
                None => Arc::new(self.infer(state, reads).await?),
            };
            *self.shape.lock() = Some(Arc::clone(&shape));
            Ok(Arc::new(HiveSnapshot { files: Files::list(reads, &shape.location).await?, shape }) as _)
        })
    }

    fn refresh(&self) {
        *self.shape.lock() = None;
    }
}

struct HiveSnapshot {
    shape: Arc<Shape>,
    files: Files,
}

impl Snapshot for HiveSnapshot {
    fn layout(&self) -> &Layout {
        &self.shape.layout
    }

    fn choose<'a>(
        &'a self,
        state: &'a dyn Session,
        _: &'a Arc<Reads>,
        _: &'a [String],
        filters: &'a [Expr],
    ) -> BoxFuture<'a, Result<Chosen>> {
        Box::pin(async move {
            let columns = &self.layout().constants;
            let place = |(relative, file): (&str, File)| match paths::partition_values(relative, columns) {
                Ok(values) => Ok((values, file)),
                Err(error) => Err(cannot_read(&file.location, error)),
            };
            let files = self.files.iter().map(place).collect::<Result<_>>()?;
            let (files, partitions) = partitions::prune(state, columns, filters, files)?;
            let files =
                files.into_iter().map(|(constants, file)| DataFile { file, constants, deleted_rows: vec![] });
            Ok(Chosen { files: files.collect(), merges: Vec::new(), partitions })
        })
    }

    fn sink<'a>(&'a self, state: &'a dyn Session) -> BoxFuture<'a, Result<FolderSink>> {
        Box::pin(async move {
            let Shape { location, layout, format } = &*self.shape;
            if !location.is_folder() {
                refuse!("cannot insert into the single file {location}: define the table on its folder");
            }
            let partition_by: Vec<_> = layout.constants.iter().map(|column| column.name().clone()).collect();
            FolderSink::new(
                state,
                location.clone(),
                Arc::clone(&layout.schema),
                &partition_by,
                Arc::clone(format),
            )
            .await
        })
    }
}
