//! A cache in front of an origin in memory that logs its requests. It can be distant, on tokio's clock.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use lakecache::{
    Cache, Counter, Error, ErrorKind, Object, ObjectInfo, Origin, OriginReply, OriginRequest, Result,
    Settings, Store,
};
use lakecache_parquet::{ParquetFile, ParquetPrefetcher, pages_built};
use parking_lot::Mutex;

pub const BLOCK: u64 = 4096;
pub const ROUND_TRIP: Duration = Duration::from_millis(30);
const BYTES_PER_MILLISECOND: usize = 90_000;

#[derive(Debug, Default)]
struct Bucket {
    objects: Mutex<BTreeMap<String, (ObjectInfo, Bytes)>>,
    requests: Mutex<Vec<Range<u64>>>,
    distant: bool,
}

impl Bucket {
    async fn find(&self, key: &str) -> Result<(ObjectInfo, Bytes)> {
        if self.distant {
            tokio::time::sleep(ROUND_TRIP).await;
        }
        self.objects.lock().get(key).cloned().ok_or_else(|| Error::new(ErrorKind::NotFound, key))
    }
}

#[async_trait]
impl Origin for Bucket {
    async fn get(&self, request: OriginRequest<'_>) -> Result<OriginReply> {
        let (info, bytes) = self.find(request.key).await?;
        let range = request.range.map_or(Some(0..info.size), |range| range.resolve(info.size));
        let range = range.ok_or_else(|| Error::new(ErrorKind::InvalidRange, request.key))?;
        self.requests.lock().push(range.clone());
        let distant = self.distant;
        let rest = bytes.slice(range.start as usize..range.end as usize);
        let body = stream::unfold((rest, false), move |(mut rest, started)| async move {
            if rest.is_empty() {
                return None;
            }
            if distant && started {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            Some((Ok(rest.split_to(rest.len().min(BYTES_PER_MILLISECOND))), (rest, true)))
        });
        Ok(OriginReply { info, range, body: body.boxed() })
    }

    async fn head(&self, key: &str, _: Option<&str>) -> Result<ObjectInfo> {
        Ok(self.find(key).await?.0)
    }

    fn list(&self, prefix: &str) -> BoxStream<'static, Result<(String, ObjectInfo)>> {
        let objects = self.objects.lock();
        let listed = objects.iter().filter(|(key, _)| key.starts_with(prefix));
        stream::iter(listed.map(|(key, (info, _))| Ok((key.clone(), info.clone()))).collect::<Vec<_>>())
            .boxed()
    }
}

pub struct Lake {
    bucket: Arc<Bucket>,
    pub cache: Cache,
    pub store: Store,
}

impl Lake {
    /// Small blocks and no holes joined, so that small files show what is fetched.
    pub fn new(settings: &[(&str, &str)]) -> Self {
        Self::build(settings, false)
    }

    /// 30 ms away, at 90 MB/s a request.
    pub fn distant(settings: &[(&str, &str)]) -> Self {
        Self::build(settings, true)
    }

    fn build(changes: &[(&str, &str)], distant: bool) -> Self {
        let mut settings = Settings::default();
        let ours = [
            ("datacache_block_size", "4K"),
            ("datacache_mem_size", "64M"),
            ("read_ahead_hole_size_limit", "0"),
            ("read_ahead_block_size", "16K"),
        ];
        ours.iter().chain(changes).for_each(|(name, value)| settings.set(name, value).unwrap());
        let cache = Cache::builder(settings).prefetcher(ParquetPrefetcher::new()).build().unwrap();
        let bucket = Arc::new(Bucket { distant, ..Bucket::default() });
        Self { store: cache.store("lake", bucket.clone()), cache, bucket }
    }

    /// Writes a new version at the origin, and opens it.
    pub fn put(&self, key: &str, bytes: &Bytes) -> Object {
        let mut objects = self.bucket.objects.lock();
        let mut info = ObjectInfo::new(bytes.len() as u64);
        let previous = objects.get(key).and_then(|(info, _)| info.strong_etag()).unwrap_or_default();
        info.etag = Some(format!("\"{previous}v\""));
        objects.insert(key.to_owned(), (info.clone(), bytes.clone()));
        self.store.open_listed(key, info)
    }

    pub fn open(&self, key: &str) -> ParquetFile {
        ParquetFile::new(self.store.open_listed(key, self.bucket.objects.lock()[key].0.clone()))
    }

    /// The requests since the last call, once all work in the background has ended.
    pub async fn requests(&self) -> Vec<Range<u64>> {
        self.settle().await;
        std::mem::take(&mut *self.bucket.requests.lock())
    }

    pub async fn fetched_bytes(&self) -> u64 {
        self.requests().await.iter().map(|range| range.end - range.start).sum()
    }

    pub async fn settle(&self) {
        self.cache.flush().await;
        pages_built().await;
    }

    pub fn count(&self, counter: Counter) -> u64 {
        self.cache.stats()[counter]
    }
}

/// The numbers of the blocks that these ranges touch, in order. One that two ranges touch comes twice.
pub fn blocks(ranges: impl IntoIterator<Item = Range<u64>>) -> Vec<u64> {
    let mut blocks: Vec<_> =
        ranges.into_iter().flat_map(|range| range.start / BLOCK..range.end.div_ceil(BLOCK)).collect();
    blocks.sort_unstable();
    blocks
}

/// The numbers of the blocks that hold these ranges, each once.
pub fn distinct_blocks(ranges: impl IntoIterator<Item = Range<u64>>) -> Vec<u64> {
    let mut blocks = blocks(ranges);
    blocks.dedup();
    blocks
}
