//! TPC-H's query 6, with an ordinary Parquet reader and with the library's.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Decimal128Type};
use bytes::Bytes;
use futures::future::{BoxFuture, FutureExt, TryFutureExt};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use indicatif::ProgressBar;
use lakecache::CachedStore;
use lakecache_parquet::ParquetFile;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::async_reader::AsyncFileReader;
use parquet::arrow::{ParquetRecordBatchStreamBuilder, ProjectionMask};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};

pub const FILES_AT_ONCE: usize = 2;

/// In the file's order.
const COLUMNS: [&str; 4] = ["l_quantity", "l_extendedprice", "l_discount", "l_shipdate"];
const BATCH_ROWS: usize = 8192;
const FOOTER_GUESS_BYTES: usize = 256 << 10;
/// As days since 1970.
const YEAR_1994: Range<i32> = 8766..9131;

/// Returns the revenue in hundredths of a cent. For each file, it fetches the footer and then the columns.
pub async fn with_plain_reader(store: &Arc<dyn ObjectStore>, progress: &ProgressBar) -> Result<i128> {
    sum_over_files(store, |file| async move {
        let builder =
            ParquetRecordBatchStreamBuilder::new(PlainReader { store: store.clone(), file }).await?;
        let columns = ProjectionMask::columns(builder.parquet_schema(), COLUMNS);
        revenue(builder.with_projection(columns).with_batch_size(BATCH_ROWS).build()?, progress).await
    })
    .await
}

/// The same with the library's reader, which caches footers and decompressed pages.
pub async fn with_batch_stream(store: &CachedStore, progress: &ProgressBar) -> Result<i128> {
    sum_over_files(store, |file| async move {
        let file = ParquetFile::new(store.open_listed(&file));
        let columns = ProjectionMask::columns(file.footer().await?.file_metadata().schema_descr(), COLUMNS);
        revenue(file.scan().with_projection(columns).with_batch_size(BATCH_ROWS).build().await?, progress)
            .await
    })
    .await
}

/// Lists the table and reads a few files at a time, as an engine does.
async fn sum_over_files<F>(store: &dyn ObjectStore, read: impl Fn(ObjectMeta) -> F) -> Result<i128>
where
    F: Future<Output = Result<i128>>,
{
    let files: Vec<_> = store.list(None).try_collect().await.context("cannot list the table")?;
    let sums: Vec<_> = stream::iter(files).map(read).buffer_unordered(FILES_AT_ONCE).try_collect().await?;
    Ok(sums.iter().sum())
}

async fn revenue(
    mut batches: impl Stream<Item = ParquetResult<RecordBatch>> + Unpin,
    progress: &ProgressBar,
) -> Result<i128> {
    let mut total = 0;
    while let Some(batch) = batches.try_next().await? {
        let [quantity, price, discount] =
            [0, 1, 2].map(|at| batch.column(at).as_primitive::<Decimal128Type>().values());
        let shipped = batch.column(3).as_primitive::<Date32Type>().values();
        total += (0..batch.num_rows())
            .filter(|&row| {
                YEAR_1994.contains(&shipped[row]) && (5..=7).contains(&discount[row]) && quantity[row] < 2400
            })
            .map(|row| price[row] * discount[row])
            .sum::<i128>();
        progress.inc(batch.num_rows() as u64);
    }
    Ok(total)
}

struct PlainReader {
    store: Arc<dyn ObjectStore>,
    file: ObjectMeta,
}

fn external(error: object_store::Error) -> ParquetError {
    ParquetError::External(error.into())
}

impl AsyncFileReader for PlainReader {
    fn get_bytes(&mut self, range: Range<u64>) -> BoxFuture<'_, ParquetResult<Bytes>> {
        self.store.get_range(&self.file.location, range).map_err(external).boxed()
    }

    fn get_byte_ranges(&mut self, ranges: Vec<Range<u64>>) -> BoxFuture<'_, ParquetResult<Vec<Bytes>>> {
        async move { self.store.get_ranges(&self.file.location, &ranges).await.map_err(external) }.boxed()
    }

    fn get_metadata(
        &mut self,
        _: Option<&ArrowReaderOptions>,
    ) -> BoxFuture<'_, ParquetResult<Arc<ParquetMetaData>>> {
        let reader = ParquetMetaDataReader::new().with_prefetch_hint(Some(FOOTER_GUESS_BYTES));
        let size = self.file.size;
        reader.load_and_finish(self, size).map_ok(Arc::new).boxed()
    }
}
