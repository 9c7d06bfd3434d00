//! Apache Iceberg, by a table's folder or through a REST catalog.

mod current;
mod fields;
mod merge;
mod predicate;
mod rest;
mod sigv4;
mod snapshot;
mod storage;
mod stored;
mod vended;

pub(crate) use rest::RestCatalog;
pub(super) use snapshot::Iceberg;
