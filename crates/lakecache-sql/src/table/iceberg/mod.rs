//! Apache Iceberg, by a table's folder or through a REST catalog.

mod constants;
mod current;
mod fields;
mod merge;
mod positions;
mod predicate;
mod rest;
mod sigv4;
mod snapshot;
mod storage;
mod task;
mod vended;
mod widening;

pub(crate) use rest::RestCatalog;
pub(super) use snapshot::Iceberg;
