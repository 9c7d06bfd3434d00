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
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use lakecache::ReadOptions;

use super::FolderSink;
use crate::error::refuse;
use crate::scan::{ColumnMap, Share, TableClass};
use crate::storage::{File, Reads};
use crate::text::TextFormat;

pub(crate) type Opening<'a> = BoxFuture<'a, Result<Arc<dyn Snapshot>>>;

pub(crate) trait Format: Send + Sync {
    /// The table as it is now, or was within `metadata_ttl_seconds`.
    fn snapshot<'a>(&'a self, state: &'a dyn Session, reads: &'a Arc<Reads>) -> Opening<'a>;

    /// Forgets what was learned about the table.
    fn refresh(&self) {}
}

pub(crate) trait Snapshot: Send + Sync {
    fn layout(&self) -> &Layout;

    /// The files that may hold rows that pass the filters. It applies in full those that the layout settles.
    fn files<'a>(&'a self, wish: Wish<'a>) -> BoxFuture<'a, Result<Chosen>>;

    /// Where inserted rows go.
    fn sink<'a>(&'a self, _state: &'a dyn Session) -> BoxFuture<'a, Result<FolderSink>> {
        Box::pin(async move {
            refuse!("INSERT works on folders of Parquet, CSV or JSON files and on native tables only")
        })
    }
}

/// What a scan wants of a snapshot.
pub(crate) struct Wish<'a> {
    pub state: &'a dyn Session,
    pub reads: &'a Arc<Reads>,
    /// Those that it returns or tests.
    #[cfg_attr(not(any(feature = "delta", feature = "iceberg", feature = "paimon")), allow(dead_code))]
    pub columns: &'a [String],
    pub filters: &'a [Expr],
}

pub(crate) struct Layout {
    pub schema: SchemaRef,
    /// The columns whose values come with each file, and not from it.
    pub constants: Vec<FieldRef>,
    pub columns: Arc<ColumnMap>,
    /// `None` for Parquet.
    pub text: Option<Arc<TextFormat>>,
    pub class: TableClass,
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
        Self { schema, constants: Vec::new(), columns: Arc::default(), text: None, class: TableClass::Lake }
    }

    pub fn with_constants(mut self, names: &[String]) -> Result<Self> {
        let field = |name: &String| Ok(Arc::clone(&self.schema.fields()[self.schema.index_of(name)?]));
        self.constants = names.iter().map(field).collect::<Result<_>>()?;
        Ok(self)
    }

    /// Whether choosing files applies this filter in full.
    pub fn settles(&self, filter: &Expr) -> bool {
        super::partitions::is_decided_by(filter, &self.constants)
    }
}

pub(crate) struct Chosen {
    pub files: Vec<DataFile>,
    pub merges: Vec<Merge>,
    pub partitions: Share,
}

/// A file whose rows are the table's rows as they stand.
pub(crate) struct DataFile {
    pub file: File,
    /// In the order of [`Layout::constants`].
    pub constants: Vec<ScalarValue>,
    /// Positions in the file, sorted and distinct.
    pub deleted_rows: Vec<u64>,
}

#[cfg(any(feature = "hudi", feature = "iceberg", feature = "paimon"))]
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
#[cfg_attr(not(any(feature = "hudi", feature = "iceberg", feature = "paimon")), allow(dead_code))]
pub(crate) struct Opener {
    pub reads: Arc<Reads>,
    /// Laid over the options for metadata.
    pub options: ReadOptions,
    /// Those whose versions are known.
    pub files: Vec<File>,
}

#[cfg(any(feature = "iceberg", feature = "paimon"))]
impl Opener {
    pub fn of_metadata(reads: &Arc<Reads>) -> Self {
        Self { reads: Arc::clone(reads), options: ReadOptions::default(), files: Vec::new() }
    }

    pub async fn open(&self, location: &crate::storage::Location) -> Result<lakecache::Object> {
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
