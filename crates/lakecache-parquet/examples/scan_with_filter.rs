//! Scans a Parquet file with a filter and a projection, cold and then warm.
//!
//! `cargo run -p lakecache-parquet --example scan_with_filter`

use std::sync::Arc;

use futures::TryStreamExt;
use lakecache::object_store::{ObjectStoreExt, memory::InMemory, path::Path};
use lakecache::{Cache, CachedStore, Counter, ReadOptions, Settings};
use lakecache_parquet::ParquetFile;
use lakecache_parquet::arrow_array::{
    ArrayRef, BooleanArray, Int64Array, RecordBatch, cast::AsArray, types::Int64Type,
};
use lakecache_parquet::parquet::arrow::{ArrowWriter, ProjectionMask};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn orders() -> Result<Vec<u8>> {
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..100_000));
    let quantities: ArrayRef = Arc::new(Int64Array::from_iter_values((0..100_000).map(|id| id % 50)));
    let rows = RecordBatch::try_from_iter([("id", ids), ("quantity", quantities)])?;
    let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), None)?;
    writer.write(&rows)?;
    Ok(writer.into_inner()?)
}

async fn count_large_orders(store: &CachedStore, path: &Path) -> Result<usize> {
    let file = ParquetFile::new(store.open(path).await?);
    let footer = file.footer().await?;
    let columns = |name| ProjectionMask::columns(footer.file_metadata().schema_descr(), [name]);
    let scan = file.scan().with_projection(columns("id")).with_filter(columns("quantity"), |batch| {
        Ok(BooleanArray::from_unary(batch.column(0).as_primitive::<Int64Type>(), |quantity| quantity > 40))
    });
    let batches: Vec<_> = scan.build().await?.try_collect().await?;
    Ok(batches.iter().map(RecordBatch::num_rows).sum())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let origin = InMemory::new();
    let path = Path::from("orders.parquet");
    origin.put(&path, orders()?.into()).await?;

    let store = CachedStore::new(&Cache::new(Settings::default())?, "lake", origin);
    for state in ["cold", "warm"] {
        let query = store.scoped(ReadOptions::default());
        let count = count_large_orders(&query, &path).await?;
        println!(
            "{state}: {count} large orders, {} bytes from the origin",
            query.stats()[Counter::OriginBytes]
        );
    }
    Ok(())
}
