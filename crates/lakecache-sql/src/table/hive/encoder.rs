//! Encodes rows into one new file, which appears only when it is finished.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::csv::WriterBuilder;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::json::LineDelimitedWriter;
use datafusion::catalog::Session;
use datafusion::common::file_options::csv_writer::CsvWriterOptions;
use datafusion::datasource::file_format::csv::{CsvFormat, CsvFormatFactory};
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::json::JsonFormatFactory;
use datafusion::datasource::file_format::parquet::{ParquetFormat, ParquetFormatFactory};
use datafusion::datasource::file_format::{FileFormat, FileFormatFactory};
use datafusion::error::Result;
use datafusion::parquet::arrow::AsyncArrowWriter;
use datafusion::parquet::file::properties::WriterPropertiesBuilder;
use object_store::ObjectStore;
use object_store::buffered::BufWriter;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::error::refuse;
use crate::storage::Location;
use crate::text::compression_of;

/// The options for writing files. The name of a `file` tells the compression, unless the options do.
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
    if let Some(compression) = compression_of(file) {
        options.entry("format.compression".to_owned()).or_insert_with(|| compression.to_owned());
    }
    factory.create(state, &options)
}

/// Begins each row that has only delimiters with an empty quoted field. That tells it from a spreadsheet's empty line.
fn write_csv(options: &WriterBuilder, batch: &RecordBatch, text: &mut Vec<u8>) -> Result<()> {
    let mut rows = Vec::new();
    options.clone().build(&mut rows).write(batch)?;
    let mut is_in_quotes = false;
    let mut is_escaped = false;
    let ends_line = |&byte: &u8| {
        if !std::mem::take(&mut is_escaped) {
            is_escaped = is_in_quotes && !options.double_quote() && byte == options.escape();
            is_in_quotes ^= byte == options.quote();
        }
        byte == b'\n' && !is_in_quotes
    };
    for line in rows.split_inclusive(ends_line) {
        if line[0] == options.delimiter()
            && line.iter().all(|byte| [options.delimiter(), b'\r', b'\n'].contains(byte))
        {
            text.extend([options.quote(); 2]);
        }
        text.extend_from_slice(line);
    }
    Ok(())
}

/// One part of an upload. Two may be under way while a third is filled.
pub(super) const PART_BYTES: usize = 8 << 20;

pub(super) enum Output {
    Plain(Box<BufWriter>),
    Compressed(Box<dyn AsyncWrite + Send + Unpin>),
}

impl Output {
    fn writer(&mut self) -> &mut (dyn AsyncWrite + Send + Unpin) {
        match self {
            Self::Plain(upload) => upload,
            Self::Compressed(writer) => writer,
        }
    }
}

pub(super) enum Encoder {
    Parquet(Box<AsyncArrowWriter<BufWriter>>),
    Csv(Box<WriterBuilder>, Output),
    Json(Output),
}

impl Encoder {
    pub fn new(
        store: &Arc<dyn ObjectStore>,
        location: &Location,
        schema: &SchemaRef,
        format: &dyn FileFormat,
    ) -> Result<Self> {
        let upload = BufWriter::with_capacity(Arc::clone(store), location.path()?, PART_BYTES);
        let upload = upload.with_max_concurrency(2);
        if let Some(parquet) = format.downcast_ref::<ParquetFormat>() {
            let mut options = parquet.options().clone();
            options.arrow_schema(schema);
            let properties = WriterPropertiesBuilder::try_from(&options)?.build();
            let writer = AsyncArrowWriter::try_new(upload, Arc::clone(schema), Some(properties))?;
            return Ok(Self::Parquet(Box::new(writer)));
        }
        let compression = format.compression_type().unwrap_or(FileCompressionType::UNCOMPRESSED);
        let output = match compression.is_compressed() {
            true => Output::Compressed(compression.convert_async_writer(upload)?),
            false => Output::Plain(Box::new(upload)),
        };
        let Some(csv) = format.downcast_ref::<CsvFormat>() else { return Ok(Self::Json(output)) };
        let options = csv.options().clone().with_has_header(csv.has_header().unwrap_or(true));
        Ok(Self::Csv(Box::new(CsvWriterOptions::try_from(&options)?.writer_options), output))
    }

    pub async fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let mut text = Vec::new();
        let output = match self {
            Self::Parquet(writer) => return Ok(writer.write(batch).await?),
            Self::Csv(options, output) => {
                write_csv(options, batch, &mut text)?;
                **options = options.clone().with_header(false);
                output
            }
            Self::Json(output) => {
                LineDelimitedWriter::new(&mut text).write(batch)?;
                output
            }
        };
        Ok(output.writer().write_all(&text).await?)
    }

    /// The memory of a row group that has not been written out.
    pub fn buffered_bytes(&self) -> usize {
        if let Self::Parquet(writer) = self { writer.memory_size() } else { 0 }
    }

    pub async fn end_row_group(&mut self) -> Result<()> {
        if let Self::Parquet(writer) = self {
            writer.flush().await?;
        }
        Ok(())
    }

    /// Asks the store to drop the parts that were uploaded. A compressor does not give its upload back.
    pub async fn abort(self) {
        let mut upload = match self {
            Self::Parquet(writer) => writer.into_inner(),
            Self::Csv(_, Output::Plain(upload)) | Self::Json(Output::Plain(upload)) => *upload,
            _ => return,
        };
        if let Err(error) = upload.abort().await {
            tracing::warn!(%error, "cannot abort an upload");
        }
    }

    pub async fn finish(self) -> Result<()> {
        match self {
            Self::Parquet(writer) => drop(writer.close().await?),
            Self::Csv(_, mut output) | Self::Json(mut output) => output.writer().shutdown().await?,
        }
        Ok(())
    }
}
