//! `get_opts`, answered from the cache.

use futures::stream::{self, StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{GetOptions, GetResult, GetResultPayload, ObjectStore};

use super::convert::{attributes_of, byte_range, info_of, into_store, meta_of};
use super::{get_result, object_store};
use crate::{ErrorKind, Get, Object, Reply, Store};

pub(super) async fn get(
    store: &Store,
    inner: &dyn ObjectStore,
    location: &Path,
    options: GetOptions,
) -> object_store::Result<GetResult> {
    let named = options.if_match.as_deref().or(options.if_none_match.as_deref());
    let mut get = Get {
        range: options.range.as_ref().map(byte_range),
        version_id: options.version.as_deref(),
        etag: named.filter(|&etag| etag != "*"),
    };
    let result = |object: &Object, range, body| {
        let meta = meta_of(object.info(), location);
        options.check_preconditions(&meta)?;
        let attributes = attributes_of(object.info());
        Ok(get_result(GetResultPayload::Stream(body), meta, range, attributes))
    };
    // These two conditions are expected to fail, so no body is fetched before they are known to hold.
    if options.head || options.if_none_match.is_some() || options.if_modified_since.is_some() {
        let object = store.head(location.as_ref(), get.clone()).await;
        let object = object.map_err(|error| into_store(error, location))?;
        let range = get.range.as_ref().and_then(|range| range.resolve(object.size()));
        let described = result(&object, range.unwrap_or(0..object.size()), stream::empty().boxed())?;
        if options.head {
            return Ok(described);
        }
        get.etag = None;
    }
    match store.get(location.as_ref(), get).await {
        Ok(Reply { object, range, body }) => {
            let location = location.clone();
            result(&object, range, body.map_err(move |error| into_store(error, &location)).boxed())
        }
        // Stores disagree on empty ranges: some allow a suffix of an empty object. So the inner store decides.
        Err(error) if error.kind() == ErrorKind::InvalidRange => {
            let direct = inner.get_opts(location, options.clone()).await?;
            if options.version.is_none() {
                store.observe(location.as_ref(), &info_of(&direct.meta));
            }
            Ok(direct)
        }
        Err(error) => Err(into_store(error, location)),
    }
}
