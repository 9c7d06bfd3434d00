//! Reads one split of an ORC file.
//!
//! It goes in rounds of stripes. Each reads their footers, registers their streams for read-ahead, and then decodes
//! one stripe after another.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::internal_err;
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::ParquetAccessPlan;
use datafusion::datasource::physical_plan::{FileOpenFuture, FileOpener};
use datafusion::error::Result;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, split_conjunction};
use datafusion::physical_expr_common::physical_expr::snapshot_physical_expr;
use datafusion::physical_plan::metrics::Count;
use futures::future::try_join_all;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use lakecache::{Object, ReadAheadCache, ReadAheadOptions, ReadOptions};

use super::selection;
use crate::error::external;
use crate::orc::{Stripe, StripeDecoder, Tail};
use crate::scan::columns::ColumnMap;
use crate::scan::footer::{CONCURRENT_FOOTERS, ScanFile};
use crate::scan::selection::ReadRequest;
use crate::scan::snapshot::Batches;
use crate::storage::Reads;

const CONCURRENT_STREAMS: usize = 32;

/// What binds one partition of a scan to the cache.
#[derive(Clone)]
pub(in crate::scan) struct OrcReads {
    pub reads: Arc<Reads>,
    pub data_options: ReadOptions,
    pub map: Arc<ColumnMap>,
}

#[derive(Clone)]
pub(super) struct OrcOpener {
    pub reads: OrcReads,
    /// The table's stored columns.
    pub table: SchemaRef,
    /// Those of them that it returns.
    pub projected: SchemaRef,
    pub filter: Option<Arc<dyn PhysicalExpr>>,
    pub batch_rows: usize,
    /// A scan with a limit will probably stop early.
    pub reads_ahead: bool,
    pub stripes_read: Count,
    pub stripes_pruned: Count,
}

impl FileOpener for OrcOpener {
    fn open(&self, split: PartitionedFile) -> Result<FileOpenFuture> {
        let Some(ScanFile { file, .. }) = split.extension() else {
            return internal_err!("{} lost its version", split.path());
        };
        self.reads.reads.set_current(&file.location);
        let file = self.reads.reads.open(file);
        Ok(self.clone().read(file, split.extension().cloned()).boxed())
    }
}

impl OrcOpener {
    /// `plan` names the split's stripes, unless it has them all.
    async fn read(self, file: Object, plan: Option<ParquetAccessPlan>) -> Result<Batches> {
        let tail = Tail::of(&file).await?;
        if plan.as_ref().is_some_and(|plan| plan.len() != tail.stripes.len()) {
            return internal_err!("a split does not match the stripes of its file");
        }
        let is_own = |index: &usize| plan.as_ref().is_none_or(|plan| plan.should_scan(*index));
        let wanted = self.request()?;
        let stripes: Vec<_> = selection::stripes(&wanted, &tail).into_iter().filter(is_own).collect();
        self.stripes_pruned.add((0..tail.stripes.len()).filter(is_own).count() - stripes.len());

        let round_stripes = if self.reads_ahead { CONCURRENT_FOOTERS } else { 1 };
        let rounds: Vec<_> = stripes.chunks(round_stripes).map(<[usize]>::to_vec).collect();
        let split = Arc::new(Split::new(self, file, tail, &wanted)?);
        Ok(stream::iter(rounds).then(move |round| Arc::clone(&split).read_round(round)).try_flatten().boxed())
    }

    fn request(&self) -> Result<ReadRequest> {
        // A join or a sort may have narrowed the filter since the plan was made.
        let filter = self.filter.clone().map(snapshot_physical_expr).transpose()?;
        Ok(ReadRequest {
            schema: Arc::clone(&self.table),
            map: Arc::clone(&self.reads.map),
            columns: self.projected.fields().iter().map(|field| field.name().clone()).collect(),
            conditions: filter.iter().flat_map(split_conjunction).cloned().collect(),
        })
    }
}

struct Split {
    opener: OrcOpener,
    metadata: Object,
    data: Object,
    read_ahead: ReadAheadCache,
    tail: Arc<Tail>,
    /// The positions of the file's columns that are decoded.
    columns: Vec<usize>,
    decoded: SchemaRef,
    /// Makes each returned column from the decoded ones.
    conversions: Vec<Arc<dyn PhysicalExpr>>,
}

impl Split {
    fn new(opener: OrcOpener, metadata: Object, tail: Arc<Tail>, wanted: &ReadRequest) -> Result<Self> {
        let stored = tail.schema_for(&opener.table);
        let columns = selection::columns(wanted, &stored);
        let decoded = Arc::new(stored.project(&columns)?);
        let adapter = wanted.map.adapter(Arc::clone(&opener.projected), Arc::clone(&decoded))?;
        let names = wanted.columns.iter().enumerate();
        let conversions = names.map(|(index, name)| adapter.rewrite(Arc::new(Column::new(name, index))));
        let conversions = conversions.collect::<Result<_>>()?;
        let data = metadata.with_options(opener.reads.data_options.clone().with_prefetch(false));
        let read_ahead = ReadAheadCache::new(data.clone(), ReadAheadOptions::from(&*data.settings()));
        Ok(Self { opener, metadata, data, read_ahead, tail, columns, decoded, conversions })
    }

    async fn read_round(self: Arc<Self>, round: Vec<usize>) -> Result<Batches> {
        let footers =
            round.into_iter().map(|index| Stripe::read(&self.metadata, &self.tail, index, &self.columns));
        let stripes = try_join_all(footers).await?;
        let mut missing: Vec<_> = stripes.iter().flat_map(Stripe::ranges).collect();
        missing.retain(|range| !self.data.is_cached_or_fetching(range.clone()));
        self.read_ahead.reset();
        // It refuses a round of too many ranges, and reads work without one.
        let _ = self.read_ahead.init(missing);
        Ok(stream::iter(stripes)
            .then(move |stripe| Arc::clone(&self).read_stripe(stripe))
            .try_flatten()
            .boxed())
    }

    async fn read_stripe(self: Arc<Self>, stripe: Stripe) -> Result<Batches> {
        let ranges: Vec<_> = stripe.ranges().collect();
        let streams = stream::iter(ranges).map(|range| self.read_stream(range));
        let streams = streams.buffered(CONCURRENT_STREAMS).try_collect().await.map_err(external)?;
        self.opener.stripes_read.add(1);
        let tail = Arc::clone(&self.tail);
        let schema = Arc::clone(&self.decoded);
        let decoder =
            StripeDecoder::new(tail, stripe, streams, &self.columns, schema, self.opener.batch_rows)?;
        Ok(stream::iter(decoder).map(move |batch| self.convert(&batch?)).boxed())
    }

    async fn read_stream(&self, range: Range<u64>) -> lakecache::Result<bytes::Bytes> {
        match self.read_ahead.covers(&range) {
            true => self.read_ahead.read(range).await,
            false => self.data.read(range).await,
        }
    }

    fn convert(&self, decoded: &RecordBatch) -> Result<RecordBatch> {
        let rows = decoded.num_rows();
        let columns =
            self.conversions.iter().map(|conversion| conversion.evaluate(decoded)?.into_array(rows));
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let schema = Arc::clone(&self.opener.projected);
        Ok(RecordBatch::try_new_with_options(schema, columns.collect::<Result<_>>()?, &options)?)
    }
}

impl Drop for Split {
    fn drop(&mut self) {
        self.opener.reads.reads.add_read_ahead(&self.read_ahead.metrics());
    }
}
