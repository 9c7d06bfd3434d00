//! Hive tables: a folder of Parquet, CSV or JSON files with `name=value` folders as partitions, or one file.

mod commit;
mod encoder;
mod paths;
mod sink;
mod text;

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::Session;
use datafusion::datasource::file_format::FileFormat;
use datafusion::error::Result;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

pub(crate) use sink::FolderSink;
#[cfg(feature = "program")]
pub(crate) use sink::undone;
use text::Text;
pub(crate) use text::file_format;

use super::{Chosen, DataFile, Definition, Format, Layout, Opening, Snapshot, Wish, partitions};
use crate::error::refuse;
use crate::scan::{CONCURRENT_FOOTERS, TableClass, read_schema};
use crate::storage::{File, LOCAL, Listing, Location, Reads, Root, cannot_read};

pub(super) struct Hive {
    definition: Definition,
    /// Inferred at first use, and kept until a refresh.
    shape: Mutex<Option<Arc<Shape>>>,
}

struct Shape {
    definition: Definition,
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
    /// How the names of the files that do not count yet begin.
    unfinished: Vec<String>,
}

impl Files {
    async fn list(reads: &Reads, location: &Location) -> Result<Self> {
        let listing = match location.is_folder() {
            true => reads.list(location).await?,
            false => Arc::new(Listing::from([(location.key.clone(), reads.find(location).await?.info)])),
        };
        let mut inside = listing.keys().filter_map(|key| key.strip_prefix(&location.key));
        if let Some(format) = inside.find_map(paths::foreign_format) {
            refuse!(
                "{location} holds a table of another format: use STORED AS {format}, on that table's folder"
            );
        }
        let unfinished = commit::unfinished(&listing);
        Ok(Self { root: reads.root(location).await?, location: location.clone(), listing, unfinished })
    }

    /// Those of a location that may be a file or a folder.
    async fn find(reads: &Reads, location: &Location) -> Result<Self> {
        let file = if location.is_folder() { None } else { reads.try_find(location).await? };
        let Some(File { info, .. }) = file else { return Self::list(reads, &location.as_folder()).await };
        // Some stores show a folder as an empty file, and web servers as a page.
        let is_page =
            |(name, value): &(String, Vec<u8>)| name == "content-type" && value.starts_with(b"text/html");
        if info.size == 0 || info.headers.iter().any(is_page) {
            match Self::list(reads, &location.as_folder()).await {
                Ok(folder) if folder.listing.is_empty() => {}
                Err(_) if info.size == 0 => {}
                folder => return folder,
            }
        }
        Self::list(reads, location).await
    }

    /// Each data file, with its path inside the folder.
    fn iter(&self) -> impl Iterator<Item = (&str, File)> {
        self.listing.iter().filter_map(|(key, info)| {
            let relative = key.strip_prefix(&self.location.key)?;
            let location = Location { root: self.location.root.clone(), key: key.clone() };
            let is_finished = !self.unfinished.iter().any(|id| location.name().starts_with(id));
            let is_data =
                !self.location.is_folder() || (info.size > 0 && paths::is_data(relative) && is_finished);
            is_data.then(|| (relative, File { root: Arc::clone(&self.root), location, info: info.clone() }))
        })
    }
}

impl Hive {
    pub fn new(definition: Definition) -> Self {
        Self { definition, shape: Mutex::default() }
    }

    async fn infer(&self, state: &dyn Session, reads: &Arc<Reads>) -> Result<Shape> {
        let Definition { location, kind, columns, is_native, .. } = &self.definition;
        let files = Files::find(reads, location).await?;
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
            _ if kind != "PARQUET" => {
                let all: Vec<_> = files.iter().map(|(_, file)| file).collect();
                Text { definition: &self.definition, format: &*format, reads }.columns(state, &all).await?
            }
            Some(columns) => columns.fields().iter().map(|field| field.as_ref().clone()).collect(),
            None => parquet_columns(reads, &files).await?,
        };
        if fields.is_empty() {
            refuse!("{location} is empty, so its columns are not known: list them");
        }
        let mut partition_by = self.definition.partition_by.clone();
        if partition_by.is_empty() && !is_native {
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
        if !files.location.is_folder() && layout.text.is_some() {
            layout.class = TableClass::LooseFile;
        } else if *is_native && location.root == LOCAL {
            layout.class = TableClass::LocalNative;
        }
        Ok(Shape { definition: self.definition.clone(), location: files.location.clone(), layout, format })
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

impl Format for Hive {
    fn snapshot<'a>(&'a self, state: &'a dyn Session, reads: &'a Arc<Reads>) -> Opening<'a> {
        Box::pin(async move {
            let known = self.shape.lock().clone();
            let shape = match known {
                Some(shape) => shape,
                None => {
                    let shape = Arc::new(self.infer(state, reads).await?);
                    Arc::clone(self.shape.lock().insert(shape))
                }
            };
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

    fn files<'a>(&'a self, Wish { state, reads, filters, .. }: Wish<'a>) -> BoxFuture<'a, Result<Chosen>> {
        Box::pin(async move {
            let columns = &self.layout().constants;
            let place = |(relative, file): (&str, File)| match paths::partition_values(relative, columns) {
                Ok(values) => Ok((values, file)),
                Err(error) => Err(cannot_read(&file.location, error)),
            };
            let files = self.files.iter().map(place).collect::<Result<_>>()?;
            let (files, partitions) = partitions::prune(state, columns, filters, files)?;
            if let Some(format) = &self.layout().text {
                let stored = self.layout().schema.fields().iter().filter(|field| !columns.contains(field));
                let stored: Vec<_> = stored.map(|field| field.name().clone()).collect();
                let text = Text { definition: &self.shape.definition, format: &**format, reads };
                text.check(files.iter().map(|(_, file)| file.clone()).collect(), &stored).await?;
            }
            let files =
                files.into_iter().map(|(constants, file)| DataFile { file, constants, deleted_rows: vec![] });
            Ok(Chosen { files: files.collect(), merges: Vec::new(), partitions })
        })
    }

    fn sink<'a>(&'a self, state: &'a dyn Session) -> BoxFuture<'a, Result<FolderSink>> {
        Box::pin(async move {
            let Shape { location, layout, format, .. } = &*self.shape;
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
