//! The table formats. Each says which files hold a table's rows, and `scan` reads them.

mod definition;
#[cfg(feature = "delta")]
mod delta;
mod format;
mod hive;
#[cfg(feature = "hudi")]
mod hudi;
#[cfg(feature = "iceberg")]
mod iceberg;
#[cfg(feature = "paimon")]
mod paimon;
mod partitions;
mod provider;

#[cfg(feature = "iceberg")]
pub(crate) use self::iceberg::RestCatalog;
pub(crate) use definition::{Definition, KINDS};
pub(crate) use format::{AsOf, ExternalCatalog, Format, SnapshotFuture};
pub(crate) use hive::{Committed, Files, FolderSink, file_format, parse_partition_value, wait_for_rollbacks};
pub(crate) use partitions::prune;
pub(crate) use provider::{LakeTable, TableFactory, self_describing};
