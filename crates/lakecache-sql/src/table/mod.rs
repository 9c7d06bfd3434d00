//! The table formats. Each says which files hold a table's rows, and `scan` reads them.

mod compatibility;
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
pub(crate) use format::{AsOf, ExternalCatalog};
pub(crate) use hive::{FolderSink, file_format, wait_for_rollbacks};
pub(crate) use provider::{LakeTable, TableFactory};
