//! The plan node for the parts of a table that a plain scan cannot read, and that its format merges.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::datasource::source::DataSource;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, Partitioning};
use datafusion::physical_plan::DisplayFormatType;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use futures::{StreamExt, TryStreamExt};

use super::node::with_file_in_errors;
use super::profile::{Partition, ScanProfile};
use super::snapshot::{Merge, Opener};
use crate::error::refuse;

pub(super) struct MergeScan {
    pub merges: Vec<Arc<Merge>>,
    pub schema: SchemaRef,
    /// What to ask the readers for: the schema's columns, or any one if it has none.
    pub columns: Arc<[String]>,
    pub partitions: usize,
    pub profile: Arc<ScanProfile>,
}

/// The readers return their own order of columns, string types and field metadata.
fn conform(batch: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let strict = CastOptions { safe: false, ..CastOptions::default() };
    let mut columns = Vec::new();
    for field in schema.fields() {
        let Some(column) = batch.column_by_name(field.name()) else {
            refuse!("the table format's reader did not return the column {}", field.name());
        };
        columns.push(cast_with_options(column, field.data_type(), &strict)?);
    }
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    Ok(RecordBatch::try_new_with_options(Arc::clone(schema), columns, &options)?)
}

impl DataSource for MergeScan {
    fn open(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let reads = self.profile.reads(Partition::Merges(partition));
        let options = self.profile.decision.data_options();
        let merges: Vec<_> = self.merges.iter().skip(partition).step_by(self.partitions).cloned().collect();
        let columns = Arc::clone(&self.columns);
        let schema = Arc::clone(&self.schema);
        let partition = Arc::clone(&reads);
        let read = move |merge: Arc<Merge>| {
            if let Some(first) = merge.files.first() {
                partition.set_current(&first.location);
            }
            let opener = Opener {
                reads: Arc::clone(&partition),
                options: options.clone(),
                files: merge.files.clone(),
            };
            (merge.read)(opener, Arc::clone(&columns))
        };
        let batches = futures::stream::iter(merges).then(read).try_flatten();
        let batches = batches.map(move |batch| conform(&batch?, &schema));
        Ok(with_file_in_errors(
            Box::pin(RecordBatchStreamAdapter::new(Arc::clone(&self.schema), batches)),
            reads,
        ))
    }

    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let separator = if matches!(format, DisplayFormatType::TreeRender) { "\n" } else { ", " };
        let summary = self.profile.summary().join(separator);
        write!(f, "{summary}{separator}merged_splits={}{separator}", self.merges.len())?;
        write!(f, "projection=[{}]", self.columns.join(", "))
    }

    fn output_partitioning(&self) -> Partitioning {
        Partitioning::UnknownPartitioning(self.partitions)
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        EquivalenceProperties::new(Arc::clone(&self.schema))
    }

    fn partition_statistics(&self, partition: Option<usize>) -> Result<Arc<Statistics>> {
        let rows: usize = self.merges.iter().map(|merge| merge.estimated_rows).sum();
        let rows = Precision::Inexact(if partition.is_some() { rows / self.partitions } else { rows });
        Ok(Arc::new(Statistics::new_unknown(&self.schema).with_num_rows(rows)))
    }

    fn with_fetch(&self, _: Option<usize>) -> Option<Arc<dyn DataSource>> {
        None
    }

    fn fetch(&self) -> Option<usize> {
        None
    }

    fn try_swapping_with_projection(&self, _: &ProjectionExprs) -> Result<Option<Arc<dyn DataSource>>> {
        Ok(None)
    }
}

impl fmt::Debug for MergeScan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}
