//! An origin inside the process and a slowed disk, each a link with a latency and a rate.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use lakecache::{Error, ErrorKind, Fault, ObjectInfo, Operation, Origin, OriginReply, OriginRequest};

/// Requests take turns at the rate, and then each waits out the latency. It starts without limits.
#[derive(Debug, Default)]
pub struct Link(Mutex<Option<Limits>>);

#[derive(Debug)]
struct Limits {
    latency: Duration,
    bytes_per_second: f64,
    free_at: Instant,
}

impl Link {
    pub fn limit(&self, latency: Duration, megabytes_per_second: f64) {
        let limits =
            Limits { latency, bytes_per_second: megabytes_per_second * 1e6, free_at: Instant::now() };
        *self.0.lock().unwrap() = Some(limits);
    }

    pub fn lift_limit(&self) {
        *self.0.lock().unwrap() = None;
    }

    /// Waits for as long as `bytes` take.
    pub async fn pass(&self, bytes: u64) {
        if let Some(end) = self.book(bytes) {
            tokio::time::sleep_until(end.into()).await;
        }
    }

    /// When a request for `bytes` that is made now ends.
    fn book(&self, bytes: u64) -> Option<Instant> {
        let mut limits = self.0.lock().unwrap();
        let limits = limits.as_mut()?;
        limits.free_at = limits.free_at.max(Instant::now());
        limits.free_at += Duration::from_secs_f64(bytes as f64 / limits.bytes_per_second);
        Some(limits.free_at + limits.latency)
    }
}

/// As a disk, a link slows reads and has no page cache.
impl Fault for Link {
    fn before(&self, _: &Path, operation: Operation, bytes: u64) -> io::Result<()> {
        if let Some(end) = (operation == Operation::Read).then(|| self.book(bytes)).flatten() {
            std::thread::sleep(end.saturating_duration_since(Instant::now()));
        }
        Ok(())
    }
}

/// Objects `0`, `1` and so on, each a different window on one buffer of random bytes.
#[derive(Debug, Clone)]
pub struct ModelOrigin {
    pub objects: u64,
    pub object_bytes: u64,
    pub link: Arc<Link>,
    noise: Bytes,
}

impl ModelOrigin {
    pub fn new(objects: u64, object_bytes: u64) -> Self {
        let noise = lakecache_testkit::random_bytes(1, (object_bytes + objects) as usize);
        Self { objects, object_bytes, link: Arc::default(), noise }
    }

    pub fn bytes(&self, object: u64, range: Range<u64>) -> Bytes {
        self.noise.slice((object + range.start) as usize..(object + range.end) as usize)
    }

    /// Whether `found` has the length and both ends of the range.
    pub fn matches(&self, object: u64, range: &Range<u64>, found: &[u8]) -> bool {
        let expected = &self.noise[(object + range.start) as usize..(object + range.end) as usize];
        (found.len(), found.first(), found.last()) == (expected.len(), expected.first(), expected.last())
    }

    fn info(&self) -> ObjectInfo {
        let mut info = ObjectInfo::new(self.object_bytes);
        info.etag = Some("\"1\"".into());
        info
    }

    fn number(&self, key: &str) -> lakecache::Result<u64> {
        let number = key.parse().ok().filter(|&number| number < self.objects);
        number.ok_or_else(|| Error::new(ErrorKind::NotFound, format!("no object {key}")))
    }
}

#[async_trait]
impl Origin for ModelOrigin {
    async fn get(&self, request: OriginRequest<'_>) -> lakecache::Result<OriginReply> {
        let range =
            request.range.map_or(Some(0..self.object_bytes), |range| range.resolve(self.object_bytes));
        let range = range.ok_or_else(|| Error::new(ErrorKind::InvalidRange, "the range selects nothing"))?;
        let bytes = self.bytes(self.number(request.key)?, range.clone());
        self.link.pass(bytes.len() as u64).await;
        Ok(OriginReply { info: self.info(), range, body: stream::iter([Ok(bytes)]).boxed() })
    }

    async fn head(&self, key: &str, _: Option<&str>) -> lakecache::Result<ObjectInfo> {
        self.link.pass(0).await;
        self.number(key).map(|_| self.info())
    }

    fn list(&self, prefix: &str) -> BoxStream<'static, lakecache::Result<(String, ObjectInfo)>> {
        let keys = (0..self.objects).map(|number| number.to_string()).filter(|key| key.starts_with(prefix));
        stream::iter(keys.map(|key| Ok((key, self.info()))).collect::<Vec<_>>()).boxed()
    }
}
