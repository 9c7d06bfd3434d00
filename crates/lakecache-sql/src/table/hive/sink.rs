//! Writes a statement's rows as new files in a folder, by partition, or as one file.
//!
//! A statement that fails or is cancelled removes the files that it added to a folder.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{AsArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::{cast, take_record_batch};
use datafusion::arrow::datatypes::{DataType, SchemaRef};
use datafusion::catalog::Session;
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::sink::{DataSink, DataSinkExec};
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};
use futures::TryStreamExt;

use super::encoder::Encoder;
use super::paths::partition_folder;
use crate::error::refuse;
use crate::scan::ScanContext;
use crate::storage::{Location, Root, Storage};

const MAX_OPEN_FILES: usize = 64;
const MAX_BUFFERED_BYTES: usize = 256 << 20;
const MAX_ROWS_IN_FILE: usize = 16 << 20;

/// Shared by the removals under way.
static UNDOING: tokio::sync::RwLock<()> = tokio::sync::RwLock::const_new(());

/// Waits, for a while, until cancelled statements have removed their files.
#[cfg(feature = "program")]
pub(crate) async fn undone() {
    let _ = tokio::time::timeout(std::time::Duration::from_secs(10), UNDOING.write()).await;
}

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
        Ok(Self {
            storage,
            writer: root.direct.writer().await?,
            root,
            target,
            schema,
            partition_by: positions,
            stored,
            format,
        })
    }

    pub fn into_plan(self, input: Arc<dyn ExecutionPlan>) -> Arc<dyn ExecutionPlan> {
        Arc::new(DataSinkExec::new(input, Arc::new(self), None))
    }

    /// The stored columns of the rows for each partition's folder.
    fn by_partition(&self, batch: &RecordBatch) -> Result<Vec<(String, RecordBatch)>> {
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

/// One run of a sink.
struct Writing<'a> {
    sink: &'a FolderSink,
    id: u64,
    writes: u64,
    open: BTreeMap<String, OpenFile>,
    /// To be removed unless the run ends well.
    added: Vec<Location>,
}

impl Writing<'_> {
    async fn run(&mut self, mut batches: SendableRecordBatchStream) -> Result<u64> {
        let mut rows = 0;
        if !self.sink.target.is_folder() {
            // Even without rows, the file is replaced.
            let empty = RecordBatch::new_empty(Arc::clone(&self.sink.schema));
            self.write(String::new(), &empty).await?;
        }
        while let Some(batch) = batches.try_next().await? {
            for (folder, batch) in self.sink.by_partition(&batch)? {
                if batch.num_rows() > 0 {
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
        while let Some((_, file)) = self.open.pop_first() {
            self.finish(file).await?;
        }
        Ok(rows)
    }

    async fn write(&mut self, folder: String, batch: &RecordBatch) -> Result<()> {
        self.writes += 1;
        let mut file = match self.open.remove(&folder) {
            Some(file) => file,
            None => self.create(&folder, batch).await?,
        };
        let written = file.encoder.write(batch).await;
        written.map_err(|error| error.context(format!("cannot write {}", file.location)))?;
        (file.rows, file.last_write) = (file.rows + batch.num_rows(), self.writes);
        if file.rows >= MAX_ROWS_IN_FILE && self.sink.target.is_folder() {
            return self.finish(file).await;
        }
        self.open.insert(folder, file);
        Ok(())
    }

    async fn create(&mut self, folder: &str, batch: &RecordBatch) -> Result<OpenFile> {
        if self.open.len() >= MAX_OPEN_FILES {
            let idlest =
                self.open.iter().min_by_key(|(_, file)| file.last_write).map(|(folder, _)| folder.clone());
            if let Some(file) = idlest.and_then(|folder| self.open.remove(&folder)) {
                self.finish(file).await?;
            }
        }
        let FolderSink { target, format, writer, .. } = self.sink;
        let compressed =
            format.compression_type().and_then(|codec| format.get_ext_with_compression(&codec).ok());
        let name =
            format!("{folder}{:016x}-{}.{}", self.id, self.writes, compressed.unwrap_or(format.get_ext()));
        let location = if target.is_folder() { target.join(&name)? } else { target.clone() };
        let encoder = Encoder::new(writer, &location, &batch.schema(), &**format)?;
        Ok(OpenFile { location, encoder, rows: 0, last_write: 0 })
    }

    async fn finish(&mut self, OpenFile { location, encoder, .. }: OpenFile) -> Result<()> {
        if self.sink.target.is_folder() {
            self.added.push(location.clone());
        }
        let guard = self.sink.root.cached.begin_write(&location.key);
        let finished = encoder.finish().await;
        self.sink.storage.listings.forget(&location);
        finished.map_err(|error| error.context(format!("cannot write {location}")))?;
        guard.finish().await;
        Ok(())
    }

    fn undo(&mut self) -> impl Future<Output = ()> + use<> {
        let (storage, root) = (Arc::clone(&self.sink.storage), Arc::clone(&self.sink.root));
        let added = std::mem::take(&mut self.added);
        let undoing = UNDOING.try_read();
        async move {
            let _undoing = undoing;
            if let Err(error) = storage.delete(&root, &added).await {
                tracing::warn!(%error, "a statement that did not finish left files behind");
            }
        }
    }
}

impl Drop for Writing<'_> {
    fn drop(&mut self) {
        if !self.added.is_empty()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(self.undo());
        }
    }
}

#[async_trait]
impl DataSink for FolderSink {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    async fn write_all(&self, batches: SendableRecordBatchStream, _: &Arc<TaskContext>) -> Result<u64> {
        let mut writing =
            Writing { sink: self, id: rand::random(), writes: 0, open: BTreeMap::new(), added: vec![] };
        let rows = writing.run(batches).await;
        match rows {
            Ok(_) => writing.added.clear(),
            Err(_) => writing.undo().await,
        }
        rows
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
