//! The two operators of a runtime filter. One collects the keys of a join's build side, and the other drops the
//! rows of its probe side that have none of them.
//!
//! The join still tests every row that reaches it. So a filter may let any row pass, and does so when in doubt.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{Array, AsArray, BooleanArray, RecordBatch};
use datafusion::arrow::buffer::BooleanBuffer;
use datafusion::arrow::compute::{BatchCoalescer, cast};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, MetricsSet};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::Plan;
use super::key_set::KeySet;

/// A larger build side gets no filter.
const MAX_KEYS: usize = 4 << 20;
/// A filter pauses once more than half of this many rows have passed it. It tries again later, since data is often sorted.
const TRIAL_ROWS: usize = 16 << 10;
const PAUSED_ROWS: usize = 16 * TRIAL_ROWS;

/// What the two operators share.
#[derive(Debug)]
pub(super) struct Exchange {
    /// Whether every read of the probe side is sure to see the build side end. If not, the filter must not wait.
    may_wait: bool,
    collection: Mutex<Collection>,
    outcome: watch::Sender<Outcome>,
}

#[derive(Debug)]
struct Collection {
    keys: Vec<i64>,
    /// For each partition of the build side.
    has_started: Vec<bool>,
    unfinished: usize,
    memory: Option<MemoryReservation>,
}

#[derive(Debug, Clone)]
enum Outcome {
    Collecting,
    Ready(Arc<KeySet>),
    GivenUp,
}

impl Exchange {
    pub fn new(partitions: usize, may_wait: bool) -> Arc<Self> {
        let has_started = vec![false; partitions];
        let collection = Collection { keys: Vec::new(), has_started, unfinished: partitions, memory: None };
        Arc::new(Self {
            may_wait,
            collection: Mutex::new(collection),
            outcome: watch::Sender::new(Outcome::Collecting),
        })
    }

    fn start(&self, partition: usize, context: &TaskContext) {
        let mut collection = self.collection.lock();
        // A plan that runs twice may have other keys the second time.
        if std::mem::replace(&mut collection.has_started[partition], true) {
            return self.give_up(&mut collection);
        }
        collection
            .memory
            .get_or_insert_with(|| MemoryConsumer::new("KeyFilter").register(context.memory_pool()));
    }

    fn is_collecting(&self) -> bool {
        matches!(*self.outcome.borrow(), Outcome::Collecting)
    }

    fn add(&self, keys: &dyn Array) -> Result<()> {
        let mut collection = self.collection.lock();
        if !self.is_collecting() {
            return Ok(());
        }
        let has_room = collection.keys.len() + keys.len() <= MAX_KEYS
            && collection
                .memory
                .as_ref()
                .is_some_and(|memory| memory.try_grow(keys.len() * size_of::<i64>()).is_ok());
        match has_room {
            // What a NULL's slot holds is one key too many, which does no harm.
            true => {
                collection.keys.extend(cast(keys, &DataType::Int64)?.as_primitive::<Int64Type>().values())
            }
            false => self.give_up(&mut collection),
        }
        Ok(())
    }

    fn finish(&self, is_complete: bool) {
        let mut collection = self.collection.lock();
        if !is_complete || !self.is_collecting() {
            return self.give_up(&mut collection);
        }
        collection.unfinished -= 1;
        if collection.unfinished == 0 {
            let keys = KeySet::new(&std::mem::take(&mut collection.keys));
            collection.memory.iter().for_each(|memory| memory.resize(keys.heap_bytes()));
            self.outcome.send_replace(Outcome::Ready(Arc::new(keys)));
        }
    }

    fn give_up(&self, collection: &mut Collection) {
        collection.keys = Vec::new();
        collection.memory = None;
        self.outcome.send_replace(Outcome::GivenUp);
    }

    async fn keys(&self) -> Option<Arc<KeySet>> {
        let mut outcome = self.outcome.subscribe();
        let outcome =
            outcome.wait_for(|outcome| !self.may_wait || !matches!(outcome, Outcome::Collecting)).await;
        match &*outcome.ok()? {
            Outcome::Ready(keys) => Some(Arc::clone(keys)),
            _ => None,
        }
    }
}

/// One partition of the build side. If it is dropped before its end, there is no filter.
struct Collector {
    input: SendableRecordBatchStream,
    column: usize,
    exchange: Arc<Exchange>,
    is_complete: bool,
}

impl Collector {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        let Some(batch) = self.input.try_next().await? else {
            self.is_complete = true;
            return Ok(None);
        };
        self.exchange.add(batch.column(self.column))?;
        Ok(Some((batch, self)))
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        self.exchange.finish(self.is_complete);
    }
}

/// One partition of the probe side.
struct Filter {
    /// `None` once it has ended.
    input: Option<SendableRecordBatchStream>,
    column: usize,
    exchange: Arc<Exchange>,
    output: BatchCoalescer,
    tried_rows: usize,
    passed_rows: usize,
    paused_rows: usize,
    metrics: BaselineMetrics,
}

impl Filter {
    async fn next(mut self) -> Result<Option<(RecordBatch, Self)>> {
        loop {
            if let Some(batch) = self.output.next_completed_batch() {
                self.metrics.record_output(batch.num_rows());
                return Ok(Some((batch, self)));
            }
            let Some(input) = &mut self.input else { return Ok(None) };
            // The input is read before the keys are awaited, so that its first fetches overlap the build side's.
            match input.try_next().await? {
                Some(batch) => {
                    let keys = self.exchange.keys().await;
                    self.push(batch, keys.as_deref())?;
                }
                None => {
                    self.input = None;
                    self.output.finish_buffered_batch()?;
                }
            }
        }
    }

    fn push(&mut self, batch: RecordBatch, keys: Option<&KeySet>) -> Result<()> {
        let timer = self.metrics.elapsed_compute().clone();
        let _timer = timer.timer();
        let Some(keys) = keys.filter(|_| self.paused_rows == 0) else {
            self.paused_rows = self.paused_rows.saturating_sub(batch.num_rows());
            self.output.push_batch(batch)?;
            return Ok(self.output.finish_buffered_batch()?);
        };
        let values = cast(batch.column(self.column), &DataType::Int64)?;
        let values = values.as_primitive::<Int64Type>().values();
        let passing = BooleanBuffer::collect_bool(values.len(), |row| keys.contains(values[row]));
        self.tried_rows += passing.len();
        self.passed_rows += passing.count_set_bits();
        if self.tried_rows >= TRIAL_ROWS {
            self.paused_rows = if 2 * self.passed_rows > self.tried_rows { PAUSED_ROWS } else { 0 };
            self.tried_rows = 0;
            self.passed_rows = 0;
        }
        Ok(self.output.push_batch_with_filter(batch, &BooleanArray::new(passing, None))?)
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Side {
    Build,
    Probe,
}

/// Either operator. It keeps the order and the partitions of its input.
#[derive(Debug, Clone)]
pub(super) struct KeyFilterExec {
    side: Side,
    input: Plan,
    column: usize,
    exchange: Arc<Exchange>,
    metrics: ExecutionPlanMetricsSet,
}

impl KeyFilterExec {
    pub fn over(input: Plan, side: Side, column: usize, exchange: Arc<Exchange>) -> Plan {
        Arc::new(Self { side, input, column, exchange, metrics: ExecutionPlanMetricsSet::new() })
    }

    pub fn collects(&self) -> bool {
        matches!(self.side, Side::Build)
    }
}

impl DisplayAs for KeyFilterExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: key={}", self.name(), self.input.schema().field(self.column).name())
    }
}

impl ExecutionPlan for KeyFilterExec {
    fn name(&self) -> &str {
        match self.side {
            Side::Build => "CollectKeysExec",
            Side::Probe => "KeyFilterExec",
        }
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        self.input.properties()
    }

    fn children(&self) -> Vec<&Plan> {
        vec![&self.input]
    }

    fn with_new_children(self: Arc<Self>, mut children: Vec<Plan>) -> Result<Plan> {
        Ok(Arc::new(Self { input: children.swap_remove(0), ..Self::clone(&self) }))
    }

    fn execute(&self, partition: usize, context: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let input = self.input.execute(partition, Arc::clone(&context))?;
        let column = self.column;
        let exchange = Arc::clone(&self.exchange);
        if self.collects() {
            exchange.start(partition, &context);
            let batches = stream::try_unfold(
                Collector { input, column, exchange, is_complete: false },
                Collector::next,
            );
            return Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)));
        }
        let batch_rows = context.session_config().batch_size();
        let filter = Filter {
            input: Some(input),
            column,
            exchange,
            output: BatchCoalescer::new(self.schema(), batch_rows)
                .with_biggest_coalesce_batch_size(Some(batch_rows / 2)),
            tried_rows: 0,
            passed_rows: 0,
            paused_rows: 0,
            metrics: BaselineMetrics::new(&self.metrics, partition),
        };
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), stream::try_unfold(filter, Filter::next))))
    }

    fn metrics(&self) -> Option<MetricsSet> {
        Some(self.metrics.clone_inner())
    }
}
