//! The adapter's tests, on object_store 0.13.

#[path = "cached_store/mod.rs"]
mod cached_store;

use lakecache::{CachedStore, object_store};
