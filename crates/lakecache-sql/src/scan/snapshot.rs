//! What a table format does for a scan: it says which files hold the rows. Reading them is the scan's job.
//!
//! Futures that hold an `Expr` or a plan are boxed by hand, here and in our `TableProvider`s. Under the lifetime
//! bounds that `async_trait` adds, rustc proves DataFusion's whole syntax tree `Send` again for each reference,
//! which takes minutes in all.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::ScalarValue;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::listing::helpers::expr_applicable_for_cols;
use datafusion::datasource::table_schema::TableSchema;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use lakecache::ReadOptions;

use super::columns::ColumnMap;
use super::population::{Share, TableClass};
use crate::error::refuse;
use crate::storage::{File, Location, Reads};
use crate::text::TextFormat;

/// A table at one moment.
pub(crate) trait Snapshot: Send + Sync {
    fn layout(&self) -> &Layout;

    /// The table's folder, or its only file.
    fn location(&self) -> Result<Location>;

    /// The files that may hold rows that pass the filters. Filters on constants alone are applied in full.
    fn files<'a>(&'a self, request: FileRequest<'a>) -> BoxFuture<'a, Result<FileSet>>;

    /// The folder that `INSERT` writes to, and the format of its files.
    fn insert_target(&self) -> Result<(Location, Arc<dyn FileFormat>)> {
        refuse!("INSERT works on folders of Parquet, CSV or JSON files and on native tables only")
    }
}

/// What a scan wants of a snapshot.
pub(crate) struct FileRequest<'a> {
    pub state: &'a dyn Session,
    pub reads: &'a Arc<Reads>,
    /// The columns that the scan returns or tests.
    pub columns: &'a [String],
    pub filters: &'a [Expr],
}

/// A table's columns, and how its files store them.
pub(crate) struct Layout {
    pub schema: SchemaRef,
    /// The partition columns, which are constant in each file and not stored in it.
    pub constants: Vec<FieldRef>,
    pub columns: Arc<ColumnMap>,
    /// The stored columns whose values lose their trailing spaces.
    pub padded: Vec<String>,
    pub encoding: Encoding,
    pub class: TableClass,
}

/// The format of a table's data files.
#[derive(Clone)]
pub(crate) enum Encoding {
    Parquet,
    #[cfg(feature = "orc")]
    Orc,
    Text(Arc<TextFormat>),
}

impl Encoding {
    pub fn text(&self) -> Option<&Arc<TextFormat>> {
        match self {
            Self::Text(format) => Some(format),
            _ => None,
        }
    }
}

impl Layout {
    /// Parquet files that store every column under its name.
    pub fn new(schema: &Schema) -> Self {
        // Views decode fastest, and field metadata would only keep DataFusion's schemas from being equal.
        let plain = |field: &FieldRef| {
            let data_type = match field.data_type() {
                DataType::Utf8 | DataType::LargeUtf8 => DataType::Utf8View,
                DataType::Binary | DataType::LargeBinary => DataType::BinaryView,
                other => other.clone(),
            };
            Field::new(field.name(), data_type, field.is_nullable())
        };
        let schema = Arc::new(Schema::new(schema.fields().iter().map(plain).collect::<Vec<_>>()));
        Self {
            schema,
            constants: Vec::new(),
            columns: Arc::default(),
            padded: Vec::new(),
            encoding: Encoding::Parquet,
            class: TableClass::Lake,
        }
    }

    pub fn with_constants(mut self, names: &[String]) -> Result<Self> {
        let field = |name: &String| Ok(Arc::clone(&self.schema.fields()[self.schema.index_of(name)?]));
        self.constants = names.iter().map(field).collect::<Result<_>>()?;
        Ok(self)
    }

    /// In DataFusion's order: the stored columns, and then the constants.
    pub fn table_schema(&self) -> TableSchema {
        let stored = self.schema.fields().iter().filter(|field| !self.constants.contains(field));
        TableSchema::new(Arc::new(Schema::new(stored.cloned().collect::<Vec<_>>())), self.constants.clone())
    }
}

/// Whether the values of these columns alone give the filter's answer.
pub(crate) fn is_decided_by(filter: &Expr, columns: &[FieldRef]) -> bool {
    let names: Vec<_> = columns.iter().map(|column| column.name().as_str()).collect();
    !names.is_empty() && expr_applicable_for_cols(&names, filter)
}

pub(crate) struct FileSet {
    pub files: Vec<DataFile>,
    pub merges: Vec<Merge>,
    pub other_formats: Vec<Part>,
    pub partitions: Share,
}

/// Chosen files that have another format than their table. They get a scan of their own.
pub(crate) struct Part {
    pub layout: Layout,
    pub location: Location,
    pub files: Vec<DataFile>,
    /// Those of the whole scan.
    pub partitions: Share,
}

impl Snapshot for Part {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn location(&self) -> Result<Location> {
        Ok(self.location.clone())
    }

    fn files<'a>(&'a self, _: FileRequest<'a>) -> BoxFuture<'a, Result<FileSet>> {
        let files = self.files.clone();
        let set =
            FileSet { files, merges: Vec::new(), other_formats: Vec::new(), partitions: self.partitions };
        Box::pin(std::future::ready(Ok(set)))
    }
}

/// A file that needs no merge with others.
#[derive(Clone)]
pub(crate) struct DataFile {
    pub file: File,
    /// In the order of [`Layout::constants`].
    pub constants: Vec<ScalarValue>,
    /// Positions in the file, sorted and distinct.
    pub deleted_rows: Vec<u64>,
}

impl From<File> for DataFile {
    fn from(file: File) -> Self {
        Self { file, constants: Vec::new(), deleted_rows: Vec::new() }
    }
}

pub(crate) type Batches = BoxStream<'static, Result<RecordBatch>>;

/// Files that the format's own reader must read together.
pub(crate) struct Merge {
    pub files: Vec<File>,
    pub estimated_rows: usize,
    pub read: MergeReader,
}

/// Reads the named columns, of which there is at least one.
pub(crate) type MergeReader =
    Box<dyn Fn(Opener, Arc<[String]>) -> BoxFuture<'static, Result<Batches>> + Send + Sync>;

/// Opens files for a format's own planner or reader.
#[derive(Clone)]
pub(crate) struct Opener {
    pub reads: Arc<Reads>,
    /// Overrides the options for metadata.
    pub options: ReadOptions,
    /// The files whose versions are already known.
    pub files: Vec<File>,
}

impl Opener {
    pub fn of_metadata(reads: &Arc<Reads>) -> Self {
        Self { reads: Arc::clone(reads), options: ReadOptions::default(), files: Vec::new() }
    }

    pub async fn open(&self, location: &Location) -> Result<lakecache::Object> {
        let file = match self.files.iter().find(|file| file.location == *location) {
            Some(file) => {
                self.reads.set_current(location);
                file.clone()
            }
            None => self.reads.find(location).await?,
        };
        Ok(self.reads.open(&file).with_options(self.options.clone()))
    }
}

impl std::fmt::Debug for Opener {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Opener").finish_non_exhaustive()
    }
}
