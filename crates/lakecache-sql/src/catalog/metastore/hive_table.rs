//! A table whose columns and partitions are in a catalog. Each partition has its own location and file format.

use std::sync::Arc;

use datafusion::catalog::Session;
use datafusion::error::Result;
use futures::future::BoxFuture;

use super::client::{Metastore, Partitions, TableRecord};
use super::columns::Columns;
use super::file_format::FileFormat;
use super::filter::PartitionFilter;
use super::listing;
use crate::error::refuse;
use crate::scan::{DataFile, Encoding, FileRequest, FileSet, Layout, Part, Share, Snapshot};
use crate::storage::{Location, Reads};
use crate::table::{Format, SnapshotFuture};
use crate::text::TextFormat;

/// How the names of compressed text files end that Hadoop can read and we cannot.
const OTHER_COMPRESSIONS: [&str; 5] = [".deflate", ".lz4", ".lzo", ".lzo_deflate", ".snappy"];

/// It is made for one statement, from the record that the catalog gave for it.
pub(super) struct HiveTable(Arc<HiveSnapshot>);

struct HiveSnapshot {
    client: Arc<dyn Metastore>,
    record: TableRecord,
    columns: Columns,
    /// That of the table itself, which `layout` describes.
    format: FileFormat,
    layout: Layout,
}

impl HiveTable {
    pub fn new(client: Arc<dyn Metastore>, record: TableRecord) -> Result<Self> {
        let format = FileFormat::of(&record, &record.storage)?;
        let columns = Columns::of(&record)?;
        let mut layout = layout_of(&columns, &format)?;
        layout.padded =
            columns.padded.iter().filter(|name| !columns.partition_by.contains(name)).cloned().collect();
        Ok(Self(Arc::new(HiveSnapshot { client, record, columns, format, layout })))
    }
}

impl Format for HiveTable {
    fn snapshot<'a>(&'a self, _: &'a dyn Session, _: &'a Arc<Reads>) -> SnapshotFuture<'a> {
        Box::pin(std::future::ready(Ok(Arc::clone(&self.0) as _)))
    }
}

fn layout_of(columns: &Columns, format: &FileFormat) -> Result<Layout> {
    let mut layout = Layout::new(&columns.schema).with_constants(&columns.partition_by)?;
    let text = |dialect| Encoding::Text(Arc::new(TextFormat::of_catalog(dialect)));
    layout.encoding = match format {
        FileFormat::Parquet => Encoding::Parquet,
        #[cfg(feature = "orc")]
        FileFormat::Orc => Encoding::Orc,
        #[cfg(not(feature = "orc"))]
        FileFormat::Orc => refuse!("this build lacks the cargo feature \"orc\""),
        FileFormat::Json => text(None),
        FileFormat::Delimited(dialect) => text(Some(dialect.clone())),
    };
    Ok(layout)
}

impl HiveSnapshot {
    /// A table without partition keys counts as its own only partition.
    async fn partitions(&self, request: &FileRequest<'_>) -> Result<Partitions> {
        if self.layout.constants.is_empty() {
            let mut storage = self.record.storage.clone();
            self.record.location()?.clone_into(&mut storage.location);
            return Ok(Partitions { chosen: vec![(Vec::new(), storage)], total: 1 });
        }
        let filter = PartitionFilter {
            state: request.state,
            columns: &self.layout.constants,
            padded: &self.columns.padded,
            filters: request.filters,
        };
        self.client.partitions(&self.record, &filter).await
    }

    /// Refuses files whose wanted columns would not be read as the table's writers meant them.
    fn check(&self, request: &FileRequest<'_>, format: &FileFormat, files: &[DataFile]) -> Result<()> {
        for name in request.columns.iter().filter(|name| !self.columns.partition_by.contains(name)) {
            format.check_column(self.layout.schema.field_with_name(name)?)?;
        }
        match format {
            FileFormat::Parquet | FileFormat::Orc => Ok(()),
            FileFormat::Json | FileFormat::Delimited(_) => {
                let mut locations = files.iter().map(|data| &data.file.location);
                match locations.find(|file| OTHER_COMPRESSIONS.iter().any(|end| file.key.ends_with(end))) {
                    Some(file) => refuse!(
                        "cannot read {file}: text can be compressed with gzip, zstd, bzip2 or xz only"
                    ),
                    None => Ok(()),
                }
            }
        }
    }

    async fn choose_files(&self, request: FileRequest<'_>) -> Result<FileSet> {
        if let Some((name, type_name)) =
            request.columns.iter().find_map(|name| self.columns.unsupported.get_key_value(name))
        {
            refuse!(
                "the column {name} has the type {type_name}, which is not supported: leave it out of the query"
            );
        }
        let Partitions { chosen, total } = self.partitions(&request).await?;
        let partitions = Share { read: chosen.len(), total: total.max(chosen.len()) };
        let mut formats = Vec::new();
        let mut locations = Vec::new();
        for (values, storage) in &chosen {
            let in_partition = |error: datafusion::error::DataFusionError| {
                let values: Vec<_> = values.iter().map(ToString::to_string).collect();
                error.context(format!("partition ({})", values.join(", ")))
            };
            formats.push(FileFormat::of(&self.record, storage).map_err(in_partition)?);
            locations.push(Location::parse(&storage.location).map_err(in_partition)?);
        }
        let listed = listing::data_files(request.reads, &self.location()?, locations, partitions).await?;

        let mut by_format = Vec::<(FileFormat, Vec<DataFile>)>::new();
        for (((values, _), format), files) in chosen.iter().zip(formats).zip(listed) {
            let files = files.into_iter().map(|file| DataFile { constants: values.clone(), ..file.into() });
            match by_format.iter_mut().find(|(own, _)| *own == format) {
                Some((_, earlier)) => earlier.extend(files),
                None => by_format.push((format, files.collect())),
            }
        }
        let mut set =
            FileSet { files: Vec::new(), merges: Vec::new(), other_formats: Vec::new(), partitions };
        for (format, files) in by_format.into_iter().filter(|(_, files)| !files.is_empty()) {
            self.check(&request, &format, &files)?;
            if format == self.format {
                set.files = files;
            } else {
                let layout = layout_of(&self.columns, &format)?;
                set.other_formats.push(Part { layout, location: self.location()?, files, partitions });
            }
        }
        Ok(set)
    }
}

impl Snapshot for HiveSnapshot {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn location(&self) -> Result<Location> {
        Ok(Location::parse(self.record.location()?)?.as_folder())
    }

    fn files<'a>(&'a self, request: FileRequest<'a>) -> BoxFuture<'a, Result<FileSet>> {
        Box::pin(self.choose_files(request))
    }
}
