//! SQL on [DataFusion](datafusion) with lakecache inside.
//!
//! [`SessionBuilder::attach`] adds the cache to a `SessionContext` of yours. From then on its
//! `CREATE EXTERNAL TABLE` makes Hive, Delta, Iceberg, Hudi and Paimon tables that are read through the cache,
//! by the population rules. The [`Session`] that it returns also runs the cache's own statements, such as
//! `CACHE SELECT` and `SHOW PROFILE`.
//!
//! ```
//! use std::sync::Arc;
//!
//! use lakecache_sql::datafusion::prelude::SessionContext;
//! use lakecache_sql::lakecache::object_store::memory::InMemory;
//! use lakecache_sql::lakecache::{Cache, Settings};
//! use lakecache_sql::Session;
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let (context, cache) = (SessionContext::new(), Cache::new(Settings::default())?);
//! let session = Session::builder(cache).with_store("s3://lake", Arc::new(InMemory::new())).attach(&context).await?;
//!
//! context.sql("CREATE EXTERNAL TABLE t STORED AS PARQUET LOCATION 's3://lake/t/'").await?;
//! session.sql("CACHE SELECT id FROM t").await?;
//! context.sql("SELECT sum(id) FROM t").await?.show().await?;
//! # Ok(())
//! # }
//! ```
//!
//! The cargo features `delta`, `hudi`, `iceberg`, `orc` and `paimon` add those formats, `glue` and `hive-metastore` add
//! those catalogs, and `program` builds `lakecache-sql`. All are on by default.

// typetag, which the iceberg crate requires of its storage, tests for a target that rustc does not know.
#![cfg_attr(feature = "iceberg", allow(unexpected_cfgs))]
// Each table format uses only a part of what scans and storage offer.
#![cfg_attr(
    not(all(
        feature = "delta",
        feature = "glue",
        feature = "hive-metastore",
        feature = "hudi",
        feature = "iceberg",
        feature = "orc",
        feature = "paimon",
        feature = "program"
    )),
    allow(dead_code, unused_imports)
)]

#[cfg(any(feature = "glue", feature = "iceberg"))]
mod aws;
mod catalog;
mod cluster;
mod dialect;
#[cfg(feature = "program")]
mod distributed;
mod error;
mod joins;
#[cfg(feature = "orc")]
mod orc;
#[cfg(feature = "program")]
mod program;
mod scan;
mod session;
mod settings;
mod statement;
mod storage;
mod table;
mod text;
mod units;
mod variables;
mod warehouse;

pub use session::{Output, Session, SessionBuilder};
pub use {datafusion, lakecache};

/// What the `lakecache-sql` program and its tests need from this crate. It may change in any release.
#[cfg(feature = "program")]
pub mod internal {
    pub use crate::program::{main, serve_one};
}
