//! The memory of a cache that has met ever more Parquet files: its table of versions and its prefetch state.

use std::sync::Arc;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use lakecache::{Cache, Counter, Get, ObjectInfo, Origin, OriginReply, OriginRequest, Settings};
use lakecache_parquet::ParquetPrefetcher;
use lakecache_parquet::arrow_array::{ArrayRef, Int64Array, RecordBatch};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;

use crate::footprint::{limit_descriptors, resident_mebibytes};

#[derive(clap::Args)]
pub struct Args {
    /// How many files to read, in thousands.
    #[arg(long, default_value_t = 1000)]
    thousands: u64,
}

/// Has the same file under every key.
#[derive(Debug)]
struct OneFile(Bytes);

#[async_trait]
impl Origin for OneFile {
    async fn get(&self, request: OriginRequest<'_>) -> lakecache::Result<OriginReply> {
        let info = self.head(request.key, None).await?;
        let range = request.range.and_then(|range| range.resolve(info.size)).unwrap_or(0..info.size);
        let body = stream::iter([Ok(self.0.slice(range.start as usize..range.end as usize))]).boxed();
        Ok(OriginReply { info, range, body })
    }

    async fn head(&self, _: &str, _: Option<&str>) -> lakecache::Result<ObjectInfo> {
        let mut info = ObjectInfo::new(self.0.len() as u64);
        info.etag = Some("\"0123456789abcdef0123456789abcdef\"".into());
        Ok(info)
    }

    fn list(&self, _: &str) -> BoxStream<'static, lakecache::Result<(String, ObjectInfo)>> {
        stream::empty().boxed()
    }
}

/// One column in five row groups, of a little under a block each.
fn file() -> Result<Bytes> {
    let values: ArrayRef = Arc::new(Int64Array::from_iter_values(0..2500));
    let batch = RecordBatch::try_from_iter([("a", values)])?;
    let properties =
        WriterProperties::builder().set_max_row_group_row_count(Some(500)).set_dictionary_enabled(false);
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build()))?;
    writer.write(&batch)?;
    Ok(writer.into_inner()?.into())
}

pub async fn run(args: Args) -> Result<()> {
    limit_descriptors(256)?;
    let settings =
        Settings::default().with("datacache_mem_size", "64M")?.with("datacache_block_size", "4K")?;
    let cache = Cache::builder(settings).prefetcher(ParquetPrefetcher::new()).build()?;
    let file = file()?;
    let store = cache.store("bench", Arc::new(OneFile(file.clone())));
    let size = file.len() as u64;
    // The footer and then two chunks make the prefetcher follow a file.
    let read = async |number| {
        let object = store.head(&format!("warehouse/orders/part-{number}"), Get::default()).await?;
        object.read(size - 2000..size).await?;
        ensure!(object.read(4..8000).await? == file[4..8000], "wrong bytes");
        Ok(())
    };
    println!("| Files read | Charged to a budget of 64 MiB | Resident, MiB |\n|---|---|---|");
    let mut done = 0;
    for files in [10, 100, 500, 1000].map(|thousandths| args.thousands * thousandths) {
        stream::iter(done..files).map(Ok).try_for_each_concurrent(16, &read).await?;
        done = files;
        let charged = cache.stats()[Counter::MemUsedBytes] as f64 / f64::from(1 << 20);
        println!("| {files} | {charged:.1} | {:.1} |", resident_mebibytes()?);
    }
    ensure!(cache.stats()[Counter::PrefetchBytes] > 0, "the prefetcher followed no file");
    Ok(())
}
