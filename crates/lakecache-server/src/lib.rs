//! The S3 endpoint, admin API and status page of lakecache.

#[doc(hidden)]
pub mod admin;
mod descriptors;
mod endpoint;
mod guard;
pub mod mount;
#[doc(hidden)]
pub mod node;
mod s3;

pub use endpoint::{Buckets, Endpoint, EndpointOptions, Tls};
pub use mount::Mount;
pub use s3::S3Service;

/// Here, because this crate has every dependency that the page's examples use.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/library.md")]
struct LibraryPage;

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;
