//! Hive tables: a folder of Parquet, CSV or JSON files with `name=value` folders as partitions, or one file.

mod commit;
mod encoder;
mod files;
mod paths;
mod sink;

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::Session;
use datafusion::datasource::file_format::FileFormat;
use datafusion::error::Result;
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;

use commit::Committed;
pub(crate) use encoder::file_format;
use files::Files;
pub(crate) use sink::FolderSink;
#[cfg(feature = "program")]
pub(crate) use sink::undone;

use super::{Chosen, DataFile, Definition, Format, Layout, Opening, Snapshot, Wish, partitions};
use crate::error::refuse;
use crate::scan::{CONCURRENT_FOOTERS, TableClass, read_schema};
use crate::storage::{File, LOCAL, Location, Reads, cannot_read};
use crate::text::{TextFormat, find_other_names, infer_columns};

/// The option that lets a table be read while nothing is at its location.
const ALLOW_EMPTY: &str = "format.allow_empty";

pub(super) struct Hive {
    definition: Definition,
    /// Inferred at first use, and kept until a refresh or until the partition columns change.
    shape: Mutex<Option<Arc<Shape>>>,
    committed: Committed,
}

/// What is inferred from the definition and the files.
struct Shape {
    /// With a final slash if it turned out to be a folder.
    location: Location,
    layout: Layout,
    /// How `INSERT` writes files.
    writer: Arc<dyn FileFormat>,
    allows_empty: bool,
    /// The names of the partition folders that the files were in, or `None` if there were no files.
    folder_names: Option<Vec<String>>,
}

impl Hive {
    pub fn new(definition: Definition) -> Self {
        Self { definition, shape: Mutex::default(), committed: Committed::default() }
    }

    async fn infer(&self, state: &dyn Session, reads: &Reads, files: &Files) -> Result<Shape> {
        let Definition { location, kind, columns, is_native, .. } = &self.definition;
        let all: Vec<_> = files.iter().map(|(_, file)| file).collect();
        if all.is_empty() && (columns.is_none() || !location.is_folder()) {
            refuse!(
                "there are no files at {location}: for an empty table, list its columns and end the location with /"
            );
        }
        let mut options = self.definition.options.clone();
        let allows_empty =
            options.remove(ALLOW_EMPTY).is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let mut text = match kind.as_str() {
            "CSV" => Some(TextFormat::csv(state, &mut options)?),
            "JSON" => Some(TextFormat::json(state, &options)?),
            _ => None,
        };
        let writer = file_format(state, kind, options, all.first().map_or("", |file| file.location.name()))?;
        let mut fields = match (columns, &mut text) {
            (Some(columns), _) => columns.fields().iter().map(|field| field.as_ref().clone()).collect(),
            (None, Some(text)) => {
                text.values.is_inferred = true;
                infer_columns(reads, all.clone(), text).await?
            }
            (None, None) => parquet_columns(reads, all.clone()).await?,
        };
        if fields.is_empty() {
            refuse!("{location} is empty, so its columns are not known: list them");
        }
        let folder_names = files.partition_names();
        let mut partition_by = self.definition.partition_by.clone();
        if partition_by.is_empty() && !is_native {
            partition_by = folder_names.clone().unwrap_or_default();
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
        if let Some(text) = text.as_mut().filter(|_| columns.is_some()) {
            let names = find_other_names(reads, all, text, layout.table_schema().file_schema()).await?;
            text.csv.iter_mut().for_each(|csv| csv.other_names.clone_from(&names));
        }
        layout.text = text.map(Arc::new);
        if !files.location.is_folder() && layout.text.is_some() {
            layout.class = TableClass::LooseFile;
        } else if *is_native && location.root == LOCAL {
            layout.class = TableClass::LocalNative;
        }
        let allows_empty = allows_empty || *is_native;
        Ok(Shape { location: files.location.clone(), layout, writer, allows_empty, folder_names })
    }
}

/// The columns of all files together. All may be null, since a later file may lack any of them.
async fn parquet_columns(reads: &Reads, files: Vec<File>) -> Result<Vec<Field>> {
    let read = |file: File| async move { Result::<_>::Ok((read_schema(reads, &file).await?, file.location)) };
    let mut schemas = futures::stream::iter(files).map(read).buffered(CONCURRENT_FOOTERS);
    let mut fields = Vec::<Field>::new();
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
            if let Some(wider) = wider_type(known.data_type(), field.data_type()) {
                known.set_data_type(wider);
            } else if known.try_merge(field).is_err() {
                let (name, ours, theirs) = (field.name(), field.data_type(), known.data_type());
                refuse!(
                    "{name} is {ours} in {location} but {theirs} in earlier files: list the table's columns"
                );
            }
        }
    }
    Ok(fields)
}

/// The type that holds every value of both, where a writer has widened a column between files.
fn wider_type(left: &DataType, right: &DataType) -> Option<DataType> {
    use DataType::*;
    let holds = |wide: &DataType, narrow: &DataType| match (wide, narrow) {
        (Float64, Float32 | Int8 | Int16 | Int32) | (Float32, Int8 | Int16) => true,
        (Timestamp(wide, zone), Timestamp(narrow, other_zone)) => wide > narrow && zone == other_zone,
        (Timestamp(_, None), Date32) => true,
        _ => {
            wide.is_integer()
                && narrow.is_integer()
                && (wide.is_signed_integer() || narrow.is_unsigned_integer())
                && wide.primitive_width() > narrow.primitive_width()
        }
    };
    match (left, right) {
        (&Decimal128(precision, scale), &Decimal128(other_precision, other_scale)) => {
            let whole_digits = (precision as i8 - scale).max(other_precision as i8 - other_scale);
            let scale = scale.max(other_scale);
            (whole_digits + scale <= 38).then_some(Decimal128((whole_digits + scale) as u8, scale))
        }
        _ if holds(left, right) => Some(left.clone()),
        _ => holds(right, left).then(|| right.clone()),
    }
}

impl Format for Hive {
    fn snapshot<'a>(&'a self, state: &'a dyn Session, reads: &'a Arc<Reads>) -> Opening<'a> {
        Box::pin(async move {
            let known = self.shape.lock().clone();
            let files = match &known {
                Some(shape) => Files::list(reads, &shape.location, &self.committed).await?,
                None => Files::find(reads, &self.definition.location, &self.committed).await?,
            };
            let folder_names = files.partition_names();
            let shape = match known {
                Some(shape) if folder_names.is_none() || folder_names == shape.folder_names => shape,
                _ => {
                    let shape = Arc::new(self.infer(state, reads, &files).await?);
                    Arc::clone(self.shape.lock().insert(shape))
                }
            };
            Ok(Arc::new(HiveSnapshot { files, shape }) as _)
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

    fn files<'a>(&'a self, Wish { state, filters, .. }: Wish<'a>) -> BoxFuture<'a, Result<Chosen>> {
        Box::pin(async move {
            if !self.shape.allows_empty && !self.files.exists().await {
                refuse!(
                    "there is nothing at {}: check the location. To read a table before its first INSERT, add \
                     OPTIONS ('{ALLOW_EMPTY}' 'true')",
                    self.files.location
                );
            }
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
            let Shape { location, layout, writer, .. } = &*self.shape;
            if !location.is_folder() {
                refuse!("cannot insert into the single file {location}: define the table on its folder");
            } else if self.files.has_stream_log() {
                refuse!(
                    "cannot insert into {location}: only the files that its _spark_metadata lists are read"
                );
            } else if layout.text.iter().flat_map(|text| &text.csv).any(|csv| csv.skip_rows > 0) {
                refuse!(
                    "cannot insert into {location}: 'format.skip_rows' would skip the first of the new rows"
                );
            }
            let partition_by: Vec<_> = layout.constants.iter().map(|column| column.name().clone()).collect();
            FolderSink::new(
                state,
                location.clone(),
                Arc::clone(&layout.schema),
                &partition_by,
                Arc::clone(writer),
            )
            .await
        })
    }
}
