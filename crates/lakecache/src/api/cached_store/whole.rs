//! Reading a whole object from a store that has no ranges.
//!
//! When a body breaks off, the cloud clients of object_store 0.13 request the rest and append the reply unchecked.
//! A server without ranges sends the object's start again, which would corrupt the body.
//! That retry cannot be turned off, but we can detect it, because it clones the request's options.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use futures::StreamExt;
use object_store::path::Path;
use object_store::{Error, GetOptions, GetResult, GetResultPayload, ObjectStore, Result};

use super::object_store;

/// Sits in a request's extensions, and sets its flag when they are cloned.
struct Tripwire(Arc<AtomicBool>);

impl Clone for Tripwire {
    fn clone(&self) -> Self {
        self.0.store(true, SeqCst);
        Self(self.0.clone())
    }
}

/// Gets the whole object. If the client tries to resume the body, the body fails instead.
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
