//! An origin in the same process whose objects have any size and take no memory.

use std::sync::{Arc, LazyLock};

use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use lakecache::{ByteRange, Cache, Get, Object, ObjectInfo, Origin, OriginReply, OriginRequest};

const CHUNK: usize = 256 << 10;

#[derive(Debug)]
struct BlankOrigin(ObjectInfo);

/// Opens an object of `size` equal bytes through `cache`.
pub async fn open(cache: &Cache, key: &str, size: u64) -> Result<Object> {
    let mut info = ObjectInfo::new(size);
    info.etag = Some("\"blank\"".into());
    Ok(cache.store("blank", Arc::new(BlankOrigin(info))).head(key, Get::default()).await?)
}

#[async_trait]
impl Origin for BlankOrigin {
    async fn get(&self, request: OriginRequest<'_>) -> lakecache::Result<OriginReply> {
        static BLANK: LazyLock<Bytes> = LazyLock::new(|| vec![1; CHUNK].into());
        let size = self.0.size;
        let range = request.range.and_then(|range: ByteRange| range.resolve(size)).unwrap_or(0..size);
        let end = range.end;
        let chunks = range
            .clone()
            .step_by(CHUNK)
            .map(move |start| Ok(BLANK.slice(..CHUNK.min((end - start) as usize))));
        Ok(OriginReply { info: self.0.clone(), range, body: stream::iter(chunks).boxed() })
    }

    async fn head(&self, _: &str, _: Option<&str>) -> lakecache::Result<ObjectInfo> {
        Ok(self.0.clone())
    }

    fn list(&self, _: &str) -> BoxStream<'static, lakecache::Result<(String, ObjectInfo)>> {
        stream::empty().boxed()
    }
}
