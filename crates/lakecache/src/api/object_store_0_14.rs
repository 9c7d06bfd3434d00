//! The adapter for object_store 0.14. It does what the one at the crate's root does for 0.13.
//!
//! One [`Cache`](crate::Cache) can serve both. Replies to reads and listings carry no `extensions`.
//!
//! ```
//! use lakecache::object_store_0_14::CachedStore;
//! use lakecache::object_store_0_14::object_store::{ObjectStoreExt, memory::InMemory};
//! use lakecache::{Cache, Settings};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let cache = Cache::new(Settings::default())?;
//! let store = CachedStore::new(&cache, "lake", InMemory::new());
//! store.put(&"a.txt".into(), "hello".into()).await?;
//! assert_eq!(store.get_range(&"a.txt".into(), 1..4).await?, "ell");
//! # Ok(())
//! # }
//! ```

#[allow(clippy::duplicate_mod, reason = "each line of object_store gets the same adapter")]
#[path = "cached_store/mod.rs"]
mod cached_store;

use std::ops::Range;

pub use ::object_store_0_14 as object_store;
use object_store::path::Path;
use object_store::{Attributes, GetResult, GetResultPayload, ListResult, ObjectMeta};

pub use cached_store::{CachedStore, ObjectStoreOrigin, ObjectStoreSource};

fn get_result(
    payload: GetResultPayload,
    meta: ObjectMeta,
    range: Range<u64>,
    attributes: Attributes,
) -> GetResult {
    GetResult { payload, meta, range, attributes, extensions: Default::default() }
}

fn list_result(common_prefixes: Vec<Path>, objects: Vec<ObjectMeta>) -> ListResult {
    ListResult { common_prefixes, objects, extensions: Default::default() }
}
