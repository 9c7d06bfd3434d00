//! Encodes rows into one new file, which appears only when it is finished.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::json::LineDelimitedWriter;
use datafusion::common::file_options::csv_writer::CsvWriterOptions;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::csv::CsvFormat;
use datafusion::datasource::file_format::file_compression_type::FileCompressionType;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::error::Result;
use datafusion::parquet::arrow::AsyncArrowWriter;
use datafusion::parquet::file::properties::WriterPropertiesBuilder;
use object_store::ObjectStore;
use object_store::buffered::BufWriter;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::storage::Location;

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
    Csv(Box<datafusion::arrow::csv::WriterBuilder>, Output),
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
                options.clone().build(&mut text).write(batch)?;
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
