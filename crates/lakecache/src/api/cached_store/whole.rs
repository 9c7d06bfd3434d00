//! Reading a whole object from a store that has no ranges.
//!
//! When a body breaks off, object_store's cloud clients ask for the rest with a range, and append the answer
//! without looking at its status. From such a server that is the object's start once more, in the wrong place.
//! This cannot be turned off from outside, but it shows: the request's options are cloned for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use futures::StreamExt;
use object_store::path::Path;
use object_store::{Error, GetOptions, GetResult, GetResultPayload, ObjectStore, Result};

/// Travels in a request's options, and is set off when they are cloned.
struct Tripwire(Arc<AtomicBool>);

impl Clone for Tripwire {
    fn clone(&self) -> Self {
        self.0.store(true, SeqCst);
        Self(self.0.clone())
    }
}

/// A body that is resumed fails instead.
#[allow(irrefutable_let_patterns, reason = "only object_store's `fs` feature adds another payload")]
pub(super) async fn get(
    store: &dyn ObjectStore,
    location: &Path,
    mut options: GetOptions,
) -> Result<GetResult> {
    let is_resumed = Arc::new(AtomicBool::new(false));
    options.range = None;
    options.extensions.insert(Tripwire(is_resumed.clone()));
    let mut result = store.get_opts(location, options).await?;
    is_resumed.store(false, SeqCst);
    if let GetResultPayload::Stream(body) = result.payload {
        let location = location.clone();
        let check = move |chunk: Result<_>| match chunk? {
            chunk if !is_resumed.load(SeqCst) => Ok(chunk),
            _ => Err(Error::Generic {
                store: "CachedStore",
                source: format!("the origin cut {location} short").into(),
            }),
        };
        result.payload = GetResultPayload::Stream(body.map(check).boxed());
    }
    Ok(result)
}
