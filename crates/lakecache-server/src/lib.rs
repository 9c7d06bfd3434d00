//! The S3 endpoint, admin API and status page of lakecache.

#[doc(hidden)]
pub mod node;
