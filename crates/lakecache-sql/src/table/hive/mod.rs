//! Hive tables: a folder of Parquet, ORC, CSV or JSON files with `name=value` folders as partitions, or one file.

mod commit;
mod encoder;
mod files;
mod paths;
mod schema;
mod sink;

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::catalog::Session;
use datafusion::datasource::file_format::FileFormat;
use datafusion::error::Result;
use futures::future::BoxFuture;
use parking_lot::Mutex;

pub(crate) use commit::Committed;
pub(crate) use encoder::file_format;
pub(crate) use files::Files;
pub(crate) use paths::parse_partition_value;
use schema::columns_in_footers;
pub(crate) use sink::{FolderSink, wait_for_rollbacks};

use super::definition::Definition;
use super::format::{Format, SnapshotFuture};
use super::partitions;
use crate::error::refuse;
use crate::scan::{DataFile, Encoding, FileRequest, FileSet, Layout, Snapshot, TableClass};
use crate::storage::{File, LOCAL, Location, Reads, cannot_read};
use crate::text::{TextFormat, find_other_names, infer_columns};

/// The option that lets a table be read while nothing is at its location.
const ALLOW_EMPTY: &str = "format.allow_empty";

pub(super) struct Hive {
    definition: Definition,
    /// Inferred at first use, and kept until a refresh or until the partition columns change.
    inferred: Mutex<Option<Arc<Inferred>>>,
    committed: Committed,
}

/// What is inferred from the definition and the files.
struct Inferred {
    /// With a final slash if it turned out to be a folder.
    location: Location,
    layout: Layout,
    /// How `INSERT` writes files. It cannot write ORC.
    writer: Option<Arc<dyn FileFormat>>,
    allows_empty: bool,
    /// The names of the partition folders that the files were in, or `None` if there were no files.
    folder_names: Option<Vec<String>>,
}

impl Hive {
    pub fn new(definition: Definition) -> Self {
        Self { definition, inferred: Mutex::default(), committed: Committed::default() }
    }

    async fn infer(&self, state: &dyn Session, reads: &Reads, files: &Files) -> Result<Inferred> {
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
        let encoding = match kind.as_str() {
            #[cfg(feature = "orc")]
            "ORC" => Encoding::Orc,
            _ => Encoding::Parquet,
        };
        let first_name = all.first().map_or("", |file| file.location.name());
        let writer = match (kind.as_str(), options.keys().next()) {
            ("ORC", Some(option)) => refuse!("a table STORED AS ORC has no option '{option}'"),
            ("ORC", None) => None,
            _ => Some(file_format(state, kind, options, first_name)?),
        };
        let mut fields = match (columns, &mut text) {
            (Some(columns), _) => columns.fields().iter().map(|field| field.as_ref().clone()).collect(),
            (None, Some(text)) => {
                text.values.is_inferred = true;
                infer_columns(reads, all.clone(), text).await?
            }
            (None, None) => columns_in_footers(reads, all.clone(), &encoding).await?,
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
        layout.encoding = text.map_or(encoding, |text| Encoding::Text(Arc::new(text)));
        if !files.location.is_folder() && layout.encoding.text().is_some() {
            layout.class = TableClass::LooseFile;
        } else if *is_native && location.root == LOCAL {
            layout.class = TableClass::LocalNative;
        }
        let allows_empty = allows_empty || *is_native;
        Ok(Inferred { location: files.location.clone(), layout, writer, allows_empty, folder_names })
    }
}

impl Format for Hive {
    fn snapshot<'a>(&'a self, state: &'a dyn Session, reads: &'a Arc<Reads>) -> SnapshotFuture<'a> {
        Box::pin(async move {
            let known = self.inferred.lock().clone();
            let files = match &known {
                Some(inferred) => Files::list(reads, &inferred.location, &self.committed).await?,
                None => Files::find(reads, &self.definition.location, &self.committed).await?,
            };
            let folder_names = files.partition_names();
            let inferred = match known {
                Some(inferred) if folder_names.is_none() || folder_names == inferred.folder_names => inferred,
                _ => {
                    let inferred = Arc::new(self.infer(state, reads, &files).await?);
                    Arc::clone(self.inferred.lock().insert(inferred))
                }
            };
            Ok(Arc::new(HiveSnapshot { files, inferred }) as _)
        })
    }

    fn refresh(&self) {
        *self.inferred.lock() = None;
    }
}

struct HiveSnapshot {
    inferred: Arc<Inferred>,
    files: Files,
}

impl Snapshot for HiveSnapshot {
    fn layout(&self) -> &Layout {
        &self.inferred.layout
    }

    fn location(&self) -> Result<Location> {
        Ok(self.files.location.clone())
    }

    fn files<'a>(
        &'a self,
        FileRequest { state, filters, .. }: FileRequest<'a>,
    ) -> BoxFuture<'a, Result<FileSet>> {
        Box::pin(async move {
            if !self.inferred.allows_empty && !self.files.exists().await {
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
            Ok(FileSet { files: files.collect(), merges: Vec::new(), other_formats: Vec::new(), partitions })
        })
    }

    fn insert_target(&self) -> Result<(Location, Arc<dyn FileFormat>)> {
        let Inferred { location, layout, writer, .. } = &*self.inferred;
        let Some(writer) = writer else { refuse!("cannot insert into {location}: ORC tables are read-only") };
        if !location.is_folder() {
            refuse!("cannot insert into the single file {location}: define the table on its folder");
        } else if self.files.has_stream_log() {
            refuse!("cannot insert into {location}: only the files that its _spark_metadata lists are read");
        } else if layout
            .encoding
            .text()
            .and_then(|text| text.csv.as_ref())
            .is_some_and(|csv| csv.skip_rows > 0)
        {
            refuse!("cannot insert into {location}: 'format.skip_rows' would skip the first of the new rows");
        }
        Ok((location.clone(), Arc::clone(writer)))
    }
}
