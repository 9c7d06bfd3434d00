//! Passes writes to the inner store under a `WriteGuard`, so that no later read returns the old object.
//! What a put or a multipart upload wrote is cached.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use async_trait::async_trait;
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    Attribute, Attributes, Error, MultipartUpload, ObjectStore, PutMultipartOptions, PutOptions, PutPayload,
    PutResult, Result, UploadPart,
};

use super::Paths;
use super::object_store;
use crate::host::Mutex;
use crate::{Store, WriteBuffer, WriteGuard};

/// How many deletes may wait together to become durable, and so share a sync.
const SETTLING_DELETES: usize = 64;

/// Runs a write of these objects. If it is dropped, or fails on the way, its outcome is unknown.
pub(super) async fn changing<T, const N: usize>(
    store: &Store,
    locations: [&Path; N],
    write: impl Future<Output = Result<T>>,
) -> Result<T> {
    let guards = locations.map(|location| store.begin_write(location.as_ref()));
    let result = write.await;
    if !matches!(result, Err(Error::Generic { .. })) {
        for guard in guards {
            guard.finish().await;
        }
    }
    result
}

pub(super) async fn put(
    store: &Store,
    inner: &dyn ObjectStore,
    location: &Path,
    payload: PutPayload,
    options: PutOptions,
) -> Result<PutResult> {
    let buffer = buffer_for(store, location, &options.attributes, payload.content_length());
    let result = changing(store, [location], inner.put_opts(location, payload.clone(), options)).await?;
    if let Some(mut buffer) = buffer {
        payload.into_iter().for_each(|piece| buffer.append_shared(piece));
        buffer.commit(result.e_tag.clone(), result.version.clone()).await;
    }
    Ok(result)
}

pub(super) async fn put_multipart(
    store: &Store,
    inner: &dyn ObjectStore,
    location: &Path,
    options: PutMultipartOptions,
) -> Result<Box<dyn MultipartUpload>> {
    Ok(Box::new(Upload {
        buffer: buffer_for(store, location, &options.attributes, 0),
        inner: inner.put_multipart_opts(location, options).await?,
        store: store.clone(),
        location: location.clone(),
        unacknowledged_parts: Arc::default(),
    }))
}

/// `None` if a GET might not return what was written: a store may decompress it, or keep it in an archive.
fn buffer_for(store: &Store, location: &Path, attributes: &Attributes, length: usize) -> Option<WriteBuffer> {
    let is_plain = attributes.get(&Attribute::ContentEncoding).is_none()
        && !attributes
            .get(&Attribute::StorageClass)
            .is_some_and(|class| WriteBuffer::is_archive_class(class));
    is_plain.then(|| WriteBuffer::new(store, location.as_ref(), length as u64))?
}

/// Stores answer deletes in order, but one error can stand for several. So an error ends the oldest delete.
/// A success ends its own delete, and ends any earlier ones with an unknown outcome.
pub(super) fn deleting(store: Store, inner: &dyn ObjectStore, locations: Paths) -> Paths {
    let unanswered = Arc::new(Mutex::new(VecDeque::<(Path, WriteGuard)>::new()));
    let locations = locations.inspect_ok({
        let (store, unanswered) = (store.clone(), unanswered.clone());
        move |location| unanswered.lock().push_back((location.clone(), store.begin_write(location.as_ref())))
    });
    let settle = move |answer: Result<Path>| {
        let mut unanswered = unanswered.lock();
        let guard = match &answer {
            Ok(deleted) => match unanswered.iter().position(|(location, _)| location == deleted) {
                Some(index) => unanswered.drain(..=index).next_back().map(|(_, guard)| guard),
                None => Some(store.begin_write(deleted.as_ref())),
            },
            Err(Error::NotFound { .. }) => unanswered.pop_front().map(|(_, guard)| guard),
            Err(_) => unanswered.pop_front().and(None),
        };
        async move {
            if let Some(guard) = guard {
                guard.finish().await;
            }
            answer
        }
    };
    inner.delete_stream(locations.boxed()).map(settle).buffered(SETTLING_DELETES).boxed()
}

/// A multipart upload, which changes its object only when it completes.
struct Upload {
    store: Store,
    location: Path,
    inner: Box<dyn MultipartUpload>,
    /// The parts so far. Their order in the object is that of the calls.
    buffer: Option<WriteBuffer>,
    /// Some stores complete an upload that lacks a part, and then the object is not what the buffer holds.
    unacknowledged_parts: Arc<AtomicUsize>,
}

impl fmt::Debug for Upload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

#[async_trait]
impl MultipartUpload for Upload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        if let Some(buffer) = &mut self.buffer {
            data.iter().for_each(|piece| buffer.append_shared(piece.clone()));
        }
        let unacknowledged = self.unacknowledged_parts.clone();
        unacknowledged.fetch_add(1, SeqCst);
        self.inner.put_part(data).map_ok(move |()| _ = unacknowledged.fetch_sub(1, SeqCst)).boxed()
    }

    async fn complete(&mut self) -> Result<PutResult> {
        let buffer = self.buffer.take().filter(|_| self.unacknowledged_parts.load(SeqCst) == 0);
        let result = changing(&self.store, [&self.location], self.inner.complete()).await?;
        if let Some(buffer) = buffer {
            buffer.commit(result.e_tag.clone(), result.version.clone()).await;
        }
        Ok(result)
    }

    async fn abort(&mut self) -> Result<()> {
        self.buffer = None;
        self.inner.abort().await
    }
}
