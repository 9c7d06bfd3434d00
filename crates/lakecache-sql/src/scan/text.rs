//! Runs one partition of a scan of CSV or JSON files.

use std::sync::Arc;

use datafusion::common::internal_err;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileOpenFuture, FileOpener, FileScanConfig};
use datafusion::datasource::projection::{ProjectionOpener, SplitProjection};
use datafusion::datasource::source::OpenArgs;
use datafusion::error::Result;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::coop::cooperative;
use datafusion::physical_plan::limit::LimitStream;
use datafusion::physical_plan::metrics::BaselineMetrics;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{FutureExt, StreamExt, TryStreamExt};
use lakecache::ReadOptions;

use super::footer::ScanFile;
use crate::storage::Reads;
use crate::text::{TextFormat, TextReader};

struct TextOpener {
    reader: Arc<TextReader>,
    reads: Arc<Reads>,
    options: ReadOptions,
}

impl FileOpener for TextOpener {
    fn open(&self, split: PartitionedFile) -> Result<FileOpenFuture> {
        let Some(ScanFile { file, .. }) = split.extension() else {
            return internal_err!("{} lost its version", split.path());
        };
        self.reads.set_current(&file.location);
        let object = self.reads.open(file).with_options(self.options.clone());
        let (start, end) = split.range();
        let reader = Arc::clone(&self.reader);
        Ok(async move { reader.read(object, start..end).await }.boxed())
    }
}

/// DataFusion's source in `config` only carries the projection. It reads nothing.
pub(super) fn open(
    config: &FileScanConfig,
    format: &Arc<TextFormat>,
    reads: &Arc<Reads>,
    options: ReadOptions,
    args: &OpenArgs,
) -> Result<SendableRecordBatchStream> {
    let (Some(group), Some(projection)) =
        (config.file_groups.get(args.partition), config.file_source.projection())
    else {
        return internal_err!("the scan has no projection, or no partition {}", args.partition);
    };
    let schema = config.file_schema();
    let projection = SplitProjection::new(schema, projection);
    let reader = Arc::new(TextReader {
        format: Arc::clone(format),
        schema: Arc::clone(schema),
        projection: projection.file_indices.clone(),
        batch_rows: args.context.session_config().batch_size(),
    });
    let opener = Arc::new(TextOpener { reader, reads: Arc::clone(reads), options });
    let opener = ProjectionOpener::try_new(projection, opener, schema)?;
    let files = futures::stream::iter(group.files().to_vec()).map(move |split| opener.open(split));
    let batches = files.and_then(|opening| opening).try_flatten();
    let batches = Box::pin(RecordBatchStreamAdapter::new(config.projected_schema()?, batches));
    let metrics = BaselineMetrics::new(config.file_source.metrics(), args.partition);
    Ok(Box::pin(cooperative(LimitStream::new(batches, 0, config.limit, metrics))))
}
