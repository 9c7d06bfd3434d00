//! The S3 endpoint, admin API and status page of lakecache.
//!
//! The programs `lakecache` and `lakecache-sql` are built from this crate. It offers nothing to others: its
//! items may change in any release.

#[doc(hidden)]
pub mod admin;
mod descriptors;
mod endpoint;
mod guard;
mod local_user;
#[doc(hidden)]
pub mod mount;
#[doc(hidden)]
pub mod node;
mod s3;
mod settings;

#[doc(hidden)]
pub use endpoint::{Buckets, Endpoint, EndpointOptions, Tls};
#[doc(hidden)]
pub use local_user::check_same_user;
#[doc(hidden)]
pub use mount::Mount;
#[doc(hidden)]
pub use s3::S3Service;
pub use settings::ServerSettings;

/// Here, because this crate has every dependency that the page's examples use.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/library.md")]
struct LibraryPage;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/parquet.md")]
struct ParquetPage;

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;
