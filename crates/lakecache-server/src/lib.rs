//! A lakecache node: the S3 endpoint, the admin API and the status page, over a [`lakecache::Cache`].
//!
//! The programs `lakecache` and `lakecache-sql` are built from this crate. It is not a stable API: its items may
//! change in any release. To cache inside your own program, use the `lakecache` crate.
//!
//! | Module | Job |
//! |---|---|
//! | [`node`] | Start-up: flags, settings, logging, signals and joining a cluster |
//! | [`admin`] | The admin API, metrics and the status page |
//! | `endpoint` | The S3 [`Endpoint`]: authenticates a request, and answers it from the cache or the origin |
//! | [`mount`] | Other storage, served as a read-only bucket |
//! | `s3` | [`S3Service`], the client for an S3 origin |
//!
//! Each imports only those below it, and the small modules that all listeners share.
//!
//! ```
//! use lakecache::{Cache, Settings};
//! use lakecache_server::{Buckets, Endpoint, EndpointOptions, S3Service};
//!
//! # #[tokio::main]
//! # async fn main() -> lakecache::Result<()> {
//! let cache = Cache::new(Settings::default())?;
//! let origin = S3Service::with_keys("http://127.0.0.1:9000", "us-east-1", "key", "secret")?;
//! let buckets = Buckets::new(cache, Some(origin), Vec::new())?;
//! let endpoint = Endpoint::bind(([127, 0, 0, 1], 0).into(), buckets, EndpointOptions::default()).await?;
//! println!("S3 clients can use {}", endpoint.url());
//! # let shutdown = async {};
//! endpoint.serve(shutdown).await;
//! # Ok(())
//! # }
//! ```

pub mod admin;
mod browser_guard;
mod counts;
mod endpoint;
mod file_stamp;
mod local_user;
pub mod mount;
pub mod node;
mod open_files;
mod s3;
mod secret;
mod settings;
mod tls;

pub use endpoint::{Buckets, Endpoint, EndpointOptions};
pub use local_user::check_same_user;
pub use mount::Mount;
pub use s3::S3Service;
pub use settings::ServerSettings;
pub use tls::{Tls, client_tls, is_plain_server};

/// Here, because this crate has every dependency that the page's examples use.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/library.md")]
struct LibraryPage;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/parquet.md")]
struct ParquetPage;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/prefetch.md")]
struct PrefetchPage;

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
struct Readme;
