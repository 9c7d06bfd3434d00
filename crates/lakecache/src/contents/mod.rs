//! Changing what the cache holds on purpose: warming, pinning and evicting.

mod evict;
mod options;
mod warm;

pub use evict::Evicted;
pub use options::{WarmOptions, WarmSelector, Warmed};
