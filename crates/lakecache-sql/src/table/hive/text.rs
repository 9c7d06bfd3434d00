//! CSV and JSON files: their decoder, their columns, and whether a file fits its table.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Cursor;
use std::sync::Arc;

use datafusion::arrow::csv::reader::Format as CsvDialect;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::catalog::Session;
use datafusion::datasource::file_format::csv::{CsvFormat, CsvFormatFactory};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::json::JsonFormatFactory;
use datafusion::datasource::file_format::parquet::ParquetFormatFactory;
use datafusion::datasource::file_format::{FileFormat, FileFormatFactory};
use datafusion::error::Result;
use futures::{StreamExt, TryStreamExt};
use lakecache::{PopulateMode, ReadOptions};

use crate::error::{external, refuse};
use crate::scan::CONCURRENT_FOOTERS;
use crate::storage::{File, Reads, StoreView, cannot_read};
use crate::table::Definition;

/// Where a header is looked for first, and last. A block of bzip2 can take 900 KB.
const HEAD_BYTES: [u64; 2] = [16 << 10, 4 << 20];

fn codec(file: &str) -> Option<&str> {
    file.rsplit_once('.').map(|(_, last)| last).filter(|last| ["gz", "bz2", "xz", "zst"].contains(last))
}

/// The name of a `file` tells its compression, unless the options do.
pub(crate) fn file_format(
    state: &dyn Session,
    kind: &str,
    mut options: HashMap<String, String>,
    file: &str,
) -> Result<Arc<dyn FileFormat>> {
    let mut assume = |name: &str, value: &str| {
        options.entry(format!("format.{name}")).or_insert_with(|| value.to_owned());
    };
    let factory: &dyn FileFormatFactory = match kind {
        "PARQUET" => return ParquetFormatFactory::new().create(state, &options),
        "CSV" => {
            // Otherwise a large file is split at any line break, also inside quotes.
            assume("newlines_in_values", "true");
            &CsvFormatFactory::new()
        }
        "JSON" => &JsonFormatFactory::new(),
        other => refuse!("cannot write files STORED AS {other}: the formats are PARQUET, CSV and JSON"),
    };
    if let Some(codec) = codec(file) {
        assume("compression", codec);
    }
    factory.create(state, &options)
}

/// The first rows are data, and looking at them is no SELECT.
fn unstored() -> ReadOptions {
    ReadOptions::default().with_populate_mode(PopulateMode::Never)
}

fn folded(name: &str) -> String {
    name.trim().to_lowercase()
}

/// A table of text files.
pub(super) struct Text<'a> {
    pub definition: &'a Definition,
    pub format: &'a dyn FileFormat,
    pub reads: &'a Arc<Reads>,
}

impl Text<'_> {
    pub async fn columns(&self, state: &dyn Session, files: &[File]) -> Result<Vec<Field>> {
        let Some(listed) = &self.definition.columns else {
            if let Some(first) = files.first() {
                self.check_delimiter(first).await.map_err(|error| cannot_read(&first.location, error))?;
            }
            return self.infer(state, files).await;
        };
        // JSON's keys are matched exactly, and our names ignore case.
        let found = match self.definition.kind == "JSON" {
            true => self.infer(state, files).await.unwrap_or_default(),
            false => Vec::new(),
        };
        let spell = |field: &Arc<Field>| {
            let mut keys = found.iter().map(Field::name);
            let exact = keys.clone().find(|&key| key == field.name());
            let key = exact.or_else(|| keys.find(|key| key.to_lowercase() == field.name().to_lowercase()));
            field.as_ref().clone().with_name(key.unwrap_or(field.name()))
        };
        Ok(listed.fields().iter().map(spell).collect())
    }

    async fn infer(&self, state: &dyn Session, files: &[File]) -> Result<Vec<Field>> {
        let metas: Vec<_> = files.iter().map(File::meta).collect::<Result<_>>()?;
        let store = StoreView::of_files(Arc::clone(self.reads), files.iter().cloned(), unstored());
        let schema = self.format.infer_schema(state, &(Arc::new(store) as _), &metas).await;
        let schema = schema.map_err(|error| self.reads.name_current(error))?;
        let column = |field: &Arc<Field>| {
            // A column that is empty in the first rows need not stay so.
            let data_type = if field.data_type().is_null() { &DataType::Utf8 } else { field.data_type() };
            let name = if self.definition.kind == "CSV" { field.name().trim() } else { field.name() };
            Field::new(name, data_type.clone(), true)
        };
        Ok(schema.fields().iter().map(column).collect())
    }

    fn has_header(&self) -> Option<&CsvFormat> {
        self.format.downcast_ref::<CsvFormat>().filter(|csv| csv.has_header() != Some(false))
    }

    /// The names in a CSV file's header. There are none if the table has no headers.
    async fn header(&self, file: &File) -> Result<Vec<String>> {
        let Some(options) = self.has_header().map(CsvFormat::options) else { return Ok(Vec::new()) };
        let mut dialect = CsvDialect::default().with_delimiter(options.delimiter).with_quote(options.quote);
        dialect = options.escape.into_iter().fold(dialect, CsvDialect::with_escape);
        dialect = options.comment.into_iter().fold(dialect, CsvDialect::with_comment);
        dialect = options.terminator.into_iter().fold(dialect, CsvDialect::with_terminator);
        let (dialect, object) = (dialect.with_header(true), self.reads.open(file).with_options(unstored()));
        for length in HEAD_BYTES.map(|length| length.min(object.size())) {
            let head = match length {
                0 => return Ok(Vec::new()),
                _ => object.read(0..length).await.map_err(external)?,
            };
            let text = FileCompressionType::from(options.compression).convert_read(Cursor::new(head))?;
            let mut text = std::io::Read::take(text, HEAD_BYTES[1]);
            let mut start = Vec::new();
            // A compressed stream that was cut off ends in an error, after what it could give.
            let _ = std::io::Read::read_to_end(&mut text, &mut start);
            let names = |text: &[u8]| {
                let (schema, _) = dialect.infer_schema(text, Some(0))?;
                Result::<Vec<_>>::Ok(schema.fields().iter().map(|field| field.name().clone()).collect())
            };
            let found = names(&start);
            // The header has ended if more text would not change it.
            start.push(b'x');
            if length == object.size()
                || found.as_ref().ok().is_some_and(|found| names(&start).is_ok_and(|more| more == *found))
            {
                return found;
            }
        }
        refuse!("its header does not end within {} bytes", HEAD_BYTES[1])
    }

    async fn check_delimiter(&self, file: &File) -> Result<()> {
        if !self.definition.options.contains_key("format.delimiter")
            && let [only] = &self.header(file).await?[..]
            && let Some(delimiter) = [';', '\t', '|'].into_iter().find(|&other| only.contains(other))
        {
            refuse!(
                "its first line has no comma: if {delimiter:?} separates the columns, add OPTIONS ('format.delimiter' {delimiter:?})"
            );
        }
        Ok(())
    }

    /// Refuses a file that would be decoded wrongly. `columns` are those that files store.
    pub async fn check(&self, files: Vec<File>, columns: &[String]) -> Result<()> {
        let check = |file: File| async move {
            self.check_file(&file, columns).await.map_err(|error| cannot_read(&file.location, error))
        };
        futures::stream::iter(files).map(check).buffered(CONCURRENT_FOOTERS).try_collect().await
    }

    async fn check_file(&self, file: &File, columns: &[String]) -> Result<()> {
        struct Fits;
        let ours = self.format.compression_type().unwrap_or(FileCompressionType::UNCOMPRESSED);
        let theirs: FileCompressionType = codec(file.location.name()).unwrap_or("uncompressed").parse()?;
        if ours != theirs && !self.definition.options.contains_key("format.compression") {
            refuse!("it is not compressed like the table's first file, as all must be");
        }
        let Some(csv) = self.has_header() else { return Ok(()) };
        let (object, mut hasher) = (self.reads.open(file), DefaultHasher::new());
        let is_inferred = self.definition.columns.is_none();
        (columns, is_inferred, format!("{:?}", csv.options())).hash(&mut hasher);
        if object.is_cacheable() && object.derived::<Fits>(hasher.finish()).is_some() {
            return Ok(());
        }
        // CSV is read by position. Columns that are listed may have other names than the header's.
        let columns: Vec<_> = columns.iter().map(|name| folded(name)).collect();
        for (position, name) in self.header(file).await?.iter().enumerate() {
            if let Some(column) = columns.get(position)
                && *column != folded(name)
                && (is_inferred || columns.contains(&folded(name)))
            {
                refuse!(
                    "column {} of its header is {name:?}, where the table has {column:?}: CSV is read by position",
                    position + 1
                );
            }
        }
        if object.is_cacheable() {
            object.keep_derived(hasher.finish(), Fits, 1);
        }
        Ok(())
    }
}
