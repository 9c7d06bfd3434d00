//! Passes writes to the inner store under a `WriteGuard`, so that no later read returns the old object.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{Error, MultipartUpload, ObjectStore, PutPayload, PutResult, Result, UploadPart};

use super::Paths;
use crate::host::Mutex;
use crate::{Store, WriteGuard};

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
pub(super) struct Upload {
    pub store: Store,
    pub location: Path,
    pub inner: Box<dyn MultipartUpload>,
}

impl fmt::Debug for Upload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

#[async_trait]
impl MultipartUpload for Upload {
    fn put_part(&mut self, data: PutPayload) -> UploadPart {
        self.inner.put_part(data)
    }

    async fn complete(&mut self) -> Result<PutResult> {
        changing(&self.store, [&self.location], self.inner.complete()).await
    }

    async fn abort(&mut self) -> Result<()> {
        self.inner.abort().await
    }
}
