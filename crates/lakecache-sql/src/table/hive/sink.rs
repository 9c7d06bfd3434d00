//! Writes a statement's rows as new files in a folder, by partition, or as one file.
//!
//! The writing is a task of its own, which a cancelled statement tells to stop. A request that was merely
//! dropped could still land, after its file had been removed.

use std::collections::BTreeMap;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{CastOptions, cast_with_options, take_record_batch};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::Session;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};
use futures::{FutureExt, TryStreamExt};
use lakecache::CachedStore;
use tokio::sync::oneshot;

use super::commit::Commit;
use super::encoder::Encoder;
use super::paths::partition_folder;
use crate::error::{describe, external, from_panic, refuse};
use crate::scan::ScanContext;
use crate::storage::{Location, Root, Storage};

const MAX_OPEN_FILES: usize = 64;
const MAX_BUFFERED_BYTES: usize = 256 << 20;
const MAX_ROWS_IN_FILE: usize = 16 << 20;

/// Shared by the statements that are writing.
static WRITING: tokio::sync::RwLock<()> = tokio::sync::RwLock::const_new(());

/// Waits, for a while, until cancelled statements have removed their files.
pub(crate) async fn wait_for_rollbacks() {
    let _ = tokio::time::timeout(std::time::Duration::from_secs(10), WRITING.write()).await;
}

#[derive(Clone)]
pub(crate) struct FolderSink {
    storage: Arc<Storage>,
    root: Arc<Root>,
    writer: Arc<dyn object_store::ObjectStore>,
    target: Location,
    schema: SchemaRef,
    partition_by: Vec<usize>,
    stored: Vec<usize>,
    format: Arc<dyn FileFormat>,
}

impl FolderSink {
    pub async fn new(
        state: &dyn Session,
        target: Location,
        schema: SchemaRef,
        partition_by: &[String],
        format: Arc<dyn FileFormat>,
    ) -> Result<Self> {
        let context = ScanContext::of(state)?;
        let root = context.storage.writable_root(&target, context.access).await?;
        let mut positions = Vec::new();
        for name in partition_by {
            match schema.fields().iter().position(|field| field.name().to_lowercase() == name.to_lowercase())
            {
                Some(position) => positions.push(position),
                None => refuse!("cannot partition by {name}: there is no such column"),
            }
        }
        let stored: Vec<_> = (0..schema.fields().len()).filter(|index| !positions.contains(index)).collect();
        if stored.is_empty() {
            refuse!("cannot write to {target}: every column is a partition column");
        }
        let storage = Arc::clone(&context.storage);
        let mut writer = root.direct.writer().await?;
        // This caches what is written. A copy of a local file would gain nothing.
        if root.direct.directory().is_none() {
            let options = context.variables.read_options(&storage.cache.settings());
            writer = Arc::new(CachedStore::from_store(root.cached.scoped(options), writer));
        }
        Ok(Self { storage, writer, root, target, schema, partition_by: positions, stored, format })
    }

    pub fn into_plan(self, input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        Arc::new(DataSinkExec::new(input, Arc::new(self), None))
    }

    /// The stored columns of the rows for each partition's folder.
    fn by_partition(&self, batch: &RecordBatch) -> Result<Vec<(String, RecordBatch)>> {
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        let cast = |column: &ArrayRef, to: &DataType| cast_with_options(column, to, &strict);
        let columns = batch.columns().iter().zip(self.schema.fields());
        let columns =
            columns.map(|(column, field)| cast(column, field.data_type())).collect::<Result<_, _>>()?;
        let batch = RecordBatch::try_new(Arc::clone(&self.schema), columns)?;
        let stored = batch.project(&self.stored)?;
        if self.partition_by.is_empty() {
            return Ok(vec![(String::new(), stored)]);
        }
        let as_text = |&column: &usize| cast(batch.column(column), &DataType::Utf8);
        let texts = self.partition_by.iter().map(as_text).collect::<Result<Vec<_>, _>>()?;
        let mut keys = vec![Vec::new(); batch.num_rows()];
        for text in &texts {
            keys.iter_mut().zip(text.as_string::<i32>()).for_each(|(key, value)| key.push(value));
        }
        let mut rows = BTreeMap::<_, Vec<u32>>::new();
        for (row, key) in keys.into_iter().enumerate() {
            rows.entry(key).or_default().push(row as u32);
        }
        let partition = |(key, rows): (Vec<Option<&str>>, Vec<u32>)| {
            let names = self.partition_by.iter().map(|&column| self.schema.field(column).name());
            let folder = names.zip(key).map(|(name, value)| partition_folder(name, value)).collect();
            Ok((folder, take_record_batch(&stored, &UInt32Array::from(rows))?))
        };
        rows.into_iter().map(partition).collect()
    }
}

struct OpenFile {
    location: Location,
    encoder: Encoder,
    rows: usize,
    last_write: u64,
}

/// Where a run's outcome goes. It is closed when the statement is cancelled.
type Reply = oneshot::Sender<Result<u64>>;

fn cancelled() -> DataFusionError {
    external("the statement was cancelled")
}

/// One run of a sink.
struct Writing {
    sink: FolderSink,
    writes: u64,
    open: BTreeMap<String, OpenFile>,
    commit: Commit,
    is_committing: bool,
}

impl Writing {
    async fn run_or_roll_back(mut self, batches: SendableRecordBatchStream, mut reply: Reply) {
        let outcome = AssertUnwindSafe(self.run(batches, &mut reply)).catch_unwind().await;
        let (error, reply) = match outcome.map_err(from_panic).and_then(|outcome| outcome) {
            Err(error) => (error, Some(reply)),
            Ok(rows) => match reply.send(Ok(rows)) {
                Ok(()) => return,
                Err(_) => (cancelled(), None),
            },
        };
        while let Some((_, file)) = self.open.pop_first() {
            file.encoder.abort().await;
        }
        let error = match self.commit.roll_back(self.is_committing).await {
            Ok(()) => error,
            Err(left) => {
                tracing::warn!(error = describe(&left), "a statement did not finish");
                left.context(describe(&error))
            }
        };
        if let Some(reply) = reply {
            let _ = reply.send(Err(error));
        }
    }

    async fn run(&mut self, mut batches: SendableRecordBatchStream, reply: &mut Reply) -> Result<u64> {
        let mut rows = 0;
        if !self.sink.target.is_folder() {
            // Even without rows, the file is replaced.
            let empty = RecordBatch::new_empty(Arc::clone(&self.sink.schema));
            self.write(String::new(), &empty).await?;
        }
        loop {
            let batch = tokio::select! {
                biased;
                () = reply.closed() => return Err(cancelled()),
                batch = batches.try_next() => batch?,
            };
            let Some(batch) = batch else { break };
            for (folder, batch) in self.sink.by_partition(&batch)? {
                if reply.is_closed() {
                    return Err(cancelled());
                } else if batch.num_rows() > 0 {
                    self.write(folder, &batch).await?;
                }
            }
            rows += batch.num_rows() as u64;
            while self.open.values().map(|file| file.encoder.buffered_bytes()).sum::<usize>()
                > MAX_BUFFERED_BYTES
                && let Some(fullest) = self.open.values_mut().max_by_key(|file| file.encoder.buffered_bytes())
            {
                fullest.encoder.end_row_group().await?;
            }
        }
        while !reply.is_closed() {
            let Some((_, file)) = self.open.pop_first() else {
                self.is_committing = true;
                return self.commit.finish().await.map(|()| rows);
            };
            self.finish(file, self.open.is_empty()).await?;
        }
        Err(cancelled())
    }

    async fn write(&mut self, folder: String, batch: &RecordBatch) -> Result<()> {
        self.writes += 1;
        let mut file = match self.open.remove(&folder) {
            Some(file) => file,
            None => self.create(&folder, batch).await?,
        };
        let written = file.encoder.write(batch).await;
        let written = written.map_err(|error| error.context(format!("cannot write {}", file.location)));
        (file.rows, file.last_write) = (file.rows + batch.num_rows(), self.writes);
        if written.is_ok() && file.rows >= MAX_ROWS_IN_FILE && self.sink.target.is_folder() {
            return self.finish(file, false).await;
        }
        self.open.insert(folder, file);
        written
    }

    async fn create(&mut self, folder: &str, batch: &RecordBatch) -> Result<OpenFile> {
        if self.open.len() >= MAX_OPEN_FILES {
            let idlest =
                self.open.iter().min_by_key(|(_, file)| file.last_write).map(|(folder, _)| folder.clone());
            if let Some(file) = idlest.and_then(|folder| self.open.remove(&folder)) {
                self.finish(file, false).await?;
            }
        }
        let FolderSink { target, format, writer, root, .. } = &self.sink;
        let compressed =
            format.compression_type().and_then(|codec| format.get_ext_with_compression(&codec).ok());
        let name =
            folder.to_owned() + &self.commit.file_name(self.writes, &compressed.unwrap_or(format.get_ext()));
        let location = if target.is_folder() { target.join(&name)? } else { target.clone() };
        root.direct.check_writable(&location)?;
        let encoder = Encoder::new(writer, &location, &batch.schema(), &**format)?;
        Ok(OpenFile { location, encoder, rows: 0, last_write: 0 })
    }

    async fn finish(&mut self, OpenFile { location, encoder, .. }: OpenFile, is_last: bool) -> Result<()> {
        if self.sink.target.is_folder()
            && let Err(error) = self.commit.add(location.clone(), is_last).await
        {
            encoder.abort().await;
            return Err(error);
        }
        self.sink.storage.write(&self.sink.root, &location, encoder.finish()).await
    }
}

#[async_trait]
impl DataSink for FolderSink {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    async fn write_all(&self, batches: SendableRecordBatchStream, _: &Arc<TaskContext>) -> Result<u64> {
        let commit = Commit::new(Arc::clone(&self.storage), Arc::clone(&self.root), self.target.clone());
        let writing =
            Writing { sink: self.clone(), writes: 0, open: BTreeMap::new(), commit, is_committing: false };
        let (reply, outcome) = oneshot::channel();
        let counted = WRITING.try_read();
        tokio::spawn(writing.run_or_roll_back(batches, reply).map(move |()| drop(counted)));
        outcome.await.map_err(external)?
    }
}

impl DisplayAs for FolderSink {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{self:?}")
    }
}

impl fmt::Debug for FolderSink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} files at {}", self.format.get_ext(), self.target)
    }
}
