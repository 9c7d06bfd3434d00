//! A store in memory that logs its reads, can hold one, and can have a real store's quirks.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::*;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::object_store;

#[derive(Debug, Default)]
pub struct Quirks {
    pub no_suffix_ranges: bool,
    pub no_ranges: bool,
    pub no_etags: bool,
    pub unauthenticated: bool,
    /// A put takes effect, and then reports a failure.
    pub loses_put_replies: bool,
    /// Every put and read gives the same ETag.
    pub has_one_etag: bool,
}

#[derive(Debug, Default)]
pub struct Inner {
    pub objects: InMemory,
    pub quirks: Mutex<Quirks>,
    reads: Mutex<Vec<GetOptions>>,
    hold: Mutex<Option<(oneshot::Sender<()>, oneshot::Receiver<()>)>>,
}

impl Inner {
    pub fn new() -> Arc<Self> {
        Arc::default()
    }

    /// The reads since the last call, as `HEAD`, `GET` or `GET bytes=0-9`.
    pub fn take_reads(&self) -> Vec<String> {
        let describe = |options: GetOptions| match options.range {
            _ if options.head => "HEAD".into(),
            Some(range) => format!("GET {range}"),
            None => "GET".into(),
        };
        self.reads.lock().drain(..).map(describe).collect()
    }

    /// Holds the next read once it has its answer. Returns a signal that it has, and a sender that releases it.
    pub fn hold_next_read(&self) -> (oneshot::Receiver<()>, oneshot::Sender<()>) {
        let (arrive, arrived) = oneshot::channel();
        let (release, released) = oneshot::channel();
        *self.hold.lock() = Some((arrive, released));
        (arrived, release)
    }

    fn refusal(&self, location: &Path, range: Option<&GetRange>) -> Option<Error> {
        let quirks = self.quirks.lock();
        if quirks.unauthenticated {
            return Some(Error::Unauthenticated { path: location.to_string(), source: "expired".into() });
        }
        let is_suffix = matches!(range?, GetRange::Suffix(_));
        (quirks.no_ranges || quirks.no_suffix_ranges && is_suffix)
            .then(|| Error::NotSupported { source: "no".into() })
    }
}

impl fmt::Display for Inner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Inner")
    }
}

#[async_trait]
impl ObjectStore for Inner {
    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        if let Some(refusal) = self.refusal(location, options.range.as_ref()) {
            return Err(refusal);
        }
        self.reads.lock().push(options.clone());
        let mut result = self.objects.get_opts(location, options).await?;
        result.meta.e_tag.take_if(|_| self.quirks.lock().no_etags);
        if self.quirks.lock().has_one_etag {
            result.meta.e_tag = Some("one".into());
        }
        let hold = self.hold.lock().take();
        if let Some((arrive, released)) = hold {
            arrive.send(()).unwrap();
            released.await.unwrap();
        }
        Ok(result)
    }

    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let result = self.objects.put_opts(location, payload, options).await;
        if self.quirks.lock().loses_put_replies {
            return Err(Error::Generic { store: "Inner", source: "timed out".into() });
        }
        if self.quirks.lock().has_one_etag {
            return result.map(|result| PutResult { e_tag: Some("one".into()), ..result });
        }
        result
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.objects.put_multipart_opts(location, options).await
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.objects.delete_stream(locations)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.objects.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.objects.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.objects.copy_opts(from, to, options).await
    }
}
