//! Apache Iceberg, by a table's folder or through a REST catalog.

mod current;
mod merge;
mod predicate;
mod rest;
mod snapshot;
mod storage;

pub(crate) use rest::RestCatalog;
pub(super) use snapshot::Iceberg;
